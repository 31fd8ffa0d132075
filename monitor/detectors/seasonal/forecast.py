"""Learns what each series is expected to do, when one of its blocks closes.

This is a seasonal decomposition made of medians, so that no fault moves it until it has lasted or recurred. The level
is the median of the last steps of time. The daily shape is, for each hour, the median over the last seven days. The
forecast is an interval, because several things are all normal: the shape at the present level, the shape scaled to
that level, a usual day, and what lasted at this time last week.
"""

import functools
from typing import NamedTuple

import numpy as np

from monitor.core.arrays import Flags, Floats, Indices, Singles, known, median, quantiles
from monitor.core.time import DAY, HOUR
from monitor.detectors.seasonal import views
from monitor.detectors.seasonal.state import (
    ADJUSTED,
    COUNT,
    DOWN,
    EXPECTED,
    EXPOSURE,
    HIGH,
    HOURS,
    LOW,
    PHASE,
    SECONDS,
    SHAPE,
    SUM,
    UP,
    USUAL,
    Forecast,
    Level,
    Past,
    Tail,
    Watch,
    halved,
    widened,
)
from monitor.detectors.seasonal.tuning import TUNING
from monitor.detectors.seasonal.views import lesser

PLAIN, SEASONAL, RATIO = range(3)  # the rows of `Level.steps`
_WEEK = 7 * 24
# Hours from now. A day begins an hour before this time of day, so its first three hours are those of the curves.
_DAYS = np.arange(-_WEEK - 1, -1).reshape(7, 24)
_AROUND_LAST_WEEK = -_WEEK + np.arange(-1, 2)[:, None] + np.arange(-3, 4)


class Days(NamedTuple):
    """What the last seven days had in common. The arrays have a row for each series."""

    known: Indices  # how many days there are
    shape: Singles  # (series, 3)
    centre: Singles
    trend: Singles


def _at(record: np.ndarray, slots: Indices, hours: Indices, offsets: Indices) -> np.ndarray:
    """Returns (series, *offsets.shape) from one of the hourly records."""
    if hours.min() == hours.max():
        hours = hours[:1]
    shape = (-1, *[1] * offsets.ndim)
    places = (hours % HOURS).reshape(shape) + offsets
    return record.reshape(-1).take(places + (places < 0) * HOURS + (slots * HOURS).reshape(shape))


