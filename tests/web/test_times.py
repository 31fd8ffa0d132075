import pytest

from monitor.core.errors import Misuse
from monitor.web.times import moment, parse_time
from tests.web.made_up import NOW


@pytest.mark.parametrize(
    ("text", "past", "ahead"),
    [
        ("now", "01-02 04:00:00", None),
        ("3:15", "01-02 03:15:00", "01-03 03:15:00"),
        ("04:00", "01-02 04:00:00", None),
        ("22:00:30 UTC", "01-01 22:00:30", "01-02 22:00:30"),
        ("23:00+01:00", "01-01 22:00:00", "01-02 22:00:00"),
        ("2h", "01-02 02:00:00", "01-02 06:00:00"),
        (" 90m  Ago", "01-02 02:30:00", None),
        ("-1d", "01-01 04:00:00", None),
        ("in 2h", "01-02 06:00:00", None),
        ("2026-01-05", "01-05 00:00:00", None),
        ("2026-01-05 3:15", "01-05 03:15:00", None),
        ("2026-01-05T03:15:07.5Z", "01-05 03:15:07", None),
        ("2026-01-05T03:15-05:00", "01-05 08:15:00", None),
        ("1767323045", "01-02 03:04:05", None),
    ],
)
def test_time_is_read_as_people_type_it(text, past, ahead):
    read = [moment(parse_time("--at", text, NOW, ahead=each)) for each in (False, True)]
    assert read == [f"2026-{past}", f"2026-{ahead or past}"]


@pytest.mark.parametrize("text", ["", "teatime", "25:00", "01/02/2026", "2026-13-01", "9" * 400, "0001-01-01", "315"])
def test_what_is_no_time_is_refused_with_examples(text):
    with pytest.raises(Misuse, match=r"--at is '.*', which is no time\. Give one such as 03:15"):
        parse_time("--at", text, NOW)
