"""A model, what it is fitted from, and its file."""

import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from monitor.config import Settings
from monitor.core import codec
from monitor.core.arrays import State
from monitor.core.errors import Failure
from monitor.core.incident import Feedback
from monitor.core.records import TIME, Samples, Schema
from monitor.detectors.density.detector import Detector
from monitor.detectors.series.detector import SeriesDetector
from monitor.detectors.series.forecast import Forecast
from monitor.features.columns import Columns
from monitor.features.samples import LINES, TEMPLATES

FORMAT = 1


class Model(msgspec.Struct, frozen=True, kw_only=True):
    """All that scoring needs. It never changes, and holds no position and no open window."""

    settings: Settings
    schema: Schema = msgspec.field(name="layout")
    plan: State | None
    columns: Columns
    detector: Detector | None = None  # for rows and sessions
    forecast: Forecast | None = None  # for a series, and for rows with keys
    series: SeriesDetector | None = None
    summary: dict[str, Any] = {}  # what `fit` tells of it; "samples" is how many it was fitted on


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """All that a fit may depend on."""

    settings: Settings
    schema: Schema = msgspec.field(name="layout")
    plan: State | None
    history: Samples
    earlier: list[bytes] = []  # more history, before that, from `codec.packed`: only the fit unpacks it
    longest_cut: float = 0.0  # a gap of up to so many seconds in the history may be where it was thinned
    validation: Samples | None = None
    feedback: Feedback = Feedback()
    previous: Model | None = None
    keys: int = 1  # that the stream has; its history may hold only some of them

    def model(self, columns: Columns, **learnt: Any) -> Model:
        return Model(settings=self.settings, schema=self.schema, plan=self.plan, columns=columns, **learnt)


def is_series(settings: Settings, samples: Samples) -> bool:
    """Settings that describe a density of the values themselves ask for each sample to be judged by itself."""
    model = settings.model
    of_rows = model.kind != "auto" or model.pca or model.clusters or model.contamination or model.svm.kernel == "string"
    messages = TEMPLATES in samples and LINES not in samples  # one line says nothing of the next
    return not (of_rows or messages) and settings.session is None and samples[TIME].null_count() < len(samples)


def to_bytes(model: Model) -> bytes:
    return codec.dumps({"format": FORMAT, "model": model}, compress=True)


def identity(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def from_bytes(data: bytes, name: object) -> Model:
    try:
        tree = codec.typed(codec.loads(data), dict[str, Any])
        version = codec.typed(tree.get("format"), int)
        if version > FORMAT:
            raise Failure(
                f"{name} has model format {version}, and this release reads up to {FORMAT}. Upgrade to use it."
            )
        return codec.typed(tree.get("model"), Model)
    except codec.Damaged as error:
        raise Failure(f"{name} is damaged, or is not a model ({error}). Restore it, or fit to another path.") from None


def load(path: Path) -> Model:
    try:
        return from_bytes(path.read_bytes(), path)
    except OSError as error:
        raise Failure(f"Cannot read the model {path}: {error.strerror}. `anomaly-monitor fit` makes one.") from None


def check_replaceable(path: Path) -> None:
    """Only a model that we can read is ever overwritten: anything else may be a user's data."""
    if not os.path.isdir(path.parent) or (os.path.exists(path) and not path.is_file()):
        raise Failure(f"Cannot write the model {path}. Give --model a plain file, in a directory that exists.")
    if os.path.exists(path) and path.stat().st_size:
        load(path)


def save(model: Model, path: Path) -> None:
    """Atomically, and private to its owner."""
    check_replaceable(path)
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".fit-") as folder:
            draft = Path(folder, target.name)
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(to_bytes(model))
                file.flush()
                if target.exists() and os.geteuid() == 0:
                    # A refit with sudo must leave the model readable by the daemon's user.
                    os.fchown(file.fileno(), target.stat().st_uid, target.stat().st_gid)
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        raise Failure(
            f"Cannot write the model {path}: {error.strerror}. Give --model a path that you can write."
        ) from None
