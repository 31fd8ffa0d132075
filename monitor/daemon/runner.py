"""Moves one stream's input from its source, through the stream of each shard, and into the sink."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path

from monitor.config import Settings
from monitor.core import codec
from monitor.core.errors import Failure
from monitor.core.health import Health
from monitor.core.incident import Feedback
from monitor.core.outcome import Outcome
from monitor.daemon.peers import SharedFeedback
from monitor.daemon.shard import ShardStream, combined
from monitor.daemon.sink import Sink
from monitor.engine.pipeline import Pipeline
from monitor.engine.reloader import Reloader
from monitor.engine.stream import Fitter
from monitor.incidents.groups import Groups
from monitor.outputs.printing import incident_lines
from monitor.sources.source import POLL_SECONDS, Assigned, Context, Data, Event, Idle, Payload, Revoked, Shard, follow
from monitor.sources.state import SourcePosition
from monitor.state.schema import Model
from monitor.state.store import Change, FeedbackEntry, KeptModel, Store, feedback

log = logging.getLogger(__name__)
HANDOVER_PATIENCE = 3.0  # seconds for stdout to take what a leaving shard has printed


@dataclass(frozen=True)
class Services:
    """What the loop lends to every runner."""

    sink: Sink
    fitter: Fitter
    store: Store | None
    wake: Callable[[], None]  # from any thread: look at the inputs now
    exclude: tuple[Path, ...]  # our own files, which are never input
    groups: Groups


class Runner:
    """Runs one configured stream, whatever its input. Opening it may raise Failure, and so may each `step`."""

    def __init__(self, name: str, settings: Settings, model: Model | None, services: Services) -> None:
        self.name, self.settings = name, settings
        self.ended = False  # its input has ended for good
        self._model, self._services = model, services
        self._context = Context(name, services.wake, services.exclude)
        self._shards: dict[Shard, ShardStream] = {}
        self._positions: dict[Shard, SourcePosition] = {}  # while one source is replaced by another
        self._feedback = Feedback()
        self._learning_past: Iterator[object] | None = None
        self._past_fit_failures = self._past_gaps = 0
        self._source = follow(settings, self._context)
        with ExitStack() as undo:
            undo.callback(self.close)
            self._connect()
            undo.pop_all()

    @property
    def health(self) -> Health:
        """How its shards and its source stand together."""
        status = self._source.status
        spare = self._shared is not None and self._shared.peers.joined and not self._shards
        health = combined(self._shards, ready_if_unused=self._model is not None or spare)
        if self._learning_past:
            health = dataclasses.replace(health, warmup_left="the rest of its history", warmup_seconds=None)
        return dataclasses.replace(
            health,
            lag_bytes=status.lag_bytes,
            lag_records=status.lag_records,
            unreadable_inputs=len(status.problems),
            problems=status.problems + health.problems,
            gaps=self._past_gaps + status.gaps,
            fit_failures=self._past_fit_failures + health.fit_failures,
            paused_until=_paused_until(self._feedback),
        )

    def step(self, now: float) -> tuple[float, Sequence[int]]:
        """Does a little work. Returns the seconds until its next turn, and descriptors that end that wait early."""
        if self._learning_past:
            if not self._source.status.rest and next(self._learning_past, None) is None:
                self._learning_past = None
                # The fit starts now, since the first live sample may be minutes away.
                self._emit(self._shards[None].step(methodcaller("resume", now)), now)
                return 0, ()
            return self._source.status.rest, ()
        self._exchange_feedback()
        for shard in self._shards.values():
            if shard.stream.behind or shard.reloader.previous:
                self._emit(shard.step(methodcaller("resume", now)), now)
        demands = {number: shard.demand for number, shard in self._shards.items() if not shard.stream.waiting}
        self._handle(self._source.poll(now, demands), now)
        due = [shard for shard in self._shards.values() if shard.due]
        if due and self._source.can_commit():
            self._commit(max(due, key=lambda shard: shard.cadence.since), POLL_SECONDS)
        status = self._source.status
        return (status.rest, status.descriptors) if len(demands) == len(self._shards) else (POLL_SECONDS, ())

    def set_feedback(self, entries: Mapping[str, FeedbackEntry]) -> None:
        """Takes all the labels and pauses that this daemon has been given for the stream."""
        if self._shared:
            self._shared.give(entries)
        else:
            self._heed(feedback(entries.values()))

    def forget(self, now: float) -> None:
        """Starts every shard afresh, at the position that it has come to."""
        self._learning_past = None
        for shard in self._shards.values():
            self._emit(shard.forget(now), now)

    def roll_back(self, model: Model) -> None:
        """Goes back to an earlier model."""
        if shard := self._shards.get(None):
            shard.reloader.roll_back(model)
        else:
            log.warning("%s: cannot go back to that model, for each partition has its own", self.name)

    def reconfigure(self, settings: Settings, model: Model | None) -> None:
        """Goes on under new settings, without losing a line."""
        restart_past, successor = self._learning_past is not None, None
        if not self._source.reconfigure(settings):
            successor = follow(settings, self._context)  # first, since it is what can fail
            self._handle(self._source.stop(now := time.time()), now)
            self._positions = {
                number: SourcePosition() if restart_past else self._source.position(number) for number in self._shards
            }
            self._past_gaps += self._source.status.gaps
            self._source.close()
        self.ended &= settings.input == self.settings.input
        self.settings, self._model = settings, model
        for shard in self._shards.values():
            shard.reloader = self._reloader({}) if restart_past else shard.reloader.reconfigured(settings, model)
        if successor:
            self._source = successor
            self._connect()
        if restart_past:
            self._learn_past(self._shards[None])

    def change(self) -> Change:
        """Returns what the state directory lacks. It is asked only when all output so far has been delivered."""
        shard = self._shards.get(None)
        if not shard or self._learning_past or not shard.reloader.changed:
            return Change()
        model, id = shard.stream.model_to_keep(), shard.stream.model_id
        learnt = model and id and shard.stream.learns and {KeptModel(id, time.time(), model.summary["samples"]): model}
        return Change(snapshot=shard.reloader.snapshot(self._source.position(None)), models=learnt or {})

    def saved(self) -> None:
        """Notes that the last `change` is on disk."""
        if shard := self._shards.get(None):
            shard.reloader.changed = False

    def stop(self, now: float) -> None:
        """Takes in what could not be read again, hands over the shards that move, and closes what will not be saved."""
        if self.ended or self._learning_past:
            return
        self._handle(self._source.stop(now), now)
        for shard in self._shards.values():
            self._emit(shard.step(methodcaller("resume" if self._services.store else "finish", now)), now)

    def close(self) -> None:
        """Lets go of its fits and its input."""
        for shard in self._shards.values():
            shard.reloader.close()
        self._source.close()

    def _connect(self) -> None:
        peers = self._source.peers
        self._shared = SharedFeedback(peers) if peers else None
        self._handle(self._source.poll(now := time.time(), {}), now)

    def _handle(self, events: list[Event], now: float) -> None:
        while events:
            match event := events.pop(0):  # so that each chunk is freed once it has been fed
                case Data(payload, shard):
                    self._emit(self._shards[shard].feed(payload), now)
                case Idle(shard, ended):
                    self._emit(self._shards[shard].step(methodcaller("finish" if ended else "tick", now)), now)
                    self.ended = ended
                case Assigned(shard, _) if shard in self._shards:
                    self._source.start(shard, self._positions.pop(shard))
                case Assigned():
                    self._take(event)
                case Revoked(shard):
                    self._hand_over(self._shards.pop(shard))

    def _take(self, assigned: Assigned) -> None:
        store, stored = self._services.store, assigned.stored
        try:
            if stored is None:
                stored = store.snapshot(self.name) if store else {}
            reloader = self._reloader(stored)
            position = reloader.position or SourcePosition()
        except codec.Damaged as error:
            if assigned.stored is None:
                whose, remedy = f"stream {self.name}", "Restore the state directory, or move it away."
            else:
                whose, remedy = f"{self.settings.input[0]}/{assigned.shard}", "Give another kafka.state_topic."
            raise Failure(f"The stored state of {whose} is damaged ({error}). {remedy}") from None
        movable, has_input = assigned.stored is not None, position != SourcePosition()
        self._shards[assigned.shard] = shard = ShardStream(
            assigned.shard, reloader, movable=movable, has_input=has_input
        )
        self._exchange_feedback()
        if self._shared:
            shard.set_feedback(self._feedback)
        self._source.start(assigned.shard, position)
        if not stored:
            self._learn_past(shard)

    def _reloader(self, stored: Mapping[str, bytes]) -> Reloader:
        return Reloader(self.name, self.settings, self._services.fitter, self._model, stored, self._services.groups)

    def _learn_past(self, shard: ShardStream) -> None:
        pipelines: list[Pipeline] = []
        past = None if self._model else self._source.past(lambda: pipelines[0].reached)

        def payloads(pipeline: Pipeline) -> Iterator[Payload]:
            pipelines.append(pipeline)
            try:
                yield from past or ()
            except Failure as error:
                log.warning("%s: history: %s Warming up on the stream instead.", self.name, error)

        self._learning_past = shard.stream.load_history(payloads) if past else None

    def _hand_over(self, shard: ShardStream) -> None:
        if shard.reloader.changed and not self._commit(shard, HANDOVER_PATIENCE):
            log.warning("%s: stdout is blocked, so the next owner of partition %s repeats some", self.name, shard.shard)
        self._past_fit_failures += shard.health.fit_failures
        shard.reloader.close()

    def _commit(self, shard: ShardStream, patience: float) -> bool:
        """Gives the source a checkpoint, but only after the output that it covers."""
        if not self._services.sink.stdout.flush(patience):
            return False
        with shard.cadence.saving():
            checkpoint = shard.reloader.snapshot(self._source.position(shard.shard))
            # Samples that wait for a model are safe in the checkpoint, but what they will print is not delivered yet.
            self._source.commit(shard.shard, checkpoint, delivered=not shard.stream.behind)
            shard.reloader.changed = False
        return True

    def _exchange_feedback(self) -> None:
        if self._shared and (news := self._shared.exchange()):
            self._heed(news)

    def _heed(self, news: Feedback) -> None:
        self._feedback = news
        for shard in self._shards.values():
            shard.set_feedback(news)

    def _emit(self, outcome: Outcome, now: float) -> None:
        self._services.sink.emit(self.name, outcome, now)
        if shared := self._shared:
            for incident in outcome.incidents:
                shared.peers.announce(incident.id, incident_lines([incident], readable=False).rstrip())
                if incident.outcome:
                    shared.closed(incident)


def _paused_until(told: Feedback) -> float:
    """Returns the end of the pauses that have begun. One that is only planned does not count."""
    now = time.time()
    return max((until for start, until in told.pauses if start <= now), default=0.0)
