"""Separate daemons in one consumer group. Whatever befalls them, they find what one unbroken worker finds."""

import contextlib
import json
import re
import signal
import time

import numpy as np
import pytest
import yaml

from tests.harness import Daemon, call, results, until
from tests.kafka_cluster import Cluster, kafka

MINUTES, HOSTS = 1500, 4
FAULTS = 700, 990, 1300  # the second is under way when the group is disturbed
HALF = 1000
NOW = int(time.time()) // 60 * 60 + 3600  # so that the second fault is not long past, and pages


def records(minutes):
    """Each host has a partition of its own."""
    noise = np.random.default_rng(0).normal(size=(MINUTES, HOSTS, 2))
    for minute in minutes:
        fault = 30 * any(start <= minute < start + 20 for start in FAULTS)
        for host in range(HOSTS):
            cpu, disk = (noise[minute, host] + [40 + fault, 10]).round(2)
            yield host, json.dumps({"time": NOW + 60 * (minute - HALF), "host": f"h{host}", "cpu": cpu, "disk": disk})


class Fleet:
    def __init__(self, cluster, folder, stack):
        self.cluster, self.folder, self.stack = cluster, folder, stack
        self.topic, self.incidents_topic = cluster.topic(), cluster.topic()
        self.group = f"group-of-{self.topic}"
        self.workers = []
        self.options = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500, "reconnect.backoff.max.ms": 500}
        self.configure()

    def configure(self, **more):
        settings = {
            "brokers": self.cluster.brokers,
            "group": self.group,
            "incidents_topic": self.incidents_topic,
            "options": self.options,
        }
        stream = {"input": [f"kafka://{self.topic}"], "key": "host", "kafka": settings} | more
        (self.folder / "config.yaml").write_text(yaml.safe_dump({"streams": {"fleet": stream}}))

    def start(self, *args):
        (folder := self.folder / str(len(self.workers))).mkdir()
        self.workers.append(
            self.stack.enter_context(Daemon(folder, "--config", self.folder / "config.yaml", "--all", *args))
        )
        return self.workers[-1]

    def send(self, start, stop):
        self.cluster.send(self.topic, records(range(start, stop)))

    def settle(self, minutes):
        """Waits until the group has committed all that was sent."""
        until(lambda: self.cluster.committed(self.group, self.topic) == [minutes] * HOSTS, 180, "the commits")

    def verdicts(self):
        printed = [sample for worker in self.workers for sample in worker.printed()]
        return [
            (each["key"], each["line"], each["anomaly"], each["score"] and round(each["score"], 4)) for each in printed
        ]

    def incidents(self):
        """Each opening and each closing, however often it was sent."""
        found = set()
        for message in self.cluster.read(self.incidents_topic):
            incident = json.loads(message.value())
            assert message.key().decode() == incident["id"]
            found.add((incident["id"], incident["key"], incident["start"], incident["end"]))
        assert len({(key, start) for _, key, start, _ in found}) == len({id for id, *_ in found})
        return {(key, start, end) for _, key, start, end in found}


def judged(worker, samples):
    until(lambda: worker.process.poll() or worker.out.read_bytes().count(b"\n") >= samples, what=f"{samples} samples")
    assert worker.process.poll() is None, worker.err.read_text()


def holds(worker):
    said = worker.err.read_text()
    return len(re.findall("took partition", said)) - len(re.findall("handed over partition|left unsaved", said))


@pytest.fixture(scope="module")
def cluster():
    with contextlib.closing(Cluster()) as cluster:
        yield cluster


