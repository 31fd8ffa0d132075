"""What each series was, what was expected of it and how near it came to paging, over the last days.

Time is cut into buckets, and of each series' points in a bucket only the one that came nearest to paging is kept (the
min-max thinning of plots, on one side). The more series a stream has, the wider its buckets are. As in the head block
of a time-series database, the latest points are held in memory and rewritten until their buckets are complete. They are
then sealed into tiles of packed rows, sorted by series, and the oldest tiles make way.

It has a file of its own, which is never synced. Nothing in it decides a verdict, so a damaged one is made anew.
"""

import json
import logging
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.core.arrays import Floats, Indices, Singles
from monitor.core.distinct import combined, distinct
from monitor.core.errors import Failure
from monitor.core.masking import Redactor
from monitor.core.series import Feature, ScoredPoints
from monitor.core.time import DAY
from monitor.state.store import create

log = logging.getLogger(__name__)

FILE = "timeline.db"
# For each stream.
SPAN = 4 * DAY
BYTES = 128 << 20
BYTES_IN_MEMORY = 8 << 20
NAMES = 500_000

_MEASURES = ("value", "expected", "low", "high", "strength")
ROW = np.dtype([("time", "<f8"), ("series", "<u4"), *((name, "<f4") for name in _MEASURES)])
Rows: TypeAlias = NDArray[np.void]
_Hashes: TypeAlias = NDArray[np.uint64]

_WIDTHS = (10, 60, 300, 900, 1800, 3600)  # seconds; each is a multiple of the one before
_FINE_ROWS = 1_000_000  # the buckets are the narrowest in which SPAN takes no more rows than this
_TILE_ROWS = 1_024
_CHARACTERS = 400  # of a name
_WAITING_POINTS, _WAITING_BATCHES, _WAITING_SECONDS = 30_000, 200, 5
_SCHEMA = """
PRAGMA user_version = 2;
CREATE TABLE streams (name TEXT PRIMARY KEY, redact TEXT);
CREATE TABLE series (
    id INTEGER PRIMARY KEY AUTOINCREMENT, stream TEXT, key TEXT, feature TEXT, quotes INTEGER, seen REAL,
    UNIQUE (stream, key, feature)
);
CREATE TABLE tiles (
    id INTEGER PRIMARY KEY, stream TEXT, sealed INTEGER, width REAL, first REAL, last REAL, lowest INTEGER,
    highest INTEGER, size INTEGER, data BLOB
);
CREATE INDEX tiles_by_time ON tiles (stream, last, first, lowest, highest, width, sealed, size);
"""


class Name(NamedTuple):
    """Which series a row belongs to. All of it is masked."""

    id: int
    key: str | None
    feature: str


class Point(NamedTuple):
    """One value of a series against its band, with None for what is unknown."""

    name: Name
    time: float
    value: float | None
    expected: float | None
    low: float | None
    high: float | None
    strength: float | None  # it pages at 1, or at -1 for a fall


class Moment(NamedTuple):
    """How a stream's series stood in a short stretch of time."""

    start: float
    end: float
    series: int  # how many matched
    points: list[Point]  # one for each series, the nearest to paging first


