"""Cuts a table's rows into cells, at a separator or at white space, and follows its header as that changes."""

import csv
import math
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.records import LINE, OURS, TEXT, InputFormat, count
from monitor.formats.lines import Cells, guarded
from monitor.formats.names import plain
from monitor.formats.rows import IN_QUOTES

W3C_HEADER = "#Fields: "
_DATE_AND_TIME = r"([0-9]{4}-[0-9]{2}-[0-9]{2}) ([0-9]{2}:)"
_DECORATION = r"^[-=+|\s]{3,}$|^```"  # rulers and code fences
_GROUPS = "--[a-z]+--"  # the row that vmstat puts above its header


def cells_of(line: str, table: InputFormat) -> list[str]:
    """Returns one line's cells, for the few lines that may be a header."""
    line = line.removeprefix("# ")
    if table.format == "w3c":
        return line.removeprefix(W3C_HEADER).split()
    if table.format == "whitespace":
        return re.sub(_DATE_AND_TIME, r"\1T\2", line).split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=table.separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


def names_of(cells: Sequence[str]) -> tuple[str, ...]:
    """Makes a header's cells into names that are all different and not empty."""
    names: dict[str, None] = {}
    for place, cell in enumerate(cells, 1):
        name = cell.lstrip(OURS).replace("\n", " ") or f"unnamed: {place}"
        while name in names:
            name = f"{name}_{place}"
        names[name] = None
    return tuple(names)


def header(table: InputFormat) -> str:
    """Writes the table's header again."""
    if table.format != "csv":
        return W3C_HEADER * (table.format == "w3c") + " ".join(table.names) + "\n"
    return table.separator.join('"' + name.replace('"', '""') + '"' for name in table.names) + "\n"


def sections(
    lines: pl.DataFrame, table: InputFormat, features: Sequence[str]
) -> Iterator[tuple[tuple[str, ...], pl.DataFrame]]:
    """Yields the names in each header, and the rows under it. A header may come again, as when files are joined."""
    lines = lines.filter(pl.col(LINE) >= table.first_line)
    dropped, headers = _w3c_headers(lines, table) if table.format == "w3c" else _headers(lines, table, features)
    if dropped := [*dropped, *headers]:
        lines = lines.filter(~pl.col(LINE).is_in(dropped))
    current = table.names
    for number, names in headers.items():
        if names != current and len(names) <= limits.FIELDS:
            above = lines[LINE].search_sorted(number)
            yield current, lines.head(above)
            current, lines = names, lines.slice(above)
    yield current, lines


def _headers(
    lines: pl.DataFrame, table: InputFormat, features: Sequence[str]
) -> tuple[list[int], dict[int, tuple[str, ...]]]:
    """Finds the lines that are only decoration, and those that name most of the features."""
    wanted = {plain(name) for name in features or table.names}
    words = list({max(name.split("_"), key=len) for name in wanted})
    mark = r"\s" if table.format == "whitespace" else re.escape(table.separator)
    wordy = lines.filter(~pl.col(TEXT).str.contains(rf'(?:^|{mark})[ "]*-?[0-9][0-9.,]*[ "]*(?:{mark}|$)'))
    empty = _GROUPS if table.format == "whitespace" else rf'^[\s"{mark}]*$'
    named = pl.col(TEXT).str.to_lowercase().str.extract_many(words, overlapping=True).list.len()
    headers = {}
    for number, text in wordy.filter(2 * named > len(wanted)).select(LINE, TEXT).rows():
        names = names_of(cells_of(text, table))
        if 2 * len(wanted.intersection(map(plain, names))) > len(wanted):
            headers[number] = names
    return wordy.filter(pl.col(TEXT).str.contains(f"{_DECORATION}|{empty}"))[LINE].to_list(), headers


def _w3c_headers(lines: pl.DataFrame, table: InputFormat) -> tuple[list[int], dict[int, tuple[str, ...]]]:
    notes = dict(lines.filter(pl.col(TEXT).str.starts_with("#")).select(LINE, TEXT).rows())
    return list(notes), {at: names_of(cells_of(text, table)) for at, text in notes.items() if W3C_HEADER in text}


