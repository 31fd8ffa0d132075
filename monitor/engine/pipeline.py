"""Input in, samples out: the reader of a stream's format, and then its sampler."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl

from monitor.config import Settings
from monitor.core.records import NONE_REJECTED, Chunk, Records, Rejected, Samples, Schema
from monitor.features.sampler import Sampler
from monitor.features.state import WindowPlan
from monitor.formats.reader import Reader
from monitor.state.schema import PipelineState

_WATCHING = 10.0  # seconds: between ticks that are further apart, we were not watching


def joined(frames: list[pl.DataFrame], nothing: pl.DataFrame) -> pl.DataFrame:
    """Returns the frames as one, or `nothing` if they have no row."""
    frames = [frame for frame in frames if frame.height]
    return nothing if not frames else frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal")


@dataclass(slots=True)
class Batch:
    """What some input came to."""

    records: int = 0
    rejections: list[Rejected] = field(default_factory=list)
    samples: list[Samples] = field(default_factory=list)

    def add(self, samples: Samples, rejected: Rejected) -> None:
        """Adds what the sampler gave."""
        self.rejections.append(rejected)
        if samples.height:
            self.samples.append(samples)

    @property
    def rejected(self) -> Rejected:
        """All the records that could not be used."""
        return joined(self.rejections, NONE_REJECTED)


class Pipeline:
    """Given a schema and a plan, it makes samples as they were made before. Otherwise the first records decide."""

    def __init__(self, settings: Settings, schema: Schema | None = None, plan: WindowPlan | None = None) -> None:
        self.settings = settings
        self.reader = Reader(settings, schema)
        self.sampler = Sampler(settings, schema, plan) if schema else None
        self.quiet = 0.0  # seconds for which the input was watched before its first line
        self._ticked: float | None = None

    @property
    def schema(self) -> Schema | None:
        """What the records hold, once that is known."""
        return self.reader.schema

    @property
    def plan(self) -> WindowPlan | None:
        """How records are gathered into samples, if they are."""
        return self.sampler.window_plan if self.sampler else None

    @property
    def reached(self) -> Mapping[str, float] | None:
        """The event time that each origin has come to, where samples wait for all origins."""
        return self.sampler.reached if self.sampler else None

    @property
    def pending(self) -> int:
        """How many records are in no sample yet."""
        return self.reader.pending + (self.sampler.pending if self.sampler else 0)

    def feed(self, data: Chunk | Records) -> Batch:
        """Takes in some input."""
        if isinstance(data, Records):
            return self._sampled(self.reader.parse(data) if data.schema else [], None)
        batch = self._sampled(self.reader.parse(data), data.arrived)
        if data.last and self.sampler:
            self.sampler.ended(data.origin)
        return batch

    def tick(self, now: float) -> Batch:
        """Lets time pass, when there is nothing left to read."""
        if not self.sampler and not self.reader.pending and self._ticked and 0 < now - self._ticked <= _WATCHING:
            self.quiet += now - self._ticked
        self._ticked = now
        batch = self._sampled(self.reader.flush(now), now)
        if self.sampler:
            batch.add(*self.sampler.tick(now, self.reader.holding))
        return batch

    def finish(self) -> Batch:
        """Closes all that is open."""
        batch = self._sampled(self.reader.flush(None), None)
        if self.sampler:
            batch.add(*self.sampler.finish())
        return batch

    def _sampled(self, parsed: list[Records], now: float | None) -> Batch:
        batch = Batch()
        if self.sampler is None and self.schema:
            self.sampler = Sampler(self.settings, self.schema, quiet=self.quiet)
        for records in parsed:
            batch.records += records.frame.height + records.rejected.height
            batch.rejections.append(records.rejected)
            if self.sampler:
                batch.add(*self.sampler.extract(records, now))
        return batch

    def snapshot(self) -> PipelineState:
        """Returns the state as it stands."""
        return PipelineState(
            self.schema, self.reader.snapshot(), self.sampler.snapshot() if self.sampler else None, self.quiet
        )

    @classmethod
    def restored(cls, settings: Settings, state: PipelineState) -> "Pipeline":
        """Returns a pipeline that goes on from a snapshot."""
        pipeline = cls(settings, state.schema)
        pipeline.quiet = state.quiet
        pipeline.reader.restore(state.reader)
        if pipeline.sampler and state.sampler:
            pipeline.sampler.restore(state.sampler)
        return pipeline


def batches(pipeline: Pipeline, input: Iterable[Chunk | Records]) -> Iterator[Batch]:
    """Yields a batch for each piece of the input, and a last one for its end."""
    yield from map(pipeline.feed, input)
    yield pipeline.finish()
