"""Time stamps as seconds since 1970."""

import re

import numpy as np
import polars as pl

from monitor.core.arrays import Floats, Indices
from monitor.formats.timestamps import calendar, spellings
from monitor.formats.timestamps.spellings import EPOCH, ISO, SERIAL

_PLAUSIBLE = (-5e9, 1e10)  # 1811 to 2286; a cut stamp can parse as the year 203
_SERIAL_OF_1970 = 25_569
_SAMPLED = 64


def parse(
    stamps: pl.Series, spelling: str, context: calendar.Context, known: tuple[Floats, bool] | None = None
) -> Floats:
    """NaN where a stamp cannot be read. Whatever the spelling, ISO 8601 is read too.

    In place of null stamps, some times may be `known`: as they are written, and whether that is in UTC.
    """
    written, offset = np.full((2, len(stamps)), np.nan)
    if stamps.count():
        different, run = _runs(stamps)
        written, offset = (each[run] for each in _read(different, spelling))
    unread = np.isnan(written).sum() > stamps.null_count()
    if known:
        given = ~np.isnan(known[0])
        written, offset = np.where(given, known[0], written), np.where(given, 0 if known[1] else np.nan, offset)
    if spelling != SERIAL and not spellings.has_year(spelling):
        written = calendar.with_years(written, context)
    if spelling != ISO and unread:
        at = np.flatnonzero(np.isnan(written))
        written[at], offset[at] = _read(stamps[at], ISO)
    return calendar.in_utc(_plausible(written), offset, context)


def read_exactly(stamps: pl.Series, pattern: str) -> Floats:
    """The times as they are written, by an `exact_pattern`."""
    different, run = _runs(stamps)
    return _plausible(_strptime(different, pattern))[run]


def _plausible(written: Floats) -> Floats:
    written[(written < _PLAUSIBLE[0]) | (written > _PLAUSIBLE[1])] = np.nan
    return written


def _runs(stamps: pl.Series) -> tuple[pl.Series, Indices | slice]:
    """A busy log repeats each stamp many times, unless they have fractions. Gives each once, and where it stood."""
    if 2 * len(set(first := stamps[:_SAMPLED].to_list())) >= len(first):
        return stamps, slice(None)
    changes = np.append(True, stamps[1:].ne_missing(stamps[:-1]).to_numpy())
    return stamps.filter(pl.Series(changes)), np.cumsum(changes) - 1


def _read(stamps: pl.Series, spelling: str) -> tuple[Floats, Floats]:
    """The time as it is written, and the offset of its zone: NaN where it names none."""
    nowhere = np.full(len(stamps), np.nan)
    if spelling in (EPOCH, SERIAL):
        number = stamps.str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
        if spelling == SERIAL:
            return np.round((number - _SERIAL_OF_1970) * calendar.DAY), nowhere
        return number / 1000.0 ** np.digitize(number, [1e11, 1e14, 1e17]), np.zeros(len(stamps))
    if not (parts := spellings.parts(spelling)):
        zoned = re.search("%[:#]*z|%[s+]", spelling)
        return _strptime(stamps.str.strip_chars(), spelling), np.zeros(len(stamps)) if zoned else nowhere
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
    written = _strptime(stamps, exact_pattern(first, date))
    # Polars lets more pass than the pattern does, and which stamp came first must make no difference.
    if not (fits := stamps.str.contains(f"^{pattern}$")).all():
        written[~fits.fill_null(False).to_numpy()] = np.nan
    return written, np.full(len(stamps), offset_of(first["zone"]), np.float64)


def exact_pattern(stamp: re.Match[str], date: str) -> str:
    """The strftime pattern for just the form of this stamp, whose parts `spellings.parts` has named."""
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
    clock = pl.when(hour < 24, minute < 60, second <= 60).then(3600 * hour + 60 * minute + second)
    offsets = {zone: offset_of(zone) for zone in found["zone"].drop_nulls().unique()}
    found = found.select(
        day=pl.col("date") + pl.col("year"),
        micros=clock * 1e6 + (fraction * 1e9).round() // 1000,
        offset=pl.col("zone").replace_strict(offsets, default=None).cast(pl.Float64),
    )
    written = (_strptime(found["day"], date) * 1e6 + found["micros"].to_numpy()) / 1e6
    return written, found["offset"].to_numpy()


def _strptime(stamps: pl.Series, pattern: str) -> Floats:
    if not spellings.has_year(pattern):
        stamps, pattern = f"{calendar.LEAP_YEAR} " + stamps, "%Y " + pattern
    moments = stamps.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    seconds: Floats = moments.cast(pl.Int64).to_numpy() / 1e6
    return seconds


def offset_of(zone: str | None) -> float:
    if digits := re.search(r"([-+])(\d\d):?(\d\d)?", zone or ""):
        return int(digits[1] + "1") * (3600 * int(digits[2]) + 60 * int(digits[3] or 0))
    hours = spellings.ZONES.get((zone or "").strip())
    return np.nan if hours is None else 3600 * hours
