"""The part of a forecast that all keys share: units, season, and what a key borrows until it has its own."""

import msgspec
import numpy as np

from monitor.core.arrays import Flags, Floats
from monitor.core.series import Kind
from monitor.detectors.density.scaling import Scaler
from monitor.detectors.series.season import Season, Singles

SHARES: tuple[Kind, ...] = ("share", "errors")
ALWAYS_BAD: tuple[Kind, ...] = ("errors", "new")  # a rise is never normal, and a fall is no fault
_FARTHEST = 1e9  # sums of its square still fit in a float32
_ROUNDING = 1e-6  # of a float32
_NOISY_COUNT = 25  # below this, chance moves a count more than the traffic does
_NOISY_MEDIAN = 200  # and in a window of fewer lines, a median or a percentile


class Forecast(msgspec.Struct, frozen=True, kw_only=True):
    """A sample's y is its value in the `scaler`'s units, and y ≈ its key's level + the season. Arrays are (d,)."""

    kinds: tuple[Kind, ...]
    counters: Flags  # judged by their rise in a second
    scaler: Scaler
    season: Season | None  # None where samples are not forecast in time
    spacing: float  # the usual seconds between two samples of a key
    lines: float | None  # in a usual window, where samples are windows: feature 0 then counts them
    lowest: Singles  # a young key's level is kept between these two, and the level of errors always below `highest`
    highest: Singles
    spread: Singles | None = None  # the mean absolute residual of a usual key, where there are keys
    youth: float  # falls from 1 to 0 as the history comes to span a day

    def of_kind(self, *kinds: Kind) -> Flags:
        return np.array([kind in kinds for kind in self.kinds])

    def lines_in(self, x: Floats) -> Floats:
        """(n, 1). A window that was watched only in part is taken to be a usual one."""
        return np.where(np.isnan(x[:, :1]), self.lines or 1.0, x[:, :1])

    def forward(self, x: Floats) -> Singles:
        """y from the user's units, (n, d)."""
        y = self.scaler.forward(x)[0]
        if self.lines is not None:
            shares = self.of_kind(*SHARES)
            y[:, shares] /= np.where(x[:, :1] > 0, x[:, :1], np.nan)
        return y.clip(-_FARTHEST, _FARTHEST, out=y).astype(np.float32, order="C")

    def residual(self, x: Floats, y: Singles, expected: Singles) -> Singles:
        """How far each value is from the `expected` y, in units that make a thin window no noisier than a full one."""
        residual = y - expected
        if self.lines is not None:
            shares = self.of_kind(*SHARES)
            residual *= self._trust(x, expected)
            residual[:, shares] = _root(x[:, shares]) - _root(self.lines_in(x) * expected[:, shares].clip(0, 1))
        if (bad := self.of_kind(*ALWAYS_BAD)).any():
            residual[:, bad] = residual[:, bad].clip(min=0)
        return residual

    def value(self, x: Floats, expected: Singles, residual: Singles) -> Floats:
        """The value in the user's units that would have had this residual."""
        if self.lines is None:
            value = self.scaler.backward(np.add(expected, residual, dtype=np.float64))
        else:
            value = self.scaler.backward(expected + residual / self._trust(x, expected))
            shares = self.of_kind(*SHARES)
            root = _root(self.lines_in(x) * expected[:, shares].clip(0, 1)) + residual[:, shares]
            value[:, shares] = (root.clip(min=0) / 2) ** 2 - 3 / 8
        value[np.abs(value) < _ROUNDING * self.scaler.spread] = 0
        return np.maximum(value, np.where((self.scaler.lowest >= 0) | ~self.of_kind("gauge"), 0, -np.inf))

    def pooled(self, x: Floats, residual: Singles) -> Floats:
        """Rows as if they came from a usual key."""
        return np.where(np.isfinite(x), self.scaler.backward(residual.astype(np.float64)), x)

    def unpooled(self, pooled: Floats, level: Singles, spread: Singles) -> Floats:
        return self.scaler.backward(level + spread * self.scaler.forward(pooled)[0])

    def _trust(self, x: Floats, expected: Singles) -> Floats:
        """(n, d), up to 1. A count is as steady as it is expected to be large; a median, as its window is full.

        Part of a window may hold a single line.
        """
        counts = self.of_kind("count")
        behind = np.where(counts, self.scaler.backward(expected.astype(np.float64)), np.nan_to_num(x[:, :1])).clip(
            min=0
        )
        noisy = np.select([counts, self.of_kind("gauge")], [_NOISY_COUNT, _NOISY_MEDIAN], 0)
        trust: Floats = (1 + noisy / (1 + behind)) ** -0.5
        return trust


def _root(count: Floats) -> Floats:
    """Anscombe's transform: it gives a Poisson count a variance of 1, whatever its mean."""
    return 2 * np.sqrt(count + 3 / 8)
