"""Lays out the plots along time, which the macro `plot` in parts.html draws as inline SVG.

Every place is a percentage of the plot's width or height. The lines stretch with the page and the words do not, so one
drawing serves a phone, a desktop and paper. A plot holds no text of the user's.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.incident import Incident, Trace
from monitor.core.time import DAY, HOUR
from monitor.outputs.words import YEARS_1_TO_9999, number

_COLUMNS = 300  # of each, the lowest and the highest point are drawn, so that no peak is lost
_FEW = 40  # up to this many points, each gets a dot
_GAP = 5  # times the usual spacing; the line breaks there
_LARGEST = 1e100
_WIDEST = 100  # times the largest value; a band that reaches further runs off the plot
_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, *(HOUR * hours for hours in (1, 2, 3, 6, 12, 24)))


class Tick(NamedTuple):
    """A label on an axis."""

    at: float
    text: str
    minor: bool = False  # a phone has no room for it


@dataclass(slots=True)
class Plot:
    """The shapes of one plot. Paths are SVG path data, and `y` counts down from the top."""

    across: list[Tick]
    up: list[Tick] = field(default_factory=list)
    line: str = ""
    band: str = ""
    threshold: str = ""
    points: str = ""  # dots on the line
    flagged: str = ""  # red dots
    labelled: str = ""  # green ticks along the top
    spans: list[tuple[str, float, float]] = field(default_factory=list)  # each a CSS class, an x and a width
    marks: list[tuple[str, str]] = field(default_factory=list)  # further paths, each after its CSS class


@dataclass(frozen=True, slots=True, kw_only=True)
class Scores:
    """Scores against their threshold. Places are seconds since 1970 if `dated`, and otherwise count samples."""

    dated: bool
    span: tuple[float, float]
    at: Floats  # (n,) in order, like the next three
    score: Floats
    threshold: Floats
    flagged: Flags
    labelled: ArrayLike = ()  # places
    incidents: Sequence[tuple[float, float]] = ()
    warm_until: float | None = None


class Axis:
    """The horizontal axis, which turns times or samples' numbers into places."""

    def __init__(self, first: float, last: float, *, dated: bool = True) -> None:
        self.first, self.last = np.clip(np.nan_to_num([first, last]), *YEARS_1_TO_9999).tolist()
        if self.last - self.first < 2:
            self.first, self.last = self.first - 1, self.first + 3
        self._dated = dated

    def x(self, at: ArrayLike) -> Floats:
        """Returns the places of some times, kept within the plot."""
        places: Floats = (np.clip(np.asarray(at, float), self.first, self.last) - self.first) / (self.last - self.first)
        return 100 * places

    def span(self, start: float, end: float) -> tuple[float, float]:
        """Returns the place and the width of a stretch of time."""
        left, right = (100 * min(max((at - self.first) / (self.last - self.first), 0), 1) for at in (start, end))
        return round(left, 2), round(max(right - left, 0.1), 2)

    def ticks(self) -> list[Tick]:
        """Returns up to eight round times, of which a phone shows every second."""
        least = (self.last - self.first) / 8
        step = max(_round_step(least), 1)
        if self._dated:
            step = next((step for step in _STEPS if step >= least), DAY * _round_step(least / DAY))
        counts = range(math.ceil(self.first / step), math.floor(self.last / step) + 1)
        ticks = [
            Tick(self.span(count * step, 0)[0], self._text(count * step, step), len(counts) > 4 and count % 2 == 1)
            for count in counts
        ]
        return [tick for tick in ticks if tick.at < 97]

    def _text(self, at: float, step: float) -> str:
        if not self._dated:
            return number(at, 5)
        moment = datetime.fromtimestamp(min(max(at, YEARS_1_TO_9999[0] + DAY), YEARS_1_TO_9999[1]), UTC)
        if step >= 50 * DAY:
            return f"{moment:%b %Y}"
        return moment.strftime("%-d %b" if at % DAY == 0 else "%H:%M" if step >= 60 else "%H:%M:%S")


def band(axis: Axis, points: Floats, spans: Sequence[tuple[str, float, float]] = ()) -> Plot:
    """Lays out a series against its band. `points` is (4, n): time, value, low and high, with NaN for the unknown.

    Each of `spans` is a CSS class, a start and an end.
    """
    points = points[:, np.argsort(points[0], kind="stable")][:, : np.isfinite(points[0]).sum()]
    points = points.clip(-_LARGEST, _LARGEST)
    kept, runs = _thinned(axis, points[0], points[1])
    x, (value, low, high) = axis.x(points[0, kept]), points[1:, kept]
    y, up = vertical(*_range(value, np.concatenate([low, high])))
    plot = Plot(axis.ticks(), up, spans=[(kind, *axis.span(start, end)) for kind, start, end in spans])
    _draw_line(plot, x, y(value), runs, flagged=(value < low) | (value > high))
    # A series that pages only for a rise, or only for a fall, has a band with one edge.
    lower, upper = np.nan_to_num(y(low), nan=100), np.nan_to_num(y(high), nan=0)
    for run in _split(runs, ~(np.isnan(low) & np.isnan(high))):
        across = x[run] if len(run) > 1 else x[run] + np.array([-0.3, 0.3])
        run = np.resize(run, len(across))
        plot.band += path(np.r_[across, across[::-1]], np.r_[upper[run], lower[run][::-1]]) + "Z"
    return plot


def trace(incident: Incident, feature: Trace) -> Plot:
    """Lays out one of an incident's features, with the incident shaded."""
    times = feature.points[0]
    axis = Axis(times.min(initial=math.inf), times.max(initial=-math.inf), dated=incident.start is not None)
    end = axis.last if incident.end is None else incident.end
    return band(axis, feature.points, [] if incident.start is None else [("span", incident.start, end)])


