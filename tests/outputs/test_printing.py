import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.core.incident import Incident, Place, Reason, Signature
from monitor.core.outcome import NO_VERDICTS, VERDICTS
from monitor.outputs.printing import incident_lines, sample_lines
from monitor.outputs.words import timestamp

NOON = 1_700_049_600.0
ANOMALY = {
    "source": "access.log",
    "line": 7,
    "time": NOON + 0.25,
    "key": "eu",
    "log_p": -41.5,
    "score": 7.25,
    "anomaly": True,
    "cluster": 2,
    "reasons": [{"feature": "status 5xx", "value": 212.0, "expected": 3.04}],
    "examples": ["GET /cart 502"],
}
WARMING = dict.fromkeys(ANOMALY) | {"source": "-", "line": 2}
INCIDENT = {
    "id": "7f3a",
    "group": "7f3a",
    "stream": "web",
    "key": "eu",
    "start": NOON,
    "score": 7.25,
    "feature": "status 5xx",
    "reasons": [Reason("status 5xx", 212.0, 3.04)],
    "examples": ["GET /cart 502"],
}


def printed(*samples, readable=False):
    return sample_lines("web", pl.DataFrame(list(samples), schema=VERDICTS), readable=readable).decode()


def test_samples_are_one_json_object_a_line_with_null_where_nothing_applies():
    assert [json.loads(line) for line in printed(ANOMALY, WARMING).splitlines()] == [
        {"stream": "web", **ANOMALY, "time": "2023-11-15T12:00:00.250Z"},
        {"stream": "web", **WARMING},
    ]


def test_a_few_samples_are_printed_as_many_are():
    odd = ANOMALY | {"key": '},{"stream":', "examples": ["},{", "stream"]}
    assert (printed(odd) + printed(WARMING)) * 2000 == printed(*[odd, WARMING] * 2000)


def test_samples_read_as_text():
    normal = WARMING | {"anomaly": False, "score": 0.31}
    assert printed(ANOMALY, normal, WARMING, readable=True).splitlines() == [
        "2023-11-15T12:00:00Z  ANOMALY  score   7.2  web/eu  (access.log, line 7)",
        "    status 5xx: 212, expected 3",
        "    > GET /cart 502",
        "normal   score   0.3  web  (-, line 2)",
        "warming up  web  (-, line 2)",
    ]


@pytest.mark.parametrize("readable", [True, False])
def test_nothing_to_print_is_no_bytes(readable):
    assert sample_lines("web", NO_VERDICTS, readable=readable) == incident_lines([], readable=readable) == b""


def test_incident_json_has_no_end_while_open_and_none_of_our_bookkeeping():
    incident = Incident(
        **INCIDENT | {"group": "g"}, signature=Signature(silent=True), where=[Place("path", "/cart", 0.5)]
    )
    assert json.loads(incident_lines([incident], readable=False)) == {
        "id": "7f3a",
        "stream": "web",
        "key": "eu",
        "start": "2023-11-15T12:00:00Z",
        "end": None,
        "score": 7.25,
        "reasons": [{"feature": "status 5xx", "value": 212, "expected": 3.04}],
        "examples": ["GET /cart 502"],
        "outcome": None,
        "keys": 1,
        "where": [{"field": "path", "value": "/cart", "share": 0.5}],
        "severity": "warning",
        "group": "g",
    }


def test_closed_incident_says_how_it_ended_and_after_how_long():
    incident = Incident(
        **INCIDENT, end=NOON + 690, step=60, outcome="recovered", keys=3, where=[Place("path", "/cart")]
    )
    assert incident_lines([incident], readable=True).decode().splitlines() == [
        "2023-11-15T12:00:00Z  INCIDENT 7f3a  warning  3 keys  score 7.2  recovered, after 12m 30s",
        "    web/eu: status 5xx on /cart: 212, expected 3",
        "    where: path /cart",
        "    > GET /cart 502",
        "",
    ]


def test_incident_of_one_sample_is_given_no_length():
    incident = Incident(**INCIDENT, end=NOON, outcome="recovered")
    assert incident_lines([incident], readable=True).decode().splitlines()[0].endswith("score 7.2  recovered")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text(st.sampled_from('a"\\\n\r\x00\x1b[\x85\x9b\u2028\u202e\u2066é')))
def test_any_log_text_stays_text(text):
    reasons = [{"feature": text, "value": 1.0, "expected": 2.0}]
    sample = ANOMALY | {"source": text, "key": text, "examples": [text], "reasons": reasons}
    (line,) = printed(sample).splitlines()
    assert line.isprintable() and json.loads(line)["examples"] == [text]
    lines = printed(sample, readable=True).splitlines()
    assert len(lines) == 3 and all(line.isprintable() for line in lines)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.floats(allow_nan=False, allow_infinity=False) | st.floats(0, 4e9))
def test_incident_and_its_sample_spell_a_time_alike(time):
    assert json.loads(printed(ANOMALY | {"time": time}))["time"] == timestamp(time)
