"""What a report keeps of a replay. Each part has a fixed size, however long the input is."""

from collections import Counter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.core.incident import Incident
from monitor.core.outcome import Outcome
from monitor.core.records import LABEL, Samples
from monitor.features.samples import EVIDENCE

POINTS = 1_200
INCIDENTS = 100
ROWS = 5_000
FLAGGED_ROWS = 300
_SAMPLE_BYTES = 32 << 20
_LEVEL = (pl.col("score").log1p() * 500).floor()  # neighbouring levels are 0.2% apart


class Digest:
    def __init__(self) -> None:
        self.records = self.samples = self.scored = self.anomalies = self.incident_count = 0
        self.rejected: Counter[str] = Counter()
        self.peaks = Peaks()
        self.hits = Hits()
        self.normal = Reservoir(ROWS)
        self.flagged = Reservoir(FLAGGED_ROWS)
        self.incidents: list[Incident] = []  # those that scored highest, highest first
        self.opened_at: dict[str, int] = {}  # for those of them that have no time, the sample's number

    def add(self, outcome: Outcome) -> None:
        self.records += outcome.records
        self.rejected.update(dict(outcome.rejected["reason"].value_counts().iter_rows()))
        self._add_incidents(outcome)
        start = 0
        for samples, threshold in outcome.judged:
            self._add_run(samples, outcome.verdicts.slice(start, samples.height), threshold)
            start += samples.height

    def _add_run(self, samples: Samples, verdicts: pl.DataFrame, threshold: float) -> None:
        anomaly = verdicts["anomaly"].fill_null(False)
        run = verdicts.select(
            "time",
            "score",
            number=pl.int_range(self.samples + 1, self.samples + 1 + samples.height),
            threshold=pl.lit(threshold, pl.Float64),
            flagged=anomaly,
            label=samples.get_column(LABEL, default=pl.lit(None, pl.Boolean)),
        )
        self.samples += samples.height
        self.anomalies += int(anomaly.sum())
        self.scored += run["score"].count()
        self.peaks.add(run, self.samples)
        self.hits.add(run)
        self.normal.add(samples, np.flatnonzero(~anomaly.to_numpy()))
        self.flagged.add(samples, np.flatnonzero(anomaly.to_numpy()))

    def _add_incidents(self, outcome: Outcome) -> None:
        for each in outcome.incidents:
            if each.start is None and not each.outcome:
                self.opened_at[each.id] = self.samples + 1 + (outcome.verdicts["line"].index_of(each.line) or 0)
        if closed := [each for each in outcome.incidents if each.outcome]:
            self.incident_count += len(closed)
            ranked = sorted(self.incidents + closed, key=lambda each: -each.score)
            self.incidents = ranked[:INCIDENTS]
            for each in ranked[INCIDENTS:]:
                self.opened_at.pop(each.id, None)


class Peaks:
    """The samples in at most POINTS equal stretches, each as its highest one, so that no peak is thinned away."""

    def __init__(self) -> None:
        self.frame = pl.DataFrame()
        self.width = 1
        self.span = (np.inf, -np.inf)  # of the samples' times

    def add(self, run: pl.DataFrame, samples: int) -> None:
        while samples > POINTS * self.width:
            self.width *= 2
        if len(times := run["time"].drop_nulls().to_numpy()):
            self.span = (min(self.span[0], times.min()), max(self.span[1], times.max()))
        highest = pl.col("number", "time", "score", "threshold").get(pl.col("score").fill_null(-1).arg_max())
        self.frame = (
            pl.concat([self.frame, run], how="diagonal")
            .group_by(stretch=(pl.col("number") - 1) // self.width, maintain_order=True)
            .agg(highest, pl.col("flagged", "label").any())
            .drop("stretch")
        )


class Hits:
    """How many labelled samples there are at each level of score, by label and by verdict."""

    def __init__(self) -> None:
        self.frame = pl.DataFrame(schema={"label": bool, "flagged": bool, "score": float, "count": int})

    def add(self, run: pl.DataFrame) -> None:
        if run["label"].count():
            known = run.select("label", "flagged", "score", count=pl.lit(1, pl.Int64)).drop_nulls()
            levels = pl.concat([self.frame, known]).group_by("label", "flagged", level=_LEVEL)
            self.frame = levels.agg(pl.col("score").min(), pl.col("count").sum()).drop("level")

    def curves(self) -> pl.DataFrame:
        """Precision, recall and F1, were the threshold just under each score. Scores rise."""
        levels = self.frame.group_by(level=_LEVEL).agg(
            pl.col("score").min(), caught=pl.col("count").filter("label").sum(), flagged=pl.col("count").sum()
        )
        totals = levels.sort("score").with_columns(pl.col("caught", "flagged").cum_sum(reverse=True))
        return totals.select("score", **_rates(pl.col("caught"), pl.col("flagged"), pl.col("caught").max()))

    def actual(self) -> dict[str, float]:
        """The same, for the verdicts that were given."""
        counts = (pl.col("count").filter(*which).sum() for which in (("label", "flagged"), ("flagged",), ("label",)))
        return self.frame.select(**_rates(*counts)).row(0, named=True)


def _rates(caught: pl.Expr, flagged: pl.Expr, labelled: pl.Expr) -> dict[str, pl.Expr]:
    return {
        "precision": caught / flagged.clip(1),
        "recall": caught / labelled.clip(1),
        "f1": 2 * caught / (flagged + labelled).clip(1),
    }


class Reservoir:
    """A uniform random sample: each row draws a number, and the lowest numbers stay."""

    def __init__(self, size: int) -> None:
        self.rows = pl.DataFrame()
        self._size = size
        self._draws = np.empty(0)
        self._random = np.random.default_rng(0)

    def add(self, samples: Samples, offered: NDArray[np.intp]) -> None:
        draws = self._random.random(len(offered))
        wins = draws < (self._draws[-1] if len(self._draws) == self._size else 1)
        if not wins.any():
            return
        draws = np.concatenate([self._draws, draws[wins]])
        rows = pl.concat([self.rows, samples[offered[wins]].drop(EVIDENCE, strict=False)], how="diagonal")
        self._size = min(self._size, 1 + int(_SAMPLE_BYTES * len(rows) / rows.estimated_size()))
        kept = np.argsort(draws)[: self._size]
        self.rows, self._draws = rows[kept], draws[kept]
