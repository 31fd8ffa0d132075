"""The state directory: one SQLite file, which keeps snapshots, incidents, models and what people have told them."""

import fcntl
import json
import os
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import msgspec

from monitor.core import codec
from monitor.core.errors import Failure
from monitor.core.incident import Incident

FILE = "state.db"
VERSION = 1
APPLICATION = int.from_bytes(b"AnMo")
# For each stream. Labelled incidents are kept besides.
INCIDENTS = 1_000
MODELS = 10
PAUSES = 1_000

_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {VERSION};
CREATE TABLE streams (name TEXT PRIMARY KEY, redact TEXT);
CREATE TABLE parts (stream TEXT, name TEXT, data BLOB, PRIMARY KEY (stream, name));
CREATE TABLE incidents (id TEXT PRIMARY KEY, stream TEXT, open INTEGER, label TEXT, labelled REAL, data BLOB);
CREATE INDEX incidents_by_stream ON incidents (stream, label, open);
CREATE TABLE models (stream TEXT, id TEXT, fitted REAL, samples INTEGER, data BLOB, PRIMARY KEY (stream, id));
CREATE TABLE pauses (stream TEXT, start REAL, until REAL);
CREATE TABLE orders (number INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT, model TEXT);
"""

Label: TypeAlias = Literal["normal", "anomaly"]


class FeedbackEntry(msgspec.Struct, frozen=True, kw_only=True):
    """One thing that a person has told a stream: the label of an incident, or else a pause."""

    at: float
    incident: Incident | None = None
    label: Label | None = None  # None takes one back
    until: float = 0.0


class KeptModel(NamedTuple):
    id: str
    fitted: float
    samples: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """What one checkpoint writes of one stream."""

    snapshot: Mapping[str, object] | None = None  # in parts; it replaces the last one
    models: Mapping[KeptModel, object] = field(default_factory=dict)
    dropped_models: Sequence[str] = ()
    incidents: Sequence[Incident] = ()
    obeyed: Sequence[int] = ()
    redact: Sequence[str] = ()  # the patterns that the stream's incidents and models are now masked with


class Store:
    """The daemon's holds the lock. A guest, which is a command, works beside it and creates nothing."""

    def __init__(self, directory: Path, *, guest: bool = False) -> None:
        self._path = directory / FILE
        self._turn = threading.Lock()
        with ExitStack() as stack, self._explained("opened"):
            if not guest:
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.callback(os.close, _locked(directory))
                if not self._path.exists():
                    _create(self._path)
            elif not self._path.exists():
                raise Failure(f"{directory} holds no state. Give the state directory of a daemon that has run.")
            # A rollback journal, not WAL: the state can then be opened on a full disk, and SQLite gives the journal
            # the owner and mode of the file, so that a command run as root leaves nothing in the daemon's way.
            self._db = sqlite3.connect(self._path, timeout=10, isolation_level=None, check_same_thread=False)
            stack.callback(self._db.close)
            self._check(thorough=not guest)
            self._pragma("secure_delete = ON")  # what a new `redact` pattern takes out must not linger in the file
            self._seen = self._pragma("data_version")
            self._stack = stack.pop_all()

    def close(self) -> None:
        with self._turn:
            self._stack.close()

    def commit(self, changes: Mapping[str, Change]) -> None:
        """All of it, or on a Failure none of it."""
        with self._writing() as db:
            for stream, change in changes.items():
                db.execute("INSERT OR REPLACE INTO streams VALUES (?, ?)", (stream, json.dumps(change.redact)))
                if change.snapshot is not None:
                    _write_snapshot(db, stream, change.snapshot, self._path.parent)
                _write_models(db, stream, change)
                _write_incidents(db, stream, change.incidents)
                db.executemany("DELETE FROM orders WHERE number = ?", [(number,) for number in change.obeyed])

    def streams(self) -> dict[str, tuple[str, ...]]:
        """Each with the `redact` of its last change."""
        return {name: tuple(json.loads(redact)) for name, redact in self._rows("SELECT * FROM streams ORDER BY 1")}

    def snapshot(self, stream: str) -> dict[str, bytes]:
        return dict(self._rows("SELECT name, data FROM parts WHERE stream = ?", stream))

    def part(self, stream: str, name: str) -> Any:
        """Of the snapshot, or None."""
        return next(iter(self._decoded("SELECT data FROM parts WHERE stream = ? AND name = ?", stream, name)), None)

    def incidents(self, stream: str | None = None, limit: int = 200) -> list[Incident]:
        """The latest first. A limit of -1 is none."""
        return self._incidents("stream = coalesce(?, stream) ORDER BY rowid DESC LIMIT ?", stream, limit)

    def incident(self, id: str) -> Incident | None:
        return next(iter(self._incidents("id = ?", id)), None)

    def label(self, id: str, label: Label | None, now: float) -> None:
        with self._writing() as db:
            db.execute("UPDATE incidents SET label = ?, labelled = ? WHERE id = ?", (label, now, id))

    def labels(self) -> dict[str, str]:
        return dict(self._rows("SELECT id, label FROM incidents WHERE label IS NOT NULL"))

    def pause(self, stream: str, start: float, until: float) -> None:
        with self._writing() as db:
            db.execute("INSERT INTO pauses VALUES (?, ?, ?)", (stream, start, until))
            _trim(db, "pauses", stream, PAUSES)

    def remarks(self, stream: str) -> dict[str, FeedbackEntry]:
        """A label by its incident's id, and a pause by its start."""
        pauses = self._rows("SELECT start, until FROM pauses WHERE stream = ?", stream)
        labels = self._rows("SELECT id, label, labelled FROM incidents WHERE stream = ? AND labelled", stream)
        return {str(start): FeedbackEntry(at=start, until=until) for start, until in pauses} | {
            id: FeedbackEntry(at=at, incident=self.incident(id), label=label) for id, label, at in labels
        }

    def models(self, stream: str) -> list[KeptModel]:
        """The latest first."""
        query = "SELECT id, fitted, samples FROM models WHERE stream = ? ORDER BY rowid DESC"
        return [KeptModel(*row) for row in self._rows(query, stream)]

    def model(self, stream: str, id: str) -> Any:
        """Or None."""
        return next(iter(self._decoded("SELECT data FROM models WHERE stream = ? AND id = ?", stream, id)), None)

    def order(self, stream: str, model: str | None) -> None:
        """Tells the daemon, now or when it next starts, to go back to this model; or with None, to start afresh."""
        with self._writing() as db:
            db.execute("INSERT INTO orders (stream, model) VALUES (?, ?)", (stream, model))

    def orders(self, stream: str) -> list[tuple[int, str | None]]:
        return self._rows("SELECT number, model FROM orders WHERE stream = ? ORDER BY number", stream)

    def changed(self) -> bool:
        """Whether another process has written since the last call."""
        with self._turn:
            try:
                before, self._seen = self._seen, self._pragma("data_version")
            except sqlite3.Error:  # the next commit reports it
                return False
            return bool(before != self._seen)

    def _check(self, *, thorough: bool) -> None:
        if self._pragma("application_id") != APPLICATION:
            raise codec.Damaged("it is not a state file")
        if (version := self._pragma("user_version")) > VERSION:
            raise Failure(
                f"{self._path} is in format {version}, and this release reads format {VERSION}."
                " Upgrade anomaly-monitor, or give another state directory."
            )
        if thorough and (fault := self._pragma("quick_check(1)")) != "ok":
            raise codec.Damaged(fault.splitlines()[-1])

    def _pragma(self, name: str) -> Any:
        return self._db.execute(f"PRAGMA {name}").fetchone()[0]

    def _incidents(self, where: str, *values: object) -> list[Incident]:
        with self._explained("read"):
            return codec.typed(self._decoded(f"SELECT data FROM incidents WHERE {where}", *values), list[Incident])

    def _decoded(self, query: str, *values: object) -> list[Any]:
        with self._explained("read"):
            return [codec.loads(data) for (data,) in self._rows(query, *values)]

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._turn, self._explained("read"):
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self._explained("written"), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db

    @contextmanager
    def _explained(self, done: str) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise Failure(
                f"{self._path} cannot be {done}: permission denied. Run as its owner, or with sudo."
            ) from None
        except (OSError, sqlite3.OperationalError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise Failure(f"{self._path} cannot be {done}: {cause}. Check its disk and its permissions.") from None
        except (codec.Damaged, sqlite3.DatabaseError) as error:
            raise Failure(f"{self._path} is damaged ({error}). Restore it, or move it away to start afresh.") from None


def _locked(directory: Path) -> int:
    """The lock is on the directory itself, and the kernel lets go of it however we end."""
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        raise Failure(f"Another daemon is using {directory}. Stop it, or give another state directory.") from None
    return fd


def _create(path: Path) -> None:
    """Whole or not at all, so that any file that we find incomplete is damaged."""
    draft = path.with_suffix(".new")
    for leftover in draft, Path(f"{draft}-journal"), Path(f"{path}-journal"):
        leftover.unlink(missing_ok=True)
    draft.touch(mode=0o600, exist_ok=False)
    if os.geteuid() == 0:
        owner = path.parent.stat()
        os.chown(draft, owner.st_uid, owner.st_gid, follow_symlinks=False)
    with closing(sqlite3.connect(draft)) as db:
        db.executescript(_SCHEMA)
    draft.rename(path)


def _write_snapshot(db: sqlite3.Connection, stream: str, parts: Mapping[str, object], scratch: Path) -> None:
    """A large part goes by way of a file, so that a checkpoint holds no second copy of it in memory."""
    stored = {name for (name,) in db.execute("SELECT name FROM parts WHERE stream = ?", (stream,))}
    kept = {name for name in stored & parts.keys() if not codec.keeps_changing(name)}
    db.executemany("DELETE FROM parts WHERE stream = ? AND name = ?", [(stream, name) for name in stored - kept])
    for name in parts.keys() - kept:
        with tempfile.SpooledTemporaryFile(1 << 20, dir=str(scratch)) as file:
            codec.dump(parts[name], file)
            row = db.execute("INSERT INTO parts VALUES (?, ?, zeroblob(?))", (stream, name, file.tell()))
            file.seek(0)
            with db.blobopen("parts", "data", row.lastrowid or 0) as blob:
                shutil.copyfileobj(file, blob)


def _write_models(db: sqlite3.Connection, stream: str, change: Change) -> None:
    db.executemany("DELETE FROM models WHERE stream = ? AND id = ?", [(stream, id) for id in change.dropped_models])
    for kept, model in change.models.items():
        if not db.execute("SELECT 1 FROM models WHERE stream = ? AND id = ?", (stream, kept.id)).fetchone():
            db.execute("INSERT INTO models VALUES (?, ?, ?, ?, ?)", (stream, *kept, codec.dumps(model, compress=True)))
            _trim(db, "models", stream, MODELS)


def _write_incidents(db: sqlite3.Connection, stream: str, incidents: Sequence[Incident]) -> None:
    for incident in incidents:
        db.execute(
            "INSERT INTO incidents (id, stream, open, data) VALUES (?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET open = excluded.open, data = excluded.data",
            (incident.id, stream, incident.outcome is None, codec.dumps(incident, compress=True)),
        )
    _trim(db, "incidents", stream, INCIDENTS, "label IS NULL AND open = 0")
    _trim(db, "incidents", stream, INCIDENTS, "label IS NULL AND open = 1")


def _trim(db: sqlite3.Connection, table: str, stream: str, keep: int, among: str = "1") -> None:
    older = f"SELECT rowid FROM {table} WHERE stream = ? AND {among} ORDER BY rowid DESC LIMIT -1 OFFSET ?"
    db.execute(f"DELETE FROM {table} WHERE rowid IN ({older})", (stream, keep))
