"""A stack trace belongs to the record above it.

Whether a line goes on a record depends only on it and on that record's lines, so holding back the last
record is enough to make the result the same wherever a chunk ends.
"""

import numpy as np
import polars as pl

from monitor import limits
from monitor.data import TEXT
from monitor.formats.dialect import BODY, HEADED
from monitor.formats.levels import WORDS
from monitor.formats.lines import Refusals

TRACE = "§trace"  # String: the lines of a record below its first, or null
_TRACEBACK = "Traceback (most recent call last):"

# Part of a trace even where each line has a header of its own, as in syslog.
_FRAME = (
    r'^(?:(?:\s|#011)+(?:at [\w$.<]+.*(?:\)|\d|\])$|\.\.\. \d+ |Suppressed: )|\s*File ".*", line \d|\s*Caused by: '
    r"|\s*(?:During handling of|The above exception was) |goroutine \d+ \[)"
)
# Indented, but neither a bullet nor a record that someone indented.
_INDENTED = r"^(?:\s|#011)"
_NO_TRACE = rf"^ \* |^\s+(?:{WORDS.upper()}) "
_BARE = (
    r"^(?:[\]})][,;]?$|Traceback \(most|Stack trace:|#\d+ |created by |\[signal |[\w./*()\[\]-]+\((?:0x|\{|\.\.\.|\)$)"
    r"|(?:[a-z]\w*\.){2,}[\w$]*(?:Exception|Error))"
)
_EXCEPTION = r"^\s?[\w.$]*(?:Error|Exception|Exit|Interrupt|Warning|Timeout|NotFound|DoesNotExist|Iteration)(?:[:\[]|$)"


def continues(lines: pl.DataFrame, writer: str | None, *, dated: bool) -> pl.Series:
    """Which lines go on the record above. In a dated log, a line without a time is the likelier to."""
    body, bare = pl.col(BODY), ~pl.col(HEADED)
    frame = body.str.contains(_FRAME).fill_null(False)
    indented = body.str.contains(_INDENTED) & ~body.str.contains(_NO_TRACE)
    exception = body.str.contains(_EXCEPTION)
    inside = frame | (bare & (indented | body.str.contains(_BARE) | (exception & dated)))
    # Python follows a frame with a line of code, and the last one with the exception.
    code = body.str.starts_with("  ") & frame.shift(1)
    marks = body.str.contains(r"^\s+[~^]+$")
    deep = frame | code | marks | (bare & indented)
    goes_on = inside | code | marks | (exception & deep.shift(1))
    if writer:
        goes_on &= pl.col(writer).eq_missing(pl.col(writer).shift(1)) | pl.col(writer).is_null()
    found = lines.select(goes_on.fill_null(False)).to_series()
    if lines[TEXT].str.ends_with(_TRACEBACK).any():
        found |= _under_one_prefix(lines)
    return found


def _under_one_prefix(lines: pl.DataFrame) -> pl.Series:
    """Some Python loggers repeat a record's header on each line of its trace."""
    text, opens, prefix, rest = pl.col(TEXT), pl.col("opens"), pl.col("prefix"), pl.col("rest")
    indented = rest.str.starts_with("  ")
    between = rest.str.contains(f"^(?:$| During handling| The above exception| {_TRACEBACK[:9]})")
    fits = opens | (text.str.starts_with(prefix) & (indented | between | indented.shift(1)))
    same_header = text.shift(1).str.starts_with(prefix.str.extract(r"^\[?[^\[]*", 0))
    return (
        lines.select(text.str.strip_chars_end(), opens=text.str.ends_with(" " + _TRACEBACK))
        .with_columns(prefix=pl.when(opens).then(text.str.strip_suffix(" " + _TRACEBACK)).forward_fill())
        .with_columns(rest=text.str.strip_prefix(prefix))
        .with_columns(fits=fits.fill_null(False))
        .select(pl.when(opens).then(same_header).otherwise(pl.col("fits").cum_min().over(opens.cum_sum())))
        .to_series()
        .fill_null(False)
    )


def join(
    lines: pl.DataFrame, goes_on: pl.Series, refusals: Refusals, *, release: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """One row for each record, with its TRACE; and the lines of the last one, unless it is to be released."""
    starts = ~goes_on.to_numpy()
    # With no record above it, a line is one itself.
    starts[: np.argmax(starts) if starts.any() else len(starts)] = True
    if not starts.all():
        first = np.maximum.accumulate(np.arange(len(starts)) * starts)
        sizes = lines[TEXT].str.len_bytes().to_numpy()
        before = np.cumsum(sizes) - sizes
        over = (np.arange(len(starts)) - first >= limits.RECORD_LINES) | (before - before[first] > limits.LINE_BYTES)
        detail = f"the record above already has {limits.RECORD_LINES:,} lines or {limits.LINE_BYTES:,} bytes"
        lines, starts = refusals.without(lines, pl.Series(over), "too_long", pl.lit(detail)), starts[~over]
    end = len(lines) if release or lines.is_empty() else int(np.flatnonzero(starts)[-1])
    lines, held, starts = lines.head(end), lines.slice(end), starts[:end]
    if starts.all():
        return lines, held
    below = lines.select(TEXT, record=pl.Series(np.cumsum(starts) - 1)).filter(~starts)
    traces = below.group_by("record", maintain_order=True).agg(pl.col(TEXT).str.join("\n"))
    records = lines.filter(starts)
    return records.with_columns(
        records[TEXT].clear(len(records)).scatter(traces["record"], traces[TEXT]).alias(TRACE)
    ), held
