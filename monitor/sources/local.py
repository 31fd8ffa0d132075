"""Follows a stream's input on this machine: its files, pipes and journals, which together are one shard."""

import dataclasses
import logging
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from monitor.config import Settings
from monitor.core import limits
from monitor.core.records import Chunk
from monitor.sources.files import names
from monitor.sources.files.cursor import Cursor
from monitor.sources.files.file import Busy
from monitor.sources.files.follower import Files
from monitor.sources.files.listing import Excluded, Listing
from monitor.sources.files.watch import Watch
from monitor.sources.journal import Journal, JournalReader
from monitor.sources.lines import Lines
from monitor.sources.once import read, read_history
from monitor.sources.pipe import NamedPipe, Pipe, is_anonymous
from monitor.sources.scheduling import Pace, Turns, gathered
from monitor.sources.source import (
    JOURNAL,
    POLL_SECONDS,
    Assigned,
    Context,
    Data,
    Demand,
    Event,
    Idle,
    Payload,
    Reached,
    Shard,
    Source,
    Status,
    is_path,
)
from monitor.sources.state import SourcePosition

__all__ = ["check", "follow", "read"]
log = logging.getLogger(__name__)

LOOK_SECONDS = 0.05
# Between surveys, on the timer and after an event. Past a hundred files they grow, to keep their share of a core.
SURVEY_SECONDS = 2.0, 0.05
EMPTY_READS = 64
TRICKLE_BYTES = 16 << 10  # a live file with no more than this to read is handed on together with the others


def check(streams: Mapping[str, Settings]) -> None:
    """Raises Misuse for an unknown encoding."""
    for settings in streams.values():
        Lines.of(settings.encoding)


def follow(settings: Settings, context: Context) -> Source:
    """Returns the source of a stream's files, pipes and journals."""
    return LocalSource(settings, context)


