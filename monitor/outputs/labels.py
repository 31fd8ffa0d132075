"""Chooses the incidents that become alerts, and the labels that name them to Prometheus and Alertmanager alike.

A changed label is a new alert, so an incident's labels are fixed when it is first seen, and what may change, such as
`where`, is never among them. An incident that joins a group gets the label `follows`, with the id of the one that
speaks for it, unless it is the first critical one there. The shipped Alertmanager configuration inhibits those, so that
one event is one notification.
"""

import re
from collections.abc import Iterable, Iterator

from monitor.config import Config, Settings
from monitor.config.addresses import is_url
from monitor.core import limits
from monitor.core.incident import Incident, Place, Reading
from monitor.core.masking import printable

Labels = dict[str, str]

_SERIES = re.compile(r"([a-zA-Z_:][\w:]*)(?:\{(.*)\})?", re.ASCII | re.DOTALL)
_PAIR = re.compile(r'([a-zA-Z_]\w*)="((?:[^"\\]|\\.)*)"', re.ASCII)
_ESCAPE = re.compile(r"\\(.)")
_NAME = re.compile(r"[a-zA-Z]\w*", re.ASCII)


def most_urgent(incidents: Iterable[Incident], most: int) -> list[Incident]:
    """Keeps so many of the incidents that page: open before closed, critical before the rest, and then the newest."""

    def urgency(incident: Incident) -> tuple[bool, bool, float]:
        return incident.outcome is None, incident.severity == "critical", incident.start or 0.0

    return sorted((incident for incident in incidents if incident.pages), key=urgency, reverse=True)[:most]


class AlertLabels:
    """Remembers the labels of the incidents that are alerts now."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Incident, Labels]] = {}

    def update(self, incidents: Iterable[Incident], config: Config) -> list[tuple[Incident, Labels]]:
        """Labels all the current incidents, and adds those that have gone but that a current one follows."""
        current = {incident.id: incident for incident in incidents}
        followed = {labels["follows"] for id, (_, labels) in self._known.items() if id in current}
        known = {
            id: (current.get(id, incident), labels)
            for id, (incident, labels) in self._known.items()
            if id in current or id in followed
        }
        leaders = {(each["group"], each["severity"]): id for id, (_, each) in known.items() if not each["follows"]}
        # The order decides who speaks for a group, and is the same after a restart.
        new = (incident for id, incident in current.items() if id not in known)
        for incident in sorted(new, key=lambda each: (each.severity == "critical", each.id != each.group, *_age(each))):
            group = incident.group
            follows = leaders.get((group, incident.severity)) or leaders.get((group, "critical"), "")
            known[incident.id] = incident, {**_incident_labels(incident, config), "follows": follows}
            if not follows:
                leaders[group, incident.severity] = incident.id
        self._known = known
        return list(known.values())


def _age(incident: Incident) -> tuple[float, str]:
    return incident.start or 0.0, incident.id


def stream_labels(stream: str, config: Config) -> Labels:
    """Names a stream. Workers that share a Kafka topic also name their group, so that rules can take them as one."""
    settings = config.streams.get(stream, Settings())
    shared = any(spec.startswith("kafka://") for spec in settings.input)
    return {"stream": stream, "consumer_group": settings.kafka.group} if shared else {"stream": stream}


def names_keys(stream: str, config: Config) -> bool:
    """Tells whether a stream's keys may be labels. A session's id may be a secret, also just after a reload."""
    return stream in config.streams and config.streams[stream].session is None


def _incident_labels(incident: Incident, config: Config) -> Labels:
    key = incident.key if names_keys(incident.stream, config) else None
    return {
        **stream_labels(incident.stream, config),
        "id": incident.id,
        "key": _label(key or ""),
        "feature": _label(incident.feature),
        "severity": incident.severity,
        "group": incident.group,
    }


def places(incident: Incident, config: Config) -> Iterator[tuple[Place, Labels]]:
    """Labels each place of an incident, with its rank from 1."""
    settings = config.streams.get(incident.stream)
    shown = [place for place in incident.where if settings and place.field != settings.session]
    for rank, place in enumerate(shown, 1):
        yield place, {"id": incident.id, "rank": str(rank), "field": _label(place.field), "value": _label(place.value)}


def readings(incident: Incident, config: Config) -> Iterator[tuple[Reading, Labels]]:
    """Labels each of an incident's series. One from Prometheus gets the labels that it has there."""
    if not names_keys(incident.stream, config):
        return
    settings = config.streams[incident.stream]
    ours = {**stream_labels(incident.stream, config), "incident": incident.id}
    fields = {place.value: place.field for place in incident.where}
    for reading in incident.readings:
        if any(map(is_url, settings.input)) and (series := _SERIES.fullmatch(reading.feature)):
            original = {name: _ESCAPE.sub(_unescaped, value) for name, value in _PAIR.findall(series[2] or "")}
            if reading.key is not None:
                original[settings.key or fields.get(reading.key, "instance")] = reading.key
            labels = {**ours, "metric": series[1]}
            for name, value in original.items():
                if _NAME.fullmatch(name):
                    labels[f"exported_{name}" if name in labels else name] = _label(value)
            yield reading, labels
        elif reading.feature == incident.feature or " " not in reading.feature:  # any other name may quote a log
            yield reading, {**ours, "metric": _label(reading.feature), "key": _label(reading.key or "")}


def _unescaped(escape: re.Match[str]) -> str:
    return "\n" if escape[1] == "n" else escape[1]


def _label(text: str) -> str:
    return printable(text)[: limits.LABEL_CHARACTERS]
