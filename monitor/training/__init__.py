"""History in, model out."""

from monitor.bundle import Job, Model
from monitor.training.rows import fit_rows


def train(job: Job) -> Model:
    """Raises Failure where the history does not allow a fit."""
    return fit_rows(job)
