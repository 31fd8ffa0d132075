"""Finds the words, the key=value pairs and the numbers in many lines at once.

The lines are joined into one run of bytes, NumPy finds the separators that stand outside quotes, and a field is cut
out by its start and end. So the cost is that of a few passes over the bytes, however many fields there are.
"""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.core.arrays import Indices
from monitor.core.distinct import distinct
from monitor.core.frames import filled, placed
from monitor.core.records import TEXT, InputFormat
from monitor.formats import lines as text_lines
from monitor.formats.lines import Cells, NewFields
from monitor.formats.names import admitted, usual

QUOTED = r'"(?:[^"\\]|\\.)*"'
PAIR = rf'[^\t ="]+=(?:{QUOTED}|[^\t "]*)'
_KEY = r"[\w.@%-][\w.@/%-]*"
_QUOTE = ord('"')
_TAB = "#011"  # as rsyslog writes it
_HEX_REACH = 8  # how far from a digit the letters a to f still belong to its number


class Words:
    """The words of many lines, numbered through. A separator between quotes parts nothing.

    With `lists`, neither do the blanks in nginx's lists, such as `0.5, 0.1 : 0.2`.
    """

    def __init__(self, lines: pl.Series, separator: str = " ", *, lists: bool = False) -> None:
        self.data, between = text_lines.joined(lines)
        self._column = text_lines.as_column(self.data)
        self._escapes = b"\\" in self.data
        plain = self.data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if self._escapes else self.data
        self.raw = raw = np.frombuffer(plain, np.uint8)
        parts = raw <= ord(" ") if separator == " " else raw == ord(separator)
        parts &= _outside_quotes(raw, between)
        parts[between] = True
        gaps = np.flatnonzero(parts)
        if lists and separator == " ":
            gaps = _outside_lists(raw, gaps)
        self.starts, self.ends = gaps[:-1] + 1, gaps[1:]
        if separator == " " and not (some := self.ends > self.starts).all():
            self.starts, self.ends = self.starts[some], self.ends[some]
        bounds = np.searchsorted(self.starts, between, side="right")
        self.firsts, self.stops = bounds[:-1], bounds[1:]  # each line has the words from its first up to its stop
        self.height = len(lines)

    def line_of(self, at: Indices) -> Indices:
        """Returns the line that each of these words is in."""
        return np.asarray(np.searchsorted(self.stops, at, side="right"))

    def first_of(self, at: Indices) -> Indices:
        """Returns, for each line, the first of these words that is in it, or else its stop."""
        found = np.append(at, len(self.starts))[np.searchsorted(at, self.firsts)]
        return np.asarray(np.minimum(found, self.stops))

    def initials(self, at: Indices) -> np.ndarray:
        """Returns the first byte of one word of each line, or 0 where that is not in the line."""
        inside = (at >= self.firsts) & (at < self.stops)
        return np.asarray(self.raw[self.starts.take(at, mode="clip")] * inside) if inside.any() else inside

    def column(self, at: Indices) -> pl.Series:
        """Returns one word of each line, or null where that word is not in the line."""
        rows = np.flatnonzero((at >= self.firsts) & (at < self.stops))
        at = at[rows] if len(rows) < self.height else at
        return self.cut(rows, self.starts[at], self.ends[at])

    def bracketed(self, first: Indices, last: Indices) -> pl.Series:
        """Returns what stands between the bracket that opens one word of each line and that which closes another."""
        rows = np.flatnonzero((self.initials(first) == ord("[")) & (last < self.stops))
        starts, ends = self.starts[first[rows]] + 1, self.ends[last[rows]]
        return self.cut(rows, starts, ends - (self.raw[ends - 1] == ord("]")))

    def cut(self, rows: Indices, starts: Indices, ends: Indices) -> pl.Series:
        """Returns the text between these bytes for each of these lines, without quotes, and null for the others."""
        if not len(rows):
            return filled("", None, pl.String, self.height)
        starts = starts + ((self.raw[starts] == _QUOTE) & (ends > starts))
        ends = ends - ((self.raw[ends - 1] == _QUOTE) & (ends > starts))
        found = text_lines.cut(self._column, starts, ends)
        if self._escapes:
            found = found.str.replace_all('\\"', '"', literal=True)
        return placed([found], rows, self.height)[0]


