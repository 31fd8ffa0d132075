import json

import pytest

from monitor.core import limits
from monitor.core.errors import Failure
from monitor.core.records import KEY, LABEL, TEXT
from tests.formats.reading import read

CLEAN = """\
time,host,cpu,free_mem
2026-01-30 10:00:00,web 1,12.5,1234567
2026-01-31 13:01:00,web 2,-3.25,2048
2026-02-01 00:00:00,web 1,7,512
"""
TIMES = ["2026-01-30T10:00:00", "2026-01-31T13:01:00", "2026-02-01T00:00:00"]
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


def with_cells(change, separator=","):
    return "".join(separator.join(change(line.split(","))) + "\n" for line in CLEAN.splitlines())


def with_times(*stamps):
    return HEADER + "".join(stamp + row[19:] for stamp, row in zip(stamps, ROWS, strict=True))


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "points between thousands": CLEAN.replace(",", ";").replace(".", ",").replace("2048", "2.048"),
    "spaces between thousands": CLEAN.replace("1234567", "1\u00a0234\u00a0567"),
    "commas between thousands": CLEAN.replace("1234567", '"1,234,567"').replace("2048", '"2,048"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "all in quotes": with_cells(lambda cells: [f'"{cell}"' for cell in cells]),
    "separator in quotes": CLEAN.replace("web 2", '"web, ""2"""'),
    "spaces after separators": CLEAN.replace(",", ", "),
    "reversed columns": with_cells(reversed),
    "separator at the end": CLEAN.replace("\n", ",\n"),
    "title": "Server report\n\n" + CLEAN,
    "export details": "sep=,\nExported,2026-02-02,,\nRows,3,,\n,,,\n" + CLEAN,
    "groups above the header": "when,where,load,load\n" + CLEAN,
    "empty rows": HEADER + ROWS[0] + "\n  \n,,,\n" + "".join(ROWS[1:]) + ",,,\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "header in a comment": "# " + CLEAN,
    "header again": HEADER + ROWS[0] + HEADER + "".join(ROWS[1:]),
    "typographic minus": CLEAN.replace("-3.25", "−3.25"),
    "accountant's minus": CLEAN.replace("-3.25", "(3.25)"),
    "percent": CLEAN.replace("12.5", "12.5%"),
    "day first": with_times("30/01/2026 10:00", "31/01/2026 13:01", "01/02/2026"),
    "month first": with_times("1/30/2026 10:00 AM", "1/31/2026 1:01:00 PM", "2/1/2026 12:00 AM"),
    "month by name": with_times("30 Jan 2026 10:00", "31 January 2026 13:01", "1 Feb 2026 00:00"),
    "spreadsheet days": with_times("46052.41666667", "46053.54236111", "46054"),
    "date and time apart": CLEAN.replace("time,", "date,time,").replace(" 1", ",1").replace(" 00", ",00")
    .replace("web,1", "web 1"),
}  # fmt: skip


@pytest.mark.parametrize("with_model", [False, True])
@pytest.mark.parametrize("form", SAVED)
def test_table_gives_the_same_values_however_it_is_saved(form, with_model):
    got = read(SAVED[form], read(CLEAN).schema if with_model else None)
    assert sorted(got.schema.numeric) == ["cpu", "free_mem"]
    assert (got["cpu"], got["free_mem"], got.times, got.rejected) == ([12.5, -3.25, 7], [1234567, 2048, 512], TIMES, [])


def test_fields_are_matched_whatever_their_case_and_spaces():
    got = read(" Free Mem ,extra,CPU\n5,6,7\n", read(CLEAN).schema)
    assert (got["cpu"], got["free_mem"]) == ([7], [5])


def test_csv_is_scored_with_a_model_of_json_and_the_reverse():
    as_json = '{"free_mem": 5, "CPU": "7", "time": "2026-01-30T10:00:00Z"}'
    got = read(as_json, read(CLEAN).schema)
    assert (got["cpu"], got["free_mem"], got.times) == ([7], [5], TIMES[:1])
    assert read(CLEAN, read(as_json).schema)["CPU"] == [12.5, -3.25, 7]


def test_line_numbers_count_the_header_and_blank_lines():
    assert read(SAVED["empty rows"]).lines == [2, 6, 7]


def test_ids_labels_and_times_are_no_features_but_counters_and_constants_are():
    names = ",id,pid,user_id,requestId,port,label,created_at,name,sent_total,cores,grid"
    rows = [f"{i},{i},9,4,5,80,{i % 2},{1_700_000_000 + i},n{i},{i * 10},8,1" for i in range(5)]
    got = read("\n".join([names, *rows]))
    assert got.schema.numeric == ("sent_total", "cores", "grid")
    assert got.schema.time == "created_at"
    assert got.schema.left_out["port"] == "an id"
    assert got[LABEL] == [False, True, False, True, False]


