"""Finds which field of some first records is their time, and how it is spelled."""

import logging
import re
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from monitor.config.settings import Settings
from monitor.core.arrays import Floats
from monitor.core.errors import Failure, Misuse
from monitor.core.time import DAY
from monitor.formats import timestamps
from monitor.formats.names import ROLES, Names, names_the_time, suggests_time
from monitor.formats.timestamps import time_formats
from monitor.formats.timestamps.calendar import Context
from monitor.formats.timestamps.time_formats import EPOCH, SERIAL, TIME_FORMATS, ZONES

log = logging.getLogger(__name__)

_DIRECTIVE = r"%(?:[-_0]?[YCyqmbBhdeaAwuUWGgVjDxFvHkIlPpMSfRTXrZzc+stn%]|\.?[369]?f|(?::{1,3}|#)z)"
_SERIAL_DAYS = (36_526, 73_050)  # 2000 to 2100


def given(settings: Settings) -> str | None:
    """Checks the `time_format` setting, and returns it as Polars spells it."""
    if not settings.time_format:
        return None
    time_format = settings.time_format.replace(".%f", "%.f").replace(",%f", ",%3f")
    try:
        if not re.search("%[a-zA-Z+]", time_format):
            raise pl.exceptions.ComputeError("it has no directive")
        if unknown := re.search("%.?", re.sub(_DIRECTIVE, "", time_format)):
            raise pl.exceptions.ComputeError(f"{unknown[0]} is no directive")
        timestamps.parse(pl.Series(["?"]), time_format, Context(None, None))
    except pl.exceptions.PolarsError as error:
        raise Misuse(
            f"time_format is {settings.time_format!r}: {str(error).splitlines()[0].rstrip('.')}. "
            "Give a strftime pattern such as %d/%m/%Y %H:%M."
        ) from error
    return time_format


def stamps(columns: Sequence[pl.Series], fields: Sequence[str]) -> pl.Series:
    """Returns the stamps. Date and time of day may have a column each, and vmstat names its column after the zone."""
    stamp = columns[0] if len(columns) == 1 else columns[0].str.strip_chars() + " " + columns[1].str.strip_chars()
    return stamp + f" {fields[0]}" if fields[0] in ZONES else stamp


def in_fields(
    columns: Mapping[str, pl.Series], settings: Settings, context: Context, *, is_log: bool
) -> tuple[tuple[str, ...], str | None]:
    """Returns the fields that hold the records' time, and its format."""
    names = Names(columns)
    named = settings.time != "auto"
    if named:
        candidates: list[tuple[str, ...]] = [(name,) for name in [names.find(settings.time)] if name]
    else:
        likely = filter(None, map(names.find, ROLES["time"].split()))
        candidates = [(name,) for name in dict.fromkeys([*likely, *filter(suggests_time, columns), *columns])]
    if (
        (date := names.find("date"))
        and (clock := names.find("time"))
        and ((date,) in candidates or (clock,) in candidates)
    ):
        candidates.insert(0, (date, clock))
    for fields in candidates:
        hinted = named or suggests_time(fields[0])
        if not hinted and not re.search(r"\d[-/.: ]\w+[-/.:, ]+\d", next(iter(columns[fields[0]].drop_nulls()), "")):
            continue
        values = stamps([columns[name] for name in fields], fields).drop_nulls().str.strip_chars()
        values = values.filter(values != "")
        if 2 * len(values) > len(columns[fields[0]]) * (not named):
            if time_format := _time_format(values, fields[0], settings, context, is_log=is_log, hinted=hinted):
                # A date of birth is a date, but not the record's time.
                if (
                    named
                    or is_log
                    or names_the_time(fields[0])
                    or _in_order(timestamps.parse(values, time_format, context))
                ):
                    return fields, time_format
                continue
            if len(fields) == 1 and (named or (settings.time_format and hinted)):
                raise Failure(
                    f"the time {values[0][:60]!r} in the field {fields[0]!r} cannot be read. Set time_format to its "
                    "strftime pattern, such as %d/%m/%Y %H:%M, or time to another field or to none."
                )
            if len(fields) == 1 and fields[0] == names.for_role("time") and not is_number(values):
                log.warning("Times such as %r cannot be read, so none is used. Set time_format.", values[0][:40])
    return (), None


