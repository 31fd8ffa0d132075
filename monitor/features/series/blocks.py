"""Cuts a stream's windows into blocks. What is learnt in one block takes effect in the next.

Blocks end at fixed windows, counted from the stream's first, so a batch may hold only a part of one. Within a block
nothing depends on the window before, and all its windows are worked on at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np

from monitor.core.arrays import Floats, Indices

_WINDOWS = 16  # in a block. The first blocks are shorter, so that a new stream is soon watched.
_UNDATED_SECONDS = 60.0  # a window with no time counts as this long


class Progress(msgspec.Struct):
    windows: int = 0  # how many the stream has had
    time: float | None = None  # of the last


@dataclass(frozen=True, slots=True)
class Block:
    """The part of a block that one batch holds."""

    rows: slice  # of the batch's samples
    window: Indices  # for each of those, its window, counted from `first`
    first: int
    times: Floats  # of each window
    begins: bool  # it is the start of its block, so the blocks before are over

    @property
    def numbers(self) -> Indices:
        """The number of each window in the stream."""
        return self.first + np.arange(len(self.times))

    def span(self, rows: Indices) -> slice:
        """Finds the entries that belong to the block, given the rising row of each."""
        return slice(*np.searchsorted(rows, (self.rows.start, self.rows.stop)))


def blocks(times: Floats, progress: Progress) -> Iterator[Block]:
    """Goes through the samples that have these times, and moves `progress` on. Equal times are one window."""
    if not len(times):
        return
    opens = times != np.append(np.nan if progress.time is None else progress.time, times[:-1])
    numbers = progress.windows - 1 + np.cumsum(opens)
    progress.windows, progress.time = int(numbers[-1]) + 1, None if np.isnan(times[-1]) else float(times[-1])
    times = np.where(np.isnan(times), numbers * _UNDATED_SECONDS, times)
    begins = opens & ((numbers % _WINDOWS == 0) | (numbers & (numbers - 1) == 0))
    starts = np.union1d(np.flatnonzero(begins), [0]).tolist()
    for start, stop in zip(starts, [*starts[1:], len(times)], strict=True):
        first = int(numbers[start])
        window = numbers[start:stop] - first
        own = np.empty(window[-1] + 1)
        own[window] = times[start:stop]
        yield Block(slice(start, stop), window, first, own, bool(begins[start]))
