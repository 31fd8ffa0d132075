"""Cuts each series' points into blocks, within which its forecast and its tail stand still.

A block is an hour of the series' own time, and less while it is young. Its ends depend on that series' points alone,
so results do not depend on how the input was cut or on the order of the keys. The first blocks of all series are scored
together as one matrix, then the second ones, and so on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monitor.core.arrays import Flags, Floats, Indices, Singles, known
from monitor.detectors.seasonal.state import RECENT, SeasonalState

_CELLS = 60_000  # in one matrix, so that it stays in the processor's cache
_SERIES = 1_500  # closing a block takes several kilobytes for each
# A block also ends after so many samples, so that a new series soon has a level and a tail.
_YOUNG_ENDS = np.append(np.arange(3, 24, 3), (24 * 1.125 ** np.arange(64)).astype(int))
# A log gains series of slices and messages all the time, and each end costs a turn. Chance bounds their tails already.
_YOUNG_ENDS_OF_PARTS = 4 << np.arange(13)


@dataclass(frozen=True, slots=True)
class Sorted:
    """A batch's points, with each series' together and in their order."""

    slots: Indices  # (series,) rows of the state
    counts: Indices
    kinds: Indices
    factors: Singles
    directions: Singles
    whole: Flags  # as `Feature` says
    times: Floats  # (points,) local seconds
    values: Floats
    totals: Floats | None
    held: Flags | None  # nothing is to be learnt from the point


class Round(NamedTuple):
    """One run of points for each of some series, all of one family. No run crosses the end of a block."""

    series: Indices  # places among the batch's series
    starts: Indices  # among the sorted points
    lengths: Indices


class Turn(NamedTuple):
    """The next run of every series that has one. The blocks that end before those runs are closed first."""

    closings: list[tuple[Indices, Indices]]  # some series, and the point that begins the new block of each
    rounds: list[Round]


def turns(state: SeasonalState, points: Sorted, families: Indices, block: float) -> Iterator[Turn]:
    """Yields the runs in the order in which to score them."""
    firsts, seen = points.counts.cumsum() - points.counts, state.watch.samples[points.slots]
    opens = np.zeros(len(points.times), np.bool_)
    opens[_by_time(state, points.slots, firsts, points.times, block)] = True
    for ends, own in (_YOUNG_ENDS, points.whole), (_YOUNG_ENDS_OF_PARTS, ~points.whole):
        opens[_by_age(ends, seen[own], firsts[own], points.counts[own])] = True
    begins = opens.copy()
    begins[firsts] = True
    starts = np.flatnonzero(begins)
    lengths, series = np.diff(starts, append=len(begins)), np.searchsorted(firsts, starts, "right") - 1
    turn = np.arange(len(starts)) - np.searchsorted(starts, firsts)[series]
    # Runs of about the same length go together, so that little of a matrix is padding.
    group = families[series] * 64 + np.log2(lengths // 64 + 1).astype(np.intp)
    for runs in _split(np.argsort(turn << 16 | group, kind="stable"), turn):
        closings = [(series[some], starts[some]) for some in _pieces(runs[opens[starts[runs]]], _SERIES)]
        rounds = [
            Round(series[some], starts[some], lengths[some])
            for alike in _split(runs, group)
            for some in _pieces(alike, min(max(_CELLS // (int(lengths[alike].max()) + RECENT), 1), _SERIES))
        ]
        yield Turn(closings, rounds)


def _split(runs: Indices, by: Indices) -> list[Indices]:
    own = by[runs]
    return np.split(runs, np.flatnonzero(own[1:] != own[:-1]) + 1)


def _pieces(runs: Indices, most: int) -> list[Indices]:
    return [runs[at : at + most] for at in range(0, len(runs), most)]


def _by_time(state: SeasonalState, slots: Indices, firsts: Indices, times: Floats, block: float) -> Indices:
    """Finds the points that reach a later block than any before. A leap, ahead or back, counts as one block."""
    ticks = np.floor(times * (1 / block))
    moves = np.diff(ticks, prepend=0)
    moves[firsts] = known(ticks[firsts] - np.floor(state.watch.time[slots] * (1 / block)))
    moved = moves != 0
    moved[firsts] = True
    at = np.flatnonzero(moved)
    owner, steps = np.searchsorted(firsts, at, "right") - 1, np.sign(moves[at]).astype(np.int64)
    heads = np.searchsorted(at, firsts)
    reached = steps.cumsum()
    reached -= (reached[heads] - steps[heads] + state.past.behind[slots])[owner]
    furthest = np.maximum.accumulate(reached.clip(min=0) + (owner << 40)) - (owner << 40)
    before = np.roll(furthest, 1)
    before[heads] = 0
    state.past.behind[slots] = (furthest - reached)[np.append(heads[1:], len(at)) - 1]
    return np.asarray(at[furthest > before])


def _by_age(ends: Indices, seen: Indices, firsts: Indices, counts: Indices) -> Indices:
    """Finds the points at which a series' number of samples ends a block."""
    first = np.searchsorted(ends, seen)
    many = np.searchsorted(ends, seen + counts) - first
    which = np.arange(many.sum()) + np.repeat(first - many.cumsum() + many, many)
    return np.asarray(ends[which] + np.repeat(firsts - seen, many))
