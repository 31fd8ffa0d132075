"""The names of the array types that every stage uses, and statistics that pass over missing values."""

from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]
State: TypeAlias = dict[str, Any]
"""A stage's snapshot: JSON values, bytes, arrays and frames, nested at will."""

_Numbers = TypeVar("_Numbers", bound=np.floating)

GOLDEN = (5**0.5 - 1) / 2  # its multiples fall evenly, and in step with no period that samples may have


def known(values: NDArray[_Numbers]) -> NDArray[_Numbers]:
    """Returns the values with 0 for each NaN. Unlike np.nan_to_num, it leaves infinities alone."""
    return np.where(np.isnan(values), 0, values)


def median(values: Singles) -> Singles:
    """Returns the median along the last axis, of what is not NaN. It is many times as fast as np.nanmedian."""
    low, high = quantiles(values, 0.5, -0.5)
    middle: Singles = (low + high) / 2
    return middle


def quantiles(values: Singles, *shares: float) -> list[Singles]:
    """Picks values by their rank along the last axis, among those that are not NaN.

    A negative share counts from the top. A rank between two values is rounded towards the end that it counts from.
    """
    length = values.shape[-1]
    ordered = np.sort(values).reshape(-1)
    last = np.maximum(length - 1 - np.isnan(values).sum(axis=-1), 0)
    starts = np.arange(0, len(ordered), length).reshape(last.shape)
    return [ordered[starts + (last * share).astype(np.intp) + (last if share < 0 else 0)] for share in shares]
