"""Reads the logs of web servers, proxies and load balancers, whose lines are words in a fixed order.

Each field is found by its place among the words, counted from the start of the line or from the request. A known
layout says what stands where. For a layout that nobody knows, the shape of the
values says it: an address is a client, a decimal number a duration, and three digits after the request a status.
"""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.core.arrays import Indices
from monitor.core.records import TEXT, InputFormat
from monitor.formats.lines import Cells, Lines, begins
from monitor.formats.logs import levels
from monitor.formats.names import Names, suggests_time
from monitor.formats.spans import eight_bytes, joined
from monitor.formats.words import QUOTE, Pairs, Words

METHODS = "GET|POST|PUT|DELETE|HEAD|PATCH|OPTIONS"
STATUS = "[1-5][0-9][0-9]"
STATUSES = {*(str(each.value) for each in HTTPStatus), "444", "499"}
_TARGET = rf'(?-u:\b)(?:{METHODS})[ \t|;,"]+(?:/|https?://)'
POSSIBLY = rf'.*?(?:{_TARGET}|method="?(?:{METHODS}))'
SURELY = (
    rf'.*?(?:{_TARGET}[^ ]*(?: HTTP/[0-9.]+)?"? +(?:- |status[:=] ?)?{STATUS}(?:$| [^ms])'
    rf'|\| *{STATUS} *\|.*{_TARGET}|method="?(?:{METHODS}).* status={STATUS})'
)

_PLACES = 16  # words on each side of the request that may be fields
_SAMPLED = 200
_MARKS = "[]();, "  # around a value in a layout that nobody knows
_METHOD_STARTS = [int.from_bytes(method[:3].encode(), "little") for method in METHODS.split("|")]
_ADDRESS = r"(?:(?:[0-9]{1,3}\.){3}[0-9]{1,3}|\[?[0-9a-f:]*(?:::|(?::[0-9a-f]{1,4}){7})[0-9a-f:.]*\]?)"
_AND_MORE = "(?:(?:, | : ).+)?"
_SHAPES = {
    "request": f"(?:{METHODS}) [^ ]+(?: [^ ]+)?",
    "method": METHODS,
    "path": "/.*",
    "seconds": rf"[0-9]+\.[0-9]+{_AND_MORE}|[0-9.]+ ?(?:ns|[uµμ]s|ms|s)",
    "number": f"[0-9]+{_AND_MORE}",
    "address": _ADDRESS + _AND_MORE,
    "socket": rf"(?:(?:https?://)?{_ADDRESS}:[0-9]+/?|unix:[^ ]+){_AND_MORE}",
    "agent": r"Mozilla/.*|(?!HTTP/|TLS)[A-Za-z][\w-]+/[0-9]+\.[0-9].*",
}


@dataclass(frozen=True)
class Layout:
    """A known order of words, such as `client ... [time] request status bytes`.

    A dash is a word of no interest. The words after `...` are counted from the request, which is the first word in
    quotes. The time in brackets may have a space in it.
    """

    words: str
    looks: str
    parts: Mapping[str, str]  # for a field that is only a part of its word, the regular expression for that part

    def describe(self, lines: pl.DataFrame, name: str, *, named: bool) -> InputFormat:
        return InputFormat(format=name, names=tuple(each for word in self._places for each in _fields_in(word)))

    def cells(
        self, lines: Lines, input_format: InputFormat, fields: Collection[str], numeric: Collection[str]
    ) -> Cells:
        fits = begins(lines.text, self.looks)
        words = Words(lines.only(fits), lists=True)
        quoted = np.flatnonzero(words.raw[words.starts] == QUOTE)
        request = words.first_of(quoted)
        at = {word: (request if late else words.firsts) + place for word, (late, place) in self._places.items()}
        spans = {name: words.spans(at[name]) for name in (*fields, "request") if name in at}
        if "[time]" in at:
            end = at["[time]"]
            spans["time"] = words.bracketed(end - (words.initials(end) != ord("[")), end)
        texts = words.cut(spans)
        if "request" in at:
            texts |= method_and_path(texts["request"])
        texts |= {name: texts[name].str.extract(part, 0) for name, part in self.parts.items() if name in texts}
        return Cells(texts, fits=fits, fault=f"it is no {input_format.format} line", body=lines.text.clear(len(fits)))

    @functools.cached_property
    def _places(self) -> dict[str, tuple[bool, int]]:
        """Says for each word whether it is counted from the request, and its place."""
        early, _, late = (part.split() for part in self.words.partition("..."))
        places = {word: (False, place) for place, word in enumerate(early)}
        places |= {word: (True, place - late.index("request")) for place, word in enumerate(late)}
        return {word: place for word, place in places.items() if word != "-"}


