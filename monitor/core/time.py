"""Local time, and a stream's own measure of time, which one wrong time stamp cannot upset."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from monitor.core.arrays import Floats

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
_LARGEST = 1e13
_LATEST = 2.0**33  # a time that every platform can put in a calendar


class Elapsed(msgspec.Struct):
    """Seconds that never fall. It counts in whole milliseconds, so no cut of the input changes a reading."""

    last: float | None = None  # the last time that was given
    total: int = 0
    highest: int = 0

    @property
    def seconds(self) -> float:
        return self.highest / 1000

    def advance(self, times: Floats, longest: float) -> Floats:
        """Returns the reading at each time. A jump counts for `longest` at most, and so does the jump back."""
        given = np.concatenate([times[:1] if self.last is None else [self.last], times]).clip(-_LARGEST, _LARGEST)
        most = round(1000 * longest)
        totals = self.total + np.diff(np.rint(1000 * given).astype(np.int64)).clip(-most, most).cumsum()
        highest = np.maximum.accumulate(totals.clip(min=self.highest))
        self.last, self.total, self.highest = float(times[-1]), int(totals[-1]), int(highest[-1])
        readings: Floats = highest / 1000
        return readings


def local_times(times: Floats, zone: str) -> Floats:
    """Returns what the clocks of a zone showed at these times, as seconds since 1970."""
    if not len(times):
        return times
    times = times.clip(0, _LATEST)
    # Offsets change only on the quarter of an hour.
    quarters, which = np.unique(times // 900, return_inverse=True)
    place = None if zone == "local" else ZoneInfo(zone)
    offsets = [datetime.fromtimestamp(900 * each, UTC).astimezone(place).utcoffset() for each in quarters.tolist()]
    local: Floats = times + np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])[which]
    return local
