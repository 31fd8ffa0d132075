"""Parses the few new lines of many live files in one pass, for a pass costs about the same however short it is.

The origins that share a format have their bytes joined into one chunk, and each record is given back to its origin by
its line number. An origin's last record may yet be followed by a stack trace, so its lines are kept as bytes and are
parsed again in the next pass.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.core.arrays import Indices
from monitor.core.frames import frame_of, kept
from monitor.core.records import LINE, ORIGIN, SOURCE, TIME, Chunk, Records, Schema
from monitor.formats.format import FORMATS
from monitor.formats.logs.wrappers import may_have_pieces
from monitor.formats.parser import InputParser
from monitor.formats.state import ParserState


def can_join(chunk: Chunk, state: ParserState, schema: Schema) -> bool:
    """Tells whether nothing but its last time has to be known of an origin, to parse this chunk."""
    written = state.input_format
    if chunk.arrived is None or chunk.last or state.held or FORMATS[written.format].kind == "table":
        return False
    return not (written.wrapper and (not schema.is_log or may_have_pieces(chunk.data)))


def taken_from(state: ParserState, chunk: Chunk, schema: Schema) -> Chunk | None:
    """Takes the last record out of the state, as bytes of the chunk just read, so that it can join the others."""
    if state.last_record is None or not can_join(chunk, replace(state, last_record=None), schema):
        return None
    first, count = state.last_record[LINE][0], len(state.last_record)
    if first < chunk.first_line or first + count != chunk.first_line + chunk.lines:
        return None
    state.last_record = None
    data = b"\n".join(chunk.data.rsplit(b"\n", count + 1)[-count - 1 :])
    return Chunk(chunk.source, chunk.origin, first, data, chunk.arrived, chunk.modified)


def parse(
    parser: InputParser, states: Mapping[str, ParserState], chunks: Sequence[Chunk], released: Sequence[Chunk]
) -> tuple[list[Records], list[Chunk]]:
    """Returns the records of the chunks, and the lines of each one's last record, unless it is among the `released`."""
    alike: dict[bytes, list[tuple[Chunk, bool]]] = {}
    encoded: dict[int, bytes] = {}
    for holds, some in (True, chunks), (False, released):
        for chunk in some:
            written = states[chunk.origin].input_format
            key = encoded.get(id(written)) or encoded.setdefault(id(written), msgspec.json.encode(written))
            alike.setdefault(key, []).append((chunk, holds))
    parsed, held = [], []
    for group in alike.values():
        bundle = _Bundle([chunk for chunk, _ in group], states)
        records, last = bundle.parse(parser, np.array([holds for _, holds in group]))
        parsed += records
        held += last
    return parsed, held


class _Bundle:
    """Chunks in one format, whose lines are numbered through."""

    def __init__(self, chunks: Sequence[Chunk], states: Mapping[str, ParserState]) -> None:
        self._chunks, self._states = chunks, [states[chunk.origin] for chunk in chunks]
        sizes = np.array([chunk.data.count(b"\n") for chunk in chunks])
        self._starts = np.cumsum(sizes) - sizes + 1
        self._shifts = np.array([chunk.first_line for chunk in chunks]) - self._starts
        self._sources = pl.Series([chunk.source for chunk in chunks])
        self._origins = pl.Series(ORIGIN, [chunk.origin for chunk in chunks])

    def parse(self, parser: InputParser, holds: np.ndarray) -> tuple[list[Records], list[Chunk]]:
        chunks, shared = self._chunks, ParserState(input_format=self._states[0].input_format)
        arrived = max(chunk.arrived or 0.0 for chunk in chunks)
        whole = Chunk(chunks[0].source, "", 1, b"".join(chunk.data for chunk in chunks), arrived)
        read = parser.read(whole, shared, release=True, starts=self._starts)
        for state in self._states:
            state.input_format = shared.input_format
        # The number of the line at which each origin's last record begins.
        last = np.zeros(len(chunks), np.int64)
        if parser.schema.has_messages and shared.input_format.has_traces:
            numbers = np.concatenate(
                [each.frame[LINE].to_numpy() for each in read]
                + [
                    each.rejected.filter(pl.col("reason") != "too_long")["line"].to_numpy()
                    for each in read
                    if len(each.rejected)
                ]
            )
            np.maximum.at(last, self._owners(numbers), numbers)
            last *= holds
        held = [self._from_line(at, line) for at, line in enumerate(last.tolist()) if line]
        limits = np.where(last > 0, last, np.iinfo(np.int64).max)
        return [self._given_back(each, limits, arrived) for each in read], held

    def _owners(self, numbers: Indices) -> Indices:
        return np.searchsorted(self._starts, numbers, side="right") - 1

    def _from_line(self, at: int, line: int) -> Chunk:
        chunk, skipped = self._chunks[at], line - int(self._starts[at])
        data = chunk.data.split(b"\n", skipped)[-1]
        return Chunk(chunk.source, chunk.origin, chunk.first_line + skipped, data, chunk.arrived, chunk.modified)

    def _given_back(self, records: Records, limits: Indices, arrived: float) -> Records:
        """Drops the records that are held, and gives the others their own source, line number and origin."""
        frame, owners, numbers = self._before(records.frame, LINE, limits)
        at = pl.Series(owners.astype(np.uint32))
        own = {SOURCE: self._sources[at].alias(SOURCE), LINE: pl.Series(LINE, numbers)}
        if records.schema and records.schema.time:
            own[TIME] = self._dated(frame[TIME].to_numpy(writable=True), owners, numbers, arrived)
        frame = frame_of([*(own.get(column.name, column) for column in frame.get_columns()), self._origins[at]])
        if len(rejected := records.rejected):
            rejected, owners, numbers = self._before(rejected, "line", limits)
            rejected = rejected.with_columns(source=self._sources[owners], line=pl.Series(numbers))
        return dataclasses.replace(records, frame=frame, rejected=rejected)

    def _before(self, frame: pl.DataFrame, name: str, limits: Indices) -> tuple[pl.DataFrame, Indices, Indices]:
        numbers = frame[name].to_numpy()
        owners = self._owners(numbers)
        due = numbers < limits[owners]
        return kept(frame, due), owners[due], (numbers + self._shifts[owners])[due]

    def _dated(self, time: np.ndarray, owners: Indices, numbers: Indices, arrived: float) -> pl.Series:
        """Gives a line with no time that of its origin's last line, and notes each origin's last time."""
        for row in np.flatnonzero(np.isnan(time)):
            above = self._states[owners[row]].last_time
            time[row] = above[1] if above else arrived
        ends = np.flatnonzero(np.diff(owners, append=-1))
        for owner, line, moment in zip(owners[ends].tolist(), numbers[ends].tolist(), time[ends].tolist(), strict=True):
            self._states[owner].last_time = line, moment
        return pl.Series(TIME, time)
