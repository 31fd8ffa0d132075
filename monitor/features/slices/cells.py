"""Counts the slices of a log's open windows, in cells that merge exactly however the records were cut.

A cell holds the lines of one slice that share a route, a message and the same troubles. Keeping those apart lets the
series take each route's usual latency off every other slice, and say where the lines of one message came from. Two
kinds of cell stand for no field: one holds the numbers inside a message, and one a bucket of a latency histogram.
"""

from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.distinct import combined, distinct, places
from monitor.core.frames import copied, detached, filled, frame_of, placed, stacked
from monitor.core.records import BODY, LEVELS, LINE, SOURCE, TEXT
from monitor.features.lists import ROW, nest, ranks
from monitor.features.projection import FIELD, LATENCY, Projection, level_numbers, repeats
from monitor.features.samples import RAW_IN_CELLS, SAMPLE, SLICES, STATUS
from monitor.features.slices.values import ADDRESS, CLIENT, FILE, PATH, SliceNames, as_written, group_of, least_latency
from monitor.features.templates import details
from monitor.features.templates.masks import Masked

# The bits of a cell's `troubles`.
STATUS_4XX, STATUS_5XX, WARNING, ERROR, BAD_WORDS = 1, 2, 4, 8, 16
# The `field` of the cells that are no slice. Such a number's `value` is its unit, and a bucket has none.
NUMBER, BUCKET = "§number", "§bucket"
# A cell's `group` stands for its field. But the words inside messages are one group, and so are the statuses.
PATHS, CLIENTS, ADDRESSES, NUMBERS, BUCKETS = map(group_of, (PATH, CLIENT, ADDRESS, NUMBER, BUCKET))
WORDS, STATUSES = group_of("§word"), group_of("§status")
MOST_CELLS = 3_000  # in one group of one window, and as many again with troubles
LOG_STEPS = 256  # to a doubling. Logarithms are added up as whole numbers, which is exact in any order.
# Reading every line would cost too much. So a client or an address is noted for each line with troubles, but for only
# one in so many of the others. A message's numbers are read in its first lines of a window, and then for some.
CLIENT_ONE_IN, ADDRESS_ONE_IN, _NUMBER_ONE_IN = 8, 16, 8
_FIRST_LINES = 8

_BUCKET_STEPS = LOG_STEPS // 4
_NO_LOG = -(1 << 20)
_LOW_BITS = (1 << 32) - 1
_BY_LEVEL = np.array(
    [0, *({"warning": WARNING, "error": ERROR, "critical": ERROR}.get(each, 0) for each in LEVELS)], np.uint8
)
_KEYS = (SAMPLE, "group", "id", "route", "message", "troubles")
_SUMS = ("lines", "timed", "logs")  # `timed` lines have a latency or a number, and `logs` adds up its logarithms
CELLS = pl.Schema(
    {SAMPLE: pl.Int64}
    | dict.fromkeys(("group", "id", "route", "message"), pl.UInt32)
    | {"troubles": pl.UInt8}
    | dict.fromkeys((*_SUMS, "slowest"), pl.Int64)
    | dict.fromkeys(("field", "value", TEXT), pl.String)
)
_WEBSOCKET = 101  # its time is how long the connection stayed open

Integers = NDArray[np.int64]


class _Lots(NamedTuple):
    """Lots of records that are alike. The highest `rank` in each is that of its slowest record, or else its first."""

    rank: Integers  # that record's slowness, and in the low bits its row, counted down
    lines: Integers
    timed: Integers
    logs: Integers

    @property
    def rows(self) -> Indices:
        return ~self.rank & _LOW_BITS

    def only(self, chosen: Indices) -> "_Lots":
        """Returns the lots at these places, which may repeat."""
        return _Lots(*(column.take(chosen) for column in self))

    def gathered(self, *keys: np.ndarray) -> tuple[Indices, "_Lots"]:
        """Adds up the lots that have the same keys, in the order in which they first come. Returns those places too."""
        firsts, which = distinct(*keys)

        def sums(addends: Integers) -> Integers:
            found = np.zeros(len(firsts), np.int64)
            np.add.at(found, which, addends)
            return found

        return firsts, _Lots(_highest(self.rank, which, len(firsts)), *map(sums, self[1:]))


def _ranked(slowness: Integers) -> Integers:
    return slowness << 32 | _LOW_BITS - np.arange(len(slowness))


def _highest(values: Integers, group: Indices, groups: int) -> Integers:
    highest = np.full(groups, np.iinfo(np.int64).min)
    np.maximum.at(highest, group, values)
    return highest


