"""Tables: cells with a separator or with white space between them, under a header."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence

import msgspec
import polars as pl

from monitor.core import limits
from monitor.core.frames import filled
from monitor.core.records import LINE, OURS, TEXT, InputFormat
from monitor.formats.dialect import FAULT, text_of
from monitor.formats.names import plain

_DATE_AND_TIME = r"([0-9]{4}-[0-9]{2}-[0-9]{2}) ([0-9]{2}:)"
_DECORATION = r"^[-=+|\s]{3,}$|^```"  # rulers and code fences
_GROUPS = "--[a-z]+--"  # the row that vmstat puts above its header


def cells_of(line: str, dialect: InputFormat) -> list[str]:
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


def names_of(cells: Sequence[str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for place, cell in enumerate(cells, 1):
        name = cell.lstrip(OURS) or f"unnamed: {place}"
        while name in names:
            name = f"{name}_{place}"
        names[name] = None
    return tuple(names)


def header(dialect: InputFormat) -> str:
    if dialect.format == "whitespace":
        return " ".join(dialect.names) + "\n"
    return dialect.separator.join('"' + name.replace('"', '""') + '"' for name in dialect.names) + "\n"


def sections(
    lines: pl.DataFrame, dialect: InputFormat, features: Sequence[str]
) -> Iterator[tuple[InputFormat, pl.DataFrame]]:
    """The rows under each header. A header may come again, also changed, as when files are joined."""
    lines = lines.filter(pl.col(LINE) >= dialect.first_line)
    wanted = {plain(name) for name in features or dialect.names}
    words = list({max(name.split("_"), key=len) for name in wanted})
    mark = r"\s" if dialect.format == "whitespace" else re.escape(dialect.separator)
    wordy = lines.filter(~pl.col(TEXT).str.contains(rf'(?:^|{mark})[ "]*-?[0-9][0-9.,]*[ "]*(?:{mark}|$)'))
    empty = _GROUPS if dialect.format == "whitespace" else rf'^[\s"{mark}]*$'
    dropped = wordy.filter(pl.col(TEXT).str.contains(f"{_DECORATION}|{empty}"))[LINE].to_list()
    changes = []
    current = dialect
    named = pl.col(TEXT).str.to_lowercase().str.extract_many(words, overlapping=True).list.len()
    for number, text in wordy.filter(2 * named > len(wanted)).select(LINE, TEXT).rows():
        names = names_of(cells_of(text, dialect))
        if 2 * len(wanted.intersection(map(plain, names))) > len(wanted) and len(names) <= limits.FIELDS:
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


def cells(lines: pl.DataFrame, dialect: InputFormat, fields: Collection[str]) -> pl.DataFrame:
    width = len(dialect.names)
    lists = split(lines[TEXT], dialect)
    counts = lists.list.len()
    fits = counts == width
    flat = lists.explode(empty_as_null=False)
    if lines[TEXT].str.contains('"', literal=True).any():
        flat = unquoted(flat)
    starts = (counts.cum_sum() - counts).set(~fits, None)
    columns = [flat[starts + i].alias(text_of(name)) for i, name in enumerate(dialect.names) if name in fields]
    faults, at = filled(FAULT, None, pl.String, len(lines)), (~fits).arg_true()
    if len(at):
        why = "it has " + counts[at].cast(pl.String) + f" cells, and the header has {width}"
        faults.scatter(at, why if width else "no header has named the features")
    return lines.hstack([*columns, faults])


def split(text: pl.Series, dialect: InputFormat) -> pl.Series:
    """A list of cells for each line. Polars' CSV reader would let a stray quote swallow the lines below it."""
    if dialect.format == "whitespace":
        return text.str.strip_prefix("# ").str.replace(_DATE_AND_TIME, "${1}T${2}").str.extract_all(r"\S+")
    if not text.str.contains('"', literal=True).any():
        return text.str.split(dialect.separator)
    mark = re.escape(dialect.separator)
    found = (text + dialect.separator).str.extract_all(f'(?: *"(?:[^"]|"")*" *|[^{mark}]*){mark}')
    return found.list.eval(pl.element().str.head(-1))


def unquoted(cells: pl.Series) -> pl.Series:
    cell = pl.first().str.strip_chars(" ")
    inner = cell.str.head(-1).str.slice(1).str.replace_all('""', '"', literal=True)
    quoted = cell.str.starts_with('"') & cell.str.ends_with('"') & (cell.str.len_bytes() > 1)
    return cells.to_frame().select(pl.when(quoted).then(inner).otherwise(pl.first())).to_series()
