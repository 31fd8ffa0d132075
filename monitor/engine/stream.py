"""One stream's life: its warm-up, its refits, and the swap from one model to the next."""

import copy
import logging
import math
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import polars as pl
from msgspec.structs import replace

from monitor.config import Settings
from monitor.config.edits import portable
from monitor.core import codec, limits
from monitor.core.errors import Failure
from monitor.core.health import Health
from monitor.core.incident import Incident
from monitor.core.outcome import NO_VERDICTS, Outcome
from monitor.core.records import Chunk, Records, Samples, Schema
from monitor.detectors.detector import ordinary_samples, series_count
from monitor.engine.history import History
from monitor.engine.observing import is_timed, online_detector
from monitor.engine.pipeline import Batch, Pipeline, batches, joined
from monitor.engine.schedule import WARM_SERIES, Schedule
from monitor.engine.scoring import Scored, Scoring
from monitor.engine.training import FitWhenNeeded
from monitor.features.windows.plan import QUIET_WIDTH
from monitor.incidents.groups import Groups
from monitor.state import model_file
from monitor.state.schema import Job, Model, PendingFit, StreamState

log = logging.getLogger(__name__)
_GATHERED_CHUNKS = 4
_GATHERED_CELLS = 900_000
_GATHERED_LINES = 20_000  # that are counted in windows or sessions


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
    """Given a model it never fits. Without one it learns from its own samples, through `fitter`.

    Streams that share `groups` give the same group to incidents that begin together.
    """

    def __init__(
        self, name: str, settings: Settings, fitter: Fitter, model: Model | None = None, groups: Groups | None = None
    ) -> None:
        self.name, self.settings, self.groups = name, settings, groups or Groups()
        self.learns = model is None
        self.batch_chunks = 1  # how many chunks it would take as one
        self.pipeline = Pipeline(settings, model.schema, model.plan) if model else Pipeline(settings)
        self.scoring = Scoring(name, settings, self.groups)
        self.history = History()
        self.schedule = Schedule()
        self._fitter = fitter
        self._fitting: _Fitting | None = None
        self._fits = self._fit_failures = 0
        self._ready = self._last_fit_failed = False
        self._unscored: deque[Samples] = deque()
        self._model_id: str | None = None
        self._ticked: float | None = None  # the wall clock, for ready-made records, which do not say when they came
        self._life = uuid.uuid4().hex[:8]
        if model:
            self.use(model)

    @property
    def model(self) -> Model | None:
        """The model in use, once the warm-up is over."""
        return self.scoring.model if self._ready else None

    @property
    def model_id(self) -> str | None:
        """What names that model."""
        if self.scoring.model and self._model_id is None:
            self._model_id = model_file.identity(model_file.to_bytes(self.scoring.model))
        return self._model_id

    def model_to_keep(self) -> Model | None:
        """Returns the model in use with what has been learnt under it so far, as a later rollback needs it."""
        return self.model and replace(self.model, learnt=self.scoring.learnt if self._online else None)

    @property
    def waiting(self) -> bool:
        """Whether the next sample belongs to a model that is not ready, so that reading should pause."""
        return self._fitting is not None and self.schedule.swap_due and not self._fitting.fit.done()

    @property
    def behind(self) -> bool:
        """Whether some of what it was fed has yet to be scored."""
        return bool(self._unscored)

    @property
    def health(self) -> Health:
        """How it stands now."""
        model, sampler = self.model, self.pipeline.sampler
        ratio, left, seconds = (1.0, "", None) if model else self._warm_up()
        times = self.scoring.last_time, *(self.pipeline.reached or {}).values()
        return Health(
            model_ready=model is not None,
            warmup_ratio=ratio,
            warmup_left=left,
            warmup_seconds=seconds,
            score_threshold=model.detector.score_threshold if model else 0.0,
            open_incidents=self.scoring.open_incidents,
            pending=self.pipeline.pending,
            late=sampler.late if sampler else 0,
            skew=sampler.skew if sampler else 0.0,
            series=series_count(self.scoring.state),
            last_time=max((time for time in times if time is not None and math.isfinite(time)), default=None),
            fit_failures=self._fit_failures,
            last_fit_failed=self._last_fit_failed,
        )

    def feed(self, data: Chunk | Records) -> Outcome:
        """Takes in some input, and returns what came of it."""
        batch = self.pipeline.feed(data)
        outcome = self._scored(batch, data.arrived if isinstance(data, Chunk) else self._ticked)
        self.batch_chunks = self._chunks_in_batch(data, batch, outcome) if isinstance(data, Chunk) else 1
        return outcome

    def resume(self, now: float) -> Outcome:
        """Goes on with the samples that are waiting."""
        return self._scored(Batch(), now)

    def tick(self, now: float) -> Outcome:
        """Lets time pass, when there is nothing left to read."""

        def idle() -> list[Incident]:
            windows = self.pipeline.plan is not None
            return self.scoring.tick(now, windows=windows) if self._ready and not self._unscored else []

        self._ticked = now
        return self._scored(self.pipeline.tick(now), now, idle)

    def finish(self, now: float | None = None) -> Outcome:
        """Closes all that is open, waiting for a fit if samples need it."""
        return self._scored(self.pipeline.finish(), now, self.scoring.finish, wait=True)

    def use(self, model: Model) -> None:
        """Scores with a model that the user has chosen, from what that has learnt."""
        self.scoring.use(model, rewind=True)
        if self.learns:  # a kept model is named without what was learnt under it
            self.scoring.use(replace(model, learnt=None))
        self._ready, self._model_id = True, None

    def refit(self) -> None:
        """Fits again at once, if a model has been learnt before."""
        if self.learns and self.model and (self.history or self._online):
            self.close()
            self.schedule.fit_now()

    def load_history(self, read: Callable[[Pipeline], Iterable[Chunk | Records]]) -> Iterator[Batch]:
        """Learns from the input that came before the stream's own, a batch at a time, and then fits on it."""
        own, self.pipeline = self.pipeline, Pipeline(self.settings)
        for batch in batches(self.pipeline, read(self.pipeline)):
            for samples in batch.samples:
                self._begin(samples)
                self.schedule.count(samples)
                self._take(samples, None)
            yield batch
        if self.schedule.state.seen:
            own = Pipeline(self.settings, self.pipeline.schema, self.pipeline.plan)
            # A few samples of a series are too few to fit on, so they only count towards the warm-up.
            state = self.schedule.state
            if not self._online or (state.seen >= WARM_SERIES.least and state.clock.seconds >= WARM_SERIES.seconds):
                self.schedule.fit_now()
        self.pipeline = own

    def close(self) -> None:
        """Gives up a fit that is under way."""
        if self._fitting:
            self._fitting.fit.cancel()
            self._fitting = None

    def snapshot(self) -> tuple[StreamState, dict[str, object]]:
        """Returns its state, and by name the parts of a checkpoint that never change."""
        blocks = self.history.blocks | (self._fitting.blocks if self._fitting else {})
        parts: dict[str, object] = {f"{self._life}/history/{name}": block for name, block in blocks.items()}
        if self.scoring.model:
            parts[f"model/{self.model_id}"] = self.scoring.model
        if self._fitting:
            parts[f"{self._life}/job/{self._fits}"] = PendingFit(self._fitting.job, list(self._fitting.blocks))
        sampler = self.pipeline.sampler
        state = StreamState(
            settings=portable(self.settings),
            life=self._life,
            model=self.model_id,
            ready=self._ready,
            pipeline=self.pipeline.snapshot(),
            scoring=self.scoring.snapshot(),
            history=self.history.state,
            schedule=self.schedule.state,
            unscored=[sampler.redacted(part) for part in self._unscored] if sampler else [],
            fits=self._fits,
            last_fit_failed=self._last_fit_failed,
        )
        return state, parts

    def restore(self, state: StreamState, parts: Mapping[str, Any]) -> None:
        """Goes on from a snapshot whose samples have the shape of ours. Its parts are plain trees."""
        self._life, self._ready, self._model_id = state.life, state.ready, state.model
        self._fits, self._last_fit_failed = state.fits, state.last_fit_failed
        prefix = f"{state.life}/history/"
        blocks = {name.removeprefix(prefix): part for name, part in parts.items() if name.startswith(prefix)}
        self.pipeline = Pipeline.restored(self.settings, state.pipeline)
        self.history, self.schedule = History(state.history, blocks), Schedule(state.schedule)
        self.scoring = Scoring(self.name, self.settings, self.groups, state.scoring)
        self._unscored = deque(state.unscored)
        if state.model:
            self.scoring.use(codec.typed(parts[f"model/{state.model}"], Model))
        if self.learns and (saved := parts.get(f"{state.life}/job/{state.fits}")):
            pending = codec.typed(saved, PendingFit)
            self._start(pending.job, {name: blocks[name] for name in pending.blocks})

    @property
    def _schema(self) -> Schema:
        assert self.pipeline.schema
        return self.pipeline.schema

    @property
    def _online(self) -> bool:
        return bool(self.scoring.model and self.scoring.model.detector.online)

    def _chunks_in_batch(self, chunk: Chunk, batch: Batch, outcome: Outcome) -> int:
        """Counts the full chunks like this one that fit a batch.

        Only windows, sessions and plain rows gain enough for the memory. An anomalous row or a bad line takes that of
        ten others.
        """
        rows = batch.records + 10 * len(outcome.rejected)
        if self.pipeline.plan:
            room = _GATHERED_LINES
        elif batch.samples and not (self.learns or self._online or self.settings.key):
            room = _GATHERED_CELLS // batch.samples[0].width
            rows += 10 * int(outcome.verdicts["anomaly"].sum())
        else:
            return 1
        return min(max(room * len(chunk.data) // (max(rows, 1) * limits.CHUNK_BYTES), 1), _GATHERED_CHUNKS)

    def _warm_up(self) -> tuple[float, str, float | None]:
        if sampler := self.pipeline.sampler:
            schedule = self.schedule
            seconds = schedule.warmup_seconds(None if schedule.state.seen > 1 else sampler.likely_width)
            return schedule.warmup_ratio, schedule.warmup_left if schedule.state.mark else "its first sample", seconds
        # An input that stays empty is learnt to be quiet.
        whole = WARM_SERIES.least * QUIET_WIDTH
        return min(self.pipeline.quiet / whole, 1), "its first line", max(whole - self.pipeline.quiet, 0)

    def _scored(
        self, batch: Batch, now: float | None, then: Callable[[], list[Incident]] = list, wait: bool = False
    ) -> Outcome:
        self._unscored.extend(batch.samples)
        if len(self._unscored) > 1:
            self._unscored = deque([pl.concat(self._unscored, how="diagonal")])
        runs: list[tuple[Scored, float]] = []
        while self._keep_schedule(wait and bool(self._unscored)) and self._unscored:
            samples = self._unscored.popleft()
            self._begin(samples)
            count = self.schedule.take(samples) if self.learns else samples.height
            if count < samples.height:
                self._unscored.appendleft(samples.slice(count))
            if count:
                threshold = self.model.detector.score_threshold if self.model else 0.0
                runs.append((self._take(samples.head(count), now), threshold))
        return Outcome(
            batch.records,
            batch.rejected,
            joined([run.verdicts for run, _ in runs], NO_VERDICTS),
            (*(incident for run, _ in runs for incident in run.incidents), *then()),
            tuple((run.samples, threshold) for run, threshold in runs),
            tuple(run.scores.series for run, _ in runs if run.scores and run.scores.series),
        )

    def _begin(self, samples: Samples) -> None:
        """The first sample tells whether there is a detector that can learn from it at once."""
        if self.schedule.state.mark or not self.learns:
            return
        detector, keyed = online_detector(self.settings, samples.head(1)), bool(self.settings.key or self._schema.key)
        self.schedule.begin(timed=is_timed(samples.head(1)), online=detector is not None, keyed=keyed)
        if detector:
            self.scoring.use(
                Model(settings=portable(self.settings), schema=self._schema, plan=self.pipeline.plan, detector=detector)
            )

    def _take(self, samples: Samples, now: float | None) -> Scored:
        scored = (self.scoring.score if self._ready else self.scoring.learn)(samples, self._schema, now)
        if self.learns and not self._learns_as_it_goes:
            self.history.add(scored.samples)
        elif self.history:
            self.history = History()
        return scored

    @property
    def _learns_as_it_goes(self) -> bool:
        """While time stands still there is nothing to forecast, so the samples may yet turn out to be rows."""
        return self._online and (self._ready or self.schedule.state.clock.seconds > 0)

    def _keep_schedule(self, wait: bool) -> bool:
        """Starts a fit or swaps the model, where one is due. False if the next sample must wait."""
        if self.learns and self.schedule.fit_due:
            self._fits += 1
            job = Job(
                settings=portable(self.settings),
                schema=self._schema,
                plan=self.pipeline.plan,
                history=self.history.tail,
                ordinary=copy.copy(ordinary_samples(self.scoring.state)) if self._learns_as_it_goes else None,
                feedback=self.scoring.feedback,
            )
            self._start(job, dict(self.history.blocks))
            self.schedule.fit_started(first=not self._ready)
        if self._fitting and self.schedule.swap_due:
            if self.waiting and not wait:
                return False
            self._swap(self._fitting.fit)
        return True

    def _start(self, job: Job, blocks: dict[str, bytes]) -> None:
        self.close()
        # With no history and no labels, a fit takes less time than starting a process for it.
        fitter = FitWhenNeeded if job.ordinary and not job.feedback.anomalous else self._fitter
        self._fitting = _Fitting(fitter(replace(job, earlier=list(blocks.values()))), blocks, job)

    def _swap(self, fit: Fit) -> None:
        self._fitting, old = None, self.model
        try:
            model = fit.result()
        except Failure as error:
            self._fit_failures += 1
            self._last_fit_failed = True
            meanwhile = "the last model goes on" if old else "the warm-up goes on"
            log.warning("%s: a fit failed, and %s: %s", self.name, meanwhile, error)
        else:
            model = replace(
                model, summary=model.summary | {"samples": model.summary["samples"] or self.schedule.state.seen}
            )
            if old is None:
                log.info("%s: warmed up on %s samples, and now scoring", self.name, f"{model.summary['samples']:,}")
                self.scoring.use(model, rewind=True)
            elif model.summary.get("svm") and not old.summary.get("svm"):
                log.info("%s: the labelled incidents have trained an SVM: %s", self.name, model.summary["svm"])
            self.scoring.use(replace(model, learnt=None))
            self._ready, self._model_id, self._last_fit_failed = True, None, False
        self.schedule.fit_ended(worked=not self._last_fit_failed, online=self._online)
