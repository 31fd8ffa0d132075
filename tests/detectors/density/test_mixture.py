import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from monitor.detectors.density.mixture import Mixture

D = 7
RANDOM = np.random.default_rng(0)
WEIGHTS, MEANS = np.array([0.5, 0.3, 0.2]), RANDOM.normal(0, 2, (3, D))
FACTORS = RANDOM.normal(size=(3, D, 2 * D))
FULL = FACTORS @ FACTORS.mT / D
Z = RANDOM.normal(0, 2, (200, D))
GAPPED = np.where(RANDOM.random(Z.shape) < RANDOM.random((len(Z), 1)), np.nan, Z)


@pytest.fixture(params=["full", "diagonal"])
def covariances(request):
    return FULL if request.param == "full" else FULL * np.eye(D)


@pytest.fixture
def mixture(covariances):
    return Mixture.of(WEIGHTS, MEANS, FULL if covariances is FULL else np.diagonal(FULL, axis1=1, axis2=2))


def test_density_and_group_equal_scipys(mixture, covariances):
    terms = [
        np.log(w) + multivariate_normal(m, c).logpdf(Z) for w, m, c in zip(WEIGHTS, MEANS, covariances, strict=True)
    ]
    log_p, group = mixture.log_density(Z)
    assert log_p == pytest.approx(logsumexp(terms, axis=0))
    assert (group == np.argmax(terms, axis=0)).all()


@pytest.mark.parametrize(("k", "d"), [(1, 300), (5, 70), (64, 17), (32, 16), (12, 1)])
def test_density_of_many_features_and_groups_equals_scipys(k, d):
    random = np.random.default_rng(2)
    means, factors, z = random.normal(size=(k, d)), random.normal(size=(k, d, 2 * d)), random.normal(size=(700, d))
    covariances = factors @ factors.mT / d
    terms = [
        multivariate_normal(mean, covariance).logpdf(z) for mean, covariance in zip(means, covariances, strict=True)
    ]
    log_p, group = Mixture.of(np.full(k, 1 / k), means, covariances).log_density(z)
    assert log_p == pytest.approx(logsumexp(terms, axis=0) - np.log(k))
    assert (group == np.argmax(terms, axis=0)).all()


def test_a_row_with_gaps_has_its_marginal_density_less_the_entropy_of_the_gaps(mixture, covariances):
    def term(row, mean, covariance):
        there, entropy = ~np.isnan(row), multivariate_normal(mean, covariance).entropy()
        if not there.any():
            return -entropy
        marginal = multivariate_normal(mean[there], covariance[np.ix_(there, there)])
        return marginal.logpdf(row[there]) - (entropy - marginal.entropy())

    terms = [[term(row, *group) for group in zip(MEANS, covariances, strict=True)] for row in GAPPED]
    assert set(np.isnan(GAPPED).sum(axis=1)) == set(range(D + 1))
    assert mixture.log_density(GAPPED)[0] == pytest.approx(logsumexp(terms, axis=1, b=WEIGHTS))


def test_what_is_expected_is_the_regression_on_the_other_features(mixture, covariances):
    groups = mixture.log_density(Z)[1]
    expected, weight = mixture.conditionals(Z, groups)
    for row, group in enumerate(groups):
        covariance, residual = covariances[group], Z[row] - MEANS[group]
        slopes = np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
        assert expected[row, 0] == pytest.approx(MEANS[group, 0] + slopes @ residual[1:])
        assert mixture.deviations[group, 0] ** 2 == pytest.approx(covariance[0, 0] - slopes @ covariance[1:, 0])
        assert weight[row].sum() >= residual @ np.linalg.solve(covariance, residual) - 1e-9


@pytest.mark.parametrize("wild", [1e9, -1e19, 1e100])
def test_a_wild_value_does_not_move_what_is_expected_of_itself(mixture, wild):
    z, groups = Z.copy(), np.arange(len(Z)) % 3
    z[:, 0] = wild
    assert mixture.conditionals(z, groups)[0][:, 0] == pytest.approx(mixture.conditionals(Z, groups)[0][:, 0])


def test_many_wide_patterns_give_what_each_row_gives_alone():
    random = np.random.default_rng(1)
    factor = random.normal(size=(1, 200, 400))
    mixture = Mixture.of(np.ones(1), np.zeros((1, 200)), factor @ factor.mT / 400)
    z = random.normal(size=(600, 200))
    gaps = np.array([random.permutation(200) < count for count in [90, 130] * 150])
    z[np.vstack([gaps, gaps])] = np.nan
    alone = [mixture.log_density(row[None])[0][0] for row in z[::7]]
    assert mixture.log_density(z)[0][::7] == pytest.approx(alone)
