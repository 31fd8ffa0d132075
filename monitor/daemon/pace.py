"""When to read next. A chunk costs milliseconds whatever its size, so a trickle is left to gather."""

TICK = 0.15  # between looks at an idle input
SHORTEST = 0.15
LONGEST = 1.0
_FAIR_BYTES = 128 << 10


class Pace:
    """A lone line is read at once. While lines keep coming, the wait grows, but never past a fair chunk's worth."""

    def __init__(self) -> None:
        self._read_at = self._until = 0.0
        self._most = SHORTEST

    def left(self, now: float) -> float:
        left = self._until - now
        return left if 0 < left <= LONGEST else 0  # the clock may have been set back

    def note(self, data: bytes, now: float, *, behind: bool) -> None:
        if behind or not 0 < len(data) < _FAIR_BYTES:
            self._most, self._until = SHORTEST, now
        else:
            self._until = now + min(self._most, (now - self._read_at) * _FAIR_BYTES / len(data))
            self._most = min(2 * self._most, LONGEST) if data.count(b"\n") > 1 else SHORTEST
        if data:
            self._read_at = now
