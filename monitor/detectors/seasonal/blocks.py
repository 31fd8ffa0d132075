"""Cuts each series' points into blocks, within which its forecast and its tail stand still.

A block is an hour of the series' own time, and less while it is young. Its ends depend on that series' points alone,
so results do not depend on how the input was cut or on the order of the keys. The first blocks of all series are scored
together as one matrix, then the second ones, and so on.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monitor.core.arrays import Flags, Floats, Indices
from monitor.detectors.seasonal.state import RECENT, SeasonalState

_CELLS = 60_000  # in one matrix, so that it stays in the processor's cache
_SERIES = 1_500  # closing a block takes several kilobytes for each
# A block also ends after so many samples, so that a new series soon has a level and a tail.
_YOUNG_ENDS = np.append(np.arange(3, 24, 3), (24 * 1.125 ** np.arange(64)).astype(int))


class Round(NamedTuple):
    """One run of points for each of some series, all of one family. No run crosses the end of a block."""

    series: Indices  # places among the batch's series
    starts: Indices  # among the sorted points
    lengths: Indices
    opens: Flags  # the run begins a block


def rounds(
    state: SeasonalState, slots: Indices, counts: Indices, families: Indices, times: Floats, block: float
) -> Iterator[Round]:
    """Yields the runs in the order in which to score them. The points are sorted by series, and each has `counts`."""
    firsts = counts.cumsum() - counts
    opening = np.union1d(
        _by_time(state, slots, firsts, times, block), _by_age(state.watch.samples[slots], firsts, counts)
    )
    starts = np.union1d(firsts, opening)
    lengths, opens = np.diff(starts, append=len(times)), np.isin(starts, opening)
    series = np.searchsorted(firsts, starts, "right") - 1
    turn = np.arange(len(starts)) - np.searchsorted(starts, firsts)[series]
    # Runs of about the same length go together, so that little of a matrix is padding.
    size = np.log2(lengths // 64 + 1).astype(np.intp)
    group = (turn * 8 + families[series]) * 64 + size
    order = np.argsort(group, kind="stable")
    for runs in np.split(order, np.flatnonzero(np.diff(group[order])) + 1):
        most = min(max(_CELLS // (int(lengths[runs].max()) + RECENT), 1), _SERIES)
        for at in range(0, len(runs), most):
            some = runs[at : at + most]
            yield Round(series[some], starts[some], lengths[some], opens[some])


def _by_time(state: SeasonalState, slots: Indices, firsts: Indices, times: Floats, block: float) -> Indices:
    """Finds the points that reach a later block than any before. A leap, ahead or back, counts as one block."""
    ticks = np.floor(times * (1 / block))
    moves = np.diff(ticks, prepend=0)
    moves[firsts] = np.nan_to_num(ticks[firsts] - np.floor(state.watch.time[slots] * (1 / block)))
    at = np.union1d(np.flatnonzero(moves), firsts)
    owner, steps = np.searchsorted(firsts, at, "right") - 1, np.sign(moves[at]).astype(np.int64)
    heads = np.searchsorted(at, firsts)
    reached = steps.cumsum()
    reached -= (reached[heads] - steps[heads] + state.past.behind[slots])[owner]
    furthest = np.maximum.accumulate(reached.clip(min=0) + (owner << 40)) - (owner << 40)
    before = np.roll(furthest, 1)
    before[heads] = 0
    state.past.behind[slots] = (furthest - reached)[np.append(heads[1:], len(at)) - 1]
    return np.asarray(at[furthest > before])


def _by_age(seen: Indices, firsts: Indices, counts: Indices) -> Indices:
    """Finds the points at which a series' number of samples ends a block."""
    first = np.searchsorted(_YOUNG_ENDS, seen)
    many = np.searchsorted(_YOUNG_ENDS, seen + counts) - first
    which = np.arange(many.sum()) + np.repeat(first - many.cumsum() + many, many)
    return np.asarray(_YOUNG_ENDS[which] + np.repeat(firsts - seen, many))
