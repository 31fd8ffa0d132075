"""History in, model out."""

from monitor.bundle import Job, Model, is_series
from monitor.training.rows import fit_rows
from monitor.training.series import fit_series


def train(job: Job) -> Model:
    """Raises Failure where the history does not allow a fit."""
    return fit_series(job) if is_series(job.settings, job.history) else fit_rows(job)
