"""Tells whether some first lines are a table, and which of them is its header.

Each separator is tried in turn. The right one cuts most lines into the same number of cells, some columns of which
hold numbers. The header is the row near the top that has words in those columns.
"""

import re
from collections import Counter
from collections.abc import Collection

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.arrays import Flags
from monitor.core.errors import Failure
from monitor.core.records import LINE, TEXT, InputFormat
from monitor.formats import delimited, numbers
from monitor.formats.lines import Cells, Lines
from monitor.formats.names import Names
from monitor.formats.rows import whole_rows

SEPARATORS = "\t;|,"  # the comma is last because the others' cells may hold one
_TITLE_LINES = 50
_VALUE = re.compile(
    r"[-+−(]?[.,]?\d[\d.,'’\s:/TZ+-]*([eE][-+]?\d+)?( ?[%)]| ?[kKMGT]i?B| ?[mun]?s)?"
)  # a number or a time


def describe(lines: pl.DataFrame, name: str, *, named: bool, separators: str = SEPARATORS) -> InputFormat | None:
    """Returns the table that these lines are, if they are one. Unless a kind was `named`, any kind will do."""
    if name == "w3c":
        return _w3c(lines)
    candidates = [InputFormat(format="csv", separator=mark) for mark in separators if name == "csv"]
    candidates += [InputFormat(format="whitespace")] * (name == "whitespace" or not named)
    # Any text is one column, so that is tried last.
    for candidate, single in [*((each, False) for each in candidates), (candidates[0], True)]:
        whole, _ = whole_rows(lines, candidate)
        if table := _table(whole.head(2 * _TITLE_LINES), candidate, single=single, named=named):
            if len(table.names) > limits.FIELDS:
                raise Failure(f"the table has {len(table.names):,} columns, and the limit is {limits.FIELDS:,}.")
            return msgspec.structs.replace(table, decimal=_decimal(whole, table))
    return None


def cells(lines: Lines, input_format: InputFormat, fields: Collection[str], numeric: Collection[str]) -> Cells:
    """Cuts rows into cells."""
    return delimited.cells(lines.text, input_format, fields)


def _w3c(lines: pl.DataFrame) -> InputFormat | None:
    """The W3C extended log format, of IIS and CloudFront, names its fields in a comment."""
    text = lines[TEXT]
    if (headers := text.filter(text.str.starts_with(delimited.W3C_HEADER))).is_empty():
        return None
    tabs = text.filter(~text.str.starts_with("#")).str.contains("\t", literal=True).any()
    table = InputFormat(format="w3c", separator="\t" if tabs else " ")
    return msgspec.structs.replace(table, names=delimited.names_of(delimited.cells_of(headers[0], table)))


def _table(lines: pl.DataFrame, candidate: InputFormat, *, single: bool, named: bool) -> InputFormat | None:
    if lines.is_empty():
        return None
    counts = delimited.split(lines[TEXT], candidate).list.len()
    width = Counter(counts.slice(len(counts) // 2).to_list()).most_common(1)[0][0]
    if not width or single != (width == 1):
        return None
    fitting = lines.filter(counts == width)
    rows = [[*delimited.cells_of(text, candidate), *[""] * width][:width] for text in fitting[TEXT]]
    values = np.array([[bool(_VALUE.fullmatch(cell)) for cell in row] for row in rows])
    filled = values[values.any(axis=1)]
    measured = 2 * filled.sum(axis=0) >= max(1, len(filled))
    if (header := _header(rows, values[:, measured])) is None:
        names, first_line = tuple(f"column_{i + 1}" for i in range(width)), 1
        # With no header to vouch for it, a date and a time and a word are more likely a log.
        is_table = measured.all() if candidate.format == "whitespace" else 3 * measured.sum() >= 2 * width
    else:
        names, first_line = delimited.names_of(rows[header]), fitting[LINE][header] + 1
        earlier = _table(lines.filter(pl.col(LINE) < first_line - 1), candidate, single=single, named=False)
        if earlier and any(map(Names(earlier.names).find, names)):  # a short file, with another joined to it
            return earlier
        if candidate.format == "whitespace" or single:  # as any line of a log can be cut
            is_table = 2 * measured.sum() > width
        else:
            is_table = measured.any() or any(map(Names(names).for_role, ("time", "message")))
        is_table &= not any(re.search(r"\d:\d\d", name) for name in names)
    body = counts.filter(lines[LINE] >= first_line)
    # One bare number among sentences makes no column of numbers.
    is_table &= not (single or candidate.format == "whitespace") or 2 * len(filled) > len(rows) - (
        0 if header is None else header + 2
    )
    if not (is_table or named) or (body == width).sum() < 0.6 * len(body):
        return None
    return msgspec.structs.replace(candidate, names=names, first_line=first_line)


def _header(rows: list[list[str]], values: Flags) -> int | None:
    """Of the rows at the top that have no value where the others have one, returns that with the most names."""
    # A row of export details may look like data, so the header is sought down to the third such row.
    data = np.flatnonzero(2 * values.sum(axis=1) > values.shape[1])
    top = range(min([_TITLE_LINES, len(rows), *data[2:3]]) if len(data) else 1)
    if rows[0] == [str(place) for place in range(max(3, len(rows[0])))]:  # as pandas names columns
        return 0
    words = {
        row: len({cell for cell in rows[row] if re.search(r"[^\W\d]", cell)}) for row in top if not values[row].any()
    }
    # Below rows of data, a line with no numbers is a header only if it names every column.
    words = {
        row: count
        for row, count in words.items()
        if count and (row < min(data, default=1) or count == len(rows[0]) > 1)
    }
    return max(words, key=words.__getitem__, default=None)


def _decimal(lines: pl.DataFrame, candidate: InputFormat) -> str:
    rows = lines.filter(pl.col(LINE) >= candidate.first_line)
    cells = delimited.unquoted(delimited.split(rows[TEXT], candidate).explode())
    if mark := numbers.decimal_mark(cells, candidate.separator):
        return mark
    raise Failure(
        f"the comma in {numbers.in_doubt(cells)[0]!r} may be a decimal mark or stand between thousands. "
        "Save the file with decimal points, and nothing between thousands."
    )


def awaits_rows(data: bytes) -> bool:
    """Tells whether these few lines end in what looks like a header, and not like a sentence with a comma."""
    lines = data.decode(errors="replace").lstrip("\ufeff").strip().split("\n", 5)
    cells = re.split(f"[{SEPARATORS}]", lines[-1])
    named = (
        re.fullmatch(r' ?"?\S*|"?\S.{0,40}', cell.rstrip()) and not re.match(r'[ "]*\W?\d|\{|.*\d:\d\d', cell)
        for cell in cells
    )
    return len(lines) <= 5 and len(cells) > 1 + (" | " in lines[-1]) and all(named)
