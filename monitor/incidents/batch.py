"""What the tracker is given for some samples, and what it says became of the incidents during them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from monitor.core.arrays import Flags, Floats
from monitor.core.incident import Ending, Place
from monitor.core.records import Samples
from monitor.core.scores import Explanation
from monitor.incidents.absence import Silence
from monitor.incidents.state import OpenIncident


@dataclass(frozen=True, slots=True)
class Batch:
    """n samples, of which m are suspects: anomalies that may open an incident, or keep one open."""

    samples: Samples
    clock: Floats  # (n,) the stream's elapsed seconds; with no times, its count of samples
    score: Floats  # (n,)
    critical: Flags  # (n,)
    suspects: Explanation
    keys: list[str | None] | None  # (m,) where the stream has keys
    shown: list[str | None] | None  # the same, masked
    silences: list[tuple[Silence, str]]  # each with its key masked
    quiet: float  # so long on the clock without a suspect closes an incident
    step: float  # the seconds that a sample covers, or 0 where samples are independent
    windows: bool  # they count the lines of a log


@dataclass(slots=True)
class Progress:
    """What became of an incident in one batch."""

    incident: OpenIncident
    start: int
    opened: bool = False
    stop: int | None = None  # the sample before which it closed
    ending: Ending | None = None  # None if that depends on where its value stands
    worst: int | None = None  # the suspect that it is now to be told by
    first_suspects: list[int] = field(default_factory=list)  # that its signature has room for


class Event(NamedTuple):
    """An incident that opened or closed."""

    progress: Progress
    opening: OpenIncident | None  # a copy of it as it opened
    suspect: int | None  # that it opened at
    causes: list[Place]


class Update(NamedTuple):
    """What a batch did to the incidents."""

    events: list[Event]
    progress: list[Progress]  # of every incident that was open during it
    ages: Floats  # (n,) of the incident that each sample is part of, or NaN
