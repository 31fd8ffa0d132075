"""The interface of a detector, and the only place that chooses between the kinds."""

from typing import Any, Protocol, TypeAlias

from monitor.config import Settings
from monitor.core.arrays import Indices
from monitor.core.scores import Explanation, Observations, Scores
from monitor.core.series import ScoredPoints
from monitor.detectors.density.detector import DensityDetector, DensityState
from monitor.detectors.seasonal.detector import SeasonalDetector
from monitor.detectors.seasonal.state import OrdinarySamples, SeasonalState
from monitor.detectors.training import TrainingData

AnyDetector: TypeAlias = DensityDetector | SeasonalDetector
DetectorState: TypeAlias = DensityState | SeasonalState


class Detector(Protocol):
    """The part of a model that a fit decides. It never changes: all that does is in a state of its own type."""

    @property
    def online(self) -> bool:
        """Whether it takes points and learns from each as it comes. If not, it takes a matrix, and learns by refits."""

    @property
    def score_threshold(self) -> float:
        """The score at ε."""

    @property
    def step(self) -> float:
        """The usual seconds between two samples of a key, or 0 where samples are independent."""

    @property
    def quiet(self) -> float:
        """The seconds without an anomaly that end an incident; or the samples, where they have no time."""

    def log_p_at(self, score: float) -> float:
        """Returns the log density that has this score."""

    def start(self, previous: DetectorState | None) -> DetectorState:
        """Returns a state to score with. It goes on from that of an earlier detector as far as it can."""

    def score(self, state: Any, observations: Observations, settings: Settings) -> Scores:
        """Scores samples in their order, and moves the state on past them."""

    def explain(self, scores: Any, rows: Indices) -> Explanation:
        """Finds the features that are furthest off in some of the samples that were scored."""

    def points(self, scores: Any, rows: Indices) -> ScoredPoints:
        """Returns each value of at least these samples, with the band that it was expected in."""


def first_detector(settings: Settings, *, timed: bool) -> AnyDetector | None:
    """Returns the detector that a stream learns with from its first sample, or None if it has to be fitted first.

    Samples are `timed` if each says something of the next. Settings that describe a density of the values themselves
    ask for every sample to be judged by itself all the same.
    """
    model = settings.model
    of_rows = model.kind != "auto" or model.pca or model.clusters or model.contamination or model.svm.kernel == "string"
    return SeasonalDetector() if timed and not (of_rows or settings.session) else None


def fit(data: TrainingData, *, online: bool) -> tuple[AnyDetector, DetectorState | None, dict[str, Any]]:
    """Returns a detector, any state that it has learnt from the history, and a summary for people to read."""
    # Only now, since fitting needs libraries that scoring does not.
    if online:
        from monitor.detectors.seasonal.fitting import fit_seasonal

        return fit_seasonal(data)
    from monitor.detectors.density.training import fit_density

    return fit_density(data)


def ordinary_samples(state: DetectorState | None) -> OrdinarySamples | None:
    """Returns what a refit needs of a state, in place of a history."""
    return state.ordinary if isinstance(state, SeasonalState) else None


def series_count(state: DetectorState | None) -> int:
    """Returns how many series a state holds."""
    return len(state.names) if isinstance(state, SeasonalState) else 0
