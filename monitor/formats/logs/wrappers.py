"""Takes off what Docker, docker compose and Kubernetes put around a container's lines, and joins long lines again."""

from typing import NamedTuple

import polars as pl

from monitor.core import limits
from monitor.core.frames import filled, frame_of
from monitor.core.records import LINE, TEXT, TIME, InputFormat
from monitor.formats import jsonlines, timestamps
from monitor.formats.lines import CONTAINER, UNSEEN, Lines, Rejects, without_blanks
from monitor.formats.state import ParserState
from monitor.formats.timestamps.calendar import Context
from monitor.formats.timestamps.time_formats import ISO

ISO_TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[^ \]]+"
DOCKER = r'\{"log": ?".*"stream": ?"'
CRI = rf"{ISO_TIME} std(?:out|err) [FP](?::[^ ]*)?(?: |$)"
COMPOSE = rf"([A-Za-z][\w.-]*) +\|(?: ({ISO_TIME}))?(?: |$)"

_DOCKER_PIECE = 16_000  # Docker cuts a line at 16 KiB. A shorter one with no newline is the last that a program wrote.
_DOCKER_FIELDS = InputFormat(format="docker", paths={name: (name,) for name in ("log", "stream", "time")})
_CRI_PARTS = pl.col(TEXT).str.splitn(" ", 4), pl.col(TEXT).str.contains(f"^{CRI}").alias("fits")
_STREAM, _PARTIAL = "§stream", "§partial"


class _Parts(NamedTuple):
    inner: pl.Series  # null where the line does not fit
    stamps: pl.Series
    writer: pl.Series  # named _STREAM or CONTAINER
    partial: pl.Series  # the inner line goes on in a later one


def docker(
    lines: pl.DataFrame, state: ParserState, rejects: Rejects, context: Context, *, release: bool
) -> pl.DataFrame:
    """Unwraps the lines of Docker's json-file driver."""
    log, stream, time = jsonlines.cells(Lines(lines[TEXT]), _DOCKER_FIELDS, _DOCKER_FIELDS.paths, ()).texts.values()
    partial = ~log.str.ends_with("\n") & (log.str.len_bytes() >= _DOCKER_PIECE)
    parts = _Parts(log.str.strip_suffix("\n").str.replace_all(UNSEEN, ""), time, stream.alias(_STREAM), partial)
    return _unwrapped(lines, parts, state, rejects, release=release)


def cri(lines: pl.DataFrame, state: ParserState, rejects: Rejects, context: Context, *, release: bool) -> pl.DataFrame:
    """Unwraps the lines that Kubernetes' container runtimes write."""
    words, fits = lines.select_seq(_CRI_PARTS).get_columns()
    stamps, stream, tags, inner = words.struct.unnest().get_columns()
    inner = inner.fill_null("") if inner.has_nulls() else inner
    parts = _Parts(inner if fits.all() else inner.set(~fits, None), stamps, stream.alias(_STREAM), tags >= "P")
    return _unwrapped(lines, parts, state, rejects, release=release)


def compose(
    lines: pl.DataFrame, state: ParserState, rejects: Rejects, context: Context, *, release: bool
) -> pl.DataFrame:
    """Unwraps lines that begin with the name of a service and a bar, as those of `docker compose logs` do."""
    header, container, stamps = lines[TEXT].str.extract_groups(f"^({COMPOSE})").struct.unnest()
    whole = filled("", False, pl.Boolean, len(lines))
    parts = _Parts(lines[TEXT].str.strip_prefix(header), stamps, container.alias(CONTAINER), whole)
    return _unwrapped(lines, parts, state, rejects, release=release)


def may_have_pieces(data: bytes) -> bool:
    """Tells cheaply whether a container's runtime could have cut one of these lines."""
    return len(data) >= _DOCKER_PIECE or b"stdout P" in data or b"stderr P" in data


def _unwrapped(
    lines: pl.DataFrame, parts: _Parts, state: ParserState, rejects: Rejects, *, release: bool
) -> pl.DataFrame:
    """Returns the inner lines with their TIME. The pieces of those whose end is yet to come wait in the state."""
    time = pl.Series(TIME, timestamps.parse(parts.stamps, ISO, Context(None, None)), nan_to_null=True)
    found = frame_of([lines[LINE], parts.inner.alias(TEXT), time, parts.writer, parts.partial.alias(_PARTIAL)])
    if parts.inner.has_nulls():
        bad = parts.inner.is_null()
        detail = f"it is no {state.input_format.wrapper} line: " + lines[TEXT].filter(bad)
        found = rejects.without(found, bad, "malformed", pl.lit(detail))
    if state.partial_lines is not None:
        found, state.partial_lines = pl.concat([state.partial_lines, found]), None
    if found[_PARTIAL].any():
        found = _joined(found)
        if not release and found[_PARTIAL].any():
            found, state.partial_lines = found.filter(~pl.col(_PARTIAL)), found.filter(_PARTIAL)
        found = rejects.without_long(found)
    columns = [found[LINE], found[TEXT].str.strip_chars_end("\r"), found[TIME]]
    return without_blanks(frame_of([*columns, found[CONTAINER]] if CONTAINER in found else columns))


def _joined(found: pl.DataFrame) -> pl.DataFrame:
    """Joins the pieces of stdout and of stderr, which may come mixed. Lines come out in the order that they end in."""
    whole = ~pl.col(_PARTIAL)
    return (
        found.with_row_index()
        .group_by(_STREAM, (whole.cum_sum() - whole).over(_STREAM).alias("number"))
        .agg(pl.col(LINE, TIME).first(), pl.col(TEXT).str.join(), pl.col(_PARTIAL, "index").last())
        .sort("index")
        .with_columns(pl.col(TEXT).str.head(limits.LINE_BYTES + 1))
        .select(found.columns)
    )
