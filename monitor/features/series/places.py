"""Finds the slices that a change is concentrated in.

Each slice has a weight, which is its traffic, and an excess of the measure over what was expected. A few values of a
field are named if they hold most of the excess, and if the rest of the field has far less of it for its weight. That
is the test of taking a place away and seeing whether the anomaly goes too. Fields are ranked by a likelihood ratio,
which says how unlikely their concentration is by chance (a G-test for counts).
"""

from typing import NamedTuple

import numpy as np

from monitor.core.arrays import Flags, Floats, Indices

_MOST_IN_FIELD = 6
_MUCH = 0.5  # of the excess, which a field's places must hold together
_SOME = 0.12  # and each of them
_CONCENTRATED = 3.0  # times the excess, for each unit of weight, of the rest of the field
_UNLIKELY = 3.0  # the log likelihood ratio from which a concentration is no chance
_OF_BEST = 0.15  # of the best field's ratio, which another field needs
_FEWEST_LINES = 3.0
_SLOWER = np.log(1.4)
_VARIANCE = 0.5  # of the natural logarithm of one request's latency


class Candidates(NamedTuple):
    """The arrays have an entry for each slice."""

    groups: np.ndarray  # the same for the slices of one field
    excess: Floats  # in lines; or for a latency, the sum of its requests' log ratios to what was expected
    weight: Floats
    certain: Flags  # it is known to be at fault, so it is named unless the rest of its field is too


class Concentration(NamedTuple):
    at: int  # among the candidates
    share: float  # of the excess
    likelihood: float  # that of its field


def concentrations(candidates: Candidates, *, counts: bool, whole: float = 0.0) -> list[Concentration]:
    """Returns the places that hold the change, the likeliest first, or none if it is everywhere.

    `whole` is the excess of all the lines, where that is known.
    """
    fields = [np.flatnonzero(candidates.groups == group) for group in np.unique(candidates.groups)]
    # A field that only some lines have must still explain the change in all of them.
    whole = max([whole, *(candidates.excess[at].sum() for at in fields)]) if counts else 0.0
    found = [each for at in fields for each in _in_field(candidates, at, whole, counts)]
    found.sort(key=lambda each: -each.likelihood)
    return [each for each in found if each.likelihood >= _OF_BEST * found[0].likelihood or candidates.certain[each.at]]


def _in_field(candidates: Candidates, at: Indices, whole: float, counts: bool) -> list[Concentration]:
    excess, weight, certain = candidates.excess[at], candidates.weight[at], candidates.certain[at]
    whole, traffic = max(whole, excess.sum(), excess.max()), weight.sum()
    if whole <= 0 or traffic <= 0:
        return []
    shares, usual = excess / whole, weight / traffic
    large = excess >= _FEWEST_LINES if counts else (excess > 0) & (excess >= _SLOWER * weight)
    stands_out = large & (shares >= _SOME) & (shares > usual + np.minimum(usual, 1 - usual) / 2)
    named = np.flatnonzero(stands_out | (certain & (excess > 0)))
    named = named[np.argsort(-excess[named], kind="stable")][:_MOST_IN_FIELD]
    held, size = excess[named].sum(), usual[named].sum()
    whole = max(whole, held)
    share = held / whole
    if not len(named) or size > 0.95 or share * (1 - size) < _CONCENTRATED * (1 - share) * size:
        return []
    if counts:
        likelihood = whole * sum(
            p * np.log(p / max(q, 1e-4)) for p, q in ((share, size), (1 - share, 1 - size)) if p > 0
        )
    else:
        apart = held / (size * traffic) - (excess.sum() - held) / ((1 - size) * traffic)
        likelihood = apart**2 * size * (1 - size) * traffic / (2 * _VARIANCE)
    # Among many values, some stand out by chance.
    likelihood -= len(named) * np.log(len(at))
    if not certain[named].any() and (share < _MUCH or likelihood < _UNLIKELY):
        return []
    return [Concentration(int(at[i]), float(excess[i] / whole), max(float(likelihood), 0.0)) for i in named]
