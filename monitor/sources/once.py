"""Reads files, pipes and the journal up to their present end, for the commands that do not follow them."""

import contextlib
import dataclasses
import logging
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from monitor.config import Settings
from monitor.core.errors import Failure
from monitor.core.records import Chunk
from monitor.sources.files import names
from monitor.sources.files.cursor import Cursor
from monitor.sources.files.file import File, inode_of
from monitor.sources.files.listing import Excluded, Listing
from monitor.sources.files.rotation import is_copy
from monitor.sources.journal import Journalctl
from monitor.sources.lines import HEAD_BYTES, Lines, NotText
from monitor.sources.pipe import Pipe
from monitor.sources.scheduling import Turns
from monitor.sources.source import JOURNAL, STDIN, Payload, Progress, Reached, is_path, read_to_end, scheme_of
from monitor.sources.state import FilePosition

log = logging.getLogger(__name__)

GATHER_SECONDS = 0.1


class FiniteOrigin(Protocol):
    """A file, a pipe or a partition that is being read to its end."""

    origin: str

    @property
    def left(self) -> int | None:
        """How much is still to be read, if that is known."""

    def read(self) -> Chunk | None:
        """Blocks for its next chunk. The final one is marked `last`."""


def interleaved(origins: Sequence[FiniteOrigin], reached: Reached, progress: Progress) -> Iterator[Chunk]:
    """Yields the origins' chunks in the order given or, once `reached` has event times, the furthest behind first."""
    unfinished, turns, done = list(origins), Turns(), 0
    sizes = [each.left for each in origins]
    total = None if None in sizes else sum(filter(None, sizes))
    while unfinished:
        times = reached()
        origin = unfinished[0] if times is None else turns.next(unfinished, times)
        before, chunk = origin.left, origin.read()
        done += before - (origin.left or 0) if before is not None else len(chunk.data) if chunk else 0
        progress(done, total)
        if chunk:
            waiting = tuple(other.origin for other in unfinished if other is not origin)
            if chunk.last:
                unfinished.remove(origin)
            yield dataclasses.replace(chunk, waiting=waiting) if waiting else chunk


def read(
    specs: Sequence[str],
    settings: Settings,
    reached: Reached = lambda: None,
    progress: Progress = lambda done, total: None,
) -> Iterator[Chunk]:
    """Yields local inputs, the oldest file first."""
    with _Opener(settings, _fail) as opener:
        yield from interleaved(opener.open(specs), reached, progress)


def read_history(
    settings: Settings, reached: Reached = lambda: None, progress: Progress = lambda done, total: None
) -> Iterator[Payload]:
    """Yields a stream's `history`, without the files that its `input` names.

    A file that cannot be read costs only itself. It raises Failure only if there is no other.
    """
    local = [spec for spec in settings.history if scheme_of(spec) is scheme_of(STDIN)]
    failures: list[Failure] = []
    with _Opener(settings, failures.append, skip=settings.input) as opener:
        origins = opener.open(local)
        if failures and not origins and len(local) == len(settings.history):
            raise failures[0]
        for chunk in interleaved(origins, reached, progress):
            while failures:
                log.warning("history: %s The rest is learnt without it.", failures.pop(0))
            yield chunk
    yield from read_to_end([spec for spec in settings.history if spec not in local], settings, reached, progress)


def _fail(failure: Failure) -> None:
    raise failure from None


