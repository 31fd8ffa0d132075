"""What the sampler stores between runs. Times are seconds of event time, unless they are said to be the wall clock."""

import math

import msgspec
import polars as pl

from monitor.core.records import KEY
from monitor.features.windows.aggregates import AggregatesState


class WindowPlan(msgspec.Struct, frozen=True):
    """The windows of a stream. They are chosen once, from its first records."""

    width: float  # seconds, or lines where they have no time
    wait: float  # the least that a window stays open past its end, in seconds
    timed: bool


class EarlyRecords(msgspec.Struct):
    """Records that wait for the plan."""

    frame: pl.DataFrame | None  # None where the origin ended
    origin: str
    waiting: tuple[str, ...] = ()


class OriginState(msgspec.Struct, kw_only=True):
    """The clock of one file or pipe."""

    clock: float = -math.inf  # how far its records have got
    watermark: float = -math.inf  # its clock, less the wait for late records
    recent: list[float] = []  # the last few times, for the running median
    median: float = math.inf  # that median at its last record
    held: list[pl.DataFrame] = []  # records whose times the records after them have yet to confirm
    lookahead: int = 4000  # how many later records have a vote on a jump of its clock
    records: int = 0  # how many it has given
    disorder: float = -math.inf  # the wait that its late records have asked for, plus the decay since 1970
    drops: list[float] = []  # the sizes of the last large steps back from one record to the next
    longest_gap: float = 0.0  # that its clock has jumped
    shift: float = 0.0  # is added to its times, since they stepped back while other origins went on
    off_time: bool = False  # its last records were of no use to the stream's clock, so no window waits for it
    delivery_start: float = math.inf  # the earliest time in the delivery that is being read
    delivered_at: float | None = None  # the wall clock at its last delivery
    delivery_span: float = 0.0  # the most seconds that one of its recent deliveries covered


class WatermarkState(msgspec.Struct, kw_only=True):
    origins: dict[str, OriginState] = {}
    time: float = -math.inf  # the watermark: windows that end before it close
    position: float = -math.inf  # where the stream now stands
    newest: float = -math.inf  # the furthest that any origin's clock has got
    unwatched: list[tuple[float, float]] = []  # spans in which records may have been missed
    ticked: float | None = None  # the wall clock at the last tick
    lag: float = 0.0  # how far the stream is behind the wall clock
    heard: bool = False  # `newest` has moved since the lag was measured
    steady: bool = False  # records have kept coming at that lag
    rhythm: float = 0.0  # how many seconds the input gathers before it delivers them


class EmptyWindowsState(msgspec.Struct, kw_only=True):
    credit: float = 0.0  # how many empty windows the stream may yet have
    cost: float = 1.0  # of one empty window: more where it stands for very many keys
    following: int | None = None  # the window after the last one that was given
    keys: pl.DataFrame = msgspec.field(  # each key's own credit, and for how many windows it has been silent
        default_factory=lambda: pl.DataFrame(schema={KEY: pl.String, "credit": pl.Int64, "silent": pl.Int64})
    )
    last_join: int | None = None  # the last window in which a new key joined others


class WindowsState(msgspec.Struct, kw_only=True):
    aggregates: AggregatesState
    empty: EmptyWindowsState
    open: pl.DataFrame  # §window, §key and §sample of each open sample, if there is a key
    began: float  # when the stream was first watched


class SessionsState(msgspec.Struct, kw_only=True):
    aggregates: AggregatesState
    open: pl.DataFrame  # §sample, §key and the §time of its last record, for each open session
    started: int  # how many sessions there have been


class SamplerState(msgspec.Struct, kw_only=True):
    """All is as by default where each record is a sample by itself."""

    plan: WindowPlan | None = None
    early: list[EarlyRecords] = []
    first_tick: float | None = None  # the wall clock when the wait for the plan began
    quiet: float = 0.0  # for how many seconds the stream was watched before its first record
    watermark: WatermarkState = msgspec.field(default_factory=WatermarkState)
    windows: WindowsState | None = None
    sessions: SessionsState | None = None
    pending: int = 0  # records that are in no sample yet
    ordinal: int = 0  # stands in for the time of undated records
    labelled: bool = False
    samples: list[pl.DataFrame] = []  # closed, and not yet handed on
    rejected: list[pl.DataFrame] = []
