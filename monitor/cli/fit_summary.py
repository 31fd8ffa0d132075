"""What `fit` says of the model that it wrote."""

import math
from collections.abc import Iterator
from typing import Any

from monitor.cli.sections import left_out, some
from monitor.core.records import Schema

_EPSILON_FROM = {
    "rate": "from held-out samples",
    "incidents": "from threshold.incidents",
    "setting": "as given",
    "labels": "the best F1 on the labels",
}


def described(summary: dict[str, Any], schema: Schema) -> Iterator[tuple[str, str]]:
    rejected = [f"{count:,} {reason.replace('_', ' ')}" for reason, count in summary["rejected"].items()]
    yield "Records", f"{summary['records']:,} read; rejected: {_listed(rejected) or 'none'}"
    trimmed = f", of which {summary['trimmed']:,} left out as not normal" if summary.get("trimmed") else ""
    yield "Samples", f"{summary['samples']:,} used{trimmed}"
    yield "Features", f"{len(summary['features']):,}: {_listed(list(summary['features']))}"
    yield "Left out", left_out(schema)
    if summary.get("transforms"):
        yield "Transforms", _listed([f"{feature}: {formula}" for feature, formula in summary["transforms"].items()])
    if kept := summary["components"]:
        share = sum(summary["variances"][:kept])
        yield "PCA", f"{kept} of {len(summary['features'])} components keep {share:.1%} of the variance"
    if "covariance" in summary:
        groups = summary["clusters"] or 1
        gaussians = "one Gaussian" if groups == 1 else f"{groups} k-means groups, each a Gaussian"
        yield "Model", f"{gaussians} with {summary['covariance']} covariance"
    if len(summary.get("distortions", ())) > 1:
        yield "Distortion", ", ".join(f"k={k}: {distortion:.3g}" for k, distortion in summary["distortions"])
    if (log_epsilon := summary["log_epsilon"]) is not None:
        epsilon = f"{math.exp(log_epsilon):.4g}, " if abs(log_epsilon) < 700 else ""
        yield "ε", f"{epsilon}log ε = {log_epsilon:.6g} ({_EPSILON_FROM[summary['epsilon_from']]})"
    if summary.get("svm"):
        yield "SVM", summary["svm"]
    if figures := summary["validation"]:
        title = "Test" if figures["held_back"] else "Validation"
        yield title, "precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}".format(**figures)


def _listed(items: list[str]) -> str:
    return ", ".join(some(items))
