"""Counts what a stream does, a batch at a time, for the metrics and the status page."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from monitor.core import limits
from monitor.core.arrays import Floats
from monitor.core.health import Health
from monitor.core.incident import Incident
from monitor.core.outcome import Outcome, Verdicts
from monitor.core.records import DROPPED_ON_PURPOSE
from monitor.outputs.labels import most_urgent
from monitor.outputs.rejections import by_reason

BUCKETS = (0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0, 20.0, 50.0, 100.0)
LINGER = 120.0
"""Seconds for which a closed incident stays in the scrape, at 0: one that fell between two scrapes still alerts."""

# rate() cannot see the jump with which a series is born, so each reason starts at 0.
_REJECTIONS = (
    *DROPPED_ON_PURPOSE,
    *("malformed", "too_long", "not_a_number", "no_values", "bad_time"),
    *("no_session", "too_many_keys", "too_many_sessions"),
)
_PEAK_SECONDS = 10
_PEAKS = 360
_LATELY = 300.0


class Meter:
    """One stream's counts. Only the loop writes them, and readers take copies, each in one atomic step."""

    def __init__(self, stream: str) -> None:
        self.stream = stream
        self.health = Health()
        self.records = self.samples = self.anomalies = self.incidents = 0
        self.rejected = dict.fromkeys(_REJECTIONS, 0)
        self.last_record = 0.0
        self.scores = _Scores()
        self._lately = (0.0, 0.0)
        self._last_minute: deque[tuple[int, float]] = deque(maxlen=61)  # the highest score of each second
        self._peaks: dict[float, float] = {}
        self._closed: deque[tuple[float, Incident]] = deque(maxlen=limits.INCIDENT_SERIES)

    def add(self, outcome: Outcome, now: float) -> None:
        """Counts one step of the stream."""
        if rejected := by_reason(outcome.rejected):
            self.rejected = self.rejected | {why: self.rejected.get(why, 0) + n for why, n in rejected.items()}
        if outcome.verdicts["score"].count():
            self._add_scores(outcome.verdicts, now)
        for incident in outcome.incidents:
            if incident.outcome is None:
                self.incidents += 1
            elif incident.pages:
                self._closed.append((now, incident))
        if outcome.records:
            on_purpose = sum(rejected.get(why, 0) for why in DROPPED_ON_PURPOSE)
            kept = math.exp(min(self.last_record - now, 0) / _LATELY)
            unusable, wanted = self._lately
            self._lately = (
                unusable * kept + len(outcome.rejected) - on_purpose,
                wanted * kept + outcome.records - on_purpose,
            )
            self.last_record = now
            self.records += outcome.records

    @property
    def rejected_share(self) -> float:
        """The share of the last few minutes' records that were rejected, leaving out those dropped on purpose."""
        unusable, wanted = self._lately
        return unusable / wanted if wanted > 0 else 0.0

    def recent(self) -> list[tuple[float, float]]:
        """Returns the start and the highest score of the latest ten-second spans, by the samples' own times."""
        return sorted(self._peaks.items())

    def highest(self, now: float) -> float:
        """Returns the highest score of the last minute, by the wall clock."""
        return max((score for second, score in self._last_minute.copy() if second > now - 61), default=0.0)

    def paging(self, now: float) -> list[Incident]:
        """Returns the open incidents and those that have just closed, or the most urgent of them."""
        closed = {incident.id: incident for moment, incident in self._closed.copy() if moment >= now - LINGER}
        still_open = [each for each in self.health.open_incidents if each.id not in closed]
        return most_urgent([*still_open, *closed.values()], limits.INCIDENT_SERIES)

    def _add_scores(self, verdicts: Verdicts, now: float) -> None:
        scores, times = verdicts["score"].to_numpy(), verdicts["time"]
        scored = ~np.isnan(scores) if verdicts["score"].has_nulls() else slice(None)
        scores = scores[scored]
        # Samples with no time count as of now.
        moments = np.nan_to_num(times.to_numpy()[scored], nan=now) if times.count() else np.array([now])
        spans = np.floor(moments / _PEAK_SECONDS) * _PEAK_SECONDS
        firsts = np.flatnonzero(np.diff(spans, prepend=-np.inf))
        peaks = self._peaks.copy()
        highest = np.maximum.reduceat(scores, firsts)
        for span, score in zip(spans[firsts][-_PEAKS:].tolist(), highest[-_PEAKS:].tolist(), strict=True):
            peaks[span] = max(score, peaks.get(span, score))
        self._peaks = dict(list(peaks.items())[-_PEAKS:]) if len(peaks) > _PEAKS else peaks

        second, score = int(now), float(highest.max())
        if self._last_minute and self._last_minute[-1][0] == second:
            self._last_minute[-1] = (second, max(score, self._last_minute[-1][1]))
        else:
            self._last_minute.append((second, score))
        self.scores = self.scores.plus(scores)
        self.anomalies += int(verdicts["anomaly"].sum())
        self.samples += len(scores)


@dataclass(frozen=True, slots=True)
class _Scores:
    """A histogram that is replaced whole, so that a scrape never sees half a batch."""

    at_most: tuple[int, ...] = (0,) * len(BUCKETS)
    count: int = 0
    total: float = 0.0

    def plus(self, scores: Floats) -> "_Scores":
        at_most = np.array([np.count_nonzero(scores <= bound) for bound in BUCKETS])  # a search takes longer
        summed = tuple((at_most + self.at_most).tolist())
        return _Scores(summed, self.count + len(scores), self.total + float(scores.sum()))
