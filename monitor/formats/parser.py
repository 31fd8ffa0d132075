"""Parses the chunks of origins whose format is known, and takes up what is new in them.

A chunk is read in one pass. If some line has a new field or is in a new inner format, the lines above it are handed on,
the format or the schema grows, and the rest is read again. So a change takes effect at its own record, however the
input was cut. A log's line is never dropped for its time: without one of its own, it has that of the line above.
"""

import dataclasses
import functools
import itertools
import logging
import operator
from collections.abc import Iterator

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.config.settings import Settings
from monitor.core import limits
from monitor.core.arrays import Flags, Indices
from monitor.core.frames import detached, filled, frame_of, stacked
from monitor.core.records import (
    BODY,
    KEY,
    LABEL,
    LEVEL,
    LINE,
    MESSAGE,
    OURS,
    REPEATS,
    SOURCE,
    TEXT,
    TIME,
    Chunk,
    InputFormat,
    Records,
    Schema,
)
from monitor.formats import delimited, jsonlines, numbers
from monitor.formats.binding import STAMP, TOTALS, WRONG, Binding, Change, Columns
from monitor.formats.format import MAY_HOLD_FIELDS, WRAPPERS, Format
from monitor.formats.inner import look_inside, new_in_messages, torn
from monitor.formats.lines import (
    CONTAINER,
    FAULT,
    HEADED,
    SHOWN,
    Lines,
    Rejects,
    begins,
    needs_no_tidying,
    numbered,
    pieces,
    split,
)
from monitor.formats.logs import messages, traces
from monitor.formats.logs.messages import MAY_HOLD, OWN, PROGRAM
from monitor.formats.rows import whole_rows
from monitor.formats.state import ParserState
from monitor.formats.timestamps.calendar import Context, zone_named

log = logging.getLogger(__name__)

_ARRIVED = "§arrived"
_TRUE = ("1", "1.0", "1,0", "true", "yes", "anomaly")
_FALSE = ("0", "0.0", "0,0", "false", "no", "normal")
_AFTER_CHANGE = 256  # lines are read next, for one change seldom comes alone
_FORMATS = 64  # whose bindings are kept


@dataclasses.dataclass
class _Job:
    """What reading one chunk needs at every step."""

    chunk: Chunk
    state: ParserState
    rejects: Rejects
    starts: Indices | None  # where a chunk is made of several origins' lines, the number of the first line of each


