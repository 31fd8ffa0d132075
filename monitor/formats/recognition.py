"""Tells how lines are written, by trying the entries of the registry on them.

An origin's first lines decide its own format. A log may also have inner formats: that of the JSON or the requests in
its messages, or that of the lines which another program, or a later version, writes into it.
"""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.config.settings import Settings
from monitor.core.errors import Failure, Misuse
from monitor.core.frames import frame_of
from monitor.core.masking import check_pattern
from monitor.core.records import LINE, TEXT, TIME, Chunk, InputFormat
from monitor.formats import delimited, tables, timestamps
from monitor.formats.format import ALIASES, FORMATS, WRAPPERS, Format, Wrapper
from monitor.formats.lines import CONTAINER, Lines, Rejects, begins, share, split
from monitor.formats.logs import levels, requests, traces
from monitor.formats.names import Names
from monitor.formats.rows import whole_rows
from monitor.formats.state import ParserState
from monitor.formats.timestamps import finding
from monitor.formats.timestamps.calendar import Context, zone_named

_INNER = 8  # formats that one log may have beside its own
_TRIES = 3  # lines that look like a format are tried in it, in one batch
_SAMPLE = r"[a-zA-Z_:][\w:]*(?:\{[^\n]*\})? (?:[-+0-9.eE]+|NaN|[-+]Inf)(?: [0-9.]+)?$"  # of Prometheus


def check(settings: Settings) -> None:
    """Raises Misuse if one of the settings that formats/ reads is wrong."""
    if settings.format not in ("auto", *(known := sorted({*FORMATS, *WRAPPERS, *ALIASES}))):
        raise Misuse(f"format is {settings.format!r}, which is unknown. Give auto or one of {', '.join(known)}.")
    zone_named(settings.timezone)
    finding.given(settings)
    for pattern in settings.ignore:
        check_pattern("ignore", pattern)
    for name, pattern in settings.extract.items():
        check_pattern(f"extract.{name}", pattern)


def extracted(text: pl.Series, pattern: str) -> pl.Series:
    """Returns the field that an `extract` pattern makes: its first group, or with no group the whole match."""
    has_group = re.search(r"\((?!\?)|\(\?P?<", re.sub(r"\\.|\[(?:\\.|[^\]])+\]", "", pattern))
    return text.str.extract(pattern, 1 if has_group else 0)


class Opening:
    """An origin's first lines, their format, and the text of each field in those that fit it."""

    def __init__(self, chunk: Chunk, settings: Settings) -> None:
        named = ALIASES.get(settings.format, settings.format)
        lines, _ = split(chunk, Rejects())
        _check_saved_form(chunk.data, lines[TEXT], named)
        context = Context(zone_named(settings.timezone), chunk.modified or chunk.arrived)
        if wrapper := named if named in WRAPPERS else _wrapper(lines):
            state = ParserState(input_format=InputFormat(format="text", wrapper=wrapper))
            lines = WRAPPERS[wrapper].unwrap(lines, state, Rejects(), context, release=True)
        for pattern in settings.ignore:
            kept = lines.filter(~pl.col(TEXT).str.contains(pattern) | (pl.col(LINE) == pl.col(LINE).first()))
            lines = kept if len(kept) > 1 else lines
        found = replace(_own_format(lines, "auto" if named == wrapper else named, wrapper), wrapper=wrapper)
        if FORMATS[found.format].kind == "table":
            _, lines = next(delimited.sections(whole_rows(lines, found)[0], found, ()))
        elif found.format == "text":
            lines = traces.without_traces(lines)
        more = {name: extracted(lines[TEXT], pattern) for name, pattern in settings.extract.items()}
        if CONTAINER in lines:
            more.setdefault("container", lines[CONTAINER])
        self.text = lines[TEXT]
        self.columns, self.height = _columns(self.text, found, more)
        self.dated_outside = TIME in lines and lines[TIME].count() > 0
        self.is_log = _is_log(found, self.columns)
        self.input_format = _completed(found, self.text, self.columns, settings, context, is_log=self.is_log)


