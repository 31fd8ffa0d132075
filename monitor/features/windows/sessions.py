"""One sample for each value of a field, once it has been quiet for a while."""

import math

import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.arrays import State
from monitor.core.frames import copied
from monitor.core.records import KEY, TIME, Rejected, Samples
from monitor.features.projection import Projection, rejected_as, short_key
from monitor.features.samples import PARTIAL, SAMPLE
from monitor.features.windows.aggregates import Aggregates
from monitor.features.windows.watermark import Stretch, Watermark

UNDATED_IDLE = 100_000  # lines
_REFUSED = -1


class Sessions:
    def __init__(self, projection: Projection, idle: float, *, timed: bool) -> None:
        self.timed = timed
        idle = idle if timed else UNDATED_IDLE
        # Quiet is measured in steps, so that the open sessions are looked through only now and then.
        self._steps = min(max(int(idle / 2), 8), 64)
        self._step = idle / self._steps
        self.far = idle / 8
        self.patience = 0.0
        self.tally = Aggregates(projection, frugal=True)
        self._open = pl.DataFrame(schema={SAMPLE: pl.Int64, KEY: pl.String, TIME: pl.Float64})
        self._started = 0
        self._swept = -math.inf

    def place(self, stretch: Stretch) -> tuple[pl.DataFrame, list[Rejected]]:
        """The records that name a session, ready for `add`. A line counts from when it came, whatever its time."""
        frame = stretch.frame.with_columns(pl.Series(TIME, np.maximum(stretch.newest, stretch.clock)))
        if not frame[KEY].has_nulls():
            return frame, []
        nameless = frame.filter(pl.col(KEY).is_null())
        return frame.drop_nulls(KEY), [rejected_as(nameless, "no_session", "It lacks the field that `session` names.")]

    def due(self, clock: Watermark) -> bool:
        return bool(np.floor(clock.time / self._step) > self._swept)

    def add(self, frame: pl.DataFrame, clock: Watermark) -> tuple[list[Samples], list[Rejected]]:
        frame = frame.with_columns(short_key())
        samples: list[Samples] = []
        rejected: list[Rejected] = []
        steps = np.floor(frame[TIME].to_numpy() / self._step)
        start = 0
        while start < len(frame):
            end = len(frame)
            if len(self._open) + end - start > limits.SESSIONS:
                # Who finds room depends on who has left by then, so go no further than is sure to be the same.
                samples += self._take(min(frame[TIME][start], clock.horizon))
                same_step = np.append(steps[start:] == steps[start], False).argmin()
                end = start + max(int(same_step), limits.SESSIONS - len(self._open))
            rejected.append(self._enrol(frame[start:end]))
            start = end
        return samples, rejected

    def close(self, clock: Watermark, *, live: bool = False, last: bool = False) -> list[Samples]:
        self._swept = float(np.floor(clock.time / self._step))
        return self._take(math.inf if last else clock.time)

    def snapshot(self) -> State:
        return {"tally": self.tally.snapshot(), "open": self._open, "started": self._started}

    def restore(self, state: State) -> None:
        self.tally.restore(state["tally"])
        self._open, self._started = state["open"], state["started"]

    def _enrol(self, frame: pl.DataFrame) -> Rejected:
        going_on = self._open[KEY].is_in(frame[KEY].implode())
        known = self._open.filter(going_on)
        both = pl.concat([known, frame.select(KEY, TIME)], how="diagonal")

        # With each key's lines side by side, a session starts where the key changes or the time jumps.
        keys = both[KEY].hash().to_numpy()
        order = np.argsort(keys, kind="stable")
        keys, steps = keys[order], np.floor(both[TIME].to_numpy()[order] / self._step)
        starts = np.append(True, (keys[1:] != keys[:-1]) | (np.diff(steps) > self._steps)) | (order < len(known))
        new = np.sort(order[starts & (order >= len(known))])[: limits.SESSIONS - len(self._open)]
        ids = np.append(known[SAMPLE].to_numpy(), np.full(len(frame), _REFUSED))
        ids[new] = self._started + np.arange(len(new))
        self._started += len(new)
        ids[order] = ids[order[starts]][np.cumsum(starts) - 1]

        admitted = pl.col(SAMPLE) != _REFUSED
        groups = both.with_columns(pl.Series(SAMPLE, ids)).filter(admitted).group_by(SAMPLE, maintain_order=True)
        touched = groups.agg(pl.col(KEY).first(), pl.col(TIME).max()).with_columns(copied(pl.col(KEY)))
        self._open = self._open.filter(~going_on).vstack(touched).rechunk()
        frame = frame.with_columns(pl.Series(SAMPLE, ids[len(known) :]))
        self.tally.add(frame.filter(admitted))
        detail = f"{limits.SESSIONS:,} sessions are open already. Shorten `session_idle`."
        return rejected_as(frame.filter(~admitted), "too_many_sessions", detail)

    def _take(self, time: float) -> list[Samples]:
        over = np.floor(time / self._step) - np.floor(self._open[TIME].to_numpy() / self._step) > self._steps
        if not over.any():
            return []
        closing = self._open.filter(over).sort(TIME, SAMPLE)
        self._open = self._open.filter(~over).with_columns(copied(pl.col(KEY)))
        return [self.tally.take(closing.with_columns(pl.when(self.timed).then(TIME), pl.lit(False).alias(PARTIAL)))]
