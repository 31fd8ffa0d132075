"""Does what every chunk needs of Polars in cheaper ways.

Its frame methods check each column in Python or wake another thread, which costs more than the work itself.
"""

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Indices

_Text = TypeVar("_Text", pl.Expr, pl.Series)


def frame_of(columns: Sequence[pl.Series]) -> pl.DataFrame:
    """Makes a frame of these columns, as pl.DataFrame does."""
    return columns[0].to_frame().hstack(list(columns[1:]))


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Stacks frames with the same columns, as pl.concat does with rechunk."""
    return frame_of([column.rechunk() for column in functools.reduce(pl.DataFrame.vstack, frames).get_columns()])


def kept(frame: pl.DataFrame, mask: pl.Series | Flags) -> pl.DataFrame:
    """Keeps the rows where the mask is true, as frame.filter does."""
    mask = pl.Series(mask)
    return frame_of([column.filter(mask) for column in frame.get_columns()])


def filled(name: str, value: Hashable, kind: type[pl.DataType] | pl.DataType, height: int) -> pl.Series:
    """Returns a constant column."""
    return _single(name, value, kind).new_from_index(0, height)


@functools.lru_cache
def _single(name: str, value: Hashable, kind: type[pl.DataType] | pl.DataType) -> pl.Series:
    return pl.Series(name, [value], kind)


def present(column: pl.Series) -> pl.Series:
    """Tells which rows have a value, as column.is_not_null does."""
    return column.is_not_null() if column.has_nulls() else filled(column.name, True, pl.Boolean, len(column))


def placed(columns: Sequence[pl.Series], rows: Indices, height: int) -> list[pl.Series]:
    """Returns columns of that height, with these values at those rising rows and null at the others."""
    if len(rows) == height:
        return list(columns)
    if not len(rows):
        return [column.clear(height) for column in columns]
    places = filled("", None, pl.UInt32, height).scatter(rows, pl.Series(np.arange(len(rows), dtype=np.uint32)))
    return [column[places] for column in columns]


def first_of(columns: Iterable[pl.Series]) -> pl.Series:
    """Returns each row's first value that is not null, as pl.coalesce does."""
    found, *others = columns
    for other in others:
        found = found.zip_with(found.is_not_null(), other) if found.has_nulls() else found
    return found


def copied(text: _Text) -> _Text:
    """Copies strings. A few that are picked from a column keep all of its memory alive until they are copied."""
    return text + ""


def detached(frame: pl.DataFrame) -> pl.DataFrame:
    """Copies some rows, which would otherwise keep alive the memory of all the rows that they were taken from."""
    rows = pl.Series(np.arange(len(frame), dtype=np.uint32))
    return frame_of([copied(column) if column.dtype == pl.String else column[rows] for column in frame])
