"""Scores the points of many series against their forecasts, and adds them to the series' open blocks."""

from typing import NamedTuple

import numpy as np

from monitor.config import Settings, seconds
from monitor.core.arrays import Flags, Floats, Indices, Singles, known
from monitor.core.time import DAY, HOUR
from monitor.detectors.seasonal import counters, tails, views
from monitor.detectors.seasonal.blocks import Round, Sorted, turns
from monitor.detectors.seasonal.learning import Learner
from monitor.detectors.seasonal.state import (
    DOWN,
    EVENTS,
    EXPECTED,
    GAUGE,
    HIGH,
    LOW,
    MEAN,
    RECENT,
    SHAPE,
    TOTAL,
    UP,
    USUAL,
    VALUE,
    Forecast,
    SeasonalState,
    Tail,
    Watch,
)
from monitor.detectors.seasonal.tuning import TUNING

LARGEST = 1e36  # sums of such values still fit in a float32
_FAST = 600.0  # seconds: where samples are closer, a single one says nothing about the level


class Scored(NamedTuple):
    """For each point, in the user's units."""

    value: Singles
    expected: Singles
    low: Singles
    high: Singles
    sign: Singles
    evidence: Singles


class SeriesScorer:
    """Goes through one batch, a block of each series at a time.

    A point with more evidence than `threshold` is not learnt as normal, and bands are drawn at `paging`. The two differ
    so that what is learnt does not depend on ε.
    """

    def __init__(
        self, state: SeasonalState, points: Sorted, threshold: float, paging: float, settings: Settings
    ) -> None:
        self._state, self._points, self._threshold, self._paging = state, points, threshold, paging
        self._learner = Learner(state, threshold, seconds(settings.adopt_after))
        # The cell past the last point takes what is worked out for padding.
        self._out = np.full((len(Scored._fields), len(points.values) + 1), np.nan, np.float32)

    def score(self) -> Scored:
        """Scores every point, and leaves the state as it stands after the last one."""
        points, families = self._points, np.minimum(self._points.kinds, EVENTS)
        with np.errstate(all="ignore"):
            for turn in turns(self._state, points, families, self._learner.block):
                for series, starts in turn.closings:
                    self._learner.close_blocks(points.slots[series], points.kinds[series], points.times[starts])
                for run in turn.rounds:
                    self._score_round(run, int(families[run.series[0]]))
        return Scored(*self._out[:, :-1])

    def _score_round(self, run: Round, family: int) -> None:
        """The arrays are (depth, series). Shorter columns are padded with NaN."""
        state, points, slots = self._state, self._points, self._points.slots[run.series]
        watch, forecast, tail = state.watch.take(slots), state.forecast.take(slots), state.tail.take(slots)
        depth = np.arange(run.lengths.max())[:, None]
        real, at = depth < run.lengths, run.starts + np.minimum(depth, run.lengths - 1)
        times, numbers = points.times[at], watch.samples + depth
        total = np.full(at.shape, np.nan, np.float32) if points.totals is None else points.totals[at].astype("f4")
        value, passed = _read(watch, forecast, family, times, np.where(real, points.values[at], np.nan), run.lengths)

        hours = (times * (1 / HOUR) - known(forecast.hour)).astype(np.float32)
        curves = _interpolated(forecast, hours)
        expected, low, high, exposure = curves[EXPECTED], curves[LOW], curves[HIGH], curves[USUAL]
        if family == EVENTS:
            share = forecast.ratio * total
            expected, low, high = np.fmax(expected, 0), np.fmin(low, share).clip(min=0), np.fmax(high, share).clip(0)
            expected, exposure = np.where(share > 0, share, expected), np.where(np.isnan(total), exposure, total)
        planes, habitual = _with_recent(watch, forecast, [value, low, high, total], run.lengths)

        factor, directions = points.factors[run.series], points.directions[run.series]
        if family == GAUGE:
            before = views.median_before(planes[VALUE])
            seen = views.of_gauges(planes[VALUE], planes[LOW], planes[HIGH], before, curves[USUAL], forecast)
            _excuse_habits(seen, planes[:, RECENT:], habitual, forecast)
            mattering = _mattering_of_gauges(seen, planes, tail, factor)
            calm = views.without_spikes(value, low, high, before, seen, passed < _FAST)
        else:
            calm, (seen, mattering) = value, _event_views(planes, family, watch, run.lengths, factor)
        if directions.any():
            mattering = [np.where(view * directions < 0, 0, view) for view in mattering]
        scale = tails.scale_of(tail, family == GAUGE, self._threshold)
        evidence, sign, lasted = tails.evidence_of(mattering, scale, self._threshold)

        learnt = ~np.isnan(value) if points.held is None else ~np.isnan(value) & ~points.held[at]
        parts = 1, calm, calm - known(curves[SHAPE]), exposure, hours % 1, evidence > self._threshold
        _add_to_block(watch, (*parts, np.fmin(np.fmax(passed, 0), DAY)), seen, value, learnt)
        if family == GAUGE:
            tails.learn_values(state.past, slots, numbers, value, learnt & ~lasted)
        state.watch.put(slots, watch)

        low, high = np.fmin(low, forecast.habit[:, DOWN]), np.fmax(high, forecast.habit[:, UP])
        bands = _in_units(family, value, expected, low, high, total, scale.reach(self._paging)[views.HELD])
        at = np.where(real, at, -1)
        for out, result in zip(self._out, (*bands, sign, evidence), strict=True):
            out[at] = result


