"""Quantiles and clients of a log's open samples, from counts in buckets, which merge exactly.

Numbers go into logarithmic buckets, as in an HDR histogram. Clients are hashed into buckets: the number that are filled
gives how many clients there were (linear counting), and the fullest gives the lines of the busiest.
"""

from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.core.arrays import Floats, Indices
from monitor.core.distinct import places
from monitor.core.frames import present
from monitor.features.samples import BUSIEST, CLIENTS, high

Integers = NDArray[np.int64]

# A number's bucket is the first bits of its float32: a thousand buckets for each doubling.
_BITS = 19
_DROPPED = 32 - _BITS
_LARGEST = 1e38
_CLIENT_BUCKETS = 1 << 16
_SLACK = 50_000


class _Part(NamedTuple):
    """A key is a place among the samples, then a column's number, then a bucket."""

    samples: Integers
    keys: Integers
    counts: Integers


class HistogramsState(msgspec.Struct):
    """A key is a place in `samples` << 32, a place in `columns` << 19, and a bucket."""

    columns: list[str]
    samples: np.ndarray
    keys: np.ndarray
    counts: np.ndarray


class Histograms:
    def __init__(self) -> None:
        self._columns = {CLIENTS: 0}  # and the numeric fields as they come, each with its number
        self._parts = [_Part(*np.empty((3, 0), np.int64))]

    def add(self, frame: pl.DataFrame, samples: Integers, which: Indices, fields: list[str]) -> None:
        """Counts the clients and those numeric fields. Record i belongs to samples[which[i]]."""
        keys, sample = [], which << 32
        for column in (frame.get_column(name) for name in (*fields, CLIENTS) if name in frame and frame[name].count()):
            i = self._columns.setdefault(column.name, len(self._columns))
            if column.name == CLIENTS:
                known = present(column).to_numpy() if column.has_nulls() else slice(None)
                buckets = column.drop_nulls().to_numpy().astype(np.uint16)  # the low bits of a hash
            else:
                known = finite if not (finite := np.isfinite(values := column.to_numpy())).all() else slice(None)
                buckets = _bucket(values[known])
            keys.append(sample[known] + buckets + (i << _BITS))
        if not keys:
            return
        ordered = np.sort(np.concatenate(keys))
        lasts = _lasts(ordered)
        self._parts.append(_Part(samples, ordered.take(lasts), np.diff(lasts, prepend=-1)))
        if sum(len(part.keys) for part in self._parts[1:]) > len(self._parts[0].keys) + _SLACK:
            self._parts = [_merged(self._parts)]

    def take(self, samples: Integers, fields: list[str]) -> list[pl.Series]:
        """Closes the samples, and gives columns with a row for each."""
        held, rows = _merged(self._parts), len(samples)
        row = places(held.samples, samples)
        self._parts, closing, row = [_only(held, row < 0)], np.flatnonzero(row >= 0), row[row >= 0]
        passed = np.concatenate([[0], held.counts.cumsum()])

        def spans(column: int) -> Indices:
            """Finds where the keys of each closing sample begin and end in one column, (2, samples)."""
            least: Integers = (closing << 32) + (np.array([[column], [column + 1]]) << _BITS)
            return np.searchsorted(held.keys, least)

        quantiles = {name: np.full(rows, np.nan) for field in fields for name in (field, high(field))}
        for field in self._columns.keys() & fields:
            before, after = passed[spans(self._columns[field])]
            for name, percent in (field, 50), (high(field), 95):
                nearest_rank = (before + np.ceil((after - before) * percent / 100).astype(np.int64))[after > before]
                keys = held.keys[np.searchsorted(passed, nearest_rank) - 1]
                quantiles[name][row[after > before]] = _value(keys & (1 << _BITS) - 1)
        ends, (filled, busiest) = spans(self._columns[CLIENTS]), np.zeros((2, rows), np.int64)
        filled[row] = (ends[1] - ends[0]).clip(max=_CLIENT_BUCKETS - 1)
        busiest[row] = np.maximum.reduceat(np.append(held.counts, 0), ends.T.ravel())[::2] * (filled[row] > 0)
        # Clients share buckets more often as they grow many. This is the number that fills as many as are filled.
        clients = np.round(_CLIENT_BUCKETS * np.log(_CLIENT_BUCKETS / (_CLIENT_BUCKETS - filled)))
        rounded = pl.DataFrame(quantiles, nan_to_null=True).select(pl.all().round_sig_figs(3))
        return [*rounded, pl.Series(CLIENTS, clients), pl.Series(BUSIEST, busiest.astype(np.uint32))]

    def snapshot(self) -> HistogramsState:
        self._parts = [_merged(self._parts)]
        return HistogramsState(list(self._columns), *self._parts[0])

    def restore(self, state: HistogramsState) -> None:
        self._columns = {name: i for i, name in enumerate(state.columns)}
        self._parts = [_Part(state.samples, state.keys, state.counts)]


def _bucket(values: Floats) -> np.ndarray:
    """Returns the bucket of each value. Buckets are in the order of the values."""
    bits = np.minimum(np.abs(values), _LARGEST).astype(np.float32).view(np.int32)
    size = (bits + (1 << _DROPPED - 1)) >> _DROPPED
    return np.asarray(np.negative(size, out=size, where=values < 0) + (1 << _BITS - 1))


def _value(buckets: Integers) -> Floats:
    signed = buckets - (1 << _BITS - 1)
    return np.asarray(np.sign(signed) * (np.abs(signed) << _DROPPED).astype(np.int32).view(np.float32))


def _merged(parts: list[_Part]) -> _Part:
    """Adds up the parts into one, whose keys are distinct and in order."""
    samples = np.unique(np.concatenate([part.samples for part in parts]))
    keys = np.concatenate([_renumbered(part.keys, np.searchsorted(samples, part.samples)) for part in parts])
    order = np.argsort(keys, kind="stable")  # quick on sorted runs
    keys, passed = keys.take(order), np.concatenate([part.counts for part in parts]).take(order).cumsum()
    lasts = _lasts(keys)
    return _Part(samples, keys.take(lasts), np.diff(passed.take(lasts), prepend=0))


def _lasts(ordered: Integers) -> Indices:
    """Returns the last place of each run of equal keys."""
    return np.append(ordered[1:] != ordered[:-1], True)[: len(ordered)].nonzero()[0]


def _only(part: _Part, chosen: NDArray[np.bool_]) -> _Part:
    kept = chosen.take(part.keys >> 32).nonzero()[0]
    return _Part(part.samples[chosen], _renumbered(part.keys[kept], np.cumsum(chosen) - 1), part.counts[kept])


def _renumbered(keys: Integers, places: Integers) -> Integers:
    return np.asarray(keys + ((places - np.arange(len(places))) << 32).take(keys >> 32))
