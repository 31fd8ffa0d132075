"""Joins the lines of one record: a stack trace, or a message of several lines, belongs to the line above it.

Regular expressions tell what each line looks like: a frame, an exception, something indented. Whether a line continues
a record depends only on it and on that record's lines. So holding back the last record is enough to make the result
the same wherever a chunk ends.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.arrays import Flags
from monitor.core.frames import filled, frame_of, kept
from monitor.core.records import BODY, LEVEL, LEVELS, TEXT
from monitor.formats.lines import HEADED, SHOWN, Rejects
from monitor.formats.logs.levels import WORDS
from monitor.formats.logs.shapes import shapes

LOOK = "§look"  # UInt16: a bit for each of _LOOKS that the line's body has
_TRACEBACK = "Traceback (most recent call last):"

_NAME = "[0-9A-Za-z_$.]"
# Part of a trace even where each line has a header of its own.
_FRAME = (
    rf"^(?:[ \t]+(?:at (?:{_NAME}|<).*[0-9)\]]$|\.\.\. [0-9]+ |Suppressed: )"
    r"|[ \t]*(?:Caused by: |During handling of|The above exception was)|goroutine [0-9]+ \[)"
)
_PYTHON_FRAME = r'^[ \t]*File ".*", line [0-9]'
_INDENTED = r"^[ \t]"
_NO_TRACE = rf"^ \* |^[ \t]+(?:{WORDS.upper()}) "  # a bullet, or a record that someone indented
# Part of a trace where it has no header: of JSON, Python, PHP, Go and Java, in that order.
_BARE = (
    r"^(?:[\]})][,;]?$|Traceback \(most|Stack trace:|#[0-9]+ |created by |\[signal "
    rf"|(?:{_NAME}|[/*()\[\]-])+\((?:0x|\{{|\.\.\.|\)$)|(?:[a-z][a-z0-9_]*\.){{2}}{_NAME}*(?:Exception|Error))"
)
_EXCEPTION = rf"^{_NAME}*(?:Error|Exception|Exit|Interrupt|Timeout|NotFound|DoesNotExist|Iteration)(?:[:\[]|$)"
_RAISED = rf"^(?:{_NAME}+\.[A-Za-z]|[A-Z]+[a-z]){_NAME}*(?:: |$)"
_CODE, _CARETS = "^  ", "^ +[~^]+$"
_FUNCTION = r"^[0-9A-Za-z_./-]+\.(?:\(\*?[^ ]+\)\.)?[A-Za-z_][0-9A-Za-z_.\[\]-]*$"  # as zap prints Go's frames
# A program's last words are a record of their own, whatever stands above them.
_CRASH = rf"^(?:\[?(?i-u:{WORDS})[\]: ]|Segmentation|Killed|Aborted|Out of memory|terminate called|Exception in thread)"
_MESSAGE_LINES = 50  # so many lines without a time may follow a warning or an error as part of its message
_TELLING = (_FRAME, _PYTHON_FRAME, _INDENTED, _BARE, _EXCEPTION, _RAISED, _FUNCTION)
_LOOKS = (*_TELLING, _NO_TRACE, _CODE, _CARETS)  # these three are indented too
_BODY = pl.col(BODY)
_BITS = pl.sum_horizontal(_BODY.str.contains(look) * 2**bit for bit, look in enumerate(_LOOKS))
_OPENING = 2 ** len(_LOOKS)  # one more bit: the line ends in _TRACEBACK
_OPENS = _BODY.str.ends_with(_TRACEBACK)
_LOOK = (_BITS + _OPENS * _OPENING).cast(pl.UInt16).alias(LOOK)
MAY_TELL = (_BODY.str.contains("|".join(_TELLING)) | _OPENS).alias(LOOK)


def looks(bodies: pl.Series, may_tell: pl.Series) -> pl.Series:
    """Returns LOOK for each BODY. Few are like any part of a trace, and MAY_TELL finds those in one pass."""
    found = filled(LOOK, 0, pl.UInt16, len(bodies))
    if may_tell.any():
        found.scatter(may_tell.arg_true(), bodies.filter(may_tell).to_frame().select(_LOOK).to_series())
    return found


def continues(lines: pl.DataFrame, apart: Flags, *, dated: bool) -> Flags:
    """Tells which lines continue the record above. Those that are `apart` never do, as another program wrote them."""
    goes_on = _in_traces(lines, dated=dated) & ~apart
    if dated and LEVEL in lines and not (headed := lines[HEADED].to_numpy()).all():
        free = np.flatnonzero(~headed & ~goes_on)
        stops = headed | apart
        stops[free] |= lines[BODY][free].str.contains(_CRASH).fill_null(True).to_numpy()
        above = np.maximum.accumulate(np.arange(len(lines)) * stops)[free]
        grave = (lines[LEVEL][above].to_physical() >= LEVELS.index("warning")).fill_null(False).to_numpy()
        goes_on[free] = ~stops[free] & headed[above] & grave & (free - above <= _MESSAGE_LINES)
    return goes_on


def _in_traces(lines: pl.DataFrame, *, dated: bool) -> Flags:
    """In a dated log, a line without a time is the likelier to be part of a trace."""
    bits = lines[LOOK].to_numpy()
    if not bits.any():
        return np.zeros(len(lines), np.bool_)

    def like(pattern: str) -> np.ndarray:
        return np.asarray(bits & 2 ** _LOOKS.index(pattern) > 0)

    def below(line: np.ndarray) -> np.ndarray:
        return np.append(False, line[:-1])

    bare, python_frame, exception = ~lines[HEADED].to_numpy(), like(_PYTHON_FRAME), like(_EXCEPTION)
    indented = bare & like(_INDENTED) & ~like(_NO_TRACE)
    goes_on: np.ndarray = (
        like(_FRAME) | python_frame | indented | (bare & (like(_BARE) | ((exception | like(_FUNCTION)) & dated)))
    )
    # Python follows a frame with a line of code, and the last one with the exception.
    code = (like(_CODE) & below(python_frame)) | like(_CARETS)
    goes_on |= code | (like(_RAISED) & below(python_frame | code)) | (exception & below(indented))
    if (opening := bits >= _OPENING).any():
        goes_on |= _under_one_prefix(lines, pl.Series(opening)).to_numpy()
    return goes_on


def without_traces(lines: pl.DataFrame) -> pl.DataFrame:
    """Of lines whose format is not known yet, returns those that begin a record."""
    bodies = shapes(lines[TEXT]).alias(BODY)
    bare = lines.with_columns(looks(bodies, *bodies.to_frame().select(MAY_TELL)), pl.lit(False).alias(HEADED))
    records = lines.filter(~_in_traces(bare, dated=True))
    return records if len(records) else lines


def are_all_indented(text: pl.Series) -> bool:
    """Tells whether a log indents every line, so that this is no sign of a trace."""
    text = shapes(text)
    return bool(text.str.contains(_INDENTED).all() and not text.str.contains(f"{_FRAME}|{_PYTHON_FRAME}").any())


def _under_one_prefix(lines: pl.DataFrame, opening: pl.Series) -> pl.Series:
    """Some Python loggers repeat a record's header on each line of its trace."""
    text, opens, prefix, rest = pl.col(TEXT), pl.col("opens"), pl.col("prefix"), pl.col("rest")
    indented = rest.str.starts_with("  ")
    between = rest.str.contains(f"^(?:$| During handling| The above exception| {_TRACEBACK[:9]})")
    fits = opens | (text.str.starts_with(prefix) & (indented | between | indented.shift(1)))
    same_header = text.shift(1).str.starts_with(prefix.str.extract(r"^\[?[^\[]*", 0))
    return (
        lines.select(text.str.strip_chars_end(), opens=text.str.ends_with(" " + _TRACEBACK) & opening)
        .with_columns(prefix=pl.when(opens).then(text.str.strip_suffix(" " + _TRACEBACK)).forward_fill())
        .with_columns(rest=text.str.strip_prefix(prefix))
        .with_columns(fits=fits.fill_null(False))
        .select(pl.when(opens).then(same_header).otherwise(pl.col("fits").cum_min().over(opens.cum_sum())))
        .to_series()
        .fill_null(False)
    )


