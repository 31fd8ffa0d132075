"""Turns features into z-scores and back.

Each feature is optionally transformed by a power or a logarithm (Box-Cox), and then centred and divided by its standard
deviation. The Jacobian of that map keeps p(x) a density in the user's own units.
"""

from collections.abc import Sequence
from functools import cached_property

import msgspec
import numpy as np

from monitor.config.settings import ModelSettings, Transform
from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.errors import Misuse
from monitor.core.series import Kind

LARGEST = 4e307  # the difference of two such values is still finite
_FARTHEST = 1e100  # and so is the sum of many squares of such a z-score
_OUTSIDE = 1e4  # the z-score at the edge of a transform's domain
_POWERS = {"none": 1.0, "sqrt": 0.5, "log": 0.0}
_WORTHWHILE = 0.05  # the gain in log-likelihood, for each row, that a transform must bring
_STILL = 1e-6  # the spread of a feature that never moved: so small that any real move counts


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


def transforms_asked(names: Sequence[str], kinds: Sequence[Kind], model: ModelSettings) -> list[Transform | None]:
    """Returns the transform that the settings ask for each feature. None means log(x + 1), the default for counts."""
    asked = model.transform if model.transform is not None else {}
    by_name = asked if isinstance(asked, dict) else dict.fromkeys(names, asked)
    if unknown := [name for name in by_name if name not in names]:
        raise Misuse(f"model.transform names {unknown[0]!r}, which is no feature. Use one of: {', '.join(names)}.")
    if wild := [power for power in by_name.values() if not (isinstance(power, str) or abs(power) <= 10)]:
        raise Misuse(f"model.transform has the power {wild[0]}. Give one from -10 to 10.")
    return [
        by_name.get(name, None if model.kind == "auto" and kind != "gauge" else "none")
        for name, kind in zip(names, kinds, strict=True)
    ]


def fit_scaler(x: Floats, transforms: Sequence[Transform | None]) -> Scaler:
    """Fits each feature's transform, centre and spread on x (n, d)."""
    columns = [_fit_column(column, transform) for column, transform in zip(x.T, transforms, strict=True)]
    power, shift, centre, spread, usual_log, lowest, highest = np.array(columns).T.copy()
    return Scaler(
        power=power,
        shift=shift,
        centre=centre,
        spread=spread,
        usual_log=usual_log,
        lowest=lowest,
        highest=highest,
        divides_by_zero=np.asarray(np.isinf(x).any(axis=0)),
    )


def _fit_column(column: Floats, transform: Transform | None) -> tuple[float, ...]:
    values = np.clip(column[np.isfinite(column)], -LARGEST, LARGEST)
    if not len(values):
        return 1, 0, 0, 0, 0, 0, 0
    lowest, highest = values.min(), values.max()
    if transform is None and lowest >= 0:
        power, shift = 0.0, 1.0
    else:
        shift = _shift(values)
        if transform is None or transform == "auto":
            power = _best_power(values + shift)
        else:
            power = _POWERS[transform] if isinstance(transform, str) else transform
    if power == 1:
        return 1, 0, *_moments(values), 0, lowest, highest
    logs = np.log(values + shift)
    return power, shift, *_moments(box_cox(logs, power)), logs.mean(), lowest, highest


def _shift(values: Floats) -> float:
    """Returns what lifts the lowest value one small step above 0, which for counts is 1; or 0 if all are positive."""
    lowest = values.min()
    if lowest > 0:
        return 0.0
    steps = values[values > lowest] - lowest
    step = np.quantile(steps, 0.05, method="lower") if len(steps) else 1.0
    return float(max(step, -lowest * 1e-9) - lowest)


def _best_power(values: Floats) -> float:
    """Returns the Box-Cox power under which one Gaussian is likeliest, out of a few that people can read."""
    if len(np.unique(values)) < 3:  # no curve changes the shape of two points
        return 1.0
    logs = np.log(values)

    def likelihood(power: float) -> float:
        cost = 0 if power == 1 else _WORTHWHILE + 2 / len(values)
        return float((power - 1) * logs.mean() - np.log(_moments(box_cox(logs, power))[1]) - cost)

    squares = [2.0] if 2 * logs.max() < np.log(LARGEST) else []  # or they would all be cut to one value
    return max((1.0, 0.5, 1 / 3, 0.0, *squares), key=likelihood)


def _moments(values: Floats) -> tuple[float, float]:
    # In units of a power of two, which is exact: the squares of 1e200 would overflow, and those of 1e-200 vanish.
    unit = np.ldexp(1.0, np.frexp(np.abs(values).max())[1])
    scaled = values / unit
    if np.ptp(scaled) > 4 * np.finfo(float).eps:
        return float(scaled.mean() * unit), max(float(scaled.std() * unit), 1 / LARGEST)
    size = abs(float(values[0]))
    return float(values[0]), max(_STILL * min(size or 1, 1), 1e-13 * size, 1 / LARGEST)
