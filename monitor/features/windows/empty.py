"""Which windows are samples although they hold nothing.

Silence must be seen, yet a gap of months, or keys that come once and go, must not make millions of samples. So each
window with lines earns some empty ones, up to a day's worth: for the stream, and for each key.
"""

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.records import KEY

WINDOW = "§window"
_EARNED_BY_STREAM = 32
_EARNED_BY_KEY = 4
_SAMPLES_IN_GAP = 100_000
_LEAST_IN_GAP = 10


class EmptyWindowBudget(msgspec.Struct):
    most: int  # empty windows in a row
    credit: float
    keys: pl.DataFrame = msgspec.field(
        default_factory=lambda: pl.DataFrame(schema={KEY: pl.String, "credit": pl.Int64})
    )
    following: int | None = None  # the window after the last one that was called
    cost: float = 1.0  # of an empty window: more where it stands for very many keys

    def windows(self, full: list[int], keys: list[int], end: int) -> list[int]:
        """The windows before `end`: the `full` ones, which have so many `keys`, and the empty ones between."""
        called: list[int] = []
        for window, count in zip([*full, end], [*keys, 0], strict=True):
            if self.following is not None:
                empty = min(window - self.following, int(self.credit / self.cost))
                called += range(self.following, self.following + empty)
                self.credit -= empty * self.cost
                self.following = window
            if count:
                called.append(window)
                self.following = window + 1
                self.credit = min(self.most, self.credit + _EARNED_BY_STREAM)
                self.cost = min(max(1.0, count * self.most / _SAMPLES_IN_GAP), self.most / _LEAST_IN_GAP)
        return called

    def call(self, windows: list[int], present: pl.DataFrame) -> pl.DataFrame:
        """WINDOW and KEY for each key that is `present` in a window or has not expired by then."""
        names = pl.concat([self.keys[KEY], present[KEY]]).unique().sort()
        places = names.to_frame().with_row_index()
        credit = np.zeros(len(names), np.int64)
        credit[self.keys.join(places, on=KEY, maintain_order="left")["index"].to_numpy()] = self.keys[
            "credit"
        ].to_numpy()
        present = present.join(places, on=KEY).sort(WINDOW)
        speakers = np.split(present["index"].to_numpy(), np.searchsorted(present[WINDOW].to_numpy(), windows[1:]))
        called = []
        for spoke in speakers:
            credit[spoke] = np.minimum(credit[spoke] + _EARNED_BY_KEY, self.most) + 1
            live = np.flatnonzero(credit)
            if len(live) > limits.KEYS:
                quiet = np.setdiff1d(live, spoke)
                credit[quiet[np.argsort(credit[quiet], kind="stable")[: len(live) - limits.KEYS]]] = 0
                live = np.flatnonzero(credit)
            credit[live] -= 1
            called.append(live)
        self.keys = pl.DataFrame({KEY: names, "credit": credit}).filter(pl.col("credit") > 0)
        sizes = [len(live) for live in called]
        return pl.DataFrame({WINDOW: np.repeat(windows, sizes), KEY: names[np.concatenate(called)]})
