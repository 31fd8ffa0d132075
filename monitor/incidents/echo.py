"""After an incident, its keys are often restless. For a while, a blip must be clearer than usual to page again."""

import msgspec
import numpy as np

from monitor.core.arrays import Flags, Floats
from monitor.incidents.scored import Scored

_SPELLS = 48  # quiet spells until it has faded: a day, for samples a minute apart
_CLEARER = 0.5  # of the distance at ε, at first
_FEW = 9  # features; the distance of more varies less
_LASTING = 5  # so many anomalies within a quiet spell are no blip


class Echo(msgspec.Struct, frozen=True):
    keys: set[str | None]
    since: float  # on the stream's clock
    until: float
    latest: list[float] = []  # its keys' last suspects before the batch in hand

    @classmethod
    def of(cls, keys: set[str | None], last: float, quiet: float) -> "Echo":
        return cls(keys, last + quiet, last + _SPELLS * quiet)

    def bar(self, batch: Scored) -> Floats:
        """For each suspect, the distance at which it opens an incident, where ε is at 1. It is 0 for other keys."""
        ours, clock = self._suspects(batch)
        earlier = np.concatenate([np.full(_LASTING, -np.inf), self.latest, clock])[: 1 - _LASTING]
        lasting = clock - earlier[len(earlier) - len(clock) :] <= batch.quiet
        left = (self.until - clock) / (self.until - self.since)
        clearer = _CLEARER * min(1, (_FEW / len(batch.names)) ** 0.5)
        bar = np.zeros(len(ours))
        bar[ours] = np.where(lasting | (left <= 0), 0, 1 + clearer * left)
        return bar

    def after(self, batch: Scored) -> "Echo":
        if not len(batch.suspects):
            return self
        return Echo(self.keys, self.since, self.until, [*self.latest, *self._suspects(batch)[1].tolist()][-_LASTING:])

    def _suspects(self, batch: Scored) -> tuple[Flags, Floats]:
        clock = batch.clock[batch.suspects]
        ours = batch.suspects_of(self.keys) & (clock > self.since)
        return ours, clock[ours]
