"""What the incidents are told of a batch of samples."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.incident import Reason
from monitor.core.records import KEY, Samples


@dataclass(frozen=True)
class Scored:
    """n samples of d features. m of them are suspects: anomalies that may open an incident, or keep one open."""

    samples: Samples
    series: bool
    keyed: bool
    names: tuple[str, ...]
    labels: tuple[str, ...]
    clock: Floats  # (n,) the stream's elapsed seconds; with no times, its count of samples
    quiet: float  # so long on that clock without a suspect closes an incident
    score: Floats  # (n,)
    x: Floats  # (n, d)
    taken: Floats  # (n, d) as the detector took them
    text: pl.Series | None  # (n,) masked; where incidents are to keep it, for the string kernel
    suspects: Indices  # (m,) rising
    expected: Floats  # (m, d)
    blame: Floats  # (m, d) each feature's part of the distance, which is 1 at ε
    band: Callable[[Indices], tuple[Floats, Floats]]  # the expected range of some samples
    # The reasons and the lines of some samples, given what was expected of them and their blame.
    describe: Callable[[Indices, Floats, Floats], list[tuple[list[Reason], list[str]]]]

    def key(self, sample: int) -> str | None:
        return self.samples[KEY][sample] if self.keyed else None

    def rows_of(self, key: str | None, start: int, stop: int) -> Indices:
        if not self.keyed:
            return np.arange(start, stop)
        return start + np.flatnonzero(self.samples[KEY].slice(start, stop - start).eq_missing(key).to_numpy())

    def suspects_of(self, keys: Collection[str | None]) -> Flags:
        """(m,)"""
        if not self.keyed:
            return np.ones(len(self.suspects), bool)
        distinct, which = self._suspects_keys
        chosen = np.zeros(len(distinct), bool)
        chosen[[distinct[key] for key in distinct.keys() & keys]] = True
        return chosen[which]

    def among(self, names: Collection[str]) -> Flags:
        """(d,)"""
        return np.array([name in names for name in self.names])

    @cached_property
    def _suspects_keys(self) -> tuple[dict[str | None, int], Indices]:
        distinct: dict[str | None, int] = {}
        which = [distinct.setdefault(key, len(distinct)) for key in self.samples[KEY].gather(self.suspects).to_list()]
        return distinct, np.array(which, np.intp)


def finite(values: Floats) -> list[float | None]:
    """For JSON."""
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload,no-any-return]
