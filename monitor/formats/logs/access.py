"""Reads the common and the combined log format of Apache and nginx, with whatever people add at the end of a line.

    [host] client - user [time] "method path protocol" status bytes ["referrer" "agent"] [more]

This is the log that has the most lines, so it has a reader of its own. NumPy finds the quotes, and every usual field
is at a known distance from one of them. What follows the usual fields is cut into words: a pair goes by its key, and
a bare word by its place and the shape of its value.
"""

import re
from collections.abc import Collection, Mapping
from typing import cast

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.core.arrays import Flags, Indices
from monitor.core.frames import filled, first_of, placed
from monitor.core.records import TEXT, InputFormat
from monitor.formats.lines import Cells, Lines, NewFields, Spans, cut_fields, ends_of
from monitor.formats.logs import requests
from monitor.formats.spans import counts_before, cut, eight_bytes, places_of
from monitor.formats.words import Pairs, Words, without_escapes

_USUAL = ("client", "time", "method", "path", "status", "bytes", "agent", "host")
_PLACES = 16  # so many words after the usual fields may be fields
_PADDING = 64  # bytes after the last line, so that a look past its end is harmless
_TIME_BYTES, _LONGEST_TIME = len("14/Mar/2026:15:09:26 +0100"), 48
_PROTOCOL, _NO_USER = (int.from_bytes(text, "little") for text in (b" HTTP/", b" - - ["))
_SIX_BYTES, _EACH_BYTE = 2**48 - 1, 0x0101_0101_0101_0101
# A client chooses its user name, and may put spaces in it.
_FRONT = (
    r"^(?:(?P<host>[^ ,]+) (?P<behind>[^ -][^ ]*(?:, [^ ]+)*) [^ ]+ [^ ]+$"
    r"|(?P<client>[^ ]+(?:, [^ ]+)*) (?:[^ ]+ [^ ]+$|- ))"
)


def describe(lines: pl.DataFrame, name: str, *, named: bool) -> InputFormat:
    """Names the usual fields, and those that these lines have after them."""
    usual = _Usual(Lines(lines[TEXT]))
    if (words := usual.more()) is None:
        return InputFormat(format=name, names=_USUAL)
    pairs = Pairs(words)
    columns = {place: words.column(words.firsts + place) for _, place in _unnamed(words, pairs, {})}
    found = _with_places(InputFormat(format=name, names=_USUAL), columns, usual.status)
    return replace(found, names=tuple(dict.fromkeys([*found.names, *pairs.keys()])))


def cells(lines: Lines, input_format: InputFormat, fields: Collection[str], numeric: Collection[str]) -> Cells:
    """Cuts the lines into fields."""
    usual, nothing = _Usual(lines), filled("", None, pl.String, len(lines.text))
    numbers = {"status": usual.status} if "status" in numeric else {}
    texts = {name: nothing for name in fields if name not in numbers}
    texts |= usual.cut([name for name in texts if name in _USUAL])
    found = Cells(texts, numbers, pl.Series(usual.fits), "it is no access line", body=nothing)
    if (words := usual.more()) is not None:
        pairs, places = Pairs(words), input_format.places
        keyed = [name for name in fields if pairs.has(name) and (name == "host" or name not in _USUAL)]
        spans = {name: words.spans(words.firsts + places[name]) for name in fields if name in places}
        texts |= words.cut({name: pairs.spans(name) for name in keyed} | spans)
        found.new_fields = _new_fields(input_format, words, pairs, usual.status)
    return found


