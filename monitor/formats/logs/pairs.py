"""Words and key=value pairs with blanks between them: logfmt, and what follows an access log's usual fields."""

from collections import Counter

import numpy as np
import polars as pl

from monitor.core.arrays import Indices
from monitor.formats import spans
from monitor.formats.names import usual

QUOTED = r'"(?:[^"\\]|\\.)*"'
PAIR = rf'[^\t ="]+=(?:{QUOTED}|[^\t "]*)'


class Words:
    """Of many lines. A blank between quotes parts nothing."""

    def __init__(self, lines: pl.Series) -> None:
        self._data, between = spans.joined(lines)
        self._escapes = b"\\" in self._data
        plain = self._data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if self._escapes else self._data
        self._raw = raw = np.frombuffer(plain, np.uint8)
        blank = raw <= ord(" ")
        blank &= _outside_quotes(raw, between)
        gaps = np.flatnonzero(blank)
        filled = np.flatnonzero(np.diff(gaps) > 1)
        self._starts, self._ends = gaps[filled] + 1, gaps[filled + 1]
        self._firsts = np.searchsorted(self._starts, between)  # of each line, and one more
        self._lines = np.repeat(np.arange(len(lines)), np.diff(self._firsts))
        self._height = len(lines)

    def keys(self) -> tuple[str, ...]:
        found = spans.cut(self._data, self._starts, self._ends).str.extract(r"^([\w.@/-]+)=")
        return tuple(usual(Counter(found.drop_nulls().to_list()), self._height))

    def value(self, key: str) -> pl.Series:
        """In each line, that of the last pair with this key."""
        prefix = f"{key}=".encode()
        at = np.flatnonzero(self._raw.take(self._starts + (len(prefix) - 1), mode="clip") == ord("="))
        for place, byte in enumerate(prefix[:-1]):
            at = at[self._raw.take(self._starts[at] + place, mode="clip") == byte]
        return self._column(at[np.diff(self._lines[at], append=-1) != 0], len(prefix))

    def nth(self, place: int) -> pl.Series:
        at = self._firsts[:-1] + place
        return self._column(at[at < self._firsts[1:]], 0)

    def _column(self, at: Indices, skipped: int) -> pl.Series:
        """Takes at most one word of each line."""
        starts, ends = self._starts[at] + skipped, self._ends[at]
        starts += self._raw[starts] == ord('"')
        ends -= (self._raw[ends - 1] == ord('"')) & (ends > starts)
        found = spans.cut(self._data, starts, ends)
        if self._escapes:
            found = found.str.replace_all('\\"', '"', literal=True)
        return found if len(at) == self._height else found.clear(self._height).scatter(self._lines[at], found)


def _outside_quotes(raw: np.ndarray, between: Indices) -> np.ndarray:
    quotes = np.flatnonzero(raw == ord('"'))
    before = np.searchsorted(quotes, between)
    # A line's last quote may have no partner, and must not reach into the next line.
    quotes = np.delete(quotes, before[1:][np.diff(before) % 2 == 1] - 1)
    return np.repeat(np.arange(len(quotes) + 1) % 2 == 0, np.diff(quotes, prepend=0, append=len(raw)))