def join(
    lines: pl.DataFrame, goes_on: Flags, rejects: Rejects, gathered: Collection[str], *, release: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Returns a row for each record, SHOWN with all its lines; and the lines of the last one, unless it is released.

    A record has the columns of its first line, except that each `gathered` one has its first value in any line.
    """
    starts = ~goes_on
    starts[:1] = True
    if not starts.all():
        first = np.maximum.accumulate(np.arange(len(starts)) * starts)
        sizes = lines[TEXT].str.len_bytes().to_numpy()
        before = np.cumsum(sizes) - sizes
        over = (np.arange(len(starts)) - first >= limits.RECORD_LINES) | (before - before[first] > limits.LINE_BYTES)
        detail = f"the record above already has {limits.RECORD_LINES:,} lines or {limits.LINE_BYTES:,} bytes"
        lines, starts = rejects.without(lines, pl.Series(over), "too_long", pl.lit(detail)), starts[~over]
    end = len(lines) if release or lines.is_empty() else int(np.flatnonzero(starts)[-1])
    lines, held, starts = lines.head(end), lines.slice(end), starts[:end]
    if starts.all():
        return lines, held
    shown = lines[SHOWN if SHOWN in lines else TEXT].alias(SHOWN)
    records, record = kept(lines, starts), np.cumsum(starts) - 1
    at = pl.Series(np.flatnonzero(~starts | np.append(~starts[1:], False)).astype(np.uint32))
    long = frame_of([pl.Series("record", record[at]).set_sorted(), shown[at]]).group_by("record")
    rows, texts = long.agg(pl.col(SHOWN).str.join("\n")).get_columns()
    if gathered:
        firsts = (pl.col(name).drop_nulls().first() for name in gathered)
        records = records.with_columns(
            lines.group_by(pl.Series("§", record), maintain_order=True).agg(firsts).drop("§")
        )
    return records.with_columns(shown.filter(pl.Series(starts)).scatter(rows, texts)), held
