"""Reads time stamps as seconds since 1970.

A time format is a strftime pattern that also stands for its variants (`time_formats`). Stamps that have just the form
of the first one are parsed by Polars with a fixed pattern, and the few others part by part, with a regular expression.
`calendar` then supplies the year and the zone where a stamp has none, and `finding` tells which format a log uses.
"""

import functools
import re
from collections import Counter

import numpy as np
import polars as pl

from monitor.core.arrays import Floats, Indices
from monitor.core.records import LeadingTime
from monitor.core.time import DAY, HOUR
from monitor.formats.timestamps import calendar, time_formats
from monitor.formats.timestamps.time_formats import EPOCH, ISO, SERIAL

_PLAUSIBLE = (-5e9, 1e10)  # 1811 to 2286; a cut stamp can parse as the year 203
_SERIAL_OF_1970 = 25_569
_IN_A_SECOND, _FINER_FROM = 1000.0 ** np.arange(4), np.array([1e11, 1e14, 1e17])  # an epoch's size tells its unit
_SAMPLED = 64
LINE_START = 120  # a time further into a line than this is part of the message


def parse(
    stamps: pl.Series, time_format: str, context: calendar.Context, known: tuple[Floats, bool] | None = None
) -> Floats:
    """Returns the times, with NaN where a stamp cannot be read. Whatever the format, ISO 8601 is read too.

    In place of null stamps, some times may be `known`: as they are written, and whether that is in UTC.
    """
    stamps, run = (stamps, slice(None)) if known else _runs(stamps)
    written, offset = _read(stamps, time_format) if stamps.count() else np.full((2, len(stamps)), np.nan)
    unread = np.isnan(written).sum() > stamps.null_count()
    if known:
        given = ~np.isnan(known[0])
        written, offset = np.where(given, known[0], written), np.where(given, 0 if known[1] else np.nan, offset)
    if time_format != SERIAL and not time_formats.has_year(time_format):
        written = calendar.with_years(written, context)
    if time_format != ISO and unread:
        at = np.flatnonzero(np.isnan(written))
        written[at], offset[at] = _read(stamps[at], ISO)
    return calendar.in_utc(_plausible(written), offset, context)[run]


def leading_time(lines: pl.Series, time_format: str) -> LeadingTime | None:
    """Returns the exact form of the time that most lines begin with, unless that may change, as an offset does."""
    if not (parts := time_formats.parts(time_format, alone=False)):
        return None
    forms: Counter[LeadingTime] = Counter()
    for line in lines.str.head(LINE_START).head(100):
        found = re.match(rf"\[?{parts[0]}(?P<end>[^\w%])", line)
        if found and found["second"] and not found["half"] and not (found["zone"] and _offset_of(found["zone"])):
            size = found.end() - (found["end"] != " ")
            forms[LeadingTime(_exact_pattern(found, parts[1]), found.end(), size, utc=bool(found["zone"]))] += 1
    return max(forms, key=forms.__getitem__, default=None)


def cut_leading(lines: pl.Series, form: LeadingTime) -> tuple[Floats, pl.Series]:
    """Returns the time as it is written, or NaN where a line does not begin with one in this form, and the rest."""
    heads, ends_well, rest = lines.to_frame().select_seq(_leading_parts(form)).get_columns()
    different, run = _runs(heads)
    written = _plausible(_strptime(different, form.pattern))[run]
    # Polars does not insist on a space that ends a pattern.
    return written if ends_well.all() else np.where(ends_well.to_numpy(), written, np.nan), rest


@functools.cache
def _leading_parts(form: LeadingTime) -> list[pl.Expr]:
    head = pl.first().str.head(form.width)
    return [head.alias("head"), head.str.ends_with(form.pattern[-1]).alias("ends"), pl.first().str.slice(form.size)]


def _plausible(written: Floats) -> Floats:
    written[(written < _PLAUSIBLE[0]) | (written > _PLAUSIBLE[1])] = np.nan
    return written


def _runs(stamps: pl.Series) -> tuple[pl.Series, Indices | slice]:
    """Returns each run of equal stamps once, and the run of each row. A busy log repeats a stamp many times."""
    if 2 * len(set(first := stamps[:_SAMPLED].to_list())) >= len(first):
        return stamps, slice(None)
    hashes = stamps.hash().to_numpy()
    changes = np.concatenate(([True], hashes[1:] != hashes[:-1]))
    return stamps.filter(pl.Series(changes)), np.cumsum(changes) - 1


