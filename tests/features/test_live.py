"""Windows on the wall clock."""

import numpy as np
import polars as pl
import pytest

from monitor.core.records import KEY, ORIGIN, TIME
from monitor.features.samples import LINES, PARTIAL
from monitor.features.state import WindowPlan
from tests.features.logs import DAY, T0, Driver, minutes, records


def follow(driver, start, end, *, every=1, behind=0, **more):
    """A tick each second, and a line at some."""
    for second in range(start, end):
        if every and second % every == 0:
            driver.feed(records([second - behind], **more), now=second)
        driver.tick(second + 0.1)
    return driver


def test_busy_log_closes_a_window_within_seconds():
    assert follow(minutes(), 0, 75).lines == {0: 60}


def test_silence_gives_empty_windows_with_no_new_line():
    driver = follow(follow(minutes(), 0, 60), 60, 320, every=None)
    assert driver.lines == {0: 60, 60: 0, 120: 0, 180: 0}


def test_silence_goes_on_being_seen_for_longer_than_a_gap_in_a_file():
    driver = follow(Driver(plan=WindowPlan(900, 5, timed=True)), 0, 20).tick(*range(20, 2 * DAY, 9))
    assert len(driver.lines) == 191


def test_keys_that_have_all_expired_leave_nothing():
    driver = follow(minutes(key="host").feed(records([0], key="a")), 0, 900, every=None)
    assert driver.samples[KEY].to_list() == ["a"] * 5


def test_slow_log_loses_no_line_and_no_empty_window():
    driver = follow(minutes(), 0, 680, every=181)
    assert list(driver.lines.values()) == [1, 0, 0, 1, 0, 0, 1, 0, 0, 1]
    assert driver.rejected == []


def test_slow_log_is_not_waited_for_for_ever():
    driver = follow(Driver(), 0, 310, every=100)
    assert driver.sampler.width == 900


def test_old_log_is_planned_as_soon_as_it_has_been_read():
    driver = Driver().feed(records(range(0, 1800, 2))).tick(DAY, DAY + 1)
    assert driver.lines == dict.fromkeys(range(0, 1500, 300), 150)


def test_log_in_the_wrong_zone_loses_nothing():
    for behind in (7200, -7200):
        driver = follow(follow(minutes(), 0, 120, behind=behind), 120, 260, every=None)
        assert list(driver.lines.values()) == [60, 60, 0]


def test_old_file_that_comes_alive_is_no_flood_of_empty_windows():
    now = 40 * DAY
    driver = follow(minutes().feed(records(range(120))).tick(now - 1), now, now + 75)
    assert driver.lines == {0: 60, 60: 60, now: 60}


def test_own_downtime_on_a_pipe_is_neither_silence_nor_a_drop():
    for ticks_first in ([], [3629.5]):
        driver = follow(follow(minutes(), 0, 90).restart().tick(*ticks_first), 3630, 3735)
        assert driver.lines == {0: 60, 60: 30, 3600: 30, 3660: 60}
        assert driver.samples[PARTIAL].to_list() == [False, True, True, False]


def test_backlog_after_downtime_is_judged_in_full():
    driver = follow(minutes(), 0, 90).restart().feed(records([*range(90, 180), *range(300, 380)]), now=380).tick(380)
    assert driver.lines == {0: 60, 60: 60, 120: 60, 180: 0, 240: 0, 300: 60}
    assert not driver.samples[PARTIAL].any()


def test_replay_of_an_old_log_is_not_hurried_by_downtime():
    now = 40 * DAY
    driver = minutes().feed(records(range(90))).tick(now).restart().tick(now + 3600)
    driver.feed(records(range(90, 180)), now=now + 3600).finish()
    assert driver.lines == {0: 60, 60: 60, 120: 60}
    assert not driver.samples[PARTIAL].any()


def whole(driver):
    """The counts of the windows that were watched throughout."""
    return driver.samples.filter(~pl.col(PARTIAL))[LINES].to_list()


def test_live_log_does_not_follow_a_clock_that_is_years_ahead_for_a_while():
    driver = follow(follow(follow(minutes(), 0, 60), 60, 100, behind=-1000 * DAY), 100, 200)
    assert driver.lines == pytest.approx({0: 60, 60: 60, 120: 60}, abs=1)


@pytest.mark.parametrize("behind", [0, 7200, -7200])
@pytest.mark.parametrize("count", [8, 5000])
def test_lines_from_the_future_move_nothing_even_across_a_restart(behind, count):
    driver = follow(minutes(), 0, 90, behind=behind).feed(records([3600 - behind] * count), now=89.5).restart()
    assert list(follow(driver, 90, 200, behind=behind).lines.values()) == [60, 60 + count, 60]


