"""Joins the features to a detector: makes its input from samples, and puts what it finds into words."""

import numpy as np
import polars as pl

from monitor.config import Settings
from monitor.core.arrays import Flags, Floats
from monitor.core.frames import filled, frame_of, placed
from monitor.core.incident import Evidence, Reason
from monitor.core.masking import Redactor
from monitor.core.outcome import VERDICTS, Verdicts
from monitor.core.records import KEY, LINE, SOURCE, TEXT, TIME, Samples, Schema
from monitor.core.scores import Explanation, Matrix, Observations, Scores
from monitor.core.series import Feature
from monitor.detectors.detector import AnyDetector, first_detector
from monitor.features.columns import Columns
from monitor.features.samples import LINES, TEMPLATES
from monitor.features.series import SeriesMaker, SeriesMakerState

_REASONS = 3


def is_timed(samples: Samples) -> bool:
    """Returns whether each sample says something of the next. One line of a log does not."""
    messages = TEMPLATES in samples and LINES not in samples
    return not messages and samples[TIME].null_count() < len(samples)


def online_detector(settings: Settings, samples: Samples) -> AnyDetector | None:
    """Returns the detector that learns from samples like these as they come, or None if one has to be fitted."""
    return first_detector(settings, timed=is_timed(samples))


class Observer:
    """With `columns`, the features are those that a fit has fixed. Without, they are series that come and go."""

    def __init__(self, settings: Settings, columns: Columns | None, series: SeriesMakerState | None = None) -> None:
        self._settings, self._columns = settings, columns
        self._redactor = Redactor(settings.redact)
        self.maker = None if columns else SeriesMaker(settings, series)
        self._features = tuple(map(Feature, columns.names, columns.labels, columns.kinds)) if columns else ()

    def snapshot(self) -> SeriesMakerState | None:
        """Returns what has been learnt of which series there are."""
        return self.maker.snapshot() if self.maker else None

    def observe(self, samples: Samples, schema: Schema, times: Floats, held: Flags) -> Observations:
        """Returns the values of samples, which must come in their order."""
        text = samples.get_column(TEXT, default=None) if self._settings.model.svm.kernel == "string" else None
        if self._columns:
            return Observations(Matrix(self._features, self._columns.matrix(samples)), times, samples[KEY], held, text)
        assert self.maker
        return Observations(self.maker.points(samples, schema), times, samples[KEY], held)

    def evidence(self, samples: Samples, schema: Schema, scores: Scores, found: Explanation) -> list[Evidence]:
        """Explains a few of the samples that were last observed, as an incident tells them."""
        if self.maker and scores.series and found.point is not None and schema.is_log:
            ranked = [points[:count] for points, count in zip(found.point.tolist(), found.reasons(), strict=True)]
            return self.maker.evidence(samples, scores.series, found.rows, ranked)
        reasons, examples = self._worded(samples, found)
        counted = {feature.name for feature in found.features if feature.kind == "count"}
        return [
            Evidence([_reason(**each, counted=each["feature"] in counted) for each in its], lines or [])
            for its, lines in zip(reasons.to_list(), examples.to_list(), strict=True)
        ]

    def wording(self, samples: Samples, schema: Schema, scores: Scores, found: Explanation) -> list[pl.Series]:
        """Returns the same for any number of samples, as the columns `reasons` and `examples` of verdicts."""
        if not (self.maker and schema.is_log):
            return list(self._worded(samples, found))
        told = self.evidence(samples, schema, scores, found)
        reasons = [[{"feature": r.feature, "value": r.value, "expected": r.expected} for r in e.reasons] for e in told]
        return [
            pl.Series(reasons, dtype=VERDICTS["reasons"]),
            pl.Series([e.examples for e in told], dtype=VERDICTS["examples"]),
        ]

    def _worded(self, samples: Samples, found: Explanation) -> tuple[pl.Series, pl.Series]:
        top = found.feature[:, :_REASONS]
        names = pl.Series("feature", [feature.name for feature in found.features])
        if self.maker and any(feature.name != feature.label for feature in found.features):
            names = self._redactor.column(names)  # they hold the values of Prometheus labels
        flat = [
            names[top.ravel()],
            pl.Series("value", found.value[:, :_REASONS].ravel(), nan_to_null=True),
            pl.Series("expected", found.expected[:, :_REASONS].ravel(), nan_to_null=True),
        ]
        reasons = frame_of(flat).to_struct().reshape(top.shape).cast(VERDICTS["reasons"])
        reasons = reasons.list.head(pl.lit(pl.Series(found.reasons())))
        if self._columns:
            return self._columns.evidence(samples, found.rows, reasons, self._redactor)
        return reasons, filled("examples", None, VERDICTS["examples"], len(reasons))


def verdicts_of(samples: Samples, scores: Scores | None = None, wording: list[pl.Series] | None = None) -> Verdicts:
    """Returns a verdict for each sample. The `wording` is that of the anomalies."""
    parts = {"source": samples[SOURCE], "line": samples[LINE], "time": samples[TIME], "key": samples[KEY]}
    height = len(samples)
    if scores:
        parts["log_p"] = pl.Series(scores.log_p, nan_to_null=True)
        parts["score"] = pl.Series(scores.score, nan_to_null=True)
        parts["anomaly"] = pl.Series(scores.anomaly)
        if parts["log_p"].has_nulls():
            parts["anomaly"].scatter(np.flatnonzero(np.isnan(scores.log_p)), None)
        if scores.cluster is not None:
            parts["cluster"] = pl.Series(scores.cluster)
        if wording:
            parts["reasons"], parts["examples"] = placed(wording, np.flatnonzero(scores.anomaly), height)
    columns = (
        parts[name].alias(name) if name in parts else filled(name, None, kind, height)
        for name, kind in VERDICTS.items()
    )
    return frame_of(list(columns))


def _reason(feature: str, value: float | None, expected: float | None, *, counted: bool) -> Reason:
    """JSON has no infinity."""
    value, expected = (each if each is not None and np.isfinite(each) else None for each in (value, expected))
    return Reason(feature, value, expected, counted)
