"""A fitted series, as plain arrays."""

import msgspec
import polars as pl

from monitor.core.arrays import Floats
from monitor.detectors.density.calibration import ScoreCalibration
from monitor.detectors.series.surprise import Surprise
from monitor.detectors.svm import Seen, Svm

_QUIET_SAMPLES = 30
_QUIET_SECONDS = (300.0, 1800.0)
_FEWEST_QUIET_SAMPLES = 3


class SeriesDetector(msgspec.Struct, frozen=True, kw_only=True):
    surprise: Surprise
    rarity: ScoreCalibration
    log_epsilon: float
    score_threshold: float
    longest_gap: float  # between two samples of a key, that the history has had more than once
    machine: Svm | None = None

    def see(self, deviations: Floats, text: pl.Series | None = None) -> Seen:
        log_p = self.surprise.log_density(deviations)
        return Seen(deviations, log_p, self.rarity.score(log_p), text)


def quiet_spell(spacing: float) -> float:
    """The seconds without an anomaly that end an incident, given those between a key's samples."""
    least, most = _QUIET_SECONDS
    return max(min(max(_QUIET_SAMPLES * spacing, least), most), _FEWEST_QUIET_SAMPLES * spacing)
