"""What Docker, docker compose and Kubernetes put around a container's lines."""

from typing import NamedTuple

import polars as pl

from monitor.core import limits
from monitor.core.frames import filled, frame_of
from monitor.core.records import LINE, TEXT, TIME, InputFormat
from monitor.formats import jsonlines, timestamps
from monitor.formats.dialect import CONTAINER, text_of
from monitor.formats.lines import UNSEEN, without_blanks
from monitor.formats.logs import patterns
from monitor.formats.logs.levels import WORDS
from monitor.formats.rejects import Rejects
from monitor.formats.timestamps.calendar import Context
from monitor.formats.timestamps.spellings import ISO

WRAPPERS = {
    "docker": r'\{"log": ?".*"stream": ?"',
    "cri": rf"{patterns.ISO_TIME} std(?:out|err) [FP](?: |$)",
    "compose": rf"([A-Za-z][\w.-]*) +\|(?: ({patterns.ISO_TIME}))?(?: |$)",
}
_DOCKER = InputFormat(format="json", paths={name: (name,) for name in ("log", "stream", "time")})
_STREAM, _PARTIAL = "§stream", "§partial"


def recognise(lines: pl.DataFrame) -> str | None:
    if patterns.share(lines, rf"(?i:{WORDS}) +\|") > 0.5:
        return None
    return next((name for name, pattern in WRAPPERS.items() if patterns.share(lines, pattern) > 0.5), None)


def unwrap(
    lines: pl.DataFrame, wrapper: str, pieces: pl.DataFrame | None, rejects: Rejects, *, release: bool
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """The inner lines with their TIME, and the pieces of those whose end is yet to come."""
    inner, stamps, writer, partial = _PARTS[wrapper](lines)
    time = pl.Series(TIME, timestamps.parse(stamps, ISO, Context(None, None)), nan_to_null=True)
    writer = writer.alias(CONTAINER if wrapper == "compose" else _STREAM)
    found = frame_of([lines[LINE], inner.alias(TEXT), time, writer, partial.alias(_PARTIAL)])
    if inner.has_nulls():
        bad = inner.is_null()
        detail = f"it is no {wrapper} line: " + lines[TEXT].filter(bad)
        found = rejects.without(found, bad, "malformed", pl.lit(detail))
    if pieces is not None:
        found, pieces = pl.concat([pieces, found]), None
    if found[_PARTIAL].any():
        found = _joined(found)
        if not release and found[_PARTIAL].any():
            found, pieces = found.filter(~pl.col(_PARTIAL)), found.filter(_PARTIAL)
        found = rejects.without_long(found)
    columns = [found[LINE], found[TEXT].str.strip_chars_end("\r"), found[TIME]]
    return without_blanks(frame_of([*columns, found[CONTAINER]] if CONTAINER in found else columns)), pieces


class _Parts(NamedTuple):
    inner: pl.Series  # null where the line does not fit
    stamps: pl.Series
    writer: pl.Series  # the stream, or the container
    partial: pl.Series  # the inner line goes on in a later one


def _of_docker(lines: pl.DataFrame) -> _Parts:
    found = jsonlines.cells(lines, _DOCKER, _DOCKER.paths, ())
    log, stream, time = (found[text_of(name)] for name in _DOCKER.paths)
    # Docker cuts a line at 16 KiB. A shorter one with no newline is the last that a program wrote.
    partial = ~log.str.ends_with("\n") & (log.str.len_bytes() >= 16_000)
    return _Parts(log.str.strip_suffix("\n").str.replace_all(UNSEEN, ""), time, stream, partial)


def _of_cri(lines: pl.DataFrame) -> _Parts:
    header = lines[TEXT].str.extract(f"^{WRAPPERS['cri']}", 0)
    words = header.str.strip_suffix(" ")
    stamps, stream = words.str.head(-len(" stdout F")), words.str.slice(-len("stdout F"), len("stdout"))
    return _Parts(lines[TEXT].str.strip_prefix(header), stamps, stream, words.str.ends_with("P"))


def _of_compose(lines: pl.DataFrame) -> _Parts:
    header, container, stamps = lines[TEXT].str.extract_groups(f"^({WRAPPERS['compose']})").struct.unnest()
    return _Parts(lines[TEXT].str.strip_prefix(header), stamps, container, filled("", False, pl.Boolean, len(lines)))


_PARTS = {"docker": _of_docker, "cri": _of_cri, "compose": _of_compose}


def _joined(found: pl.DataFrame) -> pl.DataFrame:
    """The pieces of stdout and of stderr may come mixed. Whole lines come out in the order that they end in."""
    whole = ~pl.col(_PARTIAL)
    return (
        found.with_row_index()
        .group_by(_STREAM, (whole.cum_sum() - whole).over(_STREAM).alias("number"))
        .agg(pl.col(LINE, TIME).first(), pl.col(TEXT).str.join(), pl.col(_PARTIAL, "index").last())
        .sort("index")
        .with_columns(pl.col(TEXT).str.head(limits.LINE_BYTES + 1))
        .select(found.columns)
    )
