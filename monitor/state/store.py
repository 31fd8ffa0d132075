"""The state directory's SQLite file, which keeps snapshots, incidents, models and what people have told the streams.

A daemon with no state directory keeps its latest incidents in the same tables in memory, so the pages read both alike.
"""

import fcntl
import itertools
import json
import os
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from monitor.core import codec
from monitor.core.errors import Failure
from monitor.core.incident import Feedback, Incident
from monitor.state import incidents
from monitor.state.incidents import Label, Listed, Query, Rewrite, Spell

FILE = "state.db"
VERSION = 2
APPLICATION = int.from_bytes(b"AnMo")
# For each stream. Labelled incidents are kept besides, and so is the latest model, whatever its size.
INCIDENTS = 10_000
INCIDENTS_IN_MEMORY = 500
MODELS = 10
MODEL_BYTES = 256 << 20
PAUSES = 1_000

_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {VERSION};
CREATE TABLE streams (name TEXT PRIMARY KEY, redact TEXT);
CREATE TABLE parts (stream TEXT, name TEXT, data BLOB, PRIMARY KEY (stream, name));
CREATE TABLE models (stream TEXT, id TEXT, fitted REAL, samples INTEGER, data BLOB, PRIMARY KEY (stream, id));
CREATE TABLE pauses (stream TEXT, at REAL, start REAL, until REAL);
CREATE TABLE orders (number INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT, model TEXT);
{incidents.SCHEMA}
"""


class FeedbackEntry(msgspec.Struct, frozen=True, kw_only=True):
    """One thing that a person has told a stream: the label of an incident, or else a pause."""

    at: float  # when it was told
    incident: Incident | None = None
    label: Label | None = None  # None takes one back
    until: float = 0.0
    start: float | None = None  # of a planned pause; any other begins when it is told


def feedback(entries: Iterable[FeedbackEntry]) -> Feedback:
    """Returns the labels and pauses that hold, after all that people have told a stream.

    A pause that begins at once replaces the last such pause, and an empty one ends all that are under way. A planned
    pause replaces only one with the same start, which is also how it is called off.
    """
    told = sorted(entries, key=lambda entry: entry.at)
    ends: dict[float, float] = {}  # by start
    unplanned: list[float] = []
    for pause in [entry for entry in told if not entry.incident][-PAUSES:]:
        if pause.start is None:
            for start in unplanned if pause.until > pause.at else [start for start in ends if start <= pause.at]:
                ends[start] = min(ends[start], pause.at)
            unplanned = [pause.at]
        ends[pause.at if pause.start is None else pause.start] = pause.until
    return Feedback(
        normal=[entry.incident for entry in told if entry.incident and entry.label == "normal"],
        anomalous=[entry.incident for entry in told if entry.incident and entry.label == "anomaly"],
        pauses=sorted((start, until) for start, until in ends.items() if start < until),
    )


class KeptModel(NamedTuple):
    """A model that a stream can be rolled back to."""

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
    remask: Rewrite | None = None  # masks the stored incidents again, after a pattern was added


class Store:
    """One connection to the state, which any thread may use.

    The daemon's store holds the directory's lock. A guest, which is a command, works beside it and creates nothing.
    With no directory, the store is in memory.
    """

    def __init__(self, directory: Path | None, *, guest: bool = False, most_incidents: int | None = None) -> None:
        self.directory = directory
        self._most_incidents = most_incidents
        self._path = directory / FILE if directory else Path(":memory:")
        self._turn = threading.Lock()
        self._told = False
        with ExitStack() as stack, self._explained("opened"):
            if directory and not guest:
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.callback(os.close, _locked(directory))
                if not self._path.exists():
                    create(self._path, _SCHEMA)
            elif directory and not self._path.exists():
                raise Failure(f"{directory} holds no state. Give the state directory of a daemon that has run.")
            if directory and _version(self._path) == 1:
                _upgrade(directory, locked=not guest)
            # A rollback journal, not WAL: the state can then be opened on a full disk, and SQLite gives the journal
            # the owner and mode of the file, so that a command run as root leaves nothing in the daemon's way.
            self._db = sqlite3.connect(self._path, timeout=10, isolation_level=None, check_same_thread=False)
            stack.callback(self._db.close)
            if not directory:
                self._db.executescript(_SCHEMA)
            self._check(thorough=not guest)
            # What a new `redact` pattern takes out must not linger in the file, and a sort must need no disk.
            for setting in "secure_delete = ON", "temp_store = MEMORY", "foreign_keys = ON", "cache_size = -1024":
                self._db.execute(f"PRAGMA {setting}")
            self._seen = self._pragma("data_version")
            self._stack = stack.pop_all()

    def close(self) -> None:
        """Closes the file, and lets go of the directory's lock."""
        with self._turn:
            self._stack.close()

    def commit(self, changes: Mapping[str, Change]) -> None:
        """Writes all of the changes, or raises a Failure and writes none."""
        with self._writing() as db:
            for stream, change in changes.items():
                db.execute("INSERT OR REPLACE INTO streams VALUES (?, ?)", (stream, json.dumps(change.redact)))
                if change.snapshot is not None:
                    self._write_snapshot(stream, change.snapshot)
                self._write_models(stream, change)
                self._write_incidents(stream, change)
                db.executemany("DELETE FROM orders WHERE number = ?", [(number,) for number in change.obeyed])

    def end_incidents(self, *, except_of: Collection[str]) -> list[Incident]:
        """Closes the open incidents of all other streams, which were renamed or removed, and returns them."""
        others = f"open = 1 AND stream NOT IN ({','.join('?' * len(except_of))})"
        with self._reading() as db:
            closed = [incidents.ended(incident) for incident in incidents.read(db, others, *except_of)]
        if closed:
            with self._writing() as db:
                for incident in closed:
                    incidents.write(db, incident)
        return closed

    def streams(self) -> dict[str, tuple[str, ...]]:
        """Returns each stream's name, with the `redact` of its last change."""
        return {name: tuple(json.loads(redact)) for name, redact in self._rows("SELECT * FROM streams ORDER BY 1")}

    def snapshot(self, stream: str) -> dict[str, bytes]:
        """Returns the parts of a stream's last snapshot, still encoded."""
        return dict(self._rows("SELECT name, data FROM parts WHERE stream = ?", stream))

    def part_names(self, stream: str) -> list[str]:
        """Returns the names of those parts."""
        return [name for (name,) in self._rows("SELECT name FROM parts WHERE stream = ?", stream)]

    def part(self, stream: str, name: str) -> Any:
        """Returns one part of the snapshot as a plain tree, or None."""
        return self._decoded("SELECT data FROM parts WHERE stream = ? AND name = ?", stream, name)

    def find(self, query: Query, limit: int, offset: int = 0) -> list[Listed]:
        """Returns the summaries of the incidents that match, the latest first."""
        with self._reading() as db:
            return incidents.listed(db, query, limit, offset)

    def count(self, query: Query) -> int:
        """Returns how many incidents match."""
        condition, values = query.sql()
        return int(self._rows(f"SELECT count(*) FROM incidents WHERE {condition}", *values)[0][0])

    def spells(self, query: Query, width: float, lanes: int) -> list[Spell]:
        """Returns when the incidents that match went on, by stream and key, for a chart."""
        with self._reading() as db:
            return incidents.spells(db, query, width, lanes)

    def incident(self, id: str) -> Incident | None:
        """Returns the whole of one incident, if it is kept."""
        with self._reading() as db:
            return next(iter(incidents.read(db, "id = ?", id)), None)

    def label(self, id: str, label: Label | None, now: float) -> bool:
        """Labels an incident, or with None takes its label back. Returns whether there is such an incident."""
        with self._writing(told=True) as db:
            return bool(
                db.execute("UPDATE incidents SET label = ?, labelled = ? WHERE id = ?", (label, now, id)).rowcount
            )

    def labels(self) -> dict[str, Label]:
        """Returns the label of each incident that has one."""
        return dict(self._rows("SELECT id, label FROM incidents WHERE labelled AND label IS NOT NULL"))

    def pause(self, stream: str, at: float, until: float, start: float | None = None) -> None:
        """Records a pause that was asked for `at` some time. With a `start` it is a planned one: see `feedback`."""
        with self._writing(told=True) as db:
            db.execute("INSERT INTO pauses VALUES (?, ?, ?, ?)", (stream, at, start, until))
            _trim(db, "pauses", stream, PAUSES)

    def pauses(self, stream: str, now: float) -> list[tuple[float, float]]:
        """Returns the start and end of each pause that is under way or still to come."""
        return [(start, until) for start, until in feedback(self._pauses(stream).values()).pauses if until > now]

    def remarks(self, stream: str) -> dict[str, FeedbackEntry]:
        """Returns all that a stream was told, each under a name that is the same wherever it is stored."""
        labels = self._rows("SELECT id, label, labelled FROM incidents WHERE stream = ? AND labelled", stream)
        return self._pauses(stream) | {
            id: FeedbackEntry(at=at, incident=self.incident(id), label=label) for id, label, at in labels
        }

    def models(self, stream: str) -> list[KeptModel]:
        """Returns a stream's kept models, the latest first."""
        query = "SELECT id, fitted, samples FROM models WHERE stream = ? ORDER BY rowid DESC"
        return [KeptModel(*row) for row in self._rows(query, stream)]

    def model(self, stream: str, id: str) -> Any:
        """Returns a kept model as a plain tree, or None."""
        return self._decoded("SELECT data FROM models WHERE stream = ? AND id = ?", stream, id)

    def order(self, stream: str, model: str | None) -> None:
        """Tells the daemon, now or when it next starts, to go back to this model; or with None, to start afresh."""
        with self._writing(told=True) as db:
            db.execute("INSERT INTO orders (stream, model) VALUES (?, ?)", (stream, model))

    def orders(self, stream: str) -> list[tuple[int, str | None]]:
        """Returns the number and the model of each order that is not yet obeyed, the oldest first."""
        return self._rows("SELECT number, model FROM orders WHERE stream = ? ORDER BY number", stream)

    def changed(self) -> bool:
        """Returns whether a command or a page has written since the last call."""
        with self._turn:
            try:
                before, self._seen = self._seen, self._pragma("data_version")
            except sqlite3.Error:  # the next commit reports it
                return False
            told, self._told = self._told, False
            return told or bool(before != self._seen)

    def _pauses(self, stream: str) -> dict[str, FeedbackEntry]:
        return {
            str(at) if start is None else f"{at}/{start}": FeedbackEntry(at=at, start=start, until=until)
            for at, start, until in self._rows("SELECT at, start, until FROM pauses WHERE stream = ?", stream)
        }

    def _write_snapshot(self, stream: str, parts: Mapping[str, object]) -> None:
        stored = {name for (name,) in self._db.execute("SELECT name FROM parts WHERE stream = ?", (stream,))}
        kept = {name for name in stored & parts.keys() if not codec.keeps_changing(name)}
        for name in stored - kept:
            self._db.execute("DELETE FROM parts WHERE stream = ? AND name = ?", (stream, name))
        for name in parts.keys() - kept:
            self._insert("parts", (stream, name), parts[name])

    def _write_models(self, stream: str, change: Change) -> None:
        db = self._db
        db.executemany("DELETE FROM models WHERE stream = ? AND id = ?", [(stream, id) for id in change.dropped_models])
        for kept, model in change.models.items():
            if not db.execute("SELECT 1 FROM models WHERE stream = ? AND id = ?", (stream, kept.id)).fetchone():
                self._insert("models", (stream, *kept), model)
                sizes = db.execute("SELECT length(data) FROM models WHERE stream = ? ORDER BY rowid DESC", (stream,))
                fitting = sum(total <= MODEL_BYTES for total in itertools.accumulate(size for (size,) in sizes))
                _trim(db, "models", stream, min(max(fitting, 1), MODELS))

    def _write_incidents(self, stream: str, change: Change) -> None:
        for incident in change.incidents:
            incidents.write(self._db, incident)
        if change.remask:
            incidents.rewrite(self._db, stream, change.remask)
        if change.incidents:
            most = self._most_incidents or (INCIDENTS if self.directory else INCIDENTS_IN_MEMORY)
            for among in "open = 0 AND label IS NULL", "open = 1 AND label IS NULL":
                _trim(self._db, "incidents", stream, most, among)

    def _insert(self, table: str, columns: Sequence[object], data: object) -> None:
        """Adds a row whose last column is `data`. It goes by way of a file, so that no second copy is in memory."""
        with tempfile.SpooledTemporaryFile(1 << 20, dir=str(self._path.parent)) as file:
            codec.dump(data, file)
            query = f"INSERT INTO {table} VALUES ({'?, ' * len(columns)} zeroblob(?))"
            row = self._db.execute(query, (*columns, file.tell()))
            file.seek(0)
            with self._db.blobopen(table, "data", row.lastrowid or 0) as blob:
                shutil.copyfileobj(file, blob)

    def _check(self, *, thorough: bool) -> None:
        if self._pragma("application_id") != APPLICATION:
            raise codec.Damaged("it is not a state file")
        if (version := self._pragma("user_version")) != VERSION:
            raise Failure(
                f"{self._path} is in format {version}, and this release reads format {VERSION}."
                " Upgrade anomaly-monitor, or give another state directory."
            )
        if thorough and (fault := self._pragma("quick_check(1)")) != "ok":
            raise codec.Damaged(fault.splitlines()[-1])

    def _pragma(self, name: str) -> Any:
        return self._db.execute(f"PRAGMA {name}").fetchone()[0]

    def _decoded(self, query: str, *values: object) -> Any:
        rows = self._rows(query, *values)
        with self._explained("read"):
            return codec.loads(rows[0][0]) if rows else None

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._reading() as db:
            return db.execute(query, values).fetchall()

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self._explained("read"):
            yield self._db

    @contextmanager
    def _writing(self, *, told: bool = False) -> Iterator[sqlite3.Connection]:
        with self._turn, self._explained("written"), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._told |= told
            yield self._db

    @contextmanager
    def _explained(self, done: str) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise Failure(
                f"{self._path} cannot be {done}: permission denied."
                " Run as its owner, or with sudo, or give another --state-dir."
            ) from None
        except (OSError, sqlite3.OperationalError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise Failure(f"{self._path} cannot be {done}: {cause}. Check its disk and its permissions.") from None
        except (codec.Damaged, sqlite3.DatabaseError) as error:
            raise Failure(f"{self._path} is damaged ({error}). Restore it, or move it away to start afresh.") from None


def _version(path: Path) -> int | None:
    """Returns the format of a state file, or None if it is none of ours."""
    with closing(sqlite3.connect(path, timeout=10)) as db:
        ours, version = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
    return version if ours == APPLICATION else None


def _upgrade(directory: Path, *, locked: bool) -> None:
    """Upgrades the state of version 0.1.0. A command takes the lock for that, so it cannot while that version runs."""
    from monitor.state.format1 import upgrade_state

    with ExitStack() as stack:
        if not locked:
            try:
                stack.callback(os.close, _locked(directory))
            except Failure:
                raise Failure(
                    f"{directory} holds the state of version 0.1.0, and a daemon is using it."
                    " Restart the daemon, which upgrades the state, and then try again."
                ) from None
        if _version(directory / FILE) == 1:  # unless another process has just done it
            upgrade_state(directory)


def _locked(directory: Path) -> int:
    """Locks the directory itself, and returns the descriptor. The lock is the kernel's, so it goes however we end."""
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        raise Failure(f"Another daemon is using {directory}. Stop it, or give another state directory.") from None
    return fd


def create(path: Path, schema: str) -> None:
    """Makes a private database, whole or not at all, so that any file that we find incomplete is damaged."""
    draft = path.with_suffix(".new")
    for leftover in draft, Path(f"{draft}-journal"), Path(f"{path}-journal"):
        leftover.unlink(missing_ok=True)
    draft.touch(mode=0o600, exist_ok=False)
    if os.geteuid() == 0:
        owner = path.parent.stat()
        os.chown(draft, owner.st_uid, owner.st_gid, follow_symlinks=False)
    with closing(sqlite3.connect(draft)) as db:
        db.executescript(schema)
    draft.rename(path)


def _trim(db: sqlite3.Connection, table: str, stream: str, keep: int, among: str = "1") -> None:
    older = f"SELECT rowid FROM {table} WHERE stream = ? AND {among} ORDER BY rowid DESC LIMIT -1 OFFSET ?"
    db.execute(f"DELETE FROM {table} WHERE rowid IN ({older})", (stream, keep))
