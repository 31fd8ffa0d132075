"""An incident as it is printed and stored, and what people can tell a stream about one."""

from typing import Literal

import msgspec

from monitor.core.arrays import Floats


class Reason(msgspec.Struct, frozen=True):
    feature: str
    value: float | None
    expected: float | None


class Trace(msgspec.Struct, frozen=True):
    """One feature around an incident, for its plot."""

    feature: str
    points: Floats  # (4, n): time, value, and the low and high of the expected range, with NaN for what is unknown


class Signature(msgspec.Struct, frozen=True, kw_only=True):
    """What it takes to know an incident again, once someone has labelled it."""

    off: dict[str, tuple[float, float]] = {}  # how far each feature at fault was below and above what was expected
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
    outcome: Literal["recovered", "adopted", "ended"] | None = None  # None while open; "ended": the input did
    score: float  # the highest so far
    feature: str  # the leading feature when it opened; never log text, so it is fit for a label
    reasons: list[Reason]
    examples: list[str] = []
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
