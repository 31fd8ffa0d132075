"""Judges a series by how far it is from its forecast."""

import numpy as np

from monitor.config.settings import Filter
from monitor.data import Floats
from monitor.features.baselines import Observed
from monitor.incidents.scored import Indices
from monitor.judge.findings import Findings, unwanted
from monitor.models.series.detector import SeriesDetector
from monitor.models.series.forecast import Forecast

_RANGE = 3  # deviations on each side of what is expected


def judge_series(
    detector: SeriesDetector, forecast: Forecast, seen: Observed, filters: dict[str, Filter], names: tuple[str, ...]
) -> Findings:
    surprise, x = detector.surprise, seen.x

    def value(rows: Indices | slice, deviations: float) -> Floats:
        return forecast.value(
            x[rows], seen.expected[rows], deviations * surprise.scales.max(axis=0) * seen.spread[rows]
        )

    deviations = surprise.deviations(seen.residuals)
    if filters:
        deviations[unwanted(filters, names, x, value(slice(None), 0))] = 0
    distance = surprise.distance(deviations)
    log_p = surprise.log_peak - distance / 2
    score = detector.rarity.score(log_p)
    empty = np.isnan(x).all(axis=1)
    log_p[empty] = score[empty] = np.nan

    anomaly = log_p < detector.log_epsilon
    rows = np.flatnonzero(anomaly)
    squares = np.square(deviations[rows], dtype=np.float64) + 1e-12
    limit = max(2 * (surprise.log_peak - detector.log_epsilon), 1.0)
    blame = squares * (np.maximum(distance[rows] / limit, 1) / squares.sum(axis=1))[:, None]
    return Findings(
        x, log_p, score, anomaly, None, value(rows, 0), blame, lambda rows: (value(rows, -_RANGE), value(rows, _RANGE))
    )
