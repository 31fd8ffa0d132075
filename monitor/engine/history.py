"""The bounded, recent samples that a refit learns from."""

import numpy as np
import polars as pl

from monitor.core import codec
from monitor.core.arrays import GOLDEN
from monitor.core.frames import detached, frame_of, kept
from monitor.core.records import LINE, TIME, Samples
from monitor.core.time import DAY
from monitor.features.samples import EVIDENCE, slim
from monitor.state.schema import HistoryState

CELLS = 2_000_000
_BYTES = 8 << 20
_BLOCKS = 32
_MOST_ROWS = 10_000_000  # that are thinned to stand in the history


class History:
    """Compressed blocks of a fixed number of samples, so that what is kept does not depend on how the input was cut.

    A full block never changes, so a checkpoint writes it once.
    """

    def __init__(self, state: HistoryState | None = None, blocks: dict[str, bytes] | None = None) -> None:
        self.state = state or HistoryState()
        self.blocks = {name: (blocks or {})[name] for name in self.state.times}

    def __bool__(self) -> bool:
        return self.state.tail is not None

    @property
    def tail(self) -> Samples:
        """The samples after the last block."""
        return pl.DataFrame() if self.state.tail is None else slim(self.state.tail)

    def add(self, samples: Samples) -> None:
        """Takes in further samples, and makes room for them if need be."""
        state = self.state
        samples = self._thinned(frame_of([column for column in samples if column.name not in EVIDENCE]))
        held = samples.clear() if state.tail is None else state.tail
        size = max(64, CELLS // _BLOCKS // len({*held.columns, *samples.columns}))
        # What a block's end will cut must keep its texts until then.
        tail = pl.concat([held, slim(samples) if len(held) + len(samples) < size else samples], how="diagonal")
        while tail.height >= size:
            block, tail = tail.head(size), tail.slice(size)
            self._seal(block)
            state.passed += size / state.share
            while len(self.blocks) > _BLOCKS or sum(map(len, self.blocks.values())) > _BYTES:
                self._make_room(size)
                tail = self._thinned(tail)
        state.tail = slim(detached(tail)) if tail.n_chunks() > 16 or len(held) + len(samples) >= size else tail

    def _thinned(self, samples: Samples) -> Samples:
        if self.state.share == 1:
            return samples
        return kept(samples, np.modf(np.nan_to_num(samples[LINE].to_numpy() * GOLDEN))[0] < self.state.share)

    def _seal(self, block: Samples) -> None:
        state, time = self.state, block[TIME].median()
        self.blocks[str(state.sealed)] = codec.packed(slim(block))
        state.times[str(state.sealed)] = time if isinstance(time, float) else None
        state.sealed += 1

    def _make_room(self, size: int) -> None:
        """Drops the oldest block, and thins what comes next if the blocks would stand for too little.

        They should stand for a day, or else for the later half of the stream. Sealed blocks would cost much to
        thin, so the older ones may be twice as dense until they are dropped.
        """
        state = self.state
        oldest, newest = next(iter(self.blocks)), next(reversed(self.blocks))
        first, last = state.times[oldest], state.times[newest]
        span = 0 if first is None or last is None else last - first
        if 0 <= span < DAY and len(self.blocks) * size / state.share <= min(state.passed / 2, _MOST_ROWS):
            state.share /= 2
        elif span > 4 * DAY:  # the stream has slowed down
            state.share = min(1, 2 * state.share)
        del self.blocks[oldest], state.times[oldest]
