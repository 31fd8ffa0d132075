"""Reads on from our place in one file.

A file is known by the bytes that were read of it: checksums of its first 4 KiB, and of the 4 KiB before the offset.
Every read checks both. So truncation, a reused inode and a replaced file are one case, "the bytes are not here",
and a renamed, copied or compressed file is another, "the bytes are there". Names and inodes only say where to look.
"""

import errno
from zlib import crc32

from monitor.core.records import Chunk
from monitor.sources.files.file import SKIP_BYTES, File
from monitor.sources.lines import WINDOW, Lines
from monitor.sources.state import FilePosition

MARK = 4096  # the bytes under each checksum


class Cursor:
    """A stored position, with the file that is believed to hold its bytes."""

    def __init__(self, position: FilePosition, file: File, *, lost: bool = False) -> None:
        self.position = position
        self.origin = position.origin
        self.lines = Lines(position.lines)
        self.file = file
        self.unread = 0  # bytes on disk, but for half a line that is waiting
        self.stamp = (-1, 0.0)  # the size and the time of change, at the last look
        self.lost = lost  # `file` is not known to hold the bytes that were read
        self.gone_at: float | None = None  # since when it has been in no directory that we list
        self.rotated = False  # it is no longer under the name that is written to
        self.moved = False  # and has yet to be queued
        self.caught_up = False  # it has been read to its end since it was found
        self.closing = False  # nothing more will be written, so the end of the file ends a line
        self.unfinished = False  # the last read came to the end of a compressed file that is not whole
        self.binary = False  # it is not text, and is passed over

    @property
    def taken(self) -> int:
        """The bytes on disk that have been read."""
        return self.file.stored(self.position.offset)

    @property
    def cut_short(self) -> str:
        """The message for a compressed file that stays `unfinished`."""
        cause = f"the {self.file.compression} data is cut short"
        return f"{self.file.path} cannot be read to its end: {cause}. Copy or compress it again."

    def is_short_of(self, size: int) -> bool:
        """Returns whether it has yet to read the file as far as it went when it had this size."""
        return bool(self.unread) and not (self.file.plain and self.position.offset >= size)

    def begins(self, file: File) -> bool:
        """Returns whether a file begins with the bytes that were read."""
        return crc32(file.head(self.position.head_size)) == self.position.head

    def is_in(self, file: File) -> bool:
        """Returns whether a file holds the bytes that were read, at both checksums."""
        return self.begins(file) and (self._is_all_of(file) or crc32(self._behind(file)) == self.position.tail)

    def move(self, file: File, offset: int) -> None:
        """Goes to an offset, and takes the checksums from this file."""
        position, head = self.position, file.head(MARK)
        position.offset, position.owed = offset, 0
        position.head_size, position.head, position.tail = len(head), crc32(head), crc32(self._behind(file))

    def look(self) -> bool:
        """Updates `unread`, and returns whether the file has changed since the last look."""
        status = self.file.status()
        stamp = status.st_size, status.st_mtime
        if stamp == self.stamp:
            return False
        self.stamp = stamp
        if not (self.position.ended and status.st_mtime == self.position.modified):
            left = status.st_size - self.taken
            self.unread = max(1, left)
            self.position.owed = max(self.position.owed, left)
        return True

    def read(self, now: float | None) -> Chunk | None:
        """Returns the next whole lines, or raises FileNotFoundError if the file no longer holds what was read."""
        position, file = self.position, self.file
        raw, behind = self._next_bytes()
        status = file.status()
        at_end = len(raw) - behind < WINDOW
        final = at_end and (self.closing or file.whole or self._is_all_of(file))
        if not position.lines.count:
            self.lines.check(position.source, raw[behind:])

        data, used = self.lines.cut(raw, range(behind, len(raw)), final=final)
        left = len(raw) - behind - used
        if behind == position.offset and position.head_size < len(head := raw[:MARK]):
            position.head_size, position.head = len(head), crc32(head)
        if used:
            position.offset += used
            position.tail = crc32(raw[max(0, behind + used - MARK) : behind + used])
            position.ended = False
            if not data and not position.lines.count and not at_end:
                self.move(file, file.end_of_hole(position.offset))  # lastlog can be a terabyte of holes
        position.modified = status.st_mtime
        file.forget(position.offset - MARK)

        more = not at_end or (left and used and (final or not data))
        self.unread = max(1, status.st_size - self.taken) if more else 0
        self.caught_up |= not more
        position.owed = self.unread or left
        self.unfinished = at_end and not final and file.compression is not None
        last = final and not left and not position.ended
        if final and not left:
            position.ended = True
            file.close()
        if not data and not last:
            return None
        return self.lines.chunk(position.source, self.origin, data, arrived=now, modified=status.st_mtime, last=last)

    def _next_bytes(self) -> tuple[bytes, int]:
        """Reads the next bytes, and returns them with the number of bytes before the offset that they begin with.

        Both come in one read, so that no truncation can slip in between the check and the read.
        """
        position, file = self.position, self.file
        if self.begins(file):
            if self._is_all_of(file):
                return b"", 0
            behind = min(position.offset, MARK)
            raw = file.read(position.offset - behind, behind + WINDOW)
            if crc32(raw[:behind]) == position.tail:
                return raw, behind
        raise FileNotFoundError(errno.ENOENT, "It was truncated or replaced", file.path)

    def _is_all_of(self, file: File) -> bool:
        """Tells whether a compressed file holds just what was read, without unpacking it.

        That saves unpacking each day's large log, or all finished ones at a restart, only to find nothing new.
        """
        if not (compression := file.compression):
            return False
        position = self.position
        # A compressed file is given the time of its original once it is whole.
        untouched = file.status().st_mtime == position.modified and not position.owed
        if compression != "gzip":
            return untouched and (position.ended or position.offset > SKIP_BYTES)
        worthwhile = (untouched and position.ended) or position.offset > SKIP_BYTES
        return worthwhile and file.gzip_size() == position.offset % 2**32

    def _behind(self, file: File) -> bytes:
        size = min(self.position.offset, MARK)
        return file.read(self.position.offset - size, size)
