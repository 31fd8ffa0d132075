"""A partition's state in a compacted topic.

A snapshot's parts are cut into pieces that fit in a message, and a manifest lists them. The manifest is sent once its
pieces are delivered, and older pieces are deleted once it is. Each owner writes under keys of its own, so one that
has lost the partition, and does not know it yet, cannot spoil what the next one writes.
"""

import hashlib
import secrets
from collections.abc import Iterator, Mapping

import msgspec

from monitor.core import codec
from monitor.core.errors import Failure
from monitor.sources.kafka import compacted
from monitor.sources.kafka.scanner import Scanner
from monitor.sources.kafka.writer import Writer

VERSION = 1
MANIFEST = "manifest"


class Manifest(msgspec.Struct, kw_only=True):
    version: int
    generation: int = 0  # one more with each owner
    parts: dict[str, list[str]] = {}  # the keys of their pieces


class SnapshotTopic:
    """Where one owner keeps one partition's snapshot."""

    def __init__(self, scanner: Scanner, partition: int) -> None:
        """It blocks while it loads what the last owner left."""
        self.found: dict[str, bytes] = {}
        self._clients = clients = scanner.clients
        self._topic, self._prefix = clients.state_topic, f"{clients.prefix}{partition}/"
        self._owner = f"{self._prefix}{secrets.token_hex(6)}/"
        self._place = partition % compacted.ensure(scanner, self._topic, len(scanner.partitions(clients.topic)))
        self._piece_bytes = min(int(clients.options.get("message.max.bytes", 10**6)), 10**6) // 2
        self._manifest = Manifest(version=VERSION)
        self._sizes: dict[str, int] = {}  # of all that is in the topic under our prefix
        self._since_whole = 0  # bytes sent since all the pieces were
        extent = scanner.extents(self._topic, [self._place])[self._place]
        self._load(compacted.latest(scanner, self._topic, self._place, self._prefix, extent))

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
