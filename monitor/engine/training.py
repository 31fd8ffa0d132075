"""History in, model out."""

import copy
from collections.abc import Iterator

import numpy as np
import polars as pl

from monitor.core import codec
from monitor.core.records import INCIDENT, LABEL, TIME, Samples
from monitor.core.scores import Observations
from monitor.detectors.detector import fit
from monitor.detectors.training import TrainingData
from monitor.engine.observing import Observer, online_detector
from monitor.features.columns import fit_columns
from monitor.state.schema import Job, Learnt, Model

_PIECE = 8_192  # samples that a detector which learns as it goes is given at once


def train(job: Job) -> Model:
    """Fits a model. It raises Failure where the history does not allow that."""
    history = pl.concat([*map(codec.unpacked, job.earlier), job.history], how="diagonal", rechunk=True)
    # Where time stands still, there is nothing to forecast.
    online = job.ordinary is not None or (bool(online_detector(job.settings, history)) and history[TIME].n_unique() > 1)
    if not online and INCIDENT in history:
        history = history.filter(~history[INCIDENT].fill_null(False))
    columns = None if online else fit_columns(history, job.settings, job.schema)
    observer = Observer(job.settings, columns)

    def observed(samples: Samples, by: Observer) -> Iterator[Observations]:
        for piece in samples.iter_slices(_PIECE) if online else [samples]:
            times = piece[TIME].forward_fill().backward_fill().fill_null(0).to_numpy()
            held = piece[INCIDENT].fill_null(False).to_numpy() if INCIDENT in piece else np.zeros(len(piece), bool)
            yield by.observe(piece, job.schema, times, held)

    def validation(samples: Samples) -> Iterator[Observations]:
        """Goes on from the history, whose own series must stay as that left them."""
        series = copy.deepcopy(observer.snapshot())
        yield from observed(samples, Observer(job.settings, columns, series))

    data = TrainingData(
        settings=job.settings,
        history=observed(history, observer),
        timed=TIME in history and history[TIME].null_count() < len(history),
        ordinary=job.ordinary,
        validation=() if job.validation is None else validation(job.validation),
        anomalous=None if job.validation is None else job.validation[LABEL].fill_null(False).to_numpy(),
        feedback=job.feedback,
    )
    detector, state, summary = fit(data, online=online)
    learnt = Learnt(state, observer.snapshot()) if state else None
    return Model(
        settings=job.settings,
        schema=job.schema,
        plan=job.plan,
        detector=detector,
        columns=columns,
        learnt=learnt,
        summary=summary,
    )


class FitWhenNeeded:
    """A fit in this process, which is made only if the input lasts until the model would take effect."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def done(self) -> bool:
        """Returns True, since there is nothing to wait for."""
        return True

    def cancel(self) -> bool:
        """Returns True, since nothing has begun."""
        return True

    def result(self) -> Model:
        """Makes the fit."""
        return train(self._job)
