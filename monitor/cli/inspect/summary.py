"""Says in a screenful how the input is read, for `inspect`."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator

import polars as pl

from monitor.cli.inspect.records import shown_fields
from monitor.cli.inspect.slices import SliceCensus
from monitor.cli.reading import chunks
from monitor.cli.sections import left_out, some
from monitor.cli.setup import Chosen
from monitor.core.errors import Failure
from monitor.core.masking import Redactor
from monitor.core.records import MESSAGE, OURS, TIME, Chunk, Records, Rejected, Samples, Schema
from monitor.engine.gathering import gather
from monitor.engine.history import CELLS
from monitor.features.columns import fit_columns
from monitor.features.projection import is_grouped
from monitor.features.sampler import Sampler
from monitor.features.samples import slim
from monitor.features.templates.census import Census
from monitor.formats.binding import is_carried
from monitor.formats.names import USUAL_TEXTS
from monitor.formats.reader import Reader
from monitor.formats.schema import time_in_words
from monitor.outputs.words import duration, timestamp

_TEMPLATES = 15
_EXAMPLES = 1_000  # records in which an example of each field is looked for
_REJECTED = 3  # for each reason


class Summary:
    """Reads the whole input as `run` would, and takes notes."""

    def __init__(self, chosen: Chosen) -> None:
        self._settings, self._model = chosen.settings, chosen.model
        self._reader = Reader(chosen.settings, chosen.model.schema if chosen.model else None, everything=True)
        self._redactor = Redactor(chosen.settings.redact)
        self._sampler: Sampler | None = None
        self._census = Census(chosen.settings.redact)
        self._slices = SliceCensus(chosen.settings)
        self._fields: dict[str, str] = {}  # the first value of each
        self._looked = 0
        self._records = 0
        self._times: list[float] = []
        self._rejected: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = {}

    def sections(self) -> Iterator[tuple[str, Iterable[str]]]:
        """Yields the heading and the lines of each section."""
        samples, count = gather(self._samples(), self._settings, CELLS)
        if not (schema := self._reader.schema):
            raise Failure("The input has no records.")
        inner = " and ".join(dict.fromkeys(each.format for each in schema.input_format.inner))
        kind = "a log" if schema.is_log else "a table of measurements"
        yield "Format", [f"{schema.format}{f', with {inner} in it' * bool(inner)} ({kind})"]
        yield "Time", self._time(schema)
        yield "Records", [f"{self._records:,} read, {self._rejected.total():,} rejected"]
        yield "Fields", some([f"{name} = {value}"[:120] for name, value in self._fields.items()])
        sliced = [name for name, why in schema.left_out.items() if _is_sliced(name, why, schema)]
        yield "Left out", [left_out(schema, used=sliced)]
        yield "Templates", self._templates()
        yield "Slices", self._slices.lines()
        yield "Samples", [f"{count:,}: one for each {self._unit(schema)}"]
        if samples is not None:
            columns = (self._model and self._model.columns) or fit_columns(samples, self._settings, schema)
            templated = [name for name in columns.names if name.startswith("message: ")]
            names = some([name for name in columns.names if name not in templated])
            yield "Features", [", ".join(names + [f"and {len(templated):,} templates"] * bool(templated))]
        for reason, total in self._rejected.most_common():
            yield "Rejected", [f"{total:,} {reason}", *self._examples[reason]]

    def _samples(self) -> Iterator[Samples]:
        settings = self._settings
        for chunk in chunks(settings.input, settings, lambda: self._sampler.reached if self._sampler else None):
            yield from self._sampled(self._reader.parse(chunk))
            if isinstance(chunk, Chunk) and chunk.last and self._sampler:
                self._sampler.ended(chunk.origin)
        yield from self._sampled(self._reader.flush(None))
        if self._sampler:
            yield from self._kept(*self._sampler.finish())

    def _sampled(self, parsed: list[Records]) -> Iterator[Samples]:
        if not (schema := self._reader.schema):
            return
        self._sampler = self._sampler or Sampler(self._settings, schema, self._model.plan if self._model else None)
        for records in parsed:
            self._note(records)
            seen = _as_run_sees(records, schema)
            if schema.is_log:
                self._slices.add(seen.frame)
            yield from self._kept(*self._sampler.extract(seen))

    def _kept(self, samples: Samples, rejected: Rejected) -> Iterator[Samples]:
        self._note_rejected(rejected)
        if len(samples):
            yield slim(samples)

    def _note(self, records: Records) -> None:
        frame = records.frame
        if MESSAGE in frame:
            self._census.add(frame[MESSAGE])
        if len(frame) and frame.width > self._looked:  # a wider frame has new fields
            self._looked = frame.width
            for column in shown_fields(frame.head(_EXAMPLES), self._settings, self._redactor):
                for value in column.alias("").drop_nulls().head(1):
                    self._fields.setdefault(column.name, f"{value:.15g}" if column.dtype.is_float() else str(value))
        self._records += len(frame) + len(records.rejected)
        self._times += filter(None, frame.select(first=pl.min(TIME), last=pl.max(TIME)).row(0))
        self._note_rejected(records.rejected)

    def _note_rejected(self, rejected: Rejected) -> None:
        for (reason,), rows in rejected.group_by("reason", maintain_order=True):
            self._rejected[reason] += len(rows)
            examples = self._examples.setdefault(reason, [])
            for source, line, _, detail in rows.head(_REJECTED - len(examples)).rows():
                examples.append(f"  {source}, line {line}: {self._redactor.text(detail or '')[:200]}")

    def _templates(self) -> Iterator[str]:
        if messages := self._census.messages:
            counts = self._census.counted()
            yield f"{len(counts):,}{' or more' * (counts['count'].sum() < messages)} in {messages:,} messages"
            yield from (f"{lines / messages:6.1%}  {text[:200]}" for text, lines in counts.head(_TEMPLATES).rows())

    def _time(self, schema: Schema) -> Iterator[str]:
        if not schema.time:
            yield "none" + ("; `run` goes by the time of arrival" if schema.is_log else "")
            return
        yield time_in_words(schema, self._settings.timezone)
        if self._times:
            yield f"{timestamp(min(self._times))} to {timestamp(max(self._times))}"

    def _unit(self, schema: Schema) -> str:
        settings = self._settings
        if settings.session:
            return f"value of {settings.session}"
        if not is_grouped(settings, schema):
            return "record"
        width = self._sampler and self._sampler.width
        window = f"window of {duration(width)}" if width else "window of a number of lines"
        return f"{window} and value of {settings.key}" if settings.key else window


def _is_sliced(name: str, why: str, schema: Schema) -> bool:
    """Tells whether a field is one of a log's text fields, which are no measurements but give slices."""
    return schema.is_log and (why.removeprefix("the ") in (*USUAL_TEXTS, "status") or is_carried(name, schema))


def _as_run_sees(records: Records, schema: Schema) -> Records:
    """Drops the text fields that were read only to be shown."""
    columns = [
        each
        for each in records.frame
        if each.dtype != pl.String or each.name[0] == OURS or is_carried(each.name, schema)
    ]
    return dataclasses.replace(records, frame=pl.DataFrame(columns))
