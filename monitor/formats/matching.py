"""Finds the dialect in which a further origin gives the fields of a stream's schema."""

import logging

import msgspec
import polars as pl

from monitor.config.settings import Settings
from monitor.core.errors import Failure
from monitor.core.records import DROPPED_ON_PURPOSE, LINE, TEXT, TIME, Chunk, InputFormat, Schema
from monitor.formats import jsonlines, tables
from monitor.formats.dialect import TABLES
from monitor.formats.lines import first_lines, split
from monitor.formats.logs import headers, patterns
from monitor.formats.names import Names
from monitor.formats.origin import InputParser
from monitor.formats.recognition import Opening
from monitor.formats.rejects import Rejects
from monitor.formats.schema import listed
from monitor.formats.state import ParserState
from monitor.formats.timestamps import finding

log = logging.getLogger(__name__)

_UP_TO_FIRST_RECORD = 3  # lines: a header may have two
_ENOUGH_LINES = 10


class Matcher:
    def __init__(self, settings: Settings, schema: Schema) -> None:
        self._settings, self._schema = settings, schema
        self._usual = msgspec.structs.replace(schema.input_format, first_line=1)

    def at_once(self, chunk: Chunk) -> InputFormat | None:
        """The stream's usual dialect, if the very first record reads well in it. That spares it the wait."""
        first, _ = first_lines(chunk, _UP_TO_FIRST_RECORD)
        if not (dialect := self._likely(split(first, Rejects()).head(1))):
            return None
        trial = self._trial(dialect)
        records = trial.read(first, release=True)
        rejected = records.rejected.filter(~pl.col("reason").is_in(DROPPED_ON_PURPOSE))["line"]
        if records.frame.is_empty() or (len(rejected) and rejected[0] < records.frame[LINE][0]):
            return None
        if self._schema.time and (records.frame[TIME][0] is None or not trial.state.last_time):
            return None
        self._check_features(trial, chunk.source)
        return dialect

    def _likely(self, line: pl.DataFrame) -> InputFormat | None:
        usual = self._usual
        if line.is_empty():
            return None
        if usual.wrapper:
            return usual
        if self._schema.is_log and usual.format in ("json", "logfmt"):
            return self._with_label(usual, line)
        if self._schema.is_log:
            return None if usual.format == "text" and self._is_more_than_text(line) else usual
        if not line[TEXT][0].startswith("{"):
            return usual if usual.format != "json" else msgspec.structs.replace(usual, format="csv", names=())
        found = jsonlines.recognise(line)
        names = Names(found.names)
        paths = {name: usual.paths.get(name, (name,)) for name in usual.names if not names.find(name)} | found.paths
        return msgspec.structs.replace(
            found, names=tuple(paths), paths=paths, time=usual.time, time_format=usual.time_format
        )

    def _is_more_than_text(self, line: pl.DataFrame) -> bool:
        """Anything can be read as text, so that says nothing."""
        if line[TEXT][0].startswith("{") or patterns.guess(line) != "text":
            return True
        if self._usual.time:
            return False
        return tables.awaits_rows(line[TEXT][0].encode()) or finding.has_stamp(line[TEXT][0])

    def _with_label(self, usual: InputFormat, line: pl.DataFrame) -> InputFormat | None:
        """A log to be judged may have labels, although the history had none."""
        found = jsonlines.recognise(line) if usual.format == "json" else headers.recognise(line, usual.format)
        if not self._shares_fields(found):
            return None
        if not (name := Names(found.names).find(self._settings.label)) or name in usual.names:
            return usual
        return msgspec.structs.replace(usual, names=(*usual.names, name), paths=found.paths | usual.paths)

    def _shares_fields(self, dialect: InputFormat) -> bool:
        return any(name in self._usual.names and name not in self._usual.time for name in dialect.names)

    def from_opening(self, chunk: Chunk) -> InputFormat:
        """Raises Failure where the features are not to be had."""
        records = self._trial(self._usual).read(chunk, release=True)
        if records.frame.is_empty() and records.rejected.is_empty():  # only a header
            return self._usual
        opening = Opening(chunk, self._settings)
        dialect = opening.dialect
        if self._schema.is_log:
            dialect = self._of_log(opening, chunk)
            if opening.height >= _ENOUGH_LINES:
                self._check_features(self._trial(dialect), chunk.source)
            return dialect
        # Only rows with no names of their own may be taken to be in the usual order.
        if dialect.format not in ("json", "logfmt") and dialect.first_line == 1:
            dialect = max(self._usual, dialect, key=lambda each: self._merit(each, chunk))
        trial = self._trial(dialect)
        if not any(trial.binding.numbers.values()) or (dialect is self._usual and not self._merit(dialect, chunk)):
            raise Failure(
                f"it has none of the features {listed(list(trial.binding.numbers))}. It is read as "
                f"{opening.dialect.format}, with the fields: {listed(list(opening.columns))}."
            )
        self._check_features(trial, chunk.source)
        return dialect

    def _of_log(self, opening: Opening, chunk: Chunk) -> InputFormat:
        usual, dialect = self._usual, opening.dialect
        telling = opening.height >= _ENOUGH_LINES  # a few lines say little
        if telling and not opening.is_log and not (dialect.format == usual.format and self._shares_fields(dialect)):
            raise Failure(
                f"it holds measurements ({dialect.format}, with the fields: {listed(list(opening.columns))}), but the "
                f"model is for a log ({self._schema.format}). Give it a model or a stream of its own."
            )
        newly_dated = telling and bool(dialect.time) and not (self._schema.time or usual.time)
        if newly_dated and self._settings.time != "none":
            log.warning(
                "%s has times, but the model is for a log that has none, so they are not used. Fit on a dated log.",
                chunk.source,
            )
        # The first wins a tie.
        both = (dialect, usual) if newly_dated or (telling and not dialect.time) else (usual, dialect)
        return max(both, key=lambda each: self._merit(each, chunk))

    def until_it_fits(self) -> InputFormat:
        """For an origin that cannot be read now: it rejects lines until they are again what the stream knows."""
        return msgspec.structs.replace(self._usual, names=()) if self._usual.format in TABLES else self._usual

    def _check_features(self, trial: InputParser, source: str) -> None:
        if lacking := trial.binding.lacking:
            log.warning("%s lacks %s, so it is scored on the other features.", source, listed(lacking))

    def _trial(self, dialect: InputFormat) -> InputParser:
        return InputParser(self._settings, self._schema, ParserState(input_format=dialect))

    def _merit(self, dialect: InputFormat, chunk: Chunk) -> int:
        """How much of what the schema wants this dialect gets out of the lines."""
        trial = self._trial(dialect)
        frame = trial.read(chunk, release=True).frame
        values = sum(frame.get_column(name).count() for name in trial.binding.numbers)
        return values + (len(frame) * (1 + bool(trial.state.last_time)) if self._schema.is_log else 0)
