"""One stream's life: warm-up, history, refits and the model swap. `run`, `score`, `evaluate` and `report` drive it."""

import logging
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import polars as pl
from msgspec.structs import replace

from monitor.config import Settings
from monitor.config.edits import portable
from monitor.core import codec, limits
from monitor.core.arrays import State
from monitor.core.errors import Failure
from monitor.core.health import Health
from monitor.core.incident import Incident
from monitor.core.outcome import NO_VERDICTS, Outcome
from monitor.core.records import Chunk, Samples
from monitor.engine.history import History
from monitor.engine.judge import Judge
from monitor.engine.pipeline import Batch, Pipeline, joined
from monitor.engine.schedule import Schedule
from monitor.state import model_file
from monitor.state.model_file import Job, Model

log = logging.getLogger(__name__)
_GATHERED_CHUNKS = 4
_GATHERED_CELLS = 900_000


class Fit(Protocol):
    """A fit under way, such as a `concurrent.futures.Future`."""

    def done(self) -> bool: ...
    def result(self) -> Model: ...
    def cancel(self) -> bool: ...


Fitter = Callable[[Job], Fit]


class _Fitting(NamedTuple):
    """With what it takes to start the fit again after a crash. A checkpoint has most of those blocks already."""

    fit: Fit
    blocks: dict[str, bytes]  # how its history begins
    job: Job  # without those


