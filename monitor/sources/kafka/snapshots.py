"""Keeps a partition's state, and the group's notices, in compacted topics.

A snapshot's parts are cut into pieces that fit in a message, and a manifest lists them. The manifest is sent once its
pieces are delivered, and older pieces are deleted once it is. Each owner writes under keys of its own, so one that
has lost the partition, and does not know it yet, cannot spoil what the next one writes.
"""

import hashlib
import secrets
from collections.abc import Iterator, Mapping

import msgspec
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from monitor.core import codec
from monitor.core.errors import Failure
from monitor.sources.kafka.clients import TIMEOUT, Clients
from monitor.sources.kafka.scanner import Scanner
from monitor.sources.kafka.writer import Writer

VERSION = 2  # a worker refuses a newer one, so an old worker cannot misread what an upgraded one wrote
MANIFEST = "manifest"
REPLICAS = 3
# Only closed segments are compacted, and the next owner reads all that is not. Confluent Cloud allows none smaller.
_TOPIC_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(50 << 20)}


class Manifest(msgspec.Struct, kw_only=True):
    """Lists the pieces of one snapshot."""

    version: int
    generation: int = 0  # one more with each owner
    parts: dict[str, list[str]] = {}  # the keys of their pieces


class SnapshotTopic:
    """Where one owner keeps one partition's snapshot."""

    def __init__(self, scanner: Scanner, partition: int) -> None:
        """Loads what the last owner left, and blocks until that is done."""
        self.found: dict[str, bytes] = {}
        self._clients = clients = scanner.clients
        self._topic, self._prefix = clients.state_topic, f"{clients.prefix}{partition}/"
        self._owner = f"{self._prefix}{secrets.token_hex(6)}/"
        self._place = partition % ensure_compacted(scanner, self._topic, len(scanner.partitions(clients.topic)))
        self._piece_bytes = min(clients.message_bytes, 10**6) // 2
        self._manifest = Manifest(version=VERSION)
        self._sizes: dict[str, int] = {}  # of all that is in the topic under our prefix
        self._since_whole = 0  # bytes sent since all the pieces were
        extent = scanner.extents(self._topic, [self._place])[self._place]
        self._load(scanner.latest(self._topic, self._place, self._prefix, extent))

    def _load(self, values: Mapping[str, bytes]) -> None:
        self._sizes = {key: len(value) for key, value in values.items()}
        manifests = [self._decoded(value) for key, value in values.items() if key.endswith(MANIFEST)]
        manifests.sort(key=lambda manifest: manifest.generation)
        for manifest in reversed(manifests):
            self._manifest.generation = manifests[-1].generation + 1
            if all(key in values for keys in manifest.parts.values() for key in keys):
                self.found = {name: b"".join(map(values.__getitem__, keys)) for name, keys in manifest.parts.items()}
                return
        if manifests:
            lost = f"part of the state of {self._prefix[:-1]} is gone from {self._topic}, so it warms up again"
            self._clients.warn(self._prefix, f"{lost}. Give that topic cleanup.policy=compact.")

    def save(self, parts: Mapping[str, object], writer: Writer) -> Iterator[None]:
        """Takes the snapshot at the first step, and yields until it is safe."""
        # Sending it all now and then keeps it near the end of the topic, where a retention limit does not reach.
        if whole := not self._manifest.parts or self._since_whole >= sum(self._sizes.values()):
            self._since_whole = 0
        listed = {}
        for name, part in parts.items():
            if whole or codec.keeps_changing(name) or name not in self._manifest.parts:
                listed[name] = self._send(codec.dumps(part), writer, again=whole)
            else:
                listed[name] = self._manifest.parts[name]
        del parts
        yield from writer.delivery()
        self._manifest.parts = listed
        writer.send(self._topic, self._owner + MANIFEST, msgspec.json.encode(self._manifest), self._place)
        yield from writer.delivery()
        for key in self._sizes.keys() - {key for keys in listed.values() for key in keys}:
            del self._sizes[key]
            writer.send(self._topic, key, None, self._place)

    def _send(self, data: bytes, writer: Writer, *, again: bool) -> list[str]:
        keys = []
        for start in range(0, len(data), self._piece_bytes):
            piece = data[start : start + self._piece_bytes]
            keys.append(key := self._owner + hashlib.sha256(piece).hexdigest()[:24])
            if again or key not in self._sizes:
                writer.send(self._topic, key, piece, self._place)
                self._sizes[key] = len(piece)
                self._since_whole += 0 if again else len(piece)
        return keys

    def _decoded(self, value: bytes) -> Manifest:
        name = f"The state of {self._prefix[:-1]} in {self._topic}"
        try:
            if (version := msgspec.json.decode(value)["version"]) > VERSION:
                raise Failure(f"{name} is in format {version}, and this release reads {VERSION}. Upgrade this worker.")
            return msgspec.json.decode(value, type=Manifest)
        except (msgspec.MsgspecError, KeyError, TypeError):
            raise Failure(f"{name} is damaged. Give another kafka.state_topic to start afresh.") from None


