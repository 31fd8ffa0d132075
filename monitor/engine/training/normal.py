"""Which samples of a series' history show how far it strays when nothing is wrong."""

import numpy as np
import polars as pl

from monitor.core.arrays import Flags
from monitor.core.incident import Feedback, Incident
from monitor.core.records import KEY, LABEL, TIME, Samples
from monitor.detectors.series.forecast import ALWAYS_BAD, Forecast
from monitor.detectors.series.season import DAY
from monitor.detectors.series.surprise import LASTING, LONG, Residuals
from monitor.engine.training.forecast import Past
from monitor.engine.training.peaks import peaks
from monitor.incidents.feedback import paused

FEWEST_SAMPLES = 10
_CLEAR = 3.0  # times as far off as on a usual day
_LEAST_USUAL = 0.6  # of the feature's swing
_MORE_THAN_CHANCE = 2.0


def normal_samples(history: Samples, past: Past, forecast: Forecast, residuals: Residuals, feedback: Feedback) -> Flags:
    """In the order of `past`."""
    never_normal = (residuals.now[:, forecast.of_kind(*ALWAYS_BAD)] > _MORE_THAN_CHANCE).any(axis=1)
    if forecast.lines is not None:
        never_normal |= past.x[:, 0] == 0
    told = within(history, feedback.anomalous)
    if LABEL in history:
        told |= history[LABEL].fill_null(False)
    faults = _lasting(forecast, residuals) | (never_normal & past.in_incident)
    faults |= told.to_numpy()[past.order] | paused(past.times, feedback)
    # The averages are slow to show a fault, and carry it on for a while.
    normal = np.convolve(faults, np.ones(2 * LONG + 1))[LONG:][: len(faults)] == 0
    return normal if normal.sum() >= FEWEST_SAMPLES else np.ones(len(faults), bool)


def within(history: Samples, incidents: list[Incident]) -> pl.Series:
    inside = pl.repeat(False, len(history), eager=True)
    for incident in incidents:
        if incident.start is not None:
            during = history[TIME].is_between(incident.start, incident.end or np.inf).fill_null(False)
            inside |= during if incident.key is None else during & history[KEY].eq_missing(incident.key)
    return inside


def _lasting(forecast: Forecast, residuals: Residuals) -> Flags:
    """Samples in which some feature has stood, for a while, clearly further off than on a usual day."""
    size = np.minimum(np.abs(residuals.long), np.abs(residuals.now))
    usual = np.maximum(np.median(peaks(size, DAY / forecast.spacing), axis=0), _LEAST_USUAL)
    far = (size > _CLEAR * usual).any(axis=1)
    return np.asarray(np.convolve(far, np.ones(LASTING))[: len(size)] == LASTING)
