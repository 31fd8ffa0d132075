"""The score: how rare a log density is in normal history, in powers of ten."""

import msgspec
import numpy as np

from monitor.data import Floats

_KNOTS = 96
_TAIL_ROWS = 30
_TAIL_INDEX = 4  # past the history, rarity grows as a Pareto tail of this index: real tails are heavier than Gaussian


class Rarity(msgspec.Struct, frozen=True):
    """A strictly falling curve through held-out log densities, carried on smoothly past both of its ends."""

    log_ps: Floats  # rising
    scores: Floats  # falling
    tail: float  # how far log p falls, at the rare end, while samples become e times rarer

    @classmethod
    def of(cls, held_out: Floats) -> "Rarity":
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
        score: Floats = np.interp(log_p, self.log_ps, self.scores)
        below, above = np.flatnonzero(log_p < self.log_ps[0]), np.flatnonzero(log_p > self.log_ps[-1])
        score[below] += _TAIL_INDEX * np.log1p((self.log_ps[0] - log_p[below]) / (_TAIL_INDEX * self.tail)) / np.log(10)
        score[above] /= 1 + log_p[above] - self.log_ps[-1]
        return score

    def log_p(self, score: float) -> float:
        """The log density that has this score."""
        beyond = max(0.0, score - self.scores[0])
        inside = np.interp(score, self.scores[::-1], self.log_ps[::-1])
        return float(inside - _TAIL_INDEX * self.tail * (10 ** (beyond / _TAIL_INDEX) - 1))
