"""Measures how well a model's verdicts agree with labels, and finds its worst mistakes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from monitor.config.settings import Settings
from monitor.core.arrays import Flags, Floats
from monitor.core.errors import Failure
from monitor.core.outcome import NO_VERDICTS, Verdicts
from monitor.core.records import LABEL, Samples
from monitor.detectors.threshold import Confusion
from monitor.engine.scoring import Scoring
from monitor.incidents.groups import Groups
from monitor.state.schema import Model

WORST = 5


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The results of a model on labelled samples."""

    confusion: Confusion
    score: Floats
    anomalous: Flags
    misses: Verdicts  # those that looked most normal
    false_alarms: Verdicts  # those that scored highest

    def ranking(self) -> dict[str, float | None]:
        """Returns ROC-AUC and average precision, which say how well the score orders the samples, whatever ε is."""
        from sklearn.metrics import average_precision_score, roc_auc_score  # `fit` may do without its import

        both = self.anomalous.any() and not self.anomalous.all()
        measures = {"roc_auc": roc_auc_score, "average_precision": average_precision_score}
        # Both depend only on where a score stands among the anomalies'. Counting by that spares ten copies of all.
        steps = np.unique(self.score[self.anomalous])
        place = np.searchsorted(steps, self.score, "left") + np.searchsorted(steps, self.score, "right")
        counts = np.bincount(2 * place + self.anomalous)
        places, labels = np.divmod(np.arange(len(counts)), 2)
        return {
            name: float(of(labels, places, sample_weight=counts)) if both else None for name, of in measures.items()
        }


def require_labels(samples: Samples, settings: Settings) -> None:
    """Raises a Failure if the samples have no labels."""
    if LABEL not in samples:
        raise Failure(
            f"The labelled input has no field {settings.label!r}. "
            "Add it, with 1 for an anomaly and 0 for normal, or name another with --set label=FIELD."
        )


def compared(samples: Samples, verdicts: Verdicts) -> pl.DataFrame:
    """Returns `label`, `flagged`, `score` and `log_p` for each sample. `evaluate` and `report` both count these.

    A sample with no label is normal, and one that could not be scored is not flagged.
    """
    label = samples[LABEL].fill_null(False) if LABEL in samples else pl.repeat(False, len(samples), eager=True)
    return verdicts.select(
        label.alias("label"), pl.col("anomaly").fill_null(False).alias("flagged"), pl.col("score").fill_null(0), "log_p"
    )


def evaluate(model: Model, settings: Settings, parts: Iterable[Samples], *, explain: bool = False) -> Evaluation:
    """Scores labelled samples, and compares the verdicts with the labels. With `explain`, the misses get reasons."""
    scoring = Scoring("evaluation", settings, Groups())
    scoring.use(model, rewind=True)
    results = []
    misses = false_alarms = NO_VERDICTS
    for samples in parts:
        require_labels(samples, settings)
        scored = scoring.score(samples, model.schema, None)
        samples, verdicts = scored.samples, scored.verdicts
        results.append(compared(samples, verdicts).drop("log_p"))
        truth, flagged, score = results[-1]
        false_alarms = _worst(false_alarms, verdicts.filter(flagged & ~truth), descending=True)
        missed = (truth & ~flagged).arg_true()
        missed = missed[score[missed].arg_sort()].head(WORST).sort()
        found = verdicts[missed]
        if explain and len(missed):
            found = found.with_columns(scoring.reasons(scored, model.schema, missed.to_numpy().astype(np.intp)))
        misses = _worst(misses, found, descending=False)
    if not results:
        raise Failure("The labelled input has no samples. `anomaly-monitor inspect` shows how it is read.")
    anomalous, flags, scores = (column.to_numpy() for column in pl.concat(results))
    return Evaluation(Confusion.of(flags, anomalous), scores, anomalous, misses, false_alarms)


def _worst(old: Verdicts, new: Verdicts, *, descending: bool) -> Verdicts:
    return pl.concat([old, new]).sort("score", descending=descending, maintain_order=True).head(WORST)
