"""Turns samples into series, and says what an anomalous window of a log has in it.

A table's columns and ready-made records are series as they stand. A log's windows give totals, a few series for each
slice (a common value of a field, such as one route), and one for each template. All that is learnt here takes effect at
a fixed window, so the points do not depend on how the samples were cut into batches.
"""

import msgspec
import numpy as np

from monitor.config.settings import Settings
from monitor.core.arrays import Indices
from monitor.core.incident import Evidence
from monitor.core.masking import Redactor
from monitor.core.records import SERIES, TIME, Samples, Schema
from monitor.core.series import Feature, Points, ScoredPoints
from monitor.features.samples import LINES
from monitor.features.series.batch import LogBatch
from monitor.features.series.blocks import Progress, blocks
from monitor.features.series.evidence import explain
from monitor.features.series.gauges import measurements, points_of_lists, points_of_table
from monitor.features.series.messages import Messages, MessagesState
from monitor.features.series.points import PointList, Subject
from monitor.features.series.slices import Slices, SlicesState
from monitor.features.series.totals import Totals, TotalsState, add_quantiles
from monitor.features.slices.values import latency_field


class SeriesMakerState(msgspec.Struct, kw_only=True):
    """All that a stream has learnt about which series it has. Its text is masked."""

    progress: Progress = msgspec.field(default_factory=Progress)
    totals: TotalsState = msgspec.field(default_factory=TotalsState)
    messages: MessagesState = msgspec.field(default_factory=MessagesState)
    slices: SlicesState = msgspec.field(default_factory=SlicesState)


class SeriesMaker:
    def __init__(self, settings: Settings, state: SeriesMakerState | None = None) -> None:
        state = state or SeriesMakerState()
        self._settings, self._redactor = settings, Redactor(settings.redact)
        self._progress = msgspec.structs.replace(state.progress)
        self._totals = Totals(state.totals)
        self._messages = Messages(state.messages, keyed=bool(settings.key))
        self._slices = Slices(state.slices)
        self._last: tuple[LogBatch, dict[str, Subject]] | None = None

    def points(self, samples: Samples, schema: Schema) -> Points:
        """Returns the points of the samples, which come in the order of time, and learns from them."""
        if SERIES in samples:
            return points_of_lists(samples[SERIES])
        fields, derive = list(schema.numeric), self._settings.derive
        if LINES not in samples:
            return points_of_table(measurements(samples, fields, derive), len(samples))
        points = PointList()
        self._totals.add_lines(samples, points)
        if schema.is_log:
            self._add_log(LogBatch(samples), schema, points)
        for name, values in measurements(samples, [] if schema.is_log else fields, derive).items():
            points.add_column(Feature(name, name), Subject(), values)
        return points.points()

    def evidence(
        self, samples: Samples, scored: ScoredPoints, rows: Indices, ranked: list[list[int]]
    ) -> list[Evidence]:
        """Explains the anomalous windows at `rows` of the log samples that `points` was last given.

        `ranked[i]` lists the points at fault in window `rows[i]`, strongest first.
        """
        assert self._last and len(self._last[0].samples) == len(samples)
        return explain(*self._last, scored, zip(rows.tolist(), ranked, strict=True), self._redactor)

    def snapshot(self) -> SeriesMakerState:
        """Returns what has been learnt, as a copy that later samples do not change."""
        return SeriesMakerState(
            progress=msgspec.structs.replace(self._progress),
            totals=self._totals.snapshot(),
            messages=self._messages.snapshot(),
            slices=self._slices.snapshot(),
        )

    def _add_log(self, batch: LogBatch, schema: Schema, points: PointList) -> None:
        self._last = batch, points.subjects
        latency = latency_field(schema) if batch.is_sliced else None
        watched = self._totals.watched(batch)
        for block in blocks(batch.samples[TIME].to_numpy().astype(np.float64), self._progress):
            self._messages.add(batch, block, points)
            if batch.is_sliced:
                self._slices.add(batch, block, latency, points)
        self._totals.add_classes(batch, watched, points)
        add_quantiles(batch, list(schema.numeric), latency, points)
