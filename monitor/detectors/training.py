"""What a detector is fitted from, and how labels become a training set for its SVM."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from monitor.config import Settings
from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.incident import Feedback, Incident, Signature
from monitor.core.scores import Observations
from monitor.detectors.seasonal.state import OrdinarySamples
from monitor.detectors.svm import Seen, Svm, TrainingSet

_FEWEST_SAMPLES = 5  # of each class
_FEWEST_EVENTS = 3
_RUNS = 20  # of normal samples in time, which are held out whole
_ORDINARY_ROWS = 2_000


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """All that a fit may depend on."""

    settings: Settings
    history: Iterable[Observations]  # in order; one piece for a detector that takes a matrix
    timed: bool
    ordinary: OrdinarySamples | None = None  # in place of the history, from a stream that has learnt as it went
    validation: Iterable[Observations] = ()
    anomalous: Flags | None = None  # the labels of the validation samples
    feedback: Feedback = Feedback()  # noqa: RUF009


class Ordinary(NamedTuple):
    """Normal samples, as the first stage takes them."""

    names: tuple[str, ...]
    x: Floats
    text: pl.Series | None
    seldom: Callable[[Floats], float]  # given a value for each sample: the level that the threshold lets them pass


class FirstStage(NamedTuple):
    """What the SVM needs to know of the detector before it."""

    see: Callable[[Floats, pl.Series | None], Seen]
    log_epsilon: float
    score_threshold: float
    of_series: bool


def second_stage(
    data: TrainingData, first: FirstStage, usual: Ordinary, validation: Seen | None
) -> tuple[Svm | None, dict[str, object]]:
    """Trains the SVM if there are labels enough, and returns it with its entries for the summary.

    Validation data trains it only where the settings name a kernel. Labelled incidents always do.
    """
    settings = data.settings.model.svm
    if validation and settings.kernel and data.anomalous is not None:
        examples, rare = _from_validation(validation, data.anomalous, first), -np.log10(data.settings.threshold.rate)
    else:
        examples, rare, validation = _from_feedback(data, first, usual), first.score_threshold, None
    if isinstance(examples, str):
        return None, {"note": f"The SVM stays out: {examples}"} if settings.kernel else {}
    if first.of_series:  # Normal scores have their tails drawn in, so a fault could pass for a much smaller backup.
        examples = examples._replace(excuses=np.zeros_like(examples.excuses))
    from monitor.detectors.svm_fitting import fit_svm  # scikit-learn takes a second to import

    svm, words = fit_svm(examples, settings, float(rare))
    if not validation:
        # A few incidents do not say how common faults are, so what they add is held to the threshold's own budget.
        seen = first.see(usual.x, usual.text)
        decisions = svm.decision(seen)
        decisions[seen.log_p < first.log_epsilon] = decisions.min()
        svm = msgspec.structs.replace(svm, cut=usual.seldom(decisions))
    return svm, {"svm": words}


def _from_validation(seen: Seen, anomalous: Flags, first: FirstStage) -> TrainingSet | str:
    event: Indices = np.arange(len(anomalous))
    anomalies, normals = int(anomalous.sum()), int((~anomalous).sum())
    if min(anomalies, normals) < _FEWEST_SAMPLES:
        return (
            f"it needs {_FEWEST_SAMPLES} labelled anomalies and as many normal samples, "
            f"and has {anomalies:,} and {normals:,}."
        )
    if first.of_series:
        runs = np.diff(anomalous, prepend=False).cumsum()
        event = np.where(anomalous, runs, (~anomalous).cumsum() * _RUNS // normals)
        if (faults := len(np.unique(runs[anomalous]))) < _FEWEST_EVENTS:
            return f"a series needs {_FEWEST_EVENTS} separate runs of labelled anomalies, and has {faults}."
    return TrainingSet(seen, anomalous, event, ~anomalous)


def _from_feedback(data: TrainingData, first: FirstStage, usual: Ordinary) -> TrainingSet | str:
    """Takes the samples of labelled incidents, with some of the history as further normal ones."""

    def usable(incidents: list[Incident]) -> list[Signature]:
        return [
            each
            for each in (incident.signature for incident in incidents)
            if each.rows
            and each.series == first.of_series
            and not set(each.features).isdisjoint(usual.names)
            and (usual.text is None or len(each.texts) == len(each.rows))
        ]

    faults, dismissed = usable(data.feedback.anomalous), usable(data.feedback.normal)
    if len(faults) < _FEWEST_EVENTS or len(usual.x) < _FEWEST_SAMPLES:
        return f"it needs --validation, or {_FEWEST_EVENTS} incidents that are labelled `anomaly`."
    some = np.arange(0, len(usual.x), len(usual.x) // _ORDINARY_ROWS + 1)
    some = some[some * _RUNS // len(usual.x) % 2 == 0]  # the cut must meet samples that it was not trained on
    told = [*faults, *dismissed]
    x = np.concatenate([*(_by_name(each, usual.names) for each in told), usual.x[some]])
    text = usual.text
    if text is not None:
        text = pl.Series([line for each in told for line in each.texts]).append(text[some])
    incident = np.repeat(np.arange(len(told)), [len(each.rows) for each in told])
    event = np.append(incident, len(told) + some * _RUNS // len(usual.x))
    # What is fine on one key may be a fault on another, and a silence is excused only at its hours.
    excuses = [at for at, each in enumerate(dismissed, len(faults)) if not (data.settings.key or each.silent)]
    return TrainingSet(first.see(x, text), event < len(faults), event, np.isin(event, excuses))


def _by_name(signature: Signature, names: tuple[str, ...]) -> Floats:
    """Lines an incident's samples up with the present features, which may have changed since."""
    known = dict(zip(signature.features, np.array(signature.rows, float).T, strict=True))
    missing = np.full(len(signature.rows), np.nan)
    return np.column_stack([known.get(name, missing) for name in names])
