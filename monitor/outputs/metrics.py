"""Renders the meters for Prometheus."""

import platform
import time
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import Metric

from monitor import __version__
from monitor.config import Config
from monitor.core.health import Vitals
from monitor.outputs.labels import incident_labels, names_keys, stream_labels
from monitor.outputs.meter import BUCKETS, Meter

PREFIX = "anomaly_monitor_"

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
