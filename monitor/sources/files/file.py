"""Reads a file's bytes by offset, whether it is plain or compressed, within a budget of descriptors."""

import bz2
import errno
import lzma
import os
import resource
import sys
import zlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Protocol, TypeAlias

from monitor.sources.files.names import COMPRESSIONS
from monitor.sources.lines import compression_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Inode: TypeAlias = tuple[int, int]

SKIP_BYTES = 8 << 20  # the most that is unpacked in one go only to be skipped: 0.3 s of bzip2
_SIGNATURE_BYTES = 10

# One budget for all streams, since the limit on descriptors is the process's. The least recently used comes first.
_descriptors: OrderedDict["File", int] = OrderedDict()


class Busy(Exception):
    """The offset lies deep in a compressed file. Asking again goes on from here, so nothing has to block."""


def inode_of(status: os.stat_result) -> Inode:
    """Returns the device and the number that identify a file while it exists."""
    return status.st_dev, status.st_ino


def most_open_files() -> int:
    """Returns how many files may be open at once. The other descriptors are left for pipes and sockets."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2


class File:
    """One inode. While it is open it can be read under any name, or none."""

    def __init__(self, path: str, inode: Inode) -> None:
        self.path = path
        self.inode = inode
        self.plain = False  # it is known not to be compressed
        self._unpacker: _Unpacker | None = None
        self._head: tuple[object, bytes] = None, b""  # of a compressed file, with what it was unpacked from

    @property
    def is_open(self) -> bool:
        return self in _descriptors

    @property
    def deleted(self) -> bool:
        return self.is_open and not self.status().st_nlink

    @property
    def compression(self) -> str | None:
        """The name of its compression, as its first bytes show it."""
        if self.plain:
            return None
        signature = os.pread(self._fd(), _SIGNATURE_BYTES, 0)
        if (name := compression_of(signature)) in _DECOMPRESSORS:
            return name
        self.plain = len(signature) == _SIGNATURE_BYTES
        # A compressor that has only just begun has not written all of its signature.
        return None if self.plain or not signature else COMPRESSIONS.get(os.path.splitext(self.path)[1])

    @property
    def whole(self) -> bool:
        """Whether the last read of a compressed file came to its proper end."""
        return self._unpacker is not None and self._unpacker.whole

    def status(self) -> os.stat_result:
        """Returns its status, or raises FileNotFoundError if it is closed and no longer at its path."""
        fd = _descriptors.get(self)
        return self._same(os.stat(self.path)) if fd is None else os.fstat(fd)

    def present_path(self) -> str:
        """Returns where the kernel says that it is now, if it is open."""
        return os.readlink(f"/proc/self/fd/{_descriptors[self]}") if self.is_open else self.path

    def head(self, size: int) -> bytes:
        """Returns its first bytes, unpacked."""
        if not (compression := self.compression):
            return os.pread(self._fd(), size, 0)
        status = self.status()
        if self._head[0] != (stamp := (size, status.st_size, status.st_ctime_ns)):
            self._head = stamp, _Unpacker(compression).read(self._fd(), 0, size)
        return self._head[1]

    def read(self, offset: int, size: int) -> bytes:
        """Returns the bytes at an offset, unpacked. It may raise Busy."""
        if not (compression := self.compression):
            return os.pread(self._fd(), size, offset)
        if self._unpacker is None or not self._unpacker.can_reach(self._fd(), offset):
            # Only the first pass gives way: two readers that rewound each other would never arrive.
            self._unpacker = _Unpacker(compression, gives_way=self._unpacker is None)
        return self._unpacker.read(self._fd(), offset, size)

    def end_of_hole(self, offset: int) -> int:
        """Returns the first offset from this one on that is not in a hole of a sparse file."""
        try:
            return offset if self.compression else os.lseek(self._fd(), offset, os.SEEK_DATA)
        except OSError as error:
            return max(offset, self.status().st_size) if error.errno == errno.ENXIO else offset

    def forget(self, offset: int) -> None:
        """Frees the bytes before an offset, which will not be read again."""
        if self._unpacker:
            self._unpacker.forget(offset)

    def stored(self, offset: int) -> int:
        """Returns how many bytes on disk have been read to come to this offset."""
        return self._unpacker.taken if self._unpacker else offset

    def size(self, *, up_to: int) -> int | None:
        """Returns its unpacked size if that is less than `up_to`."""
        if self.read(up_to - 1, 1):
            return None
        return self._unpacker.start if self._unpacker else self.status().st_size

    def gzip_size(self) -> int:
        """Returns the low 32 bits of a gzip file's unpacked size, which its trailer holds."""
        return int.from_bytes(os.pread(self._fd(), 4, max(0, self.status().st_size - 4)), "little")

    def close(self) -> None:
        """Frees its descriptor. It is opened again when it is next read."""
        self._unpacker = None
        if self.is_open:
            os.close(_descriptors.pop(self))

    def _fd(self) -> int:
        if self not in _descriptors:
            if len(_descriptors) >= most_open_files():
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


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class _GzipDecompressor:
    """Gives zlib the interface that the other three have."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(wbits=31)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        unpacked = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = not self._zlib.unconsumed_tail
        return unpacked


_DECOMPRESSORS: dict[str, Callable[[], _Decompressor]] = {
    "gzip": _GzipDecompressor,
    "xz": lzma.LZMADecompressor,
    "bzip2": bz2.BZ2Decompressor,
    "zstd": zstd.ZstdDecompressor,
}


class _Unpacker:
    """Decompresses a file. Unlike the libraries' own, it can go on as the file grows, or with a new descriptor."""

    def __init__(self, compression: str, *, gives_way: bool = False) -> None:
        self.start = 0  # the offset of the buffer
        self.taken = 0
        self._compression, self._gives_way = compression, gives_way
        self._buffer = b""
        self._last_taken = b""
        self._member = _DECOMPRESSORS[compression]()

    @property
    def whole(self) -> bool:
        return self._member.eof

    def can_reach(self, fd: int, offset: int) -> bool:
        """Tells whether it can read at an offset. It only goes forwards, and only in the file that it began on."""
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
            hungry = self._member.eof or self._member.needs_input
            packed = os.pread(fd, 1 << 15, self.taken) if hungry else b""
            if self._member.eof:
                if not packed.strip(b"\0"):
                    return b""
                self._member = _DECOMPRESSORS[self._compression]()  # several were joined, as by cat or pbzip2
            try:
                data = self._member.decompress(packed, size)
            except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
                raise OSError(errno.EBADMSG, f"The {self._compression} data is damaged") from error
            self.taken += len(packed) - len(self._member.unused_data)
            self._last_taken = os.pread(fd, min(self.taken, 64), max(0, self.taken - 64))
            if data or (hungry and not packed):
                return data
