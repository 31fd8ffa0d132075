"""One partition of a topic: a stream of its own, whose state and offset move together to the next owner."""

import dataclasses
from collections.abc import Callable, Iterator

import msgspec

from monitor.config import Settings
from monitor.core import codec
from monitor.core.errors import Failure
from monitor.core.health import Health
from monitor.core.incident import Feedback, Incident
from monitor.core.outcome import Outcome
from monitor.daemon.cadence import Cadence
from monitor.engine.reloader import Reloader
from monitor.engine.stream import Fitter, Stream
from monitor.sources.kafka.messages import Messages
from monitor.sources.kafka.snapshots import SnapshotTopic
from monitor.sources.kafka.writer import Writer
from monitor.state.model_file import Model


class Partition:
    def __init__(
        self, name: str, number: int, settings: Settings, model: Model | None, fitter: Fitter, shelf: SnapshotTopic
    ) -> None:
        self.number = number
        self.fed_at = 0.0
        self.cadence = Cadence()
        self._shelf = shelf
        self._saving: Iterator[None] | None = None
        # Without a key, two partitions can open an incident that is alike in all that its id is made from.
        self._suffix = f"-{number}"
        stored, shelf.found = shelf.found, {}
        origin = f"{settings.input[0]}/{number}"
        try:
            self.streams = Reloader(name, settings, fitter, model, stored)
        except codec.Damaged as error:
            raise Failure(f"The state of {origin} is damaged ({error}). Give another kafka.state_topic.") from None
        self.messages = Messages(origin, settings.encoding, self.streams.position)

    @property
    def health(self) -> Health:
        health = self.streams.health
        return dataclasses.replace(health, open_incidents=self._named(health.open_incidents))

    def step(self, action: Callable[[Stream], Outcome]) -> Outcome:
        return self._noted(self.streams.step(action))

    def feed(self, now: float) -> Iterator[Outcome]:
        self.fed_at = now
        for chunk in self.messages.chunks(now):
            yield self._noted(self.streams.feed(chunk))

    def forget(self, now: float) -> Outcome:
        return self._noted(self.streams.forget(now))

    def set_feedback(self, feedback: Feedback) -> None:
        def unnamed(incidents: list[Incident]) -> list[Incident]:
            return [msgspec.structs.replace(each, id=each.id.removesuffix(self._suffix)) for each in incidents]

        normal, anomalous = unnamed(feedback.normal), unnamed(feedback.anomalous)
        self.streams.set_feedback(msgspec.structs.replace(feedback, normal=normal, anomalous=anomalous))

    @property
    def saving(self) -> bool:
        return self._saving is not None

    @property
    def due(self) -> bool:
        return self.streams.changed and self.cadence.due and not self.streams.stream.waiting

    def begin_saving(self, writer: Writer, commit: Callable[[int], None]) -> None:
        """Only when stdout has taken all that was printed. The writer's own backlog goes before the snapshot."""
        with self.cadence.saving():
            self._saving, self.streams.changed = self._save(writer, commit), False
            self.go_on_saving()

    def _save(self, writer: Writer, commit: Callable[[int], None]) -> Iterator[None]:
        # Samples that wait for a model are safe in the snapshot, but what they will print is not delivered yet.
        offset = None if self.streams.stream.behind else self.messages.offset
        yield from self._shelf.save(self.streams.snapshot(self.messages.snapshot()), writer)
        if offset is not None:
            commit(offset)

    def go_on_saving(self) -> None:
        if self._saving and next(self._saving, "done"):
            self._saving = None

    def _noted(self, outcome: Outcome) -> Outcome:
        if not outcome.incidents:
            return outcome
        self.cadence.soon()
        return dataclasses.replace(outcome, incidents=self._named(outcome.incidents))

    def _named(self, incidents: tuple[Incident, ...]) -> tuple[Incident, ...]:
        return tuple(msgspec.structs.replace(each, id=each.id + self._suffix) for each in incidents)
