"""Finds the rows of a history that are not normal, so that they shape neither the model nor ε."""

import numpy as np

from monitor.core.arrays import Flags, Floats
from monitor.detectors.density.gaussians import MixtureConfig, fit_mixture
from monitor.detectors.density.scaling import LARGEST

_MOST = 0.02  # unasked, never more than this share of a history is left out at a step
_GLITCH = 100
_STRAY = 10
_FEW_VALUES = 20


def glitches(x: Floats) -> Flags:
    """Rows with a value a hundred ranges away from a feature's other values, such as -9999 or an overflowed counter.

    One of them would flatten all the other z-scores of its feature.
    """
    found = np.zeros(len(x), bool)
    for column in x.T:
        finite = np.isfinite(column)
        distinct = np.clip(np.unique(column[finite]), -LARGEST, LARGEST)
        if len(distinct) >= _FEW_VALUES:
            spare = max(1, int(_MOST * len(distinct)))
            low, high = distinct[spare], distinct[-1 - spare]
            wild = finite & ((column < low - _GLITCH * (high - low)) | (column > high + _GLITCH * (high - low)))
            if wild.sum() <= max(1, _MOST * len(x)):
                found |= wild
    return found if found.sum() <= max(1, _MOST * len(x)) else np.zeros(len(x), bool)


def strays(x: Floats, held_out: Floats) -> Flags:
    """Rows many times further below the usual log density than even the rare ones are."""
    usual, rare = np.quantile(held_out, [0.5, _MOST]).tolist()
    # A seldom-set flag or a small count costs about 100 for one step, and that is no dirt.
    stepped = any(1 < len(np.unique(column[np.isfinite(column)])) < _FEW_VALUES for column in x.T)
    return held_out < float(usual - _STRAY * max(usual - rare, 25 if stepped else 3))


def lowest(log_p: Floats, share: float) -> Flags:
    """At most that share of the rows; equal rows stay or go together."""
    rounded = log_p.round(6)
    return rounded < float(np.sort(rounded)[int(np.ceil(share * len(log_p)))])


def outlying(z: Floats, share: float, independent: bool) -> Flags:
    """The share of rows least like one Gaussian of the rest. In a mixture they would get a group of their own."""
    dirty = np.zeros(len(z), bool)
    for _ in range(5):
        gaussian = fit_mixture(z[~dirty], MixtureConfig(independent, floor=1e-3))
        dirty = lowest(gaussian.log_density(z)[0], share)
    return dirty
