"""Holding lines back, several origins, snapshots, and that none of it changes a result."""

import dataclasses
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from monitor.core import codec, limits
from monitor.core.errors import Failure
from monitor.core.records import MESSAGE, SOURCE, TEXT, TIME
from monitor.formats import reader as reader_module
from monitor.formats.reader import Reader
from monitor.formats.state import ReaderState
from tests.formats.reading import chunk, gathered, read, settings
from tests.formats.test_format import SAMPLES
from tests.formats.test_parser import CHANGES


def live(reader, text, now, first_line=1, **more):
    return gathered(reader, reader.parse(chunk(text, first_line, arrived=now, **more)))


def flushed(reader, now):
    return gathered(reader, reader.flush(now))


def test_slow_stream_is_recognised_after_a_short_wait():
    reader = Reader(settings())
    assert live(reader, "started\n", 100).rows == live(reader, "ready\n", 101, 2).rows == []
    assert (reader.pending, flushed(reader, 101.5).rows) == (2, [])
    assert flushed(reader, 102)[MESSAGE] + flushed(reader, 103)[MESSAGE] == ["started", "ready"]
    assert reader.pending == 0


def test_header_waits_for_its_first_row():
    reader = Reader(settings())
    live(reader, "cpu,mem\n", 100)
    assert (flushed(reader, 160).rows, reader.schema) == ([], None)
    live(reader, "1,2\n", 161, 2)
    assert flushed(reader, 163)["mem"] == [2]


@pytest.mark.parametrize("text", ["mem,cpu\n2,1\n", '{"mem": 2, "cpu": 1}\n'])
@pytest.mark.parametrize("history", ["cpu,mem,label\n1,2,0\n", '{"cpu": 1, "mem": 2}'])
def test_lone_record_is_parsed_at_once_with_a_model(history, text):
    assert live(Reader(settings(), read(history).schema), text, 100)["mem"] == [2]


def test_undated_records_get_the_time_of_arrival_only_where_time_matters():
    def times(text, **given):
        reader = Reader(settings(**given))
        live(reader, text, 100)
        return flushed(reader, None)[TIME]

    assert times("hello\n") == times("a,b\n1,2\n", window="1m") == times("us sy\n1 2\n") == [100]
    assert times("a,b\n1,2\n") == [None]


def test_last_record_waits_for_its_trace_and_other_origins_know_it():
    reader = Reader(settings(), read("hello").schema)
    assert live(reader, "ERROR failed\n", 100).rows == []
    assert [records.waiting for records in reader.parse(chunk("hi\n", origin="other", last=True))] == [("file",)]
    assert live(reader, "  because\n", 100.25, 2).rows == flushed(reader, 100.5).rows == []
    got = flushed(reader, 101)
    assert (got[TEXT], got[TIME]) == (["ERROR failed\n  because"], [100])


def test_each_origin_has_its_own_header_and_format():
    reader = Reader(settings())
    texts = ["a,b\n1,2\n", "Title\nb;a\n4,5;3\n", '{"b": 6, "a": 5}\n']
    got = gathered(reader, [each for text in texts for each in reader.parse(chunk(text, origin=text, last=True))])
    assert (got["a"], got["b"]) == ([1, 3, 5], [2, 4.5, 6])


def test_logs_of_different_formats_share_a_stream():
    reader = Reader(settings())
    texts = ["2026-03-14 15:09:26 INFO up\n", '{"ts": 1773500966, "msg": "up"}\n', "Mar 14 15:09:26 web up\n"]
    got = gathered(reader, [each for text in texts for each in reader.parse(chunk(text, origin=text, last=True))])
    assert (got.times, got[MESSAGE]) == (["2026-03-14T15:09:26"] * 3, ["up", "up", "web up"])


