"""An incident as it is printed and stored, and what people can tell a stream about one."""

from typing import Literal, TypeAlias

import msgspec

from monitor.core.arrays import Floats

Severity: TypeAlias = Literal["warning", "critical"]
Ending: TypeAlias = Literal["recovered", "adopted", "dismissed", "ended"]


class Reason(msgspec.Struct, frozen=True):
    """A feature that was off, in the user's own units."""

    feature: str
    value: float | None
    expected: float | None
    counted: bool = False  # the value counts the events of one window, which lasts for the incident's `step`


class Place(msgspec.Struct, frozen=True):
    """A value of a field that a change is concentrated in."""

    field: str
    value: str  # masked, and of bounded length
    share: float | None = None  # the part of the change that it explains
    seen: float | None = None  # the leading measure there, in the worst sample
    expected: float | None = None


class Reading(msgspec.Struct, frozen=True):
    """The latest value of one of an incident's series, with the band that it is expected to stay in."""

    key: str | None  # masked
    feature: str
    value: float | None
    expected: float | None
    low: float | None
    high: float | None


class Evidence(msgspec.Struct, frozen=True):
    """What an operator is told of one anomalous sample."""

    reasons: list[Reason]
    examples: list[str] = []
    where: list[Place] = []


class Trace(msgspec.Struct, frozen=True):
    """One feature around an incident, for its plot."""

    feature: str
    points: Floats  # (4, n): time, value, and the low and high of the expected range, with NaN for what is unknown


class Signature(msgspec.Struct, frozen=True, kw_only=True):
    """What it takes to know an incident again, once someone has labelled it."""

    off: dict[str, tuple[float, float]] = {}  # how far each feature at fault was below and above what was expected
    keys: list[str | None] = []  # all that it stands for, masked: a dismissal excuses exactly these
    silent: bool = False
    features: tuple[str, ...] = ()
    rows: list[list[float | None]] = []  # its first samples as the detector saw them, for the SVM
    series: bool = False  # the rows are then deviations from the forecast
    texts: list[str] = []  # of those rows, masked; only for the string kernel


class Incident(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    stream: str
    key: str | None
    start: float | None  # null where the samples have no time
    end: float | None = None
    outcome: Ending | None = None  # None while open; "ended": the input did
    score: float  # the highest so far
    feature: str  # the leading feature when it opened; never log text, so it is fit for a label
    reasons: list[Reason]
    examples: list[str] = []
    where: list[Place] = []  # the likeliest first; empty when the change is everywhere
    severity: Severity = "warning"  # it never changes: what turns critical opens another incident
    group: str = ""  # the same for all incidents of one event
    step: float = 0.0  # the seconds that one sample covers, so the fault lasted until `end` plus this
    since: float | None = None  # for a silence, when its key or stream was last heard
    readings: list[Reading] = []  # how its series stand now, or stood when it closed
    keys: int = 1  # how many keys it stands for, when many fail together
    source: str | None = None
    line: int | None = None
    pages: bool = True  # false for one that was long past when it was read
    traces: list[Trace] = []
    signature: Signature = Signature()


class Feedback(msgspec.Struct, frozen=True, kw_only=True):
    """What people have told a stream."""

    normal: list[Incident] = []
    anomalous: list[Incident] = []
    pauses: list[tuple[float, float]] = []  # from, until
