"""Turns one partition's messages into chunks of lines."""

import itertools
import logging
from collections.abc import Iterator, Sequence

from confluent_kafka import Message

from monitor.core import limits
from monitor.core.records import Chunk, count
from monitor.sources.lines import WINDOW, Lines
from monitor.sources.state import KafkaPosition

log = logging.getLogger(__name__)

BATCH = 1024  # messages; the objects of so many stay in the processor's cache
FULL = limits.CHUNK_BYTES * 3 // 4  # with the next batch it would be more than a chunk
_REGISTRY_PREFIX = 5  # Schema Registry's serializers write a zero, and then the schema's number in four bytes


class Messages:
    """A message is a line, or several. Lines are numbered on from the first offset, so a line is its offset + 1."""

    def __init__(self, origin: str, encoding: str, saved: KafkaPosition | None = None) -> None:
        self.origin = origin
        self.offset = saved.offset if saved else None  # the next after those handed out
        self.gathered = 0  # bytes
        self._encoding = Lines.of(encoding).position.encoding
        self._lines = Lines.of("utf-8", saved.lines if saved else 0)
        self._parts: list[bytes] = []
        self._next = self.offset
        self._said_binary = False

    def add(self, messages: Sequence[Message]) -> None:
        """Gathers messages that follow those before."""
        first = messages[0].offset() or 0
        if not self._parts:
            self._lines.position.count = max(self._lines.position.count, first)
        self._next = (messages[-1].offset() or 0) + 1
        values = [value or b"" for value in map(Message.value, messages)]
        if self._encoding != "utf-8":
            values = [value.decode(self._encoding, "replace").encode(errors="replace") for value in values]
        data = _joined(values)
        if b"\0" in data or count(data, "\n") != len(values):
            data = _joined([self._as_lines(value) for value in values])
        self._parts.append(data)
        self.gathered += len(data)

    def chunks(self, now: float | None) -> Iterator[Chunk]:
        """Yields all that has gathered."""
        raw, start = b"".join(self._parts), 0
        self._parts, self.gathered, self.offset = [], 0, self._next
        while start < len(raw):
            data, used = self._lines.cut(raw, range(start, start + WINDOW), final=False)
            start += used
            if data:
                yield self._lines.chunk(self.origin, self.origin, data, arrived=now, modified=now)

    def last(self) -> Chunk:
        """Returns the chunk that ends its origin."""
        return self._lines.chunk(self.origin, self.origin, b"", last=True)

    def position(self) -> KafkaPosition | None:
        """Returns where to resume after the chunks that were handed out, if there have been any."""
        return None if self.offset is None else KafkaPosition(offset=self.offset, lines=self._lines.position.count)

    def _as_lines(self, value: bytes) -> bytes:
        if value.startswith(b"\0"):
            if value.startswith((b"{", b"["), _REGISTRY_PREFIX):
                value = value[_REGISTRY_PREFIX:]
            elif not self._said_binary:
                self._said_binary = True
                log.warning("%s holds Avro or Protobuf, which is not read. Write JSON or text to it.", self.origin)
        if value.startswith((b"{\n", b"{\r\n")):  # one indented JSON record
            value = b" ".join(value.splitlines())
        return value


def _joined(values: list[bytes]) -> bytes:
    return b"\n".join([*map(bytes.removesuffix, values, itertools.repeat(b"\n")), b""])
