"""The density of a mixture of Gaussians over z-scores. One Gaussian, PCA and k-means groups are all stored this way.

Each Gaussian is kept as the inverse of its Cholesky factor, and the groups are added up by log-sum-exp. A missing
value is marginalised out. Matrices are (rows, features) with NaN for missing, and are fastest in column order.
"""

from collections.abc import Iterator
from functools import cached_property

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.blocks import blocks, highest
from monitor.core.distinct import grouped

_BAND_ROWS = 256  # a smaller product is not worth its call
_MANY_GROUPS = 12
_PRODUCT_ROWS = 512
_LARGEST_TERM = 1e5  # which leaves a distance precise to about 1e-10


class Mixture(msgspec.Struct, frozen=True, dict=True):
    """k Gaussians in d dimensions, each with a weight."""

    weights: Floats  # (k,)
    means: Floats  # (k, d)
    whiteners: Floats  # (k, d, d), lower triangular, with WᵀW the precision; or (k, d) where features are independent

    @classmethod
    def of(cls, weights: Floats, means: Floats, covariances: Floats) -> "Mixture":
        """Makes a mixture from covariances (k, d, d), or from variances (k, d)."""
        if covariances.ndim == 2:
            return cls(weights, means, covariances**-0.5)
        factors = np.linalg.cholesky(covariances)
        return cls(weights, means, np.linalg.solve(factors, np.eye(means.shape[1])))

    @property
    def independent(self) -> bool:
        return self.whiteners.ndim == 2

    @cached_property
    def deviations(self) -> Floats:
        """The standard deviation of each feature given the others, (k, d)."""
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
    def _quadratic_form(self) -> Floats | None:
        """Each group's log term as a polynomial in the features, (k, terms), or None where that does not pay.

        With many groups it is twice as fast as whitening, since all of them share the products of the features. But
        its terms cancel, so it is used only while they are small enough to leave the sum precise.
        """
        k, d = self.means.shape
        if self.independent or k < max(d, _MANY_GROUPS):
            return None
        affine = np.dstack([-self.whiteners @ self.means[:, :, None], self.whiteners])
        step, first = np.indices(((d + 1) // 2 + 1, d + 1)).reshape(2, -1)
        # A product counts twice, unless it is a square or its factors face each other across the ring.
        form: Floats = (affine.mT @ affine)[:, first, (first + step) % (d + 1)] * np.where(2 * step % (d + 1), -1, -0.5)
        form[:, 0] += self._log_peaks
        return form if np.abs(form).max() < _LARGEST_TERM else None

    @cached_property
    def _precisions(self) -> Floats:
        return self.whiteners.mT @ self.whiteners

    @cached_property
    def _covariances(self) -> Floats:
        factors = np.linalg.inv(self.whiteners)
        return factors @ factors.mT

    @cached_property
    def _slopes(self) -> Floats:
        """The coefficients of each feature's regression on the others, (k, d, d)."""
        slopes = self.whiteners.mT @ self.whiteners  # changed in place, since it may be megabytes
        slopes *= -np.square(self.deviations)[:, :, None]
        slopes *= 1 - np.eye(self.means.shape[1])
        return slopes

    def log_density(self, z: Floats) -> tuple[Floats, Indices]:
        """Returns log p (n,) and the likeliest group (n,) of each row."""
        log_p, group = np.empty(len(z)), np.zeros(len(z), np.intp)
        if len(self.weights) == 1:
            return self._log_terms(z)[0], group
        for rows in blocks(len(z), len(self.weights), at_least=1024):
            log_p[rows], group[rows] = _log_sum(self._log_terms(z[rows]))
        return log_p, group

    def _log_terms(self, z: Floats) -> Floats:
        """Returns the log of each group's weight times its density, (k, n).

        Missing features are marginalised. Each then adds 1 to the squared distance, as it would on average, so that a
        row with gaps can be held against the same ε as a whole one, whatever the units of what it lacks.
        """
        terms = self._by_whitening(z) if self._quadratic_form is None else _quadratic(self._quadratic_form, z)
        if len(gapped := np.isnan(terms[0]).nonzero()[0]):
            for some, residuals, gaps in _completed(z[gapped], self.means, self._precisions, self._covariances):
                white = residuals @ self.whiteners.mT
                terms[:, gapped[some]] = self._log_peaks[:, None] - (np.einsum("knd,knd->kn", white, white) + gaps) / 2
        return terms

    def _by_whitening(self, z: Floats) -> Floats:
        terms = np.zeros((len(self.weights), len(z)))
        cells = self.means.size if self.independent else max(z.shape[1], len(self._bands[0]))
        for rows in blocks(len(z), cells, at_least=1 if self.independent else 128):
            for white in self._whitened(z[rows].T):
                terms[:, rows] += np.einsum("kdn,kdn->kn", white, white)
        terms *= -0.5
        terms += self._log_peaks[:, None]
        return terms

    def _whitened(self, columns: Floats) -> Iterator[Floats]:
        """Whitens (d, n) for every group, and yields the result (k, d, n) a few features at a time.

        A gap becomes 1 where the features are independent, and otherwise leaves NaN.
        """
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
        """Returns z with each gap filled by what its group expects there, given the rest of the row."""
        if not (missing := np.isnan(z)).any():
            return z
        filled = np.where(missing, self.means[group], z)
        if not self.independent:
            for rows, residuals, _ in _completed(z, self.means, self._precisions, self._covariances):
                filled[rows] = residuals[group[rows], np.arange(len(rows))] + self.means[group[rows]]
        return filled

    def conditionals(self, z: Floats, group: Indices) -> tuple[Floats, Floats]:
        """Returns each feature's mean given the others, and its part of the squared distance, (n, d) each.

        Both are taken in the row's own group.
        """
        # Sorted by group, the rows of each are a slice. Small integers sort in one pass.
        counts = np.bincount(group, minlength=len(self.weights))
        order = grouped(group, len(counts))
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


def _log_sum(terms: Floats) -> tuple[Floats, Indices]:
    """Returns the log-sum-exp of each column of (k, n), and the row of its largest term. It overwrites the terms."""
    top, largest = highest(terms)
    terms -= top
    # The floor changes no sum, and keeps exp off its slow path for results that underflow.
    return top + np.log(np.exp(terms.clip(-50, 0, out=terms), out=terms).sum(axis=0)), largest


def _quadratic(form: Floats, z: Floats) -> Floats:
    """Evaluates the polynomials of `Mixture._quadratic_form` at each row, (k, n).

    A 1 and the features stand in a ring. Each is multiplied by itself and by the half of the ring that follows it,
    which gives every product in one call.
    """
    values, size, width = np.empty((len(form), len(z))), min(len(z), _PRODUCT_ROWS), 1 + z.shape[1]
    # Each block reuses these, since fresh memory would cost as much as the arithmetic.
    ring, products = np.ones((width + width // 2, size)), np.empty((form.shape[1], size))
    turns = sliding_window_view(ring, width, axis=0).mT
    for first in range(0, len(z), _PRODUCT_ROWS):
        block = z[first : first + size]
        ring[1:width, : len(block)] = block.T
        ring[width:] = ring[: width // 2]
        np.multiply(turns, ring[:width], out=products.reshape(turns.shape))
        np.matmul(form, products[:, : len(block)], out=values[:, first : first + size])
    return values


def _completed(
    z: Floats, means: Floats, precisions: Floats, covariances: Floats
) -> Iterator[tuple[Indices, Floats, int]]:
    """Fills the gaps of each row with their conditional mean under each Gaussian.

    Yields batches: the rows, their residuals z − mean (k, m, d) with the gaps filled, and how many gaps each row has.
    """
    (k, d), missing = means.shape, np.isnan(z)
    for count, patterns, batch, pattern in _by_pattern(missing, k):
        # Solve for the gaps or for the values that are there, whichever are fewer.
        few = 2 * count <= d
        matrices = precisions if few else covariances
        solved = np.nonzero(patterns == few)[1].reshape(len(patterns), -1)
        inverses = np.linalg.inv(matrices[:, solved[:, :, None], solved[:, None, :]])
        for block in blocks(len(batch), k * d // 4 + inverses[:, 0].size // 16 + 1):
            rows = batch[block]
            cells = np.s_[:, np.arange(len(rows))[:, None], solved[pattern[block]]]
            residuals = np.where(missing[rows], 0, z[rows] - means[:, None])
            given = (residuals @ matrices if few else residuals)[cells]
            solution = np.einsum("knij,knj->kni", inverses[:, pattern[block]], given)
            if few:
                residuals[cells] = -solution
            else:
                pulls = np.zeros_like(residuals)
                pulls[cells] = solution
                np.copyto(residuals, pulls @ matrices, where=missing[rows])
            yield rows, residuals, count


def _by_pattern(missing: Flags, groups: int) -> Iterator[tuple[int, Flags, Indices, Indices]]:
    """Yields a number of gaps, some patterns of gaps with that many, their rows, and each row's pattern.

    Patterns with as many gaps go together, so the work is done in bulk even where each row has its own pattern.
    """
    packed = np.ascontiguousarray(np.packbits(missing, axis=1))
    names = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
    order, counts = np.argsort(names), missing.sum(axis=1)
    for count in np.unique(counts[counts > 0]).tolist():
        rows = order[counts[order] == count]
        _, first, pattern = np.unique(names[rows], return_index=True, return_inverse=True)
        for some in blocks(len(first), groups * min(count, missing.shape[1] - count) ** 2 // 16 + 1):
            span = slice(*np.searchsorted(pattern, [some.start, some.stop]))
            yield count, missing[rows[first[some]]], rows[span], pattern[span] - some.start
