"""Wrong, late and missing times in a replay."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from monitor.core.records import TIME
from monitor.features.samples import LINES
from monitor.features.state import WindowPlan
from tests.features.logs import DAY, T0, Driver, in_pieces, minutes, records

YEAR = 365 * DAY


def test_line_counts_in_its_own_window_while_that_is_open_and_later_where_the_stream_stands():
    driver = minutes().feed(records([*range(63), 59, *range(63, 100), 58])).finish()
    assert (driver.lines, driver.sampler.late) == ({0: 61, 60: 41}, 1)


def test_line_with_no_time_counts_where_the_stream_stands():
    driver = in_pieces(minutes(), records([None, *range(90), *[None] * 50, *range(90, 180)]), [1, 100, 120])
    assert (driver.lines, driver.sampler.late) == ({0: 61, 60: 110, 120: 60}, 0)


def test_log_that_is_shuffled_within_each_minute_keeps_its_windows():
    rng = np.random.default_rng(1)
    seconds = np.concatenate([60 * minute + rng.permutation(np.arange(120) / 2) for minute in range(10)])
    assert list(Driver(window="10s").feed(records(seconds)).finish().lines.values()) == [20] * 60


def test_wait_grows_when_writers_begin_to_take_turns():
    turns = [np.arange(end - 40, end, 0.5) for end in range(340, 1600, 20)]
    driver = Driver(plan=WindowPlan(10, 5, timed=True)).feed(records(np.concatenate([np.arange(300), *turns])))
    assert {count for start, count in driver.finish().lines.items() if 360 <= start < 1500} == {40}


@pytest.mark.parametrize("place", [0, 1, 150, 299, 300])
@pytest.mark.parametrize("wrong", [70 * YEAR, 3 * DAY, -T0])
def test_one_absurd_time_moves_nothing(place, wrong):
    seconds = list(range(300))
    seconds.insert(place, wrong)
    driver = in_pieces(minutes(), records(seconds), [place, place + 1])
    assert driver.lines == {start: 60 + (start == min(place // 60 * 60, 240)) for start in range(0, 300, 60)}


@pytest.mark.parametrize("error", [1200, -3600, YEAR])
@pytest.mark.parametrize("burst", [1, 10, 400])
def test_host_with_a_wrong_clock_is_counted_and_named(error, burst, caplog):
    wrong = np.arange(6000) // burst % 5 == 3
    frame = records(np.arange(6000) / 10 + error * wrong, host=np.where(wrong, "db-7", "web-1"))
    driver = Driver(plan=WindowPlan(200, 5, timed=True)).feed(frame).finish()
    assert list(driver.lines) == [0, 200, 400]
    assert list(driver.lines.values()) == pytest.approx([2000] * 3, abs=2)
    assert (driver.sampler.late, driver.sampler.skew) == (1200, pytest.approx(abs(error), abs=30))
    (warning,) = caplog.messages
    assert "db-7" in warning and ("ahead" if error > 0 else "behind") in warning


def test_requests_stamped_with_their_start_are_late_but_no_skew(caplog):
    driver = minutes().feed(records([second - 300 * (second % 10 == 5) for second in range(600)])).finish()
    assert list(driver.lines.values()) == [60] * 10
    assert (driver.sampler.late, driver.sampler.skew, caplog.messages) == (60, pytest.approx(0, abs=1), [])


def test_fast_host_that_has_the_last_word_makes_no_silence():
    seconds = [*range(100), 1300, *range(100, 180), *[1380] * 20]
    assert minutes().feed(records(seconds)).finish().lines == {0: 60, 60: 61, 120: 80}


def test_last_line_of_a_sparse_log_keeps_its_day():
    driver = Driver(window="1d").feed(records([0, DAY / 2, 2 * DAY, 5 * DAY])).finish()
    assert list(driver.lines.values()) == [2, 0, 1, 0, 0, 1]


def test_log_goes_on_after_months_with_at_most_a_day_of_empty_windows():
    driver = minutes().feed(records([*range(0, 3600, 10), *range(90 * DAY, 90 * DAY + 60)])).finish()
    assert list(driver.lines.values()) == [*[6] * 60, *[0] * 1440, 60]


@pytest.mark.parametrize("cuts", [[], [299, 300, 301], [310, 450, 620], range(5, 800, 37)])
def test_logs_that_were_joined_together_keep_their_times(cuts):
    seconds = [*range(DAY, DAY + 300), *range(7200, 7500), *range(60), *[59] * 20]
    driver = in_pieces(minutes(), records(seconds), cuts)
    starts = [*range(DAY, DAY + 300, 60), *range(7200, 7500, 60), 0]
    assert ((driver.samples[TIME] - T0).to_list(), driver.samples[LINES].to_list()) == (starts, [60] * 10 + [80])


@pytest.mark.parametrize("step", [300, 3600])
@pytest.mark.parametrize("apart", [0.5, 20])
def test_clock_that_steps_back_makes_no_surge(step, apart):
    seconds = np.concatenate([np.arange(0, 7200, apart), np.arange(7200 - step, 14400, apart)])
    driver = minutes().feed(records(seconds)).finish()
    if step / apart >= 30:
        assert driver.samples[LINES].to_numpy() == pytest.approx(60 / apart, abs=1)
    assert driver.samples[LINES].sum() == len(seconds)


def test_file_that_steps_back_beside_another_makes_no_surge():
    driver = minutes().feed(records([*range(1200), *range(-2400, -1200)]), "a", waiting=("b",))
    driver.sampler.ended("a")
    assert list(driver.feed(records(range(2400)), "b").finish().lines.values()) == pytest.approx([120] * 40, abs=15)


def test_file_whose_clock_is_put_right_again_returns_to_its_own_times():
    driver = minutes().feed(records([*range(600), *range(-600, 600), *range(1800, 2400)]), "a", waiting=("b",))
    driver.sampler.ended("a")
    assert list(driver.feed(records(range(2400)), "b").finish().lines.values()) == pytest.approx([120] * 40, abs=15)


@pytest.mark.parametrize("error", [7200, -7200])
@pytest.mark.parametrize("cuts", [[], [650, 1210, 1250]])
def test_clock_that_is_wrong_for_ten_minutes_makes_no_surge_and_no_gap(error, cuts):
    driver = in_pieces(minutes(), records([second + error * (600 <= second < 1200) for second in range(6000)]), cuts)
    assert list(driver.lines.values()) == pytest.approx([60] * 100, abs=15)


def test_backlog_from_one_host_does_not_start_time_again():
    driver = in_pieces(minutes(), records([*range(3600), *range(0, 3600, 10), *range(3600, 7200)]), [99, 3700])
    assert list(driver.lines) == list(range(0, 7200, 60))


@pytest.mark.parametrize("seconds", [range(3000, 0, -1), 10 * np.random.default_rng(0).permutation(3000)])
def test_log_that_is_newest_first_or_shuffled_is_counted_with_a_warning(seconds, caplog):
    assert Driver().feed(records(seconds)).finish().samples[LINES].sum() == 3000
    assert any("oldest first" in message for message in caplog.messages)


def test_window_waits_for_a_file_that_is_still_to_be_read():
    driver = minutes().feed(records(range(0, 9000, 2)), "a", waiting=("b",))
    assert driver.lines == {}
    assert driver.sampler.reached["a"] - T0 == pytest.approx(9000, abs=30)
    driver.sampler.ended("a")
    driver.feed(records(range(1, 9000, 2)), "b").feed(records([]), "b")
    assert driver.lines == dict.fromkeys(range(0, 8940, 60), 60)
    assert list(driver.sampler.reached) == ["b"]


def test_file_with_no_times_holds_no_window_open():
    driver = minutes().feed(records([None] * 300), "a", waiting=("b",)).feed(records(range(5000)), "b", waiting=("a",))
    assert len(driver.feed(records([]), "b", waiting=("a",)).lines) == 83
    assert sum(driver.finish().lines.values()) == 5300


def test_line_for_a_window_that_was_closed_at_the_end_counts_in_the_next():
    driver = minutes().feed(records(range(90))).finish().restart().feed(records(range(119, 180))).finish()
    assert driver.lines == {0: 60, 60: 30, 120: 61}


@pytest.mark.parametrize("seed", range(12))
def test_skewed_late_and_batched_lines_are_all_counted_however_they_are_cut(seed):
    rng = np.random.default_rng(seed)
    count, apart = 12_000, rng.choice([0.2, 1, 4])
    true = np.cumsum(rng.exponential(apart, count))
    host = np.repeat(rng.integers(0, 8, count), rng.choice([1, 12, 40], count, p=[0.99, 0.007, 0.003]))[:count]
    host[:100] = 7
    stamped = true + np.array([rng.uniform(1200, DAY), -rng.uniform(1200, DAY), *rng.uniform(-2, 2, 6)])[host]
    stamped -= 300 * (rng.random(count) < 0.02)
    written = np.where(host == 2, np.ceil(true / 30) * 30, true)
    stamps = [None if lost else stamp for stamp, lost in zip(stamped, rng.random(count) < 0.01, strict=True)]
    frame = records(stamps)[np.argsort(written, kind="stable")]
    whole, cut = (in_pieces(Driver(window="10m"), frame, at) for at in ([], rng.integers(0, count, 8)))
    assert_frame_equal(whole.samples, cut.samples)
    assert (whole.samples[LINES].sum(), whole.rejected) == (count, [])
    counted = whole.samples.filter(pl.col(TIME).is_between(T0, T0 + true[-1] - 600))[LINES].to_numpy()
    # The clock stands still during a burst of wrong times, so one or two bursts may count a window early.
    assert counted == pytest.approx(np.bincount((true // 600).astype(int))[: len(counted)], abs=80)
    assert len(whole.samples) <= true[-1] / 600 + 3
