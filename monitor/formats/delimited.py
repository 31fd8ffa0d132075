"""Tables: cells with a separator or with white space between them, under a header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import msgspec
import numpy as np
import polars as pl

from monitor import limits
from monitor.data import LINE, OURS, TEXT, Chunk
from monitor.errors import Failure
from monitor.formats import numbers
from monitor.formats.dialect import FAULT, Dialect, number_of, text_of
from monitor.formats.names import Names, plain

SEPARATORS = "\t;|,"  # the comma is last because the others' cells may hold one
_TITLE_LINES = 50
_VALUE = re.compile(r"[-+−(]?[.,]?\d[\d.,'’\s:/TZ+-]*([eE][-+]?\d+)?[%)]?")  # a number or a time
_DATE_AND_TIME = r"([0-9]{4}-[0-9]{2}-[0-9]{2}) ([0-9]{2}:)"
# Rulers, code fences, and the row that vmstat puts above its header.
_DECORATION = r"^[-=+|\s]{3,}$|^```|--[a-z]+--"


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
    split = _split(lines[TEXT], dialect)
    counts = split.list.len()
    width = Counter(counts.slice(len(counts) // 2).to_list()).most_common(1)[0][0]
    if width not in widths:
        return None
    fitting = lines.filter(counts == width).head(2 * _TITLE_LINES)
    rows = [_cells(text, dialect) for text in fitting[TEXT]]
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
        names, first_line = _names(rows[header]), fitting[LINE][header] + 1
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
    cells = _unquoted(cells)
    if mark := numbers.decimal_mark(cells, dialect.separator):
        return mark
    raise Failure(
        f"the comma in {numbers.in_doubt(cells)[0]!r} may be a decimal mark or stand between thousands. "
        "Save the file with decimal points, and nothing between thousands."
    )


def _cells(line: str, dialect: Dialect) -> list[str]:
    """One line's cells, for the few lines that may be a header."""
    line = line.removeprefix("# ")
    if dialect.format == "whitespace":
        return re.sub(_DATE_AND_TIME, r"\1T\2", line).split()
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=dialect.separator, skipinitialspace=True), [])
        ]
    except csv.Error:
        return []


