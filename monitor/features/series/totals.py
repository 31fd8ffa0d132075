"""The series that describe a whole window: its lines, clients, status classes, levels and numeric fields."""

import msgspec
import numpy as np

from monitor.core.arrays import Flags, Floats
from monitor.core.records import Samples
from monitor.core.series import Feature
from monitor.features.samples import BY_LEVEL, BY_STATUS, CLIENTS, LINES, PARTIAL, high
from monitor.features.series.points import PointList

ALL_LINES = Feature("lines", "lines", "count", factor=1.5)
_CLIENTS = Feature("clients", "clients", "count", factor=2.0)
_CLASSES = {
    f"§{name}": Feature(name, name, *behaviour)  # type: ignore[arg-type]
    for name, behaviour in {
        "status 1xx": ("share", 1, 4.0),
        "status 2xx": ("share", -1, 2.0),
        "status 3xx": ("share", 1, 3.0),
        "status 4xx": ("share", 1, 2.0),
        "status 5xx": ("errors", 1, 2.0),
        "level debug": ("share", 1, 4.0),
        "level info": ("share", -1, 2.0),
        "level warning": ("share", 1, 3.0),
        "level error": ("errors", 1, 2.0),
        "level critical": ("errors", 1, 2.0),
    }.items()
}
# Trouble is watched for as soon as a log has statuses or levels at all.
_TROUBLES = (*BY_STATUS[3:], *BY_LEVEL[2:])


class TotalsState(msgspec.Struct):
    seen: list[str] = []  # the counted columns that have had a line
    most_lines: float = 0.0  # in any window so far


class Totals:
    def __init__(self, state: TotalsState) -> None:
        self.state = state

    def add_lines(self, samples: Samples, points: PointList) -> None:
        """Adds the count of records. That of a partial window proves nothing, unless it is more than ever already."""
        lines = samples[LINES].to_numpy()
        most = np.maximum.accumulate(np.append(self.state.most_lines, lines))
        self.state.most_lines = float(most[-1])
        points.add_column(
            ALL_LINES, lines, where=~samples[PARTIAL].to_numpy() | ((lines > most[:-1]) & (most[:-1] > 0))
        )

    def add_classes(self, samples: Samples, points: PointList) -> None:
        """Adds a log's clients, status classes and levels, each from the window in which it first has a line."""
        lines, whole = samples[LINES].to_numpy(), ~samples[PARTIAL].to_numpy()
        clients = samples[CLIENTS].to_numpy()
        points.add_column(_CLIENTS, clients, where=self._since_seen(CLIENTS, clients) & whole)
        for group in (BY_STATUS, BY_LEVEL):
            counts = {column: samples[column].to_numpy().astype(np.float64) for column in group}
            seen = {column: self._since_seen(column, count) for column, count in counts.items()}
            any_seen = np.logical_or.reduce(list(seen.values()))
            for column, count in counts.items():
                feature, watched = _CLASSES[column], any_seen if column in _TROUBLES else seen[column]
                if feature.kind == "errors":
                    points.add_column(feature, count, lines, watched)
                else:
                    points.add_column(feature, count, lines - count * (feature.direction > 0), watched & whole)

    def _since_seen(self, column: str, counts: Floats) -> Flags:
        seen: Flags = np.logical_or.accumulate(counts > 0) | (column in self.state.seen)
        if seen.any() and column not in self.state.seen:
            self.state.seen.append(column)
        return seen


def add_quantiles(samples: Samples, fields: list[str], points: PointList) -> None:
    """Adds the median and the 95th percentile of a log's numeric fields."""
    for field in fields:
        for name, column in ((f"{field} median", field), (f"{field} p95", high(field))):
            if column in samples:
                points.add_column(Feature(name, name, factor=1.5), samples[column].to_numpy())
