import numpy as np
import pytest
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, f1_score, precision_recall_curve

from monitor.config.settings import ModelSettings, Threshold
from monitor.core.errors import Failure, Misuse
from monitor.detectors.density.fitting import fit_detector
from monitor.detectors.threshold import Labelled

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def correlated(random):
    return random.normal(size=(2000, 4)) @ random.normal(size=(4, 4)) * [1, 10, 0.01, 100] + [0, 5, 1, 1000]


def blobs(random, n, k=3, d=2):
    group = random.integers(k, size=n)
    return 12 * np.eye(k, d)[group] + random.normal(size=(n, d)), group


@pytest.mark.parametrize("kind", ["gaussian", "multivariate"])
def test_textbook_models_equal_scipys(fit, correlated, kind):
    x = correlated
    covariance = np.diag(x.var(axis=0)) if kind == "gaussian" else np.cov(x.T, bias=True)
    exact = stats.multivariate_normal(x.mean(axis=0), stats.Covariance.from_cholesky(np.linalg.cholesky(covariance)))
    assert fit(x, kind=kind)[0].rate(x).log_p == pytest.approx(exact.logpdf(x), rel=1e-8)


@pytest.mark.parametrize(("offset", "unit"), [(1e12, 1), (0, 1e250), (0, 1e-250)])
def test_huge_and_tiny_units_lose_no_precision(fit, random, offset, unit):
    z = random.normal(size=(500, 1))
    exact = stats.norm(z.mean(), z.std()).logpdf(z[:, 0]) - np.log(unit)
    x = offset + unit * z
    assert fit(x, kind="multivariate")[0].rate(x).log_p == pytest.approx(exact, abs=1e-2)


def test_independent_features_with_gaps_are_fitted_on_the_values_present(fit, correlated, random):
    gapped = np.where(random.random(correlated.shape) < 0.3, np.nan, correlated)
    exact = stats.norm(np.nanmean(gapped, axis=0), np.nanstd(gapped, axis=0)).logpdf(correlated).sum(axis=1)
    assert fit(gapped, kind="gaussian")[0].rate(correlated).log_p == pytest.approx(exact)


def test_gaps_in_the_history_do_not_blur_a_correlation(fit, random):
    x = random.normal(size=(3000, 1)) + 0.1 * random.normal(size=(3000, 3))
    gapped = np.where(random.random(x.shape) < 0.25, np.nan, x)
    whole, partial = (fit(rows, kind="multivariate")[0].rate(x).log_p.mean() for rows in (x, gapped))
    assert partial == pytest.approx(whole, abs=0.05)


@pytest.mark.parametrize("kind", ["multivariate", "auto"])
def test_duplicates_that_part_are_flagged(fit, correlated, kind):
    x = np.column_stack([correlated, correlated[:, 0]])
    detector = fit(x, kind=kind)[0]
    assert detector.rate(x).anomaly.mean() < 0.005
    x[:, -1] += 0.2 * x[:, 0].std()
    assert detector.rate(x).anomaly.all()


@pytest.mark.parametrize("kind", ["gaussian", "multivariate", "auto"])
def test_a_history_of_equal_rows_flags_only_what_differs(fit, kind):
    detector = fit(np.tile([0.0, 0.1, 8e9], (50, 1)), kind=kind)[0]
    x = np.array([[0, 0.1, 8e9], [0.001, 0.1, 8e9], [0, 0.1, 8e9 + 1]])
    assert detector.rate(x).anomaly.tolist() == [False, True, True]


def test_a_feature_that_the_history_never_had_is_ignored_and_named(fit, correlated):
    detector, summary = fit(np.where([0, 1, 0, 0], np.nan, correlated))
    assert detector.rate(correlated).anomaly.mean() < 0.005
    assert "no value for x1" in summary.notes[-1]


def test_a_division_by_zero_is_an_anomaly_unless_the_history_has_them(fit, correlated):
    row = np.where([1, 0, 0, 0], np.inf, correlated.mean(axis=0))[None]
    assert fit(correlated)[0].rate(row).anomaly.all()
    correlated[::10, 0] = np.inf
    assert not fit(correlated)[0].rate(row).anomaly.any()


