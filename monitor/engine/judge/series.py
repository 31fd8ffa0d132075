"""Judges a series by how far it is from its forecast."""

import numpy as np

from monitor.config.settings import Filter
from monitor.core.arrays import Floats, Indices
from monitor.detectors.series.detector import SeriesDetector
from monitor.detectors.series.forecast import Forecast
from monitor.engine.baselines import Observed
from monitor.engine.judge.findings import Findings, unwanted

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
    _, log_p, score, _ = first = detector.see(deviations)
    anomaly = log_p < detector.log_epsilon
    if detector.machine:
        anomaly = detector.machine.overrule(anomaly, first)
    empty = np.isnan(x).all(axis=1)
    log_p[empty], score[empty], anomaly[empty] = np.nan, np.nan, False

    rows = np.flatnonzero(anomaly)
    squares = np.square(deviations[rows]) + 1e-12
    past_epsilon = (surprise.log_peak - log_p[rows]) / max(surprise.log_peak - detector.log_epsilon, 0.5)
    blame = squares * (np.maximum(past_epsilon, 1) / squares.sum(axis=1))[:, None]
    return Findings(
        x,
        deviations,
        log_p,
        score,
        anomaly,
        None,
        value(rows, 0),
        blame,
        lambda rows: (value(rows, -_RANGE), value(rows, _RANGE)),
    )
