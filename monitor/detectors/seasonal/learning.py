"""Learns from a series' block when it closes, and works out the forecast for the next one."""

import numpy as np

from monitor.core.arrays import Floats, Indices, Singles, known
from monitor.core.time import DAY, HOUR
from monitor.detectors.seasonal import counters, tails, views
from monitor.detectors.seasonal import forecast as forecasting
from monitor.detectors.seasonal.state import (
    COUNT,
    ERRORS,
    EVENTS,
    EXPECTED,
    GAUGE,
    MEAN,
    OFF,
    SECONDS,
    SHARE,
    SUM,
    Forecast,
    SeasonalState,
    Tail,
)
from monitor.detectors.seasonal.tuning import TUNING


class Learner:
    """A change that has lasted for `adopt_after` seconds becomes the level. A block is a step of it, or an hour."""

    def __init__(self, state: SeasonalState, threshold: float, adopt_after: float) -> None:
        self._state, self._threshold, self._adopt_after = state, threshold, adopt_after
        self._step = adopt_after / (TUNING.level_steps // 2 + 1)
        self.block = float(HOUR / np.ceil(HOUR / max(self._step, 1)))

    def close_blocks(self, slots: Indices, kinds: Indices, times: Floats) -> None:
        """Closes the blocks of some series, whose next points come at these times."""
        state, gauges, errors = self._state, kinds == GAUGE, kinds == ERRORS
        counters.find_counters(state, slots[gauges])
        watch, forecast = state.watch.take(slots), state.forecast.take(slots)
        tail, level = state.tail.take(slots), state.level.take(slots)
        count, anomalies = watch.sums[:, COUNT], watch.sums[:, OFF]
        mean, off = watch.sums[:, SUM] / count, 2 * anomalies > count
        level.faulty = np.where(count > 0, (level.faulty + 1) * off, level.faulty)
        tail.age += watch.sums[:, SECONDS]
        tail.known += count.astype(np.int32)
        usual = _usual_peaks(tail, forecast, kinds)
        held = usual[:, views.HELD].min(axis=1)
        # A block may end on the first sample of a fault, which is no anomaly yet.
        leapt = (watch.peak[:, views.JUMP] > TUNING.leap * usual[:, views.JUMP]).any(axis=1)
        leapt &= gauges & (tail.known > TUNING.warm_samples)
        # Or in a gap that is no anomaly yet, and never would be if it lowered the rate that is expected.
        overdue = tails.is_overdue(tail, watch.missed) & (anomalies == 0) & ~errors
        level.latest = np.where((count > 0) & (anomalies == 0) & ~(leapt | overdue), mean, level.latest)

        # Errors, and a log that has fallen silent, never become the level.
        # But a new host or route that has failed as often from its first day is taken as it is.
        proven = ~np.isnan(level.latest) | (tail.age < self._adopt_after)
        never = errors & (anomalies > 0) & proven | (kinds == EVENTS) & off & (mean == 0) | overdue
        forecasting.learn_step(watch, level, tail, ~never, self._step, held / 8)
        # A fault that lasts counts only as far as the threshold, so that its size never hides the next one.
        for family in True, False:
            if len(lasted := np.flatnonzero((anomalies >= TUNING.lasting) & (gauges == family))):
                reach = tails.scale_of(tail.take(lasted), family, self._threshold).reach(self._threshold)
                watch.peak[lasted] = np.fmin(watch.peak[lasted], reach.transpose(2, 0, 1))
        # Among few values, the first sample of a fault would set the swing that its second one is measured by.
        tails.learn_peaks(watch, level, tail, state.past, slots, (level.faulty < 2) & ~overdue, gauges & ~leapt)
        forecasting.learn_hour(watch, level, forecast, state.past, slots, times // HOUR)
        watch.sums[:], watch.peak[:] = 0, 0

        days = forecasting.last_days(state.past, slots, forecast.hour.astype(np.intp))
        receding = forecasting.settle(level, tail, days, held, gauges)
        # The ratio of a share is to its total, and no factor of its usual day.
        forecast.ratio = np.where(kinds >= SHARE, level.level[:, forecasting.RATIO], np.nan)
        lag = self._step * TUNING.level_steps / 2 / DAY
        forecasting.draw_curves(forecast, level, tail, state.past, slots, days, receding, held, lag)
        forecast.curves[errors] = level.level[errors, :1, None]
        # Daily figures have no shape in a day, so their week is all habit, however small.
        daily = tail.span[:, 1] > DAY / 2 * tail.span[:, 0]
        forecasting.find_habits(forecast, state.past, slots, days, usual * ~daily[:, None, None], gauges)
        forecast.habit[errors & (level.faulty > 2)] = np.nan  # errors that go on are no habit
        tail.borrowed[tail.age >= DAY] = np.nan
        for table, rows in zip(state.tables, (watch, forecast, tail, level), strict=False):
            table.put(slots, rows)


def _usual_peaks(tail: Tail, forecast: Forecast, kinds: Indices) -> Singles:
    """Returns the usual peaks in the units of the series. Those of counts and means are kept in standard errors."""
    unit = views.count_error(np.abs(known(forecast.curves[:, EXPECTED, 1])))
    unit[kinds == MEAN], unit[kinds == GAUGE] = TUNING.mean_noise[1], 1
    return tails.usual_peaks(tail, kinds == GAUGE) * unit[:, None, None]
