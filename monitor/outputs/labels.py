"""What names a stream and an incident to Prometheus and to Alertmanager alike."""

from monitor.config import Config, Settings
from monitor.core import limits
from monitor.core.incident import Incident
from monitor.core.masking import printable


def stream_labels(stream: str, config: Config) -> dict[str, str]:
    """Workers that share a topic name their group, so that rules can take them as one."""
    settings = config.streams.get(stream, Settings())
    shared = any(spec.startswith("kafka://") for spec in settings.input)
    return {"stream": stream, "consumer_group": settings.kafka.group} if shared else {"stream": stream}


def names_keys(stream: str, config: Config) -> bool:
    """A session's id may be a secret, and a stream that a reload has just removed may have had sessions."""
    return stream in config.streams and config.streams[stream].session is None


def incident_labels(incident: Incident, config: Config) -> dict[str, str]:
    key = incident.key if names_keys(incident.stream, config) else None
    return {
        **stream_labels(incident.stream, config),
        "id": incident.id,
        "key": _label(key or ""),
        "feature": _label(incident.feature),
    }


def _label(text: str) -> str:
    return printable(text)[: limits.LABEL_CHARACTERS]
