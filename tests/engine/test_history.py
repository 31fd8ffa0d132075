import numpy as np
import polars as pl
import pytest
from monitor.engine.baselines.keys import EXPIRY, KeyTable
from polars.testing import assert_frame_equal

from monitor.config import Settings
from monitor.core import limits
from monitor.core.records import KEY, LINE, TIME
from monitor.engine import history
from monitor.engine.history import History
from tests.replays import DAY, Replay, clock, noise, table


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(history, "CELLS", 60_000)


def kept(times, keys=None, piece=50_000):
    samples = pl.DataFrame({LINE: np.arange(len(times)), TIME: times, KEY: keys, "cpu": np.arange(len(times))}).cast(
        {TIME: float, KEY: str}
    )
    past = History(Settings())
    for part in samples.iter_slices(piece):
        past.add(part)
    whole = pl.concat(past)
    assert np.prod(whole.shape) <= 1.05 * history.CELLS
    return whole


def test_fast_series_is_thinned_to_keep_every_quarter_of_two_weeks():
    times = np.arange(0, 20 * DAY, 4)
    past = kept(times)
    assert set(range(6 * 96, 20 * 96)) <= set(past[TIME] // 900)
    assert_frame_equal(kept(times, piece=1777), past)


def test_large_fleet_keeps_the_long_past_of_some_keys():
    past = kept(np.repeat(np.arange(0, 2 * DAY, 600), 2000), np.tile(np.arange(2000), 288))
    assert past[KEY].n_unique() >= 16 and past[KEY].value_counts()["count"].min() == 288


def test_rows_stand_evenly_for_the_later_half_of_the_stream():
    past = kept([None] * 400_000)
    counts = np.histogram(past["cpu"], np.arange(220_000, 400_001, 20_000))[0]
    assert counts.min() > 500 and np.ptp(counts) <= 5 and past["cpu"].min() > 0
    assert (past["cpu"] % 2).mean() == pytest.approx(0.5, abs=0.01)
    assert_frame_equal(kept([None] * 400_000, piece=1777), past)


def test_values_that_do_not_compress_are_held_to_the_bytes(monkeypatch):
    monkeypatch.setattr(history, "_BYTES", 100_000)
    past = History(Settings())
    values = np.random.default_rng(0).random(90_000)
    past.add(pl.DataFrame({LINE: np.arange(90_000), TIME: 600.0 * np.arange(90_000), KEY: "a", "cpu": values}))
    assert 80_000 < sum(map(len, past.blocks.values())) <= 100_000
    assert pl.concat(past)["cpu"].tail(4_000).to_list() == values[-4_000:].tolist()


def test_thinning_does_not_make_a_stream_patient_with_silence():
    t = clock(2, 2)
    run = Replay().feed(table(t, cpu=noise(t)), now=2 * DAY)
    assert run.stream.history.longest_cut
    assert [each.feature for each in run.tick(2 * DAY + 1).tick(2 * DAY + 100).incidents(2 * DAY)] == ["silence"]


def test_keys_expire_and_past_the_limit_the_longest_silent_go(monkeypatch):
    monkeypatch.setattr(limits, "KEYS", 10)
    table = KeyTable({"n": np.array(0)})
    for n in range(11):
        slots = table.slots(pl.Series([str(n), "busy"]))
        table["n"][slots] += 1
        table.trim(n)
    assert dict(zip(table.keys, table["n"], strict=True)) == {"busy": 11} | {str(n): 1 for n in range(2, 11)}
    table.trim(EXPIRY + 9.5)
    assert table.keys.to_list() == ["busy", "10"]


def test_thinned_stream_still_grows_up():
    t = clock(2, 2)
    run = Replay().feed(table(t, cpu=noise(t)))
    assert run.stream.history.longest_cut and run.stream.model.forecast.youth == 0
