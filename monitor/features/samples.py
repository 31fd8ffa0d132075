"""The columns that windows, sessions and log records have beside their fields."""

import polars as pl

from monitor.core import limits
from monitor.core.frames import copied
from monitor.core.records import INCIDENT, LEVELS, TEXT, Samples, Schema
from monitor.features.lists import ROW, flatten, nest

RECORDS = "§records"  # UInt32: how many records a window or session holds
LINES = "§lines"  # the same, where a record that says "repeated 9 times" counts as nine
PARTIAL = "§partial"  # Boolean: part of the window was not watched, so its counts may be too low
CLIENTS = "§clients"
BUSIEST = "§busiest client"  # the lines of the client that has the most
ALWAYS = "§always"  # the lines that match the setting `always`; of a single record, whether it does
STATUS = "§status"  # of a single record
BY_STATUS = tuple(f"§status {digit}xx" for digit in range(1, 6))
BY_LEVEL = tuple(f"§level {level}" for level in LEVELS)
TEMPLATES = "§templates"  # List of {id, level, count}; level counts from 1 in LEVELS, and 0 is none
TEXTS = "§texts"  # List of {id, text}: the masked text behind each id
EXAMPLES = "§examples"  # List of {id, column, count, text}: raw lines, and the template and column that each shows
SLICES = "§slices"  # List of the cells that slices/cells.py describes, with raw lines; only for windows with no key
EVIDENCE = (EXAMPLES, SLICES)
RAW_IN_CELLS = (TEXT, "value")  # not yet masked; of the values, only clients and addresses

NO_MESSAGE, OVERFLOW = 0, 1  # the ids of no text, and of the kinds of message that a sample has no room for
OVERFLOW_TEXT = "(too many kinds of message)"
SAMPLE = "§sample"  # Int64, while records are being counted: which window, key or session


def fields_of(schema: Schema) -> list[str]:
    """Returns the numeric fields. A sample has the mean of each, or for a log the median."""
    return list(dict.fromkeys([*schema.numeric, *schema.operands]))


def high(field: str) -> str:
    """Returns the name of the column that holds a field's 95th percentile."""
    return f"§p95 {field}"


def slim(samples: Samples) -> Samples:
    """Returns samples as they are kept for fitting: with no raw lines, and few copies of each text."""
    if TEXTS not in samples:
        return samples
    texts = flatten(samples[TEXTS])
    # At both ends, and outside incidents too, so that one is left when a part of the samples is dropped.
    place = pl.col("id").cast(pl.Int64)
    if INCIDENT in samples:
        place = 2 * place + samples[INCIDENT].fill_null(False).gather(texts[ROW])
    texts = texts.filter(place.is_first_distinct() | place.is_last_distinct())
    if texts["id"].n_unique() > limits.TEMPLATES:
        spread_over = flatten(samples[TEMPLATES]).group_by("id").len()
        kept = spread_over.top_k(limits.TEMPLATES, by=["len", "id"], reverse=[False, True])
        texts = texts.join(kept, on="id", how="semi", maintain_order="left")
    texts = texts.with_columns(copied(pl.col("text")))
    return samples.drop(EVIDENCE, strict=False).with_columns(nest(texts, TEXTS, len(samples)))
