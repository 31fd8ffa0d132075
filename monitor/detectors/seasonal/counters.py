"""Finds the series that only rise, and gives them as their rise in a second."""

import numpy as np

from monitor.core.arrays import Flags, Floats, Indices
from monitor.detectors.seasonal.state import Forecast, Level, Past, SeasonalState, Tail, Watch

FEWEST_RISES = 10


def rates(raw: Floats, passed: Floats, watch: Watch, counter: Flags) -> Floats:
    """Returns the values, (depth, series), with each counter as its rate. A fall to less than half is a reset."""
    before = np.vstack([watch.reading, raw[:-1]])
    reset = (raw < before / 2) & (raw >= 0)
    watch.rises += (raw > before).sum(axis=0)
    watch.falls += ((raw < before) & ~reset).sum(axis=0)
    watch.resets += reset.sum(axis=0)
    if not counter.any():
        return raw
    return np.where(counter, np.where((passed > 0) & ~reset, (raw - before) / passed, np.nan), raw)


def find_counters(state: SeasonalState, slots: Indices) -> None:
    """Decides which of these series are counters. One that changes between counter and gauge starts afresh."""
    rises, was = state.watch.rises[slots], state.forecast.counter[slots]
    # A counter stays one through a crash loop, and a gauge does not become one by a fault.
    enough = (rises >= FEWEST_RISES * (1 + 2 * state.watch.resets[slots])) & (state.level.faulty[slots] == 0)
    counter = (was | enough) & (state.watch.falls[slots] <= rises // 1000)
    if not (changed := counter != was).any():
        return
    slots, count = slots[changed], int(changed.sum())
    old, watch, forecast, past = state.watch.take(slots), Watch.blank(count), Forecast.blank(count), Past.blank(count)
    watch.time, watch.reading, watch.samples = old.time, old.reading, old.samples
    watch.rises, watch.falls, watch.resets = old.rises, old.falls, old.resets
    forecast.counter, past.behind, past.heard = counter[changed], state.past.behind[slots], state.past.heard[slots]
    for table, rows in zip(state.tables, (watch, forecast, Tail.blank(count), Level.blank(count), past), strict=True):
        table.put(slots, rows)
