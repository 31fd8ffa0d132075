from contextlib import closing
from unittest.mock import Mock

from msgspec.structs import replace

from monitor.config import Settings
from monitor.core.health import Health, Vitals
from monitor.core.incident import Incident
from monitor.daemon.checkpoints import Checkpoints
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
