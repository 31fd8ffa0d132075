"""Widens the measured scales where they would page on what does not matter, or on what is not yet known.

Scales are (3, d), a row for each view. In their units a feature's whole swing is 1, and so is chance in a share.
"""

import numpy as np

from monitor.core.arrays import Floats
from monitor.detectors.series.forecast import ALWAYS_BAD, SHARES, Forecast
from monitor.detectors.series.season import Singles
from monitor.detectors.series.surprise import LONG, SHORT

_OF_SWING = 0.5  # no scale is less than this much of the swing,
_OF_RESIDUAL = 1.5  # unless that is this many times the residual's: a well-forecast feature keeps its edge
_LEAST = 0.005
_STILL = 0.01  # of its own size, for a feature that has never moved
_DRIFT = np.array([[1.0], [6.0], [6.0]])  # how many times its drift so far a young series may yet go
_CAUTION = np.array([[2.0], [1.5], [0.8]])  # a single sample is weaker evidence than a run
_OF_COUNTS = 0.8  # the logarithm of a count has no spikes of its own, so it is trusted more
_UNSURE = 30  # samples: from so many, a scale may be half of what it should be


def widened(scales: Singles, residual: Singles, forecast: Forecast, samples: int) -> Floats:
    """`residual` is the deviation of the plain difference from the forecast."""
    least = np.maximum(scales, _least_that_matters(residual, forecast))
    drift = np.sqrt((scales[-1] ** 2 - residual**2 / LONG).clip(min=0))
    cautious = np.maximum(least, _DRIFT * forecast.youth**2 * drift) * _caution(forecast, samples)
    return np.where(forecast.of_kind(*ALWAYS_BAD), least, cautious)


def _least_that_matters(residual: Singles, forecast: Forecast) -> Floats:
    least = np.where(forecast.of_kind("count"), _OF_SWING * residual, np.minimum(_OF_SWING, _OF_RESIDUAL * residual))
    least = np.maximum(least, np.where(residual == 0, _STILL, _LEAST))
    chance = np.array([[1], [SHORT], [LONG]]) ** -0.5
    return np.where(forecast.of_kind(*SHARES), np.maximum(chance, residual), least)


def _caution(forecast: Forecast, samples: int) -> Floats:
    # The more features there are to bear a sample out, the less the view matters.
    by_view = 1 + (_CAUTION - 1) / np.sqrt(len(forecast.kinds))
    # A season fits the samples that it was fitted on better than it will fit the next.
    fitted = _UNSURE + (len(forecast.season.table) // 7 * forecast.season.table.any(axis=0) if forecast.season else 0)
    caution: Floats = by_view * (1 + fitted / samples) * np.where(forecast.of_kind("count"), _OF_COUNTS, 1)
    return caution