def cells(text: pl.Series, table: InputFormat, fields: Collection[str]) -> Cells:
    """Cuts rows into cells. A row with too many or too few does not fit."""
    width = len(table.names)
    lists = split(text, table)
    counts = lists.list.len()
    fits = counts == width
    flat = lists.explode(empty_as_null=False)
    if text.str.contains('"', literal=True).any():
        flat = unquoted(flat)
    starts = (counts.cum_sum() - counts).set(~fits, None)
    found = Cells({name: flat[starts + i] for i, name in enumerate(table.names) if name in fields})
    if not fits.all():
        why = "it has " + counts.cast(pl.String) + f" cells, and the header has {width}"
        found.fits, found.fault = fits, why if width else "no header has named the features"
    return found


def clean_cells(data: bytes, height: int, table: InputFormat, numeric: Collection[str]) -> Cells | None:
    """Reads CSV straight from its bytes, and gives what `cells` would. It returns None unless each row is sound."""
    # Polars refuses a row with too many cells, so with the right total none has too few.
    if table.format != "csv" or not numeric or count(data, table.separator) != height * (len(table.names) - 1):
        return None
    if table.decimal == "," and b"." in data:
        return None
    if (quoted := b'"' in data) and _quotes_every_cell(data, height, table):
        data, quoted = data.translate(None, b'"'), False
    try:
        rows = pl.scan_csv(
            safe := guarded(data),
            skip_lines=len(safe) - len(data),
            has_header=False,
            schema={str(i): pl.Float64 if name in numeric else pl.String for i, name in enumerate(table.names)},
            infer_schema_length=0,
            separator=table.separator,
            quote_char=None,
            decimal_comma=table.decimal == ",",
        ).collect(engine="streaming")
    except pl.exceptions.PolarsError:
        return None
    texts = dict(zip(table.names, rows.get_columns(), strict=True))
    values = {name: texts.pop(name) for name in numeric}
    if len(rows) != height or not all(math.isfinite(column.sum()) for column in values.values()):
        return None
    # A row with no number at all may be a blank or a header.
    gaps = (column.is_null() for column in values.values())
    if all(column.has_nulls() for column in values.values()) and pl.select(pl.all_horizontal(gaps).any()).item():
        return None
    texts = {name: column.fill_null("") if column.has_nulls() else column for name, column in texts.items()}
    if quoted:
        texts = {name: unquoted(column) for name, column in texts.items()}
        if any(column.str.contains('"', literal=True).any() for column in texts.values()):
            return None
    return Cells(texts, values)


def _quotes_every_cell(data: bytes, height: int, table: InputFormat) -> bool:
    """Tells whether each cell has one quote at each end and none inside, so that they can all be dropped."""
    if data[0] != ord('"') or count(data, '"') != 2 * height * len(table.names):
        return False
    raw = np.frombuffer(data.replace(b"\r\n", b"\n") if b"\r" in data else data, np.uint8)
    quotes, ends = raw == ord('"'), (raw == ord(table.separator)) | (raw == ord("\n"))
    lone = bool(ends[1]) or bool((ends[:-2] & ends[2:]).any())  # a cell that is a single quote
    return not (lone or (ends[1:] > quotes[:-1]).any() or (ends[:-1] > quotes[1:]).any())


def split(text: pl.Series, table: InputFormat) -> pl.Series:
    """Returns a list of cells for each line. Polars' CSV reader would let a stray quote swallow the lines below it."""
    if table.format == "w3c":
        return text.str.extract_all(r'"[^"]*"|[^\t ]+' if table.separator == " " else r"[^\t]+")
    if table.format == "whitespace":
        return text.str.strip_prefix("# ").str.replace(_DATE_AND_TIME, "${1}T${2}").str.extract_all(r"\S+")
    if not text.str.contains('"', literal=True).any():
        return text.str.split(table.separator)
    mark = re.escape(table.separator)
    found = (text + table.separator).str.extract_all(f'(?: *"{IN_QUOTES}" *|[^{mark}]*){mark}')
    return found.list.eval(pl.element().str.head(-1))


def unquoted(cells: pl.Series) -> pl.Series:
    """Takes the quotes off the cells that have them."""
    cell = pl.first().str.strip_chars(" ")
    inner = cell.str.head(-1).str.slice(1).str.replace_all('""', '"', literal=True)
    quoted = cell.str.starts_with('"') & cell.str.ends_with('"') & (cell.str.len_bytes() > 1)
    return cells.to_frame().select(pl.when(quoted).then(inner).otherwise(pl.first())).to_series()
