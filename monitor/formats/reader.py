"""Chunks in, records out, for all the files and pipes of one stream."""

import logging
from collections.abc import Collection
from dataclasses import replace

import msgspec
import polars as pl

from monitor.config.settings import Settings
from monitor.core import codec
from monitor.core.errors import Failure
from monitor.core.masking import Redactor
from monitor.core.records import BODY, MESSAGE, OURS, TEXT, Chunk, InputFormat, Records, Schema
from monitor.formats import delimited, recognition, tables
from monitor.formats.dialect import TABLES
from monitor.formats.lines import first_lines, from_first_text
from monitor.formats.matching import Matcher
from monitor.formats.origin import InputParser, masked
from monitor.formats.schema import decide
from monitor.formats.state import OriginState, ParserState, ReaderState

log = logging.getLogger(__name__)

OPENING_LINES = 1_000
# How many seconds a live stream's lines are held for what may follow them.
_FOR_TRACE = 0.5
_FOR_OPENING = 2.0
_FOR_ROWS = 900.0  # a header alone says too little


class Reader:
    """With `everything`, records also carry the text of the fields that nothing needs."""

    def __init__(self, settings: Settings, schema: Schema | None = None, *, everything: bool = False) -> None:
        recognition.check(settings)
        self.schema = schema
        self._settings, self._everything = settings, everything
        self._redactor = Redactor(settings.redact)
        self._origins: dict[str, InputParser] = {}
        # An origin's first lines, until its dialect is known; after that no lines, only that its parser holds some.
        self._held: dict[str, Chunk] = {}
        self._headers: dict[str, str] = {}
        self._early: list[Records] = []  # from a snapshot that could not hold their lines
        self._reads_well = False
        self._unknown_label: tuple[str, str] | None = None  # the source, and the value
        self._waiting: tuple[str, ...] = ()

    @property
    def pending(self) -> int:
        return sum(len(each.frame) + len(each.rejected) for each in self._early) + sum(
            self._origins[name].state.held if name in self._origins else chunk.lines
            for name, chunk in self._held.items()
        )

    @property
    def holding(self) -> list[str]:
        """The origins that have lines held here."""
        return list(self._held)

    def parse(self, chunk: Chunk | Records) -> list[Records]:
        """Returns the records that this chunk completes. Ready-made records pass through."""
        if isinstance(chunk, Records):
            self.schema = chunk.schema or self.schema
            return [chunk]
        others = [replace(other, waiting=chunk.waiting) for other in chunk.others]
        return [records for each in (replace(chunk, others=()), *others) for records in self._parse(each)]

    def _parse(self, chunk: Chunk) -> list[Records]:
        if chunk.arrived is not None:
            # While one input keeps us busy there is no flush, and what a quiet one holds would stop every window.
            self._waiting = (chunk.origin, *chunk.waiting)
            self._early += self._overdue(self._held.keys() - self._waiting, chunk.arrived)
        self._waiting = chunk.waiting
        if chunk.origin not in self._origins:
            chunk = self._after_earlier_lines(chunk)
            self._open(chunk, at_end=chunk.last)
        parsed, self._early = self._early + self._read(chunk, release=chunk.last), []
        if chunk.last:
            self._origins.pop(chunk.origin, None)
        return parsed

    def flush(self, now: float | None) -> list[Records]:
        parsed, self._early = self._early, []
        return parsed + self._overdue(self._held.keys(), now)

    def _overdue(self, names: Collection[str], now: float | None) -> list[Records]:
        parsed = []
        for name, chunk in [(name, chunk) for name, chunk in self._held.items() if name in names]:
            known = name in self._origins
            wait = _FOR_TRACE if known else _FOR_ROWS if tables.awaits_rows(chunk.data) else _FOR_OPENING
            if now is None or (chunk.arrived is not None and abs(now - chunk.arrived) >= wait):
                if not known:
                    self._open(self._held.pop(name), at_end=now is None, overdue=True)
                parsed += self._read(chunk, release=known or now is None)
                if not known and now is not None and name in self._held:
                    self._held[name] = replace(self._held[name], arrived=now)
        return parsed

    def check_labels(self) -> None:
        """For the commands that rely on labels: an unknown one may mark a fault, or may not."""
        if self._unknown_label:
            source, value = self._unknown_label
            raise Failure(
                f"{source}: the field {self._settings.label!r} has {self._redactor.text(value)[:60]!r}, which is no "
                "label. Write 1 for an anomaly and 0 for normal or, if the field is something else, --set label=none."
            )

    def _after_earlier_lines(self, chunk: Chunk) -> Chunk:
        if held := self._held.pop(chunk.origin, None):
            since = chunk.arrived if tables.awaits_rows(held.data) else held.arrived
            return replace(chunk, first_line=held.first_line, data=held.data + chunk.data, arrived=since)
        if (header := self._headers.pop(chunk.origin, None)) and chunk.first_line > 1:
            return replace(chunk, first_line=chunk.first_line - 1, data=header.encode() + chunk.data)
        return chunk

    def _open(self, chunk: Chunk, *, at_end: bool, overdue: bool = False) -> None:
        """Settles a new origin's dialect, or holds its lines until there are enough to tell."""
        opening, enough = first_lines(from_first_text(chunk), OPENING_LINES)
        matcher = Matcher(self._settings, self.schema) if self.schema else None
        if not opening.data:
            return
        if not (dialect := matcher.at_once(opening) if matcher else None):
            if not (enough or at_end or overdue):
                self._held[chunk.origin] = replace(chunk, waiting=())
                return
            if at_end and opening.data.strip().count(b"\n") == 0 and tables.awaits_rows(opening.data):
                return
            dialect = self._recognised(opening, matcher)
        self._start(chunk.origin, ParserState(input_format=dialect))

    def _recognised(self, opening: Chunk, matcher: Matcher | None) -> InputFormat:
        try:
            if matcher:
                return matcher.from_opening(opening)
            found = recognition.Opening(opening, self._settings)
            self.schema = decide(found, self._settings)
            return found.dialect
        except Failure as failure:
            message = f"{opening.source}: {self._redactor.text(str(failure))}"
            if not (matcher and self._reads_well):
                raise Failure(message) from failure
            log.warning("%s", message)
            return matcher.until_it_fits()

    def _start(self, name: str, state: ParserState) -> None:
        assert self.schema
        self._origins[name] = InputParser(self._settings, self.schema, state, everything=self._everything)

    def _read(self, chunk: Chunk, *, release: bool) -> list[Records]:
        if not (origin := self._origins.get(chunk.origin)):
            return []
        self._held.pop(chunk.origin, None)
        records = origin.read(chunk, release=release)
        self._reads_well |= not records.frame.is_empty()
        if origin.unknown_label and not self._unknown_label:
            self._unknown_label = chunk.source, origin.unknown_label
        # A window must not close while a record that belongs in it is held here.
        waiting = tuple(name for name in dict.fromkeys([*self._waiting, *self._held]) if name != chunk.origin)
        if origin.state.held:
            self._held[chunk.origin] = replace(chunk, data=b"", waiting=())
        return [replace(records, origin=chunk.origin, waiting=waiting, schema=self.schema)]

    def snapshot(self) -> ReaderState:
        """Returns what has to be stored, with the held text masked."""
        origins, early, schema = {}, list(self._early), self.schema
        for name in {**self._origins, **self._held}:
            origins[name], read, schema = self._saved(name, schema)
            early += map(self._masked_records, read)
        return ReaderState(
            origins=origins,
            parsed=early,
            schema=None if self.schema else schema,
            headers=dict(self._headers),
            has_read=self._reads_well,
        )

    def restore(self, state: ReaderState) -> None:
        """Goes on from a snapshot."""
        state = _typed(state)
        self._headers, self._reads_well, self._early = dict(state.headers), state.has_read, list(state.parsed)
        self.schema = self.schema or state.schema
        for name, saved in state.origins.items():
            self._resume(name, saved)

    def inherit(self, state: ReaderState) -> None:
        """Takes over the headers in another reader's snapshot, since a file or pipe will not give them again."""
        state = _typed(state)
        self._headers = dict(state.headers)
        for name, saved in state.origins.items():
            if saved.parser and (written := saved.parser.input_format).format in TABLES and not written.wrapper:
                self._headers[name] = delimited.header(written)

    def _resume(self, name: str, saved: OriginState) -> None:
        if saved.parser:
            self._start(name, msgspec.structs.replace(saved.parser))
        if saved.held:
            self._held[name] = saved.held

    def _saved(self, name: str, schema: Schema | None) -> tuple[OriginState, list[Records], Schema | None]:
        """Held text is masked. Where that would change a field, it is saved as if its wait had run out instead."""
        origin, held = self._origins.get(name), self._held.get(name)
        saved = OriginState(parser=msgspec.structs.replace(origin.state) if origin else None, held=held)
        if not held:
            return saved, [], schema
        if origin:
            safe = OriginState(parser=masked(origin.state, self._redactor), held=held)
        else:
            lines = pl.Series(held.data.decode(errors="replace").split("\n"))
            safe = OriginState(held=replace(held, data="\n".join(self._redactor.column(lines)).encode()))
        if safe.held == held and (not origin or safe.parser is origin.state):
            return saved, [], schema
        after, read = self._released(name, saved, schema)
        if not read or _fields(read) == _fields(self._released(name, safe, schema)[1]):
            return safe, [], schema
        return OriginState(parser=after._origins[name].state), read, after.schema

    def _released(self, name: str, saved: OriginState, schema: Schema | None) -> tuple["Reader", list[Records]]:
        trial = Reader(self._settings, schema)
        trial._resume(name, saved)
        try:
            return trial, trial.flush(None)
        except Failure:
            return trial, []

    def _masked_records(self, records: Records) -> Records:
        frame, rejected, mask = records.frame, records.rejected, self._redactor.column
        frame = frame.with_columns(mask(frame[name]) for name in (TEXT, BODY, MESSAGE) if name in frame)
        frame = frame.with_columns(mask(each) for each in frame if each.dtype == pl.String and each.name[0] != OURS)
        return replace(records, frame=frame, rejected=rejected.with_columns(mask(rejected["detail"])))


def _typed(state: object) -> ReaderState:
    return state if isinstance(state, ReaderState) else codec.typed(state, ReaderState)


def _fields(parsed: list[Records]) -> object:
    return [
        (each.frame.drop(TEXT, BODY, MESSAGE, strict=False).to_dict(as_series=False), each.rejected["line"].to_list())
        for each in parsed
    ]
