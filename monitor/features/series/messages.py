"""The series of a log's messages: the lines of each template, the numbers inside them, and errors that are news."""

import functools

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.arrays import Indices
from monitor.core.distinct import distinct
from monitor.core.series import Feature
from monitor.core.time import DAY, HOUR
from monitor.features.lists import ranks
from monitor.features.samples import OVERFLOW, OVERFLOW_TEXT
from monitor.features.series.batch import LogBatch
from monitor.features.series.blocks import Block
from monitor.features.series.points import PointList, Subject
from monitor.features.series.watchlist import Limits, Watchlist
from monitor.features.slices.cells import LOG_STEPS, NUMBERS
from monitor.features.templates.masks import WILDCARD
from monitor.features.templates.online import CALM, ERROR, Template, TemplateMiner, grades

_LIMITS = Limits(least_lines=1, watched_in_group=1_000, watched=1_000, counted=4_000)
_KEYED_LIMITS = Limits(least_lines=1, watched_in_group=200, watched=10_000, counted=40_000)
_CROWD = 250  # kinds of message with one line each, in a window
_HEARD_IN_CROWD = 10  # of those that are not known yet, for each grade
_LOW_BITS = np.uint64((1 << 32) - 1)

# An error is news unless it is routine: it came while the stream was first learnt, or it keeps coming back.
_LEARNING_WINDOWS = 16
_QUIET_SPELL = HOUR / 2  # after which an error's next line begins another episode
_HALF_LIFE = 7 * DAY  # of an episode. So an error is routine on its third day running, but not if it comes weekly.
_ROUTINE = 1.25  # episodes


class MessagesState(msgspec.Struct):
    templates: list[Template] = []
    watchlist: pl.DataFrame | None = None


def message_feature(template: Template) -> Feature:
    """Returns the feature that counts a template's lines. A calm one matters if it floods or stops."""
    return _count_feature(template.id, template.name, template.grade)[0]


# Every batch asks for the features of all the watched templates again.
@functools.lru_cache(2 * _LIMITS.watched)
def _count_feature(id: int, template: str, grade: int) -> tuple[Feature, Subject]:
    name, label = f"message: {template}", f"message {id:08x}"
    if grade == CALM:
        return Feature(name, label, "share", 0, 5.0, whole=False), Subject("message", id)
    return Feature(name, label, "errors", 1, 3.0, whole=False), Subject("message", id)


@functools.lru_cache(2 * _LIMITS.watched)
def _number_feature(id: int, template: str, unit: str) -> tuple[Feature, Subject]:
    # Sizes vary more than times do, and matter less.
    name, factor = f"{unit} in message: {template}", 5.0 if unit == "bytes" else 2.0
    return Feature(name, f"{unit} in message {id:08x}", "mean", 1, factor, whole=False), Subject("number", id)


