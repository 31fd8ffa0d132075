"""Records in, samples out: one for each record, window or session."""

import logging
from collections.abc import Container, Iterable, Mapping, Sequence

import msgspec
import numpy as np
import polars as pl

from monitor.config.settings import Settings, seconds
from monitor.core import codec
from monitor.core.arrays import State
from monitor.core.frames import stacked
from monitor.core.records import LABEL, NONE_REJECTED, TIME, Records, Rejected, Samples, Schema
from monitor.features.projection import Projection, is_grouped, rejected_as
from monitor.features.samples import LINES
from monitor.features.windows.aggregates import CLOSING, Aggregates
from monitor.features.windows.plan import FIRST_RECORDS, UNDATED_LINES, Plan, Unplanned, plan_windows
from monitor.features.windows.sessions import Sessions
from monitor.features.windows.watermark import Stretch, Watermark
from monitor.features.windows.windows import Windows

log = logging.getLogger(__name__)

_GATHERED_FRAMES = 200
_GATHERED_BYTES = 3 << 20
_BACKLOG_BYTES = 16 << 20  # between closings, which cost the same for few records as for many
_BACKLOG_COUNTS = 15_000  # a flood of new messages takes far more memory than its lines
_TRICKLE = 200  # records; more at once means that more are coming, or else a tick


