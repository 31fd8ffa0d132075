"""Quantiles and distinct clients of a log's open samples, from counts in buckets, which merge exactly."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.data import Floats, State
from monitor.distinct import distinct
from monitor.features.samples import CLIENTS, high

Integers = NDArray[np.int64]

# A number's bucket is the first bits of its float32: a thousand buckets for each doubling.
_BITS = 19
_DROPPED = 32 - _BITS
_LARGEST = 1e38
_CLIENT_BUCKETS = 1 << 16
_SLACK = 100_000


class Histograms:
    def __init__(self, fields: list[str]) -> None:
        self._fields = fields
        # Each part has three rows: sample, cell and count. A cell is a column's number and then a bucket.
        self._parts: list[Integers] = [np.empty((3, 0), np.int64)]

    def add(self, samples: Integers, frame: pl.DataFrame) -> None:
        for i, name in enumerate([*self._fields, CLIENTS]):
            column = frame.get_column(name)
            if column.null_count() == len(column):
                continue
            if name == CLIENTS:
                known = column.is_not_null().to_numpy()
                buckets = (column.drop_nulls().to_numpy() % _CLIENT_BUCKETS).astype(np.int64)
            else:
                known = np.isfinite(values := column.to_numpy())
                buckets = _bucket(values[known])
            self._parts.append(np.stack([samples[known], i << _BITS | buckets, np.ones_like(buckets)]))
        if sum(part.shape[1] for part in self._parts[1:]) > self._parts[0].shape[1] + _SLACK:
            self._parts = [_merged(np.hstack(self._parts))]

    def take(self, samples: Integers, places: Integers, rows: int) -> pl.DataFrame:
        """Closes the samples. Each has its place among the `rows` of the result."""
        held = np.hstack(self._parts)
        row = pl.Series(held[0]).replace_strict(samples, places, default=-1, return_dtype=pl.Int64).to_numpy()
        self._parts = [held[:, row < 0]]
        held[0] = row
        row, cell, count = _merged(held.compress(row >= 0, axis=1))
        columns = {}
        for i, field in enumerate(self._fields):
            of = cell >> _BITS == i
            columns[field], columns[high(field)] = _quantiles(row[of], cell[of] % (1 << _BITS), count[of], rows)
        # Clients share buckets more often as they grow many. This is the number that fills as many as are filled.
        filled = np.bincount(row[cell >> _BITS == len(self._fields)], minlength=rows).clip(max=_CLIENT_BUCKETS - 1)
        clients = np.round(_CLIENT_BUCKETS * np.log(_CLIENT_BUCKETS / (_CLIENT_BUCKETS - filled)))
        quantiles = pl.DataFrame(columns, nan_to_null=True).select(pl.all().round_sig_figs(3))
        return pl.DataFrame([*quantiles.get_columns(), pl.Series(CLIENTS, clients)])

    def snapshot(self) -> State:
        self._parts = [_merged(np.hstack(self._parts))]
        return {"held": self._parts[0]}

    def restore(self, state: State) -> None:
        self._parts = [state["held"]]


def _bucket(values: Floats) -> Integers:
    """In the order of the values."""
    bits = np.abs(values).clip(max=_LARGEST).astype(np.float32).view(np.int32).astype(np.int64)
    size = (bits + (1 << _DROPPED - 1)) >> _DROPPED
    return np.where(values < 0, -size, size) + (1 << _BITS - 1)


def _value(buckets: Integers) -> Floats:
    signed = buckets - (1 << _BITS - 1)
    return np.asarray(np.sign(signed) * (np.abs(signed) << _DROPPED).astype(np.int32).view(np.float32))


def _merged(held: Integers) -> Integers:
    """Each sample's cells once and in order, and the samples in order too."""
    heads, index = distinct(held[0])
    samples, ranks = np.unique(held[0, heads], return_inverse=True)
    keys = ranks[index] << 32 | held[1]
    # Sorting is several times as fast as finding the order, and nearly all counts are 1.
    cells, counts = np.unique(keys, return_counts=True)
    many = np.flatnonzero(held[2] > 1)
    np.add.at(counts, np.searchsorted(cells, keys[many]), held[2, many] - 1)
    return np.stack([samples[cells >> 32], cells & 0xFFFFFFFF, counts])


def _quantiles(row: Integers, buckets: Integers, count: Integers, rows: int) -> list[Floats]:
    """The median and the 95th percentile of each row, by nearest rank; NaN where there is no value."""
    totals = np.bincount(row, count, rows)
    before, passed = np.cumsum(totals) - totals, np.cumsum(count)
    ranks = (before + np.ceil(totals * percent / 100) for percent in (50, 95))
    found = (np.append(buckets, 1 << _BITS - 1)[np.searchsorted(passed, rank)] for rank in ranks)
    return [np.where(totals > 0, _value(bucket), np.nan) for bucket in found]
