import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from monitor import history, limits
from monitor.config import Settings
from monitor.data import KEY, TIME
from monitor.features.baselines.keys import EXPIRY, KeyTable
from monitor.history import History

DAY = 86400


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(history, "CELLS", 60_000)


def kept(times, keys=None, piece=50_000):
    samples = pl.DataFrame({TIME: times, KEY: keys, "cpu": np.arange(len(times))}).cast({TIME: float, KEY: str})
    past = History(Settings())
    for part in samples.iter_slices(piece):
        past.add(part)
    assert np.prod(past.samples().shape) <= 1.05 * history.CELLS
    return past.samples()


def test_fast_series_is_thinned_to_keep_every_quarter_of_two_weeks():
    times = np.arange(0, 20 * DAY, 4)
    past = kept(times)
    assert set(range(6 * 96, 20 * 96)) <= set(past[TIME] // 900)
    assert_frame_equal(kept(times, piece=1777), past)


def test_large_fleet_keeps_the_long_past_of_some_keys():
    past = kept(np.repeat(np.arange(0, 2 * DAY, 600), 2000), np.tile(np.arange(2000), 288))
    assert past[KEY].n_unique() >= 16 and past[KEY].value_counts()["count"].min() == 288


def test_rows_keep_the_latest():
    assert kept([None] * 90_000)["cpu"].tail(19_000).to_list() == list(range(71_000, 90_000))


def test_keys_expire_and_past_the_limit_the_longest_silent_go(monkeypatch):
    monkeypatch.setattr(limits, "KEYS", 10)
    table = KeyTable({"n": np.array(0)})
    for n in range(11):
        slots = table.group(pl.Series([str(n), "busy"])).slots
        table["n"][slots] += 1
        table.trim(n)
    assert dict(zip(table.keys, table["n"], strict=True)) == {"busy": 11} | {str(n): 1 for n in range(2, 11)}
    table.trim(EXPIRY + 9.5)
    assert table.keys.to_list() == ["busy", "10"]
