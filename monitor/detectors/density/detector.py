"""A fitted model of rows, as plain arrays: it scores them and says why. It needs only NumPy."""

from dataclasses import dataclass

import msgspec
import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.blocks import blocks
from monitor.detectors.density.calibration import ScoreCalibration
from monitor.detectors.density.mixture import Mixture
from monitor.detectors.density.scaling import Scaler
from monitor.detectors.svm import Seen, Svm

_RANGE = 3  # standard deviations on each side of what is expected


@dataclass(frozen=True, slots=True)
class Judgement:
    """Each is (n,)."""

    log_p: Floats
    score: Floats
    anomaly: Flags
    group: Indices  # the likeliest


class Detector(msgspec.Struct, frozen=True, kw_only=True):
    scaler: Scaler
    mixture: Mixture
    rarity: ScoreCalibration
    log_epsilon: float
    score_threshold: float
    machine: Svm | None = None

    def judge(self, x: Floats, text: pl.Series | None = None) -> Judgement:
        """x is (n, d), with NaN for missing. Only the string kernel reads `text`, which must be masked already."""
        log_p, score, anomaly, group = (np.empty(len(x), kind) for kind in (float, float, bool, np.intp))
        for rows in blocks(len(x), x.shape[1], at_least=256):
            seen, group[rows] = self._see(x[rows], None if text is None else text[rows])
            log_p[rows], score[rows], flagged = seen.log_p, seen.score, seen.log_p < self.log_epsilon
            anomaly[rows] = self.machine.overrule(flagged, seen) if self.machine else flagged
        return Judgement(log_p, score, anomaly, group)

    def see(self, x: Floats, text: pl.Series | None) -> Seen:
        return self._see(x, text)[0]

    def _see(self, x: Floats, text: pl.Series | None) -> tuple[Seen, Indices]:
        z, log_jacobian = self.scaler.forward(x)
        log_p, group = self.mixture.log_density(z)
        log_p += log_jacobian
        return Seen(z, log_p, self.rarity.score(log_p), text), group

    def explain(self, x: Floats, group: Indices) -> tuple[Floats, Floats]:
        """(m, d) each: a feature's expected value given the others, in the user's units; and its part of the squared
        distance, which is about 1 in a normal row and 0 where it is missing."""
        expected, weight, scaler = np.empty(x.shape, order="F"), np.empty(x.shape, order="F"), self.scaler
        for rows in blocks(len(x), 4 * x.shape[1], at_least=256):
            mean, weight[rows] = self.mixture.conditionals(scaler.forward(x[rows])[0], group[rows])
            # One wild value drags along what is expected of its neighbours, but never past what the history held.
            np.minimum(np.maximum(scaler.backward(mean), scaler.lowest), scaler.highest, out=expected[rows])
        return expected, weight

    def band(self, x: Floats, group: Indices) -> tuple[Floats, Floats]:
        """(m, d) each: the low and the high end of what is expected."""
        middle = self.scaler.forward(self.explain(x, group)[0])[0]
        reach = _RANGE * self.mixture.deviations[group]
        return self.scaler.backward(middle - reach), self.scaler.backward(middle + reach)
