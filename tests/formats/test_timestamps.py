import time

import pytest

from monitor.core.errors import Misuse
from monitor.core.records import MESSAGE
from tests.formats.reading import at, read


@pytest.mark.parametrize(
    ("stamp", "expected"),
    [
        ("2026-03-14T15:09:26Z", "2026-03-14T15:09:26"),
        ("2026-03-14T15:09:26.5+02:00", "2026-03-14T13:09:26.500000"),
        ("2026-03-14T15:09:26.123456789-0330", "2026-03-14T18:39:26.123456"),
        ("2026-03-14 15:09:26,535", "2026-03-14T15:09:26.535000"),
        ("2026-03-14 15:09:26.535 CET", "2026-03-14T14:09:26.535000"),
        ("2026-03-14 15:09:26 +0100 CET", "2026-03-14T14:09:26"),
        ("2026/03/14 15:09:26", "2026-03-14T15:09:26"),
        ("14/Mar/2026:15:09:26 +0100", "2026-03-14T14:09:26"),
        ("Sat Mar 14 15:09:26 2026", "2026-03-14T15:09:26"),
        ("Sat Mar 14 15:09:26.250000 2026", "2026-03-14T15:09:26.250000"),
        ("Sat Mar 14 15:09:26 EDT 2026", "2026-03-14T19:09:26"),
        ("Sat, 14 Mar 2026 15:09:26 GMT", "2026-03-14T15:09:26"),
        ("Mar 14, 2026 3:09:26 PM", "2026-03-14T15:09:26"),
        ("14.03.2026 15:09:26", "2026-03-14T15:09:26"),
        ("Mar  4 15:09:26", "2026-03-04T15:09:26"),
        ("260314 150926", "2026-03-14T15:09:26"),
        ("1773500966", "2026-03-14T15:09:26"),
        ("1773500966.25", "2026-03-14T15:09:26.250000"),
        ("1773500966250", "2026-03-14T15:09:26.250000"),
        ("1773500966250000", "2026-03-14T15:09:26.250000"),
    ],
)
def test_spelling_is_read_in_a_line_and_in_a_field(stamp, expected):
    assert read(f"[{stamp}] started, until 2027-01-01 00:00:00").times == [expected]
    assert read(f'{{"time": "{stamp}", "x": 1}}').times == [expected]


def test_spelling_may_vary_from_line_to_line():
    stamps = ["2026-03-14T15:09:26Z", "2026-03-14T16:09:26+01:00", "2026-03-14 15:09:26.000", "2026-03-14T15:09:26Z"]
    assert read("time,x\n" + "".join(f"{stamp},1\n" for stamp in stamps)).times == ["2026-03-14T15:09:26"] * 4


@pytest.mark.parametrize("usual", ["2026-03-14 9:09:26 ", "2026-03-14T09:09:26.000Z ", "[2026-03-14 09:09:26,000] "])
@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ("2026-03-14 19:09:26.5 ", "19:09:26.500000"),
        ("2026-03-14T19:09:26.1234Z ", "19:09:26.123400"),
        ("2026-03-14T19:09:26.000+01:00 ", "18:09:26"),
        ("[2026-03-14 19:09:26,000500] ", "19:09:26.000500"),
        ("", "09:09:26"),
    ],
)
def test_line_whose_time_has_another_form_than_the_others_is_read_in_full(usual, other, expected):
    got = read(f"{usual}up\n" * 3 + f"{other}down\n")
    assert got.times == ["2026-03-14T09:09:26"] * 3 + [f"2026-03-14T{expected}"]
    assert got[MESSAGE] == ["up"] * 3 + ["down"]


def test_row_whose_time_cannot_be_read_is_rejected():
    got = read("time,x\n" + "2026-03-14,1\n" * 5 + "2026-02-30,2\nTotal,3\n,4\n")
    assert got.reasons == [(7, "bad_time"), (8, "bad_time"), (9, "bad_time")]


def days(lines, modified, **more):
    text = "".join(f"{day} 12:00:00 host app: hello\n" for day in lines)
    return [stamp[:10] for stamp in read(text, modified=at(modified), **more).times]


def test_missing_year_is_right_across_new_year():
    assert days(["Dec 31", "Jan  1"], "2026-01-01T13:00") == ["2025-12-31", "2026-01-01"]


def test_missing_year_of_an_old_file_is_that_of_the_file():
    assert days(["Feb 29", "Mar  1"], "2020-03-02T00:00") == ["2020-02-29", "2020-03-01"]
    assert days(["Nov  3", "Mar  1"], "2019-03-02T00:00") == ["2018-11-03", "2019-03-01"]


def test_missing_year_does_not_jump_where_a_copied_file_passes_todays_date():
    assert days(["Jun  1", "Jun  9"], "2026-06-02T00:00") == ["2026-06-01", "2026-06-09"]


def test_times_with_no_zone_are_in_the_configured_one_on_both_sides_of_a_change():
    got = read("time,x\n2026-03-29 01:59,1\n2026-03-29 03:00,1\n2026-07-01 12:00Z,1\n", timezone="Europe/Paris")
    assert got.times == ["2026-03-29T00:59:00", "2026-03-29T01:00:00", "2026-07-01T12:00:00"]


def test_local_zone_is_the_default(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        got = read("2026-03-14 09:00:00 hello", timezone="local")
    time.tzset()
    assert got.times == ["2026-03-14T00:00:00"]


@pytest.mark.parametrize("cuts", [(), range(9)])
def test_hour_that_comes_twice_does_not_turn_time_back(cuts):
    schema = read("time,x\n2026-01-01 00:00,1\n").schema
    text = "time,x\n" + "".join(f"2026-10-25 {clock},1\n" for clock in ("02:00", "02:30", "02:00", "02:30", "03:00"))
    got = read(text, schema, cuts=cuts, timezone="Europe/Paris")
    assert [stamp[11:16] for stamp in got.times] == ["00:00", "00:30", "01:00", "01:30", "02:00"]


def test_log_whose_day_and_month_could_be_swapped_says_so_and_names_the_setting(caplog):
    assert read("05/03/2026 10:00:00 hello").times == ["2026-05-03T10:00:00"]
    assert "day and month could be swapped" in caplog.text and "time_format" in caplog.text
    assert read("05/03/2026 10:00:00 hello", time_format="%d/%m/%Y %H:%M:%S").times == ["2026-03-05T10:00:00"]


def test_time_format_of_any_shape():
    assert read("at 10h05 on 2026.073: hello", time_format="%Hh%M on %Y.%j").times == ["2026-03-14T10:05:00"]
    assert read("day,x\n20260314,1\n", time="day", time_format="%Y%m%d").times == ["2026-03-14T00:00:00"]


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("timezone", "Mars/Base"),
        ("timezone", "../x"),
        ("time_format", "%Y %H"),
        ("time_format", "iso"),
        ("time_format", "%Q"),
        ("time_format", "%F %"),
    ],
)
def test_wrong_setting_is_named(setting, value):
    with pytest.raises(Misuse, match=f"{setting} is '"):
        read("", **{setting: value})
