"""Series, as features/ hands them to a detector and as the detector hands them back.

A series is one number in time: a feature for one key. A column of a table, a Prometheus series, the count of a template
and the errors of one route are all series. They travel in long form, with one point for each value that exists, so a
stream may have any number of them and they may come and go.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import polars as pl

from monitor.core.arrays import Floats, Indices, Singles

Kind: TypeAlias = Literal["gauge", "mean", "count", "share", "errors", "new"]
"""How a feature behaves.

gauge: any number. One that only rises is found to be a counter, and is judged by its rate.
mean: the geometric mean of `total` positive values, such as the latencies of one route. Few values prove little.
count: how many events a window had, such as its lines. Chance alone moves a small count a long way.
share: a count that goes with other traffic, whose count is `total`. It is expected either to keep its own rhythm or to
    keep its proportion to that traffic, so it is no fault that its share falls while something else floods.
errors: a count of failures out of `total`. Only a rise counts, and a rise never becomes normal.
new: the weight of something that needs no history to be judged, such as an error never seen before. A weight of 1 or
    more is an anomaly. Nothing is learnt of it.
"""


class Feature(NamedTuple):
    """What a series measures. Together with a key, its name identifies the series."""

    name: str  # in an operator's words, and masked
    label: str  # the same with no log text and few values, so that it is fit for a metric label
    kind: Kind = "gauge"
    direction: Literal[-1, 0, 1] = 0  # 1 if only a rise matters, -1 if only a fall does
    factor: float = 1.0  # a change matters only if the value is this many times above or below what is expected
    whole: bool = True  # it describes all of the key's traffic, and not one slice or one message


@dataclass(frozen=True, slots=True)
class Points:
    """The p values of n samples, in the order of the samples. A value that is missing has no point; a zero has one."""

    features: tuple[Feature, ...]  # each name once
    sample: Indices  # (p,) the row of the samples
    feature: Indices  # (p,) the place in `features`
    value: Floats  # (p,) in the user's units
    total: Floats | None = None  # (p,) as `Kind` says, and NaN for the other kinds; None if no point needs one


@dataclass(frozen=True, slots=True)
class ScoredPoints:
    """Each point beside what was expected of it. The arrays are (p,), in the user's units, with NaN for the unknown."""

    points: Points
    times: Floats  # (n,) of the samples
    keys: pl.Series  # (n,) of the samples, not yet masked
    value: Singles  # as it was judged, so a counter has its rise in a second
    expected: Singles
    low: Singles  # a value that stays outside this band pages
    high: Singles
    strength: Singles  # how near it came to paging by itself, which happens at 1; negative for a fall
    taken: Singles | Floats | None = None  # as the SVM is shown it
