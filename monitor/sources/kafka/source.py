"""Follows one worker's share of a topic: loads each partition's checkpoint, reads on from it, and saves the next."""

import functools
import itertools
import logging
import time
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from monitor.config import Settings
from monitor.core.errors import Misuse
from monitor.sources.kafka.clients import CLOSE_SECONDS, Clients, in_background
from monitor.sources.kafka.group import Handover, Member, Questions
from monitor.sources.kafka.messages import BATCH, FULL, Messages
from monitor.sources.kafka.once import read
from monitor.sources.kafka.scanner import Scanner
from monitor.sources.kafka.snapshots import Notices, SnapshotTopic
from monitor.sources.kafka.writer import Writer
from monitor.sources.lines import Lines
from monitor.sources.scheduling import LONGEST_REST
from monitor.sources.source import Assigned, Context, Data, Demand, Event, Idle, Peers, Revoked, Shard, Source, Status
from monitor.sources.state import SourcePosition

__all__ = ["check", "follow", "read"]
log = logging.getLogger(__name__)

ASK_SECONDS = 1.0
STOP_SECONDS = 5.0  # for the last checkpoints to be delivered
STUCK_SECONDS = 30.0
GATHERED_BYTES = 6 << 20  # of all partitions
REST_SECONDS = 0.005, 0.25  # between polls: the least and the most
UNDELIVERED = 10_000  # messages; past it, reading waits


def check(streams: Mapping[str, Settings]) -> None:
    """Raises Misuse for a Kafka setting that is wrong, without connecting."""
    readers: dict[tuple[object, ...], str] = {}
    for name, settings in streams.items():
        Lines.of(settings.encoding)
        if len(settings.input) > 1:
            raise Misuse(f"Stream {name} reads several Kafka topics. Give each a stream of its own.")
        if settings.history:
            raise Misuse(f"Stream {name} reads Kafka, where each partition learns by itself. Leave out history.")
        Clients(settings.input[0], settings.kafka).check()
        if (other := readers.setdefault((settings.input, settings.kafka.brokers, settings.kafka.group), name)) != name:
            raise Misuse(f"Streams {other} and {name} would each get part of one topic. Give one another kafka.group.")


def follow(settings: Settings, context: Context) -> Source:
    """Joins the consumer group of a stream's topic."""
    return KafkaSource(settings, context)


@dataclass(eq=False)
class _Partition:
    """A partition that this worker owns, and how far it has been read."""

    number: int
    snapshots: SnapshotTopic
    messages: Messages
    extent: range  # the offsets that it holds, when the brokers last said
    next: int  # the offset to fetch next
    fetching: bool = False  # False until it starts, and after the brokers have refused our offset
    fed_at: float = 0.0

    @property
    def lag(self) -> int:
        return max(0, self.extent.stop - max(self.extent.start, self.next))


