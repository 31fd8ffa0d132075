"""Cuts an origin's bytes into whole, numbered lines of UTF-8, and tells text from what is not."""

import codecs
import re
from typing import Any, Self

from monitor.core import limits
from monitor.core.errors import Failure, Misuse
from monitor.core.records import Chunk
from monitor.sources.state import LinePosition

WINDOW = limits.LINE_BYTES + 1
"""The most that is cut at once. No whole line in it can be too long, so none has to be measured."""

_SIGNATURES = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18)|(?P<lz4>\x04\x22\x4d\x18)"
)
# These may hold so much text that only their first bytes give them away.
_CONTAINERS = {
    b"PK\3\4": "a spreadsheet or a zip archive",
    b"PAR1": "a Parquet file",
    b"SQLite format 3\0": "an SQLite database",
}
_CONTROLS = re.compile(rb"\0+|[\x01-\x07\x0e-\x1a\x1c-\x1f]")
HEAD_BYTES = 64 << 10  # so much is looked at, so that one garbled line does not make a log binary


class NotText(Failure):
    """An origin holds no lines. That is an error where it was named, and expected in a directory such as /var/log."""


def compression_of(head: bytes) -> str | None:
    """Returns the name of the compression that a file's first bytes announce."""
    match = _SIGNATURES.match(head)
    return match.lastgroup if match else None


def is_binary(head: bytes) -> bool:
    """Returns whether a file's first bytes are not text.

    A run of NULs counts as one control character, since a crash or a truncation can leave one in a log.
    """
    if head.startswith(tuple(_CONTAINERS)):
        return True
    head = head.lstrip(b"\0")[:HEAD_BYTES]
    if not (nuls := head.count(0)):
        return False
    controls = len(_CONTROLS.findall(head))
    return controls > max(1, 2 * head.count(b"\n"), (len(head) - nuls) // 50)


def _is_utf16(head: bytes) -> bool:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return True
    return re.match(rb"\0?(?:[\t\n\r -~]\0){8}", head) is not None


class Lines:
    """It holds no text: what `cut` leaves unused is offered again, with more behind it."""

    def __init__(self, position: LinePosition) -> None:
        self.position = position

    @classmethod
    def of(cls, encoding: str, count: int = 0) -> Self:
        """Returns a cutter for a new origin, or raises Misuse if the encoding is unknown."""
        try:
            "\n".encode(encoding)
        except (LookupError, UnicodeError):
            raise Misuse(f"encoding is {encoding!r}, which is unknown. Give one such as latin-1 or utf-16.") from None
        return cls(LinePosition(codecs.lookup(encoding).name.removesuffix("-sig"), count))

    def recode(self, encoding: str) -> None:
        """Follows a change of the setting. A byte order that was found stays."""
        name = self.of(encoding).position.encoding
        if self.position.encoding.removesuffix("-be").removesuffix("-le") != name:
            self.position.encoding = name

    def check(self, source: str, head: bytes) -> None:
        """Raises Failure if an origin's first bytes show that no line of it could be read."""
        if name := compression_of(head):
            raise NotText(f"{source} is packed with {name}. Unpack it first, or give a gzip, xz, bzip2 or zstd file.")
        for signature, kind in _CONTAINERS.items():
            if head.startswith(signature):
                raise NotText(f"{source} is {kind}, not text. Export it as CSV, or unpack it.")
        if self.position.encoding.startswith(("utf-16", "utf-32")):
            return
        if _is_utf16(head):
            name = "utf-16-be" if head[0] == 0 else "utf-16"
            raise Failure(f"{source} is in UTF-16, not {self.position.encoding.upper()}. Set encoding to {name}.")
        if is_binary(head):
            raise NotText(f"{source} is a binary file, not text. Give a log or a table.")

    def cut(self, raw: bytes | bytearray, span: range, *, final: bool) -> tuple[bytes, int]:
        """Returns the whole lines in a span of at most WINDOW bytes, and how many of those bytes are done with."""
        state = self.position
        view = memoryview(raw)[span.start : span.stop]  # so that the lines are copied only once
        if state.encoding in ("utf-16", "utf-32"):
            if len(view) < 4 and not final:
                return b"", 0
            state.encoding += "-be" if bytes(view[:4]).startswith("\ufeff".encode(f"{state.encoding}-be")) else "-le"
        newline = state.newline.encode(state.encoding)
        width = len(newline)
        aligned = len(view) if final else len(view) - len(view) % width
        if state.skipping:
            end = _end_of_line(raw, span, newline, last=False)
            state.skipping = not end
            return b"", end or aligned
        if not state.count and width == 1 and bytes(view[:1]) == b"\0":
            # A writer that does not append leaves a hole where its file was truncated.
            return b"", len(view) - len(bytes(view).lstrip(b"\0"))

        if end := _end_of_line(raw, span, newline, last=True):
            return self._utf8(bytes(view[:end])), end
        if not view or (len(view) < WINDOW and not final):
            return b"", 0
        if not state.count and _end_of_line(raw, span, "\r".encode(state.encoding), last=False):
            state.newline = "\r"  # as spreadsheets on a Mac save it
            return self.cut(raw, span, final=final)
        data, state.skipping = self._utf8(bytes(view)), len(view) == WINDOW
        return (data[:WINDOW].ljust(WINDOW) if state.skipping else data) + b"\n", aligned

    def chunk(self, source: str, origin: str, data: bytes, **more: Any) -> Chunk:
        """Numbers the lines that `cut` gave, and returns them as a chunk."""
        state = self.position
        chunk = Chunk(source, origin, state.count + 1, data, **more)
        state.count += chunk.lines
        return chunk

    def _utf8(self, raw: bytes) -> bytes:
        state = self.position
        data = raw if state.encoding == "utf-8" else raw.decode(state.encoding, "replace").encode(errors="replace")
        return data if state.newline == "\n" else data.replace(b"\r", b"\n")


def _end_of_line(raw: bytes | bytearray, span: range, newline: bytes, *, last: bool) -> int:
    """How far into the span its first or its last line ends; 0 if none does."""
    start, stop, width = span.start, span.stop, len(newline)
    at = raw.rfind(newline, start, stop) if last else raw.find(newline, start, stop)
    while at >= 0 and (at - start) % width:  # in UTF-16, halves of two other characters can spell a newline
        at = raw.rfind(newline, start, at + width - 1) if last else raw.find(newline, at + 1, stop)
    return 0 if at < 0 else at - start + width
