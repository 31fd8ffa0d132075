"""The systemd journal, as JSON lines from journalctl. Written journal://, then any units and a directory."""

import logging
import os
import re
import subprocess
from collections.abc import Iterator

from monitor.core.arrays import State
from monitor.core.errors import Failure
from monitor.core.records import Chunk
from monitor.sources.lines import Lines
from monitor.sources.names import JOURNAL
from monitor.sources.pipe import Pipe

log = logging.getLogger(__name__)

RETRY_SECONDS = 5.0
_CURSOR = re.compile(rb'"__CURSOR" ?: ?"([^"]+)"')


class Journalctl(Pipe):
    """One run of the program."""

    def __init__(self, spec: str, *options: str) -> None:
        chosen = [
            f"--directory={name}" if name.startswith("/") else f"--unit={name}"
            for name in spec.removeprefix(JOURNAL).split(",")
            if name
        ]
        reading, writing = os.pipe()
        try:
            self._process = subprocess.Popen(
                ["journalctl", "--output=json", "--all", "--no-pager", *chosen, *options],
                stdin=subprocess.DEVNULL,
                stdout=writing,
                stderr=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for us alone
            )
        except OSError as error:
            os.close(reading)
            raise Failure(f"{spec} needs journalctl, which cannot be run: {error.strerror}. Install systemd.") from None
        finally:
            os.close(writing)
        super().__init__(spec, reading, "utf-8")
        assert self._process.stderr
        self._stderr = self._process.stderr
        os.set_blocking(self._stderr.fileno(), False)

    def complaint(self) -> str:
        """What it has said since we last asked, such as that we may see only our own entries."""
        return " ".join((self._stderr.read() or b"").decode(errors="replace").split())

    def finish(self) -> None:
        status, said = self._process.wait(), self.complaint()
        if status:
            raise Failure(f"{self.origin}: journalctl failed with status {status}. {said}".strip())
        if said:
            log.warning("%s: %s", self.origin, said)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._stderr.close()
        super().close()


class Journal:
    """Follows it, and starts journalctl again from the cursor if that stops."""

    def __init__(self, spec: str, saved: State | None) -> None:
        self.origin = spec
        self.problem: str | None = None
        self._cursor: str | None = saved["cursor"] if saved else None  # empty: the journal was, so read it all
        self._lines = Lines("utf-8", saved["lines"] if saved else 0)
        self._run: Journalctl | None = None
        self._resuming = False
        self._due = 0.0
        self._start()

    @property
    def unread(self) -> int:
        return self._run.unread if self._run else 0

    def fds(self) -> list[int]:
        return [self._run.fd] if self._run else []

    def look(self, now: float) -> None:
        if abs(now - self._due) >= RETRY_SECONDS:
            self._due = now
            if not self._run:
                self._start()
            else:
                self.problem = None
                if said := self._run.complaint():
                    log.warning("%s: %s", self.origin, said)
        if self._run:
            self._run.look()

    def read(self, now: float) -> Chunk | None:
        if not self._run or not (chunk := self._run.read(now)):
            return None
        data = chunk.data
        if chunk.last:
            self._stopped(self._run, now)
            if not data.endswith(b"}\n"):  # cut short; it comes again, whole
                data = data[: data.rfind(b"\n", 0, -1) + 1]
        if self._resuming and data:
            self._resuming = False
            first, _, rest = data.partition(b"\n")
            data = rest if _last_cursor(first) == self._cursor else data
        if not data:
            return None
        self._cursor = _last_cursor(data) or self._cursor
        return self._lines.chunk(self.origin, self.origin, data, arrived=now)

    def snapshot(self) -> State:
        return {"cursor": self._cursor, "lines": self._lines.count}

    def close(self) -> None:
        if self._run:
            self._run.close()
            self._run = None

    def _start(self) -> None:
        try:
            if self._cursor is None:
                # Known from the start, so that a restart before the first entry loses none.
                self._cursor = _last_cursor(b"".join(_output(Journalctl(self.origin, "--lines=1")))) or ""
            # Not --after-cursor, which skips a good entry when the cursor's own is gone or is of another unit.
            where = [f"--cursor={self._cursor}"] if self._cursor else []
            self._run = Journalctl(self.origin, "--follow", "--no-tail", *where)
            self._resuming = True
        except Failure as failure:
            self._report(str(failure))

    def _stopped(self, run: Journalctl, now: float) -> None:
        try:
            run.finish()
            self._report(f"{self.origin}: journalctl ended.")
        except Failure as failure:
            self._report(str(failure))
        self._due = now
        self.close()

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("%s Trying again every %g s.", problem, RETRY_SECONDS)
        self.problem = problem


def _output(run: Journalctl) -> Iterator[bytes]:
    try:
        while not run.ended:
            run.gather(1)
            if chunk := run.read(None):
                yield chunk.data
        run.finish()
    finally:
        run.close()


def _last_cursor(data: bytes) -> str | None:
    # Inside a message the quotes would be escaped, so only the field itself can match.
    match = _CURSOR.match(data, max(0, data.rfind(b'"__CURSOR"')))
    return match[1].decode() if match else None