def test_stray_file_does_not_stop_a_stream_that_reads_well(caplog):
    reader = Reader(settings())
    live(reader, "a,b\n1,2\n", 100, last=True)
    live(reader, "x,y\n1,2\n", 100, origin="stray")
    got = flushed(reader, 103)
    assert (got.rows, got.reasons) == ([], [(1, "malformed"), (2, "malformed")])
    assert "stray: it has none of the features a, b" in caplog.text
    assert live(reader, "b,a\n3,4\n", 104, 3, origin="stray")["a"] == [4]


def test_pipe_that_starts_again_at_line_one_loses_no_row():
    reader = Reader(settings())
    live(reader, "Title\na,b\n1,2\n", 100)
    flushed(reader, None)
    assert live(reader, "3,4\n", 200)["a"] == [3]


def test_reader_with_new_settings_inherits_the_header():
    old = Reader(settings())
    live(old, 'a;"b;c"\n1;2\n', 100)
    flushed(old, None)
    new = Reader(settings(features=["b;c"]))
    new.inherit(codec.typed(codec.loads(codec.dumps(old.snapshot())), ReaderState))
    got = live(new, "3;4\n", 200, 3, last=True)
    assert (got["b;c"], got.lines) == ([4], [3])


@pytest.mark.parametrize("schema", [None, read("hello").schema])
def test_held_secret_is_not_stored(schema):
    reader = Reader(settings(), schema)
    live(reader, "login with password=hunter2\n", 100)
    stored = codec.dumps(reader.snapshot())
    assert b"login with" in stored and b"hunter2" not in stored


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    "line",
    [
        '{"msg": "cookie: hunter", "took": 3}',
        '{"msg": "key AIzaHunter123456789hunterhunterhunterhu", "password": 1234, "took": 3}',
        'msg="Authorization: Basic hunter" took=3',
    ],
)
def test_held_secret_is_not_stored_where_a_mask_would_take_a_field_with_it(line, known):
    schema = read(line).schema if known else None
    reader = Reader(settings(), schema)
    live(reader, line + "\n", 100)
    stored = codec.dumps(reader.snapshot())
    assert b"hunter" not in stored
    reader = Reader(settings(), schema)
    reader.restore(codec.typed(codec.loads(stored), ReaderState))
    assert reader.pending == 1
    assert live(reader, line + "\n", 101, 2, last=True)["took"] == [3, 3]


def test_held_secrets_of_many_files_are_not_stored_and_their_records_are_not_lost():
    schema = read("hello").schema
    reader = Reader(settings(), schema)
    first, *others = (chunk("login with password=hunter2\n", origin=name, arrived=100) for name in "abc")
    reader.parse(dataclasses.replace(first, others=tuple(others)))
    stored = codec.dumps(reader.snapshot())
    assert b"hunter2" not in stored
    reader = Reader(settings(), schema)
    reader.restore(codec.typed(codec.loads(stored), ReaderState))
    assert flushed(reader, None)[SOURCE] == ["a", "b", "c"]


def test_field_that_a_mask_would_change_survives_a_restart():
    assert read("token=1 a\ntoken=2 b\n", extract={"n": r"token=(\d)"}, cuts=[1], restart=True)["n"] == [1, 2]


