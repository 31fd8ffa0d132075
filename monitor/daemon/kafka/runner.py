"""One worker's partitions: takes them over, feeds them, saves them and hands them on."""

import functools
import logging
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing

from monitor.config import Settings
from monitor.core.health import Health
from monitor.core.outcome import Outcome
from monitor.daemon.kafka.partition import Partition
from monitor.daemon.kafka.remarks import Remarks
from monitor.daemon.pace import LONGEST, TICK
from monitor.daemon.runner import Services
from monitor.outputs.printing import incident_lines
from monitor.sources.kafka.clients import Clients
from monitor.sources.kafka.group import Group
from monitor.sources.kafka.messages import BATCH, FULL
from monitor.sources.kafka.writer import Writer
from monitor.state.model_file import Model
from monitor.state.store import Change, FeedbackEntry

log = logging.getLogger(__name__)
HANDOVER_SECONDS = 10.0
STUCK_SECONDS = 30.0
GATHERED_BYTES = 6 << 20  # of all partitions
REST_SECONDS = 0.005, 0.25  # between looks: the least and the most
UNDELIVERED = 10_000  # messages; past it, reading waits


class KafkaRunner:
    def __init__(self, name: str, settings: Settings, model: Model | None, services: Services) -> None:
        self.settings, self.ended = settings, False
        self._name, self._model, self._services = name, model, services
        self._partitions: dict[int, Partition] = {}
        self._past_fit_failures = 0
        self._busy_at = 0.0
        self._clients, self._writer, self._group, self._remarks = self._connect(settings)

    def _connect(self, settings: Settings) -> tuple[Clients, Writer, Group, Remarks]:
        clients = Clients(settings.input[0], settings.kafka)
        with ExitStack() as undo:
            writer = undo.enter_context(closing(Writer(clients)))
            group = Group(clients, self._release, self._services.wake)
            undo.pop_all()
        return clients, writer, group, Remarks(group.notices, writer)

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
            warmup_left=min(used, key=lambda health: health.warmup_ratio).warmup_left if used else "",
            score_threshold=max((health.score_threshold for health in healths), default=0.0),
            open_incidents=tuple(incident for health in healths for incident in health.open_incidents),
            pending=sum(health.pending for health in healths),
            lag_records=sum(self._group.lag(number) or 0 for number in held),
            unreadable_inputs=int(self._group.troubled or stuck),
            fit_failures=self._past_fit_failures + sum(health.fit_failures for health in healths),
            last_fit_failed=any(health.last_fit_failed for health in healths),
            paused_until=max((until for _, until in self._remarks.feedback.pauses), default=0.0),
        )

    def step(self, now: float) -> tuple[float, list[int]]:
        with self._clients.explained("go on"):
            self._group.serve()
            self._take_over()
            if self._remarks.exchange():
                for partition in self._partitions.values():
                    partition.set_feedback(self._remarks.feedback)
            renewed = self._group.ends_renewed()
            for partition in self._partitions.values():
                self._emit(partition.step(lambda stream: stream.resume(now)), now)
            self._save(partition for partition in self._partitions.values() if partition.due)
            fitting = any(partition.streams.stream.waiting for partition in self._partitions.values())
            if fitting or self._writer.undelivered > UNDELIVERED:
                return TICK, []
            if behind := self._gather(now):
                self._busy_at = time.monotonic()
            self._feed_overdue(now, renewed=renewed)
        # librdkafka cannot wake us, and its queue is small, so we rest only as long as nothing has been going on.
        least, most = REST_SECONDS
        return 0 if behind else min(max(least, time.monotonic() - self._busy_at), most), []

    def _take_over(self) -> None:
        for number, shelf in self._group.loaded().items():
            partition = Partition(self._name, number, self.settings, self._model, self._services.fitter, shelf)
            partition.set_feedback(self._remarks.feedback)
            self._partitions[number] = partition
            self._group.start(number, offset := partition.messages.offset)
            how = "with no state yet" if offset is None else f"with its state, at offset {offset}"
            log.info("%s: took partition %d %s", self._name, number, how)

    def _gather(self, now: float) -> bool:
        """A small chunk costs as much as a large one, so it fetches until one is worth feeding. False if none is."""
        partitions = self._partitions.values()
        while runs := self._group.fetch():
            for number, messages in runs:
                self._partitions[number].messages.add(messages)
            fullest = max(partitions, key=lambda partition: partition.messages.gathered)
            if fullest.messages.gathered >= FULL or sum(each.messages.gathered for each in partitions) > GATHERED_BYTES:
                self._feed(fullest, now)
                return True
            if sum(len(messages) for _, messages in runs) < BATCH // 2:
                break
            self._busy_at = time.monotonic()
        return False

    def _feed_overdue(self, now: float, *, renewed: bool) -> None:
        for partition in self._partitions.values():
            # The wall clock may close windows only on the brokers' word that there is nothing more to read.
            caught_up = renewed and self._group.lag(partition.number) == 0
            if partition.messages.gathered and (caught_up or abs(now - partition.fed_at) >= LONGEST):
                self._feed(partition, now)
            if caught_up:
                self._emit(partition.step(lambda stream: stream.tick(now)), now)

    def _feed(self, partition: Partition, now: float) -> None:
        for outcome in partition.feed(now):
            self._emit(outcome, now)

    def _emit(self, outcome: Outcome, now: float) -> None:
        self._services.sink.emit(self._name, outcome, now)
        for incident in outcome.incidents:
            if topic := self.settings.kafka.incidents_topic:
                self._writer.send(topic, incident.id, incident_lines([incident], readable=False).rstrip())
            if incident.outcome:
                self._remarks.closed(incident)

    def _save(self, due: Iterable[Partition]) -> None:
        """A step further. Partitions take turns, since a snapshot is in memory twice more until it is delivered."""
        self._writer.serve()
        for partition in self._partitions.values():
            partition.go_on_saving()
        if any(partition.saving for partition in self._partitions.values()):
            return
        longest = max(due, key=lambda partition: partition.cadence.since, default=None)
        if longest and self._services.sink.stdout.flush(TICK):
            longest.begin_saving(self._writer, functools.partial(self._group.commit, longest.number))
            self._busy_at = time.monotonic()

    def _release(self, numbers: list[int], in_time: bool) -> None:
        leaving = [self._partitions[number] for number in numbers]
        deadline = time.monotonic() + HANDOVER_SECONDS * in_time
        while unsaved := [partition for partition in leaving if partition.streams.changed or partition.saving]:
            if time.monotonic() >= deadline:
                break
            self._save(partition for partition in unsaved if partition.streams.changed)
            time.sleep(REST_SECONDS[0])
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

    def set_feedback(self, remarks: Mapping[str, FeedbackEntry]) -> None:
        self._remarks.give(remarks)

    def forget(self, now: float) -> None:
        for partition in self._partitions.values():
            self._emit(partition.forget(now), now)

    def roll_back(self, model: Model) -> None:
        log.warning("%s: cannot go back to that model, for each partition has its own", self._name)

    def reconfigure(self, settings: Settings, model: Model | None) -> None:
        old = self.settings
        if (old.input, old.kafka, old.encoding) != (settings.input, settings.kafka, settings.encoding):
            connection = self._connect(settings)  # first, since it is what can fail
            self.stop(time.time())
            self.close()
            self._clients, self._writer, self._group, self._remarks = connection
        self.settings, self._model = settings, model
        for partition in self._partitions.values():
            partition.streams = partition.streams.reconfigured(settings, model)

    def change(self) -> Change:
        return Change()

    def saved(self) -> None:
        """The snapshots are in Kafka, and not in the state directory."""

    def stop(self, now: float) -> None:
        with self._clients.explained("save the state"):
            self._release(list(self._partitions), True)

    def close(self) -> None:
        for partition in self._partitions.values():
            partition.streams.close()
        self._group.close()
        self._writer.close()
