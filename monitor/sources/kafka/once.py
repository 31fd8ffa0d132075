"""Reads topics up to their present end, outside any group."""

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence

from monitor.config import Settings
from monitor.core.errors import Failure
from monitor.core.records import Chunk
from monitor.sources.kafka.clients import CLOSE_SECONDS, Clients, in_background
from monitor.sources.kafka.messages import FULL, Messages
from monitor.sources.kafka.scanner import Scanner
from monitor.sources.once import interleaved
from monitor.sources.source import Progress, Reached


def read(specs: Sequence[str], settings: Settings, reached: Reached, progress: Progress) -> Iterator[Chunk]:
    """Yields every partition of these topics, as far as it went when we began."""
    with contextlib.ExitStack() as stack:
        partitions = [each for spec in dict.fromkeys(specs) for each in _partitions(spec, settings, stack)]
        yield from interleaved(partitions, reached, progress)


class _WholePartition:
    """Reads one partition up to the end that it had when we began."""

    def __init__(self, scanner: Scanner, partition: int, extent: range, encoding: str) -> None:
        self.origin = f"{scanner.clients.spec}/{partition}"
        self._scanner, self._partition, self._left = scanner, partition, extent
        self._messages = Messages(self.origin, encoding)
        self._chunks: deque[Chunk] = deque()

    @property
    def left(self) -> int:
        return len(self._left)

    def read(self) -> Chunk:
        while self._left and not self._chunks:
            with self._scanner.clients.explained(f"read partition {self._partition}"):
                messages, self._left = self._scanner.fetch(self._scanner.clients.topic, self._partition, self._left)
            if messages:
                self._messages.add(messages)
            if self._messages.gathered >= FULL or not self._left:
                self._chunks += self._messages.chunks(None)
        return self._chunks.popleft() if self._chunks else self._messages.last()


def _partitions(spec: str, settings: Settings, stack: contextlib.ExitStack) -> list[_WholePartition]:
    clients = Clients(spec, settings.kafka)
    scanner = Scanner(clients)
    stack.callback(lambda: in_background(scanner.close).join(CLOSE_SECONDS))
    with clients.explained("find the topic"):
        if not (partitions := scanner.partitions(clients.topic)):
            raise Failure(f"{spec}: there is no such topic. Check its name, and kafka.brokers.")
        found = scanner.extents(clients.topic, partitions)
    return [_WholePartition(scanner, number, extent, settings.encoding) for number, extent in found.items()]
