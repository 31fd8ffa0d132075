"""One sample for each window of time, or for each key in it."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.core import codec, limits
from monitor.core.arrays import Floats, State
from monitor.core.distinct import distinct
from monitor.core.frames import copied, frame_of, kept
from monitor.core.records import KEY, TIME, Rejected, Samples
from monitor.features.projection import Projection, rejected_as, short_key
from monitor.features.samples import PARTIAL, SAMPLE
from monitor.features.windows.aggregates import NO_RECORDS, Aggregates
from monitor.features.windows.empty import WINDOW, EmptyWindowBudget
from monitor.features.windows.plan import LONGEST_WAIT, Plan
from monitor.features.windows.watermark import DAY, Stretch, Watermark

_UNWATCHED_SHARE = 0.1
_REMEDY = "Give lines oldest first (tac reverses a file), or set time: none."
_LATE = f"Its window had closed: lines with later times came before it. {_REMEDY}"
_AHEAD = f"Its time is far ahead of the lines around it. {_REMEDY}"


class _Called(NamedTuple):
    """For each sample that closes."""

    windows: np.ndarray
    keys: pl.Series
    samples: np.ndarray  # its number in the tally


class Windows:
    def __init__(self, projection: Projection, plan: Plan, *, keyed: bool) -> None:
        self.timed = plan.timed
        self.far = max(2 * plan.width, 2 * LONGEST_WAIT)
        # A writer that buffers looks silent, so the wall clock waits longer than lines do.
        self.patience = max(0.0, min(plan.width, LONGEST_WAIT) - plan.wait)
        self._plan = plan
        self._keyed = keyed
        self.tally = Aggregates(projection)
        most = min(max(round(DAY / plan.width), 100), 2000)
        self._roster = EmptyWindowBudget(most, most)
        self._open = pl.DataFrame(schema={WINDOW: pl.Int64, KEY: pl.String, SAMPLE: pl.Int64})  # only if keyed
        self._closed = -math.inf  # every window before this one
        self._began = math.inf

    def place(self, stretch: Stretch) -> tuple[pl.DataFrame, list[Rejected]]:
        """The records that are in time for their window, ready for `add`."""
        windows = np.floor(stretch.times / self._plan.width)
        late = windows < np.floor((stretch.clock - self._plan.wait) / self._plan.width)
        wrong = late | stretch.ahead
        frame, times, rejected = stretch.frame.hstack([pl.Series(WINDOW, windows.astype(np.int64))]), stretch.times, []
        if wrong.any():
            rejected = [
                rejected_as(kept(frame, late), "late", _LATE),
                rejected_as(kept(frame, wrong & ~late), "time_ahead", _AHEAD),
            ]
            frame, times = kept(frame, ~wrong), times[~wrong]
        self._began = min(self._began, float(times.min(initial=math.inf)))
        return frame, rejected

    def due(self, clock: Watermark) -> bool:
        return clock.time > -math.inf and self._first_open(clock.time) > self._closed

    def add(self, frame: pl.DataFrame, clock: Watermark) -> tuple[list[Samples], list[Rejected]]:
        if not self._keyed:
            self.tally.add(frame.hstack([frame[WINDOW].alias(SAMPLE)]))
            return [], []
        keys = frame.select(short_key().fill_null("")).to_series()
        heads, pair = distinct(frame[WINDOW].to_numpy(), keys.hash().to_numpy())
        pairs = frame_of([frame[WINDOW][heads], keys[heads]])
        rank = pl.int_range(pl.len()).over(WINDOW)
        known = self._open.drop(SAMPLE).vstack(pairs).unique(maintain_order=True).filter(rank < limits.KEYS)
        self._open = known.with_columns(copied(pl.col(KEY)), (pl.col(WINDOW) * limits.KEYS + rank).alias(SAMPLE))
        samples = pairs.join(self._open, on=[WINDOW, KEY], how="left", maintain_order="left")[SAMPLE][pair]
        frame, crowded = frame.hstack([samples]), samples.is_null()
        self.tally.add(kept(frame, ~crowded))
        detail = f"Its window already has {limits.KEYS:,} keys. Choose a `key` with fewer values."
        return [], [rejected_as(kept(frame, crowded), "too_many_keys", detail)]

    def close(self, clock: Watermark, *, live: bool = False, last: bool = False) -> list[Samples]:
        if last and clock.newest == -math.inf:
            return []
        end = math.floor(clock.newest / self._plan.width) + 1 if last else self._first_open(clock.time)
        self._closed = end = max(end, self._roster.following or end)
        if last:
            clock.time = max(clock.time, end * self._plan.width + self._plan.wait)  # in case more comes after all
        if live:
            self._roster.credit = self._roster.most
        if not (called := self._call_keys(end) if self._keyed else self._call(end)):
            return []
        windows, keys, samples = called
        starts = windows * self._plan.width
        partial = self._unwatched(starts, clock, last) > _UNWATCHED_SHARE
        clock.unwatched = [span for span in clock.unwatched if span[1] > end * self._plan.width]
        times = pl.Series(TIME, starts, pl.Float64) if self.timed else pl.Series(TIME, [None] * len(starts), pl.Float64)
        rows = frame_of([pl.Series(SAMPLE, samples), times, keys, pl.Series(PARTIAL, partial)])
        return [self.tally.take(kept(rows, (samples != NO_RECORDS) | ~partial))]

    def _call(self, end: int) -> _Called | None:
        full = self.tally.samples
        full = full[full < end]
        if not len(windows := np.array(self._roster.windows(full.tolist(), [1] * len(full), end))):
            return None
        keys = pl.Series(KEY, [None] * len(windows), pl.String)
        return _Called(windows, keys, np.where(np.isin(windows, full), windows, NO_RECORDS))

    def _call_keys(self, end: int) -> _Called | None:
        closes = self._open[WINDOW] < end
        closing, self._open = kept(self._open, closes), kept(self._open, ~closes)
        full, counts = np.unique(closing[WINDOW].to_numpy(), return_counts=True)
        if not (windows := self._roster.windows(full.tolist(), counts.tolist(), end)):
            return None
        rows = self._roster.call(windows, closing).join(closing, on=[WINDOW, KEY], how="left", maintain_order="left")
        keys = rows[KEY].set(rows[KEY] == "", None)
        return _Called(rows[WINDOW].to_numpy(), keys, rows[SAMPLE].fill_null(NO_RECORDS).to_numpy())

    def snapshot(self) -> State:
        return {"tally": self.tally.snapshot(), "roster": self._roster, "open": self._open, "began": self._began}

    def restore(self, state: State) -> None:
        self.tally.restore(state["tally"])
        self._roster, self._open, self._began = (
            codec.typed(state["roster"], EmptyWindowBudget),
            state["open"],
            state["began"],
        )

    def _first_open(self, time: float) -> int:
        return math.floor((time - self._plan.wait) / self._plan.width)

    def _unwatched(self, starts: Floats, clock: Watermark, last: bool) -> Floats:
        """The share of each window."""
        spans = [(-math.inf, self._began), *clock.unwatched, *([(clock.newest, math.inf)] if last else [])]
        overlaps = [(starts + self._plan.width).clip(*span) - starts.clip(*span) for span in spans]
        return np.asarray(np.sum(overlaps, axis=0) / self._plan.width)
