"""From input of any length to the bounded samples that `fit` trains, validates and tests on."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from monitor.config import Settings
from monitor.core.arrays import GOLDEN
from monitor.core.records import INCIDENT, LABEL, TIME, Samples
from monitor.engine.observing import online_detector
from monitor.features.samples import EVIDENCE, EXAMPLES

log = logging.getLogger(__name__)

CELLS = 10_000_000
_MOSTLY = 0.75  # some tools write 1 for normal
_CELLS_OF_A_LIST = 100
_PLACE = "§place"


class Split(NamedTuple):
    train: Samples
    validation: Samples | None
    test: Samples | None


def gather(parts: Iterable[Samples], settings: Settings, cells: int = CELLS) -> tuple[Samples | None, int]:
    """Returns the samples, and how many there were. Of too many, a series keeps the latest, and rows an even share."""
    kept: list[Samples] = []
    seen, held, most, share = 0, 0, 0, 1.0
    for part in parts:
        place = np.arange(seen, seen + len(part)) * GOLDEN % 1
        seen += len(part)
        online = online_detector(settings, part)
        part = part.drop(EXAMPLES if online else EVIDENCE, strict=False)
        kept.append(part.with_columns(pl.Series(_PLACE, place)).filter(place < share))
        held += len(kept[-1])
        most = most or cells // sum(_CELLS_OF_A_LIST if kind.is_nested() else 1 for kind in part.dtypes)
        if held > most and online:
            while held - len(kept[0]) >= most:
                held -= len(kept.pop(0))
            continue
        while held > most:
            share *= 0.75
            for index, old in enumerate(kept):  # one at a time, so that they are never all held twice
                kept[index] = old.filter(old[_PLACE] < share)
            held = sum(map(len, kept))
    if not kept:
        return None, seen
    samples = pl.concat(kept, how="diagonal").drop(_PLACE).tail(most)
    # Many tools export the newest row first.
    return (samples.sort(TIME, maintain_order=True) if online_detector(settings, samples) else samples), seen


def split(samples: Samples, validation: Samples | None, settings: Settings) -> Split:
    """Labelled anomalies are never trained on. Where they are the only labels that we have, they are shared out:

    60% of the normal samples train, 20% and half of the anomalies pick ε, and the rest test.
    """
    anomalous = samples.get_column(LABEL, default=pl.Series([False] * len(samples))).fill_null(False).to_numpy()
    samples = samples.with_columns(pl.Series(INCIDENT, anomalous))
    if validation is not None or not anomalous.any():
        return Split(samples, validation, None)
    if anomalous.mean() > _MOSTLY:
        log.warning(
            "%d%% of the samples have the label 1, which marks an anomaly. If it means normal, swap the labels.",
            100 * anomalous.mean(),
        )
    if timed := samples[TIME].null_count() < len(samples):
        order = samples[TIME].arg_sort().to_numpy()
    else:
        order = np.random.default_rng(0).permutation(len(samples))
    part = np.empty(len(samples), np.intp)
    if online_detector(settings, samples) or (
        timed and settings.key
    ):  # a baseline follows its past, which must be unbroken
        part[order] = np.digitize(np.arange(len(order)) / len(order), (0.6, 0.8))
    else:
        for rows, shares in (order[~anomalous[order]], (0.6, 0.8)), (order[anomalous[order]], (0, 0.5)):
            part[rows] = np.digitize(np.arange(len(rows)) / max(1, len(rows)), shares)
    return Split(samples.filter(part == 0), *(samples.filter(part == index).drop(INCIDENT) for index in (1, 2)))
