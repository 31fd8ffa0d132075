"""The templates, levels and statuses of a log's open samples, each with its count and its first line."""

import msgspec
import numpy as np
import polars as pl

from monitor.core.arrays import Floats, Indices
from monitor.core.distinct import distinct, places
from monitor.core.frames import copied, detached, filled, frame_of, kept, present
from monitor.core.records import LEVELS, TEXT
from monitor.features.lists import ROW, nest, ranks
from monitor.features.projection import Projection, level_numbers, repeats
from monitor.features.samples import (
    ALWAYS,
    BY_LEVEL,
    BY_STATUS,
    EXAMPLES,
    NO_MESSAGE,
    OVERFLOW,
    OVERFLOW_TEXT,
    SAMPLE,
    STATUS,
    TEMPLATES,
    TEXTS,
    high,
)
from monitor.features.templates.masks import Masked

TEMPLATES_IN_SAMPLE = 500
_MOST_LINES = (1 << 32) - 1
_NO_TEXTS = pl.DataFrame({"id": [OVERFLOW], "text": [OVERFLOW_TEXT]}).cast({"id": pl.UInt32})

# What is counted is a template's "id" and a "column": no level, a level, a status class, or a match of `always`.
_STATUSES = 1 + len(BY_LEVEL)
_COLUMNS = pl.Series([None, *BY_LEVEL, *BY_STATUS, ALWAYS])
_TROUBLES = [*range(1 + LEVELS.index("warning"), _STATUSES), *range(len(_COLUMNS) - 3, len(_COLUMNS))]
_SCHEMA = pl.Schema({SAMPLE: pl.Int64, "column": pl.UInt16, "id": pl.UInt32, "count": pl.UInt32, TEXT: pl.String})
_PEAKS = pl.Schema({SAMPLE: pl.Int64, "column": pl.String, "value": pl.Float64, TEXT: pl.String})


class CountsState(msgspec.Struct):
    counts: pl.DataFrame
    peaks: pl.DataFrame  # the line with each field's highest value
    texts: pl.DataFrame  # the masked text of each id


