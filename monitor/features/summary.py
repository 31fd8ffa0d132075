"""Turns the counted values of a log's windows or sessions into their features."""

import numpy as np
import polars as pl

from monitor.data import TEXT, Floats
from monitor.features.samples import (
    BY_LEVEL,
    BY_STATUS,
    CLIENTS,
    EXAMPLES,
    NO_MESSAGE,
    ROW,
    TEMPLATES,
    TEXTS,
    high,
    nest,
)

# The aspects that are counted. Field i is FIELD + i.
TEMPLATE, STATUS_CLASS, CLIENT, FIELD = range(4)
LEVEL_STEP = 1 << 32  # a TEMPLATE value is level * LEVEL_STEP + id
BUCKETS = 1 << 16  # a CLIENT value is one of so many, by its hash


def summarise(counts: pl.DataFrame, texts: pl.DataFrame, fields: list[str], rows: int) -> pl.DataFrame:
    """`counts` has ROW, aspect, value, count and TEXT, with each value once."""
    row, aspect, value, count = (counts[name].to_numpy() for name in (ROW, "aspect", "value", "count"))
    columns: dict[str, Floats] = {}
    for i, field in enumerate(fields):
        of = aspect == FIELD + i
        columns[field], columns[high(field)] = _quantiles(row[of], value[of], count[of], rows)

    # Clients share buckets more often as they grow many. This is the number that fills as many as are filled.
    filled = np.bincount(row[aspect == CLIENT], minlength=rows).clip(max=BUCKETS - 1)
    columns[CLIENTS] = np.round(BUCKETS * np.log(BUCKETS / (BUCKETS - filled)))

    # For each counted value, the column that it is behind.
    names = [*BY_LEVEL, *BY_STATUS, *map(high, fields), None]
    is_template = aspect == TEMPLATE
    level, template = np.divmod(np.where(is_template, value, 0).astype(np.int64), LEVEL_STEP)
    behind = np.select(
        [level > 0, (aspect == STATUS_CLASS) & (value >= 1) & (value <= len(BY_STATUS)), aspect >= FIELD],
        [level - 1, len(BY_LEVEL) + value - 1, len(BY_LEVEL) + len(BY_STATUS) + aspect - FIELD],
        len(names) - 1,
    ).astype(np.intp)
    for i, name in enumerate((*BY_LEVEL, *BY_STATUS)):
        columns[name] = np.bincount(row[behind == i], count[behind == i], rows).astype(np.float64)

    entries = counts.with_columns(
        id=pl.Series(template.astype(np.uint32)),
        level=pl.Series(level.astype(np.uint8)),
        column=pl.Series(names, dtype=pl.String)[behind],
    )
    messages = entries.filter(pl.col("id") != NO_MESSAGE).select(ROW, "id", "level", "count")
    shown = entries.drop_nulls(TEXT).sort("aspect", maintain_order=True)
    return pl.DataFrame(columns, nan_to_null=True).with_columns(
        nest(messages, TEMPLATES, rows),
        nest(messages.select(ROW, "id").join(texts, on="id", maintain_order="left"), TEXTS, rows),
        nest(shown.select(ROW, "id", "column", "count", text=TEXT), EXAMPLES, rows),
    )


def _quantiles(row: Floats, value: Floats, count: Floats, rows: int) -> list[Floats]:
    """The median and the 95th percentile of each row, by nearest rank; NaN where there is no value."""
    order = pl.DataFrame({ROW: row, "value": value}).select(pl.arg_sort_by(ROW, "value")).to_series().to_numpy()
    totals = np.bincount(row, count, rows)
    before = np.cumsum(totals) - totals
    passed, ranked = np.cumsum(count[order]), np.append(value[order], np.nan)
    ranks = (before + np.ceil(totals * percent / 100) for percent in (50, 95))
    return [np.where(totals > 0, ranked[np.searchsorted(passed, rank)], np.nan) for rank in ranks]
