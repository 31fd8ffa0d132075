"""Tells whether some first lines are a table, and which of them is its header."""

import re
from collections import Counter
from collections.abc import Collection

import msgspec
import numpy as np
import polars as pl

from monitor import limits
from monitor.data import LINE, TEXT
from monitor.errors import Failure
from monitor.formats import delimited, numbers
from monitor.formats.dialect import Dialect
from monitor.formats.names import Names

SEPARATORS = "\t;|,"  # the comma is last because the others' cells may hold one
_TITLE_LINES = 50
_VALUE = re.compile(r"[-+−(]?[.,]?\d[\d.,'’\s:/TZ+-]*([eE][-+]?\d+)?[%)]?")  # a number or a time


def recognise(lines: pl.DataFrame, formats: Collection[str], separators: str = SEPARATORS) -> Dialect | None:
    """The table that these lines are, if they are one."""
    if lines.is_empty():
        return None
    candidates = [Dialect(format="csv", separator=mark) for mark in separators if "csv" in formats]
    if "whitespace" in formats:
        candidates.append(Dialect(format="whitespace"))
    for dialect in candidates:
        if found := _table(lines, dialect, range(2, limits.LINE_BYTES)):
            return found
    return _table(lines, candidates[0], range(1, 2))


def _table(lines: pl.DataFrame, dialect: Dialect, widths: range) -> Dialect | None:
    split = delimited.split(lines[TEXT], dialect)
    counts = split.list.len()
    width = Counter(counts.slice(len(counts) // 2).to_list()).most_common(1)[0][0]
    if width not in widths:
        return None
    fitting = lines.filter(counts == width).head(2 * _TITLE_LINES)
    rows = [delimited.cells_of(text, dialect) for text in fitting[TEXT]]
    values = np.array([[bool(_VALUE.fullmatch(cell)) for cell in [*row, *[""] * width][:width]] for row in rows])
    filled = np.flatnonzero(values.any(axis=1))
    measured = values[filled].mean(axis=0) >= 0.5 if len(filled) else np.zeros(width, bool)
    # A row of export details may look like data, so the header is sought down to the third such row.
    data = np.flatnonzero(2 * values[:, measured].sum(axis=1) > measured.sum())
    above = range(min([_TITLE_LINES, len(rows), *data[2:3]]) if len(data) else 1)
    headers = [row for row in above if not values[row, measured].any() or rows[row] == list(map(str, range(width)))]
    dense = 2 * measured.sum() >= np.count_nonzero([any(row[i : i + 1] != [""] for row in rows) for i in range(width)])
    if headers:
        header = max(headers, key=lambda row: len({cell for cell in rows[row] if re.search(r"[^\W\d]", cell)}))
        names, first_line = delimited.names_of(rows[header]), fitting[LINE][header] + 1
        known = any(Names(names).for_role(role) for role in ("time", "message"))
        worded = not any(re.search(r"\d:\d\d", name) for name in names)
        is_table = worded and (dense if dialect.format == "whitespace" or width == 1 else measured.any() or known)
    else:
        names, first_line = tuple(f"column_{i + 1}" for i in range(width)), 1
        is_table = measured.any() and 3 * measured.sum() >= 2 * width
    body = counts.filter(lines[LINE] >= first_line)
    if not is_table or (body == width).sum() < 0.6 * len(body):
        return None
    if width > limits.FIELDS:
        raise Failure(f"the table has {width:,} columns, and the limit is {limits.FIELDS:,}. Cut it down first.")
    dialect = msgspec.structs.replace(dialect, names=names, first_line=first_line)
    return msgspec.structs.replace(dialect, decimal=_decimal(split.filter(counts == width).explode(), dialect))


def _decimal(cells: pl.Series, dialect: Dialect) -> str:
    cells = delimited.unquoted(cells)
    if mark := numbers.decimal_mark(cells, dialect.separator):
        return mark
    raise Failure(
        f"the comma in {numbers.in_doubt(cells)[0]!r} may be a decimal mark or stand between thousands. "
        "Save the file with decimal points, and nothing between thousands."
    )


def awaits_rows(data: bytes) -> bool:
    """Whether these few lines end in what looks like a header, and not like a sentence with a comma."""
    lines = data.decode(errors="replace").lstrip("\ufeff").strip().split("\n", 5)
    cells = re.split(f"[{SEPARATORS}]", lines[-1])
    named = (
        re.fullmatch(r' ?"?\S*|"?\S.{0,40}', cell.rstrip()) and not re.match(r'[ "]*\W?\d|\{', cell) for cell in cells
    )
    return len(lines) <= 5 and len(cells) > 1 and all(named)