def test_a_time_that_is_a_duration_is_a_feature_and_one_that_counts_up_is_not():
    assert read("time,x\n0.3,1\n0.1,2\n0.2,3\n").schema.numeric == ("time", "x")
    assert read("time,x\n0.1,1\n0.2,2\n0.3,3\n").schema.numeric == ("x",)


def test_large_numbers_and_stray_dates_are_not_taken_for_the_time():
    rows = ["1990-05-20,1700000000,900000000", "1975-01-30,1700000100,400000000", "1982-11-15,1700000200,2000000000"]
    got = read("\n".join(["birth_date,cpu_time,query_time", *rows]))
    assert (got.schema.time, got.schema.numeric) == (None, ("cpu_time", "query_time"))


def test_row_of_totals_is_no_measurement():
    got = read("host,x\na,1\nb,2\nTotal,3\n")
    assert (got["x"], got.reasons) == ([1, 2], [(4, "malformed")])


def test_time_none_makes_rows_undated_and_the_time_no_feature():
    got = read("ts,x\n1700000000,1\n1700000060,2\n", time="none")
    assert (got.schema.numeric, got.schema.time, got.times) == (("x",), None, [None, None])


def test_missing_values_are_null_and_other_text_rejects_the_record():
    got = read("a,b\n1,2\n,3\nNaN,4\nnull,5\nfive,6\ninf,7\n,\nNA,NA\n1,2,3\n8,9\n9,9\n")
    assert (got["a"], got["b"]) == ([1, None, None, None, 8, 9], [2, 3, 4, 5, 9, 9])
    assert got.reasons == [(6, "not_a_number"), (7, "not_a_number"), (9, "no_values"), (10, "malformed")]
    assert got.rejected[0][2] == "a: five"


def test_column_that_begins_empty_takes_numbers_later_and_shrugs_off_remarks():
    got = read("a,b\n" + "1,\n" * 1200 + "2,7\n3,rebooted\n")
    assert (got["a"][-2:], got["b"][-2:], got.rejected) == ([2, 3], [7, None], [])


@pytest.mark.parametrize("bad", [b'"web,1', b"web,1\xff", b"web,\x001x", b"x^,", b"web"])
def test_one_bad_line_costs_only_itself(bad):
    got = read(b"host,a\nweb,1\nweb,2\n" + bad + b"\nweb,3\nweb,4\n", cuts=[3])
    assert [value for line, value in zip(got.lines, got["a"], strict=True) if line != 4] == [1, 2, 3, 4]
    assert len(got.rows) + len(got.rejected) == 5


def test_changed_header_in_joined_files_is_followed():
    got = read("a,b\n1,2\n3,4\nB,note,A\n6,x,5\n")
    assert (got["a"], got["b"], got.rejected) == ([1, 3, 5], [2, 4, 6], [])


def test_rows_without_a_header_are_numbered_or_take_the_models_order():
    assert read("1,2\n3,4\n")["column_2"] == [2, 4]
    assert read("1,2\n3,4\n", read("a,b\n5,6\n").schema)["b"] == [2, 4]


def test_log_lines_that_end_in_a_number_are_no_table_unless_said_to_be():
    text = "Server started\nrequest 12\nrequest 13\n"
    assert (read(text).schema.format, read(text, format="whitespace")["started"]) == ("text", [12, 13])


def test_single_column():
    assert read("load\n1.5\n\n2\n")["load"] == [1.5, 2]


def test_names_that_polars_takes_for_patterns_are_just_names():
    got = read("*,^a$,a,a,§line\n1,2,3,4,5\n", features=["*", "^a$", "a", "a_4", "line"])
    assert [got[name] for name in got.schema.numeric] == [[1], [2], [3], [4], [5]]
    assert read('{"*": 1, "^a$": {"^b$": 2}}')["^a$.^b$"] == [2]


VMSTAT = """\
procs -----------memory---------- ------cpu----- -----timestamp-----
 r  b   swpd   free   buff  cache us sy id wa st                 EDT
 1  0      0 100200   3000  40000  4  3 93  0  0 2026-05-01 08:00:00
"""


def test_vmstat_with_its_repeating_header_its_idle_column_and_its_zone():
    got = read(VMSTAT * 2)
    assert (got.lines, got["id"], got.rejected) == ([3, 6], [93, 93], [])
    assert got.times == ["2026-05-01T12:00:00"] * 2


