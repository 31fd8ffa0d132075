"""The bounded, recent samples that a refit learns from."""

import msgspec
import numpy as np
import polars as pl

from monitor import codec
from monitor.bundle import is_series
from monitor.config import Settings
from monitor.data import KEY, TIME, Samples, State
from monitor.features.samples import EVIDENCE, copied, slim
from monitor.models.series.season import DAY

CELLS = 2_000_000
_BYTES = 32 << 20
_BLOCKS = 32
_SPAN = 15 * DAY  # a series needs two of each day of the week
_FEWEST_KEYS = 32
_SLOT = 900.0
_LEAST_SHARE = 2.0**-12
_GOLDEN = (5**0.5 - 1) / 2


class _Sieve(msgspec.Struct):
    """What is kept of a series that does not fit: some of its keys, in a part of each quarter of an hour."""

    keys: float = 1.0
    time: float = 1.0

    def __call__(self, samples: Samples) -> Samples:
        if self.keys < 1:
            samples = samples.filter(samples[KEY].hash() < int(self.keys * 2.0**64))
        if self.time < 1:
            slots = samples[TIME].to_numpy() / _SLOT
            # A different part of each, or a job that runs on the quarter would be all that is seen.
            samples = samples.filter((slots + np.floor(slots) * _GOLDEN) % 1 < self.time)
        return samples


class History:
    """Blocks of a fixed number of samples, so that what is kept does not depend on how the input was cut.

    A full block never changes, so a checkpoint writes it once.
    """

    def __init__(self, settings: Settings) -> None:
        self.blocks: dict[str, Samples] = {}
        self._settings = settings
        self._tail: Samples | None = None
        self._sealed = 0
        self._sieve = _Sieve()

    def add(self, samples: Samples) -> None:
        samples = self._sieve(samples.drop(EVIDENCE, strict=False))
        tail = samples if self._tail is None else pl.concat([self._tail, samples], how="diagonal")
        size = max(64, CELLS // _BLOCKS // tail.width)
        while tail.height >= size:
            self._seal(tail.head(size))
            tail = tail.slice(size)
            if len(self.blocks) > _BLOCKS or sum(block.estimated_size() for block in self.blocks.values()) > _BYTES:
                self._make_room()
                tail = self._sieve(tail)
        self._tail = slim(_copy(tail)) if tail.n_chunks() > 16 or len(samples) > size else tail

    def samples(self) -> Samples | None:
        return None if self._tail is None else pl.concat([*self.blocks.values(), slim(self._tail)], how="diagonal")

    def snapshot(self) -> State:
        """All but `blocks`, which are stored one by one."""
        return {"tail": self._tail, "sealed": self._sealed, "sieve": self._sieve}

    def restore(self, state: State, blocks: dict[str, Samples]) -> None:
        self._tail, self._sealed, self._sieve = state["tail"], state["sealed"], codec.typed(state["sieve"], _Sieve)
        self.blocks = dict(sorted(blocks.items(), key=lambda item: int(item[0])))

    def _seal(self, block: Samples) -> None:
        self.blocks[str(self._sealed)] = slim(_copy(block))
        self._sealed += 1

    def _make_room(self) -> None:
        """Drops the oldest block; but a series that would then be too short to show its week is thinned instead."""
        blocks, sieve = list(self.blocks.values()), self._sieve
        first, last = (block[TIME].median() for block in (blocks[0], blocks[-1]))
        span = last - first if isinstance(first, float) and isinstance(last, float) else np.inf
        if not (0 <= span < _SPAN and sieve.time > _LEAST_SHARE and is_series(self._settings, blocks[-1])):
            del self.blocks[next(iter(self.blocks))]
            if span > 4 * _SPAN:  # the stream has slowed down
                self._sieve = _Sieve(sieve.keys, 2 * sieve.time) if sieve.time < 1 else _Sieve(min(1, 2 * sieve.keys))
            return
        if blocks[-1][KEY].n_unique() > _FEWEST_KEYS:
            sieve.keys /= 2
        else:
            sieve.time /= 2
        self.blocks = {}
        for pair in range(0, len(blocks), 2):
            if len(block := sieve(pl.concat(blocks[pair : pair + 2], how="diagonal"))):
                self._seal(block)


def _copy(samples: Samples) -> Samples:
    """A slice would keep the whole chunk alive."""
    return samples[pl.int_range(len(samples), eager=True)].with_columns(copied(pl.col(pl.String)))