class Sampler:
    def __init__(self, settings: Settings, schema: Schema, plan: State | None = None) -> None:
        self._settings = settings
        self._projection = Projection(settings, schema)
        self._grouped = is_grouped(settings, schema)
        self.plan: State | None = None if self._grouped else {}
        self.width: float | None = None
        self.pending = 0
        self._labelled = False
        self._unplanned = Unplanned()
        self._groups: Windows | Sessions | None = None
        self._clock = Watermark(0.0)
        self._ordinal = 0  # stands in for the time of undated lines
        # Small frames cost as much as large ones, so they gather for as long as that delays nothing.
        self._gathered: list[pl.DataFrame] = []
        self._gathered_bytes = self._backlog_bytes = 0.0
        self._size_at_close = 0
        self._samples: list[Samples] = []
        self._rejected: list[Rejected] = []
        self._nothing = self._no_samples().drop(LABEL)
        if self._grouped and plan:
            self._begin(codec.typed(plan, Plan))

    @property
    def reached(self) -> Mapping[str, float] | None:
        if not self._grouped or (self._groups and not self._groups.timed):
            return None
        if not self._groups:
            return self._unplanned.reached
        return {name: origin.clock for name, origin in self._clock.origins.items()}

    def extract(self, records: Records) -> tuple[Samples, Rejected]:
        self._labelled |= LABEL in records.frame
        if not self._grouped:
            if records.frame.is_empty():
                return self._nothing, NONE_REJECTED
            return self._labels_if_any(self._projection.each_alone(self._projection.pick(records.frame))), NONE_REJECTED
        frame = self._projection.pick(records.frame) if len(records.frame) else self._projection.nothing
        self.pending += len(frame)
        if self._groups:
            self._read(frame, records.origin, records.waiting)
        else:
            self._unplanned.add(frame, records.origin, records.waiting)
            if self.pending >= FIRST_RECORDS or (self.pending and self._settings.session):
                self._decide()
        return self._hand_over()

    def ended(self, origin: str) -> None:
        if not self._groups:
            self._unplanned.add(None, origin, ())
        elif self._groups.timed:
            self._settle_doubts([origin])
            self._place(self._clock.end(origin))

    def tick(self, now: float, waiting: Sequence[str] = ()) -> tuple[Samples, Rejected]:
        if not self._groups and self.pending and self._unplanned.is_overdue(now, self._settings.window):
            self._decide()
        self._settle_doubts(self._clock.origins)
        self._close()
        if self._groups and self._groups.timed:
            self._place(self._clock.tick(now, self._groups.patience, waiting))
            self._close(live=True)
        return self._hand_over()

    def finish(self) -> tuple[Samples, Rejected]:
        if not self._groups and self.pending:
            self._decide()
        self._settle_doubts(self._clock.origins)
        self._close_all()
        return self._hand_over()

    def redacted(self, samples: Samples) -> Samples:
        """With their example lines masked, so that they can be stored."""
        return self._projection.redacted(samples)

    def snapshot(self) -> State:
        if not self._grouped:
            return {}
        self._add_gathered()
        self._unplanned.redact(self._projection.redacted)
        for origin in self._clock.origins.values():
            origin.held, origin.doubted = (
                None if lines is None else self._projection.redacted(lines) for lines in (origin.held, origin.doubted)
            )
        return {
            "plan": self.plan,
            "unplanned": self._unplanned,
            "clock": self._clock,
            "groups": self._groups and self._groups.snapshot(),
            "counts": (self.pending, self._ordinal, self._labelled),
            "undelivered": ([self.redacted(part) for part in self._samples], self._rejected),
        }

    def restore(self, state: State) -> None:
        if not self._grouped:
            return
        if state["plan"]:
            self._begin(codec.typed(state["plan"], Plan)).restore(state["groups"])
            self._clock = codec.typed(state["clock"], Watermark)
            self._clock.ceiling = np.inf  # We may have been stopped for any length of time.
        self._unplanned = codec.typed(state["unplanned"], Unplanned)
        self.pending, self._ordinal, self._labelled = state["counts"]
        self._samples, self._rejected = state["undelivered"]

    def _no_samples(self) -> Samples:
        if not self._grouped:
            return self._projection.each_alone(self._projection.nothing)
        return Aggregates(self._projection).take(pl.DataFrame(schema=CLOSING))

    def _decide(self) -> None:
        unplanned, self._unplanned = self._unplanned, Unplanned()
        window = self._settings.window
        if self._settings.session:
            plan = Plan(seconds(self._settings.session_idle), 0, timed=unplanned.times().null_count() < self.pending)
        else:
            plan = plan_windows(window, unplanned.times())
            if not plan.timed and window != "auto":
                log.warning(
                    f"window is {window}, but the records have no time, so a window is {UNDATED_LINES} of them. "
                    "Name their time with the setting `time`."
                )
        self._begin(plan)
        for frame, origin, waiting in unplanned.pieces:
            if frame is None:
                self.ended(origin)
            else:
                self._read(frame, origin, waiting)

    def _begin(self, plan: Plan) -> Windows | Sessions:
        self.plan = msgspec.structs.asdict(plan)
        if self._settings.session:
            self._groups = Sessions(self._projection, seconds(self._settings.session_idle), timed=plan.timed)
        else:
            self._groups = Windows(self._projection, plan, keyed=bool(self._settings.key))
            self.width = plan.width if plan.timed else None
        self._clock = Watermark(self._groups.far)
        return self._groups

    def _read(self, frame: pl.DataFrame, origin: str, waiting: tuple[str, ...]) -> None:
        assert self._groups
        if not self._groups.timed:
            first = max(self._ordinal, self._clock.time)
            self._ordinal = int(first) + len(frame)
            frame = frame.with_columns(pl.Series(TIME, np.arange(first, self._ordinal, dtype=np.float64)))
            origin, waiting = "", ()
        elif frame.get_column(TIME).has_nulls():
            detail = "It has no time, unlike the records that this stream began with."
            self._rejected.append(rejected_as(frame.filter(pl.col(TIME).is_null()), "no_time", detail))
            frame = frame.drop_nulls(TIME)
        self._follow(frame, origin, waiting)
        if self._gathered_bytes >= _GATHERED_BYTES or len(self._gathered) >= _GATHERED_FRAMES:
            self._add_gathered()
        grown = self._groups.tally.size - self._size_at_close
        if self._backlog_bytes >= _BACKLOG_BYTES or grown >= _BACKLOG_COUNTS or len(frame) < _TRICKLE:
            self._close()

    def _follow(self, frame: pl.DataFrame, origin: str, waiting: tuple[str, ...], *, last: bool = False) -> None:
        while True:
            lines, rest = self._clock.until_restart(frame, origin, waiting, last=last)
            self._place([self._clock.read(lines, origin, waiting)])
            if rest is None:
                return
            self._close_all()
            self._begin(codec.typed(self.plan, Plan))
            frame = rest

    def _settle_doubts(self, origins: Container[str]) -> None:
        for name, origin in list(self._clock.origins.items()):
            if name in origins and origin.doubted is not None:
                self._follow(self._projection.nothing, name, (), last=True)

    def _place(self, stretches: Iterable[Stretch]) -> None:
        for stretch in stretches:
            if self._groups and len(stretch.frame):
                frame, rejected = self._groups.place(stretch)
                self._gathered.append(frame)
                self._gathered_bytes += frame.estimated_size()
                self._rejected += rejected

    def _add_gathered(self) -> None:
        if self._groups and self._gathered:
            samples, rejected = self._groups.add(stacked(self._gathered), self._clock)
            self._backlog_bytes += self._gathered_bytes
            self._gathered, self._gathered_bytes = [], 0
            self._samples += samples
            self._rejected += rejected

    def _close(self, *, live: bool = False, last: bool = False) -> None:
        if self._groups and (last or self._groups.due(self._clock)):
            self._add_gathered()
            self._samples += self._groups.close(self._clock, live=live, last=last)
            self._backlog_bytes, self._size_at_close = 0, self._groups.tally.size

    def _close_all(self) -> None:
        for origin in list(self._clock.origins):
            self._place(self._clock.end(origin))
        self._close(last=True)

    def _hand_over(self) -> tuple[Samples, Rejected]:
        samples = self._labels_if_any(pl.concat(self._samples)) if self._samples else self._nothing
        rejected = pl.concat(self._rejected) if self._rejected else NONE_REJECTED
        if self._samples or self._rejected:
            self.pending -= int(samples[LINES].sum()) + len(rejected)
            self._samples, self._rejected = [], []
        return samples, rejected

    def _labels_if_any(self, samples: Samples) -> Samples:
        if not self._labelled:
            samples.drop_in_place(LABEL)  # `drop` would start a query
        return samples
