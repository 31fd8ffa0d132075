"""Says what changed in an anomalous window of a log, and chooses the lines that show it.

The strongest series gives the measure, such as 5xx or latency, and where.py finds its place. Series that move only
because that one does are left out of the reasons, and the examples are taken from the place.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.core import limits
from monitor.core.arrays import Indices
from monitor.core.distinct import distinct
from monitor.core.incident import Evidence, Place, Reason
from monitor.core.masking import Redactor
from monitor.core.records import TEXT
from monitor.core.series import ScoredPoints
from monitor.features.samples import ALWAYS, BY_LEVEL
from monitor.features.series.batch import LogBatch
from monitor.features.series.messages import message_feature
from monitor.features.series.points import Subject
from monitor.features.series.totals import ALL_LINES
from monitor.features.series.where import Places, places_of, writers_of
from monitor.features.series.window import Point, Window, rounded
from monitor.features.slices.cells import ERROR, LOG_STEPS, NUMBERS, PATHS
from monitor.features.slices.values import FAILED, slice_id
from monitor.features.templates.online import CALM

_REASONS = _EXAMPLES = 3
_PLACES = 8
_FLOOD = 0.5  # of a rise in a total, from which one message is named for it
_AS_SLOW = 2 * LOG_STEPS  # a line that is four times as quick as the slowest is not one of those at fault


def explain(
    batch: LogBatch,
    subjects: dict[str, Subject],
    scored: ScoredPoints,
    ranked: Iterable[tuple[int, list[int]]],
    redactor: Redactor,
) -> list[Evidence]:
    """Returns the evidence of some windows. `ranked` gives the row of each, and its points at fault."""
    about = [subjects.get(feature.name, Subject()) for feature in scored.points.features]
    found = [_evidence(Window(batch, scored, about, row), points) for row, points in ranked]
    raw = [text for each in found for text in (*each.examples, *(place.value for place in each.where))]
    masked = dict(zip(raw, redactor.column(pl.Series(raw, dtype=pl.String)), strict=True))
    return [
        Evidence(
            each.reasons,
            [masked[line] for line in each.examples],
            [replace(place, value=masked[place.value][: limits.LABEL_CHARACTERS]) for place in each.where],
        )
        for each in found
    ]


def _evidence(window: Window, ranked: list[int]) -> Evidence:
    if not (points := _in_order(window, list(map(window.point, ranked)))):
        return Evidence([])
    leader, places = points[0], places_of(window, points[0])
    for point in points[1:]:
        if point.is_news:
            places |= {id: place for id, place in writers_of(window, point).items() if id not in places}
    if leader.is_slice and (own := leader.subject).id not in places:
        if whole := _whole_of(window, leader):
            points = _led_by(whole, points)
        else:  # it has been off for some windows, and this one alone shows little
            places = {
                own.id: Place(own.field, own.value, None, rounded(leader.value), rounded(leader.expected))
            } | places
    reasons = _without_bystanders(points, places)[:_REASONS]
    told = [_reason(window, point) for point in reasons]
    return Evidence(told, _examples(window, reasons, places), list(places.values())[:_PLACES])


def _led_by(leader: Point, points: list[Point]) -> list[Point]:
    return [leader, *(point for point in points if point.subject != leader.subject)]


def _in_order(window: Window, points: list[Point]) -> list[Point]:
    """Puts first the errors that are news, as they were logged. A message goes before the total that it floods."""
    logged = window.batch.templates[window.messages].tolist()
    news = [point for point in points if point.is_news]
    for point in sorted(news, key=lambda each: logged.index(each.subject.id) if each.subject.id else -1, reverse=True):
        points = _led_by(point, points)
    return _led_by(flood, points) if points and (flood := _flood(window, points[0])) else points


def _flood(window: Window, total: Point) -> Point | None:
    """Finds the message, if there is one, that makes up most of a rise in all lines or in a level."""
    batch, messages = window.batch, window.messages
    if total.subject.column in BY_LEVEL:
        messages = messages[batch.messages["level"][messages] == 1 + BY_LEVEL.index(total.subject.column)]
    elif total.subject.troubles == ERROR:
        messages = messages[[batch.met[id].grade != CALM for id in batch.templates[messages].tolist()]]
    elif total.feature != ALL_LINES:
        return None
    if not len(messages) or not total.value > total.expected:
        return None
    heads, which = distinct(batch.templates[messages])
    ids, counts = batch.templates[messages[heads]].tolist(), np.bincount(which, batch.messages["count"][messages])
    usual = {point.subject.id: point.expected for point in window.points_of("message")}
    expected = np.array([usual.get(id, np.nan) for id in ids])
    rises = counts - np.nan_to_num(expected)
    best = int(rises.argmax())
    if rises[best] < _FLOOD * (total.value - total.expected) or counts[best] < 2 * expected[best]:
        return None
    return Point(message_feature(batch.met[ids[best]]), Subject("message", ids[best]), counts[best], expected[best])


def _whole_of(window: Window, point: Point) -> Point | None:
    """Finds the total that has moved with a slice, for a change that is everywhere."""
    wholes = (each for each in window.points_of(point.subject.measure, point.subject.troubles) if not each.subject.id)
    for whole in wholes:
        low, high = (whole.expected, whole.value) if point.rises else (whole.value, whole.expected)
        is_chance = whole.feature.kind != "mean" and high - low < 3 * np.sqrt(whole.expected)
        if high > low * point.feature.factor**0.5 and not is_chance:
            return whole
    return None


def _without_bystanders(points: list[Point], places: Places) -> list[Point]:
    """Drops what moves only because the leader does: shares that fall, and slices of a measure that is told already."""
    leader, *others = points
    kept = [leader]
    told = {(each.subject.measure, each.subject.troubles) for each in points if each.feature.whole or each is leader}
    for point in others:
        measure = point.subject.measure, point.subject.troubles
        if point.feature.kind == "share" and not point.rises:
            matters = not leader.rises and leader.subject.measure == point.subject.measure == "message"
        else:
            matters = not point.is_slice or measure not in told or point.subject.measure == "value"
        if matters or point.subject.id in places:
            kept.append(point)
            told.add(measure)
    return kept


def _reason(window: Window, point: Point) -> Reason:
    value, batch = point.value, window.batch
    if point.is_news:  # its value is only a weight
        own = window.messages_of(point.subject.id)
        value = batch.messages["count"][own].sum() if len(own) else batch.samples[ALWAYS][window.row]
    return Reason(
        point.feature.name, rounded(value), rounded(point.expected), point.feature.kind not in ("gauge", "mean")
    )


def _examples(window: Window, reasons: list[Point], places: Places) -> list[str]:
    """Takes lines of the leading measure from its likeliest place, or else a line or more for each reason that rose."""
    leader, lines = reasons[0], []
    if leader.rises and not leader.is_news and leader.subject.measure != "other":
        if places:
            field = next(iter(places.values())).field
            there = np.isin(window["id"], [id for id, place in places.items() if place.field == field])
        else:
            there = window["group"] == (NUMBERS if leader.subject.measure == "number" else PATHS)
        lines = _lines_in(window, window.cells[there & window.cells_of(leader.subject)], leader.feature.kind == "mean")
    elif leader.is_slice and not leader.rises:  # an upstream that is gone may still be tried
        tried = slice_id(FAILED + leader.subject.field, leader.subject.value)
        lines = _lines_in(window, window.cells[window["id"] == tried], slow=False)
    if not lines:
        each = [_lines_of(window, point.subject) for point in reasons if point.rises]
        lines = [own[turn] for turn in range(_EXAMPLES) for own in each if turn < len(own)]
    return list(dict.fromkeys(lines))[:_EXAMPLES]


def _lines_in(window: Window, at: Indices, slow: bool) -> list[str]:
    """Returns the lines of the slowest of those cells, or else of the fullest."""
    cells = window.batch.cells
    at = at[cells.has_line[at]]
    at = at[np.argsort(-cells["slowest" if slow else "lines"][at], kind="stable")][:_EXAMPLES].tolist()
    return [cells.frame[TEXT][i] for i in at if not slow or cells["slowest"][i] >= cells["slowest"][at[0]] - _AS_SLOW]


def _lines_of(window: Window, subject: Subject) -> list[str]:
    """Returns the first line of each kind of message, level or status that a subject counts, the commonest first."""
    if (examples := window.batch.examples) is None:
        return []
    at = examples.of_row(window.row)
    if subject.measure in ("message", "number"):
        at = at[np.isin(examples["id"][at], window.batch.messages["id"][window.messages_of(subject.id)])]
    elif subject.column:
        at = at[examples.frame["column"][at].eq_missing(subject.column).to_numpy()]
    elif subject.measure != "traffic":
        return []
    at = at[np.argsort(-examples["count"][at].astype(np.int64), kind="stable")]
    return [line for each in at[:_EXAMPLES].tolist() if (line := examples.frame["text"][each])]
