from contextlib import closing
from unittest.mock import Mock

from msgspec.structs import replace

from monitor.config import Settings
from monitor.core.health import Health, Vitals
from monitor.core.incident import Incident
from monitor.daemon.checkpoints import Checkpoints
from monitor.daemon.shard import Cadence
from monitor.state.store import Change, Store


def test_label_given_while_its_incident_is_open_does_not_cover_all_that_follows(tmp_path):
    opened = Incident(id="i", stream="s", key=None, start=1.0, score=9.0, feature="cpu", reasons=[])
    runner = Mock(settings=Settings(), health=Health(), change=Change)
    with closing(Store(tmp_path)) as store:
        checkpoints = Checkpoints(store, Mock(), Vitals())
        for incident in opened, replace(opened, end=2.0, outcome="recovered"):
            checkpoints.note([incident])
            checkpoints.save({"s": runner}, 0)
            store.label("i", "normal", 1)
    assert runner.set_feedback.call_args.args[0]["i"].incident.end == 2.0


def test_large_state_is_rewritten_rarely_unless_an_incident_opens(monkeypatch):
    clock = Mock(**{"monotonic.return_value": 0, "process_time.return_value": 0})
    monkeypatch.setattr("monitor.daemon.shard.time", clock)
    monkeypatch.setattr("monitor.daemon.shard._bytes_written", iter([0, 400e6]).__next__)
    cadence = Cadence()
    with cadence.saving():
        pass
    clock.monotonic.return_value = 399
    assert not cadence.due
    clock.monotonic.return_value = 400
    assert cadence.due
    clock.monotonic.return_value = 2
    cadence.soon()
    assert cadence.due
