"""Whatever the numbers, a plot is drawn, without a warning."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.core.incident import Reason, Trace
from monitor.web import diagnostics, pages, plots
from tests.web.made_up import START, incident, trace

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
finite = st.floats(allow_nan=False, allow_infinity=False)
anything = st.none() | st.floats()


def places(path):
    return np.array(re.findall(r"[-\w.]+", re.sub("[MZ]|h0", " ", path)), float).reshape(-1, 2)


def test_trace_has_times_of_day_in_utc_and_short_numbers():
    plot = plots.trace(incident(), trace("bytes", 4e8, 3e10))
    assert [tick.text for tick in plot.across if not tick.minor] == ["02:00", "02:30", "03:00"]
    assert [tick.text for tick in plot.up] == ["0", "10 G", "20 G", "30 G"]
    assert len(places(plot.flagged)) == 12


def test_vast_band_of_a_young_series_does_not_flatten_its_values():
    points = np.array([START + 60 * np.arange(4), [0, 0, 36, 23], [0] * 4, [2e25, 2e25, 20, 20]])
    plot = plots.band(plots.Axis(points[0, 0], points[0, -1]), points)
    assert [tick.text for tick in plot.up] == ["0", "10", "20", "30"]


def test_line_breaks_at_a_gap_and_thinning_keeps_a_peak():
    times = START + 60 * np.r_[0:5000, 6000:9000]
    values = np.where(times == times[1234], 50, 1)
    plot = plots.band(plots.Axis(times[0], times[-1]), np.array([times, values, 0 * times, 0 * times + 2]))
    assert (plot.line.count("M"), plot.band.count("M"), len(places(plot.line)) <= 602) == (2, 2, True)
    assert places(plot.flagged).tolist() == [[13.71, 5.9]]


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.floats(-1e12, 1e12) | st.just(START), anything, anything, anything), max_size=5),
    st.none() | st.just(START),
)
def test_any_trace_is_drawn_within_its_plot(points, start):
    plot = plots.trace(incident(start=start), Trace("x", np.array(points, float).reshape(-1, 4).T))
    assert plot.up
    assert (np.abs(places(plot.line + plot.band + plot.points + plot.flagged) - 50) <= 50.5).all()


@settings(max_examples=60)
@given(st.lists(st.floats(0, 1e300), min_size=1, max_size=5), st.floats(0, 100), st.booleans())
def test_any_scores_are_drawn_within_their_plot(scores, threshold, dated):
    at, score = np.arange(len(scores), dtype=float), np.array(scores)
    given = {"at": at, "score": score, "threshold": 0 * at + threshold, "flagged": score > threshold}
    plot = plots.scores(plots.Scores(dated=dated, span=(0, at[-1]), **given))
    assert len(places(plot.flagged)) == (score > threshold).sum()
    assert (np.abs(places(plot.line + plot.threshold + plot.flagged) - 50) <= 50).all()


@settings(max_examples=60)
@given(st.lists(finite, min_size=1, max_size=30), finite, st.floats(0, 1e300))
def test_any_histogram_is_drawn(values, mean, deviation):
    assert diagnostics.histogram(np.array(values), mean, deviation).across


def test_histogram_of_counts_has_no_empty_bins_between_them():
    counts = np.tile(np.arange(50.0), 4)
    assert set(np.histogram(counts, diagnostics._edges(counts))[0]) == {8}


@pytest.mark.parametrize(
    ("value", "expected", "change"),
    [(150, 100, "▲ 50%"), (0, 40, "▼ 100%"), (7, 0, "▲ by 7"), (-5, 5, "▼ by 10"), (3, 3, ""), (None, 3, "")],
)
def test_change_is_worded(value, expected, change):
    assert pages._change(Reason("x", value, expected)) == change
