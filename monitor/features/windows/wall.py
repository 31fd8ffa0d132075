"""Relates a live stream's event time to the wall clock, which is the second witness to what time it is.

It learns the lag between the two, and the rhythm in which the input delivers its records. From those it tells which
times lie in the future, how long a silence must be waited for, and which spans nobody watched. In a replay there is no
wall clock, and it has no opinion.
"""

import math
from typing import NamedTuple

from monitor.features.state import WatermarkState
from monitor.features.windows.clock import FAR, VOTERS

ZONES = 15 * 3600.0  # no wrong time zone puts a live log further than this from the wall clock
ABSENT = 10.0  # ticks that are further apart than this were not watching in between
MARGIN = 1.5  # a wait is this much longer than the delay that was seen
_RHYTHM_DECAY = 0.05  # seconds in each second
_LONGEST_RHYTHM = 1800.0
_SLACK = 5.0  # seconds by which a record may be ahead of the wall clock
_STEADY = 10.0  # seconds for which the lag must stay within half of that
_PARTED = 300.0  # seconds in which most records are off time, before time starts again


class Pacing(NamedTuple):
    """How a kind of sample wants time to be followed, in seconds."""

    wait: float  # the least wait for late records
    patience: float  # the least wait while no records come
    jump: float  # a clock may rise by this much without a vote
    interval: float  # how often a live stream's records are placed


class WallClock:
    def __init__(self, pacing: Pacing, state: WatermarkState) -> None:
        self.now: float | None = None
        self.has_parted = False  # most records have been off time for so long that they must be right
        self._pacing, self._state = pacing, state
        self._anchor = (math.inf, 0.0)  # since when the lag has been about the same, and that lag
        self._off_time = (math.inf, 0)  # since when most records are off time, and by how many

    @property
    def delay(self) -> float:
        """How long the input's own rhythm of delivery makes windows wait."""
        return MARGIN * self._state.rhythm

    @property
    def patience(self) -> float:
        """How long a silence is waited for, since it may be a buffer that has yet to be flushed."""
        return max(self._pacing.patience, self.delay)

    @property
    def ceiling(self) -> float:
        """The latest time that a record can have."""
        state, now, slack = self._state, self.now, max(self._pacing.jump, _SLACK)
        if now is None:
            return math.inf
        if state.steady:
            return min(now - state.lag + FAR + self.delay, max(now, now - state.lag) + slack)
        return now + slack if state.position <= now + slack else math.inf

    def is_present(self, time: float) -> bool:
        """Tells whether that time, or the stream if it is further on, keeps up with the wall clock."""
        if self.now is None:
            return False
        present = self.now - (self._state.lag if self._state.steady else 0)
        return abs(max(time, self._state.position) - present) <= FAR + self.patience

    def hear(self, first: float, newest: float) -> None:
        """Notes that records have taken the stream further, by way of the time `first`."""
        state = self._state
        if state.ticked is not None and state.newest > -math.inf:
            # Had we been watching, ticks would have brought us up to this record.
            reached = max(state.newest, state.ticked - state.lag)
            if first - reached > ABSENT and reached - ABSENT <= state.ticked <= first + ABSENT:
                state.unwatched.append((reached, first))
        state.newest, state.heard = newest, True

    def count(self, on_time: int, off_time: int) -> None:
        """Notes how many of some records agreed with the stream's time, and how many did not."""
        assert self.now is not None
        since, lead = min(self._off_time[0], self.now), self._off_time[1] + off_time - on_time
        self._off_time = (since, lead) if lead > 0 else (math.inf, 0)
        self.has_parted = lead >= VOTERS and self.now - since >= _PARTED + self.delay

    def measure(self, now: float) -> None:
        """Measures the rhythm and the lag, once all that there was to read has been placed."""
        state = self._state
        self._measure_rhythm(now)
        if state.heard:
            self._measure_lag(now)
        elif state.ticked is not None and now - state.ticked > ABSENT:
            if abs(state.lag) > ZONES:
                state.lag += now - state.ticked  # An old log is being replayed, and waited for us.
            else:
                state.unwatched.append((state.ticked - state.lag, now - state.lag))

    def start_again(self) -> None:
        """Forgets all but the lag and the rhythm."""
        self._state.unwatched, self._state.heard, self._state.steady = [], False, False
        self._off_time, self.has_parted = (math.inf, 0), False

    def _measure_lag(self, now: float) -> None:
        state = self._state
        lag, (since, anchor) = now - state.newest, self._anchor
        if since == math.inf or abs(lag - anchor) > _STEADY / 2:
            self._anchor = since, anchor = now, lag
        stays = state.steady and abs(lag - state.lag) <= FAR
        state.steady = abs(lag) < ZONES and (stays or now - since >= _STEADY)
        state.lag, state.heard = lag, False
        state.unwatched = [(start, min(end, state.newest)) for start, end in state.unwatched if start < state.newest]

    def _measure_rhythm(self, now: float) -> None:
        """Learns how long the input gathers records. It takes two long deliveries, so one stall is no rhythm."""
        state = self._state
        state.rhythm = max(0.0, state.rhythm - _RHYTHM_DECAY * self._pacing.interval)
        for origin in state.origins.values():
            if origin.delivery_start < math.inf:
                elapsed = 0.0 if origin.delivered_at is None else max(now - origin.delivered_at, 0.0)
                span = min(origin.clock - origin.delivery_start, elapsed, _LONGEST_RHYTHM)
                state.rhythm = max(state.rhythm, min(span, origin.delivery_span))
                origin.delivery_span = max(span, origin.delivery_span - _RHYTHM_DECAY * elapsed)
                origin.delivery_start, origin.delivered_at = math.inf, now
