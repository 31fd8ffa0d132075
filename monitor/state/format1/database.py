"""Upgrades state.db.

The new file is built beside the old one and then renamed over it, so a crash leaves either the one or the other. The
old file stays under a second name, for going back to version 0.1.0.
"""

import json
import logging
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from monitor.core import codec
from monitor.state.format1.incidents import upgrade_incident
from monitor.state.format1.models import kept_model
from monitor.state.format1.snapshots import upgrade_snapshot
from monitor.state.format1.trees import whole
from monitor.state.store import FILE, Change, KeptModel, Store

log = logging.getLogger(__name__)

COPY = f"{FILE}.format-1"


def upgrade_state(directory: Path) -> None:
    """Replaces the directory's state.db with one in the present format. The caller must hold the directory's lock."""
    path, draft = directory / FILE, directory / ".upgrade"
    log.info("Upgrading %s from version 0.1.0. The old file is kept as %s.", path, COPY)
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with closing(sqlite3.connect(path, timeout=10, isolation_level=None)) as old:
            old.execute("BEGIN IMMEDIATE")  # no command of the old version may write meanwhile
            with closing(Store(draft)) as new:
                for stream, redact in old.execute("SELECT name, redact FROM streams").fetchall():
                    _copy_stream(old, new, stream, json.loads(redact))
                _copy_commands(old, new)
            owner = path.stat()
            if os.geteuid() == 0:  # a command run with sudo must leave the state to the daemon's user
                os.chown(draft / FILE, owner.st_uid, owner.st_gid, follow_symlinks=False)
            os.link(path, draft / COPY)
            (draft / COPY).replace(directory / COPY)
            (draft / FILE).replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copy_stream(old: sqlite3.Connection, new: Store, stream: str, redact: list[str]) -> None:
    def rows(columns: str, table: str) -> sqlite3.Cursor:
        return old.execute(f"SELECT {columns} FROM {table} WHERE stream = ? ORDER BY rowid", (stream,))

    parts = {name: codec.loads(data) for name, data in rows("name, data", "parts")}
    with whole():
        change = Change(
            snapshot=upgrade_snapshot(parts) if parts else None,
            models={
                KeptModel(*kept): kept_model(codec.loads(data))
                for *kept, data in rows("id, fitted, samples, data", "models")
            },
            incidents=[upgrade_incident(codec.loads(data)) for (data,) in rows("data", "incidents")],
            redact=redact,
        )
    new.commit({stream: change})


def _copy_commands(old: sqlite3.Connection, new: Store) -> None:
    for id, label, at in old.execute("SELECT id, label, labelled FROM incidents WHERE labelled"):
        new.label(id, label, at)
    for stream, at, until in old.execute("SELECT stream, start, until FROM pauses ORDER BY rowid"):
        new.pause(stream, at, until)
    for stream, model in old.execute("SELECT stream, model FROM orders ORDER BY number"):
        new.order(stream, model)
