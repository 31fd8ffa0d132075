"""Writes results from a thread of its own, so that a reader who stalls cannot stall signals or the watchdog."""

import errno
import logging
import os
import select
import threading
import time

from monitor.core.health import Vitals

log = logging.getLogger(__name__)
_FD = 1
BACKLOG_BYTES = 4 << 20
STALL = 5.0
_TRICKLE_BYTES = 64 << 10
_GATHER_SECONDS = 0.05


class Stdout:
    """A bounded queue of results, which a thread writes to stdout."""

    def __init__(self, vitals: Vitals, *, service: bool) -> None:
        """Starts the thread. If the reader goes away, a `service` goes on, and any other run ends."""
        self.closed = False  # the reader has gone for good
        self._vitals = vitals
        self._service = service
        self._hangup = select.poll()  # a write would tell too, but the next may be days away
        self._hangup.register(_FD, 0)
        self._backlog: list[bytes] = []
        self._bytes = 0  # there, and being written
        self._moved = time.monotonic()
        self._change = threading.Condition()
        threading.Thread(target=self._work, name="stdout", daemon=True).start()

    def write(self, data: bytes) -> None:
        """Queues bytes for the thread to write."""
        if data and not self.closed:
            with self._change:
                if not self._bytes:
                    self._moved = time.monotonic()
                self._backlog.append(data)
                self._bytes += len(data)
                self._change.notify_all()

    def has_room(self, timeout: float) -> bool:
        """Tells whether the queue is short enough for more, after waiting at most this long."""
        return self._falls_to(BACKLOG_BYTES, timeout)

    def flush(self, timeout: float) -> bool:
        """Tells whether all is written, after waiting at most this long."""
        return self._falls_to(0, timeout)

    def _falls_to(self, size: int, timeout: float) -> bool:
        if not self._service and (self.closed or self._hangup.poll(0)):
            raise BrokenPipeError(errno.EPIPE, "stdout was closed")
        with self._change:
            fell = self._change.wait_for(lambda: self._bytes <= size, timeout)
            flowing = not self._bytes or time.monotonic() - self._moved < STALL
        if self._vitals.output_ok and not flowing:
            log.warning(
                "stdout takes nothing (is its reader stuck, or the disk full?). Results wait, and then input does."
            )
        self._vitals.output_ok = flowing and not self.closed
        return fell

    def _work(self) -> None:
        while True:
            with self._change:
                self._change.wait_for(lambda: self._backlog)
                left, self._backlog = memoryview(b"".join(self._backlog)), []
            trickle = len(left) < _TRICKLE_BYTES
            while left:
                if written := self._write(left):
                    with self._change:
                        left, self._bytes, self._moved = left[written:], self._bytes - written, time.monotonic()
                        self._change.notify_all()
            if trickle:  # waking this thread for each chunk's few lines would cost more than finding them
                time.sleep(_GATHER_SECONDS)

    def _write(self, data: memoryview) -> int:
        try:
            return len(data) if self.closed else os.write(_FD, data[: 1 << 20])
        except BlockingIOError:
            select.select([], [_FD], [])
        except ConnectionError:
            self.closed = True
            if self._service:
                log.error("stdout was closed, so nothing more is printed. Metrics, alerts and stored incidents go on.")
        except OSError:
            time.sleep(0.5)  # a full disk may get room again
        return 0
