"""What a stream hands to the outputs after each step."""

from dataclasses import dataclass, field
from typing import TypeAlias

import polars as pl

from monitor.core.incident import Incident
from monitor.core.records import NONE_REJECTED, Rejected, Samples
from monitor.core.series import ScoredPoints

Verdicts: TypeAlias = pl.DataFrame
REASON = pl.Struct({"feature": pl.String, "value": pl.Float64, "expected": pl.Float64})
VERDICTS = pl.Schema(
    {
        "source": pl.String(),
        "line": pl.Int64(),
        "time": pl.Float64(),
        "key": pl.String(),
        "log_p": pl.Float64(),
        "score": pl.Float64(),
        "anomaly": pl.Boolean(),  # null while warming up, like log_p and score
        "reasons": pl.List(REASON),  # for anomalies only
        "cluster": pl.Int64(),
        "examples": pl.List(pl.String),  # for anomalies only
    }
)
NO_VERDICTS = pl.DataFrame(schema=VERDICTS)


@dataclass(frozen=True, slots=True)
class Outcome:
    """What one step of a stream produced."""

    records: int = 0  # read in this step, rejected ones included
    rejected: Rejected = field(default_factory=lambda: NONE_REJECTED)
    verdicts: Verdicts = field(default_factory=lambda: NO_VERDICTS)
    incidents: tuple[Incident, ...] = ()  # those that opened or closed, in order
    judged: tuple[tuple[Samples, float], ...] = ()  # the samples behind the verdicts, and the score at ε for each run
    series: tuple[ScoredPoints, ...] = ()  # each value of a series against its band, in order
