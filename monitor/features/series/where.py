"""Finds the slices that a change is concentrated in.

Each slice has a weight, which is its traffic, and an excess of the measure over what was expected. A few values of a
field are named if they hold most of the excess, and if the rest of the field has far less of it for its weight. That
is the test of taking a place away and seeing whether the anomaly goes too. Fields are ranked by a likelihood ratio,
which says how unlikely their concentration is by chance (a G-test for counts).
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.incident import Place
from monitor.features.series.totals import ALL_LINES
from monitor.features.series.window import Point, Window, rounded
from monitor.features.slices import cells
from monitor.features.slices.values import CLIENT, FAILED, FILE, group_of

Places: TypeAlias = dict[int, Place]
"""Places by the ids of their slices, the likeliest first."""

_WRITERS = tuple(map(group_of, ("container", "program", "unit", "host", FILE)))  # the narrowest first
_METHODS = group_of("method")
_NO_PLACES = (cells.BUCKETS, cells.NUMBERS, cells.WORDS, cells.STATUSES)
_NEARLY_ALL = 0.9  # of the traffic. A value that has more is no place.
_MOST_IN_FIELD = 6
_MUCH = 0.5  # of the excess, which a field's places must hold together
_SOME = 0.12  # and each of them
_CONCENTRATED = 3.0  # times the excess, for each unit of weight, of the rest of the field
_UNLIKELY = 3.0  # the log likelihood ratio from which a concentration is no chance
_OF_BEST = 0.15  # of the best field's ratio, which another field needs
_FEWEST_LINES = 3.0
_BEYOND_CHANCE = 12.0  # the square of a standard score
_FEWEST_OF_CLIENT = 10.0  # lines, since its others are only estimated
_SLOWER = np.log(1.4)
_VARIANCE = 0.5  # of the natural logarithm of one request's latency


class _Candidates(NamedTuple):
    """The arrays have an entry for each slice."""

    groups: np.ndarray  # the same for the slices of one field
    excess: Floats  # in lines; or for a latency, the sum of its requests' log ratios to what was expected
    weight: Floats
    certain: Flags  # it is known to be at fault, so it is named unless the rest of its field is too


class _Concentration(NamedTuple):
    at: int  # among the candidates
    share: float  # of the excess
    likelihood: float  # that of its field


def places_of(window: Window, leader: Point) -> Places:
    """Returns where the change in the leader's measure is concentrated, or nothing if it is everywhere."""
    measure = leader.subject.measure
    if measure == "latency" or (measure == "traffic" and not leader.rises):
        return _among_series(window, leader)
    find = _BY_MEASURE.get(measure)
    return find(window, leader) if find and leader.rises and len(window.cells) else {}


def writers_of(window: Window, point: Point) -> Places:
    """Names the program, the host and the file that first logged a message, where the log has several."""
    own = window.cells_of(point.subject) & (point.subject.measure == "message")
    seen, others = window.by_slice(window["lines"] * own), window.by_slice(window["lines"] * ~own)
    places: Places = {}
    for group in _WRITERS:
        for at in window.slice_of[own & (window["group"] == group)][:1].tolist():
            if not (window.shares[at] > _NEARLY_ALL or others[at] > _NEARLY_ALL * max(window.lines, 20)):
                places |= _named(window, at, seen[at] / seen[window.groups == group].sum(), seen[at], 0)
    return places


