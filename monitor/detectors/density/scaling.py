"""Turns features into z-scores and back.

Each feature is optionally transformed by a power or a logarithm (Box-Cox), and then centred and divided by its standard
deviation. The Jacobian of that map keeps p(x) a density in the user's own units.
"""

from functools import cached_property

import msgspec
import numpy as np

from monitor.core.arrays import Flags, Floats, Indices

LARGEST = 4e307  # the difference of two such values is still finite
_FARTHEST = 1e100  # and so is the sum of many squares of such a z-score
_OUTSIDE = 1e4  # the z-score at the edge of a transform's domain


def box_cox(log_value: Floats, power: Floats | float) -> Floats:
    """Returns uᵖ/p, or log u where p is 0, given log u. It rises with u for every p."""
    raised = np.exp(np.minimum(power * log_value, np.log(LARGEST))) / np.where(power == 0, 1, power)
    return np.where(power == 0, log_value, raised)


class Scaler(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """z = (box_cox(x + shift, power) − centre) / spread. Every array is (d,)."""

    power: Floats  # 1 leaves the feature as it is
    shift: Floats
    centre: Floats
    spread: Floats  # 0 for a feature that the history never had: it is then ignored
    usual_log: Floats  # the mean of log(x + shift), which stands in where a value has none
    lowest: Floats  # of the history, in the user's units
    highest: Floats
    divides_by_zero: Flags  # the history has infinities here, so one is no news

    @cached_property
    def _transformed(self) -> Indices:
        return np.flatnonzero(self.power != 1)

    @cached_property
    def _gain(self) -> Floats:
        gain: Floats = 1 / np.where(self.spread > 0, self.spread, np.inf)
        return gain

    @cached_property
    def _log_gain(self) -> float:
        return float(-np.log(self.spread[self.spread > 0]).sum())

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        """Returns z (n, d), which is finite or NaN for missing, and log |dz/dx| (n,)."""
        if self.divides_by_zero.any():
            x = np.where(np.isinf(x) & self.divides_by_zero, np.nan, x)
        log_jacobian = np.full(len(x), self._log_gain)
        with np.errstate(all="ignore"):
            z = x - self.centre
            z *= self._gain
            if len(chosen := self._transformed):
                shifted = np.clip(x[:, chosen], -LARGEST, LARGEST) + self.shift[chosen]
                logs = np.log(shifted)
                z[:, chosen] = (box_cox(logs, self.power[chosen]) - self.centre[chosen]) * self._gain[chosen]
                log_jacobian += np.where(shifted > 0, logs, self.usual_log[chosen]) @ (self.power[chosen] - 1)
                rows, columns = np.nonzero(shifted <= 0)
                z[rows, chosen[columns]] = -_OUTSIDE * (1 + np.log1p(-shifted[rows, columns]))
        z[:, self.spread == 0] = 0
        return z.clip(-_FARTHEST, _FARTHEST, out=z), log_jacobian

    def backward(self, z: Floats) -> Floats:
        """Returns z in the user's units, (n, d). A z that no value maps to goes to the nearest edge of the domain."""
        with np.errstate(all="ignore"):
            x = z * self.spread
            x += self.centre
            if len(chosen := self._transformed):
                power = self.power[chosen]
                logs = np.where(power == 0, x[:, chosen], np.log(np.maximum(x[:, chosen] * power, 0)) / power)
                x[:, chosen] = np.exp(logs) - self.shift[chosen]
        return x.clip(-LARGEST, LARGEST, out=x)

    def formula(self, feature: int) -> str | None:
        """Returns the feature's transform as a formula, such as log(x + 1), or None if it has none."""
        power, shift = self.power[feature], self.shift[feature]
        inner = f"(x + {shift:.4g})" if shift else "(x)"
        named = {1: None, 0: f"log{inner}", 0.5: f"sqrt{inner}", 1 / 3: f"cbrt{inner}"}
        return named.get(power, f"{inner if shift else 'x'}^{power:g}")
