"""Estimates a mixture of Gaussians from z-scores.

k-means parts the rows into groups, and each group gets the Gaussian of its rows, with its covariance shrunk towards
the pooled one. With `components`, the groups differ only along the principal axes (probabilistic PCA). Gaps in the
history are first filled by stochastic EM.
"""

import functools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.core.arrays import Floats, Indices
from monitor.core.blocks import blocks
from monitor.detectors.density.mixture import Mixture

_SINGULAR = 1e-9  # a variance of z-scores below this is taken for none
_PRIOR_ROWS = 5  # a group's covariance leans on that of all groups, as if by this many rows
_FILL_ROUNDS = 8
_KMEANS_ROWS = 4_000  # centres placed from more rows than this were no better
_ROWS_PER_GROUP = 20


@dataclass(frozen=True, slots=True)
class MixtureConfig:
    """The shape of a mixture. The defaults give the maximum-likelihood Gaussian."""

    independent: bool = False
    components: int | None = None
    clusters: int = 1
    shrinkage: float = 0.0  # this share of each feature's variance within groups is added to it
    floor: Floats | float = 0.0  # and so is this, for each feature


def principal_axes(z: Floats) -> tuple[Floats, Floats]:
    """Returns the variances (d,), largest first, and their directions as the columns of (d, d)."""
    centred = z - z.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(z))
    return np.maximum(variances[::-1], 0), axes[:, ::-1]


def project(z: Floats, components: int | None) -> Floats:
    """Returns z along its first principal axes, or as it is if `components` is None."""
    return z if components is None else z @ principal_axes(z)[1][:, :components]


def kmeans(z: Floats, k: int) -> tuple[Indices, float]:
    """Returns each row's group, numbered from 0 with none empty, and the distortion.

    The distortion is the mean squared distance to a centre. Nothing else in an unlabelled fit imports scikit-learn.
    """
    if k == 1:
        return np.zeros(len(z), np.intp), float(z.var(axis=0).sum())
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    sample = z[np.random.default_rng(0).permutation(len(z))[: max(_KMEANS_ROWS, _ROWS_PER_GROUP * k)]]
    starts = min(10, max(2, 64 // k))  # among many groups, one start is about as good as another
    # Threads would add up their parts in any order, and a fit must be repeatable.
    with warnings.catch_warnings(), _thread_pools().limit(limits=1, user_api="openmp"):
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct rows than k, which gives fewer groups
        fitted = KMeans(min(k, len(sample)), n_init=starts, max_iter=50, random_state=0).fit(sample)
        # In blocks, since scikit-learn copies what it is given.
        parts = [z[rows] for rows in blocks(len(z), z.shape[1], at_least=10_000)]
        group = np.concatenate([fitted.predict(part) for part in parts])
        distortion = -sum(map(fitted.score, parts)) / len(z)
    return (np.cumsum(np.bincount(group) > 0) - 1)[group], float(distortion)


@functools.cache
def _thread_pools() -> Any:
    """Finding the libraries' thread pools takes longer than a small k-means."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def fit_mixture(z: Floats, config: MixtureConfig, group: Indices | None = None) -> Mixture:
    """Fits a mixture on rows that have no gaps. Give `group` to reuse the result of an earlier k-means."""
    if group is None:
        group = kmeans(project(z, config.components), config.clusters)[0]
    counts = np.bincount(group)
    members = np.split(np.argsort(group, kind="stable"), np.cumsum(counts)[:-1])
    diagonal = config.independent and config.components is None
    means, scatters = map(np.array, zip(*(_moments(z[rows], diagonal) for rows in members), strict=True))
    pooled = scatters.sum(axis=0) / len(z)
    covariances = ((scatters + _PRIOR_ROWS * pooled).T / (counts + _PRIOR_ROWS)).T
    # A feature that never moves gets the variance 1, for its spread was chosen to be tiny.
    added = config.shrinkage * (pooled if diagonal else np.diag(pooled)) + config.floor + (z == z[0]).all(axis=0)
    if diagonal:
        return Mixture.of(counts / len(z), means, np.maximum(covariances + added, _SINGULAR))
    if config.components is not None:
        means, covariances = _reduced(z, means, covariances, config.components, config.independent)
    return Mixture.of(counts / len(z), means, _invertible(covariances + np.diag(added)))


def _moments(rows: Floats, diagonal: bool) -> tuple[Floats, Floats]:
    """Returns the mean and the scatter matrix. It centres the rows in place."""
    mean = rows.mean(axis=0)
    rows -= mean
    return mean, np.einsum("nd,nd->d", rows, rows) if diagonal else rows.T @ rows


def _reduced(z: Floats, means: Floats, covariances: Floats, kept: int, independent: bool) -> tuple[Floats, Floats]:
    """Probabilistic PCA: groups differ only along the kept axes, and all other directions share one variance.

    That variance makes the distance from the reconstruction part of p(x).
    """
    variances, axes = principal_axes(z)
    axes, centre = axes[:, :kept], z.mean(axis=0)
    inside = axes.T @ covariances @ axes
    if independent:
        inside *= np.eye(kept)
    outside = variances[kept:].sum() / max(1, len(variances) - kept) * (np.eye(len(centre)) - axes @ axes.T)
    return centre + (means - centre) @ axes @ axes.T, axes @ inside @ axes.T + outside


def _invertible(covariances: Floats) -> Floats:
    """Lifts only the directions that have no variance, as between duplicated features."""
    try:
        np.linalg.cholesky(covariances - _SINGULAR * np.eye(covariances.shape[1]))
    except np.linalg.LinAlgError:
        variances, axes = np.linalg.eigh(covariances)
        covariances = covariances + (axes * np.maximum(_SINGULAR - variances, 0)[:, None]) @ axes.mT
    return covariances


def filled(z: Floats, independent: bool) -> Floats:
    """Returns z with its gaps filled in a way that keeps its variances and correlations, as a mean would not."""
    missing = np.isnan(z)
    if not missing.any():
        return z
    whole, random = np.nan_to_num(z), np.random.default_rng(0)
    moves = whole.any(axis=0)
    if independent:
        # Fillers with the mean and the variance of the values present leave the maximum-likelihood fit as it is.
        for column in np.flatnonzero(moves & (missing.sum(axis=0) > 1)):
            noise = random.standard_normal(missing[:, column].sum())
            whole[missing[:, column], column] = (noise - noise.mean()) / noise.std()
        return whole
    # Stochastic EM: draw each gap from the Gaussian given the rest of its row, fit again, and repeat.
    gapped = missing.any(axis=1)
    one = np.zeros(gapped.sum(), np.intp)
    for _ in range(_FILL_ROUNDS):
        mixture = fit_mixture(whole, MixtureConfig(shrinkage=min(1, z.shape[1] / len(z)) ** 2))
        noise = np.linalg.solve(mixture.whiteners[0], random.standard_normal((z.shape[1], len(one)))).T
        drawn = mixture.fill(z[gapped] - noise, one) + noise
        whole[gapped] = np.where(missing[gapped], drawn * moves, z[gapped])
    return whole
