import contextlib
import json
import random
import sys
import time
from unittest.mock import MagicMock, Mock

import pytest

from monitor.config import Kafka, Settings
from monitor.core import codec
from monitor.core.errors import Failure, Misuse
from monitor.core.limits import LINE_BYTES
from monitor.sources.source import Assigned, Context, Data, Demand, Idle, check_inputs, follow, read_to_end
from monitor.sources.state import KafkaPosition, SourcePosition
from tests.harness import call, results, until
from tests.kafka_cluster import FIND_COORDINATOR, INIT_PRODUCER_ID, Cluster, kafka

from monitor.sources.kafka.clients import Clients  # isort: skip  (after the import that skips without the extra)
from monitor.sources.kafka.scanner import Scanner  # isort: skip
from monitor.sources.kafka.snapshots import VERSION, SnapshotTopic, ensure_compacted  # isort: skip
from monitor.sources.kafka.writer import Writer  # isort: skip


@pytest.fixture(scope="module")
def cluster():
    with contextlib.closing(Cluster()) as cluster:
        yield cluster


def read(cluster, topic, reached=None, **more):
    return read_to_end([f"kafka://{topic}"], Settings(kafka=Kafka(brokers=cluster.brokers), **more), lambda: reached)


@pytest.mark.parametrize("reached", [None, {}], ids=["in order", "by turns"])
def test_kafka_topic_is_read_up_to_its_present_end_with_a_line_for_each_offset(cluster, reached):
    topic = cluster.topic()
    cluster.send(topic, [(partition, f"{number:199}") for partition in (0, 2) for number in range(1, 10_001)])
    chunks = [next(reading := read(cluster, topic, reached))]
    cluster.send(topic, [(0, "later"), (1, "later"), (2, "later")])
    chunks += reading
    for partition, count in enumerate([10_000, 0, 10_000, 0]):
        its = [chunk for chunk in chunks if chunk.source == f"kafka://{topic}/{partition}"]
        assert [int(line) for chunk in its for line in chunk.data.split()] == list(range(1, count + 1))
        assert all(int(chunk.data[:199]) == chunk.first_line for chunk in its[:-1])
        assert its[-1].last


def test_kafka_message_may_end_in_a_newline_hold_several_lines_or_be_empty(cluster):
    topic = cluster.topic(1)
    cluster.send(topic, [(0, value) for value in (b"a\n", b"b\nc", None, b"caf\xe9")])
    assert b"".join(chunk.data for chunk in read(cluster, topic, encoding="latin-1")).decode() == "a\nb\nc\n\ncafé\n"


def test_kafka_message_past_the_line_limit_spoils_no_neighbour(cluster):
    topic = cluster.topic(1)
    cluster.send(topic, [(0, b"a"), (0, b"\xe9" * 900_000), (0, b"b")])
    lines = b"".join(chunk.data for chunk in read(cluster, topic, encoding="latin-1")).splitlines()
    assert [len(line) for line in lines] == [1, LINE_BYTES + 1, 1]


def test_kafka_topic_can_be_fitted_on_and_scored(cluster, tmp_path):
    topic, chance = cluster.topic(), random.Random(0)
    cluster.send(topic, [(number % 4, f'{{"cpu": {chance.gauss(40, 1)}}}') for number in range(2000)])
    words = f"kafka://{topic}", "--set", f"kafka.brokers={cluster.brokers}", "--model", tmp_path / "model"
    assert results("fit", *words, "--json")[0]["samples"] == 2000
    cluster.send(topic, [(3, '{"cpu": 99}')])
    worst = max(results("score", *words), key=lambda sample: sample["score"])
    assert (worst["source"], worst["line"]) == (f"kafka://{topic}/3", 501)


def test_kafka_topic_that_does_not_exist_is_named(cluster):
    with pytest.raises(Failure, match="kafka://absent: there is no such topic"):
        list(read(cluster, "absent"))


