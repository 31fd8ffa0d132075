"""The bounded, recent samples that a refit learns from."""

from collections.abc import Iterator

import msgspec
import numpy as np
import polars as pl

from monitor.config import Settings
from monitor.core import codec
from monitor.core.arrays import State
from monitor.core.frames import copied, kept
from monitor.core.records import KEY, LINE, TIME, Samples
from monitor.detectors.series.season import DAY
from monitor.features.samples import EVIDENCE, slim
from monitor.state.model_file import is_series

CELLS = 2_000_000
GOLDEN = (5**0.5 - 1) / 2  # its multiples fall evenly, and in step with no period that the samples may have
_BYTES = 8 << 20
_BLOCKS = 32
_SPAN_OF_SERIES = 15 * DAY  # two of each day of the week
_SPAN_OF_ROWS = DAY
_MOST_ROWS = 10_000_000  # that are thinned to stand in the history
_FEWEST_KEYS = 32
_SLOT = 900.0
_LEAST_SHARE = 2.0**-12


class _Sieve(msgspec.Struct):
    """The shares that are kept of a stream that does not fit.

    A series needs unbroken runs, so it keeps some of its keys, in a part of each quarter of an hour.
    """

    keys: float = 1.0
    time: float = 1.0
    rows: float = 1.0

    def __call__(self, samples: Samples) -> Samples:
        if self.rows < 1:
            samples = kept(samples, np.nan_to_num(samples[LINE].to_numpy() * GOLDEN) % 1 < self.rows)
        if self.keys < 1:
            samples = kept(samples, samples[KEY].hash() < int(self.keys * 2.0**64))
        if self.time < 1:
            slots = samples[TIME].to_numpy() / _SLOT
            # A different part of each, or a job that runs on the quarter would be all that is seen.
            samples = kept(samples, (slots + np.floor(slots) * GOLDEN) % 1 < self.time)
        return samples

    def widen(self) -> None:
        if self.time == 1:
            self.keys = min(1, 2 * self.keys)
        self.time, self.rows = min(1, 2 * self.time), min(1, 2 * self.rows)


class _Ledger(msgspec.Struct):
    sieve: _Sieve = msgspec.field(default_factory=_Sieve)
    sealed: int = 0  # blocks
    passed: float = 0.0  # about how many samples those stood for
    times: dict[str, float | None] = {}  # the median of each block that is kept, oldest first


class History:
    """Compressed blocks of a fixed number of samples, so that what is kept does not depend on how the input was cut.

    A full block never changes, so a checkpoint writes it once.
    """

    def __init__(self, settings: Settings) -> None:
        self.blocks: dict[str, bytes] = {}
        self._settings = settings
        self._tail: Samples | None = None
        self._ledger = _Ledger()

    def __bool__(self) -> bool:
        return self._tail is not None

    def __iter__(self) -> Iterator[Samples]:
        yield from map(codec.unpacked, self.blocks.values())
        if self._tail is not None and len(self._tail):
            yield self.tail

    @property
    def tail(self) -> Samples:
        """The samples after the last block."""
        assert self._tail is not None
        return slim(self._tail)

    @property
    def longest_cut(self) -> float:
        """The seconds of a gap that may be of our own making."""
        return 2 * _SLOT if self._ledger.sieve.time < 1 else 0

    def add(self, samples: Samples) -> None:
        ledger = self._ledger
        samples = ledger.sieve(samples).drop(EVIDENCE, strict=False)
        held = samples.clear() if self._tail is None else self._tail
        size = max(64, CELLS // _BLOCKS // len({*held.columns, *samples.columns}))
        # What a block's end will cut must keep its texts until then.
        tail = pl.concat([held, slim(samples) if len(held) + len(samples) < size else samples], how="diagonal")
        while tail.height >= size:
            block, tail = tail.head(size), tail.slice(size)
            self._seal(block)
            ledger.passed += size / ledger.sieve.rows
            while len(self.blocks) > _BLOCKS or sum(map(len, self.blocks.values())) > _BYTES:
                self._make_room(block)
                tail = ledger.sieve(tail)
        self._tail = slim(_copy(tail)) if tail.n_chunks() > 16 or len(held) + len(samples) >= size else tail

    def snapshot(self) -> State:
        """All but `blocks`, which are stored one by one."""
        return {"tail": self._tail, "ledger": self._ledger}

    def restore(self, state: State, blocks: dict[str, bytes]) -> None:
        self._tail, self._ledger = state["tail"], codec.typed(state["ledger"], _Ledger)
        self.blocks = {name: blocks[name] for name in self._ledger.times}

    def _seal(self, block: Samples) -> None:
        ledger, time = self._ledger, block[TIME].median()
        self.blocks[str(ledger.sealed)] = codec.packed(slim(block))
        ledger.times[str(ledger.sealed)] = time if isinstance(time, float) else None
        ledger.sealed += 1

    def _make_room(self, latest: Samples) -> None:
        """Drops the oldest block; but a history that would then be too short is thinned instead."""
        ledger, sieve = self._ledger, self._ledger.sieve
        oldest, newest = next(iter(self.blocks)), next(reversed(self.blocks))
        first, last = ledger.times[oldest], ledger.times[newest]
        span = 0 if first is None or last is None else last - first
        series = is_series(self._settings, latest)
        wanted = _SPAN_OF_SERIES if series else _SPAN_OF_ROWS
        # Rows are refitted when they have doubled, and should stand for all of those that came since.
        enough = not series and len(self.blocks) * len(latest) / sieve.rows > min(ledger.passed / 2, _MOST_ROWS)
        if enough or not 0 <= span < wanted or sieve.time <= _LEAST_SHARE or oldest == newest:
            del self.blocks[oldest], ledger.times[oldest]
            if span > 4 * wanted:  # the stream has slowed down
                sieve.widen()
            return
        if not series:
            sieve.rows /= 2
        elif latest[KEY].n_unique() > _FEWEST_KEYS and sieve.keys > _LEAST_SHARE:
            sieve.keys /= 2
        else:
            sieve.time /= 2
        blocks, self.blocks, ledger.times = list(self.blocks.values()), {}, {}
        for pair in range(0, len(blocks), 2):
            if len(block := sieve(pl.concat(map(codec.unpacked, blocks[pair : pair + 2]), how="diagonal"))):
                self._seal(block)


def _copy(samples: Samples) -> Samples:
    """A slice would keep the whole chunk alive."""
    return samples[pl.int_range(len(samples), eager=True)].with_columns(copied(pl.col(pl.String)))
