"""Chunks in, samples out. It does no I/O and reads no clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from monitor.config import Settings
from monitor.core import codec
from monitor.core.arrays import State
from monitor.core.records import NONE_REJECTED, Chunk, Records, Rejected, Samples, Schema
from monitor.features.sampler import Sampler
from monitor.formats.reader import Reader


def joined(frames: list[pl.DataFrame], nothing: pl.DataFrame) -> pl.DataFrame:
    frames = [frame for frame in frames if frame.height]
    return nothing if not frames else frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal")


@dataclass(slots=True)
class Batch:
    records: int = 0
    rejections: list[Rejected] = field(default_factory=list)
    samples: list[Samples] = field(default_factory=list)

    def add(self, samples: Samples, rejected: Rejected) -> None:
        self.rejections.append(rejected)
        if samples.height:
            self.samples.append(samples)

    @property
    def rejected(self) -> Rejected:
        return joined(self.rejections, NONE_REJECTED)


class Pipeline:
    def __init__(self, settings: Settings, schema: Schema | None = None, plan: State | None = None) -> None:
        self.settings = settings
        self.reader = Reader(settings, schema)
        self.sampler = Sampler(settings, schema, plan) if schema else None

    @property
    def schema(self) -> Schema | None:
        return self.reader.schema

    @property
    def plan(self) -> State | None:
        return self.sampler.plan if self.sampler else None

    @property
    def reached(self) -> Mapping[str, float] | None:
        return self.sampler.reached if self.sampler else None

    @property
    def pending(self) -> int:
        return self.reader.pending + (self.sampler.pending if self.sampler else 0)

    def feed(self, chunk: Chunk) -> Batch:
        batch = self._sampled(self.reader.parse(chunk))
        if chunk.last and self.sampler:
            self.sampler.ended(chunk.origin)
        return batch

    def tick(self, now: float) -> Batch:
        """Time has passed with nothing left to read."""
        batch = self._sampled(self.reader.flush(now))
        if self.sampler:
            batch.add(*self.sampler.tick(now, self.reader.holding))
        return batch

    def finish(self) -> Batch:
        batch = self._sampled(self.reader.flush(None))
        if self.sampler:
            batch.add(*self.sampler.finish())
        return batch

    def _sampled(self, parsed: list[Records]) -> Batch:
        batch = Batch()
        if self.sampler is None and self.schema:
            self.sampler = Sampler(self.settings, self.schema)
        for records in parsed:
            batch.records += records.frame.height + records.rejected.height
            batch.rejections.append(records.rejected)
            if self.sampler:
                batch.add(*self.sampler.extract(records))
        return batch

    def snapshot(self) -> State:
        sampler = self.sampler.snapshot() if self.sampler else None
        return {"layout": self.schema, "plan": self.plan, "reader": self.reader.snapshot(), "sampler": sampler}

    @classmethod
    def restored(cls, settings: Settings, state: State) -> "Pipeline":
        pipeline = cls(settings, state["layout"] and codec.typed(state["layout"], Schema), state["plan"])
        pipeline.reader.restore(state["reader"])
        if pipeline.sampler and state["sampler"] is not None:
            pipeline.sampler.restore(state["sampler"])
        return pipeline
