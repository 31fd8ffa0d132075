"""A stream across restarts and edits. A reload is a snapshot that is restored under the new settings."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from monitor.config import Settings
from monitor.config.edits import Cost, priced_edits
from monitor.core import codec
from monitor.core.arrays import State
from monitor.core.health import Health
from monitor.core.incident import Feedback, Incident
from monitor.core.masking import Redactor
from monitor.core.outcome import Outcome
from monitor.core.records import Chunk
from monitor.engine.remasking import remasked_incidents, remasked_verdicts
from monitor.engine.stream import Fitter, Stream, under
from monitor.state.model_file import Model

log = logging.getLogger(__name__)
_OURS = "succession/state"


def edits_since(state: State, settings: Settings) -> Iterator[tuple[str, Any, Any, Cost]]:
    """From the settings in the "state" part of a stream's snapshot to these."""
    schema = state["pipeline"]["layout"]
    has_messages = bool(schema and schema["has_messages"])
    return priced_edits(codec.typed(state["settings"], Settings), settings, has_messages=has_messages)


class Reloader:
    """Where an edit changes what a sample is, a new stream warms up while its `previous` goes on scoring."""

    def __init__(
        self, name: str, settings: Settings, fitter: Fitter, model: Model | None, stored: Mapping[str, bytes]
    ) -> None:
        """`stored` is an earlier `snapshot`, each part through `codec.dumps`; or empty. It may raise codec.Damaged."""
        self.stream = Stream(name, settings, fitter, model)
        self.previous: Stream | None = None
        self.changed = bool(stored)  # since its owner last saved it
        self.position: State | None = None  # of the input, in that snapshot
        self._fitter = fitter
        self._redactor = Redactor(settings.redact)
        self._masked_less: list[str] = []  # the incidents that were open when `redact` changed
        if stored:
            try:
                self._take_over({part: codec.loads(data) for part, data in stored.items()}, model)
            except KeyError as error:
                raise codec.Damaged(f"it has no {error}") from error

    def _take_over(self, parts: Mapping[str, Any], model: Model | None) -> None:
        self.position, self._masked_less = parts[_OURS]["position"], parts[_OURS]["masked_less"]
        previous = under("elder/", parts)
        # Trying the previous as well means that undoing an edit costs nothing.
        for candidate, other in (parts, previous), (previous, {}):
            if candidate and self._continues(candidate, model):
                self.previous = self._revived(other) if other else None
                return
        self.previous = self._revived(previous or parts)
        self.stream.pipeline.reader.inherit(parts["state"]["pipeline"]["reader"])
        log.info("%s: samples are now made differently, so what was learnt of them is replaced", self.stream.name)

    def _continues(self, parts: Mapping[str, Any], model: Model | None) -> bool:
        stream, state = self.stream, parts["state"]
        costs = {path: cost for path, _, _, cost in edits_since(state, stream.settings)}
        shape = state["pipeline"]["layout"], state["pipeline"]["plan"]
        if Cost.RELEARN in costs.values():
            return False
        if model and codec.loads(codec.dumps([model.schema, model.plan])) != list(shape):
            return False
        given = stream.model_id
        stream.restore(parts)
        if model and given != stream.model_id:
            stream.use(model)
        if Cost.REFIT in costs.values():
            stream.refit()
        if "redact" in costs:
            self._masked_less = [incident.id for incident in stream.health.open_incidents]
        return True

    def _revived(self, parts: Mapping[str, Any]) -> Stream:
        previous = Stream(self.stream.name, codec.typed(parts["state"]["settings"], Settings), self._fitter)
        previous.learns = False
        previous.restore(parts)
        return previous

    def reconfigured(self, settings: Settings, model: Model | None) -> "Reloader":
        stored = {name: codec.dumps(part) for name, part in self.snapshot(None).items()}
        successor = Reloader(self.stream.name, settings, self._fitter, model, stored)
        successor.set_feedback(self.stream.judge.feedback)
        self.close()
        return successor

    def set_feedback(self, feedback: Feedback) -> None:
        for stream in filter(None, (self.stream, self.previous)):
            stream.judge.feedback = feedback

    def forget(self, now: float) -> Outcome:
        """Starts afresh. The outcome closes what was open."""
        old, outcome = self.stream, self.step(lambda stream: stream.finish(now))
        self.close()
        self.stream, self.previous = (
            Stream(old.name, old.settings, self._fitter, None if old.learns else old.model),
            None,
        )
        self.stream.pipeline.reader.inherit(old.pipeline.reader.snapshot())
        self.set_feedback(old.judge.feedback)
        self.changed = True
        log.info("%s: forgot what it had learnt, as asked", old.name)
        return outcome

    def roll_back(self, model: Model) -> None:
        stream = self.stream
        alike = (model.schema, model.plan) == (stream.pipeline.schema, stream.pipeline.plan)
        masked_alike = model.settings.redact == stream.settings.redact or not model.schema.has_messages
        if stream.learns and alike and masked_alike:
            stream.use(model)
            self.changed = True
            log.info("%s: went back to model %s, as asked", stream.name, stream.model_id)
        else:
            log.warning("%s: cannot go back to that model, for it was fitted under other settings", stream.name)

    def feed(self, chunk: Chunk) -> Outcome:
        self.changed = True
        return self.step(lambda stream: stream.feed(chunk))

    def step(self, action: Callable[[Stream], Outcome]) -> Outcome:
        """Does to the stream, and to its previous, one of `tick`, `resume` and `finish`."""
        closed: tuple[Incident, ...] = ()
        before, previous_masks_less = (self.stream.model, self.previous), self._previous_masks_less
        if self.previous and ((self.stream.model and not self.stream.behind) or not self.previous.model):
            closed, self.previous = tuple(self.previous.judge.finish()), None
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
        health = self.stream.health
        if self.previous:
            health = dataclasses.replace(self.previous.health, warmup_ratio=health.warmup_ratio)
        if not health.open_incidents:
            return health
        return dataclasses.replace(
            health, open_incidents=self._masked(health.open_incidents, self._previous_masks_less)
        )

    def snapshot(self, position: State | None) -> dict[str, object]:
        previous = self.previous.snapshot() if self.previous else {}
        ours: dict[str, object] = {_OURS: {"position": position, "masked_less": self._masked_less}}
        return self.stream.snapshot() | {f"elder/{name}": part for name, part in previous.items()} | ours

    def close(self) -> None:
        self.stream.close()
