import numpy as np
import pytest

from monitor.detectors.density.gaussians import MixtureConfig, Moments, cross_fit, fit_mixture, project
from monitor.detectors.density.kmeans import kmeans


@pytest.mark.parametrize("independent", [False, True])
@pytest.mark.parametrize("components", [None, 2])
def test_a_fit_without_a_fold_equals_a_fit_on_the_other_rows(independent, components):
    random = np.random.default_rng(0)
    z, fold = random.lognormal(size=(400, 4)) @ random.normal(size=(4, 4)), random.integers(3, size=400)
    z[fold != 1, 3] = 0.3  # a feature that moves in one fold only
    z[0] = 500  # and a group that lies in one fold only
    config = MixtureConfig(independent, components, clusters=5, shrinkage=0.1, floor=1e-3)
    group = kmeans(project(z, components), 5)[0]
    for left_out, mixture in zip([None, 0, 1, 2], cross_fit(z, fold, 3, config), strict=True):
        direct = fit_mixture(Moments.of(z[fold != left_out], group[fold != left_out]), config)
        assert mixture.log_density(z)[0] == pytest.approx(direct.log_density(z)[0])
