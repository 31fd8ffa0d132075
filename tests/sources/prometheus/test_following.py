"""The daemon's source, on a clock that the test moves."""

import threading

import pytest

from monitor.core.records import TIME
from monitor.sources.prometheus.client import Client
from monitor.sources.source import Assigned, Context, Data, Demand, Idle, follow
from monitor.sources.state import PrometheusPosition, SourcePosition
from tests.harness import until

NOON = 1_700_000_040  # a whole minute


class Follower:
    def __init__(self, settings, clock, position=None):
        self.source, self.clock = follow(settings, Context()), clock
        assert self.source.poll(0, {}) == [Assigned()]
        self.source.start(None, SourcePosition(prometheus=position))
        self.minutes, self.idle = [], False

    def note(self, records):
        self.minutes += [(time - NOON) // 60 for time in records.frame[TIME].unique().sort()]

    def poll(self):
        events = self.source.poll(self.clock[0], {None: Demand()})
        for event in events:
            if isinstance(event, Data):
                self.note(event.payload)
        self.idle = Idle() in events
        return self

    def reach(self, minute):
        """Moves the clock to where that minute is due, and polls until it has been read."""
        self.clock[0] = NOON + 60 * minute + 61
        until(lambda: (at := self.poll().source.position(None).prometheus) and at.time == NOON + 60 * minute, 10)


@pytest.fixture
def start(stand_in, settings, monkeypatch):
    clock, followers, wait = [NOON + 61], [], Client.wait
    monkeypatch.setattr(Client, "now", lambda self: clock[0])
    monkeypatch.setattr(Client, "wait", lambda self, seconds: wait(self, min(seconds, 0.01)))

    def start(position=None):
        followers.append(Follower(settings(stand_in.url, "prometheus.history=10m"), clock, position))
        return followers[-1]

    yield start
    for follower in followers:
        follower.source.close()
    until(lambda: all(thread.name != "prometheus" for thread in threading.enumerate()), 10)


def test_live_steps_go_on_from_the_past_with_none_lost_or_repeated(start):
    follower = start()
    for records in follower.source.past(lambda: None):
        follower.note(records)
    assert follower.minutes == list(range(-9, 1))
    follower.reach(3)
    assert follower.minutes == list(range(-9, 4))
    until(lambda: follower.poll().idle)


def test_daemon_need_not_wait_for_a_live_step_to_finish_the_past(start):
    follower = start()
    for _ in follower.source.past(lambda: None):
        pass
    assert follower.source.status.rest == 0
    assert follower.poll().source.status.rest > 0


def test_restart_catches_up_from_the_position(start):
    follower = start(PrometheusPosition(time=NOON - 180, lines=100))
    follower.reach(0)
    assert follower.minutes == [-2, -1, 0]
    assert follower.source.position(None).prometheus.lines == 106


def test_position_older_than_the_history_is_a_gap(start):
    follower = start(PrometheusPosition(time=NOON - 86400))
    follower.reach(0)
    assert (follower.minutes, follower.source.status.gaps) == (list(range(-9, 1)), 1)


@pytest.mark.parametrize(
    "answer", [(503, b"", {}), (200, {"status": "success", "data": {"result": []}, "warnings": ["down"]}, {})]
)
def test_outage_is_a_problem_and_no_silence_and_is_caught_up_on(start, stand_in, answer):
    stand_in.types = {"memory": "gauge"}
    follower = start()
    follower.reach(0)
    stand_in.fault = lambda path, form: "memory" in form.get("query", "") and answer
    follower.clock[0] += 300
    until(lambda: follower.poll().source.status.problems)
    assert (follower.minutes, follower.poll().idle) == ([0], False)
    stand_in.fault = lambda path, form: None
    follower.reach(5)
    assert (follower.minutes, follower.source.status.problems) == (list(range(6)), ())


def test_server_that_is_back_has_time_to_scrape_before_silence_counts(start, stand_in):
    stand_in.targets = []
    follower = start(PrometheusPosition(time=NOON - 300))
    for minute in range(3):
        follower.reach(minute)
        assert not follower.poll().idle
    follower.reach(7)
    until(lambda: follower.poll().idle)


def test_new_metric_is_found_while_running(start, stand_in):
    follower = start()
    follower.reach(0)
    stand_in.types = {"memory": "gauge"}
    follower.reach(10)
    assert "memory" in stand_in.requests[-1][1]["query"]


def test_new_server_is_asked_for_its_metrics_at_every_step_until_it_has_values(start, stand_in):
    stand_in.targets = []
    follower = start()
    follower.reach(0)
    stand_in.targets, stand_in.types = ["a"], {"memory": "gauge"}
    asked = len(stand_in.requests)
    until(lambda: len(stand_in.requests) > asked + 10, 10)
    follower.reach(1)
    assert any("memory" in form.get("query", "") for _, form, _ in stand_in.requests)
