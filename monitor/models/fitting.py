"""Fits a detector."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from monitor.config.settings import ModelSettings, Threshold
from monitor.data import Floats, Kind
from monitor.models.detector import Detector
from monitor.models.mixture import Mixture
from monitor.models.rarity import Rarity
from monitor.models.transforms import fit_scaler, wanted


@dataclass(frozen=True, slots=True)
class Labelled:
    x: Floats
    anomalous: NDArray[np.bool_]
    text: pl.Series | None = None


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    samples: int


def fit_detector(
    x: Floats,
    names: Sequence[str],
    kinds: Sequence[Kind],
    model: ModelSettings,
    threshold: Threshold,
    labelled: Labelled | None = None,
    *,
    in_time: bool = False,
) -> tuple[Detector, Summary]:
    scaler = fit_scaler(x, wanted(names, kinds, model))
    z, log_jacobian = scaler.forward(x)
    filled = np.nan_to_num(z)

    def fit(rows: Floats) -> Mixture:
        scatter = np.cov(rows.T, bias=True).reshape(len(names), -1) + 1e-9 * np.eye(len(names))
        return Mixture.of(
            np.ones(1), rows.mean(axis=0)[None], (np.diag(scatter) if model.kind == "gaussian" else scatter)[None]
        )

    fold = np.arange(len(x)) * 20 // len(x) % 5
    held_out = [fit(filled[fold != f]).log_density(z[fold == f])[0] + log_jacobian[fold == f] for f in range(5)]
    rarity = Rarity.of(np.concatenate(held_out))
    log_epsilon = float(np.log(threshold.epsilon)) if threshold.epsilon else rarity.log_p(-np.log10(threshold.rate))
    score = float(rarity.score(np.array([log_epsilon]))[0])
    detector = Detector(
        scaler=scaler, mixture=fit(filled), rarity=rarity, log_epsilon=log_epsilon, score_threshold=score
    )
    return detector, Summary(samples=len(x))