def test_json_fields_by_dotted_name_in_any_order():
    got = read('{"cpu": {"user": 1}, "a.b": 2, "tags": [1]}\n{"new": "x", "a.b": 4, "cpu": {"user": 3}}')
    assert (got.schema.numeric, got["cpu.user"], got["a.b"]) == (("cpu.user", "a.b"), [1, 3], [2, 4])


@pytest.mark.parametrize(
    ("line", "a", "reason"),
    [
        ('{"a": NaN, "b": 1}', None, None),
        ('{"a": "2.5", "b": 1},', 2.5, None),
        ('{"b": 1}', None, None),
        ('{"a": "x", "b": 1}', None, "not_a_number"),
        ('{"a": {"x": 1}, "b": 1}', None, "not_a_number"),
        ('{"a": -Infinity, "b": 1}', None, "not_a_number"),
        ('{"a": 1e999, "b": 1}', None, "malformed"),
        ('{"a": 1, "b"', None, "malformed"),
        ("[1, 2]", None, "malformed"),
        ('{"c": 1}', None, "no_values"),
        ('{"a": 1, "c": ' + "[" * limits.JSON_DEPTH + "]" * limits.JSON_DEPTH + "}", None, "malformed"),
        ('{"a": 1, "c": "' + "[" * 99 + '"}', 1, None),
        ("[" * 100_000, None, "malformed"),
    ],
    ids=range(13),
)
def test_odd_json_line_costs_at_most_itself(line, a, reason):
    good = '{"a": 9, "b": 9}\n'
    got = read(good + line + "\n" + good, read(good).schema)
    assert (got["a"], got.reasons) == (([9, 9], [(2, reason)]) if reason else ([9, a, 9], []))


def test_features_key_label_and_derive_settings():
    text = "Host,cpu,net,port,bad\n a ,1,2,80,true\n,3,4,81,0\n"
    got = read(text, features=["CPU", "port"], key="host", label="bad", derive={"ratio": "CPU / net"})
    assert (got.schema.numeric, got.schema.operands) == (("CPU", "port"), ("net",))
    assert (got["net"], got[KEY], got[LABEL]) == ([2, 4], ["a", None], [True, False])


def test_string_kernel_never_reads_the_label():
    assert read("x,path,label\n1,/a,1\n", model={"svm": {"kernel": "string"}})[TEXT] == ["/a"]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("time,a\n01/02/2026,1\n03/02/2026,2\n", {}, "day and month could be swapped in '01/02/2026'.*time_format"),
        ("a\tb\n1,234\t5\n", {}, "comma in '1,234'"),
        (json.dumps([{"a": 1}], indent=2), {}, "one object on each line"),
        ("a,b\n1,2\n", {"key": "host"}, "key names 'host', but the fields are: a, b"),
        ("a,b\n1,2\n", {"features": ["c"]}, "features names 'c'"),
        ("a,b\nsoon,2\n", {"time": "a"}, "'soon' in the field 'a' cannot be read"),
        ("id,b\n1,x\n", {}, r"no field holds measurements \(id: an id; b: text\)"),
        ("\n".join(",".join(f"{c}{i}" for i in range(limits.FIELDS + 1)) for c in "x1"), {}, "limit is 4,096"),
        (json.dumps(dict.fromkeys(range(limits.FIELDS + 1), 1)), {}, "limit is 4,096"),
    ],
    ids=range(9),
)
def test_input_that_cannot_be_read_rightly_is_refused_with_the_cause(text, settings, message):
    with pytest.raises(Failure, match=message):
        read(text, **settings)


@pytest.mark.parametrize("text", ["x,y\n1,2\n", '{"x": 1, "y": 2}', "some words\nand more of them\n"])
def test_input_that_lacks_the_models_features_is_an_error_that_names_them(text):
    with pytest.raises(Failure, match="none of the features a, b"):
        read(text, read("a,b\n1,2\n").schema)


@pytest.mark.parametrize("text", ["", "\n\n", "a,b\n"])
def test_file_with_no_rows_has_no_records(text):
    for schema in None, read("a,b\n1,2\n").schema:
        got = read(text, schema)
        assert (got.rows, got.rejected) == ([], [])


def test_line_past_the_limit_is_rejected():
    got = read(b"a,b\n1,x\n2," + b"x" * (limits.LINE_BYTES - 1) + b"\n3,x\n", cuts=[2])
    assert (got["a"], got.reasons) == ([1, 3], [(3, "too_long")])
