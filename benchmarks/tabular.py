"""Detection on independent rows, through the installed command: beside the peers, with the SVM, and its reasons.

    python -m benchmarks.tabular DATA [quality] [svm] [reasons]

DATA/tabular holds ADBench sets as NAME_{train,cv,test}.csv.gz, and peers.json with each peer's [ROC-AUC, AP] on them.
DATA/servers holds the Server Machine Dataset as NAME_{train,test}.csv.gz and NAME_interpretation.txt.
"""

import json
from pathlib import Path

import numpy as np

from benchmarks.driver import main, printed
from benchmarks.markdown import table

MODELS = {"auto": [], "multivariate": ["model.kind=multivariate"], "gaussian": ["model.kind=gaussian"]}


def fit(train, model, settings, *more):
    return printed("fit", train, "--model", model, "--json", *more, settings=settings)[0]


def tested(folder, name, model, settings, *more):
    summary = fit(folder / f"{name}_train.csv.gz", model, settings, *more)
    return summary | printed("evaluate", folder / f"{name}_test.csv.gz", "--model", model, "--json")[0]


def quality(data, scratch):
    model, peers = scratch / "model", json.loads((data / "tabular/peers.json").read_text())
    means, ours = [], {}
    for kind, settings in MODELS.items():
        ours[kind] = found = [tested(data / "tabular", name, model, settings) for name in peers]
        # Fewer normal rows than this cannot show a rate of 0.1%.
        false = [
            f["false_positives"] / normal
            for f in found
            if (normal := f["false_positives"] + f["true_negatives"]) >= 1000
        ]
        auc, precision = np.mean([(f["roc_auc"], f["average_precision"]) for f in found], axis=0)
        means.append((f"**{kind}**", auc, precision, f"{np.mean(false):.2%}"))
    for peer in next(iter(peers.values())):
        means.append((peer, *np.mean([results[peer] for results in peers.values()], axis=0), ""))
    columns = "Detector", "ROC-AUC", "Average precision", "False alarms (0.1% asked)"
    table(f"Means over {len(peers)} sets", columns, sorted(means, key=lambda row: -row[1]))
    rows = [
        (name, f["clusters"], f["roc_auc"], f["average_precision"], *peers[name]["KNN"])
        for name, f in zip(peers, ours["auto"], strict=True)
    ]
    table("The default model on each set", ("Set", "Groups", "ROC-AUC", "AP", "KNN's ROC-AUC", "KNN's AP"), rows)


def svm(data, scratch):
    folder, model, rows = data / "tabular", scratch / "model", []
    names = list(json.loads((folder / "peers.json").read_text()))
    for stage, settings in ("ε alone", []), ("ε and the SVM (rbf)", ["model.svm.kernel=rbf"]):
        found = [tested(folder, name, model, settings, "--validation", folder / f"{name}_cv.csv.gz") for name in names]
        rows.append((stage, *np.mean([(f["precision"], f["recall"], f["f1"]) for f in found], axis=0)))
    table("With labels", ("Stages", "Precision", "Recall", "F1"), rows)


def at_fault(path):
    """The metrics at fault on each line of the test file, from entries such as `246-252:1,2,3`."""
    metrics = {}
    for entry in path.read_text().split():
        span, numbers = entry.split(":")
        first, last = map(int, span.split("-"))
        metrics |= dict.fromkeys(range(first + 2, last + 3), frozenset(f"m{n}" for n in numbers.split(",")))
    return metrics


def reasons(data, scratch):
    model, rows = scratch / "model", []
    for kind, settings in (MODELS | {"auto, with time: none": ["time=none"]}).items():
        machines = []
        for train in sorted(data.glob("servers/*_train.csv.gz")):
            stem = str(train).removesuffix("_train.csv.gz")
            faults, width = at_fault(Path(f"{stem}_interpretation.txt")), len(fit(train, model, settings)["features"])
            flagged = [s for s in printed("score", f"{stem}_test.csv.gz", "--model", model) if s["line"] in faults]
            if flagged:
                right = np.mean([s["reasons"][0]["feature"] in faults[s["line"]] for s in flagged])
                machines.append((len(flagged), right, np.mean([len(faults[s["line"]]) / width for s in flagged])))
        counts, right, chance = zip(*machines, strict=True)
        rows.append((kind, f"{sum(counts):,}", f"{np.mean(right):.0%}", f"{np.mean(chance):.0%}"))
    columns = "Model", "Flagged rows in faults", "First reason is at fault", "By chance"
    table("Reasons, as a mean over the machines", columns, rows)


if __name__ == "__main__":
    main(__doc__, quality, svm, reasons)
