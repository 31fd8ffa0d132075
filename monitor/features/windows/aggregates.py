"""What the open windows or sessions hold, in a form that merges exactly however the records were cut."""

import numpy as np
import polars as pl

from monitor.core.arrays import Indices, State
from monitor.core.distinct import distinct, places
from monitor.core.frames import frame_of, kept, placed
from monitor.core.records import KEY, LABEL, LINE, SOURCE, TIME, Samples
from monitor.features.projection import Projection
from monitor.features.samples import LINES, PARTIAL, SAMPLE
from monitor.features.windows.counts import Counts
from monitor.features.windows.histograms import Histograms

CLOSING = pl.Schema({SAMPLE: pl.Int64, TIME: pl.Float64, KEY: pl.String, PARTIAL: pl.Boolean})
NO_RECORDS = np.iinfo(np.int64).min
_SLACK = 20_000
_MOST_PARTS = 64


class Aggregates:
    def __init__(self, projection: Projection, *, frugal: bool = False) -> None:
        self._is_log = projection.is_log
        self._averaged = [] if projection.is_log else projection.fields
        none = np.empty(0, np.int64)
        self._sums = self._sums_of(projection.nothing.with_columns(pl.Series(SAMPLE, none)), none, none)
        self._counts = Counts(projection, frugal=frugal)
        self._histograms = Histograms(projection.fields)
        self._merged_size = self._parts = 0

    @property
    def samples(self) -> np.ndarray:
        """Those that are open, in order."""
        return np.unique(self._sums[SAMPLE].to_numpy())

    def add(self, frame: pl.DataFrame) -> None:
        """Takes picked records, each with its SAMPLE."""
        # Merging only when the size has doubled keeps its cost in proportion, however many samples are open.
        if self.size > 2 * self._merged_size + _SLACK or self._parts >= _MOST_PARTS:
            self._merge()
        self._parts += 1
        samples = frame[SAMPLE].to_numpy()
        heads, which = distinct(samples)
        self._sums = self._sums.vstack(self._sums_of(frame, heads, which))
        if self._is_log:
            self._counts.add(frame, samples[heads], which)
            self._histograms.add(frame, samples[heads], which)

    def take(self, samples: pl.DataFrame) -> Samples:
        """Closes the samples, given as CLOSING, in that order. NO_RECORDS stands for any that is empty."""
        closing = samples[SAMPLE].to_numpy()
        closes = places(self._sums[SAMPLE].to_numpy(), closing) >= 0
        sums, self._sums = _merged(kept(self._sums, closes)), kept(self._sums, ~closes)
        at = places(closing, sums[SAMPLE].to_numpy())
        sums = frame_of(placed(sums[at[at >= 0]].get_columns(), np.flatnonzero(at >= 0), len(samples)))
        means = (
            (pl.col(f"sum {i}") / pl.col(f"n {i}")).fill_nan(None).alias(name) for i, name in enumerate(self._averaged)
        )
        result = sums.select_seq(SOURCE, LINE, LABEL, pl.col(LINES).fill_null(0).cast(pl.Float64), *means)
        result = result.hstack([samples[TIME], samples[KEY], samples[PARTIAL]])
        if self._is_log:
            result = result.hstack([*self._histograms.take(closing), *self._counts.take(closing)])
        self._merged_size = min(self._merged_size, self.size)
        return result

    def snapshot(self) -> State:
        self._merge()
        return {"sums": self._sums, "counts": self._counts.snapshot(), "histograms": self._histograms.snapshot()}

    def restore(self, state: State) -> None:
        self._sums = state["sums"]
        self._counts.restore(state["counts"])
        self._histograms.restore(state["histograms"])

    @property
    def size(self) -> int:
        return len(self._sums) + len(self._counts)

    def _sums_of(self, frame: pl.DataFrame, heads: Indices, which: Indices) -> pl.DataFrame:
        def sums(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(which, values, len(heads))

        first, labels = pl.Series(heads.astype(np.uint32)), frame[LABEL]
        columns = [frame[name][first] for name in (SAMPLE, SOURCE, LINE, LABEL)]
        if labels.count():
            known, faults = (sums(each.to_numpy()) > 0 for each in (labels.is_not_null(), labels.fill_null(False)))
            columns[-1] = pl.Series(LABEL, faults).set(pl.Series(~known), None)
        columns.append(pl.Series(LINES, sums(None)))
        # Fields go by their place, since a name could be taken for a pattern.
        for i, name in enumerate(self._averaged):
            values = frame.get_column(name).to_numpy()
            known = ~np.isnan(values)
            columns.append(pl.Series(f"sum {i}", sums(np.where(known, values, 0)), pl.Float64))
            columns.append(pl.Series(f"n {i}", np.bincount(which[known], minlength=len(heads))))
        return frame_of(columns)

    def _merge(self) -> None:
        self._sums = _merged(self._sums)
        self._counts.merge()
        self._merged_size, self._parts = self.size, 0


def _merged(sums: pl.DataFrame) -> pl.DataFrame:
    added = pl.exclude(SAMPLE, SOURCE, LINE, LABEL).sum()
    return sums.group_by(SAMPLE, maintain_order=True).agg(pl.col(SOURCE, LINE).first(), pl.col(LABEL).max(), added)
