"""The bounded, recent samples that a refit learns from."""

import polars as pl

from monitor.data import Samples, State
from monitor.features.sampler import EVIDENCE

CELLS = 2_000_000
_BLOCKS = 32


class History:
    """Blocks of a fixed number of samples, so that what is kept does not depend on how the input was cut.

    A full block never changes, so a checkpoint writes it once.
    """

    def __init__(self) -> None:
        self.blocks: dict[str, Samples] = {}
        self._tail: Samples | None = None
        self._sealed = 0

    def add(self, samples: Samples) -> None:
        samples = samples.drop(EVIDENCE, strict=False)
        tail = samples if self._tail is None else pl.concat([self._tail, samples], how="diagonal")
        size = max(64, CELLS // _BLOCKS // tail.width)
        while tail.height >= size:
            # A gather copies: a slice would keep the whole chunk alive.
            self.blocks[str(self._sealed)] = tail[pl.int_range(size, eager=True)]
            self.blocks.pop(str(self._sealed - _BLOCKS), None)
            self._sealed += 1
            tail = tail.slice(size)
        self._tail = tail.rechunk() if tail.n_chunks() > 16 else tail

    def samples(self) -> Samples | None:
        return None if self._tail is None else pl.concat([*self.blocks.values(), self._tail], how="diagonal")

    def snapshot(self) -> State:
        """All but `blocks`, which are stored one by one."""
        return {"tail": self._tail, "sealed": self._sealed}

    def restore(self, state: State, blocks: dict[str, Samples]) -> None:
        self._tail, self._sealed = state["tail"], state["sealed"]
        self.blocks = dict(sorted(blocks.items(), key=lambda item: int(item[0])))
