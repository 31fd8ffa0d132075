"""A log record's level, from a field or from the words at its start."""

import functools
import itertools
import re

import numpy as np
import polars as pl

from monitor.core.records import LEVEL, LEVELS

_NAMES = {
    "debug": "trace debug dbg verbose fine finer finest",
    "info": "info information informational inf notice",
    "warning": "warn warning wrn",
    "error": "error err severe",
    "critical": "fatal critical crit alert emerg emergency panic dpanic",
}
WORDS = "|".join(sorted(" ".join(_NAMES.values()).split(), key=len, reverse=True))
_SYSLOG = ("critical", "critical", "critical", "error", "warning", "info", "info", "debug")
_BY_WORD = {word: level for level, words in _NAMES.items() for word in words.split()} | {"log": "info"}
_BY_FIELD = (
    _BY_WORD
    | dict(zip("vdiwef", ("debug", "debug", "info", "warning", "error", "critical"), strict=True))
    | dict(zip(("10", "20", "30", "40", "50", "60"), ("debug", "debug", *list(_NAMES)[1:]), strict=True))  # pino
    | {str(number): level for number, level in enumerate(_SYSLOG)}
)
_BY_PRIORITY = {str(number): _SYSLOG[number % 8] for number in range(192)} | _BY_WORD
_LEVELS = pl.Series(LEVEL, [*LEVELS, None], pl.Enum(LEVELS))

# "error" in the middle of a sentence is no level: it must shout, stand in brackets, or come first.
_EDGE = r"(?-u:\b)"
_IN_TEXT = (
    rf"{_EDGE}(?:{WORDS.upper()}){_EDGE}|{_EDGE}LOG:|(?:\[|\[[a-z_]+:|<|level=)(?:{WORDS})(?: *[\]>]| )"
    rf"|^[\],\s]*(?:(?i-u:{WORDS})(?::|\t|  )|(?:{WORDS.title()}) +[-|\[])"
)
_TAG = r"(?:[0-9]+|\[[^\]]*\])"
_GAP = r"[\]\s,:|-]*"
_HEADER = rf"^{_GAP}(?:(?:{_TAG}{_GAP})*?\[?(?i-u:{WORDS}) *[\]\s:|]{_GAP}(?:\[[^\]]*\]{_GAP})?)?"
_HEAD = 120


def in_text(text: pl.Expr) -> pl.Expr:
    """The word that tells the level, with the marks around it."""
    return text.str.head(_HEAD).str.extract(_IN_TEXT, 0)


def read(found: pl.Series, field: pl.Series | None, name: str) -> pl.Series:
    """LEVEL: what the field of that name says or, where it is null, what was `found` in the text."""
    told = [None] * len(found) if field is None else field.to_list()
    places = np.fromiter(map(_place, found.to_list(), told, itertools.repeat(name)), np.uint32, len(found))
    return _LEVELS[pl.Series(places)]


@functools.lru_cache(1024)
def _place(found: str | None, told: str | None, name: str) -> int:
    if told is not None:
        level = (_BY_PRIORITY if name.lower() == "priority" else _BY_FIELD).get(told.strip().lower())
    else:
        level = _BY_WORD.get(re.findall("[a-z]+", found.lower())[-1]) if found else None
    return (*LEVELS, None).index(level)


def without_header(text: pl.Expr) -> pl.Expr:
    """Drops the process id, the level and the thread that follow the time in most logs."""
    return text.str.strip_prefix(text.str.extract(_HEADER, 0))
