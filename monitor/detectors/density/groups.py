"""k-means, by scikit-learn. This is the only part of an unlabelled fit that imports it."""

import warnings

import numpy as np

from monitor.core.arrays import Floats, Indices
from monitor.core.blocks import blocks

_ROWS = 4_000  # centres placed from more rows than this were no better
_ROWS_PER_GROUP = 20


def kmeans(z: Floats, k: int) -> tuple[Indices, float]:
    """Each row's group, numbered from 0 with none empty, and the distortion: the mean squared distance to a centre."""
    if k == 1:
        return np.zeros(len(z), np.intp), float(z.var(axis=0).sum())
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    sample = z[np.random.default_rng(0).permutation(len(z))[: max(_ROWS, _ROWS_PER_GROUP * k)]]
    starts = min(10, max(2, 64 // k))  # among many groups, one start is about as good as another
    # Threads would add up their parts in any order, and a fit must be repeatable.
    with warnings.catch_warnings(), threadpool_limits(1, "openmp"):
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than k, which gives fewer groups
        fitted = KMeans(min(k, len(sample)), n_init=starts, max_iter=50, random_state=0).fit(sample)
        # In blocks, since scikit-learn copies what it is given.
        parts = [z[rows] for rows in blocks(len(z), z.shape[1], at_least=10_000)]
        group = np.concatenate([fitted.predict(part) for part in parts])
        distortion = -sum(map(fitted.score, parts)) / len(z)
    return (np.cumsum(np.bincount(group) > 0) - 1)[group], float(distortion)
