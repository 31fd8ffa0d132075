"""Reads and writes the file of a model."""

import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

from monitor.core import codec
from monitor.core.errors import Failure
from monitor.state.schema import FORMAT, Model


def to_bytes(model: Model) -> bytes:
    """Returns the content of a model's file. Equal models give equal bytes."""
    return codec.dumps({"format": FORMAT, "model": model}, compress=True)


def identity(data: bytes) -> str:
    """Returns the short id of the model that has these bytes."""
    return hashlib.sha256(data).hexdigest()[:8]


def from_bytes(data: bytes, name: object) -> Model:
    """Reads a model of any released format. `name` says in an error where it came from."""
    try:
        tree = codec.typed(codec.loads(data), dict[str, Any])
        version = codec.typed(tree.get("format"), int)
        if version > FORMAT:
            raise Failure(
                f"{name} has model format {version}, and this release reads up to {FORMAT}. Upgrade to use it."
            )
        if version == 1:
            from monitor.state.format1 import upgrade_model

            return upgrade_model(codec.typed(tree.get("model"), dict[str, Any]))
        return codec.typed(tree.get("model"), Model)
    except codec.Damaged as error:
        raise Failure(f"{name} is damaged, or is not a model ({error}). Restore it, or fit to another path.") from None


def load(path: Path) -> Model:
    """Reads the model at this path."""
    try:
        return from_bytes(path.read_bytes(), path)
    except OSError as error:
        raise Failure(f"Cannot read the model {path}: {error.strerror}. `anomaly-monitor fit` makes one.") from None


def check_replaceable(path: Path) -> None:
    """Raises a Failure unless the path is free or holds a model, since anything else may be a user's data."""
    if not os.path.isdir(path.parent) or (os.path.exists(path) and not path.is_file()):
        raise Failure(f"Cannot write the model {path}. Give --model a plain file, in a directory that exists.")
    if os.path.exists(path) and path.stat().st_size:
        load(path)


def save(model: Model, path: Path) -> None:
    """Writes a model whole or not at all, and private to its owner."""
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
