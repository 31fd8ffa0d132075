"""A weighted sum of Gaussians over z-scores. One Gaussian, PCA and k-means groups all come down to this."""

from collections.abc import Iterator
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.data import Floats

_CACHE_CELLS = 1 << 16  # the numbers worked on at a time: they stay in the processor's cache


def blocks(rows: int, cells_per_row: int, at_least: int = 1) -> Iterator[slice]:
    size = max(at_least, _CACHE_CELLS // cells_per_row)
    return (slice(start, start + size) for start in range(0, rows, size))


def _by_pattern(
    missing: NDArray[np.bool_], groups: int
) -> Iterator[tuple[int, NDArray[np.bool_], NDArray[np.intp], NDArray[np.intp]]]:
    """A number of gaps, some patterns with that many, their rows, and each row's pattern.

    Patterns with as many gaps go together, so even a pattern for each row is done in bulk.
    """
    if not missing.any():
        return
    packed = np.ascontiguousarray(np.packbits(missing, axis=1))
    names = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
    order, counts = np.argsort(names), missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        rows = order[counts[order] == count]
        _, first, pattern = np.unique(names[rows], return_index=True, return_inverse=True)
        for some in blocks(len(first), groups * min(count, missing.shape[1] - count) ** 2 // 16 + 1):
            span = slice(*np.searchsorted(pattern, [some.start, some.stop]))
            yield count, missing[rows[first[some]]], rows[span], pattern[span] - some.start


class Mixture(msgspec.Struct, frozen=True, dict=True):
    weights: Floats  # (k,)
    means: Floats  # (k, d)
    whiteners: Floats  # (k, d, d), lower triangular, with WᵀW the precision; or (k, d) where features are independent

    @classmethod
    def of(cls, weights: Floats, means: Floats, covariances: Floats) -> "Mixture":
        """From covariances (k, d, d), or variances (k, d)."""
        if covariances.ndim == 2:
            return cls(weights, means, covariances**-0.5)
        factors = np.linalg.cholesky(covariances)
        return cls(weights, means, np.linalg.solve(factors, np.eye(means.shape[1])))

    @property
    def independent(self) -> bool:
        return self.whiteners.ndim == 2

    @cached_property
    def _log_peaks(self) -> Floats:
        diagonals = self.whiteners if self.independent else np.diagonal(self.whiteners, axis1=1, axis2=2)
        peaks: Floats = np.log(self.weights) + np.log(diagonals / np.sqrt(2 * np.pi)).sum(axis=1)
        return peaks

    @cached_property
    def _affine(self) -> tuple[Floats, Floats]:
        """(k·d, d) and (k·d, 1): one product and one difference whiten and centre a row for every group."""
        offsets = self.whiteners @ self.means[:, :, None]
        return self.whiteners.reshape(self.means.size, -1), offsets.reshape(-1, 1)

    @cached_property
    def _precisions(self) -> Floats:
        return self.whiteners.mT @ self.whiteners

    @cached_property
    def _covariances(self) -> Floats:
        factors = np.linalg.inv(self.whiteners)
        return factors @ factors.mT

    def log_density(self, z: Floats) -> tuple[Floats, NDArray[np.intp]]:
        """log p (n,) and the likeliest group (n,) of z (n, d), in which NaN is missing."""
        log_p, group = np.empty(len(z)), np.zeros(len(z), np.intp)
        if len(self.weights) == 1:
            return self._log_peaks[0] - 0.5 * self._distances(z)[0], group
        for rows in blocks(len(z), len(self.weights), at_least=4096):
            terms = self._log_peaks[:, None] - 0.5 * self._distances(z[rows])
            top = terms.max(axis=0)
            terms -= top
            group[rows] = (terms == 0).argmax(axis=0)
            # The floor changes no sum, and keeps exp off its slow path for results that underflow.
            log_p[rows] = top + np.log(np.exp(np.maximum(terms, -50, out=terms), out=terms).sum(axis=0))
        return log_p, group

    def _distances(self, z: Floats) -> Floats:
        """Squared Mahalanobis distances, (k, n).

        Missing features are marginalised. Each then adds 1, as it would on average, so that a row with gaps can
        be held against the same ε as a whole one, whatever the units of what it lacks.
        """
        (k, d), missing = self.means.shape, np.isnan(z)
        distances = np.empty((k, len(z)))
        if self.independent:
            for rows in blocks(len(z), k * d):
                white = np.where(missing[rows], 1, (z[rows] - self.means[:, None]) * self.whiteners[:, None])
                distances[:, rows] = np.einsum("knd,knd->kn", white, white)
            return distances
        matrix, offsets = self._affine
        for rows in blocks(len(z), k * d, at_least=128):
            white = matrix @ z[rows].T
            white -= offsets
            white = white.reshape(k, d, -1)
            np.einsum("kdn,kdn->kn", white, white, out=distances[:, rows])
        for gapped, residuals, gaps in self._completed(z, missing):
            white = residuals @ self.whiteners.mT
            distances[:, gapped] = np.einsum("knd,knd->kn", white, white) + gaps
        return distances

    def _completed(self, z: Floats, missing: NDArray[np.bool_]) -> Iterator[tuple[NDArray[np.intp], Floats, int]]:
        """Rows with gaps, in batches: which, z − mean (k, m, d) with conditional means in the gaps, and how many."""
        k, d = self.means.shape
        for count, patterns, batch, pattern in _by_pattern(missing, k):
            # Solve for the gaps or for the values that are there, whichever are fewer.
            few = 2 * count <= d
            matrices = self._precisions if few else self._covariances
            solved = np.nonzero(patterns == few)[1].reshape(len(patterns), -1)
            inverses = np.linalg.inv(matrices[:, solved[:, :, None], solved[:, None, :]])
            for block in blocks(len(batch), k * d // 4 + inverses[:, 0].size // 16 + 1):
                rows = batch[block]
                cells = np.s_[:, np.arange(len(rows))[:, None], solved[pattern[block]]]
                residuals = np.where(missing[rows], 0, z[rows] - self.means[:, None])
                given = (residuals @ matrices if few else residuals)[cells]
                solution = np.einsum("knij,knj->kni", inverses[:, pattern[block]], given)
                if few:
                    residuals[cells] = -solution
                else:
                    pulls = np.zeros_like(residuals)
                    pulls[cells] = solution
                    np.copyto(residuals, pulls @ matrices, where=missing[rows])
                yield rows, residuals, count

    def fill(self, z: Floats, group: NDArray[np.intp]) -> Floats:
        """z with each gap filled by what its group expects there, given the rest of the row."""
        missing = np.isnan(z)
        filled = np.where(missing, self.means[group], z)
        if not self.independent:
            for rows, residuals, _ in self._completed(z, missing):
                filled[rows] = residuals[group[rows], np.arange(len(rows))] + self.means[group[rows]]
        return filled

    def conditionals(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """In each row's likeliest group, (n, d) each: a feature's mean and deviation given the others, and its part
        of the squared distance."""
        group = self.log_density(z)[1] if len(self.weights) > 1 else np.zeros(len(z), np.intp)
        filled = self.fill(z, group)
        residuals = filled - self.means[group]
        if self.independent:
            return self.means[group], 1 / self.whiteners[group], np.square(residuals * self.whiteners[group])
        pulls = np.empty_like(residuals)
        for index in np.flatnonzero(np.bincount(group)):
            rows = np.flatnonzero(group == index)
            pulls[rows] = residuals[rows] @ self._precisions[index]
        variances = (1 / np.diagonal(self._precisions, axis1=1, axis2=2))[group]
        return filled - pulls * variances, np.sqrt(variances), np.maximum(residuals * pulls, 0)
