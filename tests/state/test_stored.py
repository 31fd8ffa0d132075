"""What each format version stored must open, whole, in every later release.

`python -m tests.state.test_stored` adds the samples of a new version. Those of a released version are never made again.
"""

import gzip
import shutil
import tempfile
from pathlib import Path

import pytest

from monitor.state import model_file, store
from tests import made_up
from tests.harness import Daemon, call, free_port, results, until

STORED = Path(__file__).parents[1] / "stored"
DAY = 24 * 60


def service_log(first, end):
    """Its last tenth begins with a burst of errors."""
    records = made_up.service(20_000).replace("\n2026", "\n\0002026").split("\0")
    return "".join(records[first:end])


# For each model: its history, its settings, later input, and the first reason of the worst sample in that.
MODELS = {
    "rows": (
        made_up.labelled_rows,
        ("derive.load=io / requests", "model.pca=3", "model.clusters=2", "model.svm.kernel=rbf"),
        lambda: made_up.rows(50, seed=2, faults=[7]),
        "cpu",
    ),
    "keyed-series": (
        lambda: made_up.minutes(2 * DAY, hosts="ab"),
        ("key=host",),
        lambda: made_up.minutes(60, seed=1, faults=[30], start=made_up.MONDAY + 2 * 86400, hosts="ab"),
        "cpu",
    ),
    "log": (lambda: service_log(0, 17_000), (), lambda: service_log(17_000, 20_000), "level error"),
}


def test_the_present_formats_have_samples():
    assert sorted(path.stem for path in STORED.glob(f"model-{model_file.FORMAT}/*")) == sorted(MODELS)
    assert (STORED / f"state-{store.VERSION}.db.gz").exists()


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("model-*/*.model")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_stored_model_finds_the_fault(path):
    _, _, later, feature = MODELS[path.stem]
    samples = results("score", "--model", path, "--all", stdin=later().encode())
    worst = max(samples, key=lambda sample: sample["score"])
    assert worst["anomaly"] and feature in [reason["feature"] for reason in worst["reasons"]]
    assert sum(sample["anomaly"] for sample in samples) <= len(samples) / 4


@pytest.mark.parametrize("path", sorted(STORED.glob("state-*.db.gz")), ids=lambda path: path.name)
def test_stored_state_goes_on_with_its_open_incident_label_and_models(tmp_path, path):
    (tmp_path / store.FILE).write_bytes(gzip.decompress(path.read_bytes()))
    state = "--state-dir", tmp_path
    stored = results("incidents", *state)[-1]
    assert (stored["end"], stored["label"]) == (None, "anomaly")
    assert sum(model["in_use"] for model in results("models", *state)) == 1
    listen = "--listen", f"127.0.0.1:{free_port()}"
    samples = results("run", *state, *listen, "--all", stdin=service_log(18_400, 20_000).encode())
    assert samples and None not in [sample["anomaly"] for sample in samples]
    closed = results("incidents", stored["id"], *state)[0]
    assert (closed["start"], closed["outcome"]) == (stored["start"], "recovered")


def make(scratch):
    models = STORED / f"model-{model_file.FORMAT}"
    models.mkdir(parents=True)
    for name, (history, sets, _, _) in MODELS.items():
        call("fit", "--model", scratch / name, *(f"--set={each}" for each in sets), stdin=history().encode())
        shutil.copyfile(scratch / name, models / f"{name}.model")
    state = "--state-dir", scratch / "state"
    with Daemon(scratch, *state, "--incidents") as daemon:
        daemon.write(service_log(0, 18_400))
        daemon.reach("records_total", 18_400)
        incident = until(lambda: daemon.printed() and daemon.printed()[-1]["end"] is None and daemon.printed()[-1])
        daemon.stop()
    call("label", incident["id"], "anomaly", *state)
    packed = gzip.compress((scratch / "state" / store.FILE).read_bytes(), mtime=0)
    (STORED / f"state-{store.VERSION}.db.gz").write_bytes(packed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder))
