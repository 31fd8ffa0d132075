"""Reads a topic up to its present end, outside any group."""

import contextlib
import time
from collections import deque

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, KafkaError, KafkaException, Message, TopicPartition

from monitor import limits
from monitor.config.settings import Settings
from monitor.data import Chunk
from monitor.errors import Failure
from monitor.sources.kafka.clients import TIMEOUT, Clients
from monitor.sources.kafka.messages import BATCH, Messages


class Scanner:
    """Fetches from one partition at a time. Its calls block."""

    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self.abandoned = False  # set from another thread, to end a wait
        self.consumer = clients.consumer({"enable.partition.eof": True, "fetch.wait.max.ms": 20})
        self._at: tuple[str, int, int] | None = None

    def partitions(self, topic: str) -> list[int]:
        """Empty if there is no such topic."""
        found = self.consumer.list_topics(topic, TIMEOUT).topics[topic]
        if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise KafkaException(found.error)
        return sorted(found.partitions)

    def extents(self, topic: str, partitions: list[int]) -> dict[int, range]:
        """The offsets that each partition holds."""
        first, end = (self._offsets(topic, partitions, which) for which in (OFFSET_BEGINNING, OFFSET_END))
        return {number: range(first[number], end[number]) for number in partitions}

    def _offsets(self, topic: str, partitions: list[int], which: int) -> dict[int, int]:
        found = self.consumer.offsets_for_times(
            [TopicPartition(topic, number, which) for number in partitions], TIMEOUT
        )
        for each in found:
            if each.error:
                raise KafkaException(each.error)
        return {each.partition: each.offset for each in found}

    def fetch(self, topic: str, partition: int, left: range) -> tuple[list[Message], range]:
        """The first messages of those that are left, and what is left then."""
        if self._at != (topic, partition, left.start):
            self.consumer.assign([TopicPartition(topic, partition, left.start)])
        self._at = None
        deadline = time.monotonic() + 3 * TIMEOUT
        while not (messages := self.consumer.consume(BATCH, 0.02)):
            if self.abandoned or time.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        errors = list(filter(None, map(Message.error, messages)))
        for error in errors:
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
        if errors or (start := (messages[-1].offset() or 0) + 1) >= left.stop:
            self.consumer.unassign()
            return [each for each in messages if not each.error() and (each.offset() or 0) < left.stop], range(0)
        self._at = topic, partition, start
        return messages, range(start, left.stop)

    def close(self) -> None:
        self.consumer.poll(0)  # lets the log out, which says why a broker refused us
        self.consumer.close()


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
            if self._messages.gathered > limits.CHUNK_BYTES // 2 or not self._left:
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
