from datetime import UTC, datetime, timedelta

import polars as pl

from monitor.features.templates.census import Census
from tests.features.logs import word
from tests.harness import call, results

LOG = b"""\
Mar 14 15:09:26 web sshd[1]: Failed login from 192.0.2.1 port 4001
Mar 14 15:09:27 web sshd[2]: Failed login from 192.0.2.2 port 4002
Mar 14 15:19:28 db app[3]: error: token=hunter2 refused
"""


def test_json_has_each_record_with_its_final_template():
    first, second, last = results("inspect", "--json", stdin=LOG)
    assert first["template"] == second["template"] == "sshd: Failed login from <*> port <*>"
    assert (last["line"], last["time"][4:]) == (3, "-03-14T15:19:28Z")
    assert last["fields"] == {"priority": None, "host": "db", "program": "app", "pid": "3", "level": "error"}


def test_summary_shows_what_was_understood_and_why_a_line_was_not():
    shown = call("inspect", stdin=LOG).stdout
    for part in "syslog (a log)", "3 read, 0 rejected", "66.7%  sshd: Failed login", "level error", "program, 2 values":
        assert part in shown
    shown += call("inspect", stdin=b'{"msg": "a"}\n{"msg": "password=hunter2 \x1b]0;title\x07\n').stdout
    assert "line 2: it is no JSON" in shown
    assert "hunter2" not in shown and "\x1b" not in shown


def test_secrets_in_fields_are_masked():
    line = b'{"msg": "in", "password": "a b", "url": "/x?key=hunter2", "user": "ann", "city": "Oslo"}\n'
    [record] = results("inspect", "--json", "--set", 'redact=user": "\\w+', stdin=line)
    assert record["fields"] == {
        "password": "***",
        "url": "/x?key=***",
        "path": "/x?key=***",
        "user": "***",
        "city": "Oslo",
        "level": None,
    }


def test_number_inside_a_message_is_among_the_fields():
    [record] = results("inspect", "--json", stdin=b"2026-03-14T15:09:26Z INFO served in 250 ms\n")
    assert record["fields"]["seconds in message"] == 0.25


def test_table_shows_its_features_and_what_is_left_out():
    table = b"id,host,cpu\n1,a,0.5\n2,b,0.7\n"
    shown = call("inspect", stdin=table).stdout
    assert "Features    cpu\n" in shown and "id (an id)" in shown
    assert [
        (r["line"], r["time"], r["template"], r["fields"]["cpu"]) for r in results("inspect", "--json", stdin=table)
    ] == [
        (2, None, None, 0.5),
        (3, None, None, 0.7),
    ]


def test_status_in_words_is_just_a_field():
    assert "status_text = Pending" in call("inspect", stdin=b"level=info msg=waiting status=Pending\n").stdout


def test_templates_are_counted_in_bounded_memory_and_the_commonest_stay(monkeypatch):
    monkeypatch.setattr("monitor.features.templates.census.TEXTS", 50)
    census = Census()
    for batch in range(100):
        texts = census.add(pl.Series(["the same", None, *(f"{word(batch)} {word(n)}" for n in range(10))]))
    counted = census.counted()
    assert (census.messages, counted.row(0)) == (1100, ("the same", 100)) and len(counted) <= 50
    assert census.templates(texts).to_list() == texts.to_list()


def test_piped_line_with_no_year_is_from_the_last_twelve_months():
    [record] = results("inspect", "--json", stdin=b"Jan  5 04:10:00 web app: hi\n")
    age = datetime.now(UTC) - datetime.fromisoformat(record["time"])
    assert timedelta(days=-2) < age < timedelta(days=367)