@pytest.fixture
def fleet(cluster, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Fleet(cluster, tmp_path, stack)


@pytest.fixture(scope="module")
def unbroken(cluster, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        fleet = Fleet(cluster, tmp_path_factory.mktemp("unbroken"), stack)
        fleet.send(0, MINUTES)
        worker = fleet.start()
        judged(worker, MINUTES * HOSTS)
        fleet.settle(MINUTES)
        assert (worker.metric("lag_records"), worker.metric("model_ready"), worker.stop()) == (0, 1, 0)
        verdicts, incidents = fleet.verdicts(), fleet.incidents()
    assert len(verdicts) == MINUTES * HOSTS
    assert len([end for _, _, end in incidents if end]) >= len(FAULTS) * HOSTS
    return set(verdicts), incidents


def finish(fleet, unbroken):
    fleet.settle(MINUTES)
    verdicts, incidents = unbroken
    # Samples that wait for a model are part of a snapshot, so they can come after their commit.
    until(lambda: len(set(fleet.verdicts())) >= len(verdicts) and len(fleet.incidents()) >= len(incidents))
    assert set(fleet.verdicts()) == verdicts
    assert fleet.incidents() == incidents


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_kafka_worker_that_joins_takes_partitions_with_their_state(fleet, unbroken, protocol):
    if protocol == "consumer":
        fleet.options = {"group.protocol": protocol}
        fleet.configure()
    first = fleet.start()
    fleet.send(0, HALF)
    judged(first, HALF * HOSTS // 2)
    second = fleet.start()
    until(lambda: holds(first) == holds(second) == 2)
    fleet.send(HALF, MINUTES)
    finish(fleet, unbroken)
    assert second.err.read_text().count("with its state") == 2
    assert first.metric("records_total") + second.metric("records_total") == MINUTES * HOSTS


def test_kafka_worker_that_leaves_hands_over_with_no_repeat(fleet, unbroken):
    first, second = fleet.start("--state-dir", state := fleet.folder / "state"), fleet.start()
    until(lambda: holds(first) == holds(second) == 2)
    fleet.send(0, HALF)
    judged(first, HALF * 2)
    assert (first.reach("incident_open", 2), first.stop()) == (2, 0)
    outcomes = [incident["outcome"] for incident in results("incidents", "--state-dir", state)]
    assert (outcomes.count("ended"), outcomes.count(None)) == (2, 0)
    second.reach("incident_open", 4)
    fleet.send(HALF, MINUTES)
    finish(fleet, unbroken)
    assert len(fleet.verdicts()) == MINUTES * HOSTS


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_kafka_worker_that_fails_costs_only_repeats(fleet, unbroken, fate):
    first, second = fleet.start(), fleet.start()
    until(lambda: holds(first) == holds(second) == 2)
    fleet.send(0, HALF - 100)
    fleet.settle(HALF - 100)
    fleet.send(HALF - 100, HALF)
    first.reach("records_total", HALF * 2)
    first.process.send_signal(fate)
    fleet.send(HALF, MINUTES - 100)
    until(lambda: second.err.read_text().count("with its state") >= 2)
    first.process.send_signal(signal.SIGCONT)  # the frozen one wakes believing that they are still its own
    fleet.send(MINUTES - 100, MINUTES)
    finish(fleet, unbroken)


def test_kafka_broker_that_goes_away_and_comes_back_loses_nothing(fleet, unbroken):
    worker = fleet.start()
    fleet.send(0, HALF)
    worker.reach("records_total", HALF * HOSTS // 2)
    with fleet.cluster.outage():
        worker.reach("unreadable_inputs", 1)
    fleet.send(HALF, MINUTES)
    finish(fleet, unbroken)
    until(lambda: worker.metric("unreadable_inputs") == 0)


def test_kafka_worker_reloads_and_stops_while_its_brokers_are_frozen(tmp_path):
    with contextlib.closing(Cluster()) as cluster, contextlib.ExitStack() as stack:
        fleet = Fleet(cluster, tmp_path, stack)
        fleet.send(0, 10)
        worker = fleet.start()
        worker.reach("records_total", 10 * HOSTS)
        with cluster.frozen():
            fleet.options["client.id"] = "renamed"
            fleet.configure()
            worker.process.send_signal(signal.SIGHUP)
            until(lambda: "Reloaded" in worker.err.read_text(), 60)
            assert worker.stop() == 0


def test_kafka_offsets_wait_for_incidents_that_cannot_be_delivered(fleet, unbroken):
    refusal = kafka.KafkaError.TOPIC_AUTHORIZATION_FAILED
    fleet.cluster.mock("topic_set_error", fleet.incidents_topic.encode(), refusal)
    fleet.send(0, MINUTES)
    worker = fleet.start()
    judged(worker, MINUTES * HOSTS)
    until(lambda: f"cannot write to {fleet.incidents_topic}" in worker.err.read_text())
    assert worker.stop() == 0
    assert "left unsaved" in worker.err.read_text()
    assert max(fleet.cluster.committed(fleet.group, fleet.topic)) < MINUTES
    fleet.cluster.mock("topic_set_error", fleet.incidents_topic.encode(), 0)
    fleet.start()
    finish(fleet, unbroken)


def test_kafka_worker_reloads_and_lists_incidents_in_its_state_directory(fleet, unbroken):
    state = fleet.folder / "state"
    worker = fleet.start("--state-dir", state)
    fleet.send(0, HALF)
    judged(worker, HALF * HOSTS)
    fleet.configure(examples=False)
    worker.process.send_signal(signal.SIGHUP)
    until(lambda: "Reloaded" in worker.err.read_text())
    assert worker.err.read_text().count("took partition") == HOSTS
    fleet.options["client.id"] = "renamed"  # new clients, so it hands its partitions over to itself
    fleet.configure()
    worker.process.send_signal(signal.SIGHUP)
    fleet.send(HALF, MINUTES)
    until(lambda: worker.err.read_text().count("with its state") == HOSTS)
    finish(fleet, unbroken)
    assert (worker.stop(), len(fleet.verdicts())) == (0, MINUTES * HOSTS)
    assert len(call("incidents", "--state-dir", state).stdout.splitlines()) >= len(FAULTS) * HOSTS


def test_kafka_label_and_pause_given_on_one_worker_hold_for_the_group_after_it_has_gone(fleet):
    def tell(worker, *words):
        return results(*words, "--state-dir", fleet.folder / worker)

    def faults_of(host):
        return [start for key, start, end in fleet.incidents() if key == host and end]

    first = fleet.start("--state-dir", fleet.folder / "first")
    fleet.send(0, FAULTS[0] + 100)
    judged(first, FAULTS[0] * HOSTS)
    until(lambda: faults_of("h0"))
    closed = until(lambda: [each for each in tell("first", "incidents") if each["key"] == "h0" and each["end"]])
    tell("first", "label", closed[-1]["id"], "normal")
    tell("first", "pause", "--for", "1m")  # the later faults lie beyond it
    first.reach("paused", 1)
    assert first.stop() == 0

    second = fleet.start("--state-dir", fleet.folder / "second")
    second.reach("paused", 1)
    fleet.send(FAULTS[0] + 100, MINUTES)
    until(lambda: len(faults_of("h1")) >= len(FAULTS))
    fleet.settle(MINUTES)
    assert max(faults_of("h0")) == closed[-1]["start"]
    third = fleet.start("--state-dir", fleet.folder / "third")
    tell("second", "pause", "--for", "1h")
    third.reach("paused", 1)
    until(lambda: holds(third))
    tell("third", "pause", "--end")
    until(lambda: second.metric("paused") == 0)
