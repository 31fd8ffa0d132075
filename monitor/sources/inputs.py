"""One stream's live inputs, as one endless run of chunks."""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from monitor.config import Settings
from monitor.core.arrays import State
from monitor.core.records import Chunk
from monitor.sources import names
from monitor.sources.cursor import Cursor
from monitor.sources.file import Busy
from monitor.sources.files import Files
from monitor.sources.journal import Journal
from monitor.sources.listing import Excluded, Listing
from monitor.sources.pipe import NamedPipe, Pipe
from monitor.sources.turns import Turns
from monitor.sources.watch import Watch

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.05
# Between surveys, on the timer and after an event. Past a hundred files they grow, to keep their share of a core.
SURVEY_SECONDS = 2.0, 0.05
EMPTY_READS = 64


class Inputs:
    def __init__(
        self, settings: Settings, *, exclude: Sequence[Path], saved: State | None, wake: Callable[[], None]
    ) -> None:
        self._saved = saved or {"files": None, "others": {}}
        self._excluded, self._wake = Excluded(exclude), wake
        self._pipes: dict[str, Pipe] = {}  # by what names them
        self._journals: dict[str, Journal] = {}
        self._leftovers: list[Chunk] = []
        self._watch: Watch | None = None
        self._turns = Turns()
        self._open(settings)

    def reconfigure(self, settings: Settings) -> None:
        """Pipes that are still named stay open, and so lose nothing."""
        self._saved = self.snapshot()
        self._files.close()
        for pipe in self._pipes.values():
            pipe.lines.recode(settings.encoding)
        self._open(settings)

    def _open(self, settings: Settings) -> None:
        specs, self._encoding = settings.input, settings.encoding
        self._piped = [spec for spec in specs if names.is_anonymous_pipe(spec)]
        paths = [spec for spec in specs if names.is_path(spec) and spec not in self._piped]
        self._files = Files(paths, settings.encoding, self._excluded, self._saved["files"])
        for spec in self._piped:
            if spec not in self._pipes:
                self._pipes[spec] = Pipe.open(spec, settings.encoding, self._saved["others"].get(spec))
        for spec in self._journals.keys() - set(specs):
            self._journals.pop(spec).close()
        for spec in specs:
            if spec.startswith(names.JOURNAL) and spec not in self._journals:
                self._journals[spec] = Journal(spec, self._saved["others"].get(spec))
        if paths and not self._watch:
            self._watch = Watch(self._wake)
        self._surveyed = self._looked = -math.inf
        self._listed = 0
        self._suspected: Mapping[str, str] | None = None
        self._problems: dict[str, str] = {}
        self._catching_up = False

    def read(self, now: float, reached: Mapping[str, float] | None) -> Chunk | None:
        """Waits only a moment, for a flood. None with `lag_bytes` left: it has more to do, and has called `wake`."""
        try:
            chunk = self._read(now, reached)
        except Busy:
            chunk = None
        self._catching_up = self._files.astray
        if chunk and chunk.last:
            self._turns.forget(chunk.origin)
        if not chunk and self.lag_bytes:
            self._wake()
        return chunk

    def _read(self, now: float, reached: Mapping[str, float] | None) -> Chunk | None:
        self._look(now)
        for _ in range(EMPTY_READS):
            if self._files.astray:
                self._survey(now)
            if chunk := self._leftovers.pop(0) if self._leftovers else self._files.ending():
                return chunk
            cursors = self._files.unread()
            others = [source for source in self._others().values() if source.unread]
            if not cursors and not others:
                break
            ready: list[Cursor | Pipe | Journal] = [*(cursors if reached else self._files.ready(cursors)), *others]
            source = self._turns.next(ready, reached)
            if chunk := self._files.read(source, now) if isinstance(source, Cursor) else source.read(now):
                waiting = [other.origin for other in cursors if other is not source]
                waiting += [other.origin for other in others if other is not source]
                return dataclasses.replace(chunk, waiting=tuple(waiting)) if waiting else chunk
        return None

    def _look(self, now: float) -> None:
        stirred = bool(self._watch and self._watch.stirred)
        if abs(now - self._surveyed) >= SURVEY_SECONDS[stirred] * max(1, self._listed / 100):
            self._survey(now)
        if abs(now - self._looked) >= LOOK_SECONDS or not self._files.unread():
            self._looked = now
            self._files.look(now)
        for pipe in self._pipes.values():
            pipe.look()
        for journal in self._journals.values():
            journal.look(now)

    def _survey(self, now: float) -> None:
        if self._watch:
            self._watch.stirred = False
        listing = self._files.survey(now)
        self._surveyed, self._listed = now, len(listing.entries)
        if self._watch:
            self._watch.cover(listing.directories)
        self._report(self._files.problems | self._match_pipes(listing, now))

    def _match_pipes(self, listing: Listing, now: float) -> dict[str, str]:
        for name, pipe in list(self._pipes.items()):
            if name not in self._piped and (pipe.ended or listing.pipes.get(name, (0, 0))[1] != pipe.inode):
                self._leftovers += pipe.drain(now)
                self._pipes.pop(name).close()
        problems = {}
        for name in listing.pipes.keys() - self._pipes.keys():
            try:
                self._pipes[name] = NamedPipe(name, self._encoding, self._saved["others"].get(name))
            except OSError as error:
                problems[name] = names.cannot_read(name, error)
        return problems

    def _report(self, problems: Mapping[str, str]) -> None:
        """A problem must last from one survey to the next, for a path is missing in the middle of each rotation."""
        lasting = {name: why for name, why in problems.items() if self._suspected is None or name in self._suspected}
        for name in lasting.keys() - self._problems.keys():
            log.warning("%s", lasting[name])
        self._suspected, self._problems = problems, lasting

    def _others(self) -> Mapping[str, Pipe | Journal]:
        return self._pipes | self._journals

    def fds(self) -> list[int]:
        pipes = [pipe.fd for pipe in self._pipes.values() if not pipe.ended]
        return pipes + [fd for journal in self._journals.values() for fd in journal.fds()]

    def drain(self, now: float) -> Iterator[Chunk]:
        """What has left a pipe, or is in one, and so could not be read after a restart."""
        while self._leftovers:
            yield self._leftovers.pop(0)
        for pipe in self._pipes.values():
            yield from pipe.drain(now)

    @property
    def ended(self) -> bool:
        pipes_ended = all(pipe.ended for pipe in self._pipes.values())
        return pipes_ended and not self._journals and not self._leftovers and self._files.ended

    @property
    def lag_bytes(self) -> int:
        files = sum(cursor.unread for cursor in self._files.unread())
        return files + sum(source.unread for source in self._others().values()) + self._catching_up

    @property
    def unreadable(self) -> int:
        return len(self._problems) + sum(journal.problem is not None for journal in self._journals.values())

    def snapshot(self) -> State:
        others = {name: source.snapshot() for name, source in self._others().items()}
        return {"files": self._files.snapshot(), "others": others}

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        self._files.close()
        for source in self._others().values():
            source.close()