def test_kafka_json_is_read_behind_a_schema_registry_prefix_or_indented(cluster):
    topic = cluster.topic(1)
    cluster.send(topic, [(0, b'\0\0\0\0\n{"a": 1}'), (0, b'{\n "a": 2\n}\n'), (0, b'{"a": 3}')])
    lines = b"".join(chunk.data for chunk in read(cluster, topic)).splitlines()
    assert list(map(json.loads, lines)) == [{"a": 1}, {"a": 2}, {"a": 3}]


def test_kafka_one_off_read_needs_no_right_to_a_group(cluster):
    topic = cluster.topic(1)
    cluster.send(topic, [(0, "a"), (0, "b")])
    with cluster.refusing(FIND_COORDINATOR, kafka.KafkaError.GROUP_AUTHORIZATION_FAILED):
        assert b"".join(chunk.data for chunk in read(cluster, topic)) == b"a\nb\n"


class Worker:
    """The source of a topic with one partition, polled as the runner would."""

    def __init__(self, cluster, topic, position=None, **options):
        settings = Settings(
            input=(f"kafka://{topic}",), kafka=Kafka(brokers=cluster.brokers, group=topic, options=options)
        )
        check_inputs({"default": settings})
        self.source = follow(settings, Context())
        assert until(lambda: self.source.poll(time.time(), {})) == [Assigned(0, {})]
        self.source.start(0, SourcePosition(kafka=position))
        self.chunks = []

    def idle(self):
        events = self.source.poll(time.time(), {0: Demand()})
        self.chunks += [event.payload for event in events if isinstance(event, Data)]
        return Idle(0) in events

    def lines(self):
        until(self.idle)
        return b"".join(chunk.data for chunk in self.chunks).decode().split()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.source.stop(0)
        self.source.close()


def test_kafka_outage_is_not_taken_for_a_topic_with_nothing_to_read(cluster, monkeypatch):
    monkeypatch.setattr("monitor.sources.kafka.scanner.TIMEOUT", 2.0)
    topic = cluster.topic(1)
    cluster.send(topic, [(0, "a"), (0, "b")])
    with Worker(cluster, topic, **{"message.max.bytes": "5000000"}) as worker:
        assert worker.source.status.lag_records == 2
        assert (worker.lines(), worker.source.status.lag_records) == (["a", "b"], 0)
        with cluster.outage():
            until(lambda: not worker.idle() and worker.source.status.problems)
            assert not worker.idle()
        until(worker.idle)
        assert worker.source.status.problems == ()


@pytest.mark.parametrize("when", ["before the start", "while it waits"])
def test_kafka_offset_that_has_expired_resumes_at_the_oldest_and_says_what_was_lost(cluster, caplog, when):
    def overflow():  # 8 MB, where the mock cluster keeps 5
        for start in range(1, 81, 2):
            cluster.send(topic, [(0, f"{number:100000}") for number in (start, start + 1)])

    topic = cluster.topic(1)
    cluster.send(topic, [(0, "0")])
    if when == "before the start":
        overflow()
    options = {"auto.offset.reset": "latest", "queued.min.messages": "1"}
    with Worker(cluster, topic, KafkaPosition(offset=1, lines=1), **options) as worker:
        if when == "while it waits":
            overflow()
        until(lambda: worker.lines()[-1:] == ["80"])
        lines, kept = worker.lines(), [message.value().decode().strip() for message in cluster.read(topic)]
        assert (lines[-len(kept) :], worker.source.status.gaps) == (kept, 1)
    assert f"the {80 - len(lines)} messages from offset {len(lines) - len(kept) + 1} on expired" in caplog.text


def test_kafka_new_group_starts_at_the_end_if_asked_and_a_restart_skips_nothing(cluster):
    topic = cluster.topic(1)
    cluster.send(topic, [(0, "old")])
    options = {"auto.offset.reset": "latest", "session.timeout.ms": "3000", "heartbeat.interval.ms": "500"}
    with Worker(cluster, topic, **options) as worker:
        assert worker.lines() == []
    cluster.send(topic, [(0, "new")])
    with Worker(cluster, topic, **options) as worker:
        assert worker.lines() == ["new"]


