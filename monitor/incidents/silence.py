"""Incidents for a stream, or for keys, that should have spoken and did not."""

import msgspec
import numpy as np
from msgspec.structs import replace

from monitor.core.incident import Feedback, Incident, Reason
from monitor.incidents import BEFORE_A_STORM
from monitor.incidents.episode import identity
from monitor.incidents.feedback import at_the_same_hours, paused

FEATURE = "silence"


class Hush(msgspec.Struct):
    incident: Incident
    keys: set[str | None]  # those that are still silent; None is the whole stream
    storm: bool


class Silences(msgspec.Struct):
    open: list[Hush] = []

    def begin(self, key: str | None, incident: Incident, feedback: Feedback, together: float) -> list[Incident]:
        """Keys that fall silent within `together` seconds of each other make a storm."""
        start = np.array([incident.start])
        dismissed = (each for each in feedback.normal if each.feature == FEATURE and each.key == incident.key)
        if paused(start, feedback)[0] or any(at_the_same_hours(start, each)[0] for each in dismissed):
            return []
        recent = [hush for hush in self.open if (hush.incident.start or 0) >= start[0] - together]
        if key is not None and (storm := next((hush for hush in recent if hush.storm), None)):
            storm.keys.add(key)
            storm.incident = replace(storm.incident, keys=storm.incident.keys + 1)
            return []
        many = key is not None and len(recent) >= BEFORE_A_STORM
        self.open.append(Hush(replace(incident, key=None) if many else incident, {key}, many))
        return [self.open[-1].incident]

    def end(self, key: str | None, time: float | None) -> list[Incident]:
        for hush in self.open:
            hush.keys.discard(key)
        over = [hush.incident for hush in self.open if not hush.keys]
        self.open = [hush for hush in self.open if hush.keys]
        return [replace(each, end=max(time or 0, each.start or 0), outcome="recovered") for each in over]

    def give_up(self, time: float | None, ids: set[str]) -> list[Incident]:
        over = [hush.incident for hush in self.open if hush.incident.id in ids]
        self.open = [hush for hush in self.open if hush.incident.id not in ids]
        return [replace(each, end=max(time or 0, each.start or 0), outcome="ended") for each in over]


def silence(stream: str, key: str | None, since: float, start: float, *, spacing: float, score: float) -> Incident:
    """Nothing has come between the times `since` and `start`."""
    return Incident(
        id=identity(stream, key, since, FEATURE),
        stream=stream,
        key=key,
        start=start,
        score=score,
        feature=FEATURE,
        reasons=[Reason("seconds without a sample", round(start - since, 3), spacing)],
    )
