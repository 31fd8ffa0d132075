"""The templates that a density model knows, and the weight of the messages that it does not."""

from functools import cached_property

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.arrays import Floats
from monitor.core.distinct import distinct, places
from monitor.core.frames import kept
from monitor.core.records import Samples
from monitor.features.lists import ROW, flatten
from monitor.features.samples import NO_MESSAGE, TEMPLATES, TEXTS
from monitor.features.templates.masks import WILDCARD
from monitor.features.templates.templates import Templates

# How much a new message weighs at each level: none, then LEVELS.
_WEIGHTS = np.array([1.0, 1.0, 1.0, 3.0, 10.0, 30.0])
NEW = -1


class Catalogue(msgspec.Struct, frozen=True, dict=True):
    """Holds each masked text of the history, commonest first, with its id and the rank of its template, or NEW."""

    texts: tuple[str, ...]
    ids: np.ndarray
    ranks: np.ndarray
    shares: np.ndarray  # by rank: the share of samples that had the template

    @cached_property
    def templates(self) -> Templates:
        return Templates(pl.Series(self.texts, dtype=pl.String))

    def named(self, rank: int) -> tuple[str, int]:
        """Returns the wording and the id of a template."""
        leader = int(np.argmax(self.ranks == rank))
        return self.templates.wording(leader), int(self.ids[leader])

    def messages(self, samples: Samples) -> pl.DataFrame:
        """Returns ROW, id, level, count and rank, for each kind of message in each sample."""
        messages = _messages(samples)
        heads, index = distinct(messages["id"].to_numpy())
        ids = messages["id"].to_numpy()[heads]
        found = places(ids, self.ids)
        if len(unknown := np.flatnonzero(found < 0)):
            texts = flatten(samples[TEXTS])
            at = places(ids[unknown], texts["id"].to_numpy())
            found[unknown[at >= 0]] = self.templates.match(texts["text"][at[at >= 0]])
        return messages.hstack([pl.Series("rank", np.append(self.ranks, NEW)[found][index])])


def novelty(messages: pl.DataFrame, rows: int) -> Floats:
    """Returns the weight of each sample's new messages. It grows with their variety, and hardly with their number."""
    new = messages["rank"].to_numpy() == NEW
    row, level, count = (messages[name].to_numpy()[new] for name in (ROW, "level", "count"))
    cells = row.astype(np.intp) * len(_WEIGHTS) + level
    kinds, lines = (np.bincount(cells, by, rows * len(_WEIGHTS)) for by in (None, count))
    amounts = np.sqrt(kinds) + np.log10(lines.clip(min=1) / kinds.clip(min=1))
    return np.asarray(amounts.reshape(rows, len(_WEIGHTS)) @ _WEIGHTS)


def fit_catalogue(history: Samples) -> Catalogue | None:
    """Groups the history's messages into templates, or returns None if it has no messages."""
    messages = _messages(history)
    # By the number of samples, not of lines, so that a flood does not push the steady ones out.
    seen = (
        messages.select(ROW, "id")
        .unique()
        .group_by("id")
        .len()
        .sort("len", "id", descending=[True, False])
        .head(limits.TEMPLATES)
    )
    texts = flatten(history[TEXTS]).drop(ROW).unique("id")
    seen = seen.join(texts, on="id", how="left", maintain_order="left")
    # The text may have gone with a part of the history. What recurs is known all the same.
    seen = seen.filter(pl.col("text").is_not_null() | (pl.col("len") > 1)).fill_null(WILDCARD)
    if seen.is_empty():
        return None
    seen = seen.with_columns(leader=Templates(seen["text"]).leaders)
    spread = (
        messages.join(seen, on="id")
        .group_by("leader")
        .agg(len=pl.col(ROW).n_unique(), lines=pl.col("count").cast(pl.Int64).sum())
    )
    # What only one sample had is still new. So the history itself shows how often something new is to be expected.
    ranked = spread.filter(pl.col("len") > 1).sort("len", "lines", "leader", descending=[True, True, False])
    ranks = np.full(len(seen), NEW)
    ranks[ranked["leader"].to_numpy()] = np.arange(len(ranked))
    shares = ranked["len"].to_numpy() / len(history)
    return Catalogue(tuple(seen["text"]), seen["id"].to_numpy(), ranks[seen["leader"].to_numpy()], shares)


def _messages(samples: Samples) -> pl.DataFrame:
    messages = flatten(samples[TEMPLATES])
    return kept(messages, messages["id"] != NO_MESSAGE)
