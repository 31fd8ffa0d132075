"""Takes part in a consumer group, and asks the brokers slow questions, each on a thread of its own."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaException, TopicPartition

from monitor.sources.kafka.clients import Clients, in_background
from monitor.sources.kafka.scanner import Scanner

T = TypeVar("T")

HANDOVER_SECONDS = 10.0
COMMIT_SECONDS = 5.0
STALLED_SECONDS = 60.0  # a worker whose loop has stood still for so long stops answering, and so loses its partitions


@dataclass
class Handover:
    """Partitions that are leaving. The rebalance waits until `done` is set, or until the deadline."""

    numbers: list[int]
    deadline: float
    done: threading.Event = field(default_factory=threading.Event)


class Member:
    """The consumer that is in the group. It reads nothing, and only tells which partitions are ours.

    So a partition starts only when its state is loaded, at the offset in that state, and reading can wait for a fit
    without holding up a rebalance.
    """

    def __init__(self, clients: Clients, wake: Callable[[], None]) -> None:
        self.joined = False
        self._clients, self._wake = clients, wake
        self._changes: queue.SimpleQueue[list[int] | Handover | KafkaException] = queue.SimpleQueue()
        self._fresh: list[TopicPartition] = []
        self._offsets: dict[int, int] = {}
        self._commit_at, self._served_at = 0.0, time.monotonic()
        self._leaving = threading.Event()
        # The newer protocol is cooperative by itself, and refuses this setting.
        classic = clients.options.get("group.protocol", "classic") == "classic"
        self._consumer = clients.consumer({"partition.assignment.strategy": "cooperative-sticky"} if classic else {})
        self._consumer.subscribe([clients.topic], self._assigned, self._revoked, self._lost)
        self._thread = in_background(self._run)

    def changes(self) -> list[list[int] | Handover]:
        """Returns, in order, the lists of partitions that have been assigned and the handovers that have begun."""
        self._served_at = time.monotonic()
        changes = []
        while not self._changes.empty():
            if isinstance(change := self._changes.get(), KafkaException):
                raise change
            changes.append(change)
        return changes

    def commit(self, number: int, offset: int) -> None:
        """Commits an offset soon, for Kafka's own tools and for an owner that finds no snapshot."""
        self._offsets[number], self._commit_at = offset, 0.0

    def leave(self) -> threading.Thread:
        """Begins to leave the group, and returns the thread that ends when it has."""
        self._leaving.set()
        return self._thread

    def _run(self) -> None:
        try:
            while not self._leaving.is_set():
                if time.monotonic() - self._served_at > STALLED_SECONDS:
                    self._leaving.wait(1)
                else:
                    self._serve()
            self._commit()
        except KafkaException as error:
            self._tell(error)
        self._leaving.set()
        with contextlib.suppress(KafkaException):
            self._consumer.close()

    def _serve(self) -> None:
        if (message := self._consumer.poll(0.25)) is not None and (error := message.error()):
            if error.fatal():
                raise KafkaException(error)
            self._clients.warn(error.name(), error)
        if self._fresh:
            self._consumer.pause(self._fresh)
            self._fresh = []
        # A commit fails in a rebalance or an outage, and no new one may follow, so it is repeated.
        if time.monotonic() >= self._commit_at:
            self._commit()

    def _commit(self) -> None:
        self._commit_at = time.monotonic() + COMMIT_SECONDS
        if offsets := [TopicPartition(self._clients.topic, *each) for each in self._offsets.copy().items()]:
            with contextlib.suppress(KafkaException):
                self._consumer.commit(offsets=offsets)

    def _assigned(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._fresh += partitions
        for each in partitions:
            self._offsets.pop(each.partition, None)
        self._tell([each.partition for each in partitions])
        self.joined = True

    def _revoked(self, _: Consumer, partitions: list[TopicPartition], patience: float = HANDOVER_SECONDS) -> None:
        handover = Handover([each.partition for each in partitions], time.monotonic() + patience)
        self._fresh = [each for each in self._fresh if each.partition not in handover.numbers]
        self._tell(handover)
        while not self._leaving.is_set() and time.monotonic() < handover.deadline and not handover.done.wait(0.1):
            pass
        if patience:
            self._commit()
        for number in handover.numbers:
            self._offsets.pop(number, None)

    def _lost(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._revoked(consumer, partitions, patience=0)

    def _tell(self, change: list[int] | Handover | KafkaException) -> None:
        self._changes.put(change)
        self._wake()


class Questions:
    """Runs a scanner's blocking calls one after another. Unlike a thread pool, it does not hold up the exit."""

    def __init__(self, clients: Clients) -> None:
        self._scanner = Scanner(clients)
        self._jobs: queue.SimpleQueue[tuple[Callable[[Scanner], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._thread = in_background(self._run)

    def ask(self, question: Callable[[Scanner], T]) -> Future[T]:
        """Returns the answer to come."""
        answer: Future[T] = Future()
        self._jobs.put((question, answer))
        return answer

    def leave(self) -> threading.Thread:
        """Drops the questions that are left, and returns the thread that ends when the scanner is closed."""
        self._scanner.abandoned = True
        self._jobs.put(None)
        return self._thread

    def _run(self) -> None:
        while (job := self._jobs.get()) and not self._scanner.abandoned:
            question, answer = job
            try:
                answer.set_result(question(self._scanner))
            except Exception as error:  # whoever asked raises it
                answer.set_exception(error)
            del job, question, answer  # or a loaded snapshot would stay in memory
        with contextlib.suppress(KafkaException):
            self._scanner.close()
