"""Judges samples one by one, and tells a fault from the few that any threshold flags by chance."""

import msgspec
import numpy as np
import polars as pl

from monitor.config.settings import Filter
from monitor.core.arrays import Flags, Floats, Indices
from monitor.detectors.density.detector import Detector
from monitor.detectors.series.forecast import Forecast
from monitor.engine.baselines import Observed
from monitor.engine.judge.findings import Findings, unwanted

_FAR = 3.0  # a score this far above the threshold is a thousand times rarer
_BURST = 8  # so many anomalies, where chance would give `_BY_CHANCE`: that befalls one anomaly in 30 million
_BY_CHANCE = 0.3


def judge_rows(
    detector: Detector,
    x: Floats,
    text: pl.Series | None,
    filters: dict[str, Filter],
    names: tuple[str, ...],
    keyed: tuple[Forecast, Observed] | None,
) -> Findings:
    """With `keyed`, the detector sees each row as if it came from a usual key."""
    pooled = keyed[0].pooled(x, keyed[1].residuals.now) if keyed else x

    def own(rows: Indices, values: Floats) -> Floats:
        return keyed[0].unpooled(values, keyed[1].expected[rows], keyed[1].spread[rows]) if keyed else values

    def band(rows: Indices) -> tuple[Floats, Floats]:
        low, high = detector.band(pooled[rows], found.group[rows])
        return own(rows, low), own(rows, high)

    found = detector.judge(pooled, text)
    rows = np.flatnonzero(found.anomaly)
    flagged = pooled.T.take(rows, axis=1).T  # it stays in column order
    usual, weight = detector.explain(flagged, found.group[rows])
    expected = own(rows, usual)
    if filters and len(rows):
        # What does not matter is judged as if it had not happened.
        dropped = unwanted(filters, names, x[rows], expected)
        again = detector.judge(np.where(dropped, usual, flagged), None if text is None else text[rows])
        stays = again.anomaly & ~dropped.all(axis=1)
        found.log_p[rows], found.score[rows], found.anomaly[rows] = again.log_p, again.score, stays
        expected, weight = expected[stays], np.where(dropped, 0, weight)[stays]
    cluster = found.group if len(detector.mixture.weights) > 1 else None
    return Findings(x, pooled, found.log_p, found.score, found.anomaly, cluster, expected, _blame(weight), band)


def _blame(weight: Floats) -> Floats:
    """In place. In a normal row the weights add up to about d, give or take √(2d)."""
    d = weight.shape[1]
    weight += 1e-12
    weight /= np.minimum(weight.sum(axis=1, keepdims=True), d + 5 * np.sqrt(2 * d) + 5)
    return weight


class Chance(msgspec.Struct):
    """`threshold.rate` flags normal samples by design, and those must not page."""

    latest: list[int] = []  # the numbers of the last anomalies among all samples

    def exceeded(self, numbers: Indices, scores: Floats, threshold: float) -> Flags:
        """Which of these anomalies are far past the threshold, or end a burst."""
        known = np.concatenate([np.full(_BURST, -np.inf), self.latest, numbers])
        self.latest = [*self.latest, *numbers[-_BURST:].tolist()][-_BURST:]
        span = numbers - known[len(known) - len(numbers) - _BURST + 1 : 1 - _BURST]
        burst: Flags = span < max(_BURST, _BY_CHANCE * 10 ** min(threshold, 4))
        return burst | (scores >= threshold + _FAR)
