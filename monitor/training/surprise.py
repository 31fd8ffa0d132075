"""Fits the Gaussian over a forecast's residuals."""

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from monitor.data import Floats
from monitor.models.series.forecast import ALWAYS_BAD, SHARES, Forecast
from monitor.models.series.season import DAY, HOUR, Singles
from monitor.models.series.surprise import LONG, SHORT, Residuals, Surprise

_ENOUGH = 8_000  # samples, for a regression or a correlation
_WILDEST = 0.03  # the share of a feature's peaks that count only as much as the next one
_OF_SWING = 0.5  # no scale is less than this much of the feature's whole swing,
_OF_RESIDUAL = 1.5  # unless it is this many times the residual's: a well-forecast feature keeps its edge
# For each view, with one feature: a single sample is weaker evidence than a run, unless other features bear it out.
_CAUTION = np.array([[2.0], [1.5], [0.8]])
_OF_COUNTS = 0.8  # the logarithm of a count has no spikes of its own, so it is trusted more
_DRIFT = np.array([[2.0], [6.0], [6.0]])  # in each view, how many times its drift so far a young series may yet go
_YOUTH = 14 * HOUR
_UNSURE = 30  # samples: from so many, a scale may be half of what it should be
_LEAST = 0.005  # of the swing
_STILL = 0.01  # of its own size, for a feature that has never moved
_KNEE = 3.0
_KNEE_OF_ERRORS = 30.0  # they need no other feature to bear them out
_CORRELATION = 1 / 3  # how far the correlations of the history are believed
_MOST_CORRELATED = 256
_CLEAR = 3.0
_LEAST_USUAL = 0.6  # of the swing
_LASTING = 10  # samples
_MORE_THAN_CHANCE = 2.0


def lasting_faults(forecast: Forecast, residuals: Residuals, in_incident: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Samples in which some feature has stood, for a while, several times further off than on a usual day."""
    size = np.minimum(np.abs(residuals.long), np.abs(residuals.now))
    usual = np.maximum(np.median(_peaks(size, DAY / forecast.spacing), axis=0), _LEAST_USUAL)
    far = (size > _CLEAR * usual).sum(axis=1) > 0
    errors = (residuals.now[:, forecast.of_kind(*ALWAYS_BAD)] > _MORE_THAN_CHANCE).any(axis=1) & in_incident
    faults: NDArray[np.bool_] = errors | (np.convolve(far, np.ones(_LASTING))[: len(far)] == _LASTING)
    return faults


def fit_surprise(
    forecast: Forecast, residuals: Residuals, normal: NDArray[np.bool_], keys: int
) -> tuple[Surprise, Floats]:
    """With each sample's squared distance under it."""
    rows = np.flatnonzero(normal)
    some = rows[:: (len(rows) // _ENOUGH) | 1]
    block = 6 * HOUR / forecast.spacing
    now = residuals.now
    reach = high_peak(np.abs(now[rows]), block)
    carry = _regression(now[some].clip(-reach, reach), [each[some].clip(-reach, reach) for each in residuals.before])
    measured = np.stack([_deviation(view[rows], block) for view in residuals.views(carry)])
    scales = _cautious(measured, _deviation(now[rows], block), forecast, len(rows), keys)
    knee = np.where(forecast.of_kind(*ALWAYS_BAD), _KNEE_OF_ERRORS, _KNEE).astype(np.float32)
    surprise = Surprise(carry=carry, scales=scales.astype(np.float32), knee=knee, whitener=None)
    deviations = surprise.deviations(residuals)
    if len(knee) <= _MOST_CORRELATED:
        z = deviations[some].astype(np.float64)
        covariance = _CORRELATION * z.T @ z / len(z) + (1 - _CORRELATION) * np.eye(len(knee))
        surprise = replace(surprise, whitener=np.linalg.inv(np.linalg.cholesky(covariance)).T.copy())
    return surprise, surprise.distance(deviations)


def _peaks(size: Singles, block: float) -> Singles:
    """The highest value of each block of so many samples, with smaller blocks where there would be too few."""
    block = min(max(block, LONG), len(size) / 8)
    return np.maximum.reduceat(size, np.arange(0, len(size), max(1, int(block))))


def high_peak(size: Singles, block: float) -> Singles:
    """What a feature reaches now and then. One or two faults do not raise it."""
    peaks = np.sort(_peaks(size, block), axis=0)
    high: Singles = peaks[-1 - max(2, int(_WILDEST * len(peaks)))]
    return high


def _deviation(view: Singles, block: float) -> Singles:
    size = np.abs(view)
    np.minimum(size, high_peak(size, block), out=size)
    deviation: Singles = np.sqrt(np.einsum("ij,ij->j", size, size) / len(size))
    return deviation


def _regression(target: Singles, inputs: list[Singles]) -> Singles:
    """Ridge weights (3, d) of each feature on its own past."""
    past = np.stack([each.T for each in inputs], axis=1).astype(np.float64)
    gram = past @ past.transpose(0, 2, 1)
    gram += np.eye(len(inputs)) * (1e-3 * np.trace(gram, axis1=1, axis2=2) + 1e-30)[:, None, None]
    return np.linalg.solve(gram, past @ target.T[:, :, None])[..., 0].T.astype(np.float32)


def _cautious(scales: Singles, residual: Singles, forecast: Forecast, samples: int, keys: int) -> Floats:
    """The (3, d) scales of the views, widened where they would page on what does not matter or is not yet known.

    In the units of y a feature's whole swing is 1, and so is the part of chance in a share.
    """
    chance = np.array([[1], [SHORT], [LONG]]) ** -0.5
    counts = forecast.of_kind("count")
    least = np.where(counts, _OF_SWING * residual, np.minimum(_OF_SWING, _OF_RESIDUAL * residual))
    least = np.maximum(least, np.where(residual == 0, _STILL, _LEAST))
    least = np.where(forecast.of_kind(*SHARES), np.maximum(chance, residual), least)
    # Until a night and a day have been seen, whatever drifts may be about to drift much further.
    youth = max(0, 1 - samples / keys * forecast.spacing / _YOUTH)
    drift = np.sqrt((scales[-1] ** 2 - residual**2 / LONG).clip(min=0))
    # A season fits the samples that it was fitted on better than it will fit the next.
    fitted = _UNSURE + (len(forecast.season.table) // 7 * forecast.season.table.any(axis=0) if forecast.season else 0)
    caution = (1 + (_CAUTION - 1) / np.sqrt(len(residual))) * (1 + fitted / samples) * np.where(counts, _OF_COUNTS, 1)
    widened = np.maximum(np.maximum(scales, least), _DRIFT * youth * drift) * caution
    return np.where(forecast.of_kind(*ALWAYS_BAD), np.maximum(scales, least), widened)
