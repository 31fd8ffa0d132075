"""What the loop asks of a stream's runner, and what it lends it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from monitor.config import Settings
from monitor.core.health import Health
from monitor.daemon.sink import Sink
from monitor.engine.stream import Fitter
from monitor.state.model_file import Model
from monitor.state.store import Change, FeedbackEntry, Store


@dataclass(frozen=True)
class Services:
    sink: Sink
    fitter: Fitter
    store: Store | None
    wake: Callable[[], None]  # from any thread: look at the inputs now
    exclude: tuple[Path, ...]  # our own files, which are never input


class Runner(Protocol):
    """Moves one stream's input through it and into the sink."""

    settings: Settings
    ended: bool

    @property
    def health(self) -> Health: ...

    def step(self, now: float) -> tuple[float, list[int]]:
        """A bounded piece of work. Gives the seconds until the next, and descriptors that should bring it forward."""

    def set_feedback(self, remarks: Mapping[str, FeedbackEntry]) -> None:
        """All the labels and pauses in the store."""

    def forget(self, now: float) -> None: ...

    def roll_back(self, model: Model) -> None: ...

    def reconfigure(self, settings: Settings, model: Model | None) -> None: ...

    def change(self) -> Change:
        """Its snapshot and model, if they have changed. It is asked only when all output so far has been delivered."""

    def saved(self) -> None:
        """That change is on disk."""

    def stop(self, now: float) -> None:
        """Takes in what could not be read again, and closes whatever will not be saved."""

    def close(self) -> None: ...