class ByShape:
    """The syntax of requests in a layout that nobody knows, with blanks or with another separator between the words."""

    def describe(self, lines: pl.DataFrame, name: str, *, named: bool) -> InputFormat | None:
        text = lines[TEXT].head(_SAMPLED)
        found = (self._with_separator(text, InputFormat(format=name, separator=mark)) for mark in "\t |;,")
        return next(filter(None, found), None)

    def cells(
        self, lines: Lines, input_format: InputFormat, fields: Collection[str], numeric: Collection[str]
    ) -> Cells:
        text = lines.text
        words, origin = self._split(text, input_format.separator)
        pairs, places, status = Pairs(words), input_format.places, Names(input_format.names).for_role("status") or ""
        asked = {*fields, status}
        if "request" in places:
            asked = asked - {"method", "path"} | {"request"}
        texts = words.cut(
            {name: words.spans(origin + places[name]) if name in places else pairs.spans(name) for name in asked}
        )
        texts = {name: column.str.strip_chars(_MARKS if name != "agent" else " ") for name, column in texts.items()}
        if "request" in places:
            texts |= method_and_path(texts["request"])
        fits = texts[status].str.contains(f"^{STATUS}$").fill_null(False)
        # A line with a level is a program's message, which may say more than its request does.
        body = text.set(~text.str.contains(levels.IN_TEXT), None)
        return Cells(texts, fits=fits, fault="it is no request", body=body, new_fields=pairs.new_fields(input_format))

    @staticmethod
    def _split(text: pl.Series, separator: str) -> tuple[Words, Indices]:
        """Returns the words, and the one in each line that places are counted from: the method's, or the first."""
        words = Words(Lines(text), separator, lists=True)
        if separator != " ":
            return words, words.firsts
        starts = words.starts + (words.raw[words.starts] == QUOTE)
        methods = np.isin(eight_bytes(words.data)[starts] & 0xFFFFFF, _METHOD_STARTS)
        return words, words.first_of(np.flatnonzero(methods))

    def _with_separator(self, text: pl.Series, found: InputFormat) -> InputFormat | None:
        words, origin = self._split(text, found.separator)
        keys, span = Pairs(words).keys(), range(-_PLACES if found.separator == " " else 0, _PLACES)
        values = {place: values_of(words.column(origin + place)) for place in span}
        shapes = {place: shape_of(each) for place, each in values.items() if 2 * len(each) > len(text)}
        request = next((place for place, shape in shapes.items() if shape in ("request", "method")), None)
        if request is None:
            keyed = all(map(Names(keys).for_role, ("method", "status")))
            return replace(found, names=keys) if keyed else None
        places = {str(shapes.pop(request)): request}
        if "method" in places and request + 1 in shapes:
            places["path"] = request + 1
        order = sorted(shapes.keys() - places.values(), key=lambda place: (place < request, abs(place - request)))
        if not Names(keys).for_role("status"):
            statuses = (place for place in order if _most(values[place], STATUSES) and not _unit(values, place))
            if (status := next(statuses, None)) is None:
                return None
            places["status"] = status
        for place in sorted(order):
            name = _name_in_line(place, shapes[place], values, places)
            if name and place not in places.values() and name not in places and not Names(keys).for_role(name):
                places[name] = place
        names = [each for name in places for each in _fields_in(name)]
        return replace(found, names=tuple(dict.fromkeys([*names, *keys])), places=places)


