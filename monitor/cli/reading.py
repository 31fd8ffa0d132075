"""Reading input to its end, for the commands that do not follow it."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from monitor.bundle import Job, Model
from monitor.cli.setup import Chosen
from monitor.data import DROPPED_ON_PURPOSE, Chunk, Outcome, Samples
from monitor.errors import Failure
from monitor.outputs.rejections import Rejections
from monitor.pipeline import Pipeline
from monitor.redact import Redactor
from monitor.sources.once import read_once
from monitor.stream import Stream, batches

log = logging.getLogger(__name__)


@contextmanager
def progress(doing: str, show: bool = True) -> Iterator[Callable[[int, int | None], None]]:
    """A bar on a terminal, which goes away afterwards. It pulses until it is told a total."""
    if not (show and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def chunks(specs: Sequence[str], pipeline: Pipeline, doing: str = "Reading") -> Iterator[Chunk]:
    with progress(doing) as advance:
        yield from read_once(specs, pipeline.settings, lambda: pipeline.reached, advance)


class Reading:
    """The samples of some input, unscored, a batch at a time. Afterwards it knows what was read and rejected."""

    def __init__(self, specs: Sequence[str], pipeline: Pipeline) -> None:
        self.specs, self.pipeline = specs, pipeline
        self.records = 0
        self._rejections = Rejections(Redactor(pipeline.settings.redact))

    @property
    def rejected(self) -> Counter[str]:
        return self._rejections.counts

    def __iter__(self) -> Iterator[Samples]:
        for batch in batches(self.pipeline, chunks(self.specs, self.pipeline)):
            self.records += batch.records
            self._rejections.add(batch.rejected)
            yield from batch.samples
        self._rejections.sum_up()


@dataclass(frozen=True)
class _FitWhenNeeded:
    """In this process, and only if the input lasts until the model would take effect."""

    job: Job

    def done(self) -> bool:
        return True

    def cancel(self) -> bool:
        return True

    def result(self) -> Model:
        from monitor.training import train

        return train(self.job)


def open_stream(chosen: Chosen) -> Stream:
    return Stream(chosen.name, chosen.settings, _FitWhenNeeded, chosen.model)


def replay(stream: Stream) -> Iterator[Outcome]:
    """What `run` would have made of the stream's input."""
    settings = stream.settings
    rejections = Rejections(Redactor(settings.redact))
    if stream.learns and settings.history:
        for batch in stream.study(lambda past: chunks(settings.history, past, "Reading history")):
            rejections.add(batch.rejected)
    records = samples = 0
    for outcome in _outcomes(stream):
        records += outcome.records
        samples += outcome.verdicts.height
        rejections.add(outcome.rejected)
        yield outcome
    rejections.sum_up()
    if records and not samples and rejections.counts.keys() - set(DROPPED_ON_PURPOSE):
        raise Failure(
            f"None of the {records:,} records could be used. `anomaly-monitor inspect` shows how they are read."
        )
    if stream.model is None:
        log.warning(
            "Nothing was scored: the input ended after %s samples, %d%% of the warm-up. Give more input, or a --model.",
            f"{samples:,}",
            100 * stream.health.warmup_ratio,
        )


def _outcomes(stream: Stream) -> Iterator[Outcome]:
    for chunk in chunks(stream.settings.input, stream.pipeline, "Scoring"):
        yield stream.feed(chunk, more=chunk.is_full)
    yield stream.finish()
