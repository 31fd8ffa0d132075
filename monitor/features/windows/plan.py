"""Chooses the windows of a stream, once, from its first records."""

from collections.abc import Callable

import msgspec
import numpy as np
import polars as pl

from monitor.config.settings import seconds
from monitor.core.arrays import Floats
from monitor.core.records import TIME

FIRST_RECORDS = 10_000
UNDATED_LINES = 100
LONGEST_WAIT = 60.0
_ENOUGH_SECONDS = 300.0  # of a slow stream, to know its rate
_SETTLING_SECONDS = 1.0  # for what is there already to be read
# From so many lines a second, so wide a window: wide enough to hold a few hundred, unless a page would be too slow.
_WIDTHS = ((100.0, 10.0), (4.0, 60.0), (0.1, 300.0), (0.0, 900.0))


class Plan(msgspec.Struct, frozen=True):
    width: float  # seconds, or lines where they have no time
    wait: float  # for late lines
    timed: bool


class Unplanned(msgspec.Struct):
    """The records that wait for the plan, as they came: frame (None where the origin ended), origin and waiting."""

    pieces: list[tuple[pl.DataFrame | None, str, tuple[str, ...]]] = []
    since: float | None = None  # the wall clock at the first tick
    reached: dict[str, float] = {}

    def add(self, frame: pl.DataFrame | None, origin: str, waiting: tuple[str, ...]) -> None:
        if frame is not None:
            if isinstance(middle := frame.get_column(TIME).median(), float):
                self.reached[origin] = middle
            if self.pieces and self.pieces[-1][1:] == (origin, waiting) and (before := self.pieces[-1][0]) is not None:
                frame = before.vstack(frame).rechunk()
                self.pieces.pop()
        self.pieces.append((frame, origin, waiting))

    def times(self) -> pl.Series:
        return pl.concat([frame.get_column(TIME) for frame, _, _ in self.pieces if frame is not None])

    def is_overdue(self, now: float, window: str) -> bool:
        self.since = now if self.since is None else self.since
        if now - self.since < _SETTLING_SECONDS:
            return False
        if window != "auto" or not self.reached:
            return True
        return max(now - self.since, _span(self.times().drop_nulls().to_numpy())[1]) >= _ENOUGH_SECONDS

    def redact(self, redacted: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        self.pieces = [(part if part is None else redacted(part), name, rest) for part, name, rest in self.pieces]


def plan_windows(window: str, times: pl.Series) -> Plan:
    known = times.head(FIRST_RECORDS).drop_nulls().to_numpy()
    if not len(known):
        return Plan(float(UNDATED_LINES), 0.0, timed=False)
    lines, span = _span(known)
    width = next(wide for rate, wide in _WIDTHS if lines / span >= rate) if window == "auto" else seconds(window)
    # How far lines stand from their place in time. Those that no wait would save must not make all the others wait.
    behind = (known[:-1] - known[1:]).clip(min=0)
    disorder = float(np.quantile(np.append(behind[behind <= LONGEST_WAIT], 0), 0.999))
    return Plan(width, min(max(np.ceil(1.5 * disorder).item(), min(width / 2, 5.0)), LONGEST_WAIT), timed=True)


def _span(times: Floats) -> tuple[int, float]:
    """So many lines took so many seconds. A wrong time at either end, or a long pause, says nothing about that."""
    trimmed = len(times) // 100
    gaps = np.diff(np.sort(times)[trimmed : len(times) - trimmed]).clip(max=_WIDTHS[-1][1])
    return len(gaps), max(float(gaps.sum()), 1.0)
