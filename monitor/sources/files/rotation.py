"""Finds which of the files that are there now holds what each cursor has read."""

import contextlib
import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from monitor.sources.files import names
from monitor.sources.files.cursor import Cursor
from monitor.sources.files.file import File, Inode, inode_of
from monitor.sources.files.listing import Entry, Listing
from monitor.sources.state import FilePosition

LOGROTATE = "/etc/logrotate.conf", "/etc/logrotate.d"
_OLDDIR = re.compile(rb"""(?m)^\s*olddir\s+["']?([^\n"']*[^\s"'])""")
_COPY_BYTES = 1 << 18
_NEARBY_DIRECTORIES = 200
_NEARBY_ENTRIES = 5_000  # in each of them


class Search:
    """Gives out each listed file at most once. What is left over is new."""

    def __init__(self, listing: Listing, cursors: list[Cursor], since: dict[str, float], probes: dict[Inode, File]):
        """Begins a search. `probes` keeps open files for the next one, in case a compressed file raises Busy."""
        self.overtaken = False
        self._listed = listing.entries.values()
        self._free = dict(listing.entries)
        self._cursors, self._since, self._probes = cursors, since, probes
        # Before any position is checked: if the original is truncated after this, its position will not find it.
        settled = {(cursor.position.inode, cursor.stamp) for cursor in cursors if not cursor.lost}
        changed = [entry for entry in self._free.values() if (entry.inode, entry.stamp) not in settled]
        listed = {entry.path for entry in self._listed}
        self._copies = {
            entry.inode for entry in changed if self._is_recent(entry) and is_copy(entry.path, listed, entry.family)
        }
        self._families: dict[str, list[Entry]] = defaultdict(list)
        for entry in sorted(changed, key=lambda entry: entry.stamp[1]):
            self._families[entry.family].append(entry)

    def same_inode(self, cursor: Cursor) -> tuple[Entry, File] | None:
        """Returns the cursor's own inode, if that is listed and still holds its bytes."""
        position = cursor.position
        if not (entry := self._free.get(position.inode)):
            return None
        cursor.file.path = entry.path
        try:
            status = cursor.file.status()
            checked = not (cursor.lost or cursor.unread) and (status.st_size, status.st_mtime) == cursor.stamp
            # Where nothing was read, nothing shows that it is the same file, and nothing is lost by starting again.
            if not checked and not (position.head_size and cursor.is_in(cursor.file)):
                position.inode = (0, 0)  # so that it is not taken for ours if it grows alike
                return None
        except OSError:
            pass  # it cannot be read, or has moved again: the next read finds out
        return self._free.pop(entry.inode), cursor.file

    def same_bytes(self, cursor: Cursor) -> tuple[Entry, File] | None:
        """Returns a rotated or compressed copy that holds the cursor's bytes."""
        position = cursor.position
        for entry, file in self._relatives(position):
            # Under the name that is written to, only a file that took the place of ours unseen, as rsync's does.
            if _is_rotated(entry, position) or (entry.path == position.path and cursor.gone_at is None):
                with contextlib.suppress(OSError):
                    if cursor.is_in(file):
                        return self._take(entry)
        return None

    def shorter_copy(self, cursor: Cursor) -> tuple[Entry, File] | None:
        """Returns the copy that copytruncate made, where we have read lines that were written after it."""
        position = cursor.position
        for entry, file in self._relatives(position) if position.path == position.home else ():
            if _is_rotated(entry, position) and entry.stamp[1] <= position.modified and self._is_wanted(entry):
                with contextlib.suppress(OSError):
                    if size := file.size(up_to=max(position.offset, position.head_size)):
                        cursor.move(file, min(position.offset, size))
                        return self._take(entry)
        return None

    def left_over(self) -> list[Entry]:
        """Returns the new files; but none of a log that was rotated while we searched, for one of them may be old."""
        new = [entry for entry in self._free.values() if entry.inode not in self._copies and self._is_wanted(entry)]
        families = {entry.family for entry in new}
        stirred = {entry.family for entry in self._listed if entry.family in families and entry.stale}
        self.overtaken = bool(stirred)
        return [entry for entry in new if entry.family not in stirred]

    def _is_recent(self, entry: Entry) -> bool:
        """Tells whether an input names a file, or it was rotated after we began to follow its log."""
        return entry.named or (entry.family == names.family(entry.home) and entry.stamp[1] > self._since[entry.spec])

    def _is_wanted(self, entry: Entry) -> bool:
        """Tells whether a file that no cursor holds should be read.

        A name such as app.1.log could be another program's log, until app.log has been seen to rotate to such a name.
        """
        if not self._is_recent(entry):
            return False
        if entry.named or _extends(entry.path, entry.home):
            return True
        its = (cursor.position for cursor in self._cursors if cursor.position.home == entry.home)
        return any(not _extends(position.path, entry.home) for position in its)

    def _relatives(self, position: FilePosition) -> Iterator[tuple[Entry, File]]:
        for entry in self._families.get(names.family(position.home), ()) if position.head_size else ():
            if entry.inode in self._free and entry.inode not in self._copies:
                file = self._probes.setdefault(entry.inode, File(entry.path, entry.inode))
                file.path = entry.path
                yield entry, file

    def _take(self, entry: Entry) -> tuple[Entry, File]:
        return self._free.pop(entry.inode), self._probes.pop(entry.inode)


