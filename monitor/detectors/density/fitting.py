"""Fits the density detector on a history.

The steps are those of the textbook: transform, z-score, PCA, k-means, and a Gaussian for each group. Five-fold
cross-validation then gives every row a density from Gaussians that have not seen it, and ε is a quantile of those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from monitor.config.settings import ModelSettings, Threshold, Transform
from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.errors import Failure
from monitor.core.series import Kind
from monitor.detectors.density import trimming
from monitor.detectors.density.calibration import ScoreCalibration
from monitor.detectors.density.detector import Density
from monitor.detectors.density.gaussians import MixtureConfig, cross_fit, filled, principal_axes
from monitor.detectors.density.mixture import Mixture
from monitor.detectors.density.scaling import Scaler, fit_scaler, transforms_asked
from monitor.detectors.density.selection import WIDEST, choose_config
from monitor.detectors.threshold import Labelled, best_log_epsilon

FEWEST_SAMPLES = 5
_FOLDS = 5
_BLOCKS_IN_TIME = 20
_SAME_SPREAD = 0.05  # two spreads within this share of each other are much the same


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """What a fit found, for people to read."""

    samples: int
    trimmed: int  # of those, left out as not normal
    features: list[str]
    transforms: dict[str, str]
    covariance: str
    components: int | None
    variances: list[float]  # each principal component's share
    clusters: int | None
    distortions: list[tuple[int, float]]  # for each k that was tried
    log_epsilon: float
    epsilon_from: str
    svm: str | None = None
    notes: list[str]  # warnings


@dataclass(frozen=True, slots=True)
class _Density:
    scaler: Scaler
    config: MixtureConfig
    mixture: Mixture
    distortions: dict[int, float]
    variances: Floats
    held_out: Floats  # the log density of every row given, from a fit that had not seen the row

    def log_p(self, x: Floats) -> Floats:
        z, log_jacobian = self.scaler.forward(x)
        return self.mixture.log_density(z)[0] + log_jacobian


def fit_detector(
    x: Floats,
    names: Sequence[str],
    kinds: Sequence[Kind],
    model: ModelSettings,
    threshold: Threshold,
    labelled: Labelled | None = None,
    *,
    in_time: bool = False,
) -> tuple[Density, Summary]:
    """Fits a detector on x (n, d), which has NaN for missing, and returns it with a summary.

    `labelled` picks ε. With `in_time`, neighbouring rows are held out together.
    """
    n, d = x.shape
    if not d:
        raise Failure("There is no feature to fit on. `anomaly-monitor inspect` shows how each field is read.")
    if n < FEWEST_SAMPLES:
        raise Failure(f"There are {n} samples, and a fit needs at least {FEWEST_SAMPLES}. Give more history.")
    order = np.arange(n) * min(n, _BLOCKS_IN_TIME) // n if in_time else np.random.default_rng(0).permutation(n)
    density, clean = _trimmed_density(x, order % _FOLDS, names, kinds, model)

    calibration = ScoreCalibration.of(density.held_out[clean])
    # Rows that repeat exactly may all score lower in the final fit than when held out, and must not all be flagged.
    seen = np.sort(density.log_p(x)[clean])[int(threshold.rate * clean.sum())]
    log_epsilon, source = (
        min(calibration.log_p(-np.log10(threshold.rate)), float(seen - 1e-6 * (1 + abs(seen)))),
        "rate",
    )
    if threshold.given_log_epsilon is not None:
        log_epsilon, source = threshold.given_log_epsilon, "setting"
    elif labelled and 0 < labelled.anomalous.sum() < len(labelled.x):
        log_epsilon, source = best_log_epsilon(density.log_p(labelled.x), labelled.anomalous, log_epsilon), "labels"
    detector = Density(
        scaler=density.scaler,
        mixture=density.mixture,
        calibration=calibration,
        log_epsilon=log_epsilon,
        score_threshold=float(calibration.score(np.array([log_epsilon]))[0]),
    )

    notes = []
    if n < 10 * d:
        notes.append(f"There are fewer than ten samples for each feature ({n:,} for {d:,}), so the fit is rough.")
    if source == "rate" and n * threshold.rate < 1:
        notes.append(
            f"ε is extrapolated: measuring a rate of {threshold.rate:g} takes {1 / threshold.rate:,.0f} samples."
        )
    if labelled and source == "rate":
        notes.append("The labels did not pick ε: that takes both normal samples and anomalies.")
    if empty := [name for name, spread in zip(names, density.scaler.spread, strict=True) if not spread]:
        notes.append(f"The history has no value for {', '.join(empty)}, which will be ignored.")
    groups = len(density.mixture.weights)
    return detector, Summary(
        samples=n,
        trimmed=int((~clean).sum()),
        features=list(names),
        transforms={name: formula for index, name in enumerate(names) if (formula := density.scaler.formula(index))},
        covariance="diagonal" if density.config.independent else "full",
        components=density.config.components,
        variances=(density.variances / (density.variances.sum() or 1)).tolist(),
        clusters=groups if density.distortions else None,
        distortions=list(density.distortions.items()),
        log_epsilon=log_epsilon,
        epsilon_from=source,
        notes=notes,
    )


def _trimmed_density(
    x: Floats, fold: Indices, names: Sequence[str], kinds: Sequence[Kind], model: ModelSettings
) -> tuple[_Density, Flags]:
    """Returns the density of the rows that are normal, and which rows those are."""
    transforms, clean = transforms_asked(names, kinds, model), np.ones(len(x), bool)
    if model.contamination == 0 or (model.contamination is None and model.kind != "auto"):
        return _density(x, clean, fold, transforms, model), clean
    # A user who gives the share of faults leaves it to the densities to say which rows those are.
    failed = ~clean if model.contamination else trimming.rare_failures(x, names, kinds)
    clean = ~trimming.gross_errors(x) & ~failed
    if model.contamination:
        independent = model.kind == "gaussian" or x.shape[1] > WIDEST
        z = filled(fit_scaler(x[clean], transforms).forward(x)[0], independent)
        # One Gaussian also doubts rare normal rows, so it takes too many, and the real model lets some back in.
        clean &= ~trimming.outliers(z, min(2 * model.contamination, 0.5), independent)
    first = _density(x, clean, fold, transforms, model)
    left_out = (
        trimming.least_likely(first.held_out, model.contamination)
        if model.contamination
        else trimming.far_below(x, first.held_out, failed)
    )
    if (left_out == ~clean).all():
        return first, clean
    return _density(x, ~left_out, fold, transforms, model, first), ~left_out


def _density(
    x: Floats,
    clean: Flags,
    fold: Indices,
    transforms: Sequence[Transform | None],
    model: ModelSettings,
    first: _Density | None = None,
) -> _Density:
    """Fits on the `clean` rows. `first` is an earlier fit, which left out other rows."""
    scaler = fit_scaler(_rows(x, clean), transforms)
    z, log_jacobian = scaler.forward(x)
    wide = x.shape[1] > WIDEST and model.pca is None
    whole, part = filled(_rows(z, clean), model.kind == "gaussian" or wide), fold[clean]
    # Choosing the number of groups takes most of the time. It stands if k-means would see much the same z-scores.
    if first and np.allclose(scaler.spread, first.scaler.spread, rtol=_SAME_SPREAD, atol=0):
        config, distortions = choose_config(whole, part, model, first.config.clusters)[0], first.distortions
    else:
        config, distortions = choose_config(whole, part, model)
    mixtures = cross_fit(whole, part, _FOLDS, config)
    mixture, held_out = next(mixtures), log_jacobian
    for index, without in enumerate(mixtures):
        held_out[fold == index] += without.log_density(_rows(z, fold == index))[0]
    variances = np.empty(0) if wide else principal_axes(whole)[0]
    return _Density(scaler, config, mixture, distortions, variances, held_out)


def _rows(x: Floats, chosen: Flags) -> Floats:
    """Returns x[chosen] in column order, and without a copy if that is all of x."""
    return x if chosen.all() else x.T.take(np.flatnonzero(chosen), axis=1).T
