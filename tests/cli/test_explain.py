"""explain, and the other commands on a state that no daemon is using."""

import os
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from monitor.cli import explain, incidents, pause
from monitor.core.errors import Failure, Misuse
from monitor.state.store import Change, Store
from monitor.state.timeline import Timeline
from monitor.web.times import moment
from tests.web.made_up import NOW, incident, scored


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as store, closing(Timeline(tmp_path)) as timeline:
        paged = incident(start=NOW + 3600, end=NOW + 3660, outcome="recovered", severity="critical")
        store.commit({"web": Change(incidents=[paged, incident(id="other", key="a", outcome="ended")]), "db": Change()})
        timeline.configure({"web": [], "db": []})
        strengths = [[0.5, 0], [0.25, -0.75], [2, 0], [0, 0]]
        timeline.add("web", [scored([NOW, NOW + 3600], ["a", "b\x1b[31m"], ["cpu", "free"], strengths)], NOW)
        timeline.add("db", [scored([NOW], [None], ["cpu"], 0.625)], NOW)
        timeline.close()
        yield store


@pytest.fixture
def run(store):
    def run(module, *arguments):
        return CliRunner().invoke(module.command, [*arguments, "--state-dir", store.directory], catch_exceptions=False)

    return run


def test_series_of_all_streams_are_printed_nearest_to_paging_first(run, monkeypatch):
    monkeypatch.setattr(os, "isatty", lambda fd: False)
    result = run(explain, "--at", "2026-01-02 04:02", "cpu", "--limit", "1")
    assert result.stdout.splitlines() == [
        '{"stream": "db", "key": null, "feature": "cpu", "time": "2026-01-02T04:00:00Z", "value": 112.5,'
        ' "expected": 100.0, "low": 80.0, "high": 120.0, "strength": 0.625}',
        '{"stream": "web", "key": "a", "feature": "cpu", "time": "2026-01-02T04:00:00Z", "value": 110.0,'
        ' "expected": 100.0, "low": 80.0, "high": 120.0, "strength": 0.5}',
    ]
    assert "web: No series went far enough to page by itself. The nearest came 50% of the way." in result.stderr


def test_terminal_gets_a_table_and_hears_of_an_incident_or_a_pause(run, store, monkeypatch):
    def lines(at):
        return [" ".join(line.split()) for line in run(explain, "--at", at, "--stream", "web").stdout.splitlines()]

    monkeypatch.setattr(os, "isatty", lambda fd: True)
    assert lines("2026-01-02 04:00")[1:3] == [
        "near time seen expected range series",
        "75% 04:00:00 85 100 80 to 120 b free",
    ]
    verdict, paged = lines("2026-01-02 05:00")[:2]
    assert ("An incident was open then" in verdict, paged.split()[0]) == (True, "3f9a61c2")
    store.pause("web", NOW - 60, NOW + 60)
    assert "was paused then" in lines("2026-01-02 04:00")[0]


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        ((), ["other", "3f9a61c2"]),
        (("--place", "host-*"), ["3f9a61c2"]),
        (("--severity", "warning"), ["other"]),
        (("--since", "2026-01-02 04:30"), ["3f9a61c2"]),
    ],
)
def test_incidents_are_filtered(run, monkeypatch, arguments, ids):
    monkeypatch.setattr(os, "isatty", lambda fd: True)
    assert [line.split()[0] for line in run(incidents, *arguments).stdout.splitlines() if "2026-" in line] == ids


def test_planned_pause_leaves_another_alone_and_can_be_called_off(run, store):
    start = int(time.time()) + 86_400
    run(pause, "--for", "1h")
    assert "; to be paused from" in run(pause, "--from", moment(start), "--for", "2h", "--stream", "db").stderr
    assert ([len(store.pauses(name, time.time())) for name in ("web", "db")]) == [1, 2]
    run(pause, "--end")
    assert store.pauses("db", time.time()) == [(start, start + 7200)]
    with pytest.raises(Failure, match="No pause is planned from"):
        run(pause, "--end", "--from", moment(start + 1))
    assert run(pause, "--end", "--from", moment(start)).stderr == "db: watching again\n"
    with pytest.raises(Misuse, match="which is past"):
        run(pause, "--from", "2026-01-02 04:00", "--for", "2h")
