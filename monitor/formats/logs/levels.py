"""Tells a log record's level, from a field or from the words at the start of its message."""

import functools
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

# A level is worked with as its place in LEVELS, or as one of these two.
_NONE = len(LEVELS)
_UNSAID = _NONE + 1  # info, unless the message says otherwise: systemd gives that priority to all that a service prints
_DEBUG, _INFO, _WARNING, _ERROR, _CRITICAL = range(_NONE)
_LEVELS = pl.Series(LEVEL, [*LEVELS, None, "info"], pl.Enum(LEVELS))

_BY_WORD = {word: LEVELS.index(level) for level, words in _NAMES.items() for word in words.split()} | {"log": _INFO}
_BY_FIELD = (
    _BY_WORD
    | dict.fromkeys(("note", "system", "normal", "config", "i"), _INFO)
    | dict.fromkeys(("v", "d", "d1", "d2", "d3", "d4", "d5"), _DEBUG)
    | {"w": _WARNING, "e": _ERROR, "f": _CRITICAL}
)
_SYSLOG = (_CRITICAL, _CRITICAL, _CRITICAL, _ERROR, _WARNING, _INFO, _UNSAID, _DEBUG)
# Each program has its own scale of numbers and signs, and those of an unknown one are no level.
_SCALES = {
    "syslog": {str(number): _SYSLOG[number % 8] for number in range(192)},
    "pino": {"10": _DEBUG, "20": _DEBUG, "30": _INFO, "40": _WARNING, "50": _ERROR, "60": _CRITICAL},
    "redis": {".": _DEBUG, "-": _DEBUG, "*": _INFO, "#": _WARNING},
}

# "error" in the middle of a sentence is no level: it must be in capitals, stand in brackets, or come first.
_EDGE = r"(?-u:\b)"
IN_TEXT = (
    rf"{_EDGE}(?:{WORDS.upper()}){_EDGE}|{_EDGE}LOG:|(?:\[|\[[a-z_]+:|<|level=)(?:{WORDS}|{WORDS.title()})(?: *[\]>]| )"
    rf"|^[\],\s]*(?:(?i-u:{WORDS})(?::|\t|  )|(?:{WORDS.title()}) +[-|\[])"
)
_TAG = r"(?:[0-9]+|\[[^\]]*\])"
_GAP = r"[\]\s,:|-]*"
_HEADER = rf"^{_GAP}(?:(?:{_TAG}{_GAP})*?\[?(?i-u:{WORDS}) *[\]\s:|]{_GAP}(?:\[[^\]]*\]{_GAP})?)?"
_HEAD = 120


def in_text(text: pl.Expr) -> pl.Expr:
    """Finds the word that tells the level, with the marks around it."""
    return text.str.head(_HEAD).str.extract(IN_TEXT, 0)


def of_words(found: pl.Series) -> pl.Series:
    """Returns the places of the levels that `in_text` has found."""
    return pl.Series(LEVEL, np.fromiter(map(_place, found.to_list()), np.uint8, len(found)))


@functools.lru_cache(1024)
def _place(found: str | None) -> int:
    return _BY_WORD.get(re.findall("[a-z]+", found.lower())[-1], _NONE) if found else _NONE


def scale_of(format: str, field: str, names: tuple[str, ...]) -> str:
    """Returns the name of the scale that a field's numbers or signs are on."""
    if field.lower() in ("priority", "severity") or "short_message" in names:  # the last is GELF
        return "syslog"
    return "redis" if format == "redis" else "pino"


def of_field(values: pl.Series, scale: str) -> pl.Series:
    """Returns the places of the levels that a field gives, or null where it gives none."""
    spelling, places = _table(scale)
    known = values.to_frame().select_seq(spelling).to_series()
    if known.null_count() > values.null_count():
        known = values.str.strip_chars().str.to_lowercase().to_frame().select_seq(spelling).to_series()
    return places[known]


@functools.cache
def _table(scale: str) -> tuple[pl.Expr, pl.Series]:
    """Returns what numbers the spellings of a scale, and the level of each."""
    words = _BY_FIELD | _SCALES[scale]
    words |= {word.upper(): place for word, place in words.items()}
    spelling = pl.first().cast(pl.Enum(list(words)), strict=False).to_physical().cast(pl.UInt32)
    return spelling, pl.Series(LEVEL, list(words.values()), pl.UInt8)


def are_levels(values: pl.Series) -> bool:
    """Tells whether a field of another name holds levels, as Kubernetes' `type` and MongoDB's `s` do."""
    first = values.drop_nulls().head(100)
    spelled = {value.lower() if len(value) > 2 else value for value in first}
    return 2 * values.count() > len(values) and spelled <= {*_BY_WORD, "normal", *"DIWEF", "D1", "D2"} - {"log"}


def combined(in_field: pl.Series | None, in_words: np.ndarray) -> pl.Series:
    """Returns LEVEL, which a field decides where there is one, and otherwise the message."""
    if in_field is not None:
        told = (in_field.fill_null(_NONE) if in_field.has_nulls() else in_field).to_numpy()
        in_words = np.where((told >= _NONE) & (in_words < _NONE), in_words, told)
    return _LEVELS[pl.Series(in_words.astype(np.uint32))]


def without_header(text: pl.Expr) -> pl.Expr:
    """Drops the process id, the level and the thread that follow the time in most logs."""
    return text.str.strip_prefix(text.str.extract(_HEADER, 0))
