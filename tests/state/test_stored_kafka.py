"""What a Kafka worker stored in each format version must be taken over by every later release.

`python -m tests.state.test_stored_kafka` makes the sample of the present version.
That of a released one is never made again.
"""

import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from tests import made_up
from tests.harness import Daemon, call, until
from tests.kafka_cluster import Cluster

from monitor.sources.kafka.snapshots import VERSION  # isort: skip  (after the import that skips without the extra)

STORED = Path(__file__).parents[1] / "stored"
OURS = "anomaly-monitor.metrics.state", "anomaly-monitor.metrics.state.notices"
LINES = made_up.minutes(1700, faults=[1400, 1600]).splitlines()
SAVED = 1404  # lines; the first fault is under way


def worker(cluster, folder, lines, *args):
    cluster.send("metrics", [(0, line) for line in lines])
    return Daemon(folder, "kafka://metrics", "--set", f"kafka.brokers={cluster.brokers}", "--incidents", *args)


def create_topics(cluster):
    for topic in "metrics", *OURS:
        cluster.mock("topic_create", topic.encode(), 1, 3)


def test_kafka_format_of_today_has_a_sample():
    assert (STORED / f"kafka-{VERSION}.zip").exists()


@pytest.mark.parametrize("path", sorted(STORED.glob("kafka-*.zip")), ids=lambda path: path.name)
def test_kafka_stored_state_goes_on_at_its_offset_with_its_open_incident_and_label(tmp_path, path):
    with closing(Cluster()) as cluster, zipfile.ZipFile(path) as sample:
        create_topics(cluster)
        for name in sample.namelist():
            topic, _, key = name.partition("/")
            cluster.producer.produce(topic, sample.read(name), key)
        with worker(cluster, tmp_path, LINES) as daemon:
            assert daemon.reach("samples_total", len(LINES) - SAVED) == len(LINES) - SAVED
            assert daemon.stop() == 0
    # The second fault is like the first, which was labelled normal.
    assert [(each["start"], each["outcome"]) for each in daemon.printed()] == [("2026-01-05T23:20:00Z", "recovered")]


def make(scratch):
    state = "--state-dir", scratch / "state"
    with closing(Cluster()) as cluster:
        create_topics(cluster)
        with worker(cluster, scratch, LINES[:SAVED], *state) as daemon:
            incident = until(lambda: [each for each in daemon.printed() if each["start"].endswith("23:20:00Z")])[0]
            until(lambda: incident["id"] in call("incidents", *state).stdout)
            call("label", incident["id"], "normal", *state)
            until(lambda: cluster.read(OURS[1]))
            daemon.stop()
        latest = {f"{topic}/{each.key().decode()}": each.value() for topic in OURS for each in cluster.read(topic)}
    with zipfile.ZipFile(STORED / f"kafka-{VERSION}.zip", "w") as sample:
        for name, value in latest.items():
            if value is not None:
                sample.writestr(zipfile.ZipInfo(name), value, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(folder))
