"""What the SVM is taught from: labelled validation data, or else the incidents that people have labelled."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.core.arrays import Floats
from monitor.core.incident import Incident, Signature
from monitor.detectors.density.detector import Detector
from monitor.detectors.series.detector import SeriesDetector
from monitor.detectors.svm import TrainingSet
from monitor.detectors.threshold import Labelled
from monitor.state.model_file import Job, Model

_FEWEST_SAMPLES = 5  # of each class
_FEWEST_EVENTS = 3
_STRETCHES = 20  # of normal samples in time, which are held out whole
_ORDINARY_ROWS = 2_000


class Ordinary(NamedTuple):
    """The normal history, as the detector takes it."""

    x: Floats
    text: pl.Series | None
    seldom: Callable[[Floats], float]  # given a value for each sample: the level that the threshold lets them pass


def with_svm(model: Model, job: Job, labelled: Labelled | None, usual: Ordinary) -> Model:
    """Validation data trains it only where the settings name a kernel; labelled incidents always do."""
    settings, detector = job.settings.model.svm, model.series or model.detector
    assert detector
    labelled = labelled if settings.kernel else None
    lessons = _from_validation(detector, labelled) if labelled else _from_feedback(model, detector, job, usual)
    if isinstance(lessons, str):
        notes = [f"The SVM stays out: {lessons}"] if settings.kernel else []
        return replace(model, summary=model.summary | {"notes": model.summary["notes"] + notes})
    if model.series:  # its deviations have their tails drawn in, so a fault would pass for a backup of a fifth its size
        lessons = lessons._replace(excuses=np.zeros_like(lessons.excuses))

    from monitor.detectors.svm_fitting import fit_svm  # scikit-learn takes a second to import

    rare = -np.log10(job.settings.threshold.rate) if labelled else detector.score_threshold
    machine, words = fit_svm(lessons, settings, float(rare))
    if not labelled:
        # A few incidents do not say how common faults are, so what they add is held to the threshold's own budget.
        seen = detector.see(usual.x, usual.text)
        decisions = machine.decision(seen)
        decisions[seen.log_p < detector.log_epsilon] = decisions.min()
        machine = replace(machine, cut=usual.seldom(decisions))
    return replace(
        model,
        detector=model.detector and replace(model.detector, machine=machine),
        series=model.series and replace(model.series, machine=machine),
        summary=model.summary | {"svm": words},
    )


def _from_validation(detector: Detector | SeriesDetector, labelled: Labelled) -> TrainingSet | str:
    anomalous, event = labelled.anomalous, np.arange(len(labelled.x))
    anomalies, normals = int(anomalous.sum()), int((~anomalous).sum())
    if min(anomalies, normals) < _FEWEST_SAMPLES:
        return (
            f"it needs {_FEWEST_SAMPLES} labelled anomalies and as many normal samples, "
            f"and has {anomalies:,} and {normals:,}."
        )
    if isinstance(detector, SeriesDetector):
        runs = np.diff(anomalous, prepend=False).cumsum()
        event = np.where(anomalous, runs, (~anomalous).cumsum() * _STRETCHES // normals)
        if (faults := len(np.unique(runs[anomalous]))) < _FEWEST_EVENTS:
            return f"a series needs {_FEWEST_EVENTS} separate runs of labelled anomalies, and has {faults}."
    return TrainingSet(detector.see(labelled.x, labelled.text), anomalous, event, ~anomalous)


def _from_feedback(model: Model, detector: Detector | SeriesDetector, job: Job, usual: Ordinary) -> TrainingSet | str:
    """The samples of labelled incidents, with some of the history as further normal ones."""
    names = model.columns.names

    def usable(incidents: list[Incident]) -> list[Signature]:
        return [
            each
            for each in (incident.signature for incident in incidents)
            if each.rows
            and each.series == bool(model.series)
            and not set(each.features).isdisjoint(names)
            and (usual.text is None or len(each.texts) == len(each.rows))
        ]

    faults, dismissed = usable(job.feedback.anomalous), usable(job.feedback.normal)
    if len(faults) < _FEWEST_EVENTS or len(usual.x) < _FEWEST_SAMPLES:
        return f"it needs --validation, or {_FEWEST_EVENTS} incidents that are labelled `anomaly`."
    some = np.arange(0, len(usual.x), len(usual.x) // _ORDINARY_ROWS + 1)
    some = some[some * _STRETCHES // len(usual.x) % 2 == 0]  # the cut must meet samples that it was not trained on
    told = [*faults, *dismissed]
    x = np.concatenate([*(_by_name(each, names) for each in told), usual.x[some]])
    text = usual.text
    if text is not None:
        text = pl.Series([line for each in told for line in each.texts]).append(text[some])
    incident = np.repeat(np.arange(len(told)), [len(each.rows) for each in told])
    event = np.append(incident, len(told) + some * _STRETCHES // len(usual.x))
    # What is fine on one key may be a fault on another, and a silence is excused only at its hours.
    excuses = [at for at, each in enumerate(dismissed, len(faults)) if not (job.settings.key or each.silent)]
    return TrainingSet(detector.see(x, text), event < len(faults), event, np.isin(event, excuses))


def _by_name(signature: Signature, names: tuple[str, ...]) -> Floats:
    """The features may have changed since the incident."""
    known = dict(zip(signature.features, np.array(signature.rows, float).T, strict=True))
    missing = np.full(len(signature.rows), 0 if signature.series else np.nan)
    return np.column_stack([known.get(name, missing) for name in names])
