"""Chooses the windows of a stream, once, from the rate and the order of its first records."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from monitor.config.settings import seconds
from monitor.core.arrays import Floats
from monitor.core.records import TIME
from monitor.features.state import EarlyRecords, WindowPlan

FIRST_RECORDS = 10_000
UNDATED_LINES = 100
ENOUGH_SECONDS = 300.0  # of a slow stream, to know its rate
_LONGEST_WAIT = 60.0
# From so many lines a second, so wide a window: wide enough to hold a few hundred, unless a page would be too slow.
_WIDTHS = ((100.0, 10.0), (4.0, 60.0), (0.1, 300.0), (0.0, 900.0))
# A log that is empty until something breaks needs no wide window to show it, and narrow ones warm up soon.
QUIET_WIDTH = 60.0


def early_times(early: Sequence[EarlyRecords]) -> Floats:
    """Returns the times of the first records, leaving out those that have none."""
    columns = [each.frame.get_column(TIME) for each in early if each.frame is not None]
    return pl.concat(columns).head(FIRST_RECORDS).drop_nulls().to_numpy() if columns else np.empty(0)


def plan_windows(window: str, times: Floats, quiet: float = 0.0) -> WindowPlan:
    """Plans windows for records with these times, before which the stream was watched for `quiet` seconds."""
    if not len(times):
        return WindowPlan(float(UNDATED_LINES), 0.0, timed=False)
    if window != "auto":
        width = seconds(window)
    else:
        lines, span = covered(times)
        width = next(wide for rate, wide in _WIDTHS if lines / span >= rate)
        if quiet >= ENOUGH_SECONDS or (quiet >= QUIET_WIDTH and width > QUIET_WIDTH):
            width = QUIET_WIDTH
    # How far lines stand from their place in time. Those that no wait would save must not make all the others wait.
    behind = (times[:-1] - times[1:]).clip(min=0)
    disorder = float(np.quantile(np.append(behind[behind <= _LONGEST_WAIT], 0), 0.999))
    wait = min(max(np.ceil(1.5 * disorder).item(), min(width / 2, 5.0)), _LONGEST_WAIT)
    return WindowPlan(width, wait, timed=True)


def covered(times: Floats) -> tuple[int, float]:
    """Returns how many lines took how many seconds. A wrong time at either end, or a long pause, counts for little."""
    trimmed = len(times) // 100
    gaps = np.diff(np.sort(times)[trimmed : len(times) - trimmed]).clip(max=_WIDTHS[-1][1])
    return len(gaps), max(float(gaps.sum()), 1.0)
