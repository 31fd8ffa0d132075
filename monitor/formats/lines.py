"""Bytes as numbered lines, and the account of those that cannot be used."""

import codecs
import dataclasses

import polars as pl

from monitor import limits
from monitor.data import LINE, NONE_REJECTED, TEXT, Chunk, Rejected

NO_LINES = pl.DataFrame(schema={LINE: pl.Int64, TEXT: pl.String})
ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]"
# A detail is masked later and only then shortened for display, so this is far more than is ever shown.
_DETAIL_CHARACTERS = 2_000
_FIRST_BYTES = 2 << 20


class Refusals:
    """Collects what is rejected while one chunk is read."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._frames: list[Rejected] = []

    def without(self, rows: pl.DataFrame, bad: pl.Series, reason: str, detail: pl.Expr) -> pl.DataFrame:
        """The rows that are left once the bad ones have been rejected."""
        if not bad.any():
            return rows
        bad = bad.fill_null(False)
        detail = detail.str.head(_DETAIL_CHARACTERS)
        self._frames.append(
            rows.filter(bad).select(source=pl.lit(self._source), line=LINE, reason=pl.lit(reason), detail=detail)
        )
        return rows.filter(~bad)

    def without_long(self, lines: pl.DataFrame) -> pl.DataFrame:
        long = lines[TEXT].str.len_bytes() > limits.LINE_BYTES
        return self.without(lines, long, "too_long", pl.lit(f"the line has more than {limits.LINE_BYTES:,} bytes"))

    @property
    def frame(self) -> Rejected:
        return pl.concat(self._frames).sort("line") if self._frames else NONE_REJECTED


def split(chunk: Chunk, refusals: Refusals) -> pl.DataFrame:
    """LINE and TEXT of the lines that are not blank, without colours and NULs."""
    if not chunk.data:
        return NO_LINES
    # The newline in front keeps Polars from taking the first bytes for the mark of a compressed file.
    data = b"\n" + chunk.data
    if not data.isascii():
        data = data.replace(codecs.BOM_UTF8, b"").decode(errors="replace").encode()
    lines = pl.read_lines(data, name=TEXT).slice(1)
    lines.insert_column(0, pl.int_range(chunk.first_line, chunk.first_line + lines.height, eager=True).alias(LINE))
    text = pl.col(TEXT)
    if b"\0" in data:
        text = text.str.replace_all("\0", "", literal=True)
    if b"\x1b" in data:
        text = text.str.replace_all(ESCAPES, "")
    lines = refusals.without_long(lines).with_columns(text.str.strip_chars_end("\r"))
    return lines.filter(pl.col(TEXT).str.contains(r"\S"))


def first_lines(chunk: Chunk, count: int) -> tuple[Chunk, bool]:
    """So many lines, or fewer if they are very long; and whether the chunk had them all."""
    end = 0
    for _ in range(count):
        if not (end := chunk.data.find(b"\n", end) + 1):
            return chunk, False
        if end >= _FIRST_BYTES:
            break
    return dataclasses.replace(chunk, data=chunk.data[:end]), True
