"""Fields and formats that come after a stream's first lines."""

import json

import pytest

from monitor.core.records import LEVEL, MESSAGE, ORIGIN, SOURCE, TEXT, Chunk
from monitor.formats.reader import Reader
from tests.formats.reading import at, chunk, gathered, read, settings

WHEN = "2026-03-14T15:09:26"
ACCESS = '192.0.2.7 - - [14/Mar/2026:15:09:26 +0000] "GET /a HTTP/1.1" 200 612 "-" "curl/8.5"'
LATER = "2026-03-14T15:09:59"


def line(**fields):
    return json.dumps({"time": WHEN + "Z"} | fields)


CHANGES = {
    "json": (line(msg="a"), line(msg="b", res={"took": 1.5}, user="ann"), {"res.took": 1.5, "user": "ann"}),
    "null at first": (line(msg="a", res=None), line(msg="b", res={"statusCode": 500}), {"status": 500}),
    "empty at first": (line(msg="a", took=""), line(msg="b", took="0.5"), {"took": 0.5}),
    "status in words at first": (line(msg="a", status="starting"), line(msg="b", status=500), {"status": 500}),
    "renamed": (line(msg="a"), '{"ts": 1773500999, "message": "b"}', {MESSAGE: "b", "§time": at(LATER)}),
    "measurements": (line(cpu=1), line(cpu=2, mem=3), {"cpu": 2, "mem": 3}),
    "logfmt": ("msg=a n=1", "msg=b n=2 took=9ms zone=eu", {"took": 0.009, "zone": "eu"}),
    "pair after a request": (ACCESS, ACCESS + " rt=0.5", {"rt": 0.5}),
    "word after a request": (
        ACCESS + " -",
        ACCESS + " 0.5 10.0.0.5:80",
        {"request_time": 0.5, "upstream": "10.0.0.5:80"},
    ),
    "text, then json": (
        f"{WHEN}Z INFO a",
        line(time=LATER + "Z", msg="b", n=1),
        {MESSAGE: "b", "n": 1, "§time": at(LATER)},
    ),
    "banner, then requests": ("starting up", ACCESS, {"status": 200, "bytes": 612}),
    "json, then text": (line(msg="a"), "2026/03/14 15:09:59 FATAL b", {LEVEL: "critical", "§time": at(LATER)}),
    "requests, then json": (ACCESS, line(status=500, uri="/b"), {"status": 500, "path": "/b"}),
    "error among requests": (ACCESS, "2026/03/14 15:09:59 [error] no upstream", {LEVEL: "error", "§time": at(LATER)}),
    "another time format": (f"{WHEN}Z INFO a", "14.03.2026 15:09:59 INFO b", {MESSAGE: "b", "§time": at(LATER)}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_is_new_is_taken_up_at_its_first_record_however_the_input_is_cut(change):
    old, new, fields = CHANGES[change]
    schema, text = read(old).schema, "\n".join([old, old, new, old, new])
    got = read(text, schema)
    assert (got.lines, got.rejected) == ([1, 2, 3, 4, 5], [])
    assert [{name: got[name][row] for name in fields} for row in (2, 4)] == [fields] * 2
    assert read(text, schema, cuts=range(5), restart=True) == got


def test_records_say_which_schema_they_were_read_under():
    reader = Reader(settings(), read(line(msg="a")).schema)
    parsed = reader.parse(chunk(f"{line(msg='a')}\n{line(msg='b', n=1)}\n", last=True))
    assert [(each.schema.numeric, len(each.frame)) for each in parsed] == [((), 1), (("n",), 1)]


def test_new_column_is_taken_up_and_text_in_it_costs_no_record():
    got = read("a,b\n1,2\na,b,c\n3,4,5\n6,7,broken\n", read("a,b\n1,2\n").schema)
    assert (got["a"], got["c"], got.rejected) == ([1, 3, 6], [None, 5, None], [])


def test_chosen_features_do_not_grow():
    assert read(f"{line(a=1)}\n" * 1001 + line(a=2, b=3), features=["a"]).schema.numeric == ("a",)


def test_a_log_takes_up_only_so_many_numbers():
    names = [one + other for one in "ghijklmnop" for other in "qrstuvwx"]
    schema = read(line(msg="a", **dict.fromkeys(names, 1)), read(line(msg="a")).schema).schema
    assert len(schema.numeric) == 64


def test_crash_among_json_is_kept_and_a_torn_record_is_rejected():
    got = read("\n".join([line(msg="a"), line(msg="a"), "panic: no memory", '{"msg": "cut']))
    assert (got[MESSAGE][-1], got.reasons) == ("panic: no memory", [(4, "malformed")])


def test_torn_request_does_not_take_the_places_of_later_fields():
    got = read("\n".join([ACCESS[:-1] + " (x; y", ACCESS + " 0.5"]), read(ACCESS).schema)
    assert got["request_time"] == [None, 0.5]


@pytest.mark.parametrize("wrapped", [str, lambda text: f"{WHEN}Z stdout F {text}"])
def test_one_bare_number_does_not_make_a_table(wrapped):
    got = read("\n".join(map(wrapped, ["served in 1 ms", "8080", *["served in 2 ms"] * 20])))
    assert (got.schema.is_log, len(got.rows)) == (True, 22)


def test_undated_file_does_not_decide_for_the_others():
    reader = Reader(settings())
    files = {"notes": "hello\n", "app": f"{WHEN}Z INFO up\n"}
    parsed = [
        records
        for place, (name, text) in enumerate(files.items())
        for records in reader.parse(chunk(text, origin=name, last=True, waiting=tuple(files)[place + 1 :]))
    ]
    got = gathered(reader, parsed)
    assert (got[MESSAGE], got.times, reader.pending) == (["up", "hello"], [WHEN, None], 0)


def test_hole_at_the_start_of_a_truncated_file_is_no_part_of_its_first_line():
    assert read(b"\0" * 100_000 + b"INFO up\n")[MESSAGE] == ["up"]


@pytest.mark.parametrize("wrapped", [str, lambda text: f"{WHEN}Z stdout F {text}"])
def test_trickles_of_many_files_are_read_as_each_file_is_alone(wrapped):
    texts = [f"{WHEN}Z ERROR a", "\tat a.B.c(B.java:1)", f"{LATER}Z INFO b", "stray", line(msg="c", n=1), ACCESS]
    files = {f"f{i}": [wrapped(text) + "\n" for text in texts[:1] + texts[i:] + texts[:i]] for i in range(6)}
    schema = read(wrapped(texts[0])).schema
    reader, parsed = Reader(settings(), schema), []
    for step in range(7):
        first, *others = (chunk(lines[step], step + 1, name, arrived=step / 10) for name, lines in files.items())
        parsed += reader.parse(Chunk(**vars(first) | {"others": tuple(others)}))
        stored, reader = reader.snapshot(), Reader(settings(), reader.schema)
        reader.restore(stored)
    parsed += reader.flush(2.0)
    assert reader.pending == 0 and all(ORIGIN in each.frame for each in parsed)
    rows = gathered(reader, parsed).rows
    for name, lines in files.items():
        alone = read("".join(lines), schema).rows
        own = [row for row in rows if row[SOURCE] == name]
        assert own == [row | {SOURCE: name, ORIGIN: name} for row in alone]
    assert any("\n" in row[TEXT] for row in rows)


def test_file_that_was_read_alone_joins_the_others_again():
    reader, names = Reader(settings(), read("hello").schema), list("abcdefghij")
    parsed = [each for name in names for each in reader.parse(chunk("a\n" * 40_000, 1, name, arrived=0.0))]
    for step in 1, 2:
        first, *others = (chunk("b\n", 40_000 + step, name, arrived=step / 10) for name in names)
        parsed += (last := reader.parse(Chunk(**vars(first) | {"others": tuple(others)})))
    assert [len(each.frame) for each in last] == [10]
    assert sum(len(each.frame) for each in parsed + reader.flush(1.0)) == 10 * 40_002


def test_bare_number_at_the_start_of_a_live_log_waits_for_the_next_line():
    reader = Reader(settings())
    parsed = reader.parse(chunk("8080\n", arrived=0.0)) + reader.flush(30.0)
    parsed += reader.parse(chunk("INFO listening\n", 2, arrived=31.0)) + reader.flush(34.0) + reader.flush(35.0)
    assert gathered(reader, parsed)[MESSAGE] == ["0", "listening"]


def test_undated_files_keep_their_order():
    reader = Reader(settings())
    parsed = reader.parse(chunk("one\n", origin="old", last=True, waiting=("new",)))
    parsed += reader.parse(chunk("two\n", origin="new", last=True))
    assert (gathered(reader, parsed)[MESSAGE], reader.pending) == (["one", "two"], 0)


def test_access_log_with_its_words_in_another_order_has_its_own_places():
    got = read(ACCESS + " 10.0.0.5:80 0.25", read(ACCESS + " 0.5 10.0.0.6:80").schema)
    assert (got["request_time"], got["upstream"]) == ([0.25], ["10.0.0.5:80"])
