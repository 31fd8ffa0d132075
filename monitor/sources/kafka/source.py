"""A Kafka topic as a source."""

from monitor.sources.once import read_once as read

__all__ = ["read"]
