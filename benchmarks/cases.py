"""What speed.py measures, and the targets that it holds the results against."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Case:
    data: str  # a key of inputs.KINDS
    records: int  # in the large input
    settings: str = ""
    way: str = "pipe"  # pipe, file or lines for `run`; another command; or a peer, then pipe or file
    fitted: bool = True  # false: it learns from the stream
    history: int = 100_000

    def by(self, way, records=None):
        return replace(self, way=way, records=records or self.records)

    def on(self, data):
        return replace(self, data=data)


def _log(data, records=600_000, settings=""):
    return Case(data, records, settings, history=300_000)


CSV = Case("csv", 1_000_000)
JSON = Case("jsonl", 500_000)
PLAIN_CSV = Case("csv", 3_000_000, "model.kind=multivariate")  # so fast that it needs more to outweigh start-up
PLAIN_JSON = replace(JSON, settings="model.kind=multivariate")
SKEWED = Case("skewed csv", 1_000_000, history=20_000)
ACCESS, PROXIED, TEXT = _log("access"), _log("proxied access"), _log("text")
JOURNAL = _log("journald", 500_000)

GROUPS = {
    "targets": {
        "skewed csv": SKEWED,
        "Isolation Forest, skewed": SKEWED.by("isolation_forest pipe", 400_000),
        "proxied access, file": PROXIED.by("file"),
        "mtail, proxied": PROXIED.by("mtail file", 400_000),
        "busy access, file": _log("busy access", 1_000_000).by("file"),
        "text": TEXT,
        "busy text": _log("busy text", 1_000_000),
        "Drain3": TEXT.by("drain3 pipe", 100_000),
        "jsonl": JSON,
        "HalfSpaceTrees": JSON.by("half_space_trees pipe", 100_000),
        "multivariate csv": PLAIN_CSV,
        "Polars parsing": PLAIN_CSV.by("polars_parsing pipe"),
        "csv": CSV,
        "csv, learning": replace(CSV, fitted=False),
        "skewed csv, learning": replace(SKEWED, fitted=False),
        "journald": JOURNAL,
        "Polars parsing journald": JOURNAL.by("polars_parsing pipe"),
    },
    "peers": {
        "csv": CSV,
        "csv, file": CSV.by("file"),
        "Isolation Forest": CSV.by("isolation_forest pipe", 500_000),
        "Isolation Forest, file": CSV.by("isolation_forest file", 500_000),
        "multivariate csv": PLAIN_CSV,
        "multivariate csv, file": PLAIN_CSV.by("file"),
        "Mahalanobis csv": PLAIN_CSV.by("mahalanobis pipe"),
        "Mahalanobis csv, file": PLAIN_CSV.by("mahalanobis file"),
        "Polars parsing": PLAIN_CSV.by("polars_parsing pipe"),
        "Polars parsing, file": PLAIN_CSV.by("polars_parsing file"),
        "jsonl": JSON,
        "jsonl, file": JSON.by("file"),
        "HalfSpaceTrees": JSON.by("half_space_trees pipe", 100_000),
        "HalfSpaceTrees, file": JSON.by("half_space_trees file", 100_000),
        "multivariate jsonl": PLAIN_JSON,
        "multivariate jsonl, file": PLAIN_JSON.by("file"),
        "Mahalanobis jsonl": JSON.by("mahalanobis pipe"),
        "Mahalanobis jsonl, file": JSON.by("mahalanobis file"),
        "access": ACCESS,
        "access, file": ACCESS.by("file"),
        "mtail, file": ACCESS.by("mtail file"),
        "text": TEXT,
        "text, file": TEXT.by("file"),
        "Drain3": TEXT.by("drain3 pipe", 100_000),
        "Drain3, file": TEXT.by("drain3 file", 100_000),
    },
    "formats": {
        "csv": CSV,
        "jsonl": JSON,
        "access": ACCESS,
        "syslog": _log("syslog"),
        "journald": JOURNAL,
        "logfmt": _log("logfmt"),
        "cri": _log("cri"),
        "text": TEXT,
        "text with stack traces": _log("traces"),
    },
    "models": {
        "csv": CSV,
        "gaussian csv": replace(CSV, settings="model.kind=gaussian"),
        "multivariate csv": PLAIN_CSV,
        "PCA": replace(CSV, settings="model.kind=multivariate model.pca=0.95"),
        "8 groups": replace(CSV, settings="model.kind=multivariate model.clusters=8"),
        "64 groups": replace(CSV, settings="model.kind=multivariate model.clusters=64"),
        "SVM": Case("labelled", 500_000, "model.svm.kernel=rbf", history=20_000),
        "series": Case("timed", 300_000),
        "windows of a table": Case("timed", 1_000_000, "window=1m", history=300_000),
        "10,000 keys": Case("keyed", 500_000, "key=host", history=500_000),
        "sessions": _log("text", settings=r"extract.request=req-(\d+) session=request session_idle=1m"),
        "csv, learning": replace(CSV, fitted=False),
        "access, learning": replace(ACCESS, fitted=False),
        "text, learning": replace(TEXT, fitted=False),
    },
    "commands": {
        **{f"{way} csv": CSV.by(way) for way in ("score", "score --all", "fit", "inspect", "report")},
        "evaluate csv": CSV.on("labelled").by("evaluate"),
        **{f"{way} text": TEXT.by(way) for way in ("score", "fit", "inspect", "report")},
    },
    "bad-days": {
        "csv": CSV,
        "csv, all anomalies": CSV.on("anomalous csv"),
        "csv, 10% malformed": CSV.on("malformed csv"),
        "csv, a line at a time": CSV.by("lines"),
        "jsonl": JSON,
        "jsonl, 10% malformed": JSON.on("malformed jsonl"),
        "access": ACCESS,
        "access, 10% malformed": ACCESS.on("malformed access"),
        "access, a line at a time": ACCESS.by("lines"),
        "text": TEXT,
        "text, every line new": TEXT.on("novel"),
    },
}
GOOD_DAY = {"anomalous csv": "csv", "novel": "text"} | {
    f"malformed {kind}": kind for kind in ("csv", "jsonl", "access")
}
"""The data that a model is fitted on, where that is not the data that it meets."""

LIVE_FILES = {"500 live files": 500, "one live file": 1}
"""Cases of the group `targets` whose lines come at their own pace, and over how many files."""

_AGAINST_PEERS = [
    ("text", "Drain3", 12, 25),
    ("csv", "Isolation Forest", 4, 8),
    ("jsonl", "HalfSpaceTrees", 9, 12),
    ("multivariate csv", "Polars parsing", 0.6, 0.8),
    ("multivariate csv", "Mahalanobis csv", 1, None),
    ("multivariate jsonl", "Mahalanobis jsonl", 2, None),
]
TARGETS = [  # ours, the other, the floor and the goal for the ratio of their speeds
    ("skewed csv", "Isolation Forest, skewed", 4, 8),
    ("proxied access, file", "mtail, proxied", 4, 6),
    ("busy access, file", "mtail, proxied", 4, 6),
    ("busy text", "Drain3", 12, 25),
    ("journald", "Polars parsing journald", 0.5, 0.8),
    (*LIVE_FILES, 0.2, 0.5),
    ("csv, learning", "csv", 0.3, 0.6),
    ("skewed csv, learning", "skewed csv", 0.3, 0.6),
    ("access", "mtail, file", 4, 6),
    ("access, file", "mtail, file", 4, 6),
    *((ours + way, other + way, *ratios) for ours, other, *ratios in _AGAINST_PEERS for way in ("", ", file")),
    *((name, name.partition(",")[0], 0.25, 0.5) for name in GROUPS["bad-days"] if "," in name),
]
