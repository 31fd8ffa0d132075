"""Uses labels to count hits and misses, and to find the ε with the best F1."""

from dataclasses import dataclass

import msgspec
import numpy as np
import polars as pl

from monitor.core.arrays import Flags, Floats, Indices


@dataclass(frozen=True, slots=True)
class Labelled:
    """Samples whose truth is known."""

    x: Floats
    anomalous: Flags
    text: pl.Series | None = None  # masked; for the string kernel


class Confusion(msgspec.Struct, frozen=True, kw_only=True):
    """The confusion matrix, and the rates that follow from it."""

    precision: float
    recall: float
    f1: float
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int

    @classmethod
    def of(cls, flagged: Flags, anomalous: Flags, counts: Indices | None = None) -> "Confusion":
        """Counts the verdicts against the labels. `counts` says how many samples each stands for, if not one."""
        quiet, missed, false, caught = np.bincount(2 * flagged + anomalous, counts, 4).astype(int).tolist()
        return cls(
            precision=caught / max(1, caught + false),
            recall=caught / max(1, caught + missed),
            f1=2 * caught / max(1, 2 * caught + false + missed),
            true_positives=caught,
            false_positives=false,
            false_negatives=missed,
            true_negatives=quiet,
        )


def best_log_epsilon(log_p: Floats, anomalous: Flags, usual: float) -> float:
    """Returns the log ε with the highest F1, out of all cuts. `usual` is what it would be without labels."""
    levels, level = np.unique(log_p.round(6), return_inverse=True)
    caught, flagged = np.cumsum(np.bincount(level, anomalous)), np.cumsum(np.bincount(level))
    best = np.argmax(caught / (flagged + anomalous.sum()))
    below, above = levels[best], np.append(levels, levels[-1] + 1)[best + 1]
    # Any cut in this gap does as well. Its middle would be blind where the labelled anomalies are all extreme.
    middle = (below + above) / 2
    return float(max(middle, min(usual, above - 0.01)))