def test_log_gives_the_lognormal_density(fit, random):
    x = random.lognormal(3, 1, (1000, 1))
    exact = stats.lognorm(np.log(x).std(), scale=np.exp(np.log(x).mean())).logpdf(x[:, 0])
    assert fit(x, kind="gaussian", transform="log")[0].rate(x).log_p == pytest.approx(exact)


@pytest.mark.parametrize(("transform", "power"), [("sqrt", 0.5), (0.2, 0.2), (2, 2), (-1, -1)])
def test_a_power_gives_the_box_cox_density(fit, random, transform, power):
    x = random.gamma(9, size=1000)
    bent = stats.boxcox(x, power)
    exact = stats.norm(bent.mean(), bent.std()).logpdf(bent) + (power - 1) * np.log(x)
    assert fit(x[:, None], kind="gaussian", transform=transform)[0].rate(x[:, None]).log_p == pytest.approx(exact)


def test_a_value_outside_the_domain_is_very_unusual(fit, random):
    detector, summary = fit(random.poisson(2, (1000, 1)).astype(float), kind="gaussian", transform="log")
    score = detector.rate(np.array([[0.0], [-1], [-50]])).score
    assert summary.transforms == {"x0": "log(x + 1)"}
    assert score[0] < 2 < 10 < score[1] < score[2]


def test_auto_picks_a_transform_for_each_feature(fit, random):
    z = random.normal(size=(3000, 3))
    x = np.column_stack([z[:, 0], np.exp(z[:, 1]), (z[:, 2] + 3.6) ** 2])
    assert fit(x, kind="gaussian", transform="auto")[1].transforms == {"x1": "log(x)", "x2": "sqrt(x)"}


def test_only_the_default_model_takes_the_log_of_counts_unasked(fit, random):
    x = random.poisson(30, (300, 1)).astype(float)
    assert fit(x, kinds="count")[1].transforms == {"x0": "log(x + 1)"}
    assert fit(x, kinds="count", kind="gaussian")[1].transforms == {}


@pytest.mark.parametrize("pca", [2, 0.9])
def test_pca_equals_scikit_learns(fit, random, pca):
    x = random.normal(size=(5000, 2)) @ random.normal(size=(2, 6)) + 0.1 * random.normal(size=(5000, 6))
    detector, summary = fit(x, kind="multivariate", pca=pca)
    theirs = PCA(pca, svd_solver="full").fit(stats.zscore(x))
    assert summary.components == theirs.n_components_
    assert summary.variances[: summary.components] == pytest.approx(theirs.explained_variance_ratio_)
    # scikit-learn divides by n − 1.
    exact = theirs.score_samples(stats.zscore(x)) - np.log(x.std(axis=0)).sum()
    assert detector.rate(x).log_p == pytest.approx(exact, abs=0.01)


def test_pca_still_sees_a_broken_correlation(fit, random):
    x = random.normal(size=(2000, 1)) + 0.05 * random.normal(size=(2000, 2))
    found = fit(x, kind="multivariate", pca=1)[0].rate(np.array([[0.5, 0.5], [0.5, -0.5]]))
    assert found.anomaly.tolist() == [False, True]


@pytest.mark.parametrize(
    "model", [{}, {"kind": "multivariate", "clusters": "auto"}, {"kind": "gaussian", "clusters": 3}]
)
def test_groups_are_found_and_the_space_between_them_is_unusual(fit, random, model):
    x, group = blobs(random, 3000)
    detector, summary = fit(x, **model)
    assert summary.clusters == 3
    assert adjusted_rand_score(group, detector.rate(x).group) == 1
    assert detector.rate(x.mean(axis=0)[None]).anomaly.all()
    theirs = KMeans(3, n_init=10, random_state=0).fit(stats.zscore(x)).inertia_ / len(x)
    assert dict(summary.distortions)[3] == pytest.approx(theirs, rel=0.05)


