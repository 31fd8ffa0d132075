"""A sample holds its templates and lines as lists. Work on them is done with a row for each entry."""

import numpy as np
import polars as pl

from monitor.core.arrays import Indices
from monitor.core.frames import frame_of, placed

ROW = "row"  # of the sample


def flatten(lists: pl.Series) -> pl.DataFrame:
    """Returns a row for each struct in the lists, with the ROW that it came from."""
    rows = lists.to_frame().with_row_index(ROW).explode(lists.name, empty_as_null=False, keep_nulls=False)
    return rows.unnest(lists.name)


def nest(flat: pl.DataFrame, name: str, rows: int) -> pl.Series:
    """Does the reverse of `flatten`. A row that has nothing is null."""
    row, entries = flat[ROW], frame_of([column for column in flat if column.name != ROW]).to_struct(name)
    if not row.is_sorted():
        order = np.argsort(row.to_numpy(), kind="stable")
        row, entries = row[order], entries[order]
    at, lists = frame_of([row.set_sorted(), entries]).group_by(ROW, maintain_order=True).agg(name)
    return placed([lists], at.to_numpy(), rows)[0]


def ranks(groups: Indices) -> Indices:
    """Returns, for each entry, how many entries of its group come before it. Groups are numbered from 0."""
    sizes = np.bincount(groups)
    order = np.argsort(groups.astype(np.uint16) if len(sizes) <= 1 << 16 else groups, kind="stable")  # a radix sort
    found = np.empty_like(order)
    found[order] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return found
