"""Reads files, pipes and the journal up to their present end, for the commands that do not follow them."""

import contextlib
import dataclasses
import logging
import os
import stat
from collections.abc import Iterator, Sequence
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
from monitor.sources.lines import Lines, NotText
from monitor.sources.pipe import Pipe
from monitor.sources.scheduling import Turns
from monitor.sources.source import JOURNAL, STDIN, Progress, Reached, is_path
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
    skip: Sequence[str] = (),
) -> Iterator[Chunk]:
    """Yields local inputs, the oldest file first. It leaves out the files of `skip`, which are about to be followed."""
    with contextlib.ExitStack() as stack:
        yield from interleaved(_open(specs, skip, settings, stack), reached, progress)


def _open(
    specs: Sequence[str], skip: Sequence[str], settings: Settings, stack: contextlib.ExitStack
) -> list[FiniteOrigin]:
    seen = set(Listing(list(filter(is_path, skip)), (), Excluded(()), {}).named)
    places: dict[_WholeFile, int] = {}
    pipes: list[Pipe] = []
    for place, spec in enumerate(dict.fromkeys(specs)):
        if spec.startswith(JOURNAL):
            pipes.append(stack.enter_context(contextlib.closing(Journalctl.of_all(spec))))
            continue
        with _naming(spec):
            paths, binary = _paths(spec), 0
            for path in paths:
                if path == STDIN or not stat.S_ISREG((status := os.stat(path)).st_mode):
                    pipes.append(stack.enter_context(contextlib.closing(Pipe.open(path, settings.encoding))))
                elif inode_of(status) not in seen:
                    seen.add(inode_of(status))
                    file = stack.enter_context(contextlib.closing(File(path, inode_of(status))))
                    try:
                        places[_WholeFile(file, settings)] = place
                    except NotText:
                        # A shell expands a glob into several inputs, so one of several is treated like a match.
                        if (binary := binary + 1) == len(paths) and len(specs) == 1:
                            raise
                        log.info("%s is not text, so it is left out.", names.shown(path))
    files = names.oldest_first(list(places), lambda each: (each.path, places[each], each.modified))
    return [*files, *map(_WholePipe, pipes)]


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
    def __init__(self, file: File, settings: Settings) -> None:
        self.origin, self.path = names.shown(file.path), file.path
        lines = Lines.of(settings.encoding)
        # Now, and not after an hour spent on the other files.
        hole = file.end_of_hole(0)
        lines.check(self.origin, file.read(hole, 8192) if hole else file.head(8192))
        self._cursor = Cursor(FilePosition(origin=self.origin, source=self.origin, lines=lines.position), file)
        self._cursor.closing = not file.compression  # a compressed file marks its own end
        self._cursor.look()
        self.modified = self._cursor.stamp[1]

    @property
    def left(self) -> int:
        return self._cursor.unread

    def read(self) -> Chunk | None:
        with _naming(self.origin):
            chunk = self._cursor.read(None)
        if self._cursor.unfinished:
            raise Failure(self._cursor.cut_short)
        return chunk


class _WholePipe:
    left = None

    def __init__(self, pipe: Pipe) -> None:
        self.origin, self._pipe = pipe.origin, pipe

    def read(self) -> Chunk | None:
        pipe = self._pipe
        with _naming(pipe.origin):
            pipe.gather(GATHER_SECONDS)
            chunk = pipe.read(None)
        if chunk and chunk.first_line == 1:
            pipe.lines.check(pipe.origin, chunk.data)
        if pipe.ended and isinstance(pipe, Journalctl):
            pipe.finish()
        return chunk


@contextlib.contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(names.cannot_read(error.filename or source, error)) from None
