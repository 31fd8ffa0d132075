"""What is stored of a stream's open incidents and silent keys."""

import msgspec

from monitor.core.incident import Incident
from monitor.core.keys import KeyTableState
from monitor.core.time import Elapsed


class Member(msgspec.Struct):
    """A key that an incident stands for."""

    key: str | None
    shown: str | None  # masked
    feature: str  # the one that was furthest off when it joined
    silent: bool = False


class OpenIncident(msgspec.Struct, kw_only=True):
    """An incident, with what it takes to follow it. `opened` and `last` are on the stream's clock."""

    incident: Incident
    members: list[Member]
    shared: bool = False  # it takes in all further keys of its group
    critical: bool = False  # by the rule, whatever `severity` is set to
    opened: float
    last: float
    end: float | None = None  # the time of its last anomaly
    heard: float | None = None  # the wall clock then
    peak: float = 0.0  # the contribution of the leading feature in its worst sample
    off: dict[str, tuple[float, float]] = {}  # the features at fault, and how far below and above they were
    others: list[str] = []  # the features that another incident of its key already stood for
    leading: list[str] = []  # the features behind its reasons
    value: float = 0.0  # of the first member's feature, in its last anomaly
    shift: float = 0.0  # how far that was off, as the incident began
    latest: float | None = None  # of that feature, in any sample


class Cooldown(msgspec.Struct):
    """After an incident its key is often restless, so for a while a blip must be clearer than usual to page."""

    key: str | None
    since: float  # on the stream's clock
    anomalies: list[float] = []  # the last few that did not page
    features: list[str] = []  # that were at fault


class TrackerState(msgspec.Struct):
    """The open incidents of a stream."""

    open: list[OpenIncident] = []
    cooldowns: list[Cooldown] = []
    causes: dict[str, dict[str, float]] = {}  # for each group that is open: its keys, masked, and the blame of each
    falls: dict[str, float] = {}  # the keys of a log whose lines have fallen in one window, and when
    time: float | None = None  # the latest that is known, of a sample or of the wall clock


class AbsenceState(msgspec.Struct):
    """When each key of a stream has spoken."""

    clock: Elapsed = msgspec.field(default_factory=Elapsed)  # a gap in the whole stream is no key's fault
    keys: KeyTableState | None = None
    samples: int = 0
    arrivals: list[tuple[float, str]] = []  # the new keys that have replaced none yet: when, and their first word
    gaps: tuple[float, float] = (0.0, 0.0)  # the two longest of the whole stream, the longer first
    silent: bool = False  # the whole stream is
