"""Reads the systemd journal, as JSON lines from journalctl. It is written journal://, then any units and a directory.

`journalctl --follow` alone loses entries. It shows one boot, it expands a glob of units only when it starts, and among
several hosts' files it skips an entry that arrives after a later one. So each writer's files have their own cursor,
and journalctl is run from that cursor to the end whenever there may be more. It is left following only for this
machine's own journal, with no glob, once such a run has caught up.
"""

import glob
import logging
import math
import os
import re
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Self

from monitor.core.errors import Failure
from monitor.core.records import Chunk
from monitor.sources.files import names
from monitor.sources.lines import Lines
from monitor.sources.pipe import Pipe
from monitor.sources.source import JOURNAL
from monitor.sources.state import JournalPosition

log = logging.getLogger(__name__)

RETRY_SECONDS = 5.0
ROUND_SECONDS = 1.0
# Between one writer's runs: so long for each writer that there is, since a run costs about 15 ms, and at most.
REST_SECONDS = 0.3, 30.0
RUNS = 32  # at once, for one directory
_CURSOR = re.compile(rb'"__CURSOR" ?: ?"([^"]+)"')
_FILE = re.compile(r"(?P<writer>[^@]+)(?P<archived>@.*)?\.journal~?")
_NO_SUCH_UNITS = "Failed to add filter for units"  # what it says to a glob that matches nothing yet


def _parts(spec: str) -> tuple[list[str], str | None]:
    """Returns the units and the directory that an input names."""
    parts = list(filter(None, spec.removeprefix(JOURNAL).split(",")))
    return [part for part in parts if part[0] != "/"], next((part for part in parts if part[0] == "/"), None)


