"""Notices that a stream, or one of its keys, has stopped, and tells a key that was replaced from one that failed.

A key is missed when it has been silent for many of its own usual gaps while the other keys went on. If a new key of the
same family began at about that time, the old one was replaced, as pods are in a deploy. The whole stream can only be
timed on the wall clock.
"""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats
from monitor.core.keys import Array, ByKey, KeyTable
from monitor.incidents.state import AbsenceState

_LEAST_PATIENCE = 90.0  # seconds; input may come in batches, such as once a minute
_MISSED_SAMPLES = 10
_MISSED_WINDOWS = 3  # of a log, whose detector says whether so many empty ones are unusual
_LONGER = 1.5  # times the longest gap that has come twice
_REGULAR = 30  # a key that has spoken less often is not missed
_OVERLAP = 900.0  # seconds by which a new key may begin before the one that it replaces ends
_ARRIVALS = 10_000
_TRIM_EVERY = 8192  # samples
_SPEAKING, _MISSED, _REPLACED = range(3)


class Silence(NamedTuple):
    """A key that was missed at a sample, or that spoke again there."""

    sample: int
    key: str | None  # None is the whole stream
    since: float | None  # when it was last heard; None if it is back


class Absences(NamedTuple):
    """What a batch of samples showed."""

    silences: list[Silence]  # in the order of the samples
    replaced: Flags  # the empty windows of keys that were replaced
    waiting: Flags  # the empty windows of keys that may yet be


