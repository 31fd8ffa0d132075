"""Notices that a series of measurements, or one of its keys, has stopped. Logs need none: they have empty windows."""

from collections.abc import Callable

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.core import codec
from monitor.core.arrays import Floats, State
from monitor.core.incident import Feedback, Incident
from monitor.core.time import Elapsed
from monitor.detectors.series.detector import SeriesDetector, quiet_spell
from monitor.engine.baselines.keys import EXPIRY, Groups, KeyTable
from monitor.incidents.episode import LONG_PAST
from monitor.incidents.evidence import Event
from monitor.incidents.silence import Silences, silence

_LEAST_PATIENCE = 90.0  # seconds; input may come in batches, such as once a minute
_MISSED = 10  # samples
_REGULAR = 30  # a key that has spoken less often is not missed


class _Memory(msgspec.Struct):
    silences: Silences = msgspec.field(default_factory=Silences)
    clock: Elapsed = msgspec.field(default_factory=Elapsed)  # a gap in the whole stream is no key's fault
    stream_silent: bool = False


class Rollcall:
    def __init__(self, stream: str, masked: Callable[[str], str]) -> None:
        self._stream, self._masked = stream, masked
        self._memory = _Memory()
        self._heard: float | None = None  # on the wall clock; it is not kept, for our downtime is not silence
        nothing = np.array(np.nan)
        self.table = KeyTable({"first": nothing, "last": nothing, "time": nothing, "count": np.array(0)})

    @property
    def open(self) -> list[Incident]:
        return [hush.incident for hush in self._memory.silences.open]

    def hear(self, time: float, now: float | None) -> list[Incident]:
        self._heard = now
        was_silent, self._memory.stream_silent = self._memory.stream_silent, False
        return self._memory.silences.end(None, time) if was_silent else []

    def tick(self, now: float, detector: SeriesDetector, spacing: float, feedback: Feedback) -> list[Incident]:
        memory = self._memory
        if self._heard is None or any(start <= now < until for start, until in feedback.pauses):
            self._heard = now
        news = memory.silences.give_up(now, {incident.id for incident in feedback.normal})
        if not memory.stream_silent and now - self._heard > _patience(detector, spacing):
            incident = silence(self._stream, None, self._heard, now, spacing=spacing, score=detector.score_threshold)
            news += (opened := memory.silences.begin(None, incident, feedback, 0))
            memory.stream_silent = bool(opened)
        return news

    def call(
        self,
        keys: pl.Series,
        times: Floats,
        now: float | None,
        detector: SeriesDetector,
        spacing: float,
        feedback: Feedback,
    ) -> list[Event]:
        """The keys that fell silent, or spoke again, while the others went on."""
        table, memory = self.table, self._memory
        began = memory.clock.seconds
        clock = memory.clock.advance(times, 2 * spacing)
        groups = Groups.of(table.slots(keys))
        ordered = clock[groups.order]
        table["first"][groups.slots] = np.fmin(table["first"][groups.slots], ordered[groups.first])
        # A gap ends at each sample of the batch, and one is still open for each key.
        slots = np.append(groups.slots[groups.owner], np.arange(len(table.keys)))
        ends = np.append(np.arange(len(clock))[groups.order], np.full(len(table.keys), len(clock)))
        last = np.append(groups.previous(ordered, table["last"]), table["last"])
        since = np.append(groups.previous(times[groups.order], table["time"]), table["time"])
        count = np.append(groups.total(np.ones(len(clock), np.int64), table["count"]) - 1, table["count"])
        own_spacing = (last - table["first"][slots]) / count.clip(min=1)
        patience = np.maximum(_patience(detector, spacing), _MISSED * own_spacing)
        due = np.where(count >= _REGULAR, last + patience, np.inf)
        missed_at = np.searchsorted(clock, due, side="right")
        missed = np.flatnonzero((missed_at < ends) & (due >= began))
        # In a file that holds one key after the other, time begins again with each.
        missed = missed[times[missed_at[missed]] > since[missed] + patience[missed] / 2]
        back = np.flatnonzero((missed_at <= ends) & (ends < len(clock)))

        events = []
        calls = [(missed_at[gap], True, slots[gap], gap) for gap in missed]
        for at, is_missed, slot, gap in sorted(calls + [(ends[gap], False, slots[gap], gap) for gap in back]):
            key, time = table.keys[int(slot)], float(times[at])
            if is_missed:
                score = detector.score_threshold
                incident = silence(self._stream, key, float(since[gap]), time, spacing=spacing, score=score)
                incident = replace(incident, key=self._masked(key), pages=now is None or now - time <= LONG_PAST)
                news = memory.silences.begin(key, incident, feedback, quiet_spell(spacing))
            else:
                news = memory.silences.end(key, time)
            events += [Event(int(at), incident) for incident in news]
        return events

    def expire(self, clock: float, time: float) -> list[Incident]:
        self.table.trim(clock)
        gone = {each.id for each in self.open if time - (each.start or time) > EXPIRY}
        return self._memory.silences.give_up(time, gone)

    def finish(self) -> list[Incident]:
        return self._memory.silences.give_up(self._memory.clock.last, {each.id for each in self.open})

    def snapshot(self) -> State:
        return {"memory": self._memory, "table": self.table.snapshot()}

    def restore(self, state: State) -> None:
        self._memory = codec.typed(state["memory"], _Memory)
        self.table.restore(state["table"])


def _patience(detector: SeriesDetector, spacing: float) -> float:
    return max(_LEAST_PATIENCE, _MISSED * spacing, 1.5 * detector.longest_gap)
