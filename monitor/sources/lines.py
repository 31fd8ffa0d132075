"""Cuts an origin's bytes into whole, numbered lines of UTF-8."""

import codecs
from typing import Any, Self

import msgspec

from monitor.core import limits
from monitor.core.errors import Failure, Misuse
from monitor.core.records import Chunk

WINDOW = limits.LINE_BYTES + 1
"""The most that is cut at once. No whole line in it can be too long, so none has to be measured."""

_PACKED = {
    b"\x1f\x8b": "gzip",
    b"BZh91AY": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"PK\x03\x04": "zip",
}


class Lines(msgspec.Struct):
    """It holds no text: what `cut` leaves unused is offered again, with more behind it."""

    encoding: str
    count: int = 0
    newline: str = "\n"
    skipping: bool = False  # inside a line that was too long

    @classmethod
    def of(cls, encoding: str) -> Self:
        try:
            "\n".encode(encoding)
        except (LookupError, UnicodeError):
            raise Misuse(f"encoding is {encoding!r}, which is unknown. Give one such as latin-1 or utf-16.") from None
        return cls(codecs.lookup(encoding).name.removesuffix("-sig"))

    def recode(self, encoding: str) -> None:
        """The setting may have changed. A byte order that was found stays."""
        if self.encoding.removesuffix("-be").removesuffix("-le") != (name := self.of(encoding).encoding):
            self.encoding = name

    def check(self, source: str, head: bytes) -> None:
        """Refuses an origin whose first bytes show that no line of it could be read."""
        for signature, name in _PACKED.items():
            if head.startswith(signature):
                raise Failure(f"{source} is packed with {name}. Unpack it first, or give it as a gzip file.")
        if self.encoding == "utf-8" and head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise Failure(f"{source} is in UTF-16, not UTF-8. Set encoding to utf-16.")

    def cut(self, raw: bytes | bytearray, span: range, *, final: bool) -> tuple[bytes, int]:
        """The whole lines in a span of at most WINDOW bytes, and how many of those bytes are done with."""
        view = memoryview(raw)[span.start : span.stop]  # so that the lines are copied only once
        if self.encoding in ("utf-16", "utf-32"):
            if len(view) < 4 and not final:
                return b"", 0
            self.encoding += "-be" if bytes(view[:4]).startswith("\ufeff".encode(f"{self.encoding}-be")) else "-le"
        newline = self.newline.encode(self.encoding)
        width = len(newline)
        aligned = len(view) if final else len(view) - len(view) % width
        if self.skipping:
            end = _end_of_line(raw, span, newline, last=False)
            self.skipping = not end
            return b"", end or aligned
        if not self.count and width == 1 and bytes(view[:1]) == b"\0":
            # A writer that does not append leaves a hole where its file was truncated.
            return b"", len(view) - len(bytes(view).lstrip(b"\0"))

        if end := _end_of_line(raw, span, newline, last=True):
            return self._utf8(bytes(view[:end])), end
        if not view or (len(view) < WINDOW and not final):
            return b"", 0
        if not self.count and _end_of_line(raw, span, "\r".encode(self.encoding), last=False):
            self.newline = "\r"  # as spreadsheets on a Mac save it
            return self.cut(raw, span, final=final)
        data, self.skipping = self._utf8(bytes(view)), len(view) == WINDOW
        return (data[:WINDOW].ljust(WINDOW) if self.skipping else data) + b"\n", aligned

    def chunk(self, source: str, origin: str, data: bytes, **more: Any) -> Chunk:
        """Numbers the lines that `cut` gave."""
        chunk = Chunk(source, origin, self.count + 1, data, **more)
        self.count += chunk.lines
        return chunk

    def _utf8(self, raw: bytes) -> bytes:
        data = raw if self.encoding == "utf-8" else raw.decode(self.encoding, "replace").encode(errors="replace")
        return data if self.newline == "\n" else data.replace(b"\r", b"\n")


def _end_of_line(raw: bytes | bytearray, span: range, newline: bytes, *, last: bool) -> int:
    """How far into the span its first or its last line ends; 0 if none does."""
    start, stop, width = span.start, span.stop, len(newline)
    at = raw.rfind(newline, start, stop) if last else raw.find(newline, start, stop)
    while at >= 0 and (at - start) % width:  # in UTF-16, halves of two other characters can spell a newline
        at = raw.rfind(newline, start, at + width - 1) if last else raw.find(newline, at + 1, stop)
    return 0 if at < 0 else at - start + width
