"""What each of some Gaussians expects in the gaps of a row, given the rest of it."""

from collections.abc import Iterator

import numpy as np

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.blocks import blocks


def completed(
    z: Floats, means: Floats, precisions: Floats, covariances: Floats
) -> Iterator[tuple[Indices, Floats, int]]:
    """The rows with gaps, in batches: which, z − mean (k, m, d) with the gaps filled in, and how many each has."""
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
    """A number of gaps, some patterns with that many, their rows, and each row's pattern.

    Patterns with as many gaps go together, so even a pattern for each row is done in bulk.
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
