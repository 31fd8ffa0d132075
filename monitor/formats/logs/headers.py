"""Parts a log's line into the fields of its header and its message: by a regular expression, or by its time alone."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from monitor.core.frames import filled, frame_of, placed, present
from monitor.core.records import TEXT, InputFormat
from monitor.formats import timestamps
from monitor.formats.lines import Cells, Lines
from monitor.formats.logs import traces
from monitor.formats.timestamps.time_formats import within_line

_AFTER = pl.first().str.strip_prefix(pl.col("header").fill_null(""))
_GROUP = re.compile(r"\(\?P<(\w+)>")


@dataclass(frozen=True)
class Header:
    """A header's named groups are the fields, and the rest of the line is the message.

    A line has the first header that fits it. One is read twice as fast if no character leaves a choice of how to go
    on, so a rare form is best made a header of its own.
    """

    headers: tuple[str, ...]

    def describe(self, lines: pl.DataFrame, name: str, *, named: bool) -> InputFormat:
        return InputFormat(format=name, names=tuple(dict.fromkeys(_GROUP.findall("".join(self.headers)))))

    def cells(
        self, lines: Lines, input_format: InputFormat, fields: Collection[str], numeric: Collection[str]
    ) -> Cells:
        text = lines.text
        found = _groups(text, self.headers, tuple(fields))
        header, nothing = found.pop("header"), filled("", None, pl.String, len(text))
        return Cells(
            {name: found.get(name, nothing) for name in fields},
            fits=present(header),
            fault=f"it is no {input_format.format} line",
            body=_after(text, header),
        )


class FreeText:
    """The syntax of any other log. Its only field is the time, wherever that stands."""

    def describe(self, lines: pl.DataFrame, name: str, *, named: bool) -> InputFormat:
        return InputFormat(format=name, has_traces=not traces.are_all_indented(lines[TEXT]))

    def cells(
        self, lines: Lines, input_format: InputFormat, fields: Collection[str], numeric: Collection[str]
    ) -> Cells:
        text, time_format, anchored = lines.text, input_format.time_format, input_format.anchored
        if not (time_format and input_format.time == input_format.names == ("time",)):  # or `extract` makes it
            return Cells({}, body=text, headed=filled("", False, pl.Boolean, len(text)))
        if not input_format.leading_time:
            stamps, body = _searched(text, time_format, anchored)
            return Cells({"time": stamps}, body=body, headed=present(stamps))
        written, body = timestamps.cut_leading(text, input_format.leading_time)
        headed, stamps = ~np.isnan(written), filled("", None, pl.String, len(text))
        if len(others := np.flatnonzero(~headed)):
            found, rest = _searched(text[others], time_format, anchored)
            stamps, body, headed[others] = stamps.scatter(others, found), body.scatter(others, rest), present(found)
        return Cells({"time": stamps}, body=body, headed=pl.Series(headed), leading_times=written)


def _searched(text: pl.Series, time_format: str, anchored: bool) -> tuple[pl.Series, pl.Series]:
    """Returns the first stamp of each line, and the line without it."""
    pattern = within_line(time_format, anchored=anchored) + " ?"
    stamps = text.str.extract(pattern, 0)
    body = _after(text, stamps) if anchored else text.str.replace(pattern, "")
    return stamps.str.strip_prefix("[") if (stamps >= "[").any() else stamps, body


def _after(text: pl.Series, header: pl.Series) -> pl.Series:
    return frame_of([text, header.alias("header")]).select(_AFTER).to_series()


def _groups(text: pl.Series, headers: Sequence[str], names: tuple[str, ...]) -> dict[str, pl.Series]:
    """Returns those of the named groups that the headers have, from the first header that fits each text."""
    groups = text.str.extract_groups(_capturing(headers[0], names)).struct.unnest()
    found = {column.name: column for column in groups.get_columns()}
    if headers[1:] and found["header"].has_nulls():
        missed = np.flatnonzero(found["header"].is_null().to_numpy())
        for name, column in _groups(text[missed], headers[1:], names).items():
            if column.count():
                found[name] = (
                    found[name].scatter(missed, column) if name in found else placed([column], missed, len(text))[0]
                )
    return found


@functools.cache
def _capturing(header: str, names: tuple[str, ...]) -> str:
    """Drops the groups that are not wanted, for each one costs time."""
    return "^(?P<header>" + _GROUP.sub(lambda group: group[0] if group[1] in names else "(?:", header) + ")"
