"""Reads a server's series over a span of time, and turns them into records.

The span is cut into slices that fit in memory, and each query over a slice into requests of a modest size. A request
that the server finds too large is halved. A slice is handed on only once every answer is in, so that no part of an
answer is ever taken for a target's silence. Times are counted in steps since 1970, as servers align them.
"""

import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import msgspec
import numpy as np
import polars as pl

from monitor.config import Settings, seconds
from monitor.core.arrays import Floats, Indices
from monitor.core.errors import Failure
from monitor.core.records import KEY, LINE, NONE_REJECTED, SERIES, SOURCE, TIME, Records, Schema
from monitor.sources.prometheus.catalogue import Catalogue
from monitor.sources.prometheus.client import ANSWER_BYTES, Client, TooLarge
from monitor.sources.prometheus.queries import Query

SLICE_POINTS = 1_000_000  # held at once, at 8 bytes each
REQUEST_POINTS = 100_000
REQUEST_BYTES = 16 << 20  # several times what that many points take
RECORDS_POINTS = 50_000  # in one batch, at about 200 bytes each while it is scored
SLICE_STEPS = 2_000
# A slice or a batch costs time for every series in it. So with very many series it grows, up to five times, to
# keep this many steps.
FEWEST_SLICE_STEPS, FEWEST_BATCH_STEPS, GROWTH = 40, 10, 5
KEY_LABELS = ("instance", "service", "job")

Identity: TypeAlias = tuple[str, str]
"""A series' key, which is empty if it has none, and its name."""


class _Series(msgspec.Struct, gc=False):
    metric: msgspec.Raw
    values: msgspec.Raw = msgspec.Raw(b"[]")


class _Matrix(msgspec.Struct):
    result: list[_Series]


@dataclass(frozen=True, slots=True)
class _Answer:
    """The values that one request gave, from the step `first` on."""

    query: Query
    first: int
    labels: list[bytes]  # each series' labels as JSON
    values: Floats  # (steps, series), with NaN where there is none


