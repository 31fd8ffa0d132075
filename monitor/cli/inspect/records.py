"""Shows records with their fields, for `inspect` and `inspect --json`."""

import tempfile
from collections.abc import Iterator

import polars as pl

from monitor.cli.reading import chunks
from monitor.cli.setup import Chosen
from monitor.config import Settings
from monitor.core.masking import MASK, Redactor
from monitor.core.records import BODY, LABEL, LEVEL, LINE, MESSAGE, OURS, SOURCE, TEXT, TIME, Records
from monitor.features.templates.census import Census
from monitor.features.templates.details import numbers_in_messages
from monitor.formats.names import is_private
from monitor.formats.reader import Reader
from monitor.outputs import printing
from monitor.outputs.rejections import Rejections


def record_lines(chosen: Chosen) -> Iterator[bytes]:
    """Yields a JSON line for each record of the input."""
    settings = chosen.settings
    redactor, census = Redactor(settings.redact), Census(settings.redact)
    rejections = Rejections(redactor)
    sizes = []
    # The templates are final only at the end, so until then the records wait on disk.
    with tempfile.TemporaryFile() as spool:
        for records in _parsed(chosen):
            rejections.add(records.rejected)
            if len(frame := records.frame):
                rows = frame.select(
                    line=LINE,
                    time=TIME,
                    template=census.add(frame[MESSAGE]) if MESSAGE in frame else pl.lit(None, pl.String),
                    fields=shown_fields(frame, settings, redactor).to_struct(),
                    source=SOURCE,
                )
                sizes.append(spool.write(rows.write_ipc(None, compression="lz4").getbuffer()))
        rejections.sum_up()
        spool.seek(0)
        for size in sizes:
            rows = pl.read_ipc(spool.read(size))
            yield printing.json_lines(rows.with_columns(printing.RFC_3339, template=census.templates(rows["template"])))


def _parsed(chosen: Chosen) -> Iterator[Records]:
    reader = Reader(chosen.settings, chosen.model.schema if chosen.model else None, everything=True)
    for chunk in chunks(chosen.settings.input, chosen.settings, lambda: None):
        yield from reader.parse(chunk)
    yield from reader.flush(None)


def shown_fields(frame: pl.DataFrame, settings: Settings, redactor: Redactor) -> pl.DataFrame:
    """Returns the records' fields, with the numbers from inside their messages, and with secrets masked."""
    fields = {column.name: column for column in frame if not column.name.startswith(OURS)}
    if LEVEL in frame and (frame[LEVEL].count() or "level" not in fields):
        fields["level"] = frame[LEVEL]
    if BODY in frame:
        said = frame.with_columns(redactor.column(frame[BODY])) if settings.redact else frame
        fields |= {column.name: column for column in numbers_in_messages(said)}
    if LABEL in frame:
        fields[settings.label] = frame[LABEL]
    # A user's own pattern may need the rest of the line to know a secret by.
    lines = (frame[TEXT], redactor.column(frame[TEXT])) if TEXT in frame and settings.redact else None
    texts = {name: _masked(values, lines, redactor) for name, values in fields.items() if values.dtype == pl.String}
    return pl.DataFrame(fields | texts or {"level": pl.repeat(None, len(frame), dtype=pl.String, eager=True)})


def _masked(values: pl.Series, lines: tuple[pl.Series, pl.Series] | None, redactor: Redactor) -> pl.Series:
    """Masks a text field. `lines` are those that the values came from, before and after masking."""
    probe = f'{values.name}="x"'
    if is_private(values.name) or redactor.text(probe) != probe:
        return values.set(values.is_not_null(), MASK)
    shown = redactor.column(values.alias("value"))
    if lines is None:
        return shown
    had, has = (pl.lit(text).str.contains(pl.lit(values), literal=True) for text in lines)
    return shown.set(pl.select(had & ~has & (shown == values)).to_series().fill_null(False), MASK)
