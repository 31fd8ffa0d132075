"""Turns chunks into records, for all the files and pipes of one stream.

It holds back an origin's first lines until they tell its format, and on a live input a log's last record until no stack
trace can follow. It reads no clock: time passes only as chunks and `flush` say so.
"""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

import msgspec
import polars as pl

from monitor.config.settings import Settings
from monitor.core.errors import Failure
from monitor.core.masking import Redactor
from monitor.core.records import BODY, MESSAGE, OURS, TEXT, Chunk, InputFormat, Records, Schema
from monitor.formats import delimited, recognition, tables, trickles
from monitor.formats.format import FORMATS
from monitor.formats.lines import first_lines, from_first_text
from monitor.formats.matching import Matcher, first_schema
from monitor.formats.parser import InputParser
from monitor.formats.state import OriginState, ParserState, ReaderState

log = logging.getLogger(__name__)

OPENING_LINES = 1_000
# How many seconds a live stream's lines are held for what may follow them.
_FOR_TRACE = 0.5
_FOR_OPENING = 2.0
_FOR_ROWS = 900.0  # for a header alone, or one bare number
_UNDATED_BYTES = 4 << 20  # so much of the first files waits if they are undated, in case the others have times
_MANY_ORIGINS = 8  # from so many on, even a lone small chunk is parsed as a trickle
_TRICKLE_BYTES = 1 << 16
_SAID = (TEXT, BODY, MESSAGE)


