"""Says which records could not be used, at a limited rate."""

import logging
from collections import Counter

import polars as pl

from monitor.core.masking import Redactor
from monitor.core.records import DROPPED_ON_PURPOSE, Rejected

log = logging.getLogger(__name__)
BURST = 10
PERIOD = 60.0


def by_reason(rejected: Rejected) -> dict[str, int]:
    """Counts the rejected records for each reason."""
    reasons = rejected["reason"]
    return {reason: int((reasons == reason).sum()) for reason in reasons.unique()} if len(reasons) else {}


class Rejections:
    """Counts one stream's rejected records, and logs a few of them each minute."""

    def __init__(self, redactor: Redactor) -> None:
        self.counts: Counter[str] = Counter()
        self._redactor = redactor
        self._period_ends = 0.0
        self._left = BURST
        self._unsaid = 0

    def add(self, rejected: Rejected, now: float = 0.0) -> None:
        """Counts rejected records, and logs the first few of each minute."""
        if not rejected.height:
            return
        counts = by_reason(rejected)
        self.counts.update(counts)
        if now > self._period_ends:
            self.sum_up()
            self._period_ends, self._left = now + PERIOD, BURST
        unusable = sum(count for reason, count in counts.items() if reason not in DROPPED_ON_PURPOSE)
        if said := min(unusable, self._left):
            first = rejected.filter(~pl.col("reason").is_in(DROPPED_ON_PURPOSE)).head(said)
            for source, line, reason, detail in first.iter_rows():
                log.warning("%s:%s: rejected (%s): %s", source, line, reason, self._redactor.text(detail or "")[:300])
        self._left -= said
        self._unsaid += unusable - said

    def sum_up(self) -> None:
        """Logs how many rejected records were passed over."""
        if self._unsaid:
            totals = ", ".join(f"{reason} {count:,}" for reason, count in self.counts.most_common())
            log.warning("%s more records were rejected (so far: %s)", f"{self._unsaid:,}", totals)
        self._unsaid = 0