class Stream:
    """Given a model it only scores. Without one it learns from its own samples, through `fitter`."""

    def __init__(self, name: str, settings: Settings, fitter: Fitter, model: Model | None = None) -> None:
        self.name = name
        self.settings = settings
        self.learns = model is None
        self.batch_chunks = 1  # how many chunks it would take as one
        self.pipeline = Pipeline(settings, model.schema, model.plan) if model else Pipeline(settings)
        self.judge = Judge(name, settings)
        self.history = History(settings)
        self.schedule = Schedule(settings)
        self._fitter = fitter
        self._fitting: _Fitting | None = None
        self._fits = 0
        self._fit_failures = 0
        self._last_fit_failed = False
        self._unjudged: deque[Samples] = deque()
        self._model_id: str | None = None
        self._life = uuid.uuid4().hex[:8]  # keeps our parts' names apart from those of a stream that we replace
        if model:
            self.use(model)

    @property
    def model(self) -> Model | None:
        return self.judge.model

    @property
    def waiting(self) -> bool:
        """The next sample belongs to a model that is not ready, so reading should pause."""
        return self._fitting is not None and self.schedule.swap_due and not self._fitting.fit.done()

    @property
    def behind(self) -> bool:
        """Some of what it was fed has yet to be judged."""
        return bool(self._unjudged)

    @property
    def health(self) -> Health:
        return Health(
            model_ready=self.model is not None,
            warmup_ratio=1.0 if self.model else self.schedule.warmup_ratio,
            warmup_left="" if self.model else self.schedule.warmup_left,
            score_threshold=self.judge.score_threshold,
            open_incidents=self.judge.open_incidents,
            pending=self.pipeline.pending,
            fit_failures=self._fit_failures,
            last_fit_failed=self._last_fit_failed,
            paused_until=max((until for _, until in self.judge.feedback.pauses), default=0.0),
        )

    def feed(self, chunk: Chunk) -> Outcome:
        batch = self.pipeline.feed(chunk)
        outcome = self._judged(batch, chunk.arrived)
        # Only plain rows gain enough for the memory.
        plain = self.pipeline.reached is None and not (self.learns or (self.model and self.model.forecast))
        self.batch_chunks = _batch_chunks(chunk, batch, outcome) if plain and batch.samples else 1
        return outcome

    def resume(self, now: float) -> Outcome:
        """Goes on with the samples that are waiting."""
        return self._judged(Batch(), now)

    def tick(self, now: float) -> Outcome:
        """Time has passed with nothing left to read."""
        return self._judged(self.pipeline.tick(now), now, lambda: [] if self._unjudged else self.judge.tick(now))

    def finish(self, now: float | None = None) -> Outcome:
        """Closes all that is open, waiting for a fit if samples need it."""
        return self._judged(self.pipeline.finish(), now, self.judge.finish, wait=True)

    def _judged(
        self, batch: Batch, now: float | None, then: Callable[[], list[Incident]] = list, wait: bool = False
    ) -> Outcome:
        self._unjudged.extend(batch.samples)
        if len(self._unjudged) > 1:
            self._unjudged = deque([pl.concat(self._unjudged, how="diagonal")])
        verdicts, incidents, runs = [], [], []
        while self._keep_schedule(wait and bool(self._unjudged)) and self._unjudged:
            samples = self._unjudged.popleft()
            count = self.schedule.take(samples) if self.learns else samples.height
            if count < samples.height:
                self._unjudged.appendleft(samples.slice(count))
            if count:
                runs.append((samples.head(count), self.judge.score_threshold))
                judged = self.judge.judge(samples.head(count), now)
                verdicts.append(judged.verdicts)
                incidents += judged.incidents
                if self.learns:
                    self.history.add(judged.kept)
        incidents += then()
        return Outcome(batch.records, batch.rejected, joined(verdicts, NO_VERDICTS), tuple(incidents), tuple(runs))

    def _keep_schedule(self, wait: bool) -> bool:
        """Starts a fit or swaps the model, where one is due. False if the next sample must wait."""
        if self.learns and self.schedule.fit_due:
            self._start(self._job(), dict(self.history.blocks))
            self.schedule.fit_started(first=self.model is None)
        if self._fitting and self.schedule.swap_due:
            if self.waiting and not wait:
                return False
            self._swap(self._fitting.fit)
        return True

    def _job(self) -> Job:
        assert self.pipeline.schema
        self._fits += 1
        return Job(
            settings=portable(self.settings),
            schema=self.pipeline.schema,
            plan=self.pipeline.plan,
            history=self.history.tail,
            longest_cut=self.history.longest_cut,
            feedback=self.judge.feedback,
            previous=self.model,
            keys=self.judge.keys,
        )

    def _start(self, job: Job, blocks: dict[str, bytes]) -> None:
        self.close()
        self._fitting = _Fitting(self._fitter(replace(job, earlier=list(blocks.values()))), blocks, job)

    def _swap(self, fit: Fit) -> None:
        self._fitting = None
        try:
            model = fit.result()
        except Failure as error:
            self._fit_failures += 1
            self._last_fit_failed = True
            meanwhile = "the last model goes on" if self.model else "the warm-up goes on"
            log.warning("%s: a fit failed, and %s: %s", self.name, meanwhile, error)
        else:
            self._last_fit_failed = False
            if self.model is None:
                log.info("%s: warmed up on %s samples, and now scoring", self.name, f"{model.summary['samples']:,}")
            elif model.summary.get("svm") and not self.model.summary.get("svm"):
                log.info("%s: the labelled incidents have trained an SVM: %s", self.name, model.summary["svm"])
            self.use(model, self.history)
        self.schedule.fit_ended(worked=not self._last_fit_failed)

    def use(self, model: Model, history: History | None = None) -> None:
        self.judge.adopt(model, history)
        self._model_id = None

    def refit(self) -> None:
        """At once, from the history, if a model has been learnt before."""
        if self.learns and self.model and self.history:
            self.close()
            self.schedule.fit_now(self.history)

    def load_history(self, chunks: Callable[[Pipeline], Iterable[Chunk]]) -> Iterator[Batch]:
        """Takes in the `history` setting's input, a batch at a time, and then fits on it."""
        past = Pipeline(self.settings)
        for batch in batches(past, chunks(past)):
            for samples in batch.samples:
                self.history.add(samples)
            yield batch
        if self.history:
            self.pipeline = Pipeline(self.settings, past.schema, past.plan)
            self.schedule.fit_now(self.history)

    def close(self) -> None:
        if self._fitting:
            self._fitting.fit.cancel()
            self._fitting = None

    @property
    def model_id(self) -> str | None:
        if self.model and self._model_id is None:
            self._model_id = model_file.identity(model_file.to_bytes(self.model))
        return self._model_id

    def snapshot(self) -> dict[str, object]:
        """In parts for `codec.dumps`. Only those that end in "state" change: any other name means the same bytes."""
        blocks = self.history.blocks | (self._fitting.blocks if self._fitting else {})
        parts: dict[str, object] = {f"{self._life}/history/{name}": block for name, block in blocks.items()}
        if self.model:
            parts[f"model/{self.model_id}"] = self.model
        if self._fitting:
            parts[f"{self._life}/job/{self._fits}"] = {"job": self._fitting.job, "blocks": list(self._fitting.blocks)}
        # A large table is written in pieces, so that a checkpoint never holds a copy of it.
        parts |= {f"keys/{number}/state": piece for number, piece in enumerate(self.judge.table_pieces())}
        sampler = self.pipeline.sampler
        parts["state"] = {
            "settings": portable(self.settings),
            "life": self._life,
            "pipeline": self.pipeline.snapshot(),
            "judge": self.judge.snapshot(),
            "history": self.history.snapshot(),
            "schedule": self.schedule.snapshot(),
            "unjudged": [sampler.redacted(part) for part in self._unjudged] if sampler else [],
            "fits": self._fits,
            "last_fit_failed": self._last_fit_failed,
        }
        return parts

    def restore(self, parts: Mapping[str, Any]) -> None:
        """From a snapshot's parts, each through `codec.loads`. Its samples must have the shape of ours."""
        state: State = parts["state"]
        self._life = state["life"]
        self.pipeline = Pipeline.restored(self.settings, state["pipeline"])
        blocks = under(f"{self._life}/history/", parts)
        self.history.restore(state["history"], blocks)
        self.schedule.restore(state["schedule"])
        self._unjudged = deque(state["unjudged"])
        self._fits, self._last_fit_failed = state["fits"], state["last_fit_failed"]
        self._model_id, model = next(iter(under("model/", parts).items()), (None, None))
        pieces = [parts[f"keys/{number}/state"] for number in range(len(under("keys/", parts)))]
        self.judge.restore(state["judge"], model and codec.typed(model, Model), pieces)
        for saved in under(f"{self._life}/job/", parts).values() if self.learns else ():
            self._start(codec.typed(saved["job"], Job), {name: blocks[name] for name in saved["blocks"]})


def _batch_chunks(chunk: Chunk, batch: Batch, outcome: Outcome) -> int:
    """How many full chunks like this one fit a batch. An anomaly or a bad line takes the memory of ten rows."""
    rows = batch.records + 10 * (int(outcome.verdicts["anomaly"].sum()) + len(outcome.rejected))
    room = _GATHERED_CELLS * len(chunk.data) // (rows * batch.samples[0].width * limits.CHUNK_BYTES)
    return min(max(room, 1), _GATHERED_CHUNKS)


def under(prefix: str, parts: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): part for name, part in parts.items() if name.startswith(prefix)}


def batches(pipeline: Pipeline, chunks: Iterable[Chunk]) -> Iterator[Batch]:
    for chunk in chunks:
        yield pipeline.feed(chunk)
    yield pipeline.finish()
