"""What a model finds in a batch of samples, whichever kind of model it is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from monitor.config.settings import Filter
from monitor.data import KEY, LINE, REASON, SOURCE, TIME, VERDICTS, Floats, Samples, Verdicts
from monitor.features.columns import Columns
from monitor.incidents.scored import Flags, Indices
from monitor.redact import Redactor

REASONS = 3


@dataclass(frozen=True, slots=True)
class Findings:
    """For n samples, of which m are anomalies."""

    x: Floats  # (n, d)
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


def evidence(
    columns: Columns, samples: Samples, x: Floats, expected: Floats, blame: Floats, redactor: Redactor
) -> tuple[pl.Series, pl.Series]:
    """The reasons of some anomalies, strongest first, and the lines behind them."""
    top = np.argsort(-blame, axis=1, kind="stable")[:, :REASONS]
    flat = pl.DataFrame(
        {
            "feature": pl.Series(columns.names).gather(top.ravel()),
            "value": np.take_along_axis(x, top, 1).ravel(),
            "expected": np.take_along_axis(expected, top, 1).ravel(),
        },
        nan_to_null=True,
    )
    reasons = flat.to_struct().reshape(top.shape).cast(pl.List(REASON))
    # A feature that is as it should be is no reason.
    weights = np.take_along_axis(blame, top, 1)
    telling = (weights >= np.minimum(weights[:, :1] / 5, 0.25)).sum(axis=1)
    return columns.evidence(samples, reasons.list.head(pl.lit(pl.Series(telling))), redactor)


def verdicts(samples: Samples, found: Findings | None, columns: Columns | None, redactor: Redactor) -> Verdicts:
    parts = {"source": samples[SOURCE], "line": samples[LINE], "time": samples[TIME], "key": samples[KEY]}
    if found and columns:
        parts |= {name: pl.Series(getattr(found, name), nan_to_null=True) for name in ("log_p", "score", "anomaly")}
        parts["anomaly"].scatter(np.flatnonzero(np.isnan(found.log_p)), None)
        if found.cluster is not None:
            parts["cluster"] = pl.Series(found.cluster, dtype=pl.Int64)
        if len(rows := np.flatnonzero(found.anomaly)):
            reasons, examples = evidence(columns, samples[rows], found.x[rows], found.expected, found.blame, redactor)
            places = pl.Series(np.where(found.anomaly, np.cumsum(found.anomaly) - 1, np.nan), nan_to_null=True)
            places = places.cast(pl.UInt32)
            parts |= {"reasons": reasons.gather(places), "examples": examples.gather(places)}
    for name in VERDICTS.keys() - parts.keys():
        parts[name] = pl.Series(dtype=VERDICTS[name]).clear(len(samples))
    return pl.DataFrame({name: parts[name] for name in VERDICTS})
