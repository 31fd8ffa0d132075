"""The stored incidents: their tables, and the one query object by which the pages and the commands find them.

What a query can ask about stands in indexed columns. Beside them is a summary, which is the incident without its plots
and lines. The whole incident is in a table of its own, and is decoded only when it is asked for by its id.
"""

import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from monitor.core import codec
from monitor.core.incident import Incident, Place, Severity, Signature

Label: TypeAlias = Literal["normal", "anomaly"]
Rewrite: TypeAlias = Callable[[tuple[Incident, ...]], Sequence[Incident]]

SCHEMA = """
CREATE TABLE incidents (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, stream TEXT, key TEXT, keys INTEGER, event TEXT, severity TEXT,
    start REAL, until REAL, open INTEGER, label TEXT, labelled REAL, summary BLOB
);
CREATE INDEX incidents_by_time ON incidents (start, until, open, severity, stream, key, keys);
CREATE INDEX incidents_by_stream ON incidents (stream, start, until, open, severity, key, keys);
CREATE INDEX incidents_by_event ON incidents (event, start);
CREATE INDEX incidents_by_age ON incidents (open, stream, label);
CREATE INDEX incidents_labelled ON incidents (stream) WHERE labelled;
CREATE TABLE details (incident INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE, data BLOB);
CREATE TABLE places (incident INTEGER REFERENCES incidents ON DELETE CASCADE, value TEXT COLLATE NOCASE);
CREATE INDEX places_by_incident ON places (incident);
CREATE INDEX places_by_value ON places (value, incident);
"""
_UPSERT = """
INSERT INTO incidents (id, stream, key, keys, event, severity, start, until, open, summary)
VALUES (:id, :stream, :key, :keys, :event, :severity, coalesce(:start, :now), :until, :open, :summary)
ON CONFLICT (id) DO UPDATE SET
    key = :key, keys = :keys, event = :event, severity = :severity, start = coalesce(:start, start),
    until = iif(:start IS NULL AND NOT open, until, :until), open = :open, summary = :summary
RETURNING number
"""
_KEYS = 1_000  # by so many of its keys can an incident be found
_AT_ONCE = 200  # incidents in memory while all are rewritten


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """Which incidents are wanted. None asks nothing. An incident with no time counts from when it was stored."""

    stream: str | None = None
    place: str | None = None  # a key or a value in `where`, in any letter case, and with * for any text
    severity: Severity | None = None
    group: str | None = None
    open: bool | None = None
    since: float | None = None  # it was still going on at this time, or began later
    before: float | None = None  # it began before this time

    def sql(self) -> tuple[str, list[object]]:
        """Returns the condition of a WHERE clause, and its parameters."""
        like = {ord(sign): f"\\{sign}" for sign in "\\%_"} | {ord("*"): "%"}
        conditions = {
            "stream = ?": self.stream,
            r"number IN (SELECT incident FROM places WHERE value LIKE ? ESCAPE '\')": self.place
            and self.place.translate(like),
            "severity = ?": self.severity,
            "event = ?": self.group,
            "open = ?": self.open,
            "(open OR until >= ?)": self.since,
            "start < ?": self.before,
        }
        asked = {condition: value for condition, value in conditions.items() if value is not None}
        return " AND ".join(asked) or "1", list(asked.values())


class Listed(NamedTuple):
    """An incident as a list shows it: without its plots and lines, and with only the keys of its signature."""

    incident: Incident
    label: Label | None = None


class Spell(NamedTuple):
    """The incidents of one stream and key that began in the same short stretch of time, for a chart."""

    stream: str
    key: str | None
    shared: bool  # they stand for several keys each, and `key` is None
    start: float
    until: float | None  # None while one is open
    critical: bool
    incidents: int
    id: str  # of one of them


def own_places(incident: Incident) -> list[Place]:
    """Returns an incident's `where`, without the keys that are in it only because they belong to the same event."""
    keys = {incident.key, *incident.signature.keys}
    key_fields = {place.field for place in incident.where if place.value in keys}
    return [place for place in incident.where if place.value in keys or place.field not in key_fields]


