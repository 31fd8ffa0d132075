"""When to read next. A chunk costs milliseconds whatever its size, so a trickle is left to gather."""

from monitor.core.records import Chunk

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

    def note(self, chunk: Chunk | None, now: float, *, behind: bool) -> None:
        if behind or not (chunk and 0 < len(chunk.data) < _FAIR_BYTES):
            self._most, self._until = SHORTEST, now
        else:
            self._until = now + min(self._most, (now - self._read_at) * _FAIR_BYTES / len(chunk.data))
            self._most = min(2 * self._most, LONGEST) if chunk.lines > 1 else SHORTEST
        if chunk:
            self._read_at = now
