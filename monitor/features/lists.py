"""A sample holds its templates and lines as lists. Work on them is done with a row for each entry."""

import numpy as np
import polars as pl

from monitor.core.frames import frame_of, placed

ROW = "row"  # of the sample


def flatten(lists: pl.Series) -> pl.DataFrame:
    """A row for each struct in the lists, with the ROW that it came from."""
    rows = lists.to_frame().with_row_index(ROW).explode(lists.name, empty_as_null=False, keep_nulls=False)
    return rows.unnest(lists.name)


def nest(flat: pl.DataFrame, name: str, rows: int) -> pl.Series:
    """The reverse of `flatten`. A row that has nothing is null."""
    row, entries = flat[ROW], frame_of([column for column in flat if column.name != ROW]).to_struct(name)
    if not row.is_sorted():
        order = np.argsort(row.to_numpy(), kind="stable")
        row, entries = row[order], entries[order]
    at, lists = frame_of([row.set_sorted(), entries]).group_by(ROW, maintain_order=True).agg(name)
    return placed([lists], at.to_numpy(), rows)[0]
