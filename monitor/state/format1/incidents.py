"""Upgrades incidents. One that was open stays open under its id, and so does a silence."""

import numpy as np
from msgspec.structs import replace

from monitor.core import codec
from monitor.core.incident import Incident, Signature, Trace
from monitor.core.keys import KeyTableState
from monitor.core.masking import Redactor
from monitor.core.time import Elapsed
from monitor.incidents.state import AbsenceState, Cooldown, Member, OpenIncident, TrackerState
from monitor.incidents.tracker import SILENCE
from monitor.state.format1.trees import Tree, key_table

_MISSED = 1  # the stored status of a key whose silence has been noticed
_LEAST_PATIENCE, _MISSED_SAMPLES, _LONGER = 90.0, 10, 1.5  # as version 0.1.0 waited for a key


def upgrade_incident(old: Tree) -> Incident:
    """Returns an incident, in a group of its own."""
    incident = codec.typed(old | {"group": old["id"]}, Incident)
    if incident.feature != SILENCE or incident.start is None:
        return incident
    silent_for = incident.reasons[0]
    return replace(incident, since=incident.start - (silent_for.value or 0), step=silent_for.expected or 0)


def upgrade_tracker(judge: Tree, step: float, redactor: Redactor) -> TrackerState:
    """Returns the open incidents of a stream whose samples are `step` seconds apart."""
    clock, memory = judge["progress"]["clock"], judge["incidents"]["memory"]

    def members(first: str | None, keys: list[str | None], feature: str) -> list[Member]:
        ordered = sorted(keys, key=lambda key: (key != first, key or ""))
        return [Member(key, key and redactor.text(key), feature, feature == SILENCE) for key in ordered]

    open = [_episode(each, members(each["key"], each["keys"], each["lead"]), step) for each in memory["open"]]
    for each in judge["rollcall"]["memory"]["silences"]["open"]:
        now, incident = clock["highest"] / 1000, upgrade_incident(each["incident"])
        silent = members(None, each["keys"], SILENCE)
        open.append(OpenIncident(incident=incident, members=silent, shared=each["storm"], opened=now, last=now))
    return TrackerState(
        open=open,
        cooldowns=[Cooldown(key, each["since"]) for each in memory["echoes"] for key in each["keys"]],
        causes={
            each.incident.group: {member.shown: each.incident.score for member in each.members if member.shown}
            for each in open
        },
        time=clock["last"],
    )


def _episode(old: Tree, members: list[Member], step: float) -> OpenIncident:
    plot, incident = old["plot"], upgrade_incident(old["incident"])
    points = np.concatenate([plot["before"], plot["during"]])
    features = dict(zip(plot["names"], points[~np.isnan(points[:, 0, 0])].T, strict=True))
    incident = replace(
        incident,
        step=step,
        traces=[Trace(name, features[name].copy()) for name in old["leading"] if name in features],
        signature=Signature(features=tuple(old["names"]), rows=old["rows"], series=old["series"], texts=old["texts"]),
    )
    return codec.typed(old | {"incident": incident, "members": members, "shared": old["storm"]}, OpenIncident)


def upgrade_absence(judge: Tree, model: Tree, levels: KeyTableState | None) -> AbsenceState:
    """Returns when each key of a series has spoken. `levels` is the old detector's table of keys."""
    memory, spacing, longest = judge["rollcall"]["memory"], model["forecast"]["spacing"], model["series"]["longest_gap"]
    clock, table = codec.typed(memory["clock"], Elapsed), key_table(judge["rollcall"]["table"])
    silent = [key for each in memory["silences"]["open"] for key in each["keys"]]
    if model["forecast"]["lines"] is not None and model["settings"]["key"] and levels:
        # The keys of a log were not followed, since their silence showed as empty windows.
        count, now = levels.arrays["count"], np.full(len(levels.keys), clock.seconds)
        arrays = {"first": now - spacing * (count - 1), "last": now, "time": levels.arrays["time"], "count": count}
        table, open = KeyTableState(levels.keys, arrays), judge["incidents"]["memory"]["open"]
        silent = [key for each in open if (each["lead"], each["value"]) == ("lines", 0) for key in each["keys"]]
    if table:
        arrays = table.arrays
        usual = np.maximum((arrays["last"] - arrays["first"]) / arrays["count"].clip(min=1), spacing)
        patience = np.maximum(max(_LEAST_PATIENCE, _LONGER * longest), _MISSED_SAMPLES * usual)
        # A key that was missed and has no incident was excused, and must not be missed again.
        missed = table.keys.to_series().is_in(silent).to_numpy() | (clock.seconds > arrays["last"] + patience)
        arrays["status"], arrays["gaps"] = (missed * _MISSED).astype(np.int8), np.full((len(missed), 2), float(longest))
    return AbsenceState(clock=clock, keys=table, gaps=(longest, longest), silent=memory["stream_silent"])