class Messages:
    def __init__(self, state: MessagesState, *, keyed: bool) -> None:
        self._miner = TemplateMiner(list(map(msgspec.structs.replace, state.templates)))
        self._watchlist = Watchlist(_KEYED_LIMITS if keyed else _LIMITS, state.watchlist)
        self._by_id = {each.id: each for each in self._miner.templates}
        self._known: dict[int, Template] = {}  # by the id and the level of a masked text

    def snapshot(self) -> MessagesState:
        """Returns a copy of what has been learnt."""
        return MessagesState(list(map(msgspec.structs.replace, self._miner.templates)), self._watchlist.snapshot())

    def add(self, batch: LogBatch, block: Block, points: PointList) -> None:
        """Adds the points of one block, and notes the template of each of its messages in the batch."""
        watchlist, messages = self._watchlist, batch.messages
        if block.begins and len(watchlist.entries):
            watchlist.review(block)
            if len(self._miner.templates) > limits.TEMPLATES:
                self._miner.forget(set((watchlist.entries["id"] & _LOW_BITS).tolist()))
                self._by_id = {each.id: each for each in self._miner.templates}
                self._known.clear()
            if len(self._known) > 4 * limits.TEMPLATES:
                self._known.clear()
        span = block.span(messages.rows)
        if span.start == span.stop and not len(watchlist.entries):
            return
        rows, lines = messages.rows[span], messages["count"][span]
        window = block.window[rows - block.rows.start]
        templates, which = self._templates_of(batch, span)
        batch.templates[span] = ids = np.array([each.id for each in templates], np.uint32)[which]
        grade = np.array([each.grade for each in templates], np.intp)[which]
        batch.met.update((each.id, each) for each in templates)
        owners = batch.owners[rows]
        at = watchlist.count(block, window, owners << np.uint64(32) | ids, owners, lines, grade != CALM)
        self._add_counts(batch, block, points, window, at, lines)
        errors = np.flatnonzero(grade == ERROR)
        self._add_news(block, points, rows[errors], [templates[each] for each in which[errors].tolist()], lines[errors])
        self._add_numbers(batch, block, points)

    def _thinned(self, batch: LogBatch, span: slice) -> np.ndarray:
        """Returns the ids of masked texts. In a flood of messages that are all different, most count as one kind."""
        messages = batch.messages
        rows, ids, alone = messages.rows[span], messages["id"][span], messages["count"][span] == 1
        crowded = np.bincount(rows, alone)[rows] >= _CROWD
        batch.overflowed[rows[crowded | (ids == OVERFLOW)]] = True
        if not len(at := np.flatnonzero(crowded & alone)):
            return ids
        at = at[self._watchlist.reviewed_lines(batch.owners[rows[at]] << np.uint64(32) | ids[at]) < 2]
        grade = np.array(grades(batch.texts_of(ids[at]).fill_null(WILDCARD), messages["level"][span][at]), np.intp)
        ids = ids.copy()
        ids[at[ranks(distinct(rows[at], grade)[1]) >= _HEARD_IN_CROWD]] = OVERFLOW
        return ids

    def _templates_of(self, batch: LogBatch, span: slice) -> tuple[list[Template], Indices]:
        ids, levels = self._thinned(batch, span), batch.messages["level"][span]
        codes = ids.astype(np.int64) << 8 | levels
        heads, which = distinct(codes)
        codes = codes[heads].tolist()
        if unknown := [place for place, code in enumerate(codes) if code not in self._known]:
            texts = batch.texts_of(ids[heads[unknown]]).fill_null(WILDCARD)
            texts = texts.set(pl.Series(ids[heads[unknown]] == OVERFLOW), OVERFLOW_TEXT)
            for place, text, grade in zip(unknown, texts.to_list(), grades(texts, levels[heads[unknown]]), strict=True):
                self._known[codes[place]] = template = self._miner.template_of(text, grade)
                self._by_id[template.id] = template
        return [self._known[code] for code in codes], which

    def _add_counts(
        self, batch: LogBatch, block: Block, points: PointList, window: Indices, at: Indices, lines: np.ndarray
    ) -> None:
        watchlist, entries = self._watchlist, self._watchlist.entries
        chosen = np.flatnonzero(watchlist.is_watched)
        templates = [self._by_id[each] for each in (entries["id"][chosen] & _LOW_BITS).tolist()]
        calm = np.array([each.grade == CALM for each in templates], np.bool_)
        wanted = np.flatnonzero(~calm | entries["steady"][chosen])
        chosen, calm = chosen[wanted], calm[wanted]
        counts = watchlist.table(block, chosen, window, at, lines)
        rows = batch.rows_of(block, entries["group"][chosen])
        shown = (rows >= 0) & (block.numbers[:, None] >= entries["watched_from"][chosen])
        shown &= ~calm | (
            batch.whole[rows] & ~batch.overflowed[rows] & ~watchlist.replaced(block, chosen, window, at, lines)
        )
        counted = map(templates.__getitem__, wanted.tolist())
        features = [points.number(*_count_feature(each.id, each.name, each.grade)) for each in counted]
        points.add_table(rows, features, counts, batch.lines[rows] - counts, shown)

    def _add_news(
        self, block: Block, points: PointList, rows: Indices, templates: list[Template], lines: np.ndarray
    ) -> None:
        """Adds a point where an error that is not routine begins an episode. Its weight grows slowly with its lines."""
        news: dict[tuple[int, int], int] = {}
        begun: set[tuple[float, int]] = set()  # so that every key which has it in that window is named
        windows = block.window[rows - block.rows.start]
        for row, window, template, count in zip(
            rows.tolist(), windows.tolist(), templates, lines.tolist(), strict=True
        ):
            time = float(block.times[window])
            quiet = np.inf if template.last_seen is None else time - template.last_seen
            if quiet > _QUIET_SPELL:
                template.episodes *= 0.5 ** (quiet / _HALF_LIFE) if quiet < np.inf else 1
                if template.episodes < _ROUTINE:
                    begun.add((time, template.id))
                template.episodes += _ROUTINE + 1 if block.first + window < _LEARNING_WINDOWS else 1
            template.last_seen = time
            if (time, template.id) in begun:
                feature = Feature(f"new message: {template.name}", "new messages", "new", 1, whole=False)
                cell = row, points.number(feature, Subject("message", template.id))
                news[cell] = news.get(cell, 0) + count
        if news:
            samples, features = np.array(list(news)).T
            points.add(samples, features, 1 + np.log10(list(news.values())), np.full(len(news), np.nan))

    def _add_numbers(self, batch: LogBatch, block: Block, points: PointList) -> None:
        """Adds the geometric mean of the numbers in each watched template's lines, for each unit."""
        cells, span = batch.cells, block.span(batch.cells.rows)
        at = span.start + np.flatnonzero((cells["group"][span] == NUMBERS) & (cells["route"][span] == 0))
        templates = batch.templates_of(at)
        entry = self._watchlist.find(templates)
        watched = entry >= 0
        watched[watched] = self._watchlist.entries["watched_from"][entry[watched]] <= block.first
        if not len(at := at[watched]):
            return
        templates, rows = templates[watched], cells.rows[at]
        kinds, kind = distinct(templates, cells["id"][at])
        features = [
            points.number(*_number_feature(id, self._by_id[id].name, unit))
            for id, unit in zip(templates[kinds].tolist(), cells.frame["value"][at[kinds]].to_list(), strict=True)
        ]
        heads, which = distinct(rows, kind)
        timed, logs = (np.bincount(which, cells[name][at]) for name in ("timed", "logs"))
        points.add(
            rows[heads], np.array(features)[kind[heads]], np.exp2(logs / timed / LOG_STEPS), timed.astype(np.float64)
        )
