"""The templates of a whole input, for `inspect`. It counts texts a batch at a time, in bounded memory."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.frames import copied
from monitor.features.templates.masks import Masker
from monitor.features.templates.templates import Templates

TEXTS = 10 * limits.TEMPLATES  # past this many, the rarest are no longer counted


class Census:
    def __init__(self, redact: Sequence[str] = ()) -> None:
        self.messages = 0
        self._masker = Masker(redact)
        self._counts = pl.DataFrame(schema={"text": pl.String, "count": pl.Int64})

    def add(self, messages: pl.Series) -> pl.Series:
        """Counts the messages, and returns the masked text of each, which `templates` takes once all are added."""
        texts, _, which, _ = self._masker.mask(messages)
        counts = np.bincount(which[messages.is_not_null().to_numpy()], minlength=len(texts))
        self.messages += messages.count()
        self._counts.vstack(pl.DataFrame({"text": copied(texts), "count": counts}), in_place=True)
        if len(self._counts) > 2 * TEXTS or self._counts.n_chunks() > 64:
            self._counts = self._commonest().with_columns(copied(pl.col("text")))
        return texts[which].set(messages.is_null(), None)

    def templates(self, texts: pl.Series) -> pl.Series:
        """Returns the template of each masked text."""
        if (seen := texts.drop_nulls().unique()).is_empty():
            return texts
        leaders = self._learnt.match(seen)
        wordings = {leader: self._learnt.wording(leader) for leader in np.unique(leaders[leaders >= 0]).tolist()}
        return texts.replace(seen, pl.Series(leaders).replace_strict(wordings, default=seen))

    def counted(self) -> pl.DataFrame:
        """Returns each template as "text", with its "count", commonest first."""
        counts = self._commonest()
        return _summed(counts.with_columns(text=self.templates(counts["text"])))

    @cached_property
    def _learnt(self) -> Templates:
        return Templates(self._commonest()["text"].head(limits.TEMPLATES))

    def _commonest(self) -> pl.DataFrame:
        return _summed(self._counts).filter(pl.col("count") > 0).head(TEXTS)


def _summed(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.group_by("text").sum().sort("count", "text", descending=[True, False])
