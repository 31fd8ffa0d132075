"""Says where a stream stands in event time, and which of its windows may close: the watermark of stream processing.

Each origin has a clock (clock.py). The watermark is the clock of the origin that is being read, less a wait for late
records, and it passes no origin that still has records to give. The wait grows when records come out of order or in
batches, and shrinks again.

When the input is followed live, the wall clock (wall.py) is a second witness. It confirms a jump for which there are
no later records yet, refuses one into the future, and moves the stream on while nothing comes. If the two clocks part
for good, time starts again.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np
import polars as pl

from monitor.core.arrays import Floats
from monitor.core.frames import detached
from monitor.core.records import TIME
from monitor.features.state import OriginState, WatermarkState
from monitor.features.windows import clock
from monitor.features.windows.clock import FAR, SIDE
from monitor.features.windows.wall import ABSENT, MARGIN, ZONES, Pacing, WallClock

_LOOKAHEAD, _LEAST_LOOKAHEAD, _ALL_LOOKAHEAD = 4000, 200, 40_000  # records, for one origin and for all together
_ENOUGH = 200  # records: fewer are left to gather, since a few cost as much as many
FEW_ORIGINS = 8  # with more, what each of them costs begins to matter
_DROPS = 32  # that are remembered
_DISORDER_DECAY = 0.01  # seconds in each second


class Timed(NamedTuple):
    """Records in their order, with three times for each."""

    frame: pl.DataFrame
    times: Floats  # its own, or NaN if it has none
    positions: Floats  # where the stream stood when it came
    watermarks: Floats  # windows that end before this had closed by then


Events: TypeAlias = Iterator[Timed | None]
"""None says that time starts again: all that is open must be closed before the next event is taken."""


class Watermark:
    def __init__(self, pacing: Pacing, state: WatermarkState | None = None) -> None:
        self.state = state or WatermarkState()
        self.wall = WallClock(pacing, self.state)
        self.horizon = math.inf  # the watermark of the origins that the last read had to wait for
        self._pacing = pacing
        self._settled = -math.inf  # the wall clock when a tick last placed the held records
        self._swept = -math.inf  # the same, for those of the quiet origins between ticks
        self._watching: float | None = None  # the wall clock since when ticks have come without a break
        self._waiting: Sequence[str] = ()  # as of the last read

    @property
    def reached(self) -> dict[str, float]:
        """The clock of each origin that has one."""
        return {name: origin.clock for name, origin in self.state.origins.items() if origin.clock > -math.inf}

    def snapshot(self, redacted: Callable[[pl.DataFrame], pl.DataFrame]) -> WatermarkState:
        """Returns the state, with the secrets masked in the records that are held."""
        origins = {
            name: msgspec.structs.replace(origin, held=[redacted(joined(origin.held))] if origin.held else [])
            for name, origin in self.state.origins.items()
        }
        return msgspec.structs.replace(self.state, origins=origins, unwatched=list(self.state.unwatched))

    def count(self, frame: pl.DataFrame) -> Timed:
        """Takes records whose TIME is their number, which needs no vote."""
        numbers = frame.get_column(TIME).to_numpy()
        self.state.time = self.state.position = self.state.newest = float(numbers[-1])
        return Timed(frame, numbers, numbers, numbers)

    def read(self, frame: pl.DataFrame, name: str, waiting: Sequence[str], now: float | None) -> Events:
        """Takes an origin's next records, while the `waiting` ones have more to give. `now` is None in a replay."""
        if now is not None:
            absent = self.wall.now is None or now - self.wall.now > ABSENT
            yield from self._observe(now)
            if absent and not waiting:
                yield from self._flush((), ())  # What came before a break says nothing of what comes after it.
            elif now - max(self._settled, self._swept) > 2 * self._pacing.interval:
                self._swept = now  # One busy origin leaves no time for ticks, and must not hold up the quiet ones.
                yield from self._flush({name, *waiting}, waiting)
        origins, self._waiting = self.state.origins, waiting
        if name not in origins:
            share = _ALL_LOOKAHEAD // len({name, *origins, *waiting})
            origins[name] = OriginState(lookahead=min(max(share, _LEAST_LOOKAHEAD), _LOOKAHEAD))
        if len(frame):
            origins[name].held.append(frame)
            origins[name].records += len(frame)
        if len(frame) >= _ENOUGH or len(origins[name].held) >= _ENOUGH or now is None:
            yield from self._decide(name, waiting, final=False)
            self._advance([name], waiting)

    def end(self, name: str) -> Events:
        """Places the last records of an origin that has ended."""
        if name in self.state.origins:
            yield from self._decide(name, [other for other in self._waiting if other != name], final=True)
            del self.state.origins[name]

    def settle(self, now: float, waiting: Sequence[str]) -> Events:
        """Places the held records, now that there is nothing left to read. Call `tick` next."""
        yield from self._observe(now)
        state = self.state
        absent = state.ticked is None or now - state.ticked > ABSENT
        if absent or self._watching is None:
            self._watching = now
        if not (absent or abs(now - self._settled) >= self._pacing.interval):
            return
        # The reader holds a record only briefly. That matters after a backlog, when it may be an old one.
        waiting = waiting if now - self._watching < ABSENT else ()
        self._settled = now
        yield from self._flush((), waiting)
        self.wall.measure(now)
        if self.wall.has_parted:
            yield from self._start_again()

    def tick(self, now: float) -> None:
        """Moves the stream on at the pace of the wall clock, less the patience with silence."""
        state, patience = self.state, self.wall.patience
        state.ticked = now
        if now != self._settled or self._watching is None:
            return
        # After a break, the records that come next say best what the time is.
        if now - self._watching >= patience:
            state.time = max(state.time, min(now - state.lag - patience, self.horizon))
        if state.time > -math.inf:
            state.position = max(state.time, min(now - state.lag, self.horizon + patience))

    def _observe(self, now: float) -> Events:
        """Notes the wall clock, which may have been set back."""
        state, before, self.wall.now = self.state, self.wall.now or self.state.ticked, now
        if before is not None and before - now > self._pacing.jump + 1:
            if abs(state.lag) > ZONES:
                state.lag += now - before
            else:
                self.wall.now = before
                yield from self._flush((), ())
                self.wall.now = now
                yield from self._start_again()
            state.ticked = self._watching = self._swept = now
            self._settled = -math.inf

    def _start_again(self) -> Events:
        yield None
        state = self.state
        state.time = state.position = state.newest = -math.inf
        self._watching = self.wall.now
        self.wall.start_again()
        for origin in state.origins.values():
            _forget_time(origin)

    def _flush(self, unread: Collection[str], waiting: Sequence[str]) -> Events:
        """Places all that is held, except by the origins that are still being read."""
        state = self.state
        for name in [name for name, origin in state.origins.items() if origin.held and name not in unread]:
            yield from self._decide(name, waiting, final=True)
        ceiling = self.wall.ceiling
        if state.newest > ceiling and self._doubts_future([*waiting, *unread]):
            # A file with a fast clock was read before the others had shown the time.
            for origin in state.origins.values():
                if origin.clock > ceiling:
                    _forget_time(origin)
            state.newest = max(origin.clock for origin in state.origins.values())
        self._advance(state.origins, [*waiting, *unread])

    def _advance(self, leaders: Collection[str], waiting: Sequence[str]) -> None:
        """Moves the watermark up to the furthest of the leaders, but past no origin that has records to give."""
        state, ceiling = self.state, self.wall.ceiling
        names = set(waiting)
        behind = [
            origin for name, origin in state.origins.items() if name in names or (origin.held and name not in leaders)
        ]
        marks = [origin.watermark for origin in behind if not origin.off_time]
        self.horizon = min(marks, default=math.inf) if names <= state.origins.keys() else -math.inf
        doubts = self._doubts_future(waiting)
        for origin in (state.origins[name] for name in leaders):
            if not (doubts and origin.clock > ceiling):
                state.time = max(state.time, min(origin.watermark, self.horizon))
                state.position = max(state.position, min(origin.clock, self.horizon))

    def _doubts_future(self, waiting: Sequence[str]) -> bool:
        """Tells whether most records come from origins that have been read to their end, and are below the ceiling."""
        ceiling, origins, unread = self.wall.ceiling, self.state.origins, set(waiting)
        if ceiling == math.inf or len(origins) == 1:
            return False
        below = (each for name, each in origins.items() if -math.inf < each.clock <= ceiling and name not in unread)
        return 2 * sum(each.records for each in below) > sum(each.records for each in origins.values())

    def _decide(self, name: str, waiting: Sequence[str], *, final: bool) -> Events:
        """Places as many of an origin's held records as have had their votes."""
        state, origin = self.state, self.state.origins[name]
        while origin.held:
            frame = joined(origin.held)
            times = frame.get_column(TIME).to_numpy() + origin.shift
            votes, ceiling = self._votes(origin, times, [name, *waiting])
            if votes is None:
                if state.position == -math.inf and not final and len(frame) < _ALL_LOOKAHEAD:
                    origin.held, origin.off_time = [frame], True
                    return
                origin.held, origin.off_time = [], True
                yield self._timed(origin, frame, times, np.full(len(frame), origin.clock), times[:0])
                return
            smooth = clock.smoothed(origin.recent, votes, final=final)
            if len(smooth) and state.newest == -math.inf and smooth[0] < state.time:
                yield from self._start_again()  # Only the wall clock had set the time, and the records know better.
            drops = _drops(origin, votes) if final else []
            rules = clock.Rules(
                self._pacing.jump, origin.lookahead, final, ceiling, self.wall.is_present, drops, origin.longest_gap
            )
            clocks, steps_back = clock.follow(origin.clock, origin.median, smooth, rules)
            # An origin that was shifted may jump forward again, when its clock is put right.
            rises = np.diff(clocks, prepend=origin.clock) if origin.shift else clocks[:0]
            returns = np.flatnonzero(rises > origin.shift / 2)
            done = int(returns[0]) if len(returns) else len(clocks)
            rest = detached(frame[done:]) if done >= _ENOUGH else frame[done:]
            origin.held = [rest] if len(rest) else []
            if done:
                origin.drops, origin.median = _drops(origin, votes[:done]), float(smooth[done - 1])
                origin.recent = [*origin.recent, *votes[:done][-SIDE:].tolist()][-SIDE:]
                yield self._timed(origin, frame[:done], times[:done], clocks[:done], smooth[:done])
            if len(returns):
                origin.shift = 0.0
            elif not steps_back:
                return
            elif waiting or len(state.origins) > 1:
                # The other origins go on in the old time, so this one has to as well.
                origin.shift += origin.clock - float(smooth[done])
                origin.recent, origin.median = [origin.clock], origin.clock
            else:
                yield from self._start_again()

    def _votes(self, origin: OriginState, times: Floats, unread: Sequence[str]) -> tuple[Floats | None, float]:
        """Returns the time that each record votes for, if any has a vote, and the ceiling on a jump.

        A record with no time repeats the vote before it, and so does one whose time cannot be right.
        """
        valid, ceiling = ~np.isnan(times), self.wall.ceiling
        if (times > ceiling).any():
            if self._doubts_future(unread):
                valid &= times <= ceiling
            elif origin.clock == -math.inf:
                ceiling = math.inf
        if valid.all():
            return times, ceiling
        if not valid.any():
            return None, ceiling
        before = origin.recent[-1] if origin.recent else times[valid][0]
        return np.append(before, times)[np.maximum.accumulate(valid * np.arange(1, len(times) + 1))], ceiling

    def _timed(self, origin: OriginState, frame: pl.DataFrame, times: Floats, clocks: Floats, smooth: Floats) -> Timed:
        """Moves an origin's clock and watermark over these records."""
        state, pacing = self.state, self._pacing
        waits: Floats | float = max(pacing.wait, self.wall.delay)
        if len(smooth) and clocks[0] > -math.inf and (origin.disorder > -math.inf or (smooth < clocks).any()):
            late = clocks - smooth
            asked = np.where((late > 0) & (late <= FAR), MARGIN * late + _DISORDER_DECAY * clocks, -math.inf)
            asked = np.maximum.accumulate(asked.clip(min=origin.disorder))
            waits = (asked - _DISORDER_DECAY * clocks).clip(max=FAR).clip(min=waits)
            origin.disorder = float(asked[-1])
        marks = np.maximum.accumulate((clocks - waits).clip(min=origin.watermark))
        if clocks[-1] > origin.clock:
            origin.delivery_start = min(origin.delivery_start, float(clocks[clocks > origin.clock][0]))
            origin.longest_gap = max(origin.longest_gap, clock.longest_gap(np.append(origin.clock, clocks)))
        origin.clock, origin.watermark = float(clocks[-1]), float(marks[-1])
        origin.off_time = not (len(smooth) and ((smooth >= state.time) & (smooth <= clocks)).any())
        if not origin.off_time and origin.clock > state.newest:
            self.wall.hear(float(clocks[clocks > state.newest][0]), origin.clock)
        positions = clocks.clip(min=state.position)
        if positions[0] == -math.inf:  # Neither this origin nor the stream has told the time yet.
            positions[positions == -math.inf] = state.newest if state.newest > -math.inf else self.wall.now or 0.0
        if self.wall.now is not None:
            dated = int(np.count_nonzero(~np.isnan(times)))
            off = (
                dated
                if origin.off_time or origin.shift
                else int((abs(times - positions) > FAR + self.wall.delay).sum())
            )
            self.wall.count(dated - off, off)
        return Timed(frame, times, positions, marks.clip(min=state.time))


def _forget_time(origin: OriginState) -> None:
    origin.clock = origin.watermark = origin.disorder = -math.inf
    origin.median = origin.delivery_start = math.inf
    origin.recent, origin.shift, origin.off_time = [], 0.0, True


def _drops(origin: OriginState, votes: Floats) -> list[float]:
    drops = -np.diff(votes, prepend=origin.recent[-1:] or votes[:1])
    return [*origin.drops, *drops[drops > FAR][-_DROPS:].tolist()][-_DROPS:]


def joined(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Puts frames one after the other. The later ones may have fields that the earlier ones lack."""
    if all(frame.columns == frames[0].columns for frame in frames[1:]):
        return functools.reduce(pl.DataFrame.vstack, frames) if len(frames) <= FEW_ORIGINS else pl.concat(frames)
    return pl.concat(frames, how="diagonal_relaxed")
