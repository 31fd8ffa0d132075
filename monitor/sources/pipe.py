"""Reads standard input and named pipes. What has been read of them cannot be read again."""

import contextlib
import fcntl
import logging
import os
import select
import stat
import sys
import termios
import time
from collections.abc import Iterator

from monitor.core import limits
from monitor.core.errors import Failure
from monitor.core.records import Chunk
from monitor.sources.files import names
from monitor.sources.lines import HEAD_BYTES, WINDOW, Lines
from monitor.sources.source import STDIN
from monitor.sources.state import PipePosition

log = logging.getLogger(__name__)

HALF_LINE_WAIT = 0.5
REFILL_WAIT = 0.005  # a writer that had filled the pipe needs a moment to fill it again


def is_anonymous(spec: str) -> bool:
    """Returns whether an input is a pipe that can have no other writer later, such as the shell's <(command)."""
    return spec in (STDIN, "/dev/stdin") or (spec.startswith("/dev/fd/") and not os.path.isfile(spec))


class Pipe:
    """A pipe that ends when its writers have closed it. It owns its descriptor."""

    def __init__(self, source: str, fd: int, encoding: str, saved: PipePosition | None = None) -> None:
        self.origin = source
        self.fd = fd
        self.unread = 0
        self.ended = False
        self.lines = Lines.of(encoding)
        self._buffer = bytearray(WINDOW)  # reused, since reads of every size would fragment the heap
        self._held = 0
        self._closed = self._flooded = False
        status = os.fstat(fd)
        self.inode = status.st_ino if stat.S_ISFIFO(status.st_mode) else None
        if saved and self.inode and saved.inode == self.inode:
            self.lines.position.count, self.lines.position.skipping = saved.lines, saved.skipping
        # A larger pipe gives larger chunks, and keeps its writer going while we are busy.
        with contextlib.suppress(OSError, AttributeError):
            if fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ) < limits.CHUNK_BYTES:
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, limits.CHUNK_BYTES)

    @staticmethod
    def open(spec: str, encoding: str, saved: PipePosition | None = None) -> "Pipe":
        """Opens standard input or a path, or raises Failure."""
        try:
            if spec in (STDIN, "/dev/stdin"):
                return Pipe("stdin", os.dup(0), encoding, saved)
            return Pipe(names.shown(spec), os.open(spec, os.O_RDONLY), encoding, saved)
        except OSError as error:
            raise Failure(names.cannot_read(spec, error)) from None

    def look(self) -> None:
        """Updates `unread`."""
        if not self.ended and not self.unread and self._ready(0):
            self.unread = max(1, self._buffered())

    def gather(self, seconds: float) -> None:
        """Blocks until something comes, and then until a chunk is full or the time is up."""
        if not self.unread:
            self._ready(None)
        self._fill(WINDOW, seconds)

    def read(self, now: float | None) -> Chunk | None:
        """Returns the whole lines that have come, without waiting for more."""
        self._fill(WINDOW, REFILL_WAIT * self._flooded)
        chunk = self._cut(now, final=self._closed)
        self._flooded = bool(chunk and chunk.is_full and not self.ended)
        self.unread = self.unread or int(self._flooded)
        return chunk

    def drain(self, now: float) -> Iterator[Chunk]:
        """Yields what the pipe holds now, and the rest of a line that is under way."""
        left = self._buffered() if self.inode else 0
        while not self.ended:
            left -= (taken := self._fill(left, 0))
            held = self._held
            if chunk := self._cut(now, final=self._closed):
                yield chunk
            if not taken and self._held == held:
                break
        deadline = time.monotonic() + HALF_LINE_WAIT
        while self._held and (wait := deadline - time.monotonic()) > 0:
            self._fill(1, wait)  # a byte at a time, so as not to begin another line
            if chunk := self._cut(now, final=self._closed):
                yield chunk
        if self._held and not self._put_back():
            line = self.lines.position.count + 1
            log.warning("%s: line %d was only half written when we stopped.", self.origin, line)
            if chunk := self._cut(now, final=True):
                yield chunk

    def position(self) -> PipePosition:
        """Returns what lets its line numbers go on after a restart."""
        return PipePosition(inode=self.inode, lines=self.lines.position.count, skipping=self.lines.position.skipping)

    def close(self) -> None:
        """Closes its descriptor."""
        os.close(self.fd)

    def _writers_left(self) -> None:
        self._closed = True

    def _fill(self, most: int, seconds: float) -> int:
        before, end = self._held, min(self._held + most, WINDOW)
        deadline = time.monotonic() + seconds
        while self._held < end and not self._closed and self._ready(max(0, deadline - time.monotonic())):
            try:
                size = os.readv(self.fd, [memoryview(self._buffer)[self._held : end]])
            except BlockingIOError:  # a new writer came just as the last one left
                break
            if not size:
                self._writers_left()
            self._held += size
        return self._held - before

    def _cut(self, now: float | None, *, final: bool) -> Chunk | None:
        if not self.lines.position.count:
            self.lines.check(self.origin, bytes(self._buffer[: min(self._held, HEAD_BYTES)]))
        data, used = self.lines.cut(self._buffer, range(self._held), final=final)
        self._buffer[: self._held - used] = self._buffer[used : self._held]
        self._held -= used
        self.ended = self._closed and not self._held
        self.unread = self._held if self._closed or (used and not data) else 0
        self.look()
        if not data and not self.ended:
            return None
        latest = now or time.time()
        return self.lines.chunk(self.origin, self.origin, data, arrived=now, modified=latest, last=self.ended)

    def _put_back(self) -> bool:
        """Writes half a line back into the pipe for our next start, and returns whether it could.

        That takes a pipe that outlives us and was opened for writing too, as systemd's is.
        """
        outlives = self.inode and fcntl.fcntl(self.fd, fcntl.F_GETFL) & os.O_RDWR
        if not outlives or self._held > select.PIPE_BUF or self._ready(0):
            return False
        os.write(self.fd, self._buffer[: self._held])
        self._held = 0
        return True

    def _ready(self, seconds: float | None) -> bool:
        # Polled, since O_NONBLOCK on stdin would also change it for the shell that shares it.
        poll = select.poll()
        poll.register(self.fd, select.POLLIN)
        return bool(poll.poll(None if seconds is None else seconds * 1000))

    def _buffered(self) -> int:
        try:
            return int.from_bytes(fcntl.ioctl(self.fd, termios.FIONREAD, bytes(4)), sys.byteorder)
        except OSError:  # /dev/null cannot say
            return 0


class NamedPipe(Pipe):
    """A pipe that outlives its writers."""

    def __init__(self, path: str, encoding: str, saved: PipePosition | None = None) -> None:
        super().__init__(names.shown(path), os.open(path, os.O_RDONLY | os.O_NONBLOCK), encoding, saved)
        self._path = path

    def _writers_left(self) -> None:
        # A fresh descriptor is quiet until the next writer comes; this one would report the end for ever.
        try:
            fresh = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError:
            self._closed = True
            return
        # One that came and went before the fresh descriptor has left its lines in the pipe, and they are still read.
        self._closed = os.fstat(fresh).st_ino != self.inode
        if not self._closed:
            os.dup2(fresh, self.fd, inheritable=False)
        os.close(fresh)
