"""The series of a log's slices: the traffic, the errors and the latency of each common value of each field.

In a field with very many values, such as a user, values come and go, so traffic is watched only through the busiest
(its heavy hitter). A value that says how something ended, such as `result=failed`, has a series of its own lines.
"""

import functools
import itertools
import re
from collections import Counter
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Indices
from monitor.core.distinct import distinct, places
from monitor.core.series import Feature
from monitor.features.series.batch import LogBatch
from monitor.features.series.blocks import Block
from monitor.features.series.latency import SLOWER, Latency, LatencyState
from monitor.features.series.points import PointList, Subject
from monitor.features.series.totals import busiest_feature
from monitor.features.series.watchlist import SETTLING, Limits, Watchlist
from monitor.features.slices import cells as kinds
from monitor.features.slices.cells import ERROR, LOG_STEPS, MOST_CELLS, PATHS, STATUS_4XX, STATUS_5XX
from monitor.features.slices.values import (
    FAILED,
    FILE,
    NAMES_IN_ROUTE,
    PATH,
    USUAL_FIELDS,
    folded,
    group_of,
    slice_id,
    variable_places,
)
from monitor.features.templates.details import OUTCOME, TROUBLE

_LIMITS = Limits(least_lines=20, watched_in_group=200, watched=600, counted=4_000)
_FEW_VALUES, _MANY_VALUES = 8, 300
_LATELY = 64  # windows, in which a field must have had that many values
_COMMON_SHARE, _COMMON_LINES = 0.001, 3.0  # of a window, either of which makes a value worth watching
_NEARLY_ALL = 0.9  # of the lines. A slice that has more says no more than the totals do.
_WORKING = 5  # lines with no 4xx, after which a route is known to exist
_FOLDING = 128  # windows between searches for names in routes, once the stream has had so many
_NO_SLICES = (kinds.CLIENTS, kinds.ADDRESSES, kinds.NUMBERS, kinds.BUCKETS)
_NAMES_OF_THINGS = (*USUAL_FIELDS, FILE)
_ALL = 0  # the id, and the group, under which all of a window's lines are counted

_BAD = re.compile(rf"(?i)(?:\w+[_-])?(?:{TROUBLE}|down|bad|dead|lost|blocked|dropped|killed|fatal|5xx)(?:[_-]\w+)?")
_GOOD = re.compile(r"(?i)ok|succe\w+|done|complete\w*|pass(?:ed)?|ready|healthy|up|good|hit|true|accepted|[123]xx")
_OUTCOME = re.compile(rf"(?i)(?:{OUTCOME}|healthy|success|^ok|decision|cache|status_text)$")
_NAMING = re.compile(r"(?i)user|name|host|node|tenant|account|client|version|release|region|zone|id$")
_TROUBLES = {STATUS_5XX: "status 5xx", ERROR: "level error", STATUS_4XX: "status 4xx"}
_STORED = pl.Schema(
    {"id": pl.UInt32, "field": pl.String, "value": pl.String, "in_message": pl.Boolean, "rise": pl.String}
)


class Slice(NamedTuple):
    field: str
    value: str
    in_message: bool  # it is a word or a status inside messages, and no field of the records
    rise: Literal["errors", "share"] | None  # the kind of the series of its own lines, if a rise in those matters


class SlicesState(msgspec.Struct):
    slices: pl.DataFrame | None = None  # the id of each, and the fields of its Slice
    watchlist: pl.DataFrame | None = None
    latency: LatencyState = msgspec.field(default_factory=LatencyState)
    wide: list[str] = []  # the fields that have very many values
    variables: list[str] = []  # the beginnings of routes, such as /users/, that a name comes after
    born: dict[str, int] = {}  # the first window of each field that says how something ended