class KafkaSource(Source):
    """Each partition is a shard. Kafka does the assignment and the failover."""

    def __init__(self, settings: Settings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._clients = clients = Clients(settings.input[0], settings.kafka)
        self._notices = Notices(clients)
        self._loading: dict[int, Future[_Partition] | None] = {}
        self._partitions: dict[Shard, _Partition] = {}
        self._leaving: dict[Shard, _Partition] = {}
        self._handovers: list[Handover] = []
        self._saves: deque[tuple[_Partition, Iterator[None]]] = deque()
        self._asking: Future[dict[int, range]] | None = None
        self._ask_at = self._busy_at = self._saving_since = 0.0
        self._trouble: str | None = None  # why the last question to the brokers went unanswered
        self._gaps, self._flooded = 0, False
        with ExitStack() as undo:
            self._writer = Writer(clients)
            undo.callback(self._writer.close)
            # An offset that has expired is ours to deal with, whatever the user chose for a new group.
            self._reader = clients.consumer({"enable.partition.eof": True}, {"auto.offset.reset": "error"})
            undo.callback(self._reader.close)
            self._questions = Questions(clients)
            undo.callback(self._questions.leave)
            self._member = Member(clients, context.wake)
            undo.pop_all()

    @property
    def status(self) -> Status:
        problem = self._trouble or self._writer.problem
        if not problem and self._saves and time.monotonic() - self._saving_since > STUCK_SECONDS:
            problem = f"{self._clients.spec}: the brokers have not taken the last checkpoint. Check that they are up."
        # librdkafka cannot wake us, and its queue is small, so we rest only as long as nothing has been going on.
        least, most = REST_SECONDS
        return Status(
            rest=0 if self._flooded else min(max(least, time.monotonic() - self._busy_at), most),
            lag_records=sum(partition.lag for partition in self._partitions.values()),
            problems=(problem,) if problem else (),
            gaps=self._gaps,
        )

    def poll(self, now: float, demands: Mapping[Shard, Demand]) -> list[Event]:
        self._flooded = False
        with self._clients.explained("go on"):
            self._go_on_saving()
            events: list[Event] = [*self._rebalance(), *self._take_over()]
            renewed = not events and self._renew_extents()
            # One consumer reads them all, so a partition that waits for its model holds up the rest.
            if events or self._partitions.keys() - demands.keys() or self._writer.undelivered > UNDELIVERED:
                return events
            return [*self._gather(now), *self._overdue(now, renewed=renewed)]

    def start(self, shard: Shard, position: SourcePosition) -> None:
        partition = self._partitions[shard]
        if position.kafka:
            partition.messages = Messages(partition.messages.origin, self._settings.encoding, position.kafka)
            partition.next = position.kafka.offset
        else:
            self._member.commit(partition.number, partition.next)  # so that a restart before any message skips none
        how = f"with its state, at offset {partition.next}" if position.kafka else "with no state yet"
        log.info("%s: took partition %d %s", self._context.name, shard, how)
        self._fetch_from_next(partition)

    def position(self, shard: Shard) -> SourcePosition:
        return SourcePosition(kafka=(self._partitions.get(shard) or self._leaving[shard]).messages.position())

    def can_commit(self) -> bool:
        # Partitions take turns, since a snapshot is in memory twice more until it is delivered.
        return not self._saves

    def commit(self, shard: Shard, checkpoint: Mapping[str, object], *, delivered: bool) -> None:
        partition = self._partitions.get(shard) or self._leaving[shard]
        self._saves.append((partition, self._save(partition, checkpoint, delivered=delivered)))
        self._busy_at = time.monotonic()
        if shard in self._partitions:  # its stream goes on, so the checkpoint must be taken at once
            self._go_on_saving()

    def reconfigure(self, settings: Settings) -> bool:
        old = self._settings
        return (old.input, old.kafka, old.encoding) == (settings.input, settings.kafka, settings.encoding)

    def stop(self, now: float) -> list[Event]:
        numbers = [partition.number for partition in self._partitions.values()]
        return list(self._begin_handover(Handover(numbers, time.monotonic() + STOP_SECONDS)))

    def close(self) -> None:
        for handover in self._handovers:  # another stream's brokers may have used up our time
            handover.deadline = min(max(handover.deadline, time.monotonic() + 1), time.monotonic() + STOP_SECONDS)
        while self._handovers:
            self._go_on_saving()
            time.sleep(REST_SECONDS[0])
        closing = self._member.leave(), self._questions.leave(), *map(in_background, (self._writer.close, self._shut))
        deadline = time.monotonic() + CLOSE_SECONDS
        for thread in closing:
            thread.join(deadline - time.monotonic())

    @property
    def peers(self) -> Peers:
        return self

    @property
    def joined(self) -> bool:
        return self._member.joined and not self._loading

    @property
    def notices(self) -> Mapping[str, bytes] | None:
        return self._notices.posted

    def post(self, name: str, value: bytes) -> None:
        self._notices.post(self._writer, name, value)

    def announce(self, id: str, line: bytes) -> None:
        if topic := self._settings.kafka.incidents_topic:
            self._writer.send(topic, id, line)

    def _shut(self) -> None:
        with suppress(KafkaException):
            self._reader.close()

    def _rebalance(self) -> Iterator[Revoked]:
        for change in self._member.changes():
            if isinstance(change, Handover):
                yield from self._begin_handover(change)
            else:
                self._loading |= dict.fromkeys(change)
                self._ask_at = 0.0

    def _begin_handover(self, handover: Handover) -> Iterator[Revoked]:
        self._handovers.append(handover)
        self._busy_at = time.monotonic()
        for number in handover.numbers:
            self._loading.pop(number, None)
            if partition := self._partitions.pop(number, None):
                self._leaving[number] = partition
                self._stop_fetching(partition)
                yield Revoked(number)

    def _go_on_saving(self) -> None:
        self._writer.serve()
        self._end_handovers([each for each in self._handovers if time.monotonic() >= each.deadline])
        while self._saves and next(self._saves[0][1], True) is True:
            self._saves.popleft()
        unsaved = {partition.number for partition, _ in self._saves}
        self._end_handovers([each for each in self._handovers if unsaved.isdisjoint(each.numbers)])

    def _end_handovers(self, handovers: list[Handover]) -> None:
        for handover in handovers:
            for partition in filter(None, (self._leaving.pop(number, None) for number in handover.numbers)):
                if any(saving is partition for saving, _ in self._saves):
                    self._saves = deque(save for save in self._saves if save[0] is not partition)
                    message = "%s: partition %d left unsaved, so its next owner repeats some"
                    log.warning(message, self._context.name, partition.number)
                else:
                    log.info("%s: handed over partition %d", self._context.name, partition.number)
            self._handovers.remove(handover)
            handover.done.set()

    def _save(self, partition: _Partition, checkpoint: Mapping[str, object], *, delivered: bool) -> Iterator[None]:
        self._saving_since, offset = time.monotonic(), partition.messages.offset
        saving = partition.snapshots.save(checkpoint, self._writer)
        del checkpoint
        yield from saving
        if delivered and offset is not None:
            self._member.commit(partition.number, offset)

    def _take_over(self) -> Iterator[Assigned]:
        for number, future in list(self._loading.items()):
            if future is None and time.monotonic() >= self._ask_at:
                self._loading[number] = future = self._questions.ask(functools.partial(self._load, number))
                future.add_done_callback(lambda _: self._context.wake())
            elif future and future.done():
                self._loading[number] = None
                if not self._failed(future, f"cannot load state from {self._clients.state_topic}"):
                    self._partitions[number] = partition = future.result()
                    del self._loading[number]
                    stored, partition.snapshots.found = partition.snapshots.found, {}
                    yield Assigned(number, stored)

    def _load(self, number: int, scanner: Scanner) -> _Partition:
        self._notices.read(scanner)  # they may dismiss the first thing that it finds
        snapshots = SnapshotTopic(scanner, number)
        extent = scanner.extents(self._clients.topic, [number])[number]
        if (offset := scanner.committed(number)) is None:
            at_end = self._clients.options.get("auto.offset.reset") in ("latest", "largest", "end")
            offset = extent.stop if at_end else extent.start
        messages = Messages(f"{self._clients.spec}/{number}", self._settings.encoding)
        return _Partition(number, snapshots, messages, extent, offset)

    def _fetch_from_next(self, partition: _Partition) -> None:
        origin, extent = partition.messages.origin, partition.extent
        if not extent.start <= partition.next <= extent.stop:
            self._gaps += 1
            if partition.next < extent.start:
                lost = f"the {extent.start - partition.next:,} messages from offset {partition.next} on expired unread"
                log.warning("%s: %s. It goes on with the oldest that is left. Raise the retention.", origin, lost)
            else:
                cause = f"it now ends before our offset, {partition.next}, as when a topic is made again"
                log.warning("%s: %s. It goes on with the oldest message.", origin, cause)
            partition.next = extent.start
        self._reader.incremental_assign([TopicPartition(self._clients.topic, partition.number, partition.next)])
        partition.fetching = True

    def _stop_fetching(self, partition: _Partition) -> None:
        if partition.fetching:
            partition.fetching = False
            with suppress(KafkaException):
                self._reader.incremental_unassign([TopicPartition(self._clients.topic, partition.number)])

    def _renew_extents(self) -> bool:
        """Asks where each partition ends, and returns whether the brokers have just answered."""
        if not (asked := self._asking):
            if time.monotonic() >= self._ask_at and not self._loading:
                self._ask_at = time.monotonic() + ASK_SECONDS
                numbers = [partition.number for partition in self._partitions.values()]
                self._asking = self._questions.ask(functools.partial(self._extents, numbers))
            return False
        if not asked.done():
            return False
        self._asking = None
        if self._failed(asked, "cannot reach the topic"):
            return False
        for number, extent in asked.result().items():
            if partition := self._partitions.get(number):
                partition.extent = extent
                if not partition.fetching:
                    self._fetch_from_next(partition)
        return True

    def _extents(self, numbers: list[int], scanner: Scanner) -> dict[int, range]:
        topic = self._clients.topic
        scanner.consumer.poll(0)  # lets its log out
        if not numbers and not scanner.partitions(topic):
            raise KafkaException("there is no such topic")
        self._notices.read(scanner)
        return scanner.extents(topic, numbers) if numbers else {}

    def _failed(self, future: Future[Any], doing: str) -> bool:
        self._trouble = None
        if isinstance(error := future.exception(), KafkaException):
            said = f"{doing}, and will go on trying: {self._clients.worded(error.args[0])}"
            self._clients.warn(doing, said)
            self._trouble, self._ask_at = f"{self._clients.spec}: {said}", time.monotonic() + ASK_SECONDS
        return self._trouble is not None

    def _gather(self, now: float) -> Iterator[Data]:
        """Fetches until a chunk is worth handing on, since a small one costs as much as a large one."""
        partitions = self._partitions.values()
        while fetched := self._fetch():
            fullest = max(partitions, key=lambda partition: partition.messages.gathered)
            if fullest.messages.gathered >= FULL or sum(each.messages.gathered for each in partitions) > GATHERED_BYTES:
                self._flooded, self._busy_at = True, time.monotonic()
                yield from _handed_on(fullest, now)
                return
            if fetched < BATCH // 2:
                return
            self._busy_at = time.monotonic()

    def _fetch(self) -> int:
        messages = self._reader.consume(BATCH, 0)
        events = list(filter(Message.error, messages))
        records, fetched = [message for message in messages if not message.error()] if events else messages, 0
        for number, group in itertools.groupby(records, Message.partition):
            if partition := self._partitions.get(number):
                partition.messages.add(run := list(group))
                partition.next, fetched = (run[-1].offset() or 0) + 1, fetched + len(run)
        for event in events:
            self._note(event)
        return fetched

    def _note(self, event: Message) -> None:
        error, partition = event.error(), self._partitions.get(event.partition())
        assert error
        if error.fatal():
            raise KafkaException(error)
        if error.code() not in (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET):
            self._clients.warn(error.name(), error)
        elif partition and error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._stop_fetching(partition)  # until the brokers next say which offsets they hold
        elif partition:
            # The end may lie past the last message, as after a transaction.
            partition.next = max(partition.next, event.offset() or 0)

    def _overdue(self, now: float, *, renewed: bool) -> Iterator[Data | Idle]:
        for partition in self._partitions.values():
            # The wall clock may close windows only on the brokers' word that there is nothing more to read.
            caught_up = renewed and not partition.lag
            if partition.messages.gathered and (caught_up or abs(now - partition.fed_at) >= LONGEST_REST):
                yield from _handed_on(partition, now)
            if caught_up:
                yield Idle(partition.number)


def _handed_on(partition: _Partition, now: float) -> Iterator[Data]:
    partition.fed_at = now
    return (Data(chunk, partition.number) for chunk in partition.messages.chunks(now))
