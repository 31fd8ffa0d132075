"""Finds the words and the key=value pairs in many lines at once.

The lines are joined into one run of bytes, NumPy finds the separators that stand outside quotes, and a field is cut
out by its start and end. So the cost is that of a few passes over the bytes, however many fields there are.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.core.arrays import Indices
from monitor.core.distinct import distinct
from monitor.core.records import TEXT, InputFormat
from monitor.formats.lines import Cells, Lines, NewFields, Spans, cut_fields
from monitor.formats.names import admitted, usual
from monitor.formats.spans import counts_before, eight_bytes, places_of

QUOTED = r'"(?:[^"\\]|\\.)*"'
PAIR = rf'[^\t ="]+=(?:{QUOTED}|[^\t "]*)'
_KEY = r"[\w.@%-][\w.@/%-]*"
QUOTE = ord('"')


class Words:
    """The words of many lines, numbered through. A separator between quotes parts nothing.

    With `lists`, neither do the blanks in nginx's lists, such as `0.5, 0.1 : 0.2`.
    """

    def __init__(self, lines: Lines, separator: str = " ", *, lists: bool = False) -> None:
        self.data, between = lines.joined(padding=8)
        self.raw = raw = np.frombuffer(plain := without_escapes(self.data), np.uint8, between[-1] + 1)
        parts = raw <= ord(" ") if separator == " " else raw == ord(separator)
        self._has_quotes, self._escaped = QUOTE in self.data, plain is not self.data
        if self._has_quotes:
            parts &= _outside_quotes(plain, between)
        parts[between] = True
        gaps = np.flatnonzero(parts)
        if lists and separator == " ":
            gaps = _outside_lists(raw, gaps)
        self.starts, self.ends = gaps[:-1] + 1, gaps[1:]
        if separator == " " and not (some := self.ends > self.starts).all():
            self.starts, self.ends = self.starts[some], self.ends[some]
        bounds = counts_before(self.starts, between + 1)
        self.firsts, self.stops = bounds[:-1], bounds[1:]  # each line has the words from its first up to its stop
        self.height = len(lines.text)

    def first_of(self, at: Indices) -> Indices:
        """Returns, for each line, the first of these words that is in it, or else its stop."""
        found = np.append(at, len(self.starts))[np.searchsorted(at, self.firsts)]
        return np.asarray(np.minimum(found, self.stops))

    def initials(self, at: Indices) -> np.ndarray:
        """Returns the first byte of one word of each line, or 0 where that is not in the line."""
        inside = (at >= self.firsts) & (at < self.stops)
        return np.asarray(self.raw[self.starts.take(at, mode="clip")] * inside) if inside.any() else inside

    def spans(self, at: Indices) -> Spans:
        """Says where one word of each line stands, for the lines that have that word."""
        rows = np.flatnonzero((at >= self.firsts) & (at < self.stops))
        at = at[rows] if len(rows) < self.height else at
        return self.unquoted(Spans(rows, self.starts[at], self.ends[at]))

    def bracketed(self, first: Indices, last: Indices) -> Spans:
        """Says what stands between the bracket that opens one word of each line and that which closes another."""
        rows = np.flatnonzero((self.initials(first) == ord("[")) & (last < self.stops))
        starts, ends = self.starts[first[rows]] + 1, self.ends[last[rows]]
        return Spans(rows, starts, ends - (self.raw[ends - 1] == ord("]")))

    def unquoted(self, spans: Spans) -> Spans:
        """Leaves out the quotes at both ends."""
        if not self._has_quotes:
            return spans
        rows, starts, ends = spans
        starts = starts + ((self.raw[starts] == QUOTE) & (ends > starts))
        return Spans(rows, starts, ends - ((self.raw[ends - 1] == QUOTE) & (ends > starts)))

    def cut(self, fields: Mapping[str, Spans]) -> dict[str, pl.Series]:
        """Returns the text of each field, with null in the lines that lack it."""
        return cut_fields(self.data, self.height, fields, escaped=self._escaped)

    def column(self, at: Indices) -> pl.Series:
        """Returns one word of each line."""
        return self.cut({"": self.spans(at)})[""]


class Pairs:
    """The words that have a key in front."""

    def __init__(self, words: Words, sign: str = "=") -> None:
        self.words = words
        self._keys: dict[str, int] = {}
        self.at = self._signs = self._rows = self._kinds = self._first_rows = np.empty(0, np.intp)
        if ord(sign) not in words.data:
            return
        signs = places_of(words.data, sign.encode())
        first = counts_before(signs, np.append(words.starts, len(words.data)))[:-1]
        signs = np.append(signs, len(words.data))[first]
        self.at = ((signs < words.ends) & (words.raw[words.starts] != QUOTE)).nonzero()[0]
        self._signs, self._rows = (
            signs[self.at],
            np.repeat(np.arange(words.height), words.stops - words.firsts)[self.at],
        )
        starts = words.starts[self.at]
        # A key is known by its length and by its first and last eight bytes, so only one of each kind is decoded.
        eight, sizes = eight_bytes(words.data), self._signs - starts
        spare = (8 * (8 - np.clip(sizes, 1, 8))).astype(np.uint64)
        ends = eight[np.maximum(self._signs - 8, starts)]
        heads, self._kinds = distinct(sizes, eight[starts] << spare >> spare, ends << spare >> spare)
        keys = (words.data[starts[head] : self._signs[head]].decode() for head in heads)
        self._keys = {key: kind for kind, key in enumerate(keys) if re.fullmatch(_KEY, key)}
        self._first_rows = self._rows[heads]

    def keys(self) -> tuple[str, ...]:
        """Returns the keys that count as fields."""
        counts = np.bincount(self._kinds)
        return tuple(usual(Counter({key: counts[kind] for key, kind in self._keys.items()}), self.words.height))

    def has(self, key: str) -> bool:
        """Tells whether any line has this key."""
        return key in self._keys

    def spans(self, key: str) -> Spans:
        """Says where the value of each line's last pair with this key stands."""
        mine = np.flatnonzero(self._kinds == self._keys.get(key, -1))
        mine = mine[np.diff(self._rows[mine], append=-1) != 0]
        return self.words.unquoted(Spans(self._rows[mine], self._signs[mine] + 1, self.words.ends[self.at[mine]]))

    def new_fields(self, input_format: InputFormat) -> NewFields | None:
        """Finds the first line with keys that the format lacks."""
        known = input_format.names
        new = {key: int(self._first_rows[kind]) for key, kind in self._keys.items() if key not in known}
        if not (keys := admitted(new, known)):
            return None
        row = new[keys[0]]
        grown = replace(input_format, names=(*known, *(key for key in keys if new[key] == row)))
        return NewFields(row, grown)


