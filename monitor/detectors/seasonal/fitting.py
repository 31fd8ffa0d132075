"""Fits what the seasonal detector does not learn as it goes: the spacing of samples, ε and the SVM."""

import copy
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.config import per_second
from monitor.core.arrays import Floats
from monitor.core.errors import Failure
from monitor.core.scores import Observations
from monitor.core.time import WEEK
from monitor.detectors.seasonal.detector import (
    SeasonalDetector,
    SeasonalScores,
    log_density,
    name_codes,
    normal_scores,
    score_of,
)
from monitor.detectors.seasonal.state import OrdinarySamples, SeasonalState
from monitor.detectors.seasonal.tuning import TUNING
from monitor.detectors.svm import Seen
from monitor.detectors.threshold import best_log_epsilon
from monitor.detectors.training import FirstStage, Ordinary, TrainingData, second_stage

FEWEST_SAMPLES = 10
_SVM_FEATURES = 256
_OF_THE_SVM = 0.1  # of the budget of incidents
_TAIL_SAMPLES = 30


def fit_seasonal(data: TrainingData) -> tuple[SeasonalDetector, SeasonalState | None, dict[str, Any]]:
    """Returns the detector, what it learnt of the history if one was given, and a summary."""
    threshold, state, ordinary = data.settings.threshold, None, data.ordinary
    names = [name for incident in data.feedback.anomalous for name in incident.signature.features]
    if ordinary is None:
        state = _learnt(data)
        ordinary, names = state.ordinary, state.names["name"].unique(maintain_order=True).to_list()
    gaps = ordinary.gaps[ordinary.gaps > 0]
    budget = per_second(threshold.incidents) * WEEK
    log_epsilon = float(log_density(np.array(TUNING.threshold - TUNING.budget * math.log(budget / 3))))
    detector = SeasonalDetector(log_epsilon=log_epsilon, step=float(np.median(gaps)) if len(gaps) else 1.0)
    shown = tuple(dict.fromkeys(names))[:_SVM_FEATURES]

    validation, origin = None, "incidents"
    if state and data.anomalous is not None:
        later = list(_scored(detector, copy.deepcopy(state), data.validation, data))
        z = np.vstack([normal_scores(detector.points(each, each.starts), shown) for each in later])
        log_p = np.nan_to_num(np.concatenate([each.log_p for each in later]), nan=detector.log_p_at(0))
        validation = Seen(z, log_p, score_of(log_p), None)
    if threshold.given_log_epsilon is not None:
        log_epsilon, origin = threshold.given_log_epsilon, "setting"
    elif validation and data.anomalous is not None and data.anomalous.any():
        log_epsilon, origin = best_log_epsilon(validation.log_p, data.anomalous, log_epsilon), "labels"
    detector = replace(detector, log_epsilon=log_epsilon)

    between_pages = WEEK / (_OF_THE_SVM * budget) / detector.step
    usual = Ordinary(shown, _matrix(ordinary, shown), None, lambda values: _passed_once_in(between_pages, values))
    svm, entries = second_stage(data, FirstStage(_see, log_epsilon, detector.score_threshold, True), usual, validation)
    summary = {
        "samples": state.samples if state else 0,
        "features": names if state else [],
        "log_epsilon": log_epsilon,
        "epsilon_from": origin,
        "notes": [entries.pop("note")] if "note" in entries else [],
        "transforms": dict.fromkeys(state.names["name"].filter(state.forecast.counter), "rise in a second")
        if state
        else {},
    }
    return replace(detector, svm=svm, svm_features=shown if svm else ()), state, summary | entries


def _learnt(data: TrainingData) -> SeasonalState:
    state = SeasonalState()
    for _ in _scored(SeasonalDetector(), state, data.history, data):
        pass
    if state.samples < FEWEST_SAMPLES:
        raise Failure(f"There are {state.samples} samples, and a series needs {FEWEST_SAMPLES}. Give more history.")
    if state.names.is_empty():
        raise Failure("There is no feature to fit on. `anomaly-monitor inspect` shows how each field is read.")
    # What is scored next may come from any time, so its first point begins a block even if it goes back.
    state.past.behind[:] = -2
    return state


def _scored(
    detector: SeasonalDetector, state: SeasonalState, pieces: Iterable[Observations], data: TrainingData
) -> Iterable[SeasonalScores]:
    return (detector.score(state, piece, data.settings) for piece in pieces)


def _see(z: Floats, text: pl.Series | None) -> Seen:
    """Kept samples have only their normal scores, so the strongest of those stands for log p."""
    z = np.nan_to_num(z)
    log_p = log_density(np.array(-np.inf)) - np.square(z).max(axis=1, initial=0) / 2
    return Seen(z, log_p, score_of(log_p), text)


def _matrix(ordinary: OrdinarySamples, names: tuple[str, ...]) -> Floats:
    known = ~np.isnan(ordinary.scores)
    numbers, row = np.unique(ordinary.numbers[known], return_inverse=True)
    z = np.zeros((len(numbers), len(names)))
    for column, code in enumerate(name_codes(names)):
        its = ordinary.names[known] == code
        z[row[its], column] = ordinary.scores[known][its]
    return z


def _passed_once_in(samples: float, values: Floats) -> float:
    """Carries the highest values on along an exponential tail, to the level that is passed once in so many samples."""
    top = np.sort(values)[-min(_TAIL_SAMPLES, len(values)) :]
    return float(top[0] + np.mean(top - top[0]) * math.log(max(samples * len(top) / len(values), 1)))
