"""Sends messages, and goes on sending each until a broker has it."""

import functools
import time
from collections.abc import Iterator
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from monitor.sources.kafka.clients import Clients

RETRY_SECONDS = 5.0


class Writer:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._producer = clients.producer()
        self._sent = 0
        self._pending: dict[int, dict[str, Any]] = {}  # by number, oldest first
        self._refused: list[int] = []
        self._retry_at = 0.0

    @property
    def undelivered(self) -> int:
        return len(self._pending)

    def send(self, topic: str, key: str, value: bytes | None, partition: int = -1) -> None:
        self._sent += 1
        self._pending[self._sent] = {"topic": topic, "key": key, "value": value, "partition": partition}
        if self._refused:  # it waits its turn, or an incident could close before it opens
            self._refused.append(self._sent)
        else:
            self._produce(self._sent)

    def serve(self) -> None:
        self._producer.poll(0)
        if self._refused and time.monotonic() >= self._retry_at:
            refused, self._refused = sorted(self._refused), []
            for number in refused:
                self._produce(number)

    def delivery(self) -> Iterator[None]:
        """Yields until all that was sent before its first step has been delivered."""
        last = self._sent
        while next(iter(self._pending), last + 1) <= last:
            yield

    def close(self) -> None:
        self._producer.flush(1)
        self._producer.purge()
        self._producer.close()

    def _produce(self, number: int) -> None:
        try:
            self._producer.produce(**self._pending[number], on_delivery=functools.partial(self._report, number))
        except KafkaException as error:
            self._report(number, error.args[0], None)
        except BufferError:
            self._report(number, KafkaError(KafkaError._QUEUE_FULL), None)

    def _report(self, number: int, error: KafkaError | None, _: Message | None) -> None:
        if error is None:
            del self._pending[number]
        elif error.code() not in (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT):
            topic = self._pending[number]["topic"]
            self._clients.warn("write", f"cannot write to {topic}: {error.str()}. No offset is committed until it can.")
            self._refused.append(number)
            self._retry_at = time.monotonic() + RETRY_SECONDS