def write(db: sqlite3.Connection, incident: Incident) -> None:
    """Adds an incident, or replaces the one with its id. A label stays."""
    now, keys = time.time(), incident.signature.keys[:_KEYS]
    end = incident.start if incident.end is None else incident.end
    columns = {
        "id": incident.id,
        "stream": incident.stream,
        "key": incident.key,
        "keys": incident.keys,
        "event": incident.group,
        "severity": incident.severity,
        "start": incident.start,
        "now": now,
        "until": now if end is None else end + incident.step,
        "open": incident.outcome is None,
        "summary": msgspec.msgpack.encode(replace(incident, traces=[], examples=[], signature=Signature(keys=keys))),
    }
    [(number,)] = db.execute(_UPSERT, columns).fetchall()
    db.execute("INSERT OR REPLACE INTO details VALUES (?, ?)", (number, codec.dumps(incident, compress=True)))
    places = {incident.key, *keys, *(place.value for place in own_places(incident))} - {None}
    db.execute("DELETE FROM places WHERE incident = ?", (number,))
    db.executemany("INSERT INTO places VALUES (?, ?)", [(number, place) for place in places])


def read(db: sqlite3.Connection, condition: str, *values: object) -> list[Incident]:
    """Returns the whole of each incident that meets an SQL condition."""
    rows = db.execute(f"SELECT data FROM incidents JOIN details ON incident = number WHERE {condition}", values)
    return [codec.typed(codec.loads(data), Incident) for (data,) in rows]


def listed(db: sqlite3.Connection, query: Query, limit: int, offset: int) -> list[Listed]:
    """Returns the summaries of the incidents that match, the latest first."""
    condition, values = query.sql()
    order = "ORDER BY start DESC, number DESC"
    page = f"SELECT number FROM incidents WHERE {condition} {order} LIMIT ? OFFSET ?"
    rows = db.execute(
        f"SELECT summary, label FROM incidents WHERE number IN ({page}) {order}", (*values, limit, offset)
    )
    try:
        return [Listed(msgspec.msgpack.decode(summary, type=Incident), label) for summary, label in rows]
    except msgspec.DecodeError as error:
        raise codec.Damaged(str(error)) from error


def spells(db: sqlite3.Connection, query: Query, width: float, lanes: int) -> list[Spell]:
    """Sums the incidents up in stretches of `width` seconds, for the `lanes` streams and keys with most trouble."""
    condition, values = query.sql()
    rows = db.execute(
        f"""
        WITH spells AS MATERIALIZED (
            SELECT stream, iif(keys > 1, NULL, key) AS lane, keys > 1 AS shared, min(start) AS first,
                iif(max(open), NULL, max(until)) AS last, max(severity = 'critical') AS critical, count(*) AS many,
                max(number) AS latest
            FROM incidents WHERE {condition} GROUP BY stream, lane, shared, CAST(start / ? AS INTEGER)
        ), busiest AS (
            SELECT stream AS s, lane AS l, shared AS h FROM spells GROUP BY s, l, h
            ORDER BY max(last IS NULL) DESC, max(critical) DESC, sum(many) DESC, s, l LIMIT ?
        )
        SELECT stream, lane, shared, first, last, critical, many, (SELECT id FROM incidents WHERE number = latest)
        FROM spells JOIN busiest ON stream = s AND lane IS l AND shared = h
        """,
        (*values, width, lanes),
    )
    return [Spell(*row) for row in rows]


def rewrite(db: sqlite3.Connection, stream: str, change: Rewrite) -> None:
    """Passes all of a stream's incidents through a function, a few at a time, and stores those that it changes."""
    numbers = [number for (number,) in db.execute("SELECT number FROM incidents WHERE stream = ?", (stream,))]
    for first in range(0, len(numbers), _AT_ONCE):
        some = numbers[first : first + _AT_ONCE]
        before = read(db, f"number IN ({','.join('?' * len(some))})", *some)
        for old, new in zip(before, change(tuple(before)), strict=True):
            if _texts(old) != _texts(new):
                write(db, new)


def ended(incident: Incident) -> Incident:
    """Closes an incident that no stream follows any longer, at the last time that is known of it."""
    seen = [float(trace.points[0, -1]) for trace in incident.traces if trace.points.size]
    return replace(incident, outcome="ended", end=None if incident.start is None else max([incident.start, *seen]))


def _texts(incident: Incident) -> bytes:
    return msgspec.msgpack.encode(incident, enc_hook=lambda array: None)
