"""What a detector is given, and what it gives back."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.series import Feature, Points, ScoredPoints


@dataclass(frozen=True, slots=True)
class Matrix:
    """Samples whose features were fixed by a fit."""

    features: tuple[Feature, ...]
    x: Floats  # (n, d) in the user's units, with NaN for what is missing


@dataclass(frozen=True, slots=True)
class Observations:
    """The values of n samples."""

    values: Matrix | Points
    times: Floats  # (n,) seconds since 1970; where samples have no time, their numbers
    keys: pl.Series  # (n,) null in a stream without keys
    held: Flags  # (n,) the sample is scored, but nothing is learnt from it
    text: pl.Series | None = None  # (n,) masked; only for the string kernel


@dataclass(frozen=True, slots=True)
class Scores:
    """The verdicts on n samples. A sample that could not be scored has NaN, and is no anomaly."""

    log_p: Floats
    score: Floats  # how rare that is, in powers of ten
    anomaly: Flags
    suspect: Flags  # an anomaly that is more than any threshold flags by chance, and so may page
    cluster: Indices | None
    series: ScoredPoints | None  # where samples are points of series


@dataclass(frozen=True, slots=True)
class Explanation:
    """The features that are furthest off in each of m samples. The matrices are (m, k), with the strongest first."""

    features: tuple[Feature, ...]
    rows: Indices  # (m,) of the samples
    feature: Indices  # places in `features`
    value: Floats
    expected: Floats
    contribution: Floats  # 1 is enough for an anomaly by itself, and 0 fills a row that has fewer than k
    point: Indices | None = None  # places in `Scores.series`

    def take(self, some: Indices | Flags, contribution: Floats | None = None) -> Self:
        """Returns the explanation of some of the samples, in the order of their new `contribution` if one is given."""
        parts: list[np.ndarray] = [self.feature[some], self.value[some], self.expected[some], self.contribution[some]]
        parts += [] if self.point is None else [self.point[some]]
        if contribution is not None:
            parts[3], order = contribution, np.argsort(-contribution, axis=1, kind="stable")
            parts = [np.take_along_axis(part, order, axis=1) for part in parts]
        return type(self)(self.features, self.rows[some], *parts)

    def reasons(self) -> Indices:
        """Counts the features of each sample that are worth naming. Beside a strong one, a slight one is noise."""
        least = np.minimum(self.contribution[:, :1] / 5, 1)
        counts: Indices = ((self.contribution >= least) & (self.contribution > 0)).sum(axis=1).clip(min=1)
        return counts


EXPLAINED = 16  # features of a sample, at most