def inner_format(
    outer: InputFormat, bodies: pl.Series, headed: pl.Series, context: Context, *, at_once: bool
) -> tuple[int, InputFormat] | None:
    """Finds the first of these messages that is in a format which the log does not have yet, and adds that format.

    The format is described from that one message, or `at_once` from all that look alike.
    """
    known, found = {each.format for each in outer.inner}, []
    for name, entry in FORMATS.items() if len(outer.inner) < _INNER else ():
        if not entry.looks or entry.kind == "table" or entry.gathers:
            continue
        if name != "text" and (name in known or (name == outer.format and not entry.in_messages)):
            continue
        # A header begins a line. And a line that does not fit the log's own format is no message in that format.
        open_to = ~headed if not entry.in_messages else headed if name == outer.format else None
        for rows in _trials(entry, bodies, open_to, at_once=at_once):
            inner = _described(name, bodies[rows].str.strip_chars_end(), context)
            if inner and inner not in outer.inner:
                found.append((0 if at_once else rows[0], inner))
                break
    if not found:
        return None
    row, inner = min(found, key=lambda each: each[0])
    # A header comes off first, then the fields, and a request is innermost.
    order = sorted([*outer.inner, inner], key=lambda each: _depth(each.format))
    return row, replace(outer, inner=tuple(order))


def _trials(entry: Format, bodies: pl.Series, open_to: pl.Series | None, *, at_once: bool) -> Iterator[pl.Series]:
    """Yields the rows of each set of messages that a format is to be tried on."""
    if open_to is not None and not open_to.any():
        return
    surely = entry.in_messages if entry.kind == "fields" else entry.looks
    if at_once and entry.in_messages not in ("", surely) and share(bodies, entry.in_messages) > 0.3:
        yield begins(bodies, entry.in_messages).arg_true()
    alike = begins(bodies, surely)
    if entry.unlike and alike.any():
        alike &= ~begins(bodies, entry.unlike)
    if len(rows := (alike if open_to is None else alike & open_to).arg_true()):
        yield from [rows] if at_once else (rows[place : place + 1] for place in range(min(len(rows), _TRIES)))


def _depth(name: str) -> tuple[bool, bool, int]:
    entry = FORMATS[name]
    return bool(entry.in_messages), entry.kind != "fields", list(FORMATS).index(name)


def _described(name: str, text: pl.Series, context: Context) -> InputFormat | None:
    lines = frame_of([text.alias(TEXT), pl.Series(LINE, np.arange(len(text)))])
    try:
        if not (found := FORMATS[name].syntax.describe(lines, name, named=False)):
            return None
    except Failure:  # a message with too many fields stays a message
        return None
    found = _completed(found, text, _columns(text, found, {})[0], Settings(), context, is_log=True)
    return found if found.names else None


def _columns(text: pl.Series, found: InputFormat, more: Mapping[str, pl.Series]) -> tuple[dict[str, pl.Series], int]:
    """Returns the text of each field in the lines that fit, and how many those are."""
    cells = FORMATS[found.format].syntax.cells(Lines(text), found, found.names, ())
    columns = {name: cells.texts[name] for name in found.names} | dict(more)
    if cells.fits is None or cells.fits.all():
        return columns, len(text)
    return {name: column.filter(cells.fits) for name, column in columns.items()}, int(cells.fits.sum())


def _completed(
    found: InputFormat,
    text: pl.Series,
    columns: dict[str, pl.Series],
    settings: Settings,
    context: Context,
    *,
    is_log: bool,
) -> InputFormat:
    """Adds what only the values can tell: where the time is, how it is written, and the level or the upstream."""
    kind, names = FORMATS[found.format].kind, Names(columns)
    by_values = {"level": levels.are_levels} if is_log and kind != "log" else {}
    by_values |= {"upstream": requests.are_upstreams} if is_log and names.for_role("status") else {}
    for role, tells in by_values.items():
        free = (name for name in columns if not names.for_role(role) and name not in names.all_for("client"))
        if name := next((name for name in free if tells(columns[name])), None):
            found = replace(found, roles=found.roles | {role: name})
    if found.format == "text" and not names.find(settings.time.replace("auto", "time")):
        time_format, anchored = finding.in_lines(text, settings, context)
        time: tuple[str, ...] = ("time",) if time_format else ()
        leading = timestamps.leading_time(text, time_format) if time_format and anchored else None
        return replace(found, names=time, time=time, time_format=time_format, anchored=anchored, leading_time=leading)
    if settings.time == "none" or found.format == "requests":
        return found
    if kind == "log" and "time" in columns:  # only one line of a record may have it
        columns = columns | {"time": columns["time"].drop_nulls()}
    time, time_format = finding.in_fields(columns, settings, context, is_log=is_log)
    return replace(found, time=time, time_format=time_format)


