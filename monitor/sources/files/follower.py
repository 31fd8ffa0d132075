"""Follows the files that a stream's inputs name, through whatever is done to them."""

import contextlib
import itertools
import logging
import os
import time
from collections import deque
from collections.abc import Sequence

from msgspec.structs import replace

from monitor.config import Settings
from monitor.core.errors import Failure
from monitor.core.records import Chunk
from monitor.sources.files import names
from monitor.sources.files.cursor import Cursor
from monitor.sources.files.file import File, Inode
from monitor.sources.files.listing import Entry, Excluded, Listing
from monitor.sources.files.rotation import ArchiveSearch, Search
from monitor.sources.lines import HEAD_BYTES, Lines, NotText
from monitor.sources.state import FilePosition, SourcePosition

log = logging.getLogger(__name__)

BUSY_SECONDS = 60.0  # a file that has changed this lately is looked at every time
QUIET_LOOKS = 64, 400  # and so many of the others, in turn: at least each time, and each second
# How long a rotated file must be quiet before it is let go, if its writer has moved on and if not.
LET_GO_SECONDS = 5.0, 300.0
# How long a vanished file may take to turn up, if its directory has vanished too (a lost mount) and if not.
FORGET_SECONDS = 86400.0, 10.0
GAP_SECONDS = 1.5  # a file that has been missing for so long is not in the middle of a rotation
VANISHED = 4096  # the most positions that are kept for files that are missing


