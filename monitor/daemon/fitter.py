"""Fits in a child process, so that the daemon keeps reading and never holds a fit's memory or scikit-learn."""

import contextlib
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Connection

from msgspec.structs import replace

from monitor.core import codec
from monitor.core.errors import Failure
from monitor.state.schema import Job, Model

# Starting a child costs more than most fits, and in a backlog they follow one another closely.
LINGER = 10.0


class ChildFitter:
    """One fit at a time, for all streams. `wake` is called as each one ends."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._jobs: queue.SimpleQueue[tuple[Job, Future[Model]]] = queue.SimpleQueue()
        self._child: subprocess.Popen[bytes] | None = None
        threading.Thread(target=self._work, name="fitter", daemon=True).start()

    def __call__(self, job: Job) -> Future[Model]:
        future: Future[Model] = Future()
        future.add_done_callback(lambda _: self._wake())
        self._jobs.put((job, future))
        return future

    def close(self) -> None:
        if self._child:
            self._child.kill()

    def _work(self) -> None:
        while True:
            self._serve_with_one_child([self._jobs.get()])

    def _serve_with_one_child(self, waiting: list[tuple[Job, Future[Model]]]) -> None:
        future = waiting[0][1]
        try:
            ours, theirs = socket.socketpair()
            with theirs:
                words = [sys.executable, "-P", "-m", __name__]
                self._child = subprocess.Popen(
                    words, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
                )
            with self._child, Connection(ours.detach()) as link, contextlib.suppress(queue.Empty):
                while True:
                    job, future = waiting.pop() if waiting else self._jobs.get(timeout=LINGER)
                    if future.set_running_or_notify_cancel():
                        _send(link, job)
                        del job
                        _settle(future, codec.loads(link.recv_bytes()))
        except (OSError, EOFError, codec.Damaged) as error:
            cause = (
                f"it ended with status {self._child.returncode}" if self._child and self._child.returncode else error
            )
            if not future.done():
                future.set_exception(Failure(f"the fitting process failed ({cause}). Is memory short?"))


def _send(link: Connection, job: Job) -> None:
    """The blocks of the history go one by one, to spare a copy of them all."""
    for part in (codec.dumps(replace(job, earlier=[])), *job.earlier, b""):
        link.send_bytes(part)


def _received(link: Connection) -> Job:
    job = codec.typed(codec.loads(link.recv_bytes()), Job)
    return replace(job, earlier=list(iter(link.recv_bytes, b"")))


def _settle(future: Future[Model], answer: object) -> None:
    if isinstance(answer, str):
        future.set_exception(Failure(answer))
    else:
        future.set_result(codec.typed(answer, Model))


def _child() -> None:
    # A stop reaches the whole service at once. The daemon may still need this fit, and ends us itself.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.nice(5)
    from monitor.engine.training import train

    with Connection(sys.stdin.fileno()) as link, contextlib.suppress(EOFError, ConnectionError):
        while True:
            job = _received(link)
            try:
                answer: Model | str = train(job)
            except Failure as error:
                answer = str(error)
            link.send_bytes(codec.dumps(answer))


if __name__ == "__main__":
    _child()