@dataclass(frozen=True)
class KeyValues:
    """The syntax of lines that are nothing but pairs."""

    separator: str = " "
    sign: str = "="

    def describe(self, lines: pl.DataFrame, name: str, *, named: bool) -> InputFormat:
        return InputFormat(format=name, names=self._pairs(Lines(lines[TEXT]))[0].keys())

    def cells(
        self, lines: Lines, input_format: InputFormat, fields: Collection[str], numeric: Collection[str]
    ) -> Cells:
        pairs, fits = self._pairs(lines)
        texts = pairs.words.cut({name: pairs.spans(name) for name in fields})
        fault = f"it does not begin with key{self.sign}value"
        return Cells(texts, fits=fits, fault=fault, new_fields=pairs.new_fields(input_format))

    def _pairs(self, lines: Lines) -> tuple[Pairs, pl.Series]:
        fits = lines.text.str.contains(f"^{_KEY}{self.sign}" + (r"[^\t]*\t" if self.separator == "\t" else ""))
        return Pairs(Words(lines.only(fits), self.separator), self.sign), fits


def without_escapes(data: bytes) -> bytes:
    """Blanks out the escaped quotes, so that every quote that is left opens or closes something.

    It returns the same object if no quote follows a backslash.
    """
    if b"\\" not in data:
        return data
    slashes = places_of(data, b"\\")
    before_quote = np.frombuffer(data, np.uint8).take(slashes + 1, mode="clip") == QUOTE
    if not before_quote.any():
        return data
    # Of a run of backslashes, the first escapes the second, the third the fourth, and so on.
    firsts = np.maximum.accumulate(slashes * (np.diff(slashes, prepend=-2) > 1))
    plain = np.frombuffer(data, np.uint8).copy()
    plain[slashes[before_quote & ((slashes - firsts) % 2 == 0)] + 1] = ord("_")
    return plain.tobytes()


def _outside_quotes(data: bytes, between: Indices) -> np.ndarray:
    quotes = places_of(data, b'"')
    before = counts_before(quotes, between)
    # A line's last quote may have no partner, and must not reach into the next line.
    if (odd := np.diff(before) & 1 == 1).any():
        quotes = np.delete(quotes, before[1:][odd] - 1)
    return np.repeat(np.arange(len(quotes) + 1) & 1 == 0, np.diff(quotes, prepend=0, append=between[-1] + 1))


def _outside_lists(raw: np.ndarray, gaps: Indices) -> Indices:
    before = raw[gaps - 1]
    if not len(near := np.flatnonzero((before == ord(",")) | (before == ord(":")))):
        return gaps
    near = near[raw[gaps[near]] == ord(" ")]
    lone = near[(before[near] == ord(":")) & (raw[gaps[near] - 2] == ord(" "))]
    return np.delete(gaps, np.r_[near[before[near] == ord(",")], lone, lone - 1])
