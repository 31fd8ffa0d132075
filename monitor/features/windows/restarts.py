"""Finds where a file's time starts again, as it does in logs that were joined together."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from monitor.core.arrays import Floats

_BACK = 1800.0  # seconds
_FEW = 8  # lines: enough to move a clock
_RUN = 200  # lines; a shorter run is more likely from a host with a wrong clock, or one that was held up


def first_restart(before: Floats, times: Floats, *, last: bool) -> tuple[int, bool]:
    """How many of the times go on from those `before`, and whether it is sure that the rest start again.

    They do where a long run, or all that is left, stays far behind the few lines above it.
    """
    padded = np.concatenate([np.full(_FEW, -np.inf), before, times, np.full(_RUN, -np.inf)])[len(before) :]
    steps = np.flatnonzero(times < padded[_FEW - 1 : -_RUN - 1] - _BACK)
    if len(steps):
        around = sliding_window_view(padded, _FEW + _RUN)[steps]
        for step in steps[around[:, _FEW:].max(axis=1) < around[:, :_FEW].min(axis=1) - _BACK].tolist():
            run = times[step : step + _RUN]
            if len(run) < _RUN and not last:
                return step, False
            if len(run) >= _FEW and run[-1] >= run[0]:
                return step, True
    return len(times), False
