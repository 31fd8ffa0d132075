"""Reads inputs up to their present end, for the commands that do not follow them."""

import contextlib
import dataclasses
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from monitor.config import Settings
from monitor.core.errors import Failure
from monitor.core.records import Chunk
from monitor.sources import names
from monitor.sources.cursor import CUT_SHORT, Cursor, Position
from monitor.sources.file import File, inode_of
from monitor.sources.journal import Journalctl
from monitor.sources.lines import Lines
from monitor.sources.listing import Excluded, Listing
from monitor.sources.pipe import Pipe
from monitor.sources.rotation import is_copy
from monitor.sources.turns import Turns

if TYPE_CHECKING:
    from monitor.sources.kafka.once import Extent

GATHER_SECONDS = 0.1
Reached = Callable[[], Mapping[str, float] | None]
"""The event time that each origin has come to, where samples wait for all of them."""


def read_once(
    specs: Sequence[str],
    settings: Settings,
    reached: Reached = lambda: None,
    progress: Callable[[int, int | None], None] = lambda done, total: None,
    skip: Sequence[str] = (),
) -> Iterator[Chunk]:
    """Oldest file first; or, once `reached` gives event times, the origin that is furthest behind.

    The files that `skip` names are left out: history must not hold what is about to be followed.
    """
    with contextlib.ExitStack() as stack:
        sources = _open(specs, skip, settings, stack)
        sizes = [source.unread for source in sources if isinstance(source, Cursor)]
        total = sum(sizes) if len(sizes) == len(sources) else None
        turns, done = Turns(), 0
        while sources:
            times = reached()
            source = sources[0] if times is None else turns.next(sources, times)
            if isinstance(source, Cursor):
                unread, chunk = source.unread, _read_file(source)
                done += unread - source.unread
            else:
                chunk = _read_pipe(source) if isinstance(source, Pipe) else source.read()
                done += len(chunk.data) if chunk else 0
            progress(done, total)
            if chunk:
                waiting = tuple(other.origin for other in sources if other is not source)
                if chunk.last:
                    sources.remove(source)
                yield dataclasses.replace(chunk, waiting=waiting) if waiting else chunk


def _open(
    specs: Sequence[str], skip: Sequence[str], settings: Settings, stack: contextlib.ExitStack
) -> "list[Cursor | Pipe | Extent]":
    seen = set(Listing(list(filter(names.is_path, skip)), (), Excluded(())).named)
    places: dict[Cursor, int] = {}
    pipes: list[Pipe | Extent] = []
    for place, spec in enumerate(dict.fromkeys(specs)):
        if spec.startswith(names.KAFKA):
            from monitor.sources.kafka.once import extents

            pipes += extents(spec, settings, stack)
            continue
        if spec.startswith(names.JOURNAL):
            pipes.append(stack.enter_context(contextlib.closing(Journalctl(spec))))
            continue
        with _naming(spec):
            for path in _paths(spec):
                if path == names.STDIN or not stat.S_ISREG((status := os.stat(path)).st_mode):
                    pipes.append(stack.enter_context(contextlib.closing(Pipe.open(path, settings.encoding))))
                elif inode_of(status) not in seen:
                    seen.add(inode_of(status))
                    file = stack.enter_context(contextlib.closing(File(path, inode_of(status))))
                    places[_cursor(file, settings)] = place
    return [
        *names.oldest_first(list(places), lambda cursor: (cursor.file.path, places[cursor], cursor.stamp[1])),
        *pipes,
    ]


def _cursor(file: File, settings: Settings) -> Cursor:
    source = names.shown(file.path)
    cursor = Cursor(Position(origin=source, source=source, lines=Lines.of(settings.encoding)), file)
    cursor.position.lines.check(source, file.head(16))  # now, not after an hour spent on the other files
    cursor.closing = not file.packed  # gzip marks its own end
    cursor.look()
    return cursor


def _paths(spec: str) -> list[str]:
    if spec == names.STDIN or (paths := names.expand(spec)) == [spec]:
        return [spec]
    excluded = Excluded(())
    files = [path for path in paths if os.path.isfile(path) and not excluded.covers(path, os.stat(path))]
    if not files:
        raise Failure(f"{spec} {'matches' if names.is_glob(spec) else 'holds'} no file. Check the path.")
    listed = set(files)
    return [path for path in files if not (path.endswith(".gz") and is_copy(path, listed))]


def _read_file(cursor: Cursor) -> Chunk | None:
    with _naming(cursor.origin):
        chunk = cursor.read(None)
    if cursor.unfinished:
        raise Failure(CUT_SHORT.format(cursor.origin))
    return chunk


def _read_pipe(pipe: Pipe) -> Chunk | None:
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
