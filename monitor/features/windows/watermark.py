"""How far event time has got.

An origin's clock is the median time of its last few lines, and never goes back. So a few lines with a wrong time do
not move it, while a real jump soon does. It is worked out for each line, and so is the same however lines are cut.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from monitor.core.arrays import Floats
from monitor.core.records import TIME
from monitor.features.windows.restarts import first_restart

DAY = 86400.0
_VOTERS = 15
_ABSENT = 10.0  # ticks that are further apart than this were not watching in between
_ZONES = 15 * 3600.0  # no wrong time zone puts a live log further than this from the wall clock
_FUTURE = 30 * DAY


class Stretch(NamedTuple):
    """Lines in their order. The arrays have a value for each."""

    frame: pl.DataFrame
    times: Floats
    clock: Floats  # as it stood before the line
    newest: Floats  # the latest time to be believed, up to and with the line
    ahead: NDArray[np.bool_]  # the lines after it did not bear its time out


class OriginWatermark(msgspec.Struct):
    clock: float = -math.inf
    newest: float = -math.inf
    recent: list[float] = []
    held: pl.DataFrame | None = None  # from a line that jumped ahead, until it is borne out or not
    doubted: pl.DataFrame | None = None  # the lines after those, from one at which time may have started again


class Watermark(msgspec.Struct):
    far: float  # a line may be this far ahead without anything to bear it out
    origins: dict[str, OriginWatermark] = {}
    time: float = -math.inf  # every origin with unread data has got this far
    horizon: float = math.inf  # the same, but for the origin that was read last
    newest: float = -math.inf
    unwatched: list[tuple[float, float]] = []  # spans in which lines may have been missed
    ticked: float | None = None  # the wall clock at the last tick
    lag: float = 0.0  # how far the log is behind the wall clock
    heard: bool = False  # `newest` has moved since the last tick
    ceiling: float = math.inf  # a live log cannot be later than this, however many lines say so

    def until_restart(
        self, frame: pl.DataFrame, name: str, waiting: Sequence[str], *, last: bool
    ) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """The lines to `read` now; and, if time starts again after them, the rest, which need a new clock."""
        origin = self.origins.setdefault(name, OriginWatermark())
        if origin.doubted is not None:
            frame, origin.doubted = origin.doubted.vstack(frame), None
        # Other origins go on in the old time, and so does the wall clock of a live log.
        if waiting or len(self.origins) > 1 or (self.ticked is not None and abs(self.lag) < _ZONES):
            return frame, None
        before = np.append(origin.recent, [] if origin.held is None else origin.held[TIME])
        end, sure = first_restart(before, frame.get_column(TIME).to_numpy(), last=last)
        if not sure and end < len(frame):
            origin.doubted = frame[end:]
        return frame[:end], frame[end:] if sure else None

    def read(self, frame: pl.DataFrame, name: str, waiting: Sequence[str]) -> Stretch:
        origin = self.origins.setdefault(name, OriginWatermark())
        stretch = self._judge(origin, frame if origin.held is None else origin.held.vstack(frame), self.time)
        clocks = (self.origins[other].clock if other in self.origins else -math.inf for other in waiting)
        self.horizon = min(clocks, default=math.inf)
        self.time = max(self.time, min(origin.clock, self.horizon))
        return stretch

    def end(self, name: str) -> Iterator[Stretch]:
        origin = self.origins.pop(name, None)
        if origin is not None and origin.held is not None:
            # No more lines will come. A jump stands if most lines after it stay there, unless it is lonely and long.
            times = origin.held[TIME].to_numpy()
            second_latest = np.sort([*origin.recent, *times])[-2:][0]
            middles = [statistics.median_low(times[start:]) for start in range(len(times))]
            believed = np.minimum(middles, second_latest + DAY)
            yield self._judge(origin, origin.held, believed.clip(min=self.time), last=True)

    def tick(self, now: float, patience: float, waiting: Sequence[str]) -> list[Stretch]:
        """While no lines come, event time goes on at the pace of the wall clock, less some `patience`.

        It does not pass the origins that are `waiting`, whose last record is still being read.
        """
        believed = max(now, now - self.lag)
        freed = [self._judge(each, each.held, believed) for each in self.origins.values() if each.held is not None]
        if self.heard:
            lag = now - self.newest
            self.lag = 0.0 if -self.far < lag < 0 else lag
        elif self.ticked is not None and now - self.ticked > _ABSENT:
            if abs(self.lag) > _ZONES:
                self.lag += now - self.ticked  # An old log is being replayed, and waited for us.
            else:
                self.unwatched.append((self.ticked - self.lag, now - self.lag))
        self.ticked, self.heard = now, False
        if self.newest > -math.inf:
            behind = [self.origins[name].clock for name in waiting if name in self.origins]
            self.time = max(self.time, min([now - self.lag - patience, *behind]))
            self.ceiling = now + _FUTURE if abs(self.lag) < _ZONES else math.inf
        return freed

    def _judge(
        self, origin: OriginWatermark, frame: pl.DataFrame, believed: float | Floats, *, last: bool = False
    ) -> Stretch:
        times = frame.get_column(TIME).to_numpy()
        votes = np.concatenate([np.full(_VOTERS - 1 - len(origin.recent), -np.inf), origin.recent, times])
        votes[votes > self.ceiling] = -np.inf
        clocks = np.maximum.accumulate(np.concatenate([[origin.clock], _medians(votes)]))
        later = clocks[np.minimum(np.arange(len(times)) + _VOTERS, len(times))]
        ahead = times > np.maximum(later, believed) + self.far
        before = np.maximum(clocks[:-1], self.time)

        unsettled = max(0, len(times) - _VOTERS + 1)
        end = len(times)
        if not origin.recent and not unsettled and np.isneginf(believed).all():
            end = 0
        elif not last and ahead[unsettled:].any():
            end = unsettled + int(ahead[unsettled:].argmax())
        if not origin.recent and len(times) > 1:
            # There is no clock yet for a first line from 1970 to be late for, or one from 2099 to go by.
            first, second = np.argsort(times[:_VOTERS])[:2]
            if times[second] - times[first] > DAY + self.far:
                before[first] = times[second]
            before[ahead] = before[ahead].clip(min=times[second])

        origin.held = frame[end:] if end < len(times) else None
        origin.clock = float(clocks[end])
        origin.recent = [*origin.recent, *times[:end][1 - _VOTERS :].tolist()][1 - _VOTERS :]
        newest = np.maximum.accumulate(np.concatenate([[origin.newest], np.where(ahead, -np.inf, times)[:end]]))
        origin.newest = float(newest[-1])
        if origin.newest > self.newest:
            self._hear(float(newest[newest > self.newest][0]), origin.newest)
        return Stretch(frame[:end], times[:end], before[:end], np.maximum(newest[1:], self.time), ahead[:end])

    def _hear(self, first: float, newest: float) -> None:
        if self.ticked is not None and self.newest > -math.inf:
            # Had we been watching, ticks would have brought us up to this line.
            reached = max(self.newest, self.ticked - self.lag)
            if first - reached > _ABSENT and reached - _ABSENT <= self.ticked <= first + _ABSENT:
                self.unwatched.append((reached, first))
        self.newest, self.heard = newest, True


def _medians(votes: Floats) -> Floats:
    middle = _VOTERS // 2
    if len(votes) < _VOTERS or (votes[1:] >= votes[:-1]).all():
        return votes[middle:-middle]
    return np.sort(sliding_window_view(votes, _VOTERS), axis=1)[:, middle]
