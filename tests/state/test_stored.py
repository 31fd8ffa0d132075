"""What any release stored must open, whole, in every later one. Released samples are never made again."""

import fcntl
import gzip
import io
import json
import os
import sqlite3
import zipfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from monitor.core import codec
from monitor.core.errors import Failure
from monitor.state import model_file
from monitor.state.format1 import database
from monitor.state.schema import FORMAT
from monitor.state.store import FILE, FeedbackEntry, Store
from tests import made_up
from tests.harness import Daemon, free_port, program, results, until

STORED = Path(__file__).parents[1] / "stored"
FORMATS = [f"format-{number}" for number in range(1, FORMAT + 1)]
DENSITIES = "rows", "textbook", "every-stage", "keyed-rows", "sessions", "string-kernel", "log-lines", "log-windows"
SERIES = "season", "series-svm", "keyed-counter", "text-log", "access-log"


def unpacked(name, folder):
    with zipfile.ZipFile(STORED / name) as sample:
        sample.extractall(folder)
    return {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}


def assert_same_verdicts(ours, theirs):
    assert len(ours) == len(theirs)
    for new, old in zip(ours, theirs, strict=True):
        for name in "line", "time", "key", "anomaly", "cluster":
            assert new[name] == old[name], (name, old)
        assert [new["log_p"], new["score"]] == pytest.approx([old["log_p"], old["score"]], rel=1e-6), old
        for mine, its in zip(new["reasons"] or [], old["reasons"] or [], strict=True):
            assert (mine["feature"], mine["value"]) == (its["feature"], its["value"])
            assert mine["expected"] == pytest.approx(its["expected"], rel=1e-5)


@pytest.mark.parametrize("name", DENSITIES)
@pytest.mark.parametrize("format", FORMATS)
def test_model_of_rows_gives_the_same_verdicts(tmp_path, format, name):
    frozen = unpacked(f"{format}/models/{name}.zip", tmp_path)
    assert_same_verdicts(results("score", "input", "--model", "model", "--all", cwd=tmp_path), frozen["verdicts"])


@pytest.mark.parametrize("name", SERIES)
@pytest.mark.parametrize("format", FORMATS)
def test_model_of_series_finds_the_same_fault_and_nothing_else(tmp_path, format, name):
    [old] = unpacked(f"{format}/models/{name}.zip", tmp_path)["incidents"]
    [new] = results("score", "input", "--model", "model", "--incidents", cwd=tmp_path)
    assert new["key"] == old["key"] and old["start"] <= new["start"] <= old["end"]
    assert old["reasons"][0]["feature"] in [reason["feature"] for reason in new["reasons"]]


def service_log(first, end):
    """Its last tenth begins with a burst of errors."""
    records = made_up.service(20_000).replace("\n2026", "\n\0002026").split("\0")
    return "".join(records[first:end])


@pytest.mark.parametrize(
    ("name", "later", "feature"),
    [
        ("rows", lambda: made_up.rows(50, seed=2, faults=[7]), "cpu"),
        ("keyed-series", lambda: made_up.minutes(60, 1, [30], start=made_up.MONDAY + 2 * 86400, hosts="ab"), "cpu"),
        ("log", lambda: service_log(17_000, 20_000), "level error"),
    ],
    ids=["rows", "keyed-series", "log"],
)
def test_earlier_sample_of_a_model_finds_the_fault(name, later, feature):
    samples = results("score", "--model", STORED / f"model-1/{name}.model", "--all", stdin=later().encode())
    worst = max(samples, key=lambda sample: sample["score"] or 0)
    assert worst["anomaly"] and feature in [reason["feature"] for reason in worst["reasons"]]
    assert sum(bool(sample["anomaly"]) for sample in samples) <= len(samples) / 4


def test_model_that_lacks_a_part_is_called_damaged():
    tree = codec.loads((STORED / "model-1/log.model").read_bytes())
    del tree["model"]["forecast"]["season"]
    with pytest.raises(Failure, match="old is damaged"):
        model_file.from_bytes(codec.dumps(tree), "old")


def relocate(folder, made_in):
    """Positions hold the real paths of their inputs, so those of the sample are moved to where it now is."""

    def moved(data):
        return data.replace(made_in.encode(), bytes(folder))

    config = folder / "config.yaml"
    config.write_bytes(moved(config.read_bytes()))
    with closing(sqlite3.connect(folder / "state" / FILE)) as db, db:
        for row, data in db.execute("SELECT rowid, data FROM parts WHERE name LIKE '%state'").fetchall():
            with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(part := io.BytesIO(), "w") as new:
                for name in old.namelist():
                    new.writestr(name, moved(old.read(name)) if name == "data.json" else old.read(name))
            db.execute("UPDATE parts SET data = ? WHERE rowid = ?", (part.getvalue(), row))
        db.execute("DELETE FROM pauses")  # or the outcome would depend on today's date


