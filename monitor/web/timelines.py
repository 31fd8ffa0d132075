"""Plots along time: scores against the threshold, and an incident's features against their expected range."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from monitor.core.arrays import Floats
from monitor.core.incident import Incident, Trace
from monitor.web.canvas import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    RED,
    Responsive,
    drawable,
    number_ticks,
    responsive,
    ticks_across,
)

_DAY = 86_400
_FEW = 60  # up to this many points, each gets a dot
_DATES = (-1e10, 1e11)  # matplotlib knows the years 1 to 9999, and ticks reach well past the data
# Dates that nobody has to guess at, for ticks a year, month, day, hour, minute and second apart.
_TICKS = ["%Y", "%b", "%-d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
_ROUND_TICKS = ["%Y", "%b %Y", "%-d %b", "%-d %b", "%H:%M", "%H:%M:%S"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Scores:
    """Places are seconds since 1970 if `dated`, and otherwise count samples. The arrays are (n,), in order."""

    dated: bool
    span: tuple[float, float]
    at: Floats
    score: Floats
    threshold: Floats
    flagged: NDArray[np.bool_]
    labelled: ArrayLike = ()  # places
    incidents: Sequence[tuple[float, float]] = ()
    warm_until: float | None = None


def scores(series: Scores, height: int) -> Responsive:
    return responsive(partial(_scores, series), height)


def traces(incident: Incident) -> list[tuple[str, Responsive]]:
    return [(each.feature, responsive(partial(_trace, incident, each), 150)) for each in incident.traces]


def _scores(series: Scores, axes: Axes) -> None:
    place = _along(axes, series.span, series.dated)
    x, score = place(series.at), drawable(series.score)
    if series.warm_until is not None:
        axes.axvspan(*place([series.span[0], series.warm_until]), color=GREY, alpha=0.12, linewidth=0)
    for span in series.incidents:
        _shade(axes, *place(span))
    axes.plot(x, score, color=BLUE, linewidth=1.5 if len(x) < 400 else 0.8, marker="." if len(x) <= _FEW else "")
    begins = series.span[0] if series.warm_until is None else series.warm_until
    steps = place([begins, *series.at[1:], series.span[1]])
    axes.step(steps, [*series.threshold, series.threshold[-1]], "--", where="post", color=AMBER)
    _dots(axes, x[series.flagged], score[series.flagged])
    labelled = place(series.labelled)
    axes.plot(labelled, np.ones(len(labelled)), "|", color=GREEN, transform=axes.get_xaxis_transform(), clip_on=False)
    top = max(score.max(), series.threshold.max(), 1)
    if top > 5 * max(series.threshold.max(), 1):  # one great peak must not flatten all that is near the threshold
        axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        axes.set_yticks([0, *(tick for tick in (1, 3, 10, 30, 100, 300, 1000) if tick <= 1.5 * top)], minor=False)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_ylim(0, 1.5 * top)
    else:
        axes.set_ylim(0, 1.15 * top)
        number_ticks(axes.yaxis)


def _trace(incident: Incident, trace: Trace, axes: Axes) -> None:
    times, (values, low, high) = trace.points[0], drawable(trace.points[1:])
    place = _along(axes, (times.min(), times.max()), incident.start is not None)
    x = place(times)
    if incident.start is not None:
        _shade(axes, *place([incident.start, times.max() if incident.end is None else incident.end]))
    axes.fill_between(x, low, high, color=BLUE, alpha=0.16, linewidth=0)
    axes.plot(x, values, color=BLUE, marker="." if len(x) <= _FEW else "")
    outside = (values < low) | (values > high)
    _dots(axes, x[outside], values[outside])
    number_ticks(axes.yaxis)


def _shade(axes: Axes, start: float, end: float) -> None:
    # The edge keeps an incident of one sample in sight.
    axes.axvspan(start, end, facecolor=(RED, 0.1), edgecolor=(RED, 0.14), linewidth=2.5)


def _dots(axes: Axes, x: Floats, y: Floats) -> None:
    axes.plot(x, y, "o", color=RED, markersize=4, markeredgewidth=0, clip_on=False)


def _along(axes: Axes, span: tuple[float, float], dated: bool) -> Callable[[ArrayLike], Floats]:
    """Sets up the horizontal axis, and gives the function that finds places on it."""

    def place(at: ArrayLike) -> Floats:
        return np.clip(drawable(at), *_DATES) / _DAY if dated else drawable(at)

    first, last = place(span)
    margin = max((last - first) / 1000, 5 / _DAY if dated else 1)
    axes.set_xlim(first - margin, last + margin)
    most = ticks_across(axes)
    if dated:
        dates = AutoDateLocator(minticks=2, maxticks=most)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(dates)
        words = ConciseDateFormatter(  # type: ignore[no-untyped-call]
            dates, formats=_TICKS, zero_formats=_ROUND_TICKS, show_offset=False
        )
        axes.xaxis.set_major_formatter(words)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=True))
        axes.xaxis.set_major_formatter("{x:,.0f}")
    return place