def method_and_path(requests: pl.Series) -> dict[str, pl.Series]:
    """Parts request lines such as `GET /a HTTP/1.1`. What a scanner sends in their place has neither."""
    method, path = requests.str.split_exact(" ", 1).struct.unnest()
    if path.has_nulls() or not ((method >= "A") & (method < "[")).all():
        sound = (path.is_not_null() & (method >= "A") & (method < "[")).fill_null(False)
        method, path = method.set(~sound, None), path.set(~sound, None)
    return {"method": method, "path": path}


def are_upstreams(values: pl.Series) -> bool:
    """Tells whether a field of another name, such as `ua`, holds the addresses and ports of upstreams."""
    return shape_of(values_of(values)) == "socket"


def tidied(role: str, values: pl.Series) -> dict[str, pl.Series]:
    """Returns one of the usual text fields as slices and keys want it, under its usual name."""
    if role in ("client", "upstream", "agent") and (dashes := values == "-").any():
        values = values.set(dashes, None)
    if role == "client" and _has_any(values, b",:"):  # the first of the proxies' list, without its port
        values = values.str.replace(r"^(?:([0-9.]+):[0-9]+|\[([^\]]+)\]:[0-9]+|([^,]+),.*)$", "${1}${2}${3}")
    if role == "path" and (values >= "h").any():  # a proxy logs the whole URL
        values = values.str.replace("^https?://[^/?]*/?", "/")
    if role == "upstream" and _has_any(values, b" "):
        # After a retry nginx lists each upstream that it tried. The first one failed, and the last one served.
        failed = values.str.extract("^([^ ,]+), ", 1)
        return {role: values.str.replace("^.*(?:, | : )", ""), "failed_upstream": failed}
    return {role: values}


def _has_any(values: pl.Series, marks: bytes) -> bool:
    """One search of the joined values takes a third of the time of a search in each."""
    return any(map(joined(values).__contains__, marks))


def _fields_in(word: str) -> tuple[str, ...]:
    return ("method", "path") if word == "request" else (word.strip("[]"),)


def values_of(column: pl.Series) -> list[str]:
    """Returns the first values of a column, without the marks around them."""
    values = (value.strip(_MARKS) for value in column.drop_nulls().head(50 * _SAMPLED) if value not in ("", "-"))
    return list(values)[:_SAMPLED]


def _most(values: Sequence[str], among: Collection[str]) -> bool:
    return sum(value in among for value in values) >= 0.9 * len(values) > 0


def shape_of(values: Sequence[str]) -> str | None:
    """Returns the shape that most of the values have."""
    for shape, pattern in _SHAPES.items():
        if 2 * sum(bool(re.fullmatch(pattern, value)) for value in values) > len(values):
            return shape
    return None


def _unit(values: Mapping[int, Sequence[str]], place: int) -> str | None:
    """Returns the name for a number whose unit is the next word."""
    units = {
        "duration_ms": ("ms", "msec", "msecs"),
        "duration_us": ("us", "µs"),
        "request_time": ("s", "sec", "secs", "seconds"),
    }
    return next((name for name, words in units.items() if _most(values.get(place + 1, ()), words)), None)


def _name_in_line(
    place: int, shape: str | None, values: Mapping[int, Sequence[str]], taken: Mapping[str, int]
) -> str | None:
    if shape in ("address", "socket"):
        return "client" if "client" not in taken else "upstream" if shape == "socket" else None
    if shape not in ("seconds", "number"):
        return shape if shape in ("agent", "path") else None
    before = values.get(place - 1) or [""]
    label = before[0].removesuffix(":") if re.fullmatch("[A-Za-z_]+:", before[0]) and _most(before, before[:1]) else ""
    if name := _unit(values, place) or (label and not suggests_time(label) and label):
        return name
    if not label and before[0].endswith(":"):  # lines of several kinds have different numbers here
        return None
    if shape == "seconds":
        return None if re.match("[0-9]{10}", values[place][0]) else free_duration(taken)  # that is a time
    # A whole number in front of the request is more likely the id of a process than a measurement.
    if place < min(taken.get(name, _PLACES) for name in ("request", "method", "status")):
        return None
    return "bytes" if "bytes" not in taken else f"extra_{place}"


def free_duration(taken: Collection[str]) -> str | None:
    """Returns the name for a bare duration. The first two in a line are nearly always these."""
    return next((name for name in ("request_time", "upstream_time") if name not in taken), None)
