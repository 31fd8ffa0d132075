"""Applies the `filter` setting, which says what changes of a feature do not matter."""

from collections.abc import Sequence

import numpy as np

from monitor.config import Filter, filter_for
from monitor.core.arrays import Flags, Floats, Indices, Singles
from monitor.core.series import Feature


def unwanted(
    filters: dict[str, Filter], features: Sequence[Feature], which: Indices | slice, change: Floats | Singles
) -> Flags:
    """Returns whether each change, of the feature at `which`, is too small or goes the wrong way."""
    chosen = [filter_for(filters, feature.name) for feature in features]
    up, down = (np.array([each.direction != other for each in chosen])[which] for other in ("down", "up"))
    least = np.array([each.min_change for each in chosen])[which]
    dropped: Flags = (np.abs(change) < least) | np.where(change > 0, ~up, ~down)
    return dropped
