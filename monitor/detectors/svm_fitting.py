"""Trains the support vector machine on labelled samples, with scikit-learn's solver.

The classes are balanced. Grouped five-fold cross-validation picks C and the kernel's width by average precision, and
then the cut on the decision function by F1.
"""

import numpy as np
from sklearn.metrics import average_precision_score, precision_recall_curve
from sklearn.svm import SVC

from monitor.config.settings import SvmSettings
from monitor.core.arrays import Flags, Floats, Indices
from monitor.detectors.svm import Kernel, Svm, TrainingSet, kernel_inputs, kernel_matrix, resemblance

_FOLDS = 5
_REPEATS = 3
_MANY = 200  # anomalies
_ROWS_OF_A_CLASS = 1_500  # the solver's time grows with the square of its rows
_EXCUSED = 256
_COSTS = (0.3, 3.0, 30.0)
_WIDTHS = (4.0, 2.0, 1.0, 0.5)  # a tie goes to the smoothest


def fit_svm(training: TrainingSet, settings: SvmSettings, rare_score: float) -> tuple[Svm, str]:
    """Trains the SVM, and returns it with a line that names the chosen kernel and C."""
    kernel: Kernel = settings.kernel or "rbf"
    (z, log_p, score, text), anomalous = training.seen, training.anomalous
    low, usual, high = np.quantile(log_p[~anomalous], [0.25, 0.5, 0.75]).tolist()
    spread = max(high - low, 1.0)
    rows, weight = _sample(log_p, anomalous)
    vectors = kernel_inputs(z[rows], (usual - log_p[rows]) / spread, None if text is None else text[rows])
    truth = anomalous[rows]
    # With few anomalies, one split into folds would decide by luck.
    folds = [_folds(training.event[rows], truth, seed) for seed in range(_REPEATS if truth.sum() < _MANY else 1)]

    typical = float(np.sqrt(vectors.var(axis=0).sum() / 2)) or 1.0
    sigmas = [typical * width for width in _WIDTHS] if kernel in ("rbf", "poly") else [1.0]
    trials = {}
    for sigma in [settings.sigma] if settings.sigma else sigmas:
        similarity = kernel_matrix(kernel, sigma, vectors, vectors)
        for cost in [settings.C] if settings.C else _COSTS:
            trials[sigma, cost] = np.mean([_held_out(similarity, truth, fold, cost) for fold in folds], axis=0)
    sigma, cost = max(trials, key=lambda key: average_precision_score(truth, trials[key], sample_weight=weight))
    solver = _solver(cost).fit(kernel_matrix(kernel, sigma, vectors, vectors), truth)
    support, coefficients = vectors[solver.support_], solver.dual_coef_[0]
    if kernel in ("linear", "string"):  # their support vectors add up to one
        support, coefficients = (coefficients @ support)[None], np.ones(1)

    # One power of ten short of rare is near enough to excuse a rare sample.
    excused = np.flatnonzero(training.excuses & (score > rare_score - 1))
    excused = excused[np.argsort(log_p[excused], kind="stable")]
    excused = excused[:: len(excused) // _EXCUSED + 1]
    cut, f1 = _best_cut(trials[sigma, cost], truth, weight)
    svm = Svm(
        kernel=kernel,
        sigma=sigma,
        support=support,
        coefficients=coefficients,
        intercept=float(solver.intercept_[0]),
        cut=cut,
        usual_log_p=usual,
        log_p_spread=spread,
        rare_score=rare_score,
        excused=resemblance(z[excused], score[excused]),
    )
    width = f", σ {sigma:.3g}" if kernel in ("rbf", "poly") else ""
    return svm, (
        f"{kernel} kernel, C {cost:g}{width}, {len(solver.support_):,} support vectors; cross-validated F1 {f1:.3f}"
    )


def _sample(log_p: Floats, anomalous: Flags) -> tuple[Indices, Floats]:
    """Returns the rows to train on, and how many each stands for. The least likely rows of a class are all kept."""
    rows, weights = [], []
    for members in np.flatnonzero(anomalous), np.flatnonzero(~anomalous):
        rarest, rest = np.split(members[np.argsort(log_p[members], kind="stable")], [_ROWS_OF_A_CLASS // 3])
        some = np.random.default_rng(0).permutation(rest)[: _ROWS_OF_A_CLASS - len(rarest)]
        rows += [rarest, some]
        weights += [np.ones(len(rarest)), np.full(len(some), len(rest) / max(1, len(some)))]
    return np.concatenate(rows), np.concatenate(weights)


def _folds(event: Indices, truth: Flags, seed: int) -> Indices:
    """Returns each row's fold. An event stays whole, and the events of each class are spread evenly."""
    fold = np.empty(len(event), np.intp)
    for members in truth, ~truth:
        events, which = np.unique(event[members], return_inverse=True)
        fold[members] = np.random.default_rng(seed).permutation(len(events))[which] % _FOLDS
    return fold


def _solver(cost: float) -> SVC:
    return SVC(kernel="precomputed", C=cost, class_weight="balanced")


def _held_out(similarity: Floats, truth: Flags, fold: Indices, cost: float) -> Floats:
    decisions = np.empty(len(truth))
    for index in np.unique(fold):
        train, test = fold != index, fold == index
        solver = _solver(cost).fit(similarity[np.ix_(train, train)], truth[train])
        decisions[test] = solver.decision_function(similarity[np.ix_(test, train)])
    return decisions


def _best_cut(decisions: Floats, truth: Flags, weight: Floats) -> tuple[float, float]:
    """Balanced classes put 0 where anomalies would be as common as normal samples, so the cut is chosen by F1."""
    precision, recall, levels = precision_recall_curve(truth, decisions, sample_weight=weight)
    f1 = (2 * precision * recall / np.maximum(precision + recall, 1e-12))[:-1]
    best = int(np.argmax(f1))
    return float((levels[best] + levels[max(best - 1, 0)]) / 2), float(f1[best])