class Counts:
    def __init__(self, projection: Projection, *, frugal: bool) -> None:
        """With `frugal`, which is for very many open samples, only their first and their troubled lines are kept."""
        self._projection = projection
        self._frugal = frugal
        self._counts = pl.DataFrame(schema=_SCHEMA)
        self._peaks = pl.DataFrame(schema=_PEAKS)
        self._texts = _NO_TEXTS

    def __len__(self) -> int:
        return len(self._counts) + len(self._peaks) + len(self._texts)

    def earlier(self, samples: np.ndarray, which: Indices, masked: Masked) -> np.ndarray:
        """Returns, for each record that is about to be added, how many lines with its message its sample has had."""
        ids, known = masked.ids[masked.which], len(self._counts)
        if not ids.any():
            return np.zeros(len(ids), np.int64)
        keys = (np.append(self._counts[name].to_numpy(), new) for name, new in ((SAMPLE, samples[which]), ("id", ids)))
        heads, kind = distinct(*keys)
        before = np.bincount(kind[:known], self._counts["count"].to_numpy(), len(heads)).astype(np.int64)
        return np.asarray(before[kind[known:]] + ranks(kind[known:]))

    def add(self, frame: pl.DataFrame, samples: np.ndarray, which: Indices, masked: Masked) -> None:
        """Counts picked records and their `masked` messages. Record i belongs to samples[which[i]]."""
        levels = level_numbers(frame)
        classes = np.zeros(len(frame), np.uint8)
        if frame[STATUS].count():
            hundreds = frame[STATUS].to_numpy() / 100
            np.copyto(classes, hundreds, "unsafe", (hundreds >= 1) & (hundreds < 1 + len(BY_STATUS)))
        texts, ids, text, _ = masked
        self._texts = self._texts.vstack(frame_of([pl.Series("id", ids), texts]))
        always = frame[ALWAYS].fill_null(False).to_numpy() if ALWAYS in frame else np.zeros(len(frame), np.bool_)
        small = always.view(np.uint8) << 7 | classes << 4 | levels
        rows, kind = distinct(which << 40 | ids[text].astype(np.int64) << 8 | small)
        # A record counts for its template and level, again for its status, and again if it matches `always`.
        known, matched = np.flatnonzero(classes[rows]), np.flatnonzero(always[rows])
        each = np.concatenate([np.arange(len(rows)), known, matched])
        columns = levels[rows], classes[rows[known]] + _STATUSES - 1, np.full(len(matched), len(_COLUMNS) - 1)
        first = rows[each]
        counts = {
            SAMPLE: samples[which[first]],
            "column": np.concatenate(columns).astype(np.uint16),
            "id": np.append(ids[text[rows]], np.full(len(each) - len(rows), NO_MESSAGE, np.uint32)),
            "count": np.bincount(kind, repeats(frame)).clip(max=_MOST_LINES).astype(np.uint32)[each],
            ROW: first.astype(np.uint32),
        }
        found = self._worth_showing(frame_of([pl.Series(*column) for column in counts.items()]), ROW)
        self._counts = self._counts.vstack(self._with_lines(found, frame))
        if not self._frugal and (fields := [name for name in self._projection.fields if name in frame]):
            peaks = _peaks(frame, fields, samples, which)
            self._peaks = self._peaks.vstack(self._with_lines(peaks, frame))

    def take(self, samples: np.ndarray) -> list[pl.Series]:
        """Closes the samples, and gives columns with a row for each."""
        closes = places(self._counts[SAMPLE].to_numpy(), samples) >= 0
        counts, self._counts = self._merged(kept(self._counts, closes)), kept(self._counts, ~closes)
        if 2 * len(self._counts) < len(closes):
            self._counts = detached(self._counts)

        counts = counts.hstack([pl.Series(ROW, places(counts[SAMPLE].to_numpy(), samples))])
        places_in_order = 2 * counts[ROW].to_numpy() + (counts["column"].to_numpy() >= _STATUSES)
        order = pl.Series(np.argsort(places_in_order, kind="stable").astype(np.uint32))
        row, column, ids, count, lines = (counts[name][order] for name in (ROW, "column", "id", "count", TEXT))
        messages = kept(frame_of([row, ids, column.cast(pl.UInt8).alias("level"), count]), ids != NO_MESSAGE)
        texts = self._texts["text"][places(messages["id"].to_numpy(), self._texts["id"].to_numpy())]
        self._drop_unused_texts()
        shown = frame_of([row, ids, _COLUMNS[column].alias("column"), count, lines.alias("text")])
        if len(self._peaks):
            shown = shown.vstack(self._take_peaks(samples))
        return [
            *_totals(counts, len(samples)),
            nest(messages, TEMPLATES, len(samples)),
            nest(frame_of([messages[ROW], messages["id"], texts]), TEXTS, len(samples)),
            nest(kept(shown, present(shown["text"])), EXAMPLES, len(samples)),
        ]

    def _take_peaks(self, samples: np.ndarray) -> pl.DataFrame:
        peaks = _highest(self._peaks)
        row = places(peaks[SAMPLE].to_numpy(), samples)
        self._peaks, peaks, row = kept(peaks, row < 0), kept(peaks, row >= 0), row[row >= 0]
        ids, count = filled("id", NO_MESSAGE, pl.UInt32, len(row)), filled("count", 0, pl.UInt32, len(row))
        found = frame_of([pl.Series(ROW, row), ids, peaks["column"], count, peaks[TEXT].alias("text")])
        return found[peaks["column"].arg_sort()]

    def merge(self) -> None:
        self._counts = detached(self._merged(self._counts))
        self._peaks = detached(_highest(self._peaks))
        self._drop_unused_texts()

    def _drop_unused_texts(self) -> None:
        at = places(np.append(self._counts["id"].to_numpy(), np.uint32(OVERFLOW)), self._texts["id"].to_numpy())
        used = np.flatnonzero(np.bincount(at[at >= 0]))
        self._texts = frame_of([self._texts["id"][used], copied(self._texts["text"][used])])

    def snapshot(self) -> CountsState:
        self._counts, self._peaks = self._projection.redacted(self._counts), self._projection.redacted(self._peaks)
        return CountsState(self._counts, self._peaks, self._texts)

    def restore(self, state: CountsState) -> None:
        self._counts, self._peaks, self._texts = state.counts, state.peaks, state.texts

    def _with_lines(self, found: pl.DataFrame, frame: pl.DataFrame) -> pl.DataFrame:
        lines = self._projection.example(frame[TEXT][found.drop_in_place(ROW)])
        return found.hstack([copied(lines)])

    def _worth_showing(self, counts: pl.DataFrame, name: str) -> pl.DataFrame:
        """Empties that column where a line is not to be kept."""
        if not self._frugal:
            return counts
        worth = pl.col(SAMPLE).is_first_distinct() | pl.col("column").is_in(_TROUBLES)
        return counts.with_columns(pl.when(worth).then(name))

    def _merged(self, counts: pl.DataFrame) -> pl.DataFrame:
        counts = _summed(counts)
        if np.bincount(distinct(counts[SAMPLE].to_numpy())[1]).max(initial=0) > TEMPLATES_IN_SAMPLE:
            # The first ones to be seen stay, which does not depend on when we merge.
            named = pl.col("id") > OVERFLOW
            surplus = named & (named.cum_sum().over(SAMPLE) > TEMPLATES_IN_SAMPLE)
            counts = _summed(counts.with_columns(id=pl.when(surplus).then(OVERFLOW).otherwise("id").cast(pl.UInt32)))
        return self._worth_showing(counts, TEXT)


