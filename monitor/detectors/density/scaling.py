"""From the user's units to z-scores and back: an optional power or log of each feature, then a centre and a spread."""

from functools import cached_property

import msgspec
import numpy as np

from monitor.core.arrays import Flags, Floats, Indices

LARGEST = 4e307  # the difference of two such values is still finite
_FARTHEST = 1e100  # and so is the sum of many squares of such a z-score
_OUTSIDE = 1e4  # the z-score at the edge of a transform's domain


def bend(log_value: Floats, power: Floats | float) -> Floats:
    """uᵖ/p, or log u where p is 0, from log u. It rises with u for every p."""
    raised = np.exp(np.minimum(power * log_value, np.log(LARGEST))) / np.where(power == 0, 1, power)
    return np.where(power == 0, log_value, raised)


class Scaler(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """z = (bend(x + shift, power) − centre) / spread. Every array is (d,)."""

    power: Floats  # 1 leaves the feature as it is
    shift: Floats
    centre: Floats
    spread: Floats  # 0 for a feature that the history never had: it is then ignored
    usual_log: Floats  # the mean of log(x + shift), which stands in where a value has none
    lowest: Floats  # of the history, in the user's units
    highest: Floats
    divides_by_zero: Flags  # the history has infinities here, so one is no news

    @cached_property
    def _bent(self) -> Indices:
        return np.flatnonzero(self.power != 1)

    @cached_property
    def _gain(self) -> Floats:
        gain: Floats = 1 / np.where(self.spread > 0, self.spread, np.inf)
        return gain

    @cached_property
    def _log_gain(self) -> float:
        return float(-np.log(self.spread[self.spread > 0]).sum())

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        """z (n, d), finite or NaN for missing, and log |dz/dx| (n,), which turns a density of z into one of x."""
        if self.divides_by_zero.any():
            x = np.where(np.isinf(x) & self.divides_by_zero, np.nan, x)
        log_jacobian = np.full(len(x), self._log_gain)
        with np.errstate(all="ignore"):
            z = x - self.centre
            z *= self._gain
            if len(bent := self._bent):
                shifted = np.clip(x[:, bent], -LARGEST, LARGEST) + self.shift[bent]
                logs = np.log(shifted)
                z[:, bent] = (bend(logs, self.power[bent]) - self.centre[bent]) * self._gain[bent]
                log_jacobian += np.where(shifted > 0, logs, self.usual_log[bent]) @ (self.power[bent] - 1)
                rows, columns = np.nonzero(shifted <= 0)
                z[rows, bent[columns]] = -_OUTSIDE * (1 + np.log1p(-shifted[rows, columns]))
        z[:, self.spread == 0] = 0
        return z.clip(-_FARTHEST, _FARTHEST, out=z), log_jacobian

    def backward(self, z: Floats) -> Floats:
        """The user's units again, (n, d). What no value maps to goes to the nearest edge of the domain."""
        with np.errstate(all="ignore"):
            x = z * self.spread
            x += self.centre
            if len(bent := self._bent):
                power = self.power[bent]
                logs = np.where(power == 0, x[:, bent], np.log(np.maximum(x[:, bent] * power, 0)) / power)
                x[:, bent] = np.exp(logs) - self.shift[bent]
        return x.clip(-LARGEST, LARGEST, out=x)

    def formula(self, feature: int) -> str | None:
        """The feature's transform as users would write it, such as log(x + 1)."""
        power, shift = self.power[feature], self.shift[feature]
        inner = f"(x + {shift:.4g})" if shift else "(x)"
        named = {1: None, 0: f"log{inner}", 0.5: f"sqrt{inner}", 1 / 3: f"cbrt{inner}"}
        return named.get(power, f"{inner if shift else 'x'}^{power:g}")