def _read(
    watch: Watch, forecast: Forecast, family: int, times: Floats, raw: Floats, lengths: Indices
) -> tuple[Singles, Floats]:
    """Returns what is judged (a counter's rate, a mean's logarithm), and the seconds since the sample before."""
    passed, last = times - np.vstack([watch.time, times[:-1]]), (lengths - 1, np.arange(len(lengths)))
    exact = counters.rates(raw, passed, watch, forecast.counter) if family == GAUGE else raw
    exact = np.log(np.maximum(exact, 1e-9)) if family == MEAN else exact
    watch.time, watch.reading, watch.samples = times[last], raw[last], watch.samples + lengths
    return exact.clip(-LARGEST, LARGEST).astype(np.float32), passed


def _interpolated(forecast: Forecast, hours: Singles) -> Singles:
    """Gives the curves at each point, (5, depth, series). They say nothing of a point that is far from their hour."""
    before, middle, after = np.ascontiguousarray(forecast.curves.transpose(2, 1, 0))[:, :, None]
    place = np.where(np.abs(hours - 0.5) < 2, hours - forecast.phase, np.nan).clip(-1, 1)
    curves: Singles = middle + np.maximum(place, 0) * (after - middle) + np.minimum(place, 0) * (middle - before)
    return curves


def _with_recent(watch: Watch, forecast: Forecast, new: list[Singles], lengths: Indices) -> tuple[Singles, Flags]:
    """Puts the recent samples before the new ones, and keeps the last of all. A habit counts as expected."""
    planes, value = np.concatenate([watch.recent.transpose(1, 2, 0), new], axis=1), new[VALUE]
    above = (value <= forecast.habit[:, UP]) & (value > new[HIGH])
    below = (value >= forecast.habit[:, DOWN]) & (value < new[LOW])
    np.copyto(planes[HIGH, RECENT:], value, where=above)
    np.copyto(planes[LOW, RECENT:], value, where=below)
    if lengths.min() == len(value):
        watch.recent = planes[:, -RECENT:].transpose(2, 0, 1)
    else:
        last = np.arange(len(lengths))[:, None], lengths[:, None] + np.arange(RECENT)
        watch.recent = planes.transpose(2, 1, 0)[last].transpose(0, 2, 1)
    return planes, above | below


def _excuse_habits(seen: list[Singles], planes: Singles, habitual: Flags, forecast: Forecast) -> None:
    """Takes a habit's peak or dip out of the two views that do not go by the expected interval."""
    now, low, high = planes[:TOTAL]
    for view in seen[views.JUMP], seen[views.DISTANCE]:
        view[np.where(view > 0, now <= forecast.habit[:, UP], now >= forecast.habit[:, DOWN]) | habitual] = 0
    # The end of a habit is a jump only as far as it goes past what was expected.
    jump, has_habit = seen[views.JUMP], ~np.isnan(forecast.habit)
    past = views.lesser(jump, views.outside(now, low, high))
    np.copyto(jump, past, where=np.where(jump < 0, has_habit[:, UP], has_habit[:, DOWN]))


