"""Groups masked messages into templates as they come, and says how bad each template is.

The rules are those of templates.py, applied one message at a time, much as Drain does: messages with the same words are
one template, and a place in which several different words have stood is a variable. A message never moves from its
template to another, so that a template's series keeps its meaning.
"""

import re
import zlib
from collections import Counter
from collections.abc import Container, Iterator

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.records import LEVELS
from monitor.features.templates.details import GRAVE, TROUBLE
from monitor.features.templates.masks import WILDCARD
from monitor.features.templates.templates import LEAST_FIXED

CALM, WORRYING, ERROR = range(3)
"""The grades of a template. Messages of different grades are never one template."""

_VARIANTS = 4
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

_Gap = tuple[int, int]  # a message's grade and words with one word left out, and the word before that one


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


class _Shape:
    """The words of a text. They are known by the sum of their hashes, so one is taken out by subtracting."""

    def __init__(self, text: str, grade: int) -> None:
        self._before: dict[str, str] = {}  # for each word, the word before it
        self._variables: set[str] = set()  # the words before a variable
        last = ""
        for word in _WORD.findall(text):
            if word == WILDCARD or _RANDOM.fullmatch(word):
                self._variables.add(last)
            else:
                self._before.setdefault(word, last)
                last = word
        self.key = grade + sum(map(hash, self._before))

    def gaps(self) -> Iterator[tuple[_Gap, str]]:
        """Gives each word that might be a variable, with the gap that it would leave."""
        if len(self._before) > LEAST_FIXED:
            for word, before in self._before.items():
                if not word.endswith(_NAMING):
                    yield (self.key - hash(word), hash(before)), word

    def variables(self) -> list[_Gap]:
        """Returns the gaps that the text's own variables leave."""
        return [(self.key, hash(before)) for before in self._variables]


class TemplateMiner:
    def __init__(self, templates: list[Template]) -> None:
        self._index(templates)

    def template_of(self, text: str, grade: int) -> Template:
        """Returns the oldest template that fits a masked message, or makes one."""
        shape = _Shape(text, grade)
        gaps = list(shape.gaps())
        fits = [self._by_words.get(shape.key), *(self._by_variable.get(gap) for gap, _ in gaps)]
        if known := [place for place in fits if place is not None]:
            return self.templates[min(known)]
        varying = next((word for gap, word in gaps if self._variants[hash(gap)] >= _VARIANTS - 1), None)
        if varying:
            text = re.sub(rf"(?<!\w){re.escape(varying)}(?!\w)", WILDCARD, text)
            shape = _Shape(text, grade)
        name = text + f" ({('info', 'warning', 'error')[grade]})" * (text in self._names)
        self._keep(Template(zlib.crc32(name.encode()), text, grade, name, _VARIANTS * bool(varying)), shape)
        return self.templates[-1]

    def forget(self, in_use: Container[int]) -> None:
        """Makes room, by dropping the oldest templates that are not in use. Errors go last."""
        unused = sorted((each for each in self.templates if each.id not in in_use), key=lambda each: each.grade)
        gone = {each.id for each in unused[: len(self.templates) - limits.TEMPLATES * 4 // 5]}
        self._index([each for each in self.templates if each.id not in gone])

    def _index(self, templates: list[Template]) -> None:
        self.templates: list[Template] = []  # oldest first
        self._by_words: dict[int, int] = {}
        self._by_variable: dict[_Gap, int] = {}
        self._variants: Counter[int] = Counter()  # by the hash of a gap
        self._names: set[str] = set()
        for template in templates:
            self._keep(template, _Shape(template.text, template.grade))

    def _keep(self, template: Template, shape: _Shape) -> None:
        self._by_words.setdefault(shape.key, len(self.templates))
        for gap in shape.variables():
            self._by_variable.setdefault(gap, len(self.templates))
        self._variants.update(hash(gap) for gap, _ in shape.gaps())
        self._names.add(template.name)
        self.templates.append(template)
