"""What sources, formats and features hand on: chunks, records and samples.

Records and samples are Polars frames. The columns that we add start with §, so that they cannot
collide with a user's field; every other column is a field or a feature under the user's own name.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits

OURS = "§"
SOURCE = "§source"  # String
LINE = "§line"  # Int64, from 1
TIME = "§time"  # Float64 seconds since 1970, or null
KEY = "§key"  # String: the value of the `key` or `session` field, or null
LABEL = "§label"  # Boolean; absent when the input has no labels
TEXT = "§text"  # String: the raw record. Tables carry it only for the string kernel.
MESSAGE = "§message"  # String, logs only: what a template is learnt from, with 0 for each word that has a digit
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
    """bytes.count, six times as fast. It goes by stretches that fit the processor's cache."""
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

    @cached_property
    def lines(self) -> int:
        return count(self.data, "\n")

    @property
    def is_full(self) -> bool:
        """Or nearly, so that more is likely to follow at once."""
        return len(self.data) > limits.CHUNK_BYTES // 2


class Schema(msgspec.Struct, frozen=True, kw_only=True):
    """What a stream's records hold. It is decided once, from the first records, and stored."""

    format: str
    is_log: bool
    time: str | None  # the field that is the time, or None where records have none
    numeric: tuple[str, ...]  # the fields that are measurements, always Float64
    left_out: dict[str, str] = {}  # every other field, and why it is no measurement
    operands: tuple[str, ...] = ()  # the fields that are read as numbers only for `derive`
    unproven: tuple[str, ...] = ()  # the numeric fields that had no value in the first records
    roles: tuple[str, ...] = ()  # of "status" and "client", those that a log has a field for
    has_messages: bool = False  # and so templates; an access log has none
    dialect: dict[str, Any]  # how the first origin was written, for formats/ to try first on the next


@dataclass(frozen=True, slots=True)
class Records:
    """The frame has SOURCE, LINE, TIME, KEY and the fields; for a log also TEXT, MESSAGE and LEVEL."""

    frame: pl.DataFrame
    rejected: Rejected
    origin: str = ""
    waiting: tuple[str, ...] = ()
    schema: Schema | None = None  # as it stood for all of these records; it grows as new fields come