@pytest.fixture(scope="module", params=FORMATS)
def continued(request, tmp_path_factory):
    """The daemon goes on from the sample. Gives what the release that made it did, and what this one does."""
    program("journalctl")
    folder = tmp_path_factory.mktemp("daemon")
    sample = unpacked(f"{request.param}/daemon.zip", folder)
    frozen = sample["continued"] | {"before": sample["listed"]["incidents"]}
    relocate(folder, f"/tmp/{request.param}")
    with Daemon(folder, "--config", "config.yaml", "--all", cwd=folder) as daemon:
        daemon.reach("records_total", sum(frozen["records"].values()))
        until(lambda: {"warming", "fitting-rows"} <= {each["stream"] for each in daemon.printed() if each["anomaly"]})
        records = {name: daemon.metric("records_total", f'stream="{name}"') for name in frozen["records"]}
        assert daemon.stop() == 0
    incidents = results("incidents", "--config", "config.yaml", cwd=folder)
    return frozen, {"records": records, "verdicts": daemon.printed(), "incidents": incidents}


def of_stream(printed, name):
    return [each for each in printed if each["stream"] == name]


def test_every_input_goes_on_at_its_position(continued):
    old, new = continued
    assert new["records"] == old["records"]


@pytest.mark.parametrize("name", ["rows", "keyed-rows", "requests"])
def test_rows_and_open_sessions_go_on_with_the_same_verdicts(continued, name):
    old, new = (of_stream(each["verdicts"], name) for each in continued)
    assert_same_verdicts(new, old)


@pytest.mark.parametrize("name", ["warming", "fitting-rows"])
def test_warm_up_and_fit_under_way_end_where_they_would_have(continued, name):
    old, new = (of_stream(each["verdicts"], name) for each in continued)
    assert [each["anomaly"] for each in new] == [each["anomaly"] for each in old]


@pytest.mark.parametrize("name", ["hosts", "web", "app", "journal", "fitting-series", "given", "reloading"])
def test_series_go_on_with_their_open_windows_and_no_warm_up(continued, name):
    old, new = (of_stream(each["verdicts"], name) for each in continued)
    assert [each["time"] for each in new[:5]] == [each["time"] for each in old[:5]]
    assert new[0]["line"] == old[0]["line"]
    assert None not in [each["anomaly"] for each in new]


def test_incidents_and_silences_that_were_open_close_under_their_ids(continued):
    old, new = ({each["id"]: each for each in its["incidents"]} for its in continued)
    listed = continued[0]["before"]
    assert {each["stream"] for each in listed if each["outcome"] is None} >= {"hosts", "rows"}
    for id in (each["id"] for each in listed):
        for field in "start", "outcome", "label":
            assert new[id][field] == old[id][field], (id, field)
        assert seconds(new[id]["end"]) == pytest.approx(seconds(old[id]["end"]), abs=900)


def test_later_faults_are_found_and_nothing_else(continued):
    def near(incident, others):
        return any(
            (each["stream"], each["key"]) == (incident["stream"], incident["key"])
            and abs(seconds(each["start"]) - seconds(incident["start"])) <= 300
            for each in others
        )

    old, new = (its["incidents"] for its in continued)
    old = [each for each in old if each["id"] != "d123f2f262"]  # a false alarm of 0.1.0, as a host came back
    assert [each for each in old if not near(each, new)] == []
    assert [each for each in new if not near(each, old)] == []


def seconds(time):
    return datetime.fromisoformat(time).timestamp() if time else 0


@pytest.fixture
def state(tmp_path):
    unpacked("format-1/daemon.zip", tmp_path)
    return tmp_path / "state"


def test_a_command_upgrades_the_state_keeps_the_old_file_and_loses_nothing(state):
    before, listed = (state / FILE).read_bytes(), json.loads((state.parent / "listed.json").read_text())
    for what in "incidents", "models":
        ours = {(each["stream"], each["id"]): each for each in results(what, "--state-dir", state)}
        assert len(ours) == len(listed[what])
        for old in listed[what]:
            # The model of a stream that is being replaced is now shown as in use, which it is.
            for name in old.keys() - {"reasons"} - ({"in_use"} if old["stream"] == "reloading" else set()):
                assert ours[old["stream"], old["id"]][name] == old[name], (name, old)
    assert sorted(path.name for path in state.iterdir()) == [FILE, database.COPY]
    assert (state / database.COPY).read_bytes() == before
    assert (state / FILE).stat().st_mode & 0o777 == 0o600
    with closing(Store(state)) as store:
        [(start, until)] = store.pauses("web", 0)
        assert until - start == pytest.approx(7200)
        assert len(store.orders("app")) == 1


