"""Makes clients from the settings, and words what they say without the secrets that they were given."""

import contextlib
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from monitor.config import Kafka
from monitor.core.errors import Failure, Misuse
from monitor.sources.source import KAFKA

log = logging.getLogger(__name__)
T = TypeVar("T")

TIMEOUT = 10.0
REPEAT_SECONDS = 60.0
CLOSE_SECONDS = 2.0
_OURS = ("bootstrap.servers", "group.id", "enable.auto.commit", "enable.partition.eof")
_SECRET = re.compile(r"password|secret|passphrase|\.key\.pem|oauthbearer\.config")
_CONSUMER = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    # The defaults read 64 MB ahead, and then rest for a second. A short message takes thrice its size in the queue.
    "queued.max.messages.kbytes": 1024,
    "queued.min.messages": 5000,
    "fetch.queue.backoff.ms": 5,
}
_PRODUCER = {"enable.idempotence": True, "compression.type": "zstd", "message.timeout.ms": 0}


class Clients:
    """The checked settings of one kafka:// input."""

    def __init__(self, spec: str, settings: Kafka) -> None:
        self.spec, self.settings = spec, settings
        self.topic = spec.removeprefix(KAFKA)
        if not re.fullmatch(r"[A-Za-z0-9._-]+", self.topic):
            raise Misuse("A Kafka input is written kafka://TOPIC. The brokers go in kafka.brokers.")
        if not settings.brokers:
            raise Misuse(f"{spec} needs kafka.brokers. Give HOST:PORT, or several with commas between.")
        if ours := [name for name in settings.options if name in _OURS]:
            raise Misuse(f"kafka.options.{ours[0]} is set by anomaly-monitor. Leave it out.")
        self.state_topic = settings.state_topic or f"{settings.group}.{self.topic}.state"
        self.prefix = f"{settings.group}/{self.topic}/"  # of our keys there, so that streams can share one
        self.options = {name: _resolved(name, value) for name, value in settings.options.items()}
        self._secrets = [
            value for name, value in self.options.items() if _SECRET.search(name) or value != settings.options[name]
        ]
        self.compacted: set[str] = set()  # our topics that are known to be
        self._said: dict[str, float] = {}

    @property
    def message_bytes(self) -> int:
        """The limit on one message."""
        given = self.options.get("message.max.bytes", "")
        return int(given) if given.isdecimal() else 10**6

    def consumer(self, defaults: dict[str, Any], fixed: dict[str, Any] | None = None) -> Consumer:
        """Returns a consumer. The user's options come before `defaults`, and `fixed` before those."""
        ours = {"group.id": self.settings.group, "fetch.max.bytes": max(1 << 20, self.message_bytes)}
        return self._make(Consumer, _CONSUMER | ours | defaults, fixed)

    def producer(self) -> Producer:
        """Returns a producer that keeps the order of its messages, and never gives up on one."""
        return self._make(Producer, _PRODUCER)

    def admin(self) -> AdminClient:
        """Returns a client that can create and describe topics."""
        return self._make(AdminClient, {})

    def check(self) -> None:
        """Has librdkafka look at the options. With no brokers, it connects to nothing."""
        self._make(Producer, _PRODUCER, {"bootstrap.servers": ""}).close()
        self.consumer({}, {"bootstrap.servers": ""}).close()

    @contextlib.contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        """Turns an error of the library into a Failure."""
        try:
            yield
        except KafkaException as error:
            raise Failure(
                f"{self.spec}: cannot {doing}: {self.worded(error.args[0])}. Check kafka.brokers and kafka.options."
            ) from None

    def worded(self, said: KafkaError | str) -> str:
        """Returns what the library said, without our secrets."""
        text = said.str() if isinstance(said, KafkaError) else str(said)
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text

    def warn(self, kind: str, said: KafkaError | str) -> None:
        """Logs a warning once a minute for each kind, since every client says the same of every broker."""
        if time.monotonic() >= self._said.get(kind, 0):
            self._said[kind] = time.monotonic() + REPEAT_SECONDS
            log.warning("%s: %s", self.spec, self.worded(said))

    def log(self, level: int, _: str, facility: str, client: str, text: str) -> None:
        """Stands in for librdkafka's logger."""
        if "debug" in self.options:
            log.info("%s: %s", client, self.worded(text))
        elif level >= logging.WARNING and facility != "CONFWARN":  # a consumer's option given to a producer
            self.warn(facility, re.sub(r"^\[thrd:\S*\]: ", "", text))

    def _make(
        self, kind: Callable[[dict[str, Any]], T], defaults: dict[str, Any], fixed: dict[str, Any] | None = None
    ) -> T:
        ours = {"bootstrap.servers": self.settings.brokers, "logger": self, "error_cb": lambda _: None} | (fixed or {})
        try:
            return kind({"client.id": "anomaly-monitor"} | defaults | self.options | ours)
        except (KafkaException, TypeError, ValueError) as error:
            raise Misuse(f"kafka.options: {self.worded(error.args[0])}") from None


def in_background(action: Callable[[], object]) -> threading.Thread:
    """Starts a thread that the process does not wait for, since closing a client hangs while a broker is frozen."""
    thread = threading.Thread(target=action, name="kafka", daemon=True)
    thread.start()
    return thread


def _resolved(name: str, value: str) -> str:
    place, _, where = value.partition(":")
    try:
        if place == "env":
            return os.environ[where]
        return Path(where).read_text().rstrip("\r\n") if place == "file" else value
    except KeyError:
        raise Misuse(f"kafka.options.{name} comes from the variable {where}, which is not set.") from None
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not text"
        raise Misuse(f"kafka.options.{name} comes from {where}, which cannot be read: {cause}.") from None
