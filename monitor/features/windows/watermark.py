"""Says where a stream stands in event time, and which of its windows may close: the watermark of stream processing.

Each origin has a clock (clock.py). The watermark is the clock of the origin that is being read, less a wait for late
records, and it passes no origin that still has records to give. The wait grows when records come out of order or in
batches, and shrinks again.

When the input is followed live, the wall clock is a second witness. It confirms a jump for which there are no later
records yet, refuses one into the future, and moves the stream on while nothing comes. If the two clocks part for good,
time starts again.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import msgspec
import numpy as np
import polars as pl

from monitor.core.arrays import Floats
from monitor.core.frames import copied, frame_of
from monitor.core.records import TIME
from monitor.features.state import OriginState, WatermarkState
from monitor.features.windows import clock
from monitor.features.windows.clock import FAR, SIDE, VOTERS

ZONES = 15 * 3600.0  # no wrong time zone puts a live log further than this from the wall clock
_LOOKAHEAD, _LEAST_LOOKAHEAD, _ALL_LOOKAHEAD = 4000, 200, 40_000  # records, for one origin and for all together
_ENOUGH = 200  # records: fewer are left to gather, since a few cost as much as many
_FEW_ORIGINS = 8
_DROPS = 32
_MARGIN = 1.5  # the wait is this much longer than the delay that was seen
_DISORDER_DECAY, _RHYTHM_DECAY = 0.01, 0.05  # seconds in each second
_LONGEST_RHYTHM = 1800.0
_SLACK = 5.0  # seconds by which a record may be ahead of the wall clock
_ABSENT = 10.0  # ticks that are further apart than this were not watching in between
_STEADY = 10.0  # seconds for which the lag must stay within half of that
_PARTED = 300.0  # seconds in which most records are off time, before time starts again


class Timed(NamedTuple):
    """Records in their order, with three times for each."""

    frame: pl.DataFrame
    times: Floats  # its own, or NaN
    positions: Floats  # where the stream stood when it came
    watermarks: Floats


Events: TypeAlias = Iterator[Timed | None]
"""None says that time starts again: all that is open must be closed before the next event is taken."""


class Pacing(NamedTuple):
    """How a kind of sample wants time to be followed, in seconds."""

    wait: float  # the least wait for late records
    patience: float  # the least wait while no records come
    jump: float  # a clock may rise by this much without a vote
    interval: float  # how often a live stream's records are placed


class Watermark:
    def __init__(self, pacing: Pacing, state: WatermarkState | None = None) -> None:
        self.state = state or WatermarkState()
        self.horizon = math.inf  # the watermark of the origins that the last read had to wait for
        self._pacing = pacing
        self._now: float | None = None
        self._settled = -math.inf  # the wall clock when a tick last placed the held records
        self._swept = -math.inf  # the same, for those of the quiet origins between ticks
        self._watching: float | None = None  # the wall clock since when ticks have come without a break
        self._anchor = (math.inf, 0.0)  # the wall clock since when the lag has been about the same, and that lag
        self._parted = (math.inf, 0)  # the wall clock since when most records are off time, and by how many
        self._waiting: Sequence[str] = ()  # as of the last read
        self._bundled: set[str] = set()

    @property
    def reached(self) -> dict[str, float]:
        """The clock of each origin that has one."""
        return {name: origin.clock for name, origin in self.state.origins.items() if origin.clock > -math.inf}

    @property
    def delay(self) -> float:
        """How long the input's own rhythm of delivery makes windows wait."""
        return _MARGIN * self.state.rhythm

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

    def bundle(self, names: Iterable[str]) -> None:
        """Notes that these origins are read together, as the origin that has no name."""
        self._bundled.update(names)

    def read(self, frame: pl.DataFrame, name: str, waiting: Sequence[str], now: float | None) -> Events:
        """Takes an origin's next records, while the `waiting` ones have more to give. `now` is None in a replay."""
        if now is not None:
            absent = self._now is None or now - self._now > _ABSENT
            yield from self._observe(now)
            if absent and not waiting:
                yield from self._settle((), ())  # What came before a break says nothing of what comes after it.
            elif now - max(self._settled, self._swept) > 2 * self._pacing.interval:
                self._swept = now  # One busy origin leaves no time for ticks, and must not hold up the quiet ones.
                yield from self._settle({name, *waiting}, waiting)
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
        self._bundled.discard(name)
        if name in self.state.origins:
            yield from self._decide(name, [other for other in self._waiting if other != name], final=True)
            del self.state.origins[name]

    def settle(self, now: float, waiting: Sequence[str]) -> Events:
        """Places the held records, now that there is nothing left to read. Call `tick` next."""
        yield from self._observe(now)
        state = self.state
        absent = state.ticked is None or now - state.ticked > _ABSENT
        if absent or self._watching is None:
            self._watching = now
        if not (absent or abs(now - self._settled) >= self._pacing.interval):
            return
        # The reader holds a record only briefly. That matters after a backlog, when it may be an old one.
        waiting = waiting if now - self._watching < _ABSENT else ()
        self._settled = now
        yield from self._settle((), waiting)
        self._measure_rhythm(now)
        if state.heard:
            self._measure_lag(now)
        elif absent and state.ticked is not None:
            if abs(state.lag) > ZONES:
                state.lag += now - state.ticked  # An old log is being replayed, and waited for us.
            else:
                state.unwatched.append((state.ticked - state.lag, now - state.lag))
        since, count = self._parted
        if count >= VOTERS and now - since >= _PARTED + self.delay:
            yield from self._start_again()

    def tick(self, now: float) -> None:
        """Moves the stream on at the pace of the wall clock. Silence is waited for, since it may be a full buffer."""
        state, patience = self.state, max(self._pacing.patience, self.delay)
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
        state, before, self._now = self.state, self._now or self.state.ticked, now
        if before is not None and before - now > self._pacing.jump + 1:
            if abs(state.lag) > ZONES:
                state.lag += now - before
            else:
                self._now = before
                yield from self._settle((), ())
                self._now = now
                yield from self._start_again()
            state.ticked = self._watching = self._swept = now
            self._settled = -math.inf

    def _start_again(self) -> Events:
        yield None
        state = self.state
        state.time = state.position = state.newest = -math.inf
        state.unwatched, state.heard, state.steady = [], False, False
        self._parted, self._watching = (math.inf, 0), self._now
        for origin in state.origins.values():
            _forget_time(origin)

    def _settle(self, unread: Collection[str], waiting: Sequence[str]) -> Events:
        """Places all that is held, except by the origins that are still being read."""
        state = self.state
        for name in [name for name, origin in state.origins.items() if origin.held and name not in unread]:
            yield from self._decide(name, waiting, final=True)
        ceiling = self._ceiling()
        if state.newest > ceiling and self._doubts_future([*waiting, *unread]):
            # A file with a fast clock was read before the others had shown the time.
            for origin in state.origins.values():
                if origin.clock > ceiling:
                    _forget_time(origin)
            state.newest = max(origin.clock for origin in state.origins.values())
        self._advance(state.origins, [*waiting, *unread])

    def _advance(self, leaders: Collection[str], waiting: Sequence[str]) -> None:
        """Moves the watermark up to the furthest of the leaders, but past no origin that has records to give."""
        state, ceiling = self.state, self._ceiling()
        names = {"" if name in self._bundled else name for name in waiting}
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

    def _ceiling(self) -> float:
        """Returns the latest time that the wall clock allows a record to have."""
        state, now, jump = self.state, self._now, max(self._pacing.jump, _SLACK)
        if now is None:
            return math.inf
        if state.steady:
            return min(now - state.lag + FAR + self.delay, max(now, now - state.lag) + jump)
        return now + jump if state.position <= now + jump else math.inf

    def _doubts_future(self, waiting: Sequence[str]) -> bool:
        """Tells whether most records come from origins that have been read to their end, and are below the ceiling."""
        ceiling, origins, unread = self._ceiling(), self.state.origins, set(waiting)
        if ceiling == math.inf or len(origins) == 1:
            return False
        below = (each for name, each in origins.items() if -math.inf < each.clock <= ceiling and name not in unread)
        return 2 * sum(each.records for each in below) > sum(each.records for each in origins.values())

    def _is_present(self, time: float) -> bool:
        """Tells whether the wall clock puts a live stream at about that time."""
        if self._now is None:
            return False
        present = self._now - (self.state.lag if self.state.steady else 0)
        return abs(time - present) <= FAR + max(self._pacing.patience, self.delay)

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
                self._pacing.jump, origin.lookahead, final, ceiling, self._is_present, drops, origin.longest_gap
            )
            clocks, steps_back = clock.follow(origin.clock, origin.median, smooth, rules)
            done = len(clocks)
            rest = frame[done:] if len(state.origins) <= _FEW_ORIGINS else _detached(frame[done:])
            origin.held = [rest] if len(rest) else []
            if done:
                origin.drops, origin.median = _drops(origin, votes[:done]), float(smooth[done - 1])
                origin.recent = [*origin.recent, *votes[:done][-SIDE:].tolist()][-SIDE:]
                yield self._timed(origin, frame[:done], times[:done], clocks, smooth[:done])
            if not steps_back:
                return
            if waiting or len(state.origins) > 1:
                # The other origins go on in the old time, so this one has to as well.
                origin.shift += origin.clock - float(smooth[done])
                origin.recent, origin.median = [origin.clock], origin.clock
            else:
                yield from self._start_again()

    def _votes(self, origin: OriginState, times: Floats, unread: Sequence[str]) -> tuple[Floats | None, float]:
        """Returns the time that each record votes for, if any has a vote, and the ceiling on a jump.

        A record with no time repeats the vote before it, and so does one whose time cannot be right.
        """
        valid, ceiling = ~np.isnan(times), self._ceiling()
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
        waits: Floats | float = max(pacing.wait, self.delay)
        if len(smooth) and clocks[0] > -math.inf and (origin.disorder > -math.inf or (smooth < clocks).any()):
            late = clocks - smooth
            asked = np.where((late > 0) & (late <= FAR), _MARGIN * late + _DISORDER_DECAY * clocks, -math.inf)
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
            self._hear(float(clocks[clocks > state.newest][0]), origin.clock)
        positions = clocks.clip(min=state.position)
        if positions[0] == -math.inf:  # Neither this origin nor the stream has told the time yet.
            positions[positions == -math.inf] = state.newest if state.newest > -math.inf else self._now or 0.0
        if self._now is not None:
            dated = int(np.count_nonzero(~np.isnan(times)))
            off = dated if origin.off_time or origin.shift else int((abs(times - positions) > FAR + self.delay).sum())
            since, lead = min(self._parted[0], self._now), self._parted[1] + 2 * off - dated
            self._parted = (since, lead) if lead > 0 else (math.inf, 0)
        return Timed(frame, times, positions, marks.clip(min=state.time))

    def _hear(self, first: float, newest: float) -> None:
        state = self.state
        if state.ticked is not None and state.newest > -math.inf:
            # Had we been watching, ticks would have brought us up to this record.
            reached = max(state.newest, state.ticked - state.lag)
            if first - reached > _ABSENT and reached - _ABSENT <= state.ticked <= first + _ABSENT:
                state.unwatched.append((reached, first))
        state.newest, state.heard = newest, True

    def _measure_lag(self, now: float) -> None:
        state = self.state
        lag, (since, anchor) = now - state.newest, self._anchor
        if since == math.inf or abs(lag - anchor) > _STEADY / 2:
            self._anchor = since, anchor = now, lag
        stays = state.steady and abs(lag - state.lag) <= FAR
        state.steady = abs(lag) < ZONES and (stays or now - since >= _STEADY)
        state.lag, state.heard = lag, False
        state.unwatched = [(start, min(end, state.newest)) for start, end in state.unwatched if start < state.newest]

    def _measure_rhythm(self, now: float) -> None:
        """Learns how long the input gathers records. It takes two long deliveries, so one stall is no rhythm."""
        state = self.state
        state.rhythm = max(0.0, state.rhythm - _RHYTHM_DECAY * self._pacing.interval)
        for origin in state.origins.values():
            if origin.delivery_start < math.inf:
                elapsed = 0.0 if origin.delivered_at is None else max(now - origin.delivered_at, 0.0)
                span = min(origin.clock - origin.delivery_start, elapsed, _LONGEST_RHYTHM)
                state.rhythm = max(state.rhythm, min(span, origin.delivery_span))
                origin.delivery_span = max(span, origin.delivery_span - _RHYTHM_DECAY * elapsed)
                origin.delivery_start, origin.delivered_at = math.inf, now


def _forget_time(origin: OriginState) -> None:
    origin.clock = origin.watermark = origin.disorder = -math.inf
    origin.median = origin.delivery_start = math.inf
    origin.recent, origin.shift, origin.off_time = [], 0.0, True


def _drops(origin: OriginState, votes: Floats) -> list[float]:
    drops = -np.diff(votes, prepend=origin.recent[-1:] or votes[:1])
    return [*origin.drops, *drops[drops > FAR][-_DROPS:].tolist()][-_DROPS:]


def _detached(frame: pl.DataFrame) -> pl.DataFrame:
    """Copies a few records, so that they do not keep the memory of their whole chunk."""
    rows = pl.Series(np.arange(len(frame), dtype=np.uint32))
    return frame_of([copied(each) if each.dtype == pl.String else each[rows] for each in frame.get_columns()])


def joined(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Puts records one after the other. The later ones may have fields that the earlier ones lack."""
    if all(frame.columns == frames[0].columns for frame in frames[1:]):
        return functools.reduce(pl.DataFrame.vstack, frames)
    return pl.concat(frames, how="diagonal_relaxed")
