import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.formats import spans

PIECES = [
    b"a",
    b"word ",
    b"0123456789ab",
    b"\n",
    b"\0",
    *(each.encode() for each in "é日😀"),
    b"\xff",
    b"\xe6\x97",
    b"\x80",
]
BYTES = st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join)
PLACES = st.lists(st.tuples(st.integers(-3, 70), st.integers(-3, 70)), max_size=6)


def same(column, texts):
    """Polars compares and hashes the views themselves, so this also tells that they are as it would write them."""
    expected = pl.Series(texts, dtype=pl.String)
    return column.to_list() == texts and (column == expected).all() and column.hash().equals(expected.hash())


@settings(derandomize=True, deadline=None, max_examples=300)
@given(BYTES, st.lists(PLACES, max_size=3))
def test_any_places_in_any_bytes_give_the_whole_characters_that_begin_between_them(raw, fields):
    text = raw.decode(errors="replace")
    begins = [(len(text[:place].encode()), character) for place, character in enumerate(text)]
    columns = spans.cut(spans.utf8(raw), [np.array(places, np.intp).reshape(-1, 2).T for places in fields])
    for column, places in zip(columns, fields, strict=True):
        assert same(column, ["".join(each for at, each in begins if start <= at < end) for start, end in places])


@settings(derandomize=True, deadline=None)
@given(BYTES)
def test_lines_are_those_that_python_finds(raw):
    assert same(spans.split_at(spans.utf8(raw), b"\n")[0], raw.decode(errors="replace").split("\n")[:-1])


def test_a_character_is_found_on_both_sides_of_a_block_s_end():
    data = np.random.default_rng(0).choice(np.frombuffer(b'"abc', np.uint8), 600_001)
    assert (spans.places_of(data.tobytes(), b'"') == np.flatnonzero(data == ord('"'))).all()


@pytest.mark.parametrize("places", [[], [0, 9, 10, 19], [0, 1, 2, 19], [0, 10, 11, 12], [0, 10, 20, 21], [5]])
def test_places_are_counted_whether_or_not_each_line_has_as_many(places):
    bounds = np.array([0, 10, 20])
    assert spans.counts_before(np.array(places, np.intp), bounds).tolist() == np.searchsorted(places, bounds).tolist()
