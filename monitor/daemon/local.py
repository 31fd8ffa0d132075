"""Runs a stream whose input is on this machine: pipes, files and the journal."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterator, Mapping

from monitor.config import Settings
from monitor.core import codec
from monitor.core.errors import Failure
from monitor.core.health import Health
from monitor.core.outcome import Outcome
from monitor.core.records import Chunk
from monitor.daemon.feedback import feedback
from monitor.daemon.pace import TICK, Pace
from monitor.daemon.runner import Services
from monitor.engine.pipeline import Pipeline
from monitor.engine.reloader import Reloader
from monitor.engine.stream import Stream
from monitor.sources.gathering import gathered
from monitor.sources.inputs import Inputs
from monitor.sources.once import read_once
from monitor.state.model_file import Model
from monitor.state.store import Change, FeedbackEntry, KeptModel

log = logging.getLogger(__name__)


class LocalRunner:
    def __init__(self, name: str, settings: Settings, model: Model | None, services: Services) -> None:
        self.name, self.settings, self.ended = name, settings, False
        self._services = services
        self._pace = Pace()
        self._caught_up = False
        try:
            self._begin(model, services.store.snapshot(name) if services.store else {})
        except codec.Damaged as error:
            raise Failure(
                f"The stored state of stream {name} is damaged ({error}). Restore the state directory, or move it away."
            ) from None
        self._inputs = Inputs(settings, exclude=services.exclude, saved=self._streams.position, wake=services.wake)

    def _begin(self, model: Model | None, stored: Mapping[str, bytes]) -> None:
        self._streams = Reloader(self.name, self.settings, self._services.fitter, model, stored)
        first_start = not stored and not model
        self._study = self._stream.load_history(self._history) if first_start and self.settings.history else None

    def _history(self, past: Pipeline) -> Iterator[Chunk]:
        settings = past.settings
        try:
            yield from read_once(settings.history, settings, lambda: past.reached, skip=settings.input)
        except Failure as error:
            log.warning("%s: history: %s Warming up on the stream instead.", self.name, error)

    @property
    def _stream(self) -> Stream:
        return self._streams.stream

    @property
    def health(self) -> Health:
        inputs = self._inputs
        return dataclasses.replace(
            self._streams.health, lag_bytes=inputs.lag_bytes, unreadable_inputs=inputs.unreadable
        )

    def step(self, now: float) -> tuple[float, list[int]]:
        if self._study:
            self._study = self._study if next(self._study, None) else None
            return 0, []
        if self._streams.previous:  # it is relieved only by a stream that has caught up
            self._do(lambda stream: stream.resume(now), now)
        if self._stream.waiting:
            return TICK, []
        if pause := self._pace.left(now):
            return pause, []
        chunks = gathered(lambda: self._inputs.read(now, self._stream.pipeline.reached), self._stream.batch_chunks)
        chunk = chunks[-1] if chunks else None
        behind = self._inputs.lag_bytes > 0 or bool(chunk and chunk.is_full)
        for each in chunks:
            self._emit(self._streams.feed(each), now)
        self._pace.note(chunk, now, behind=behind)
        if self._inputs.ended:
            self._finish(now)
        elif not behind:
            self._do(lambda stream: stream.tick(now), now)
            if not (self._caught_up or chunk or self._inputs.fds()):
                self._caught_up = True
                log.info("%s: at the end of its files, and waiting for more", self.name)
        return (0, []) if chunk else (TICK, [] if behind else self._inputs.fds())

    def _finish(self, now: float) -> None:
        self._do(lambda stream: stream.finish(now), now)
        self.ended = True

    def _do(self, action: Callable[[Stream], Outcome], now: float) -> None:
        self._emit(self._streams.step(action), now)

    def _emit(self, outcome: Outcome, now: float) -> None:
        self._services.sink.emit(self.name, outcome, now)

    def set_feedback(self, remarks: Mapping[str, FeedbackEntry]) -> None:
        self._streams.set_feedback(feedback(remarks.values()))

    def forget(self, now: float) -> None:
        self._study = None
        self._emit(self._streams.forget(now), now)

    def roll_back(self, model: Model) -> None:
        self._streams.roll_back(model)

    def reconfigure(self, settings: Settings, model: Model | None) -> None:
        old, self.settings = self.settings, settings
        if self._study:
            self._begin(model, {})
        else:
            self._streams = self._streams.reconfigured(settings, model)
        if (old.input, old.encoding) != (settings.input, settings.encoding):
            self._inputs.reconfigure(settings)
            self.ended = False

    def change(self) -> Change:
        if self._study or not self._streams.changed:
            return Change()
        model, id = self._stream.model, self._stream.model_id
        learnt = model and id and self._stream.learns and {KeptModel(id, time.time(), model.summary["samples"]): model}
        return Change(snapshot=self._streams.snapshot(self._inputs.snapshot()), models=learnt or {})

    def saved(self) -> None:
        self._streams.changed = False

    def stop(self, now: float) -> None:
        if self.ended or self._study:
            return
        for chunk in self._inputs.drain(now):
            self._emit(self._streams.feed(chunk), now)
        if self._services.store:
            self._do(lambda stream: stream.resume(now), now)
        else:
            self._finish(now)

    def close(self) -> None:
        self._streams.close()
        self._inputs.close()