def _check_saved_form(data: bytes, text: pl.Series, named: str) -> None:
    start = data[:4096]
    if re.match(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*\{\s*\n\s*"|\[\{"|\{\s*\n\s*")', start):
        raise Failure(
            "it is a JSON array or indented JSON. Give one object on each line, as `jq -c '.[]'` writes them."
        )
    marked = named == "auto" and share(text, r'# (?:HELP|TYPE) \w|[\w:]+\{\w+="') > 0
    if marked and share(text, f"# (?:HELP|TYPE|UNIT|EOF)|{_SAMPLE}") > 0.8:
        raise Failure(
            "it holds Prometheus metrics as text, which is one scrape and has no history. Let Prometheus scrape "
            "them, and give its address as the input: anomaly-monitor run http://HOST:9090. To read it as a log all "
            "the same, set format to text."
        )


def _looks_like(entry: Format | Wrapper, text: pl.Series) -> bool:
    if share(text if entry.least else text.head(1), entry.looks) <= entry.least:
        return False
    return not entry.unlike or share(text, entry.unlike) <= 0.5


def _wrapper(lines: pl.DataFrame) -> str | None:
    name = next((name for name, entry in WRAPPERS.items() if _looks_like(entry, lines[TEXT])), None)
    table = name == "compose" and tables.describe(lines, "csv", named=False, separators="|")
    return None if table and table.format == "csv" else name


def guess(text: pl.Series) -> str:
    """Returns the name of the first format that most of these lines look like. Tables are not tried."""
    before_tables = list(FORMATS)[: list(FORMATS).index("csv")]
    return next((name for name in before_tables if _looks_like(FORMATS[name], text)), "text")


def _own_format(lines: pl.DataFrame, named: str, wrapper: str | None) -> InputFormat:
    name = "logfmt" if wrapper == "sysstat" else guess(traces.without_traces(lines)[TEXT])
    if named == "auto" and name == "text":
        table = tables.describe(lines, "csv", named=False)
        # A container that has printed one bare number is no table, and neither are requests with no header.
        lone = table and wrapper and len(table.names) == 1
        if table and not lone and not (table.first_line == 1 and share(lines[TEXT], requests.POSSIBLY) > 0.5):
            return table
    # Syslog comes in two forms, and a program's lines may come through it or through the journal.
    if not (named == "auto" or (named, name) == ("syslog", "rfc5424") or _comes_inside(named, name)):
        name = named
    if found := FORMATS[name].syntax.describe(lines, name, named=name == named):
        return found
    if name == named:
        raise Failure(f"format is {named}, but no header with rows of as many cells below it was found.")
    return InputFormat(format="text")


def _comes_inside(named: str, guessed: str) -> bool:
    is_requests = FORMATS[named].kind == "log" and bool(FORMATS[named].in_messages)
    return named == "requests" or (is_requests and guessed in ("syslog", "rfc5424", "json"))


def _is_log(found: InputFormat, columns: dict[str, pl.Series]) -> bool:
    """JSON, logfmt and CSV hold logs as well as measurements."""
    kind, names = FORMATS[found.format].kind, Names(columns)
    if kind == "log" or found.format == "w3c" or found.wrapper == "sysstat":
        return found.wrapper != "sysstat"

    def worded(role: str) -> bool:
        values = columns[name].drop_nulls() if (name := names.for_role(role)) else pl.Series(dtype=pl.String)
        return 4 * len(values) > len(next(iter(columns.values()), values)) and not finding.is_number(values)

    if names.for_role("status") and (worded("path") or worded("method") or names.find("request")):
        return True
    if kind == "table":
        return worded("message") and (worded("level") or len(columns) <= 3)
    # Measurements, too, may come with the name of an event.
    has_message = worded("message") and names.for_role("message") != names.find("event")
    has_numbers = any(finding.is_number(column.drop_nulls()) for column in columns.values())
    return has_message or worded("level") or not has_numbers
