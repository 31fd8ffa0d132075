"""What the reader stores, so that it goes on after a restart as if there had been none."""

import msgspec
import polars as pl

from monitor.core.records import Chunk, InputFormat, Records, Schema


class ReportState(msgspec.Struct, kw_only=True):
    """Where a report of sar, iostat, mpstat or pidstat stands."""

    date: str = ""  # on its first line, in ISO 8601
    date_format: str = ""
    days: int = 0  # how often the clock has passed midnight since
    clock: str = ""  # the time of day on the last row
    stamp: str = ""  # the time that iostat printed above the table
    header: tuple[str, ...] = ()


class ParserState(msgspec.Struct, kw_only=True):
    """All that the parser of one origin remembers from one chunk to the next."""

    input_format: InputFormat
    partial_lines: pl.DataFrame | None = None  # the pieces of a container's lines that have not ended
    last_record: pl.DataFrame | None = None  # the lines of the last record, which may yet go on
    last_time: tuple[int, float] | None = None  # the number of the last line that had a time, and that time
    report: ReportState | None = None

    @property
    def held(self) -> int:
        """How many records are held back here."""
        return (self.last_record is not None) + (0 if self.partial_lines is None else len(self.partial_lines))


class OriginState(msgspec.Struct, frozen=True, kw_only=True):
    """One file or pipe."""

    parser: ParserState | None = None  # None until its format is known
    held: Chunk | None = None  # its first lines until then; later an empty chunk, while the parser holds lines
    trickle: Chunk | None = None  # the lines of its last record, if it is parsed together with other origins


class ReaderState(msgspec.Struct, frozen=True, kw_only=True):
    """The reader of one stream. Held text is masked."""

    origins: dict[str, OriginState] = {}
    parsed: list[Records] = []  # of held lines that masking would have changed, so they were parsed ahead of time
    schema: Schema | None = None  # what parsing those decided, where the stream had no schema yet
    headers: dict[str, str] = {}  # for each origin, a table's header that was read under earlier settings
    has_read: bool = False  # the stream has had a record, so an unreadable file is a warning and no error