def test_an_upgrade_that_fails_leaves_the_old_state_as_it_was(state):
    with closing(sqlite3.connect(state / FILE)) as db, db:
        db.execute("UPDATE parts SET data = ? WHERE stream = 'rows' AND name = 'state'", (codec.dumps({}),))
    before = (state / FILE).read_bytes()
    with pytest.raises(Failure, match=r"state\.db is damaged"):
        Store(state)
    assert {path.name: path.read_bytes() for path in state.iterdir()} == {FILE: before}


def test_a_command_beside_a_daemon_of_the_old_version_says_what_to_do(state):
    lock = os.open(state, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    with pytest.raises(Failure, match="Restart the daemon"):
        Store(state, guest=True)
    os.close(lock)


def test_earlier_sample_of_a_state_goes_on_with_its_open_incident(tmp_path):
    (tmp_path / FILE).write_bytes(gzip.decompress((STORED / "state-1.db.gz").read_bytes()))
    state = "--state-dir", tmp_path
    stored = results("incidents", *state)[-1]
    assert (stored["end"], stored["label"]) == (None, "anomaly")
    assert sum(model["in_use"] for model in results("models", *state)) == 1
    listen = "--listen", f"127.0.0.1:{free_port()}"
    samples = results("run", *state, *listen, "--all", stdin=service_log(18_400, 20_000).encode())
    assert samples and None not in [sample["anomaly"] for sample in samples]
    closed = results("incidents", stored["id"], *state)[0]
    assert (closed["start"], closed["outcome"]) == (stored["start"], "recovered")


def kafka_worker(folder, sample, topic, lines, samples, *args):
    """Takes over a partition from the sample's messages, and gives the incidents that it prints."""
    from tests.kafka_cluster import Cluster  # it skips the test where confluent-kafka is missing

    with closing(Cluster()) as cluster, zipfile.ZipFile(sample) as messages:
        for name in topic, f"anomaly-monitor.{topic}.state", f"anomaly-monitor.{topic}.state.notices":
            cluster.mock("topic_create", name.encode(), 1, 3)
        for name in filter(lambda name: "/" in name, messages.namelist()):
            its_topic, _, key = name.partition("/")
            if its_topic.endswith("notices") and not codec.typed(codec.loads(messages.read(name)), FeedbackEntry).label:
                continue  # a pause, with which the outcome would depend on today's date
            cluster.producer.produce(its_topic, messages.read(name), key)
        cluster.send(topic, [(0, line) for line in lines])
        brokers = f"--set=kafka.brokers={cluster.brokers}"
        with Daemon(folder, f"kafka://{topic}", brokers, "--incidents", *args) as daemon:
            assert daemon.reach("samples_total", samples) == samples
            assert daemon.stop() == 0
    return daemon.printed()


@pytest.mark.parametrize("format", FORMATS)
def test_kafka_partition_goes_on_at_its_offset_with_its_open_incident_and_silence(tmp_path, format):
    frozen, lines = unpacked(f"{format}/kafka.zip", tmp_path), (tmp_path / "input").read_text().splitlines()
    left = len(lines) - frozen["listed"]["lines"]
    printed = kafka_worker(tmp_path, STORED / format / "kafka.zip", "hosts", lines, left, "--set=key=host")
    closed = {each["id"]: each for each in printed}
    for old in frozen["listed"]["incidents"]:
        if old["outcome"] in (None, "ended"):  # a worker that hands over a partition ends its own copy
            assert (closed[old["id"]]["start"], closed.pop(old["id"])["outcome"]) == (old["start"], "recovered")
    assert [(each["key"], each["start"][:15]) for each in closed.values()] == [("c", "2026-01-09T09:5")]


def test_kafka_label_still_excuses_the_same_fault(tmp_path):
    lines = made_up.minutes(1700, faults=[1400, 1600]).splitlines()
    printed = kafka_worker(tmp_path, STORED / "kafka-1.zip", "metrics", lines, len(lines) - 1404)
    # The first fault was under way, and was labelled normal. The second is like it.
    assert (printed[0]["start"], printed[0]["outcome"]) == ("2026-01-05T23:20:00Z", "dismissed")
    assert [each for each in printed if each["start"] > "2026-01-06"] == []
