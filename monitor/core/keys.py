"""State for each key, in arrays, and the means to work on all the keys of a batch at once."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.core import limits
from monitor.core.arrays import Indices
from monitor.core.frames import copied

Array: TypeAlias = NDArray[Any]

EXPIRY = 14 * 86400.0


class KeyTableState(msgspec.Struct):
    """The keys of a table, and its arrays by name."""

    keys: pl.DataFrame
    arrays: dict[str, np.ndarray]


@dataclass(frozen=True, slots=True)
class ByKey:
    """A batch, sorted so that each key's samples stand together and in their order. It has n samples and u keys."""

    order: Indices | slice  # sorts the batch
    back: Indices | slice  # undoes that
    slots: Indices  # (u,) each key's row in the table
    owner: Indices  # (n,) from 0 to u
    first: Indices  # (u,)
    last: Indices

    @classmethod
    def of(cls, slots: Indices) -> "ByKey":
        """Sorts a batch, given the row in the table of each sample's key."""
        order: Indices | slice = slice(None)
        back = order
        if (slots[1:] < slots[:-1]).any():
            order, back = np.argsort(slots, kind="stable"), np.empty(len(slots), np.intp)
            back[order] = np.arange(len(slots))
        slots = slots[order]
        starts = np.diff(slots, prepend=-1) > 0
        first = np.flatnonzero(starts)
        return cls(order, back, slots[first], starts.cumsum() - 1, first, np.append(first[1:], len(slots)) - 1)

    def previous(self, values: Array, kept: Array) -> Array:
        """Returns each sample's predecessor in its key. `kept`, of the table, is read and then brought up to date."""
        earlier = np.roll(values, 1, axis=0)
        earlier[self.first] = kept[self.slots]
        kept[self.slots] = values[self.last]
        return earlier

    def total(self, steps: Array, kept: Array) -> Array:
        """Returns the running sum of whole numbers within each key, carried on from `kept` and into it."""
        totals: Array = steps.cumsum()
        totals += (kept[self.slots] - totals[self.first] + steps[self.first])[self.owner]
        kept[self.slots] = totals[self.last]
        return totals


def behind(kept: Array, values: Array, owner: Indices) -> tuple[Array, Indices]:
    """Puts each key's `values` (m, d) after the rows that it `kept` (u, k, d), and returns where the values stand."""
    keys, depth = kept.shape[:2]
    joined = np.empty((keys * depth + len(values), values.shape[1]), values.dtype)
    places = np.arange(len(values)) + depth * (owner + 1)
    starts = np.searchsorted(owner, np.arange(keys)) + depth * np.arange(keys)
    joined[starts[:, None] + np.arange(depth)] = kept
    joined[places] = values
    return joined, places


class KeyTable:
    """Named arrays with a row for each key. A new key's rows are copies of `blank`."""

    def __init__(self, blank: dict[str, Array]) -> None:
        self._name(pl.Series(dtype=pl.String))
        self._blank = blank | {"heard": np.array(np.inf)}  # the clock at the first `trim` after the key last spoke
        self._arrays = {name: np.empty((0, *row.shape), row.dtype) for name, row in self._blank.items()}

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name][: len(self.keys)]

    def slots(self, keys: pl.Series) -> Indices:
        """Returns each key's row, which is added if need be."""
        if keys.null_count() == len(keys) and len(self.keys) == 1 and self.keys[0] == "":
            slots = np.zeros(len(keys), np.intp)
        else:
            keys = keys.cast(pl.String).fill_null("") if keys.has_nulls() else keys
            hashes = keys.hash().to_numpy()
            if (unknown := (slots := self._find(hashes)) < 0).any():
                self._add(keys.filter(unknown).unique(maintain_order=True))
                slots = self._find(hashes)
        self["heard"][slots] = np.inf
        return slots

    def trim(self, clock: float) -> None:
        """Forgets the keys that have expired, and past the limit those that spoke longest ago."""
        heard = np.minimum(self["heard"], clock, out=self["heard"])
        kept = np.flatnonzero(heard > clock - EXPIRY)
        if len(kept) > limits.KEYS:
            # Some more than need be, so that a stream of ever new keys does not copy the table each time.
            kept = np.sort(kept[np.argsort(heard[kept], kind="stable")[-(limits.KEYS * 9 // 10) :]])
        if len(kept) < len(heard):
            for array in self._arrays.values():
                array[: len(kept)] = array[kept]
            self._name(copied(self.keys[kept]))

    def snapshot(self) -> KeyTableState:
        """Returns the table as it stands, without copying it."""
        return KeyTableState(self.keys.to_frame(), {name: self[name] for name in self._arrays})

    def restore(self, state: KeyTableState) -> None:
        """Takes on the keys and the rows of a snapshot. An array that it lacks is blank."""
        self._name(state.keys.to_series())
        for name, row in self._blank.items():
            known = state.arrays.get(name)
            self._arrays[name] = (
                np.repeat(row[None], len(self.keys), 0) if known is None else np.require(known, None, "W")
            )

    def _name(self, keys: pl.Series) -> None:
        """Keys are found by their 64-bit hashes, in which no two of a hundred thousand agree."""
        self.keys, hashes = keys.alias("key"), keys.hash().to_numpy()
        self._order = np.argsort(hashes)
        self._hashes = hashes[self._order]

    def _find(self, hashes: Array) -> Indices:
        """Not `distinct.places`, which would sort all of the keys again for each batch."""
        if self.keys.is_empty():
            return np.full(len(hashes), -1)
        places = np.searchsorted(self._hashes, hashes).clip(max=len(self._hashes) - 1)
        return np.where(self._hashes[places] == hashes, self._order[places], -1)

    def _add(self, keys: pl.Series) -> None:
        count, needed = len(self.keys), len(self.keys) + len(keys)
        for name, array in self._arrays.items():
            if needed > len(array):
                self._arrays[name] = np.empty((needed * 9 // 8, *array.shape[1:]), array.dtype)
                self._arrays[name][:count] = array[:count]
            self._arrays[name][count:needed] = self._blank[name]
        self._name(pl.concat([self.keys, copied(keys)], rechunk=True))
