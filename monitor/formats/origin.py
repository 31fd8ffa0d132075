"""Reads one file or pipe whose dialect is known."""

import msgspec
import numpy as np
import polars as pl

from monitor.config.settings import Settings
from monitor.core import limits
from monitor.core.frames import filled, frame_of, stacked
from monitor.core.masking import Redactor
from monitor.core.records import LINE, TEXT, TIME, Chunk, InputFormat, Records, Schema
from monitor.formats import cells, clean, delimited, timestamps
from monitor.formats.binding import Binding
from monitor.formats.dialect import CONTAINER, FAULT, TABLES, WRITTEN, text_of
from monitor.formats.lines import pieces, split
from monitor.formats.logs import traces, wrappers
from monitor.formats.logs.messages import OWN, Messages
from monitor.formats.rejects import Rejects
from monitor.formats.state import ParserState
from monitor.formats.timestamps import finding
from monitor.formats.timestamps.calendar import Context, zone_named

_ARRIVED = "§arrived"


def masked(state: ParserState, redactor: Redactor) -> ParserState:
    """Masks the held lines. It returns the same object where there is nothing to mask."""
    changes = {}
    for name, lines in ("partial_lines", state.partial_lines), ("last_record", state.last_record):
        if lines is not None and not (text := redactor.column(lines[TEXT])).equals(lines[TEXT]):
            changes[name] = lines.with_columns(text)
    return msgspec.structs.replace(state, **changes) if changes else state


