"""What can be told of the streams' inputs without opening them."""

from collections.abc import Mapping

from monitor.config import Settings
from monitor.core.errors import Misuse
from monitor.sources.lines import Lines
from monitor.sources.names import KAFKA


def reads_kafka(settings: Settings) -> bool:
    return any(spec.startswith(KAFKA) for spec in settings.input)


def check_inputs(streams: Mapping[str, Settings]) -> None:
    """For the daemon."""
    readers: dict[tuple[object, ...], str] = {}
    for name, settings in streams.items():
        Lines.of(settings.encoding)
        if not reads_kafka(settings):
            continue
        from monitor.sources.kafka.clients import Clients

        if len(settings.input) > 1:
            raise Misuse(f"Stream {name} reads a Kafka topic and something else. Give each a stream of its own.")
        if settings.history:
            raise Misuse(f"Stream {name} reads Kafka, where each partition learns by itself. Leave out history.")
        Clients(settings.input[0], settings.kafka).check()
        if (other := readers.setdefault((settings.input, settings.kafka.brokers, settings.kafka.group), name)) != name:
            raise Misuse(f"Streams {other} and {name} would each get part of one topic. Give one another kafka.group.")
