"""A sample holds its templates and lines as lists. Work on them is done with a row for each entry."""

import nanoarrow
import numpy as np
import polars as pl

from monitor.core.arrays import Indices
from monitor.core.distinct import grouped
from monitor.core.frames import frame_of

ROW = "row"  # of the sample


def flatten(lists: pl.Series) -> pl.DataFrame:
    """Returns a row for each struct in the lists, with the ROW that it came from."""
    entries = lists.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
    rows = np.arange(len(lists), dtype=np.uint32).repeat(np.fmax(lists.list.len().to_numpy(), 0).astype(np.intp))
    return entries.insert_column(0, pl.Series(ROW, rows))


def nest(flat: pl.DataFrame, name: str, rows: int) -> pl.Series:
    """Does the reverse of `flatten`. A row that has nothing is null."""
    row, entries = flat[ROW].to_numpy(), frame_of([column for column in flat if column.name != ROW])
    if (row[1:] < row[:-1]).any():
        row, entries = row.take(order := np.argsort(row, kind="stable")), entries[order]
    offsets = np.searchsorted(row, np.arange(rows + 1, dtype=row.dtype))
    # Arrow's lists are offsets into their entries, so nothing is copied.
    [inner] = nanoarrow.c_array_stream(entries.to_struct(name).rechunk())
    buffers = [np.packbits(offsets[1:] > offsets[:-1], bitorder="little"), offsets]
    lists = nanoarrow.c_array_from_buffers(nanoarrow.large_list(inner.schema), rows, buffers, children=[inner])
    return pl.Series(lists).alias(name)


def ranks(groups: Indices) -> Indices:
    """Returns, for each entry, how many entries of its group come before it. Groups are numbered from 0."""
    sizes = np.bincount(groups)
    order = grouped(groups, len(sizes))
    found = np.empty_like(order)
    found[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return found
