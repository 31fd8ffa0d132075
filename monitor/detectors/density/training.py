"""Fits the detector of independent rows: each key's norm, then the density, then the SVM."""

from typing import Any

import msgspec
import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.config import ModelSettings
from monitor.core.arrays import GOLDEN, Floats, Singles, median
from monitor.core.errors import Misuse
from monitor.core.keys import ByKey, KeyTable
from monitor.core.scores import Matrix, Observations
from monitor.detectors.density.detector import DensityDetector, DensityState
from monitor.detectors.density.fitting import fit_detector
from monitor.detectors.density.keys import STEP_ROWS, Baselines, KeyNorm
from monitor.detectors.density.scaling import Scaler, fit_scaler, transforms_asked
from monitor.detectors.threshold import Labelled
from monitor.detectors.training import FirstStage, Ordinary, TrainingData, second_stage

_ENOUGH = 2_000  # rows, to tell a scale by
_WILD = 1_000  # times the usual range: a value further out must not decide the units


def fit_density(data: TrainingData) -> tuple[DensityDetector, DensityState | None, dict[str, Any]]:
    """Returns the detector, the baselines of the history's keys if it has any, and a summary."""
    settings, [history] = data.settings, data.history
    assert isinstance(history.values, Matrix)
    if settings.model.svm.kernel == "string" and history.text is None:
        raise Misuse(
            "model.svm.kernel is string, but windows and sessions have no text of their own. "
            "Use rbf, or score each record with window: none."
        )
    names = tuple(each.name for each in history.values.features)
    kinds = [each.kind for each in history.values.features]
    keyed = settings.key and not settings.session and history.values.x.size
    norm = _fit_norm(history, history.values.x, names) if keyed else None

    def taken(observations: Observations, baselines: Baselines | None) -> Floats:
        assert isinstance(observations.values, Matrix)
        return baselines.normalise(observations).x if baselines else observations.values.x

    baselines = Baselines(norm) if norm else None
    x, labelled = taken(history, baselines), None
    for later in data.validation:
        assert data.anomalous is not None
        labelled = Labelled(taken(later, Baselines(norm) if norm else None), data.anomalous, later.text)
    density, report = fit_detector(x, names, kinds, settings.model, settings.threshold, labelled, in_time=data.timed)

    rate = settings.threshold.rate
    usual = Ordinary(names, x, history.text, lambda values: float(np.quantile(values, 1 - rate, method="higher")))
    first = FirstStage(density.see, density.log_epsilon, density.score_threshold, of_series=False)
    svm, entries = second_stage(data, first, usual, density.see(labelled.x, labelled.text) if labelled else None)
    summary = msgspec.to_builtins(report)
    summary["notes"] += [entries.pop("note")] if "note" in entries else []
    state = DensityState(baselines=baselines) if baselines else None
    return DensityDetector(density=replace(density, svm=svm), keys=norm), state, summary | entries


def _fit_norm(history: Observations, x: Floats, names: tuple[str, ...]) -> KeyNorm:
    unbounded = np.full(len(names), np.inf, np.float32)
    norm = KeyNorm(names=names, scaler=_scaler(x, names), lowest=-unbounded, highest=unbounded)
    seen, by_key = Baselines(norm).normalise(history), ByKey.of(KeyTable({}).slots(history.keys))
    assert seen.level is not None and seen.residual is not None
    # A key's first levels stand on a row or two.
    settled = np.arange(len(x)) - by_key.first[by_key.owner] >= min(STEP_ROWS, len(x) // len(by_key.first) // 2)
    level = seen.level[by_key.order][settled]
    lowest, highest = level.min(axis=0), level.max(axis=0)
    counts = (by_key.last - by_key.first + 1)[:, None]
    totals = np.add.reduceat(np.abs(seen.residual[by_key.order]), by_key.first, dtype=np.float64)
    sizes: Singles = (totals / counts).astype(np.float32)
    spread = np.nan_to_num(median(np.where(sizes > 0, sizes, np.nan).T), nan=1)
    return replace(norm, lowest=2 * lowest - highest, highest=2 * highest - lowest, spread=spread)


def _scaler(x: Floats, names: tuple[str, ...]) -> Scaler:
    some = x[np.arange(len(x)) * GOLDEN % 1 * len(x) < _ENOUGH]  # every nth row might be of one key
    usual = pl.DataFrame(some, orient="row").fill_nan(None)
    low, high = (usual.quantile(share).to_numpy()[0].astype(float) for share in (0.05, 0.95))
    with np.errstate(all="ignore"):
        reach = np.where(high > low, _WILD * (high - low), np.inf)
        least, most = np.fmin.reduce(x), np.fmax.reduce(x)
        some = np.vstack([some, least, most]).clip(np.fmax(low - reach, -np.inf), np.fmin(high + reach, np.inf))
    scaler = fit_scaler(some, transforms_asked(names, ["gauge"] * len(names), ModelSettings()))
    # A feature that never moved is measured in its own size.
    size = np.where(scaler.centre == 0, 1, np.abs(scaler.centre))
    return replace(scaler, spread=np.where(least == most, size, scaler.spread))