class InputParser:
    """Parses for one stream, and holds its schema as that grows.

    With `everything`, records also carry the text of the fields that nothing needs. A `trial` learns nothing and
    rejects each line that does not fit. `at_once` judges new fields by all the lines, as for a stream's first ones.
    """

    def __init__(
        self,
        settings: Settings,
        schema: Schema,
        *,
        everything: bool = False,
        trial: bool = False,
        at_once: bool = False,
    ) -> None:
        self.schema = schema
        self.unknown_label: str | None = None  # the first that means nothing to us; its record is kept
        self._settings, self._everything, self._trial, self._at_once = settings, everything, trial, at_once
        self._zone = zone_named(settings.timezone)
        self._bound: dict[bytes, list[Binding]] = {}
        self._warned = trial or at_once

    def bindings(self, input_format: InputFormat) -> list[Binding]:
        """Returns the binding of an origin's own format, and those of its inner ones."""
        if (key := msgspec.json.encode(input_format)) not in self._bound:
            if len(self._bound) >= _FORMATS:
                self._bound.clear()
            self._bound[key] = [
                Binding(self._settings, self.schema, each, outer=each is input_format, everything=self._everything)
                for each in (input_format, *input_format.inner)
            ]
        return self._bound[key]

    def adopt(self, schema: Schema) -> None:
        """Goes on with a schema that has grown."""
        if schema is not self.schema:
            self.schema, self._bound = schema, {}

    def read(self, chunk: Chunk, state: ParserState, *, release: bool, starts: Indices | None = None) -> list[Records]:
        """Returns the chunk's records, in one batch for each schema. Unless told to `release` it, it holds the last."""
        job = _Job(chunk, state, Rejects(chunk.source), starts)
        if records := self._if_clean(job):
            return [records]
        if self.schema.is_log or len(chunk.data) < 1.5 * limits.CHUNK_BYTES:
            return _merged(list(self._by_line(job, release=release)))
        # A table's chunks that were joined go one by one again, for as cells they take ten times the memory.
        end = chunk.first_line + chunk.lines
        read: list[Records] = []
        for piece in pieces(chunk):
            job.chunk = piece
            last = release and piece.first_line + piece.lines == end
            read += [records] if (records := self._if_clean(job)) else self._by_line(job, release=last)
        return _merged(read)

    def _context(self, job: _Job) -> Context:
        above = job.state.last_time
        return Context(self._zone, job.chunk.modified or job.chunk.arrived, above and above[1])

    def _if_clean(self, job: _Job) -> Records | None:
        """Takes the quick way through measurements that are all sound, straight from their bytes."""
        chunk, written = job.chunk, job.state.input_format
        if self.schema.is_log or self._settings.ignore or self._settings.extract or written.wrapper:
            return None
        binding = self.bindings(written)[0]
        if not chunk.data or not binding.numeric or chunk.first_line < written.first_line or job.state.held:
            return None
        if written.format not in ("csv", "json") or not needs_no_tidying(chunk.data):
            return None
        if written.format == "csv":
            cells = delimited.clean_cells(chunk.data, chunk.lines, written, binding.numeric)
        else:
            cells = jsonlines.clean_cells(chunk.data, chunk.lines, written, binding.fields, binding.numeric)
        if cells is None:
            return None
        columns = binding.columns(cells, {}, chunk.lines, context := self._context(job))
        if not self._trial and binding.change(cells, columns, context, at_once=False):
            return None
        return self._of_table(_frame({LINE: numbered(chunk, chunk.lines)} | columns), job)

    def _by_line(self, job: _Job, *, release: bool) -> Iterator[Records]:
        state, (lines, whole) = job.state, split(job.chunk, job.rejects)
        if wrapper := state.input_format.wrapper:
            lines = WRAPPERS[wrapper].unwrap(lines, state, job.rejects, self._context(job), release=release)
        binding = self.bindings(state.input_format)[0]
        if binding.entry.kind != "table":
            yield from self._growing(lines, None if wrapper else whole, job, release=release)
            return
        if state.last_record is not None:
            lines, state.last_record = stacked([state.last_record, lines]), None
        lines, held = whole_rows(lines, state.input_format, release=release)
        features = () if self.schema.is_log else [name for name in binding.numbers if name not in self.schema.unproven]
        for names, rows in delimited.sections(lines, state.input_format, features):
            # The title has been passed, and a pipe's lines may be numbered anew after a restart.
            state.input_format = replace(state.input_format, names=names, first_line=1)
            yield from self._growing(rows, None, job, release=True)
        if len(held):
            state.last_record = detached(held)

    def _growing(self, lines: pl.DataFrame, whole: Lines | None, job: _Job, *, release: bool) -> Iterator[Records]:
        """Reads the lines up to each change, makes the change, and goes on. `whole` may have the lines' bytes."""
        state, size = job.state, len(lines)
        if self.schema.is_log:
            lines = lines.hstack([filled(_ARRIVED, job.chunk.arrived, pl.Float64, len(lines))])
        while True:
            part, lines, held = lines.head(size), lines.slice(size), 0
            if state.last_record is not None:
                part, held, state.last_record = stacked([state.last_record, part]), len(state.last_record), None
            rows, change = self._rows(part, whole, job)
            whole = None
            if change and change.row:
                yield self._finished(rows.head(change.row), part, job, release=True)
            if change:
                state.input_format = change.input_format
                self.adopt(change.schema)
                lines = stacked([part.slice(change.row), lines])
                size = len(lines) if self._at_once else _AFTER_CHANGE + held
                continue
            yield self._finished(rows, part, job, release=release and lines.is_empty())
            if lines.is_empty():
                return
            size *= 8

    def _rows(self, lines: pl.DataFrame, whole: Lines | None, job: _Job) -> tuple[pl.DataFrame, Change | None]:
        """Returns a row for each line, and the first change that they call for."""
        written, context = job.state.input_format, self._context(job)
        outer = self.bindings(written)[0]
        columns = {column.name: column for column in lines.get_columns()}
        cells = outer.cells(columns, whole and whole.below(columns[TEXT]))
        found = outer.columns(cells, columns, len(lines), context)
        if not self.schema.is_log and TEXT in found:
            found[SHOWN] = found.pop(TEXT)
        columns |= found
        changes = [None if self._trial else outer.change(cells, columns, context, at_once=self._at_once)]
        if self.schema.is_log and (self.schema.has_messages or FAULT in columns):
            said = self._said(columns, written, context, changes)
            if said[MAY_HOLD].any() and (repeated := messages.repeats(columns[BODY])):
                columns |= repeated
                said = self._said(columns, written, context, changes)
            columns |= said
            if written.format == "json" and "stream" in written.names:
                columns[OWN] |= columns[TEXT].str.contains(messages.OWN_TEXT)
            if not self._trial:
                changes.append(new_in_messages(columns, outer, self.schema, context, at_once=self._at_once))
        change = min(filter(None, changes), key=lambda each: each.row, default=None)
        return _frame(columns), None if self._trial else change

    def _said(self, columns: Columns, written: InputFormat, context: Context, changes: list[Change | None]) -> Columns:
        """Reads the inner formats in the messages, adds the changes that they call for, and returns what is said."""
        _, *inner = self.bindings(written)
        changes += [look_inside(columns, each, written, context, at_once=self._at_once) for each in inner]
        return messages.read(columns, self._settings.redact, MAY_HOLD_FIELDS, is_text=written.format == "text")

    def _finished(self, rows: pl.DataFrame, lines: pl.DataFrame, job: _Job, *, release: bool) -> Records:
        """Joins, rejects and dates the rows that were made of these lines."""
        written, rejects = job.state.input_format, job.rejects
        entry = self.bindings(written)[0].entry
        if MESSAGE in rows and written.has_traces and entry.kind != "table":
            gathered = [name for name in rows.columns if name not in (LINE, TEXT, FAULT)] * entry.gathers
            goes_on = self._continues(rows, entry, job)
            # Nothing follows a request, so there is nothing to wait for.
            release = release or not (entry.gathers or rows[BODY].tail(1).count())
            rows, held = traces.join(rows, goes_on, rejects, gathered, release=release)
            if len(held):
                start = int(np.argmax(lines[LINE].to_numpy() == held[LINE][0]))
                job.state.last_record = detached(lines.slice(start, len(held)))
        for pattern in self._settings.ignore:
            rows = rejects.without(rows, rows[TEXT].str.contains(pattern), "ignored", pl.col(TEXT))
        if OWN in rows:
            rows = rejects.without(rows, rows[OWN], "own_message", pl.col(TEXT))
        # A container prints more than its log, and its wrapper has vouched for the line.
        if FAULT in rows and not (self.schema.is_log and written.wrapper and entry.kind != "table"):
            strict = self._trial or not self.schema.is_log or entry.kind == "table"
            bad = rows[FAULT].is_not_null() if strict else torn({FAULT: rows[FAULT], TEXT: rows[TEXT]}, entry)
            rows = rejects.without(rows, bad, "malformed", pl.col(FAULT) + ": " + pl.col(TEXT))
        if self.schema.is_log:
            return self._records(rows, self._log_times(rows, job), job)
        rows = frame_of([column for column in rows.get_columns() if column.name != TEXT])
        return self._of_table(rows.rename({SHOWN: TEXT}) if SHOWN in rows else rows, job)

    def _continues(self, rows: pl.DataFrame, entry: Format, job: _Job) -> Flags:
        """Tells which lines belong to the record above them."""
        apart, written, text = np.zeros(len(rows), np.bool_), job.state.input_format, rows[TEXT]
        if job.starts is not None:
            apart[1:] = np.diff(np.searchsorted(job.starts, rows[LINE].to_numpy(), side="right")) > 0
        if not rows[HEADED].all() or rows[traces.LOOK].max() or entry.continues:
            if rows[BODY].has_nulls() and not entry.gathers:
                apart[1:] |= rows[BODY].is_null().to_numpy()[:-1]
            if CONTAINER in rows or (PROGRAM in rows and not entry.continues):
                writer = rows[CONTAINER if CONTAINER in rows else PROGRAM]
                apart |= (writer.ne_missing(writer.shift(1)) & writer.is_not_null()).to_numpy()
        goes_on = traces.continues(rows, apart, dated=bool(written.time))
        if entry.continues:
            goes_on |= begins(text, entry.continues).to_numpy()
        if entry.starts:
            goes_on |= ~begins(text, entry.starts).to_numpy()
        if entry.opens:
            goes_on[1:] |= begins(text, entry.opens).to_numpy()[:-1]
        return goes_on & ~apart

    def _log_times(self, rows: pl.DataFrame, job: _Job) -> pl.Series:
        """A line with no time, such as a crash's last words, happened when the line above it did."""
        if not self.schema.time:
            return rows[_ARRIVED]
        state, numbers = job.state, rows[LINE].to_numpy()
        if TIME not in rows and not state.last_time:
            return rows[_ARRIVED]
        time = rows[TIME].to_numpy() if TIME in rows else np.full(len(rows), np.nan)
        if (known := ~np.isnan(time)).all():
            state.last_time = (int(numbers[-1]), float(time[-1])) if len(rows) else state.last_time
            return pl.Series(time)
        line_above, time_above = state.last_time or (np.inf, np.nan)
        nearest = np.maximum.accumulate(np.arange(1, len(time) + 1) * known)
        time, dated_at = np.r_[time_above, time][nearest], np.r_[line_above, numbers][nearest]
        if known.any():
            state.last_time = int(dated_at[-1]), float(time[-1])
        if job.starts is not None:  # the line above may be another origin's
            time[dated_at < job.starts[np.searchsorted(job.starts, numbers, side="right") - 1]] = np.nan
        elif (far := numbers - dated_at > limits.RECORD_LINES).any():
            if job.chunk.arrived is not None:
                time[far] = rows[_ARRIVED].to_numpy()[far]
            if not self._warned:
                self._warned = True
                log.warning(
                    "%s has had no time that can be read since line %d. If it has one, set time and time_format.",
                    job.chunk.source,
                    dated_at[far][0],
                )
        return pl.Series(time, nan_to_null=True)

    def _of_table(self, rows: pl.DataFrame, job: _Job) -> Records:
        rejects, state, settings = job.rejects, job.state, self._settings
        if self.schema.time and TIME in rows:
            if rows[TIME].has_nulls():
                stamps = pl.col(STAMP) if STAMP in rows else pl.lit(None, pl.String)
                unread = f"the time is not written like {state.input_format.time_format}: " + stamps
                detail = pl.when(~stamps.is_in(("", "-"))).then(unread).otherwise(pl.lit("it has no time"))
                rows = rejects.without(rows, rows[TIME].is_null(), "bad_time", detail)
            state.last_time = (rows[LINE][-1], rows[TIME][-1]) if len(rows) else state.last_time
        if TOTALS in rows:
            rows = rejects.without(rows, rows[TOTALS], "malformed", pl.lit("it is a row of totals"))
        if WRONG in rows:
            rows = rejects.without(rows, rows[WRONG].is_not_null(), "not_a_number", pl.col(WRONG))
        # A model of independent rows has fixed features, and would call a row normal that has only later ones.
        measured = {*self.schema.numeric, *self.schema.operands}.difference(
            () if self.schema.time else self.schema.unproven
        )
        values = [column.alias("") for column in rows.get_columns() if column.name in measured]
        if all(column.has_nulls() for column in values):
            empty = functools.reduce(operator.and_, (column.is_null() for column in values), rows[LINE] > -1)
            rows = rejects.without(rows, empty, "no_values", pl.lit("it has a value for none of the features"))
        if self.schema.time and TIME in rows:
            return self._records(rows, rows[TIME], job)
        is_report = state.input_format.format == "whitespace" or state.input_format.wrapper == "sysstat"
        by_arrival = (is_report and settings.time != "none") or settings.window not in ("auto", "none")
        return self._records(rows, filled(TIME, job.chunk.arrived if by_arrival else None, pl.Float64, len(rows)), job)

    def _records(self, rows: pl.DataFrame, time: pl.Series, job: _Job) -> Records:
        """Drops the working columns, and adds those of the schema that the format has no field for."""
        schema, height = self.schema, len(rows)
        has = {column.name: column for column in rows.get_columns()}

        def column(name: str, kind: type[pl.DataType] | pl.DataType) -> pl.Series:
            return has.pop(name) if name in has else filled(name, None, kind, height)

        columns = [
            filled(SOURCE, job.chunk.source, pl.String, height),
            has[LINE],
            time.alias(TIME),
            column(KEY, pl.String),
        ]
        if LABEL in has:
            columns.append(self._labels(has[LABEL]))
        if TEXT in has:
            columns.append(has.get(SHOWN, has[TEXT]).alias(TEXT))
        if schema.has_messages:
            columns += [has[name] for name in (BODY, MESSAGE, LEVEL, REPEATS) if name in has]
        measured = dict.fromkeys([*schema.numeric, *schema.operands, *["status"] * ("status" in schema.roles)])
        columns += [column(name, pl.Float64) for name in measured]
        columns += [column("client", pl.String)] if "client" in schema.roles and "client" not in measured else []
        columns += [each for name, each in has.items() if not name.startswith(OURS)]
        return Records(frame_of(columns), job.rejects.take(), schema=schema)

    def _labels(self, written: pl.Series) -> pl.Series:
        """An unknown word is no label, for the field may be about something else."""
        word = pl.first().str.strip_chars().str.to_lowercase()
        label = pl.when(word.is_in(_TRUE + _FALSE)).then(word.is_in(_TRUE))
        labels = written.to_frame().select(label.alias(LABEL)).to_series()
        if labels.null_count() > written.null_count():
            odd = written.filter(labels.is_null()).to_frame().filter(~word.is_in(numbers.MISSING))
            self.unknown_label = self.unknown_label or next(iter(odd.to_series().head(1)), None)
        return labels


def _frame(columns: Columns) -> pl.DataFrame:
    return frame_of([column.alias(name) for name, column in columns.items()])


def _merged(read: list[Records]) -> list[Records]:
    """Joins the batches that follow one another under the same schema."""
    merged = []
    for _, run in itertools.groupby(read, lambda each: id(each.schema)):
        if len(batches := list(run)) > 1:
            frame = pl.concat(
                [each.frame for each in batches if len(each.frame)] or [batches[-1].frame], how="diagonal"
            )
            frame = frame.with_columns(pl.col(REPEATS).fill_null(1)) if REPEATS in frame else frame
            batches = [Records(frame, pl.concat(each.rejected for each in batches), schema=batches[0].schema)]
        merged += batches
    return merged