def _totals(counts: pl.DataFrame, rows: int) -> list[pl.Series]:
    """Returns a column for each level and status class, with the lines of each ROW."""
    cells = counts["column"].to_numpy().astype(np.intp) * rows + counts[ROW].to_numpy()
    sums = np.bincount(cells, counts["count"].to_numpy(), len(_COLUMNS) * rows).astype(np.uint32)
    return [pl.Series(name, sums[i * rows : (i + 1) * rows]) for i, name in enumerate(_COLUMNS) if name]


def _summed(counts: pl.DataFrame) -> pl.DataFrame:
    heads, index = distinct(*(counts[name].to_numpy() for name in (SAMPLE, "column", "id")))
    sums = pl.Series("count", np.bincount(index, counts["count"].to_numpy()).clip(max=_MOST_LINES).astype(np.uint32))
    first = np.zeros(len(counts), np.bool_)
    first[heads] = True
    return kept(counts, first).replace_column(counts.get_column_index("count"), sums)


def _peaks(frame: pl.DataFrame, fields: list[str], samples: np.ndarray, which: Indices) -> pl.DataFrame:
    """Finds the first record with each field's highest value, in each sample."""
    found = []
    for place, field in enumerate(fields):
        values = frame.get_column(field).to_numpy()
        rows = _first_highest(values, which, len(samples))
        found.append((np.full(len(rows), place), values[rows], rows))
    field_of, values, rows = map(np.concatenate, zip(*found, strict=True))
    columns = pl.Series("column", list(map(high, fields)))[field_of]
    return frame_of(
        [pl.Series(SAMPLE, samples[which[rows]]), columns, pl.Series("value", values), pl.Series(ROW, rows)]
    )


def _highest(peaks: pl.DataFrame) -> pl.DataFrame:
    heads, which = distinct(peaks[SAMPLE].to_numpy(), peaks["column"].hash().to_numpy())
    return peaks[_first_highest(peaks["value"].to_numpy(), which, len(heads))]


def _first_highest(values: Floats, group: Indices, groups: int) -> Indices:
    highest = np.full(groups, -np.inf)
    np.fmax.at(highest, group, values)
    rows = np.flatnonzero(values == highest.take(group))
    return rows[distinct(group[rows])[0]]