def test_old_lines_that_a_live_log_is_sent_late_do_not_start_its_time_again():
    driver = follow(follow(minutes(), 0, 70).feed(records(range(-DAY, 5000 - DAY)), now=69.5), 70, 135)
    assert driver.lines == {0: 60, 60: 5060}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("machine", "log"), [(-3600, -3600), (3600, 3600), (-3600, 0), (3600, 0), (0, -3600), (0, 3600), (-40, -40)]
)
def test_step_of_either_clock_makes_no_surge_no_silence_and_no_freeze(machine, log, restart):
    driver = follow(minutes(), 0, 150, every=2)
    follow(driver.restart() if restart else driver, 150 + machine, 640 + machine, every=2, behind=machine - log)
    assert whole(driver) == pytest.approx([30] * len(whole(driver)), abs=2)
    assert len(whole(driver)) >= 7
    assert driver.samples[TIME][-1] - T0 == pytest.approx(540 + log, abs=40)


@pytest.mark.parametrize(("period", "settled"), [(30, 0), (60, 0), (300, 900)])
def test_writer_that_flushes_now_and_then_keeps_its_windows(period, settled, caplog):
    driver = follow(Driver(plan=WindowPlan(10, 5, timed=True)), 0, 60)
    for end in range(60 + period, 60 + 7 * period, period):
        driver.tick(*range(end - period + 1, end, 2)).feed(records(range(end - period, end)), now=end)
    assert {count for start, count in driver.lines.items() if start >= settled} == {10}
    assert caplog.messages == []


def test_errors_from_a_slow_host_in_a_sparse_log_count_now():
    driver = follow(follow(minutes(), 0, 5), 5, 1000, every=None).feed(records(range(-2630, -2600)), now=1000)
    lines = follow(driver, 1000, 1600, every=None).lines
    assert (list(lines), lines[960]) == (list(range(0, 1500, 60)), 30)


def test_one_stall_does_not_make_later_windows_wait():
    driver = follow(follow(minutes(), 0, 60), 60, 660, every=None).feed(records(range(60, 660)), now=659.5)
    assert max(follow(driver, 660, 735).lines) == 660


@pytest.mark.parametrize("error", [1200, -1200])
@pytest.mark.parametrize("bundled", [False, True])
def test_file_of_a_host_with_a_wrong_clock_moves_nothing(error, bundled):
    driver = follow(minutes(), 0, 1)
    for second in range(2, 200, 2):
        files = {"odd": records([second + error]), "a": records([second]), "b": records([second])}
        if bundled:
            both = [frame.with_columns(pl.lit(name).alias(ORIGIN)) for name, frame in files.items()]
            files = {"": pl.concat(both)}
        for name, frame in files.items():
            driver.feed(frame, name, waiting=("odd",) * (name != "odd"), now=second)
        driver.tick(second + 0.5)
    assert driver.lines == pytest.approx({0: 90, 60: 90, 120: 90}, abs=6)


def test_many_small_files_are_followed_as_one_and_still_wait_for_a_backlog():
    driver, names = Driver(window="1m"), [*map(str, range(30)), "old"]
    for place, name in enumerate(names[:-1]):
        driver.feed(records(range(590, 600)), name, waiting=tuple(names[place + 1 :]), now=600)
    assert len(driver.sampler.snapshot().early) == 1
    driver.feed(records(range(600)), "old", now=600).tick(*range(600, 680))
    assert list(driver.lines.values()) == [60] * 9 + [360]


def test_busy_file_that_leaves_no_time_for_ticks_is_not_held_up_by_a_quiet_one():
    driver = minutes().feed(records([0]), "quiet", now=0)
    for second in range(75):
        driver.feed(records(second + np.arange(200) / 200), "busy", now=second + 1)
    assert driver.feed(records([]), "busy", now=75).lines == {0: 12_001}


def test_quiet_time_before_the_first_error_is_counted_in_empty_windows():
    driver = follow(Driver(quiet=1800).feed(records([1810]), now=1810), 1810, 1940, every=None)
    assert whole(driver) == [0] * 29 + [1]


def test_log_with_only_a_few_old_lines_gets_narrow_windows_and_hears_its_next_error():
    driver = follow(Driver().feed(records([-3 * DAY] * 2 + [100 - 3 * DAY]), now=0), 0, 1500, every=None)
    assert (driver.sampler.width, len(driver.lines)) == (60, 20)
    assert follow(driver.feed(records([1500]), now=1500), 1500, 1640, every=None).lines[1500] == 1


def test_empty_log_with_a_model_is_silent_until_records_say_what_time_it_is():
    driver = minutes().tick(*range(260))
    assert driver.lines == {0: 0, 60: 0, 120: 0}
    assert whole(follow(driver, 260, 400, behind=40 * DAY + 20)) == [0, 0, 0, 60, 60]


def test_width_is_foreseen_from_the_first_seconds():
    sampler = follow(Driver(), 0, 5).sampler
    assert (sampler.width, sampler.likely_width) == (None, 300)


def test_quiet_session_closes_on_the_wall_clock():
    driver = follow(Driver(session="id", session_idle="1m").feed(records([0], key="a")), 0, 59, every=None)
    assert driver.lines == {}
    assert follow(driver, 59, 70, every=None).lines == {0: 1}
