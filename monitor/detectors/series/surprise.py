"""One Gaussian over the residuals of a forecast."""

from typing import NamedTuple

import msgspec
import numpy as np

from monitor.core.arrays import Floats
from monitor.detectors.series.season import Singles

SHORT, LONG = 3, 12  # samples in the two averages
LASTING = 10  # samples that make a change more than a spike


class Residuals(NamedTuple):
    """Each is (n, d), with 0 for a missing value."""

    now: Singles
    short: Singles  # the mean of the key's last SHORT residuals, this one included
    long: Singles
    previous: Singles  # those three, one sample earlier
    previous_short: Singles
    previous_long: Singles
    held: Singles  # how far off all of the last LASTING have been, on one side

    @property
    def before(self) -> tuple[Singles, Singles, Singles]:
        return self.previous, self.previous_short, self.previous_long

    def views(self, carry: Singles) -> tuple[Singles, Singles, Singles]:
        """The jump from what the last samples foretold, and the two averages. `carry` is (3, d)."""
        foretold = sum(weight * earlier for weight, earlier in zip(carry, self.before, strict=True))
        return self.now - foretold, self.short, self.long


class Surprise(msgspec.Struct, frozen=True, kw_only=True):
    carry: Singles  # (3, d): how much of each of `Residuals.before` is still there a sample later
    scales: Singles  # (3, d): about the standard deviation of each view
    knee: Singles  # (d,): past so many deviations a feature counts logarithmically, as under Student's t
    whitener: Floats | None  # (d, d): undoes the correlations; None where there are too many features for that
    lasting: Singles | None = None  # (d,): in a young model, a feature that is `held` further off than this
    decisive: float = 0.0  # counts as so many deviations at least, which is an anomaly by itself

    def deviations(self, residuals: Residuals) -> Floats:
        """(n, d): each feature by its most striking view, signed, and with its heavy tail drawn in."""
        sign = np.sign(residuals.now)
        size = np.abs(residuals.now)
        jump, short, long = (view * sign for view in residuals.views(self.carry))
        # No view counts for more than the shorter ones bear out: the first good samples after a fault are normal.
        z = np.zeros_like(size)
        for view, scale in zip((jump, short, np.minimum(long, short)), self.scales, strict=True):
            np.maximum(z, np.minimum(view, size) / (scale * self.knee), out=z)
        np.sqrt(np.log1p(np.square(z.clip(max=1e18, out=z), out=z), out=z), out=z)
        z *= self.knee
        if self.lasting is not None:
            np.maximum(z, (residuals.held > self.lasting) * np.float32(self.decisive), out=z)
        deviations: Floats = np.multiply(z, sign, dtype=np.float64)
        return deviations

    def log_density(self, deviations: Floats) -> Floats:
        return self.log_peak - self.distance(deviations) / 2

    def distance(self, deviations: Floats) -> Floats:
        """The squared Mahalanobis distance, (n,)."""
        white = deviations if self.whitener is None else deviations @ self.whitener
        distance: Floats = np.einsum("ij,ij->i", white, white)
        return distance

    @property
    def log_peak(self) -> float:
        """log p at a distance of 0. At any other it is less by half the distance."""
        log_determinant = 0.0 if self.whitener is None else np.log(self.whitener.diagonal()).sum()
        return float(log_determinant - len(self.knee) * np.log(2 * np.pi) / 2)
