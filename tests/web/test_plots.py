"""Whatever the numbers, a plot is drawn, without a warning."""

from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.core.incident import Reason, Trace
from monitor.web import diagnostics, pages, timelines
from tests.web.made_up import START, incident

pytestmark = pytest.mark.filterwarnings("error")
finite = st.floats(allow_nan=False, allow_infinity=False)
anything = st.none() | st.floats()


def words(plot):
    svg = ElementTree.fromstring(unquote(plot.url.partition(",")[2]))
    return [text.text for text in svg.iter("{http://www.w3.org/2000/svg}text")]


def test_trace_has_times_of_day_in_utc_and_short_numbers():
    [_, (_, plot)] = timelines.traces(incident())
    assert words(plot.narrow) == ["02:00", "02:30", "03:00", "50k", "100k", "150k"]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.floats(-1e12, 1e12) | st.just(START), anything, anything, anything), min_size=1, max_size=5),
    st.none() | st.just(START),
)
def test_any_trace_is_drawn(points, start):
    trace = Trace("x", np.array(points, float).T)
    [(_, plot)] = timelines.traces(incident(start=start, traces=[trace]))
    assert words(plot.wide)


@settings(max_examples=60)
@given(st.lists(finite, min_size=1, max_size=30), finite, st.floats(0, 1e300))
def test_any_histogram_is_drawn(values, mean, deviation):
    assert words(diagnostics.histogram(np.array(values), mean, deviation))


def test_histogram_of_counts_has_no_empty_bins_between_them():
    counts = np.tile(np.arange(50.0), 4)
    assert set(np.histogram(counts, diagnostics._edges(counts))[0]) == {8}


@pytest.mark.parametrize(
    ("value", "expected", "change"),
    [(150, 100, "▲ 50%"), (0, 40, "▼ 100%"), (7, 0, "▲ by 7"), (-5, 5, "▼ by 10"), (3, 3, ""), (None, 3, "")],
)
def test_change_is_worded(value, expected, change):
    assert pages._change(Reason("x", value, expected)) == change