def learn_hour(watch: Watch, level: Level, forecast: Forecast, past: Past, slots: Indices, hours: Floats) -> None:
    """Adds a block to its hour, and records the hours that are over now that the series are at `hours`."""
    level.hour_sums += watch.sums
    over = np.flatnonzero((hours != forecast.hour) & (level.hour_sums[:, COUNT] > 0))
    sums, at = level.hour_sums[over], (slots[over], (watch.time[over] // HOUR % HOURS).astype(np.intp))
    past.means[at] = sums[:, SUM] / sums[:, COUNT]
    past.highs[at], past.lows[at] = halved(watch.extremes[over] * (1, -1)).T
    forecast.phase[over] += (sums[:, PHASE] / sums[:, COUNT] - forecast.phase[over]) / 4
    level.hour_sums[over], watch.extremes[over] = 0, np.nan
    forecast.hour[:] = hours


def learn_step(watch: Watch, level: Level, tail: Tail, counted: Flags, step: float, noise: Singles) -> None:
    """Adds a block to the open step of the series in which it is `counted`, and closes the steps that are full."""
    level.step_sums += watch.sums * counted[:, None]
    sums = level.step_sums
    long_enough = sums[:, SECONDS] >= np.minimum(0.9 * step, tail.age / (2 * TUNING.level_steps))
    full = np.flatnonzero(long_enough & (sums[:, COUNT] >= TUNING.step_samples))
    sums = sums[full]
    exposure = np.where(sums[:, EXPOSURE] > 0, sums[:, EXPOSURE], np.nan)
    means = np.column_stack(
        [sums[:, SUM] / sums[:, COUNT], sums[:, ADJUSTED] / sums[:, COUNT], sums[:, SUM] / exposure]
    )
    errors = np.abs(means - level.level[full])[:, :2] + noise[full, None]
    gain = known(np.log(errors[:, PLAIN] / errors[:, SEASONAL])).clip(-2, 2)
    level.gain[full] += (gain - level.gain[full]) / TUNING.season_memory
    level.steps[full] = np.concatenate([level.steps[full, :, 1:], means[..., None]], axis=-1)
    level.step_sums[full] = 0


def last_days(past: Past, slots: Indices, hours: Indices) -> Days:
    """Returns the shape, the centre and the trend of the last seven days."""
    days = _at(past.means, slots, hours, _DAYS)
    lower, upper = quantiles(days, 0.25, -0.25)
    seen = (~np.isnan(days)).sum(axis=-1)
    whole = seen > 0.75 * seen.max(axis=1, keepdims=True)
    levels, count = np.where(whole, (lower + upper) / 2, np.nan), whole.sum(axis=1)
    # A tie between the days is settled by one more vote for "nothing special".
    low, high = quantiles((days[:, :, :3] - levels[..., None]).transpose(0, 2, 1), 0.5, -0.5)
    shape = lesser(low, high)
    shape = known(np.where(np.isnan(shape), shape[:, 1:2], shape))
    trend = known(lesser(*quantiles(np.diff(levels), 0.25, -0.25))) * (count > 2)
    centre = median(levels + trend[:, None] * np.arange(6.5, 0, -1, dtype=np.float32))
    return Days(count, shape, centre, trend)


def settle(level: Level, tail: Tail, days: Days, usual: Singles, gauges: Flags) -> Flags:
    """Moves the level to the median of its steps, but not for a fault that is still getting worse.

    Returns which series are moving away from their centre.
    """
    steps = np.where((level.gain > TUNING.season_gain)[:, None], level.steps[:, SEASONAL], level.steps[:, PLAIN])
    later, earlier = steps[:, -3:].mean(axis=1), steps[:, -6:-3].mean(axis=1)
    away = np.sign(later - np.where(np.isnan(level.centre), earlier, level.centre))
    receding: Flags = (later - earlier - level.trend / 8) * away > TUNING.receding * usual
    free = np.flatnonzero(~(receding & (level.faulty > 0)))
    level.level[free] = median(level.steps[free])
    level.centre[free], level.trend[free] = days.centre[free], days.trend[free]
    tail.size[free] = _size(known(np.where(days.known > 1, days.centre, level.level[:, PLAIN])), tail, gauges)[free]
    # A short fault raises the mean of three steps too, but not all of them, and not the last one most.
    moved = (steps[:, -3:] - earlier[:, None]) * away[:, None]
    still: Flags = receding & (moved.min(axis=1) > TUNING.receding / 2 * usual) & (moved[:, -1] > moved.mean(axis=1))
    still &= moved.mean(axis=1) > TUNING.receding / 3 * np.abs(later - level.centre)  # no mere noise at a new level
    return still


def _size(level: Singles, tail: Tail, gauges: Flags) -> Singles:
    """Returns what a change is compared with, to see whether it matters. For most series that is the level.

    A success rate that falls from 100% to 97% has changed as much as an error rate that rises from 0 to 3%, so its size
    is small. It is known by standing at exactly 1 or 100, or else by its name: memory is often nearly full too.
    """
    whole = np.where(level > 1, np.float32(100), np.float32(1))
    least = TUNING.least_shortfall * whole
    succeeds = gauges & (tail.success | (level == whole)) & (tail.floor + tail.swing <= whole) & (level <= whole)
    return np.minimum(np.abs(level), np.where(succeeds, np.maximum(whole - level, least), np.inf))


def draw_curves(
    forecast: Forecast,
    level: Level,
    tail: Tail,
    past: Past,
    slots: Indices,
    days: Days,
    receding: Flags,
    peak: Singles,
    lag: float,
) -> None:
    """Works out the interval that each series is expected in, around its present hour. The level is `lag` days old."""
    hours = forecast.hour.astype(np.intp)
    plain, seasonal, ratio = (level.level + level.trend[:, None] * np.array([lag, lag, 0], np.float32)).T[:, :, None]
    young, gain = (tail.age < TUNING.young_days * DAY)[:, None], level.gain[:, None]
    rhythmic, proven, has_day = young | (gain > 0), gain > TUNING.season_gain, (tail.age >= DAY)[:, None]
    usual = np.where(has_day, level.centre[:, None] + days.shape * rhythmic, np.nan)
    smoothed = median(_at(past.means, slots, hours, _AROUND_LAST_WEEK))
    weeks = [smoothed, *(_at(past.means, slots, hours, np.arange(-1, 2) - week * _WEEK) for week in (1, 2))]
    weeks[2][:, 0] = np.nan  # that hour has just been written over
    last_week = np.where(np.isnan(weeks[2]), smoothed, median(np.stack(weeks, axis=-1)))
    expected = np.where(proven, seasonal + days.shape, plain)
    shifted = np.abs(expected - usual) > peak[:, None]
    normal = [
        np.where(young, plain, expected),
        expected,
        np.where(young, level.latest[:, None], np.nan),
        np.where(rhythmic & has_day, seasonal + days.shape, np.nan),
        np.where(rhythmic | shifted, usual, np.nan),
        np.where(rhythmic & np.isnan(forecast.ratio[:, None]), usual * ratio, np.nan),
        np.where(rhythmic, last_week, np.nan),
    ]
    curves = forecast.curves
    expected = np.where(young & ~proven & ~np.isnan(level.latest[:, None]), level.latest[:, None], expected)
    curves[:, EXPECTED], curves[:, SHAPE], curves[:, USUAL] = expected, days.shape * has_day, usual
    curves[:, LOW], curves[:, HIGH] = functools.reduce(np.fmin, normal), functools.reduce(np.fmax, normal)
    settled = np.where(receding, level.centre, np.where(proven, seasonal, plain)[:, 0])
    typical = np.column_stack([np.fmax(level.centre, settled), np.fmin(level.centre, settled)])
    forecast.typical[:] = np.where((days.known > 1)[:, None], typical, np.nan)


def find_habits(forecast: Forecast, past: Past, slots: Indices, days: Days, usual: Singles, gauges: Flags) -> None:
    """Finds the peaks and dips that come at about this hour on many days, or in both of the last weeks."""
    hours = forecast.hour.astype(np.intp)
    rank = np.clip(days.known // 2 + 1, 2, TUNING.habit_days)
    offsets = np.vstack([_DAYS[:, :3], np.array([0, 0, 1]) - 2 * _WEEK])
    for side, record, sign in (UP, past.highs, 1), (DOWN, past.lows, -1):
        peaks = np.fmax.reduce(sign * widened(_at(record, slots, hours, offsets)), axis=-1)
        daily = -np.sort(-peaks[:, :7])[np.arange(len(slots)), rank - 1]
        habit = np.fmax(daily, np.minimum(peaks[:, 0], peaks[:, 7]))
        height = habit - (sign * forecast.curves[:, HIGH if side == UP else LOW]).max(axis=1)
        unusual = habit - sign * forecast.typical[:, side] > 2 * usual[:, views.DISTANCE, side]
        # Only a gauge is judged by its distance from the level of whole days, which an ordinary night is far from.
        stands_out = (height > usual[:, views.JUMP, side]) | (unusual & gauges)
        forecast.habit[:, side] = np.where(stands_out, sign * (habit + TUNING.habit_margin * height.clip(0)), np.nan)
