"""Makes columns of text out of places in a run of bytes, without copying the bytes.

NumPy finds things in bytes several times as fast as a regular expression does in a column. What it finds goes to Polars
as Arrow's string views: 16 bytes for each text, which hold its size and then either all of it or its first four bytes
and its place. Polars takes views on trust. So only this module makes them, only of bytes that are known to be UTF-8,
and only with cuts between whole characters.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NewType

import nanoarrow
import numpy as np
import polars as pl

from monitor.core.arrays import Indices

Utf8 = NewType("Utf8", bytes)
"""Bytes that have been checked, or were made of checked ones without parting a character."""

_BLOCK = 1 << 18  # bytes that are worked on at once, so that what is made of them stays in the processor's cache
_JOINED = pl.first().str.join("\n").cast(pl.Binary)
_STRING_VIEW = nanoarrow.c_schema(nanoarrow.string_view())
_INLINE = 12  # a text of up to so many bytes stands in its view
# For each size, and last for all the longer ones, the bytes of a view that are taken from the text.
_TAKEN = np.array([bytes(4) + b"\xff" * size for size in (*range(_INLINE + 1), 4)], "S16").view("<u8").reshape(-1, 2)


def utf8(data: bytes, replacing: Mapping[str, str] | None = None) -> Utf8:
    """Replaces whatever is no UTF-8, and while it is at it, some characters that are no ASCII."""
    if data.isascii():
        return Utf8(data)
    text = data.decode(errors="replace")
    for old, new in (replacing or {}).items():
        text = text.replace(old, new)
    return Utf8(text.encode())


def cut(data: Utf8, fields: Sequence[tuple[Indices, Indices]]) -> list[pl.Series]:
    """Returns, for each field, the texts between its starts and its ends. A place inside a character is moved on."""
    if not data.isascii():
        fields = [(_on_character(data, starts), _on_character(data, ends)) for starts, ends in fields]
    return _columns(data, fields)


def split_at(data: Utf8, end: bytes) -> tuple[pl.Series, Indices]:
    """Returns the texts that each have this ASCII character after them, and where that stands."""
    ends = places_of(data, end)
    return _columns(data, [(np.concatenate(([0], ends + 1))[:-1], ends)])[0], ends


def places_of(data: bytes, character: bytes) -> Indices:
    """Finds an ASCII character that is rare, for which it pays to look first for the groups of eight with one."""
    raw, byte = np.frombuffer(data, np.int8), ord(character)
    groups = np.concatenate([np.packbits(raw[at : at + _BLOCK] == byte) for at in range(0, len(raw) + 1, _BLOCK)])
    some = (groups != 0).nonzero()[0]
    bits = np.unpackbits(groups.take(some)).view(np.bool_).nonzero()[0]
    return np.asarray(some.take(bits >> 3) << 3 | bits & 7)


def counts_before(places: Indices, bounds: Indices) -> Indices:
    """Counts the places before each bound, as np.searchsorted does. Most logs have as many in each line."""
    lines = len(bounds) - 1
    if lines and len(places) and not len(places) % lines:
        each = len(places) // lines
        if (places[::each] >= bounds[:-1]).all() and (places[each - 1 :: each] < bounds[1:]).all():
            return np.arange(0, len(places) + 1, each)
    return np.searchsorted(places, bounds)


def in_blocks(text: pl.Series, size: int) -> Iterator[tuple[int, pl.Series]]:
    """Yields the first row and the texts of each block, for work that takes many times the `size` of all the texts."""
    rows = len(text) // (size // (2 * _BLOCK) + 1) + 1
    return ((first, text.slice(first, rows)) for first in range(0, max(len(text), 1), rows))


def joined(text: pl.Series) -> Utf8:
    """Returns the texts with a newline between them, and leaves out the nulls."""
    return Utf8(text.to_frame().select_seq(_JOINED).item())


def eight_bytes(data: bytes) -> np.ndarray:
    """Returns a view whose element i is the eight bytes from place i as one integer, for a cheap hash of a key."""
    return np.ndarray((max(len(data) - 7, 0),), "<u8", data, strides=(1,))


def _on_character(data: bytes, places: Indices) -> Indices:
    raw, places = np.frombuffer(data, np.int8), places.clip(0, len(data))
    while (inside := raw.take(places, mode="wrap") < -64).any():  # only a character's later bytes are so low
        places += inside
    return places


def _columns(data: bytes, fields: Sequence[tuple[Indices, Indices]]) -> list[pl.Series]:
    bounds = list(itertools.pairwise(itertools.accumulate((len(starts) for starts, _ in fields), initial=0)))
    views = np.empty((bounds[-1][1] if bounds else 0, 2), "<u8")
    for (first, stop), (starts, ends) in zip(bounds, fields, strict=True):
        if stop > first:
            _fill(views[first:stop], data, starts, ends)
    buffers = [None, views.ravel(), data, np.array([len(data)], np.int64)]
    texts = pl.Series(nanoarrow.c_array_from_buffers(_STRING_VIEW, len(views), buffers, validation_level="none"))
    return [texts.slice(first, stop - first) for first, stop in bounds]


def _fill(views: np.ndarray, data: bytes, starts: Indices, ends: Indices) -> None:
    """Writes the views. Each begins as the 16 bytes that have the start of its text in the right place."""
    sizes, lowest, highest = ends - starts, starts.min(), ends.max()
    if lowest < 0 or highest > len(data) or sizes.min() < 0:
        starts = starts.clip(0, len(data))
        sizes, lowest = ends.clip(starts, len(data)) - starts, 0
    windows = np.ndarray((max(len(data) - 15, 1),), "V16", data.ljust(16), strides=(1,))
    if lowest >= 4 and highest <= len(data) - _INLINE:
        found = windows[starts - 4]
    else:
        found = windows[at := np.minimum(np.maximum(starts - 4, 0), len(windows) - 1)]
        for row in (at != starts - 4).nonzero()[0]:
            found[row] = bytes(4) + data[starts[row] : starts[row] + _INLINE].ljust(_INLINE)
    np.bitwise_and(found.view("<u8").reshape(-1, 2), _TAKEN.take(sizes, axis=0, mode="clip"), out=views)
    words = views.view("<u4")
    words[:, 0] = sizes
    np.copyto(words[:, 3], starts, casting="unsafe", where=sizes > _INLINE)
