import pytest

from monitor.core.incident import Incident, Place, Reason
from monitor.outputs.words import duration, headline, sentence


@pytest.mark.parametrize(
    ("value", "expected", "said"),
    [
        (1234567.8, 0.012345, "x: 1.23 M, expected 0.0123"),
        (3e10, 123456.0, "x: 30 G, expected 123,456"),
        (3.0001e10, 3e10, "x: 30.001 G, expected 30 G"),
        (-0.0, 99.96, "x: 0, expected 100"),
        (212.0, 54.2, "x: 212, expected 54"),
        (7.0, 0.343, "x: 7, expected 0.34"),
        (3e20, None, "x: 3e+20"),
        (None, 5.0, "x: missing, expected 5"),
        (1013.4, 1013.1, "x: 1,013.4, expected 1,013.1"),
        (0.99991, 0.99999, "x: 0.9999, expected 1"),
    ],
)
def test_reason_has_just_enough_digits_to_tell_the_two_apart(value, expected, said):
    assert sentence(Reason("x", value, expected)) == said


def test_duration_is_its_two_largest_units():
    assert list(map(duration, [0, 59, 3600, 3661, 90_000])) == ["0s", "59s", "1h", "1h 1m", "1d 1h"]


ERRORS = Reason("status 5xx", 212.0, 3.0, counted=True)


@pytest.mark.parametrize(
    ("reason", "key", "where", "said"),
    [
        (ERRORS, None, [], "shop: status 5xx: 212 in 5 minutes, expected 3"),
        (
            ERRORS,
            None,
            [Place("path", "/api/payments", 0.94), Place("status", "502", 1.0), Place("upstream", "10.9.0.3", 1.0)],
            "shop: 502s on /api/payments (94% of them), all from upstream 10.9.0.3: 212 in 5 minutes, expected 3",
        ),
        (
            Reason("iowait", 61.5, 4.0),
            None,
            [Place("host", f"db-{number}") for number in range(8)],
            "shop: iowait on host db-0, db-1, db-2 and 5 more: 61.5, expected 4",
        ),
        (
            Reason("status 5xx for path=/pay", 31.0, 0.0),
            None,
            [Place("status", "502", 1.0), Place("upstream", "b", 0.5), Place("path", "/pay", 1.0)],
            "shop: 502s, all on /pay, from upstream b (50% of the change): 31, expected 0",
        ),
        (
            Reason("lines for upstream=b", 0.0, 353.0, counted=True),
            None,
            [Place("upstream", "b", 1.0)],
            "shop: lines from upstream b: 0 in 5 minutes, expected 353",
        ),
        (Reason("cpu", 9.5, 4.0), "db-1", [Place("host", "db-1")], "shop/db-1: cpu: 9.5, expected 4"),
        (
            Reason("cpu", 9.5, 4.0),
            "db-1",
            [Place("host", "db-2"), Place("host", "db-1")],
            "shop/db-1: cpu: 9.5, expected 4; also on host db-2",
        ),
        (Reason("ms", 9.5, 4.0), None, [Place("tenant", "a\nb", 1.0)], "shop: ms, all in tenant a b: 9.5, expected 4"),
    ],
)
def test_headline_says_what_changed_where_and_by_how_much(reason, key, where, said):
    known = {"id": "7f3a", "stream": "shop", "start": 0.0, "score": 9.0, "feature": "x", "step": 300.0}
    assert headline(Incident(**known, key=key, reasons=[reason], where=where)) == said


def test_headline_of_a_silence_says_for_how_long():
    known = {"id": "7f3a", "stream": "hosts", "start": 660.0, "since": 0.0, "score": 9.0, "feature": "silence"}
    reasons, where = [Reason("seconds of silence", 1020.0, 60.0)], [Place("host", "db-1"), Place("host", "db-2")]
    said = headline(Incident(**known, key="db-1", reasons=reasons, where=where))
    assert said == "hosts/db-1: silent for 17m; also on host db-2"
