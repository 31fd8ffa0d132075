"""How far each feature goes now and then, which one or two faults do not change."""

import numpy as np

from monitor.detectors.series.season import Singles
from monitor.detectors.series.surprise import LONG

_FEWEST_BLOCKS = 8
_WILDEST = 0.03  # the share of a feature's peaks that count only as much as the next one


def peaks(size: Singles, block: float) -> Singles:
    """The highest value of each block of so many samples, with smaller blocks where there would be too few."""
    block = min(max(block, LONG), len(size) / _FEWEST_BLOCKS)
    return np.maximum.reduceat(size, np.arange(0, len(size), max(1, int(block))))


def high_peak(size: Singles, block: float) -> Singles:
    ordered = np.sort(peaks(size, block), axis=0)
    high: Singles = ordered[-1 - max(2, int(_WILDEST * len(ordered)))]
    return high


def deviation(values: Singles, block: float) -> Singles:
    """The root mean square, with nothing counted past the high peak."""
    size = np.abs(values)
    np.minimum(size, high_peak(size, block), out=size)
    root: Singles = np.sqrt(np.einsum("ij,ij->j", size, size) / len(size))
    return root
