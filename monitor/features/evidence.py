"""What an operator is shown of an anomalous log sample."""

import numpy as np
import polars as pl

from monitor.core.arrays import Indices
from monitor.core.distinct import distinct, places
from monitor.core.frames import frame_of, kept, present
from monitor.core.masking import Redactor
from monitor.core.records import Samples
from monitor.features.lists import ROW, flatten, nest
from monitor.features.samples import EXAMPLES, TEXTS
from monitor.features.templates.catalogue import NEW

_EXAMPLES = 3
_UNBLAMED = 255


def reworded(samples: Samples, reasons: pl.Series, feature: str, messages: pl.DataFrame) -> pl.Series:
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


def examples_for(
    samples: Samples, reasons: pl.Series, features: dict[str, str], messages: pl.DataFrame | None, redactor: Redactor
) -> pl.Series:
    """Lines behind the strongest reasons or, where those have none, the commonest lines.

    `features` names the feature of each column of a sample, and `messages` has the feature of each template.
    """
    lines, given = flatten(samples[EXAMPLES]), flatten(reasons)
    lines = kept(lines, present(lines["text"]))
    row, given_row = lines[ROW].to_numpy().astype(np.uint64), given[ROW].to_numpy().astype(np.uint64)
    blamed = given["feature"].hash().to_numpy() + given_row
    strengths = np.append(np.arange(len(given)) - np.searchsorted(given_row, given_row), _UNBLAMED)

    def strength(keys: np.ndarray, known: np.ndarray, their_features: pl.Series) -> Indices:
        """Of the reason that each line stands behind: 0 is its sample's strongest."""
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
    order = order[np.arange(len(order)) - np.searchsorted(row[order], row[order]) < _EXAMPLES]
    chosen = nest(frame_of([lines[ROW][order], redactor.column(lines["text"][order])]), "examples", len(samples))
    return chosen.list.eval(pl.element().struct.field("text"))


def _ranked(row: np.ndarray, place: np.ndarray, count: np.ndarray) -> Indices:
    """The order by row, then by a place below 256, then commonest first."""
    return np.argsort(row.astype(np.int64) << 40 | place.astype(np.int64) << 32 | ~count, kind="stable")
