import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from monitor.detectors.density.kmeans import kmeans

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("n", "d", "k"), [(300, 2, 3), (2000, 16, 8), (9000, 5, 32), (500, 200, 12)])
def test_groups_are_about_as_tight_as_scikit_learns(n, d, k):
    z = np.random.default_rng(k).lognormal(0, 0.7, (n, d))
    group, distortion = kmeans(z, k)
    means = np.array([z[group == each].mean(axis=0) for each in range(k)])
    assert distortion == pytest.approx(np.square(z - means[group]).sum(axis=1).mean(), rel=0.02)
    assert distortion <= 1.05 * KMeans(k, n_init=2, random_state=0).fit(z).inertia_ / n
    assert (kmeans(z, k)[0] == group).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_small_mode_gets_a_group_of_its_own(seed):
    random = np.random.default_rng(seed)
    mode = random.choice(5, 10_000, p=[0.6, 0.25, 0.1, 0.04, 0.01])
    assert adjusted_rand_score(mode, kmeans(30 * np.eye(5)[mode] + random.normal(size=(10_000, 5)), 5)[0]) == 1


@pytest.mark.parametrize("copies", [1, 7, 3000])
def test_fewer_distinct_rows_than_groups_give_a_group_for_each(copies):
    kind = np.tile(np.arange(3), copies)
    group, distortion = kmeans(np.array([[0.1, -2], [1.7, 0.3], [-0.9, 0.3]])[kind], 8)
    assert adjusted_rand_score(kind, group) == 1 and group.max() == 2
    assert distortion == pytest.approx(0, abs=1e-6)
