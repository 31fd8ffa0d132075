import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from monitor.core import codec
from monitor.core.records import KEY, LINE, TIME
from monitor.core.time import DAY
from monitor.engine import history
from monitor.engine.history import History


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(history, "CELLS", 60_000)


def whole_of(past):
    return pl.concat([*map(codec.unpacked, past.blocks.values()), past.tail])


def kept(times, keys=None, piece=50_000):
    samples = pl.DataFrame({LINE: np.arange(len(times)), TIME: times, KEY: keys, "cpu": np.arange(len(times))}).cast(
        {TIME: float, KEY: str}
    )
    past = History()
    for part in samples.iter_slices(piece):
        past.add(part)
    whole = whole_of(past)
    assert np.prod(whole.shape) <= 1.05 * history.CELLS
    return whole


def test_rows_stand_for_the_later_half_of_the_stream():
    past = kept([None] * 400_000)
    counts = np.histogram(past["cpu"], np.arange(220_000, 400_001, 20_000))[0]
    assert counts.min() > 500 and counts.max() <= 2 * counts.min() + 5
    assert past["cpu"].min() == pytest.approx(200_000, rel=0.1) and past.height >= 0.95 * history.CELLS / past.width
    assert (past["cpu"] % 2).mean() == pytest.approx(0.5, abs=0.01)
    assert_frame_equal(kept([None] * 400_000, piece=1777), past)


def test_rows_that_come_fast_stand_for_a_whole_day():
    times = kept(np.arange(1_000_000) / 4)[TIME]
    assert DAY <= times.max() - times.min() <= 2 * DAY


def test_values_that_do_not_compress_are_held_to_the_bytes(monkeypatch):
    monkeypatch.setattr(history, "_BYTES", 100_000)
    past = History()
    values = np.random.default_rng(0).random(90_000)
    past.add(pl.DataFrame({LINE: np.arange(90_000), TIME: 600.0 * np.arange(90_000), KEY: "a", "cpu": values}))
    assert 80_000 < sum(map(len, past.blocks.values())) <= 100_000
    assert whole_of(past)["cpu"].tail(4_000).to_list() == values[-4_000:].tolist()
