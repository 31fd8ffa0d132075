"""Makes one sample for each tumbling window of event time, or for each key in it.

A record counts in its own window while that is open. If it has closed, or lies far ahead, or the record has no time,
it counts in the window where the stream now stands.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.arrays import Flags, Floats
from monitor.core.distinct import distinct
from monitor.core.frames import copied, frame_of, kept
from monitor.core.records import KEY, TIME, Rejected, Samples
from monitor.features.projection import Projection, rejected_as, short_key
from monitor.features.samples import PARTIAL, SAMPLE
from monitor.features.state import WindowPlan, WindowsState
from monitor.features.windows.aggregates import NO_RECORDS, Aggregates
from monitor.features.windows.clock import FAR
from monitor.features.windows.empty import JOINS, WINDOW, EmptyWindowBudget
from monitor.features.windows.wall import Pacing
from monitor.features.windows.watermark import Timed, Watermark

_UNWATCHED_SHARE = 0.1
_PATIENCE = 75.0  # seconds: a writer that flushes once a minute is not silent
_NARROW = 10.0  # whoever asks for windows narrower than this wants silence to show as quickly


class _Closing(NamedTuple):
    """The samples that close, with a value for each."""

    windows: np.ndarray
    keys: pl.Series
    samples: np.ndarray  # its number in the aggregates
    joins: Flags | bool  # its key began somewhere inside the window


class Windows:
    def __init__(self, projection: Projection, plan: WindowPlan, *, keyed: bool) -> None:
        self.timed = plan.timed
        patience = _PATIENCE if plan.width >= _NARROW else 2 * plan.width
        self.pacing = Pacing(plan.wait, max(patience, plan.wait), max(plan.wait, 1.0), min(plan.width / 4, 1.0))
        self.aggregates = Aggregates(projection)
        self._width = plan.width
        self._keyed = keyed
        self._empty = EmptyWindowBudget(plan.width)
        self._open = pl.DataFrame(schema={WINDOW: pl.Int64, KEY: pl.String, SAMPLE: pl.Int64})  # only if keyed
        self._closed = -math.inf  # every window before this one
        self._began = math.inf

    def watch_from(self, time: float) -> None:
        """Notes that the stream was watched from then on, so that windows before its first record are empty ones."""
        self._began = time
        self._empty.state.following, self._empty.state.credit = math.floor(time / self._width), self._empty.most

    def start_again(self) -> None:
        """Forgets which windows have closed, once all of them have."""
        self._closed, self._began, self._empty.state.following = -math.inf, math.inf, None

    def place(self, timed: Timed) -> tuple[pl.DataFrame, int, list[Rejected]]:
        """Gives each record its window, ready for `add`. It also says how many were late or far ahead."""
        times, late = timed.times, 0
        windows = np.floor(times / self._width)
        own = (windows >= np.floor(timed.watermarks / self._width)) & (times <= timed.positions + FAR)
        if not own.all():
            late = int(np.count_nonzero(~own & ~np.isnan(times)))
            times = np.where(own, times, timed.positions)
            windows = np.floor(times / self._width)
        self._began = min(self._began, float(times.min()))
        return timed.frame.hstack([pl.Series(WINDOW, windows.astype(np.int64))]), late, []

    def due(self, watermark: Watermark) -> bool:
        """Tells whether a window may close."""
        return watermark.state.time > -math.inf and math.floor(watermark.state.time / self._width) > self._closed

    def add(self, frame: pl.DataFrame, watermark: Watermark) -> tuple[list[Samples], list[Rejected]]:
        """Counts placed records in their windows, and refuses those of keys past the limit."""
        if not self._keyed:
            self.aggregates.add(frame.hstack([frame[WINDOW].alias(SAMPLE)]))
            return [], []
        keys = frame.select(short_key().fill_null("")).to_series()
        heads, pair = distinct(frame[WINDOW].to_numpy(), keys.hash().to_numpy())
        pairs = frame_of([frame[WINDOW][heads], keys[heads]])
        rank = pl.int_range(pl.len()).over(WINDOW)
        known = self._open.drop(SAMPLE).vstack(pairs).unique(maintain_order=True).filter(rank < limits.KEYS)
        self._open = known.with_columns(copied(pl.col(KEY)), (pl.col(WINDOW) * limits.KEYS + rank).alias(SAMPLE))
        samples = pairs.join(self._open, on=[WINDOW, KEY], how="left", maintain_order="left")[SAMPLE][pair]
        frame, crowded = frame.hstack([samples]), samples.is_null()
        self.aggregates.add(kept(frame, ~crowded))
        detail = f"Its window already has {limits.KEYS:,} keys. Choose a `key` with fewer values."
        return [], [rejected_as(kept(frame, crowded), "too_many_keys", detail)]

    def close(self, watermark: Watermark, *, live: bool = False, last: bool = False) -> list[Samples]:
        """Closes the windows below the watermark, or all of them if this is the `last` time."""
        state, budget = watermark.state, self._empty.state
        if last:
            full = self._open[WINDOW].to_numpy() if self._keyed else self.aggregates.samples
            if not len(full):
                return []
            end = int(full.max()) + 1
        else:
            end = math.floor(state.time / self._width)
        self._closed = end = max(end, budget.following or end)
        if last:  # in case more comes after all
            state.time = max(state.time, end * self._width)
            state.position = max(state.position, state.time)
        if live:
            budget.credit = self._empty.most
            if self._began == math.inf:
                self.watch_from(state.time)
        if not (closing := self._closing_keys(end) if self._keyed else self._closing(end)):
            return []
        starts = closing.windows * self._width
        spans = [(-math.inf, self._began), *state.unwatched, *([(state.newest, math.inf)] if last else [])]
        partial = self._share(starts, spans) > _UNWATCHED_SHARE
        state.unwatched = [span for span in state.unwatched if span[1] > end * self._width]
        times = pl.Series(TIME, starts if self.timed else [None] * len(starts), pl.Float64)
        columns = [pl.Series(SAMPLE, closing.samples), times, closing.keys, pl.Series(PARTIAL, partial | closing.joins)]
        return [self.aggregates.take(kept(frame_of(columns), (closing.samples != NO_RECORDS) | ~partial))]

    def snapshot(self) -> WindowsState:
        """Returns what the open windows hold."""
        empty = msgspec.structs.replace(self._empty.state)
        return WindowsState(aggregates=self.aggregates.snapshot(), empty=empty, open=self._open, began=self._began)

    def restore(self, state: WindowsState) -> None:
        """Goes on from a snapshot."""
        self.aggregates.restore(state.aggregates)
        self._empty = EmptyWindowBudget(self._width, msgspec.structs.replace(state.empty))
        self._open, self._began = state.open, state.began

    def _closing(self, end: int) -> _Closing | None:
        full = self.aggregates.samples
        full = full[full < end]
        if not len(windows := np.array(self._empty.windows(full.tolist(), [1] * len(full), end))):
            return None
        keys = pl.Series(KEY, [None] * len(windows), pl.String)
        return _Closing(windows, keys, np.where(np.isin(windows, full), windows, NO_RECORDS), False)

    def _closing_keys(self, end: int) -> _Closing | None:
        closes = self._open[WINDOW] < end
        closing, self._open = kept(self._open, closes), kept(self._open, ~closes)
        full, counts = np.unique(closing[WINDOW].to_numpy(), return_counts=True)
        if not (windows := self._empty.windows(full.tolist(), counts.tolist(), end)):
            return None
        rows = self._empty.keys(windows, closing).join(closing, on=[WINDOW, KEY], how="left", maintain_order="left")
        keys, samples = rows[KEY].set(rows[KEY] == "", None), rows[SAMPLE].fill_null(NO_RECORDS)
        return _Closing(rows[WINDOW].to_numpy(), keys, samples.to_numpy(), rows[JOINS].to_numpy())

    def _share(self, starts: Floats, spans: list[tuple[float, float]]) -> Floats:
        """Returns the share of each window that lies in the spans."""
        overlaps = [(starts + self._width).clip(*span) - starts.clip(*span) for span in spans]
        return np.asarray(np.sum(overlaps, axis=0) / self._width)