class _Opener(contextlib.ExitStack):
    """Opens each file once, however many inputs name it, and closes all at its exit."""

    def __init__(self, settings: Settings, on_failure: Callable[[Failure], None], skip: Sequence[str] = ()) -> None:
        super().__init__()
        self._settings, self._on_failure = settings, on_failure
        self._seen = set(Listing(list(filter(is_path, skip)), (), Excluded(()), {}).named)
        self._places: dict[_WholeFile, int] = {}  # that of the input which names it
        self._pipes: list[Pipe] = []
        self._not_text: list[tuple[str, NotText]] = []

    def open(self, specs: Sequence[str]) -> list[FiniteOrigin]:
        for place, spec in enumerate(dict.fromkeys(specs)):
            with _reported(spec, self._on_failure):
                for path in [spec] if spec.startswith(JOURNAL) else _paths(spec):
                    with _reported(path, self._on_failure):
                        self._add(path, place)
        # A shell expands a glob into several inputs, so even a binary file that is named is only left out.
        for path, failure in self._not_text:
            if not (self._places or self._pipes):
                self._on_failure(failure)
            log.info("%s is not text, so it is left out.", names.shown(path))
        files = names.oldest_first(list(self._places), lambda each: (each.path, self._places[each], each.modified))
        return [*files, *map(_WholePipe, self._pipes)]

    def _add(self, path: str, place: int) -> None:
        if path.startswith(JOURNAL):
            self._pipes.append(self.enter_context(contextlib.closing(Journalctl.of_all(path))))
        elif path == STDIN or not stat.S_ISREG((status := os.stat(path)).st_mode):
            self._pipes.append(self.enter_context(contextlib.closing(Pipe.open(path, self._settings.encoding))))
        elif (inode := inode_of(status)) not in self._seen:
            self._seen.add(inode)
            file = self.enter_context(contextlib.closing(File(path, inode)))
            try:
                self._places[_WholeFile(file, self._settings.encoding, self._on_failure)] = place
            except NotText as failure:
                self._not_text.append((path, failure))


def _paths(spec: str) -> list[str]:
    if spec == STDIN or (paths := names.expand(spec)) == [spec]:
        return [spec]
    excluded = Excluded(())
    files = [path for path in paths if os.path.isfile(path) and not excluded.covers(path, os.stat(path))]
    if not files:
        raise Failure(f"{spec} {'matches' if names.is_glob(spec) else 'holds'} no file. Check the path.")
    listed = set(files)
    return [
        path for path in files if not (path.endswith(names.COMPRESSED) and is_copy(path, listed, names.family(path)))
    ]


class _WholeFile:
    """Reads one file to its end."""

    def __init__(self, file: File, encoding: str, on_failure: Callable[[Failure], None]) -> None:
        self.origin, self.path = names.shown(file.path), file.path
        self._on_failure = on_failure
        lines = Lines.of(encoding)
        # Now, and not after an hour spent on the other files.
        hole = file.end_of_hole(0)
        lines.check(self.origin, file.read(hole, HEAD_BYTES) if hole else file.head(HEAD_BYTES))
        self._cursor = Cursor(FilePosition(origin=self.origin, source=self.origin, lines=lines.position), file)
        self._cursor.closing = not file.compression  # a compressed file marks its own end
        self._cursor.look()
        self.modified = self._cursor.stamp[1]

    @property
    def left(self) -> int:
        return self._cursor.unread

    def read(self) -> Chunk | None:
        cursor, chunk = self._cursor, None
        with _reported(self.origin, self._on_failure):
            chunk = cursor.read(None)
            if cursor.unfinished:
                raise Failure(cursor.cut_short)
            return chunk
        return dataclasses.replace(chunk or cursor.lines.chunk(self.origin, self.origin, b""), last=True)


class _WholePipe:
    """Reads one pipe until its writers have closed it."""

    left = None

    def __init__(self, pipe: Pipe) -> None:
        self.origin, self._pipe = pipe.origin, pipe

    def read(self) -> Chunk | None:
        pipe = self._pipe
        with _reported(pipe.origin, _fail):
            pipe.gather(GATHER_SECONDS)
            chunk = pipe.read(None)
        if pipe.ended and isinstance(pipe, Journalctl):
            pipe.finish()
        return chunk


@contextlib.contextmanager
def _reported(source: str, on_failure: Callable[[Failure], None]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        on_failure(Failure(names.cannot_read(error.filename or source, error)))
    except Failure as failure:
        on_failure(failure)
