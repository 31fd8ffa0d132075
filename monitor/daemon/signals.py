"""Turns signals into flags, and gives the loop a sleep that a signal, a thread or an input can cut short."""

import contextlib
import os
import select
import signal
from collections.abc import Iterable


class Signals:
    """Uses the self-pipe trick, so that no signal is missed between a check and the sleep."""

    def __init__(self) -> None:
        self.stop = False
        self.reload = False
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            signal.signal(number, self._note)

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self.reload = True
        else:
            self.stop = True

    def wake(self) -> None:
        """Ends the present or the next sleep. Any thread may call it."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._waker, b"\0")

    def sleep(self, seconds: float, descriptors: Iterable[int] = ()) -> None:
        """Sleeps until the time is up, it is woken, or one of the descriptors can be read."""
        watched = select.poll()
        for descriptor in self._woken, *descriptors:
            watched.register(descriptor, select.POLLIN)
        if any(descriptor == self._woken for descriptor, _ in watched.poll(1000 * seconds)):
            os.read(self._woken, 4096)
