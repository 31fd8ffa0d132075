"""Turns records into samples: one for each record, for each window of time, or for each session.

The first records of a log wait until they show how wide its windows should be. After that each record passes the
watermark, which says where the stream stands, and is counted in a window or a session, until that closes.
"""

import logging
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import polars as pl

from monitor.config.settings import Settings, seconds
from monitor.core.frames import stacked
from monitor.core.masking import Redactor
from monitor.core.records import LABEL, NONE_REJECTED, ORIGIN, SERIES, TIME, Records, Rejected, Samples, Schema
from monitor.features.projection import Projection, is_grouped
from monitor.features.samples import RECORDS
from monitor.features.state import EarlyRecords, SamplerState, WindowPlan
from monitor.features.windows.aggregates import CLOSING, Aggregates
from monitor.features.windows.clock import FAR
from monitor.features.windows.plan import FIRST_RECORDS, UNDATED_LINES, Planner
from monitor.features.windows.sessions import Sessions
from monitor.features.windows.skew import HOST, Skew
from monitor.features.windows.wall import Pacing
from monitor.features.windows.watermark import FEW_ORIGINS, Events, Watermark, joined
from monitor.features.windows.windows import Windows

log = logging.getLogger(__name__)

_GATHERED_FRAMES = 200
_GATHERED_BYTES = 1 << 20
_BACKLOG_BYTES = 12 << 20  # between closings, which cost the same for few records as for many
_BACKLOG_COUNTS = 15_000  # a flood of new messages takes far more memory than its lines
_TRICKLE = 200  # records; more at once means that more are coming, or else a tick


