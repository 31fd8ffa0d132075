"""Decides which origin is read next, how much is handed on at once, and how long to rest afterwards.

Parsing and scoring a chunk cost a few milliseconds whatever its size. So a flood is joined into large chunks, and a
trickle is left to gather.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

from monitor.core.records import Chunk
from monitor.sources.source import Payload

SHORTEST_REST = 0.15
LONGEST_REST = 1.0
_REST_PER_FILE, _MANY_FILES_REST = 0.01, 3.0  # a read costs 20 µs for each file, however little that has
_FAIR_BYTES = 128 << 10  # a chunk of this size is worth its fixed cost


class HasOrigin(Protocol):
    origin: str


T = TypeVar("T", bound=HasOrigin)


class Turns:
    """Picks the origin that is furthest behind in event time, so that windows can close, or else each in turn."""

    def __init__(self) -> None:
        self._served: dict[str, int] = {}
        self._turns = itertools.count(1)
        self._previous = ""

    def next(self, ready: Sequence[T], reached: Mapping[str, float] | None) -> T:
        """Returns the one to read now."""
        times = reached or {}

        def urgency(source: T) -> tuple[float, int]:
            # One that has shown no time yet goes first, but not twice running: it may never show one.
            unknown = math.inf if source.origin == self._previous else -math.inf
            return times.get(source.origin, unknown), self._served.get(source.origin, 0)

        chosen = min(ready, key=urgency)
        self._previous = chosen.origin
        self._served[chosen.origin] = next(self._turns)
        return chosen

    def forget(self, origin: str) -> None:
        """Drops what it knows of an origin that has ended."""
        self._served.pop(origin, None)


class Pace:
    """Lets a lone line be read at once. While lines keep coming the rest grows, up to a fair chunk's worth of them."""

    def __init__(self) -> None:
        self._read_at = self._until = 0.0
        self._most = SHORTEST_REST

    def left(self, now: float) -> float:
        """Returns the seconds until the next read."""
        left = self._until - now
        return left if 0 < left <= _MANY_FILES_REST + SHORTEST_REST else 0  # the clock may have been set back

    def note(self, chunk: Chunk | None, now: float, *, behind: bool) -> None:
        """Takes the result of a read, and whether more is waiting."""
        size = sum(len(each.data) for each in (chunk, *chunk.others)) if chunk else 0
        if behind or not chunk or not 0 < size < _FAIR_BYTES:
            self._most, self._until = SHORTEST_REST, now
        else:
            self._until = now + min(self._most, (now - self._read_at) * _FAIR_BYTES / size)
            longest = min(max(LONGEST_REST, _REST_PER_FILE * len(chunk.others)), _MANY_FILES_REST)
            self._most = min(2 * self._most, longest) if chunk.others or chunk.lines > 1 else SHORTEST_REST
        if chunk:
            self._read_at = now


P = TypeVar("P", bound=Payload)


def gathered(payloads: Iterable[P], most: int) -> list[P | Chunk]:
    """Takes up to `most` chunks while they come full, and joins those that follow each other in one origin."""
    runs: list[list[Chunk]] = []
    for payload in itertools.islice(payloads, most):
        if not isinstance(payload, Chunk):
            return [*_joined(runs), payload]
        if runs and _follows(payload, runs[-1][-1]):
            runs[-1].append(payload)
        else:
            runs.append([payload])
        if not payload.is_full:
            break
    return list(_joined(runs))


def _follows(chunk: Chunk, before: Chunk) -> bool:
    place = chunk.source, chunk.origin, chunk.first_line
    return not before.last and place == (before.source, before.origin, before.first_line + before.lines)


def _joined(runs: list[list[Chunk]]) -> Iterator[Chunk]:
    for run in runs:
        chunk = run[-1]
        if len(run) > 1:
            chunk = dataclasses.replace(chunk, first_line=run[0].first_line, data=b"".join(each.data for each in run))
            object.__setattr__(chunk, "lines", sum(each.lines for each in run))  # or they would be counted again
        yield chunk
