"""Settles the format of a new origin, and the stream's schema if this is its first origin.

A further origin is first tried in the stream's usual format, so that its first record need not wait for more. Otherwise
its own first lines are recognised, and the format that gets the most out of them is taken.
"""

import logging
import re

import polars as pl
from msgspec.structs import replace

from monitor.config.settings import Settings
from monitor.core.errors import Failure
from monitor.core.records import DROPPED_ON_PURPOSE, LINE, TEXT, TIME, Chunk, InputFormat, Records, Schema
from monitor.formats import jsonlines, recognition, schema, tables
from monitor.formats.binding import fields_of
from monitor.formats.format import FORMATS, WRAPPERS
from monitor.formats.lines import Rejects, first_lines, share, split
from monitor.formats.logs import access, levels, requests
from monitor.formats.names import Names
from monitor.formats.parser import InputParser
from monitor.formats.recognition import Opening
from monitor.formats.schema import listed
from monitor.formats.state import ParserState
from monitor.formats.timestamps import finding

log = logging.getLogger(__name__)

_UP_TO_FIRST_RECORD = 3  # lines: a header may have two
_ENOUGH_LINES = 10  # fewer say little
_NUMBERS = r"(?:[^\s,;|]+[\s,;|]+){0,2}[\s,;|]*(?:-?[0-9][0-9.]*[%kMG]?(?:[\s,;|]+|$)){3,}(?:[^\s,;|]+\s*)?$"


def first_schema(chunk: Chunk, settings: Settings) -> Schema:
    """Decides a stream's schema from its first lines. It raises Failure where they cannot be read rightly."""
    opening = Opening(chunk, settings)
    written, is_log = opening.input_format, opening.is_log
    dated = bool(written.time or opening.dated_outside)
    fields = fields_of(written, settings.extract, is_log=is_log)
    found = schema.bare(written, Names(fields), settings, is_log=is_log, dated=dated or is_log)
    if not is_log:
        schema.check_named(fields, settings)
        found = schema.grown(found, settings, written, opening.columns, late=False) if fields else found
        schema.check_measures(found)
        return found
    found, written, frame = _learnt(found, written, chunk, settings)
    fields += [name for inner in written.inner for name in fields_of(inner, (), is_log=True)]
    schema.check_named(list(dict.fromkeys(fields)), settings)
    named = schema.bare(written, Names(fields), settings, is_log=True, dated=dated or _dated_inside(written, frame))
    numeric = found.numeric if settings.features == "auto" else named.numeric
    operands = (name for name in schema.mentioned(fields, settings.derive.values()) if name not in numeric)
    found = replace(found, time=named.time, numeric=numeric, operands=tuple(operands), input_format=written)
    _advise(found, opening, chunk.source, settings)
    return found


def _learnt(
    known: Schema, written: InputFormat, chunk: Chunk, settings: Settings
) -> tuple[Schema, InputFormat, pl.DataFrame]:
    """Reads a log's first lines once for what they teach: its fields and its inner formats."""
    parser, state = InputParser(settings, known, at_once=True), ParserState(input_format=written)
    read = parser.read(
        Chunk(chunk.source, "", chunk.first_line, chunk.data, None, chunk.modified or chunk.arrived),
        state,
        release=True,
    )
    times = pl.concat(each.frame.select(TIME) for each in read)
    learnt = written if FORMATS[written.format].kind == "table" else state.input_format
    return parser.schema, learnt, times


def _dated_inside(written: InputFormat, times: pl.DataFrame) -> bool:
    return any(inner.time for inner in written.inner) and 2 * times[TIME].count() > len(times)


def _advise(found: Schema, opening: Opening, source: str, settings: Settings) -> None:
    """Says so where a log looks like requests or like a table, and could not be read as one."""
    if settings.format != "auto" or len(opening.text) < _ENOUGH_LINES:
        return
    has_requests = share(opening.text, requests.POSSIBLY) > 0.5 and not opening.text.str.contains(levels.IN_TEXT).any()
    if has_requests and "status" not in found.roles:
        log.warning(
            "%s seems to hold requests, but no status was found in them, so errors cannot be counted. If it has one, "
            r"set extract.status to a pattern such as 'code (\d+)'.",
            source,
        )
    elif found.input_format.format == "text" and share(opening.text, _NUMBERS) > 0.5:
        log.warning(
            "%s seems to be a table, but it has no header that fits its rows, so it is read as a log and its numbers "
            "are not scored. Give it a header, or set format to whitespace or csv.",
            source,
        )


