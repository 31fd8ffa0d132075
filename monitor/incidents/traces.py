"""The values and expected ranges that an incident's page plots."""

import msgspec
import numpy as np
import polars as pl

from monitor.data import KEY, LINE, TIME, Floats, Trace
from monitor.incidents.scored import Indices, Scored

_BEFORE = 120  # points before an incident opens
_DURING = 240  # at most so many from then on
_KEYED_BEFORE = 1_000  # samples of all keys, among which a key's own are looked for


def _points(batch: Scored, rows: Indices) -> Floats:
    """(samples, 4, d): time, value, low and high."""
    times = batch.samples[TIME].fill_null(batch.samples[LINE]).to_numpy()[rows]
    x = batch.x[rows]
    return np.stack([np.broadcast_to(times[:, None], x.shape), x, *batch.band(rows)], axis=1)


def _lead_in(batch: Scored) -> int:
    return _KEYED_BEFORE if batch.keyed else _BEFORE


def latest(batches: list[Scored]) -> list[Scored]:
    """Those that the lead-in of an incident could still reach back to."""
    samples = np.cumsum([len(batch.clock) for batch in reversed(batches)])
    return batches[-1 - int(np.searchsorted(samples, _lead_in(batches[-1]))) :]


class Lately(msgspec.Struct):
    """The last samples before the batch in hand."""

    names: tuple[str, ...] = ()
    keys: list[str | None] = []
    points: Floats | None = None

    def before(self, batch: Scored, sample: int) -> "Lately":
        most = _lead_in(batch)
        rows = np.arange(max(0, sample - most), sample)
        if not len(rows):
            return self if self.names == batch.names else Lately()
        keys = batch.samples[KEY][rows].cast(pl.String).to_list() if batch.keyed else [None] * len(rows)
        points = _points(batch, rows)
        if self.points is not None and self.names == batch.names:
            keys, points = (self.keys + keys)[-most:], np.concatenate([self.points, points])[-most:]
        return Lately(batch.names, keys, points)


class Plot(msgspec.Struct):
    """The features of one key. As an incident goes on, it keeps every second point, then every fourth."""

    names: list[str]
    before: Floats
    during: Floats
    seen: int = 0
    stride: int = 1

    @classmethod
    def start(cls, lately: Lately, key: str | None, names: list[str]) -> "Plot":
        nothing = np.empty((0, 4, len(names)))
        if lately.points is None:
            return cls(names, nothing, nothing)
        own = lately.points[[each == key for each in lately.keys]][-_BEFORE:]
        return cls(names, own[:, :, [lately.names.index(name) for name in names]], nothing)

    def extend(self, batch: Scored, rows: Indices) -> None:
        if not set(self.names) <= set(batch.names):
            return
        numbers = self.seen + np.arange(len(rows))
        self.seen += len(rows)
        while self.seen > _DURING * self.stride:
            self.during, self.stride = self.during[::2], 2 * self.stride
        if len(rows := rows[numbers % self.stride == 0]):
            columns = [batch.names.index(name) for name in self.names]
            self.during = np.concatenate([self.during, _points(batch, rows)[:, :, columns]])

    def traces(self, shown: list[str]) -> list[Trace]:
        points = np.concatenate([self.before, self.during])
        points = points[~np.isnan(points[:, 0, 0])]
        features = dict(zip(self.names, points.T, strict=True))
        chosen = [name for name in shown if name in features] or self.names[:1]
        return [Trace(name, features[name].copy()) for name in chosen if len(points)]
