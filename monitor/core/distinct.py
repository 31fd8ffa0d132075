"""Finds equal rows, so that work is done once for each kind of row."""

import numpy as np
from numpy.typing import NDArray

from monitor.core.arrays import Indices

_ODD = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it stirs the bits and loses none
_LEAST_BITS = 14  # a large table costs nothing to make, and spares few rows a second try


def distinct(*columns: np.ndarray) -> tuple[Indices, Indices]:
    """Returns the first row of each kind, in order, and for every row which of those it equals.

    The columns hold integers or hashes. This is a hash table, and several times as fast as np.unique.
    """
    keys = combined(*columns)
    first, rows = _firsts(keys), np.arange(len(keys))
    heads = (first == rows).nonzero()[0]
    rows[heads] = np.arange(len(heads))
    return heads, rows.take(first)


def combined(*columns: np.ndarray) -> NDArray[np.uint64]:
    """Returns a hash of each row. Those of a single column never collide."""
    keys: NDArray[np.uint64] = np.multiply(columns[0], _ODD, dtype=np.uint64, casting="unsafe")
    for column in columns[1:]:
        np.add(keys, column, out=keys, dtype=np.uint64, casting="unsafe")
        keys *= _ODD
    return keys


def _firsts(keys: NDArray[np.uint64]) -> Indices:
    """Returns the first row that has each row's key. Rows whose slot went to another key try again in a new table."""
    bits = max(len(keys).bit_length() + 1, _LEAST_BITS)
    slots, table = (keys >> np.uint64(64 - bits)).view(np.intp), np.empty(1 << bits, np.int32)
    table[slots[::-1].copy()] = np.arange(len(keys) - 1, -1, -1, dtype=np.int32)  # the last to be written stays
    first = table.take(slots).astype(np.intp)
    if len(lost := (keys.take(first) != keys).nonzero()[0]):
        first[lost] = lost.take(_firsts(keys.take(lost) * _ODD))
    return first


def places(values: np.ndarray, among: np.ndarray) -> Indices:
    """Returns where each of the values first stands among the others, or -1."""
    first = _firsts(combined(np.concatenate([among, values], dtype=np.uint64, casting="unsafe")))[len(among) :]
    first[first >= len(among)] = -1
    return first


def grouped(groups: Indices, count: int) -> Indices:
    """Returns the stable order that brings each of so many groups together. For few it is a radix sort."""
    return np.argsort(groups.astype(np.min_scalar_type(count)), kind="stable")
