"""Makes one sample for each value of a field, once it has been quiet for a while: session windows.

A record counts from where the stream stood when it came, whatever its own time, so none is ever late.
"""

import math

import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.frames import copied
from monitor.core.records import KEY, TIME, Rejected, Samples
from monitor.features.projection import Projection, rejected_as, short_key
from monitor.features.samples import PARTIAL, SAMPLE
from monitor.features.state import SessionsState
from monitor.features.windows.aggregates import Aggregates
from monitor.features.windows.wall import Pacing
from monitor.features.windows.watermark import Timed, Watermark

UNDATED_IDLE = 100_000  # lines
_REFUSED = -1
_NAMELESS = "It lacks the field that `session` names."


class Sessions:
    def __init__(self, projection: Projection, idle: float, *, timed: bool) -> None:
        self.timed = timed
        idle = idle if timed else UNDATED_IDLE
        # Quiet is measured in steps, so that the open sessions are looked through only now and then.
        self._steps = min(max(int(idle / 2), 8), 64)
        self._step = idle / self._steps
        self.pacing = Pacing(0.0, min(max(idle / 16, 2.0), 75.0), max(idle / 8, 1.0), min(idle / 8, 1.0))
        self.aggregates = Aggregates(projection, frugal=True)
        self._open = pl.DataFrame(schema={SAMPLE: pl.Int64, KEY: pl.String, TIME: pl.Float64})
        self._started = 0
        self._swept = -math.inf

    def start_again(self) -> None:
        """Forgets how far time had got, once all sessions have closed."""
        self._swept = -math.inf

    def place(self, timed: Timed) -> tuple[pl.DataFrame, int, list[Rejected]]:
        """Returns the records that name a session, ready for `add`, and refuses the others."""
        frame = timed.frame.with_columns(pl.Series(TIME, timed.positions))
        if not frame[KEY].has_nulls():
            return frame, 0, []
        nameless = rejected_as(frame.filter(pl.col(KEY).is_null()), "no_session", _NAMELESS)
        return frame.drop_nulls(KEY), 0, [nameless]

    def due(self, watermark: Watermark) -> bool:
        """Tells whether it is time to look for quiet sessions."""
        return bool(np.floor(watermark.state.time / self._step) > self._swept)

    def add(self, frame: pl.DataFrame, watermark: Watermark) -> tuple[list[Samples], list[Rejected]]:
        """Counts placed records in their sessions. Near the limit it first closes those that are over."""
        frame = frame.with_columns(short_key())
        samples: list[Samples] = []
        rejected: list[Rejected] = []
        steps = np.floor(frame[TIME].to_numpy() / self._step)
        start = 0
        while start < len(frame):
            end = len(frame)
            if len(self._open) + end - start > limits.SESSIONS:
                # Who finds room depends on who has left by then, so go no further than is sure to be the same.
                samples += self._take(min(frame[TIME][start], watermark.horizon))
                same_step = np.append(steps[start:] == steps[start], False).argmin()
                end = start + max(int(same_step), limits.SESSIONS - len(self._open))
            rejected.append(self._enrol(frame[start:end]))
            start = end
        return samples, rejected

    def close(self, watermark: Watermark, *, live: bool = False, last: bool = False) -> list[Samples]:
        """Closes the sessions that have been quiet for long enough, or all of them if this is the `last` time."""
        self._swept = float(np.floor(watermark.state.time / self._step))
        return self._take(math.inf if last else watermark.state.time)

    def snapshot(self) -> SessionsState:
        """Returns what the open sessions hold."""
        return SessionsState(aggregates=self.aggregates.snapshot(), open=self._open, started=self._started)

    def restore(self, state: SessionsState) -> None:
        """Goes on from a snapshot."""
        self.aggregates.restore(state.aggregates)
        self._open, self._started = state.open, state.started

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
        self.aggregates.add(frame.filter(admitted))
        detail = f"{limits.SESSIONS:,} sessions are open already. Shorten `session_idle`."
        return rejected_as(frame.filter(~admitted), "too_many_sessions", detail)

    def _take(self, time: float) -> list[Samples]:
        over = np.floor(time / self._step) - np.floor(self._open[TIME].to_numpy() / self._step) > self._steps
        if not over.any():
            return []
        closing = self._open.filter(over).sort(TIME, SAMPLE)
        self._open = self._open.filter(~over).with_columns(copied(pl.col(KEY)))
        return [
            self.aggregates.take(closing.with_columns(pl.when(self.timed).then(TIME), pl.lit(False).alias(PARTIAL)))
        ]
