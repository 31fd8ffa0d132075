"""Renders the meters for Prometheus."""

import itertools
import math
import platform
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric

from monitor import __version__
from monitor.config import Config
from monitor.core.health import Vitals
from monitor.core.incident import Incident, Reading
from monitor.outputs.labels import AlertLabels, Labels, names_keys, places, readings, stream_labels
from monitor.outputs.meter import BUCKETS, Meter

PREFIX = "anomaly_monitor_"
PLACES = 5  # of one incident
READINGS = 200  # of one stream

_COUNTERS: dict[str, tuple[str, Callable[[Meter], float]]] = {
    "records": ("Records read, rejected ones included.", lambda meter: meter.records),
    "samples": ("Samples scored.", lambda meter: meter.samples),
    "anomalies": ("Samples flagged.", lambda meter: meter.anomalies),
    "incidents": ("Incidents opened.", lambda meter: meter.incidents),
    "late_records": ("Records counted outside their own window.", lambda meter: meter.health.late),
    "input_gaps": ("Times that input was lost before it could be read.", lambda meter: meter.health.gaps),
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
    "clock_skew_seconds": ("How far the host that is furthest off is from the rest.", lambda meter: meter.health.skew),
    "series": ("How many series are being watched.", lambda meter: meter.health.series),
    "paused": ("1 during a pause for maintenance.", lambda meter: meter.health.paused_until > time.time()),
}
_BAND = {
    "value": "The latest value of a series of an open incident.",
    "expected": "What was expected of that series.",
    "low": "The bottom of the band that it is expected to stay in.",
    "high": "The top of that band.",
}


class Exporter:
    """A collector that reads the meters anew at each scrape."""

    def __init__(self, meters: Callable[[], Sequence[Meter]], vitals: Vitals, config: Callable[[], Config]) -> None:
        self._meters, self._vitals, self._config = meters, vitals, config
        self._labels, self._lock = AlertLabels(), threading.Lock()
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def scrape(self) -> bytes:
        """Returns all metrics in Prometheus' text format."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """Gives each family of metrics, as prometheus_client asks of a collector."""
        config = self._config()
        streams = [(meter, stream_labels(meter.stream, config)) for meter in self._meters()]
        for kind, suffix, table in (("counter", "_total", _COUNTERS), ("gauge", "", _GAUGES)):
            for name, (text, read) in table.items():
                yield _family(name, text, kind, [(suffix, labels, read(meter)) for meter, labels in streams])
        yield _rejected(streams)
        yield _histogram(streams)
        with self._lock:
            paging = [incident for meter, _ in streams for incident in meter.paging(time.time())]
            alerts = self._labels.update(paging, config)
        yield from _incidents(streams, alerts, config)
        yield from _bands(paging, config)
        yield from _daemon(self._vitals, config)


_Streams = Sequence[tuple[Meter, Labels]]
_Sample = tuple[str, Labels, float]  # what follows the family's name, the labels and the value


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


def _incidents(streams: _Streams, alerts: Sequence[tuple[Incident, Labels]], config: Config) -> Iterator[Metric]:
    still_open = {incident.id for meter, _ in streams for incident in meter.health.open_incidents}
    blank = dict.fromkeys(("id", "key", "feature", "severity", "group", "follows", "url"), "")
    states: list[_Sample] = [("", {**labels, **blank}, 0) for _, labels in streams]
    keys: list[_Sample] = []
    where: list[_Sample] = []
    for incident, labels in alerts:
        named, stream = {**labels, "url": (config.external_url or "").rstrip("/")}, incident.stream
        states.append(("", named, incident.outcome is None and incident.id in still_open))
        keys.append(("", named, incident.keys if names_keys(stream, config) else 1))
        for place, more in itertools.islice(places(incident, config), PLACES):
            share = math.nan if place.share is None else place.share
            where.append(("", {**stream_labels(stream, config), **more}, share))
    yield _family("incident_open", "1 while an incident is open, then 0 for two minutes.", "gauge", states)
    yield _family("incident_keys", "How many keys an incident stands for.", "gauge", keys)
    yield _family("incident_where", "The share of an incident's change that one place explains.", "gauge", where)


def _bands(incidents: Sequence[Incident], config: Config) -> Iterator[Metric]:
    shown: dict[object, tuple[Reading, Labels]] = {}  # by their labels, which masking may have made the same
    for _, of_stream in itertools.groupby(incidents, lambda incident: incident.stream):
        found = (each for incident in of_stream if incident.outcome is None for each in readings(incident, config))
        shown |= {frozenset(labels.items()): (reading, labels) for reading, labels in itertools.islice(found, READINGS)}
    for name, text in _BAND.items():
        samples = [("", labels, getattr(reading, name)) for reading, labels in shown.values()]
        yield _family(f"incident_{name}", text, "gauge", [sample for sample in samples if sample[2] is not None])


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
