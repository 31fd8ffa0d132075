"""Cuts a chunk into numbered lines, and holds what all the parsers share: their result and the account of rejects."""

import codecs
import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.arrays import Floats, Indices
from monitor.core.frames import frame_of, kept, placed
from monitor.core.records import LINE, NONE_REJECTED, TEXT, Chunk, InputFormat, Rejected
from monitor.formats.spans import Utf8, cut, joined, split_at, utf8

# The working columns, which never leave this package.
FAULT = "§fault"  # String: why the line does not fit its format, or null
SHOWN = "§shown"  # String: the line as people are shown it, where that is not as it was written
HEADED = "§headed"  # Boolean: the line has a header of its own, so it is no bare part of a stack trace
CONTAINER = "§container"  # String: the name that docker compose puts in front of a line

UNSEEN = r"\x1b\[[0-?]*[ -/]*[@-~]|\x00"  # a terminal's colours, and the holes that a crash leaves in a file
_ODD_SPACES = {"\ufeff": "", "\xa0": " ", "\u202f": " "}  # with what each is read as
_FIRST_BYTES = 2 << 20
_DETAIL_CHARACTERS = 2_000  # a detail is masked later and only then shortened, so this is far more than is shown
_SIZES = pl.first().str.len_bytes()  # building an expression costs as much as running it on a thousand rows


class Lines(NamedTuple):
    """Some lines as a column and, where that costs nothing, as the bytes that they came in."""

    text: pl.Series
    data: tuple[Utf8, ...] = ()  # the same lines, each with its newline, in one part or more
    ends: Indices | None = None  # where those newlines stand, or would

    def joined(self, padding: int = 0) -> tuple[Utf8, Indices]:
        """Returns the lines as one run of bytes, with a newline before each and after the last, and where those stand.

        A null counts as empty.
        """
        text = self.text.fill_null("") if self.text.has_nulls() else self.text
        parts = self.data or (joined(text), b"\n")
        ends = ends_of(sizes_of(text)) if self.ends is None else self.ends
        return Utf8(b"".join((b"\n", *parts, bytes(padding)))), np.concatenate(([0], ends + 1))

    def below(self, text: pl.Series) -> "Lines":
        """Returns that column, which is a few other lines and then these, with its bytes."""
        above = [Utf8(f"{line}\n".encode()) for line in text.head(len(text) - len(self.text)).to_list()]
        if not above or self.ends is None:
            return Lines(text) if above else self
        ends = np.cumsum([len(line) for line in above])
        return Lines(text, (*above, *self.data), np.concatenate((ends - 1, self.ends + ends[-1])))

    def only(self, kept: pl.Series) -> "Lines":
        """Returns the lines with null in place of those that are not kept."""
        return self if kept.all() else Lines(self.text.set(~kept, None))


class NewFields(NamedTuple):
    """The first line that has fields which the input format lacks, and the input format with them added."""

    row: int
    input_format: InputFormat


@dataclasses.dataclass
class Cells:
    """What a syntax makes of some lines. Each column has a row for each line."""

    texts: dict[str, pl.Series]  # the fields that were asked for, as they are written
    numbers: dict[str, pl.Series] = dataclasses.field(default_factory=dict)  # those that could be parsed at once
    fits: pl.Series | None = None  # whether each line fits the format; None if all do
    fault: str | pl.Series = ""  # why the others do not
    body: pl.Series | None = None  # the message, where that is what follows a header and not a field
    headed: pl.Series | None = None  # whether each line has a header; None if those that fit have one
    leading_times: Floats | None = None  # before their year and zone are settled; NaN where `texts` has the time
    new_fields: NewFields | None = None


class Rejects:
    """Collects what is rejected while one chunk is read."""

    def __init__(self, source: str = "") -> None:
        self._source = source
        self._frames: list[Rejected] = []

    def without(self, rows: pl.DataFrame, bad: pl.Series, reason: str, detail: pl.Expr) -> pl.DataFrame:
        """Rejects the bad rows, and returns the others."""
        if not bad.any():
            return rows
        bad = bad.fill_null(False) if bad.has_nulls() else bad
        detail = detail.str.head(_DETAIL_CHARACTERS)
        self._frames.append(
            kept(rows, bad).select(source=pl.lit(self._source), line=LINE, reason=pl.lit(reason), detail=detail)
        )
        return kept(rows, ~bad)

    def without_long(self, lines: pl.DataFrame) -> pl.DataFrame:
        """Rejects the lines that are past the limit, and returns the others."""
        long = lines[TEXT].str.len_bytes() > limits.LINE_BYTES
        return self.without(lines, long, "too_long", pl.lit(f"the line has more than {limits.LINE_BYTES:,} bytes"))

    def take(self) -> Rejected:
        """Returns what has been rejected since the last call."""
        frames, self._frames = self._frames, []
        return pl.concat(frames).sort("line") if frames else NONE_REJECTED