def _mattering_of_gauges(seen: list[Singles], planes: Singles, tail: Tail, factor: Singles) -> list[Singles]:
    """Returns the views with only the changes that are large enough to matter."""
    value, low, high = planes[:TOTAL]
    mattering = list(np.array(seen) * views.by_factor(value, low, high, factor)) if (factor > 1).any() else list(seen)
    # A collapse is a fall to where the series never is. A lesser one, or a surge, counts where a series is steady.
    ratio, now, low = seen[views.LOG_RATIO], value[RECENT:], low[RECENT:]
    deep = (ratio < -TUNING.collapse) & (now < tail.floor / 2) & (low > tail.floor / 2)
    calm = tail.quantiles[:, tails.DECILE, views.LOG_RATIO] < 2 * TUNING.least_collapse
    steady = np.where(ratio > 0, calm.all(axis=1), calm[:, DOWN]) & (tail.age > TUNING.settled_days * DAY)
    sudden = (np.abs(ratio) > TUNING.collapse / 2) & steady & (low < TUNING.above_floor * tail.floor)
    mattering[views.LOG_RATIO] = mattering[views.LOG_RATIO] * (deep | sudden)
    return mattering


def _event_views(
    planes: Singles, family: int, watch: Watch, lengths: Indices, factor: Singles
) -> tuple[list[Singles], list[Singles]]:
    """Returns the views of counts or means, and the same with only the changes that are large enough to matter."""
    value, low, high, total = planes
    if family == MEAN:
        seen, large = views.of_means(value, low, high, total, factor)
        further, mattering = [], []
    else:
        seen, large = views.of_counts(value, low, high, total, factor)
        missed = views.missed_events(value[RECENT:], low[RECENT:], watch.missed)
        watch.missed = missed[lengths - 1, np.arange(len(lengths))]
        further = [-missed * (value[RECENT:] == 0), views.collapse(value, low) + views.surge(value, high)]
        mattering = [further[0], further[1] * (np.abs(further[1]) > TUNING.collapse)]
    return seen + further, [view * matters for view, matters in zip(seen, large, strict=True)] + mattering


def _add_to_block(
    watch: Watch, parts: tuple[int | np.ndarray, ...], seen: list[Singles], value: Singles, learnt: Flags
) -> None:
    """Adds the learnt points to the block's sums, its peaks and the hour's extremes."""
    whole = learnt.all()
    for index, part in enumerate(parts):
        kept = np.broadcast_to(part, learnt.shape) if whole else np.where(learnt, part, 0)
        watch.sums[:, index] += kept.sum(axis=0, dtype=np.float64)
    kept = np.array([*seen, value]) if whole else np.where(learnt, np.array([*seen, value]), np.nan)
    peak = np.array([np.fmax.reduce(kept, axis=1), -np.fmin.reduce(kept, axis=1)]).T
    watch.peak[:, : len(seen)] = np.fmax(watch.peak[:, : len(seen)], peak[:, :-1])
    watch.extremes = np.fmax(watch.extremes, peak[:, -1])


def _in_units(
    family: int, value: Singles, expected: Singles, low: Singles, high: Singles, total: Singles, reach: Singles
) -> tuple[Singles, Singles, Singles, Singles]:
    """Widens the interval to the band at which a lasting change pages, and puts all in the user's units."""
    up, down = np.where(reach < LARGEST, reach, np.nan)
    if family == GAUGE:
        return value, expected, low - down, high + up
    if family == MEAN:
        error = views.mean_error(3 * total)
        return np.exp(value), np.exp(expected), np.exp(low - down * error), np.exp(high + up * error)
    low = np.maximum(low, 0)
    below, above = down * views.count_error(3 * low) / 3, up * views.count_error(3 * high) / 3 + up * up / 18
    return value, expected, (low - below).clip(min=0), high + above
