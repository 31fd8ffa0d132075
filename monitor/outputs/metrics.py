"""Counts what each stream does, a batch at a time, and renders it for Prometheus."""

import math
import platform
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric

from monitor import __version__, limits
from monitor.config import Config
from monitor.data import DROPPED_ON_PURPOSE, Floats, Health, Incident, Outcome, Verdicts, Vitals
from monitor.outputs.labels import incident_labels, names_keys, stream_labels

PREFIX = "anomaly_monitor_"
BUCKETS = (0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 20.0, 50.0, 100.0)
LINGER = 120.0
"""Seconds for which a closed incident stays in the scrape, at 0: one that fell between two scrapes still alerts."""

# rate() cannot see the jump with which a series is born, so each reason starts at 0.
_REJECTIONS = (
    *DROPPED_ON_PURPOSE,
    *("malformed", "too_long", "not_a_number", "no_values", "bad_time"),
    *("late", "time_ahead", "no_time", "no_session", "too_many_keys", "too_many_sessions"),
)
_PEAK_SECONDS = 10
_PEAKS = 360
_LATELY = 300.0


class Meter:
    """One stream's counts. Only the loop writes them, and readers take copies, each in one atomic step."""

    def __init__(self, stream: str) -> None:
        self.stream = stream
        self.health = Health()
        self.records = self.samples = self.anomalies = self.incidents = 0
        self.rejected = dict.fromkeys(_REJECTIONS, 0)
        self.last_record = 0.0
        self.scores = _Scores()
        self._lately = (0.0, 0.0)
        self._last_minute: deque[tuple[int, float]] = deque(maxlen=61)  # the highest score of each second
        self._peaks: dict[float, float] = {}
        self._closed: deque[tuple[float, Incident]] = deque(maxlen=limits.INCIDENT_SERIES)

    def add(self, outcome: Outcome, now: float) -> None:
        rejected = dict(outcome.rejected["reason"].value_counts().iter_rows()) if len(outcome.rejected) else {}
        if rejected:
            self.rejected = self.rejected | {why: self.rejected.get(why, 0) + n for why, n in rejected.items()}
        if outcome.verdicts["score"].count():
            self._add_scores(outcome.verdicts, now)
        for incident in outcome.incidents:
            if incident.outcome is None:
                self.incidents += 1
            elif incident.pages:
                self._closed.append((now, incident))
        if outcome.records:
            on_purpose = sum(rejected.get(why, 0) for why in DROPPED_ON_PURPOSE)
            kept = math.exp(min(self.last_record - now, 0) / _LATELY)
            unusable, wanted = self._lately
            self._lately = (
                unusable * kept + len(outcome.rejected) - on_purpose,
                wanted * kept + outcome.records - on_purpose,
            )
            self.last_record = now
            self.records += outcome.records

    @property
    def rejected_share(self) -> float:
        """Of the last few minutes' records, leaving out those dropped on purpose."""
        unusable, wanted = self._lately
        return unusable / wanted if wanted > 0 else 0.0

    def recent(self) -> list[tuple[float, float]]:
        """The start and the highest score of the latest ten-second spans, by the samples' own times."""
        return sorted(self._peaks.items())

    def highest(self, now: float) -> float:
        """Of the last minute, by the wall clock."""
        return max((score for second, score in self._last_minute.copy() if second > now - 61), default=0.0)

    def paging(self, now: float) -> list[Incident]:
        """The open incidents and those just closed. Past the cap the oldest open ones stay, so that none flaps."""
        closed = {incident.id: incident for moment, incident in self._closed.copy() if moment >= now - LINGER}
        still_open = [each for each in self.health.open_incidents if each.pages and each.id not in closed]
        still_open.sort(key=lambda incident: incident.start or 0.0)
        return [*still_open, *closed.values()][: limits.INCIDENT_SERIES]

    def _add_scores(self, verdicts: Verdicts, now: float) -> None:
        scores, times = verdicts["score"].to_numpy(), verdicts["time"].to_numpy()
        scored = ~np.isnan(scores)
        scores, spans = scores[scored], np.where(np.isnan(times), now, times)[scored]
        spans = np.floor(spans / _PEAK_SECONDS) * _PEAK_SECONDS
        firsts = np.flatnonzero(np.diff(spans, prepend=-np.inf))
        peaks = self._peaks.copy()
        highest = np.maximum.reduceat(scores, firsts)
        for span, score in zip(spans[firsts][-_PEAKS:].tolist(), highest[-_PEAKS:].tolist(), strict=True):
            peaks[span] = max(score, peaks.get(span, score))
        self._peaks = dict(list(peaks.items())[-_PEAKS:]) if len(peaks) > _PEAKS else peaks

        second, score = int(now), float(highest.max())
        if self._last_minute and self._last_minute[-1][0] == second:
            self._last_minute[-1] = (second, max(score, self._last_minute[-1][1]))
        else:
            self._last_minute.append((second, score))
        self.scores = self.scores.plus(scores)
        self.anomalies += int(verdicts["anomaly"].sum())
        self.samples += len(scores)


@dataclass(frozen=True, slots=True)
class _Scores:
    """A histogram that is replaced whole, so that a scrape never sees half a batch."""

    at_most: tuple[int, ...] = (0,) * len(BUCKETS)
    count: int = 0
    total: float = 0.0

    def plus(self, scores: Floats) -> "_Scores":
        at_most = np.array([np.count_nonzero(scores <= bound) for bound in BUCKETS])  # a search takes longer
        summed = tuple((at_most + self.at_most).tolist())
        return _Scores(summed, self.count + len(scores), self.total + float(scores.sum()))


