"""Joins the lines of a CSV row that has line breaks in a quoted cell.

A usual CSV reader lets a stray quote swallow all that follows it. Here lines are joined only if the cell is closed as
it should be, within the limits of a record, and no line inside it looks like a row. Otherwise each stands alone.

Each line gets a letter for what it would do inside a cell, which is a capital if on its own it leaves a cell open. A
row of several lines is then a match of a regular expression in those letters.
"""

import functools
import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.frames import kept
from monitor.core.records import TEXT, InputFormat
from monitor.formats.lines import begins, sizes_of

IN_QUOTES = '(?:[^"]|"")*'
_VALUE = " *[-+]?[0-9][0-9.:/TZ +-]*"  # a number or a time
_GOES_ON, _CLOSES, _BREAKS = b"gcb"
_CAPITAL = ord("a") - ord("A")
_ROW = re.compile(rb"[GCB][gG]{0,%d}(?:(?P<closed>[cC])|\Z)" % (limits.RECORD_LINES - 2))


def whole_rows(lines: pl.DataFrame, table: InputFormat, *, release: bool = True) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns a row for each record; and, unless it is released, the lines of a last one that may yet be closed."""
    text, end = lines[TEXT], len(lines)
    has_quotes = table.format == "csv" and text.str.contains('"', literal=True).any()
    if not (has_quotes and begins(text, _opening(table.separator)).any()):
        return lines, lines.clear()
    starts = np.ones(len(lines), np.bool_)
    for row in _rows(text, table.separator):
        if row["closed"]:
            starts[row.start() + 1 : row.end()] = False
        elif not release:
            end = row.start()
    lines, held, starts = lines.head(end), lines.slice(end), starts[:end]
    texts = lines.group_by(pl.Series("row", np.cumsum(starts)), maintain_order=True).agg(pl.col(TEXT).str.join("\n"))
    return kept(lines, starts).with_columns(texts[TEXT]), held


def _rows(text: pl.Series, separator: str) -> Iterator[re.Match[bytes]]:
    letters = text.to_frame().select(_letter(separator)).to_series().to_numpy().tobytes()
    sizes, start = [0, *np.cumsum(sizes_of(text) + 1).tolist()], 0
    while row := _ROW.search(letters, start):
        if fits := sizes[row.end()] - sizes[row.start()] <= limits.LINE_BYTES:
            yield row
        start = row.end() if fits else row.start() + 1


def _opening(separator: str) -> str:
    """Returns a regular expression for whole cells, and then one that is left open."""
    mark = re.escape(separator)
    return f'(?: *(?:"{IN_QUOTES}" *|[^{mark}" ][^{mark}]*)?{mark})* *"{IN_QUOTES}$'


@functools.cache
def _letter(separator: str) -> pl.Expr:
    mark, opening, text = re.escape(separator), _opening(separator), pl.first()
    opens, marks = text.str.contains(f"^{opening}"), text.str.count_matches(separator, literal=True)
    # A row has a number or a time at one end, and no fewer cells than one that was cut short.
    like_a_row = text.str.contains(f"^{_VALUE}{mark}|{mark}{_VALUE}$") & (
        marks >= pl.when(opens).then(marks).forward_fill()
    )
    letter = (
        pl.when(text.str.contains(f'^{IN_QUOTES}" *{mark}{opening}'))
        .then(_GOES_ON)
        .when(text.str.contains(f'^{IN_QUOTES}" *(?:{mark}|$)'))
        .then(_CLOSES)
        .when(text.str.contains(f"^{IN_QUOTES}$") & ~like_a_row)
        .then(_GOES_ON)
        .otherwise(_BREAKS)
    )
    return (letter - _CAPITAL * opens).cast(pl.UInt8)
