"""A running median that a fault cannot move until it has lasted.

A key's samples are cut into steps of time, and the median is taken over the means of its last nine steps. So it ignores
whatever lasts for less than four of them, and has taken on whatever lasts for five.
"""

import numpy as np

from monitor.core.arrays import Flags, Floats
from monitor.detectors.series.season import Singles, median
from monitor.engine.baselines.keys import Array, Groups, KeyTable, behind

STEPS = 9
STEPS_TO_ADOPT = STEPS // 2 + 1
FEWEST_SAMPLES = 6  # in a step, however far apart they are
TICKS = FEWEST_SAMPLES << 20  # in a step; whole numbers add up the same however the input is cut
_UNTIMED_SAMPLES = 64
# A new key also ends a step after so many samples, to have a level soon. Until its first whole step is over, they go on
# more closely, so that its first minute is soon outvoted.
_DOUBLING = 2 ** np.arange(7)
_YOUNG_STEPS = np.append(_DOUBLING, (_DOUBLING[-1] * 2 ** (np.arange(1, 60) / 3)).astype(int))

BLANK = {"time": np.array(np.nan), "ticks": np.array(0), "furthest": np.array(0), "count": np.array(0)}


def blank(name: str, features: int) -> dict[str, Array]:
    """The closed steps' means, oldest first, and `summed_up`; then the sum and the count of the open step."""
    return {
        name: np.full((STEPS, features), np.nan, np.float32),
        f"{name} median": np.full(features, np.nan, np.float32),
        f"{name} young": np.ones(features, bool),
        f"{name} sum": np.zeros(features),
        f"{name} count": np.zeros(features, np.float32),
    }


def new_steps(table: KeyTable, groups: Groups, times: Floats, counted: Flags, step: float) -> Array:
    """Which samples begin a step. Only those that are `counted` bring the next one nearer. `times` may be NaN."""
    now, before = (np.rint(each * (TICKS / step)) for each in (times, groups.previous(times, table["time"])))
    longest = TICKS // FEWEST_SAMPLES
    passed = np.nan_to_num(now - before, nan=TICKS // _UNTIMED_SAMPLES).clip(-longest, longest).astype(np.int64)
    reached = np.maximum(
        groups.total(passed * counted, table["ticks"]) // TICKS, table["furthest"][groups.slots][groups.owner]
    )
    # Times that are a little out of order must not begin the same step twice.
    apart = groups.owner << 40
    reached = np.maximum.accumulate(reached + apart) - apart
    earlier = groups.total(counted.astype(np.int64), table["count"]) - counted
    begins: Array = reached > groups.previous(reached, table["furthest"])
    young = np.flatnonzero(counted & ((reached == 0) | (earlier <= _DOUBLING[-1])))
    begins[young] |= _YOUNG_STEPS.take(np.searchsorted(_YOUNG_STEPS, earlier[young]), mode="clip") == earlier[young]
    return begins


def running_median(
    table: KeyTable, name: str, groups: Groups, begins: Array, values: Singles
) -> tuple[Singles, Flags, Array]:
    """For each step: the median of those before it, and whether there were too few. Then each sample's step."""
    slots = groups.slots
    # Each key has its open step first, whether or not a sample of this batch goes on with it.
    step = begins.cumsum() + groups.owner
    last = step[groups.last]
    first = np.append(0, last[:-1] + 1)
    sums, counts = np.zeros((2, last[-1] + 1, values.shape[1]))
    sums[first], counts[first] = table[f"{name} sum"][slots], table[f"{name} count"][slots]
    starts = np.flatnonzero(np.diff(step, prepend=-1))
    known = ~np.isnan(values)
    for totals, parts in (sums, np.where(known, values, 0)), (counts, known):
        totals[step[starts]] += parts if len(starts) == len(step) else np.add.reduceat(parts, starts, dtype=np.float64)
    table[f"{name} sum"][slots], table[f"{name} count"][slots] = sums[last], counts[last]

    medians, young = np.empty(sums.shape, np.float32), np.empty(sums.shape, bool)
    medians[first], young[first] = table[f"{name} median"][slots], table[f"{name} young"][slots]
    if len(begun := step[begins]):
        movers, owner = np.unique(groups.owner[begins], return_inverse=True)
        means = (sums[begun - 1] / np.where(counts[begun - 1] > 0, counts[begun - 1], np.nan)).astype(np.float32)
        joined, places = behind(table[name][slots[movers]], means, owner)
        closed = joined[places[:, None] + np.arange(1 - STEPS, 1)]
        table[name][slots[movers]] = closed[np.searchsorted(begun, last[movers])]
        medians[begun], young[begun] = summed_up(closed)
        table[f"{name} median"][slots], table[f"{name} young"][slots] = medians[last], young[last]
    return medians, young, step


def summed_up(closed: Singles) -> tuple[Singles, Flags]:
    """Of (m, STEPS, d) means: the medians, and whether they stand on too few."""
    return median(closed, axis=1), np.asarray(np.isnan(closed).any(axis=1))
