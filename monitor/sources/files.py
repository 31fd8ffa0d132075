"""Follows the files that a stream's inputs name, through whatever is done to them."""

import contextlib
import itertools
import logging
import os
import time
from collections import deque
from collections.abc import Sequence

import msgspec

from monitor.core import codec
from monitor.core.arrays import State
from monitor.core.errors import Failure
from monitor.core.records import Chunk
from monitor.sources import names
from monitor.sources.cursor import CUT_SHORT, Cursor, Position
from monitor.sources.file import File, Inode
from monitor.sources.lines import Lines
from monitor.sources.listing import Entry, Excluded, Listing
from monitor.sources.rotation import Search

log = logging.getLogger(__name__)

BUSY_SECONDS = 60.0  # a file that has changed this lately is looked at every time
QUIET_LOOKS = 64  # and so many of the others, in turn
# How long a rotated file must be quiet before it is let go, if its writer has moved on and if not.
LET_GO_SECONDS = 5.0, 300.0
# How long a vanished file may take to turn up, if its directory has vanished too (a lost mount) and if not.
FORGET_SECONDS = 86400.0, 10.0
VANISHED = 4096


class Files:
    def __init__(self, specs: Sequence[str], encoding: str, excluded: Excluded, saved: State | None) -> None:
        self.problems: dict[str, str] = {}
        self.astray = False  # a file is not where it was, so a survey is due
        self._specs, self._lines, self._excluded = specs, Lines.of(encoding), excluded
        saved = saved or {"positions": [], "since": {}, "opened": 0}
        self._since: dict[str, float] = {spec: saved["since"].get(spec, time.time()) for spec in specs}
        self._opened: int = saved["opened"]
        positions = codec.typed(saved["positions"], list[Position])
        for position in positions:
            position.lines.recode(encoding)
        self._cursors = [Cursor(position, File(position.path, position.inode), lost=True) for position in positions]
        self._busy: dict[Cursor, float] = {}  # and when each last changed
        self._rounds = 0
        self._backlogs: list[deque[tuple[Cursor, int]]] = []  # found together, and the bytes that each has to go
        self._endings: deque[Chunk] = deque()
        self._probes: dict[Inode, File] = {}
        self._refused: dict[Cursor, str] = {}

    def survey(self, now: float) -> Listing:
        """Works out afresh which file is which. It may raise Busy, and is then to be called again."""
        self.astray = True
        listing = Listing(self._specs, (cursor.position for cursor in self._cursors), self._excluded)
        search = Search(listing, self._cursors, self._since, self._probes)
        # Whoever has read most chooses first: one that has read only a header fits many files.
        cursors = sorted(self._cursors, key=lambda cursor: (cursor.gone_at is not None, -cursor.position.offset))
        homeless = [c for c in cursors if not self._settle(c, search.same_inode(c) or search.same_bytes(c))]
        for cursor in homeless:
            if not self._settle(cursor, search.shorter_copy(cursor)):
                self._miss(cursor, now)
        vanished = [cursor for cursor in self._cursors if cursor.lost]
        for cursor in vanished[:-VANISHED]:
            self._forget(cursor)
        for entry in search.left_over():
            self._begin(entry)
        while self._probes:
            self._probes.popitem()[1].close()
        self.astray = search.overtaken
        self._queue([cursor for cursor in self._cursors if cursor.moved], now)
        self.problems = listing.problems | {cursor.position.source: why for cursor, why in self._refused.items()}
        return listing

    def look(self, now: float) -> None:
        self._rounds = self._rounds + QUIET_LOOKS if self._rounds + QUIET_LOOKS < len(self._cursors) else 0
        for cursor in {*self._busy, *self._cursors[self._rounds : self._rounds + QUIET_LOOKS]}:
            self._look(cursor, now)

    def unread(self) -> list[Cursor]:
        return [cursor for cursor in self._busy if cursor.unread]

    def ready(self, unread: list[Cursor]) -> list[Cursor]:
        """Files that were found together are read oldest first, each as far as it went then."""
        self._shorten_backlogs()
        later = {cursor for backlog in self._backlogs for cursor, _ in itertools.islice(backlog, 1, None)}
        return [cursor for cursor in unread if cursor not in later] or unread

    def read(self, cursor: Cursor, now: float) -> Chunk | None:
        try:
            chunk = cursor.read(now)
            if cursor.unfinished and now - cursor.stamp[1] > LET_GO_SECONDS[0] and not chunk:
                raise Failure(CUT_SHORT.format(cursor.position.path))
        except FileNotFoundError:
            self._lose(cursor)
        except (OSError, Failure) as error:
            cursor.unread = 0
            why = names.cannot_read(cursor.position.path, error) if isinstance(error, OSError) else str(error)
            self._refused[cursor] = why
            if cursor.position.source in self._specs and all(spec.endswith(".gz") for spec in self._specs):
                raise Failure(why) from None  # such a run is meant to end, and now it never would
        else:
            self._refused.pop(cursor, None)
            return chunk
        return None

    def ending(self) -> Chunk | None:
        """The last chunk of a file that is gone."""
        return self._endings.popleft() if self._endings else None

    @property
    def ended(self) -> bool:
        """Only gzip files that are named one by one ever end."""
        if self._endings or not all(spec.endswith(".gz") for spec in self._specs):
            return False
        return {cursor.position.source for cursor in self._cursors if cursor.position.ended} >= set(self._specs)

    def snapshot(self) -> State:
        positions = msgspec.to_builtins([cursor.position for cursor in self._cursors])
        return {"positions": positions, "since": dict(self._since), "opened": self._opened}

    def close(self) -> None:
        for file in *(cursor.file for cursor in self._cursors), *self._probes.values():
            file.close()

    def _begin(self, entry: Entry) -> None:
        self._opened += 1
        source, lines = names.shown(entry.source), msgspec.structs.replace(self._lines)
        position = Position(origin=f"{source}#{self._opened}", source=source, lines=lines, home=entry.home)
        cursor = Cursor(position, File(entry.path, entry.inode), lost=True)
        with contextlib.suppress(OSError):
            position.move(cursor.file, 0)
        self._cursors.append(cursor)
        self._settle(cursor, (entry, cursor.file))

    def _settle(self, cursor: Cursor, found: tuple[Entry, File] | None) -> bool:
        if found:
            entry, file = found
            position = cursor.position
            if file is not cursor.file:
                cursor.file.close()
            cursor.moved |= cursor.lost or file is not cursor.file or entry.path != position.path
            cursor.file, cursor.lost, cursor.gone_at = file, False, None
            cursor.rotated = not entry.named or entry.path != position.home
            position.spec, position.path, position.inode = entry.spec, entry.path, entry.inode
        return found is not None

    def _miss(self, cursor: Cursor, now: float) -> None:
        """It is in no listed file. While it is open we can read on, though it is deleted or moved far away."""
        position = cursor.position
        if cursor.gone_at is None:
            cursor.gone_at, cursor.rotated, cursor.moved = now, True, True
        cursor.lost |= not cursor.file.is_open or position.inode != cursor.file.inode or position.ended
        if position.spec not in self._specs or not position.head_size:
            self._forget(cursor)
        elif cursor.lost:
            cursor.unread = 0
            cursor.file.close()
            cursor.file = File(position.path, position.inode)
            if now - cursor.gone_at >= FORGET_SECONDS[_directory_is_there(position)]:
                self._forget(cursor)

    def _lose(self, cursor: Cursor) -> None:
        cursor.lost, cursor.unread, self.astray = True, 0, True

    def _forget(self, cursor: Cursor) -> None:
        position = cursor.position
        cursor.unread = 0
        cursor.file.close()
        self._cursors.remove(cursor)
        self._busy.pop(cursor, None)
        self._refused.pop(cursor, None)
        if position.owed and position.head_size and position.spec in self._specs:
            log.warning("%s: %d bytes were not read before the file went for good.", position.source, position.owed)
        if position.offset and not position.ended:
            self._endings.append(position.lines.chunk(position.source, position.origin, b"", last=True))

    def _queue(self, moved: list[Cursor], now: float) -> None:
        for cursor in {*moved, *self._refused, *(cursor for cursor in self._cursors if cursor.unfinished)}:
            cursor.moved, cursor.stamp = False, (-1, 0.0)
            self._look(cursor, now)
        behind = [cursor for cursor in moved if cursor.unread]
        places = {spec: place for place, spec in enumerate(self._specs)}
        ordered = names.oldest_first(
            behind, lambda cursor: (cursor.position.path, places.get(cursor.position.spec, -1), cursor.stamp[1])
        )
        self._backlogs.append(deque((cursor, cursor.stamp[0]) for cursor in ordered))
        self._shorten_backlogs()

    def _shorten_backlogs(self) -> None:
        for backlog in self._backlogs:
            while backlog and not (backlog[0][0].unread and backlog[0][0].taken < backlog[0][1]):
                backlog.popleft()
        self._backlogs = [backlog for backlog in self._backlogs if backlog]

    def _look(self, cursor: Cursor, now: float) -> None:
        if cursor.lost:
            self._busy.pop(cursor, None)
            return
        try:
            if cursor.look():
                self._busy[cursor], cursor.closing = now, False
        except OSError:
            self._lose(cursor)
        if cursor not in self._busy or cursor.unread:
            return
        quiet = now - self._busy[cursor]
        if cursor.rotated and not cursor.closing and (cursor.position.owed or cursor.gone_at is not None):
            deleted = cursor.file.deleted
            if quiet < LET_GO_SECONDS[not (deleted or _writer_moved_on(cursor.position))]:
                return
            if deleted and not cursor.position.owed:
                self._forget(cursor)
            else:
                cursor.closing, cursor.unread = True, 1
        elif quiet > BUSY_SECONDS or now - cursor.stamp[1] > BUSY_SECONDS:
            del self._busy[cursor]


def _writer_moved_on(position: Position) -> bool:
    with contextlib.suppress(OSError):
        return os.path.getsize(position.home) > 0
    return False


def _directory_is_there(position: Position) -> bool:
    """A mount point without its file system does not count."""
    with contextlib.suppress(OSError):
        return position.inode[0] in (0, os.stat(os.path.dirname(position.home)).st_dev)
    return False