class _Usual:
    """Where the usual fields stand in the bytes of some lines."""

    def __init__(self, lines: Lines) -> None:
        data, between = lines.joined(_PADDING)
        self._data, self._height, self._rows = data, len(between) - 1, np.arange(len(between) - 1)
        self._raw = raw = np.frombuffer(plain := without_escapes(data), np.uint8)
        self._escaped = plain is not data
        starts, ends = between[:-1] + 1, between[1:]
        quotes = places_of(plain, b'"')
        first, quotes = counts_before(quotes, between)[:-1], np.concatenate((quotes, np.full(8, between[-1])))
        first += 2 * (raw[quotes[first] - 2] != ord("]"))  # Apache writes an empty user name in quotes
        opening, closing, referrer_end, agent_end = (np.minimum(quotes[i:][first], ends) for i in (0, 1, 3, 5))

        self._eight = eight = eight_bytes(plain)
        time, after = self._time_start(opening - 2, starts), eight[closing + 1].view(np.uint8).reshape(-1, 8)
        digits, size_end = after - np.uint8(ord("0")), self._next_blank(closing + 6)
        fits = (time > starts + 2) & (raw[opening - 2] == ord("]")) & (size_end <= ends) & (after[:, 4] == ord(" "))
        fits &= (digits[:, 1] < 10) & (digits[:, 2] < 10) & (digits[:, 3] < 10)
        sized = digits[:, 5] < 10
        fits &= sized | (after[:, 5] == ord("-"))
        self.fits: Flags = fits
        client_end = self._next_blank(starts)
        self._plain = (client_end == time - 6) & (eight[client_end] & _SIX_BYTES == _NO_USER)

        method_end = self._next_blank(opening + 1)
        is_request = fits & (method_end < closing) & (raw[opening + 1] - ord("A") < 26)
        versioned = (eight[closing - 9] & _SIX_BYTES == _PROTOCOL) & (closing - 9 > method_end)
        combined = (raw[size_end + 1] == ord('"')) & (referrer_end + 2 < ends) & (raw[referrer_end + 2] == ord('"'))
        more = np.where(combined, agent_end + 1, size_end)
        self._spans = {
            "client": (starts, np.where(self._plain, client_end, time - 2), fits),
            "time": (time, opening - 2, fits),
            "method": (opening + 1, method_end, is_request),
            "path": (method_end + 1, closing - 9 * versioned, is_request),
            "status": (closing + 2, closing + 5, fits),
            "bytes": (closing + 6, size_end, fits & sized),
            "agent": (referrer_end + 3, agent_end, fits & combined),
        }
        self._more = np.where(fits, np.minimum(more, ends), ends), ends
        status = 100.0 * digits[:, 1] + 10.0 * digits[:, 2] + digits[:, 3]
        self.status = pl.Series(status) if fits.all() else pl.Series(np.where(fits, status, np.nan), nan_to_null=True)

    def cut(self, names: Collection[str]) -> dict[str, pl.Series]:
        """Returns these fields and the client. A line does not fit after all if what begins it makes no sense."""
        spans = {name: self._where(name) for name in {*names, "client"} - {"host"}}
        found = cut_fields(self._data, self._height, spans, escaped=self._escaped)
        if len(at := np.flatnonzero(self.fits & ~self._plain)):
            hosts, behind, first = found["client"][at].str.extract_groups(_FRONT).struct.unnest()
            found["client"] = found["client"].clone().scatter(at, first_of([first, behind]))
            found["host"] = placed([hosts], at, self._height)[0]
            self.fits &= found["client"].is_not_null().to_numpy()
        return found

    def more(self) -> Words | None:
        """Returns the words that the lines have after the usual fields, if any has some."""
        starts, ends = self._more
        if not (sizes := ends - starts).any():
            return None
        return Words(Lines(cut(self._data, [self._more])[0], ends=ends_of(sizes)), lists=True)

    def _where(self, name: str) -> Spans:
        starts, ends, has = self._spans[name]
        if has.all():
            return Spans(self._rows, starts, ends)
        rows = np.flatnonzero(has)
        return Spans(rows, starts[rows], ends[rows])

    def _next_blank(self, places: Indices) -> Indices:
        """Finds the first space or line end from each place on. It looks at eight bytes at once, as one integer."""
        found, rows = places.copy(), cast("Indices | slice", slice(None))
        for _ in range(_PADDING // 8 - 2):
            word = self._eight[found[rows]]
            blanks = (word - _EACH_BYTE * (ord(" ") + 1)) & ~word & _EACH_BYTE * 0x80
            found[rows] += np.bitwise_count((blanks - 1) & ~blanks) >> 3
            if blanks.all():
                break
            rows = self._rows[rows][blanks == 0] if blanks.any() else rows
        return found

    def _time_start(self, ends: Indices, line_starts: Indices) -> Indices:
        """Finds the first byte after the opening bracket. It is 0 where there is none."""
        starts = np.maximum(ends - _TIME_BYTES, 0)
        if len(odd := np.flatnonzero((self._raw[starts - 1] != ord("[")) | (starts <= line_starts))):
            backwards = np.maximum(ends[odd, None] - np.arange(_LONGEST_TIME), 0)
            brackets = self._raw[backwards] == ord("[")
            starts[odd] = (ends[odd] - brackets.argmax(axis=1) + 1) * brackets.any(axis=1)
        return np.asarray(starts * (self._raw[starts - 2] == ord(" ")))


def _unnamed(words: Words, pairs: Pairs, places: Mapping[str, int]) -> list[tuple[int, int]]:
    """Finds the places after the usual fields that have a value but no name. Returns the first row of each, and it."""
    found, bare = [], np.ones(len(words.starts), np.bool_)
    bare[pairs.at] = False
    most = int((words.stops - words.firsts).max(initial=0)) if bare.any() else 0
    for place in set(range(min(_PLACES, most))).difference(places.values()):
        rows = np.flatnonzero(words.firsts + place < words.stops)
        at = words.firsts[rows] + place
        starts, ends = words.starts[at], words.ends[at]
        quoted = words.raw[starts] == ord('"')
        sizes = ends - starts - 2 * quoted
        valued = (sizes > 1) | ((sizes == 1) & (words.raw[starts + quoted] != ord("-")))
        if len(rows := rows[valued & bare[at]]):
            found.append((int(rows[0]), place))
    return sorted(found)


def _new_fields(input_format: InputFormat, words: Words, pairs: Pairs, status: pl.Series) -> NewFields | None:
    keyed, unnamed = pairs.new_fields(input_format), _unnamed(words, pairs, input_format.places)
    if not unnamed or (keyed and keyed.row <= unnamed[0][0]):
        return keyed
    row = unnamed[0][0]
    columns = {place: words.column(words.firsts + place).slice(row, 1) for first, place in unnamed if first == row}
    return NewFields(row, _with_places(input_format, columns, status.slice(row, 1)))


def _with_places(input_format: InputFormat, columns: Mapping[int, pl.Series], status: pl.Series) -> InputFormat:
    """Names some words after the usual fields by the shape of their values."""
    names, places = list(input_format.names), dict(input_format.places)
    for place, column in sorted(columns.items()):
        shape = requests.shape_of(values := requests.values_of(column))
        repeats = (
            2 * (column.str.tail(3).cast(pl.Float64, strict=False) == status).sum()
            > column.filter(column != "-").count()
        )
        if shape == "seconds" and not re.match("[0-9]{10}", values[0]):
            name = requests.free_duration(names)
        else:
            name = "upstream" if shape == "socket" else "upstream_status" if shape == "number" and repeats else None
        names.append(name if name and name not in names else f"extra_{place + 1}")
        places[names[-1]] = place
    return replace(input_format, names=tuple(dict.fromkeys(names)), places=places)
