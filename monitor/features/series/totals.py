"""The series that describe a whole window: its lines, clients, status classes, levels and numeric fields."""

import re

import msgspec
import numpy as np

from monitor.core.arrays import Flags, Floats
from monitor.core.records import Samples
from monitor.core.series import Feature
from monitor.features.samples import ALWAYS, BUSIEST, BY_LEVEL, BY_STATUS, CLIENTS, LINES, PARTIAL, high
from monitor.features.series.batch import LogBatch
from monitor.features.series.points import PointList, Subject
from monitor.features.slices.cells import ERROR, STATUS_4XX, STATUS_5XX, WARNING
from monitor.features.slices.values import CLIENT, is_timing

ALL_LINES = Feature("lines", "lines", "count", factor=1.5)
_CLIENTS = Feature("clients", "clients", "count", factor=4.0)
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
_TROUBLES = dict(zip((*BY_STATUS[3:], *BY_LEVEL[2:]), (STATUS_4XX, STATUS_5XX, WARNING, ERROR, ERROR), strict=True))
_SIZE = re.compile("(?i)bytes|size|length")  # it moves with every large download, and is seldom the fault
_ALWAYS = Feature("lines that match `always`", "always", "new", 1)


class TotalsState(msgspec.Struct):
    seen: list[str] = []  # the counted columns that have had a line
    most_lines: float = 0.0  # in any window so far


class Totals:
    def __init__(self, state: TotalsState) -> None:
        self._seen, self._most_lines = list(state.seen), state.most_lines

    def snapshot(self) -> TotalsState:
        """Returns a copy of what has been learnt."""
        return TotalsState(list(self._seen), self._most_lines)

    def add_lines(self, samples: Samples, points: PointList) -> None:
        """Adds the count of records. That of a partial window proves nothing, unless it is more than ever already."""
        lines = samples[LINES].to_numpy()
        most = np.maximum.accumulate(np.append(self._most_lines, lines))
        self._most_lines = float(most[-1])
        points.add_column(
            ALL_LINES,
            Subject("traffic"),
            lines,
            where=~samples[PARTIAL].to_numpy() | ((lines > most[:-1]) & (most[:-1] > 0)),
        )

    def watched(self, batch: LogBatch) -> dict[str, Flags]:
        """Tells in which samples each status class and level is watched, and notes in the batch which troubles are."""
        watched: dict[str, Flags] = {}
        for group in (BY_STATUS, BY_LEVEL):
            seen = {column: self._since_seen(column, batch.samples[column].to_numpy()) for column in group}
            any_seen = np.logical_or.reduce(list(seen.values()))
            watched |= {column: any_seen if column in _TROUBLES else seen[column] for column in group}
        batch.may_have = {trouble: watched[column] for column, trouble in _TROUBLES.items()}
        return watched

    def add_classes(self, batch: LogBatch, watched: dict[str, Flags], points: PointList) -> None:
        """Adds a log's clients, status classes and levels, each from the window in which it first has a line."""
        samples, lines, whole = batch.samples, batch.lines, batch.whole
        clients = samples[CLIENTS].to_numpy()
        points.add_column(_CLIENTS, Subject("traffic"), clients, where=self._since_seen(CLIENTS, clients) & whole)
        if batch.is_sliced and BUSIEST in samples:
            busiest = samples[BUSIEST].to_numpy().astype(np.float64)
            points.add_column(*busiest_feature(CLIENT), busiest, lines - busiest, (clients > 1) & whole)
        if ALWAYS in samples:
            matches = samples[ALWAYS].to_numpy()
            points.add_column(_ALWAYS, Subject(column=ALWAYS), 1 + np.log10(matches.clip(min=1)), where=matches > 0)
        for column, feature in _CLASSES.items():
            count, troubles = samples[column].to_numpy().astype(np.float64), _TROUBLES.get(column, 0)
            subject = Subject("troubles" if troubles else "traffic", 0, troubles, column=column)
            if troubles == STATUS_4XX:
                count -= np.where(batch.is_storm, 0, batch.stray_lines)
            if feature.kind == "errors":
                points.add_column(feature, subject, count, lines, watched[column])
            else:
                total = lines - count if feature.direction > 0 else lines
                points.add_column(feature, subject, count, total, watched[column] & whole)

    def _since_seen(self, column: str, counts: Floats) -> Flags:
        seen: Flags = np.logical_or.accumulate(counts > 0) | (column in self._seen)
        if seen.any() and column not in self._seen:
            self._seen.append(column)
        return seen


def busiest_feature(field: str) -> tuple[Feature, Subject]:
    """Returns the feature that counts the lines of whichever value of a field has the most."""
    name = f"lines of the busiest {field}"
    return Feature(name, name, "share", 1, 1.5, whole=False), Subject("busiest", field=field)


def add_quantiles(batch: LogBatch, fields: list[str], latency: str | None, points: PointList) -> None:
    """Adds the median and the 95th percentile of a log's numeric fields, but for the `latency`, which has its own."""
    for field in fields:
        for name, column in ((f"{field} median", field), (f"{field} p95", high(field))):
            # A part of the latency moves with the mix of routes, and its highest values most of all.
            if column in batch.samples and field != latency and not (latency and is_timing(field) and column != field):
                values, subject = batch.samples[column].to_numpy(), Subject(column=high(field))
                if is_timing(field):
                    feature = Feature(name, name, "mean", 1, 2.0)
                    points.add_column(feature, subject, values, batch.lines / (1 if column == field else 4), values > 0)
                else:
                    points.add_column(
                        Feature(name, name, factor=10.0 if _SIZE.search(field) else 2.0),
                        subject,
                        values,
                        where=batch.whole,
                    )
