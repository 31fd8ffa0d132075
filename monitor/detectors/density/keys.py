"""Takes each key's own level and spread off its rows, so that one density serves all keys.

Both are running medians. A key's rows are cut into steps of 64, and the median is taken over the means of its last nine
steps. So it ignores whatever lasts for less than four of them, and has taken on whatever lasts for five.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats, Indices, Singles, median
from monitor.core.keys import Array, ByKey, KeyTable, KeyTableState, behind
from monitor.core.scores import Matrix, Observations
from monitor.core.time import Elapsed
from monitor.detectors.density.scaling import Scaler

STEPS = 9
STEP_ROWS = 64
_YOUNG_STEPS = 2 ** np.arange(7)  # a new key also ends a step after so many rows, to have a level soon
_BATCH = 8192  # rows: the arrays of so many stay in the processor's cache, and old keys are forgotten that often
_FARTHEST = 1e9  # sums of its square still fit in a float32
_LEAST_SPREAD = 0.15  # of a key, against a usual one
_LONGEST_GAP = 600.0  # seconds: a longer one does not bring a key's expiry nearer


class KeyNorm(msgspec.Struct, frozen=True, kw_only=True):
    """What the keys share. The arrays are (d,), in the units of the `scaler`."""

    names: tuple[str, ...]
    scaler: Scaler
    lowest: Singles  # a young key's level is kept between these two
    highest: Singles
    spread: Singles | None = None  # the mean distance of a usual key from its level; None only while fitting


@dataclass(frozen=True, slots=True)
class Normalised:
    """Rows as if they all came from a usual key. The arrays are (n, d)."""

    x: Floats
    scaler: Scaler | None = None
    level: Singles | None = None
    spread: Singles | None = None  # against a usual key's
    residual: Singles | None = None

    def restored(self, rows: Indices, values: Floats) -> Floats:
        """Returns what these values of a usual key are for the keys of those rows."""
        if self.scaler is None or self.level is None or self.spread is None:
            return values
        return self.scaler.backward(self.level[rows] + self.spread[rows] * self.scaler.forward(values)[0])


class Baselines(msgspec.Struct, dict=True):
    """The level and the spread of each key."""

    norm: KeyNorm
    keys: KeyTableState | None = None
    clock: Elapsed = msgspec.field(default_factory=Elapsed)

    @classmethod
    def following(cls, old: "Baselines | None", norm: KeyNorm) -> Self:
        """Returns baselines in the units of a new model, which go on from where the old ones stand."""
        if old is None or old.keys is None:
            return cls(norm)
        before, after, kept = old.norm.scaler, norm.scaler, old.keys.arrays
        places = {name: place for place, name in enumerate(old.norm.names)}
        source = np.array([places.get(name, -1) for name in norm.names])
        same = (source >= 0) & (before.spread[source] > 0) & (after.spread > 0)
        same_units = same & (before.power[source] == after.power)
        gain = np.where(same_units, before.spread[source] / np.where(same, after.spread, 1), np.nan)

        def converted(means: Array) -> Floats:
            return after.forward(np.where(same, before.backward(means.astype(np.float64))[:, source], np.nan))[0]

        counts = np.where(same, kept["level count"][:, source], 0)
        arrays = {
            "count": kept["count"],
            "heard": kept["heard"],
            "level": np.stack([converted(kept["level"][:, step]) for step in range(STEPS)], 1).astype(np.float32),
            "level count": counts,
            "level sum": np.nan_to_num(converted(kept["level sum"] / kept["level count"].clip(min=1))) * counts,
            "spread": (kept["spread"][..., source] * gain).astype(np.float32),
            "spread count": np.where(same_units, kept["spread count"][:, source], 0),
            "spread sum": np.nan_to_num(kept["spread sum"][:, source] * gain),
        }
        return cls(norm, KeyTableState(old.keys.keys, arrays), old.clock)

    @cached_property
    def _table(self) -> KeyTable:
        d, blank = len(self.norm.names), {"count": np.array(0)}
        for name in "level", "spread":
            blank[name] = np.full((STEPS, d), np.nan, np.float32)  # the means of the closed steps, oldest first
            blank[f"{name} sum"], blank[f"{name} count"] = np.zeros(d), np.zeros(d, np.float32)  # of the open step
        table = KeyTable(blank)
        if self.keys:
            table.restore(self.keys)
        return table

    def normalise(self, observations: Observations, before: int = 0) -> Normalised:
        """Compares each row with those of its key before it, and then learns from it. So many rows came `before`."""
        assert isinstance(observations.values, Matrix)
        x, scaler = observations.values.x, self.norm.scaler
        clock = self.clock.advance(observations.times, _LONGEST_GAP)
        out = np.empty((3, *x.shape), np.float32)
        for end in range(_BATCH - before % _BATCH, len(x) + _BATCH, _BATCH):
            rows = slice(max(end - _BATCH, 0), end)
            out[:, rows] = self._observe(x[rows], observations.keys[rows], ~observations.held[rows])
            if end <= len(x):
                self._table.trim(float(clock[end - 1]))
        self.keys = self._table.snapshot()
        level, spread, residual = out
        usual = np.where(np.isfinite(x), scaler.backward(residual.astype(np.float64)), x)
        return Normalised(usual, scaler, level, spread, residual)

    def _observe(self, x: Floats, keys: pl.Series, counted: Flags) -> list[Singles]:
        norm, by_key = self.norm, ByKey.of(self._table.slots(keys))
        counted = counted[by_key.order]
        count = by_key.total(counted.astype(np.int64), self._table["count"])
        begins = counted & ((count % STEP_ROWS == 0) | np.isin(count - 1, _YOUNG_STEPS))
        y = norm.scaler.forward(x[by_key.order])[0].clip(-_FARTHEST, _FARTHEST).astype(np.float32, order="C")

        medians, young, step = self._running_median("level", by_key, begins, np.where(counted[:, None], y, np.nan))
        level = np.where(young, medians.clip(norm.lowest, norm.highest), medians)[step]
        # With no past of its own, a key may stand wherever keys have stood.
        level = np.where(np.isnan(level), np.nan_to_num(y).clip(norm.lowest, norm.highest), level)
        residual, spread = y - level, np.ones_like(y)
        if norm.spread is not None:
            sizes = np.where(counted[:, None], np.abs(residual), np.nan)
            medians, young, step = self._running_median("spread", by_key, begins, sizes)
            # Standing still says nothing of how far a key moves when it does.
            least = np.where(young | (medians == 0), np.float32(1), np.float32(_LEAST_SPREAD))
            spread = np.fmax(medians / norm.spread, least)[step]
        residual /= spread
        return [each[by_key.back] for each in (level, spread, np.where(np.isnan(residual), 0, residual))]

    def _running_median(self, name: str, by_key: ByKey, begins: Flags, values: Singles) -> tuple[Singles, Flags, Array]:
        """Gives for each step the median of those before it and whether they were too few, and then each row's step."""
        table, slots = self._table, by_key.slots
        # Each key has its open step first, whether or not a row of this batch goes on with it.
        step = begins.cumsum() + by_key.owner
        last = step[by_key.last]
        first = np.append(0, last[:-1] + 1)
        sums, counts = np.zeros((2, last[-1] + 1, values.shape[1]))
        sums[first], counts[first] = table[f"{name} sum"][slots], table[f"{name} count"][slots]
        starts, known = np.flatnonzero(np.diff(step, prepend=-1)), ~np.isnan(values)
        for totals, parts in (sums, np.where(known, values, 0)), (counts, known):
            totals[step[starts]] += np.add.reduceat(parts, starts, dtype=np.float64)
        table[f"{name} sum"][slots], table[f"{name} count"][slots] = sums[last], counts[last]

        before = np.empty((len(sums), STEPS, values.shape[1]), np.float32)
        before[first] = table[name][slots]
        if len(begun := step[begins]):
            movers, owner = np.unique(by_key.owner[begins], return_inverse=True)
            means = (sums[begun - 1] / np.where(counts[begun - 1] > 0, counts[begun - 1], np.nan)).astype(np.float32)
            joined, places = behind(table[name][slots[movers]], means, owner)
            before[begun] = joined[places[:, None] + np.arange(1 - STEPS, 1)]
            table[name][slots[movers]] = before[last[movers]]
        return median(before.transpose(0, 2, 1)), np.isnan(before).any(axis=1), step  # type: ignore[return-value]