def test_kafka_write_that_is_denied_is_a_problem_until_it_is_allowed(cluster, monkeypatch):
    monkeypatch.setattr("monitor.sources.kafka.writer.RETRY_SECONDS", 0.2)
    topic = cluster.topic(1)
    with cluster.refusing(INIT_PRODUCER_ID, kafka.KafkaError.CLUSTER_AUTHORIZATION_FAILED):
        writer = Writer(Clients("kafka://logs", Kafka(brokers=cluster.brokers)))
        for value in b"opened", b"closed":
            writer.send(topic, "id", value)
        assert f"cannot write to {topic}" in until(lambda: writer.serve() or writer.problem)
    with contextlib.closing(writer):
        until(lambda: writer.serve() or not writer.problem)
    assert [message.value() for message in cluster.read(topic)] == [b"opened", b"closed"]


def scanner_of(brokers, partitions, policy=None):
    """The mock cluster can neither create nor describe a topic, so a stand-in records what is asked."""
    admin = MagicMock()
    admin.list_topics.return_value = Mock(controller_id=0, brokers=dict.fromkeys(range(brokers)))
    admin.describe_configs.return_value.__getitem__.return_value.result.return_value = {
        "cleanup.policy": Mock(value=policy)
    }
    return Mock(clients=Mock(admin=lambda: admin, compacted=set()), partitions=Mock(side_effect=partitions)), admin


@pytest.mark.parametrize(("brokers", "replicas"), [(1, 1), (2, 2), (6, 3)])
def test_kafka_state_topic_is_created_with_up_to_three_replicas_as_confluent_cloud_allows(brokers, replicas):
    scanner, admin = scanner_of(brokers, [[], [0, 1]])
    assert ensure_compacted(scanner, "state", 2) == 2
    [created] = admin.create_topics.call_args.args[0]
    assert created.replication_factor == replicas
    assert created.config == {"cleanup.policy": "compact", "segment.bytes": "52428800"}


def test_kafka_state_topic_that_is_not_compacted_is_an_error():
    assert ensure_compacted(scanner_of(3, [[0]], "compact")[0], "state", 1) == 1
    with pytest.raises(Failure, match=r"state has cleanup.policy=delete.*Give it cleanup.policy=compact"):
        ensure_compacted(scanner_of(3, [[0]], "delete")[0], "state", 1)


class Owner:
    def __init__(self, cluster, topic, stack, **options):
        settings = Kafka(brokers=cluster.brokers, state_topic=topic, options=options)
        self.clients = Clients("kafka://logs", settings)
        self.writer = stack.enter_context(contextlib.closing(Writer(self.clients)))
        with contextlib.closing(Scanner(self.clients)) as scanner:
            self.shelf = SnapshotTopic(scanner, 0)
        self.found = {name: codec.loads(data) for name, data in self.shelf.found.items()}

    def save(self, steps=10**9, **parts):
        saving = self.shelf.save(parts, self.writer)
        for _, _ in zip(range(steps), saving, strict=False):
            self.flush()
        self.flush()

    def flush(self):
        until(lambda: self.writer.serve() or not self.writer.undelivered)


@pytest.fixture
def owner(cluster):
    topic = cluster.topic(1)
    with contextlib.ExitStack() as stack:

        def make(**options):
            return Owner(cluster, topic, stack, **options)

        make.topic = topic
        yield make


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def test_kafka_snapshot_larger_than_a_message_moves_whole_and_leaves_nothing_behind(cluster, owner):
    limit = {"message.max.bytes": "100000"}
    owner(**limit).save(state=1, model=noise(400_000))
    second = owner(**limit)
    assert second.found == {"state": 1, "model": noise(400_000)}
    second.save(state=2, model=noise(400_000))
    sent = len(cluster.read(owner.topic))
    second.save(state=3, model=noise(400_000))
    messages = cluster.read(owner.topic)
    assert len(messages) - sent == 3  # the state, the manifest and a deletion
    assert max(len(message.value() or b"") for message in messages) < 100_000
    compacted = {message.key(): message.value() for message in messages}
    assert 400_000 < sum(len(value or b"") for value in compacted.values()) < 402_000


