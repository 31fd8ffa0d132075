"""A fitted support vector machine, which has the last word on each sample once there are labels.

It sees a sample's z-scores and its log density, and may flag a sample that ε passed or dismiss one that ε flagged.
It is stored as its support vectors, so that scoring needs only NumPy. `svm_fitting` trains it.
"""

from typing import Literal, NamedTuple, TypeAlias

import msgspec
import numpy as np
import polars as pl

from monitor.core import limits
from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.blocks import blocks

Kernel: TypeAlias = Literal["linear", "rbf", "poly", "histogram", "string"]

_CLIP = 10
_GRAM_BITS = 10


class Seen(NamedTuple):
    """What the SVM is given of n samples."""

    z: Floats  # (n, d) in standard deviations: from the mean, or in a series from the forecast
    log_p: Floats
    score: Floats
    text: pl.Series | None  # masked; for the string kernel


class TrainingSet(NamedTuple):
    """Labelled samples. Each class needs two events or more, so that no fold holds all of it."""

    seen: Seen
    anomalous: Flags
    event: Indices  # the samples of one event are much alike, so they are held out together
    excuses: Flags  # the normal samples whose likes may be dismissed


def kernel_inputs(z: Floats, depth: Floats, text: pl.Series | None) -> Floats:
    """Returns the vectors that the kernel compares, (n, f).

    `depth` is how far log p lies below its usual value, in its usual spreads.
    """
    numbers = np.column_stack([np.clip(np.nan_to_num(z), -_CLIP, _CLIP), np.arcsinh(depth)])
    # The text weighs as much as all the numbers together.
    return numbers if text is None else np.hstack([numbers / np.sqrt(numbers.shape[1]), trigrams(text)])


def trigrams(text: pl.Series) -> Floats:
    """Returns hashed counts of every three bytes in a row, (n, 1024), scaled so that a dot product is a cosine."""
    lines = text.fill_null("").str.head(limits.KERNEL_CHARACTERS).str.replace_all("[0-9]+", "0")
    data = np.frombuffer(lines.str.join("").item().encode(), np.uint8).astype(np.uint32)
    row = np.repeat(np.arange(len(lines)), lines.str.len_bytes().to_numpy())
    hashes = (data[:-2] << 16 | data[1:-1] << 8 | data[2:]) * np.uint32(2654435761) >> (32 - _GRAM_BITS)
    cells = (row[2:] << _GRAM_BITS | hashes)[row[2:] == row[:-2]]
    counts = np.bincount(cells, minlength=len(lines) << _GRAM_BITS).reshape(-1, 1 << _GRAM_BITS)
    unit: Floats = counts / np.sqrt(np.maximum(np.einsum("ij,ij->i", counts, counts), 1))[:, None]
    return unit


def kernel_matrix(kernel: Kernel, sigma: float, a: Floats, b: Floats) -> Floats:
    """Returns the kernel matrix K(aᵢ, bⱼ). The string kernel is linear in the trigram counts."""
    if kernel == "histogram":
        return np.concatenate([np.minimum(a[rows, None], b).sum(axis=2) for rows in blocks(len(a), b.size)])
    products = a @ b.T
    if kernel == "rbf":
        products -= np.square(a).sum(axis=1)[:, None] / 2
        products -= np.square(b).sum(axis=1) / 2
        return np.exp(np.maximum(products / sigma**2, -50, out=products), out=products)
    return (products / (2 * sigma**2) + 1) ** 3 if kernel == "poly" else products


def resemblance(z: Floats, score: Floats) -> Floats:
    """Returns coordinates in which two samples resemble each other if all of them differ by at most 1.

    Each feature is then within about three deviations or a factor of three, and the score within 1.
    """
    return np.column_stack([np.arcsinh(np.nan_to_num(z) / 3), score])


class Svm(msgspec.Struct, frozen=True, kw_only=True):
    """The decision function, with the cut on it and the samples that may be dismissed."""

    kernel: Kernel
    sigma: float
    support: Floats  # (m, f)
    coefficients: Floats  # (m,)
    intercept: float
    cut: float  # a decision above this is an anomaly
    usual_log_p: float
    log_p_spread: float
    rare_score: float  # past this score, normal history does not vouch for a sample
    excused: Floats  # the `resemblance` of the samples that are that rare, and were labelled normal

    def decision(self, seen: Seen) -> Floats:
        """Returns scikit-learn's decision function, (n,)."""
        z, log_p, _, text = seen
        depth, decisions = (self.usual_log_p - log_p) / self.log_p_spread, np.empty(len(z))
        text = None if self.kernel != "string" else pl.Series([""] * len(z)) if text is None else text
        for rows in blocks(len(z), max(self.support.shape), at_least=128):
            vectors = kernel_inputs(z[rows], depth[rows], None if text is None else text[rows])
            decisions[rows] = kernel_matrix(self.kernel, self.sigma, vectors, self.support) @ self.coefficients
        return decisions + self.intercept

    def overrule(self, flagged: Flags, seen: Seen) -> Flags:
        """Returns the verdicts, given those of ε. A rare sample is dismissed only if it resembles a normal one."""
        anomaly = self.decision(seen) > self.cut
        # Far from all that it was shown, the SVM's answer means nothing, so there the flag stands.
        doubtful = np.flatnonzero(flagged & ~anomaly & (seen.score > self.rare_score))
        for block in blocks(len(doubtful), self.excused.size + 1):
            rows = doubtful[block]
            apart = np.abs(resemblance(seen.z[rows], seen.score[rows])[:, None] - self.excused).max(axis=2)
            anomaly[rows] = (apart > 1).all(axis=1)
        return anomaly
