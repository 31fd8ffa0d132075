"""Sends messages in order, and goes on sending each until a broker has it."""

import contextlib
import functools
import time
from collections.abc import Iterator
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from monitor.sources.kafka.clients import Clients, in_background

RETRY_SECONDS = 5.0


class Writer:
    """A producer with a queue of all that is not yet delivered. Nothing but `close` blocks."""

    def __init__(self, clients: Clients) -> None:
        self.problem: str | None = None  # why the brokers refuse a message
        self._clients = clients
        self._producer: Producer | None = clients.producer()
        self._sent = 0
        self._pending: dict[int, dict[str, Any]] = {}  # by number, oldest first
        self._refused: set[int] = set()
        self._retry_at = 0.0

    @property
    def undelivered(self) -> int:
        """How many messages no broker has yet."""
        return len(self._pending)

    def send(self, topic: str, key: str, value: bytes | None, partition: int = -1) -> None:
        """Queues a message. A value of None deletes its key from a compacted topic."""
        self._sent += 1
        self._pending[self._sent] = {"topic": topic, "key": key, "value": value, "partition": partition}
        if self._refused:  # it waits its turn, or an incident could close before it opens
            self._refused.add(self._sent)
        else:
            self._produce(self._sent)

    def serve(self) -> None:
        """Takes the brokers' answers, and sends again what they refused a while ago."""
        if (producer := self._producer) is not None:  # an idle one is false, since its queue is empty
            try:
                producer.poll(0)
            except KafkaException as error:
                # A fatal error, as from a missing Write ACL, spoils a producer for good.
                self._producer = None
                in_background(lambda: _close(producer))
                for number in self._pending:
                    self._refuse(number, error.args[0])
        if self._refused and time.monotonic() >= self._retry_at:
            refused, self._refused = sorted(self._refused), set()
            for number in refused:
                self._produce(number)
        if not self._pending:
            self.problem = None

    def delivery(self) -> Iterator[None]:
        """Yields until all that was sent before its first step has been delivered."""
        last = self._sent
        while next(iter(self._pending), last + 1) <= last:
            yield

    def close(self) -> None:
        """Gives what is on its way a second more, and drops the rest."""
        if self._producer is not None:
            _close(self._producer, 1)

    def _produce(self, number: int) -> None:
        if (producer := self._producer) is None:
            producer = self._producer = self._clients.producer()
        try:
            producer.produce(**self._pending[number], on_delivery=functools.partial(self._report, producer, number))
        except KafkaException as error:
            self._refuse(number, error.args[0])
        except BufferError:
            self._refuse(number, KafkaError(KafkaError._QUEUE_FULL))

    def _report(self, producer: Producer, number: int, error: KafkaError | None, _: Message) -> None:
        if producer is not self._producer:
            return  # its successor sends that again
        if error is None:
            del self._pending[number]
        elif error.code() not in (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT):
            self._refuse(number, error)

    def _refuse(self, number: int, error: KafkaError) -> None:
        topic = self._pending[number]["topic"]
        said = f"cannot write to {topic}: {self._clients.worded(error)}. No offset is committed until it can."
        self._clients.warn("write", said)
        self.problem = f"{self._clients.spec}: {said}"
        self._refused.add(number)
        self._retry_at = time.monotonic() + RETRY_SECONDS


def _close(producer: Producer, patience: float = 0) -> None:
    for step in functools.partial(producer.flush, patience), producer.purge, producer.close:
        with contextlib.suppress(KafkaException):
            step()
