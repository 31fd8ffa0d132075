"""Bytes as numbered lines."""

import codecs
import dataclasses
from collections.abc import Iterator

import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.frames import frame_of, kept
from monitor.core.records import LINE, TEXT, Chunk
from monitor.formats import spans
from monitor.formats.rejects import Rejects

UNSEEN = r"\x1b\[[0-?]*[ -/]*[@-~]|\x00"  # a terminal's colours, and the holes that a crash leaves in a file
_FIRST_BYTES = 2 << 20


def split(chunk: Chunk, rejects: Rejects) -> pl.DataFrame:
    """LINE and TEXT of the lines that are not blank, without colours and NULs."""
    data = chunk.data
    text = spans.split(data if data.isascii() else data.decode(errors="replace").replace("\ufeff", "").encode(), b"\n")
    if b"\r" in data:
        text = text.str.strip_suffix("\r")
    lines = frame_of([numbered(chunk, len(text)), text.alias(TEXT)])
    if may_have_long_line(data):
        lines = rejects.without_long(lines)
    if b"\0" in data or b"\x1b" in data:
        lines = lines.with_columns(pl.col(TEXT).str.replace_all(UNSEEN, ""))
    return without_blanks(lines)


def without_blanks(lines: pl.DataFrame) -> pl.DataFrame:
    text = lines[TEXT]
    if (text < "!").any() and not (seen := text.str.contains(r"[^\x00- ]")).all():
        return kept(lines, seen)
    return lines


def guarded(data: bytes) -> bytes:
    """With an empty line in front, where Polars might take the first bytes for the mark of a compressed file."""
    return data if data and data[0] in b'0123456789-"{\n' else b"\n" + data


def numbered(chunk: Chunk, height: int) -> pl.Series:
    return pl.Series(LINE, np.arange(chunk.first_line, chunk.first_line + height))


def may_have_long_line(data: bytes) -> bool:
    step = limits.LINE_BYTES // 2
    return any(data.find(b"\n", start, start + step) < 0 for start in range(0, len(data), step))


def pieces(chunk: Chunk) -> Iterator[Chunk]:
    """Its lines, in chunks of the usual size."""
    start, line = 0, chunk.first_line
    while start < len(chunk.data):
        end = chunk.data.find(b"\n", start + limits.CHUNK_BYTES) + 1 or len(chunk.data)
        yield (piece := dataclasses.replace(chunk, first_line=line, data=chunk.data[start:end]))
        start, line = end, line + piece.lines


def from_first_text(chunk: Chunk) -> Chunk:
    """Without the blank lines at its start."""
    blank = len(chunk.data) - len(chunk.data.removeprefix(codecs.BOM_UTF8).lstrip())
    start = chunk.data.rfind(b"\n", 0, blank) + 1
    return dataclasses.replace(
        chunk, first_line=chunk.first_line + chunk.data.count(b"\n", 0, start), data=chunk.data[start:]
    )


def first_lines(chunk: Chunk, count: int) -> tuple[Chunk, bool]:
    """So many lines, or fewer if they are very long; and whether the chunk had them all."""
    end = 0
    for _ in range(count):
        if not (end := chunk.data.find(b"\n", end) + 1):
            return chunk, False
        if end >= _FIRST_BYTES:
            break
    return dataclasses.replace(chunk, data=chunk.data[:end]), True
