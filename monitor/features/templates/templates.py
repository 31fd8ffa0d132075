"""Groups a whole set of masked messages into templates, for a fit and for `inspect`.

Two messages are alike when masking left the same words. Where several differ in just one word, that word varies too.
"""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.core.arrays import Indices
from monitor.core.distinct import distinct, places
from monitor.features.templates.masks import WILDCARD

_VARIANTS = 5
_LEAST_FIXED = 3
_MOST_VARYING = 3
_AT_ONCE = 2_000  # texts: their words take many times their memory
# The same sentence is the same event, whichever program wrote it.
_PROGRAM = r"^[^ ]+: (\S+ \S+ \S)|[^ ]+\[<\*>\]"
# A word with one of these after it is the name of something, and never varies.
_NAMING = r"\(|: ?<| ?="
_NO_WORD = r"[^\pL\pM_ =.$'-]+|(?-u:\B)[.$'-]+|[.$'-]+(?-u:\B)"  # the last four may stand inside a word
_PIECES = pl.first().str.replace(_PROGRAM, "${1}").str.replace_all(_NAMING, " = ").str.replace_all(_NO_WORD, " ")

Hashes = NDArray[np.uint64]


class _Words:
    """The words of many texts. A text is known by the sum of its words' hashes, so one is taken out by subtracting."""

    def __init__(self, texts: pl.Series) -> None:
        lists = texts.to_frame().select(_PIECES.str.split(" ")).to_series()
        pieces = lists.explode(empty_as_null=False)
        owners = np.repeat(np.arange(len(texts)), lists.list.len().to_numpy())
        hashes, (nothing, sign) = pieces.hash().to_numpy(), pl.Series(["", "="]).hash()
        # Each word counts once, so that a list is the same at any length.
        once, _ = distinct(hashes, owners)
        once = once[(hashes[once] != nothing) & (hashes[once] != sign)]
        self._pieces, self._places, self.owners, self._hashes = pieces, once, owners[once], hashes[once]
        self.counts = np.bincount(self.owners, minlength=len(texts))
        self._fixed = hashes.take(once + 1, mode="clip") == sign
        self._before = np.where(np.diff(self.owners, prepend=-1) == 0, np.roll(self._hashes, 1), np.uint64(1))
        self.sums = np.zeros(len(texts), np.uint64)
        np.add.at(self.sums, self.owners, self._hashes)

    def spelled(self, at: Indices) -> pl.Series:
        return self._pieces.gather(self._places[at])

    def gaps(self) -> tuple[Indices, Hashes]:
        """Returns the words that might vary, and for each what its text is without it, and where it stands."""
        at = np.flatnonzero(~self._fixed & (self.counts[self.owners] > _LEAST_FIXED))
        return at, self.sums[self.owners[at]] - self._hashes[at] + 3 * self._before[at]

    def take_out(self, at: Indices) -> Indices:
        """Takes the first of these words out of each text, and returns those."""
        owners, first = np.unique(self.owners[at], return_index=True)
        at = at[first]
        self.sums[owners] -= self._hashes[at]
        self.counts[owners] -= 1
        self._fixed[at] = True
        return at


class Templates:
    """The templates of some masked texts. Give the commonest first: each template is worded after its first text."""

    def __init__(self, texts: pl.Series) -> None:
        self._texts = texts
        self._gaps: list[Hashes] = []
        self._varying: dict[int, list[str]] = {}
        words = _Words(texts)
        for _ in range(_MOST_VARYING):
            at, gaps = words.gaps()
            variants = pl.DataFrame({"gap": gaps, "text": words.sums[words.owners[at]]}).unique()
            self._gaps.append(variants.group_by("gap").len().filter(pl.col("len") >= _VARIANTS)["gap"].to_numpy())
            taken = words.take_out(at[places(gaps, self._gaps[-1]) >= 0])
            for owner, word in zip(words.owners[taken].tolist(), words.spelled(taken), strict=True):
                self._varying.setdefault(owner, []).append(word)
        self._sums, self._firsts, group = np.unique(words.sums, return_index=True, return_inverse=True)
        self.leaders: Indices = self._firsts[group]
        """For each text, the first text of its template."""
        self._last = np.empty(0, np.uint64), np.empty(0, np.intp)

    def wording(self, leader: int) -> str:
        """Returns the text of a template, given the first of its texts."""
        text: str = self._texts[leader]
        for word in self._varying.get(leader, ()):
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", WILDCARD, text)
        return text

    def match(self, texts: pl.Series) -> Indices:
        """Returns, for each of some other texts, the first text of its template, or -1."""
        # An anomaly's texts come twice running: to be scored, and to be explained.
        before, matches = self._last
        hashes = texts.hash().to_numpy()
        at = places(hashes, before)
        found, fresh = np.append(matches, -1)[at], np.flatnonzero(at < 0)
        for start in range(0, len(fresh), _AT_ONCE):
            found[fresh[start : start + _AT_ONCE]] = self._match(texts[fresh[start : start + _AT_ONCE]])
        self._last = hashes, found
        return found

    def _match(self, texts: pl.Series) -> Indices:
        words = _Words(texts)
        for known in self._gaps:
            if len(known):
                at, gaps = words.gaps()
                words.take_out(at[places(gaps, known) >= 0])
        return np.append(self._firsts, -1)[places(words.sums, self._sums)]
