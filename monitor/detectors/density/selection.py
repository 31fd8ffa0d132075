"""Chooses what the settings leave open: the number of components and groups, and how much to shrink the covariances.

Each candidate is fitted on part of the rows and scored on the rest. The smallest one whose held-out log-likelihood is
close to the best is taken.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from monitor.config.settings import ModelSettings
from monitor.core.arrays import Floats, Indices
from monitor.core.errors import Misuse
from monitor.detectors.density.gaussians import MixtureConfig, Moments, fit_mixture, principal_axes, project
from monitor.detectors.density.kmeans import kmeans

_CLUSTERS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64)
_EVERY_SIZE_UP_TO = 8
_SHRINKAGES = (1.0, 0.1, 0.01, 1e-4)
WIDEST = 1024  # with more features than this, we use a full covariance only when asked to
_COVARIANCE_CELLS = WIDEST**2  # k·d² of a model that we choose ourselves, which bounds its memory and its cost a row
# More than 32 groups found no more anomalies in wide data, where they cost most. So they get a smaller bound on k·d².
_MANY_GROUPS, _CELLS_OF_MANY_GROUPS = 32, 1 << 13
_TRIAL_ROWS = 10_000
_HELD_OUT_ROWS = 1_000
_WORTHWHILE = 0.05  # the gain in held-out log-likelihood, for each row, that a larger model must bring


def choose_config(
    z: Floats, fold: Indices, model: ModelSettings, clusters: int | None = None
) -> tuple[MixtureConfig, dict[int, float]]:
    """Returns the chosen shape of the mixture, and the k-means distortion for each number of groups that was tried.

    Give `clusters` where that number has been chosen already.
    """
    n, d = z.shape
    auto = model.kind == "auto"
    independent = model.kind == "gaussian" or (auto and d > WIDEST)
    base = MixtureConfig(independent, _components(z, model.pca))
    if not auto and model.clusters is None:
        return base, {}
    if isinstance(model.clusters, int) and model.clusters > n:
        raise Misuse(f"model.clusters is {model.clusters}, but there are only {n} samples. Give fewer, or auto.")
    trial = np.random.default_rng(0).permutation(n)[:_TRIAL_ROWS]
    z, fold = z[trial], fold[trial]
    if auto:
        base = replace(base, floor=_floor(z))
    cells = d if base.diagonal else d * d
    most = min(math.isqrt(n), _COVARIANCE_CELLS // cells, max(_MANY_GROUPS, _CELLS_OF_MANY_GROUPS // cells))
    sizes = [k for k in _CLUSTERS if k == 1 or k <= most]
    if isinstance(model.clusters, int):
        sizes = sorted({*sizes, model.clusters})

    parts = np.unique(fold)
    parts = parts[: math.ceil(_HELD_OUT_ROWS * len(parts) / len(z))]
    trains, tests = [z[fold != part] for part in parts], [z[fold == part] for part in parts]
    projected = [project(train, base.components) for train in trains]
    tried: list[tuple[MixtureConfig, float]] = []  # the simplest first
    distortions: dict[int, float] = {}
    for k in [clusters] if clusters else sizes:
        labels, its_distortions = zip(*(kmeans(train, k) for train in projected), strict=True)
        distortions[k] = float(np.mean(its_distortions))
        groups = [Moments.of(train, its, diagonal=base.diagonal) for train, its in zip(trains, labels, strict=True)]
        for config in _variants(replace(base, clusters=k), auto) if model.clusters in (None, "auto", k) else ():
            log_p = [fit_mixture(its, config).log_density(test)[0] for its, test in zip(groups, tests, strict=True)]
            tried.append((config, _likelihood(np.concatenate(log_p))))
        # Large models take most of the time, and are not tried where the last few sizes have only done worse.
        if tried and k >= _EVERY_SIZE_UP_TO and k >= 2 * max(tried, key=lambda each: each[1])[0].clusters:
            break
    enough = max(likelihood for _, likelihood in tried) - _WORTHWHILE
    return next(config for config, likelihood in tried if likelihood >= enough), distortions


def _variants(config: MixtureConfig, auto: bool) -> Iterator[MixtureConfig]:
    """Yields the covariances to try, the simplest first."""
    if not auto:
        yield config
        return
    if config.clusters == 1:
        yield replace(config, independent=True)
    yield from (replace(config, shrinkage=shrinkage) for shrinkage in _SHRINKAGES)


def _likelihood(log_p: Floats) -> float:
    """Returns the mean log density, with the lowest tenth damped so that a few wild rows do not decide."""
    low = np.quantile(log_p, 0.1)
    return float((np.maximum(log_p, low) - 10 * np.log1p(np.maximum(low - log_p, 0) / 10)).mean())


def _floor(z: Floats) -> Floats:
    """Returns each feature's least variance. Flags and counts repeat exactly, and would shrink a group to a point.

    One step of a feature, even of a flag that is hardly ever set, is at most 15 deviations.
    """
    floors = []
    for column in z.T:
        values, counts = np.unique(column, return_counts=True)
        step = np.median(np.diff(values)) if len(values) > 1 else 0
        tied = counts @ (counts - 1) / len(z) ** 2
        floors.append(max((step / 15) ** 2, min(tied, 0.03), 1e-8))
    return np.array(floors)


def _components(z: Floats, pca: float | None) -> int | None:
    if pca is None:
        return None
    if pca > z.shape[1]:
        raise Misuse(f"model.pca is {pca}, but there are only {z.shape[1]} features. Give fewer, or a share like 0.99.")
    if pca >= 1:
        return int(pca)
    kept = np.cumsum(principal_axes(z)[0])
    return int(np.searchsorted(kept, pca * kept[-1])) + 1
