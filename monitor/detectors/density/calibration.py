"""Turns a log density into a score, which says how rare it is in normal history, in powers of ten.

The score is -log10 of the empirical distribution function of held-out log densities. Past the rarest of those it
follows a Pareto tail, so that it keeps rising and still orders the samples.
"""

from functools import cached_property

import msgspec
import numpy as np

from monitor.core.arrays import Floats

_KNOTS = 96
_CELLS = 4096
_TAIL_ROWS = 30
_TAIL_INDEX = 4  # past the history, rarity grows as a Pareto tail of this index: real tails are heavier than Gaussian


class ScoreCalibration(msgspec.Struct, frozen=True, dict=True):
    """A strictly falling curve through held-out log densities, carried on smoothly past both of its ends."""

    log_ps: Floats  # rising
    scores: Floats  # falling
    tail: float  # how far log p falls, at the rare end, while samples become e times rarer

    @classmethod
    def of(cls, held_out: Floats) -> "ScoreCalibration":
        """Fits the curve to the log densities of rows that the model was not fitted on."""
        # Equal rows differ by rounding; were they kept apart, the curve would have a cliff between them.
        ordered = np.sort(held_out.round(6))
        m = len(ordered)
        ranks = np.concatenate([np.geomspace(1, m, _KNOTS), np.linspace(1, m, _KNOTS // 4)])
        log_ps = np.unique(ordered[ranks.round().astype(int) - 1])
        scores = -np.log10(np.searchsorted(ordered, log_ps, side="right") / (m + 1))
        rarest = ordered[: min(_TAIL_ROWS, m // 4 + 1)]
        # A single Gaussian's tail is 1, and none is lighter.
        return cls(log_ps, scores, max(1.0, float(np.median(rarest[-1] - rarest) / np.log(2))))

    def score(self, log_p: Floats) -> Floats:
        """Returns the score of each log density."""
        score = self._between_knots(log_p)
        below, above = np.flatnonzero(log_p < self.log_ps[0]), np.flatnonzero(log_p > self.log_ps[-1])
        score[below] += _TAIL_INDEX * np.log1p((self.log_ps[0] - log_p[below]) / (_TAIL_INDEX * self.tail)) / np.log(10)
        score[above] /= 1 + log_p[above] - self.log_ps[-1]
        return score

    @cached_property
    def _grid(self) -> tuple[float, Floats, Floats]:
        """An even grid's step, the score at each cell's start, and its rise there: NaN if the cell has a knot."""
        step = max(float(self.log_ps[-1] - self.log_ps[0]) / _CELLS, 1e-9)
        starts = np.interp(self.log_ps[0] + step * np.arange(_CELLS + 2), self.log_ps, self.scores)
        rises = np.diff(starts)
        rises[((self.log_ps - self.log_ps[0]) / step).astype(np.intp)] = rises[-1] = np.nan
        return step, starts, rises

    def _between_knots(self, log_p: Floats) -> Floats:
        """Interpolates like np.interp, but searches only for the values in a grid cell that holds a knot."""
        step, starts, rises = self._grid
        place = np.fmin(np.fmax((log_p - self.log_ps[0]) / step, 0), _CELLS)
        cell = place.astype(np.intp)
        score: Floats = starts.take(cell) + (place - cell) * rises.take(cell)
        near = np.flatnonzero(np.isnan(score))
        score[near] = np.interp(log_p[near], self.log_ps, self.scores)
        return score

    def log_p(self, score: float) -> float:
        """Returns the log density that has this score."""
        beyond = max(0.0, score - self.scores[0])
        inside = np.interp(score, self.scores[::-1], self.log_ps[::-1])
        return float(inside - _TAIL_INDEX * self.tail * (10 ** (beyond / _TAIL_INDEX) - 1))
