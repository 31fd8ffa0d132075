"""What each key is expected to do next. Keys share a `Forecast`, and keep level, spread and last residuals."""

from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats, Indices
from monitor.detectors.series.forecast import ALWAYS_BAD, SHARES, Forecast
from monitor.detectors.series.season import Singles
from monitor.detectors.series.surprise import LASTING, LONG, SHORT, Residuals
from monitor.engine.baselines import steps
from monitor.engine.baselines.keys import Array, Groups, KeyTable, behind

BATCH = 8192  # samples; the arrays of so many stay in the processor's cache
_OF_MANY_KEYS = 1024  # samples; each may then bring its own key's whole past along
_LEAST_SPREAD = 0.15  # of a key, against a usual one


class Observed(NamedTuple):
    """Each is (n, d)."""

    x: Floats  # in the user's units, with each counter as its rate
    level: Singles
    expected: Singles  # in the units of y
    spread: Singles  # the key's against a usual key's: the residuals have been divided by it
    residuals: Residuals


class Baselines:
    def __init__(self, forecast: Forecast, adopt_after: float) -> None:
        self.forecast = forecast
        self._step = adopt_after / steps.STEPS_TO_ADOPT
        features = len(forecast.kinds)
        self._blank = steps.BLANK | steps.blank("level", features) | {"residuals": np.zeros((LONG, features), "f4")}
        if forecast.spread is not None:
            self._blank |= steps.blank("spread", features)
        if forecast.counters.any():
            self._blank["reading"] = np.full(features, np.nan)
        self.table = KeyTable(self._blank)

    def observe(self, x: Floats, times: Floats, keys: pl.Series, held: Flags | None = None) -> Observed:
        """Compares each sample with those before it, then learns from it unless it is `held`."""
        slots = self.table.slots(keys)
        size = _OF_MANY_KEYS if np.count_nonzero(np.bincount(slots[:BATCH])) > _OF_MANY_KEYS else BATCH
        held = np.zeros(len(x), bool) if held is None else held
        if len(x) <= size:
            return self._observe(x, times, slots, held)
        own, out = np.empty(x.shape), np.empty((3 + len(Residuals._fields), *x.shape), np.float32)
        for start in range(0, len(x), size):
            rows = slice(start, start + size)
            seen = self._observe(x[rows], times[rows], slots[rows], held[rows])
            own[rows] = seen.x
            for whole, part in zip(out, (seen.level, seen.expected, seen.spread, *seen.residuals), strict=True):
                whole[rows] = part
        return Observed(own, out[0], out[1], out[2], Residuals(*out[3:]))

    def _observe(self, x: Floats, times: Floats, slots: Indices, held: Flags) -> Observed:
        forecast, table = self.forecast, self.table
        groups = Groups.of(slots)
        x, times = x[groups.order], times[groups.order]
        counted = ~held[groups.order]
        if forecast.lines is not None:
            counted &= x[:, 0] != 0  # silence is never a level
        if forecast.counters.any():
            x = rates(x, times, forecast.counters, groups, table["reading"], table["time"].copy())
        begins = steps.new_steps(table, groups, times, counted, self._step)

        y = forecast.forward(x)
        season = forecast.season.at(times) if forecast.season else np.zeros_like(y)
        level = self._level(groups, begins, y - season, counted)
        expected = level + season
        residual = forecast.residual(x, y, expected)
        spread = np.broadcast_to(np.float32(1), y.shape)
        if forecast.spread is not None:
            spread = self._spread(groups, begins, np.abs(residual), counted, forecast.spread)
            residual /= spread
        residual[np.isnan(residual)] = 0
        back = groups.back
        return Observed(x[back], level[back], expected[back], spread[back], self._averages(groups, residual))

    def _level(self, groups: Groups, begins: Array, values: Singles, counted: Flags) -> Singles:
        forecast = self.forecast
        learnt = values if counted.all() else np.where(counted[:, None], values, np.nan)
        medians, young, step = steps.running_median(self.table, "level", groups, begins, learnt)
        medians = np.where(young, medians.clip(forecast.lowest, forecast.highest), medians)
        level: Singles = np.where(forecast.of_kind(*ALWAYS_BAD), np.minimum(medians, forecast.highest), medians)[step]
        if np.isnan(medians).any():
            # With no past of its own, a key may stand wherever keys have stood.
            level = np.where(np.isnan(level), np.nan_to_num(values).clip(forecast.lowest, forecast.highest), level)
        return level

    def _spread(self, groups: Groups, begins: Array, sizes: Singles, counted: Array, usual: Singles) -> Singles:
        sizes[~counted] = np.nan
        medians, young, step = steps.running_median(self.table, "spread", groups, begins, sizes)
        # Standing still says nothing of how far a key moves when it does, and no share is steadier than chance.
        unsure = young | (medians == 0) | self.forecast.of_kind(*SHARES)
        # A steady key drifts with the day as far as a noisy one, and a young model has yet to see that.
        least = np.float32(max(_LEAST_SPREAD, self.forecast.youth))
        spread = np.fmax(medians / usual, np.where(unsure, np.float32(1), least))
        return np.where(self.forecast.of_kind(*ALWAYS_BAD), np.float32(1), spread)[step]

    def _averages(self, groups: Groups, residual: Singles) -> Residuals:
        kept = self.table["residuals"]
        joined, places = behind(kept[groups.slots], residual, groups.owner)
        kept[groups.slots] = joined[places[groups.last, None] + np.arange(1 - LONG, 1)]
        places = places[groups.back]

        def earlier(lag: int) -> Singles:
            return joined[LONG - lag : len(joined) - lag] if len(groups.slots) == 1 else joined.take(places - lag, 0)

        # Shifted sums, not a cumulative one, whose rounding would depend on where the batch begins.
        now, previous = earlier(0), earlier(1)
        total, low, high, means = previous.copy(), np.minimum(now, previous), np.maximum(now, previous), []
        for lag in range(2, LONG + 1):
            more = earlier(lag)
            if lag in (SHORT, LONG):
                means += [(total + now) / lag, (total + more) / lag]
            if lag < LASTING:
                np.minimum(low, more, out=low)
                np.maximum(high, more, out=high)
            total += more
        short, short_before, long, long_before = means
        return Residuals(now, short, long, previous, short_before, long_before, np.maximum(low, -high).clip(min=0))

    def inherit(self, old: "Baselines", sources: list[int]) -> None:
        """Goes on where the last model's baselines stand. `sources` has each feature's place there, or -1."""
        before, after, table = old.forecast, self.forecast, old.table
        source = np.array(sources)
        same = (source >= 0) & (before.counters[source] == after.counters)
        same &= (before.scaler.spread[source] > 0) & (after.scaler.spread > 0)
        same_units = same & (before.scaler.power[source] == after.scaler.power)
        gain = np.where(same_units, before.scaler.spread[source] / np.where(same, after.scaler.spread, 1), np.nan)

        def levels(means: Array, steps_ago: float) -> Floats:
            step = max(self._step, steps.FEWEST_SAMPLES * before.spacing)
            part = table["ticks"] % steps.TICKS / steps.TICKS
            times = np.nan_to_num(table["time"] - step * (steps_ago + part if steps_ago else part / 2))
            values = before.scaler.backward(
                means.astype(np.float64) + (before.season.at(times) if before.season else 0)
            )
            y = after.scaler.forward(np.where(same, values[:, source], np.nan))[0]
            return y - after.season.at(times) if after.season else y

        arrays = {name: np.repeat(row[None], len(table.keys), axis=0) for name, row in self._blank.items()}
        arrays |= {name: table[name] for name in steps.BLANK}
        for index in range(steps.STEPS):
            arrays["level"][:, index] = levels(table["level"][:, index], steps.STEPS - index - 0.5)
        counts = table["level count"]
        arrays["level count"][:] = np.where(same, counts[:, source], 0)
        arrays["level sum"][:] = np.nan_to_num(levels(table["level sum"] / counts.clip(min=1), 0)) * counts[:, source]
        arrays["residuals"][:] = np.nan_to_num(table["residuals"][..., source] * gain)
        if before.spread is not None and after.spread is not None:
            arrays["spread"][:] = table["spread"][..., source] * gain
            arrays["spread sum"][:] = np.nan_to_num(table["spread sum"][:, source] * gain)
            arrays["spread count"][:] = np.where(same_units, table["spread count"][:, source], 0)
        if before.counters.any() and after.counters.any():
            arrays["reading"][:] = np.where(source >= 0, table["reading"][:, source], np.nan)
        for name in arrays.keys() & {"level", "spread"}:
            arrays[f"{name} median"], arrays[f"{name} young"] = steps.summed_up(arrays[name])
        self.table.carry_over(table, arrays)


def rates(x: Floats, times: Floats, counters: Array, groups: Groups, readings: Floats, read_at: Floats) -> Floats:
    """x with each counter as its rise in a second. A fall to less than half is a reset, and has no rate."""
    earlier, now = groups.previous(x, readings)[:, counters], x[:, counters]
    passed = (times - groups.previous(times, read_at))[:, None]
    x = x.copy()
    with np.errstate(all="ignore"):
        x[:, counters] = np.where((passed > 0) & (now >= earlier / 2), (now - earlier) / passed, np.nan)
    return x
