import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from monitor.config import Settings
from monitor.core.records import Schema
from monitor.features.lists import ROW, flatten, nest
from monitor.features.projection import Projection


@pytest.mark.parametrize("seed", range(20))
def test_entries_come_back_from_any_part_of_their_lists(seed):
    random = np.random.default_rng(seed)
    count, rows = random.integers(40), 12
    texts = [random.choice([None, "short", "é" * 30]) for _ in range(count)]
    columns = {ROW: random.integers(rows, size=count), "number": np.arange(count), "text": texts}
    flat = pl.DataFrame(columns, {ROW: pl.UInt32, "number": pl.Int64, "text": pl.String})
    lists = nest(pl.concat([flat[:5], flat[5:]]), "lists", rows)
    assert lists.is_null().to_list() == [row not in flat[ROW] for row in range(rows)]
    later = flat.filter(pl.col(ROW) >= 3).with_columns(pl.col(ROW) - 3).sort(ROW, maintain_order=True)
    assert_frame_equal(flatten(pl.concat([lists[3:7], lists[7:]])), later)


@pytest.mark.parametrize("place", range(6))
def test_long_example_is_cut_wherever_it_stands_among_its_lines(place):
    projection = Projection(Settings(), Schema(format="text", is_log=True, time=None, numeric=()))
    lines = [None, "short"] * 3
    lines[place] = "long " * 1000
    parts = pl.concat([pl.Series(["ahead", *lines[:3]])[1:], pl.Series(lines[3:], dtype=pl.String)])
    assert projection.example(parts).to_list() == [line and line[:1000] for line in lines]
