"""Keeps, for each open incident, the values and bands that its page plots and the samples that a label teaches."""

import dataclasses
from collections import deque

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.core import limits
from monitor.core.arrays import Floats, Indices
from monitor.core.incident import Reading, Trace
from monitor.core.series import ScoredPoints
from monitor.incidents.batch import Progress

_BEFORE = 120  # points before an incident opens
_DURING = 240  # at most so many from then on
_KEYED_BEFORE = 1_000  # samples of all keys, among which a key's own are looked for
_RECENT_POINTS = 40_000
_PLOTTED = 6
_READINGS = 12
_SIGNATURE_FEATURES = 256


def rows_wanted(keys: pl.Series, progress: list[Progress]) -> Indices:
    """Returns the samples of a batch whose points `Traces.update` can use."""
    count, reach = len(keys), _KEYED_BEFORE if keys.count() else _BEFORE
    wanted = [np.arange(max(0, count - reach), count)]
    for each in progress:
        start, stop = max(0, each.start - reach * each.opened), count if each.stop is None else each.stop
        own = start + np.flatnonzero(keys[start:stop].eq_missing(each.incident.members[0].key).to_numpy())
        before = int(np.searchsorted(own, each.start))
        wanted += [
            own[:before][-_BEFORE:],
            own[before :: len(own) // _DURING + 1],
            own[-1:],
            np.array(each.first_suspects),
        ]
    return np.unique(np.concatenate(wanted)).astype(np.intp)


class Traces:
    """It remembers the last points of the stream, so that a plot can begin before its incident. They are not stored."""

    def __init__(self) -> None:
        self._recent: deque[ScoredPoints] = deque(maxlen=2 * _BEFORE)

    def update(
        self, series: ScoredPoints, keys: pl.Series, progress: list[Progress], text: pl.Series | None, *, online: bool
    ) -> None:
        """Brings the incidents that were open during a batch up to date with its points, under these keys."""
        series = dataclasses.replace(series, keys=keys)
        for each in progress:
            if not each.incident.members[0].silent:
                self._follow(series, each)
                if each.first_suspects:
                    _sign(series, each, text, online)
        self._recent.append(_tail(series))
        while sum(len(part.value) for part in self._recent) > _RECENT_POINTS and len(self._recent) > 1:
            self._recent.popleft()

    def _follow(self, series: ScoredPoints, progress: Progress) -> None:
        each, stop = progress.incident, len(series.times) if progress.stop is None else progress.stop
        lead, traces = each.members[0], {trace.feature: trace.points for trace in each.incident.traces}
        readings = {(reading.key, reading.feature): reading for reading in each.incident.readings}
        names = list(dict.fromkeys([*each.leading, lead.feature, *traces]))[:_PLOTTED]
        watched = [(lead, name) for name in names] + [(other, other.feature) for other in each.members[1:_READINGS]]
        for member, name in watched[:_READINGS]:
            points = _points_of(series, member.key, name, progress.start, stop)
            if points.shape[1]:
                value, low, high, expected = (None if np.isnan(x) else float(f"{x:.7g}") for x in points[1:, -1])
                readings[member.shown, name] = Reading(member.shown, name, value, expected, low, high)
                each.latest = value if member is lead and name == lead.feature and value is not None else each.latest
            if member is lead:
                before = traces[name] if name in traces else self._lead_in(series, lead.key, name, progress.start)
                traces[name] = _thinned(np.hstack([before, points[:4]]))
        each.incident = replace(
            each.incident,
            traces=[Trace(name, traces[name]) for name in names if traces[name].shape[1]],
            readings=[readings[key] for member, name in watched if (key := (member.shown, name)) in readings],
        )

    def _lead_in(self, series: ScoredPoints, key: str | None, name: str, start: int) -> Floats:
        parts = [_points_of(series, key, name, 0, start)]
        for earlier in reversed(self._recent):
            if sum(part.shape[1] for part in parts) < _BEFORE:
                parts.append(_points_of(earlier, key, name, 0, len(earlier.times)))
        return np.hstack(parts[::-1])[:4, -_BEFORE:]


def _points_of(series: ScoredPoints, key: str | None, name: str, start: int, stop: int) -> Floats:
    """Gives the time, value, low, high and expected value of one series in some samples, as (5, points)."""
    points = series.points
    first, last = np.searchsorted(points.sample, [start, stop])
    feature = next((place for place, each in enumerate(points.features) if each.name == name), -1)
    at = first + np.flatnonzero(points.feature[first:last] == feature)
    if series.keys.count() and len(at):
        at = at[series.keys.eq_missing(key).to_numpy()[points.sample[at]]]
    measures = (each[at] for each in (series.value, series.low, series.high, series.expected))
    return np.array([series.times[points.sample[at]], *measures], np.float64)


def _thinned(points: Floats) -> Floats:
    """Keeps the lead-in whole, and of the rest the point of each stretch of time that is furthest from its band."""
    during = points[:, _BEFORE:]
    if during.shape[1] <= _DURING:
        return points
    stretch = ((during[0] - during[0].min()) / max(np.ptp(during[0]), 1e-9) * (_DURING // 2)).astype(np.intp)
    with np.errstate(all="ignore"):
        order = np.lexsort((-np.nan_to_num(np.fmax(during[1] - during[3], during[2] - during[1])), stretch))
    return np.hstack([points[:, :_BEFORE], during[:, order[np.diff(stretch[order], prepend=-1) > 0]]])


def _sign(series: ScoredPoints, progress: Progress, text: pl.Series | None, online: bool) -> None:
    """Adds an incident's first samples to its signature, as the SVM would be shown them."""
    assert series.taken is not None
    points, signature = series.points, progress.incident.incident.signature
    names, rows = signature.features, []
    for first, last in np.searchsorted(points.sample, np.array(progress.first_suspects)[:, None] + [0, 1]):
        at = first + np.sort(np.argsort(-np.abs(series.strength[first:last]), kind="stable")[:_SIGNATURE_FEATURES])
        values = dict(
            zip((points.features[each].name for each in points.feature[at]), series.taken[at].tolist(), strict=True)
        )
        names = names or tuple(values)
        rows.append([value if np.isfinite(value := values.get(name, np.nan)) else None for name in names])
    texts: list[str] = []
    if text is not None:
        texts = text[progress.first_suspects].fill_null("").str.head(limits.KERNEL_CHARACTERS).to_list()
    signature = replace(
        signature, features=names, rows=signature.rows + rows, series=online, texts=[*signature.texts, *texts]
    )
    progress.incident.incident = replace(progress.incident.incident, signature=signature)


def _tail(series: ScoredPoints) -> ScoredPoints:
    """Copies the last points of a batch, so that the rest of it can be freed."""
    points, first = series.points, max(0, len(series.value) - _RECENT_POINTS // 2)
    start = int(points.sample[first]) if len(series.value) else len(series.times)
    value, expected, low, high = (
        each[first:].copy() for each in (series.value, series.expected, series.low, series.high)
    )
    own = type(points)(points.features, points.sample[first:] - start, points.feature[first:].copy(), np.empty(0))
    return ScoredPoints(
        own, series.times[start:].copy(), series.keys[start:] + "", value, expected, low, high, value[:0]
    )
