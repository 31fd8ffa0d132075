"""Estimates a mixture of Gaussians from z-scores.

k-means parts the rows into groups, and each group gets the Gaussian of its rows, with its covariance shrunk towards
the pooled one. With `components`, the groups differ only along the principal axes (probabilistic PCA). Gaps in the
history are first filled by stochastic EM.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from monitor.core.arrays import Floats, Indices
from monitor.core.distinct import grouped
from monitor.detectors.density.kmeans import kmeans
from monitor.detectors.density.mixture import Mixture

_SINGULAR = 1e-9  # a variance of z-scores below this is taken for none
_STILL = 1e-20  # and one below this is only the rounding of equal values
_PRIOR_ROWS = 5  # a group's covariance leans on that of all groups, as if by this many rows
_FILL_ROUNDS = 8


@dataclass(frozen=True, slots=True)
class MixtureConfig:
    """The shape of a mixture. The defaults give the maximum-likelihood Gaussian."""

    independent: bool = False
    components: int | None = None
    clusters: int = 1
    shrinkage: float = 0.0  # this share of each feature's variance within groups is added to it
    floor: Floats | float = 0.0  # and so is this, for each feature

    @property
    def diagonal(self) -> bool:
        """Whether its Gaussians need no more than a variance for each feature."""
        return self.independent and self.components is None


@dataclass(frozen=True, slots=True)
class Moments:
    """All that a mixture needs to know of k sets of rows. One pass over the rows then serves many fits."""

    counts: Indices  # (k,)
    means: Floats  # (k, d)
    scatters: Floats  # (k, d, d), the sums of products around the means; or only their diagonals, (k, d)

    @classmethod
    def of(cls, z: Floats, labels: Indices | None = None, *, diagonal: bool = False) -> "Moments":
        """Measures the rows of each label that occurs, in the labels' order; or all rows as one set."""
        sets = []
        for members in [slice(None)] if labels is None else _members(labels):
            rows = z[members]
            rows = rows - (mean := np.einsum("nd->d", rows) / len(rows))
            sets.append((len(rows), mean, np.einsum("nd,nd->d", rows, rows) if diagonal else rows.T @ rows))
        return cls(*map(np.array, zip(*sets, strict=True)))

    def merged(self, unions: Iterable[Indices | slice] = (slice(None),)) -> "Moments":
        """Makes one set of each union of sets, or of them all, by the parallel axis theorem."""
        sets = []
        for members in unions:
            counts, means = self.counts[members], self.means[members]
            offsets = means - (mean := counts @ means / counts.sum())
            between = counts @ np.square(offsets) if self.scatters.ndim == 2 else offsets.T * counts @ offsets
            sets.append((counts.sum(), mean, self.scatters[members].sum(axis=0) + between))
        return Moments(*map(np.array, zip(*sets, strict=True)))


def _members(labels: Indices) -> list[Indices]:
    """Returns the places of each label that occurs."""
    counts = np.bincount(labels)
    return np.split(grouped(labels, len(counts)), counts[counts > 0].cumsum()[:-1])


def principal_axes(z: Floats) -> tuple[Floats, Floats]:
    """Returns the variances (d,), largest first, and their directions as the columns of (d, d)."""
    return _axes(Moments.of(z))


def _axes(whole: Moments) -> tuple[Floats, Floats]:
    variances, axes = np.linalg.eigh(whole.scatters[0] / whole.counts[0])
    return np.maximum(variances[::-1], 0), axes[:, ::-1]


def project(z: Floats, components: int | None) -> Floats:
    """Returns z along its first principal axes, or as it is if `components` is None."""
    return z if components is None else z @ principal_axes(z)[1][:, :components]


def cross_fit(z: Floats, fold: Indices, folds: int, config: MixtureConfig) -> Iterator[Mixture]:
    """Yields the mixture of all rows, and then one without each fold.

    They share one k-means. A row has so little say in the centres that its density is still as good as held out.
    """
    cell = kmeans(project(z, config.components), config.clusters)[0] * folds + fold
    cells = Moments.of(z, cell, diagonal=config.diagonal)
    group, part = np.divmod(np.flatnonzero(np.bincount(cell)), folds)
    for kept in np.arange(len(part)), *(np.flatnonzero(part != left_out) for left_out in range(folds)):
        yield fit_mixture(cells.merged(kept[members] for members in _members(group[kept])), config)


def fit_gaussian(z: Floats, config: MixtureConfig) -> Mixture:
    """Fits a mixture of one group on rows that have no gaps."""
    return fit_mixture(Moments.of(z, diagonal=config.diagonal), config)


def fit_mixture(groups: Moments, config: MixtureConfig) -> Mixture:
    """Gives each group a Gaussian."""
    if config.diagonal:
        groups = replace(groups, scatters=_diagonals(groups.scatters))
    counts, means, whole = groups.counts, groups.means, groups.merged()
    weights, pooled = counts / counts.sum(), groups.scatters.sum(axis=0, keepdims=True) / counts.sum()
    covariances = ((groups.scatters + _PRIOR_ROWS * pooled).T / (counts + _PRIOR_ROWS)).T
    # A feature that never moves gets the variance 1, for its spread was chosen to be tiny.
    still = _diagonals(whole.scatters)[0] < _STILL * counts.sum()
    added = config.shrinkage * _diagonals(pooled)[0] + config.floor + still
    if config.diagonal:
        return Mixture.of(weights, means, np.maximum(covariances + added, _SINGULAR))
    if config.components is not None:
        means, covariances = _reduced(whole, means, covariances, config.components, config.independent)
    return Mixture.of(weights, means, _invertible(covariances + np.diag(added)))


def _diagonals(scatters: Floats) -> Floats:
    return scatters if scatters.ndim == 2 else np.diagonal(scatters, axis1=1, axis2=2)


def _reduced(whole: Moments, means: Floats, covariances: Floats, kept: int, independent: bool) -> tuple[Floats, Floats]:
    """Probabilistic PCA: groups differ only along the kept axes, and all other directions share one variance.

    That variance makes the distance from the reconstruction part of p(x).
    """
    variances, axes = _axes(whole)
    axes, centre = axes[:, :kept], whole.means[0]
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
        mixture = fit_gaussian(whole, MixtureConfig(shrinkage=min(1, z.shape[1] / len(z)) ** 2))
        noise = np.linalg.solve(mixture.whiteners[0], random.standard_normal((z.shape[1], len(one)))).T
        drawn = mixture.fill(z[gapped] - noise, one) + noise
        whole[gapped] = np.where(missing[gapped], drawn * moves, z[gapped])
    return whole
