"""The one interface behind which every input is read, and the table that chooses a module for it by its scheme.

An input is made of shards, each of which is a stream with its own position and state. A Kafka partition is a shard,
and all the files, pipes and journals of a stream together are one. To add a kind of input, write a module with the
three functions of `Scheme`, and enter it in `_SCHEMES`.
"""

import importlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias, cast

from monitor.config import Settings
from monitor.core.errors import Misuse
from monitor.core.records import Chunk, Records
from monitor.sources.state import SourcePosition

STDIN = "-"
JOURNAL = "journal://"
KAFKA = "kafka://"
_LOCAL = "monitor.sources.local"
# Each module is imported only when a stream needs it, since some are slow to load or need an extra.
_SCHEMES = {
    JOURNAL: _LOCAL,
    KAFKA: "monitor.sources.kafka.source",
    "http://": "monitor.sources.prometheus",
    "https://": "monitor.sources.prometheus",
}
POLL_SECONDS = 0.15  # between looks at an idle input

Shard: TypeAlias = int | None
"""The number of a partition, or None for an input that is not divided."""
Payload: TypeAlias = Chunk | Records
Reached: TypeAlias = Callable[[], Mapping[str, float] | None]
"""Gives the event time that each origin has come to, or None where samples do not wait for all origins."""
Progress: TypeAlias = Callable[[int, int | None], None]
"""Is told how much has been read, and of how much if that is known, in any one unit."""


@dataclass(frozen=True, slots=True)
class Assigned:
    """A shard has become ours. Nothing is read from it until `Source.start` has been told its position."""

    shard: Shard = None
    stored: Mapping[str, bytes] | None = None  # its last checkpoint; None if the state directory keeps that


@dataclass(frozen=True, slots=True)
class Data:
    """Lines to parse, or ready-made records."""

    payload: Payload
    shard: Shard = None


@dataclass(frozen=True, slots=True)
class Idle:
    """The shard is known to have nothing unread, so the wall clock may close windows and notice silence."""

    shard: Shard = None
    ended: bool = False  # and it never will have, as at the end of standard input


@dataclass(frozen=True, slots=True)
class Revoked:
    """The shard goes to another worker, which waits a few seconds for one last `Source.commit`."""

    shard: Shard


Event: TypeAlias = Assigned | Data | Idle | Revoked


@dataclass(frozen=True, slots=True)
class Demand:
    """What a shard's stream is ready to take."""

    reached: Reached = lambda: None  # the origin that is furthest behind is the one to read
    batch_chunks: int = 1  # how many full chunks it would take as one


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """How a source stands after a poll."""

    rest: float = POLL_SECONDS  # seconds until the next poll; 0 while there is more to read
    descriptors: Sequence[int] = ()  # the rest ends early when one of these can be read
    lag_bytes: int = 0
    lag_records: int = 0
    problems: tuple[str, ...] = ()  # one for each input that cannot be read now, in the words of the log
    gaps: int = 0  # how often input was lost before it could be read, in this process


@dataclass(frozen=True, slots=True)
class Context:
    """What the daemon lends to a source."""

    name: str = "default"  # of the stream, for the log
    wake: Callable[[], None] = lambda: None  # from any thread: poll now
    exclude: tuple[Path, ...] = ()  # the daemon's own files, which are never input


class Peers(Protocol):
    """The other workers that share an input, as far as they need to hear from us."""

    @property
    def joined(self) -> bool:
        """Whether the shards have been shared out, so that a worker with none is a spare."""

    @property
    def notices(self) -> Mapping[str, bytes] | None:
        """What any worker has posted, by name; None until that is known. It is replaced, never changed."""

    def post(self, name: str, value: bytes) -> None:
        """Sends a notice to all workers."""

    def announce(self, id: str, line: bytes) -> None:
        """Publishes an incident that has opened or closed, if the settings name a place for that."""


class Source(Protocol):
    """One stream's live input. No call blocks for long, since one thread serves all streams.

    A class that inherits from this gets defaults that suit an input with one shard.
    """

    @property
    def status(self) -> Status:
        """How it stands now."""

    def poll(self, now: float, demands: Mapping[Shard, Demand]) -> list[Event]:
        """Returns what has happened since the last poll. A shard that is not in `demands` gets no Data or Idle."""

    def start(self, shard: Shard, position: SourcePosition) -> None:
        """Begins to read a shard that was assigned."""

    def position(self, shard: Shard) -> SourcePosition:
        """Returns the position just after the Data that has been handed out."""

    def close(self) -> None:
        """Lets go of all that it holds, within seconds."""

    def past(self, reached: Reached) -> Iterator[Payload] | None:
        """Returns what a new stream learns before it goes live, if anything. It is read while `status.rest` is 0."""
        return None

    def commit(self, shard: Shard, checkpoint: Mapping[str, object], *, delivered: bool) -> None:
        """Keeps the checkpoint of a shard that was assigned with `stored`, for its next owner.

        `delivered` says that all results up to its position have been printed.
        """
        return

    def can_commit(self) -> bool:
        """Returns False while an earlier checkpoint is still on its way."""
        return True

    def reconfigure(self, settings: Settings) -> bool:
        """Goes on under new settings, or returns False to be replaced by a source that is opened with them."""
        return False

    def stop(self, now: float) -> list[Event]:
        """Returns the Data that could not be read again after a restart, and gives up the shards that can move."""
        return []

    @property
    def peers(self) -> Peers | None:
        """The other workers, if the input is shared."""
        return None


class Scheme(Protocol):
    """The functions of a module that reads one kind of input."""

    def check(self, streams: Mapping[str, Settings]) -> None:
        """Raises Misuse for what is wrong with the settings of these streams, without opening an input."""

    def follow(self, settings: Settings, context: Context) -> Source:
        """Opens `settings.input` for the daemon."""

    def read(self, specs: Sequence[str], settings: Settings, reached: Reached, progress: Progress) -> Iterator[Payload]:
        """Yields these inputs up to their present end. It may block, and raises Failure if it cannot go on."""


def is_path(spec: str) -> bool:
    """Returns whether an input names files: by a path, a glob or a directory."""
    return spec != STDIN and not spec.startswith(tuple(_SCHEMES))


def scheme_of(spec: str) -> Scheme:
    """Returns the module that reads this input."""
    module = next((module for prefix, module in _SCHEMES.items() if spec.startswith(prefix)), _LOCAL)
    return cast(Scheme, importlib.import_module(module))


def check_inputs(streams: Mapping[str, Settings]) -> None:
    """Raises Misuse if the daemon could not follow these streams' inputs. It opens none of them."""
    by_scheme: dict[Scheme, dict[str, Settings]] = {}
    for name, settings in streams.items():
        first, *others = settings.input
        if odd := [spec for spec in others if scheme_of(spec) is not scheme_of(first)]:
            raise Misuse(f"Stream {name} reads both {first} and {odd[0]}. Give each a stream of its own.")
        by_scheme.setdefault(scheme_of(first), {})[name] = settings
    for scheme, its_streams in by_scheme.items():
        scheme.check(its_streams)


def follow(settings: Settings, context: Context) -> Source:
    """Opens a stream's input for the daemon."""
    return scheme_of(settings.input[0]).follow(settings, context)


def read_to_end(
    specs: Sequence[str],
    settings: Settings,
    reached: Reached = lambda: None,
    progress: Progress = lambda done, total: None,
) -> Iterator[Payload]:
    """Yields inputs up to their present end, for the commands that do not follow them and for `history`."""
    for scheme, its_specs in itertools.groupby(specs, scheme_of):
        yield from scheme.read(list(its_specs), settings, reached, progress)
