"""`inspect --json`: a line for each record."""

import tempfile
from collections.abc import Iterator

import polars as pl

from monitor.cli.inspection.fields import shown_fields
from monitor.cli.reading import chunks
from monitor.cli.setup import Chosen
from monitor.core.masking import Redactor
from monitor.core.records import LINE, MESSAGE, SOURCE, TIME, Records
from monitor.features.templates.census import Census
from monitor.formats.reader import Reader
from monitor.outputs import printing
from monitor.outputs.rejections import Rejections


def record_lines(chosen: Chosen) -> Iterator[bytes]:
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
