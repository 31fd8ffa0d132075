"""A batch of a log's windows, with its lists taken apart into arrays.

As their series are made, the messages and the slices note here what they knew at the time. Evidence is drawn from that,
and not from what has been learnt since.
"""

import zlib
from functools import cached_property

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.distinct import distinct, places
from monitor.core.frames import kept
from monitor.core.records import KEY, TEXT, Samples
from monitor.features.lists import ROW, flatten
from monitor.features.samples import EXAMPLES, LINES, NO_MESSAGE, PARTIAL, SAMPLE, SLICES, TEMPLATES, TEXTS
from monitor.features.series.blocks import Block
from monitor.features.slices.cells import CELLS, PATHS
from monitor.features.templates.online import Template

_NO_CELLS = pl.DataFrame(schema={ROW if name == SAMPLE else name: kind for name, kind in CELLS.items()})
_STORM = 0.25  # of a window's lines


class Entries:
    """The entries of a column of lists, in order. Indexing by a name gives the array of those numbers."""

    def __init__(self, flat: pl.DataFrame) -> None:
        self.frame = flat
        self.rows: Indices = flat[ROW].to_numpy().astype(np.intp)
        self._arrays = {column.name: column.to_numpy() for column in flat if column.dtype != pl.String}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def change(self, name: str, at: Indices, numbers: np.ndarray) -> None:
        """Sets some of the numbers, and leaves the samples as they are."""
        self._arrays[name] = np.require(self._arrays[name], requirements="W")
        self._arrays[name][at] = numbers

    @cached_property
    def has_line(self) -> Flags:
        """For cells, whether each has an example line."""
        return self.frame[TEXT].is_not_null().to_numpy()

    def of_row(self, row: int) -> Indices:
        """Returns the entries of one sample."""
        return np.arange(*np.searchsorted(self.rows, (row, row + 1)))


class LogBatch:
    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self.lines: Floats = samples[LINES].to_numpy()
        self.whole: Flags = ~samples[PARTIAL].to_numpy()
        messages = flatten(samples[TEMPLATES])
        self.messages = Entries(kept(messages, messages["id"].to_numpy() != NO_MESSAGE))
        self.templates = np.zeros(len(self.messages.rows), np.uint32)  # the id of each message's template, once known
        self.met: dict[int, Template] = {}  # those templates, by id
        self.overflowed = np.zeros(len(samples), np.bool_)  # the samples with too many kinds of message to tell apart
        self.may_have: dict[int, Flags] = {}  # for each trouble, the samples since the log first had its kind of field
        self.is_sliced = SLICES in samples
        self.cells = Entries(flatten(samples[SLICES]) if self.is_sliced else _NO_CELLS)
        self.strays = np.zeros(len(self.cells.rows), np.bool_)  # the cells of 4xx on routes that never work
        self.values: dict[int, str] = {}  # by id, for the routes that names have been masked in since
        self.shares = np.full(len(self.cells.rows), np.nan)  # of the lines, that each cell's slice usually has

    @cached_property
    def stray_lines(self) -> Floats:
        """The lines of each sample that are `strays`."""
        at = np.flatnonzero(self.strays & (self.cells["group"] == PATHS))
        return np.bincount(self.cells.rows[at], self.cells["lines"][at], len(self.lines)).astype(np.float64)

    @cached_property
    def is_storm(self) -> Flags:
        """Whether those are too many to be put down to a crawler."""
        return self.stray_lines >= _STORM * self.lines

    @cached_property
    def owners(self) -> np.ndarray:
        """A number for the key of each sample, which is the same in every release. It is 0 for no key."""
        keys = self.samples[KEY]
        if not keys.count():
            return np.zeros(len(keys), np.uint64)
        names = keys.drop_nulls().unique()
        numbers = [zlib.crc32(name.encode()) for name in names]
        return keys.replace_strict(names, numbers, default=0, return_dtype=pl.UInt64).to_numpy()

    def rows_of(self, block: Block, owners: np.ndarray) -> Indices:
        """Returns the sample of each of the block's windows for each of these `owners`, or -1 where there is none."""
        heads, which = distinct(np.append(self.owners[block.rows], owners))
        table = np.full((len(block.times), len(heads)), -1)
        table[block.window, which[: len(block.window)]] = np.arange(block.rows.start, block.rows.stop)
        return table[:, which[len(block.window) :]]

    def templates_of(self, cells: Indices) -> np.ndarray:
        """Returns the id of the template of each of these cells, which are in order, or 0 where it has none."""
        rows = self.cells.rows[cells]
        span = slice(*np.searchsorted(self.messages.rows, (rows.min(initial=len(self.lines)), rows.max(initial=0) + 1)))
        at = places(
            rows << 32 | self.cells["message"][cells], self.messages.rows[span] << 32 | self.messages["id"][span]
        )
        return np.asarray(np.append(self.templates[span], np.uint32(0))[at])

    def texts_of(self, ids: np.ndarray) -> pl.Series:
        """Returns the masked text that has each id, or null if the samples no longer hold it."""
        known, texts = self._texts
        at = pl.Series(places(ids, known))
        return texts.gather(at.set(at < 0, None))

    @cached_property
    def examples(self) -> Entries | None:
        """The lines that stand for each template, level and status class."""
        return Entries(flatten(self.samples[EXAMPLES])) if EXAMPLES in self.samples else None

    @cached_property
    def _texts(self) -> tuple[np.ndarray, pl.Series]:
        flat = flatten(self.samples[TEXTS])
        heads, _ = distinct(flat["id"].to_numpy())
        return flat["id"].to_numpy()[heads], flat["text"][heads]
