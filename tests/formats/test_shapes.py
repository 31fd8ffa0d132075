import re

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.core.records import MESSAGE
from monitor.formats.logs.shapes import shapes
from tests.formats.reading import read


@settings(derandomize=True, deadline=None)
@given(st.lists(st.none() | st.text("019afg é/:\n\0٣", max_size=6)))
def test_a_shape_is_its_line_with_each_number_written_0(lines):
    found = shapes(pl.Series("body", lines, pl.String))
    expected = [line and re.sub("[a-f]*[0-9][0-9a-f]*", "0", line) for line in lines]
    assert found.to_list() == expected


def test_a_redact_pattern_can_count_on_digits():
    assert read("card 1234 ann\n")[MESSAGE] == ["card 0 ann"]
    assert read("card 1234 ann\ncard 12 bob\n", redact=[r"\d{4} \w+"])[MESSAGE] == ["card ***", "card 0 bob"]


def test_shapes_are_the_same_in_a_batch_that_takes_several_blocks():
    lines = ["took 12 ms for a1f " * (number % 9) or None for number in range(20_000)] + ["#011at 7"]
    expected = [line and line.replace("12", "0").replace("a1f", "0") for line in lines[:-1]]
    assert shapes(pl.Series(lines)).to_list() == [*expected, "\tat 0"]


def test_hexadecimal_number_is_one_0_wherever_it_stands():
    lines = ["x" * place + " abcdefab7abcdefab 7abcdefabc" for place in range(70)]
    assert shapes(pl.Series(lines)).to_list() == ["x" * place + " 0 0c" for place in range(70)]
