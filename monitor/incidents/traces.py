"""The values and expected ranges that an incident's page plots."""

from collections.abc import Iterable

import msgspec
import numpy as np

from monitor.core.arrays import Floats, Indices
from monitor.core.incident import Trace
from monitor.core.records import KEY, LINE, TIME
from monitor.incidents.scored import Scored

_BEFORE = 120  # points before an incident opens
_DURING = 240  # at most so many from then on
_KEYED_BEFORE = 1_000  # samples of all keys, among which a key's own are looked for


class Points:
    """Some samples of a batch, each (4, d): time, value, low and high."""

    def __init__(self, batch: Scored, wanted: Iterable[Indices]) -> None:
        self._rows = rows = np.unique(np.concatenate(list(wanted)))
        self._points = np.empty((len(rows), 4, len(batch.names)))
        if len(rows):
            times, lines = (batch.samples[name].to_numpy()[rows] for name in (TIME, LINE))
            self._points[:, 0] = np.where(np.isnan(times), lines, times)[:, None]
            self._points[:, 1] = batch.x[rows]
            self._points[:, 2], self._points[:, 3] = batch.band(rows)

    def __getitem__(self, rows: Indices) -> Floats:
        return self._points[np.searchsorted(self._rows, rows)]


def _reach(batch: Scored) -> int:
    return _KEYED_BEFORE if batch.keyed else _BEFORE


def lead_in(batch: Scored, key: str | None, sample: int) -> Indices:
    return batch.rows_of(key, max(0, sample - _reach(batch)), sample)[-_BEFORE:]


def tail(batch: Scored) -> Indices:
    """What the lead-in of an incident in a later batch may reach back to."""
    return np.arange(max(0, len(batch.clock) - _reach(batch)), len(batch.clock))


class Lately(msgspec.Struct):
    """The last samples before the batch in hand."""

    names: tuple[str, ...] = ()
    keys: list[str | None] = []
    points: Floats | None = None

    def after(self, batch: Scored, points: Points) -> "Lately":
        rows = tail(batch)
        keys = batch.samples[KEY].tail(len(rows)).to_list() if batch.keyed else [None] * len(rows)
        earlier_keys, earlier = self._within_reach(batch, len(rows))
        return Lately(batch.names, earlier_keys + keys, np.concatenate([earlier, points[rows]]))

    def lead_in(self, batch: Scored, key: str | None, sample: int, points: Points) -> Floats:
        keys, earlier = self._within_reach(batch, sample)
        own = earlier[np.array([each == key for each in keys], bool)]
        return np.concatenate([own, points[lead_in(batch, key, sample)]])[-_BEFORE:]

    def _within_reach(self, batch: Scored, sample: int) -> tuple[list[str | None], Floats]:
        count = _reach(batch) - sample
        if count <= 0 or self.points is None or self.names != batch.names:
            return [], np.empty((0, 4, len(batch.names)))
        return self.keys[-count:], self.points[-count:]


class Plot(msgspec.Struct):
    """The features of one key. As an incident goes on, it keeps every second point, then every fourth."""

    names: list[str]
    before: Floats
    during: Floats
    seen: int = 0
    stride: int = 1

    @classmethod
    def of(cls, names: list[str]) -> "Plot":
        return cls(names, *np.empty((2, 0, 4, len(names))))

    def begin(self, batch: Scored, points: Floats) -> None:
        self.before = self._own(batch, points)

    def thinned(self, batch: Scored, rows: Indices) -> Indices:
        """Counts these samples in, and gives those that `extend` is to get."""
        if not set(self.names) <= set(batch.names):
            return rows[:0]
        first, self.seen = self.seen, self.seen + len(rows)
        while self.seen > _DURING * self.stride:
            self.during, self.stride = self.during[::2], 2 * self.stride
        return rows[-first % self.stride :: self.stride]

    def extend(self, batch: Scored, points: Floats) -> None:
        if len(points):
            self.during = np.concatenate([self.during, self._own(batch, points)])

    def traces(self, shown: list[str]) -> list[Trace]:
        points = np.concatenate([self.before, self.during])
        points = points[~np.isnan(points[:, 0, 0])]
        features = dict(zip(self.names, points.T, strict=True))
        chosen = [name for name in shown if name in features] or self.names[:1]
        return [Trace(name, features[name].copy()) for name in chosen if len(points)]

    def _own(self, batch: Scored, points: Floats) -> Floats:
        return points[:, :, [batch.names.index(name) for name in self.names]]