class _Part(NamedTuple):
    """Lot i belongs to the slice names[which[i]]."""

    group: int
    lots: _Lots
    names: pl.DataFrame
    which: Indices


class _Batch:
    """What a batch of records has, as arrays with an entry for each record."""

    def __init__(self, frame: pl.DataFrame, masked: Masked, earlier: Integers, latency: str | None) -> None:
        self.frame, self._masked = frame, masked
        self._lottery = frame[LINE].to_numpy().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        self.inner_class = np.zeros(len(frame), np.intp)  # of the status inside a message, from 1 to 5
        status = frame[STATUS].to_numpy()
        if len(rows := self._may_hold("status", np.isnan(status))):
            status = status.copy()
            status[rows] = details.statuses(frame[BODY][rows])
            self.inner_class[rows] = np.nan_to_num(status[rows]) // 100
        self.troubles = _BY_LEVEL.take(level_numbers(frame))
        self.troubles[self._may_hold("troubled", True)] += BAD_WORDS
        if len(rows := np.flatnonzero((status >= 400) & (status < 600))):
            self.troubles[rows] += np.where(status[rows] < 500, np.uint8(STATUS_4XX), np.uint8(STATUS_5XX))

        numbers: Floats = frame[LATENCY].to_numpy().copy() if LATENCY in frame else np.full(len(frame), np.nan)
        numbers[numbers == 0] = least_latency(latency or "")
        self.units = [latency or "", *details.UNITS]
        self.unit = np.zeros(len(frame), np.intp)
        read = (earlier < _FIRST_LINES) | self._drawn(_NUMBER_ONE_IN)
        for place, unit in enumerate(details.UNITS, 1):
            if len(rows := self._may_hold(unit, read & np.isnan(numbers))):
                numbers[rows] = details.amounts(frame[BODY][rows], unit)
                self.unit[rows] = place
        self.timed = (numbers > 0) & (numbers < np.inf) & (status != _WEBSOCKET)
        self.logs = np.rint(np.log2(np.where(self.timed, numbers, 1)) * LOG_STEPS).astype(np.int64)
        self.traits = self.inner_class << 7 | self.troubles << 2 | self.timed * (self.unit + 1)  # in ten bits
        # Of the lines with no latency, only a few that are drawn may be kept, as a slice with many will have one.
        rank = _ranked(np.where(self.timed, self.logs, _NO_LOG + self._drawn(ADDRESS_ONE_IN)))
        lines = repeats(frame)
        self.records = _Lots(
            rank, np.ones_like(rank) if lines is None else lines, self.timed.astype(np.int64), self.logs
        )

    def _drawn(self, one_in: int) -> Flags:
        """Chooses records as if at random, by their line numbers (Fibonacci hashing)."""
        return self._lottery < np.uint64((1 << 64) // one_in)

    def noted(self, one_in: int) -> _Lots:
        """Returns a lot for each troubled record, and for one in so many of the others, which stands for them all."""
        troubled = self.troubles > 0
        rows = np.flatnonzero(troubled | self._drawn(one_in))
        lines = np.where(troubled[rows], 1, one_in) * self.records.lines[rows]
        return _Lots(self.records.rank[rows], lines, 0 * lines, 0 * lines)

    def _may_hold(self, name: str, wanted: Flags | bool) -> Indices:
        if BODY not in self.frame or not self._masked.details[name].any():
            return np.empty(0, np.intp)
        return np.flatnonzero(self._masked.details[name].to_numpy()[self._masked.which] & wanted)


class CellsState(msgspec.Struct):
    cells: pl.DataFrame
    files: list[str]  # the first two that the stream had, masked


class Cells:
    def __init__(self, projection: Projection) -> None:
        self._projection = projection
        self._names = SliceNames(projection.settings.redact)
        self._parts = [pl.DataFrame(schema=CELLS)]  # no part has the same cell twice
        self._files: list[str] = []

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def add(self, frame: pl.DataFrame, samples: Integers, which: Indices, masked: Masked, earlier: Integers) -> None:
        """Counts picked records and their `masked` messages.

        Record i belongs to samples[which[i]], which has had earlier[i] lines with its message before it.
        """
        batch = _Batch(frame, masked, earlier, self._projection.latency)
        fields = {column.name.removeprefix(FIELD): column for column in frame if column.name.startswith(FIELD)}
        if self._projection.slices_files and FILE not in fields:
            fields |= self._files_if_several(frame[SOURCE])
        clients = fields.pop(CLIENT, None)
        slices = {field: self._names.of_field(field, column) for field, column in fields.items()}
        ids = {field: names["id"].to_numpy().take(own) for field, (names, own) in slices.items()}
        messages, routes = masked.ids.take(masked.which), ids.get(PATH, np.zeros(len(frame), np.uint32))

        # Records that are in all the same slices are counted once, and then added to each of those.
        _, alike = batch.records.gathered((which << 32 | masked.which) << 10 | batch.traits, *ids.values())
        rows = alike.rows
        parts = [_Part(group_of(field), alike, names, own.take(rows)) for field, (names, own) in slices.items()]
        if clients is not None:
            noted = batch.noted(CLIENT_ONE_IN)
            parts.append(_Part(CLIENTS, noted, *as_written(CLIENT, self._projection.example(clients[noted.rows]))))
        if BODY in frame and frame[BODY].count():
            parts += self._inside_messages(batch, alike, masked)
        if len(at := ((alike.timed > 0) & (messages.take(rows) != 0)).nonzero()[0]):
            timed = alike.only(at)
            parts.append(_Part(NUMBERS, timed, *self._names.of_few(NUMBER, batch.units, batch.unit[timed.rows])))
        if len(rows := (batch.timed & (batch.unit == 0)).nonzero()[0]):
            parts.append(_bucket_part(batch.records.only(rows), batch.logs.take(rows) // _BUCKET_STEPS))
        if parts:
            self._parts.append(self._cells_of(parts, batch, samples, which, routes, messages))

    def take(self, samples: Integers) -> pl.Series:
        """Closes the samples, and gives a list of cells for each."""
        cells, at = self._added_up()
        row = places(cells[SAMPLE].to_numpy().take(at), samples)
        # Only the order within a group is the same however the records were cut. Those that stay open come first.
        order = np.argsort(row << 32 | cells["group"].to_numpy().take(at), kind="stable")
        staying, order = np.split(order, [np.count_nonzero(row < 0)])
        self._parts = [detached(cells[at.take(staying)])]
        cells.drop_in_place(SAMPLE)
        return nest(cells[at.take(order)].hstack([pl.Series(ROW, row.take(order))]), SLICES, len(samples))

    def merge(self) -> None:
        """Frees memory, by adding up the cells that different batches had in common."""
        cells, at = self._added_up()
        self._parts = [detached(cells[at])]

    def snapshot(self) -> CellsState:
        """Returns the open cells, with the secrets in their lines masked. Call `merge` first."""
        self._parts = [self._projection.masked(part, RAW_IN_CELLS) for part in self._parts]
        return CellsState(self._parts[0], list(self._files))

    def restore(self, state: CellsState) -> None:
        """Goes on from a snapshot."""
        self._parts, self._files = [state.cells], list(state.files)

    def _added_up(self) -> tuple[pl.DataFrame, Indices]:
        """Returns some cells, and the rows among them that hold each open cell once. Most windows lie in one part."""
        cells = stacked(self._parts)
        heads, which = distinct(cells[SAMPLE].to_numpy())
        lasts = np.zeros(len(heads), np.intp)
        lasts[which] = np.arange(len(which))  # the last to be written stays
        ends = np.cumsum([len(part) for part in self._parts])
        spread = np.searchsorted(ends, heads, "right") < np.searchsorted(ends, lasts, "right")
        shared = (spread | (np.bincount(which) > MOST_CELLS)).take(which)
        merged = _merged(cells[shared.nonzero()[0]])
        return cells.vstack(merged), np.append((~shared).nonzero()[0], len(cells) + np.arange(len(merged)))

    def _files_if_several(self, sources: pl.Series) -> dict[str, pl.Series]:
        """A file is a slice from the first record of a second file."""
        if len(self._files) > 1:
            return {FILE: sources}
        if self._files and (sources == self._files[0]).all():
            return {}
        names, which = self._names.of_field(FILE, sources)
        files = names["value"][which].fill_null("")
        self._files = self._files or [files[0]]
        if not len(others := (files != self._files[0]).arg_true()):
            return {}
        self._files.append(files[others[0]])
        return {FILE: sources.clear(others[0]).append(sources[others[0] :])}

    def _inside_messages(self, batch: _Batch, alike: _Lots, masked: Masked) -> list[_Part]:
        noted = batch.noted(ADDRESS_ONE_IN)
        parts = [_Part(ADDRESSES, noted, *as_written(ADDRESS, details.addresses(batch.frame[BODY][noted.rows])))]
        words = masked.details["words"][masked.which[alike.rows]]
        if len(at := np.flatnonzero(words.str.len_bytes().to_numpy())):
            owner, pairs = details.word_pairs(words[at])
            parts.append(_Part(WORDS, alike.only(at[owner]), *self._names.of_pairs(pairs)))
        if len(at := np.flatnonzero(classes := batch.inner_class[alike.rows])):
            names = self._names.of_few("status", [f"{digit}xx" for digit in range(6)], classes[at])
            parts.append(_Part(STATUSES, alike.only(at), *names))
        return parts

    def _cells_of(
        self,
        parts: list[_Part],
        batch: _Batch,
        samples: Integers,
        which: Indices,
        routes: np.ndarray,
        messages: np.ndarray,
    ) -> pl.DataFrame:
        # The route of a line matters to another slice only for its latency or its troubles.
        needed = routes * (batch.timed | (batch.troubles > 0))
        context, found, names = combined(which << 8 | batch.troubles, messages, needed), [], 0
        for group, lots, known, own in parts:
            ids = known["id"].to_numpy().take(own)
            if not ids.all():
                ids, own, lots = ids.take(at := ids.nonzero()[0]), own.take(at), lots.only(at)
            firsts, lots = lots.gathered(context.take(lots.rows) + ids)
            found.append((np.full(len(firsts), group, np.uint32), ids.take(firsts), names + own.take(firsts), *lots))
            names += len(known)
        groups, ids, name, *columns = map(np.concatenate, zip(*found, strict=True))
        lots = _Lots(*columns)
        rows, slowest = lots.rows, lots.rank >> 32
        window, message, troubles = which.take(rows), messages.take(rows), batch.troubles.take(rows)
        route = np.where(groups == PATHS, ids, needed.take(rows))
        shown = _keeping_lines(lots, window, groups, ids, message, troubles)
        shown = shown[(slowest[shown] > _NO_LOG) | (troubles[shown] > 0)]
        # A line that is kept for several cells is copied once.
        heads, line = distinct(rows[shown])
        lines = copied(self._projection.example(batch.frame[TEXT][rows[shown[heads]]]))[line]
        columns = [samples.take(window), groups, ids, route, message, troubles, *lots[1:], slowest]
        numbers = [pl.Series(*column) for column in zip(CELLS, columns, strict=False)]
        texts = (column[name] for column in stacked([part.names for part in parts]).get_columns()[1:])
        return frame_of([*numbers, *texts, *placed([lines], shown, len(rows))])


def _bucket_part(lots: _Lots, buckets: Integers) -> _Part:
    least = buckets.min()
    ids = pl.Series("id", (np.arange(least, buckets.max() + 1) - _NO_LOG).astype(np.uint32))
    names = frame_of([ids, filled("field", BUCKET, pl.String, len(ids)), filled("value", None, pl.String, len(ids))])
    return _Part(BUCKETS, lots, names, buckets - least)


def _keeping_lines(
    lots: _Lots, samples: np.ndarray, groups: np.ndarray, ids: np.ndarray, messages: np.ndarray, troubles: np.ndarray
) -> Indices:
    """Finds the cells that keep a line: those with troubles, and the slowest of each slice and message's numbers."""
    kept = (troubles > 0) & (groups != BUCKETS)
    at = ((troubles == 0) & (groups != BUCKETS)).nonzero()[0]
    group, rank = groups.take(at), lots.rank.take(at)
    heads, which = distinct(samples.take(at), group, ids.take(at), messages.take(at) * (group == NUMBERS))
    kept[at] = rank == _highest(rank, which, len(heads)).take(which)
    return np.flatnonzero(kept)


def _merged(cells: pl.DataFrame) -> pl.DataFrame:
    """Adds up equal cells. Of those that are as slow, the earliest that has a line gives it."""
    rank = _ranked(2 * cells["slowest"].to_numpy() + cells[TEXT].is_not_null().to_numpy())
    keys = [cells[name].to_numpy() for name in _KEYS]
    _, lots = _Lots(rank, *(cells[name].to_numpy() for name in _SUMS)).gathered(*keys)
    sample, group, ids, _, message, troubles = (key.take(lots.rows) for key in keys)
    shown, merged = _keeping_lines(lots, sample, group, ids, message, troubles), cells[lots.rows]
    changed = *map(pl.Series, _SUMS, lots[1:]), *placed([merged[TEXT][shown]], shown, len(merged))
    for column in changed:
        merged.replace_column(merged.get_column_index(column.name), column)
    return _capped(merged)


def _capped(cells: pl.DataFrame) -> pl.DataFrame:
    """Where a group has too many cells, the first to be seen stay. That does not depend on when it is done."""
    if len(cells) <= MOST_CELLS:
        return cells
    _, group = distinct(cells[SAMPLE].to_numpy(), cells["group"].to_numpy(), cells["troubles"].to_numpy() > 0)
    return cells[np.flatnonzero(ranks(group) < MOST_CELLS)]
