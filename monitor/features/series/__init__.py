"""Turns samples into series, and says what an anomalous window of a log has in it.

A table's columns and ready-made records are series as they stand. A log's windows give totals, a few series for each
slice (a common value of a field, such as one route), and one for each template. All that is learnt here takes effect at
a fixed window, so the points do not depend on how the samples were cut into batches.
"""

import msgspec
import numpy as np

from monitor.config.settings import Settings
from monitor.core.arrays import Indices
from monitor.core.incident import Evidence, Reason
from monitor.core.records import SERIES, Samples, Schema
from monitor.core.series import Feature, Points, ScoredPoints
from monitor.features.samples import LINES
from monitor.features.series.gauges import measurements, points_of_lists, points_of_table
from monitor.features.series.points import PointList
from monitor.features.series.totals import Totals, TotalsState, add_quantiles


class SeriesMakerState(msgspec.Struct, kw_only=True):
    """All that a stream has learnt about which series it has. Its text is masked."""

    totals: TotalsState = msgspec.field(default_factory=TotalsState)


class SeriesMaker:
    def __init__(self, settings: Settings, state: SeriesMakerState | None = None) -> None:
        state = state or SeriesMakerState()
        self._settings = settings
        self._totals = Totals(state.totals)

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
            self._totals.add_classes(samples, points)
            add_quantiles(samples, fields, points)
        for name, values in measurements(samples, [] if schema.is_log else fields, derive).items():
            points.add_column(Feature(name, name), values)
        return points.points()

    def evidence(
        self, samples: Samples, scored: ScoredPoints, rows: Indices, ranked: list[list[int]]
    ) -> list[Evidence]:
        """Explains the anomalous windows at `rows` of the samples that `points` was last given.

        `ranked[i]` lists the points at fault in window `rows[i]`, strongest first.
        """

        def reason(point: int) -> Reason:
            feature, expected = scored.points.features[scored.points.feature[point]], float(scored.expected[point])
            counted = feature.kind not in ("gauge", "mean")
            return Reason(feature.name, float(scored.value[point]), None if np.isnan(expected) else expected, counted)

        return [Evidence([reason(point) for point in points[:3]]) for points in ranked]

    def snapshot(self) -> SeriesMakerState:
        """Returns what has been learnt, as a copy that later samples do not change."""
        totals = self._totals.state
        return SeriesMakerState(totals=TotalsState(list(totals.seen), totals.most_lines))