class Slices:
    def __init__(self, state: SlicesState) -> None:
        self._slices = {} if state.slices is None else {id: Slice(*rest) for id, *rest in state.slices.iter_rows()}
        self._wide, self._variables, self._born = list(state.wide), list(state.variables), dict(state.born)
        self._watchlist = Watchlist(_LIMITS, state.watchlist)
        self._latency = Latency(state.latency)

    def snapshot(self) -> SlicesState:
        """Returns a copy of what has been learnt."""
        stored = self._watchlist.snapshot(), self._latency.snapshot()
        slices = pl.DataFrame([(id, *each) for id, each in self._slices.items()], _STORED, orient="row")
        return SlicesState(slices, *stored, list(self._wide), list(self._variables), dict(self._born))

    def add(self, batch: LogBatch, block: Block, latency: str | None, points: PointList) -> None:
        """Adds the points of one block, and marks its stray 4xx in the batch. Each sample is one window."""
        if block.begins and len(self._watchlist.entries):
            self._review(block)
        cells, span = batch.cells, block.span(batch.cells.rows)
        at = span.start + np.flatnonzero(~np.isin(cells["group"][span], _NO_SLICES))
        self._mark_strays(batch, span)
        if self._variables:
            self._fold_routes(batch, span)
        if latency:
            self._latency.add(batch, block, latency, points)
        counts = _Counts(self._watchlist, batch, block, at, self._note_new(batch, block, at))
        entries, chosen = self._watchlist.entries, np.flatnonzero(self._watchlist.is_watched)
        shares = entries["rate"] / max(entries["rate"][0], 1e-9)  # the first entry is _ALL
        batch.shares[at] = shares[counts.entry]
        slices = [self._slices[id] for id in entries["id"][chosen].tolist()]
        self._add_rises(counts, chosen[np.array([bool(each.rise) for each in slices], np.bool_)], points)
        own = np.array([not each.in_message for each in slices], np.bool_)
        chosen = chosen[own & (shares[chosen] < _NEARLY_ALL)]
        if len(chosen):
            wide = np.isin(entries["group"][chosen], list(map(group_of, self._wide)))
            self._add_traffic(counts, chosen[entries["steady"][chosen] & ~wide], points)
            self._add_troubles(counts, chosen, points)
            if latency:
                self._add_latencies(counts, chosen, latency, points)
        for field in self._wide:
            _add_busiest(counts, field, points)

    def _review(self, block: Block) -> None:
        entries = self._watchlist.entries
        slices = [self._slices.get(id) for id in entries["id"].tolist()]
        values = Counter((each.field, each.in_message) for each in slices if each)
        lately = itertools.compress(slices, entries["last"] >= block.first - _LATELY)
        present = Counter(each.field for each in lately if each and not each.in_message)
        many = (field for field, count in present.items() if count > _MANY_VALUES)
        self._wide += sorted(field for field in many if field not in (*_NAMES_OF_THINGS, *self._wide))

        def is_wanted(each: Slice) -> bool:
            # A word has no series but that of its own lines.
            is_few = values[each.field, True] <= _FEW_VALUES
            return not each.in_message or (each.rise == "share" and is_few)

        if values[PATH, False] >= NAMES_IN_ROUTE and (block.first <= _FOLDING or block.first % _FOLDING == 0):
            rare = (entries["windows"] <= 2) & (entries["lines"] > 0) & (entries["group"] == PATHS)
            routes = [self._slices[id].value for id in entries["id"][rare].tolist()]
            self._variables += variable_places(routes, self._variables)
        # Rates are as of the last review, so a value that is new to them is judged by all its lines so far.
        rates = np.where(entries["rate"] > 0, entries["rate"], entries["lines"] / (block.first - entries["born"]))
        least = min(_COMMON_SHARE * rates[0], _COMMON_LINES) / np.where(self._watchlist.is_watched, 4, 1)
        wanted = [
            each is not None and (each.rise == "errors" or (common and is_wanted(each)))
            for each, common in zip(slices, (rates >= least).tolist(), strict=True)
        ]
        self._watchlist.review(block, np.array(wanted))
        if len(self._watchlist.entries) < len(entries):
            self._slices = {id: self._slices[id] for id in self._watchlist.entries["id"].tolist() if id != _ALL}
            fields = {each.field for each in self._slices.values()}
            self._born = {field: born for field, born in self._born.items() if field in fields}

    def _mark_strays(self, batch: LogBatch, span: slice) -> None:
        cells = batch.cells
        at = span.start + np.flatnonzero((cells["troubles"][span] & STATUS_4XX > 0) & (cells["route"][span] != 0))
        batch.strays[at] = self._watchlist.reviewed_lines(cells["route"][at]) < _WORKING

    def _fold_routes(self, batch: LogBatch, span: slice) -> None:
        """Gives the requests of each route that is not common, and has a name in it, the route that masks that name."""
        cells = batch.cells
        at = span.start + np.flatnonzero(cells["group"][span] == PATHS)
        at = at[distinct(cells["id"][at])[0]]
        at = at[self._watchlist.reviewed_lines(cells["id"][at]) < _LIMITS.least_lines]
        routes = [folded(route, self._variables) for route in cells.frame["value"][at].to_list()]
        ids = np.array([slice_id(PATH, route) for route in routes], np.uint32)
        batch.values.update(zip(ids.tolist(), routes, strict=True))
        which = places(cells["route"][span], cells["id"][at])
        changed, ids = span.start + np.flatnonzero(which >= 0), ids[which[which >= 0]]
        cells.change("route", changed, ids)
        cells.change("id", changed[own := cells["group"][changed] == PATHS], ids[own])

    def _note_new(self, batch: LogBatch, block: Block, at: Indices) -> Flags:
        """Notes the slices that are new, and tells which of the cells are the first of one that is watched at once."""
        cells = batch.cells
        urgent = np.zeros(len(at), np.bool_)
        new = np.flatnonzero(self._watchlist.find(cells["id"][at]) < 0)
        if len(new := new[distinct(cells["id"][at[new]])[0]]):
            windows = block.first + block.window[cells.rows[at[new]] - block.rows.start]
            texts = (cells.frame[name][at[new]].to_list() for name in ("field", "value"))
            found = zip(cells["id"][at[new]].tolist(), cells["group"][at[new]].tolist(), *texts, strict=True)
            for place, window, (id, group, field, value) in zip(new.tolist(), windows.tolist(), found, strict=True):
                in_message = group in (kinds.WORDS, kinds.STATUSES)
                rise = self._rise_of(field, value, in_message, window)
                self._slices[id] = Slice(field, batch.values.get(id, value), in_message, rise)
                urgent[place] = rise == "errors"
        return urgent

    def _rise_of(self, field: str, value: str, in_message: bool, window: int) -> Literal["errors", "share"] | None:
        if field in _NAMES_OF_THINGS:
            return None
        is_outcome = _OUTCOME.search(field)
        settled = is_outcome and window - self._born.setdefault(field, window) >= SETTLING
        if _BAD.fullmatch(value) or (field.startswith(FAILED) and not _GOOD.fullmatch(value)):
            return "errors"
        if _GOOD.fullmatch(value) or not (is_outcome or (in_message and not _NAMING.search(field))):
            return None
        return "errors" if settled and value.replace("_", "").isalpha() else "share"

    def _add_rises(self, counts: "_Counts", chosen: Indices, points: PointList) -> None:
        if len(chosen):
            entries, lines = self._watchlist.entries[chosen], counts.table(chosen, counts.lines)
            features = [points.number(*_rise_feature(id, self._slices[id])) for id in entries["id"].tolist()]
            watched = counts.block.numbers[:, None] >= entries["watched_from"]
            # A share is of the lines that have its field, so it does not rise when only its message does.
            is_share = [self._slices[id].rise == "share" for id in entries["id"].tolist()]
            of_field = counts.with_fields([self._slices[id].field for id in entries["id"].tolist()])
            totals = np.where(is_share, of_field, counts.batch.lines[counts.rows] - lines)
            points.add_table(counts.rows, features, lines, totals, watched)

    def _add_traffic(self, counts: "_Counts", chosen: Indices, points: PointList) -> None:
        """A value's share is of its field's lines. It has none where the field is gone, or has overflowed its cells."""
        entries = self._watchlist.entries[chosen]
        lines, (of_field, complete) = counts.table(chosen, counts.working), counts.of_groups(entries["group"])
        told = counts.batch.whole[counts.rows] & complete & (of_field > 0)
        told &= ~self._watchlist.replaced(counts.block, chosen, counts.window, counts.entry, counts.working)
        features = self._numbers(entries["id"], "lines", 0, points)
        points.add_table(counts.rows, features, lines, of_field - lines, told)

    def _add_troubles(self, counts: "_Counts", chosen: Indices, points: PointList) -> None:
        ids, lines = self._watchlist.entries["id"][chosen], counts.table(chosen, counts.kept)
        watched = (lines > 0) & (counts.block.numbers[:, None] >= self._watchlist.entries["watched_from"][chosen])
        for bit, name in _TROUBLES.items():
            if (possible := counts.batch.may_have[bit][counts.rows]).any():
                troubled = counts.table(chosen, counts.kept * (counts.troubles & bit > 0))
                features = self._numbers(ids, name, bit, points)
                total = lines - troubled if bit == STATUS_4XX else lines
                points.add_table(counts.rows, features, troubled, total, watched & possible)

    def _add_latencies(self, counts: "_Counts", chosen: Indices, field: str, points: PointList) -> None:
        """A route has its plain latency. Any other slice has what is left once each route's usual one is taken off."""
        cells, at, entries = counts.batch.cells, counts.cells, self._watchlist.entries[chosen]
        timed, logs = self._latency.residuals(cells, at)
        plain = cells["group"][at] == PATHS
        timed, logs = np.where(plain, cells["timed"][at], timed), np.where(plain, cells["logs"][at], logs)
        timed, logs = counts.table(chosen, timed), counts.table(chosen, logs)
        means = logs / np.maximum(timed, 1)
        values = np.where(entries["group"] == PATHS, np.exp2(means / LOG_STEPS), self._latency.in_units(means))
        told = (timed > 0) & ~np.isnan(values) & (counts.block.numbers[:, None] >= entries["watched_from"])
        features = self._numbers(entries["id"], field, None, points)
        points.add_table(counts.rows, features, values, timed, told)

    def _numbers(self, ids: np.ndarray, measure: str, troubles: int | None, points: PointList) -> list[int]:
        return [points.number(*_feature(id, self._slices[id], measure, troubles)) for id in ids.tolist()]


