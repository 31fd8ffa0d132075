"""Lines as fields, whatever the format."""

import re
from collections.abc import Collection, Mapping

import polars as pl

from monitor.core.records import TEXT, InputFormat
from monitor.formats import delimited, jsonlines
from monitor.formats.dialect import CONTAINER, TABLES, text_of
from monitor.formats.logs import headers


def fields_of(dialect: InputFormat, extract: Mapping[str, str]) -> list[str]:
    return list(dict.fromkeys([*dialect.names, *["container"] * (dialect.wrapper == "compose"), *extract]))


def read(
    lines: pl.DataFrame,
    dialect: InputFormat,
    extract: Mapping[str, str],
    fields: Collection[str],
    numeric: Collection[str] = (),
) -> pl.DataFrame:
    """Adds FAULT, and for each field its text; or for one that is `numeric` its text, its number or both."""
    own = [name for name in dialect.names if name in fields and name not in extract]
    if dialect.format in TABLES:
        rows = delimited.cells(lines, dialect, set(own))
    elif dialect.format in ("json", "journald"):
        rows = jsonlines.cells(lines, dialect, own, [name for name in own if name in numeric])
    else:
        rows = headers.cells(lines, dialect, own)
    if dialect.format == "journald" and (message := text_of("MESSAGE")) in rows:
        rows.replace_column(rows.get_column_index(message), jsonlines.journal_text(rows[message]))
    more = {text_of(name): _extracted(pattern) for name, pattern in extract.items() if name in fields}
    if dialect.wrapper == "compose":
        more.setdefault(text_of("container"), pl.col(CONTAINER))
    return rows.with_columns(**more) if more else rows


def _extracted(pattern: str) -> pl.Expr:
    """The first group, or with no group the whole match."""
    has_group = re.search(r"\((?!\?)|\(\?P?<", re.sub(r"\\.|\[(?:\\.|[^\]])+\]", "", pattern))
    return pl.col(TEXT).str.extract(pattern, 1 if has_group else 0)
