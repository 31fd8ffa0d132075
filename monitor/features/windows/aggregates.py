"""What the open windows or sessions hold, in a form that merges exactly however the records were cut."""

import msgspec
import numpy as np
import polars as pl

from monitor.core.arrays import Indices
from monitor.core.distinct import distinct, places
from monitor.core.frames import frame_of, kept, placed
from monitor.core.records import KEY, LABEL, LINE, MESSAGE, SOURCE, TIME, Samples
from monitor.features.projection import Projection, repeats
from monitor.features.samples import LINES, PARTIAL, RECORDS, SAMPLE
from monitor.features.slices.cells import Cells, CellsState
from monitor.features.windows.counts import Counts, CountsState
from monitor.features.windows.histograms import Histograms, HistogramsState

CLOSING = pl.Schema({SAMPLE: pl.Int64, TIME: pl.Float64, KEY: pl.String, PARTIAL: pl.Boolean})
NO_RECORDS = np.iinfo(np.int64).min
_FIRSTS = SAMPLE, SOURCE, LINE, LABEL  # the other columns of the sums are added up
_SLACK = 20_000
_MOST_PARTS = 64


class AggregatesState(msgspec.Struct, kw_only=True):
    sums: pl.DataFrame  # each sample's first record, its records and lines, and "sum i" and "n i" of averaged[i]
    averaged: list[str]  # a table's fields
    counts: CountsState
    histograms: HistogramsState
    cells: CellsState | None = None