class Timeline:
    """The kept points of all streams. The loop writes them, and any thread or a `guest` command may read them."""

    def __init__(self, directory: Path | None, *, guest: bool = False) -> None:
        self._path, self._guest = directory and directory / FILE, guest
        self._bytes = BYTES if directory else BYTES_IN_MEMORY
        self._heads: dict[str, _Head] = {}
        self._redact: dict[str, tuple[str, ...]] = {}
        self._turn = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._failing = False

    def configure(self, redact: Mapping[str, Sequence[str]]) -> None:
        """Takes each stream's `redact` patterns. New ones reach back, and other streams' points are dropped."""
        self._heads = {stream: self._heads.get(stream) or _Head(stream) for stream in redact}
        self._redact = {stream: tuple(patterns) for stream, patterns in redact.items()}
        with self._forgiven(), self._connected() as db:
            for table, column in ("tiles", "stream"), ("series", "stream"), ("streams", "name"):
                db.execute(f"DELETE FROM {table} WHERE {column} NOT IN ({','.join('?' * len(redact))})", list(redact))
            for stream, head in self._heads.items():
                head.mask_with(db, self._redact[stream])

    def add(self, stream: str, batches: Sequence[ScoredPoints], now: float) -> None:
        """Takes scored points in. They can be read after the next `flush` that finds them due."""
        head = self._heads[stream]
        head.waiting += [batch for batch in batches if len(batch.value)]
        if len(head.waiting) > _WAITING_BATCHES or sum(len(each.value) for each in head.waiting) > _WAITING_POINTS:
            self._save(head, now)

    def flush(self, now: float) -> None:
        """Writes what has waited for a few seconds, unless a page is being read just now."""
        for head in list(self._heads.values()):
            if head.waiting and abs(now - head.saved) >= _WAITING_SECONDS and not self._turn.locked():
                self._save(head, now)

    def close(self) -> None:
        """Writes all that waits, and closes the file."""
        for head in list(self._heads.values()):
            if head.waiting:
                self._save(head, time.time())
        with self._turn:
            self._disconnect()

    def span(self, stream: str) -> tuple[float, float] | None:
        """Returns the times of a stream's first and last kept points."""
        with self._connected() as db:
            first, last = db.execute("SELECT min(first), max(last) FROM tiles WHERE stream = ?", (stream,)).fetchone()
        return None if first is None else (first, last)

    def moment(self, stream: str, at: float, within: float, limit: int, *, key: str = "", find: str = "") -> Moment:
        """Returns each series' point that came nearest to paging, `within` so many seconds of a time.

        The stretch is widened to whole buckets, and to the sample before it if the samples are further apart than that.
        `key` asks for that key alone, and `find` for series that have each of its words in their key or name.
        In double quotes, it is a whole name.
        """
        with self._connected() as db:
            wanted = _matching(db, stream, key, find)
            query = "SELECT max(width) FROM tiles WHERE stream = ? AND last >= ? AND first <= ?"
            width = db.execute(query, (stream, at - _WIDTHS[-1], at + _WIDTHS[-1])).fetchone()[0] or 1
            start, end = (at - within) // width * width, ((at + within) // width + 1) * width
            nearest, count = _nearest(_read(db, stream, start, end, wanted), limit)
            if not count:
                earlier = (rows["time"].max() for rows in _read(db, stream, start - _WIDTHS[-1], end, wanted))
                start = float(max(earlier, default=start)) // width * width
                nearest, count = _nearest(_read(db, stream, start, end, wanted), limit)
            query = "SELECT id, nullif(key, ''), feature FROM series WHERE id = ?"
            points = [
                Point(Name(*name), when, *(float(f"{each:.7g}") if np.isfinite(each) else None for each in measures))
                for when, series, *measures in nearest.tolist()
                for name in db.execute(query, (series,))
            ]
        return Moment(start, end, count, points)

    def rows(self, stream: str, series: Sequence[int], start: float, end: float) -> list[Rows]:
        """Returns the kept points of each of some series, in order of time."""
        with self._connected() as db:
            rows = np.concatenate([np.empty(0, ROW), *_read(db, stream, start, end, np.unique(series))])
        rows = rows[np.argsort(rows["time"])]
        return [rows[rows["series"] == id] for id in series]

    def _save(self, head: "_Head", now: float) -> None:
        with self._forgiven():
            with self._connected() as db:
                head.mask_with(db, self._redact[head.stream])  # in case the disk was full when a pattern came
                head.save(db, now, self._bytes)
            self._failing = False

    @contextmanager
    def _forgiven(self) -> Iterator[None]:
        """Lets scoring go on if the file cannot be written. What was held in memory is then dropped."""
        try:
            yield
        except Failure as error:
            if not self._failing:
                log.warning("%s Scoring goes on, but `explain` will have a gap.", error)
            self._failing, self._heads = True, {stream: _Head(stream) for stream in self._heads}

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Gives the connection for one transaction, and opens it if need be."""
        with self._turn:
            try:
                self._db = self._db or self._connect()
                with self._db:
                    yield self._db
            except (OSError, sqlite3.OperationalError) as error:
                raise Failure(f"{self._path} cannot be used: {error}. Check its disk and its permissions.") from None
            except sqlite3.DatabaseError as error:
                self._disconnect()
                self._heads = {stream: _Head(stream) for stream in self._heads}
                if self._path and not self._guest:
                    with suppress(OSError):
                        self._path.unlink()
                raise Failure(f"{self._path} is damaged ({error}). The daemon makes it anew.") from None

    def _connect(self) -> sqlite3.Connection:
        if self._path and not self._guest and not (self._path.exists() and self._path.stat().st_size):
            create(self._path, _SCHEMA)
        path = self._path if self._path and self._path.exists() else None
        db = sqlite3.connect(path or ":memory:", timeout=10 if self._guest else 1, check_same_thread=False)
        settings = "PRAGMA synchronous = OFF; PRAGMA secure_delete = ON; PRAGMA cache_size = -512;"
        db.executescript(settings if path else settings + _SCHEMA)
        return db

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
        self._db = None


@dataclass(slots=True)
class _Head:
    """One stream's points that are not sealed yet, and the ids of its series."""

    stream: str
    waiting: list[ScoredPoints] = field(default_factory=list)
    saved: float = 0.0
    rows: Rows = field(default_factory=lambda: np.empty(0, ROW))
    width: int = _WIDTHS[0]
    redactor: Redactor = field(default_factory=Redactor)
    # A series is known by a hash of its unmasked names, in this process only. Both arrays are in order of the hashes.
    hashes: _Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    ids: NDArray[np.uint32] = field(default_factory=lambda: np.empty(0, np.uint32))
    day: float = 0.0  # they are looked up afresh each day, which marks those that are still in use
    redact: tuple[str, ...] | None = None
    trimmed: object = None

    def mask_with(self, db: sqlite3.Connection, redact: tuple[str, ...]) -> None:
        """Masks the stored names again if the patterns are not those that they were masked with."""
        if redact == self.redact:
            return
        self.redact, self.redactor, self.day = redact, Redactor(redact), np.nan
        if db.execute(
            "SELECT 1 FROM streams WHERE name = ? AND redact = ?", (self.stream, json.dumps(redact))
        ).fetchone():
            return
        db.execute("INSERT OR REPLACE INTO streams VALUES (?, ?)", (self.stream, json.dumps(redact)))
        if old := db.execute("SELECT key, feature, quotes, id FROM series WHERE stream = ?", (self.stream,)).fetchall():
            keys, features, quotes, ids = zip(*old, strict=True)
            new = zip(*self._masked(pl.Series(keys), features, quotes), ids, strict=True)
            db.executemany("UPDATE OR REPLACE series SET key = ?1, feature = ?2 WHERE id = ?3", new)

    def save(self, db: sqlite3.Connection, now: float, budget: int) -> None:
        """Thins the waiting points, writes them, and seals the buckets that are complete."""
        batches, self.waiting = self.waiting, []
        new, was = self._thinned(db, batches, now), self.width
        latest = float(np.nan_to_num(batches[-1].times[-1], nan=now))
        fine = min(_FINE_ROWS, budget // ROW.itemsize)
        self.width = next((width for width in _WIDTHS if len(self.ids) * SPAN / width <= fine), _WIDTHS[-1])
        # Only the new rows in the head's buckets are thinned again. `take` and `compress` are quicker than indexing.
        again = (new["time"] < self.rows["time"].max(initial=-np.inf) + self.width) | (self.width > was)
        rows = _joined(self.rows, new.compress(again))
        rows = rows.take(_strongest(_cells(rows["series"], rows["time"], self.width), rows["strength"]))
        self.rows = _joined(rows, new.compress(~again))
        if self.saved:
            db.execute("DELETE FROM tiles WHERE stream = ? AND NOT sealed", (self.stream,))
        else:  # all that there is of what an earlier process left open
            db.execute("UPDATE tiles SET sealed = 1 WHERE stream = ? AND NOT sealed", (self.stream,))
        complete = self.rows["time"] // self.width != latest // self.width
        complete |= len(complete) > NAMES
        if complete.sum() >= _TILE_ROWS:
            self._write(db, self.rows.compress(complete), sealed=True)
            self.rows = self.rows.compress(~complete)
            self._trim(db, min(latest, now) - SPAN, budget - self.rows.nbytes)
        self._write(db, self.rows, sealed=False)
        self.saved = now

    def _thinned(self, db: sqlite3.Connection, batches: Sequence[ScoredPoints], now: float) -> Rows:
        """Returns the strongest point of each series in each bucket, and gives the new series their ids."""
        keys = pl.concat([batch.keys.cast(pl.String).fill_null("") for batch in batches])
        times = np.nan_to_num(np.concatenate([batch.times for batch in batches]), nan=now)
        features: list[Feature] = []
        samples, columns, first, shared = [], [], 0, None
        for batch in batches:
            if batch.points.features is not shared:
                features += (shared := batch.points.features)
            samples.append(batch.points.sample + first)
            columns.append(batch.points.feature + (len(features) - len(batch.points.features)))
            first += len(batch.times)
        sample, column = np.concatenate(samples), np.concatenate(columns)
        names = np.fromiter((hash(feature.name) for feature in features), np.int64, len(features)).view(np.uint64)
        of_key = keys.hash().to_numpy()
        strength = np.concatenate([batch.strength for batch in batches])
        kept = _strongest(_cells(of_key, times, self.width)[sample] + names[column], strength)
        sample, column = sample[kept], column[kept]
        hashes = of_key[sample] + names[column]

        if (day := min(times[-1], now) // DAY) != self.day or len(self.ids) > NAMES:
            self.day, self.hashes, self.ids = day, self.hashes[:0], self.ids[:0]
        distinct, which = np.unique(hashes, return_inverse=True)
        example = np.empty(len(distinct), np.intp)
        example[which] = np.arange(len(which))
        if len(new := example[~np.isin(distinct, self.hashes, assume_unique=True)]):
            ids = self._register(db, keys.gather(sample[new]), [features[place] for place in column[new].tolist()])
            places = np.searchsorted(self.hashes, hashes[new])
            self.hashes, self.ids = np.insert(self.hashes, places, hashes[new]), np.insert(self.ids, places, ids)
        rows = np.empty(len(kept), ROW)
        rows["time"], rows["series"] = times[sample], self.ids[np.searchsorted(self.hashes, distinct)][which]
        for measure in _MEASURES:
            rows[measure] = np.concatenate([getattr(batch, measure) for batch in batches])[kept]
        return rows

    def _register(self, db: sqlite3.Connection, keys: pl.Series, features: Sequence[Feature]) -> list[int]:
        """Stores the masked names of some series, and returns their ids."""
        quotes = [feature.name != feature.label for feature in features]
        masked = zip(*self._masked(keys, [feature.name for feature in features], quotes), strict=True)
        query = (
            "INSERT INTO series (key, feature, stream, quotes, seen) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT DO UPDATE SET seen = excluded.seen RETURNING id"
        )
        return [
            db.execute(query, (*names, self.stream, quoting, (self.day + 1) * DAY)).fetchone()[0]
            for names, quoting in zip(masked, quotes, strict=True)
        ]

    def _masked(self, keys: pl.Series, features: Sequence[str], quotes: Sequence[bool]) -> tuple[list[str], list[str]]:
        """Masks each key, and each feature's name that quotes a log. The user's own column names are left alone."""
        names = pl.Series(features, dtype=pl.String)
        names = self.redactor.column(names).zip_with(pl.Series(quotes).cast(pl.Boolean), names)
        return self.redactor.column(keys).str.head(_CHARACTERS).to_list(), names.str.head(_CHARACTERS).to_list()

    def _write(self, db: sqlite3.Connection, rows: Rows, *, sealed: bool) -> None:
        rows = rows.take(np.argsort(rows["series"]))
        for first in range(0, len(rows), _TILE_ROWS):
            tile = rows[first : first + _TILE_ROWS]
            bounds = (tile["time"].min(), tile["time"].max(), int(tile["series"][0]), int(tile["series"][-1]))
            values = (self.stream, sealed, self.width, *bounds, tile.nbytes, tile.tobytes())
            db.execute("INSERT INTO tiles VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)

    def _trim(self, db: sqlite3.Connection, oldest: float, budget: int) -> None:
        """Drops the tiles that are too old, then the first written until the rest fit, and then unused names."""
        mine = {"stream": self.stream, "oldest": oldest, "budget": budget, "names": NAMES}
        db.execute("DELETE FROM tiles WHERE stream = :stream AND last < :oldest", mine)
        if db.execute("SELECT total(size) > :budget FROM tiles WHERE stream = :stream", mine).fetchone()[0]:
            totals = "SELECT id, sum(size) OVER (ORDER BY id DESC) AS total FROM tiles WHERE stream = :stream"
            db.execute(f"DELETE FROM tiles WHERE id IN (SELECT id FROM ({totals}) WHERE total > :budget)", mine)
        if self.trimmed != (state := (self.day, len(self.ids) // _TILE_ROWS)):  # this reads all names, so it is rare
            self.trimmed = state
            spare = "SELECT id FROM series WHERE stream = :stream ORDER BY seen DESC, id DESC LIMIT -1 OFFSET :names"
            db.execute(f"DELETE FROM series WHERE stream = :stream AND (seen < :oldest OR id IN ({spare}))", mine)


def _joined(*parts: Rows) -> Rows:
    return np.concatenate([part.view(np.uint8) for part in parts]).view(ROW)  # as bytes, and not field by field


def _cells(series: NDArray[np.unsignedinteger], times: Floats, width: int) -> _Hashes:
    """Returns a number for each pair of a series and a bucket."""
    return series.astype(np.uint64) + combined(np.floor(times / width).astype(np.int64))


def _strongest(groups: NDArray[np.unsignedinteger], strength: Singles) -> Indices:
    """Returns the place of each group's strongest point, or of its last among equals, in rising order."""
    # Floats that are not negative sort as their bits do, so one maximum finds both the strength and the place.
    bits = np.fmax(np.abs(strength), 0, dtype=np.float32).view(np.uint32).astype(np.uint64)
    ranks = bits << np.uint64(32) | np.arange(len(bits), dtype=np.uint64)
    heads, group = distinct(groups)
    best = np.zeros(len(heads), np.uint64)
    np.maximum.at(best, group, ranks)
    return np.sort(best.astype(np.uint32)).astype(np.intp)


def _matching(db: sqlite3.Connection, stream: str, key: str, find: str) -> Indices | None:
    """Returns the sorted ids of the series that are asked for, or None for all."""
    if find[:1] == find[-1:] == '"':
        asked = [("feature = ?", find[1:-1])]
    else:
        asked = [("instr(lower(key || ' ' || feature), lower(?))", word) for word in find.split()[:20]]
    if not (asked := asked + [("key = ?", key)] * bool(key)):
        return None
    conditions, values = zip(("stream = ?", stream), *asked, strict=True)
    found = db.execute(f"SELECT id FROM series WHERE {' AND '.join(conditions)}", values)
    return np.sort(np.fromiter((id for (id,) in found), np.intp))


def _read(db: sqlite3.Connection, stream: str, start: float, end: float, wanted: Indices | None) -> Iterator[Rows]:
    """Yields the rows from `start` up to `end` in small runs, from only the tiles that may hold a wanted series."""
    query = "SELECT id, lowest, highest FROM tiles WHERE stream = ? AND last >= ? AND first < ?"
    ids, lowest, highest = np.array(db.execute(query, (stream, start, end)).fetchall(), np.intp).reshape(-1, 3).T
    if wanted is not None:
        ids = ids[np.searchsorted(wanted, lowest) < np.searchsorted(wanted, highest, side="right")]
    tiles = db.execute(
        "SELECT data FROM tiles WHERE id IN (SELECT value FROM json_each(?))", [json.dumps(ids.tolist())]
    )
    while data := b"".join(tile for (tile,) in tiles.fetchmany(8)):
        if len(data) % ROW.itemsize:
            raise sqlite3.DatabaseError("a tile is cut short")
        rows = np.frombuffer(data, ROW)
        rows = rows if wanted is None else rows[np.isin(rows["series"], wanted)]
        if len(rows := rows[(rows["time"] >= start) & (rows["time"] < end)]):
            yield rows


def _nearest(runs: Iterable[Rows], limit: int) -> tuple[Rows, int]:
    """Returns the strongest row of each of the `limit` strongest series, and how many series there are in all."""
    best, seen = np.empty(0, ROW), [np.empty(0, np.uint32)]
    for run in runs:
        rows = np.concatenate([best, run])
        order = np.argsort(-np.fmax(np.abs(rows["strength"]), -1), kind="stable")
        series, firsts = np.unique(rows["series"][order], return_index=True)
        best = rows[order[np.sort(firsts)[:limit]]]
        seen.append(series)
    ids = np.sort(np.concatenate(seen))
    return best, int(np.count_nonzero(ids[1:] != ids[:-1])) + bool(len(ids))
