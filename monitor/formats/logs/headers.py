"""Parts a log's lines into their fields and their body: by a pattern, as logfmt, or as any text with a time in it."""

import functools
import re
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from monitor.core.frames import filled, frame_of, present
from monitor.core.records import BODY, TEXT, InputFormat
from monitor.formats.dialect import FAULT, HEADED, WRITTEN, text_of
from monitor.formats.logs import access, traces
from monitor.formats.logs.pairs import PAIR, Words
from monitor.formats.logs.patterns import METHOD_AND_PATH, PATTERNS, VIRTUAL_HOST, share
from monitor.formats.timestamps import leading
from monitor.formats.timestamps.spellings import within_line

_AFTER = pl.first().str.strip_prefix(pl.col("header").fill_null(""))
_GROUP = re.compile(r"\(\?P<(\w+)>")


def recognise(lines: pl.DataFrame, format: str) -> InputFormat:
    if format == "text":
        return InputFormat(format=format, has_traces=not traces.are_all_indented(lines[TEXT]))
    if format == "logfmt":
        return InputFormat(format=format, names=Words(lines[TEXT]).keys())
    pattern = PATTERNS[format]
    names = _GROUP.findall(pattern.headers[0] + pattern.details)
    if format != "access":
        return InputFormat(format=format, names=tuple(names))
    if share(lines, pattern.headers[0]) <= 0.5:
        names.remove("host")
    *_, faults = _of_access(lines[TEXT], InputFormat(format=format, names=tuple(names)), [])
    added, places = access.recognise(lines[TEXT].filter(faults.is_null()))
    return InputFormat(format=format, names=tuple(dict.fromkeys([*names, *added])), places=places)


def cells(lines: pl.DataFrame, dialect: InputFormat, fields: Collection[str]) -> pl.DataFrame:
    """Adds the fields and FAULT; and HEADED and BODY, where a line is a header and a message."""
    if dialect.format == "text":
        return lines.hstack(_of_text(lines[TEXT], dialect))
    if dialect.format == "logfmt":
        return lines.hstack(_of_logfmt(lines[TEXT], fields))
    return lines.hstack((_of_access if dialect.format == "access" else _by_pattern)(lines[TEXT], dialect, fields))


def _of_logfmt(text: pl.Series, fields: Collection[str]) -> list[pl.Series]:
    words = Words(text)
    faults = _faults(text.str.contains(rf"^{PAIR}(?:[ \t]|$)"), "it does not begin with key=value")
    return [*_named({name: words.value(name) for name in fields}), faults]


def _of_text(text: pl.Series, dialect: InputFormat) -> list[pl.Series]:
    """The only field is the time, wherever it stands."""
    no_faults = filled(FAULT, None, pl.String, len(text))
    if not (dialect.time_format and dialect.time == dialect.names == ("time",)):  # it has none, or `extract` makes it
        return [no_faults, text.alias(BODY), filled(HEADED, False, pl.Boolean, len(text))]
    if not dialect.leading_time:
        stamps, body = _searched(text, dialect.time_format, dialect.anchored)
        return [no_faults, body.alias(BODY), present(stamps).alias(HEADED), stamps]
    written, body = leading.cut(text, dialect.leading_time)
    headed, stamps = ~np.isnan(written), filled(text_of("time"), None, pl.String, len(text))
    if len(others := np.flatnonzero(~headed)):
        found, rest = _searched(text[others], dialect.time_format, dialect.anchored)
        stamps, body, headed[others] = stamps.scatter(others, found), body.scatter(others, rest), present(found)
    return [no_faults, body.alias(BODY), pl.Series(HEADED, headed), stamps, pl.Series(WRITTEN, written)]


def _searched(text: pl.Series, spelling: str, anchored: bool) -> tuple[pl.Series, pl.Series]:
    """The first stamp of each line, and the line without it."""
    pattern = within_line(spelling, anchored=anchored) + " ?"
    stamps = text.str.extract(pattern, 0)
    body = _after(text, stamps) if anchored else text.str.replace(pattern, "")
    return (stamps.str.strip_prefix("[") if (stamps >= "[").any() else stamps).alias(text_of("time")), body


def _by_pattern(text: pl.Series, dialect: InputFormat, fields: Collection[str]) -> list[pl.Series]:
    pattern = PATTERNS[dialect.format]
    found = _groups(text, [f"(?P<all>{header})" for header in pattern.headers], (*fields, "time", "all"))
    body, headed = _after(text, found.pop("all")), present(found["time"])
    if pattern.details:
        found |= _groups(body, [pattern.details], (*fields, "status"))
        body = body.set(found["status"].is_not_null(), None)
    faults = _faults(headed, f"it is no {dialect.format} line" if pattern.strict else None)
    return [*_named(found), faults, body.alias(BODY), headed.alias(HEADED)]


def _of_access(text: pl.Series, dialect: InputFormat, fields: Collection[str]) -> list[pl.Series]:
    unwanted = "" if dialect.names[0] == "host" else VIRTUAL_HOST  # a later one is a host=... at the line's end
    found = _groups(text, [header.removeprefix(unwanted) for header in PATTERNS["access"].headers], (*fields, "time"))
    if added := [name for name in fields if name not in found]:
        found |= access.values(text, added, dialect.places)
    return [*_named(found), _faults(present(found["time"]), "it is no access line")]


def _named(found: dict[str, pl.Series]) -> list[pl.Series]:
    return [column.alias(text_of(name)) for name, column in found.items()]


def _faults(headed: pl.Series, fault: str | None) -> pl.Series:
    none = filled(FAULT, None, pl.String, len(headed))
    return none if not fault or headed.all() else none.zip_with(headed, filled(FAULT, fault, pl.String, len(headed)))


def _after(text: pl.Series, header: pl.Series) -> pl.Series:
    return frame_of([text, header.alias("header")]).select(_AFTER).to_series()


def _groups(text: pl.Series, headers: Sequence[str], names: tuple[str, ...]) -> dict[str, pl.Series]:
    """Those of the named groups that the headers have, from the first header that fits each text."""
    groups = text.str.extract_groups(_capturing(headers[0], names)).struct.unnest()
    found = {column.name: column for column in groups.get_columns()}
    if headers[1:] and found["time"].has_nulls():
        missed = found["time"].is_null().arg_true()
        again = _groups(text[missed], headers[1:], names)
        found |= {name: found[name].scatter(missed, column) for name, column in again.items() if column.count()}
    return found


@functools.cache
def _capturing(header: str, names: tuple[str, ...]) -> str:
    """Each group costs time, and one that is optional and unused can make the search many times slower."""
    if "method" not in names and "path" not in names:
        header = header.replace(METHOD_AND_PATH, "")
    return "^" + _GROUP.sub(lambda group: group[0] if group[1] in names else "(?:", header)
