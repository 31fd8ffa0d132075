"""Asks the brokers about topics, and reads a range of one partition, outside any group."""

import time

from confluent_kafka import OFFSET_BEGINNING, OFFSET_END, KafkaError, KafkaException, Message, TopicPartition

from monitor.sources.kafka.clients import TIMEOUT, Clients
from monitor.sources.kafka.messages import BATCH


class Scanner:
    """A consumer that is in no group. Its calls block."""

    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self.abandoned = False  # set from another thread, to end a wait
        self.consumer = clients.consumer(
            {"enable.partition.eof": True, "fetch.wait.max.ms": 20}, {"auto.offset.reset": "earliest"}
        )
        self._at: tuple[str, int, int] | None = None

    def partitions(self, topic: str) -> list[int]:
        """Returns a topic's partitions, which are none if there is no such topic."""
        found = self.consumer.list_topics(topic, TIMEOUT).topics[topic]
        if found.error and found.error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise KafkaException(found.error)
        return sorted(found.partitions)

    def extents(self, topic: str, partitions: list[int]) -> dict[int, range]:
        """Returns the offsets that each partition holds."""
        first, end = (self._offsets(topic, partitions, which) for which in (OFFSET_BEGINNING, OFFSET_END))
        return {number: range(first[number], end[number]) for number in partitions}

    def committed(self, partition: int) -> int | None:
        """Returns the offset that the group has committed in a partition of the input."""
        [found] = self.consumer.committed([TopicPartition(self.clients.topic, partition)], TIMEOUT)
        if found.error:
            raise KafkaException(found.error)
        return found.offset if found.offset >= 0 else None

    def _offsets(self, topic: str, partitions: list[int], which: int) -> dict[int, int]:
        found = self.consumer.offsets_for_times(
            [TopicPartition(topic, number, which) for number in partitions], TIMEOUT
        )
        for each in found:
            if each.error:
                raise KafkaException(each.error)
        return {each.partition: each.offset for each in found}

    def fetch(self, topic: str, partition: int, left: range) -> tuple[list[Message], range]:
        """Returns the first messages of those that are left, and what is left then."""
        if self._at != (topic, partition, left.start):
            self.consumer.assign([TopicPartition(topic, partition, left.start)])
        self._at = None
        deadline = time.monotonic() + 3 * TIMEOUT
        while not (messages := self._consume()):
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

    def latest(self, topic: str, partition: int, prefix: str, left: range) -> dict[str, bytes]:
        """Returns the latest value of each key that begins so, in the order in which they were written."""
        values: dict[str, bytes] = {}
        while left:
            messages, left = self.fetch(topic, partition, left)
            for message in messages:
                if (key := (message.key() or b"").decode(errors="replace")).startswith(prefix):
                    values.pop(key, None)
                    if (value := message.value()) is not None:
                        values[key] = value
        return values

    def _consume(self) -> list[Message]:
        messages = self.consumer.consume(BATCH, 0.02)
        if not any(map(Message.error, messages)):
            return messages
        # The library asks for a group's coordinator though we join none, and need no right to.
        denied = KafkaError.GROUP_AUTHORIZATION_FAILED
        return [each for each in messages if not ((error := each.error()) and error.code() == denied)]

    def close(self) -> None:
        """Closes its consumer."""
        self.consumer.poll(0)  # lets the log out, which says why a broker refused us
        self.consumer.close()
