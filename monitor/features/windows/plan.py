"""Chooses the windows of a stream, once, from the rate and the order of its first records."""

import numpy as np

from monitor.config.settings import seconds
from monitor.core.arrays import Floats
from monitor.core.records import TIME
from monitor.features.state import EarlyRecords, WindowPlan
from monitor.features.windows.clock import VOTERS
from monitor.features.windows.wall import ZONES
from monitor.features.windows.watermark import joined

FIRST_RECORDS = 10_000
UNDATED_LINES = 100
_SETTLING_SECONDS = 1.0  # for what is there already to be read
_LATEST = 200  # records
_ENOUGH_SECONDS = 300.0  # of a slow stream, to know its rate
_LONGEST_WAIT = 60.0
# From so many lines a second, so wide a window: wide enough to hold a few hundred, unless a page would be too slow.
_WIDTHS = ((100.0, 10.0), (4.0, 60.0), (0.1, 300.0), (0.0, 900.0))
# A log that is empty until something breaks needs no wide window to show it, and narrow ones warm up soon.
QUIET_WIDTH = 60.0


class Planner:
    """Keeps the first records of a stream, as they came, until they show its rate."""

    def __init__(self, window: str, quiet: float, first_tick: float | None = None) -> None:
        self.records: list[EarlyRecords] = []
        self.reached: dict[str, float] = {}  # the time that each origin has come to
        self.quiet = quiet  # seconds for which the stream was watched before its first record
        self.first_tick = first_tick
        self.times: Floats = np.empty(0)
        self._window = window
        self._still_since: float | None = None  # the first tick after the latest record

    def add(self, records: EarlyRecords) -> None:
        """Takes some records, or the end of an origin."""
        last = self.records[-1] if self.records else None
        if records.frame is not None and len(records.frame):
            self._still_since = None
            if len(times := records.frame.get_column(TIME).drop_nulls().to_numpy()):
                self.times = np.append(self.times, times[: FIRST_RECORDS - len(self.times)])
                self.reached[records.origin] = float(np.median(times[-_LATEST:]))
        if last and last.origin == records.origin and last.frame is not None and records.frame is not None:
            frame = joined([last.frame, records.frame]).rechunk()
            self.records[-1] = EarlyRecords(frame, records.origin, records.waiting)
        else:
            self.records.append(records)

    def is_due(self, now: float) -> bool:
        """Tells whether a live stream has shown its rate, although it has given only a few records."""
        self.first_tick, self._still_since = min(now, self.first_tick or now), self._still_since or now
        if (waited := now - self.first_tick) < _SETTLING_SECONDS:
            return False
        if self._window != "auto" or not len(self.times):
            return True
        return max(waited + self.quiet, _covered(self.times)[1]) >= _ENOUGH_SECONDS

    def watched_from(self, now: float | None) -> float | None:
        """Returns the event time at which the quiet before the first record began, if there was any to speak of."""
        arrived = self.first_tick or now
        if self.quiet < QUIET_WIDTH or not arrived or not len(self.times):
            return None
        first = float(np.median(self.times[:VOTERS]))
        return first - self.quiet if abs(arrived - first) < ZONES else None  # The quiet did not lead up to an old log.

    def plan(self, now: float | None) -> WindowPlan:
        """Plans windows for the records so far."""
        before = 0.0 if self.watched_from(now) is None else self.quiet
        after = now - self._still_since if now and self._still_since else 0.0
        return _plan(self._window, self.times, max(before, after))


def _plan(window: str, times: Floats, quiet: float) -> WindowPlan:
    if not len(times):
        return WindowPlan(float(UNDATED_LINES), 0.0, timed=False)
    if window != "auto":
        width = seconds(window)
    else:
        lines, span = _covered(times)
        width = next(wide for rate, wide in _WIDTHS if lines / span >= rate)
        if quiet >= _ENOUGH_SECONDS / 2 or (quiet >= QUIET_WIDTH and width > QUIET_WIDTH):
            width = QUIET_WIDTH
    # How far lines stand from their place in time. Those that no wait would save must not make all the others wait.
    behind = (times[:-1] - times[1:]).clip(min=0)
    disorder = float(np.quantile(np.append(behind[behind <= _LONGEST_WAIT], 0), 0.999))
    wait = min(max(np.ceil(1.5 * disorder).item(), min(width / 2, 5.0)), _LONGEST_WAIT)
    return WindowPlan(width, wait, timed=True)


def _covered(times: Floats) -> tuple[int, float]:
    """Returns how many lines took how many seconds. A wrong time at either end, or a long pause, counts for little."""
    trimmed = len(times) // 100
    gaps = np.diff(np.sort(times)[trimmed : len(times) - trimmed]).clip(max=_WIDTHS[-1][1])
    return len(gaps), max(float(gaps.sum()), 1.0)
