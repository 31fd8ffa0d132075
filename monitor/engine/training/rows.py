"""The model of a stream whose samples are judged one by one: table rows, sessions, or any with a textbook model."""

import msgspec
import numpy as np
import polars as pl

from monitor.config import Settings
from monitor.core.errors import Misuse
from monitor.core.records import INCIDENT, LABEL, TEXT, TIME, Samples
from monitor.detectors.density.fitting import fit_detector
from monitor.detectors.threshold import Labelled
from monitor.engine.training.forecast import pooled
from monitor.engine.training.second_stage import Ordinary, with_svm
from monitor.features.columns import fit_columns
from monitor.state.model_file import Job, Model


def fit_rows(job: Job) -> Model:
    settings, history, rate = job.settings, job.history, job.settings.threshold.rate
    if INCIDENT in history:
        history = history.filter(~history[INCIDENT].fill_null(False))
    columns = fit_columns(history, settings, job.schema)
    keyed = settings.key and not settings.session and len(history) and columns.names
    forecast, x = pooled(history, columns, job) if keyed else (None, columns.matrix(history))
    labelled = None
    if (later := job.validation) is not None:
        taken = pooled(later, columns, job, forecast)[1] if forecast else columns.matrix(later)
        labelled = Labelled(taken, later[LABEL].fill_null(False).to_numpy(), _text(later, settings))
    in_time = history[TIME].null_count() < len(history)
    detector, summary = fit_detector(
        x, columns.names, columns.kinds, settings.model, settings.threshold, labelled, in_time=in_time
    )
    usual = Ordinary(x, _text(history, settings), lambda values: float(np.quantile(values, 1 - rate, method="higher")))
    model = job.model(columns, detector=detector, forecast=forecast, summary=msgspec.to_builtins(summary))
    return with_svm(model, job, labelled, usual)


def _text(samples: Samples, settings: Settings) -> pl.Series | None:
    if settings.model.svm.kernel == "string" and TEXT not in samples:
        raise Misuse(
            "model.svm.kernel is string, but windows and sessions have no text of their own. "
            "Use rbf, or score each record with window: none."
        )
    return samples[TEXT] if settings.model.svm.kernel == "string" else None
