"""The model of a series: a forecast, a Gaussian over its residuals, and ε from a budget of incidents."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.bundle import Job, Model
from monitor.config.settings import per_second
from monitor.data import INCIDENT, KEY, LABEL, TIME, Floats, Incident, Samples
from monitor.errors import Failure
from monitor.features.columns import fit_columns
from monitor.models.labels import best_log_epsilon
from monitor.models.rarity import Rarity
from monitor.models.series.detector import SeriesDetector, quiet_spell
from monitor.models.series.forecast import Forecast
from monitor.models.series.season import DAY
from monitor.models.series.surprise import LONG, Residuals
from monitor.training.forecast import Past, fit_forecast
from monitor.training.surprise import fit_surprise, high_peak, lasting_faults

FEWEST_SAMPLES = 10
_SPAN = 28 * DAY
_ENOUGH = 2_000  # samples: a slow series keeps so many, however far back they go
_ORDINARY = 3.0  # a peak that comes this many times as often as the budget allows is an ordinary one
_MARGIN = 5.5  # of squared distance, above such a peak: 16 times less likely
_WIDE_MARGIN = 0.08  # or this share of it, where very many features add up
_SAMPLES_FOR_A_PAGE = 300  # at least, or in a slow series the budget would reach its everyday values
_NEW_MESSAGES = 7.0  # the weight of them that is an anomaly by itself, unless the history often has more
_SPARE = 2  # the highest peaks never set ε: they may be faults


def fit_series(job: Job) -> Model:
    settings, history = job.settings, _recent(job.history)
    if len(history) < FEWEST_SAMPLES:
        raise Failure(f"There are {len(history)} samples, and a series needs {FEWEST_SAMPLES}. Give more history.")
    if INCIDENT in history:
        history = history.with_columns(history[INCIDENT] & ~_within(history, job.feedback.normal))
    columns = fit_columns(history, settings, job.layout)
    if not columns.names:
        raise Failure("There is no feature to fit on. `anomaly-monitor inspect` shows how each field is read.")
    past = Past.of(history, columns, timed=True)
    forecast, residuals = fit_forecast(past, columns, job, timed=True)
    normal = _normal(job, history, past, forecast, residuals)
    # New messages are too rare to have a scale: they get the one that puts ε at a stated weight of them.
    new = forecast.of_kind("new")
    weight = np.maximum(_NEW_MESSAGES, 1.5 * high_peak(residuals.now[normal][:, new], DAY / forecast.spacing))
    for view in (*residuals[:3], *residuals.before):
        view[:, new] = 0
    surprise, distance = fit_surprise(forecast, residuals, normal, len(past.groups.slots))
    limit = _limit(distance, normal, past, forecast, job)
    surprise.scales[:, new] = weight / np.sqrt(limit)
    log_epsilon, origin = surprise.log_peak - limit / 2, "incidents"
    if settings.threshold.epsilon is not None:
        log_epsilon, origin = float(np.log(settings.threshold.epsilon)), "setting"
    elif job.validation is not None and job.validation[LABEL].any():
        later = Past.of(job.validation, columns, timed=True)
        log_p = surprise.log_peak - surprise.distance(surprise.deviations(later.replay(forecast, job)[1])) / 2
        anomalous = job.validation[LABEL].fill_null(False).to_numpy()[later.order]
        log_epsilon, origin = best_log_epsilon(log_p, anomalous, log_epsilon), "labels"
    rarity = Rarity.of(surprise.log_peak - distance[normal] / 2)
    gaps = np.sort(np.nan_to_num(past.gaps))
    detector = SeriesDetector(
        surprise=surprise,
        rarity=rarity,
        log_epsilon=log_epsilon,
        score_threshold=float(rarity.score(np.array([log_epsilon]))[0]),
        longest_gap=float(gaps[: -len(past.groups.slots)].max(initial=0)),
    )
    unseen = [name for name, spread in zip(columns.names, forecast.scaler.spread, strict=True) if not spread]
    summary = {
        "samples": len(history),
        "features": list(columns.names),
        "log_epsilon": log_epsilon,
        "epsilon_from": origin,
        "notes": [f"The history has no value for {', '.join(unseen)}."] if unseen else [],
        "transforms": _transforms(forecast, columns.names),
    }
    return job.model(columns, forecast=forecast, series=detector, summary=summary)


def _recent(history: Samples) -> Samples:
    times = history[TIME].forward_fill().backward_fill().to_numpy()
    ordered = np.sort(times)
    # Not the very latest, which may be a wrong one.
    end = ordered[-1 - min(LONG, len(times) // 100)]
    start = min(end - _SPAN, max(ordered[-min(_ENOUGH, len(times))], end - 12 * _SPAN))
    return history.filter((times >= start) & (times <= end + _SPAN))


def _within(history: Samples, incidents: list[Incident]) -> pl.Series:
    inside = pl.repeat(False, len(history), eager=True)
    for incident in incidents:
        if incident.start is not None:
            during = history[TIME].is_between(incident.start, incident.end or np.inf).fill_null(False)
            inside |= during if incident.key is None else during & history[KEY].eq_missing(incident.key)
    return inside


def _normal(job: Job, history: Samples, past: Past, forecast: Forecast, residuals: Residuals) -> NDArray[np.bool_]:
    """The samples that show how far the series strays when nothing is wrong."""
    faults = lasting_faults(forecast, residuals, past.in_incident)
    if forecast.lines is not None:
        faults |= past.in_incident & (past.x[:, 0] == 0)
    if LABEL in history:
        faults |= history[LABEL].fill_null(False).to_numpy()[past.order]
    faults |= _within(history, job.feedback.anomalous).to_numpy()[past.order]
    for start, end in job.feedback.pauses:
        faults |= (past.times >= start) & (past.times <= end)
    # The averages are slow to show a fault, and carry it on for a while.
    normal = np.convolve(faults, np.ones(2 * LONG + 1))[LONG:][: len(faults)] == 0
    return normal if normal.sum() >= FEWEST_SAMPLES else np.ones(len(faults), bool)


def _limit(distance: Floats, normal: NDArray[np.bool_], past: Past, forecast: Forecast, job: Job) -> float:
    """The squared distance at ε: what peaks passed as often as the budget allows, or well above ordinary ones."""
    quiet = quiet_spell(forecast.spacing)
    passed = np.nan_to_num(past.gaps, nan=forecast.spacing).clip(0, 2 * forecast.spacing)
    spells = passed.cumsum() // quiet
    highest = np.maximum.reduceat(np.where(normal, distance, 0), np.flatnonzero(np.diff(spells, prepend=-1)))
    around = np.lib.stride_tricks.sliding_window_view(np.pad(highest, 2), 5).max(axis=1)
    peaks = np.sort(highest[highest == around])[::-1]
    # The budget is the whole stream's, and the history may hold only some of its keys.
    keys = max(len(past.groups.slots), (job.recent or {}).get("keys", 1))
    allowed = per_second(job.settings.threshold.incidents) * max(passed[normal].sum(), forecast.spacing) / keys
    allowed = min(allowed, normal.sum() / _SAMPLES_FOR_A_PAGE)
    ordinary = _ORDINARY * allowed

    def peak(rank: float) -> float:
        return float(peaks[min(max(int(rank), _SPARE), len(peaks) // 2)])

    # A short history has not seen its ordinary peaks yet: they are as much rarer as it is too short.
    unseen = 3 * np.log(max(1, _SPARE / ordinary))
    return float(max(peak(allowed), peak(ordinary) + max(_MARGIN, _WIDE_MARGIN * peak(ordinary)) + unseen))


def _transforms(forecast: Forecast, names: tuple[str, ...]) -> dict[str, str]:
    formulas = {
        name: "rise in a second" if forecast.counters[index] else forecast.scaler.formula(index)
        for index, name in enumerate(names)
    }
    return {name: formula for name, formula in formulas.items() if formula}
