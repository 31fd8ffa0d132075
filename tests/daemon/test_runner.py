"""A runner and a sink in this process."""

import logging
import time
from contextlib import closing
from unittest.mock import Mock

import pytest

from monitor.config import Config, Settings
from monitor.core.health import Health, Vitals
from monitor.daemon import sink
from monitor.daemon.runner import Runner, Services
from monitor.incidents.groups import Groups
from monitor.outputs.words import warm_up
from monitor.sources.local import LocalSource
from monitor.state.store import FeedbackEntry
from tests import made_up
from tests.replays import at_once


@pytest.fixture
def runner(tmp_path):
    (tmp_path / "old.csv").write_text(made_up.minutes(60))
    settings = Settings(input=(str(tmp_path / "new.csv"),), history=(str(tmp_path / "old.csv"),))
    with closing(Runner("s", settings, None, Services(Mock(), at_once, None, lambda: None, (), Groups()))) as opened:
        yield opened


def test_pause_that_is_only_planned_does_not_show_as_under_way(runner):
    now = time.time()
    planned = {"planned": FeedbackEntry(at=now - 2, start=now + 7200, until=now + 9000)}
    runner.set_feedback(planned)
    assert runner.health.paused_until == 0
    runner.set_feedback(planned | {"at once": FeedbackEntry(at=now - 1, until=now + 60)})
    assert runner.health.paused_until == now + 60


def test_history_is_fitted_on_without_waiting_for_a_live_sample(runner, monkeypatch):
    monkeypatch.setattr(LocalSource, "poll", lambda *_: [])  # like Prometheus between two steps
    assert warm_up(runner.health).endswith("Scoring starts after the rest of its history.")
    for _ in range(10):
        runner.step(time.time())
    assert runner.health.model_ready


def test_log_says_when_the_warm_up_will_end_and_again_at_each_quarter(monkeypatch, caplog):
    monkeypatch.setattr(sink, "RATE_SECONDS", 0)
    caplog.set_level(logging.INFO)
    config = Config(streams={"web": Settings()})
    with closing(sink.Sink(Mock(), Mock(), lambda: config, Vitals(), None)) as told:
        told.configure(config)
        for ratio, seconds in (0, None), (0, 893), (0.2, 720), (0.3, 610), (0.4, 540):
            told.publish({"web": Health(warmup_ratio=ratio, warmup_left="15 more samples", warmup_seconds=seconds)})
        told.publish({"web": Health(model_ready=True, warmup_ratio=1)})
    assert caplog.messages == [
        "web: The warm-up is 0% done. Scoring starts after 15 more samples.",
        "web: The warm-up is 0% done. Scoring starts in about 15m.",
        "web: The warm-up is 30% done. Scoring starts in about 10m.",
    ]