class Journalctl(Pipe):
    """One run of the program."""

    def __init__(self, spec: str, *options: str) -> None:
        units = [f"--unit={unit}" for unit in _parts(spec)[0]]
        reading, writing = os.pipe()
        try:
            self._process = subprocess.Popen(
                ["journalctl", "--output=json", "--all", "--no-pager", *units, *options],
                stdin=subprocess.DEVNULL,
                stdout=writing,
                stderr=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for us alone
                env=os.environ | {"LC_ALL": "C"},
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

    @classmethod
    def of_all(cls, spec: str) -> Self:
        """Starts a run over all that an input holds now."""
        directory = _parts(spec)[1]
        return cls(spec, f"--directory={directory}") if directory else cls(spec)

    def complaint(self) -> str:
        """Returns what it has said since we last asked, such as that we may see only our own entries."""
        return " ".join((self._stderr.read() or b"").decode(errors="replace").split())

    def outcome(self) -> str:
        """Waits for its end and returns its complaint, or raises Failure if it failed."""
        status, said = self._process.wait(), self.complaint()
        if status and _NO_SUCH_UNITS not in said:
            raise Failure(f"{self.origin}: journalctl failed with status {status}. {said}".strip())
        return "no unit matches it so far." if status else said

    def finish(self) -> None:
        """Waits for its end, and logs its complaint."""
        if said := self.outcome():
            log.warning("%s: %s", self.origin, said)

    def close(self) -> None:
        """Ends the program."""
        self._process.kill()
        self._process.wait()
        self._stderr.close()
        super().close()


class JournalReader:
    """Reads on from one cursor, in this machine's journal or in one writer's files."""

    def __init__(self, spec: str, origin: str, saved: JournalPosition) -> None:
        self.origin = origin
        self.problem: str | None = None
        self.complaint = ""
        self.gaps = 0
        self.run: Journalctl | None = None
        self.caught_up = False  # the last run came to the end of the journal
        self.files_stamp: object = None  # how its files stood when the last run began
        self.started_at = -math.inf
        self._spec, self._cursor = spec, saved.cursor
        self._lines = Lines.of("utf-8", saved.lines)
        self._resuming = self._following = False
        self._was_stopped = bool(saved.cursor and saved.lines)

    @property
    def unread(self) -> int:
        return self.run.unread if self.run else 0

    def start(self, now: float, files: Sequence[str] = (), *, follow: bool = False) -> None:
        """Runs journalctl from the cursor. With no cursor yet, it first finds the present end."""
        self.started_at, self.caught_up = now, False
        try:
            if self._cursor is None:
                # Known from the start, so that a restart before the first entry loses none.
                self._cursor = _last_cursor(_output(Journalctl(self._spec, *files, "--lines=1"))) or ""
            # Not --after-cursor, which skips a good entry when the cursor's own is gone or is of another unit.
            where = [f"--cursor={self._cursor}"] if self._cursor else []
            self.run = Journalctl(self._spec, *files, *where, *(("--follow", "--no-tail") if follow else ()))
            self._resuming, self._following = True, follow
        except Failure as failure:
            self.problem = str(failure)

    def read(self, now: float) -> Chunk | None:
        """Returns the entries that have come."""
        if not self.run or not (chunk := self.run.read(now)):
            return None
        data = chunk.data
        if chunk.last and not data.endswith(b"}\n"):  # cut short; it comes again, whole
            data = data[: data.rfind(b"\n", 0, -1) + 1]
        if self._resuming and data:
            first, _, rest = data.partition(b"\n")
            if _last_cursor(first) == self._cursor:
                data = rest
            elif self._was_stopped:
                self.gaps += 1
                log.warning(
                    "%s: the last entry read before the stop is no longer in the journal, so later ones may be lost"
                    " too. Let journald keep more, and keep it across reboots (Storage=persistent).",
                    self._spec,
                )
            self._resuming = self._was_stopped = False
        if chunk.last:
            self._ended(self.run)
        if not data:
            return None
        self._cursor = _last_cursor(data) or self._cursor
        return self._lines.chunk(self._spec, self.origin, data, arrived=now)

    def position(self) -> JournalPosition:
        """Returns the cursor of the last entry that was handed out."""
        return JournalPosition(cursor=self._cursor, lines=self._lines.position.count)

    def close(self) -> None:
        """Ends the run that is under way."""
        if self.run:
            self.run.close()
            self.run = None

    def _ended(self, run: Journalctl) -> None:
        try:
            self.complaint = run.outcome()
            self.problem = f"{self._spec}: journalctl ended." if self._following else None
        except Failure as failure:
            self.problem = str(failure)
        self.caught_up = self.problem is None
        self._was_stopped &= not self.caught_up
        self.close()


class Journal:
    """One journal:// input: decides when each of its readers runs."""

    def __init__(self, spec: str, saved: Mapping[str, JournalPosition], now: float) -> None:
        self.readers: dict[str, JournalReader] = {}  # by origin
        self._spec, (units, self._directory) = spec, _parts(spec)
        self._follows = not self._directory and all(glob.escape(unit) == unit for unit in units)
        self._saved = {name: position for name, position in saved.items() if name.startswith(f"{spec}#")}
        # Where a writer begins that has no position of its own: at its end at a first start, and later at its start.
        self._default = saved.get(spec, JournalPosition(cursor=None, lines=0))
        self._unlisted: str | None = None
        self._said: set[str] = set()
        self._round_at, self._earlier_gaps = -math.inf, 0
        if not self._directory:
            self.readers[spec] = JournalReader(spec, spec, self._default)
        self.look(now)

    @property
    def problem(self) -> str | None:
        """Why it cannot be read now."""
        return self._unlisted or next((reader.problem for reader in self.readers.values() if reader.problem), None)

    @property
    def gaps(self) -> int:
        """How often entries may have been lost before they could be read."""
        return self._earlier_gaps + sum(reader.gaps for reader in self.readers.values())

    def look(self, now: float) -> None:
        """Starts the runs that are due, and finds out which have output."""
        if self._follows and (reader := self.readers[self._spec]).caught_up:
            reader.start(now, follow=True)
        if abs(now - self._round_at) >= ROUND_SECONDS:
            self._round_at = now
            if self._directory:
                self._start_writers(self._directory, now)
            elif _may_start(reader := self.readers[self._spec], now):
                reader.start(now)
            self._report()
        for reader in self.readers.values():
            if reader.run:
                reader.run.look()

    def positions(self) -> dict[str, JournalPosition]:
        """Returns its entries for `SourcePosition.journals`."""
        return (
            {self._spec: self._default} | self._saved | {name: each.position() for name, each in self.readers.items()}
        )

    def close(self) -> None:
        """Ends all its runs."""
        for reader in self.readers.values():
            reader.close()

    def _start_writers(self, directory: str, now: float) -> None:
        try:
            writers, self._unlisted = _writers(directory), None
        except OSError as error:
            writers, self._unlisted = {}, names.cannot_read(directory, error)
        for writer in writers:
            if (origin := f"{self._spec}#{writer}") not in self.readers:
                lines = self._default.lines if len(writers) == 1 else 0
                position = self._saved.pop(origin, JournalPosition(cursor=self._default.cursor, lines=lines))
                self.readers[origin] = JournalReader(self._spec, origin, position)
        running = sum(reader.run is not None for reader in self.readers.values())
        readers = {self.readers[f"{self._spec}#{writer}"]: files for writer, files in writers.items()}
        for gone in [each for each in self.readers.values() if each not in readers and not each.run]:
            self._saved[gone.origin] = self.readers.pop(gone.origin).position()
            self._earlier_gaps += gone.gaps
        rest = min(REST_SECONDS[0] * len(writers), REST_SECONDS[1])
        for reader in sorted(readers, key=lambda reader: reader.started_at):
            options, stamp = readers[reader]
            # journald writes through memory, and marks the file as changed a moment later.
            has_news = stamp != reader.files_stamp or reader.problem or stamp[1] > time.time() - 2
            is_due = has_news and abs(now - reader.started_at) >= rest and _may_start(reader, now)
            if is_due and (running < RUNS or reader.position().cursor is None):
                reader.files_stamp, running = stamp, running + 1
                reader.start(now, options)
        if self._default.cursor is None or writers:
            self._default = JournalPosition(cursor="", lines=0)

    def _report(self) -> None:
        said = set()
        for reader in self.readers.values():
            if reader.run and self._follows and not reader.problem:
                reader.complaint = reader.run.complaint() or reader.complaint
            if reader.complaint:
                said.add(f"{self._spec}: {reader.complaint}")
        if self.problem:
            said.add(f"{self.problem} It is tried again every few seconds.")
        for message in said - self._said:
            log.warning("%s", message)
        self._said = said


def _may_start(reader: JournalReader, now: float) -> bool:
    return not reader.run and not (reader.problem and abs(now - reader.started_at) < RETRY_SECONDS)


def _writers(directory: str) -> dict[str, tuple[list[str], tuple[int, float]]]:
    """Returns, for each host or user that writes there, the options that name its files, and a stamp.

    The stamp is the number of those files and the time of their last change.
    """
    os.scandir(directory).close()  # a glob would pass over a directory that it cannot read
    patterns, changes = defaultdict(set), defaultdict(list)
    for name in (*glob.iglob("*.journal*", root_dir=directory), *glob.iglob("*/*.journal*", root_dir=directory)):
        if match := _FILE.fullmatch(name):
            try:
                changes[match["writer"]].append(os.path.getmtime(os.path.join(directory, name)))
            except FileNotFoundError:
                continue
            # journalctl expands this itself, and so also finds a file that is rotated in the meantime.
            stem = glob.escape(os.path.join(directory, match["writer"]))
            patterns[match["writer"]].add(f"--file={stem}{'@*' if match['archived'] else '.journal*'}")
    return {writer: (sorted(its), (len(changes[writer]), max(changes[writer]))) for writer, its in patterns.items()}


def _output(run: Journalctl) -> bytes:
    try:
        data = b""
        while not run.ended:
            run.gather(1)
            data += chunk.data if (chunk := run.read(None)) else b""
        run.outcome()
        return data
    finally:
        run.close()


def _last_cursor(data: bytes) -> str | None:
    # Inside a message the quotes would be escaped, so only the field itself can match.
    match = _CURSOR.match(data, max(0, data.rfind(b'"__CURSOR"')))
    return match[1].decode() if match else None
