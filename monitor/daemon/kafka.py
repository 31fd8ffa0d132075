"""Runs a stream whose input is a Kafka topic, as one worker of a consumer group."""

import functools
import logging
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing

from monitor import limits
from monitor.bundle import Model
from monitor.config import Settings
from monitor.daemon.kafka_partition import Partition
from monitor.daemon.pace import LONGEST, SHORTEST, TICK
from monitor.daemon.runner import Services
from monitor.data import Feedback, Health, Incident, Outcome
from monitor.outputs.printing import incident_lines
from monitor.sources.kafka.clients import Clients
from monitor.sources.kafka.group import Group
from monitor.sources.kafka.writer import Writer
from monitor.store import Change

log = logging.getLogger(__name__)
HANDOVER_SECONDS = 10.0
STUCK_SECONDS = 30.0
BACKLOG = 1_000  # messages; so many at once means that more are waiting
GATHERED_BYTES = 8 << 20  # of all partitions
IDLE_SECONDS = 0.25
UNDELIVERED = 10_000  # messages; past it, reading waits


class KafkaRunner:
    ended = False

    def __init__(self, name: str, settings: Settings, model: Model | None, services: Services) -> None:
        self._name, self._settings, self._model, self._services = name, settings, model, services
        self._partitions: dict[int, Partition] = {}
        self._feedback = Feedback()
        self._past_fit_failures = 0
        self._news: dict[str, Incident] = {}  # for the state directory, if there is one
        self._obeyed: list[int] = []
        self._clients, self._writer, self._group = self._connect(settings)

    def _connect(self, settings: Settings) -> tuple[Clients, Writer, Group]:
        clients = Clients(settings.input[0], settings.kafka)
        with ExitStack() as undo:
            writer = undo.enter_context(closing(Writer(clients)))
            group = Group(clients, self._release, self._services.wake)
            undo.pop_all()
        return clients, writer, group

    @property
    def health(self) -> Health:
        held = self._partitions
        healths = [partition.health for partition in held.values()]
        # A partition that nobody writes to would be warming up for ever.
        used = [health for health, each in zip(healths, held.values(), strict=True) if each.messages.offset is not None]
        spare = self._model is not None or (self._group.joined and not held)
        stuck = any(each.saving and each.cadence.since > STUCK_SECONDS for each in held.values())
        return Health(
            model_ready=all(health.model_ready for health in used) if used else spare,
            warmup_ratio=min((health.warmup_ratio for health in used), default=float(spare)),
            score_threshold=max((health.score_threshold for health in healths), default=0.0),
            open_incidents=tuple(incident for health in healths for incident in health.open_incidents),
            pending=sum(health.pending for health in healths),
            lag_records=sum(self._group.lag(number) or 0 for number in held),
            unreadable_inputs=int(self._group.troubled or stuck),
            fit_failures=self._past_fit_failures + sum(health.fit_failures for health in healths),
            last_fit_failed=any(health.last_fit_failed for health in healths),
            paused_until=max((until for _, until in self._feedback.pauses), default=0.0),
        )

    def step(self, now: float, *, saving: bool) -> tuple[float, list[int]]:
        with self._clients.explained("go on"):
            self._group.serve()
            self._take_over()
            renewed = self._group.ends_renewed()
            for partition in self._partitions.values():
                self._emit(partition.step(lambda stream: stream.resume(now)), now)
            self._save(partition for partition in self._partitions.values() if partition.due)
            fitting = any(partition.streams.stream.waiting for partition in self._partitions.values())
            if fitting or self._writer.undelivered > UNDELIVERED:
                return TICK, []
            fetched = self._fetch()
            behind = fetched >= BACKLOG
            for partition in self._partitions.values():
                self._feed(partition, now, hurry=renewed, behind=behind)
                # The wall clock may close windows only on the brokers' word that there is nothing more to read.
                if renewed and not behind and self._group.lag(partition.number) == 0:
                    self._emit(partition.step(lambda stream: stream.tick(now)), now)
        if behind:
            return 0, []
        # The more that came, the sooner we look again, so that the client's small queue does not fill.
        return IDLE_SECONDS / (1 + fetched / 20), []

    def _take_over(self) -> None:
        for number, shelf in self._group.loaded().items():
            partition = Partition(self._name, number, self._settings, self._model, self._services.fitter, shelf)
            partition.teach(self._feedback)
            self._partitions[number] = partition
            self._group.start(number, offset := partition.messages.offset)
            how = "with no state yet" if offset is None else f"with its state, at offset {offset}"
            log.info("%s: took partition %d %s", self._name, number, how)

    def _fetch(self) -> int:
        runs = self._group.fetch()
        for number, messages in runs:
            self._partitions[number].messages.add(messages)
        return sum(len(messages) for _, messages in runs)

    def _feed(self, partition: Partition, now: float, *, hurry: bool, behind: bool) -> None:
        """A small chunk costs as much as a large one, so messages gather first."""
        rows = partition.streams.stream.pipeline.reached is None
        overdue = hurry or abs(now - partition.fed_at) >= (SHORTEST if rows and not behind else LONGEST)
        enough = min(limits.CHUNK_BYTES * 3 // 4, GATHERED_BYTES // len(self._partitions))
        if partition.messages.gathered >= (1 if overdue else enough):
            for outcome in partition.feed(now):
                self._emit(outcome, now)

    def _emit(self, outcome: Outcome, now: float) -> None:
        self._services.sink.emit(self._name, outcome, now)
        for incident in outcome.incidents:
            if topic := self._settings.kafka.incidents_topic:
                self._writer.send(topic, incident.id, incident_lines([incident], readable=False).rstrip())
            if self._services.store:
                self._news[incident.id] = incident

    def _save(self, due: Iterable[Partition]) -> None:
        """Takes each save that is under way a step further, and begins those that are due."""
        self._writer.serve()
        for partition in self._partitions.values():
            partition.go_on_saving()
        for partition in due:
            if not partition.saving and self._services.sink.stdout.flush(TICK):
                partition.begin_saving(self._writer, functools.partial(self._group.commit, partition.number))

    def _release(self, numbers: list[int], in_time: bool) -> None:
        leaving = [self._partitions[number] for number in numbers]
        deadline = time.monotonic() + HANDOVER_SECONDS * in_time
        while (unsaved := [each for each in leaving if each.changed or each.saving]) and time.monotonic() < deadline:
            self._save(partition for partition in unsaved if partition.changed)
            time.sleep(0.005)
        for partition in leaving:
            del self._partitions[partition.number]
            self._past_fit_failures += partition.health.fit_failures
            partition.streams.close()
            if partition in unsaved:
                log.warning(
                    "%s: partition %d left unsaved, so its next owner repeats some", self._name, partition.number
                )
            else:
                log.info("%s: handed over partition %d", self._name, partition.number)

    def obey(self, now: float) -> None:
        store = self._services.store
        assert store
        self._feedback = store.feedback(self._name)
        for partition in self._partitions.values():
            partition.teach(self._feedback)
        for number, order in store.orders(self._name):
            if number not in self._obeyed:
                self._obeyed.append(number)
                for partition in self._partitions.values() if order == "forget" else ():
                    self._emit(partition.forget(now), now)
                    log.info("%s: forgot what it had learnt of partition %d, as asked", self._name, partition.number)

    def reconfigure(self, settings: Settings, model: Model | None) -> None:
        old = self._settings
        if (old.input, old.kafka, old.encoding) != (settings.input, settings.kafka, settings.encoding):
            connection = self._connect(settings)  # first, since it is what can fail
            self.stop(time.time())
            self.close()
            self._clients, self._writer, self._group = connection
        self._settings, self._model = settings, model
        for partition in self._partitions.values():
            partition.streams = partition.streams.reconfigured(settings, model)

    def change(self) -> Change | None:
        """Only what `incidents` and `label` need. The state itself is in Kafka."""
        incidents = [*self._news.values(), *self.health.open_incidents]
        return Change(incidents=incidents, obeyed=list(self._obeyed)) if incidents or self._obeyed else None

    def saved(self) -> None:
        self._news, self._obeyed = {}, []

    def stop(self, now: float) -> None:
        with self._clients.explained("save the state"):
            self._release(list(self._partitions), True)

    def close(self) -> None:
        for partition in self._partitions.values():
            partition.streams.close()
        self._group.close()
        self._writer.close()