def test_simple_data_gets_a_small_model(fit, random, correlated):
    independent, related = fit(random.normal(size=(2000, 8)))[1], fit(correlated)[1]
    assert (independent.clusters, independent.covariance) == (1, "diagonal")
    assert (related.clusters, related.covariance) == (1, "full")


@pytest.mark.parametrize(("n", "d", "kind"), [(50, 3, "auto"), (50, 100, "multivariate"), (200, 1100, "auto")])
def test_few_rows_give_a_usable_model_and_a_warning(fit, random, n, d, kind):
    detector, summary = fit(random.normal(size=(n, d)), kind=kind)
    assert detector.rate(random.normal(size=(500, d))).anomaly.mean() <= 0.01
    assert detector.rate(random.normal(0, 3, size=(500, d)) + 8).anomaly.mean() > 0.95
    assert any("fewer than ten samples" in note for note in summary.notes) == (n < 10 * d)
    assert any("extrapolated" in note for note in summary.notes)


def test_rows_in_time_are_held_out_in_blocks(fit, random):
    def drifting():
        return np.repeat(random.normal(size=(100, 10)), 30, axis=0) + 0.01 * random.normal(size=(3000, 10))

    history, later = drifting(), drifting()
    assert fit(history, in_time=True)[0].rate(later).anomaly.mean() < 0.05
    assert fit(history)[0].rate(later).anomaly.mean() > 0.5


def test_a_history_known_to_be_dirty_is_trimmed(fit, random):
    x, faults = blobs(random, 3000, d=3)[0], random.normal(20, 1, (190, 3))
    history = np.vstack([x, faults[:90]])
    assert fit(history)[0].rate(faults[90:]).anomaly.mean() < 0.5
    detector, summary = fit(history, contamination=0.03)
    assert summary.trimmed == 93
    assert detector.rate(faults[90:]).anomaly.all()
    assert detector.rate(blobs(random, 3000, d=3)[0]).anomaly.mean() < 0.01


@pytest.mark.parametrize("wild", [[1e308], [-9999] * 8, [30]])
def test_a_few_wild_rows_do_not_blind_the_default_model(fit, random, wild):
    x = random.normal(size=(800, 3))
    x[: len(wild), 0] = wild
    detector, summary = fit(x)
    assert summary.trimmed == len(wild)
    assert detector.rate(np.array([[0.0, 0, 0], [7, 0, 0]])).anomaly.tolist() == [False, True]
    assert fit(x, contamination=0)[1].trimmed == 0


def test_a_rare_but_regular_mode_is_not_left_out(fit, random):
    x = random.normal(size=(6000, 3))
    x[::100] += 30
    assert fit(x[:4000])[0].rate(x[4000::100]).anomaly.mean() < 0.2


def test_labels_give_the_best_f1_of_all_cuts(fit, random):
    x, anomalous = random.normal(size=(600, 2)).round(1), random.random(600) < 0.1
    x[anomalous] *= 3
    detector = fit(random.normal(size=(1000, 2)), Labelled(x, anomalous), kind="gaussian")[0]
    found = detector.rate(x)
    precision, recall, _ = precision_recall_curve(anomalous, -found.log_p)
    assert f1_score(anomalous, found.anomaly) == pytest.approx(max(2 * precision * recall / (precision + recall)))


def test_labelled_anomalies_that_are_all_extreme_do_not_blind_the_model(fit, random):
    x = np.vstack([random.normal(size=(100, 2)), [[1e6, 0]]])
    detector = fit(random.normal(size=(2000, 2)), Labelled(x, np.arange(101) == 100), kind="gaussian")[0]
    assert detector.rate(np.array([[6.0, 0]])).anomaly.all()


def test_a_given_epsilon_is_kept(fit, correlated):
    labelled = Labelled(correlated, np.arange(2000) < 9)
    assert fit(correlated, labelled, kind="gaussian", threshold={"epsilon": 1e-5})[0].log_epsilon == np.log(1e-5)


