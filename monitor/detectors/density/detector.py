"""The detector of independent rows: it scores them by a fitted density, and says why."""

from dataclasses import dataclass

import msgspec
import numpy as np
import polars as pl

from monitor.config import Filter, Settings
from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.blocks import blocks
from monitor.core.scores import EXPLAINED, Explanation, Matrix, Observations, Scores
from monitor.core.series import Points, ScoredPoints
from monitor.detectors.density.calibration import ScoreCalibration
from monitor.detectors.density.keys import Baselines, KeyNorm, Normalised
from monitor.detectors.density.mixture import Mixture
from monitor.detectors.density.scaling import Scaler
from monitor.detectors.filters import unwanted
from monitor.detectors.svm import Seen, Svm

_RANGE = 3  # standard deviations on each side of what is expected
_QUIET = 300.0  # seconds; or samples, where they have no time
_FAR = 3.0  # a score this far above the threshold is a thousand times rarer
_BURST = 8  # so many anomalies, where chance would give `_BY_CHANCE`: that befalls one anomaly in 30 million
_BY_CHANCE = 0.3


@dataclass(frozen=True, slots=True)
class Rated:
    """Each is (n,)."""

    log_p: Floats
    score: Floats
    anomaly: Flags
    group: Indices  # the likeliest


class Density(msgspec.Struct, frozen=True, kw_only=True):
    """A fitted density with its ε and its SVM, as plain arrays that need only NumPy."""

    scaler: Scaler
    mixture: Mixture
    calibration: ScoreCalibration
    log_epsilon: float
    score_threshold: float
    svm: Svm | None = None

    def rate(self, x: Floats, text: pl.Series | None = None) -> Rated:
        """Scores x, which is (n, d) with NaN for missing. Only the string kernel reads `text`, which is masked."""
        log_p, score, anomaly, group = (np.empty(len(x), kind) for kind in (float, float, bool, np.intp))
        for rows in blocks(len(x), x.shape[1], at_least=256):
            seen, group[rows] = self._see(x[rows], None if text is None else text[rows])
            log_p[rows], score[rows], flagged = seen.log_p, seen.score, seen.log_p < self.log_epsilon
            anomaly[rows] = self.svm.overrule(flagged, seen) if self.svm else flagged
            del seen  # or two blocks of z-scores would be held at once
        return Rated(log_p, score, anomaly, group)

    def see(self, x: Floats, text: pl.Series | None) -> Seen:
        """Returns the rows as the SVM is shown them."""
        return self._see(x, text)[0]

    def _see(self, x: Floats, text: pl.Series | None) -> tuple[Seen, Indices]:
        z, log_jacobian = self.scaler.forward(x)
        log_p, group = self.mixture.log_density(z)
        log_p += log_jacobian
        return Seen(z, log_p, self.calibration.score(log_p), text), group

    def explain(self, x: Floats, group: Indices) -> tuple[Floats, Floats]:
        """Returns each feature's expected value given the others, and its part of the squared distance.

        Both are (m, d). The part is about 1 in a normal row, and 0 where the value is missing.
        """
        expected, weight, scaler = np.empty(x.shape, order="F"), np.empty(x.shape, order="F"), self.scaler
        for rows in blocks(len(x), 4 * x.shape[1], at_least=256):
            mean, weight[rows] = self.mixture.conditionals(scaler.forward(x[rows])[0], group[rows])
            # One wild value drags along what is expected of its neighbours, but never past what the history held.
            np.minimum(np.maximum(scaler.backward(mean), scaler.lowest), scaler.highest, out=expected[rows])
        return expected, weight

    def band(self, expected: Floats, group: Indices) -> tuple[Floats, Floats]:
        """Returns the low and the high end of the range around what is expected, each (m, d)."""
        middle = self.scaler.forward(expected)[0]
        reach = _RANGE * self.mixture.deviations[group]
        return self.scaler.backward(middle - reach), self.scaler.backward(middle + reach)


class DensityState(msgspec.Struct, tag="density"):
    """What changes between refits."""

    samples: int = 0
    anomalies: list[int] = []  # the numbers of the last few among all samples
    baselines: Baselines | None = None  # where rows have keys


@dataclass(frozen=True, slots=True)
class DensityScores(Scores):
    """With what it takes to explain them."""

    observations: Observations
    matrix: Matrix
    rows: Normalised
    group: Indices
    filters: dict[str, Filter]


