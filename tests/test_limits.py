"""Input past each stated limit, through the real command, under a cap on memory and CPU time."""

import json
import resource

import pytest

from monitor.core import limits
from tests import made_up
from tests.harness import call


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def word(number):
    return f"{number:07}".translate(str.maketrans("0123456789", "ghjkmnpqrs"))


def log(count, line):
    return "".join(f"2026-01-05T00:00:00Z INFO {line(number)}\n" for number in range(count))


CASES = {
    "line": (lambda: made_up.rows(5) + "9" * (200 << 20) + "\n30,500,8\n", (), "too_long", 1),
    "record": (
        lambda: log(2000, str) + "\tat a.B.c(B.java:1)\n" * 500_000,
        (),
        "too_long",
        500_001 - limits.RECORD_LINES,
    ),
    "depth": (lambda: '{"a": 1}\n' * 2000 + '{"a": ' * 100_000 + "1" + "}" * 100_000 + "\n", (), "malformed", 1),
    "keys": (
        lambda: log(limits.KEYS + 500, lambda number: f"from host-{number}"),
        (r"extract.h=host-\d+", "key=h", "window=1m"),
        "too_many_keys",
        500,
    ),
    "sessions": (
        lambda: log(limits.SESSIONS + 500, lambda number: f"for req-{number}"),
        (r"extract.r=req-\d+", "session=r"),
        "too_many_sessions",
        500,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_past_a_limit_is_refused_and_counted(case):
    text, sets, reason, count = CASES[case]
    done = call("inspect", *(f"--set={each}" for each in sets), stdin=text().encode(), preexec_fn=capped)
    assert f" {count:,} rejected" in done.stdout and reason in done.stdout


def test_too_many_fields_are_an_error():
    row = json.dumps({f"f{number}": 1 for number in range(50_000)}) + "\n"
    assert f"{limits.FIELDS:,}" in call("score", stdin=3 * row.encode(), status=1, preexec_fn=capped).stderr


def test_flood_of_templates_leaves_a_small_model(tmp_path):
    lines = (
        f"{made_up.MONDAY + n} INFO {word(n // 2)} {word(n // 2 + 1)} {word(n // 2 + 2)}\n" for n in range(200_000)
    )
    call("fit", "--model", tmp_path / "m", "--set=window=1m", stdin="".join(lines).encode(), preexec_fn=capped)
    assert (tmp_path / "m").stat().st_size < 100 * limits.TEMPLATES