def split(chunk: Chunk, rejects: Rejects) -> tuple[pl.DataFrame, Lines]:
    """Returns LINE and TEXT of the lines that are not blank, without colours, NULs and no-break spaces.

    It also returns TEXT as Lines, which have their bytes unless one was changed or dropped.
    """
    data = utf8(chunk.data, _ODD_SPACES)
    text, ends = split_at(data, b"\n")
    lines = whole = frame_of([numbered(chunk, len(text)), text.alias(TEXT)])
    if ord("\r") in data:
        lines = lines.with_columns(pl.col(TEXT).str.strip_suffix("\r"))
    if _may_have_long_line(chunk.data):
        lines = rejects.without_long(lines)
    if _has_unseen(data):
        lines = lines.with_columns(pl.col(TEXT).str.replace_all(UNSEEN, ""))
    lines = without_blanks(lines)
    return lines, Lines(text, (data,), ends) if lines is whole and len(text) else Lines(lines[TEXT])


def needs_no_tidying(data: bytes) -> bool:
    """Tells whether `split` would leave each of these lines as it is, so that a parser may take the bytes."""
    odd = _has_unseen(data) or _may_have_long_line(data)
    return not odd and (data.isascii() or not any(each.encode() in data for each in _ODD_SPACES))


def _has_unseen(data: bytes) -> bool:
    return b"\0" in data or b"\x1b" in data


def sizes_of(text: pl.Series) -> np.ndarray:
    """Returns the number of bytes in each text."""
    return text.to_frame().select_seq(_SIZES).to_series().to_numpy()


def ends_of(sizes: np.ndarray) -> Indices:
    """Returns where the newlines stand if each of some texts of these sizes is followed by one."""
    return np.cumsum(sizes + 1, dtype=np.intp) - 1


def without_blanks(lines: pl.DataFrame) -> pl.DataFrame:
    """Drops the lines that have only white space."""
    text = lines[TEXT]
    if (text < "!").any() and not (seen := text.str.contains(r"[^\x00- ]")).all():
        return kept(lines, seen)
    return lines


def begins(text: pl.Series, pattern: str) -> pl.Series:
    """Tells which lines begin with a match of this regular expression."""
    return text.str.contains(f"^(?:{pattern})")


def share(text: pl.Series, pattern: str) -> float:
    """Returns the part of the lines that begin with this pattern."""
    return float(begins(text, pattern).sum()) / max(1, len(text))


def guarded(data: bytes) -> bytes:
    """Puts an empty line in front where Polars might take the first bytes for the mark of a compressed file."""
    return data if data and data[0] not in b"x(\x1f" else b"\n" + data


def numbered(chunk: Chunk, height: int) -> pl.Series:
    """Returns LINE for a chunk with so many lines."""
    return pl.Series(LINE, np.arange(chunk.first_line, chunk.first_line + height))


def _may_have_long_line(data: bytes) -> bool:
    """Tells cheaply whether a line could be past the limit."""
    step = limits.LINE_BYTES // 2
    return any(data.find(b"\n", start, start + step) < 0 for start in range(0, len(data), step))


def pieces(chunk: Chunk) -> Iterator[Chunk]:
    """Cuts a large chunk into chunks of the usual size."""
    start, line = 0, chunk.first_line
    while start < len(chunk.data):
        end = chunk.data.find(b"\n", start + limits.CHUNK_BYTES) + 1 or len(chunk.data)
        yield (piece := dataclasses.replace(chunk, first_line=line, data=chunk.data[start:end]))
        start, line = end, line + piece.lines


def from_first_text(chunk: Chunk) -> Chunk:
    """Drops the blank lines at the start of a chunk."""
    blank = len(chunk.data) - len(chunk.data.removeprefix(codecs.BOM_UTF8).lstrip(b" \t\r\n\0"))
    start = chunk.data.rfind(b"\n", 0, blank) + 1
    return dataclasses.replace(
        chunk, first_line=chunk.first_line + chunk.data.count(b"\n", 0, start), data=chunk.data[start:]
    )


def first_lines(chunk: Chunk, count: int) -> tuple[Chunk, bool]:
    """Returns so many lines, or fewer if they are very long, and whether the chunk had them all."""
    end = 0
    for _ in range(count):
        if not (end := chunk.data.find(b"\n", end) + 1):
            return chunk, False
        if end >= _FIRST_BYTES:
            break
    return dataclasses.replace(chunk, data=chunk.data[:end]), True


class Spans(NamedTuple):
    """Where one field stands in the joined bytes, for those rows that have it."""

    rows: Indices
    starts: Indices
    ends: Indices


def cut_fields(data: Utf8, height: int, fields: Mapping[str, Spans], *, escaped: bool) -> dict[str, pl.Series]:
    """Returns a column for each field, with null in the rows that lack it and with any `escaped` quotes undone."""
    texts = cut(data, [(starts, ends) for _, starts, ends in fields.values()])
    if escaped:
        texts = [text.str.replace_all('\\"', '"', literal=True) for text in texts]
    return {name: placed([text], fields[name].rows, height)[0] for name, text in zip(fields, texts, strict=True)}
