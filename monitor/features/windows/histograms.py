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
_CELL = (1 << 32) - 1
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
        columns = [frame.get_column(name) for name in (*fields, CLIENTS) if name in frame]
        if not any(column.null_count() < len(column) for column in columns):
            return
        for column in columns:
            i = self._columns.setdefault(column.name, len(self._columns))
            if column.name == CLIENTS:
                known = present(column).to_numpy()
                buckets = (column.drop_nulls().to_numpy() % _CLIENT_BUCKETS).astype(np.int64)
            else:
                known = np.isfinite(values := column.to_numpy())
                buckets = _bucket(values[known])
            keys = which[known] << 32 | i << _BITS | buckets
            self._parts.append(_Part(samples, *np.unique(keys, return_counts=True)))
        if sum(len(part.keys) for part in self._parts[1:]) > len(self._parts[0].keys) + _SLACK:
            self._parts = [_merged(self._parts)]

    def take(self, samples: Integers, fields: list[str]) -> list[pl.Series]:
        """Closes the samples, and gives columns with a row for each."""
        held, rows = _merged(self._parts), len(samples)
        row = places(held.samples, samples)
        self._parts, closing, row = [_only(held, row < 0)], _only(held, row >= 0), row[row >= 0]
        sample, column = closing.keys >> 32, (closing.keys & _CELL) >> _BITS
        quantiles = {}
        for field in fields:
            of = np.flatnonzero(column == self._columns.get(field, -1))
            found = np.full((2, rows), np.nan)
            found[:, row] = _quantiles(sample[of], closing.keys[of] & (1 << _BITS) - 1, closing.counts[of], len(row))
            quantiles[field], quantiles[high(field)] = found
        of, busiest = np.flatnonzero(column == self._columns[CLIENTS]), np.zeros(rows, np.int64)
        np.maximum.at(busiest, row[sample[of]], closing.counts[of])
        # Clients share buckets more often as they grow many. This is the number that fills as many as are filled.
        filled = np.bincount(row[sample[of]], minlength=rows).clip(max=_CLIENT_BUCKETS - 1)
        clients = np.round(_CLIENT_BUCKETS * np.log(_CLIENT_BUCKETS / (_CLIENT_BUCKETS - filled)))
        rounded = pl.DataFrame(quantiles, nan_to_null=True).select(pl.all().round_sig_figs(3))
        return [*rounded, pl.Series(CLIENTS, clients), pl.Series(BUSIEST, busiest.astype(np.uint32))]

    def snapshot(self) -> HistogramsState:
        self._parts = [_merged(self._parts)]
        return HistogramsState(list(self._columns), *self._parts[0])

    def restore(self, state: HistogramsState) -> None:
        self._columns = {name: i for i, name in enumerate(state.columns)}
        self._parts = [_Part(state.samples, state.keys, state.counts)]


def _bucket(values: Floats) -> Integers:
    """Returns the bucket of each value. Buckets are in the order of the values."""
    bits = np.abs(values).clip(max=_LARGEST).astype(np.float32).view(np.int32).astype(np.int64)
    size = (bits + (1 << _DROPPED - 1)) >> _DROPPED
    return np.where(values < 0, -size, size) + (1 << _BITS - 1)


def _value(buckets: Integers) -> Floats:
    signed = buckets - (1 << _BITS - 1)
    return np.asarray(np.sign(signed) * (np.abs(signed) << _DROPPED).astype(np.int32).view(np.float32))


def _merged(parts: list[_Part]) -> _Part:
    """Adds up the parts into one, whose keys are distinct and in order."""
    samples = np.unique(np.concatenate([part.samples for part in parts]))
    keys = np.concatenate([_renumbered(part.keys, np.searchsorted(samples, part.samples)) for part in parts])
    order = np.argsort(keys, kind="stable")  # quick on sorted runs
    keys, counts = keys[order], np.concatenate([part.counts for part in parts])[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return _Part(samples, keys[starts], np.add.reduceat(counts, starts))


def _only(part: _Part, chosen: NDArray[np.bool_]) -> _Part:
    kept = chosen[part.keys >> 32]
    return _Part(part.samples[chosen], _renumbered(part.keys[kept], np.cumsum(chosen) - 1), part.counts[kept])


def _renumbered(keys: Integers, places: Integers) -> Integers:
    return np.asarray(places[keys >> 32] << 32 | keys & _CELL)


def _quantiles(row: Integers, buckets: Integers, count: Integers, rows: int) -> list[Floats]:
    """Returns the median and the 95th percentile of each row, by nearest rank; NaN where there is no value."""
    totals = np.bincount(row, count, rows)
    before, passed = np.cumsum(totals) - totals, np.cumsum(count)
    ranks = (before + np.ceil(totals * percent / 100) for percent in (50, 95))
    found = (np.append(buckets, 1 << _BITS - 1)[np.searchsorted(passed, rank)] for rank in ranks)
    return [np.where(totals > 0, _value(bucket), np.nan) for bucket in found]
