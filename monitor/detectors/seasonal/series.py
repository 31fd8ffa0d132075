"""Scores the points of many series against their forecasts, and learns from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.config import Settings, seconds
from monitor.core.arrays import Flags, Floats, Indices, Singles
from monitor.core.time import DAY, HOUR
from monitor.detectors.seasonal import counters, tails, views
from monitor.detectors.seasonal import forecast as forecasting
from monitor.detectors.seasonal.blocks import Round, rounds
from monitor.detectors.seasonal.state import (
    COUNT,
    DOWN,
    ERRORS,
    EVENTS,
    EXPECTED,
    GAUGE,
    HIGH,
    LOW,
    MEAN,
    OFF,
    RECENT,
    SECONDS,
    SHAPE,
    SHARE,
    SUM,
    TOTAL,
    UP,
    USUAL,
    VALUE,
    VIEWS,
    Forecast,
    SeasonalState,
)
from monitor.detectors.seasonal.tuning import TUNING

_LARGEST = 1e30  # sums of such values still fit in a float32


@dataclass(frozen=True, slots=True)
class Sorted:
    """A batch's points, with each series' together and in their order."""

    slots: Indices  # (series,) rows of the state
    counts: Indices
    kinds: Indices
    factors: Singles
    directions: Singles
    times: Floats  # (points,) local seconds
    values: Floats
    totals: Floats | None
    held: Flags | None  # nothing is to be learnt from the point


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
        self._adopt_after = seconds(settings.adopt_after)
        self._step = self._adopt_after / (TUNING.level_steps // 2 + 1)
        # The cell past the last point takes what is worked out for padding.
        self._out = np.full((len(Scored._fields), len(points.values) + 1), np.nan, np.float32)

    def score(self) -> Scored:
        """Scores every point, and leaves the state as it stands after the last one."""
        points, block = self._points, HOUR / np.ceil(HOUR / max(self._step, 1))
        families = np.minimum(points.kinds, EVENTS)
        with np.errstate(all="ignore"):
            for run in rounds(self._state, points.slots, points.counts, families, points.times, block):
                if run.opens.any():
                    self._close_blocks(run.series[run.opens], points.times[run.starts[run.opens]])
                self._score_round(run, int(families[run.series[0]]))
        return Scored(*self._out[:, :-1])

    def _score_round(self, run: Round, family: int) -> None:
        state, points = self._state, self._points
        slots, columns, last = points.slots[run.series], np.arange(len(run.series)), run.lengths - 1
        watch, forecast, tail = state.watch.take(slots), state.forecast.take(slots), state.tail.take(slots)
        depth = np.arange(run.lengths.max())[:, None]
        real, at = depth <= last, run.starts + np.minimum(depth, last)
        times, raw = points.times[at], np.where(real, points.values[at], np.nan)
        passed = times - np.vstack([watch.time, times[:-1]])
        total = np.full(at.shape, np.nan, np.float32) if points.totals is None else points.totals[at].astype("f4")
        exact = counters.rates(raw, passed, watch, forecast.counter) if family == GAUGE else raw
        exact = np.log(np.maximum(exact, 1e-9)) if family == MEAN else exact
        value: Singles = exact.clip(-_LARGEST, _LARGEST).astype("f4")
        watch.time, watch.reading = times[last, columns], raw[last, columns]
        watch.samples += run.lengths

        hours = (times * (1 / HOUR) - np.nan_to_num(forecast.hour)).astype(np.float32)
        curves = _interpolated(forecast, hours)
        expected, low, high, exposure = curves[EXPECTED], curves[LOW], curves[HIGH], curves[USUAL]
        if family == EVENTS:
            share = forecast.ratio * total
            expected, low, high = np.fmax(expected, 0), np.fmin(low, share).clip(min=0), np.fmax(high, share).clip(0)
            expected, exposure = np.where(share > 0, share, expected), np.where(np.isnan(total), exposure, total)
        planes = np.concatenate([watch.recent.transpose(1, 2, 0), [value, low, high, total]], axis=1)
        habitual = [
            (value <= forecast.habit[:, UP]) & (value > high),
            (value >= forecast.habit[:, DOWN]) & (value < low),
        ]
        for plane, inside in zip((HIGH, LOW), habitual, strict=True):
            np.copyto(planes[plane, RECENT:], value, where=inside)
        watch.recent = planes.transpose(2, 1, 0)[columns[:, None], run.lengths[:, None] + np.arange(RECENT)]
        watch.recent = watch.recent.transpose(0, 2, 1)

        factor, directions = points.factors[run.series], points.directions[run.series]
        if family == GAUGE:
            seen = views.of_gauges(planes[VALUE], planes[LOW], planes[HIGH], curves[USUAL], forecast)
            for view in seen[views.JUMP], seen[views.PLAIN]:
                view[habitual[UP] | habitual[DOWN]] = 0
            large = (
                [views.by_factor(planes[VALUE], planes[LOW], planes[HIGH], factor)] * VIEWS
                if (factor > 1).any()
                else []
            )
        elif family == MEAN:
            seen, large = views.of_means(planes[VALUE], planes[LOW], planes[HIGH], planes[TOTAL], factor)
        else:
            seen, large = views.of_counts(planes[VALUE], planes[LOW], planes[HIGH], factor)
            missed = views.missed_events(value, planes[LOW, RECENT:], watch.missed)
            seen, watch.missed = (
                [*seen, -missed * (value == 0), views.collapse(planes[VALUE], planes[LOW])],
                missed[last, columns],
            )
        # The tail learns from every change, but only those that matter are evidence.
        mattering = [view * matters for view, matters in zip(seen, large, strict=False)] + seen[len(large) :]
        if directions.any():
            mattering = [np.where(view * directions < 0, 0, view) for view in mattering]
        seen += [np.zeros_like(value)] * (VIEWS - len(seen))
        scale = tails.scale_of(tail, family == GAUGE)
        evidence, sign = tails.evidence_of(mattering, scale, family == GAUGE, self._threshold)
        reach = scale.reach(self._paging)

        learnt = ~np.isnan(value) if points.held is None else ~np.isnan(value) & ~points.held[at]
        calm = value
        if TUNING.x_trim and family == GAUGE:
            lower = np.fmin(low, views._median_before(planes[0]))
            upper = np.fmax(high, views._median_before(planes[0]))
            calm = np.where(
                (np.abs(seen[0]) > 3 * np.abs(seen[1])) & (passed < 600), np.fmin(np.fmax(value, lower), upper), value
            )
        parts = 1, calm, calm - np.nan_to_num(curves[SHAPE]), exposure, hours % 1, evidence > self._threshold
        for index, part in enumerate((*parts, np.fmin(np.fmax(passed, 0), DAY))):
            watch.sums[:, index] += np.where(learnt, part, 0).sum(axis=0, dtype=np.float64)
        kept = np.where(learnt, np.array([*seen, value]), np.nan)
        peak = np.array([np.fmax.reduce(kept, axis=1), -np.fmin.reduce(kept, axis=1)]).T
        watch.peak = np.fmax(watch.peak, peak)
        watch.extremes = np.fmax(watch.extremes, peak[:, VIEWS])
        state.watch.put(slots, watch)

        low, high = np.fmin(low, forecast.habit[:, DOWN]), np.fmax(high, forecast.habit[:, UP])
        results = *_in_units(family, value, expected, low, high, total, reach[views.HELD]), sign, evidence
        at = np.where(real, at, -1)
        for out, result in zip(self._out, results, strict=True):
            out[at] = result

    def _close_blocks(self, series: Indices, times: Floats) -> None:
        """Learns from the open blocks of some series, whose next points come at these times."""
        state, slots, kinds = self._state, self._points.slots[series], self._points.kinds[series]
        gauges = bool(kinds[0] == GAUGE)
        if gauges:
            counters.find_counters(state, slots)
        watch, forecast = state.watch.take(slots), state.forecast.take(slots)
        tail, level = state.tail.take(slots), state.level.take(slots)
        count = watch.sums[:, COUNT]
        mean, off = watch.sums[:, SUM] / count, 2 * watch.sums[:, OFF] > count
        level.faulty = np.where(count > 0, (level.faulty + 1) * off, level.faulty)
        level.latest = np.where((count > 0) & (watch.sums[:, OFF] == 0), mean, level.latest)
        tail.age += watch.sums[:, SECONDS]
        tail.known += count.astype(np.int32)
        usual = tails.usual_peaks(tail, gauges)
        if not gauges:
            size = np.abs(np.nan_to_num(forecast.curves[:, EXPECTED, 1]))
            error = TUNING.mean_noise[1] if kinds[0] == MEAN else _count_error(size)[:, None, None]
            usual = usual * error
        lasting = usual[:, views.HELD].min(axis=1)

        # Errors, and a log that has fallen silent, never become the level.
        # But a new host or route that has failed as often from its first day is taken as it is.
        proven = ~np.isnan(level.latest) | (tail.age < self._adopt_after)
        never = (kinds == ERRORS) & (watch.sums[:, OFF] > 0) & proven | (kinds == EVENTS) & off & (mean == 0)
        forecasting.learn_step(watch, level, tail, ~never, self._step, lasting / 8)
        if (lasted := watch.sums[:, OFF] >= TUNING.lasting).any():
            # A fault that lasts counts only as far as the threshold, so that its size never hides the next one.
            reach = tails.scale_of(tail, gauges).reach(self._threshold).transpose(2, 0, 1)
            watch.peak[lasted, :VIEWS] = np.fmin(watch.peak[:, :VIEWS], reach * TUNING.x_cap)[lasted]
            watch.peak[lasted, VIEWS] = np.nan
        tails.learn_peaks(watch, level, tail, state.past, slots, level.faulty < TUNING.x_skip)
        forecasting.learn_hour(watch, level, forecast, state.past, slots, times // HOUR)
        watch.sums[:], watch.peak[:] = 0, np.nan

        hours = forecast.hour.astype(np.intp)
        days = forecasting.last_days(state.past, slots, hours)
        receding = forecasting.settle(level, tail, days, lasting)
        # The ratio of a share is to its total, and no factor of its usual day.
        forecast.ratio = np.where(kinds >= SHARE, level.level[:, forecasting.RATIO], np.nan)
        lag = self._step * TUNING.level_steps / 2 / DAY
        forecasting.draw_curves(forecast, level, tail, state.past, slots, days, receding, lasting, lag)
        forecasting.find_habits(forecast, state.past, slots, days, usual[:, 0])
        tail.borrowed[tail.age >= DAY] = np.nan
        if kinds[0] >= EVENTS:
            errors = kinds == ERRORS
            forecast.curves[errors], forecast.habit[errors] = level.level[errors, :1, None], np.nan
        state.watch.put(slots, watch)
        state.forecast.put(slots, forecast)
        state.tail.put(slots, tail)
        state.level.put(slots, level)


def _interpolated(forecast: Forecast, hours: Singles) -> Singles:
    """Gives the curves at each point, (5, depth, series). They say nothing of a point that is far from their hour."""
    before, middle, after = forecast.curves.transpose(2, 1, 0)[:, :, None]
    place = np.where(np.abs(hours - 0.5) < 2, hours - forecast.phase, np.nan).clip(-1, 1)
    curves: Singles = middle + np.maximum(place, 0) * (after - middle) + np.minimum(place, 0) * (middle - before)
    return curves


def _count_error(count: Singles) -> Singles:
    error: Singles = np.sqrt(count + TUNING.least_count + count * count / TUNING.dispersion)
    return error


def _in_units(
    family: int, value: Singles, expected: Singles, low: Singles, high: Singles, total: Singles, reach: Singles
) -> tuple[Singles, Singles, Singles, Singles]:
    """Widens the interval to the band at which a lasting change pages, and puts all in the user's units."""
    up, down = np.where(reach < _LARGEST, reach, np.nan)
    if family == GAUGE:
        return value, expected, low - down, high + up
    if family == MEAN:
        error = views.mean_error(3 * total)
        return np.exp(value), np.exp(expected), np.exp(low - down * error), np.exp(high + up * error)
    below, above = down * _count_error(3 * low) / 3, up * _count_error(3 * high) / 3 + up * up / 18
    return value, expected, (low - below).clip(min=0), high + above
