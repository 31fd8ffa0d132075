"""Cuts an origin's bytes into whole, numbered lines of UTF-8."""

import codecs
from typing import Self

import msgspec
import numpy as np

from monitor import limits
from monitor.errors import Failure, Misuse

WINDOW = limits.LINE_BYTES + 1
"""The most that is cut at once. No whole line in it can be too long, so none has to be measured."""

_PACKED = {
    b"\x1f\x8b": "gzip",
    b"BZh91AY": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"PK\x03\x04": "zip",
}


def count_lines(data: bytes) -> int:
    # Six times as fast as bytes.count on a full chunk.
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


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

    def cut(self, raw: bytes, *, final: bool) -> tuple[bytes, int]:
        """The whole lines in at most WINDOW bytes, and how many of those bytes are done with."""
        if self.encoding in ("utf-16", "utf-32"):
            if len(raw) < 4 and not final:
                return b"", 0
            self.encoding += "-be" if raw.startswith("\ufeff".encode(f"{self.encoding}-be")) else "-le"
        newline = self.newline.encode(self.encoding)
        width = len(newline)
        aligned = len(raw) if final else len(raw) - len(raw) % width
        if self.skipping:
            end = _end_of_line(raw, newline, last=False)
            self.skipping = not end
            return b"", end or aligned
        if not self.count and width == 1 and raw.startswith(b"\0"):
            # A writer that does not append leaves a hole where its file was truncated.
            return b"", len(raw) - len(raw.lstrip(b"\0"))

        if end := _end_of_line(raw, newline, last=True):
            data = self._utf8(raw[:end])
        elif not raw or (len(raw) < WINDOW and not final):
            return b"", 0
        elif not self.count and _end_of_line(raw, "\r".encode(self.encoding), last=False):
            self.newline = "\r"  # as spreadsheets on a Mac save it
            return self.cut(raw, final=final)
        else:
            end, data = aligned, self._utf8(raw)
            self.skipping = len(raw) == WINDOW
            data = (data[:WINDOW].ljust(WINDOW) if self.skipping else data) + b"\n"
        self.count += count_lines(data)
        return data, end

    def _utf8(self, raw: bytes) -> bytes:
        data = raw if self.encoding == "utf-8" else raw.decode(self.encoding, "replace").encode(errors="replace")
        return data if self.newline == "\n" else data.replace(b"\r", b"\n")


def _end_of_line(raw: bytes, newline: bytes, *, last: bool) -> int:
    """Just past the first or the last newline; 0 if there is none."""
    at = raw.rfind(newline) if last else raw.find(newline)
    while at > 0 and at % len(newline):  # in UTF-16, halves of two other characters can spell a newline
        at = raw.rfind(newline, 0, at + len(newline) - 1) if last else raw.find(newline, at + 1)
    return 0 if at < 0 else at + len(newline)
