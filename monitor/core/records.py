"""What sources, formats and features hand on: chunks, records and samples.

Records and samples are Polars frames. The columns that we add start with §, so that they cannot
collide with a user's field; every other column is a field or a feature under the user's own name.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits

OURS = "§"
SOURCE = "§source"  # String
ORIGIN = "§origin"  # String: only in the Records of several origins, whose own `origin` is ""
LINE = "§line"  # Int64, from 1
TIME = "§time"  # Float64 seconds since 1970, or null
KEY = "§key"  # String: the value of the `key` or `session` field, or null
LABEL = "§label"  # Boolean; absent when the input has no labels
TEXT = "§text"  # String: the raw record. Tables carry it only for the string kernel.
MESSAGE = "§message"  # String, logs only: what a template is learnt from, with 0 for each word that has a digit
BODY = "§body"  # String, logs only: the message as it was written, with its digits; null where MESSAGE is
LEVEL = "§level"  # Enum(LEVELS), logs only; or null
REPEATS = "§repeats"  # UInt32, logs only: how many times the record counts; absent where all count once
SERIES = "§series"  # List of {name: Categorical, value: Float64}: the values of a ready-made record, in place of fields
INCIDENT = "§incident"  # Boolean: the sample fell inside an incident or a pause, so it is not learnt

LEVELS = ("debug", "info", "warning", "error", "critical")

Samples: TypeAlias = pl.DataFrame
"""SOURCE, LINE, TIME and KEY, then Float64 measurements (null is missing) and what else features/ needs."""

Rejected: TypeAlias = pl.DataFrame
REJECTED = pl.Schema({"source": pl.String, "line": pl.Int64, "reason": pl.String, "detail": pl.String})
NONE_REJECTED = pl.DataFrame(schema=REJECTED)
DROPPED_ON_PURPOSE = ("ignored", "own_message")
"""Reasons that are counted like the rest, but are no sign of trouble."""


def count(data: bytes, character: str) -> int:
    """Counts a byte, six times as fast as bytes.count. It goes by blocks that fit the processor's cache."""
    if len(data) < 2048:  # NumPy's fixed cost is more than the work
        return data.count(ord(character))
    raw, step = np.frombuffer(data, np.uint8), 1 << 18
    return sum(int(np.count_nonzero(raw[start : start + step] == ord(character))) for start in range(0, len(raw), step))


@dataclass(frozen=True)
class Chunk:
    """Whole lines of UTF-8 (not always valid) from one origin, each with its newline.

    A line past limits.LINE_BYTES arrives cut to one byte more than that.
    """

    source: str  # the name that users see
    origin: str  # one file or pipe, whatever it is renamed to: a header or a half-read record belongs to it
    first_line: int
    data: bytes
    arrived: float | None = None  # the wall clock, when the input is being followed live
    modified: float | None = None  # no line in it is later than this; it settles a missing year
    waiting: tuple[str, ...] = ()  # the other origins that still have unread data
    last: bool = False  # the origin has ended; `data` may be empty
    others: tuple["Chunk", ...] = ()  # small live chunks of other origins, which were read in the same round

    @cached_property
    def lines(self) -> int:
        return count(self.data, "\n")

    @property
    def is_full(self) -> bool:
        """Tells whether the chunk is so large that more is likely to follow at once."""
        return len(self.data) > limits.CHUNK_BYTES // 2


class LeadingTime(msgspec.Struct, frozen=True):
    """The exact form of the time that most lines of a text log begin with."""

    pattern: str  # for strftime, with the character that follows the time
    width: int  # how many characters the pattern reads
    size: int  # how many of them are no part of the message
    utc: bool


class InputFormat(msgspec.Struct, frozen=True, kw_only=True):
    """How one file or pipe is written. The origins of a stream share a schema, but each has its own format."""

    format: str  # a name in the registry, formats/format.py
    wrapper: str | None = None  # what a container runtime has put around each line
    names: tuple[str, ...] = ()  # its fields; for a table, in the order of the header
    time: tuple[str, ...] = ()  # the field with the time, or those with the date and the time of day
    time_format: str | None = None  # a strftime pattern
    anchored: bool = True  # in a text log, the time begins the line
    leading_time: LeadingTime | None = None
    has_traces: bool = True  # an indented line continues the record above it
    first_line: int = 1  # the lines above it are a title and a header
    separator: str = ","
    decimal: str = "."
    paths: dict[str, tuple[str, ...]] = {}  # JSON: the keys that lead to each field
    strings: tuple[str, ...] = ()  # JSON: the fields whose values are in quotes
    places: dict[str, int] = {}  # request logs: where each field that was told by its shape stands among the words
    roles: dict[str, str] = {}  # the fields whose values, and not their names, showed what they are, by role
    inner: tuple["InputFormat", ...] = ()  # logs: the formats of its other lines, and of what its messages hold


class Schema(msgspec.Struct, frozen=True, kw_only=True):
    """What a stream's records hold. It is decided from the first records, and grows as new fields come."""

    format: str
    is_log: bool
    time: str | None  # the field that is the time, or None where records have none
    key: str | None = None  # the field that KEY holds, where the source chooses it
    numeric: tuple[str, ...]  # the fields that are measurements, always Float64
    left_out: dict[str, str] = {}  # every other field, and why it is no measurement
    operands: tuple[str, ...] = ()  # the fields that are read as numbers only for `derive`
    unproven: tuple[str, ...] = ()  # the numeric fields that had no value in the first records: text in them is missing
    roles: tuple[str, ...] = ()  # of "status" and "client", those that a log has a field for
    has_messages: bool = False  # and so templates; an access log has none until a line of it is no request
    input_format: InputFormat = InputFormat(format="text")  # of the first origin; it is tried first on the next


@dataclass(frozen=True, slots=True)
class Records:
    """The frame has SOURCE, LINE, TIME, KEY and the fields; for a log also TEXT, BODY, MESSAGE and LEVEL.

    Measurements and a log's `status` are Float64. A log's other fields are String, with their values as they were
    written. Which columns there are may differ from one Records to the next.
    """

    frame: pl.DataFrame
    rejected: Rejected
    origin: str = ""
    waiting: tuple[str, ...] = ()
    schema: Schema | None = None  # as it stood for all of these records; it grows as new fields come
