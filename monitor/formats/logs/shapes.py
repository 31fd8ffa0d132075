"""A log's lines differ mostly in their numbers. With each number written 0, few different ones are left."""

import numpy as np
import polars as pl

from monitor.core.arrays import Indices
from monitor.formats import spans

_TAB = "#011"  # as rsyslog writes it
_HEX_REACH = 8  # how far from a digit the letters a to f still belong to its number


def shapes(texts: pl.Series, *, keep_numbers: bool = False) -> pl.Series:
    data, between = spans.joined(texts)
    if b"#" in data and texts.str.contains(_TAB, literal=True).any():  # a search for one byte is far quicker
        texts = texts.str.replace(rf"^(?:[ \t]*{_TAB})+", "\t")
        data, between = spans.joined(texts)
    if keep_numbers or texts.is_empty():
        return texts
    found = _without_numbers(data, between).alias(texts.name)
    return found.zip_with(texts.is_not_null(), texts) if texts.has_nulls() else found


def _without_numbers(data: bytes, between: Indices) -> pl.Series:
    """This takes a quarter of the time of a regular expression. Arrays are used again, to stay in the CPU's cache."""
    raw = np.frombuffer(data, np.uint8)
    short = raw - ord("a")
    letter = short < 6
    digit = np.subtract(raw, ord("0"), out=short) < 10
    beside = digit[:-2] | digit[2:]
    beside &= letter[1:-1]
    at = np.flatnonzero(beside) + 1
    for _ in range(_HEX_REACH):
        digit[at], letter[at] = True, False
        at = np.concatenate([at - 1, at + 1])
        at = at[letter[at]]
    other = np.logical_not(digit, out=digit)
    short *= other.view(np.uint8)
    short += ord("0")
    # No 1 is left in any text, so that can part them.
    short[between] = ord("1")
    kept = pl.Series(short[1:]).filter(pl.Series(np.logical_or(other[1:], other[:-1], out=letter[1:])))
    return spans.split(kept.to_numpy().tobytes(), b"1")
