"""Groups masked messages into templates as they come, and says how bad each template is.

Messages with the same words are one template, and so are messages that differ only where a template has a variable. As
in Drain, that is found by comparing messages of one length, word by word. A place is learnt to be a variable when it
keeps bringing words that the log has never had. So random names become a variable, while a few words that recur keep
their own templates. A message never moves from its template to another, so that a template's series keeps its meaning.
"""

import itertools
import math
import re
import zlib
from collections import Counter
from collections.abc import Container, Sequence

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.records import LEVELS
from monitor.features.templates.details import GRAVE, TROUBLE
from monitor.features.templates.masks import WILDCARD

CALM, WORRYING, ERROR = range(3)
"""The grades of a template. Messages of different grades are never one template."""

_LEAST_FIXED = 2  # words, beside the variables
# How many times unheard-of words must come, where a message has three other words for each of them, or else fewer.
_STRANGERS = (4, 8)
_FAMILIAR = 4.0  # the episodes that an error starts with, if it is no news
_DEBUG, _WARNING = (1 + LEVELS.index(level) for level in ("debug", "warning"))
_WORD = re.compile(r"<\*>|\w(?:[\w.$'-]*\w)?(?:\(|: ?(?=<)| ?=)?")
_NAMING = ("(", ":", " ", "=")  # a word that ends so is the name of something, and never varies
# No word of a language has so many consonants in a row, but the random part of a name often does.
_RANDOM = re.compile(r"[\w.]*[-_](?:[\w.-]*[-_])?[a-z]*[b-df-hj-np-tv-xz]{5}[a-z]*(?<!https)|[b-df-hj-np-tv-xz]{6,}")
# These only count trouble, or set a limit for it.
_HARMLESS = (
    r"(?i-u)(?:<\*>|\bno|\bwithout|\bon) (?:errors|failures)\b|\bno error|<\*> failed[,.)]|\w+="
    r"|\b(?:timeout|errors|failures)[: ]+(?:of |set to )?<"
)
_MEANT = pl.first().str.replace_all(_HARMLESS, " ")
_SAYS = _MEANT.str.contains(rf"(?i-u)\b(?:{TROUBLE})\b").alias("trouble"), _MEANT.str.contains(f"(?i-u){GRAVE}")

_Words = tuple[str, ...]


class Template(msgspec.Struct):
    id: int
    text: str
    grade: int
    name: str  # its text, and where another has the same, its grade too
    episodes: float = 0.0  # for an error: how often it has come lately, each time after a quiet spell
    last_seen: float | None = None  # for an error: when it last had a line


def grades(texts: pl.Series, levels: np.ndarray) -> list[int]:
    """Grades masked messages by their level numbers and by their words."""
    trouble, grave = (column.to_numpy() for column in texts.to_frame().select_seq(_SAYS))
    heard = levels != _DEBUG
    worrying = np.where((levels == _WARNING) | (trouble & heard), WORRYING, CALM)
    found: list[int] = np.where((levels > _WARNING) | (grave & heard), ERROR, worrying).tolist()
    return found


def _words(text: str) -> _Words:
    return tuple(WILDCARD if _RANDOM.fullmatch(word) else word for word in _WORD.findall(text))


def _key_of(words: _Words, grade: int) -> int:
    return hash((grade, frozenset(words) - {WILDCARD}))


def _with_variables(words: _Words, places: Sequence[int]) -> _Words:
    blanked = list(words)
    for place in places:
        blanked[place] = WILDCARD
    return tuple(blanked)


def _gaps_of(words: _Words, grade: int) -> list[int]:
    """Returns, for an error, a hash of what is left of it without each of its words."""
    if grade != ERROR or len(words) - words.count(WILDCARD) <= _LEAST_FIXED + 1:
        return []
    return [hash(_with_variables(words, [place])) for place, word in enumerate(words) if word != WILDCARD]


class TemplateMiner:
    def __init__(self, templates: list[Template]) -> None:
        self._index(templates)

    def template_of(self, text: str, grade: int) -> Template:
        """Returns the oldest template that fits a masked message, or makes one."""
        words = _words(text)
        fits = [self._by_words.get(_key_of(words, grade))]
        for variables in self._variables.get(len(words), ()):
            fits.append(self._by_order.get(hash((grade, _with_variables(words, variables)))))
        if known := [place for place in fits if place is not None]:
            return self.templates[min(known)]
        strangers, frame, needed = self._strangers_in(words, grade)
        if varies := self._frames[frame] + 1 >= needed:
            places = itertools.count()
            text = _WORD.sub(lambda word: WILDCARD if next(places) in strangers else word[0], text)
        name = text + f" ({('info', 'warning', 'error')[grade]})" * (text in self._names)
        # An error is no news if many others differ from it in one place, or if it is a calm message at another level.
        has_kin = any(self._gaps[gap] >= _STRANGERS[0] for gap in _gaps_of(words, grade))
        is_familiar = varies or has_kin or _key_of(words, CALM) in self._by_words
        self._keep(Template(zlib.crc32(name.encode()), text, grade, name, _FAMILIAR * is_familiar))
        return self.templates[-1]

    def forget(self, in_use: Container[int]) -> None:
        """Makes room, by dropping the oldest templates that are not in use. Errors go last."""
        unused = sorted((each for each in self.templates if each.id not in in_use), key=lambda each: each.grade)
        gone = {each.id for each in unused[: len(self.templates) - limits.TEMPLATES * 4 // 5]}
        self._index([each for each in self.templates if each.id not in gone])

    def _index(self, templates: list[Template]) -> None:
        self.templates: list[Template] = []  # oldest first
        # These hold hashes, which take far less memory than the words would.
        self._by_words: dict[int, int] = {}  # the place of a template, by its grade and the set of its words
        self._by_order: dict[int, int] = {}  # the same by its words in order, if it has variables
        self._variables: dict[int, set[tuple[int, ...]]] = {}  # where those stand, by the number of words
        self._heard: set[int] = {hash(WILDCARD)}  # every word
        self._frames: Counter[int] = Counter()  # what was left of each template, without the words that it brought
        self._gaps: Counter[int] = Counter()  # what is left of each error, without any one word
        self._names: set[str] = set()
        for template in templates:
            self._keep(template)

    def _strangers_in(self, words: _Words, grade: int) -> tuple[list[int], int, float]:
        """Returns where words are unheard of, a hash of the rest, and how often that must come to be a template."""
        at = [place for place, word in enumerate(words) if hash(word) not in self._heard and not word.endswith(_NAMING)]
        fixed = len(words) - words.count(WILDCARD) - len(at)
        if not at or fixed < max(_LEAST_FIXED, len(at)):
            return [], 0, math.inf
        return at, hash((grade, _with_variables(words, at))), _STRANGERS[fixed < 3 * len(at)]

    def _keep(self, template: Template) -> None:
        words, grade = _words(template.text), template.grade
        self._by_words.setdefault(_key_of(words, grade), len(self.templates))
        variables = tuple(place for place, word in enumerate(words) if word == WILDCARD)
        if variables and len(words) - len(variables) >= _LEAST_FIXED:
            self._variables.setdefault(len(words), set()).add(variables)
            self._by_order.setdefault(hash((grade, words)), len(self.templates))
        self._frames[self._strangers_in(words, grade)[1]] += 1
        self._gaps.update(_gaps_of(words, grade))
        self._heard.update(map(hash, words))
        self._names.add(template.name)
        self.templates.append(template)
