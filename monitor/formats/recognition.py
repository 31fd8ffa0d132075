"""Tells from an origin's first lines how it is written."""

import re

import msgspec
import polars as pl

from monitor.config.settings import Settings
from monitor.core.errors import Failure, Misuse
from monitor.core.masking import check_pattern
from monitor.core.records import LINE, TEXT, TIME, Chunk, InputFormat
from monitor.formats import cells, delimited, jsonlines, tables
from monitor.formats.dialect import FAULT, TABLES, text_of
from monitor.formats.lines import split
from monitor.formats.logs import headers, patterns, traces, wrappers
from monitor.formats.names import Names
from monitor.formats.rejects import Rejects
from monitor.formats.timestamps import finding, leading
from monitor.formats.timestamps.calendar import Context, zone_named

_ALIASES = {"tsv": "csv", "nginx": "access", "apache": "access", "jsonl": "json", "journald": "json"}
FORMATS = (*TABLES, "json", "logfmt", *patterns.PATTERNS, "text", *wrappers.WRAPPERS, *_ALIASES)


def check(settings: Settings) -> None:
    if settings.format not in ("auto", *FORMATS):
        raise Misuse(
            f"format is {settings.format!r}, which is unknown. Give auto or one of {', '.join(sorted(FORMATS))}."
        )
    zone_named(settings.timezone)
    finding.given(settings)
    for pattern in settings.ignore:
        check_pattern("ignore", pattern)
    for name, pattern in settings.extract.items():
        check_pattern(f"extract.{name}", pattern)


class Opening:
    """An origin's first lines, their dialect, and the text of each field in those that fit it."""

    def __init__(self, chunk: Chunk, settings: Settings) -> None:
        _check_saved_form(chunk.data)
        named = _ALIASES.get(settings.format, settings.format)
        lines = split(chunk, Rejects())
        wrapper = named if named in wrappers.WRAPPERS else wrappers.recognise(lines)
        if wrapper == "compose" and named != wrapper and _is_barred_table(lines):
            wrapper = None
        if wrapper:
            lines, _ = wrappers.unwrap(lines, wrapper, None, Rejects(), release=True)
        for pattern in settings.ignore:
            kept = lines.filter(~pl.col(TEXT).str.contains(pattern) | (pl.col(LINE) == pl.col(LINE).first()))
            lines = kept if len(kept) > 1 else lines
        dialect = _syntax(lines, "auto" if named == wrapper else named)
        dialect = msgspec.structs.replace(dialect, wrapper=wrapper)
        if dialect.format in TABLES:
            _, lines = next(delimited.sections(lines, dialect, ()))
        elif dialect.format == "text":
            lines = traces.without_traces(lines)
        fields = cells.fields_of(dialect, settings.extract)
        rows = cells.read(lines, dialect, settings.extract, fields).filter(pl.col(FAULT).is_null())
        self.height = len(rows)
        self.columns = {name: rows.get_column(text_of(name)) for name in fields}
        self.dated_outside = TIME in lines and lines[TIME].count() > 0
        self.is_log = _is_log(dialect, self.columns)
        context = Context(zone_named(settings.timezone), chunk.modified or chunk.arrived)
        if dialect.format == "text" and not Names(fields).find(settings.time.replace("auto", "time")):
            spelling, anchored = finding.in_lines(lines[TEXT], settings, context)
            time: tuple[str, ...] = ("time",) if spelling else ()
            lead = leading.usual(lines[TEXT], spelling) if spelling and anchored else None
            dialect = msgspec.structs.replace(
                dialect, names=time, time=time, time_format=spelling, anchored=anchored, leading_time=lead
            )
        elif settings.time != "none":
            time, spelling = finding.in_fields(self.columns, settings, context, is_log=self.is_log)
            dialect = msgspec.structs.replace(dialect, time=time, time_format=spelling)
        self.dialect = dialect


def _check_saved_form(data: bytes) -> None:
    start = data[:4096]
    if re.match(rb"\0?(?:[^\0]\0){8}", start):
        raise Failure("it looks like UTF-16. Set encoding to utf-16.")
    if start.startswith((b"PK\3\4", b"PAR1", b"LPKSHHRH", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9")):
        raise Failure("it is a spreadsheet, an archive or another binary file. Export or unpack it as text.")
    if re.match(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*\{\s*\n\s*"|\[\{"|\{\s*\n\s*")', start):
        raise Failure(
            "it is a JSON array or indented JSON. Give one object on each line, as `jq -c '.[]'` writes them."
        )


def _is_barred_table(lines: pl.DataFrame) -> bool:
    table = tables.recognise(lines, "auto", "|")
    return bool(table and table.format == "csv")


def _syntax(lines: pl.DataFrame, named: str) -> InputFormat:
    records = traces.without_traces(lines)
    if named == "json" or (named == "auto" and patterns.share(records, r'\s*\{\s*"') >= 0.5):
        return jsonlines.recognise(lines)
    if named in TABLES:
        if table := tables.recognise(lines, named):
            return table
        raise Failure(f"format is {named}, but no header with rows of as many cells below it was found.")
    guess = patterns.guess(records)
    if named == "auto" and guess == "text" and (table := tables.recognise(lines, named)):
        return table
    return headers.recognise(lines, guess if named == "auto" or (named, guess) == ("syslog", "rfc5424") else named)


def _is_log(dialect: InputFormat, columns: dict[str, pl.Series]) -> bool:
    """JSON, logfmt and CSV hold logs as well as measurements."""
    if dialect.format not in (*TABLES, "json", "logfmt"):
        return True
    names = Names(columns)

    def worded(role: str) -> bool:
        values = columns[name].drop_nulls() if (name := names.for_role(role)) else pl.Series(dtype=pl.String)
        return 4 * len(values) > len(next(iter(columns.values()), values)) and not finding.is_number(values)

    if names.for_role("status") and (worded("path") or worded("method") or names.find("request")):
        return True
    if dialect.format in TABLES:
        return worded("message") and (worded("level") or len(columns) <= 3)
    # Measurements, too, may come with the name of an event.
    has_message = worded("message") and names.for_role("message") != names.find("event")
    has_numbers = any(finding.is_number(column.drop_nulls()) for column in columns.values())
    return has_message or worded("level") or not has_numbers
