"""The state directory: one SQLite file, which keeps bytes and knows nothing of what they mean."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from monitor import codec
from monitor.data import Feedback, Incident
from monitor.errors import Failure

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
CREATE TABLE parts (stream TEXT, name TEXT, data BLOB, PRIMARY KEY (stream, name));
CREATE TABLE incidents (id TEXT PRIMARY KEY, stream TEXT, open INTEGER, label TEXT, data BLOB);
CREATE INDEX incidents_by_stream ON incidents (stream, label, open);
CREATE TABLE models (stream TEXT, id TEXT, fitted REAL, samples INTEGER, data BLOB, PRIMARY KEY (stream, id));
CREATE TABLE pauses (stream TEXT, start REAL, until REAL);
CREATE TABLE orders (number INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT, text TEXT);
"""


@dataclass(frozen=True, slots=True)
class KeptModel:
    id: str
    fitted: float
    samples: int
    data: bytes


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    parts: Mapping[str, bytes | None] = field(default_factory=dict)  # None deletes
    incidents: Sequence[Incident] = ()
    models: Sequence[KeptModel] = ()
    obeyed: Sequence[int] = ()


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
            self._seen = self._pragma("data_version")
            self._stack = stack.pop_all()

    def close(self) -> None:
        with self._turn:
            self._stack.close()

    def parts(self, stream: str) -> dict[str, bytes]:
        return dict(self._rows("SELECT name, data FROM parts WHERE stream = ?", stream))

    def commit(self, changes: Mapping[str, Change]) -> None:
        """All of it, or on a Failure none of it."""
        with self._writing() as db:
            for stream, change in changes.items():
                for name, data in change.parts.items():
                    db.execute("DELETE FROM parts WHERE stream = ? AND name = ?", (stream, name))
                    if data is not None:
                        # Bound as a value, a large part would be copied twice more.
                        row = db.execute("INSERT INTO parts VALUES (?, ?, zeroblob(?))", (stream, name, len(data)))
                        with db.blobopen("parts", "data", row.lastrowid or 0) as blob:
                            blob.write(data)
                for incident in change.incidents:
                    db.execute(
                        "INSERT INTO incidents VALUES (?, ?, ?, NULL, ?)"
                        " ON CONFLICT (id) DO UPDATE SET open = excluded.open, data = excluded.data",
                        (incident.id, stream, incident.outcome is None, codec.dumps(incident, compress=True)),
                    )
                for kept in change.models:
                    values = stream, kept.id, kept.fitted, kept.samples, kept.data
                    db.execute("INSERT OR IGNORE INTO models VALUES (?, ?, ?, ?, ?)", values)
                db.executemany("DELETE FROM orders WHERE number = ?", [(number,) for number in change.obeyed])
                _trim(db, "incidents", stream, INCIDENTS, "label IS NULL AND open = 0")
                _trim(db, "incidents", stream, INCIDENTS, "label IS NULL AND open = 1")
                _trim(db, "models", stream, MODELS)

    def incidents(self, stream: str | None = None, limit: int = 200) -> list[Incident]:
        """The latest first."""
        return self._incidents("stream = coalesce(?, stream) ORDER BY rowid DESC LIMIT ?", stream, limit)

    def incident(self, id: str) -> Incident | None:
        return next(iter(self._incidents("id = ?", id)), None)

    def label(self, id: str, verdict: Literal["normal", "anomaly"] | None) -> None:
        with self._writing() as db:
            if not db.execute("UPDATE incidents SET label = ? WHERE id = ?", (verdict, id)).rowcount:
                raise Failure(f"There is no incident {id!r}. `anomaly-monitor incidents` lists them.")

    def labels(self) -> dict[str, str]:
        return dict(self._rows("SELECT id, label FROM incidents WHERE label IS NOT NULL"))

    def pause(self, stream: str, start: float, until: float) -> None:
        """It replaces a pause that is under way."""
        with self._writing() as db:
            db.execute("UPDATE pauses SET until = min(until, ?) WHERE stream = ?", (start, stream))
            db.execute("INSERT INTO pauses VALUES (?, ?, ?)", (stream, start, until))
            _trim(db, "pauses", stream, PAUSES)

    def resume(self, stream: str, now: float) -> None:
        self.pause(stream, now, now)

    def feedback(self, stream: str) -> Feedback:
        return Feedback(
            normal=self._incidents("stream = ? AND label = 'normal' ORDER BY rowid", stream),
            anomalous=self._incidents("stream = ? AND label = 'anomaly' ORDER BY rowid", stream),
            pauses=self._rows("SELECT start, until FROM pauses WHERE stream = ? AND start < until ORDER BY 1", stream),
        )

    def models(self, stream: str) -> list[KeptModel]:
        """The latest first."""
        query = "SELECT id, fitted, samples, data FROM models WHERE stream = ? ORDER BY rowid DESC"
        return [KeptModel(*row) for row in self._rows(query, stream)]

    def streams(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT stream FROM parts UNION SELECT stream FROM incidents")]

    def order(self, stream: str, order: str) -> None:
        """Leaves word for the daemon, which obeys at once, or when it next starts."""
        with self._writing() as db:
            db.execute("INSERT INTO orders (stream, text) VALUES (?, ?)", (stream, order))

    def orders(self, stream: str) -> list[tuple[int, str]]:
        return self._rows("SELECT number, text FROM orders WHERE stream = ? ORDER BY number", stream)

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
        rows = self._rows(f"SELECT data FROM incidents WHERE {where}", *values)
        with self._explained("read"):
            return [codec.typed(codec.loads(data), Incident) for (data,) in rows]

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


def _trim(db: sqlite3.Connection, table: str, stream: str, keep: int, among: str = "1") -> None:
    older = f"SELECT rowid FROM {table} WHERE stream = ? AND {among} ORDER BY rowid DESC LIMIT -1 OFFSET ?"
    db.execute(f"DELETE FROM {table} WHERE rowid IN ({older})", (stream, keep))