STAMP = "2026-03-14T15:09:26Z"
TRACE = ["Traceback (most recent call last):", '  File "a.py", line 1', "    f()", "KeyError: 1", "\tat a.B.c(B:1)"]
SOUND = {
    "csv": ["time,host,a,b", f"{STAMP},x,1.5,2", f'{STAMP},"y",,3', '"2026-03-14 15:09:27.5",z,-1e3,4', ",,,"],
    "line breaks": ["a,note,b", "1,x,2", '3,"y",4', '5,"one', "two", 'three",6', '"7","', '",8'],
    "semicolons": ["a;b", "1,5;2", "2,25;1.000", ";3", "b;a"],
    "one column": ["a", "1", "2.5", "3"],
    "whitespace": [" r  b us", " 1  0 12", " 2  0 14"],
    "json": ['{"a": 1, "n": {"b": 2}, "label": 1}', '{"a": 2.5, "n": {"b": 3}}', '{"a": "3"}', '{"a": NaN, "n": 1}'],
    "access": [f'::1 - - [14/Mar/2026:15:09:2{i} +0{i}00] "GET / HTTP/1.1" 200 {i} "-" "a b" 0.{i}' for i in range(3)],
    "syslog": [f"{day} 15:09:26 web app[1]: {text}" for day in ("Dec 31", "Jan  1") for text in ("hi", *TRACE)],
    "text": [*(f"{STAMP} ERROR {text}" for text in ("a", "b", *TRACE)), *TRACE, "stray"],
    "undated": ["INFO a", "ERROR b", *TRACE, "}"],
    "logfmt": [f'ts={STAMP} msg="a b" n=1', f"ts={STAMP} level=warn msg=c n=2ms", "msg=d n=3", *TRACE[:2]],
    "cri": [f"{STAMP} {piece}" for piece in ("stdout F a", "stdout P b", "stderr P c", "stderr F d", "stdout F   e")],
    "docker": [json.dumps({"log": text + "\n", "stream": "stdout", "time": STAMP}) for text in ("a", "b", *TRACE)],
    "journald": [
        json.dumps({"__REALTIME_TIMESTAMP": "1773500966000000", "MESSAGE": m}) for m in ("a", [65, 9], *TRACE)
    ],
}
SOUND |= {f"sample of {name}": text.split("\n") * 3 for name, (text, _) in SAMPLES.items()}
SOUND |= {name: [old, old, old, new] for name, (old, new, _) in CHANGES.items()}
NOISE = st.sampled_from([*b'",;{}[]\\ \t\r\0\x1b\xff\xef:=.-|#e09']).map(lambda byte: bytes([byte])) | st.text(
    max_size=4
).map(str.encode)


@st.composite
def damaged(draw):
    """Lines of one format, some with a part cut out and noise put in its place."""
    sound = [line.encode() for line in SOUND[draw(st.sampled_from(list(SOUND)))]]
    lines = sound[: draw(st.sampled_from([3, 3, 3, 0]))]
    for line in draw(st.lists(st.sampled_from(sound), min_size=3, max_size=10)):
        if draw(st.booleans()):
            start = draw(st.integers(0, len(line)))
            line = line[:start] + draw(NOISE) + line[start + draw(st.sampled_from([0, 1, 3, 999])) :]
        lines.append(line)
    return b"\n".join(lines)


def outcome(data, **how):
    try:
        return read(data, **how)
    except Failure as failure:
        return str(failure)


@hypothesis_settings(max_examples=120, derandomize=True, deadline=None)
@given(damaged(), st.sets(st.integers(1, 12), min_size=3), st.booleans(), st.booleans())
def test_damaged_input_never_crashes_and_reads_the_same_however_it_is_cut(data, cuts, restart, everything):
    with mock.patch.object(reader_module, "OPENING_LINES", 3):
        whole = outcome(data, everything=everything)
        assert outcome(data, cuts=cuts, restart=restart, everything=everything) == whole
        if isinstance(whole, str) or not whole.schema:
            return
        known = outcome(data, schema=whole.schema)
        assert outcome(data, schema=whole.schema, cuts=cuts) == known
        with mock.patch.object(limits, "CHUNK_BYTES", 5 * min(cuts)):  # as if it were many chunks, joined
            assert outcome(data, schema=whole.schema) == known
    numbers = whole.lines + [line for line, _ in whole.reasons]
    assert len(set(numbers)) == len(numbers) <= data.count(b"\n") + 1


@hypothesis_settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(NOISE | st.binary(max_size=8) | st.just(b"\n"), max_size=30), st.sampled_from(["auto", "csv", "json"]))
def test_any_bytes_are_read_or_refused_with_a_message(pieces, format):
    got = outcome(b"".join(pieces), format=format)
    assert got.startswith("file: ") if isinstance(got, str) else len(set(got.lines)) == len(got.rows)
