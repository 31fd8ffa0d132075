"""A log's lines differ mostly in their numbers. All that numbers cannot change is worked out once for each shape."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.distinct import Indices, distinct

_TAB = "#011"  # as rsyslog writes it


class Shapes(NamedTuple):
    """Line i is like the row index[i] of the frame."""

    frame: pl.DataFrame
    index: Indices

    def each(self, value: pl.Expr) -> pl.Series:
        """The value for each line."""
        return self.frame.select(value).to_series()[self.index]

    def holds(self, test: pl.Expr) -> np.ndarray:
        found = self.frame.select(test).to_series()
        return (found.fill_null(False) if found.has_nulls() else found).to_numpy()[self.index]


def shapes(body: pl.Series, fields: Iterable[pl.Series] = (), *, keep_numbers: bool = False) -> Shapes:
    """Lines have one shape when their fields are equal, and their bodies too once each run of digits is written 0."""
    text = _joined(body)
    if b"#" in text and _TAB.encode() in text:  # a search for one byte is far quicker
        body = body.str.replace(rf"^(?:[ \t]*{_TAB})+", "\t")
        text = _joined(body)
    columns = [body if keep_numbers or not text else _without_numbers(body, text), *fields]
    heads, index = distinct(*(column.hash().to_numpy() for column in columns))
    return Shapes(pl.DataFrame([column[heads] for column in columns]), index)


def _joined(body: pl.Series) -> bytes:
    text: bytes = (body.fill_null("") if body.has_nulls() else body).str.join(" ").cast(pl.Binary).item()
    return text


def _without_numbers(body: pl.Series, text: bytes) -> pl.Series:
    """This takes a quarter of the time of a regular expression."""
    short = np.frombuffer(text, np.uint8) - np.uint8(ord("0"))
    other = short >= 10
    short *= other
    short += ord("0")
    other[1:] |= other[:-1].copy()
    other[0] = True
    # No 1 is left in any line, so that can part them.
    short[np.cumsum(body.str.len_bytes().fill_null(0).to_numpy()[:-1] + 1) - 1] = ord("1")
    kept = pl.Series(short).filter(pl.Series(other)).to_numpy().tobytes()
    lines: pl.Series = pl.Series([kept]).cast(pl.String).str.split("1")[0].alias(body.name)
    return lines.zip_with(body.is_not_null(), body) if body.has_nulls() else lines
