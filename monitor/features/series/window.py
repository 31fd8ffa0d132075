"""One anomalous window of a log, with its scored points beside its messages and its cells."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.distinct import distinct
from monitor.core.series import Feature, ScoredPoints
from monitor.features.series.batch import LogBatch
from monitor.features.series.points import Subject
from monitor.features.slices.cells import BAD_WORDS, STATUS_4XX, STATUS_5XX


class Point(NamedTuple):
    feature: Feature
    subject: Subject
    value: float
    expected: float  # NaN if unknown
    total: float = np.nan

    @property
    def rises(self) -> bool:
        """Whether it is at fault, if at all, for being too high."""
        return self.feature.direction > 0 or (self.feature.direction == 0 and not self.value < self.expected)

    @property
    def is_slice(self) -> bool:
        """Whether it is about one value of a field."""
        return bool(self.subject.id and self.subject.field)

    @property
    def is_news(self) -> bool:
        """Whether it needs no history to be an anomaly."""
        return self.feature.kind == "new"


class Window:
    """Indexing by a name gives that column of the window's cells. Its slices are numbered as they first come."""

    def __init__(self, batch: LogBatch, scored: ScoredPoints, subjects: list[Subject], row: int) -> None:
        self.batch, self.row, self._scored, self._subjects = batch, row, scored, subjects
        self.lines = float(batch.lines[row])
        self.messages, self.cells = batch.messages.of_row(row), batch.cells.of_row(row)
        heads, self.slice_of = distinct(self["id"])
        self.heads = self.cells[heads]  # a cell of each slice
        self.ids, self.groups, self.shares = self["id"][heads], self["group"][heads], batch.shares[self.heads]

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(self.batch.cells[name][self.cells])

    def point(self, at: int) -> Point:
        """Returns one of the batch's points."""
        scored, totals = self._scored, self._scored.points.total
        number = scored.points.feature[at]
        numbers = float(scored.value[at]), float(scored.expected[at]), np.nan if totals is None else float(totals[at])
        return Point(scored.points.features[number], self._subjects[number], *numbers)

    def points_of(self, measure: str, troubles: int = 0) -> list[Point]:
        """Returns all the window's points of one measure, whether they are at fault or not."""
        first, stop = np.searchsorted(self._scored.points.sample, (self.row, self.row + 1))
        subjects = map(self._subjects.__getitem__, self._scored.points.feature[first:stop].tolist())
        at = (first + i for i, each in enumerate(subjects) if each.measure == measure and each.troubles == troubles)
        return [point for point in map(self.point, at) if not point.is_news]

    def messages_of(self, template: int) -> Indices:
        """Returns the window's entries, among the batch's messages, that belong to a template."""
        return np.asarray(self.messages[self.batch.templates[self.messages] == template])

    def cells_of(self, subject: Subject) -> Flags:
        """Tells which of the window's cells hold lines that a subject counts, in any slice."""
        if subject.measure == "troubles":
            harmless = self.batch.strays[self.cells] & (bool(subject.id) or not self.batch.is_storm[self.row])
            return np.asarray((self["troubles"] & subject.troubles > 0) & ~harmless)
        if subject.measure in ("message", "number"):
            return np.asarray(self._templates == subject.id)
        if subject.measure == "value":
            # A cell does not say which other values its lines have, but their message and troubles go far.
            kinds, own = self["message"].astype(np.int64) << 8 | self["troubles"], self["id"] == subject.id
            return np.asarray(own | (np.isin(kinds, kinds[own]) & (kinds & (BAD_WORDS | STATUS_4XX | STATUS_5XX) > 0)))
        return np.ones(len(self.cells), np.bool_)

    def by_slice(self, amounts: np.ndarray) -> Floats:
        """Adds up an amount of each cell."""
        return np.bincount(self.slice_of, amounts, len(self.ids)).astype(np.float64)

    @cached_property
    def _templates(self) -> np.ndarray:
        return self.batch.templates_of(self.cells)


def rounded(number: float) -> float | None:
    """Keeps three figures, or all of a larger number. JSON has no NaN."""
    if not np.isfinite(number):
        return None
    return float(round(number)) if abs(number) >= 100 else float(f"{number:.3g}")