def _read(stamps: pl.Series, time_format: str) -> tuple[Floats, Floats]:
    """Returns the time as it is written, and the offset of its zone, which is NaN where it names none."""
    nowhere = np.full(len(stamps), np.nan)
    if time_format in (EPOCH, SERIAL):
        if (cast := stamps.cast(pl.Float64, strict=False)).null_count() > stamps.null_count():
            cast = stamps.str.strip_chars().cast(pl.Float64, strict=False)
        number = cast.to_numpy()
        if time_format == SERIAL:
            return np.round((number - _SERIAL_OF_1970) * DAY), nowhere
        return number / _IN_A_SECOND[np.searchsorted(_FINER_FROM, number, side="right")], np.zeros(len(stamps))
    if not (parts := time_formats.parts(time_format)):
        zoned = re.search("%[:#]*z|%[s+]", time_format)
        return _strptime(stamps.str.strip_chars(), time_format), np.zeros(len(stamps)) if zoned else nowhere
    written, offset = _like_the_first(stamps, *parts) or (nowhere, nowhere.copy())
    if np.isnan(written).sum() > stamps.null_count():
        at = np.flatnonzero(np.isnan(written) & stamps.is_not_null().to_numpy())
        written[at], offset[at] = _part_by_part(stamps[at], *parts)
    return written, offset


def _like_the_first(stamps: pl.Series, pattern: str, date: str) -> tuple[Floats, Floats] | None:
    """Reads the stamps that have the first one's very shape and zone. A fixed shape parses ten times as fast."""
    pattern += " ?"  # as it is cut from a line
    first = next(filter(None, (re.fullmatch(pattern, stamp) for stamp in stamps[:5].to_list() if stamp)), None)
    if not first or first["half"]:
        return None
    written = _strptime(stamps, _exact_pattern(first, date))
    # Polars lets more pass than the pattern does, and which stamp came first must make no difference.
    if not (fits := stamps.str.contains(f"^{pattern}$")).all():
        written[~fits.fill_null(False).to_numpy()] = np.nan
    return written, np.full(len(stamps), _offset_of(first["zone"]), np.float64)


def _exact_pattern(stamp: re.Match[str], date: str) -> str:
    """Returns the strftime pattern for just the form of this stamp, whose parts `time_formats.parts` has named."""
    directives = {"date": date.removesuffix(" %Y") if stamp["year"] else date, "year": " %Y"}
    directives |= {"hour": "%H", "minute": "%M", "second": "%S"}
    if fraction := stamp["fraction"]:
        directives["fraction"] = f"{fraction[0]}%{len(fraction) - 1}f" if len(fraction) in (4, 7, 10) else "%.f"
    exact = stamp[0]
    for name in sorted(filter(stamp.group, directives), key=stamp.start, reverse=True):
        exact = exact[: stamp.start(name)] + directives[name] + exact[stamp.end(name) :]
    return exact


def _part_by_part(stamps: pl.Series, pattern: str, date: str) -> tuple[Floats, Floats]:
    found = stamps.str.strip_chars().str.extract_groups(f"^{pattern}$").struct.unnest()
    hour, minute, second, fraction = (
        pl.col(name).str.replace(",", ".", literal=True).cast(pl.Float64).fill_null(0)
        for name in ("hour", "minute", "second", "fraction")
    )
    half = pl.col("half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * half.str.ends_with("PM"))
    clock = pl.when(hour < 24, minute < 60, second <= 60).then(HOUR * hour + 60 * minute + second)
    offsets = {zone: _offset_of(zone) for zone in found["zone"].drop_nulls().unique()}
    found = found.select(
        day=pl.col("date") + pl.col("year"),
        micros=clock * 1e6 + (fraction * 1e9).round() // 1000,
        offset=pl.col("zone").replace_strict(offsets, default=None).cast(pl.Float64),
    )
    written = (_strptime(found["day"], date) * 1e6 + found["micros"].to_numpy()) / 1e6
    return written, found["offset"].to_numpy()


def _strptime(stamps: pl.Series, pattern: str) -> Floats:
    if not time_formats.has_year(pattern):
        stamps, pattern = f"{calendar.LEAP_YEAR} " + stamps, "%Y " + pattern
    moments = stamps.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    seconds: Floats = moments.cast(pl.Int64).to_numpy() / 1e6
    return seconds


def _offset_of(zone: str | None) -> float:
    if digits := re.search(r"([-+])(\d\d):?(\d\d)?", zone or ""):
        return int(digits[1] + "1") * (HOUR * int(digits[2]) + 60 * int(digits[3] or 0))
    hours = time_formats.ZONES.get((zone or "").strip())
    return np.nan if hours is None else HOUR * hours
