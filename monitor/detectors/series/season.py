"""What the time of day and the day of the week add to each feature, in local time."""

from datetime import UTC, datetime
from typing import TypeAlias
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.core.arrays import Floats, Indices

Singles: TypeAlias = NDArray[np.float32]

HOUR, DAY, WEEK = 3600, 86400, 7 * 86400
_SLOTS = (900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR, 6 * HOUR, 12 * HOUR, DAY)
_STANDS_OUT = 4
_LATEST = 2.0**33  # a time that every platform can put in a calendar


class Season(msgspec.Struct, frozen=True):
    table: Singles  # (slots in a week, d)
    zone: str
    middle: float  # where in its slot a sample is, on average, from 0 to 1

    def at(self, times: Floats) -> Singles:
        """(n, d), on a straight line between the middles of two slots."""
        slots = len(self.table)
        place = _local(times, self.zone) * (slots / WEEK) - self.middle
        before = np.floor(place)
        rows = before.astype(np.intp) % slots
        values: Singles = self.table.take(rows, axis=0)
        values += (self.table.take((rows + 1) % slots, axis=0) - values) * (place - before).astype(np.float32)[:, None]
        return values


def fit_season(times: Floats, y: Singles, spacing: float, zone: str) -> Season:
    """A daily profile from two days on, and from two weeks on what each day of the week adds to it."""
    width = next((slot for slot in _SLOTS if slot >= 0.9 * spacing), DAY)
    places = _local(times, zone) / width
    slots = np.floor(places).astype(np.intp)
    week = WEEK // width
    span = int(slots.max() - slots.min()) + 1
    weeks = (span - 1) // week + 1
    first = slots.max() + 1 - weeks * week
    means = _means(slots - first, y, weeks * week)
    table = np.tile(_profile(means, week // 7, span), (7, 1))
    table += _profile(means - np.tile(table, (weeks, 1)), week, span)
    return Season(np.roll(table, first, axis=0), zone, float(np.mean(places - slots)))


def median(values: Singles, axis: int = 0) -> Singles:
    """Of what is not NaN. Many times faster than `np.nanmedian`, and silent where all is."""
    ordered = np.sort(values, axis)
    count = (~np.isnan(values)).sum(axis, keepdims=True)
    low, high = (np.take_along_axis(ordered, place, axis) for place in ((count - 1) // 2, count // 2))
    middle: Singles = ((low + high) / 2).squeeze(axis)
    return middle


def _means(slots: Indices, y: Singles, size: int) -> Singles:
    order = np.argsort(slots, kind="stable")
    slots, y = slots[order], y[order]
    starts = np.flatnonzero(np.diff(slots, prepend=-1))
    known = ~np.isnan(y)
    means = np.full((size, y.shape[1]), np.nan, np.float32)
    with np.errstate(invalid="ignore"):
        means[slots[starts]] = np.add.reduceat(np.where(known, y, 0), starts) / np.add.reduceat(known, starts)
    return means


def _profile(means: Singles, period: int, span: int) -> Singles:
    """(period, d): what the whole cycles among the last `span` slots have in common."""
    cycles = means[len(means) - span // period * period :].reshape(-1, period, means.shape[1])
    cycles = cycles[~np.isnan(cycles).all(axis=(1, 2))]
    if len(cycles) < 2:
        return np.zeros(cycles.shape[1:], np.float32)
    cycles = cycles - median(cycles, axis=1)[:, None]
    # One more vote for "nothing special", so that what happened once is never expected again.
    profile = median(np.concatenate([cycles, np.zeros_like(cycles[:1])]))
    profile[(~np.isnan(cycles)).sum(axis=0) < 2] = 0
    # It counts as far as the odd cycles agree with the even ones: a series with no rhythm gets none.
    odd, even = median(cycles[::2]), median(cycles[1::2])
    noise = np.abs(odd - even)
    agreement = _gain(np.nansum(noise, axis=0), np.nansum(np.abs(odd + even), axis=0))
    # A weekly job fills few slots, and is believed where it stands far out of the noise.
    standing_out = _gain(
        _STANDS_OUT * np.nansum(noise, axis=0) / np.isfinite(noise).sum(axis=0).clip(min=1), np.abs(profile)
    )
    profile *= np.maximum(agreement, standing_out)
    return profile


def _gain(noise: Singles, signal: Singles) -> Singles:
    gain: Singles = 1 - np.divide(noise, signal, out=np.ones_like(signal), where=signal > noise) ** 2
    return gain


def _local(times: Floats, zone: str) -> Floats:
    times = times.clip(0, _LATEST)
    quarters, which = np.unique(times // 900, return_inverse=True)
    place = None if zone == "local" else ZoneInfo(zone)
    offsets = [
        datetime.fromtimestamp(900 * quarter, UTC).astimezone(place).utcoffset() for quarter in quarters.tolist()
    ]
    local: Floats = times + np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])[which]
    return local