# Every batch asks for the features of all the watched slices again.
@functools.lru_cache(8 * _LIMITS.watched)
def _feature(id: int, own: Slice, measure: str, troubles: int | None) -> tuple[Feature, Subject]:
    """Returns the feature of a slice's latency if `troubles` is None, of its traffic if 0, or of those troubles."""
    name, place = f"{measure} for {own.field}={own.value}", (own.field, own.value)
    if troubles is None:
        return Feature(name, measure, "mean", 1, SLOWER, False), Subject("latency", id, 0, *place)
    if not troubles:
        return Feature(name, "traffic", "share", -1, 4.0, False), Subject("traffic", id, 0, *place)
    feature = Feature(name, measure, "share" if troubles == STATUS_4XX else "errors", 1, 3.0, False)
    return feature, Subject("troubles", id, troubles, *place)


def _rise_feature(id: int, own: Slice) -> tuple[Feature, Subject]:
    name, label = f"lines with {own.field}={own.value}", f"value {id:08x}"
    return Feature(name, label, own.rise or "share", 1, 3.0, False), Subject("value", id, 0, own.field, own.value)


class _Counts:
    """The cells of one block's slices, once the watchlist has counted them."""

    def __init__(self, watchlist: Watchlist, batch: LogBatch, block: Block, cells: Indices, urgent: Flags) -> None:
        self.batch, self.block, self.cells, self._watchlist = batch, block, cells, watchlist
        self.groups = groups = batch.cells["group"][cells]
        self.rows = np.arange(block.rows.start, block.rows.stop)[:, None]
        self.window = block.window[batch.cells.rows[cells] - block.rows.start]
        self.lines, self.troubles = batch.cells["lines"][cells], batch.cells["troubles"][cells]
        # A route is known by the requests that work, and the 4xx of one that never does count for no slice.
        self.kept = np.where(batch.strays[cells], 0, self.lines)
        self.working = np.where((groups == PATHS) & (self.troubles & STATUS_4XX > 0), 0, self.kept)
        everything = np.zeros(len(block.window), np.uint64)
        watchlist.count(block, block.window, everything, everything, batch.lines[block.rows], everything > 0)
        ids = batch.cells["id"][cells].astype(np.uint64)
        self.entry = watchlist.count(block, self.window, ids, groups, self.working, urgent)

    def table(self, chosen: Indices, amounts: np.ndarray) -> np.ndarray:
        return self._watchlist.table(self.block, chosen, self.window, self.entry, amounts)

    def of_groups(self, groups: np.ndarray) -> tuple[np.ndarray, Flags]:
        """Returns, for each window and each of these groups, its lines and whether all its cells were kept."""
        lines, cells = (self._sums(self.groups, groups, amounts) for amounts in (self.working, None))
        return lines, cells < MOST_CELLS

    def with_fields(self, fields: list[str]) -> np.ndarray:
        """Returns, for each window and each of these fields, the lines that have it."""
        own = self.batch.cells.frame["field"][self.cells]
        return self._sums(own.hash().to_numpy(), pl.Series(fields).hash().to_numpy(), self.lines)

    def _sums(self, kinds: np.ndarray, wanted: np.ndarray, amounts: np.ndarray | None) -> np.ndarray:
        heads, which = distinct(np.append(wanted, kinds))
        sums = np.bincount(self.window * len(heads) + which[len(wanted) :], amounts, len(self.rows) * len(heads))
        return sums.reshape(len(self.rows), -1)[:, which[: len(wanted)]]


def _add_busiest(counts: _Counts, field: str, points: PointList) -> None:
    at = np.flatnonzero(counts.groups == group_of(field))
    heads, which = distinct(counts.window[at], counts.entry[at])
    busiest, rows = np.zeros(len(counts.rows)), counts.rows[:, 0]
    np.maximum.at(busiest, counts.window[at[heads]], np.bincount(which, counts.lines[at]))
    told = np.flatnonzero(counts.batch.whole[rows] & (busiest > 0))
    features = np.full(len(told), points.number(*busiest_feature(field)))
    points.add(rows[told], features, busiest[told], counts.batch.lines[rows[told]] - busiest[told])
