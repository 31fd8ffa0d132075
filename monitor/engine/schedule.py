"""When a stream fits, and when the new model takes effect. Both depend on the samples alone."""

import copy
import math

import numpy as np

from monitor.core.records import TIME, Samples
from monitor.core.time import DAY, HOUR
from monitor.state.schema import Mark, ScheduleState

_LONGEST_GAP = HOUR  # a longer one has taught nothing
_SWAP_SECONDS = 300
_MOST_SAMPLES = 10_000_000  # between two fits
_PLENTY = 10_000  # samples

_NOW = Mark(0, 0, 0)
_WARM_ROWS = Mark(300, 0, 300)
WARM_SERIES = Mark(15, 300, 300)
_WARM_KEYS = Mark(15, 900, 300_000)


class Schedule:
    """Counts a stream's samples and seconds."""

    def __init__(self, state: ScheduleState | None = None) -> None:
        self.state = state or ScheduleState()

    @property
    def _mark(self) -> Mark:
        return self.state.mark or _WARM_ROWS

    def begin(self, *, timed: bool, online: bool, keyed: bool) -> None:
        """Sets the length of the warm-up, once the first sample has shown what kind of stream this is."""
        self.state.timed = timed
        self.state.mark = _WARM_ROWS if not online else _WARM_KEYS if keyed else WARM_SERIES

    @property
    def warmup_ratio(self) -> float:
        """How much of the warm-up is done."""
        state, mark = self.state, self._mark
        by_time = min(state.seen / max(1, mark.least), state.clock.seconds / mark.seconds if mark.seconds else 1)
        return min(1.0, max(by_time, state.seen / max(1, mark.most)))

    @property
    def warmup_left(self) -> str:
        """What the warm-up still needs, in words."""
        state, mark = self.state, self._mark
        samples, minutes = mark.least - state.seen, math.ceil((mark.seconds - state.clock.seconds) / 60)
        needs = [f"{samples:,} more samples"] * (samples > 0) + [f"{minutes}m more of data"] * (minutes > 0)
        return " and ".join(needs) if needs and not self._reached else "the first fit"

    def warmup_seconds(self, width: float | None) -> float | None:
        """Returns how long the rest of the warm-up should take. `width` is that of the windows, if there are any."""
        state = self.state
        mark = state.mark or (WARM_SERIES if width else _WARM_ROWS)
        each = state.clock.seconds / (state.seen - 1) if state.seen > 1 and state.clock.seconds else width
        if each is None:
            return None
        by_time = max(mark.seconds - state.clock.seconds, (mark.least - state.seen) * each)
        return max(0.0, min(by_time, (mark.most - state.seen) * each))

    @property
    def fit_due(self) -> bool:
        """Whether a fit should start before the next sample."""
        return self._reached and not self.state.fitting

    @property
    def swap_due(self) -> bool:
        """Whether the fit that is under way should take effect before the next sample."""
        return self._reached and self.state.fitting

    @property
    def _reached(self) -> bool:
        state, mark = self.state, self._mark
        return state.seen >= mark.most or (state.seen >= mark.least and state.clock.seconds >= mark.seconds)

    def take(self, samples: Samples) -> int:
        """Counts off the samples that come before the next fit or swap. It returns 0 only if one is then due."""
        state, mark = self.state, self._mark
        count = min(samples.height, mark.most - state.seen)
        times = samples[TIME].head(count).to_numpy()
        if len(dated := np.flatnonzero(~np.isnan(times))):
            readings = copy.copy(state.clock).advance(times[dated], _LONGEST_GAP)
            if readings[-1] >= mark.seconds:
                first = dated[np.searchsorted(readings, mark.seconds)] if state.clock.seconds < mark.seconds else 0
                count = min(count, max(int(first) + 1, mark.least - state.seen))
        self.count(samples.head(count))
        return count

    def count(self, samples: Samples) -> None:
        """Counts samples in, whatever falls due among them."""
        self.state.seen += len(samples)
        if len(times := samples[TIME].drop_nulls().to_numpy()):
            self.state.clock.advance(times, _LONGEST_GAP)

    def fit_now(self) -> None:
        """Makes a fit due at once, in place of any that was under way."""
        self.state.mark, self.state.fitting = _NOW, False

    def fit_started(self, *, first: bool) -> None:
        """Sets when the fit takes effect, which is at once for the `first`, since no model is scoring meanwhile."""
        state = self.state
        later = Mark(state.seen + 1, state.clock.seconds + _SWAP_SECONDS, state.seen + state.seen // 4 + 1)
        state.mark, state.fitting = _NOW if first else later, True

    def fit_ended(self, *, worked: bool, online: bool) -> None:
        """Sets the next fit. For a series it comes often at first, then daily, and in the end every three days."""
        state = self.state
        age = state.clock.seconds
        wait = min(age, min(max(DAY, age / 14), 3 * DAY) if worked else HOUR) if online else DAY
        least = min(state.seen // 10, 100) if online else min(state.seen, _WARM_ROWS.least)
        # A fit costs as much as scoring a great many rows, and gains less the more the last one had.
        most = min(state.seen * (3 if state.seen < _PLENTY and not online else 7), _MOST_SAMPLES)
        state.mark, state.fitting = Mark(state.seen + least + 1, age + wait, state.seen + most + 1), False