_COUNTERS: dict[str, tuple[str, Callable[[Meter], float]]] = {
    "records": ("Records read, rejected ones included.", lambda meter: meter.records),
    "samples": ("Samples scored.", lambda meter: meter.samples),
    "anomalies": ("Samples flagged.", lambda meter: meter.anomalies),
    "incidents": ("Incidents opened.", lambda meter: meter.incidents),
    "fit_failures": ("Fits that failed.", lambda meter: meter.health.fit_failures),
}
_GAUGES: dict[str, tuple[str, Callable[[Meter], float]]] = {
    "score_max": ("The highest score of the last minute.", lambda meter: meter.highest(time.time())),
    "score_threshold": ("The score past which a sample is flagged.", lambda meter: meter.health.score_threshold),
    "model_ready": ("0 while the stream warms up.", lambda meter: meter.health.model_ready),
    "warmup_ratio": ("How far the warm-up has got, from 0 to 1.", lambda meter: meter.health.warmup_ratio),
    "last_fit_ok": ("0 if the last fit failed.", lambda meter: not meter.health.last_fit_failed),
    "last_record_timestamp_seconds": ("When a record last arrived, or 0.", lambda meter: meter.last_record),
    "lag_bytes": ("What is still unread in files and pipes.", lambda meter: meter.health.lag_bytes),
    "lag_records": ("What is still unread in Kafka.", lambda meter: meter.health.lag_records),
    "pending_records": ("Records read that are in no sample yet.", lambda meter: meter.health.pending),
    "unreadable_inputs": ("Inputs that cannot be read.", lambda meter: meter.health.unreadable_inputs),
    "paused": ("1 during a pause for maintenance.", lambda meter: meter.health.paused_until > time.time()),
}


class Exporter:
    def __init__(self, meters: Callable[[], Sequence[Meter]], vitals: Vitals, config: Callable[[], Config]) -> None:
        self._meters, self._vitals, self._config = meters, vitals, config
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def scrape(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        config = self._config()
        streams = [(meter, stream_labels(meter.stream, config)) for meter in self._meters()]
        for kind, suffix, table in (("counter", "_total", _COUNTERS), ("gauge", "", _GAUGES)):
            for name, (text, read) in table.items():
                yield _family(name, text, kind, [(suffix, labels, read(meter)) for meter, labels in streams])
        yield _rejected(streams)
        yield _histogram(streams)
        yield from _incidents(streams, config)
        yield from _daemon(self._vitals, config)


_Streams = Sequence[tuple[Meter, dict[str, str]]]
_Sample = tuple[str, dict[str, str], float]  # what follows the family's name, the labels and the value


def _family(name: str, text: str, kind: str, samples: Sequence[_Sample]) -> Metric:
    family = Metric(PREFIX + name, text, kind)
    for suffix, labels, value in samples:
        family.add_sample(family.name + suffix, labels, value)
    return family


def _rejected(streams: _Streams) -> Metric:
    samples = [
        ("_total", {**labels, "reason": reason}, count)
        for meter, labels in streams
        for reason, count in sorted(meter.rejected.items())
    ]
    return _family("rejected", "Records that could not be used, or were dropped on purpose.", "counter", samples)


def _histogram(streams: _Streams) -> Metric:
    samples: list[_Sample] = []
    for meter, labels in streams:
        scores = meter.scores
        buckets = zip((*map(str, BUCKETS), "+Inf"), (*scores.at_most, scores.count), strict=True)
        samples += [("_bucket", {**labels, "le": bound}, count) for bound, count in buckets]
        samples += [("_count", labels, scores.count), ("_sum", labels, scores.total)]
    return _family("score", "How rare each sample is in normal history, in powers of ten.", "histogram", samples)


def _incidents(streams: _Streams, config: Config) -> Iterator[Metric]:
    states: list[_Sample] = []
    keys: list[_Sample] = []
    for meter, labels in streams:
        states.append(("", {**labels, "id": "", "key": "", "feature": "", "url": ""}, 0))
        for incident in meter.paging(time.time()):
            named = {**incident_labels(incident, config), "url": (config.external_url or "").rstrip("/")}
            states.append(("", named, incident.outcome is None))
            keys.append(("", named, incident.keys if names_keys(meter.stream, config) else 1))
    yield _family("incident_open", "1 while an incident is open, then 0 for two minutes.", "gauge", states)
    yield _family("incident_keys", "How many keys an incident stands for.", "gauge", keys)


def _daemon(vitals: Vitals, config: Config) -> Iterator[Metric]:
    build = {"version": __version__, "python": platform.python_version()}
    yield _family("build_info", "The versions that are running.", "gauge", [("", build, 1)])
    gauges = [
        ("heartbeat_timestamp_seconds", "When the main loop last went round.", vitals.heartbeat),
        ("config_ok", "0 if the last reload failed, so that the old configuration is running.", vitals.config_ok),
        ("state_ok", "0 if the last checkpoint could not be written.", vitals.state_ok),
        ("output_ok", "0 while stdout is not taking what is printed.", vitals.output_ok),
    ]
    if config.alertmanager:  # the incident rule stands down where it finds this gauge
        gauges.append(("alertmanager_ok", "0 if the last post to Alertmanager failed.", vitals.alertmanager_ok))
    for name, text, value in gauges:
        yield _family(name, text, "gauge", [("", {}, value)])
