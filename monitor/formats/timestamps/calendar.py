"""Supplies what a time stamp leaves out: its year and its zone."""

from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.distinct import distinct
from monitor.core.errors import Misuse
from monitor.core.time import DAY, WEEK

LEAP_YEAR = 2000  # stamps with no year are first read as of this one, which has every day
_MARCH = 60 * DAY  # how far into a leap year it begins
_NEAR = 30 * DAY
_DISORDER = 600  # how far a line may lag behind the one above it without the clocks having gone back


@dataclass(frozen=True, slots=True)
class Context:
    """What is known about some stamps apart from their text."""

    zone: tzinfo | None  # None is the local one
    latest: float | None  # no stamp is later than this
    previous: float | None = None  # the time of the line above the first


def zone_named(name: str) -> tzinfo | None:
    """Returns the zone that the `timezone` setting names, or None for the local one."""
    try:
        return None if name == "local" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise Misuse(
            f"timezone is {name!r}, which is unknown. Give one such as Europe/Paris or UTC, or local."
        ) from error


def with_years(written: Floats, context: Context) -> Floats:
    """Moves stamps from LEAP_YEAR to their own: the one that keeps a stamp near the one above it, or else the
    last one that does not put it in the future.
    """
    at = np.flatnonzero(~np.isnan(written))
    if not len(at):
        return written
    into = written[at] - _new_year(np.array(LEAP_YEAR))
    # Two days of slack cover any zone, and a clock that runs ahead.
    last_year, last_into = _year_and_into((context.latest or _new_year(np.array(LEAP_YEAR + 1)).item()) + 2 * DAY)
    years = last_year - (into > last_into)
    year_above, into_above = _year_and_into(context.previous) if context.previous else (years[0], into[0])
    steps = np.diff(into, prepend=into_above)
    turns = np.round(-steps / (366 * DAY))
    passed = np.cumsum(turns).astype(np.int64)
    jumps = np.abs(steps + turns * 366 * DAY) > _NEAR
    years = np.r_[year_above, (years - passed)[jumps]][np.cumsum(jumps)] + passed
    placed = written.copy()
    placed[at] = _new_year(years) + into - DAY * ((into >= _MARCH) & (years % 4 > 0))
    return placed


def _new_year(years: np.ndarray) -> np.ndarray:
    return np.asarray((years - 1970).astype("datetime64[Y]").astype("datetime64[s]").astype(np.int64))


def _year_and_into(seconds: float) -> tuple[int, float]:
    moment = _naive(seconds)
    return moment.year, (moment.replace(year=LEAP_YEAR) - datetime(LEAP_YEAR, 1, 1)).total_seconds()


def _naive(seconds: float) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=seconds)


def in_utc(written: Floats, offset: Floats, context: Context) -> Floats:
    """Takes off each stamp's offset, or where it has none that of the context's zone."""
    times = written - offset
    at = np.flatnonzero(np.isnan(offset) & ~np.isnan(written))
    if not len(at):
        return times
    local = written[at]
    # No zone changes twice in a week, so only the stamps of a week that holds a change need a closer look.
    weeks = np.floor(local / WEEK)
    heads, week = distinct(weeks.astype(np.int64))
    weeks = weeks[heads] * WEEK
    offsets, at_end = _offsets(weeks, context.zone)[week], _offsets(weeks + WEEK, context.zone)[week]
    if len(near := np.flatnonzero(offsets != at_end)):
        quarters, quarter = np.unique(local[near] // 900 * 900, return_inverse=True)
        offsets[near] = _offsets(quarters, context.zone)[quarter]
        at_end[near] = _offsets(quarters, context.zone, fold=1)[quarter]
    times[at] = local - offsets
    # When the clocks go back an hour comes twice: the second time begins where the stamps step back.
    if (twice := offsets > at_end).any():
        dated = np.flatnonzero(~np.isnan(written))
        above = np.r_[-1, dated][np.searchsorted(dated, at[twice])]
        for row, row_above, shift in zip(at[twice], above, (offsets - at_end)[twice], strict=True):
            before = times[row_above] if row_above >= 0 else context.previous
            if before is not None and times[row] < before - _DISORDER:
                times[row] += shift
    return times


def _offsets(local: Floats, zone: tzinfo | None, fold: int = 0) -> Floats:
    return np.array([each - _naive(each).replace(tzinfo=zone, fold=fold).timestamp() for each in local.tolist()])
