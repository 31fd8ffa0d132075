"""Collects the points of a batch of samples from the parts that make them."""

import numpy as np

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.series import Feature, Points


class PointList:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._features: list[Feature] = []
        self._parts: list[tuple[Indices, Indices, Floats, Floats]] = []

    def number(self, feature: Feature) -> int:
        """Returns the place of a feature among those of the batch, and gives it one if it has none."""
        number = self._numbers.setdefault(feature.name, len(self._features))
        if number == len(self._features):
            self._features.append(feature)
        return number

    def add(self, samples: Indices, features: Indices, values: Floats, totals: Floats) -> None:
        """Adds a point for each entry of the arrays, which have one length."""
        self._parts.append((samples, features, values, totals))

    def add_column(
        self, feature: Feature, values: Floats, totals: Floats | None = None, where: Flags | bool = True
    ) -> None:
        """Adds one feature from a value for each sample, leaving out those that are NaN or not `where`."""
        rows = np.flatnonzero(~np.isnan(values) & where)
        if not len(rows):
            return
        while feature.name in self._numbers:  # a user's field may be called "lines" too
            feature = feature._replace(name=feature.name + "'", label=feature.label + "'")
        totals = np.full(len(rows), np.nan) if totals is None else totals[rows]
        self.add(rows, np.full(len(rows), self.number(feature)), values[rows], totals)

    def points(self) -> Points:
        """Returns all that was added, in the order of the samples."""
        if not self._parts:
            return Points((), np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))
        samples, features, values, totals = map(np.concatenate, zip(*self._parts, strict=True))
        order = np.argsort(samples, kind="stable")
        return Points(tuple(self._features), samples[order], features[order], values[order], totals[order])
