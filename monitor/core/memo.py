"""Remembers what was worked out for rows that keep coming back, as a log's messages do."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from monitor.core.arrays import Indices
from monitor.core.distinct import distinct
from monitor.core.frames import copied, frame_of, stacked

_ROWS = 10_000
_BYTES = 2 << 20
_AT_ONCE = 7_000  # rows: the work takes many times their memory
_HASHES = pl.all().hash()


class Memo:
    """`work` gives one answer for each row, which must depend on that row alone. Then forgetting changes nothing."""

    def __init__(self, work: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        self._work = work
        self._hashes = np.empty(0, np.uint64)
        self._answers: pl.DataFrame | None = None

    def __call__(self, columns: Sequence[pl.Series]) -> tuple[pl.DataFrame, Indices]:
        """Returns some answers and, for each row of the columns, which of them is its own."""
        known, answers = len(self._hashes), self._answers
        each = (column.to_numpy() for column in frame_of(columns).select_seq(_HASHES).get_columns())
        hashes = np.append(self._hashes, functools.reduce(lambda one, other: 3 * one + other, each))
        heads, which = distinct(hashes)
        if answers is None or len(heads) > known:
            first = pl.Series((heads[known:] - known).astype(np.uint32))
            parts = (first[start : start + _AT_ONCE] for start in range(0, max(len(first), 1), _AT_ONCE))
            fresh = stacked([self._work(frame_of([column[part] for column in columns])) for part in parts])
            if keeps := len(heads) <= _ROWS:
                fresh = frame_of([copied(column) if column.dtype == pl.String else column for column in fresh])
            answers = fresh if answers is None else stacked([answers, fresh])
            keeps = keeps and answers.estimated_size() <= _BYTES
            self._hashes, self._answers = (hashes[heads], answers) if keeps else (np.empty(0, np.uint64), None)
        return answers, which[known:]