def scores(series: Scores) -> Plot:
    """Lays out scores against their threshold. One great peak must not flatten the rest, so it bends the scale."""
    axis = Axis(*series.span, dated=series.dated)
    score, usual = series.score.clip(0, _LARGEST), max(float(series.threshold.max()), 1)
    top = max(float(np.nanmax(score)), usual)
    y, up = vertical(0, 1.1 * top)
    if top > 5 * usual:

        def y(values: Floats) -> Floats:
            return np.asarray(100 - 100 * np.log1p(values) / math.log1p(1.3 * top))

        marks = [0, *[mark for power in range(7) for mark in (10**power, 3 * 10**power) if 3 <= mark <= top][-5:]]
        up = [Tick(round(float(at), 1), number(mark)) for mark, at in zip(marks, y(np.array(marks)), strict=True)]
    spans = [("span", *axis.span(*each)) for each in series.incidents]
    if series.warm_until is not None:
        spans.append(("warm", *axis.span(axis.first, series.warm_until)))
    plot = Plot(axis.ticks(), up, spans=spans)
    kept, runs = _thinned(axis, series.at, score)
    _draw_line(plot, axis.x(series.at[kept]), y(score[kept]), runs, flagged=np.zeros(len(kept), bool))
    plot.flagged = dots(axis.x(series.at[series.flagged]), y(score[series.flagged]))
    changes = np.flatnonzero(np.diff(series.threshold, prepend=np.nan) != 0)
    edges = axis.x([axis.first if series.warm_until is None else series.warm_until, *series.at[changes[1:]], axis.last])
    plot.threshold = path(edges.repeat(2)[1:-1], y(series.threshold[changes]).repeat(2))
    plot.labelled = "".join(f"M{x:g} 0v4" for x in np.unique(axis.x(series.labelled).round(1)))
    return plot


def _thinned(axis: Axis, at: Floats, values: Floats) -> tuple[Indices, Indices]:
    """Returns which points to draw, and for each the number of its unbroken run."""
    steps = np.diff(at, prepend=at[:1])
    usual = np.quantile(steps[steps > 0], 0.75, method="lower") if steps.any() else 0
    runs = np.cumsum(steps > max(_GAP * usual, (axis.last - axis.first) / 100), dtype=np.intp)
    if len(at) <= 2 * _COLUMNS:
        return np.arange(len(at)), runs
    known = np.flatnonzero(np.isfinite(values))
    column = (axis.x(at[known]) * _COLUMNS // 100).astype(int)
    order = np.lexsort((values[known], column))
    ends = np.diff(column[order], prepend=-1, append=-1) != 0
    kept = np.sort(known[order[ends[:-1] | ends[1:]]])
    return kept, runs[kept]


def _split(runs: Indices, known: Flags) -> list[Indices]:
    """Returns the places of each stretch that has neither a gap in time nor an unknown value."""
    places = np.flatnonzero(known)
    breaks = np.flatnonzero((np.diff(places) > 1) | (np.diff(runs[places]) != 0)) + 1
    return np.split(places, breaks) if len(places) else []


def _draw_line(plot: Plot, x: Floats, y: Floats, runs: Indices, flagged: Flags) -> None:
    stretches = _split(runs, np.isfinite(y))
    plot.line = "".join(path(x[run], y[run]) for run in stretches if len(run) > 1)
    plot.points = "".join(dots(x[run], y[run]) for run in stretches if len(run) == 1 or len(x) <= _FEW)
    plot.flagged = dots(x[flagged], y[flagged])


def _range(values: Floats, edges: Floats) -> tuple[float, float]:
    """Returns the range to show: all values, and the band, but not where it would flatten them."""
    values = values[np.isfinite(values)]
    edges = edges[np.abs(edges) < min(_WIDEST * np.abs(values).max(initial=1), _LARGEST)]
    shown = np.concatenate([values, np.quantile(edges, [0.03, 0.97]) if len(edges) else []])
    low, high = (float(shown.min()), float(shown.max())) if len(shown) else (0, 1)
    if len(values) and values.min() >= 0 and low < high / 4:  # it is read from zero, and has never been below
        low = 0
    margin = max((high - low) / 16, abs(high) * 1e-6, 1e-100) if high > low else abs(high) / 10 or 1
    return low - margin * bool(low), high + margin


def vertical(low: float, high: float) -> tuple[Callable[[Floats], Floats], list[Tick]]:
    """Returns the function that places values on the vertical axis, and a few round numbers along it."""

    def y(values: Floats) -> Floats:
        return 100 - 100 * (np.clip(values, low, high) - low) / (high - low)

    step = _round_step((high - low) / 5)
    marks = np.arange(math.ceil(low / step), math.floor(high / step) + 1, dtype=np.float64) * step
    digits = 1 + max(math.floor(math.log10(max(abs(low), abs(high)))) - math.floor(math.log10(step)), 2)
    return y, [Tick(round(float(at), 1), number(mark, digits)) for mark, at in zip(marks, y(marks), strict=True)]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= least)


def path(x: Floats, y: Floats) -> str:
    """Returns the path of a line through some places."""
    return "M" + " ".join(f"{across:.2f} {down:.1f}" for across, down in zip(x.tolist(), y.tolist(), strict=True))


def dots(x: Floats, y: Floats) -> str:
    """Returns the path of dots. Each is a line of no length with round caps, so it stays round when stretched."""
    return "".join(dict.fromkeys(f"M{a:.2f} {b:.1f}h0" for a, b in zip(x.tolist(), y.tolist(), strict=True) if b == b))
