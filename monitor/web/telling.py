"""Words what the pages and the commands say of an incident: how it stands, and what a label covers."""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from monitor.core.incident import Incident, Place, Reading, Reason
from monitor.incidents.feedback import keys_of
from monitor.outputs import words
from monitor.state.incidents import own_places
from monitor.web.times import moment

_ENDINGS = {None: "open", "recovered": "recovered", "adopted": "new normal", "dismissed": "dismissed", "ended": "ended"}
_HOW_IT_ENDED = {
    "recovered": "recovered after {}",
    "adopted": "was taken as the new normal after {}",
    "dismissed": "was dismissed after {}, so it may have gone on",
    "ended": "was no longer followed after {}, since its input ended or its stream was removed",
}
_STALE_SECONDS = 900
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_FIRST_PERSON = 1000  # user ids below this are those of services


class Share(NamedTuple):
    """A place's part in an incident, with its own value against normal if that is known."""

    place: Place
    reason: Reason | None


def headline(incident: Incident, now: float | None = None, *, named: bool = True) -> str:
    """Tells what happened and where. A silence that still goes on is counted up to `now`."""
    until = incident.end if incident.outcome else now
    if incident.since is None or until is None:
        return words.headline(replace(incident, where=own_places(incident)), named=named)
    subject = f"{words.who(incident.stream, incident.key)}: " if named else ""
    several = f"{incident.keys:,} keys " if incident.keys > 1 else ""
    return f"{subject}{several}silent for {words.duration(until - incident.since)}"


def ending(incident: Incident, label: str | None = None) -> str:
    """Names an incident's state in a word or two. A dismissal shows before the stream has heard of it."""
    return "dismissed" if label == "normal" and not incident.outcome else _ENDINGS[incident.outcome]


def course(incident: Incident, now: float, label: str | None = None, last_record: float | None = None) -> str:
    """Tells in a sentence since when an incident has gone on, and how it stands now or at its stream's last record."""
    if incident.since is not None:
        began = f"It was last heard at {moment(incident.since)}"
    elif incident.start is not None:
        began = f"It began at {moment(incident.start)}"
    else:
        began = f"It peaked at line {incident.line:,}" if incident.line else "It began in undated records"
    if incident.outcome:
        return f"{began}, and {_HOW_IT_ENDED[incident.outcome].format(words.lasted(incident) or 'a moment')}."
    if label == "normal":
        return f"{began}, and has been dismissed."
    if incident.since is not None:
        return f"{began}, and is still silent."
    if last_record and now - last_record > max(_STALE_SECONDS, 3 * incident.step):
        return f"{began}, and was still going on at the last record, {words.duration(now - last_record)} ago."
    age = "" if incident.start is None else f", {words.duration(now - incident.start)} ago"
    reading = incident.reasons and latest(incident, incident.reasons[0])
    value = f": now {words.amount(_as_reason(incident, reading), incident.step)}" if reading else ""
    if reading and _inside_band(reading):
        return f"{began}{age}, and is back in its usual range{value}. It closes once it has stayed there."
    return f"{began}{age}, and is still going on{value}."


def _inside_band(reading: Reading) -> bool:
    low, value, high = reading.low, reading.value, reading.high
    return low is not None and value is not None and high is not None and low <= value <= high


def latest(incident: Incident, reason: Reason) -> Reading | None:
    """Returns how the series behind a reason stands now, or stood when the incident closed."""
    readings = [reading for reading in incident.readings if reading.feature == reason.feature]
    return next((reading for reading in readings if reading.key == incident.key), next(iter(readings), None))


def shares(incident: Incident, event: Sequence[Incident]) -> list[Share]:
    """Returns each place of an incident beside its own value, which for a key may be known to another of its event."""
    known: dict[str | None, Reason] = {}
    for each in incident, *(other for other in event if other.stream == incident.stream):
        for reason in each.reasons[:1]:
            known.setdefault(each.key, reason)
        for reading in each.readings:
            known.setdefault(reading.key, _as_reason(each, reading))
    return [
        Share(place, known.get(place.value) if place.seen is None else Reason("", place.seen, place.expected))
        for place in incident.where
    ]


def _as_reason(incident: Incident, reading: Reading) -> Reason:
    counted = any(reason.counted for reason in incident.reasons if reason.feature == reading.feature)
    return Reason(reading.feature, reading.value, reading.expected, counted)


def dismissal(incident: Incident) -> str:
    """Says exactly what the label `normal` will keep from paging."""
    signature = incident.signature
    keys = [key for key in keys_of(incident) if key is not None]
    if signature.silent:
        what = "A silence at the same time of day, give or take an hour,"
    else:
        features = list(signature.off) or [reason.feature for reason in incident.reasons] or [incident.feature]
        what = f"A change in {words.listed(features, 6)}, in the same direction and up to twice as large,"
    where = f"for {words.listed(keys, 100)} in {incident.stream}" if keys else f"in {incident.stream}"
    return f"{what} will no longer page {where}. Anything else still will{', and so will any other key' * bool(keys)}."


def command(state_dir: str, *arguments: str) -> str:
    """Spells a command about this daemon's state, so that it works from any shell on its machine."""
    program = shutil.which("anomaly-monitor", path=os.path.dirname(sys.executable))
    installed = shutil.which("anomaly-monitor", path=_SYSTEM_PATH)
    if installed and (not program or os.path.samefile(program, installed)):
        program = "anomaly-monitor"
    # A service's state is private to a user whom nobody logs in as.
    sudo = ["sudo"] if os.geteuid() < _FIRST_PERSON and shutil.which("sudo", path=_SYSTEM_PATH) else []
    start = [program] if program else [sys.executable, "-m", "monitor"]
    return shlex.join([*sudo, *start, *arguments, "--state-dir", os.path.abspath(state_dir)])