class Reader:
    """Reads one stream. With `everything`, records also carry the text of the fields that nothing needs."""

    def __init__(self, settings: Settings, schema: Schema | None = None, *, everything: bool = False) -> None:
        recognition.check(settings)
        self._settings, self._everything = settings, everything
        self._redactor = Redactor(settings.redact)
        self._parser: InputParser | None = None
        self._matcher: Matcher | None = None
        self._origins: dict[str, ParserState] = {}
        # An origin's first lines, until its format is known; after that no lines, only that its state holds some.
        self._held: dict[str, Chunk] = {}
        self._undated: set[str] = set()  # the held origins that wait for another one to decide the schema
        self._trickles: dict[str, Chunk] = {}  # the last record of each origin that is parsed together with others
        self._headers: dict[str, str] = {}
        self._early: list[Records] = []  # from a snapshot that could not hold their lines
        self._has_read = False
        self._unknown_label: tuple[str, str] | None = None  # the source, and the value
        self._waiting: tuple[str, ...] = ()
        self._adopt(schema)

    @property
    def schema(self) -> Schema | None:
        """The stream's schema as it now stands, once there is one."""
        return self._parser.schema if self._parser else None

    @property
    def pending(self) -> int:
        """How many records have been given to the reader and have not come out yet."""
        held = (self._origins[name].held if name in self._origins else each.lines for name, each in self._held.items())
        return sum(len(each.frame) + len(each.rejected) for each in self._early) + sum(held) + len(self._trickles)

    @property
    def holding(self) -> list[str]:
        """The origins that have lines held here, which no window may close without."""
        return list(self._held)

    def parse(self, chunk: Chunk | Records) -> list[Records]:
        """Returns the records that this chunk completes. Ready-made records pass through."""
        if isinstance(chunk, Records):
            self._adopt(chunk.schema)
            return [chunk]
        chunks = [self._after_trickle(each) for each in (replace(chunk, others=()), *chunk.others)]
        parsed, self._early = self._early, []
        if chunk.arrived is not None:
            # While one input keeps us busy there is no flush, and what a quiet one holds would stop every window.
            self._waiting = (chunk.origin, *chunk.waiting)
            parsed += self._overdue(
                self._held.keys() - {*self._waiting, *(each.origin for each in chunks)}, chunk.arrived
            )
        self._waiting, together = chunk.waiting, []
        for each in chunks:
            if each.origin not in self._origins:
                self._open(each := self._after_earlier_lines(each), at_end=each.last)
                parsed, self._early = parsed + self._early, []
            if self._is_trickle(each, alone=len(chunks) == 1):
                together.append(each)
            else:
                parsed += self._read(each, release=each.last)
            if each.last:
                self._origins.pop(each.origin, None)
        if self._undated and (self._parser or not chunk.waiting):
            parsed += self._overdue(self._undated, None)
        return parsed + (self._together(together, chunk.arrived) if chunk.arrived is not None else [])

    def flush(self, now: float | None) -> list[Records]:
        """Returns the held records whose wait is over, or without a time all of them."""
        parsed, self._early = self._early, []
        return parsed + self._overdue(self._held.keys(), now) + self._together([], now)

    def check_labels(self) -> None:
        """Raises Failure if a label was neither true nor false, for the commands that rely on labels."""
        if self._unknown_label:
            source, value = self._unknown_label
            raise Failure(
                f"{source}: the field {self._settings.label!r} has {self._redactor.text(value)[:60]!r}, which is no "
                "label. Write 1 for an anomaly and 0 for normal or, if the field is something else, --set label=none."
            )

    def _adopt(self, schema: Schema | None) -> None:
        if schema:
            self._parser = self._parser or InputParser(self._settings, schema, everything=self._everything)
            self._parser.adopt(schema)

    def _overdue(self, names: Collection[str], now: float | None) -> list[Records]:
        parsed = []
        for name, chunk in [(name, chunk) for name, chunk in self._held.items() if name in names]:
            known = name in self._origins
            wait = _FOR_TRACE if known else _FOR_ROWS if _says_too_little(chunk.data) else _FOR_OPENING
            if now is None or (chunk.arrived is not None and abs(now - chunk.arrived) >= wait):
                goes_on = names is self._undated and not chunk.last
                if not known:
                    self._open(self._held.pop(name), at_end=now is None, overdue=True)
                read = self._read(chunk, release=known or (now is None and not goes_on))
                if chunk.last:  # nobody waits for an origin that has ended
                    read = [replace(each, origin="") for each in read]
                    self._origins.pop(name, None)
                parsed += read
                if not known and now is not None and name in self._held:
                    self._held[name] = replace(self._held[name], arrived=now)
        return parsed

    def _after_trickle(self, chunk: Chunk) -> Chunk:
        if not (held := self._trickles.pop(chunk.origin, None)):
            return chunk
        first_line, data = held.first_line, held.data + chunk.data
        return Chunk(chunk.source, chunk.origin, first_line, data, chunk.arrived, chunk.modified, last=chunk.last)

    def _after_earlier_lines(self, chunk: Chunk) -> Chunk:
        if held := self._held.pop(chunk.origin, None):
            since = chunk.arrived if _says_too_little(held.data) else held.arrived
            return replace(chunk, first_line=held.first_line, data=held.data + chunk.data, arrived=since)
        if (header := self._headers.pop(chunk.origin, None)) and chunk.first_line > 1:
            return replace(chunk, first_line=chunk.first_line - 1, data=header.encode() + chunk.data)
        return chunk

    def _open(self, chunk: Chunk, *, at_end: bool, overdue: bool = False) -> None:
        """Settles a new origin's format, or holds its lines until there are enough to tell."""
        self._undated.discard(chunk.origin)
        opening, enough = first_lines(from_first_text(chunk), OPENING_LINES)
        if not opening.data:
            return
        if (schema := self.schema) and not (self._matcher and self._matcher.schema is schema):
            self._matcher = Matcher(self._settings, schema)
        matcher = self._matcher
        if not (written := matcher.at_once(opening) if matcher else None):
            if not (enough or at_end or overdue):
                self._held[chunk.origin] = replace(chunk, waiting=())
                return
            if at_end and opening.data.strip().count(b"\n") == 0 and tables.awaits_rows(opening.data):
                return
            try:
                written = matcher.from_opening(opening) if matcher else None
                schema = matcher.schema if matcher else first_schema(opening, self._settings)
            except Failure as failure:
                message = f"{opening.source}: {self._redactor.text(str(failure))}"
                if not (matcher and self._has_read):
                    raise Failure(message) from failure
                log.warning("%s", message)
                written = matcher.until_it_fits()
            assert schema
            # One odd file must not leave a folder of logs without their times.
            undated = schema.is_log and not schema.time and self._settings.time == "auto"
            if undated and not (matcher or overdue) and self._waits_for_times(chunk):
                return
            if self.schema and not matcher:  # those that waited have decided after all
                self._open(chunk, at_end=at_end, overdue=overdue)
                return
            if matcher and schema is not self.schema:
                self._matcher = None
            self._adopt(schema)
            written = written or schema.input_format
        self._origins[chunk.origin] = ParserState(input_format=self._shared(written))

    def _waits_for_times(self, chunk: Chunk) -> bool:
        """Holds an undated log while other files are yet to come. Where it cannot, those before it go first."""
        size = len(chunk.data) + sum(len(self._held[name].data) for name in self._undated)
        if self._waiting and size < _UNDATED_BYTES:
            self._held[chunk.origin] = replace(chunk, waiting=())
            self._undated.add(chunk.origin)
            return True
        self._early += self._overdue(self._undated, None)
        return False

    def _shared(self, written: InputFormat) -> InputFormat:
        """A new container starts with all that the oldest one has learnt, so that they can be parsed together."""
        oldest = next(iter(self._origins.values()), None)
        if not oldest or written.wrapper not in ("docker", "cri") or FORMATS[written.format].kind == "table":
            return written
        known = oldest.input_format
        return known if (known.wrapper, known.format) == (written.wrapper, written.format) else written

    def _read(self, chunk: Chunk, *, release: bool) -> list[Records]:
        if not (state := self._origins.get(chunk.origin)) or not self._parser:
            return []
        self._held.pop(chunk.origin, None)
        parsed = self._noted(self._parser.read(chunk, state, release=release), chunk.origin, chunk.source)
        many = len(self._origins) >= _MANY_ORIGINS and state.held
        if many and (trickle := trickles.taken_from(state, chunk, self._parser.schema)):
            self._trickles[chunk.origin] = trickle
        if state.held:
            self._held[chunk.origin] = replace(chunk, data=b"", waiting=())
        return parsed

    def _is_trickle(self, chunk: Chunk, *, alone: bool) -> bool:
        if (alone and len(self._origins) < _MANY_ORIGINS) or not 0 < len(chunk.data) < _TRICKLE_BYTES:
            return False
        state = self._origins.get(chunk.origin)
        return bool(state and self._parser and trickles.can_join(chunk, state, self._parser.schema))

    def _together(self, chunks: Sequence[Chunk], now: float | None) -> list[Records]:
        """Parses these chunks in one pass, with the last records of the origins that have fallen quiet."""
        due = [each for each in self._trickles.values() if now is None or abs(now - (each.arrived or 0)) >= _FOR_TRACE]
        if not (self._parser and (chunks or due)):
            return []
        parsed, held = trickles.parse(self._parser, self._origins, chunks, due)
        for chunk in due:
            del self._trickles[chunk.origin]
        self._trickles.update((chunk.origin, chunk) for chunk in held)
        return self._noted(parsed, "", (chunks or due)[0].source)

    def _noted(self, parsed: list[Records], origin: str, source: str) -> list[Records]:
        self._has_read = self._has_read or any(len(each.frame) for each in parsed)
        if self._parser and self._parser.unknown_label and not self._unknown_label:
            self._unknown_label = source, self._parser.unknown_label
        # A window must not close while a record that belongs in it is held here.
        waiting = tuple(name for name in dict.fromkeys([*self._waiting, *self._held]) if name != origin)
        return [replace(records, origin=origin, waiting=waiting) for records in parsed]

    def snapshot(self) -> ReaderState:
        """Returns what has to be stored, with the held text masked."""
        early, schema = list(self._early), self.schema
        saved = {name: self._as_it_stands(name) for name in {**self._origins, **self._held}}
        # Hundreds of trickles may need masking, so those are all saved as if their wait had run out, in one pass.
        chunks = list(self._trickles.values())
        if secret := {raw.origin for raw, safe in zip(chunks, self._masked(chunks), strict=True) if raw != safe}:
            after, read = self._released({name: saved[name] for name in saved if name in secret}, schema)
            saved |= {name: after._as_it_stands(name) for name in secret}
            early, schema = early + list(map(self._masked_records, read)), after.schema
        for name in self._held:
            saved[name], read, schema = self._without_secrets(name, saved[name], schema)
            early += map(self._masked_records, read)
        return ReaderState(
            origins=saved,
            parsed=early,
            schema=None if schema is self.schema else schema,
            headers=dict(self._headers),
            has_read=self._has_read,
        )

    def restore(self, state: ReaderState) -> None:
        """Goes on from a snapshot."""
        self._headers, self._has_read, self._early = dict(state.headers), state.has_read, list(state.parsed)
        self._adopt(state.schema)
        for name, saved in state.origins.items():
            if saved.parser:
                self._origins[name] = msgspec.structs.replace(saved.parser)
            if saved.held:
                self._held[name] = saved.held
            if saved.trickle:
                self._trickles[name] = saved.trickle

    def inherit(self, state: ReaderState) -> None:
        """Takes over the headers in another reader's snapshot, since a file or pipe will not give them again."""
        self._headers = dict(state.headers)
        for name, saved in state.origins.items():
            written = saved.parser and saved.parser.input_format
            if written and FORMATS[written.format].kind == "table" and not written.wrapper:
                self._headers[name] = delimited.header(written)

    def _as_it_stands(self, name: str) -> OriginState:
        state = self._origins.get(name)
        parser = state and msgspec.structs.replace(state)
        return OriginState(parser=parser, held=self._held.get(name), trickle=self._trickles.get(name))

    def _masked(self, chunks: Sequence[Chunk]) -> list[Chunk]:
        if not chunks:
            return []
        texts = [chunk.data.decode(errors="replace").split("\n") for chunk in chunks]
        lines = iter(self._redactor.column(pl.Series([line for text in texts for line in text], dtype=pl.String)))
        masked = ("\n".join(next(lines) for _ in text).encode() for text in texts)
        return [replace(chunk, data=data) for chunk, data in zip(chunks, masked, strict=True)]

    def _without_secrets(
        self, name: str, saved: OriginState, schema: Schema | None
    ) -> tuple[OriginState, list[Records], Schema | None]:
        """Masks held text. Where that would change a field, the text is saved as if its wait had run out instead."""
        assert saved.held
        if saved.parser:
            safe = OriginState(parser=self._masked_state(saved.parser), held=saved.held)
        else:
            safe = OriginState(held=self._masked([saved.held])[0])
        if safe.held == saved.held and safe.parser is saved.parser:
            return saved, [], schema
        after, read = self._released({name: saved}, schema)
        if not read or _fields(read) == _fields(self._released({name: safe}, schema)[1]):
            return safe, [], schema
        return after._as_it_stands(name), read, after.schema

    def _masked_state(self, state: ParserState) -> ParserState:
        """Masks the held lines. It returns the same object where there is nothing to mask."""
        changes = {}
        for name, lines in ("partial_lines", state.partial_lines), ("last_record", state.last_record):
            if lines is not None and not (text := self._redactor.column(lines[TEXT])).equals(lines[TEXT]):
                changes[name] = lines.with_columns(text)
        return msgspec.structs.replace(state, **changes) if changes else state

    def _released(self, origins: dict[str, OriginState], schema: Schema | None) -> tuple["Reader", list[Records]]:
        trial = Reader(self._settings, schema, everything=self._everything)
        trial.restore(ReaderState(origins=origins))
        try:
            return trial, trial.flush(None)
        except Failure:
            return trial, []

    def _masked_records(self, records: Records) -> Records:
        frame, rejected, mask = records.frame, records.rejected, self._redactor.column
        texts = [each for each in frame if each.dtype == pl.String and (each.name[0] != OURS or each.name in _SAID)]
        return replace(
            records,
            frame=frame.with_columns(mask(each.alias("")).alias(each.name) for each in texts),
            rejected=rejected.with_columns(mask(rejected["detail"])),
        )


def _says_too_little(data: bytes) -> bool:
    return data.strip().replace(b".", b"", 1).isdigit() or tables.awaits_rows(data)


def _fields(parsed: list[Records]) -> object:
    return [
        (each.frame.drop(*_SAID, strict=False).to_dict(as_series=False), each.rejected["line"].to_list())
        for each in parsed
    ]
