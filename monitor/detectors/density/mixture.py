"""A weighted sum of Gaussians over z-scores. One Gaussian, PCA and k-means groups all come down to this.

Matrices are (rows, features) with NaN for missing. They are fastest in column order, where NumPy's loops are long.
"""

from collections.abc import Iterator
from functools import cached_property

import msgspec
import numpy as np

from monitor.core.arrays import Floats, Indices
from monitor.core.blocks import blocks, highest
from monitor.detectors.density.gaps import completed

_BAND_ROWS = 256  # a smaller product is not worth its call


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
    def deviations(self) -> Floats:
        """(k, d): of each feature, given the others."""
        whiteners = self.whiteners[:, None] if self.independent else self.whiteners
        deviations: Floats = np.einsum("kid,kid->kd", whiteners, whiteners) ** -0.5
        return deviations

    @cached_property
    def _log_peaks(self) -> Floats:
        diagonals = self.whiteners if self.independent else np.diagonal(self.whiteners, axis1=1, axis2=2)
        peaks: Floats = np.log(self.weights) + np.log(diagonals / np.sqrt(2 * np.pi)).sum(axis=1)
        return peaks

    @cached_property
    def _bands(self) -> list[Floats]:
        """Their products with a 1 and a row centre and whiten it for every group, a few features in each band.

        A band leaves out the zeros to the right of the triangle, which are nearly half of the work.
        """
        (k, d), offsets = self.means.shape, self.whiteners @ self.means[:, :, None]
        width = max(8, _BAND_ROWS // k)
        spans = (slice(start, start + width) for start in range(0, d, width))
        bands = (np.dstack([-offsets[:, span], self.whiteners[:, span, : span.stop]]) for span in spans)
        return [band.reshape(-1, band.shape[2]) for band in bands]

    @cached_property
    def _precisions(self) -> Floats:
        return self.whiteners.mT @ self.whiteners

    @cached_property
    def _covariances(self) -> Floats:
        factors = np.linalg.inv(self.whiteners)
        return factors @ factors.mT

    @cached_property
    def _slopes(self) -> Floats:
        """(k, d, d): of each feature's regression on the others."""
        slopes = self.whiteners.mT @ self.whiteners  # changed in place, since it may be megabytes
        slopes *= -np.square(self.deviations)[:, :, None]
        slopes *= 1 - np.eye(self.means.shape[1])
        return slopes

    def log_density(self, z: Floats) -> tuple[Floats, Indices]:
        """log p (n,), and the likeliest group (n,)."""
        log_p, group = np.empty(len(z)), np.zeros(len(z), np.intp)
        if len(self.weights) == 1:
            return self._log_peaks[0] - 0.5 * self._distances(z)[0], group
        for rows in blocks(len(z), len(self.weights), at_least=1024):
            terms = self._distances(z[rows])
            terms *= -0.5
            terms += self._log_peaks[:, None]
            top, group[rows] = highest(terms)
            terms -= top
            # The floor changes no sum, and keeps exp off its slow path for results that underflow.
            log_p[rows] = top + np.log(np.exp(terms.clip(-50, 0, out=terms), out=terms).sum(axis=0))
        return log_p, group

    def _distances(self, z: Floats) -> Floats:
        """Squared Mahalanobis distances, (k, n).

        Missing features are marginalised. Each then adds 1, as it would on average, so that a row with gaps can
        be held against the same ε as a whole one, whatever the units of what it lacks.
        """
        distances = np.zeros((len(self.weights), len(z)))
        cells = self.means.size if self.independent else max(z.shape[1], len(self._bands[0]))
        for rows in blocks(len(z), cells, at_least=1 if self.independent else 128):
            for white in self._whitened(z[rows].T):
                distances[:, rows] += np.einsum("kdn,kdn->kn", white, white)
        if len(gapped := np.isnan(distances[0]).nonzero()[0]):
            for some, residuals, gaps in completed(z[gapped], self.means, self._precisions, self._covariances):
                white = residuals @ self.whiteners.mT
                distances[:, gapped[some]] = np.einsum("knd,knd->kn", white, white) + gaps
        return distances

    def _whitened(self, columns: Floats) -> Iterator[Floats]:
        """(k, d, n) from (d, n), in parts of d. A gap is 1 where features are independent, and otherwise leaves NaN."""
        if self.independent:
            white = columns - self.means[:, :, None]
            white *= self.whiteners[:, :, None]
            np.copyto(white, 1, where=np.isnan(columns))
            yield white
        else:
            columns = np.vstack([np.ones(columns.shape[1]), columns])
            for band in self._bands:
                yield (band @ columns[: band.shape[1]]).reshape(len(self.weights), -1, columns.shape[1])

    def fill(self, z: Floats, group: Indices) -> Floats:
        """z with each gap filled by what its group expects there, given the rest of the row."""
        if not (missing := np.isnan(z)).any():
            return z
        filled = np.where(missing, self.means[group], z)
        if not self.independent:
            for rows, residuals, _ in completed(z, self.means, self._precisions, self._covariances):
                filled[rows] = residuals[group[rows], np.arange(len(rows))] + self.means[group[rows]]
        return filled

    def conditionals(self, z: Floats, group: Indices) -> tuple[Floats, Floats]:
        """In each row's group, (n, d) each: a feature's mean given the others, and its part of the squared distance."""
        # Sorted by group, the rows of each are a slice. Small integers sort in one pass.
        counts = np.bincount(group, minlength=len(self.weights))
        order = np.argsort(group.astype(np.min_scalar_type(len(counts))), kind="stable")
        means = self.means.T.repeat(counts, axis=1)
        residuals = self.fill(z, group).T.take(order, axis=1) - means
        surprises = residuals
        if not self.independent:
            shifts, ends = np.empty_like(means), counts.cumsum()
            for index in np.flatnonzero(counts):
                rows = np.s_[:, ends[index] - counts[index] : ends[index]]
                np.matmul(self._slopes[index], residuals[rows], out=shifts[rows])
            means += shifts
            surprises = residuals - shifts
        weights = residuals * surprises
        weights *= (self.deviations.T**-2).repeat(counts, axis=1)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        weights = weights.clip(0, np.inf, out=weights).take(back, axis=1).T
        np.copyto(weights, 0, where=np.isnan(z))
        return means.take(back, axis=1).T, weights
