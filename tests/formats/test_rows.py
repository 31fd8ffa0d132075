import csv
import io

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from monitor.core import limits
from monitor.core.records import BODY, KEY
from monitor.formats.reader import Reader
from tests.formats.reading import chunk, gathered, read, settings

KNOWN = read("a,host,note,b\n1,web,hi,2\n", key="host").schema
CELLS = st.lists(st.sampled_from(["x", "y z", ",", '"', "x\ny", '\n"']), min_size=1, max_size=3).map("".join)


@hypothesis_settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4), st.sets(st.integers(1, 12)), st.booleans())
def test_rows_are_read_as_python_wrote_them_wherever_the_input_is_cut(cells, cuts, restart):
    file = io.StringIO()
    csv.writer(file).writerows([("a", "host", "note", "b"), *((n, *each, -n) for n, each in enumerate(cells))])
    got = read(file.getvalue(), KNOWN, cuts=cuts, restart=restart, key="host")
    assert (got[KEY], got["b"], got.rejected) == ([host.strip() for host, _ in cells], [-a for a in got["a"]], [])


@pytest.mark.parametrize("separator", ",;\t")
def test_table_is_recognised_although_its_header_and_each_row_have_line_breaks(separator):
    text = '"cpu\n(%)",note,mem\n' + '1,"first\n\nsecond\nthird",2\n' * 3
    got = read(text.replace(",", separator))
    assert (got["cpu (%)"], got["mem"], got.lines, got.rejected) == ([1] * 3, [2] * 3, [3, 7, 11], [])


def test_message_of_a_log_keeps_its_lines():
    got = read(
        'time,level,message\n2026-01-30 10:00:00,ERROR,"it failed\n  at f(a, 1, b)"\n2026-01-30 10:00:01,INFO,ok'
    )
    assert got[BODY] == ["it failed\n  at f(a, 1, b)", "ok"]


@pytest.mark.parametrize("cuts", [(), range(9)])
@pytest.mark.parametrize("later", ["3,web,hi,4", '3,"web",hi,4', '3,web,5",4'])
def test_quote_that_is_left_open_costs_only_its_line(later, cuts):
    got = read(f'a,host,note,b\n1,web,hi,2\n9,"we\n2,web,hi,3\n{later}\n8,"w', KNOWN, cuts=cuts, key="host")
    assert (got["a"], got.reasons) == ([1, 2, 3], [(3, "malformed"), (6, "malformed")])


@pytest.mark.parametrize(
    ("line", "most"), [("x\n", limits.RECORD_LINES - 2), ("x" * 100_000 + "\n", 10)], ids=["lines", "bytes"]
)
def test_row_past_the_limits_of_a_record_is_not_joined(line, most):
    def rows(count):
        return read(f'a,host,note,b\n1,web,hi,2\n3,web,"\n{line * count}",4\n5,web,hi,6', KNOWN, key="host")["b"]

    assert (rows(most), rows(most + 1)) == ([2, 4, 6], [2, 6])


def test_live_row_waits_a_moment_for_its_end_and_a_stray_quote_holds_up_no_other():
    reader = Reader(settings(key="host"), KNOWN)

    def live(text, first_line, now):
        return gathered(reader, reader.parse(chunk(text, first_line, arrived=now)))

    assert (live('a,host,note,b\n1,web,hi,2\n3,web,"one\n', 1, 100)["b"], reader.pending) == ([2], 1)
    assert live('two",4\n9,"we\n5,web,hi,6\n9,"we\n', 4, 100.1)["b"] == [4, 6]
    assert (gathered(reader, reader.flush(101)).reasons, reader.pending) == ([(7, "malformed")], 0)