class Notices:
    """What holds for a whole group: any worker may post a notice, and every worker reads them all."""

    def __init__(self, clients: Clients) -> None:
        self.topic = f"{clients.state_topic}.notices"
        # By name; None until they are first read. Another thread reads them, so it is never changed in place.
        self.posted: dict[str, bytes] | None = None
        self._prefix = clients.prefix
        self._next = 0

    def read(self, scanner: Scanner) -> None:
        """Blocks until it has read those that are new."""
        if self.posted is None:
            ensure_compacted(scanner, self.topic, 1)
        extent = scanner.extents(self.topic, [0])[0]
        new = scanner.latest(self.topic, 0, self._prefix, range(max(self._next, extent.start), extent.stop))
        if new or self.posted is None:
            self.posted = (self.posted or {}) | {key.removeprefix(self._prefix): value for key, value in new.items()}
        self._next = extent.stop

    def post(self, writer: Writer, name: str, value: bytes) -> None:
        """Sends a notice, which replaces any of the same name."""
        writer.send(self.topic, self._prefix + name, value, 0)


def ensure_compacted(scanner: Scanner, topic: str, partitions: int) -> int:
    """Creates one of our topics if there is none, checks it otherwise, and returns how many partitions it has."""
    clients = scanner.clients
    found = scanner.partitions(topic)
    if not found or topic not in clients.compacted:
        admin = clients.admin()
        cluster = admin.list_topics(clients.topic, TIMEOUT)
        if cluster.controller_id not in cluster.brokers:
            if not found:
                clients.warn("create", f"no broker will create {topic} as a compacted topic, so it gets their defaults")
                admin.list_topics(topic, TIMEOUT)  # asking for a topic creates it, where that is allowed
        elif found:
            _check_compacted(clients, admin, topic)
        else:
            _create(admin, NewTopic(topic, partitions, min(REPLICAS, len(cluster.brokers)), config=_TOPIC_CONFIG))
        if not (found := found or scanner.partitions(topic)):
            raise KafkaException(f"{topic} does not exist yet")
        clients.compacted.add(topic)
    return len(found)


def _create(admin: AdminClient, topic: NewTopic) -> None:
    try:
        admin.create_topics([topic], request_timeout=TIMEOUT)[topic.topic].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise


def _check_compacted(clients: Clients, admin: AdminClient, topic: str) -> None:
    resource = ConfigResource("topic", topic)
    try:
        policy = admin.describe_configs([resource], request_timeout=TIMEOUT)[resource].result()["cleanup.policy"].value
    except KafkaException as error:  # as without the right to DescribeConfigs, which nothing else needs
        clients.warn(topic, f"cannot tell whether {topic} is compacted, as it must be: {clients.worded(error.args[0])}")
        return
    if "compact" not in policy:
        raise Failure(
            f"{topic} has cleanup.policy={policy}, so the state in it would expire. Give it cleanup.policy=compact."
        )
