"""The quick way through a table's chunk that has nothing in it but sound rows.

It gives what cells.py would, or else None, so that how the input was cut makes no difference.
"""

import math
from collections.abc import Collection

import polars as pl

from monitor.core.frames import frame_of
from monitor.core.records import Chunk, InputFormat, count
from monitor.formats import delimited, jsonlines
from monitor.formats.dialect import number_of, text_of
from monitor.formats.lines import guarded, may_have_long_line, numbered

_TIDIED = (b"\0", b"\x1b", b"\xef")  # lines.split takes these out; the last begins a byte-order mark


def read(chunk: Chunk, dialect: InputFormat, fields: Collection[str], numeric: Collection[str]) -> pl.DataFrame | None:
    data = chunk.data
    if not data or not numeric or dialect.wrapper or chunk.first_line < dialect.first_line:
        return None
    if dialect.format not in ("csv", "json") or may_have_long_line(data) or any(byte in data for byte in _TIDIED):
        return None
    if dialect.format == "csv":
        columns = _csv(chunk, dialect, numeric)
    else:
        columns = jsonlines.read(data, jsonlines.columns_for(dialect, fields, numeric))
    if not columns or len(columns[0]) != chunk.lines:
        return None
    return frame_of([numbered(chunk, chunk.lines), *columns])


def _csv(chunk: Chunk, dialect: InputFormat, numeric: Collection[str]) -> list[pl.Series] | None:
    data = chunk.data
    # Polars refuses a row with too many cells, so with the right total none has too few.
    if count(data, dialect.separator) != chunk.lines * (len(dialect.names) - 1):
        return None
    if dialect.decimal == "," and b"." in data:
        return None
    schema = dict(
        (number_of(name), pl.Float64) if name in numeric else (text_of(name), pl.String) for name in dialect.names
    )
    try:
        rows = pl.scan_csv(
            safe := guarded(data),
            skip_lines=len(safe) - len(data),
            has_header=False,
            schema=schema,
            infer_schema_length=0,
            separator=dialect.separator,
            quote_char=None,
            decimal_comma=dialect.decimal == ",",
        ).collect(engine="streaming")
    except pl.exceptions.PolarsError:
        return None
    values = [rows.get_column(number_of(name)) for name in numeric]
    texts = [rows.get_column(text_of(name)) for name in dialect.names if name not in numeric]
    if not all(math.isfinite(column.sum()) for column in values):
        return None
    # A row with no number at all may be a blank or a header.
    if (
        all(column.has_nulls() for column in values)
        and pl.select(pl.all_horizontal(map(pl.Series.is_null, values)).any()).item()
    ):
        return None
    texts = [column.fill_null("") if column.has_nulls() else column for column in texts]
    if b'"' in data:
        texts = [delimited.unquoted(column) for column in texts]
        if any(column.str.contains('"', literal=True).any() for column in texts):
            return None
    return [*values, *texts]
