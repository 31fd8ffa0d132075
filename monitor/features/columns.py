"""Turns samples into the matrix of a density model, and explains its anomalies in a log's own words and lines.

Such a model needs the same features for every sample, so they are fixed when it is fitted: the fields, the derived
features and the commonest templates. Samples that are judged as series go through series/ instead.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.config.settings import Settings
from monitor.core.arrays import Floats, Indices
from monitor.core.distinct import distinct, places
from monitor.core.frames import filled, frame_of, kept, present
from monitor.core.masking import Redactor
from monitor.core.outcome import VERDICTS
from monitor.core.records import Samples, Schema
from monitor.core.series import Kind
from monitor.features.derive import derived
from monitor.features.lists import ROW, flatten, nest
from monitor.features.samples import (
    BY_LEVEL,
    BY_STATUS,
    CLIENTS,
    EXAMPLES,
    LINES,
    PARTIAL,
    STATUS,
    TEMPLATES,
    TEXTS,
    high,
)
from monitor.features.templates.catalogue import NEW, Catalogue, fit_catalogue, novelty

_NEW_MESSAGES = "new messages"
# A window's templates rise and fall together, while a session is told by its rare ones.
_TEMPLATES_OF_WINDOW = 24
_TEMPLATES_OF_SESSION = 100
_MOST_EXAMPLES = 3
_UNBLAMED = 255
_ERRORS = (BY_STATUS[-1], *BY_LEVEL[-2:])


class Columns(msgspec.Struct, frozen=True):
    """The features are, in this order: `sources`, `derive`, and what the `catalogue` makes of the messages."""

    names: tuple[str, ...]  # in an operator's words
    labels: tuple[str, ...]  # the same with no log text, for metric labels
    kinds: tuple[Kind, ...]
    sources: tuple[str, ...]  # the columns of a sample that are features as they stand
    derive: dict[str, str] = {}
    catalogue: Catalogue | None = None
    most: tuple[float, ...] = ()  # of each feature, in any window of the history

    def matrix(self, samples: Samples) -> Floats:
        """Returns (n, d) in the user's own units, with NaN for what is missing."""
        x = np.empty((len(samples), len(self.names)), order="F")
        plain = [samples.get_column(name) for name in self.sources]
        if self.derive:
            plain += samples.select(derived(self.derive)).get_columns()
        for i, column in enumerate(plain):
            x[:, i] = column.to_numpy()
        if self.catalogue:
            x[:, len(plain) :] = self._of_messages(self.catalogue, samples)
        if self.most and samples[PARTIAL].any():
            # A count from part of a window says nothing, unless it is more than ever already.
            counted = np.isin(self.kinds, ("count", "share"))
            x[samples[PARTIAL].to_numpy()[:, None] & counted & (x <= self.most)] = np.nan
        return x

    def evidence(
        self, samples: Samples, rows: Indices, reasons: pl.Series, redactor: Redactor
    ) -> tuple[pl.Series, pl.Series]:
        """Returns the reasons of the anomalies at `rows` as worded for users, and the masked lines behind them."""
        if EXAMPLES not in samples:
            return reasons, filled("examples", None, VERDICTS["examples"], len(rows))
        samples, messages = samples[rows], None
        if self.catalogue:
            messages = self.catalogue.messages(samples)
            features = pl.Series(self.names[-self._width :])[self._places(messages)]
            messages = messages.with_columns(feature=features)
        examples = _examples_for(
            samples, reasons, dict(zip(self.sources, self.names, strict=False)), messages, redactor
        )
        return reasons if messages is None else _reworded(samples, reasons, self.names[-1], messages), examples

    @property
    def _width(self) -> int:
        """The number of features of messages: one for each chosen template, one for the rest and one for the new."""
        return len(self.names) - len(self.sources) - len(self.derive)

    def _places(self, messages: pl.DataFrame) -> NDArray[np.int64]:
        ranks = messages["rank"].to_numpy()
        return np.where(ranks == NEW, self._width - 1, ranks.clip(max=self._width - 2))

    def _of_messages(self, catalogue: Catalogue, samples: Samples) -> Floats:
        messages = catalogue.messages(samples)
        rows = messages[ROW].to_numpy().astype(np.intp)
        if LINES in samples:
            cells = rows * self._width + self._places(messages)
            counts = np.bincount(cells, messages["count"].to_numpy(), len(samples) * self._width)
            x = counts.astype(np.float64).reshape(-1, self._width)
        else:
            x = np.full((len(samples), self._width), np.nan)
            # A new message is rarer than any that is known.
            shares = np.append(catalogue.shares, catalogue.shares.min(initial=1) / 2)
            x[rows, 0] = -np.log10(shares[messages["rank"].to_numpy()])
        x[:, -1] = novelty(messages, len(samples))
        return x


class _Feature(NamedTuple):
    name: str
    kind: Kind
    source: str | None = None
    label: str | None = None


def fit_columns(history: Samples, settings: Settings, schema: Schema) -> Columns:
    """Chooses the features from the samples that a model is fitted on."""
    catalogue = fit_catalogue(history) if TEMPLATES in history else None
    features = [*_counts(history), *_fields(history, schema), *(_Feature(name, "gauge") for name in settings.derive)]
    if catalogue:
        features += _templates(catalogue, history, settings)
    names = _unlike([feature.name for feature in features])
    columns = Columns(
        names=names,
        labels=tuple(feature.label or name for feature, name in zip(features, names, strict=True)),
        kinds=tuple(feature.kind for feature in features),
        sources=tuple(feature.source for feature in features if feature.source),
        derive=dict(settings.derive),
        catalogue=catalogue,
    )
    if PARTIAL not in history or settings.session:
        return columns
    return msgspec.structs.replace(columns, most=tuple(np.fmax.reduce(columns.matrix(history), initial=0).tolist()))