class Aggregates:
    def __init__(self, projection: Projection, *, frugal: bool = False) -> None:
        self._projection = projection
        self._averaged: list[str] = []
        none = np.empty(0, np.int64)
        self._sums = self._sums_of(projection.nothing.with_columns(pl.Series(SAMPLE, none)), none, none)
        self._counts = Counts(projection, frugal=frugal)
        self._histograms = Histograms()
        self._cells = Cells(projection)
        self._merged_size = self._parts = 0

    @property
    def samples(self) -> np.ndarray:
        """The samples that are open, in order."""
        return np.unique(self._sums[SAMPLE].to_numpy())

    @property
    def size(self) -> int:
        """A measure of the memory that is held, in rows."""
        return len(self._sums) + len(self._counts) + len(self._cells)

    def add(self, frame: pl.DataFrame) -> None:
        """Counts picked records, each in its SAMPLE."""
        # Merging only when the size has doubled keeps its cost in proportion, however many samples are open.
        if self.size > 2 * self._merged_size + _SLACK or self._parts >= _MOST_PARTS:
            self._merge()
        self._parts += 1
        self._take_up_fields()
        heads, which = distinct(frame[SAMPLE].to_numpy())
        samples = frame[SAMPLE].to_numpy()[heads]
        self._sums = self._sums.vstack(self._sums_of(frame, heads, which))
        if self._projection.is_log:
            masked = self._projection.masker.mask(frame[MESSAGE])
            if self._projection.is_sliced and len(frame):
                self._cells.add(frame, samples, which, masked, self._counts.earlier(samples, which, masked))
            self._counts.add(frame, samples, which, masked)
            self._histograms.add(frame, samples, which, self._projection.fields)

    def take(self, samples: pl.DataFrame) -> Samples:
        """Closes the samples, given as CLOSING, in that order. NO_RECORDS stands for any that is empty."""
        self._take_up_fields()
        closing = samples[SAMPLE].to_numpy()
        closes = places(self._sums[SAMPLE].to_numpy(), closing) >= 0
        sums, self._sums = _merged(kept(self._sums, closes)), kept(self._sums, ~closes)
        at = places(closing, sums[SAMPLE].to_numpy())
        sums = frame_of(placed(sums[at[at >= 0]].get_columns(), np.flatnonzero(at >= 0), len(samples)))
        means = (
            (pl.col(f"sum {i}") / pl.col(f"n {i}")).fill_nan(None).alias(name) for i, name in enumerate(self._averaged)
        )
        counts = pl.col(RECORDS).fill_null(0).cast(pl.UInt32), pl.col(LINES).fill_null(0).cast(pl.Float64)
        result = sums.select_seq(SOURCE, LINE, LABEL, *counts, *means)
        result = result.hstack([samples[TIME], samples[KEY], samples[PARTIAL]])
        if self._projection.is_log:
            result = result.hstack(self._histograms.take(closing, self._projection.fields) + self._counts.take(closing))
        if self._projection.is_sliced:
            result = result.hstack([self._cells.take(closing)])
        self._merged_size = min(self._merged_size, self.size)
        return result

    def snapshot(self) -> AggregatesState:
        """Returns all that is held, with the secrets in its lines masked."""
        self._merge()
        return AggregatesState(
            sums=self._sums,
            averaged=self._averaged,
            counts=self._counts.snapshot(),
            histograms=self._histograms.snapshot(),
            cells=self._cells.snapshot(),
        )

    def restore(self, state: AggregatesState) -> None:
        """Goes on from a snapshot."""
        self._sums, self._averaged = state.sums, state.averaged
        self._counts.restore(state.counts)
        self._histograms.restore(state.histograms)
        if state.cells is not None:
            self._cells.restore(state.cells)

    def _take_up_fields(self) -> None:
        """Gives the open samples of a table empty sums for the fields that have come since they were last added to."""
        if self._projection.is_log or len(self._averaged) >= len(self._projection.fields):
            return
        known, self._averaged = len(self._averaged), list(dict.fromkeys([*self._averaged, *self._projection.fields]))
        for i in range(known, len(self._averaged)):
            zeros = np.zeros(len(self._sums), np.int64)
            self._sums = self._sums.hstack([pl.Series(f"sum {i}", zeros, pl.Float64), pl.Series(f"n {i}", zeros)])

    def _sums_of(self, frame: pl.DataFrame, heads: Indices, which: Indices) -> pl.DataFrame:
        def sums(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(which, values, len(heads))

        records, times = sums(None), repeats(frame)
        lines = records if times is None else sums(times).astype(np.int64)
        columns = [*_firsts(frame, heads, which), pl.Series(RECORDS, records), pl.Series(LINES, lines)]
        # Fields go by their place, since a name could be taken for a pattern.
        for i, name in enumerate(self._averaged):
            values = frame.get_column(name).to_numpy() if name in frame else np.full(len(frame), np.nan)
            known = ~np.isnan(values)
            columns.append(pl.Series(f"sum {i}", sums(np.where(known, values, 0)), pl.Float64))
            columns.append(pl.Series(f"n {i}", np.bincount(which[known], minlength=len(heads))))
        return frame_of(columns)

    def _merge(self) -> None:
        self._sums = _merged(self._sums)
        self._counts.merge()
        self._cells.merge()
        self._merged_size, self._parts = self.size, 0


def _merged(sums: pl.DataFrame) -> pl.DataFrame:
    heads, which = distinct(sums[SAMPLE].to_numpy())
    added = (
        pl.Series(column.name, np.bincount(which, each := column.to_numpy(), len(heads)).astype(each.dtype))
        for column in sums.get_columns()[len(_FIRSTS) :]
    )
    return frame_of([*_firsts(sums, heads, which), *added])


def _firsts(frame: pl.DataFrame, heads: Indices, which: Indices) -> list[pl.Series]:
    """Returns where each sample begins, and its label, which is true if that of any of its rows is."""
    first, labels = pl.Series(heads.astype(np.uint32)), frame[LABEL]
    columns = [frame[name][first] for name in _FIRSTS]
    if labels.count():
        known, faults = (
            np.bincount(which, each.to_numpy()) > 0 for each in (labels.is_not_null(), labels.fill_null(False))
        )
        columns[-1] = pl.Series(LABEL, faults).set(pl.Series(~known), None)
    return columns
