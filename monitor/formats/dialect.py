"""How one file or pipe is written, and the working columns that the readers share."""

from monitor.core.records import OURS

FAULT = "§fault"  # String: why the line does not fit its format, or null
SHOWN = "§shown"  # String: the line as people are shown it, where that is not as it was written
HEADED = "§headed"  # Boolean: the line has a header of its own, so it is no bare part of a stack trace
WRITTEN = "§written"  # Float64: the time of a line with the leading time, before its year and zone are settled; or NaN
CONTAINER = "§container"  # String: the name that docker compose puts in front of a line

TABLES = ("csv", "whitespace")


def text_of(field: str) -> str:
    """The column with a field's text. The prefix keeps Polars from taking a name such as * for a pattern."""
    return f"{OURS}text {field}"


def number_of(field: str) -> str:
    """The column with a field's value, where a parser could read it as a number at once."""
    return f"{OURS}number {field}"
