"""What an operator is shown of an anomalous log sample."""

import polars as pl

from monitor.data import Samples
from monitor.features.catalogue import NEW
from monitor.features.samples import EXAMPLES, ROW, TEXTS, flatten, nest, spread
from monitor.redact import Redactor

_EXAMPLES = 3


def reworded(samples: Samples, reasons: pl.Series, feature: str, messages: pl.DataFrame) -> pl.Series:
    """Where the reason is the `feature` for new messages, names the weightiest of them and gives its count."""
    new = messages.filter(pl.col("rank") == NEW).sort("level", "count", descending=True, maintain_order=True)
    texts = flatten(samples[TEXTS]).drop(ROW).unique("id")
    new = new.unique(ROW, keep="first").join(texts, on="id").select(ROW, "text", "count", feature=pl.lit(feature))
    flat = flatten(reasons).join(new, on=[ROW, "feature"], how="left", maintain_order="left")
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
    lines = flatten(samples[EXAMPLES]).drop_nulls("text").with_row_index("order")
    behind = lines.with_columns(feature=pl.col("column").replace_strict(features, default=None, return_dtype=pl.String))
    if messages is not None:
        behind = behind.vstack(lines.join(messages.select("id", "feature").unique("id"), on="id"))
    strengths = flatten(reasons).select(ROW, "feature").with_row_index("strength")
    ranked = behind.join(strengths, on=[ROW, "feature"], how="left")
    ranked = ranked.filter(pl.col("strength").is_not_null() | pl.col("strength").min().over(ROW).is_null())
    ranked = ranked.sort("strength", "count", "order", descending=[False, True, False])
    chosen = ranked.unique([ROW, "text"], keep="first", maintain_order=True).group_by(ROW).head(_EXAMPLES)
    chosen = chosen.with_columns(redactor.column(chosen["text"]))
    return spread(chosen.group_by(ROW).agg(examples="text"), len(samples)).to_series()
