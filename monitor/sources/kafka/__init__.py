"""Kafka, through confluent-kafka. It is an extra, so this package is imported only for a kafka:// input."""

from importlib.util import find_spec

from monitor.core.errors import Misuse

if not find_spec("confluent_kafka"):
    raise Misuse("A kafka:// input needs confluent-kafka, which is missing. Install anomaly-monitor[kafka].")
