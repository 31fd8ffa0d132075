"""How one file or pipe is written, and the working columns that the readers share."""

import msgspec

from monitor.core.records import OURS

FAULT = "§fault"  # String: why the line does not fit its format, or null
BODY = "§body"  # String: a log line without its header
SHOWN = "§shown"  # String: the line as people are shown it, where that is not as it was written
HEADED = "§headed"  # Boolean: the line has a header of its own, so it is no bare part of a stack trace
WRITTEN = "§written"  # Float64: the time of a line that has the Lead, before its year and zone are settled; or NaN
CONTAINER = "§container"  # String: the name that docker compose puts in front of a line

TABLES = ("csv", "whitespace")


def text_of(field: str) -> str:
    """The column with a field's text. The prefix keeps Polars from taking a name such as * for a pattern."""
    return f"{OURS}text {field}"


def number_of(field: str) -> str:
    """The column with a field's value, where a parser could read it as a number at once."""
    return f"{OURS}number {field}"


class Lead(msgspec.Struct, frozen=True):
    """The exact form of the time that most lines of a text log begin with."""

    pattern: str  # for strftime, with the character that follows the time
    width: int  # of what that reads
    size: int  # of what is no part of the body
    utc: bool


class InputFormat(msgspec.Struct, frozen=True, kw_only=True):
    """The origins of one stream share a schema, but each has its own dialect."""

    format: str
    wrapper: str | None = None
    names: tuple[str, ...] = ()  # its fields; for a table, in the order of the header
    time: tuple[str, ...] = ()  # the field with the time, or those with the date and the time of day
    spelling: str | None = None  # how that is written: see times/spellings.py
    anchored: bool = True  # in a text log, the time begins the line
    lead: Lead | None = None
    has_traces: bool = True
    first_line: int = 1  # the lines above it are a title and a header
    separator: str = ","
    decimal: str = "."
    paths: dict[str, tuple[str, ...]] = {}  # JSON: the keys that lead to each field
    strings: tuple[str, ...] = ()  # JSON: the fields whose values are in quotes
    places: dict[str, int] = {}  # access logs: where each unnamed field stands among those after the size

    @property
    def has_messages(self) -> bool:
        """If it is a log. An access log has none, but the container that prints one also prints its errors."""
        return self.format != "access" or bool(self.wrapper)