class Sampler:
    def __init__(self, settings: Settings, schema: Schema, plan: WindowPlan | None = None, quiet: float = 0.0) -> None:
        """A `plan` is that of a model. `quiet` is for how many seconds a live stream has been watched in vain."""
        self.window_plan: WindowPlan | None = None  # until it is decided, and for good if records are not grouped
        self.grouped = is_grouped(settings, schema)
        self.pending = 0  # records that are in no sample yet
        self._settings = settings
        self._projection = Projection(settings, schema)
        self._skew = Skew(Redactor(settings.redact))
        self._labelled = False
        self._planner = Planner(settings.window, quiet)
        self._groups: Windows | Sessions | None = None
        self._watermark = Watermark(Pacing(0.0, 0.0, 0.0, 0.0))
        self._bundled: set[str] = set()  # the origins that are followed as one, which has no name
        self._ordinal = 0  # stands in for the time of undated lines
        # Small frames cost as much as large ones, so they gather for as long as that delays nothing.
        self._gathered: list[pl.DataFrame] = []
        self._gathered_bytes = self._backlog_bytes = 0.0
        self._size_at_close = 0
        self._samples: list[Samples] = []
        self._rejected: list[Rejected] = []
        self._nothing = self._no_samples().drop(LABEL)
        if self.grouped and plan:
            self._begin(plan)

    @property
    def width(self) -> float | None:
        """The seconds in a window, once that is decided, and if samples are windows of time."""
        plan = self.window_plan
        return plan.width if plan and plan.timed and not self._settings.session else None

    @property
    def likely_width(self) -> float | None:
        """The same, or before it is decided, what the records so far suggest."""
        if self.window_plan or not self.grouped or self._settings.session:
            return self.width
        plan = self._planner.plan(None)
        return plan.width if plan.timed else None

    @property
    def late(self) -> int:
        """How many records, in this process, were counted outside their own window."""
        return self._skew.late

    @property
    def skew(self) -> float:
        """The seconds by which the host that is furthest off differs from the stream."""
        return self._skew.seconds

    @property
    def reached(self) -> Mapping[str, float] | None:
        """How far each origin has got in event time, or None if the order of reading does not matter."""
        if not self.grouped or (self._groups and not self._groups.timed):
            return None
        return self._watermark.reached if self._groups else self._planner.reached

    def extract(self, records: Records, now: float | None = None) -> tuple[Samples, Rejected]:
        """Takes records, and returns the samples that are then complete. `now` is the wall clock, if they are live."""
        if SERIES in records.frame:
            return records.frame, NONE_REJECTED
        if records.schema:
            self._projection.grow(records.schema)
        self._labelled |= LABEL in records.frame
        if not self.grouped:
            if records.frame.is_empty():
                return self._nothing, NONE_REJECTED
            return self._labels_if_any(self._projection.each_alone(self._projection.pick(records.frame))), NONE_REJECTED
        frame = self._projection.pick(records.frame) if len(records.frame) else self._projection.nothing
        if (hosts := records.frame.get_column("host", default=None)) is not None and hosts.dtype == pl.String:
            frame = frame.hstack([hosts.alias(HOST)])
        origin, waiting = self._origin_of(records, now), self._with_bundle(records.waiting)
        self.pending += len(frame)
        if self._groups:
            self._read(frame, origin, waiting, now)
        else:
            self._planner.add(EarlyRecords(frame, origin, waiting))
            if self.pending >= FIRST_RECORDS or (self.pending and self._settings.session):
                self._decide(now)
        return self._hand_over()

    def ended(self, origin: str) -> None:
        """Notes that an origin has no more records."""
        self._bundled.discard(origin)
        if self.grouped and not self._groups:
            self._planner.add(EarlyRecords(None, origin))
        elif self._groups and self._groups.timed:
            self._place(self._watermark.end(origin))

    def tick(self, now: float, waiting: Sequence[str] = ()) -> tuple[Samples, Rejected]:
        """Lets time pass with nothing left to read. The reader still holds a record of each `waiting` origin."""
        if not self._groups and self.pending and self._planner.is_due(now):
            self._decide(now)
        if self._groups and self._groups.timed:
            self._place(self._watermark.settle(now, self._with_bundle(waiting)))
            self._close()
            self._watermark.tick(now)
        self._close(live=True)
        return self._hand_over()

    def finish(self) -> tuple[Samples, Rejected]:
        """Closes all that is open, at the end of the input."""
        if not self._groups and self.pending:
            self._decide(None)
        for origin in list(self._watermark.state.origins):
            self._place(self._watermark.end(origin))
        self._close(last=True)
        return self._hand_over()

    def redacted(self, samples: Samples) -> Samples:
        """Masks the example lines of samples, so that they can be stored."""
        return self._projection.redacted(samples)

    def snapshot(self) -> SamplerState:
        """Returns all that is needed to go on after a restart, with its secrets masked."""
        if not self.grouped:
            return SamplerState()
        self._add_gathered()
        groups = self._groups
        return SamplerState(
            plan=self.window_plan,
            early=[
                each if each.frame is None else msgspec.structs.replace(each, frame=self.redacted(each.frame))
                for each in self._planner.records
            ],
            first_tick=self._planner.first_tick,
            quiet=self._planner.quiet,
            watermark=self._watermark.snapshot(self.redacted),
            windows=groups.snapshot() if isinstance(groups, Windows) else None,
            sessions=groups.snapshot() if isinstance(groups, Sessions) else None,
            pending=self.pending,
            ordinal=self._ordinal,
            labelled=self._labelled,
            samples=[self.redacted(part) for part in self._samples],
            rejected=list(self._rejected),
        )

    def restore(self, state: SamplerState) -> None:
        """Goes on from a snapshot."""
        if state.plan:
            groups = self._begin(state.plan)
            if isinstance(groups, Windows) and state.windows:
                groups.restore(state.windows)
            if isinstance(groups, Sessions) and state.sessions:
                groups.restore(state.sessions)
            self._watermark = Watermark(groups.pacing, state.watermark)
        self._planner = Planner(self._settings.window, state.quiet, state.first_tick)
        for records in state.early:
            self._planner.add(records)
        self.pending, self._ordinal, self._labelled = state.pending, state.ordinal, state.labelled
        self._samples, self._rejected = list(state.samples), list(state.rejected)

    def _no_samples(self) -> Samples:
        if not self.grouped:
            return self._projection.each_alone(self._projection.nothing)
        return Aggregates(self._projection).take(pl.DataFrame(schema=CLOSING))

    def _origin_of(self, records: Records, now: float | None) -> str:
        """Returns the origin whose clock the records belong to. Many small files that are up to date share one."""
        if ORIGIN in records.frame:
            self._bundled.update(records.frame[ORIGIN].unique())
            return records.origin
        many = max(len(records.waiting), len(self._bundled)) > FEW_ORIGINS
        if now is None or not many or not 0 < len(records.frame) < _TRICKLE:
            return records.origin
        if not (abs(records.frame[TIME].to_numpy() - now) <= FAR).all():
            return records.origin
        self._bundled.add(records.origin)
        return ""

    def _with_bundle(self, names: Sequence[str]) -> tuple[str, ...]:
        if not self._bundled:
            return tuple(names)
        return tuple(dict.fromkeys("" if name in self._bundled else name for name in names))

    def _decide(self, now: float | None) -> None:
        window = self._settings.window
        planner, self._planner = self._planner, Planner(window, 0.0)
        if self._settings.session:
            plan = WindowPlan(seconds(self._settings.session_idle), 0, timed=bool(len(planner.times)))
        else:
            plan = planner.plan(now)
            if not plan.timed and window != "auto":
                log.warning(
                    f"window is {window}, but the records have no time, so a window is {UNDATED_LINES} of "
                    "them. Name their time with the setting `time`."
                )
        groups = self._begin(plan)
        if isinstance(groups, Windows) and (began := planner.watched_from(now)) is not None:
            groups.watch_from(began)
        for each in planner.records:
            if each.frame is None:
                self.ended(each.origin)
            else:
                self._read(each.frame, each.origin, each.waiting, now)

    def _begin(self, plan: WindowPlan) -> Windows | Sessions:
        self.window_plan = plan
        if self._settings.session:
            self._groups = Sessions(self._projection, seconds(self._settings.session_idle), timed=plan.timed)
        else:
            self._groups = Windows(self._projection, plan, keyed=bool(self._settings.key))
        self._watermark = Watermark(self._groups.pacing)
        return self._groups

    def _read(self, frame: pl.DataFrame, origin: str, waiting: tuple[str, ...], now: float | None) -> None:
        assert self._groups
        if self._groups.timed:
            self._place(self._watermark.read(frame, origin, waiting, now))
        elif len(frame):
            first = int(max(self._ordinal, self._watermark.state.time))
            self._ordinal = first + len(frame)
            numbered = frame.with_columns(pl.Series(TIME, np.arange(first, self._ordinal, dtype=np.float64)))
            self._place(iter([self._watermark.count(numbered)]))
        grown = self._groups.aggregates.size - self._size_at_close
        if self._backlog_bytes >= _BACKLOG_BYTES or grown >= _BACKLOG_COUNTS or len(frame) < _TRICKLE:
            self._close()

    def _place(self, events: Events) -> None:
        for timed in events:
            assert self._groups
            if timed is None:
                self._close(last=True)
                self._groups.start_again()
                continue
            frame, late, rejected = self._groups.place(timed)
            self._skew.add(timed.frame, timed.times, timed.positions, late, self._watermark.wall)
            if HOST in frame:
                frame.drop_in_place(HOST)
            self._gathered.append(frame)
            self._gathered_bytes += frame.estimated_size()
            self._rejected += rejected
            if self._gathered_bytes >= _GATHERED_BYTES or len(self._gathered) >= _GATHERED_FRAMES:
                self._add_gathered()

    def _add_gathered(self) -> None:
        if self._groups and self._gathered:
            frame, nothing = joined(self._gathered), self._projection.nothing
            if not set(nothing.columns) <= set(frame.columns):  # A field has come since these records did.
                frame = joined([nothing, frame])
            samples, rejected = self._groups.add(stacked([frame]), self._watermark)
            self._backlog_bytes += self._gathered_bytes
            self._gathered, self._gathered_bytes = [], 0
            self._samples += samples
            self._rejected += rejected

    def _close(self, *, live: bool = False, last: bool = False) -> None:
        if self._groups and (last or self._groups.due(self._watermark)):
            self._add_gathered()
            self._samples += self._groups.close(self._watermark, live=live, last=last)
            self._backlog_bytes, self._size_at_close = 0, self._groups.aggregates.size

    def _hand_over(self) -> tuple[Samples, Rejected]:
        samples = self._labels_if_any(joined(self._samples)) if self._samples else self._nothing
        rejected = pl.concat(self._rejected) if self._rejected else NONE_REJECTED
        if self._samples or self._rejected:
            self.pending -= int(samples[RECORDS].sum()) + len(rejected)
            self._samples, self._rejected = [], []
        return samples, rejected

    def _labels_if_any(self, samples: Samples) -> Samples:
        if not self._labelled:
            samples.drop_in_place(LABEL)  # `drop` would start a query
        return samples
