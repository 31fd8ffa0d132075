"""A Kafka to test against: librdkafka's mock cluster on loopback, or the broker that KAFKA_BROKERS names."""

import contextlib
import ctypes
import os
import unittest
import uuid
from pathlib import Path

try:
    import confluent_kafka as kafka
except ImportError:
    raise unittest.SkipTest("confluent-kafka is not installed") from None

FIND_COORDINATOR, INIT_PRODUCER_ID = 10, 22  # kinds of request


def _library():
    """The copy that confluent-kafka has loaded. Its Python side cannot take a mock broker down."""
    path = next(
        line.split(maxsplit=5)[5] for line in Path("/proc/self/maps").read_text().splitlines() if "librdkafka" in line
    )
    library = ctypes.CDLL(path)
    for name in "conf_new", "new", "mock_cluster_new":
        getattr(library, f"rd_kafka_{name}").restype = ctypes.c_void_p
    library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return library


class Cluster:
    def __init__(self):
        self.brokers = os.environ.get("KAFKA_BROKERS")
        self._mock = None
        if not self.brokers:
            self._c = _library()
            conf = ctypes.c_void_p(self._c.rd_kafka_conf_new())
            self._c.rd_kafka_conf_set(conf, b"log_level", b"3", None, ctypes.c_size_t(0))
            self._handle = ctypes.c_void_p(self._c.rd_kafka_new(0, conf, None, ctypes.c_size_t(0)))
            self._mock = ctypes.c_void_p(self._c.rd_kafka_mock_cluster_new(self._handle, 3))
            self.brokers = self.mock("cluster_bootstraps").decode()
            self.mock("group_initial_rebalance_delay_ms", 0)
        self.producer = kafka.Producer(self._config())

    def mock(self, function, *args):
        """Calls rd_kafka_mock_FUNCTION."""
        if not self._mock:
            raise unittest.SkipTest("it needs the mock cluster, since we do not disturb a real one")
        return getattr(self._c, f"rd_kafka_mock_{function}")(self._mock, *args)

    @contextlib.contextmanager
    def outage(self):
        for broker in 1, 2, 3:
            self.mock("broker_set_down", broker)
        try:
            yield
        finally:
            for broker in 1, 2, 3:
                self.mock("broker_set_up", broker)

    @contextlib.contextmanager
    def refusing(self, request, error):
        """Answers every request of one kind with an error, as a broker does when an ACL is missing."""
        errors = (ctypes.c_int * 1000)(*[error] * 1000)
        self.mock("push_request_errors_array", ctypes.c_int16(request), ctypes.c_size_t(len(errors)), errors)
        try:
            yield
        finally:
            self.mock("clear_request_errors", ctypes.c_int16(request))

    @contextlib.contextmanager
    def frozen(self):
        """The brokers keep their connections, and answer nothing."""
        for broker in 1, 2, 3:
            self.mock("broker_set_rtt", broker, 600_000)
        try:
            yield
        finally:
            for broker in 1, 2, 3:
                self.mock("broker_set_rtt", broker, 0)

    def topic(self, partitions=4):
        name = f"anomaly-monitor-test-{uuid.uuid4().hex[:8]}"
        if self._mock:
            self.mock("topic_create", name.encode(), partitions, 3)
        else:
            from confluent_kafka.admin import AdminClient, NewTopic

            admin = AdminClient(self._config())
            admin.create_topics([NewTopic(name, partitions)])[name].result()
        return name

    def send(self, topic, messages):
        """Pairs of a partition and a value."""
        for count, (partition, value) in enumerate(messages, 1):
            self.producer.produce(topic, value, partition=partition)
            if not count % 50_000:
                self.producer.flush()
        assert self.producer.flush(90) == 0

    def read(self, topic):
        """Every message there is."""
        consumer = self._consumer("reader")
        unread = set(consumer.list_topics(topic, 30).topics[topic].partitions)
        consumer.assign([kafka.TopicPartition(topic, number, kafka.OFFSET_BEGINNING) for number in unread])
        messages = []
        while unread:
            message = consumer.poll(60)
            if message.error():
                unread.discard(message.partition())
            else:
                messages.append(message)
        consumer.close()
        return messages

    def committed(self, group, topic, partitions=4):
        consumer = self._consumer(group)
        found = consumer.committed([kafka.TopicPartition(topic, number) for number in range(partitions)], 30)
        consumer.close()
        return [max(0, each.offset) for each in found]

    def close(self):
        self.producer.close()
        if self._mock:
            self.mock("cluster_destroy")
            self._c.rd_kafka_destroy(self._handle)

    def _consumer(self, group):
        options = {
            "group.id": group,
            "enable.partition.eof": True,
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 10,
        }
        return kafka.Consumer(self._config() | options)

    def _config(self):
        return {"bootstrap.servers": self.brokers, "log_level": 0}
