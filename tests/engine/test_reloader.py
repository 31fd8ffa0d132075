import re

from monitor.config import Settings
from monitor.core.records import Chunk
from monitor.engine.reloader import Reloader
from tests import made_up
from tests.engine.test_stream import at_once


def feed(streams, text):
    return streams.feed(Chunk("input", "input", 1, text.encode(), last=True))


def test_new_redact_pattern_masks_a_learnt_template_at_once_and_raises_no_alarm():
    # The fault begins at record 18,000, and 150 records fill a window.
    records = re.split(r"(?m)^(?=\d)", made_up.service(20_000).replace("order", "zebra"))[1:]

    def play(start, end):
        feed(streams, "".join(records[start:end]))
        return streams.step(lambda stream: stream.tick(made_up.MONDAY + 2 * end))

    streams = Reloader("s", Settings(), at_once, None, {})
    play(0, 17_400)
    streams = streams.reconfigured(Settings(redact=("zebra",)), None)
    calm = play(17_400, 17_900)
    assert calm.verdicts["anomaly"].to_list() == [False] * 4
    outcome = play(17_900, 18_200)
    for said in outcome.incidents, outcome.verdicts.to_dicts(), streams.health:
        assert "lost *** <*>" in repr(said) and "zebra" not in repr(said)
    play(18_200, 20_000)
    feed(streams, "")
    assert streams.stream.model and not streams.previous
    assert "zebra" not in repr(streams.stream.model.columns)


def test_new_redact_pattern_is_free_for_a_table():
    streams = Reloader("s", Settings(), at_once, None, {})
    feed(streams, made_up.rows(1500))
    streams.step(lambda stream: stream.finish())
    streams = streams.reconfigured(Settings(redact=("zebra",)), None)
    assert streams.stream.model and not streams.previous


def test_new_redact_pattern_masks_an_incident_that_is_open_also_after_a_restart():
    streams = Reloader("s", Settings(), at_once, None, {})
    feed(streams, made_up.shop(16))
    streams.step(lambda stream: stream.tick(made_up.MONDAY + 16 * 3600))
    assert "Mozilla" in repr(streams.health.open_incidents)
    for _ in range(2):
        streams = streams.reconfigured(Settings(redact=("Mozilla", "xx")), None)
    for said in streams.health.open_incidents, streams.step(lambda stream: stream.finish()).incidents:
        assert "***/5.0" in repr(said) and "Mozilla" not in repr(said)
        assert any("5xx" in name for name in said[0].signature.off)  # no log text, and a label goes by it
