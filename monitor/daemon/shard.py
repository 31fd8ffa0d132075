"""One shard of an input, with the stream that learns and scores it."""

import dataclasses
import resource
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from monitor.core.health import Health
from monitor.core.incident import Feedback, Incident
from monitor.core.outcome import Outcome
from monitor.engine.reloader import Reloader
from monitor.engine.stream import Stream
from monitor.sources.source import Demand, Payload, Shard

_PERIOD = 10.0
_SOON = 1.0
_LONGEST = 60.0
_COST_SHARE = 0.02  # of the time: a large state is saved less often
_DISK_BYTES_PER_SECOND, _LONGEST_FOR_DISK = 1e6, 900.0  # and less often still while no incident opens or closes


class Cadence:
    """Tells when the next checkpoint is due."""

    def __init__(self) -> None:
        self._last, self._period, self._cost = time.monotonic(), _SOON, 0.0

    def soon(self) -> None:
        """Brings it forward, since something has happened that a person may be about to look for."""
        self._period = _SOON

    @property
    def since(self) -> float:
        """The seconds since the last one."""
        return time.monotonic() - self._last

    @property
    def due(self) -> bool:
        return self.since >= max(self._period, min(self._cost / _COST_SHARE, _LONGEST))

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Measures what a checkpoint costs, and starts the wait for the next."""
        started, written = time.process_time(), _bytes_written()
        yield
        self._last, self._cost = time.monotonic(), time.process_time() - started
        self._period = min(max(_PERIOD, (_bytes_written() - written) / _DISK_BYTES_PER_SECOND), _LONGEST_FOR_DISK)


def _bytes_written() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_THREAD).ru_oublock


class ShardStream:
    """Runs the stream of one shard.

    A partition's number is added to the ids of its incidents, since two partitions can open the very same one.
    """

    def __init__(self, shard: Shard, reloader: Reloader, *, movable: bool, has_input: bool) -> None:
        self.shard, self.reloader = shard, reloader
        self.movable = movable  # its source keeps its checkpoints, and not the state directory
        self.has_input = has_input  # a partition that nobody writes to would be warming up for ever
        self.cadence = Cadence()
        self._suffix = "" if shard is None else f"-{shard}"

    @property
    def stream(self) -> Stream:
        return self.reloader.stream

    @property
    def demand(self) -> Demand:
        """What it is ready to take."""
        return Demand(lambda: self.stream.pipeline.reached, self.stream.batch_chunks)

    @property
    def due(self) -> bool:
        """Whether its source should be given a checkpoint now."""
        return self.movable and self.reloader.changed and self.cadence.due and not self.stream.waiting

    @property
    def health(self) -> Health:
        health = self.reloader.health
        return (
            dataclasses.replace(health, open_incidents=self._named(health.open_incidents)) if self._suffix else health
        )

    def feed(self, payload: Payload) -> Outcome:
        """Gives its stream some input."""
        self.has_input = True
        return self._noted(self.reloader.feed(payload))

    def step(self, action: Callable[[Stream], Outcome]) -> Outcome:
        """Has its stream do one of `tick`, `resume` and `finish`."""
        return self._noted(self.reloader.step(action))

    def forget(self, now: float) -> Outcome:
        """Starts its stream afresh."""
        return self._noted(self.reloader.forget(now))

    def set_feedback(self, feedback: Feedback) -> None:
        """Gives its stream the labels and pauses that hold."""

        def unnamed(incidents: list[Incident]) -> list[Incident]:
            return [replace(each, id=each.id.removesuffix(self._suffix)) for each in incidents]

        self.reloader.set_feedback(
            replace(feedback, normal=unnamed(feedback.normal), anomalous=unnamed(feedback.anomalous))
        )

    def _noted(self, outcome: Outcome) -> Outcome:
        if not outcome.incidents:
            return outcome
        self.cadence.soon()
        return dataclasses.replace(outcome, incidents=self._named(outcome.incidents))

    def _named(self, incidents: tuple[Incident, ...]) -> tuple[Incident, ...]:
        return tuple(replace(each, id=each.id + self._suffix) for each in incidents)


def combined(shards: Mapping[Shard, ShardStream], *, ready_if_unused: bool) -> Health:
    """Returns the health of a stream from that of its shards. Its warm-up is that of the slowest that has input."""
    if None in shards:
        return shards[None].health
    healths: Sequence[Health] = [shard.health for shard in shards.values()]
    used = [health for health, shard in zip(healths, shards.values(), strict=True) if shard.has_input]
    unused = Health(model_ready=ready_if_unused, warmup_ratio=float(ready_if_unused))
    return dataclasses.replace(
        min(used, key=lambda health: (health.model_ready, health.warmup_ratio), default=unused),
        score_threshold=max((health.score_threshold for health in healths), default=0.0),
        open_incidents=tuple(incident for health in healths for incident in health.open_incidents),
        pending=sum(health.pending for health in healths),
        problems=tuple(dict.fromkeys(problem for health in healths for problem in health.problems)),
        late=sum(health.late for health in healths),
        skew=max((health.skew for health in healths), key=abs, default=0.0),
        series=sum(health.series for health in healths),
        fit_failures=sum(health.fit_failures for health in healths),
        last_time=max((health.last_time for health in healths if health.last_time is not None), default=None),
        last_fit_failed=any(health.last_fit_failed for health in healths),
    )