class DensityDetector(msgspec.Struct, frozen=True, kw_only=True, tag="density"):
    """With `keys`, the density sees each row as if it came from a usual key."""

    density: Density
    keys: KeyNorm | None = None

    online = False
    step = 0.0
    quiet = _QUIET

    @property
    def score_threshold(self) -> float:
        """The score at ε."""
        return self.density.score_threshold

    def log_p_at(self, score: float) -> float:
        """Returns the log density that has this score."""
        return self.density.calibration.log_p(score)

    def start(self, previous: object) -> DensityState:
        """Returns a state to score with, in which the keys keep their levels."""
        old = previous if isinstance(previous, DensityState) else DensityState()
        return DensityState(
            old.samples, old.anomalies, Baselines.following(old.baselines, self.keys) if self.keys else None
        )

    def score(self, state: DensityState, observations: Observations, settings: Settings) -> DensityScores:
        """Scores each row by itself."""
        matrix, text = observations.values, observations.text
        assert isinstance(matrix, Matrix)
        rows = state.baselines.normalise(observations, state.samples) if state.baselines else Normalised(matrix.x)
        found = self.density.rate(rows.x, text)
        cluster = found.group if len(self.density.mixture.weights) > 1 else None
        verdicts = found.log_p, found.score, found.anomaly, np.zeros(len(rows.x), bool), cluster, None
        scores = DensityScores(*verdicts, observations, matrix, rows, found.group, settings.filter)
        if settings.filter and len(flagged := np.flatnonzero(found.anomaly)):
            # What does not matter is judged as if it had not happened.
            usual, _, _, dropped = self._compare(scores, flagged)
            again = self.density.rate(
                np.where(dropped, usual, rows.x[flagged]), None if text is None else text[flagged]
            )
            found.log_p[flagged], found.score[flagged] = again.log_p, again.score
            found.anomaly[flagged] = again.anomaly & ~dropped.all(axis=1)
        flagged = np.flatnonzero(found.anomaly)
        scores.suspect[flagged] = self._beyond_chance(state, state.samples + flagged, found.score[flagged])
        state.samples += len(rows.x)
        return scores

    def explain(self, scores: DensityScores, rows: Indices) -> Explanation:
        """Ranks the features of some rows by their parts of the distance from the density's centre."""
        _, expected, weight, dropped = self._compare(scores, rows)
        weight = np.fmax(np.where(dropped, 0, weight) if scores.filters else weight, 0, order="C") + 1e-12
        # In a normal row the weights add up to about d, give or take √(2d).
        d = weight.shape[1]
        weight /= np.minimum(weight.sum(axis=1, keepdims=True), d + 5 * np.sqrt(2 * d) + 5)
        # Sorting the weights with each one's place in its low bits is several times as fast as np.argsort.
        bits = (1 << d.bit_length()) - 1
        top = bits - (np.sort(weight.view(np.int64) & ~bits | bits - np.arange(d))[:, ::-1][:, :EXPLAINED] & bits)
        each = np.arange(len(rows))[:, None]
        x = scores.matrix.x[rows[:, None], top]
        return Explanation(scores.matrix.features, rows, top, x, expected[each, top], weight[each, top])

    def points(self, scores: DensityScores, rows: Indices) -> ScoredPoints:
        """Returns each value of these rows, with three standard deviations on each side of what was expected."""
        taken, x = scores.rows.x[rows], scores.matrix.x[rows]
        usual, expected, _, _ = self._compare(scores, rows)
        low, high = (scores.rows.restored(rows, end) for end in self.density.band(usual, scores.group[rows]))
        with np.errstate(all="ignore"):
            strength = (x - expected) / np.where(x > expected, high - expected, expected - low)
            value, *others = (each.astype(np.float32).ravel() for each in (x, expected, low, high, strength))
        points = Points(
            scores.matrix.features, rows.repeat(x.shape[1]), np.tile(np.arange(x.shape[1]), len(x)), x.ravel()
        )
        return ScoredPoints(points, scores.observations.times, scores.observations.keys, value, *others, taken.ravel())  # type: ignore[call-arg]

    def _compare(self, scores: DensityScores, rows: Indices) -> tuple[Floats, Floats, Floats, Flags]:
        """Gives what was expected of a usual key and of each row's own, the weights, and what the filters drop."""
        usual, weight = self.density.explain(scores.rows.x.T.take(rows, axis=1).T, scores.group[rows])
        expected = scores.rows.restored(rows, usual)
        if not scores.filters:
            return usual, expected, weight, np.zeros((1, 1), bool)
        with np.errstate(all="ignore"):
            change = scores.matrix.x[rows] - expected
        return usual, expected, weight, unwanted(scores.filters, scores.matrix.features, slice(None), change)

    def _beyond_chance(self, state: DensityState, numbers: Indices, scores: Floats) -> Flags:
        """`threshold.rate` flags normal rows by design, so only those far past it, or in a burst, may page."""
        known = np.concatenate([np.full(_BURST, -np.inf), state.anomalies, numbers])
        state.anomalies = [*state.anomalies, *numbers[-_BURST:].tolist()][-_BURST:]
        span = numbers - known[len(known) - len(numbers) - _BURST + 1 : 1 - _BURST]
        burst: Flags = span < max(_BURST, _BY_CHANCE * 10 ** min(self.score_threshold, 4))
        return burst | (scores >= self.score_threshold + _FAR)


def density_of(detector: object) -> Density | None:
    """Returns the density of the users' own values that a detector has, if it has one, for a report to draw."""
    return detector.density if isinstance(detector, DensityDetector) and detector.keys is None else None
