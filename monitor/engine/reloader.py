"""A stream across restarts and edits. A reload is a snapshot that is restored under the new settings."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from monitor.config import Settings
from monitor.config.edits import Cost, priced_edits
from monitor.core import codec
from monitor.core.health import Health
from monitor.core.incident import Feedback, Incident
from monitor.core.masking import Redactor
from monitor.core.outcome import Outcome
from monitor.core.records import Chunk, Records, Schema
from monitor.detectors.detector import first_detector
from monitor.engine.remasking import remasked_incidents, remasked_verdicts
from monitor.engine.stream import Fitter, Stream
from monitor.features.state import WindowPlan
from monitor.incidents.groups import Groups
from monitor.sources.state import SourcePosition
from monitor.state.schema import STATE, Checkpoint, Model, StreamState, decoded

log = logging.getLogger(__name__)


def edits_since(state: StreamState, settings: Settings) -> Iterator[tuple[str, Any, Any, Cost]]:
    """Yields each edit from the settings of a stored stream to these, with what it costs."""
    schema, timed = state.pipeline.schema, bool(state.schedule.timed)
    # What one kind of detector has learnt is of no use to another.
    other_kind = type(first_detector(state.settings, timed=timed)) is not type(first_detector(settings, timed=timed))
    for path, old, new, cost in priced_edits(state.settings, settings, has_messages=bool(schema and schema.is_log)):
        yield path, old, new, Cost.RELEARN if other_kind and cost is Cost.REFIT else cost


def _suits(model: Model, schema: Schema | None, plan: WindowPlan | None) -> bool:
    """Whether a model takes samples that are made in this way. Fields may have been added since it was fitted."""
    if schema is None or (schema.format, schema.time, plan) != (model.schema.format, model.schema.time, model.plan):
        return False
    return set(model.schema.numeric) <= set(schema.numeric)


class Reloader:
    """Where an edit changes what a sample is, a new stream warms up while the `previous` one goes on scoring."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        fitter: Fitter,
        model: Model | None,
        stored: Mapping[str, bytes],
        groups: Groups | None = None,
    ) -> None:
        """`stored` is an earlier `snapshot`, each part through `codec.dumps`; or empty. It may raise codec.Damaged."""
        self.stream = Stream(name, settings, fitter, model, groups)
        self.previous: Stream | None = None
        self.changed = bool(stored)  # since its owner last saved it
        self.position: SourcePosition | None = None  # of the input, in that snapshot
        self._fitter = fitter
        self._redactor = Redactor(settings.redact)
        self._masked_less: list[str] = []  # the incidents that were open when `redact` changed
        if stored:
            try:
                self._take_over(*decoded(name, stored), model)
            except KeyError as error:
                raise codec.Damaged(f"it has no {error}") from error

    def _take_over(self, checkpoint: Checkpoint, parts: Mapping[str, Any], model: Model | None) -> None:
        self.position, self._masked_less = checkpoint.position, checkpoint.masked_less
        # Trying the previous stream as well means that undoing an edit costs nothing.
        for candidate, other in (checkpoint.stream, checkpoint.previous), (checkpoint.previous, None):
            if candidate and self._continues(candidate, parts, model):
                self.previous = self._revived(other, parts) if other else None
                return
        self.previous = self._revived(checkpoint.previous or checkpoint.stream, parts)
        self.stream.pipeline.reader.inherit(checkpoint.stream.pipeline.reader)
        log.info("%s: samples are now judged differently, so what was learnt of them is replaced", self.stream.name)

    def _continues(self, state: StreamState, parts: Mapping[str, Any], model: Model | None) -> bool:
        stream, sampler = self.stream, state.pipeline.sampler
        costs = {path: cost for path, _, _, cost in edits_since(state, stream.settings)}
        if Cost.RELEARN in costs.values():
            return False
        if model and not _suits(model, state.pipeline.schema, sampler.plan if sampler else None):
            return False
        given = stream.model_id
        stream.restore(state, parts)
        if model and given != stream.model_id:
            stream.use(model)
        if Cost.REFIT in costs.values():
            stream.refit()
        if "redact" in costs:
            self._masked_less = [incident.id for incident in stream.health.open_incidents]
        return True

    def _revived(self, state: StreamState, parts: Mapping[str, Any]) -> Stream:
        previous = Stream(self.stream.name, state.settings, self._fitter, groups=self.stream.groups)
        previous.learns = False
        previous.restore(state, parts)
        return previous

    def reconfigured(self, settings: Settings, model: Model | None) -> "Reloader":
        """Returns a reloader that goes on from here under new settings, and closes this one."""
        stored = {name: codec.dumps(part) for name, part in self.snapshot(None).items()}
        successor = Reloader(self.stream.name, settings, self._fitter, model, stored, self.stream.groups)
        successor.set_feedback(self.stream.scoring.feedback)
        self.close()
        return successor

    def set_feedback(self, feedback: Feedback) -> None:
        """Gives the streams the labels and pauses that hold."""
        for stream in filter(None, (self.stream, self.previous)):
            stream.scoring.feedback = feedback

    def forget(self, now: float) -> Outcome:
        """Starts afresh, and returns an outcome that closes what was open."""
        old, outcome = self.stream, self.step(lambda stream: stream.finish(now))
        self.close()
        self.stream = Stream(old.name, old.settings, self._fitter, None if old.learns else old.model, old.groups)
        self.stream.pipeline.reader.inherit(old.pipeline.reader.snapshot())
        self.previous, self.changed = None, True
        self.set_feedback(old.scoring.feedback)
        log.info("%s: forgot what it had learnt, as asked", old.name)
        return outcome

    def roll_back(self, model: Model) -> None:
        """Goes back to a kept model, and to what had been learnt when it took effect."""
        stream = self.stream
        masked_alike = model.settings.redact == stream.settings.redact or not model.schema.is_log
        if stream.learns and masked_alike and _suits(model, stream.pipeline.schema, stream.pipeline.plan):
            stream.use(model)
            self.changed = True
            log.info("%s: went back to model %s, as asked", stream.name, stream.model_id)
        else:
            log.warning("%s: cannot go back to that model, for it was fitted under other settings", stream.name)

    def feed(self, data: Chunk | Records) -> Outcome:
        """Takes in some input, and returns what came of it."""
        self.changed = True
        return self.step(lambda stream: stream.feed(data))

    def step(self, action: Callable[[Stream], Outcome]) -> Outcome:
        """Does to the stream, and to the previous one, one of `tick`, `resume` and `finish`."""
        closed: tuple[Incident, ...] = ()
        before, previous_masks_less = (self.stream.model, self.previous), self._previous_masks_less
        if self.previous and ((self.stream.model and not self.stream.behind) or not self.previous.model):
            closed, self.previous = tuple(self.previous.scoring.finish()), None
        outcome = action(self.stream)
        if self.previous:
            closed, outcome = outcome.incidents, action(self.previous)
        self.changed |= self.stream.model is not before[0] or self.previous is not before[1]
        self.changed |= bool(closed or outcome.records or outcome.verdicts.height or outcome.incidents)
        if previous_masks_less:
            outcome = dataclasses.replace(outcome, verdicts=remasked_verdicts(outcome.verdicts, self._redactor))
        if closed or outcome.incidents:
            outcome = dataclasses.replace(
                outcome, incidents=self._masked(closed + outcome.incidents, previous_masks_less)
            )
        return outcome

    @property
    def _previous_masks_less(self) -> bool:
        return self.previous is not None and self.previous.settings.redact != self.stream.settings.redact

    def _masked(self, incidents: tuple[Incident, ...], previous_masks_less: bool) -> tuple[Incident, ...]:
        stale = previous_masks_less or any(incident.id in self._masked_less for incident in incidents)
        return remasked_incidents(incidents, self._redactor) if stale else incidents

    @property
    def health(self) -> Health:
        """How the stream that is scoring stands now."""
        health = self.stream.health
        if self.previous:
            health = dataclasses.replace(self.previous.health, warmup_ratio=health.warmup_ratio)
        if not health.open_incidents:
            return health
        return dataclasses.replace(
            health, open_incidents=self._masked(health.open_incidents, self._previous_masks_less)
        )

    def snapshot(self, position: SourcePosition | None) -> dict[str, object]:
        """Returns the parts of a checkpoint, by name."""
        state, parts = self.stream.snapshot()
        previous, its_parts = self.previous.snapshot() if self.previous else (None, {})
        checkpoint = Checkpoint(position=position, stream=state, previous=previous, masked_less=self._masked_less)
        return parts | its_parts | {STATE: checkpoint}

    def close(self) -> None:
        """Gives up a fit that is under way."""
        self.stream.close()
