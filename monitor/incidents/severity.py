"""Which anomalies are critical.

An outage is: a stream, or many of its keys, has fallen silent, or a log has lost nine tenths of its lines. So is a mass
of errors: a quarter of all requests or lines are failures.
"""

import numpy as np

from monitor.core.arrays import Flags
from monitor.core.series import ScoredPoints

_LEFT = 0.1
_FAILING = 0.25
_FEWEST = 10  # events, lost or failed


def critical_samples(series: ScoredPoints | None, count: int) -> Flags:
    """Returns which of so many samples show an outage or a mass of errors."""
    critical = np.zeros(count, bool)
    if series is None or series.points.total is None:
        return critical
    points, value = series.points, series.value
    at = np.flatnonzero(np.abs(series.strength) >= 1)
    lines = np.array([each.name == "lines" and each.kind == "count" for each in points.features])[points.feature[at]]
    errors = np.array([each.whole and each.kind == "errors" for each in points.features])[points.feature[at]]
    outage = lines & (value[at] <= _LEFT * series.expected[at]) & (series.expected[at] >= _FEWEST)
    failing = errors & (value[at] >= np.fmax(_FAILING * series.points.total[at], _FEWEST))
    critical[points.sample[at[outage | failing]]] = True
    return critical