def test_kafka_snapshot_cut_short_leaves_the_one_before(owner):
    first = owner()
    first.save(state=1)
    first.save(state=2, steps=1)
    assert owner().found == {"state": 1}


def test_kafka_owner_that_lost_its_partition_cannot_spoil_the_next_ones_snapshot(owner):
    old = owner()
    old.save(state=1, model="a")
    owner().save(state=5, model="a")
    old.save(state=2)
    assert owner().found == {"state": 5, "model": "a"}


def test_kafka_part_that_never_changes_outlasts_the_topics_retention(owner):
    first = owner()
    for turn in range(20):  # 8 MB, where the mock cluster keeps 5
        first.save(state=noise(400_000, turn), model="old")
    assert owner().found == {"state": noise(400_000, 19), "model": "old"}


@pytest.mark.parametrize(
    ("manifest", "message"), [(b'{"version": %d}' % (VERSION + 1), f"is in format {VERSION + 1}"), (b"?", "is damaged")]
)
def test_kafka_state_that_is_newer_or_damaged_is_named(cluster, owner, manifest, message):
    cluster.producer.produce(owner.topic, manifest, "anomaly-monitor/logs/0/owner/manifest")
    cluster.producer.flush()
    with pytest.raises(Failure, match=f"anomaly-monitor/logs/0 in {owner.topic} {message}"):
        owner()


def stream(*inputs, history=(), brokers="127.0.0.1:9", **options):
    return Settings(input=inputs or ("kafka://logs",), history=history, kafka=Kafka(brokers=brokers, options=options))


def test_kafka_secrets_come_from_a_file_or_the_environment(tmp_path, monkeypatch):
    (tmp_path / "password").write_text("hunter2\n")
    monkeypatch.setenv("KAFKA_USER", "monitor")
    settings = stream(**{"sasl.password": f"file:{tmp_path}/password", "sasl.username": "env:KAFKA_USER"})
    assert Clients("kafka://logs", settings.kafka).options == {"sasl.password": "hunter2", "sasl.username": "monitor"}


def test_kafka_secret_is_not_printed_even_where_librdkafka_quotes_it(cluster, tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    sets = (
        "--set",
        f"kafka.brokers={cluster.brokers}",
        "--set",
        f"kafka.options.security.protocol=file:{tmp_path}/secret",
    )
    said = call("score", "kafka://logs", *sets, status=2).stderr
    assert '"***"' in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ([stream(brokers=None)], "needs kafka.brokers"),
        ([stream("kafka://broker:9092/logs")], "written kafka://TOPIC"),
        ([stream("kafka://logs", "app.log")], "a stream of its own"),
        ([stream(history=("old.log",))], "Leave out history"),
        ([stream(), stream()], "another kafka.group"),
        ([stream(**{"no.such": "1"})], 'No such configuration property: "no.such"'),
        ([stream(**{"enable.auto.commit": "true"})], "is set by anomaly-monitor"),
        ([stream(**{"sasl.password": "env:NOT_SET_ANYWHERE"})], "NOT_SET_ANYWHERE, which is not set"),
        ([stream(**{"sasl.password": "file:/no/such"})], "/no/such, which cannot be read"),
    ],
)
def test_kafka_setting_that_is_wrong_is_named(streams, message):
    with pytest.raises(Misuse, match=message):
        check_inputs({str(number): settings for number, settings in enumerate(streams)})


def test_kafka_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    for name in [name for name in sys.modules if name.startswith("monitor.sources.kafka")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(Misuse, match=r"Install anomaly-monitor\[kafka\]"):
        check_inputs({"logs": stream()})
