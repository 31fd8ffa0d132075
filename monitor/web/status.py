"""Gathers what the pages may know of the daemon, and works out from it what is wrong now."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from monitor.config import Config
from monitor.core.health import Vitals
from monitor.core.incident import Incident
from monitor.core.time import HOUR, WEEK
from monitor.outputs.meter import Meter
from monitor.outputs.words import duration
from monitor.state.store import Store
from monitor.state.timeline import Timeline

STALLED_SECONDS = 60
_BLIND_SHARE = 0.5  # this and the limits on silence are those of the shipped alert rules


@dataclass(frozen=True, slots=True)
class StreamStatus:
    """How one stream stands."""

    meter: Meter
    incidents: list[Incident]  # the open ones
    problems: list[str]  # why it cannot do its job
    pauses: list[tuple[float, float]]  # under way, or planned
    paused_until: float | None
    last_record: float | None  # its own time, or else when it was read

    @property
    def states(self) -> list[str]:
        """All that is true of the stream, the gravest first."""
        holding = {
            "critical": any(incident.severity == "critical" for incident in self.incidents),
            "warning": bool(self.incidents) and all(incident.severity == "warning" for incident in self.incidents),
            "blind": bool(self.problems),
            "paused": self.paused_until is not None,
            "warming up": not self.meter.health.model_ready and not self.problems,
        }
        return [state for state, holds in holding.items() if holds] or ["watching"]

    @property
    def rank(self) -> int:
        """Its place in a list that puts trouble first."""
        return ["critical", "warning", "blind", "paused", "warming up", "watching"].index(self.states[0])


@dataclass(frozen=True, slots=True)
class Daemon:
    """All that the pages read. The loop changes it while they do."""

    config: Callable[[], Config]
    meters: Callable[[], Sequence[Meter]]
    vitals: Vitals
    store: Store
    recent: Store  # the latest incidents, also those that no checkpoint has stored yet
    timeline: Timeline
    started: float = field(default_factory=time.time)

    def stall(self) -> str | None:
        """Says so if the main loop stands still."""
        still = time.time() - max(self.vitals.heartbeat, self.started)
        return f"The main loop has not gone round for {duration(still)}." if still > STALLED_SECONDS else None

    def troubles(self) -> list[str]:
        """Lists what is wrong with the daemon as a whole."""
        checks = (
            (self.vitals.config_ok, "The last reload failed, so the old configuration is still running."),
            (self.vitals.state_ok, "The state could not be saved, so new incidents are not listed. Is the disk full?"),
            (self.vitals.output_ok, "Whatever reads the daemon's output has stopped taking it."),
            (self.vitals.alertmanager_ok, "Alertmanager did not take the last post, so incidents may not page."),
        )
        return [*filter(None, [self.stall()]), *(trouble for fine, trouble in checks if not fine)]

    def open_incidents(self) -> dict[str, Incident]:
        """Returns the open incidents by id, as they stand now. The stored ones are only as new as a checkpoint."""
        return {incident.id: incident for meter in self.meters() for incident in meter.health.open_incidents}

    def incident(self, id: str) -> Incident | None:
        """Returns the newest that is known of an incident."""
        if incident := self.open_incidents().get(id):
            return incident
        recent = self.recent.incident(id)
        return recent if recent and recent.outcome else self.store.incident(id) or recent

    def streams(self, now: float) -> list[StreamStatus]:
        """Returns how each stream stands, with trouble first."""
        labels = self.store.labels()
        streams = []
        for meter in self.meters():
            health, pauses = meter.health, self.store.pauses(meter.stream, now)
            ends = [until for start, until in pauses if start <= now]
            if health.paused_until > now:  # another Kafka worker may have been told
                ends.append(health.paused_until)
            # A record is no newer than when it was read, whatever its clock or the empty windows since then say.
            last = min(filter(None, (health.last_time, meter.last_record)), default=None)
            incidents = [incident for incident in health.open_incidents if labels.get(incident.id) != "normal"]
            problems = _problems(meter, now - (last or self.started))
            streams.append(StreamStatus(meter, incidents, problems, pauses, max(ends, default=None), last))
        return sorted(streams, key=lambda stream: stream.rank)


def _problems(meter: Meter, quiet_for: float) -> list[str]:
    health = meter.health
    unexplained = health.unreadable_inputs and not health.problems
    catching_up = health.lag_bytes or health.lag_records
    # A stream that watches series has learnt its usual pauses, and opens an incident for a longer one.
    longest_pause = WEEK if health.model_ready and health.series else HOUR
    signs = (
        (unexplained, f"{health.unreadable_inputs} of its inputs cannot be read. The daemon's log says why."),
        (meter.rejected_share > _BLIND_SHARE, f"{meter.rejected_share:.0%} of its latest records were rejected."),
        (quiet_for > longest_pause and not catching_up, f"It has no record from the last {duration(quiet_for)}."),
        (health.last_fit_failed and not health.model_ready, "Its first fit failed. The daemon's log says why."),
    )
    return [*health.problems, *(sign for present, sign in signs if present)]


def events(incidents: Iterable[Incident]) -> list[list[Incident]]:
    """Groups incidents by event. Critical events come first and then the latest, and each begins with its gravest."""
    groups: dict[str, list[Incident]] = {}
    for incident in sorted(incidents, key=lambda each: (each.severity != "critical", each.start or 0, -each.score)):
        groups.setdefault(incident.group, []).append(incident)
    return sorted(groups.values(), key=lambda group: (group[0].severity != "critical", -(group[0].start or 0)))


def summary(streams: Sequence[StreamStatus], troubles: Sequence[str]) -> str:
    """Says in a few words what is wrong now, for the first heading and the tab's title."""
    gravest = [group[0].severity for group in events(each for stream in streams for each in stream.incidents)]
    states = [state for stream in streams for state in stream.states]

    def counted(count: int, one: str, several: str) -> str:
        return f"{count} {one if count == 1 else several}" if count else ""

    wrong = [
        counted(gravest.count("critical"), "critical event", "critical events"),
        counted(gravest.count("warning"), "warning", "warnings"),
        counted(states.count("blind"), "blind stream", "blind streams"),
        counted(len(troubles), "fault in the monitor", "faults in the monitor"),
    ]
    idle = [
        counted(states.count("paused"), "stream is paused", "streams are paused"),
        counted(states.count("warming up"), "stream is warming up", "streams are warming up"),
    ]
    return ", ".join(filter(None, wrong)) or ", ".join(filter(None, idle)) or "All is well"
