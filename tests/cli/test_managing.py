"""incidents, label, pause and models, beside a running daemon."""

import time

import pytest

from tests import made_up
from tests.harness import Daemon, call, results, until


@pytest.fixture
def live(tmp_path):
    """A daemon that has learnt a day of minutes; a way to send it the rest, which have faults; and its --state-dir."""
    lines = made_up.minutes(2400, faults=[1500, 1900, 2300], start=int(time.time()) - 2400 * 60).splitlines(True)
    log, state = tmp_path / "input.csv", ("--state-dir", tmp_path / "state")

    def start():
        return Daemon(tmp_path, log, *state, "--incidents")

    def send(daemon, minute):
        have = len(log.read_text().splitlines()) if log.exists() else 0
        read = daemon.reach("records_total", 0)
        with log.open("a") as file:
            file.writelines(lines[have : minute + 1])
        daemon.reach("records_total", read + minute - max(have - 1, 0))

    return start, send, state


def test_incident_is_listed_while_the_daemon_runs_and_its_label_can_be_undone(live):
    start, send, state = live
    with start() as daemon:
        send(daemon, 1700)
        incident = until(lambda: [i for i in results("incidents", *state) if i["end"]])[-1]
        assert (incident["reasons"][0]["feature"], incident["label"]) == ("cpu", None)
        call("label", incident["id"], "normal", *state)
        assert results("incidents", incident["id"], *state) == [incident | {"label": "normal"}]
        assert daemon.stop() == 0
    with start() as daemon:
        send(daemon, 2100)
        assert daemon.stop() == 0
    assert results("incidents", *state)[-1]["id"] == incident["id"]
    call("label", incident["id"], "none", *state)
    with start() as daemon:
        send(daemon, 2400)
        until(lambda: daemon.printed()[-1]["id"] != incident["id"])
    assert "There is no incident nope" in call("label", "nope", "normal", *state, status=1).stderr


def test_pause_survives_a_restart_shows_in_a_gauge_and_ends(live):
    start, send, state = live
    with start() as daemon:
        send(daemon, 100)
        until(lambda: call("models", *state) and daemon.metric("state_ok"))
        assert daemon.stop() == 0
    call("pause", "--for", "2h", *state)
    with start() as daemon:
        daemon.reach("paused", 1)
        call("pause", "--end", *state)
        until(lambda: daemon.metric("paused") == 0)
    assert "--for is soon" in call("pause", "--for", "soon", *state, status=2).stderr


def test_models_are_listed_rolled_back_and_forgotten(live):
    start, send, state = live

    def in_use():
        return [model["id"] for model in results("models", *state) if model["in_use"]]

    with start() as daemon:
        send(daemon, 500)
        daemon.reach("model_ready", 1)
        [first] = until(in_use)
        send(daemon, 2400)
        until(lambda: daemon.metric("lag_bytes") == 0 and in_use() != [first])
        call("models", "--use", first, *state)
        until(lambda: in_use() == [first])
        call("models", "--forget", *state)
        until(lambda: daemon.metric("model_ready") == 0)
        assert daemon.metric("records_total") == 2400
