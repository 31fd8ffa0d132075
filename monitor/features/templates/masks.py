"""Masks the parts of a message that vary. The result depends on that message alone."""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.core.arrays import Indices
from monitor.core.masking import MASK, Redactor, rewritten
from monitor.core.memo import Memo
from monitor.features.templates.details import details_of

WILDCARD = "<*>"
_TEMPLATE_CHARACTERS = 250

# Until the last step whatever varies is written 0, as words with a digit already are in a record's message.
_EDGE = r"(?-u:\b)"
_CALENDAR = "Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_NAME = r"[A-Za-z0_-]+"
_VARIABLES = (
    rf"{_EDGE}(?:(?:{_CALENDAR}),? +)+0",
    rf"0 ?(?:[KMGTk]i?B|B|bytes?|[mnu]?s|secs?|seconds?|minutes?|[AP]M|UTC|GMT|[A-Z]{{1,2}}[SD]T){_EDGE}",
    r"[a-z]+://[^\s\"']*",
    r"(?:[A-Z]:)?[A-Za-z0_.~-]*(?:[/\\]+[A-Za-z0_.~%@+$-]+){2,}/?|(?-u:\B)\.*/[A-Za-z0_.-]+",  # paths
    rf"{_NAME}(?:\.{_NAME}){{2,}}|{_NAME}\.[a-z]{{2,3}}{_EDGE}|{_NAME}@[A-Za-z0_.-]+",  # hosts, classes, files, mail
    rf"{_EDGE}(?:(?:[0a-fA-F]{{1,4}}:+){{1,}}[0a-fA-F]{{1,4}}|[a-f]{{8,}}){_EDGE}",  # hexadecimal that has no digit
    rf"{_EDGE}(?i-u:true|false|null){_EDGE}",
    r"(?-u:\B)'[^\s']+'",
)
_RULES = (
    (re.escape(MASK), "0"),
    (r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]:? ", "[0] "),  # a thread, a request or a process
    (r'\?[A-Za-z0_-]+=[^\s"]*', "0"),  # a query
    (r"""=(?:"[^"]*"|[^\s,;)\]}=&]+)""", "=0"),
    (rf"{_EDGE}user [A-Za-z0_.-]+", "user 0"),
    ("|".join(_VARIABLES), "0"),
    (r"0(?:[ ,;:/|#@+*_.-]*0)+", "0"),
    (r"[\s\p{Cc}]{2,}|\p{Cc}", " "),
)


class Masked(NamedTuple):
    """Message i has the text texts[which[i]] and the id ids[which[i]]. Its `details` stand in that row too."""

    texts: pl.Series
    ids: NDArray[np.uint32]
    which: Indices
    details: pl.DataFrame


def _applied(text: pl.Expr) -> pl.Expr:
    for pattern, replacement in _RULES:
        text = text.str.replace_all(pattern, replacement)
    return text


_APPLIED = _applied(pl.first())
_HAS_VARIABLE = pl.first().str.contains("|".join(f"(?:{pattern})" for pattern, _ in _RULES))
_FINISHED = pl.first().str.strip_chars().str.head(_TEMPLATE_CHARACTERS).str.replace_all("0", WILDCARD, literal=True)
_NO_DETAILS = details_of(pl.Series([""]))


class Masker:
    def __init__(self, redact: Sequence[str], *, details: bool = False) -> None:
        self._details = details
        self._redactor = Redactor(redact)
        self._memo = Memo(self._work)

    def mask(self, messages: pl.Series) -> Masked:
        """Masks each distinct message once. A null message has an empty text, whose id is 0."""
        if messages.null_count() == len(messages):
            return Masked(
                pl.Series("text", [""]), np.zeros(1, np.uint32), np.zeros(len(messages), np.intp), _NO_DETAILS
            )
        known, which = self._memo([messages])
        used = np.bincount(which) > 0
        known = known[np.flatnonzero(used)]
        return Masked(known["text"], known["id"].to_numpy(), (np.cumsum(used) - 1)[which], known)

    def _work(self, messages: pl.DataFrame) -> pl.DataFrame:
        texts = self._redactor.column(messages.to_series().fill_null(""))
        details = details_of(texts).get_columns() if self._details else []
        texts = rewritten(texts, _HAS_VARIABLE, _APPLIED).to_frame().select(_FINISHED).to_series()
        # Ids are stored, so they cannot be Polars' hashes, which may change from one version to the next.
        ids = np.fromiter(map(zlib.crc32, texts.cast(pl.Binary).to_list()), np.uint32, len(texts))
        return pl.DataFrame({"text": texts, "id": ids}).hstack(details)
