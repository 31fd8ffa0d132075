"""The names of the array types that every stage uses."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]
State: TypeAlias = dict[str, Any]
"""A stage's snapshot: JSON values, bytes, arrays and frames, nested at will."""