class Server:
    """One stream's view of a Prometheus server."""

    def __init__(self, url: str, settings: Settings) -> None:
        self.client = Client(url, settings.prometheus)
        self.catalogue = Catalogue(self.client, settings.prometheus)
        self.step = seconds(settings.prometheus.step)
        self.history_steps = max(1, round(seconds(settings.prometheus.history) / self.step))
        self.lines = 0  # the records made so far
        self.key_label = settings.key
        self._settings = settings
        self._delay = seconds(settings.prometheus.delay)
        self._identities: dict[Query, dict[bytes, Identity]] = {}  # of each query's last series
        self._most_steps: dict[Query, int] = {}  # where the server has refused more

    def latest(self) -> int:
        """Returns the last step whose samples should all have reached the server."""
        return math.floor((self.client.now() - self._delay) / self.step)

    def seconds_until(self, step: int) -> float:
        """Returns how long it is until that step can be read."""
        return step * self.step + self._delay - self.client.now()

    def discover(self, steps: int) -> None:
        """Looks for metrics in so many of the latest steps."""
        last = self.latest()
        self.catalogue.update((last - steps) * self.step, last * self.step)

    def read(self, first: int, last: int) -> Iterator[tuple[int, Records]]:
        """Yields the records of these steps in time order, each batch with the last step that it covers."""
        while first <= last:
            answers, steps = self._slice(first, last - first + 1)
            yield from self._batches(answers, first, steps)
            first += steps
            del answers
            # The server may only have been busy.
            self._most_steps = {query: most + most // 4 + 1 for query, most in self._most_steps.items() if most < steps}

    def nothing(self) -> Records:
        """Returns a batch without records."""
        series = pl.List(pl.Struct({"name": pl.Categorical, "value": pl.Float64}))
        columns = {SOURCE: pl.String, LINE: pl.Int64, TIME: pl.Float64, KEY: pl.String, SERIES: series}
        return Records(pl.DataFrame(schema=columns), NONE_REJECTED)  # type: ignore[arg-type]

    def _slice(self, first: int, most: int) -> tuple[list[_Answer], int]:
        """Returns every query's answers for as many steps as fit in memory, and how many steps that is."""
        sizes = self.catalogue.sizes
        while True:
            expected = sum(sizes.values())
            steps = min(most, SLICE_STEPS, _steps(expected, SLICE_POINTS, FEWEST_SLICE_STEPS))
            answers, held = [], 0
            for answer in (answer for query in sizes for answer in self._answers(query, first, first + steps)):
                answers.append(answer)
                # There are many more series than there were, and `sizes` now says so.
                if (held := held + answer.values.size) > 2 * max(SLICE_POINTS, steps * expected) and steps > 1:
                    break
            else:
                return answers, steps
            most = steps // 2

    def _answers(self, query: Query, first: int, stop: int) -> Iterator[_Answer]:
        sizes = self.catalogue.sizes
        while first < stop:
            fitting = max(1, REQUEST_POINTS // max(1, sizes[query]))
            steps = min(stop - first, fitting, self._most_steps.get(query, SLICE_STEPS))
            try:
                answer = self._request(query, first, steps)
            except TooLarge:
                if steps == 1:
                    self._most_steps.pop(query, None)  # the size was not the cause
                    raise
                self._most_steps[query] = steps // 2
                continue
            if answer.labels:
                sizes[query] = len(answer.labels)
                yield answer
            first += steps

    def _request(self, query: Query, first: int, steps: int) -> _Answer:
        start, end = (f"{step * self.step:.3f}" for step in (first, first + steps - 1))
        # Without nocache, VictoriaMetrics may answer from a time when late samples had not yet come.
        fields = {"query": query.promql, "start": start, "end": end, "step": f"{self.step:.3f}", "nocache": 1}
        matrix = self.client.ask("query_range", fields, _Matrix, REQUEST_BYTES if steps > 1 else ANSWER_BYTES)
        result = [series for series in matrix.result if len(series.values) > 2]
        values = np.full((steps, len(result)), np.nan)
        if result:
            try:
                column, times, numbers = _points([series.values for series in result])
            except pl.exceptions.PolarsError:
                raise Failure(f"{self.client.url} gave values that are no numbers. Check the address.") from None
            row = np.rint(times / self.step) - first
            usable = np.isfinite(numbers) & (row >= 0) & (row < steps)
            values[row[usable].astype(np.intp), column[usable]] = numbers[usable]
        return _Answer(query, first, [bytes(series.metric) for series in result], values)

    def _batches(self, answers: list[_Answer], first: int, steps: int) -> Iterator[tuple[int, Records]]:
        if not answers:
            yield first + steps - 1, self.nothing()
            return
        series, columns = self._series(answers)
        self.catalogue.check_size(len(series))
        watched = series.with_row_index().sort("key", "name")
        for pattern in self._settings.ignore:
            watched = watched.filter(~pl.col("name").str.contains(pattern), ~pl.col("key").str.contains(pattern))
        order, names = watched["index"].to_numpy(), watched["name"].cast(pl.Categorical)
        keys = watched["key"].rle().struct.unnest()
        batch_steps = _steps(len(series), RECORDS_POINTS, FEWEST_BATCH_STEPS)
        for start in range(first, first + steps, batch_steps):
            stop = min(start + batch_steps, first + steps)
            values = np.full((stop - start, len(series)), np.nan)
            for answer, its_columns in zip(answers, columns, strict=True):
                low, high = max(start, answer.first), min(stop, answer.first + len(answer.values))
                if low < high:
                    its_values = answer.values[low - answer.first : high - answer.first]
                    values[low - start : high - start, its_columns] = its_values
            yield stop - 1, self._records(values.take(order, axis=1), start, names, keys)

    def _records(self, values: Floats, first: int, names: pl.Series, keys: pl.DataFrame) -> Records:
        """Makes a record for each step and key that has a value. The columns of `values` are sorted by key."""
        present = ~np.isnan(values)
        if not present.any():
            return self.nothing()
        key_of = np.repeat(np.arange(len(keys), dtype=np.uint32), keys["len"].to_numpy())
        rows = np.arange(len(values), dtype=np.uint32)[:, None] * np.uint32(len(keys)) + key_of
        columns = np.broadcast_to(np.arange(len(names), dtype=np.uint32), values.shape)
        points = pl.DataFrame({"name": names.gather(columns[present]), "value": values[present]}).to_struct(SERIES)
        grouped = pl.DataFrame([pl.Series("row", rows[present]).set_sorted(), points]).group_by(
            "row", maintain_order=True
        )
        lists = grouped.agg(SERIES)
        step, key = np.divmod(lists["row"].to_numpy().astype(np.int64), len(keys))
        frame = pl.DataFrame(
            {
                SOURCE: pl.repeat(self.client.url, len(lists), eager=True),
                LINE: np.arange(1, len(lists) + 1) + self.lines,
                TIME: (first + step) * self.step,
                KEY: keys["value"].replace("", None).gather(key),
                SERIES: lists[SERIES],
            }
        )
        self.lines += len(frame)
        schema = Schema(format="prometheus", is_log=False, time="time", numeric=(), key=self.key_label)
        return Records(frame, NONE_REJECTED, schema=schema)

    def _series(self, answers: list[_Answer]) -> tuple[pl.DataFrame, list[Indices]]:
        """Returns the key and the name of each distinct series, and for each answer the places of its series."""
        self._choose_key(answers)
        places: dict[Identity, int] = {}
        identities: dict[Query, dict[bytes, Identity]] = {}
        columns = []
        for answer in answers:
            old, new = self._identities.get(answer.query, {}), identities.setdefault(answer.query, {})
            for labels in answer.labels:
                if labels not in new:
                    new[labels] = old.get(labels) or _identity(answer.query, labels, self.key_label)
            columns.append(np.array([places.setdefault(new[labels], len(places)) for labels in answer.labels]))
        self._identities = identities
        return pl.DataFrame({"key": [key for key, _ in places], "name": [name for _, name in places]}), columns

    def _choose_key(self, answers: list[_Answer]) -> None:
        """Takes the first of KEY_LABELS that any series has had, unless the setting `key` names a label."""
        for label in () if self._settings.key else KEY_LABELS:
            if label == self.key_label:
                return
            pattern = re.compile(rb'"%b"\s*:' % label.encode())
            if any(pattern.search(labels) for answer in answers for labels in answer.labels):
                self.key_label, self._identities = label, {}
                return


def _steps(series: int, points: int, fewest: int) -> int:
    """Returns how many steps of so many series to take at once."""
    series = max(1, series)
    return max(1, points // series, min(fewest, GROWTH * points // series))


def _points(values: list[msgspec.Raw]) -> tuple[Indices, Floats, Floats]:
    """Parses lists such as `[[60,"1.5"],[120,"2"]]` into each point's list, time and value.

    With the opening brackets gone they are CSV whose lines end in `]`, and an empty line ends each list.
    """
    text = b",".join([b"", *values]).translate(None, b'[" \t\r\n')
    schema = {"comma": pl.String, "time": pl.Float64, "value": pl.Float64}
    table = pl.read_csv(text, has_header=False, eol_char="]", quote_char=None, schema=schema, columns=[1, 2])
    times = table["time"].to_numpy()
    return np.isnan(times).cumsum(), times, table["value"].to_numpy()


def _identity(query: Query, labels_json: bytes, key_label: str | None) -> Identity:
    labels = msgspec.json.decode(labels_json.decode(errors="replace"), type=dict[str, str]) | dict(query.labels)
    own_name = labels.pop("__name__", None)
    name = own_name if own_name and query.metric is None else query.name
    key = labels.pop(key_label, "") if key_label else ""
    for bound in labels.keys() & {"le", "quantile"}:
        labels[bound] = re.sub(r"^(\d+)\.0$", r"\1", labels[bound])  # Prometheus 3 writes 1 as 1.0
    pairs = ",".join(f'{_plain(label)}="{_escaped(value)}"' for label, value in sorted(labels.items()))
    return sys.intern(key), sys.intern(f"{_plain(name)}{{{pairs}}}" if pairs else _plain(name))


def _plain(name: str) -> str:
    """Prometheus 3 allows any text in a name, and writes it so for those that do not."""
    return re.sub(r"[^a-zA-Z0-9_:]", "_", name)


def _escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