class InputParser:
    def __init__(self, settings: Settings, schema: Schema, state: ParserState, *, everything: bool = False) -> None:
        self.state = state
        self.unknown_label: str | None = None
        self._settings, self._schema, self._everything = settings, schema, everything
        self._zone = zone_named(settings.timezone)
        self._bind(state.input_format)

    def _bind(self, dialect: InputFormat) -> None:
        self.state.input_format = dialect
        self.binding = Binding(self._settings, self._schema, dialect, everything=self._everything)
        has_messages = self._schema.is_log and dialect.has_messages
        self._messages = Messages(self._settings, self.binding) if has_messages else None

    def read(self, chunk: Chunk, *, release: bool) -> Records:
        if records := self._if_clean(chunk):
            return records
        if len(chunk.data) < 1.5 * limits.CHUNK_BYTES:
            return self._by_line(chunk, release=release)
        # Chunks that were joined go one by one again, for as lines they take ten times the memory.
        end = chunk.first_line + chunk.lines
        read = [
            self._if_clean(piece) or self._by_line(piece, release=release and piece.first_line + piece.lines == end)
            for piece in pieces(chunk)
        ]
        frames = [each.frame for each in read if len(each.frame)] or [read[-1].frame]
        return Records(pl.concat(frames, how="diagonal"), pl.concat(each.rejected for each in read))

    def _if_clean(self, chunk: Chunk) -> Records | None:
        if self._schema.is_log or self._settings.ignore or self._settings.extract:
            return None
        if (rows := clean.read(chunk, self.state.input_format, self.binding.fields, self.binding.numeric)) is None:
            return None
        rejects = Rejects(chunk.source)
        return Records(self._finished(rows, chunk, rejects), rejects.frame)

    def _by_line(self, chunk: Chunk, *, release: bool) -> Records:
        rejects, dialect = Rejects(chunk.source), self.state.input_format
        lines = split(chunk, rejects)
        if dialect.wrapper:
            lines, self.state.partial_lines = wrappers.unwrap(
                lines, dialect.wrapper, self.state.partial_lines, rejects, release=release
            )
        if dialect.format not in TABLES:
            return Records(self._records(lines, chunk, rejects, release=release), rejects.frame)
        frames = []
        features = () if self._schema.is_log else list(self.binding.numbers)
        for under, rows in delimited.sections(lines, dialect, features):
            if under is not self.state.input_format:
                self._bind(under)
            frames.append(self._records(rows, chunk, rejects, release=True))
        if dialect.first_line > 1:  # it has been passed, and a pipe's lines may be numbered anew after a restart
            self._bind(msgspec.structs.replace(self.state.input_format, first_line=1))
        return Records(pl.concat([each for each in frames if len(each)] or frames[-1:], how="diagonal"), rejects.frame)

    def _records(self, lines: pl.DataFrame, chunk: Chunk, rejects: Rejects, *, release: bool) -> pl.DataFrame:
        binding, dialect = self.binding, self.state.input_format
        joins = self._messages and dialect.has_traces and dialect.format not in TABLES
        if joins:
            lines = lines.hstack([filled(_ARRIVED, chunk.arrived, pl.Float64, len(lines))])
            if self.state.last_record is not None:
                lines = stacked([self.state.last_record, lines])
        rows = cells.read(lines, dialect, self._settings.extract, binding.fields, binding.numeric)
        if self._messages:
            rows = self._messages.read(rows)
        if joins:
            program = binding.roles.get("program")
            writer = CONTAINER if CONTAINER in rows else program and text_of(program)
            goes_on = traces.continues(rows, writer, dated=bool(dialect.time))
            rows, held = traces.join(rows, goes_on, rejects, release=release)
            self.state.last_record = frame_of([held[name] for name in lines.columns]) if len(held) else None
        for pattern in self._settings.ignore:
            rows = rejects.without(rows, rows[TEXT].str.contains(pattern), "ignored", pl.col(TEXT))
        if self._messages:
            rows = rejects.without(rows, rows[OWN], "own_message", pl.col(TEXT))
        # A container prints more than its log, and its wrapper has vouched for the line.
        if rows[FAULT].null_count() < len(rows) and not (joins and dialect.wrapper):
            rows = rejects.without(rows, rows[FAULT].is_not_null(), "malformed", pl.col(FAULT) + ": " + pl.col(TEXT))
        return self._finished(rows, chunk, rejects)

    def _finished(self, rows: pl.DataFrame, chunk: Chunk, rejects: Rejects) -> pl.DataFrame:
        if self._schema.time and (self.binding.time or TIME in rows):
            rows = self._dated(rows, chunk, rejects)
        elif _ARRIVED in rows:
            rows = _with_times(rows, rows[_ARRIVED])
        else:
            rows = _with_times(
                rows, filled(TIME, chunk.arrived if self._goes_by_arrival() else None, pl.Float64, len(rows))
            )
        frame = self.binding.frame(rows, chunk.source, rejects)
        self.unknown_label = self.unknown_label or self.binding.unknown_label
        return frame

    def _goes_by_arrival(self) -> bool:
        settings = self._settings
        is_live_table = self.state.input_format.format == "whitespace" and settings.time != "none"
        return self._schema.is_log or is_live_table or settings.window not in ("auto", "none")

    def _dated(self, rows: pl.DataFrame, chunk: Chunk, rejects: Rejects) -> pl.DataFrame:
        fields, spelling, above = self.binding.time, self.state.input_format.time_format, self.state.last_time
        time = rows[TIME].to_numpy() if TIME in rows else np.full(len(rows), np.nan)
        stamps = filled("", None, pl.String, len(rows))
        if fields and spelling and np.isnan(time).any():
            stamps = finding.stamps([rows[text_of(name)] for name in fields], fields)
            context = Context(self._zone, chunk.modified or chunk.arrived, above and above[1])
            lead = self.state.input_format.leading_time
            inner = timestamps.parse(stamps, spelling, context, (rows[WRITTEN].to_numpy(), lead.utc) if lead else None)
            time = np.where(np.isnan(time), inner, time)
        known, numbers = ~np.isnan(time), rows[LINE].to_numpy()
        if known.any():
            last = np.flatnonzero(known)[-1]
            self.state.last_time = int(numbers[last]), float(time[last])
        if known.all():
            return _with_times(rows, pl.Series(time))
        bad, stated = ~known, (~stamps.is_in(("", "-"))).fill_null(False)
        if self._schema.is_log:
            # A stray line, such as a crash's last words, happened when the line above it did.
            line_above, time_above = above or (np.inf, np.nan)
            nearest = np.maximum.accumulate(np.arange(1, len(time) + 1) * known)
            time = np.r_[time_above, time][nearest]
            bad &= stated.to_numpy() | (numbers - np.r_[line_above, numbers][nearest] > limits.RECORD_LINES)
        detail = (f"the time is not written like {spelling}: " + stamps).set(~stated, "it has no time").filter(bad)
        rows = _with_times(rows, pl.Series(time, nan_to_null=True))
        return rejects.without(rows, pl.Series(bad), "bad_time", pl.lit(detail))


def _with_times(rows: pl.DataFrame, time: pl.Series) -> pl.DataFrame:
    if TIME in rows:
        rows = frame_of([column for column in rows.get_columns() if column.name != TIME])
    return rows.hstack([time.alias(TIME)])
