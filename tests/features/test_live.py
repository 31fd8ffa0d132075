"""Windows on the wall clock."""

from monitor.core.records import KEY
from monitor.features.samples import PARTIAL
from tests.features.logs import DAY, Driver, minutes, records


def follow(driver, start, end, *, every=1, behind=0, **more):
    """A tick each second, and a line at some."""
    for second in range(start, end):
        if every and second % every == 0:
            driver.feed(records([second - behind], **more))
        driver.tick(second + 0.1)
    return driver


def test_busy_log_closes_a_window_within_seconds():
    assert follow(minutes(), 0, 75).lines == {0: 60}


def test_silence_gives_empty_windows_with_no_new_line():
    driver = follow(follow(minutes(), 0, 60), 60, 305, every=None)
    assert driver.lines == {0: 60, 60: 0, 120: 0, 180: 0}


def test_silence_goes_on_being_seen_for_longer_than_a_gap_in_a_file():
    driver = follow(Driver(plan={"width": 900, "wait": 5, "timed": True}), 0, 20).tick(*range(20, 2 * DAY, 9))
    assert len(driver.lines) == 191


def test_keys_that_have_all_expired_leave_nothing():
    driver = follow(minutes(key="host").feed(records([0], key="a")), 0, 900, every=None)
    assert driver.samples[KEY].to_list() == ["a"] * 5


def test_slow_log_loses_no_line_and_no_empty_window():
    driver = follow(minutes(), 0, 670, every=181)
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
        driver = follow(follow(minutes(), 0, 120, behind=behind), 120, 245, every=None)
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
    driver = follow(minutes(), 0, 90).restart().feed(records([*range(90, 180), *range(300, 380)])).tick(380)
    assert driver.lines == {0: 60, 60: 60, 120: 60, 180: 0, 240: 0, 300: 60}
    assert not driver.samples[PARTIAL].any()


def test_replay_of_an_old_log_is_not_hurried_by_downtime():
    now = 40 * DAY
    driver = minutes().feed(records(range(90))).tick(now).restart().tick(now + 3600)
    driver.feed(records(range(90, 180))).finish()
    assert driver.lines == {0: 60, 60: 60, 120: 60}
    assert not driver.samples[PARTIAL].any()


def test_live_log_does_not_follow_a_clock_that_is_years_ahead_for_a_while():
    driver = follow(follow(follow(minutes(), 0, 60), 60, 100, behind=-1000 * DAY), 100, 200)
    assert driver.lines == {0: 60, 60: 20, 120: 60}
    assert {reason for _, reason in driver.rejected} == {"time_ahead"}


def test_old_lines_that_a_live_log_is_sent_late_do_not_start_its_time_again():
    driver = follow(follow(minutes(), 0, 60).feed(records(range(-DAY, 300 - DAY))), 60, 135)
    assert (driver.lines, len(driver.rejected)) == ({0: 60, 60: 60}, 300)


def test_quiet_session_closes_on_the_wall_clock():
    driver = follow(Driver(session="id", session_idle="1m").feed(records([0], key="a")), 0, 59, every=None)
    assert driver.lines == {}
    assert follow(driver, 59, 65, every=None).lines == {0: 1}
