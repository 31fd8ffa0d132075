"""Format 2: every struct that is stored of a model or a stream.

The stored format is this schema, with the structs that it takes from each stage's own state module. A test pins all of
it, so that no rename can change the format unnoticed.

A checkpoint is stored in parts. The one named "state" is a `Checkpoint`, and is rewritten each time. The others never
change, so each is written once: models, blocks of history, and the job of a fit that is under way.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import polars as pl

from monitor.config import Settings
from monitor.core import codec
from monitor.core.incident import Feedback
from monitor.core.records import Samples, Schema
from monitor.core.time import Elapsed
from monitor.detectors.detector import AnyDetector, DetectorState
from monitor.detectors.seasonal.state import OrdinarySamples
from monitor.features.columns import Columns
from monitor.features.series import SeriesMakerState
from monitor.features.state import SamplerState, WindowPlan
from monitor.formats.state import ReaderState
from monitor.incidents.state import AbsenceState, TrackerState
from monitor.sources.state import SourcePosition

FORMAT = 2
STATE = "state"


class Learnt(msgspec.Struct):
    """What changes as samples are scored."""

    detector: DetectorState
    series: SeriesMakerState | None = None


class Model(msgspec.Struct, frozen=True, kw_only=True):
    """All that scoring needs. It never changes, and holds no position and no open window."""

    settings: Settings
    schema: Schema
    plan: WindowPlan | None
    detector: AnyDetector
    columns: Columns | None = None  # the features of a detector that takes a matrix
    learnt: Learnt | None = None  # what scoring starts from
    summary: dict[str, Any] = {}  # what `fit` tells of it; "samples" is how many it was fitted on


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """All that a fit may depend on."""

    settings: Settings
    schema: Schema
    plan: WindowPlan | None
    history: Samples
    earlier: list[bytes] = []  # more history, before that, from `codec.packed`: only the fit unpacks it
    ordinary: OrdinarySamples | None = None  # in place of a history, from a detector that learns as it goes
    validation: Samples | None = None
    feedback: Feedback = Feedback()


class PipelineState(msgspec.Struct):
    """The records and windows that are in no sample yet."""

    schema: Schema | None
    reader: ReaderState
    sampler: SamplerState | None
    quiet: float = 0.0  # seconds for which the input was watched before its first line


class ScoringState(msgspec.Struct, kw_only=True):
    """What a stream has learnt, and its open incidents."""

    learnt: Learnt | None = None
    samples: int = 0
    clock: Elapsed = msgspec.field(default_factory=Elapsed)
    last_time: float | None = None  # of the last sample that held a record
    tracker: TrackerState = msgspec.field(default_factory=TrackerState)
    absence: AbsenceState = msgspec.field(default_factory=AbsenceState)


class HistoryState(msgspec.Struct, kw_only=True):
    """The samples that a refit learns from, but for its full blocks."""

    tail: pl.DataFrame | None = None  # those after the last block
    share: float = 1.0  # of the samples that is kept
    sealed: int = 0  # blocks so far
    passed: float = 0.0  # about how many samples those stood for
    times: dict[str, float | None] = {}  # the median of each block that is kept, by its name, oldest first


class Mark(msgspec.Struct, frozen=True):
    """A point in a stream. It is reached with `least` samples and so many seconds, or with `most` samples."""

    least: int
    seconds: float
    most: int


class ScheduleState(msgspec.Struct, kw_only=True):
    """How far a stream is on the way to its next fit."""

    seen: int = 0
    clock: Elapsed = msgspec.field(default_factory=Elapsed)
    timed: bool | None = None  # each sample says something of the next; the first sample tells
    mark: Mark | None = None
    fitting: bool = False  # the mark is then that of the swap


class PendingFit(msgspec.Struct):
    """What it takes to start a fit again after a crash."""

    job: Job  # without its `earlier` history
    blocks: list[str]  # the names of those blocks


class StreamState(msgspec.Struct, kw_only=True):
    """One stream. Its other parts are "model/ID", "LIFE/history/BLOCK" and "LIFE/job/FITS"."""

    settings: Settings
    life: str  # keeps the names of its parts apart from those of a stream that it replaces
    model: str | None = None  # the id of the one in use
    ready: bool = False  # the warm-up is over
    pipeline: PipelineState
    scoring: ScoringState
    history: HistoryState
    schedule: ScheduleState
    unscored: list[pl.DataFrame] = []  # samples that wait for a model
    fits: int = 0
    last_fit_failed: bool = False


class Checkpoint(msgspec.Struct, kw_only=True):
    """All that is saved together at one commit point."""

    version: int = FORMAT
    position: SourcePosition | None
    stream: StreamState
    previous: StreamState | None = None  # it goes on scoring while `stream` warms up under new settings
    masked_less: list[str] = []  # the incidents that were open when `redact` changed


def decoded(name: str, stored: Mapping[str, bytes]) -> tuple[Checkpoint, dict[str, Any]]:
    """Returns a stream's checkpoint, and its other parts as plain trees. It raises codec.Damaged."""
    parts = {part: codec.loads(data) for part, data in stored.items()}
    if "version" not in codec.typed(parts.get(STATE), dict[str, Any]):  # Kafka's, since state.db is upgraded whole
        from monitor.state.format1 import upgrade_snapshot

        parts = {part: codec.loads(codec.dumps(value)) for part, value in upgrade_snapshot(parts).items()}
    checkpoint = codec.typed(parts.pop(STATE, None), Checkpoint)
    if checkpoint.version > FORMAT:
        raise codec.Damaged(f"it is in format {checkpoint.version}, which needs a later release")
    return checkpoint, parts
