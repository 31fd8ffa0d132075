"""A file's bytes by offset, whether it is plain or gzip, within a budget of descriptors."""

import errno
import os
import zlib
from collections import OrderedDict
from typing import TypeAlias

Inode: TypeAlias = tuple[int, int]

OPEN_FILES = 256
SKIP_BYTES = 32 << 20  # about a tenth of a second of unpacking

# One budget for all streams, since the limit on descriptors is the process's. Least recently used first.
_descriptors: OrderedDict["File", int] = OrderedDict()


class Busy(Exception):
    """The offset lies deep in a gzip file. Asking again goes on from here, so nothing has to block."""


def inode_of(status: os.stat_result) -> Inode:
    return status.st_dev, status.st_ino


class File:
    """One inode. While it is open it can be read under any name, or none."""

    def __init__(self, path: str, inode: Inode) -> None:
        self.path = path
        self.inode = inode
        self._gzip: _Gzip | None = None

    @property
    def is_open(self) -> bool:
        return self in _descriptors

    @property
    def deleted(self) -> bool:
        return self.is_open and not self.status().st_nlink

    @property
    def packed(self) -> bool:
        return os.pread(self._fd(), 2, 0) == b"\x1f\x8b"

    @property
    def whole(self) -> bool:
        """Whether the last read of a gzip file came to its proper end."""
        return self._gzip is not None and self._gzip.whole

    def status(self) -> os.stat_result:
        fd = _descriptors.get(self)
        return self._same(os.stat(self.path)) if fd is None else os.fstat(fd)

    def head(self, size: int) -> bytes:
        return _Gzip().read(self._fd(), 0, size) if self.packed else os.pread(self._fd(), size, 0)

    def read(self, offset: int, size: int) -> bytes:
        if not self.packed:
            return os.pread(self._fd(), size, offset)
        if self._gzip is None or not self._gzip.can_reach(self._fd(), offset):
            # Only the first pass gives way: two readers that rewound each other would never arrive.
            self._gzip = _Gzip(gives_way=self._gzip is None)
        return self._gzip.read(self._fd(), offset, size)

    def forget(self, offset: int) -> None:
        """Nothing before this offset will be read again."""
        if self._gzip:
            self._gzip.forget(offset)

    def stored(self, offset: int) -> int:
        """How many bytes on disk have been read, to come to this offset."""
        return self._gzip.taken if self._gzip else offset

    def size(self, *, up_to: int) -> int | None:
        """Unpacked; None unless it is less than `up_to`."""
        if self.read(up_to - 1, 1):
            return None
        return self._gzip.start if self._gzip else self.status().st_size

    def unpacks_to(self, size: int) -> bool:
        """By the trailer of a gzip file, which holds the low 32 bits of its size."""
        trailer = os.pread(self._fd(), 4, max(0, self.status().st_size - 4))
        return self.packed and int.from_bytes(trailer, "little") == size % 2**32

    def close(self) -> None:
        self._gzip = None
        if self.is_open:
            os.close(_descriptors.pop(self))

    def _fd(self) -> int:
        if not self.is_open:
            if len(_descriptors) >= OPEN_FILES:
                os.close(_descriptors.popitem(last=False)[1])
            fd = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                self._same(os.fstat(fd))
            except OSError:
                os.close(fd)
                raise
            _descriptors[self] = fd
        _descriptors.move_to_end(self)
        return _descriptors[self]

    def _same(self, status: os.stat_result) -> os.stat_result:
        if inode_of(status) != self.inode:
            raise FileNotFoundError(errno.ENOENT, "Another file has taken its name", self.path)
        return status


class _Gzip:
    """Unlike gzip.GzipFile, it can go on when an unfinished file grows, and under a new descriptor."""

    def __init__(self, *, gives_way: bool = False) -> None:
        self.start = 0  # the offset of the buffer
        self.taken = 0
        self._buffer = b""
        self._last_taken = b""
        self._member = zlib.decompressobj(wbits=31)
        self._gives_way = gives_way

    @property
    def whole(self) -> bool:
        return self._member.eof

    def can_reach(self, fd: int, offset: int) -> bool:
        """It only goes forwards, and only in the file that it began on."""
        size = len(self._last_taken)
        return offset >= self.start and os.pread(fd, size, self.taken - size) == self._last_taken

    def read(self, fd: int, offset: int, size: int) -> bytes:
        began = self.start
        self.forget(offset)
        while (missing := offset + size - self.start - len(self._buffer)) > 0:
            if self._gives_way and self.start - began > SKIP_BYTES:
                raise Busy
            if not (more := self._unpack(fd, min(missing, 1 << 20))):
                break
            self._buffer += more
            self.forget(offset)
        return self._buffer[:size]

    def forget(self, offset: int) -> None:
        dropped = max(0, min(offset - self.start, len(self._buffer)))
        self._buffer = self._buffer[dropped:]
        self.start += dropped

    def _unpack(self, fd: int, size: int) -> bytes:
        while True:
            packed = os.pread(fd, 1 << 15, self.taken)
            if self._member.eof:
                if not packed.strip(b"\0"):
                    return b""
                self._member = zlib.decompressobj(wbits=31)
            try:
                data = self._member.decompress(packed, size)
            except zlib.error as error:
                raise OSError(errno.EBADMSG, "The gzip data is damaged") from error
            used = len(packed) - len(self._member.unused_data or self._member.unconsumed_tail)
            self.taken += used
            self._last_taken = (self._last_taken + packed[max(0, used - 64) : used])[-64:]
            if data or not packed:
                return data