class Matcher:
    """Finds the format in which a further origin gives the fields of a stream's schema, which may grow by it."""

    def __init__(self, settings: Settings, known: Schema) -> None:
        self.schema = known
        self._settings = settings
        self._usual = replace(known.input_format, first_line=1)
        self._trial = InputParser(settings, known, trial=True)

    def at_once(self, chunk: Chunk) -> InputFormat | None:
        """Returns the stream's usual format, if the very first record reads well in it."""
        first, _ = first_lines(chunk, _UP_TO_FIRST_RECORD)
        wrapper = self._usual.wrapper  # a node has hundreds of containers' logs, and any line may be inside this
        is_any = self.schema.is_log and wrapper in ("docker", "cri") and FORMATS[self._usual.format].kind != "table"
        if wrapper and is_any and re.match(WRAPPERS[wrapper].looks, first.data.decode(errors="replace")):
            return self._usual
        if not (written := self._likely(split(first, Rejects())[0].head(1))):
            return None
        records, state = self._tried(written, first)
        rejected = records.rejected.filter(~pl.col("reason").is_in(DROPPED_ON_PURPOSE))["line"]
        if records.frame.is_empty() or (len(rejected) and rejected[0] < records.frame[LINE][0]):
            return None
        if self.schema.time and (records.frame[TIME][0] is None or not state.last_time):
            return None
        if written.format != self._usual.format or not self.schema.is_log:
            self._check_features(state.input_format, chunk.source)
        return written

    def _likely(self, line: pl.DataFrame) -> InputFormat | None:
        usual = self._usual
        if line.is_empty():
            return None
        if usual.wrapper:
            return usual
        if self.schema.is_log and FORMATS[usual.format].kind == "fields":
            found = FORMATS[usual.format].syntax.describe(line, usual.format, named=False)
            return usual if found and self._shares_fields(found) else None
        if usual.format == "access":  # another server may add other words, or the same in another order
            own = access.describe(line, usual.format, named=True)
            is_alike = own.places.items() <= usual.places.items()
            return usual if is_alike else replace(usual, names=own.names, places=own.places)
        if self.schema.is_log:
            return None if usual.format == "text" and self._is_more_than_text(line[TEXT]) else usual
        if not line[TEXT][0].startswith("{"):
            return usual if usual.format != "json" else replace(usual, format="csv", names=())
        found = jsonlines.describe(line, "json", named=False) or InputFormat(format="json")
        names = Names(found.names)
        paths = {name: usual.paths.get(name, (name,)) for name in usual.names if not names.find(name)} | found.paths
        return replace(found, names=tuple(paths), paths=paths, time=usual.time, time_format=usual.time_format)

    def _is_more_than_text(self, line: pl.Series) -> bool:
        """Anything can be read as text, so that says nothing."""
        if line[0].startswith("{") or recognition.guess(line) != "text":
            return True
        return not self._usual.time and (tables.awaits_rows(line[0].encode()) or finding.has_stamp(line[0]))

    def _shares_fields(self, written: InputFormat) -> bool:
        return any(name in self._usual.names and name not in self._usual.time for name in written.names)

    def from_opening(self, chunk: Chunk) -> InputFormat:
        """Returns the format that these first lines are best read in. It raises Failure where none gives features."""
        records, _ = self._tried(self._usual, chunk)
        if records.frame.is_empty() and records.rejected.is_empty():  # only a header
            return self._usual
        opening = Opening(chunk, self._settings)
        written = opening.input_format
        if self.schema.is_log:
            written = self._of_log(opening, chunk)
            if opening.height >= _ENOUGH_LINES:
                self._check_features(written, chunk.source)
            self.schema, written, _ = _learnt(self.schema, written, chunk, self._settings)
            return written
        # Only rows with no names of their own may be taken to be in the usual order.
        if FORMATS[written.format].kind != "fields" and written.first_line == 1:
            written = max(self._usual, written, key=lambda each: self._merit(each, chunk))
        numbers = self._trial.bindings(written)[0].numbers
        if not any(numbers.values()) or (written is self._usual and not self._merit(written, chunk)):
            raise Failure(
                f"it has none of the features {listed(list(numbers))}. It is read as "
                f"{opening.input_format.format}, with the fields: {listed(list(opening.columns))}."
            )
        self._check_features(written, chunk.source)
        return written

    def _of_log(self, opening: Opening, chunk: Chunk) -> InputFormat:
        usual, own = self._usual, opening.input_format
        telling = opening.height >= _ENOUGH_LINES
        if telling and not opening.is_log and not (own.format == usual.format and self._shares_fields(own)):
            raise Failure(
                f"it holds measurements ({own.format}, with the fields: {listed(list(opening.columns))}), but the "
                f"model is for a log ({self.schema.format}). Give it a model or a stream of its own."
            )
        newly_dated = telling and bool(own.time) and not (self.schema.time or usual.time)
        if newly_dated and self._settings.time != "none":
            log.warning(
                "%s has times, but the model is for a log that has none, so they are not used. Fit on a dated log.",
                chunk.source,
            )
        is_other = own.format not in ("text", usual.format) or own.wrapper != usual.wrapper
        # The first wins a tie.
        both = (own, usual) if newly_dated or (telling and (is_other or not own.time)) else (usual, own)
        return max(both, key=lambda each: self._merit(each, chunk))

    def until_it_fits(self) -> InputFormat:
        """Returns a format for an origin that cannot be read now. It rejects rows until a header names the features."""
        return replace(self._usual, names=()) if FORMATS[self._usual.format].kind == "table" else self._usual

    def _check_features(self, written: InputFormat, source: str) -> None:
        outer, *inner = (each.lacking for each in self._trial.bindings(written))
        if lacking := [name for name in outer if all(name in each for each in inner)]:
            log.warning("%s lacks %s, so it is scored on the other features.", source, listed(lacking))

    def _tried(self, written: InputFormat, chunk: Chunk) -> tuple[Records, ParserState]:
        [records] = self._trial.read(chunk, state := ParserState(input_format=written), release=True)
        return records, state

    def _merit(self, written: InputFormat, chunk: Chunk) -> int:
        """Counts how much of what the schema wants this format gets out of the lines."""
        records, state = self._tried(written, chunk)
        frame = records.frame
        values = sum(frame.get_column(name).count() for name in self._trial.bindings(written)[0].numbers)
        lines = frame[TEXT].str.count_matches("\n").sum() + len(frame) if self.schema.is_log else 0
        return values + int(lines) * (1 + bool(state.last_time))
