"""Finds the rows of a history that are not normal, so that they shape neither the model nor ε.

A mixture gives any fault that recurs a group of its own, and then finds it normal. So these rows are looked for by
other means: by their values, by what they log, and by their distance from one robustly fitted Gaussian.
"""

import re
from collections.abc import Sequence

import numpy as np

from monitor.core.arrays import Flags, Floats
from monitor.core.series import Kind
from monitor.detectors.density.gaussians import MixtureConfig, fit_gaussian
from monitor.detectors.density.scaling import LARGEST

_MOST = 0.02  # unasked, never more than this share of a history is left out at a step
_RANGES = 100
_TIMES_RARER = 10
_FEW_VALUES = 20
_MOST_FAILING = 0.05  # errors in more of the samples than this are how the system works
_TROUBLE = re.compile(r"\b(?:warn|error|fail|fatal|panic|timeout|timed out|refused|denied)|exception", re.IGNORECASE)


def gross_errors(x: Floats) -> Flags:
    """Flags the rows with a value a hundred ranges away from the others, such as -9999 or an overflowed counter.

    One of them would flatten all the other z-scores of its feature.
    """
    found = np.zeros(len(x), bool)
    for column in x.T:
        finite = np.isfinite(column)
        distinct = np.clip(np.unique(column[finite]), -LARGEST, LARGEST)
        if len(distinct) >= _FEW_VALUES:
            spare = max(1, int(_MOST * len(distinct)))
            low, high = distinct[spare], distinct[-1 - spare]
            wild = finite & ((column < low - _RANGES * (high - low)) | (column > high + _RANGES * (high - low)))
            if wild.sum() <= max(1, _MOST * len(x)):
                found |= wild
    return found if found.sum() <= max(1, _MOST * len(x)) else np.zeros(len(x), bool)


def rare_failures(x: Floats, names: Sequence[str], kinds: Sequence[Kind]) -> Flags:
    """Flags the samples of a log, such as sessions, that failed in a way that few others do.

    Such a sample has errors, or a rare message that tells of trouble, or it stopped short: it lacks a message that
    nearly all samples have, and has no rare one in its place. A rare sample with harmless messages of its own is just
    another kind of work.
    """
    counted = np.flatnonzero(np.isin(kinds, ("share", "errors")))
    has, lacks = x[:, counted] > 0, x[:, counted] == 0
    errors = np.array(kinds)[counted] == "errors"
    troubled = errors | np.array([bool(_TROUBLE.search(name)) for name in names])[counted]
    rare = has.mean(axis=0) <= np.where(errors, _MOST_FAILING, _MOST)
    stopped_short = lacks[:, has.mean(axis=0) >= 1 - _MOST].any(axis=1) & ~has[:, rare].any(axis=1)
    found: Flags = has[:, rare & troubled].any(axis=1) | stopped_short
    return found if found.mean() <= 2 * _MOST_FAILING else np.zeros(len(x), bool)


def far_below(x: Floats, held_out: Floats, known: Flags) -> Flags:
    """Adds to `known` the rows that are many times further below the usual log density than the rare ones are."""
    usual, rare = np.quantile(held_out[~known], [0.5, _MOST]).tolist()
    # A seldom-set flag or a small count costs about 100 for one step, and that is no fault.
    stepped = any(1 < len(np.unique(column[np.isfinite(column)])) < _FEW_VALUES for column in x.T)
    return known | (held_out < float(usual - _TIMES_RARER * max(usual - rare, 25 if stepped else 3)))


def least_likely(log_p: Floats, share: float) -> Flags:
    """Flags at most this share of the rows, those of the lowest density. Equal rows stay or go together."""
    rounded = log_p.round(6)
    return rounded < float(np.sort(rounded)[int(np.ceil(share * len(log_p)))])


def outliers(z: Floats, share: float, independent: bool) -> Flags:
    """Flags the share of the rows that is least like one Gaussian of the rest (trimmed likelihood)."""
    left_out = np.zeros(len(z), bool)
    for _ in range(5):
        gaussian = fit_gaussian(z[~left_out], MixtureConfig(independent, floor=1e-3))
        left_out = least_likely(gaussian.log_density(z)[0], share)
    return left_out
