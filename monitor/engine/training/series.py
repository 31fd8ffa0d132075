"""The model of a series: a forecast, a Gaussian over its residuals, and ε from a budget of incidents."""

import numpy as np

from monitor.core.errors import Failure
from monitor.core.records import INCIDENT, LABEL, TIME, Samples
from monitor.detectors.density.calibration import ScoreCalibration
from monitor.detectors.series.detector import SeriesDetector
from monitor.detectors.series.forecast import Forecast
from monitor.detectors.series.season import DAY
from monitor.detectors.series.surprise import LONG
from monitor.detectors.threshold import Labelled, best_log_epsilon
from monitor.engine.training.budget import Budget
from monitor.engine.training.forecast import Past, fit_forecast
from monitor.engine.training.normal import FEWEST_SAMPLES, normal_samples, within
from monitor.engine.training.second_stage import Ordinary, with_svm
from monitor.engine.training.surprise import fit_surprise
from monitor.features.columns import fit_columns
from monitor.state.model_file import Job, Model

_SPAN = 28 * DAY
_ENOUGH = 2_000  # samples: a slow series keeps so many, however far back they go


def fit_series(job: Job) -> Model:
    settings, history = job.settings, _recent(job.history)
    if len(history) < FEWEST_SAMPLES:
        raise Failure(f"There are {len(history)} samples, and a series needs {FEWEST_SAMPLES}. Give more history.")
    if INCIDENT in history:
        history = history.with_columns(history[INCIDENT] & ~within(history, job.feedback.normal))
    columns = fit_columns(history, settings, job.schema)
    if not columns.names:
        raise Failure("There is no feature to fit on. `anomaly-monitor inspect` shows how each field is read.")
    past = Past.of(history, columns, timed=True)
    forecast, residuals = fit_forecast(past, columns, job, timed=True)
    normal = normal_samples(history, past, forecast, residuals, job.feedback)
    budget = Budget(normal, past, forecast.spacing, job)
    surprise, limit = fit_surprise(forecast, residuals, normal, budget)
    deviations = surprise.deviations(residuals)[normal]
    log_epsilon, origin = surprise.log_peak - limit / 2, "incidents"
    labelled = None
    if job.validation is not None:
        later = Past.of(job.validation, columns, timed=True)
        anomalous = job.validation[LABEL].fill_null(False).to_numpy()[later.order]
        labelled = Labelled(surprise.deviations(later.replay(forecast, job)[1]), anomalous)
    if settings.threshold.epsilon is not None:
        log_epsilon, origin = float(np.log(settings.threshold.epsilon)), "setting"
    elif labelled and labelled.anomalous.any():
        log_p = surprise.log_density(labelled.x)
        log_epsilon, origin = best_log_epsilon(log_p, labelled.anomalous, log_epsilon), "labels"
    rarity = ScoreCalibration.of(surprise.log_density(deviations))
    detector = SeriesDetector(
        surprise=surprise,
        rarity=rarity,
        log_epsilon=log_epsilon,
        score_threshold=float(rarity.score(np.array([log_epsilon]))[0]),
        longest_gap=_longest_gap(past, job),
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
    model = job.model(columns, forecast=forecast, series=detector, summary=summary)
    return with_svm(model, job, labelled, Ordinary(deviations, None, budget.seldom))


def _recent(history: Samples) -> Samples:
    times = history[TIME].forward_fill().backward_fill().to_numpy()
    ordered = np.sort(times)
    # Not the very latest, which may be a wrong one.
    end = ordered[-1 - min(LONG, len(times) // 100)]
    start = min(end - _SPAN, max(ordered[-min(_ENOUGH, len(times))], end - 12 * _SPAN))
    return history.filter((times >= start) & (times <= end + _SPAN))


def _longest_gap(past: Past, job: Job) -> float:
    """Of those that come more than once for each key. Where thinning hides it, the last model's stands."""
    longest = float(np.sort(np.nan_to_num(past.gaps))[: -len(past.groups.slots)].max(initial=0))
    if not job.longest_cut or longest > job.longest_cut:
        return longest
    return min(longest, job.previous.series.longest_gap) if job.previous and job.previous.series else 0


def _transforms(forecast: Forecast, names: tuple[str, ...]) -> dict[str, str]:
    formulas = {
        name: "rise in a second" if forecast.counters[index] else forecast.scaler.formula(index)
        for index, name in enumerate(names)
    }
    return {name: formula for name, formula in formulas.items() if formula}