class Files:
    """The cursors of one stream's files. Its owner calls `survey` now and then, and `look` before each read."""

    def __init__(self, specs: Sequence[str], settings: Settings, excluded: Excluded, saved: SourcePosition) -> None:
        self.problems: dict[str, str] = {}  # by path
        self.gaps = 0
        self.survey_due = False  # a file is not where it was
        self._specs, self._encoding, self._excluded = specs, settings.encoding, excluded
        self._history_folders = [os.path.abspath(os.path.dirname(spec)) for spec in settings.history]
        self._since = {spec: saved.followed_since.get(spec, time.time()) for spec in specs}
        self._opened, self._archives = saved.files_opened, dict(saved.archives)
        self._cursors = [Cursor(_copied(each), File(each.path, each.inode), lost=True) for each in saved.files]
        for cursor in self._cursors:
            cursor.lines.recode(settings.encoding)
        # Those that were being written to at the stop, and have not been found since.
        self._unseen = {each for each in self._cursors if each.position.path == each.position.home}
        self._busy: dict[Cursor, float] = {}  # and when each last changed
        self._next_quiet, self._looked = 0, 0.0
        self._backlogs: list[deque[tuple[Cursor, int]]] = []  # found together, and the bytes that each has to go
        self._endings: deque[Chunk] = deque()
        self._probes: dict[Inode, File] = {}
        self._refused: dict[Cursor, str] = {}
        self._never_matched = set(specs) - {position.spec for position in saved.files}
        self._passed_over: set[str] = set()

    def survey(self, now: float) -> Listing:
        """Works out afresh which file is which. It may raise Busy, and is then to be called again."""
        self.survey_due = True
        listing = Listing(self._specs, (each.position for each in self._cursors), self._excluded, self._archives)
        search = Search(listing, self._cursors, self._since, self._probes)
        # Whoever has read most chooses first: one that has read only a header fits many files.
        cursors = sorted(self._cursors, key=lambda cursor: (cursor.gone_at is not None, -cursor.position.offset))
        homeless = [c for c in cursors if not self._settle(c, search.same_inode(c) or search.same_bytes(c))]
        homeless = [cursor for cursor in homeless if not self._settle(cursor, search.shorter_copy(cursor))]
        if self._find_archives(homeless):
            return self.survey(now)
        for cursor in homeless:
            self._miss(cursor, now)
        vanished = [cursor for cursor in self._cursors if cursor.lost]
        for cursor in vanished[:-VANISHED]:
            self._forget(cursor)
        for entry in search.left_over():
            self._begin(entry)
        while self._probes:
            self._probes.popitem()[1].close()
        self.survey_due = search.overtaken
        self._queue([cursor for cursor in self._cursors if cursor.moved], now)
        self._never_matched &= set(listing.unmatched)
        # Some programs, such as rsyslog, make the new file after a rotation only once they have a line for it.
        rotated = {cursor.position.source for cursor in self._cursors if cursor.rotated and cursor.gone_at is None}
        self.problems = (
            {path: why for path, why in listing.problems.items() if path not in rotated or path not in listing.missing}
            | {spec: f"{spec} matches no file. Check the path." for spec in self._never_matched}
            | {cursor.position.source: why for cursor, why in self._refused.items()}
        )
        return listing

    def look(self, now: float) -> None:
        """Finds the files that have grown: all that are busy, and a few of the quiet ones."""
        start = self._next_quiet if self._next_quiet < len(self._cursors) else 0
        self._next_quiet = start + max(QUIET_LOOKS[0], int(QUIET_LOOKS[1] * abs(now - self._looked)))
        self._looked = now
        for cursor in {*self._busy, *self._cursors[start : self._next_quiet]}:
            self._look(cursor, now)

    def unread(self) -> list[Cursor]:
        """Returns the cursors that have bytes to read."""
        return [cursor for cursor in self._busy if cursor.unread]

    def ready(self, unread: list[Cursor]) -> list[Cursor]:
        """Returns those whose turn has come. Files found together are read oldest first, as far as they went then."""
        self._shorten_backlogs()
        later = {cursor for backlog in self._backlogs for cursor, _ in itertools.islice(backlog, 1, None)}
        return [cursor for cursor in unread if cursor not in later] or unread

    def read(self, cursor: Cursor, now: float) -> Chunk | None:
        """Returns a cursor's next lines. A file that cannot be read becomes one of the `problems`."""
        try:
            chunk = cursor.read(now)
            if cursor.unfinished and now - cursor.stamp[1] > LET_GO_SECONDS[0] and not chunk:
                raise Failure(cursor.cut_short)
        except FileNotFoundError:
            self._lose(cursor)
        except OSError as error:
            self._refuse(cursor, names.cannot_read(cursor.position.path, error))
        except Failure as error:
            if isinstance(error, NotText) and cursor.position.source not in self._specs:
                self._pass_over(cursor)
            else:
                self._refuse(cursor, str(error))
        else:
            self._refused.pop(cursor, None)
            cursor.binary = False
            return chunk
        return None

    def ending(self) -> Chunk | None:
        """Returns the last chunk of a file that is gone."""
        return self._endings.popleft() if self._endings else None

    @property
    def ended(self) -> bool:
        """Whether all has been read for good. Only compressed files that are named one by one ever end."""
        if self._endings or not self._can_end:
            return False
        return {cursor.position.source for cursor in self._cursors if cursor.position.ended} >= set(self._specs)

    def position(self) -> SourcePosition:
        """Returns where each file resumes."""
        homes = {names.family(cursor.position.home) for cursor in self._cursors} if self._archives else ()
        return SourcePosition(
            files=[_copied(cursor.position) for cursor in self._cursors],
            followed_since=dict(self._since),
            files_opened=self._opened,
            archives={home: folder for home, folder in self._archives.items() if home in homes},
        )

    def close(self) -> None:
        """Closes all its files."""
        for file in *(cursor.file for cursor in self._cursors), *self._probes.values():
            file.close()

    @property
    def _can_end(self) -> bool:
        return all(spec.endswith(names.COMPRESSED) for spec in self._specs)

    def _refuse(self, cursor: Cursor, why: str) -> None:
        cursor.unread = 0
        self._refused[cursor] = why
        if cursor.position.source in self._specs and self._can_end:
            raise Failure(why) from None  # such a run is meant to end, and now it never would

    def _pass_over(self, cursor: Cursor) -> None:
        cursor.binary, cursor.unread, cursor.position.owed = True, 0, 0
        cursor.file.close()
        if (family := names.family(cursor.position.source)) not in self._passed_over:
            self._passed_over.add(family)
            log.info("%s is not text, so it is left out.", cursor.position.source)

    def _find_archives(self, homeless: list[Cursor]) -> bool:
        """Looks for where vanished files were rotated to, and returns whether it found a new directory to list."""
        vanished = [
            cursor
            for cursor in homeless
            if cursor.gone_at is None and not cursor.binary and cursor.position.spec in self._specs
        ]
        if not vanished:
            return False
        search, before = ArchiveSearch(self._history_folders), dict(self._archives)
        for cursor in vanished:
            if folder := search.find(cursor, self._since[cursor.position.spec]):
                self._archives[names.family(cursor.position.home)] = folder
        return self._archives != before

    def _begin(self, entry: Entry) -> None:
        self._opened += 1
        source, lines = names.shown(entry.source), Lines.of(self._encoding).position
        position = FilePosition(origin=f"{source}#{self._opened}", source=source, lines=lines, home=entry.home)
        cursor = Cursor(position, File(entry.path, entry.inode), lost=True)
        with contextlib.suppress(OSError):
            cursor.move(cursor.file, 0)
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
            self._unseen.discard(cursor)
        return found is not None

    def _miss(self, cursor: Cursor, now: float) -> None:
        """Deals with a file that is in no listed directory. If it is still open, it can be read to its end."""
        position = cursor.position
        if cursor.gone_at is None:
            cursor.gone_at, cursor.rotated, cursor.moved = now, True, True
        cursor.lost |= not cursor.file.is_open or position.inode != cursor.file.inode or position.ended
        if position.spec not in self._specs or not position.head_size or cursor.binary:
            self._forget(cursor)
        elif cursor.lost:
            cursor.unread = 0
            cursor.file.close()
            cursor.file = File(position.path, position.inode)
            mounted = _directory_is_there(position)
            if mounted and now - cursor.gone_at >= GAP_SECONDS:
                self._report_gap(cursor)
            if now - cursor.gone_at >= FORGET_SECONDS[mounted]:
                self._forget(cursor)

    def _lose(self, cursor: Cursor) -> None:
        cursor.lost, cursor.unread, self.survey_due = True, 0, True

    def _forget(self, cursor: Cursor) -> None:
        position = cursor.position
        if position.head_size and position.spec in self._specs:
            self._report_gap(cursor)
        cursor.unread = 0
        cursor.file.close()
        self._cursors.remove(cursor)
        self._unseen.discard(cursor)
        self._busy.pop(cursor, None)
        self._refused.pop(cursor, None)
        if position.lines.count and not position.ended:
            self._endings.append(cursor.lines.chunk(position.source, position.origin, b"", last=True))

    def _report_gap(self, cursor: Cursor) -> None:
        position = cursor.position
        if position.owed:
            log.warning("%s: %d bytes were not read before the file went for good.", position.source, position.owed)
        elif cursor in self._unseen and position.lines.count and not position.ended:
            log.warning(
                "%s was deleted, truncated or rotated out of sight while the daemon was stopped, so any lines after"
                " line %d are lost. If it is rotated into another directory, name its files there in `history`.",
                position.source,
                position.lines.count,
            )
        else:
            return
        self.gaps += 1
        position.owed = 0
        self._unseen.discard(cursor)

    def _queue(self, moved: list[Cursor], now: float) -> None:
        for cursor in {*moved, *self._refused, *(cursor for cursor in self._cursors if cursor.unfinished)}:
            cursor.moved, cursor.caught_up, cursor.stamp = False, False, (-1, 0.0)
            self._look(cursor, now)
        places = {spec: place for place, spec in enumerate(self._specs)}

        def describe(cursor: Cursor) -> tuple[str, int, float]:
            position = cursor.position
            beside_its_log = os.path.join(os.path.dirname(position.home), os.path.basename(position.path))
            return beside_its_log, places.get(position.spec, -1), cursor.stamp[1]

        ordered = names.oldest_first([cursor for cursor in moved if cursor.unread], describe)
        self._backlogs.append(deque((cursor, cursor.stamp[0]) for cursor in ordered))
        self._shorten_backlogs()

    def _shorten_backlogs(self) -> None:
        for backlog in self._backlogs:
            while backlog and not backlog[0][0].is_short_of(backlog[0][1]):
                backlog.popleft()
        self._backlogs = [backlog for backlog in self._backlogs if backlog]

    def _look(self, cursor: Cursor, now: float) -> None:
        if cursor.lost or (cursor.binary and cursor.stamp[0] >= HEAD_BYTES):  # a shorter one may yet prove to be text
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


def _copied(position: FilePosition) -> FilePosition:
    return replace(position, lines=replace(position.lines))


def _writer_moved_on(position: FilePosition) -> bool:
    with contextlib.suppress(OSError):
        return os.path.getsize(position.home) > 0
    return False


def _directory_is_there(position: FilePosition) -> bool:
    """Tells whether a file's directory exists. A mount point without its file system does not count."""
    with contextlib.suppress(OSError):
        return position.inode[0] in (0, os.stat(os.path.dirname(position.home)).st_dev)
    return False
