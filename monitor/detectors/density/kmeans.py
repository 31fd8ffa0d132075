"""Parts rows into groups by k-means: greedy k-means++ places the centres, and Lloyd's algorithm moves them.

It is written on NumPy because importing scikit-learn takes longer than a whole fit. Several starts are made side by
side, in single precision, on a sample of the rows. The same rows always give the same groups.
"""

import numpy as np

from monitor.core.arrays import Floats, Indices, Singles
from monitor.core.blocks import blocks, highest

_SAMPLE_ROWS = 4_000  # centres placed from more rows than this were no better
_ROWS_PER_GROUP = 20
_FEWEST_STARTS, _MOST_STARTS = 2, 10
_CENTRES = 64  # of all starts together: among many groups, the starts differ less
_MOST_STEPS = 50
_SETTLED = 0.002  # a step that takes less than this share off the distortion is the last


def kmeans(z: Floats, k: int) -> tuple[Indices, float]:
    """Returns each row's group, numbered from 0 with none empty, and the distortion.

    The distortion is the mean squared distance to a centre. Fewer than k distinct rows give fewer groups.
    """
    group = np.zeros(len(z), np.intp)
    if k == 1:
        return group, float(z.var(axis=0).sum())
    random = np.random.default_rng(0)
    sample = z[random.choice(len(z), min(len(z), max(_SAMPLE_ROWS, _ROWS_PER_GROUP * k)), replace=False)]
    points = _extended(sample).astype(np.float32)
    starts = min(max(_CENTRES // k, _FEWEST_STARTS), _MOST_STARTS)
    centres, total = _settled(points, _seeded(points, starts, k, random)).astype(np.float64), 0.0
    for rows in blocks(len(z), k + z.shape[1], at_least=256):
        nearness, group[rows] = highest(-_distances(centres, _extended(z[rows])))
        total -= nearness.sum()
    return (np.cumsum(np.bincount(group) > 0) - 1)[group], max(float(total) / len(z), 0.0)


def _extended(z: Floats) -> Floats:
    """Returns the rows as points (d + 2, n). Each has its features, its squared length, and 1."""
    return np.vstack([z.T, np.einsum("nd,nd->n", z, z), np.ones(len(z))])


def _distances(centres: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns the squared distances (..., n) from centres (..., d) to the points, which is one matrix product."""
    flat = centres.reshape(-1, centres.shape[-1])
    factors = np.ones((len(flat), len(points)), points.dtype)
    factors[:, :-2], factors[:, -1] = -2 * flat, np.einsum("kd,kd->k", flat, flat)
    return np.reshape(factors @ points, (*centres.shape[:-1], -1))


def _seeded(points: Singles, starts: int, k: int, random: np.random.Generator) -> Singles:
    """Returns centres (starts, k, d). Each is the best of a few rows, drawn by their squared distance from the rest."""
    rows, each = points[:-2].T, np.arange(starts)
    chosen = [random.integers(len(rows), size=starts)]
    nearest = _distances(rows[chosen[0]], points)
    for draws in random.random((k - 1, starts, 2 + int(np.log(k)))):
        reach = np.maximum(nearest, 0).cumsum(axis=1, dtype=np.float64)
        drawn = np.array([its.searchsorted(shares * its[-1]) for its, shares in zip(reach, draws, strict=True)])
        nearer = np.minimum(_distances(rows[drawn], points), nearest[:, None])
        best = nearer.sum(axis=2).argmin(axis=1)
        chosen.append(drawn[each, best])
        nearest = nearer[each, best]
    return rows[np.transpose(chosen)]


def _settled(points: Singles, centres: Singles) -> Singles:
    """Moves each centre to the mean of its rows until that gains little, and returns the best start's, (k, d)."""
    before = np.inf
    for _ in range(_MOST_STEPS):
        distances = _distances(centres, points)
        nearest = distances.min(axis=1, keepdims=True)
        members = np.equal(distances, nearest, out=distances)  # 1 or 0
        sums = (members.reshape(-1, points.shape[1]) @ points.T).reshape(*centres.shape[:2], -1)
        np.divide(sums[..., :-2], sums[..., -1:], out=centres, where=sums[..., -1:] > 0)
        totals = nearest.sum(axis=(1, 2))
        if totals.min() >= before - _SETTLED * abs(totals.min()):
            break
        before = totals.min()
    best: Singles = centres[totals.argmin()]
    return best