def is_number(values: pl.Series) -> bool:
    """Tells whether most of these texts are numbers."""
    return 2 * values.cast(pl.Float64, strict=False).count() > len(values)


def _time_format(
    values: pl.Series, field: str, settings: Settings, context: Context, *, is_log: bool, hinted: bool
) -> str | None:
    if time_format := given(settings):
        return time_format if np.isfinite(timestamps.parse(values, time_format, context)).mean() > 0.5 else None
    if is_number(values):
        numbers = values.cast(pl.Float64, strict=False).drop_nulls().clip(-1e30, 1e30).to_numpy()
        dates = "date" in field.lower() or (names_the_time(field) and _in_order(numbers))
        if hinted and dates and not is_log and _SERIAL_DAYS[0] <= np.median(numbers) < _SERIAL_DAYS[1]:
            return SERIAL
        return EPOCH if settings.time != "auto" or (hinted and are_epochs(numbers, field)) else None
    first = values.head(20).to_list()
    fitting = [
        each
        for each in TIME_FORMATS
        if (parts := time_formats.parts(each, alone=time_formats.has_year(each)))
        and any(re.fullmatch(parts[0], value) for value in first)
    ]
    return _choose(values, fitting, context, is_log=is_log)


def are_epochs(numbers: Floats, field: str) -> bool:
    """Tells whether these are times since 1970. Other numbers are as large, but seldom so close or in order."""
    low, middle, high = np.quantile(numbers, [0.1, 0.5, 0.9])
    plausible = any(3e8 <= middle / 1000**power < 4e9 for power in range(4))
    return plausible and (high - low < middle / 10 or (names_the_time(field) and _in_order(numbers)))


def _in_order(times: Floats) -> bool:
    steps = np.diff(times[~np.isnan(times)])
    return bool(min((steps < 0).sum(), (steps > 0).sum()) <= len(steps) / 5)


def has_stamp(line: str) -> bool:
    """Tells whether a line may have a time near its start."""
    return bool(re.search(r"\d\d:\d\d:\d\d|^\[?\d{10}", line[: timestamps.LINE_START]))


def in_lines(text: pl.Series, settings: Settings, context: Context) -> tuple[str | None, bool]:
    """Returns the format of the first time that most lines have, and whether it begins them."""
    head = text.str.head(timestamps.LINE_START)
    found = {}
    for time_format in [chosen] if (chosen := given(settings)) else [*TIME_FORMATS, EPOCH]:
        pattern = time_formats.within_line(time_format, anchored=time_format == EPOCH)
        places = head.str.find(pattern).drop_nulls()
        if 2 * len(places) >= len(head) > 0:
            values = head.str.extract(pattern, 0).drop_nulls().str.strip_prefix("[")
            found[time_format] = (float(np.median(places)), -float(np.median(values.str.len_bytes()))), values
    for rank in sorted({rank for rank, _ in found.values()}):
        alike = [time_format for time_format in found if found[time_format][0] == rank]
        if best := _choose(found[alike[0]][1], alike, context, is_log=True):
            at_start = head.str.contains(time_formats.within_line(best, anchored=True)).sum()
            return best, 2 * at_start > len(found[best][1])
    return None, True


def _choose(values: pl.Series, fitting: Sequence[str], context: Context, *, is_log: bool) -> str | None:
    """Returns the format that reads the most values. Day and month may be told apart by a single one of them."""
    read = {time_format: timestamps.parse(values, time_format, context) for time_format in fitting}
    most = max((np.isfinite(each).sum() for each in read.values()), default=0)
    if 2 * most <= len(values):
        return None
    best = [time_format for time_format, each in read.items() if np.isfinite(each).sum() == most]
    if len({(time_formats.parts(time_format) or ("", ""))[1] for time_format in best}) == 1:  # one order of the date
        return best[0]
    doubt = f"day and month could be swapped in {values[0]!r}"
    remedy = "Set time_format to " + " or ".join(map(repr, best))
    if not is_log:
        raise Failure(f"{doubt}. {remedy}.")
    chosen = min(best, key=lambda time_format: _age(read[time_format], context))
    log.warning("The %s. It is read as %r, the most recent date that it can be. %s.", doubt, chosen, remedy)
    return chosen


def _age(read: Floats, context: Context) -> float:
    age = (context.latest or np.inf) + 2 * DAY - float(np.nanmax(read))
    return age if age >= 0 else np.inf