class Pairs:
    """The words that have a key in front, of all words or of those from each line's word `since` on."""

    def __init__(self, words: Words, sign: str = "=", since: Indices | None = None) -> None:
        self._words = words
        self._keys: dict[str, int] = {}
        self.at = self._signs = self._rows = self._kinds = self._first_rows = np.empty(0, np.intp)
        if not (words.stops > (words.firsts if since is None else since)).any():
            return
        signs = np.flatnonzero(words.raw == ord(sign))
        at = np.searchsorted(words.starts, signs, side="right") - 1
        wanted = (np.diff(at, prepend=-1) != 0) & (words.raw[words.starts[at]] != _QUOTE)
        rows = words.line_of(at)
        if since is not None:
            wanted &= at >= since[rows]
        self.at, self._signs, self._rows = at[wanted], signs[wanted], rows[wanted]
        starts = words.starts[self.at]
        # A key is known by its length and by its first and last eight bytes, so only one of each kind is decoded.
        eight, sizes = text_lines.eight_bytes(words.data + bytes(8)), self._signs - starts
        spare = (8 * (8 - np.clip(sizes, 1, 8))).astype(np.uint64)
        ends = eight[np.maximum(self._signs - 8, starts)]
        heads, self._kinds = distinct(sizes, eight[starts] << spare >> spare, ends << spare >> spare)
        keys = (words.data[starts[head] : self._signs[head]].decode() for head in heads)
        self._keys = {key: kind for kind, key in enumerate(keys) if re.fullmatch(_KEY, key)}
        self._first_rows = self._rows[heads]

    def keys(self) -> tuple[str, ...]:
        """Returns the keys that count as fields."""
        counts = np.bincount(self._kinds)
        return tuple(usual(Counter({key: counts[kind] for key, kind in self._keys.items()}), self._words.height))

    def has(self, key: str) -> bool:
        """Tells whether any line has this key."""
        return key in self._keys

    def value(self, key: str) -> pl.Series:
        """Returns, for each line, the value of the last pair with this key."""
        mine = np.flatnonzero(self._kinds == self._keys.get(key, -1))
        mine = mine[np.diff(self._rows[mine], append=-1) != 0]
        return self._words.cut(self._rows[mine], self._signs[mine] + 1, self._words.ends[self.at[mine]])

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
        return InputFormat(format=name, names=self._pairs(lines[TEXT])[0].keys())

    def cells(
        self, text: pl.Series, input_format: InputFormat, fields: Collection[str], numeric: Collection[str]
    ) -> Cells:
        pairs, fits = self._pairs(text)
        texts = {name: pairs.value(name) for name in fields}
        fault = f"it does not begin with key{self.sign}value"
        return Cells(texts, fits=fits, fault=fault, new_fields=pairs.new_fields(input_format))

    def _pairs(self, text: pl.Series) -> tuple[Pairs, pl.Series]:
        fits = text.str.contains(f"^{_KEY}{self.sign}" + (r"[^\t]*\t" if self.separator == "\t" else ""))
        return Pairs(Words(text if fits.all() else text.set(~fits, None), self.separator), self.sign), fits


def shapes(texts: pl.Series, *, keep_numbers: bool = False) -> pl.Series:
    """Writes each number in the texts as 0. A log's lines differ mostly in their numbers, so few shapes are left."""
    data, between = text_lines.joined(texts)
    if b"#" in data and texts.str.contains(_TAB, literal=True).any():  # a search for one byte is far quicker
        texts = texts.str.replace(rf"^(?:[ \t]*{_TAB})+", "\t")
        data, between = text_lines.joined(texts)
    if keep_numbers or texts.is_empty():
        return texts
    found = _without_numbers(data, between).alias(texts.name)
    return found.zip_with(texts.is_not_null(), texts) if texts.has_nulls() else found


def _without_numbers(data: bytes, between: Indices) -> pl.Series:
    """This takes a quarter of the time of a regular expression. Arrays are used again, to stay in the CPU's cache."""
    raw = np.frombuffer(data, np.uint8)
    short = raw - ord("a")
    letter = short < 6
    digit = np.subtract(raw, ord("0"), out=short) < 10
    beside = digit[:-2] | digit[2:]
    beside &= letter[1:-1]
    at = np.flatnonzero(beside) + 1
    for _ in range(_HEX_REACH):
        digit[at], letter[at] = True, False
        at = np.concatenate([at - 1, at + 1])
        at = at[letter[at]]
    other = np.logical_not(digit, out=digit)
    short *= other.view(np.uint8)
    short += ord("0")
    # No 1 is left in any text, so that can part them.
    short[between] = ord("1")
    kept = pl.Series(short[1:]).filter(pl.Series(np.logical_or(other[1:], other[:-1], out=letter[1:])))
    return text_lines.split_at(kept.to_numpy().tobytes(), b"1")


def _outside_quotes(raw: np.ndarray, between: Indices) -> np.ndarray:
    quotes = np.flatnonzero(raw == _QUOTE)
    before = np.searchsorted(quotes, between)
    # A line's last quote may have no partner, and must not reach into the next line.
    quotes = np.delete(quotes, before[1:][np.diff(before) % 2 == 1] - 1)
    return np.repeat(np.arange(len(quotes) + 1) % 2 == 0, np.diff(quotes, prepend=0, append=len(raw)))


def _outside_lists(raw: np.ndarray, gaps: Indices) -> Indices:
    before = raw[gaps - 1]
    if not len(near := np.flatnonzero((before == ord(",")) | (before == ord(":")))):
        return gaps
    near = near[raw[gaps[near]] == ord(" ")]
    lone = near[(before[near] == ord(":")) & (raw[gaps[near] - 2] == ord(" "))]
    return np.delete(gaps, np.r_[near[before[near] == ord(",")], lone, lone - 1])