def _among_series(window: Window, leader: Point) -> Places:
    """Compares the slices' own series, for a latency or a fall. A slice whose traffic has gone has no cells."""
    points = [each for each in window.points_of(leader.subject.measure) if each.is_slice and each.expected > 0]
    seen, expected, total = np.array([each[2:] for each in points]).reshape(-1, 3).T
    groups = np.array([group_of(each.subject.field) for each in points])
    certain = np.array([each.subject.id == leader.subject.id for each in points], np.bool_)
    # Some slice or other is always a little off, so only what is well beyond chance counts beside the leader.
    if leader.rises:
        excess, weight = total * np.log(seen / expected), total
        clear = (excess**2 > _BEYOND_CHANCE * _VARIANCE * total) & (np.abs(excess) > _SLOWER / 2 * total)
    else:
        excess, weight = expected - seen, expected
        clear = (excess**2 > _BEYOND_CHANCE * expected) & (2 * seen < expected)
    excess = np.where(clear | certain, excess, 0)
    places: Places = {}
    for at, share, _ in _concentrations(_Candidates(groups, excess, weight, certain), leader):
        own = points[at].subject
        places[own.id] = Place(own.field, own.value, round(share, 2), rounded(seen[at]), rounded(expected[at]))
    return places


def _of_surge(window: Window, leader: Point) -> Places:
    """Each slice is expected at its usual share of the lines, and each client at the lines of the usual busiest."""
    busiest = {each.subject.field: each.expected for each in window.points_of("busiest")}.get(CLIENT, np.nan)
    expected = np.where(window.groups == cells.CLIENTS, busiest, window.shares * leader.expected)
    seen = window.by_slice(window["lines"])
    return _concentrated(window, leader, seen, expected, expected) if leader.feature == ALL_LINES else {}


def _of_busiest(window: Window, leader: Point) -> Places:
    lines = window.by_slice(window["lines"]) * (window.groups == group_of(leader.subject.field))
    return _named(window, int(lines.argmax()), None, leader.value, leader.expected) if lines.any() else {}


def _of_troubles(window: Window, leader: Point) -> Places:
    """A slice with no series of its own is expected to have the whole's usual share of the troubles."""
    subject, lines = leader.subject, window.by_slice(window["lines"])
    known = {each.subject.id: each.expected for each in window.points_of("troubles", subject.troubles)}
    expected = np.array([known.get(id, np.nan) for id in window.ids.tolist()])
    expected = np.where(np.isnan(expected), np.nan_to_num(known.get(0, 0)) * lines / max(window.lines, 1), expected)
    return _concentrated(window, leader, window.by_slice(window["lines"] * window.cells_of(subject)), expected, lines)


def _of_number(window: Window, leader: Point) -> Places:
    timed, logs = (window.by_slice(window[name] * window.cells_of(leader.subject)) for name in ("timed", "logs"))
    seen = np.exp2(logs / np.maximum(timed, 1) / cells.LOG_STEPS)
    return _concentrated(window, leader, seen, np.where(timed > 0, leader.expected, np.nan), timed)


def _of_lines(window: Window, leader: Point) -> Places:
    """Finds where the lines of a message or of a value come from, by comparing them with the rest of the log."""
    subject, is_address = leader.subject, window.groups == cells.ADDRESSES
    seen = window.by_slice(window["lines"] * window.cells_of(subject))
    expected = seen * np.nan_to_num(leader.expected) / max(leader.value, 1)
    weight = np.where(np.isnan(window.shares), window.by_slice(window["lines"]) - seen, window.shares * window.lines)
    places = _concentrated(window, leader, seen, np.where(is_address, np.nan, expected), weight)
    if subject.measure == "value":
        place = Place(subject.field.removeprefix(FAILED), subject.value, 1.0, leader.value, rounded(leader.expected))
        return {subject.id: place} | {id: other for id, other in places.items() if id != subject.id}

    # Only some messages have an address, so the rest of the log says nothing of it.
    noted, source = seen * is_address, {}
    troubled = window["troubles"][window.cells_of(subject)].any()
    fewest = 4 * (1 if troubled else cells.ADDRESS_ONE_IN)
    if noted[at := int(noted.argmax())] >= max(fewest, leader.value / 3, _MUCH * noted.sum()):
        source = _named(window, at, noted[at] / noted.sum(), noted[at], np.nan)
    return writers_of(window, leader) | places | source if leader.is_news else source | places


_BY_MEASURE = {
    "traffic": _of_surge,
    "busiest": _of_busiest,
    "troubles": _of_troubles,
    "number": _of_number,
    "message": _of_lines,
    "value": _of_lines,
}


