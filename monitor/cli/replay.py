"""A stream, driven to the end of its input, for `score` and `report`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from monitor.cli.reading import chunks
from monitor.cli.setup import Chosen
from monitor.core.errors import Failure
from monitor.core.masking import Redactor
from monitor.core.outcome import Outcome
from monitor.core.records import DROPPED_ON_PURPOSE
from monitor.engine.stream import Stream
from monitor.outputs.rejections import Rejections
from monitor.sources.scheduling import gathered
from monitor.state.model_file import Job, Model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitWhenNeeded:
    """In this process, and only if the input lasts until the model would take effect."""

    job: Job

    def done(self) -> bool:
        return True

    def cancel(self) -> bool:
        return True

    def result(self) -> Model:
        from monitor.engine.training import train

        return train(self.job)


def open_stream(chosen: Chosen) -> Stream:
    return Stream(chosen.name, chosen.settings, FitWhenNeeded, chosen.model)


def replay(stream: Stream) -> Iterator[Outcome]:
    """What `run` would have made of the stream's input."""
    settings = stream.settings
    rejections = Rejections(Redactor(settings.redact))
    if stream.learns and settings.history:
        for batch in stream.load_history(
            lambda past: chunks(settings.history, settings, lambda: past.reached, "Reading history")
        ):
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
    read = chunks(stream.settings.input, stream.settings, lambda: stream.pipeline.reached, "Scoring")
    while some := gathered(read, stream.batch_chunks):
        yield from map(stream.feed, some)
    yield stream.finish()