class LocalSource(Source):
    """Hands on what `Inputs` reads, at a pace that keeps a trickle cheap."""

    def __init__(self, settings: Settings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._inputs: Inputs | None = None
        self._pace = Pace()
        self._status = Status(rest=0)
        self._said_caught_up = False

    @property
    def status(self) -> Status:
        return self._status

    def poll(self, now: float, demands: Mapping[Shard, Demand]) -> list[Event]:
        if not (inputs := self._inputs):
            return [Assigned()]
        if not (demand := demands.get(None)):
            return []
        if rest := self._pace.left(now):
            self._status = dataclasses.replace(self._status, rest=rest, descriptors=())
            return []
        chunks = gathered(iter(lambda: inputs.read(now, demand.reached()), None), demand.batch_chunks)
        latest, lag, problems = chunks[-1] if chunks else None, inputs.lag_bytes, inputs.problems
        behind = lag > 0 or bool(latest and latest.is_full)
        self._pace.note(latest, now, behind=behind)
        descriptors = [] if behind or latest else inputs.descriptors()
        rest = self._pace.left(now) if latest else POLL_SECONDS
        self._status = Status(rest=rest, descriptors=descriptors, lag_bytes=lag, problems=problems, gaps=inputs.gaps)
        events: list[Event] = [Data(chunk) for chunk in chunks]
        if inputs.ended or not behind:
            events.append(Idle(ended=inputs.ended))
        if not (self._said_caught_up or behind or latest or descriptors or inputs.ended):
            self._said_caught_up = True
            log.info("%s: at the end of its files, and waiting for more", self._context.name)
        return events

    def start(self, shard: Shard, position: SourcePosition) -> None:
        self._inputs = Inputs(self._settings, self._context, position)

    def position(self, shard: Shard) -> SourcePosition:
        assert self._inputs
        return self._inputs.position()

    def past(self, reached: Reached) -> Iterator[Payload] | None:
        return read_history(self._settings, reached) if self._settings.history else None

    def reconfigure(self, settings: Settings) -> bool:
        old, self._settings = self._settings, settings
        changed = (old.input, old.encoding, old.history) != (settings.input, settings.encoding, settings.history)
        if self._inputs and changed:
            self._inputs.reconfigure(settings)
        return True

    def stop(self, now: float) -> list[Event]:
        return [Data(chunk) for chunk in self._inputs.drain(now)] if self._inputs else []

    def close(self) -> None:
        if self._inputs:
            self._inputs.close()


class Inputs:
    """Merges a stream's files, pipes and journals into one endless run of chunks."""

    def __init__(self, settings: Settings, context: Context, saved: SourcePosition) -> None:
        self._saved = saved
        self._excluded, self._wake = Excluded(context.exclude), context.wake
        self._pipes: dict[str, Pipe] = {}  # by what names them
        self._journals: dict[str, Journal] = {}
        self._leftovers: deque[Chunk] = deque()  # read, and not yet handed on
        self._watch = Watch(context.wake)
        self._turns = Turns()
        self._earlier_gaps = 0
        self._open(settings)

    def reconfigure(self, settings: Settings) -> None:
        """Goes on with other inputs. Pipes that are still named stay open, and so lose nothing."""
        self._saved = self.position()
        self._earlier_gaps += self._files.gaps
        self._files.close()
        for pipe in self._pipes.values():
            pipe.lines.recode(settings.encoding)
        self._open(settings)

    def _open(self, settings: Settings) -> None:
        specs, self._encoding = settings.input, settings.encoding
        self._piped = list(filter(is_anonymous, specs))
        paths = [spec for spec in specs if is_path(spec) and spec not in self._piped]
        self._files = Files(paths, settings, self._excluded, self._saved)
        for spec in self._piped:
            if spec not in self._pipes:
                self._pipes[spec] = Pipe.open(spec, settings.encoding, self._saved.pipes.get(spec))
        for spec in self._journals.keys() - set(specs):
            self._earlier_gaps += self._journals[spec].gaps
            self._journals.pop(spec).close()
        for spec in specs:
            if spec.startswith(JOURNAL) and spec not in self._journals:
                self._journals[spec] = Journal(spec, self._saved.journals, time.time())
        self._surveyed = self._looked = -math.inf
        self._listed = 0
        self._suspected: Mapping[str, str] | None = None
        self._problems: dict[str, str] = {}
        self._searching = False

    def read(self, now: float, reached: Mapping[str, float] | None) -> Chunk | None:
        """Returns the next chunk. None with `lag_bytes` left means that it has more to do, and has called `wake`."""
        try:
            chunk = self._read(now, reached)
        except Busy:
            chunk = None
        self._searching = self._files.survey_due
        if chunk and chunk.last:
            self._turns.forget(chunk.origin)
        if not chunk and self.lag_bytes:
            self._wake()
        return chunk

    def _read(self, now: float, reached: Mapping[str, float] | None) -> Chunk | None:
        self._look(now)
        for _ in range(EMPTY_READS):
            if self._files.survey_due:
                self._survey(now)
            if chunk := self._leftovers.popleft() if self._leftovers else self._files.ending():
                return chunk
            cursors = self._files.unread()
            others = [origin for origin in self._others() if origin.unread]
            if not cursors and not others:
                break
            ready: list[Cursor | Pipe | JournalReader] = [
                *(cursors if reached else self._files.ready(cursors)),
                *others,
            ]
            chosen = self._turns.next(ready, reached)
            if not isinstance(chosen, Cursor):
                chunk = chosen.read(now)
            elif _trickles(chosen):
                chunk = self._read_trickles(chosen, cursors, now)
            else:
                chunk = self._files.read(chosen, now)
            if chunk:
                unread: list[Cursor | Pipe | JournalReader] = [*cursors, *others]
                waiting = tuple(each.origin for each in unread if each.unread and each is not chosen)
                return dataclasses.replace(chunk, waiting=waiting) if waiting else chunk
        return None

    def _read_trickles(self, first: Cursor, cursors: list[Cursor], now: float) -> Chunk | None:
        """Reads the few new lines of many live files as one chunk, since each chunk costs milliseconds later on."""
        chunks, room = [], limits.CHUNK_BYTES // 2
        for cursor in first, *(each for each in cursors if each is not first and _trickles(each)):
            if chunk := self._files.read(cursor, now):
                chunks.append(chunk)
                if (room := room - len(chunk.data)) <= 0:
                    break
        return dataclasses.replace(chunks[0], others=tuple(chunks[1:])) if len(chunks) > 1 else next(iter(chunks), None)

    def _look(self, now: float) -> None:
        if abs(now - self._surveyed) >= SURVEY_SECONDS[self._watch.stirred] * max(1, self._listed / 100):
            self._survey(now)
        if abs(now - self._looked) >= LOOK_SECONDS or not self._files.unread():
            self._looked = now
            self._files.look(now)
        for pipe in self._pipes.values():
            pipe.look()
        for journal in self._journals.values():
            journal.look(now)

    def _survey(self, now: float) -> None:
        self._watch.stirred = False
        listing = self._files.survey(now)
        self._surveyed, self._listed = now, len(listing.entries)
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
                self._pipes[name] = NamedPipe(name, self._encoding, self._saved.pipes.get(name))
            except OSError as error:
                problems[name] = names.cannot_read(name, error)
        return problems

    def _report(self, problems: Mapping[str, str]) -> None:
        """Logs the problems that have lasted for two surveys. A path is briefly missing in each rotation."""
        lasting = {name: why for name, why in problems.items() if self._suspected is None or name in self._suspected}
        for name in lasting.keys() - self._problems.keys():
            log.warning("%s", lasting[name])
        for name in self._problems.keys() - lasting.keys():
            log.info("The problem with %s is over.", name)
        self._suspected, self._problems = problems, lasting

    def _readers(self) -> list[JournalReader]:
        return [reader for journal in self._journals.values() for reader in journal.readers.values()]

    def _others(self) -> list[Pipe | JournalReader]:
        return [*self._pipes.values(), *self._readers()]

    def descriptors(self) -> list[int]:
        """Returns the descriptors that become readable when there is input."""
        pipes = [pipe.fd for pipe in self._pipes.values() if not pipe.ended]
        return pipes + [reader.run.fd for reader in self._readers() if reader.run]

    def drain(self, now: float) -> Iterator[Chunk]:
        """Yields what has left a pipe, or is in one, and so could not be read after a restart."""
        while self._leftovers:
            yield self._leftovers.popleft()
        for pipe in self._pipes.values():
            yield from pipe.drain(now)

    @property
    def ended(self) -> bool:
        """Whether nothing more can ever come."""
        pipes_ended = all(pipe.ended for pipe in self._pipes.values())
        return pipes_ended and not self._journals and not self._leftovers and self._files.ended

    @property
    def lag_bytes(self) -> int:
        """The bytes that are known to be unread, or 1 while it is still finding out."""
        files = sum(cursor.unread for cursor in self._files.unread())
        return files + sum(origin.unread for origin in self._others()) + self._searching

    @property
    def problems(self) -> tuple[str, ...]:
        """Why each input that cannot be read now cannot be."""
        return *self._problems.values(), *filter(None, (journal.problem for journal in self._journals.values()))

    @property
    def gaps(self) -> int:
        """How often lines have been lost before they could be read."""
        return self._earlier_gaps + self._files.gaps + sum(journal.gaps for journal in self._journals.values())

    def position(self) -> SourcePosition:
        """Returns where all the inputs resume."""
        return replace(
            self._files.position(),
            pipes={name: pipe.position() for name, pipe in self._pipes.items()},
            journals={name: each for journal in self._journals.values() for name, each in journal.positions().items()},
        )

    def close(self) -> None:
        """Closes all the inputs."""
        self._watch.close()
        self._files.close()
        for pipe in self._pipes.values():
            pipe.close()
        for journal in self._journals.values():
            journal.close()


def _trickles(cursor: Cursor) -> bool:
    """Tells whether a file is live and has little to read. One that may be about to end is read by itself."""
    return cursor.caught_up and cursor.unread <= TRICKLE_BYTES and cursor.file.plain and not cursor.closing
