"""History in, model out."""

import polars as pl
from msgspec.structs import replace

from monitor.core import codec
from monitor.core.records import TIME
from monitor.engine.training.rows import fit_rows
from monitor.engine.training.series import fit_series
from monitor.state.model_file import Job, Model, is_series


def train(job: Job) -> Model:
    """Raises Failure where the history does not allow a fit."""
    history = pl.concat([*map(codec.unpacked, job.earlier), job.history], how="diagonal", rechunk=True)
    job = replace(job, history=history, earlier=[])
    # Where time stands still, there is nothing to forecast.
    in_time = is_series(job.settings, job.history) and job.history[TIME].n_unique() > 1
    return fit_series(job) if in_time else fit_rows(job)
