"""Turns one partition's messages into chunks."""

import itertools
from collections.abc import Iterator, Sequence

from confluent_kafka import Message

from monitor.core import limits
from monitor.core.arrays import State
from monitor.core.records import Chunk
from monitor.sources.lines import WINDOW, Lines

BATCH = 1024  # messages; the objects of so many stay in the processor's cache
FULL = limits.CHUNK_BYTES * 3 // 4  # with the next batch it would be more than a chunk


class Messages:
    """A message is a line, or several. Lines are numbered on from the first offset, so a line is its offset + 1."""

    def __init__(self, origin: str, encoding: str, saved: State | None = None) -> None:
        self.origin = origin
        self.offset: int | None = saved["offset"] if saved else None  # the next after those handed out
        self.gathered = 0  # bytes
        self._encoding = Lines.of(encoding).encoding
        self._lines = Lines("utf-8", saved["lines"] if saved else 0)
        self._parts: list[bytes] = []
        self._next = self.offset

    def add(self, messages: Sequence[Message]) -> None:
        if self._next is None:
            self._lines.count = messages[0].offset() or 0
        self._next = (messages[-1].offset() or 0) + 1
        values = [value or b"" for value in map(Message.value, messages)]
        if self._encoding != "utf-8":
            values = [value.decode(self._encoding, "replace").encode(errors="replace") for value in values]
        data = b"\n".join([*map(bytes.removesuffix, values, itertools.repeat(b"\n")), b""])
        self._parts.append(data)
        self.gathered += len(data)

    def chunks(self, now: float | None) -> Iterator[Chunk]:
        """All that has gathered."""
        raw, start = b"".join(self._parts), 0
        self._parts, self.gathered, self.offset = [], 0, self._next
        while start < len(raw):
            data, used = self._lines.cut(raw, range(start, start + WINDOW), final=False)
            start += used
            if data:
                yield self._lines.chunk(self.origin, self.origin, data, arrived=now, modified=now)

    def last(self) -> Chunk:
        return self._lines.chunk(self.origin, self.origin, b"", last=True)

    def snapshot(self) -> State | None:
        return None if self.offset is None else {"offset": self.offset, "lines": self._lines.count}
