"""Measures how far each host's clock is from the stream's, and names the hosts that are far off.

A host's skew is the median distance between the times of its recent records and where the stream stood when they came.
So a few late lines, such as requests that are stamped with their start, are no skew.
"""

import logging
import math
from collections import deque

import numpy as np
import polars as pl

from monitor.core.arrays import Floats
from monitor.core.frames import copied, frame_of
from monitor.core.masking import Redactor, printable
from monitor.core.records import SOURCE
from monitor.features.windows.clock import FAR
from monitor.features.windows.wall import WallClock

log = logging.getLogger(__name__)

HOST = "§host"  # String: the log's own `host` field, where it has one
_RECENT = 5000  # records that are measured together
_LEAST = 10  # records of one host
_EVERY = 60.0  # seconds of event time between measurements, if that comes before _RECENT records do
_FORGOTTEN = 3600.0  # seconds without a late record, after which there is no skew
_NAMED = 20
_UNSORTED = 200  # records, of which most must be late before the order is blamed


class Skew:
    def __init__(self, redactor: Redactor) -> None:
        self.late = 0  # records whose own window had closed or was far ahead
        self.seconds = 0.0  # of the host that is furthest off
        self._redactor = redactor
        self._records = 0
        self._recent: deque[pl.DataFrame] = deque()
        self._fresh = 0  # records since the last measurement
        self._measured = self._last_late = -math.inf
        self._named: set[str] = set()
        self._blamed_order = False

    def add(self, frame: pl.DataFrame, times: Floats, positions: Floats, late: int, wall: WallClock) -> None:
        """Takes records of which so many were `late`."""
        self.late, self._records, now = self.late + late, self._records + len(frame), float(positions[-1])
        if late:
            self._last_late = now
        elif abs(now - self._last_late) > _FORGOTTEN:
            self.seconds = 0.0
            self._recent.clear()
            return
        source = frame[SOURCE][-_RECENT:]
        host = frame[HOST][-_RECENT:].fill_null(source) if HOST in frame else source
        off = pl.Series("off", (times - positions)[-_RECENT:], nan_to_null=True)
        self._recent.append(frame_of([copied(host).alias(HOST), off]))
        self._fresh += len(frame)
        if self._fresh >= _RECENT or abs(now - self._measured) >= _EVERY:
            self._fresh, self._measured = 0, now
            self._measure(wall.delay)
        unsorted = self._records >= _UNSORTED and self.late > 0.6 * self._records
        if unsorted and not self._blamed_order and not wall.is_present(now):
            self._blamed_order = True
            log.warning(
                "%s: most lines are not in the order of their times, so they count where they stand. "
                "Give them oldest first (tac reverses a file), or set time: none.",
                printable(source[-1]),
            )

    def _measure(self, delay: float) -> None:
        recent = pl.concat(self._recent, rechunk=True).tail(_RECENT)
        self._recent = deque([recent])
        offs = pl.col("off")
        hosts = recent.group_by(HOST).agg(
            offs.median(), n=offs.count(), spread=offs.quantile(0.75) - offs.quantile(0.25)
        )
        # A wrong clock puts all records off by the same time, which a late batch does not.
        hosts = hosts.filter(pl.col("n") >= _LEAST, pl.col("spread") <= offs.abs() / 2).select(HOST, offs).sort(HOST)
        distances = np.abs(hosts["off"].to_numpy())
        self.seconds = float(distances.max(initial=0.0))
        for host, off in hosts.filter(distances > FAR + delay).iter_rows():
            if host not in self._named and len(self._named) < _NAMED:
                self._named.add(host)
                log.warning(
                    "the clock of %s is about %s s %s the rest of its stream. Its lines count where the stream stands "
                    "when they come. Check its clock and its time zone.",
                    printable(self._redactor.text(host))[:100],
                    f"{abs(off):,.0f}",
                    "ahead of" if off > 0 else "behind",
                )