class AbsenceDetector:
    """Follows the keys of one stream."""

    def __init__(self, state: AbsenceState) -> None:
        self._state = state
        self._heard: float | None = None  # on the wall clock; it is not stored, since our own downtime is no silence
        unknown = np.array(np.nan)
        self._table = KeyTable(
            {
                **dict.fromkeys(("first", "last", "time"), unknown),
                "count": np.array(0),
                "gaps": np.zeros(2),
                "status": np.array(_SPEAKING, np.int8),
            }
        )
        if state.keys:
            self._table.restore(state.keys)

    def snapshot(self) -> AbsenceState:
        """Returns the state as it stands."""
        self._state.keys = self._table.snapshot()
        return self._state

    def hear(self, times: Floats) -> bool:
        """Notes that samples have come, and returns whether the whole stream was silent until now."""
        state, self._heard = self._state, None  # the next tick says when that was
        gaps = np.diff(times, prepend=times[0] if state.clock.last is None else state.clock.last)
        second, longest = np.sort(np.append(gaps, state.gaps))[-2:].tolist()
        was_silent, state.silent, state.gaps = state.silent, False, (longest, second)
        return was_silent

    def stopped(self, now: float, step: float, *, paused: bool) -> float | None:
        """Returns when the whole stream was last heard, if that has just become too long ago."""
        if self._heard is None or paused:
            self._heard = now
        patience = max(_LEAST_PATIENCE, _MISSED_SAMPLES * step, _LONGER * self._state.gaps[1])
        if self._state.silent or now - self._heard <= patience:
            return None
        self._state.silent = True
        return self._heard

    def call(self, keys: pl.Series | None, times: Floats, step: float, empty: Flags | None) -> Absences:
        """Goes through some samples. In a log, those that are `empty` are windows in which the key did not speak."""
        state, count = self._state, len(times)
        clock = state.clock.advance(times, 2 * step)
        found = Absences([], np.zeros(count, bool), np.zeros(count, bool))
        for end in range(_TRIM_EVERY - state.samples % _TRIM_EVERY, count + _TRIM_EVERY, _TRIM_EVERY):
            if keys is not None:
                rows = slice(max(end - _TRIM_EVERY, 0), end)
                self._call(keys[rows], times[rows], clock[rows], step, empty, rows, found)
                if end <= count:
                    self._table.trim(float(clock[end - 1]))
        state.samples += count
        return found

    def _call(
        self,
        keys: pl.Series,
        times: Floats,
        clock: Floats,
        step: float,
        empty: Flags | None,
        rows: slice,
        found: Absences,
    ) -> None:
        table, slots = self._table, self._table.slots(keys)
        spoke = np.arange(len(clock)) if empty is None else np.flatnonzero(~empty[rows])
        # A gap ends at each sample in which a key speaks, and one more is still open for every key.
        owner, ends, every = slots[spoke], spoke, np.arange(len(table.keys))
        last: Array = np.empty(0)
        since, count = last, last.astype(np.int64)
        if len(spoke):
            by_key = ByKey.of(owner)
            owner, ends = owner[by_key.order], spoke[by_key.order]
            table["first"][by_key.slots] = np.fmin(table["first"][by_key.slots], clock[ends[by_key.first]])
            last, since = by_key.previous(clock[ends], table["last"]), by_key.previous(times[ends], table["time"])
            count = by_key.total(np.ones(len(ends), np.int64), table["count"]) - 1
        arrivals = sorted(zip(ends[count == 1].tolist(), owner[count == 1].tolist(), strict=True))
        begins = np.append(np.where(np.diff(owner, prepend=-1) == 0, np.roll(ends, 1), -1), np.full(len(every), -1))
        np.maximum.at(begins, len(owner) + owner, ends)
        owner, ends = np.append(owner, every), np.append(ends, np.full(len(every), len(clock)))
        last, since = np.append(last, table["last"]), np.append(since, table["time"])
        count = np.append(count, table["count"])

        spacing = np.fmax((last - table["first"][owner]) / (count - 1).clip(min=1), step)
        patience = (
            np.maximum(_LEAST_PATIENCE, _MISSED_SAMPLES * spacing) if empty is None else _MISSED_WINDOWS * spacing
        )
        long = (clock[np.minimum(ends, len(clock) - 1)] > last + patience) & (count > 1)
        settled = (begins < 0) & (table["status"][owner] != _SPEAKING)
        if empty is not None:
            found.waiting[rows] = empty[rows] & (table["status"][slots] != _MISSED)
            found.replaced[rows] = empty[rows] & (table["status"][slots] == _REPLACED)

        turns = [(at, 0, slot) for at, slot in arrivals]
        for gap in np.flatnonzero((long & ~settled) | (settled & (ends < len(clock)))).tolist():
            slot, gaps = owner[gap], table["gaps"][owner[gap]]
            wait = patience[gap] if empty is not None else max(patience[gap], _LONGER * gaps[1])
            at = int(np.searchsorted(clock, last[gap] + wait, "right"))
            # In a file that holds one key after the other, time begins again with each.
            if not settled[gap] and at < ends[gap] and times[at] > since[gap] + wait / 2:
                turns.append((at, 1, gap))
            if ends[gap] < len(clock):
                turns.append((int(ends[gap]), 2, gap))
                gaps[:] = sorted([*gaps, clock[ends[gap]] - last[gap]], reverse=True)[:2]
        for at, turn, which in sorted(turns):
            slot = int(which if turn == 0 else owner[which])
            key, status = table.keys[slot], table["status"][slot]
            if turn == 0:
                self._arrive(key, float(table["first"][slot]), step)
                continue
            table["status"][slot] = (
                _SPEAKING if turn == 2 else _REPLACED if self._replaces(key, last[which]) else _MISSED
            )
            if empty is not None:
                later = at + np.flatnonzero((slots[at:] == slot) & empty[rows][at:])
                found.waiting[rows][later] = table["status"][slot] != _MISSED
                found.replaced[rows][later] = table["status"][slot] == _REPLACED
            elif turn == 2 and status == _MISSED:
                found.silences.append(Silence(rows.start + at, key, None))
            elif turn == 1 and table["status"][slot] == _MISSED and count[which] >= _REGULAR:
                found.silences.append(Silence(rows.start + at, key, float(since[which])))

    def _arrive(self, key: str, clock: float, step: float) -> None:
        if clock > _MISSED_WINDOWS * step:  # the keys that a stream begins with replace none
            self._state.arrivals.append((clock, _family(key)))
            del self._state.arrivals[:-_ARRIVALS]

    def _replaces(self, key: str, last: float) -> bool:
        """Whether a new key has taken the place of this one, which each can do only once."""
        arrivals, family = self._state.arrivals, _family(key)
        near = [each for each in arrivals if each[1] == family and each[0] >= last - _OVERLAP]
        if near:
            arrivals.remove(min(near, key=lambda each: abs(each[0] - last)))
        return bool(near)


def _family(key: str) -> str:
    """The word that a key begins with, such as `web` of `web-7f9c`. Addresses and hashes have none."""
    found = re.match(r"(?![0-9a-f]{8})[^\W\d_]*", key)
    return found[0] if found else ""
