"""Decides which of a log's slices or templates have series, in bounded memory.

Every value that comes is counted. At the start of each block the commonest are chosen to be watched, and those that
have long been gone are forgotten. A value that has come all along is steady, and only then does it matter if it stops.
Even so, it is no fault if a new value of its group, such as a new pod or a new wording, takes over at about its rate.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.distinct import distinct, grouped, places
from monitor.core.time import DAY, HOUR
from monitor.features.lists import ranks
from monitor.features.series.blocks import Block

_NEVER = np.iinfo(np.int64).max
# Windows are given by their numbers in the stream.
_ENTRY = np.dtype(
    [
        ("id", np.uint64),
        ("group", np.uint32),  # one value can replace another of its group
        ("born", np.int64),  # its first window
        ("born_time", np.float64),
        ("last", np.int64),  # its last window
        ("last_time", np.float64),
        ("windows", np.int64),  # how many it has had lines in
        ("lines", np.int64),
        ("runs", np.int64),  # how many times it has come back after a window with none
        ("longest_gap", np.int64),  # from one of its windows to the next
        ("rate", np.float64),  # its usual lines in a window
        ("rated_lines", np.int64),  # its lines, and the window, when `rate` was last moved
        ("rated_at", np.int64),
        ("watched_from", np.int64),
        ("steady", np.bool_),
        ("may_replace", np.bool_),  # it is new, and has not yet replaced another
    ]
)
SETTLING = 8  # windows. What comes in a stream's first ones is not new, but was there before.
_YOUTH = 6 * HOUR  # for so long a value is new, and after it the value may be steady
_GONE = 3 * DAY
_LEAST_WINDOWS = 6  # with lines, to be steady
_BURSTS = (
    0.2  # of a value's windows. If more of them follow an empty one, and yet have several lines, it comes in bursts.
)
_SAME_RATE = 3.0  # rates within this factor are about the same
_RARE = 8.0  # lines in a window
_RATE_MEMORY = 48  # windows


class Limits(NamedTuple):
    least_lines: int  # that a value must have had, to be watched
    watched_in_group: int
    watched: int
    counted: int


class Watchlist:
    def __init__(self, limits: Limits, stored: pl.DataFrame | None) -> None:
        self._limits = limits
        self.entries = np.zeros(0 if stored is None else len(stored), _ENTRY)  # in the order of their ids
        for column in [] if stored is None else stored.get_columns():
            self.entries[column.name] = column.to_numpy()

    def snapshot(self) -> pl.DataFrame:
        """Returns a copy of the entries."""
        return pl.DataFrame({name: self.entries[name].copy() for name in _ENTRY.names or ()})

    def find(self, ids: np.ndarray) -> Indices:
        """Returns the entry of each id, or -1."""
        return places(ids, self.entries["id"])

    def reviewed_lines(self, ids: np.ndarray) -> np.ndarray:
        """Returns how many lines each of these values had had before the present block."""
        return np.asarray(np.append(self.entries["rated_lines"], 0)[self.find(ids)])

    def count(
        self, block: Block, window: Indices, ids: np.ndarray, groups: np.ndarray, lines: np.ndarray, urgent: Flags
    ) -> Indices:
        """Counts the lines of some values, given in the order of their windows, and returns the entry of each.

        A new value that is `urgent` is watched at once, while there is room.
        """
        if len(new := np.flatnonzero((at := self.find(ids)) < 0)):
            new = new[distinct(ids[new])[0]]
            fresh = np.zeros(len(new), _ENTRY)
            fresh["id"], fresh["group"], fresh["born_time"] = ids[new], groups[new], block.times[window[new]]
            fresh["born"] = fresh["rated_at"] = born = block.first + window[new]
            fresh["last"], fresh["last_time"], fresh["may_replace"] = born - 1, fresh["born_time"], born >= SETTLING
            room = 1.25 * self._limits.watched - np.count_nonzero(self.is_watched)
            fresh["watched_from"] = np.where(urgent[new] & (np.cumsum(urgent[new]) <= room), born, _NEVER)
            fresh = fresh[np.argsort(fresh["id"])]
            self.entries = np.insert(self.entries, np.searchsorted(self.entries["id"], fresh["id"]), fresh)
            at = self.find(ids)
        entries = self.entries
        entries["lines"] += np.bincount(at, lines, len(entries)).astype(np.int64)
        some = (lines != 0).nonzero()[0]
        some = some.take(grouped(at.take(some), len(entries)))
        seen, numbers = at[some], block.first + window[some]
        gaps = numbers - np.where(np.diff(seen, prepend=-1), entries["last"][seen], np.roll(numbers, 1))
        entries["windows"] += np.bincount(seen[gaps > 0], minlength=len(entries))
        entries["runs"] += np.bincount(seen[gaps > 1], minlength=len(entries))
        np.maximum.at(entries["longest_gap"], seen[gaps > 1], gaps[gaps > 1])
        entries["last"][seen], entries["last_time"][seen] = numbers, block.times[window[some]]  # the last one stays
        return at

    def table(self, block: Block, chosen: Indices, window: Indices, at: Indices, amounts: np.ndarray | None) -> Floats:
        """Adds up the amounts of the entries `at`, in a table of the block's windows by the `chosen` entries."""
        columns = np.full(len(self.entries), len(chosen))
        columns[chosen] = np.arange(len(chosen))
        width = len(chosen) + 1
        sums = np.bincount(window * width + columns[at], amounts, len(block.times) * width)
        return sums.reshape(-1, width)[:, :-1].astype(np.float64, copy=False)

    @property
    def is_watched(self) -> Flags:
        """Whether each entry is watched, at least by the end of the block."""
        return self.entries["watched_from"] < _NEVER

    def replaced(self, block: Block, chosen: Indices, window: Indices, at: Indices, lines: np.ndarray) -> Flags:
        """Tells, for each window and `chosen` entry, whether its lines may be few because a new value has taken over.

        The last three arguments are the lines that were last counted.
        """
        entries = self.entries
        # A rare value is often low by chance. Without only those windows, it would be learnt as never being low.
        rate = entries["rate"][chosen]
        bound = np.where((rate > 0) & (rate < _RARE), _SAME_RATE * rate + _RARE, rate / 2)
        low: Flags = self.table(block, chosen, window, at, lines) < bound
        heirs = np.flatnonzero(entries["may_replace"] & (entries["lines"] > 1))
        if not len(heirs) or not low.any():
            return np.zeros_like(low)
        counts = self.table(block, heirs, window, at, lines)
        so_far = entries["lines"][heirs] - counts.sum(axis=0) + counts.cumsum(axis=0)
        when, heir = np.nonzero(so_far > 1)
        rates = so_far[when, heir] / (block.first + when + 1 - entries["born"][heirs[heir]])
        offers = np.sort(_keys(when, entries["group"][heirs[heir]], rates))
        when, which = np.nonzero(low)
        groups, usual = (entries[name][chosen][which] for name in ("group", "rate"))
        bounds = (_keys(when, groups, usual * factor) for factor in (1 / _SAME_RATE, _SAME_RATE))
        low[when, which] = np.subtract(*np.searchsorted(offers, list(bounds))) < 0
        return low

    def review(self, block: Block, wanted: Flags | bool = True) -> None:
        """Learns from the blocks before this one. Entries that are not `wanted` are counted, but not watched."""
        entries, now, time, limits = self.entries, block.first, block.times[0], self._limits
        age, absence = now - entries["born"], now - 1 - entries["last"]
        # The rate of a value that is gone stays as it was, to be compared with what may replace it.
        added, span = entries["lines"] - entries["rated_lines"], now - entries["rated_at"]
        moved = np.flatnonzero(added)
        weight = (span[moved] / np.minimum(age[moved], _RATE_MEMORY)).clip(max=1)
        entries["rate"][moved] += weight * (added[moved] / span[moved] - entries["rate"][moved])
        entries["rated_lines"], entries["rated_at"][moved] = entries["lines"], now

        old = time - entries["born_time"] >= _YOUTH
        alive = (time - entries["last_time"] < _GONE) & ~self._retired(age, absence)
        entries["may_replace"] &= ~old
        entries["steady"] |= (old | (2 * age > now)) & _has_come_all_along(entries, age, absence)

        watched = self.is_watched
        worth = (entries["windows"] + 1) * (1 + watched) / (1 + absence / np.maximum(age, 1) * 8)
        order = np.lexsort((-entries["lines"], -worth))
        order = order[alive[order]][: limits.counted]
        common = (entries["windows"] >= min(3, now)) & (entries["lines"] >= limits.least_lines)
        chosen = order[((watched | common) & wanted)[order]]
        chosen = chosen[ranks(distinct(entries["group"][chosen])[1]) < limits.watched_in_group]
        entries["watched_from"] = _NEVER
        entries["watched_from"][chosen[: limits.watched]] = 0
        if len(order) < len(entries):
            self.entries = entries[np.sort(order)]

    def _retired(self, age: np.ndarray, absence: np.ndarray) -> Flags:
        """Finds the steady values that are gone and have an heir. Each heir replaces one value, the nearest in rate."""
        entries, retired = self.entries, np.zeros(len(self.entries), np.bool_)
        heirs = np.flatnonzero(entries["may_replace"] & (entries["lines"] > 1))
        usual_gap = (age - absence) / np.maximum(entries["windows"], 1)
        for gone in np.flatnonzero(entries["steady"] & (absence >= 6 * usual_gap)) if len(heirs) else ():
            apart = np.abs(np.log(entries["lines"][heirs] / age[heirs] / entries["rate"][gone]))
            fit = (entries["group"][heirs] == entries["group"][gone]) & (apart < np.log(_SAME_RATE))
            if fit.any():
                retired[gone] = True
                entries["may_replace"][heirs[np.where(fit, apart, np.inf).argmin()]] = False
        return retired


def _has_come_all_along(entries: np.ndarray, age: np.ndarray, absence: np.ndarray) -> Flags:
    """Tells which values have never been gone for long, and do not come in bursts at odd times."""
    windows, longest = entries["windows"], np.maximum(entries["longest_gap"], absence + 1)
    in_bursts = (entries["lines"] > 2 * windows) & (entries["runs"] > _BURSTS * windows)
    by_timer = (windows >= 2 * _LEAST_WINDOWS) & (longest <= np.ceil(age / np.maximum(windows - 1, 1)))
    return np.asarray((windows >= _LEAST_WINDOWS) & (4 * (longest - 1) <= age) & (~in_bursts | by_timer))


def _keys(window: Indices, groups: np.ndarray, rates: Floats) -> np.ndarray:
    """Returns numbers that sort by window, then by group, and then by rate."""
    steps = (np.log2(rates) * 64).astype(np.int64).clip(-(1 << 14), 1 << 14) + (1 << 15)
    return np.asarray((window << 32 | groups) << 16 | steps)
