"""What a model finds in a batch of samples, whichever kind of model it is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from monitor.config.settings import Filter
from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.blocks import highest
from monitor.core.frames import filled, frame_of, placed
from monitor.core.masking import Redactor
from monitor.core.outcome import VERDICTS, Verdicts
from monitor.core.records import KEY, LINE, SOURCE, TIME, Samples
from monitor.features.columns import Columns

REASONS = 3


@dataclass(frozen=True, slots=True)
class Findings:
    """For n samples, of which m are anomalies."""

    x: Floats  # (n, d)
    taken: Floats  # (n, d) as the detector took them
    log_p: Floats  # (n,), with NaN where there was nothing to score
    score: Floats
    anomaly: Flags
    cluster: Indices | None
    expected: Floats  # (m, d)
    blame: Floats  # (m, d) each feature's part of the distance, which is 1 at ε
    band: Callable[[Indices], tuple[Floats, Floats]]


def unwanted(filters: dict[str, Filter], names: tuple[str, ...], x: Floats, expected: Floats) -> Flags:
    """The changes that the `filter` setting says do not matter."""
    chosen = [filters.get(name, Filter()) for name in names]
    up, down = (np.array([each.direction != other for each in chosen]) for other in ("down", "up"))
    with np.errstate(all="ignore"):
        change = x - expected
    return (np.abs(change) < [each.min_change for each in chosen]) | np.where(change > 0, ~up, ~down)


def _strongest(blame: Floats) -> tuple[Indices, Indices]:
    """The features with the most blame, (m, REASONS) at most, and how many of them are reasons (m,)."""
    left, places, weights = np.fmax(blame.T, 0, order="C"), [], []
    for _ in range(min(REASONS, len(left))):
        weight, place = highest(left)
        left[place, np.arange(len(place))] = -1
        places.append(place)
        weights.append(weight)
    # Beside a strong reason, a feature that would pass by itself is noise.
    return np.column_stack(places), (np.array(weights) >= np.minimum(weights[0] / 5, 1)).sum(axis=0)


def evidence(
    columns: Columns, samples: Samples, rows: Indices, x: Floats, expected: Floats, blame: Floats, redactor: Redactor
) -> tuple[pl.Series, pl.Series]:
    """The reasons, strongest first, and the lines behind them, of the anomalies at `rows` of `samples` and x."""
    top, counts = _strongest(blame)
    flat = [
        pl.Series("feature", columns.names)[top.ravel()],
        pl.Series("value", x[rows[:, None], top].ravel(), nan_to_null=True),
        pl.Series("expected", np.take_along_axis(expected, top, axis=1).ravel(), nan_to_null=True),
    ]
    reasons = frame_of(flat).to_struct().reshape(top.shape).cast(VERDICTS["reasons"])
    return columns.evidence(samples, rows, reasons.list.head(pl.lit(pl.Series(counts))), redactor)


def verdicts(samples: Samples, found: Findings | None, columns: Columns | None, redactor: Redactor) -> Verdicts:
    parts = {"source": samples[SOURCE], "line": samples[LINE], "time": samples[TIME], "key": samples[KEY]}
    if found and columns:
        parts["log_p"] = pl.Series(found.log_p, nan_to_null=True)
        parts["score"] = pl.Series(found.score, nan_to_null=True)
        parts["anomaly"] = pl.Series(found.anomaly)
        if parts["log_p"].has_nulls():
            parts["anomaly"].scatter(np.flatnonzero(np.isnan(found.log_p)), None)
        if found.cluster is not None:
            parts["cluster"] = pl.Series(found.cluster)
        if len(rows := np.flatnonzero(found.anomaly)):
            told = evidence(columns, samples, rows, found.x, found.expected, found.blame, redactor)
            parts["reasons"], parts["examples"] = placed(told, rows, len(samples))
    height = len(samples)
    return frame_of(
        [
            parts[name].alias(name) if name in parts else filled(name, None, kind, height)
            for name, kind in VERDICTS.items()
        ]
    )
