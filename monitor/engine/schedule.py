"""When a stream fits, and when the new model takes effect. Both depend on the samples alone."""

import copy
import math
from collections.abc import Iterable

import msgspec
import numpy as np

from monitor.config import Settings
from monitor.core import codec
from monitor.core.arrays import State
from monitor.core.records import TIME, Samples
from monitor.core.time import Elapsed
from monitor.detectors.series.season import DAY, HOUR
from monitor.state.model_file import is_series

_LONGEST_GAP = HOUR  # a longer one has taught nothing
_SWAP_SECONDS = 300
_MOST_SAMPLES = 10_000_000  # between two fits


class Mark(msgspec.Struct, frozen=True):
    """It is reached with `least` samples and so many seconds, or with `most` samples whatever their times."""

    least: int
    seconds: float
    most: int


_WARM_ROWS = Mark(300, 0, 300)
_WARM_SERIES = Mark(15, 300, 300)
_WARM_KEYS = Mark(100, 900, 300_000)


class _Progress(msgspec.Struct):
    seen: int = 0
    clock: Elapsed = msgspec.field(default_factory=Elapsed)
    series: bool | None = None  # the first sample tells
    mark: Mark = _WARM_ROWS
    fitting: bool = False  # the mark is then that of the swap


class Schedule:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._now = _Progress()

    @property
    def warmup_ratio(self) -> float:
        now, mark = self._now, self._now.mark
        by_time = min(now.seen / max(1, mark.least), now.clock.seconds / mark.seconds if mark.seconds else 1)
        return min(1.0, max(by_time, now.seen / max(1, mark.most)))

    @property
    def warmup_left(self) -> str:
        now, mark = self._now, self._now.mark
        samples, minutes = mark.least - now.seen, math.ceil((mark.seconds - now.clock.seconds) / 60)
        needs = [f"{samples:,} more samples"] * (samples > 0) + [f"{minutes}m more of data"] * (minutes > 0)
        return " and ".join(needs) if needs and not self._reached else "the first fit"

    @property
    def fit_due(self) -> bool:
        return self._reached and not self._now.fitting

    @property
    def swap_due(self) -> bool:
        return self._reached and self._now.fitting

    @property
    def _reached(self) -> bool:
        now, mark = self._now, self._now.mark
        return now.seen >= mark.most or (now.seen >= mark.least and now.clock.seconds >= mark.seconds)

    def take(self, samples: Samples) -> int:
        """Counts off the samples that come before the next fit or swap. It may be 0 only if one is then due."""
        now = self._now
        if now.series is None:
            now.series = is_series(self._settings, samples.head(1))
            now.mark = _WARM_ROWS if not now.series else _WARM_KEYS if self._settings.key else _WARM_SERIES
        count = min(samples.height, now.mark.most - now.seen)
        times = samples[TIME].head(count).to_numpy()
        if len(dated := np.flatnonzero(~np.isnan(times))):
            readings = copy.copy(now.clock).advance(times[dated], _LONGEST_GAP)
            if readings[-1] >= now.mark.seconds:
                first = (
                    dated[np.searchsorted(readings, now.mark.seconds)] if now.clock.seconds < now.mark.seconds else 0
                )
                count = min(count, max(int(first) + 1, now.mark.least - now.seen))
            if len(dated := dated[dated < count]):
                now.clock.advance(times[dated], _LONGEST_GAP)
        now.seen += count
        return count

    def fit_now(self, history: Iterable[Samples]) -> None:
        """History was given or settings changed: fit at once, and drop any fit that was under way."""
        now = self._now
        for samples in () if now.seen else history:
            now.seen, now.series = now.seen + len(samples), now.series or is_series(self._settings, samples)
            if len(times := samples[TIME].drop_nulls().to_numpy()):
                now.clock.advance(times, _LONGEST_GAP)
        now.mark, now.fitting = Mark(0, 0, 0), False

    def fit_started(self, first: bool) -> None:
        """`first`: no model is scoring meanwhile."""
        now = self._now
        later = Mark(now.seen + 1, now.clock.seconds + _SWAP_SECONDS, now.seen + now.seen // 4 + 1)
        now.mark, now.fitting = Mark(0, 0, 0) if first else later, True

    def fit_ended(self, worked: bool) -> None:
        """Often while the stream is young, then daily, and in the end every three days. Sooner after a failure."""
        now = self._now
        age = now.clock.seconds
        wait = min(age / 2, min(max(DAY, age / 14), 3 * DAY) if worked else HOUR) if now.series else DAY
        least = min(now.seen // 10, 100) if now.series else min(now.seen, _WARM_ROWS.least)
        most = min(now.seen * (9 if now.series else 1), _MOST_SAMPLES)
        now.mark, now.fitting = Mark(now.seen + least + 1, age + wait, now.seen + most + 1), False

    def snapshot(self) -> State:
        return {"progress": copy.deepcopy(self._now)}

    def restore(self, state: State) -> None:
        self._now = codec.typed(state["progress"], _Progress)
