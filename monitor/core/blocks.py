"""Helps to work on many rows at the speed of the processor's cache."""

from collections.abc import Iterator

import numpy as np

from monitor.core.arrays import Floats, Indices

_CACHE_CELLS = 1 << 17


def blocks(rows: int, cells_per_row: int, at_least: int = 1) -> Iterator[slice]:
    """Cuts the rows into slices whose numbers fit the cache."""
    size = max(at_least, _CACHE_CELLS // cells_per_row)
    return (slice(start, start + size) for start in range(0, rows, size))


def highest(values: Floats) -> tuple[Floats, Indices]:
    """Returns the maximum of each column of (k, n), and the first row that has it. For a small k, argmax is slower."""
    top, last = values.max(axis=0), len(values) - 1
    countdown = np.arange(last, -1, -1, dtype=np.min_scalar_type(last))[:, None]
    return top, last - ((values == top) * countdown).max(axis=0).astype(np.intp)
