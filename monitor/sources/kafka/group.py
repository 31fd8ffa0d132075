"""One worker's share of a topic. Kafka does the assignment and the failover; nothing here blocks."""

import contextlib
import itertools
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from confluent_kafka import OFFSET_STORED, Consumer, KafkaError, KafkaException, Message, TopicPartition

from monitor.sources.kafka.clients import Clients
from monitor.sources.kafka.messages import BATCH
from monitor.sources.kafka.notices import Notices
from monitor.sources.kafka.scanner import Scanner
from monitor.sources.kafka.snapshots import SnapshotTopic

ASK_SECONDS = 1.0
COMMIT_SECONDS = 5.0


class Group:
    """One consumer is the member and reads nothing; another reads, and is in no group.

    So a partition starts only when its state is loaded, at the offset in that state, and reading can wait for a fit
    without holding up a rebalance. A third, in a thread, asks the questions that take time.
    """

    def __init__(self, clients: Clients, release: Callable[[list[int], bool], None], wake: Callable[[], None]) -> None:
        """`release` is told the partitions that are no longer ours, and whether there is still time to save them."""
        self.joined = False
        self.troubled = False  # the last question to the brokers went unanswered
        self.notices = Notices(clients)
        self._extents: dict[int, range] = {}
        self._clients, self._release, self._wake = clients, release, wake
        self._loading: dict[int, Future[SnapshotTopic] | None] = {}
        self._reading: dict[int, int] = {}  # and the next offset of each
        self._asking: Future[dict[int, range]] | None = None
        self._ask_at = self._commit_at = 0.0
        self._committed: dict[int, int] = {}
        self._fresh: list[TopicPartition] = []
        # The newer protocol is cooperative by itself, and refuses this setting.
        classic = clients.options.get("group.protocol", "classic") == "classic"
        with contextlib.ExitStack() as stack:
            self._member = clients.consumer({"partition.assignment.strategy": "cooperative-sticky"} if classic else {})
            stack.callback(self._member.close)
            self._reader = clients.consumer({"enable.partition.eof": True})
            stack.callback(self._reader.close)
            self._scanner = stack.enter_context(contextlib.closing(Scanner(clients)))
            self._thread = ThreadPoolExecutor(1, "kafka")
            stack.callback(self._thread.shutdown, cancel_futures=True)
            self._member.subscribe([clients.topic], self._assigned, self._revoked, self._lost)
            self._stack = stack.pop_all()

    def serve(self) -> None:
        """Takes part in the group, which may call `release`."""
        while message := self._member.poll(0):
            if not message.error():
                break  # fetched before we could pause it
            self._note(message)
        if self._fresh:
            self._member.pause(self._fresh)
            self._fresh = []
        # A commit fails in a rebalance or an outage, and no new one may follow.
        if self._committed and time.monotonic() >= self._commit_at:
            self._commit_at = time.monotonic() + COMMIT_SECONDS
            self._commit(list(self._committed))

    def loaded(self) -> dict[int, SnapshotTopic]:
        """The partitions that have become ours, each with what its last owner left."""
        shelves = {}
        for number, future in list(self._loading.items()):
            if future is None and time.monotonic() >= self._ask_at:
                self._loading[number] = future = self._thread.submit(self._load, number)
                future.add_done_callback(lambda _: self._wake())
            elif future and future.done():
                self._loading[number] = None
                if not self._failed(future, f"cannot load state from {self._clients.state_topic}"):
                    shelves[number] = future.result()
                    del self._loading[number]
        return shelves

    def start(self, number: int, offset: int | None) -> None:
        """With no offset, at the one that the group has committed."""
        at = OFFSET_STORED if offset is None else offset
        self._reader.incremental_assign([TopicPartition(self._clients.topic, number, at)])
        self._reading[number] = at

    def fetch(self) -> list[tuple[int, list[Message]]]:
        messages = self._reader.consume(BATCH, 0)
        events = any(map(Message.error, messages))
        records = [message for message in messages if not message.error()] if events else messages
        grouped = itertools.groupby(records, Message.partition)
        runs = [(number, list(run)) for number, run in grouped if number is not None and number in self._reading]
        for number, run in runs:
            self._reading[number] = (run[-1].offset() or 0) + 1
        for message in filter(Message.error, messages) if events else ():
            self._note(message)
        return runs

    def lag(self, number: int) -> int | None:
        """The offsets still to be fetched, when the brokers last said."""
        if number not in self._extents:
            return None
        extent = self._extents[number]
        return max(0, extent.stop - max(extent.start, self._reading[number]))

    def ends_renewed(self) -> bool:
        """Whether the brokers have just said where each partition ends. In an outage they never do."""
        asked, renewed = self._asking, False
        if asked and asked.done():
            self._asking = None
            if renewed := not self._failed(asked, "cannot reach the topic"):
                self._extents = asked.result()
        elif not asked and time.monotonic() >= self._ask_at and not self._loading:
            self._ask_at = time.monotonic() + ASK_SECONDS
            self._asking = self._thread.submit(self._ask, sorted(self._reading))
        return renewed

    def commit(self, number: int, offset: int) -> None:
        """For Kafka's own tools, and for an owner that finds no snapshot."""
        self._committed[number] = offset
        self._commit([number])

    def _commit(self, numbers: list[int]) -> None:
        offsets = [TopicPartition(self._clients.topic, number, self._committed[number]) for number in numbers]
        with contextlib.suppress(KafkaException):
            self._member.commit(offsets=offsets)

    def close(self) -> None:
        self._release = lambda numbers, in_time: None
        self._reading.clear()
        self._scanner.abandoned = True
        self._stack.close()

    def _load(self, number: int) -> SnapshotTopic:
        self.notices.read(self._scanner)  # they may dismiss the first thing that it finds
        return SnapshotTopic(self._scanner, number)

    def _ask(self, numbers: list[int]) -> dict[int, range]:
        topic = self._clients.topic
        self._scanner.consumer.poll(0)  # lets its log out
        if not numbers and not self._scanner.partitions(topic):
            raise KafkaException("there is no such topic")
        self.notices.read(self._scanner)
        return self._scanner.extents(topic, numbers) if numbers else {}

    def _failed(self, future: Future[SnapshotTopic] | Future[dict[int, range]], doing: str) -> bool:
        error = future.exception()
        self.troubled = isinstance(error, KafkaException)
        if error and self.troubled:
            self._clients.warn(doing, f"{doing}, and will go on trying: {self._clients.worded(error.args[0])}")
            self._ask_at = time.monotonic() + ASK_SECONDS
        return self.troubled

    def _note(self, event: Message) -> None:
        if not (error := event.error()):
            return
        if error.fatal():
            raise KafkaException(error)
        if error.code() != KafkaError._PARTITION_EOF:
            self._clients.warn(error.name(), error)
        elif (number := event.partition()) in self._reading:
            # The end may lie past the last message, as after a transaction.
            self._reading[number] = max(self._reading[number], event.offset() or 0)

    def _assigned(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.joined = True
        self._fresh += partitions
        self._loading |= {each.partition: None for each in partitions}
        self._ask_at = 0.0

    def _revoked(self, _: Consumer, partitions: list[TopicPartition], in_time: bool = True) -> None:
        numbers = {each.partition for each in partitions}
        self._fresh = [each for each in self._fresh if each.partition not in numbers]
        for number in numbers:
            self._loading.pop(number, None)
        if held := sorted(numbers & self._reading.keys()):
            self._release(held, in_time)
            self._reader.incremental_unassign([TopicPartition(self._clients.topic, number) for number in held])
            for number in held:
                del self._reading[number]
                self._committed.pop(number, None)

    def _lost(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._revoked(consumer, partitions, in_time=False)
