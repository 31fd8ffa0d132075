"""Reads a Kafka topic as one worker of a consumer group, through confluent-kafka.

Each partition is a shard whose checkpoint, with its offset inside it, is kept in a compacted topic, as Kafka Streams
keeps a changelog. So the state follows a partition to its next owner. confluent-kafka is an extra, and this package
is imported only for a kafka:// input.
"""

from importlib.util import find_spec

from monitor.core.errors import Misuse

if not find_spec("confluent_kafka"):
    raise Misuse("A kafka:// input needs confluent-kafka, which is missing. Install anomaly-monitor[kafka].")
