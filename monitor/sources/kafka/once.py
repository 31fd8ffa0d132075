"""Reads a topic up to its present end, outside any group."""

import contextlib
from collections import deque

from monitor.config import Settings
from monitor.core.errors import Failure
from monitor.core.records import Chunk
from monitor.sources.kafka.clients import Clients
from monitor.sources.kafka.messages import FULL, Messages
from monitor.sources.kafka.scanner import Scanner


class Extent:
    """One partition, as far as it went when we began."""

    def __init__(self, scanner: Scanner, partition: int, left: range, encoding: str) -> None:
        self.origin = f"{scanner.clients.spec}/{partition}"
        self._scanner, self._partition, self._left = scanner, partition, left
        self._messages = Messages(self.origin, encoding)
        self._chunks: deque[Chunk] = deque()

    def read(self) -> Chunk:
        while self._left and not self._chunks:
            with self._scanner.clients.explained(f"read partition {self._partition}"):
                messages, self._left = self._scanner.fetch(self._scanner.clients.topic, self._partition, self._left)
            if messages:
                self._messages.add(messages)
            if self._messages.gathered >= FULL or not self._left:
                self._chunks += self._messages.chunks(None)
        return self._chunks.popleft() if self._chunks else self._messages.last()


def extents(spec: str, settings: Settings, stack: contextlib.ExitStack) -> list[Extent]:
    clients = Clients(spec, settings.kafka)
    scanner = stack.enter_context(contextlib.closing(Scanner(clients)))
    with clients.explained("find the topic"):
        if not (partitions := scanner.partitions(clients.topic)):
            raise Failure(f"{spec}: there is no such topic. Check its name, and kafka.brokers.")
        found = scanner.extents(clients.topic, partitions)
    return [Extent(scanner, number, left, settings.encoding) for number, left in found.items()]
