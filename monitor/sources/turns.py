"""Which origin is read next."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeVar


class HasOrigin(Protocol):
    origin: str


T = TypeVar("T", bound=HasOrigin)


class Turns:
    """The origin that is furthest behind in event time, so that windows can close; else each in turn."""

    def __init__(self) -> None:
        self._served: dict[str, int] = {}
        self._turns = itertools.count(1)
        self._previous = ""

    def next(self, ready: Sequence[T], reached: Mapping[str, float] | None) -> T:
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
        self._served.pop(origin, None)
