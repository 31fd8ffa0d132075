"""A stream across restarts and edits. A reload is a snapshot that is restored under the new settings."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any

from monitor import codec
from monitor.bundle import Model
from monitor.config import Settings
from monitor.config.edits import Cost, has_messages, total_cost
from monitor.daemon.remasking import remasked, remasked_incidents
from monitor.data import Health, Incident, Outcome
from monitor.redact import Redactor
from monitor.stream import Fitter, Stream, under

log = logging.getLogger(__name__)


def keeps_changing(part: str) -> bool:
    """The name of any other part of a checkpoint always means the same bytes, so it is written once."""
    return part.endswith(("state", "positions"))


class Succession:
    """Where an edit changes what a sample is, a new stream warms up while its `elder` goes on scoring."""

    def __init__(
        self, name: str, settings: Settings, fitter: Fitter, model: Model | None, stored: Mapping[str, bytes]
    ) -> None:
        """`stored` is an earlier `snapshot`, each part through `codec.dumps`; or empty."""
        self.stream = Stream(name, settings, fitter, model)
        self.elder: Stream | None = None
        self._fitter = fitter
        self._redactor = Redactor(settings.redact)
        if stored:
            self._take_over({part: codec.loads(data) for part, data in stored.items()}, model)

    def _take_over(self, parts: Mapping[str, Any], model: Model | None) -> None:
        elder = under("elder/", parts)
        # Trying the elder as well means that undoing an edit costs nothing.
        for candidate, other in (parts, elder), (elder, {}):
            if candidate and self._continues(candidate, model):
                self.elder = self._revived(other) if other else None
                return
        self.elder = self._revived(elder or parts)
        self.stream.pipeline.reader.inherit(parts["state"]["pipeline"]["reader"])
        log.info("%s: samples are now made differently, so what was learnt of them is replaced", self.stream.name)

    def _continues(self, parts: Mapping[str, Any], model: Model | None) -> bool:
        stream, state = self.stream, parts["state"]
        before = codec.typed(state["settings"], Settings)
        cost = total_cost(before, stream.settings, learns_messages=stream.learns and has_messages(state))
        shape = state["pipeline"]["layout"], state["pipeline"]["plan"]
        if cost is Cost.RELEARN or (model and codec.loads(codec.dumps([model.layout, model.plan])) != list(shape)):
            return False
        given = stream.model_id
        stream.restore(parts)
        if model and given != stream.model_id:
            stream.use(model)
        if cost is Cost.REFIT:
            stream.refit()
        return True

    def _revived(self, parts: Mapping[str, Any]) -> Stream:
        elder = Stream(self.stream.name, codec.typed(parts["state"]["settings"], Settings), self._fitter)
        elder.learns = False
        elder.restore(parts)
        return elder

    def reconfigured(self, settings: Settings, model: Model | None) -> "Succession":
        stored = {name: codec.dumps(part) for name, part in self.snapshot().items()}
        successor = Succession(self.stream.name, settings, self._fitter, model, stored)
        self.close()
        return successor

    def forget(self, now: float) -> Outcome:
        """Starts afresh. The outcome closes what was open."""
        old, outcome = self.stream, self.step(lambda stream: stream.finish(now))
        self.close()
        self.stream, self.elder = Stream(old.name, old.settings, self._fitter, None if old.learns else old.model), None
        self.stream.pipeline.reader.inherit(old.pipeline.reader.snapshot())
        self.stream.judge.feedback = old.judge.feedback
        return outcome

    def roll_back(self, model: Model) -> None:
        stream = self.stream
        if stream.learns and (model.layout, model.plan) == (stream.pipeline.layout, stream.pipeline.plan):
            stream.use(model)
            log.info("%s: went back to model %s, as asked", stream.name, stream.model_id)
        else:
            log.warning("%s: cannot go back to that model, for it was fitted under other settings", stream.name)

    def step(self, action: Callable[[Stream], Outcome]) -> Outcome:
        """Does to the stream, and to its elder, one of `feed`, `tick`, `resume` and `finish`."""
        closed: tuple[Incident, ...] = ()
        masks_less = self._elder_masks_less
        if self.elder and ((self.stream.model and not self.stream.behind) or not self.elder.model):
            closed, self.elder = tuple(self.elder.judge.finish()), None
        outcome = action(self.stream)
        if self.elder:
            self.elder.judge.feedback = self.stream.judge.feedback
            closed, outcome = outcome.incidents, action(self.elder)
        if closed:
            outcome = dataclasses.replace(outcome, incidents=closed + outcome.incidents)
        return remasked(outcome, self._redactor) if masks_less else outcome

    @property
    def _elder_masks_less(self) -> bool:
        return self.elder is not None and self.elder.settings.redact != self.stream.settings.redact

    @property
    def health(self) -> Health:
        health = self.stream.health
        if not self.elder:
            return health
        health = dataclasses.replace(self.elder.health, warmup_ratio=health.warmup_ratio)
        if self._elder_masks_less:
            incidents = remasked_incidents(health.open_incidents, self._redactor)
            return dataclasses.replace(health, open_incidents=incidents)
        return health

    def snapshot(self) -> dict[str, object]:
        elder = self.elder.snapshot() if self.elder else {}
        return self.stream.snapshot() | {f"elder/{name}": part for name, part in elder.items()}

    def close(self) -> None:
        self.stream.close()