def _names(cells: Sequence[str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for place, cell in enumerate(cells, 1):
        name = cell.lstrip(OURS) or f"unnamed: {place}"
        while name in names:
            name = f"{name}_{place}"
        names[name] = None
    return tuple(names)


def awaits_rows(data: bytes) -> bool:
    """Whether these few lines end in what looks like a header, and not like a sentence with a comma."""
    lines = data.decode(errors="replace").lstrip("\ufeff").strip().split("\n", 5)
    cells = re.split(f"[{SEPARATORS}]", lines[-1])
    named = (
        re.fullmatch(r' ?"?\S*|"?\S.{0,40}', cell.rstrip()) and not re.match(r'[ "]*\W?\d|\{', cell) for cell in cells
    )
    return len(lines) <= 5 and len(cells) > 1 and all(named)


def header(dialect: Dialect) -> str:
    if dialect.format == "whitespace":
        return " ".join(dialect.names) + "\n"
    return dialect.separator.join('"' + name.replace('"', '""') + '"' for name in dialect.names) + "\n"


def sections(lines: pl.DataFrame, dialect: Dialect, features: Sequence[str]) -> Iterator[tuple[Dialect, pl.DataFrame]]:
    """The rows under each header. A header may come again, also changed, as when files are joined."""
    lines = lines.filter(pl.col(LINE) >= dialect.first_line)
    wanted = {plain(name) for name in features or dialect.names}
    words = [max(name.split("_"), key=len) for name in wanted]
    mark = r"\s" if dialect.format == "whitespace" else re.escape(dialect.separator)
    wordy = lines.filter(~pl.col(TEXT).str.contains(rf'(?:^|{mark})[ "]*-?[0-9][0-9.,]*[ "]*(?:{mark}|$)'))
    dropped = wordy.filter(pl.col(TEXT).str.contains(rf'{_DECORATION}|^[\s"{mark}]*$'))[LINE].to_list()
    changes = []
    current = dialect
    for number, text in wordy.filter(pl.col(TEXT).str.to_lowercase().str.contains_any(words)).select(LINE, TEXT).rows():
        names = _names(_cells(text, dialect))
        if 2 * len(wanted.intersection(map(plain, names))) >= len(wanted) and len(names) <= limits.FIELDS:
            dropped.append(number)
            if names != current.names:
                current = msgspec.structs.replace(current, names=names)
                changes.append((number, current))
    if dropped:
        lines = lines.filter(~pl.col(LINE).is_in(dropped))
    for number, changed in changes:
        above = lines[LINE].search_sorted(number)
        yield dialect, lines.head(above)
        dialect, lines = changed, lines.slice(above)
    yield dialect, lines


def cells(lines: pl.DataFrame, dialect: Dialect, fields: Collection[str]) -> pl.DataFrame:
    width = len(dialect.names)
    split = _split(lines[TEXT], dialect)
    counts = split.list.len()
    fits = counts == width
    flat = split.filter(fits).explode(empty_as_null=False)
    if lines[TEXT].str.contains('"', literal=True).any():
        flat = _unquoted(flat)
    starts = pl.select(pl.when(fits).then((fits.cum_sum().cast(pl.Int64) - 1) * width)).to_series()
    columns = [flat.gather(starts + i).alias(text_of(name)) for i, name in enumerate(dialect.names) if name in fields]
    why = pl.format(f"it has {{}} cells, and the header has {width}", pl.lit(counts))
    fault = pl.when(~fits).then(why if width else pl.lit("no header has named the features"))
    return lines.hstack(columns).with_columns(fault.alias(FAULT))


def _split(text: pl.Series, dialect: Dialect) -> pl.Series:
    """A list of cells for each line. Polars' CSV reader would let a stray quote swallow the lines below it."""
    if dialect.format == "whitespace":
        return text.str.strip_prefix("# ").str.replace(_DATE_AND_TIME, "${1}T${2}").str.extract_all(r"\S+")
    if not text.str.contains('"', literal=True).any():
        return text.str.split(dialect.separator)
    mark = re.escape(dialect.separator)
    found = (text + dialect.separator).str.extract_all(f'(?: *"(?:[^"]|"")*" *|[^{mark}]*){mark}')
    return found.list.eval(pl.element().str.head(-1))


def _unquoted(cells: pl.Series) -> pl.Series:
    cell = pl.first().str.strip_chars(" ")
    inner = cell.str.head(-1).str.slice(1).str.replace_all('""', '"', literal=True)
    quoted = cell.str.starts_with('"') & cell.str.ends_with('"') & (cell.str.len_bytes() > 1)
    return cells.to_frame().select(pl.when(quoted).then(inner).otherwise(pl.first())).to_series()


def read_clean(chunk: Chunk, dialect: Dialect, numeric: Collection[str]) -> pl.DataFrame | None:
    """The quick way, for a chunk with nothing in it but plain rows. None for any other."""
    data, width = chunk.data, len(dialect.names)
    odd = (b'"', b"\0", b"\x1b", b"." if dialect.decimal == "," else b"\xef")  # the last begins a BOM
    if not numeric or chunk.first_line < dialect.first_line or any(byte in data for byte in odd):
        return None
    raw = np.frombuffer(data, np.uint8)
    height = np.count_nonzero(raw == ord("\n"))
    step = limits.LINE_BYTES // 2
    too_long = any(data.find(b"\n", start, start + step) < 0 for start in range(0, len(data), step))
    # Polars refuses a row with too many cells, so with the right total none has too few.
    if not height or too_long or np.count_nonzero(raw == ord(dialect.separator)) != height * (width - 1):
        return None
    schema = {
        number_of(name) if name in numeric else text_of(name): pl.Float64 if name in numeric else pl.String
        for name in dialect.names
    }
    try:
        rows = pl.read_csv(
            b"\n" + data,  # see lines.split
            skip_lines=1,
            has_header=False,
            schema=schema,
            separator=dialect.separator,
            quote_char=None,
            decimal_comma=dialect.decimal == ",",
        )
    except pl.exceptions.PolarsError:
        return None
    values = rows[[number_of(name) for name in numeric]]
    has_gaps = all(values.null_count().row(0)) and values.select(pl.all_horizontal(pl.all().is_null()).any()).item()
    if rows.height != height or has_gaps or not np.isfinite(values.sum().row(0)).all():
        return None
    return rows.insert_column(0, pl.int_range(chunk.first_line, chunk.first_line + height, eager=True).alias(LINE))
