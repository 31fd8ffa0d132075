"""A partition's state in a compacted topic.

A snapshot's parts are cut into pieces that fit in a message, and a manifest lists them. The manifest is sent once its
pieces are delivered, and older pieces are deleted once it is. Each owner writes under keys of its own, so one that
has lost the partition, and does not know it yet, cannot spoil what the next one writes.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Mapping

import msgspec
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.cimpl import NewTopic

from monitor import codec
from monitor.errors import Failure
from monitor.sources.kafka.clients import TIMEOUT, Clients
from monitor.sources.kafka.once import Scanner
from monitor.sources.kafka.writer import Writer

VERSION = 1
MANIFEST = "manifest"
# Only closed segments are compacted, and the next owner reads all that is not.
TOPIC_CONFIG = {"cleanup.policy": "compact", "segment.bytes": str(32 << 20), "min.cleanable.dirty.ratio": "0.2"}


class Manifest(msgspec.Struct, kw_only=True):
    version: int
    generation: int = 0  # one more with each owner
    parts: dict[str, list[str]] = {}  # the keys of their pieces


def state_topic(clients: Clients) -> str:
    return clients.settings.state_topic or f"{clients.settings.group}.{clients.topic}.state"


class Shelf:
    """Where one owner keeps one partition's snapshot."""

    def __init__(self, clients: Clients, partition: int, places: int) -> None:
        self.place = partition % places  # its partition of the state topic
        self.found: dict[str, bytes] = {}  # the parts that the last owner left
        self._clients, self._topic = clients, state_topic(clients)
        self._prefix = f"{clients.settings.group}/{clients.topic}/{partition}/"
        self._owner = f"{self._prefix}{secrets.token_hex(6)}/"
        self._piece_bytes = min(int(clients.options.get("message.max.bytes", 10**6)), 10**6) // 2
        self._manifest = Manifest(version=VERSION)
        self._sizes: dict[str, int] = {}  # of all that is in the topic under our prefix
        self._since_whole = 0  # bytes sent since all the pieces were

    def load(self, scanner: Scanner, left: range) -> None:
        values: dict[str, bytes] = {}
        while left:
            messages, left = scanner.fetch(self._topic, self.place, left)
            for message in messages:
                if (key := (message.key() or b"").decode(errors="replace")).startswith(self._prefix):
                    values.pop(key, None)
                    if (value := message.value()) is not None:
                        values[key] = value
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

    def save(self, parts: Mapping[str, object], changing: Callable[[str], bool], writer: Writer) -> Iterator[None]:
        """Takes the snapshot at the first step, and yields until it is safe. Only `changing` parts ever differ."""
        # Sending it all now and then keeps it near the end of the topic, where a retention limit does not reach.
        if whole := not self._manifest.parts or self._since_whole >= sum(self._sizes.values()):
            self._since_whole = 0
        listed = {}
        for name, part in parts.items():
            if whole or changing(name) or name not in self._manifest.parts:
                listed[name] = self._send(codec.dumps(part), writer, again=whole)
            else:
                listed[name] = self._manifest.parts[name]
        del parts
        yield from writer.delivery()
        self._manifest.parts = listed
        writer.send(self._topic, self._owner + MANIFEST, msgspec.json.encode(self._manifest), self.place)
        yield from writer.delivery()
        for key in self._sizes.keys() - {key for keys in listed.values() for key in keys}:
            del self._sizes[key]
            writer.send(self._topic, key, None, self.place)

    def _send(self, data: bytes, writer: Writer, *, again: bool) -> list[str]:
        keys = []
        for start in range(0, len(data), self._piece_bytes):
            piece = data[start : start + self._piece_bytes]
            keys.append(key := self._owner + hashlib.sha256(piece).hexdigest()[:24])
            if again or key not in self._sizes:
                writer.send(self._topic, key, piece, self.place)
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


def load(scanner: Scanner, partition: int) -> Shelf:
    clients = scanner.clients
    topic = state_topic(clients)
    if not (places := scanner.partitions(topic)):
        _create(clients, topic, len(scanner.partitions(clients.topic)))
        if not (places := scanner.partitions(topic)):
            raise KafkaException("it does not exist yet")
    shelf = Shelf(clients, partition, len(places))
    shelf.load(scanner, scanner.extents(topic, [shelf.place])[shelf.place])
    return shelf


def _create(clients: Clients, topic: str, partitions: int) -> None:
    admin = clients.admin()
    cluster = admin.list_topics(clients.topic, TIMEOUT)
    if cluster.controller_id not in cluster.brokers:
        clients.warn("create", f"no broker will create {topic} as a compacted topic, so it gets their defaults")
        admin.list_topics(topic, TIMEOUT)  # asking for a topic creates it, where that is allowed
        return
    try:
        admin.create_topics([NewTopic(topic, partitions, config=TOPIC_CONFIG)], request_timeout=TIMEOUT)[topic].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise
