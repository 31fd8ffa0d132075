"""Collects the points of a batch of samples from the parts that make them, and notes what each feature is about."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.distinct import grouped
from monitor.core.series import Feature, Points

Measure: TypeAlias = Literal["traffic", "busiest", "troubles", "latency", "value", "message", "number", "other"]
"""What a feature is about.

traffic: lines, of the whole or of a slice. busiest: the lines of a field's busiest value. troubles: the lines that have
some troubles, such as a 5xx status. latency: how long requests took. value: the lines that have a value which speaks of
trouble. message: the lines of a template. number: the numbers inside them.
"""


class Subject(NamedTuple):
    """What it takes to explain a feature."""

    measure: Measure = "other"
    id: int = 0  # of its slice or template; 0 for the whole
    troubles: int = 0  # the bits of a cell that are counted
    field: str = ""  # of its slice, or whose busiest value it counts
    value: str = ""  # of its slice
    column: str = ""  # of the samples, whose example lines show it


class PointList:
    def __init__(self) -> None:
        self.subjects: dict[str, Subject] = {}  # by the name of the feature
        self._numbers: dict[str, int] = {}
        self._features: list[Feature] = []
        self._parts: list[tuple[Indices, Indices, Floats, Floats]] = []

    def number(self, feature: Feature, subject: Subject) -> int:
        """Returns the place of a feature among those of the batch, and gives it one if it has none."""
        number = self._numbers.setdefault(feature.name, len(self._features))
        if number == len(self._features):
            self._features.append(feature)
            self.subjects[feature.name] = subject
        return number

    def add(self, samples: Indices, features: Indices, values: Floats, totals: Floats) -> None:
        """Adds a point for each entry of the arrays, which have one length."""
        self._parts.append((samples, features, values, totals))

    def add_table(self, rows: Indices, features: list[int], values: Floats, totals: Floats, where: Flags) -> None:
        """Adds the cells of a table, of windows by features, that are `where`. `rows` broadcasts to its shape."""
        at = np.nonzero(where)
        samples = np.broadcast_to(rows, where.shape)[at]
        self.add(samples, np.array(features, np.intp)[at[1]], values[at], totals[at])

    def add_column(
        self,
        feature: Feature,
        subject: Subject,
        values: Floats,
        totals: Floats | None = None,
        where: Flags | bool = True,
    ) -> None:
        """Adds one feature from a value for each sample, leaving out those that are NaN or not `where`."""
        rows = np.flatnonzero(~np.isnan(values) & where)
        if not len(rows):
            return
        while feature.name in self._numbers:  # a user's field may be called "lines" too
            feature = feature._replace(name=feature.name + "'", label=feature.label + "'")
        totals = np.full(len(rows), np.nan) if totals is None else totals[rows]
        self.add(rows, np.full(len(rows), self.number(feature, subject)), values[rows], totals)

    def points(self) -> Points:
        """Returns all that was added, in the order of the samples."""
        if not self._parts:
            return Points((), np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))
        samples, features, values, totals = map(np.concatenate, zip(*self._parts, strict=True))
        order = grouped(samples, int(samples.max(initial=0)) + 1)
        return Points(tuple(self._features), samples[order], features[order], values[order], totals[order])
