import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.formats.lines import Lines
from monitor.formats.words import Pairs, Words

KEYS = ["a", "ab", "é"]
PAIRS = st.lists(st.tuples(st.sampled_from(KEYS), st.text('ab= "é', max_size=5)), max_size=4)


def value(pairs, key):
    return pairs.words.cut({key: pairs.spans(key)})[key]


def written(value):
    return '"' + value.replace('"', '\\"') + '"' if set(value) & set(' "') else value


@settings(derandomize=True, deadline=None)
@given(st.lists(PAIRS, max_size=4), st.sampled_from([" ", "\t ", " word "]))
def test_values_are_read_as_they_were_written_and_the_last_of_a_key_counts(lines, gap):
    words = Pairs(
        Words(
            Lines(pl.Series([gap.join(f"{key}={written(value)}" for key, value in line) for line in lines], dtype=str))
        )
    )
    for key in KEYS:
        assert value(words, key).to_list() == [dict(line).get(key) for line in lines]


def test_quote_that_is_left_open_does_not_reach_the_next_line():
    words = Pairs(Words(Lines(pl.Series(['a="cut b=1', 'a="x y" b=2', 'a="ends in \\\\" b=3']))))
    assert value(words, "b").to_list() == ["1", "2", "3"]


def test_quote_is_escaped_only_by_an_odd_number_of_backslashes():
    lines = pl.Series(['a="x' + "\\" * count + '" b=1 c="' for count in range(5)])
    assert value(Pairs(Words(Lines(lines))), "b").to_list() == ["1", None, "1", None, "1"]
