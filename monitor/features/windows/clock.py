"""Follows the time of one file or pipe by majority vote, so that no minority of its records can move it.

The times are smoothed by a centred running median, which leaves a sorted log as it is and removes scattered wrong
times. The clock is the running maximum of that. A burst of wrong times survives the median as a jump, so the records
after a jump vote on it:

- A jump forward is refused if, at any point, more of them have gone on from the old time than from the new.
- A jump back is a step of the clock if the log is about as busy after it as it is once it has made up the time. A
  host that sends old records all at once is not.

The result for a record depends only on the records around it, and not on how the input was cut.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monitor.core.arrays import Flags, Floats
from monitor.core.time import DAY

FAR = 120.0  # seconds: a time that is further than this from the clock is taken to be wrong, and not merely unsorted
SIDE = 7  # records on each side of the median
VOTERS = 2 * SIDE + 1
_AS_BUSY = 0.7
_FEW_VOTES = 100
_OUTLIER = 20  # times the median distance from the median


class Rules(NamedTuple):
    """What is known beside the times themselves."""

    jump: float  # a rise of more seconds than this is put to the vote
    lookahead: int  # how many records vote
    final: bool  # no more votes are waited for
    ceiling: float  # no jump may land later than this
    is_present: Callable[[float], bool]  # the wall clock bears that time out
    drops: list[float]  # the sizes of the last large steps back from one record to the next
    longest_gap: float  # that the clock has jumped so far


class Course(NamedTuple):
    """How the clock went, for as many of the records as could be decided."""

    clocks: Floats
    steps_back: bool  # the next record begins an earlier time


def smoothed(recent: list[float], times: Floats, *, final: bool) -> Floats:
    """Returns the median around each time. Unless it is `final`, the last few times have none yet."""
    if not recent and len(times) < VOTERS and not final:
        return times[:0]
    before = recent or [_earliest_plausible(times[:VOTERS])]
    padded = np.concatenate([before[:1] * (SIDE - len(before)), before, times, times[-1:].repeat(SIDE * final)])
    if len(padded) < VOTERS or (padded[1:] >= padded[:-1]).all():
        return padded[SIDE:-SIDE]
    return np.sort(sliding_window_view(padded, VOTERS), axis=1)[:, SIDE]


def _earliest_plausible(times: Floats) -> float:
    """Finds the time that a log begins at, which a first line from 1970 must not decide."""
    middle = np.sort(times)[len(times) // 2]
    return float(times[times >= middle - max(FAR, _OUTLIER * float(np.median(abs(times - middle))))].min())


def follow(clock: float, previous: float, smooth: Floats, rules: Rules) -> Course:
    """Moves a clock along the smoothed times after `previous`. It stops at a step back, or for more votes."""
    start, believed, done = clock, smooth.copy(), 0
    for index in _doubtful(clock, previous, smooth, rules):
        while done <= index < len(smooth):
            clock, done = max(clock, float(believed[done:index].max(initial=-math.inf))), index
            # A long run at the very start is a log of its own, even if an older one follows it.
            voters = rules.lookahead if clock > -math.inf else _FEW_VOTES
            votes = smooth[index : index + voters]
            complete, ends = rules.final or len(votes) == voters, rules.final and len(votes) < voters
            if votes[0] > clock + rules.jump:
                outvoted = _is_outvoted(clock, votes, rules.jump, ends)
                refused = outvoted or votes[0] > rules.ceiling or _is_stray_end(start, believed[:index], votes, rules)
                run = votes[: _count_leading(votes >= votes[0] - rules.jump) * refused]
                undecided = not refused or (outvoted and np.ptp(run) > FAR)
            elif votes[0] < clock - FAR and not rules.is_present(clock):
                if complete and _is_step_back(clock, votes, ends):
                    return Course(_running_maximum(start, believed[:index]), True)
                run, undecided = votes[: _count_leading(votes < clock - FAR)], True
            else:
                break
            if undecided and not complete:
                return Course(_running_maximum(start, believed[:index]), False)
            if not len(run):
                break
            # The whole run is refused, and the record after it may be another jump.
            index += len(run)
            believed[done:index] = _instead_of(run, clock, votes[len(run) :])
    return Course(_running_maximum(start, believed), False)


def _count_leading(flags: Flags) -> int:
    return int(np.append(flags, False).argmin())


def _instead_of(run: Floats, clock: float, after: Floats) -> Floats | float:
    """Returns what the clock does during a run of refused times.

    Mostly it stands still. But if the log goes on from a later time, the clock was merely wrong for a while, and the
    run fills the gap at its own pace.
    """
    if clock == -math.inf:
        return float(after[0]) if len(after) else clock
    after = after[after >= clock - FAR][:_FEW_VOTES]
    if np.ptp(run) <= FAR or not len(after):
        return clock
    return np.asarray(np.minimum(clock + run - run.min(), after.min()))


def _doubtful(clock: float, previous: float, smooth: Floats, rules: Rules) -> list[int]:
    """Finds the jumps that need a vote. In a sorted log those are only the last ones, however sparse it is."""
    change = np.diff(smooth, prepend=min(clock, previous))
    rises = change > rules.jump
    if rises.any():
        contested = np.minimum.accumulate(smooth[::-1])[::-1] < smooth - rules.jump
        contested[-_FEW_VOTES if rules.final else 1 - rules.lookahead :] = True
        rises &= contested | (smooth > rules.ceiling)
    return np.flatnonzero(rises | (change < -FAR)).tolist()


def _is_outvoted(clock: float, votes: Floats, jump: float, ends: bool) -> bool:
    """Counts the votes on a jump forward to the first of them. Those far behind the clock abstain."""
    sides = np.where(votes >= votes[0] - jump, 1, -1) * (votes >= clock - FAR)
    return bool(sides.cumsum().min() < 0 or (ends and sides[-VOTERS:].max() < 0))


def _is_stray_end(start: float, before: Floats, votes: Floats, rules: Rules) -> bool:
    """Doubts a jump among the very last records, where too few follow to outvote it.

    It is refused if the log has come back from just such a jump before, or has never paused for nearly so long.
    """
    if not rules.final or len(votes) > _FEW_VOTES or rules.is_present(votes[0]):
        return False
    clocks = np.append(start, _running_maximum(start, before))
    if not FAR < (rise := votes[0] - clocks[-1]) < math.inf:
        return False
    longest = max(rules.longest_gap, longest_gap(clocks))
    return any(abs(rise - drop) <= FAR for drop in rules.drops) or bool(
        len(votes) <= SIDE and rise > max(DAY, 10 * longest)
    )


def longest_gap(clocks: Floats) -> float:
    """Returns the largest rise between the readings of a clock."""
    return float(np.diff(clocks[clocks > -math.inf]).max(initial=0.0))


def _is_step_back(clock: float, votes: Floats, ends: bool) -> bool:
    """Counts the votes on a jump back: those that follow on from it, against those of as long a span past the clock."""
    level = float(np.median(votes[:VOTERS]))
    shuffled = np.count_nonzero(np.diff(votes[:_FEW_VOTES]) < -FAR) > 2
    if shuffled or (half := (clock - level) / 2) <= FAR / 2:
        return False
    behind = ((votes >= level - FAR) & (votes < level + half)).sum()
    onward = float(((votes >= clock) & (votes < clock + half)).sum())
    if ends and votes[-1] >= clock:  # The second span is cut short.
        onward *= max(1.0, half / max(votes[-1] - clock, 1.0))
    return bool(behind >= max(VOTERS, _AS_BUSY * onward))


def _running_maximum(start: float, values: Floats) -> Floats:
    return np.maximum.accumulate(values.clip(min=start))
