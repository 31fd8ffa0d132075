"""Says what changed in an anomalous window of a log, where the change is concentrated, and which lines show it.

The strongest series gives the measure, such as 5xx or latency. All the window's slices are then compared on that
measure, whether or not they are at fault themselves, and the examples are taken from the place that is found.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.distinct import distinct
from monitor.core.incident import Evidence, Place, Reason
from monitor.core.masking import Redactor
from monitor.core.records import TEXT
from monitor.core.series import Feature, ScoredPoints
from monitor.features.samples import ALWAYS, BY_LEVEL
from monitor.features.series.batch import LogBatch
from monitor.features.series.messages import message_feature
from monitor.features.series.places import Candidates, concentrations
from monitor.features.series.points import Subject
from monitor.features.series.totals import ALL_LINES
from monitor.features.slices import cells as kinds
from monitor.features.slices.values import CLIENT, FAILED, FILE, group_of
from monitor.features.templates.online import CALM

_REASONS = _EXAMPLES = 3
_PLACES = 8
_FLOOD = 0.5  # of a rise in a total, from which one message is named for it
_ONLY = 0.9  # of the traffic. A value that has more is no place, since nearly everything is there.
_WRITERS = tuple(map(group_of, ("container", "program", "unit", "host", FILE)))  # the narrowest first
_NO_PLACES = (kinds.BUCKETS, kinds.WORDS, kinds.STATUSES)


class _Point(NamedTuple):
    feature: Feature
    subject: Subject
    value: float
    expected: float  # NaN if unknown
    total: float = np.nan

    @property
    def rises(self) -> bool:
        return self.feature.direction > 0 or (self.feature.direction == 0 and not self.value < self.expected)

    @property
    def is_slice(self) -> bool:
        return bool(self.subject.id and self.subject.field)


_Places = dict[int, Place]  # by the id of the slice, the likeliest first


def explain(
    batch: LogBatch, subjects: dict[str, Subject], scored: ScoredPoints, rows: Indices, ranked: list[list[int]]
) -> list[Evidence]:
    """Returns the evidence of the windows at `rows`, with example lines that have yet to be masked."""
    about = [subjects.get(feature.name, Subject()) for feature in scored.points.features]
    windows = (_Window(batch, scored, about, row) for row in rows.tolist())
    return [window.evidence(points) for window, points in zip(windows, ranked, strict=True)]


def masked(found: list[Evidence], redactor: Redactor) -> list[Evidence]:
    """Masks the example lines of many windows at once."""
    lines = iter(redactor.column(pl.Series([line for each in found for line in each.examples], dtype=pl.String)))
    return [Evidence(each.reasons, [next(lines) for _ in each.examples], each.where) for each in found]


class _Window:
    def __init__(self, batch: LogBatch, scored: ScoredPoints, about: list[Subject], row: int) -> None:
        self._batch, self._scored, self._about, self._row = batch, scored, about, row
        self._messages = batch.messages.of_row(row)
        self._cells = batch.cells.of_row(row)
        self._lines = self._column("lines")
        heads, self._slice = distinct(self._column("id"))
        self._heads = self._cells[heads]  # a cell of each slice
        self._ids: list[int] = batch.cells["id"][self._heads].tolist()
        self._groups = batch.cells["group"][self._heads]

    def evidence(self, ranked: list[int]) -> Evidence:
        if not (points := self._in_order(list(map(self._point, ranked)))):
            return Evidence([])
        leader = points[0]
        places = self._places(leader)
        if leader.feature.kind == "new":
            for point in points[1:]:
                places = {**places, **(self._writer_of(point) if point.feature.kind == "new" else {}), **places}
        elif leader.is_slice and leader.subject.id not in places and (whole := self._whole_of(leader)):
            points = [whole, *(point for point in points if point.subject != whole.subject)]
        reasons = _without_bystanders(points, places)[:_REASONS]
        return Evidence(list(map(self._reason, reasons)), self._examples(reasons, places), [*places.values()][:_PLACES])

    # What changed

    def _point(self, at: int) -> _Point:
        scored, totals = self._scored, self._scored.points.total
        number = scored.points.feature[at]
        numbers = float(scored.value[at]), float(scored.expected[at]), np.nan if totals is None else float(totals[at])
        return _Point(scored.points.features[number], self._about[number], *numbers)

    def _all_of(self, measure: str, troubles: int = 0) -> list[_Point]:
        """Returns all the window's points of one measure, whether they are at fault or not."""
        first, stop = np.searchsorted(self._scored.points.sample, (self._row, self._row + 1))
        subjects = map(self._about.__getitem__, self._scored.points.feature[first:stop].tolist())
        at = (first + i for i, each in enumerate(subjects) if each.measure == measure and each.troubles == troubles)
        return [point for point in map(self._point, at) if point.feature.kind != "new"]

    def _whole_of(self, point: _Point) -> _Point | None:
        """Finds the total that has moved with a slice, for a change that is everywhere."""
        wholes = (each for each in self._all_of(point.subject.measure, point.subject.troubles) if not each.subject.id)
        factor = point.feature.factor**0.5
        if point.rises:
            return next((each for each in wholes if each.value > factor * each.expected), None)
        return next((each for each in wholes if each.value * factor < each.expected), None)

    def _in_order(self, points: list[_Point]) -> list[_Point]:
        """Puts first the errors that are news, as they were logged. A message goes before the total that it floods."""
        logged = self._batch.templates[self._messages].tolist()
        news = [point for point in points if point.feature.kind == "new"]
        news.sort(key=lambda point: logged.index(point.subject.id) if point.subject.id else -1)
        told = {point.subject for point in news}
        points = [*news, *(point for point in points if point.subject not in told)]
        if points and (flood := self._flood(points[0])):
            points = [flood, *(point for point in points if point.subject != flood.subject)]
        return points

    def _flood(self, total: _Point) -> _Point | None:
        """Finds the message, if there is one, that makes up most of a rise in all lines or in a level."""
        batch, messages, column = self._batch, self._messages, total.subject.column
        if column in BY_LEVEL:
            messages = messages[batch.messages["level"][messages] == 1 + BY_LEVEL.index(column)]
        elif total.subject.troubles == kinds.ERROR:
            messages = messages[[batch.met[id].grade != CALM for id in batch.templates[messages].tolist()]]
        elif total.feature != ALL_LINES:
            return None
        if not len(messages) or not total.value > total.expected:
            return None
        heads, which = distinct(batch.templates[messages])
        ids, counts = batch.templates[messages[heads]].tolist(), np.bincount(which, batch.messages["count"][messages])
        usual = {point.subject.id: point.expected for point in self._all_of("message")}
        expected = np.array([usual.get(id, np.nan) for id in ids])
        best = int((rises := counts - np.nan_to_num(expected)).argmax())
        if rises[best] < _FLOOD * (total.value - total.expected) or counts[best] < 2 * expected[best]:
            return None
        return _Point(
            message_feature(batch.met[ids[best]]), Subject("message", ids[best]), counts[best], expected[best]
        )

    def _reason(self, point: _Point) -> Reason:
        value, feature = point.value, point.feature
        if feature.kind == "new" and point.subject.id:
            own = self._messages[self._batch.templates[self._messages] == point.subject.id]
            value = self._batch.messages["count"][own].sum()
        elif feature.kind == "new":
            value = self._batch.samples[ALWAYS][self._row]
        return Reason(feature.name, _rounded(value), _rounded(point.expected), feature.kind not in ("gauge", "mean"))

    # Where

    def _column(self, name: str) -> np.ndarray:
        return np.asarray(self._batch.cells[name][self._cells])

    def _by_slice(self, amounts: np.ndarray) -> Floats:
        return np.bincount(self._slice, amounts, len(self._ids)).astype(np.float64)

    @cached_property
    def _templates(self) -> np.ndarray:
        return self._batch.templates_of(self._cells)

    def _cells_of(self, subject: Subject) -> Flags:
        """Tells which of the window's cells hold lines of a subject's measure."""
        if subject.measure == "troubles":
            harmless = self._batch.strays[self._cells] & (bool(subject.id) or not self._batch.is_storm[self._row])
            return np.asarray((self._column("troubles") & subject.troubles > 0) & ~harmless)
        if subject.measure in ("message", "number"):
            return np.asarray(self._templates == subject.id)
        return np.ones(len(self._cells), np.bool_)

    def _places(self, leader: _Point) -> _Places:
        subject = leader.subject
        if subject.measure == "value":
            field = subject.field.removeprefix(FAILED)
            return {subject.id: _place(field, subject.value, 1.0, leader.value, leader.expected)}
        if subject.measure == "latency" or (subject.measure == "traffic" and not leader.rises):
            return self._places_among_points(leader)
        if not self._ids or subject.measure == "other" or not leader.rises:
            return {}
        lines, shown = self._by_slice(self._lines), self._cells_of(subject)
        seen, shares = self._by_slice(self._lines * shown), self._batch.shares[self._heads]
        usual = np.nan_to_num(leader.expected)
        if subject.measure == "busiest":
            own = lines * (self._groups == group_of(subject.field))
            return (
                self._named({int(own.argmax()): None}, [leader.value] * len(own), [usual] * len(own))
                if own.any()
                else {}
            )
        if subject.measure == "traffic":
            busiest = {each.subject.field: each.expected for each in self._all_of("busiest")}.get(CLIENT, np.nan)
            expected = np.where(self._groups == kinds.CLIENTS, busiest, shares * usual)
            wanted = (self._groups != kinds.ADDRESSES) & (leader.feature == ALL_LINES)
            return self._concentrated(seen - expected, expected, seen, expected, leader, wanted)
        if subject.measure == "number":
            timed, logs = (self._by_slice(self._column(name) * shown) for name in ("timed", "logs"))
            seen, expected = (
                np.exp2(logs / np.maximum(timed, 1) / kinds.LOG_STEPS),
                np.full(len(timed), leader.expected),
            )
            return self._concentrated(timed * np.log(seen / expected), timed, seen, expected, leader, timed > 0)
        if subject.measure == "troubles":
            known = {each.subject.id: each.expected for each in self._all_of("troubles", subject.troubles)}
            # A slice with no series of its own is expected to have the whole's usual share of troubles.
            expected = np.array([known.get(id, np.nan) for id in self._ids])
            rate = np.nan_to_num(known.get(0, usual * (not subject.id))) / max(self._batch.lines[self._row], 1)
            expected = np.where(np.isnan(expected), rate * lines, expected)
            return self._concentrated(seen - expected, lines, seen, expected, leader, True)
        # A message is compared with the rest of the log. But only some messages have an address.
        weight = np.where(np.isnan(shares), lines - seen, shares * self._batch.lines[self._row])
        rise = seen * (1 - usual / max(leader.value, 1))
        places = self._concentrated(rise, weight, seen, seen - rise, leader, self._groups != kinds.ADDRESSES)
        noted = seen * (self._groups == kinds.ADDRESSES)
        fewest = 4 * (kinds.ADDRESS_ONE_IN if self._batch.met[subject.id].grade == CALM else 1)
        sources = np.flatnonzero((noted >= max(fewest, leader.value / 3)) & (2 * noted > noted.sum())).tolist()
        source = self._named({at: noted[at] / noted.sum() for at in sources}, seen, seen - rise)
        return {**self._writer_of(leader), **places, **source} if leader.feature.kind == "new" else source | places

    def _concentrated(
        self, excess: Floats, weight: Floats, seen: Floats, expected: Floats, leader: _Point, wanted: Flags | bool
    ) -> _Places:
        at = np.flatnonzero(wanted & ~np.isin(self._groups, (*_NO_PLACES, kinds.NUMBERS)) & ~np.isnan(excess))
        certain = (np.array(self._ids)[at] == leader.subject.id) & leader.is_slice
        whole = (
            0.0 if leader.is_slice or leader.feature.kind == "mean" else np.nan_to_num(leader.value - leader.expected)
        )
        candidates = Candidates(self._groups[at], excess[at], weight[at], certain)
        found = concentrations(
            candidates, counts=leader.feature.kind != "mean", whole=whole * (leader.feature.kind != "new")
        )
        return self._named({int(at[each.at]): each.share for each in found}, seen, expected)

    def _places_among_points(self, leader: _Point) -> _Places:
        """Compares the slices' own series, since a slice whose traffic has gone has no cells."""
        points = [each for each in self._all_of(leader.subject.measure) if each.is_slice and each.expected > 0]
        seen, expected, total = np.array([each[2:] for each in points]).reshape(-1, 3).T
        counts = leader.subject.measure == "traffic"
        excess, weight = (expected - seen, expected) if counts else (total * np.log(seen / expected), total)
        if counts:  # a slice's traffic wanders too much for a small fall to mean anything
            excess = np.where(2 * seen < expected, excess, 0)
        groups = np.array([group_of(each.subject.field) for each in points])
        whole = 0.0 if leader.is_slice else np.nan_to_num(leader.expected - leader.value)
        certain = np.array([each.subject.id == leader.subject.id for each in points], np.bool_)
        found = concentrations(Candidates(groups, excess, weight, certain), counts=counts, whole=whole)
        return {
            own.subject.id: _place(own.subject.field, own.subject.value, each.share, own.value, own.expected)
            for each in found
            for own in [points[each.at]]
        }

    def _writer_of(self, point: _Point) -> _Places:
        """Names the program, the host and the file that first logged a message, where the log has several."""
        shown = self._cells_of(point.subject) & (point.subject.measure == "message")
        seen, shares = self._by_slice(self._lines * shown), self._batch.shares[self._heads]
        others, groups, found = self._by_slice(self._lines * ~shown), self._column("group"), {}
        for group in _WRITERS:
            for first in self._slice[shown & (groups == group)][:1].tolist():
                if not (shares[first] > _ONLY or others[first] > _ONLY * max(self._batch.lines[self._row], 20)):
                    found[first] = seen[first] / seen[self._groups == group].sum()
        return self._named(found, seen, 0 * seen)

    def _named(
        self, shares: Mapping[int, float | None], seen: Sequence[float] | Floats, expected: Sequence[float] | Floats
    ) -> _Places:
        fields, values = self._batch.cells.frame["field"], self._batch.cells.frame["value"]
        return {
            self._ids[at]: _place(fields[cell], values[cell], share, seen[at], expected[at])
            for at, share in shares.items()
            for cell in [int(self._heads[at])]
        }

    # Examples

    def _examples(self, reasons: list[_Point], places: _Places) -> list[str]:
        """Takes lines of the leading measure from its likeliest place, or else a line or more for each reason."""
        leader, rising = reasons[0], [point for point in reasons if point.rises]
        lines = []
        if leader.rises and leader.feature.kind != "new" and leader.subject.measure != "other":
            first = next(iter(places), None)
            groups = self._column("group")
            if first is not None:
                there = np.isin(self._column("id"), [id for id in places if places[id].field == places[first].field])
            else:
                there = groups == (kinds.NUMBERS if leader.subject.measure == "number" else kinds.PATHS)
            lines = self._lines_in(there & self._cells_of(leader.subject), slow=leader.feature.kind == "mean")
        if not lines:
            each = [self._lines_of(point.subject) for point in rising]
            lines = [own[turn] for turn in range(_EXAMPLES) for own in each if turn < len(own)]
        return list(dict.fromkeys(lines))[:_EXAMPLES]

    def _lines_in(self, chosen: Flags, *, slow: bool) -> list[str]:
        at = self._cells[chosen & self._batch.cells.has_line[self._cells]]
        at = at[np.argsort(-self._batch.cells["slowest" if slow else "lines"][at], kind="stable")]
        if slow:  # a line that is far quicker than the slowest is not one of those at fault
            at = at[
                self._batch.cells["slowest"][at] >= self._batch.cells["slowest"][at[:1]].sum() - 2 * kinds.LOG_STEPS
            ]
        return [self._batch.cells.frame[TEXT][each] for each in at[:_EXAMPLES].tolist()]

    def _lines_of(self, subject: Subject) -> list[str]:
        if (examples := self._batch.examples) is None:
            return []
        at = examples.of_row(self._row)
        if subject.measure in ("message", "number"):
            own = self._messages[self._batch.templates[self._messages] == subject.id]
            at = at[np.isin(examples["id"][at], self._batch.messages["id"][own])]
        elif subject.column:
            at = at[examples.frame["column"][at].eq_missing(subject.column).to_numpy()]
        elif subject.measure != "traffic":
            return []
        at = at[np.argsort(-examples["count"][at].astype(np.int64), kind="stable")]
        return [line for each in at[:_EXAMPLES].tolist() if (line := examples.frame["text"][each])]


def _without_bystanders(points: list[_Point], places: _Places) -> list[_Point]:
    """Drops what moves only because the leader does: slices that are not named, and shares that fall."""
    leader, *others = points
    kept, measures = [leader], {(each.subject.measure, each.subject.troubles) for each in points if each.feature.whole}
    measures.add((leader.subject.measure, leader.subject.troubles))
    for point in others:
        measure = point.subject.measure, point.subject.troubles
        if point.subject.id in places:
            kept.append(point)
        elif point.feature.kind == "share" and not point.rises:
            kept += [point] * (leader.subject.measure == point.subject.measure == "message" and not leader.rises)
        elif not point.is_slice or measure not in measures or point.subject.measure == "value":
            kept.append(point)
            measures.add(measure)
    return kept


def _place(field: str, value: str, share: float | None, seen: float, expected: float) -> Place:
    return Place(field, value, None if share is None else round(float(share), 2), _rounded(seen), _rounded(expected))


def _rounded(number: float) -> float | None:
    """Keeps three figures, or all of a larger number. JSON has no NaN."""
    if not np.isfinite(number):
        return None
    return float(round(number)) if abs(number) >= 100 else float(f"{number:.3g}")
