"""A record's fields, as they may be shown."""

import polars as pl

from monitor.config import Settings
from monitor.core.masking import MASK, Redactor
from monitor.core.records import LABEL, LEVEL, OURS, TEXT
from monitor.formats.names import is_private


def shown_fields(frame: pl.DataFrame, settings: Settings, redactor: Redactor) -> pl.DataFrame:
    fields = {column.name: column for column in frame if not column.name.startswith(OURS)}
    if LEVEL in frame and (frame[LEVEL].count() or "level" not in fields):
        fields["level"] = frame[LEVEL]
    if LABEL in frame:
        fields[settings.label] = frame[LABEL]
    # A user's own pattern may need the rest of the line to know a secret by.
    lines = (frame[TEXT], redactor.column(frame[TEXT])) if TEXT in frame and settings.redact else None
    texts = {name: _masked(values, lines, redactor) for name, values in fields.items() if values.dtype == pl.String}
    return pl.DataFrame(fields | texts)


def _masked(values: pl.Series, lines: tuple[pl.Series, pl.Series] | None, redactor: Redactor) -> pl.Series:
    """`lines` are those that the values came from, before and after masking."""
    probe = f'{values.name}="x"'
    if is_private(values.name) or redactor.text(probe) != probe:
        return values.set(values.is_not_null(), MASK)
    shown = redactor.column(values.alias("value"))
    if lines is None:
        return shown
    had, has = (pl.lit(text).str.contains(pl.lit(values), literal=True) for text in lines)
    return shown.set(pl.select(had & ~has & (shown == values)).to_series().fill_null(False), MASK)