def _extends(path: str, home: str) -> bool:
    return os.path.basename(path).startswith(os.path.basename(home))


def _is_rotated(entry: Entry, position: FilePosition) -> bool:
    return entry.path not in (position.home, entry.family)


def is_copy(path: str, among: Container[str], family: str) -> bool:
    """Returns whether a rotated file only repeats the one that it is being copied or compressed from."""
    for original in {names.uncompressed(path), family} - {path}:
        with contextlib.suppress(OSError):
            if original in among and _head(original).startswith(_head(path)):
                return True
    return False


def _head(path: str) -> bytes:
    with contextlib.closing(File(path, inode_of(os.stat(path)))) as file:
        return file.head(_COPY_BYTES)


class ArchiveSearch:
    """Finds the directory that a log is rotated into, as by logrotate's `olddir`, once its file has vanished.

    It looks where the kernel says that an open file went, where logrotate's configuration and the stream's `history`
    point, and below and beside the log's own directory.
    """

    def __init__(self, hints: Iterable[str]) -> None:
        self._hints = [*hints, *_olddirs()]
        self._contents = functools.cache(_contents)

    def find(self, cursor: Cursor, since: float) -> str | None:
        """Returns the directory that holds a rotated file with the cursor's bytes."""
        position = cursor.position
        folder, name = os.path.split(names.family(position.home))
        for directory, trusted in itertools.islice(self._nearby(folder, cursor), _NEARBY_DIRECTORIES):
            relatives = self._contents(directory).families.get(name, [])
            if directory == folder or any(item.name == name for item in relatives):
                continue  # it has a live log of that name, whose rotated files these are
            for item in relatives:
                with (
                    contextlib.suppress(OSError),
                    contextlib.closing(File(item.path, inode_of(item.stat()))) as file,
                ):
                    # An empty log left no bytes to know it by.
                    recent = trusted and item.stat().st_mtime > since
                    if item.is_file() and (cursor.begins(file) if position.head_size else recent):
                        return directory
        return None

    def _nearby(self, folder: str, cursor: Cursor) -> Iterator[tuple[str, bool]]:
        """Yields each directory to search, and whether a file's name alone shows there that it is ours."""
        with contextlib.suppress(OSError):
            yield os.path.dirname(cursor.file.present_path()), True
        yield from ((os.path.realpath(os.path.join(folder, hint)), True) for hint in self._hints)
        yield from ((below, True) for below in self._contents(folder).subdirectories)
        parent, own_name = os.path.split(folder)
        for beside in self._contents(parent).subdirectories if parent != "/" else ():
            yield beside, False
            yield os.path.join(beside, own_name), False


class _Contents(NamedTuple):
    subdirectories: list[str]
    families: dict[str, list[os.DirEntry[str]]]  # the other entries, by the name that they were written under


def _contents(directory: str) -> _Contents:
    contents = _Contents([], {})
    with contextlib.suppress(OSError), os.scandir(directory) as items:
        for item in itertools.islice(items, _NEARBY_ENTRIES):
            if item.is_dir(follow_symlinks=False):
                contents.subdirectories.append(item.path)
            else:
                contents.families.setdefault(names.family(item.name), []).append(item)
    return contents


def _olddirs() -> set[str]:
    found = set[bytes]()
    for place in LOGROTATE:
        with contextlib.suppress(OSError):
            for path in names.expand(place):
                with contextlib.suppress(OSError):
                    found.update(_OLDDIR.findall(Path(path).read_bytes()))
    return set(map(os.fsdecode, found))