def _counts(history: Samples) -> Iterator[_Feature]:
    if LINES not in history:
        return
    yield _Feature("lines", "count", LINES)
    if CLIENTS not in history:
        return
    if history[CLIENTS].sum():
        yield _Feature("clients", "count", CLIENTS)
    for group in (BY_STATUS, BY_LEVEL):
        seen = [source for source in group if history[source].sum()]
        # Trouble is watched for even where the history has none.
        for source in group:
            if seen and (source in seen or source in (*_ERRORS, BY_STATUS[3], BY_LEVEL[2])):
                yield _Feature(source[1:], "errors" if source in _ERRORS else "share", source)


def _fields(history: Samples, schema: Schema) -> Iterator[_Feature]:
    if STATUS in history and history[STATUS].count():
        yield _Feature("status", "gauge", STATUS)
    for field in schema.numeric:
        if high(field) in history:
            yield _Feature(f"{field} median", "gauge", field)
            yield _Feature(f"{field} p95", "gauge", high(field))
        else:
            yield _Feature(field, "gauge", field)


def _templates(catalogue: Catalogue, history: Samples, settings: Settings) -> Iterator[_Feature]:
    if LINES in history:
        for rank in range(
            min(len(catalogue.shares), _TEMPLATES_OF_SESSION if settings.session else _TEMPLATES_OF_WINDOW)
        ):
            wording, number = catalogue.named(rank)
            yield _Feature(f"message: {wording}", "share", label=f"message {number:08x}")
        yield _Feature("other messages", "share")
    else:
        yield _Feature("message rarity", "gauge")
    yield _Feature(_NEW_MESSAGES, "new")


def _unlike(names: list[str]) -> tuple[str, ...]:
    """Makes the names distinct, since a user's field may be called "lines" too."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "'"
        taken[name] = None
    return tuple(taken)


def _reworded(samples: Samples, reasons: pl.Series, feature: str, messages: pl.DataFrame) -> pl.Series:
    """Where the reason is the `feature` for new messages, names the weightiest of them and gives its count."""
    if (new := kept(messages, messages["rank"] == NEW)).is_empty():
        return reasons
    row, ids, count = (new[name].to_numpy() for name in (ROW, "id", "count"))
    order = _ranked(row, _UNBLAMED - new["level"].to_numpy(), count)
    best = order[distinct(row[order])[0]]
    texts = flatten(samples[TEXTS])
    at = places(ids[best], texts["id"].to_numpy())
    new = frame_of([new[ROW][best], new["count"][best], texts["text"][at]]).with_columns(feature=pl.lit(feature))
    flat = flatten(reasons).join(kept(new, at >= 0), on=[ROW, "feature"], how="left", maintain_order="left")
    flat = flat.select(
        ROW,
        feature=pl.coalesce(pl.lit("new message: ") + pl.col("text"), "feature"),
        value=pl.coalesce("count", "value"),
        expected=pl.when(pl.col("text").is_null()).then("expected").otherwise(0.0),
    )
    return nest(flat, reasons.name, len(samples)).fill_null(reasons)


def _examples_for(
    samples: Samples, reasons: pl.Series, features: dict[str, str], messages: pl.DataFrame | None, redactor: Redactor
) -> pl.Series:
    """Returns lines behind the strongest reasons or, where those have none, the commonest lines.

    `features` names the feature of each column of a sample, and `messages` has the feature of each template.
    """
    lines, given = flatten(samples[EXAMPLES]), flatten(reasons)
    lines = kept(lines, present(lines["text"]))
    row, given_row = lines[ROW].to_numpy().astype(np.uint64), given[ROW].to_numpy().astype(np.uint64)
    blamed = given["feature"].hash().to_numpy() + given_row
    strengths = np.append(np.arange(len(given)) - np.searchsorted(given_row, given_row), _UNBLAMED)

    def strength(keys: np.ndarray, known: np.ndarray, their_features: pl.Series) -> Indices:
        """Returns the rank of the reason that each line stands behind, where 0 is its sample's strongest."""
        feature = np.append(their_features.hash().to_numpy(), np.uint64(0))[places(keys, known)]
        return np.asarray(strengths[places(feature + row, blamed)])

    columns, names = (pl.Series(list(side), dtype=pl.String) for side in (features, features.values()))
    best = strength(lines["column"].hash().to_numpy(), columns.hash().to_numpy(), names)
    if messages is not None:
        best = np.minimum(best, strength(lines["id"].to_numpy(), messages["id"].to_numpy(), messages["feature"]))
    order = _ranked(row, best, lines["count"].to_numpy())
    leaders = order[np.searchsorted(row[order], row[order])]
    order = order[(best[order] < _UNBLAMED) | (best[leaders] == _UNBLAMED)]
    order = order[distinct(row[order], lines["text"][order].hash().to_numpy())[0]]
    order = order[np.arange(len(order)) - np.searchsorted(row[order], row[order]) < _MOST_EXAMPLES]
    chosen = nest(frame_of([lines[ROW][order], redactor.column(lines["text"][order])]), "examples", len(samples))
    return chosen.list.eval(pl.element().struct.field("text"))


def _ranked(row: np.ndarray, place: np.ndarray, count: np.ndarray) -> Indices:
    """Returns the order by row, then by a place below 256, then commonest first."""
    return np.argsort(row.astype(np.int64) << 40 | place.astype(np.int64) << 32 | ~count, kind="stable")
