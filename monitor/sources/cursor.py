"""Our place in one file.

A file is known by the bytes that were read of it: checksums of its first 4 KiB, and of the 4 KiB before the offset.
Every read checks both. So truncation, a reused inode and a replaced file are one case, "the bytes are not here",
and a renamed, copied or compressed file is another, "the bytes are there". Names and inodes only say where to look.
"""

import errno
from zlib import crc32

import msgspec

from monitor.core.records import Chunk
from monitor.sources.file import SKIP_BYTES, File, Inode
from monitor.sources.lines import WINDOW, Lines

MARK = 4096
CUT_SHORT = "{} cannot be read to its end: the gzip data is cut short. Copy or compress it again."


class Position(msgspec.Struct, kw_only=True):
    origin: str
    source: str
    lines: Lines
    spec: str = ""  # the input that led to it
    home: str = ""  # the real path that it was written under
    path: str = ""  # where it was last seen
    inode: Inode = (0, 0)
    offset: int = 0
    head_size: int = 0
    head: int = 0
    tail: int = 0
    owed: int = 0  # bytes known to lie past the offset
    modified: float = 0.0  # of the file, at the last read
    ended: bool = False  # its last chunk has been handed out

    def begins(self, file: File) -> bool:
        return crc32(file.head(self.head_size)) == self.head

    def is_in(self, file: File) -> bool:
        if not self.begins(file):
            return False
        return self.is_all_of(file) or crc32(self._behind(file)) == self.tail

    def is_all_of(self, file: File) -> bool:
        """Saves unpacking each day's large log, or all finished ones at a restart, only to find nothing new."""
        untouched = self.ended and file.status().st_mtime == self.modified
        return (untouched or self.offset > SKIP_BYTES) and file.unpacks_to(self.offset)

    def move(self, file: File, offset: int) -> None:
        """Takes the checksums from this file."""
        self.offset, self.owed = offset, 0
        head = file.head(MARK)
        self.head_size, self.head, self.tail = len(head), crc32(head), crc32(self._behind(file))

    def _behind(self, file: File) -> bytes:
        size = min(self.offset, MARK)
        return file.read(self.offset - size, size)


class Cursor:
    def __init__(self, position: Position, file: File, *, lost: bool = False) -> None:
        self.position = position
        self.origin = position.origin
        self.file = file
        self.unread = 0  # bytes on disk, but for half a line that is waiting
        self.closing = False  # nothing more will be written, so the end of the file ends a line
        self.stamp = (-1, 0.0)  # the size and the time of change, at the last look
        self.lost = lost  # `file` is not known to hold the bytes that were read
        self.gone_at: float | None = None  # since when it has been in no directory that we list
        self.rotated = False  # it is no longer under the name that is written to
        self.moved = False  # and has yet to be queued
        self.unfinished = False  # the last read came to the end of a gzip file that is not whole

    @property
    def taken(self) -> int:
        return self.file.stored(self.position.offset)

    def look(self) -> bool:
        """Whether the file has changed since the last look."""
        status = self.file.status()
        stamp = status.st_size, status.st_mtime
        if stamp == self.stamp:
            return False
        self.stamp = stamp
        if not (self.position.ended and status.st_mtime == self.position.modified):
            self.unread = max(1, status.st_size - self.taken)
            self.position.owed = max(self.position.owed, status.st_size - self.taken)
        return True

    def read(self, now: float | None) -> Chunk | None:
        """Raises FileNotFoundError if the bytes that were read are no longer in this file."""
        position, file = self.position, self.file
        raw, behind = self._next_bytes()
        status = file.status()
        at_end = len(raw) - behind < WINDOW
        final = at_end and (self.closing or file.whole or position.is_all_of(file))
        if not position.offset:
            position.lines.check(position.source, raw)

        data, used = position.lines.cut(raw, range(behind, len(raw)), final=final)
        left = len(raw) - behind - used
        if behind == position.offset and position.head_size < len(head := raw[:MARK]):
            position.head_size, position.head = len(head), crc32(head)
        if used:
            position.offset += used
            position.tail = crc32(raw[max(0, behind + used - MARK) : behind + used])
            position.ended = False
        position.modified = status.st_mtime
        file.forget(position.offset - MARK)

        more = not at_end or (left and used and (final or not data))
        self.unread = max(1, status.st_size - self.taken) if more else 0
        position.owed = self.unread or left
        self.unfinished = at_end and not final and file.packed
        last = final and not left and not position.ended
        if final and not left:
            position.ended = True
            file.close()
        if not data and not last:
            return None
        return position.lines.chunk(
            position.source, self.origin, data, arrived=now, modified=status.st_mtime, last=last
        )

    def _next_bytes(self) -> tuple[bytes, int]:
        """They come in one read with the bytes before them, so no truncation can slip in after the check."""
        position, file = self.position, self.file
        if position.begins(file):
            if position.is_all_of(file):
                return b"", 0
            behind = min(position.offset, MARK)
            raw = file.read(position.offset - behind, behind + WINDOW)
            if crc32(raw[:behind]) == position.tail:
                return raw, behind
        raise FileNotFoundError(errno.ENOENT, "It was truncated or replaced", file.path)
