"""What every model promises."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from msgspec.structs import replace

from monitor.config.settings import SvmSettings
from monitor.core import codec
from monitor.detectors.density.detector import Density
from monitor.detectors.svm import TrainingSet
from monitor.detectors.svm_fitting import fit_svm

MODELS = {
    "auto": {},
    "gaussian": {"kind": "gaussian"},
    "multivariate": {"kind": "multivariate"},
    "log": {"kind": "multivariate", "transform": {"x0": "log", "x1": "sqrt", "x2": 2, "x4": "log"}},
    "pca": {"kind": "multivariate", "pca": 2},
    "diagonal groups": {"kind": "gaussian", "clusters": 3},
    "everything": {"transform": "auto", "pca": 3, "clusters": "auto"},
    "svm": {"kind": "multivariate", "svm": {"kernel": "rbf"}},
}
RATE = 0.01
CONSTANT, BYTES = 4, 3


def normal(n, seed):
    """Two modes, a correlation, a byte counter and a constant."""
    random = np.random.default_rng(seed)
    load = random.normal(30, 2, n) + 20 * random.integers(2, size=n)
    others = [2 * load + random.normal(0, 2, n), random.normal(10, 1, n), random.normal(1e9, 1e6, n), np.full(n, 7.0)]
    return np.column_stack([load, *others])


def build(fit, name):
    detector = fit(normal(4000, 0), threshold={"rate": RATE}, **MODELS[name])[0]
    if name == "svm":
        x = normal(300, 1)
        x[:20, 2] += 9
        faults = np.arange(300) < 20
        lessons = TrainingSet(detector.see(x, None), faults, np.arange(300), ~faults)
        detector = replace(detector, svm=fit_svm(lessons, SvmSettings(kernel="rbf"), -np.log10(RATE))[0])
    return detector


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def detector(fit, name):
    return build(fit, name)


def test_false_alarms_come_at_the_rate_asked_for(detector):
    found = detector.rate(normal(20_000, 2))
    assert (found.log_p < detector.log_epsilon).mean() == pytest.approx(RATE, rel=0.4)
    assert (found.score > 1).mean() == pytest.approx(0.1, rel=0.2)
    assert detector.score_threshold == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(("feature", "change"), [(2, 12), (BYTES, -2e7), (CONSTANT, 0.01)])
def test_a_fault_is_flagged_and_explained_in_the_users_units(detector, feature, change):
    healthy = normal(50, 3)
    x = healthy.copy()
    x[:, feature] += change
    found = detector.rate(x)
    expected, weight = detector.explain(x, found.group)
    low, high = detector.band(expected, found.group)
    assert found.anomaly.all()
    assert (weight.argmax(axis=1) == feature).all()
    assert expected[:, feature] == pytest.approx(healthy[:, feature], abs=abs(change) / 2)
    assert ((x < low) | (x > high))[:, feature].all()


@pytest.mark.parametrize("absent", [[BYTES], [CONSTANT], [0, 1, BYTES]])
def test_gaps_neither_raise_an_alarm_nor_hide_one(detector, absent):
    x = normal(2000, 4)
    x[:, absent] = np.nan
    assert detector.rate(x).anomaly.mean() < 2 * RATE
    x[:, 2] += 10
    found = detector.rate(x)
    assert found.anomaly.all()
    assert not detector.explain(x, found.group)[1][:, absent].any()


def test_the_score_rises_strictly_and_has_no_ceiling(detector):
    x = normal(3000, 5)
    x[:90, 2] += np.logspace(0, 45, 90)
    found = detector.rate(x)
    assert (np.diff(found.score[np.argsort(found.log_p)]) < 0).all()
    assert found.score.min() > 0
    assert found.score.max() > 100


@settings(derandomize=True, deadline=None, max_examples=25)
@given(arrays(np.float64, (6, 5), elements=st.floats() | st.sampled_from([1e308, -1e308, 0.0, np.nan])))
@pytest.mark.filterwarnings("error")
def test_any_values_give_finite_results(detector, x):
    found = detector.rate(x)
    assert np.isfinite([found.log_p, found.score]).all()
    expected, weight = detector.explain(x, found.group)
    assert np.isfinite([expected, weight, *detector.band(expected, found.group)]).all()
    assert found.anomaly[(np.abs(x) > 1e12).any(axis=1)].all()


def test_results_do_not_depend_on_the_batch(detector):
    x = normal(5000, 6)
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    whole = detector.rate(x)
    parts = [detector.rate(np.asfortranarray(part)) for part in np.split(x, [0, 1, 2, 9, 700])]
    assert np.concatenate([part.log_p for part in parts]) == pytest.approx(whole.log_p, rel=1e-9, abs=1e-9)
    assert (np.concatenate([part.anomaly for part in parts]) == whole.anomaly).all()


def test_a_fit_is_repeatable_and_survives_its_file(fit, name, detector):
    data = codec.dumps(detector)
    assert codec.dumps(build(fit, name)) == data
    x = normal(100, 7) * 1.01
    loaded = codec.typed(codec.loads(data), Density).rate(x)
    assert loaded.score == pytest.approx(detector.rate(x).score, rel=1e-12)
