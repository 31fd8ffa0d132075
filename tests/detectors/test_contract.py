"""What every kind of detector promises to the engine."""

import copy
import functools

import numpy as np
import polars as pl
import pytest

from monitor.config import Filter, ModelSettings, Settings
from monitor.core import codec
from monitor.core.scores import Matrix, Observations
from monitor.core.series import Feature, Points
from monitor.detectors.detector import AnyDetector, DetectorState, fit
from monitor.detectors.training import TrainingData

FEATURES = tuple(Feature(name, name) for name in ("cpu", "io", "wait"))
KINDS = {
    "density": (Settings(), False),
    "textbook": (Settings(model=ModelSettings(kind="gaussian")), False),
    "density with keys": (Settings(key="host"), False),
    "seasonal": (Settings(), True),
    "seasonal with keys": (Settings(key="host"), True),
}
HISTORY, LATER, FAULT = 3000, 600, slice(400, 410)
pytestmark = pytest.mark.parametrize("kind", KINDS)


def observations(kind, x, first):
    settings, online = KINDS[kind]
    numbers = first + np.arange(len(x))
    keys = pl.Series([f"h{n % 2}" if settings.key else None for n in numbers], dtype=pl.String)
    sample, feature = np.nonzero(~np.isnan(x))
    values = Points(FEATURES, sample, feature, x[sample, feature]) if online else Matrix(FEATURES, x)
    return Observations(values, 1.8e9 + 120.0 * numbers, keys, np.zeros(len(x), bool))


def later():
    x = np.random.default_rng(1).normal(50, 1, (LATER, 3))
    x[FAULT, 1] += 40
    x[100, 0] = np.nan
    return x


@functools.cache
def fitted(kind):
    settings, online = KINDS[kind]
    history = observations(kind, np.random.default_rng(0).normal(50, 1, (HISTORY, 3)), 0)
    detector, state, _ = fit(TrainingData(settings=settings, history=[history], timed=True), online=online)
    return detector, state


def scored(kind, x=None, settings=None):
    detector, state = fitted(kind)
    seen = observations(kind, later() if x is None else x, HISTORY)
    return detector.score(detector.start(copy.deepcopy(state)), seen, settings or KINDS[kind][0])


def test_plain_fault_is_flagged_and_little_else(kind):
    scores = scored(kind)
    assert scores.anomaly[FAULT].all() and scores.suspect[FAULT].all()
    assert scores.anomaly.sum() <= 14 and not (scores.suspect & ~scores.anomaly).any()


def test_anomaly_is_exactly_where_the_density_is_below_epsilon(kind):
    detector, scores = fitted(kind)[0], scored(kind)
    assert (scores.anomaly == (scores.log_p < detector.log_p_at(detector.score_threshold))).all()
    assert (np.diff(scores.score[np.argsort(scores.log_p)]) <= 1e-9).all()


def test_explanation_names_the_feature_with_its_value_and_what_was_expected(kind):
    found = fitted(kind)[0].explain(scored(kind), np.array([405]))
    assert (found.features[found.feature[0, 0]].name, found.reasons().tolist()) == ("io", [1])
    assert (found.value[0, 0], found.expected[0, 0]) == (pytest.approx(later()[405, 1]), pytest.approx(50, abs=3))
    assert found.contribution[0, 0] > 1 and (np.diff(found.contribution[0]) <= 0).all()


def test_band_holds_the_normal_values_and_not_the_fault(kind):
    series = fitted(kind)[0].points(scored(kind), np.arange(300, 410))
    asked = (series.points.sample >= 300) & (series.points.sample < 410)
    outside = ((series.value > series.high) | (series.value < series.low))[asked]
    at_fault = ((series.points.sample >= 400) & (series.points.feature == 1))[asked]
    assert outside[at_fault].all() and outside[series.points.sample[asked] < 400].mean() < 0.02


def test_filter_drops_the_changes_that_do_not_matter(kind):
    settings = Settings(key=KINDS[kind][0].key, filter={"i*": Filter(direction="down")})
    assert not scored(kind, settings=settings).anomaly[FAULT].any()


def test_results_survive_any_cut_and_a_restart_at_each(kind):
    (detector, state), x, log_p = fitted(kind), later(), []
    detector, state = codec.typed(codec.loads(codec.dumps(detector)), AnyDetector), detector.start(copy.deepcopy(state))
    for start, stop in (0, 1), (1, 250), (250, 403), (403, 404), (404, LATER):
        log_p.append(detector.score(state, observations(kind, x[start:stop], HISTORY + start), KINDS[kind][0]).log_p)
        state = detector.start(codec.typed(codec.loads(codec.dumps(state)), DetectorState))
    np.testing.assert_allclose(np.concatenate(log_p), scored(kind).log_p, rtol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wild", [np.inf, -1e300])
def test_wild_value_is_an_anomaly_with_a_finite_score_and_spoils_nothing(kind, wild):
    x = later()
    x[200:204, 2] = wild
    scores = scored(kind, x)
    assert scores.anomaly[202] and np.isfinite(scores.score).all() and scores.anomaly[FAULT].all()
