"""Finds equal rows, so that work is done once for each kind of row."""

import numpy as np

from monitor.core.arrays import Indices

_ODD = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it stirs the bits and loses none


def distinct(*columns: np.ndarray) -> tuple[Indices, Indices]:
    """Returns the first row of each kind, in order, and for every row which of those it equals.

    The columns hold integers or hashes. This is a hash table, and several times as fast as np.unique.
    """
    keys = columns[0].astype(np.uint64)
    for column in columns[1:]:
        keys = keys * _ODD + column.astype(np.uint64)
    rows = left = np.arange(len(keys))
    first = np.empty_like(rows)
    while len(left):
        keys *= _ODD
        bits = len(left).bit_length()
        slots = (keys >> np.uint64(64 - bits)).view(np.intp)
        table = np.empty(1 << bits, np.intp)
        table[slots[::-1]] = rows[: len(left)][::-1]  # the last to be written stays
        winners = table[slots]
        first[left] = left[winners]
        lost = np.flatnonzero(keys[winners] != keys)
        left, keys = left[lost], keys[lost]
    heads = np.flatnonzero(first == rows)
    rows[heads] = np.arange(len(heads))
    return heads, rows[first]


def places(values: np.ndarray, among: np.ndarray) -> Indices:
    """Returns where each of the values first stands among the others, or -1."""
    heads, which = distinct(np.append(among, values))
    first = heads[which[len(among) :]]
    return np.where(first < len(among), first, -1)