@pytest.mark.parametrize(
    ("rows", "model", "error", "message"),
    [
        (4, {}, Failure, "4 samples"),
        (20, {"pca": 5}, Misuse, "model.pca is 5, but there are only 4 features"),
        (20, {"clusters": 30}, Misuse, "model.clusters is 30"),
        (20, {"transform": {"cpu": "log"}}, Misuse, "'cpu', which is no feature"),
        (20, {"transform": 1e6}, Misuse, "from -10 to 10"),
    ],
)
def test_what_cannot_be_fitted_says_why(fit, correlated, rows, model, error, message):
    with pytest.raises(error, match=message):
        fit(correlated[:rows], **model)


@pytest.mark.parametrize("seed", range(40))
def test_any_small_awkward_history_gives_finite_scores(fit, seed):
    random = np.random.default_rng(seed)
    values = [0, 0, 1, 2, -3.5, 1e9, 1e-300, 1e308, -1e308, np.inf, np.nan]
    x = random.choice(random.choice(values, 4), (random.integers(5, 40), random.integers(1, 5)))
    model = {
        "kind": ["auto", "gaussian", "multivariate"][seed % 3],
        "transform": [None, "auto", "log", 2, -1][seed % 5],
        "pca": [None, 1, None, 0.9][seed % 4],
        "clusters": [None, 3, "auto"][random.integers(3)],
        "contamination": [None, 0.4][random.integers(2)],
    }
    detector = fit(x, in_time=seed % 2 == 0, **model)[0]
    found = detector.rate(random.choice(values, x.shape))
    assert np.isfinite([*found.log_p, *found.score, detector.log_epsilon, detector.score_threshold]).all()


def test_seldom_counts_are_not_left_out(fit, random):
    x = random.poisson(0.05, (20_300, 4)).astype(float)
    assert fit(x[:300])[0].rate(x[300:]).anomaly.mean() < 0.01


SESSION = ("accepted", "queried the stock", "answered", "served from the cache", "WARN gave up", "level error")
USUAL, CACHED, STOPPED, WARNED, FAILED = np.array(
    [[1, 2, 1, 0, 0, 0], [1, 0, 1, 1, 0, 0], [1, 2, 0, 0, 0, 0], [1, 2, 1, 0, 1, 0], [1, 2, 1, 0, 0, 1]], float
)


def flagged_after(history, **model):
    """Fits on so many of each kind of session, and says which of the five kinds are then flagged."""
    kinds = np.array([USUAL, CACHED, STOPPED, WARNED, FAILED])
    x = kinds.repeat(history, axis=0)
    x[:, 1] *= np.random.default_rng(0).integers(1, 4, len(x)) / 2
    detector, _ = fit_detector(x, SESSION, ["share"] * 5 + ["errors"], ModelSettings(**model), Threshold())
    return detector.rate(kinds).anomaly.tolist()


def test_rare_sessions_that_fail_are_never_learnt_but_rare_harmless_ones_are():
    assert flagged_after([2000, 15, 15, 15, 60]) == [False, False, True, True, True]


def test_failures_that_are_common_or_that_the_user_vouches_for_are_normal():
    assert not any(flagged_after([2000, 200, 200, 200, 200]))
    assert not any(flagged_after([2000, 15, 15, 15, 60], contamination=0))


def test_wide_skewed_rows_get_at_most_32_groups(fit, random):
    x = random.uniform(20, 80, (5, 16))[random.integers(5, size=5000)] + random.lognormal(1, 0.8, (5000, 16))
    assert 5 <= fit(x)[1].clusters <= 32


@pytest.mark.parametrize("n", [300, 3000])
def test_many_groups_flag_the_share_of_new_rows_that_was_asked(fit, random, n):
    mixing = random.normal(size=(6, 6))
    histories = np.exp(0.5 * random.normal(size=(4, n + 2000, 6)) @ mixing / 2)
    shares = [fit(x[:n], threshold={"rate": 0.05}, clusters=16)[0].rate(x[n:]).anomaly.mean() for x in histories]
    assert np.mean(shares) == pytest.approx(0.05, abs=0.015)
