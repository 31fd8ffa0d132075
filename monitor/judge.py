"""Samples in, verdicts and incidents out."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from monitor.bundle import Model
from monitor.config import Settings
from monitor.data import KEY, LINE, REASON, SOURCE, TEXT, TIME, VERDICTS, Feedback, Incident, Samples, State, Verdicts
from monitor.history import History
from monitor.redact import Redactor

REASONS = 3


@dataclass(frozen=True, slots=True)
class Judged:
    verdicts: Verdicts  # one for each sample, in order
    incidents: list[Incident]  # opened or closed
    kept: Samples  # for the history, marked with INCIDENT


class Judge:
    def __init__(self, stream: str, settings: Settings) -> None:
        self.stream = stream
        self.model: Model | None = None
        self.feedback = Feedback()
        self._redactor = Redactor(settings.redact)

    @property
    def score_threshold(self) -> float:
        return self.model.detector.score_threshold if self.model and self.model.detector else 0.0

    @property
    def open_incidents(self) -> tuple[Incident, ...]:
        return ()

    def adopt(self, model: Model, history: History | None) -> None:
        """With a history, the model is a refit whose own history ended a while ago. Without, it is a user's choice."""
        self.model = model

    def recent(self) -> State | None:
        """For Job.recent."""
        return None

    def judge(self, samples: Samples, now: float | None) -> Judged:
        """`now` is the wall clock in `run`, and None in a replay."""
        count = samples.height
        columns = {"source": samples[SOURCE], "line": samples[LINE], "time": samples[TIME], "key": samples[KEY]}
        if self.model and self.model.detector:
            x = self.model.columns.matrix(samples)
            found = self.model.detector.judge(x, samples.get_column(TEXT, default=None))
            columns |= {name: pl.Series(getattr(found, name)) for name in ("log_p", "score", "anomaly")}
            if found.cluster is not None:
                columns["cluster"] = pl.Series(found.cluster, dtype=pl.Int64)
            if len(rows := np.flatnonzero(found.anomaly)):
                why = self.model.detector.explain(x[rows])
                top = np.argsort(-why.weight, axis=1, kind="stable")[:, :REASONS]
                flat = pl.DataFrame(
                    {
                        "feature": pl.Series(self.model.columns.names).gather(top.ravel()),
                        "value": np.take_along_axis(x[rows], top, 1).ravel(),
                        "expected": np.take_along_axis(why.expected, top, 1).ravel(),
                    },
                    nan_to_null=True,
                )
                reasons = flat.to_struct().reshape(top.shape).cast(pl.List(REASON))
                reasons, examples = self.model.columns.evidence(samples[rows], reasons, self._redactor)
                where = pl.Series(np.where(found.anomaly, np.cumsum(found.anomaly) - 1, np.nan), nan_to_null=True)
                where = where.cast(pl.UInt32)
                columns |= {"reasons": reasons.gather(where), "examples": examples.gather(where)}
        for name in VERDICTS.keys() - columns.keys():
            columns[name] = pl.Series(dtype=VERDICTS[name]).clear(count)
        return Judged(pl.DataFrame({name: columns[name] for name in VERDICTS}), [], samples)

    def tick(self, now: float) -> list[Incident]:
        """Live, with nothing left to read: silence, and incidents that have gone quiet."""
        return []

    def finish(self) -> list[Incident]:
        return []

    def snapshot(self) -> State:
        return {}

    def restore(self, state: State, model: Model | None) -> None:
        self.model = model
