"""Fits the Gaussian over a forecast's residuals."""

import numpy as np
from msgspec.structs import replace

from monitor.core.arrays import Flags, Floats
from monitor.detectors.series.forecast import ALWAYS_BAD, Forecast
from monitor.detectors.series.season import DAY, HOUR, Singles
from monitor.detectors.series.surprise import Residuals, Surprise
from monitor.engine.training.budget import Budget
from monitor.engine.training.peaks import deviation, high_peak
from monitor.engine.training.scales import widened

_ENOUGH = 8_000  # samples, for a regression or a correlation
_KNEE = 3.0
_KNEE_OF_ERRORS = 30.0  # they need no other feature to bear them out
_CORRELATION = 1 / 3  # how far the correlations of the history are believed
_MOST_CORRELATED = 256  # features
_NEW_MESSAGES = 7.0  # the weight of them that is an anomaly by itself, unless the history often has more
_HELD = 6.0  # deviations: in a young model, a change that lasts is an anomaly from here


def fit_surprise(forecast: Forecast, residuals: Residuals, normal: Flags, budget: Budget) -> tuple[Surprise, float]:
    """With the squared distance at ε. It clears the new messages out of `residuals`."""
    rows = np.flatnonzero(normal)
    some = rows[:: (len(rows) // _ENOUGH) | 1]
    block = 6 * HOUR / forecast.spacing
    # New messages are too rare to have a scale: they get the one that puts ε at a stated weight of them.
    new = forecast.of_kind("new")
    weight = np.maximum(_NEW_MESSAGES, 1.5 * high_peak(residuals.now[:, new][rows], DAY / forecast.spacing))
    for view in residuals:
        view[:, new] = 0

    reach = high_peak(np.abs(residuals.now[rows]), block)
    carry = _regression(*(view[some].clip(-reach, reach) for view in (residuals.now, *residuals.before)))
    measured = np.stack([deviation(view[rows], block) for view in residuals.views(carry)])
    scales = widened(measured, deviation(residuals.now[rows], block), forecast, len(rows)).astype(np.float32)
    # What has not moved yet has no scale to speak of, so the size of its first blip says little.
    knee = _KNEE - (_KNEE - 1) * forecast.youth * (forecast.scaler.lowest == forecast.scaler.highest)
    knee = np.where(forecast.of_kind(*ALWAYS_BAD), _KNEE_OF_ERRORS, knee).astype(np.float32)
    surprise = Surprise(carry=carry, scales=scales, knee=knee, whitener=None)
    deviations = surprise.deviations(residuals)
    surprise = replace(surprise, whitener=_whitener(deviations[some]))
    limit = budget.limit(surprise.distance(deviations)[rows])
    scales[:, new] = weight / np.sqrt(limit)
    if forecast.youth:
        # So short a history must allow for spikes far higher than its own, but not for a change that lasts.
        lasting = np.maximum(_HELD * scales[-1], 2 * high_peak(residuals.held[rows], block))
        surprise = replace(surprise, lasting=lasting / forecast.youth, decisive=float(np.sqrt(1.2 * limit)))
    return surprise, limit


def _regression(target: Singles, *inputs: Singles) -> Singles:
    """Ridge weights (3, d) of each feature on its own past."""
    past = np.stack([each.T for each in inputs], axis=1).astype(np.float64)
    gram = past @ past.transpose(0, 2, 1)
    gram += np.eye(len(inputs)) * (1e-3 * np.trace(gram, axis1=1, axis2=2) + 1e-30)[:, None, None]
    return np.linalg.solve(gram, past @ target.T[:, :, None])[..., 0].T.astype(np.float32)


def _whitener(z: Floats) -> Floats | None:
    n, d = z.shape
    if d > _MOST_CORRELATED:
        return None
    covariance = _CORRELATION * z.T @ z / n + (1 - _CORRELATION) * np.eye(d)
    return np.linalg.inv(np.linalg.cholesky(covariance)).T.copy()
