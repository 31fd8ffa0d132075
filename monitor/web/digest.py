"""Keeps what a report needs of a replay. Each part has a fixed size, however long the input is."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.core.arrays import Floats, Indices
from monitor.core.incident import Incident
from monitor.core.outcome import Outcome
from monitor.core.records import Samples
from monitor.core.series import ScoredPoints
from monitor.detectors.threshold import Confusion
from monitor.engine.evaluation import compared
from monitor.features.samples import EVIDENCE

POINTS = 1_200
INCIDENTS = 100
ROWS = 5_000
FLAGGED_ROWS = 300
SERIES = 256  # the first ones to be scored
GAPS = 50
_MISSED = 10  # so many samples in a row that did not come make a gap, if they would have taken at least
_LEAST_GAP = 90.0  # seconds
_SAMPLE_BYTES = 32 << 20
_LEVEL = (pl.col("score").log1p() * 500).floor()  # neighbouring levels are 0.2% apart
_RANGES = pl.col("score", "low").min(), pl.col("high").max()  # `low` and `high` are log densities


class Digest:
    """The counts, peaks, incidents and random samples of a replay."""

    def __init__(self, *, warms_up: bool = False) -> None:
        """Begins an empty digest. With `warms_up`, the labels of samples that were not scored do not count."""
        self._warms_up = warms_up
        self.series: dict[str, int] = {}  # where the samples are series, the column of each in `normal` and `flagged`
        self.records = self.samples = self.scored = self.anomalies = self.incident_count = 0
        self.rejected: Counter[str] = Counter()
        self.peaks = Peaks()
        self.gaps = Gaps()
        self.hits = Hits()
        self.normal = Reservoir(ROWS)
        self.flagged = Reservoir(FLAGGED_ROWS)
        self.incidents: list[Incident] = []  # those that scored highest, highest first
        self.opened_at: dict[str, int] = {}  # for those of them that have no time, the sample's number

    def add(self, outcome: Outcome) -> None:
        """Takes in one step of the replay."""
        self.records += outcome.records
        self.rejected.update(dict(outcome.rejected["reason"].value_counts().iter_rows()))
        self._add_incidents(outcome)
        for scored in outcome.series:
            self._add_series(scored)
        start = 0
        for samples, threshold in outcome.judged:
            self._add_run(samples, outcome.verdicts.slice(start, samples.height), threshold)
            start += samples.height

    def _add_run(self, samples: Samples, verdicts: pl.DataFrame, threshold: float) -> None:
        results = compared(samples, verdicts)
        anomaly = results["flagged"]
        run = verdicts.select(
            "time",
            "score",
            number=pl.int_range(self.samples + 1, self.samples + 1 + samples.height),
            threshold=pl.lit(threshold, pl.Float64),
            flagged=anomaly,
            label=results["label"],
        )
        self.samples += samples.height
        self.anomalies += int(anomaly.sum())
        self.scored += run["score"].count()
        self.peaks.add(run, self.samples)
        self.gaps.add(run["time"].drop_nulls().to_numpy())
        self.hits.add(results.filter(verdicts["anomaly"].is_not_null()) if self._warms_up else results)
        if not self.series:
            self.normal.add(samples, np.flatnonzero(~anomaly.to_numpy()))
            self.flagged.add(samples, np.flatnonzero(anomaly.to_numpy()))

    def _add_series(self, scored: ScoredPoints) -> None:
        """Samples the values as they were judged, so that a counter shows as its rise in a second."""
        points, names = scored.points, [feature.name for feature in scored.points.features]
        if not self.series:  # drop the raw samples of the warm-up
            self.normal, self.flagged = Reservoir(ROWS), Reservoir(FLAGGED_ROWS)
        for feature in sorted(points.features, key=lambda feature: not feature.whole):
            if len(self.series) < SERIES:
                self.series.setdefault(feature.name, len(self.series))
        column = np.array([self.series.get(name, -1) for name in names], np.intp)[points.feature]
        values, kept = np.full((len(scored.times), len(self.series)), np.nan), column >= 0
        values[points.sample[kept], column[kept]] = scored.value[kept]
        off = np.bincount(points.sample[np.abs(scored.strength) >= 1], minlength=len(values)) > 0
        frame = pl.DataFrame({str(place): each for place, each in enumerate(values.T)})
        self.normal.add(frame, np.flatnonzero(~off))
        self.flagged.add(frame, np.flatnonzero(off))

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
        """Takes in a run of verdicts, which brings the number of samples to `samples`."""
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


class Gaps:
    """The longest times without a sample. A replay opens no incident for them, though `run` would have."""

    def __init__(self) -> None:
        self._longest = np.empty((0, 2))  # the start and the end of each
        self._latest = -np.inf
        self._steps, self._seconds = 0, 0.0

    def add(self, times: Floats) -> None:
        """Takes in the times of further samples."""
        reached = np.maximum.accumulate(np.append(self._latest, times))
        steps = np.column_stack([reached[:-1], reached[1:]])
        steps = steps[np.isfinite(steps[:, 0]) & (steps[:, 1] > steps[:, 0])]
        self._latest, self._steps = reached[-1], self._steps + len(steps)
        self._seconds += float(np.diff(steps).sum())
        known = np.concatenate([self._longest, steps[steps[:, 1] - steps[:, 0] > _LEAST_GAP]])
        self._longest = known[np.argsort(known[:, 0] - known[:, 1], kind="stable")[:GAPS]]

    def found(self) -> list[tuple[float, float]]:
        """Returns the start and the end of each gap that is far longer than the other steps, the longest first."""
        seconds = self._longest[:, 1] - self._longest[:, 0]
        others = (self._seconds - seconds.cumsum()) / (self._steps - 1 - np.arange(len(seconds))).clip(min=1)
        long = np.flatnonzero((seconds > _MISSED * others) & (others > 0))
        return [(start, end) for start, end in self._longest[: long.max(initial=-1) + 1].tolist()]


class Cut(NamedTuple):
    """A threshold, and the F1 that it would have given."""

    f1: float
    score: float
    log_epsilon: float | None  # None if no cut by density gives that F1


class Hits:
    """How many samples there are at each level of score, by label and by verdict."""

    def __init__(self) -> None:
        self.frame = pl.DataFrame()

    @property
    def labelled(self) -> bool:
        """Whether any sample is labelled as an anomaly."""
        return not self.frame.is_empty() and self.frame["label"].any()

    def add(self, results: pl.DataFrame) -> None:
        """Takes in what `compared` returns."""
        rows = results.select("label", "flagged", "score", low="log_p", high="log_p", count=pl.lit(1, pl.Int64))
        levels = pl.concat([self.frame, rows], how="diagonal").group_by("label", "flagged", level=_LEVEL)
        self.frame = levels.agg(*_RANGES, pl.col("count").sum()).drop("level")

    def actual(self) -> Confusion:
        """Counts the verdicts that were given."""
        return Confusion.of(*(self.frame[name].to_numpy() for name in ("flagged", "label", "count")))

    def curves(self) -> pl.DataFrame:
        """Returns precision, recall and F1, were the threshold just under each level. The scores rise."""
        count, caught, flagged = pl.col("count"), pl.col("caught"), pl.col("flagged")
        levels = self.frame.group_by(level=_LEVEL).agg(
            *_RANGES, caught=count.filter("label").sum(), flagged=count.sum()
        )
        totals = levels.sort("score").with_columns(pl.col("caught", "flagged").cum_sum(reverse=True))
        return totals.select(
            "score",
            "low",
            "high",
            precision=caught / flagged,
            recall=caught / caught.max(),
            f1=2 * caught / (flagged + caught.max()),
        )

    def best(self) -> Cut:
        """Returns the threshold with the best F1, from the middle of the range in which every threshold gives it."""
        curves = self.curves()
        at = curves["f1"].arg_max() or 0
        flagged, passed = curves["high"][at:].drop_nulls().to_numpy(), curves["low"][:at].drop_nulls().to_numpy()
        apart = len(flagged) and len(passed) and flagged.max() < passed.min()
        log_epsilon = _middle(float(flagged.max()), float(passed.min()), float(passed.max())) if apart else None
        return Cut(curves["f1"][at], curves["score"][at], log_epsilon)


def _middle(low: float, high: float, usual: float) -> float:
    """Returns a short number between two log densities.

    It is their middle on a logarithmic scale from the `usual` one. Where the anomalies are all extreme, the plain
    middle would be blind to milder ones.
    """
    middle = usual + 1 - math.sqrt(usual + 1 - low) * math.sqrt(usual + 1 - high)
    room = min(middle - low, high - middle) / 4
    rounded = (float(f"{middle:.{digits}g}") for digits in range(2, 17))
    return next((each for each in rounded if abs(each - middle) < room), high)


class Reservoir:
    """A uniform random sample: each row draws a number, and the lowest numbers stay."""

    def __init__(self, size: int) -> None:
        self.rows = pl.DataFrame()
        self._size = size
        self._draws = np.empty(0)
        self._random = np.random.default_rng(0)

    def add(self, samples: Samples, offered: Indices) -> None:
        """Lets these rows of `samples` draw for a place."""
        draws = self._random.random(len(offered))
        wins = draws < (self._draws[-1] if len(self._draws) == self._size else 1)
        if not wins.any():
            return
        draws = np.concatenate([self._draws, draws[wins]])
        rows = pl.concat([self.rows, samples[offered[wins]].drop(EVIDENCE, strict=False)], how="diagonal")
        self._size = min(self._size, 1 + int(_SAMPLE_BYTES * len(rows) / rows.estimated_size()))
        kept = np.argsort(draws)[: self._size]
        self.rows, self._draws = rows[kept], draws[kept]
