"""Says which records could not be used, at a limited rate."""

import logging
from collections import Counter

from monitor.data import DROPPED_ON_PURPOSE, Rejected
from monitor.redact import Redactor

log = logging.getLogger(__name__)
BURST = 10
PERIOD = 60.0


class Rejections:
    def __init__(self, redactor: Redactor) -> None:
        self.counts: Counter[str] = Counter()
        self._redactor = redactor
        self._period_ends = 0.0
        self._left = BURST
        self._unsaid = 0

    def add(self, rejected: Rejected, now: float = 0.0) -> None:
        if not rejected.height:
            return
        self.counts.update(dict(rejected["reason"].value_counts().iter_rows()))
        if now > self._period_ends:
            self.sum_up()
            self._period_ends, self._left = now + PERIOD, BURST
        rejected = rejected.filter(~rejected["reason"].is_in(DROPPED_ON_PURPOSE))
        said = rejected.head(self._left)
        for source, line, reason, detail in said.iter_rows():
            why = self._redactor.text(detail or "")[:300]
            log.warning("%s:%s: rejected (%s): %s", source, line, reason, why)
        self._left -= said.height
        self._unsaid += rejected.height - said.height

    def sum_up(self) -> None:
        if self._unsaid:
            totals = ", ".join(f"{reason} {count:,}" for reason, count in self.counts.most_common())
            log.warning("%s more records were rejected (so far: %s)", f"{self._unsaid:,}", totals)
        self._unsaid = 0
