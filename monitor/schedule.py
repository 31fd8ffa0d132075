"""When a stream fits, and when the new model takes effect. Both depend on the samples alone."""

from monitor.config import Settings
from monitor.data import Samples, State

WARM_UP = 300


class Schedule:
    def __init__(self, settings: Settings) -> None:
        self._seen = 0
        self._fit_at: int | None = WARM_UP
        self._swap_at: int | None = None

    @property
    def warmup_ratio(self) -> float:
        return min(1.0, self._seen / WARM_UP)

    @property
    def warmup_left(self) -> str:
        return f"{max(0, WARM_UP - self._seen):,} more samples"

    @property
    def fit_due(self) -> bool:
        return self._fit_at == self._seen

    @property
    def swap_due(self) -> bool:
        return self._swap_at == self._seen

    def take(self, samples: Samples) -> int:
        """Counts off the samples that come before the next fit or swap. It may be 0 only if one is then due."""
        count = min(samples.height, (self._fit_at or self._swap_at or 0) - self._seen)
        self._seen += count
        return count

    def fit_now(self, history: Samples) -> None:
        """History was given or settings changed: fit at once, and drop any fit that was under way."""
        self._seen = max(self._seen, history.height)
        self._fit_at, self._swap_at = self._seen, None

    def fit_started(self, first: bool) -> None:
        """`first`: no model is scoring meanwhile."""
        self._fit_at, self._swap_at = None, self._seen + (0 if first else 100)

    def fit_ended(self, worked: bool) -> None:
        self._fit_at, self._swap_at = 2 * self._seen, None

    def snapshot(self) -> State:
        return {"seen": self._seen, "fit_at": self._fit_at, "swap_at": self._swap_at}

    def restore(self, state: State) -> None:
        self._seen, self._fit_at, self._swap_at = state["seen"], state["fit_at"], state["swap_at"]
