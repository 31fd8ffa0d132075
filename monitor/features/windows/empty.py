"""Decides which windows are samples although they hold nothing, by a token bucket for the stream and for each key.

Silence must be seen, yet a gap of months, or keys that come and go, must not make millions of samples. So each window
with records earns some empty ones, up to a day's worth. A key that stops while new keys join has probably been
replaced, and loses what it had earned after a short while.
"""

import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.records import KEY
from monitor.core.time import DAY
from monitor.features.state import EmptyWindowsState

WINDOW = "§window"
JOINS = "§joins"  # Boolean: the key was not being watched in the window before
_EARNED_BY_STREAM = 32
_EARNED_BY_KEY = 4
_SAMPLES_IN_GAP = 100_000
_LEAST_IN_GAP = 10
_REPLACED_SECONDS, _REPLACED_WINDOWS = 900, 12  # a replaced key is silent for the longer of these


class EmptyWindowBudget:
    def __init__(self, width: float, state: EmptyWindowsState | None = None) -> None:
        self.state = state or EmptyWindowsState()
        self.most = min(max(round(DAY / width), 100), 2000)  # empty windows in a row
        self._replaced = max(round(_REPLACED_SECONDS / width), _REPLACED_WINDOWS)

    def windows(self, full: list[int], keys: list[int], end: int) -> list[int]:
        """Lists the windows before `end`: the `full` ones, which have so many `keys`, and the empty ones between."""
        state = self.state
        listed: list[int] = []
        for window, count in zip([*full, end], [*keys, 0], strict=True):
            if state.following is not None:
                empty = min(window - state.following, int(state.credit / state.cost))
                listed += range(state.following, state.following + empty)
                state.credit -= empty * state.cost
                state.following = window
            if count:
                listed.append(window)
                state.following = window + 1
                state.cost = min(max(1.0, count * self.most / _SAMPLES_IN_GAP), self.most / _LEAST_IN_GAP)
                state.credit = min(self.most, state.credit + _EARNED_BY_STREAM * state.cost)
        return listed

    def keys(self, windows: list[int], present: pl.DataFrame) -> pl.DataFrame:
        """Gives WINDOW, KEY and JOINS for each key that is `present` in a window, or has not expired by then."""
        state = self.state
        names = pl.concat([state.keys[KEY], present[KEY]]).unique().sort()
        places = names.to_frame().with_row_index()
        credit, silent = np.zeros((2, len(names)), np.int64)
        known = state.keys.join(places, on=KEY, maintain_order="left")["index"].to_numpy()
        credit[known], silent[known] = state.keys["credit"].to_numpy(), state.keys["silent"].to_numpy()
        present = present.join(places, on=KEY).sort(WINDOW)
        speakers = np.split(present["index"].to_numpy(), np.searchsorted(present[WINDOW].to_numpy(), windows[1:]))
        listed, joins = [], []
        for window, spoke in zip(windows, speakers, strict=True):
            watched = credit > 0
            joined = ~watched & watched.any()
            if joined[spoke].any():
                state.last_join = window
            silent += 1
            silent[spoke] = 0
            if state.last_join is not None and window - state.last_join <= 2 * self._replaced:
                credit[silent == self._replaced + 1] = 0
            credit[spoke] = np.minimum(credit[spoke] + _EARNED_BY_KEY, self.most) + 1
            live = np.flatnonzero(credit)
            if len(live) > limits.KEYS:
                quiet = np.setdiff1d(live, spoke)
                credit[quiet[np.argsort(credit[quiet], kind="stable")[: len(live) - limits.KEYS]]] = 0
                live = np.flatnonzero(credit)
            credit[live] -= 1
            listed.append(live)
            joins.append(joined[live])
        state.keys = pl.DataFrame({KEY: names, "credit": credit, "silent": silent}).filter(pl.col("credit") > 0)
        numbers = np.repeat(windows, [len(live) for live in listed])
        return pl.DataFrame({WINDOW: numbers, KEY: names[np.concatenate(listed)], JOINS: np.concatenate(joins)})
