import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import f1_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.svm import SVC

from monitor.config.settings import SvmSettings
from monitor.detectors import svm_fitting
from monitor.detectors.svm import TrainingSet, kernel_inputs, trigrams
from monitor.detectors.threshold import Labelled

KERNELS = ["linear", "rbf", "poly", "histogram", "string"]


def examples(seed):
    """Normal rows; backups, which are rare but normal; and faults, which are too mild for ε."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(400, 4))
    x[:30] = 0.3 * x[:30] + [9, 0, 0, 0]
    x[30:70] = 0.3 * x[30:70] + [0, 2.4, 2.4, 0]
    return Labelled(x, (np.arange(400) >= 30) & (np.arange(400) < 70), pl.Series(["GET /"] * 400))


def fit_svm(detector, labelled, settings):
    seen = detector.see(labelled.x, labelled.text if settings.kernel == "string" else None)
    lessons = TrainingSet(seen, labelled.anomalous, np.arange(len(labelled.x)), ~labelled.anomalous)
    return replace(detector, svm=svm_fitting.fit_svm(lessons, settings, 3)[0])


@pytest.fixture(scope="module")
def alone(fit):
    return fit(np.random.default_rng(0).normal(size=(3000, 4)), kind="multivariate")[0]


@pytest.fixture(scope="module", params=KERNELS)
def taught(request, alone):
    return fit_svm(alone, examples(1), SvmSettings(kernel=request.param))


def test_it_adds_flags_and_dismisses_what_was_labelled_normal(alone, taught):
    test = examples(2)
    before, after = alone.rate(test.x).anomaly, taught.rate(test.x, test.text).anomaly
    assert before[:30].all()
    assert not after[:30].any()
    assert f1_score(test.anomalous, before) < 0.3
    assert f1_score(test.anomalous, after) > 0.9


def test_an_anomaly_unlike_anything_shown_is_still_flagged(taught):
    x = np.array([[0, 0, 0, 9.0], [-9, 0, 0, 0], [0, -7, -7, 0], [9, 0, 0, 9], [500, 0, 0, 0]])
    assert taught.rate(x, pl.Series(["GET /"] * len(x))).anomaly.all()


@pytest.mark.parametrize(
    ("kernel", "theirs"),
    [
        ("linear", {"kernel": "linear"}),
        ("string", {"kernel": "linear"}),
        ("rbf", {"kernel": "rbf", "gamma": 1 / 8}),
        ("poly", {"kernel": "poly", "gamma": 1 / 8, "coef0": 1}),
        ("histogram", {"kernel": lambda a, b: np.array([np.minimum(row + 20, b + 20).sum(axis=1) for row in a])}),
    ],
)
def test_the_stored_machine_equals_scikit_learns(alone, kernel, theirs):
    train, test = examples(1), examples(2)
    machine = fit_svm(alone, train, SvmSettings(kernel=kernel, C=2, sigma=2)).svm

    def seen(labelled):
        depth = (machine.usual_log_p - alone.rate(labelled.x).log_p) / machine.log_p_spread
        return kernel_inputs(alone.scaler.forward(labelled.x)[0], depth, labelled.text if kernel == "string" else None)

    exact = SVC(C=2, class_weight="balanced", **theirs).fit(seen(train), train.anomalous).decision_function(seen(test))
    ours = machine.decision(alone.see(test.x, test.text))
    assert ours == pytest.approx(exact, rel=0.01, abs=0.01)  # the solver stops at a tolerance of 0.001


def test_the_string_kernel_is_the_cosine_of_trigram_counts():
    lines = ["disk full", "disk is full", "", "ok", "user logged in"]
    exact = cosine_similarity(CountVectorizer(analyzer="char", ngram_range=(3, 3)).fit_transform(lines))
    counts = trigrams(pl.Series(lines))
    assert counts @ counts.T == pytest.approx(exact)


def test_the_string_kernel_tells_records_apart_by_their_text_alone(alone):
    random = np.random.default_rng(3)
    anomalous = np.arange(200) % 10 == 0
    text = pl.Series([f"job {n} {'segfault in worker' if bad else 'finished'}" for n, bad in enumerate(anomalous)])
    taught = fit_svm(alone, Labelled(random.normal(size=(200, 4)), anomalous, text), SvmSettings(kernel="string"))
    found = taught.rate(np.zeros((3, 4)), pl.Series(["job 977 finished", "job 978 segfault in wörker", None]))
    assert found.anomaly.tolist()[:2] == [False, True]
