"""Drives a Reader as the pipeline does."""

from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
import polars as pl

from monitor.config.settings import Settings
from monitor.core import codec
from monitor.core.records import LINE, TIME, Chunk, Schema
from monitor.formats.reader import Reader
from monitor.formats.state import ReaderState

MODIFIED = datetime(2026, 6, 1, tzinfo=UTC).timestamp()


def settings(**given):
    return msgspec.convert({"timezone": "UTC"} | given, Settings)


def at(stamp):
    return datetime.fromisoformat(stamp + "Z").timestamp()


def chunk(text, first_line=1, origin="file", **more):
    data = text.encode() if isinstance(text, str) else text
    return Chunk(origin, origin, first_line, data, **({"modified": MODIFIED} | more))


@dataclass
class Read:
    schema: Schema | None
    rows: list[dict]
    rejected: list[tuple]  # line, reason, detail

    def __getitem__(self, name):
        return [row.get(name) for row in self.rows]

    @property
    def lines(self):
        return self[LINE]

    @property
    def times(self):
        return [time and datetime.fromtimestamp(time, UTC).isoformat().removesuffix("+00:00") for time in self[TIME]]

    @property
    def reasons(self):
        return [(line, reason) for line, reason, _ in self.rejected]


def gathered(reader, parsed):
    rows = [row for records in parsed for row in records.frame.iter_rows(named=True)]
    rows = [{name: value for name, value in row.items() if value is not None} for row in rows]
    rejected = sorted(row for records in parsed for row in records.rejected.drop("source").rows())
    return Read(reader.schema, rows, rejected)


def read(text, schema=None, *, cuts=(), restart=False, modified=MODIFIED, everything=False, **given):
    """`cuts` are the numbers of the lines that end a chunk. With `restart`, a new reader takes over at each."""
    data = text.encode() if isinstance(text, str) else text
    lines = [line + b"\n" for line in data.removesuffix(b"\n").split(b"\n")]
    reader, parsed, start = Reader(settings(**given), schema, everything=everything), [], 0
    for end in sorted({*(cut for cut in cuts if 0 < cut < len(lines)), len(lines)}):
        parsed += reader.parse(chunk(b"".join(lines[start:end]), start + 1, modified=modified))
        start = end
        if restart:
            schema, state = codec.loads(codec.dumps((reader.schema, reader.snapshot())))
            reader = Reader(settings(**given), schema and codec.typed(schema, Schema), everything=everything)
            reader.restore(codec.typed(state, ReaderState))
    parsed += reader.parse(chunk(b"", start + 1, modified=modified, last=True))
    assert reader.pending == 0
    assert all(records.frame.schema[TIME] == pl.Float64 for records in parsed)
    return gathered(reader, parsed)
