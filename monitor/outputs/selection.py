"""Chooses which results go to stdout."""

from collections.abc import Iterator
from dataclasses import dataclass

from monitor.core.errors import Misuse
from monitor.core.frames import kept
from monitor.core.outcome import Outcome
from monitor.outputs.printing import incident_lines, sample_lines

_AT_ONCE = 10_000  # samples: their text is held several times while it is made


@dataclass(frozen=True)
class Selection:
    """Selects the anomalies, or else every sample or the incidents."""

    show_all: bool
    show_incidents: bool
    readable: bool

    def __post_init__(self) -> None:
        if self.show_all and self.show_incidents:
            raise Misuse("--all prints samples and --incidents prints incidents. Give one of the two.")

    def lines(self, stream: str, outcome: Outcome) -> Iterator[bytes]:
        """Prints what is selected of one outcome."""
        verdicts = outcome.verdicts
        if self.show_incidents:
            if outcome.incidents:
                yield incident_lines(outcome.incidents, readable=self.readable)
        elif self.show_all or verdicts["anomaly"].any():
            shown = verdicts if self.show_all else kept(verdicts, verdicts["anomaly"])
            yield from (sample_lines(stream, some, readable=self.readable) for some in shown.iter_slices(_AT_ONCE))