def _named(window: Window, at: int, share: float | None, seen: float, expected: float) -> Places:
    field, value = (window.batch.cells.frame[name][int(window.heads[at])] for name in ("field", "value"))
    share = None if share is None else round(float(share), 2)
    id = int(window.ids[at])
    return {id: Place(field, window.batch.values.get(id, value), share, rounded(seen), rounded(expected))}


def _concentrated(window: Window, leader: Point, seen: Floats, expected: Floats, weight: Floats) -> Places:
    """Compares the window's slices, but for those whose `expected` is NaN."""
    few = (window.groups == cells.CLIENTS) & (seen < _FEWEST_OF_CLIENT)
    seen = np.where(few, expected, seen)
    at = np.flatnonzero(~np.isin(window.groups, _NO_PLACES) & ~np.isnan(expected))
    excess = weight[at] * np.log(seen[at] / expected[at]) if leader.feature.kind == "mean" else (seen - expected)[at]
    certain = (window.ids[at] == leader.subject.id) & leader.is_slice
    places: Places = {}
    for found in _concentrations(_Candidates(window.groups[at], excess, weight[at], certain), leader):
        places |= _named(window, own := int(at[found.at]), found.share, seen[own], expected[own])
    return places


def _concentrations(candidates: _Candidates, leader: Point) -> list[_Concentration]:
    fields = [np.flatnonzero(candidates.groups == group) for group in np.unique(candidates.groups)]
    counts, whole = leader.feature.kind != "mean", 0.0
    if counts:  # a field that only some lines have must still explain the change in all of them
        own = 0 if leader.is_slice or leader.is_news else abs(np.nan_to_num(leader.value - leader.expected))
        whole = max([own, *(candidates.excess[at].sum() for at in fields)])
    found = [each for at in fields for each in _in_field(candidates, at, whole, counts)]
    if any(candidates.groups[each.at] == cells.PATHS for each in found):  # a route's method says nothing more
        found = [each for each in found if candidates.groups[each.at] != _METHODS]
    found.sort(key=lambda each: -each.likelihood)
    return [each for each in found if each.likelihood >= _OF_BEST * found[0].likelihood or candidates.certain[each.at]]


def _in_field(candidates: _Candidates, at: Indices, whole: float, counts: bool) -> list[_Concentration]:
    excess, weight, certain = candidates.excess[at], candidates.weight[at], candidates.certain[at]
    whole, traffic = max(whole, excess.sum(), excess.max()), weight.sum()
    if whole <= 0 or traffic <= 0:
        return []
    shares, usual = excess / whole, weight / traffic
    large = excess >= _FEWEST_LINES if counts else (excess > 0) & (excess >= _SLOWER * weight)
    stands_out = large & (shares >= _SOME) & (shares > usual + np.minimum(usual, 1 - usual) / 2)
    named = np.flatnonzero(stands_out | (certain & (excess > 0)))
    named = named[np.lexsort((-excess[named], ~certain[named]))][:_MOST_IN_FIELD]
    held, size = excess[named].sum(), usual[named].sum()
    whole = max(whole, held)
    share = held / whole
    if not len(named) or size > 0.95 or share * (1 - size) < _CONCENTRATED * (1 - share) * size:
        return []
    if counts:
        likelihood = whole * sum(
            p * np.log(p / max(q, 1e-4)) for p, q in ((share, size), (1 - share, 1 - size)) if p > 0
        )
    else:
        apart = held / (size * traffic) - (excess.sum() - held) / ((1 - size) * traffic)
        likelihood = apart**2 * size * (1 - size) * traffic / (2 * _VARIANCE)
    # Among many values, some stand out by chance.
    likelihood -= len(named) * np.log(len(at))
    if not certain[named].any() and (share < _MUCH or likelihood < _UNLIKELY):
        return []
    return [_Concentration(int(at[i]), float(excess[i] / whole), max(float(likelihood), 0.0)) for i in named]
