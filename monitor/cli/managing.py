"""Opens a daemon's state, for the commands that manage it while it runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from monitor.cli.options import Choice
from monitor.cli.setup import load
from monitor.core.errors import Failure, Misuse
from monitor.core.incident import Incident
from monitor.state.store import Store


@contextmanager
def state(choice: Choice, state_dir: str | None) -> Iterator[tuple[Store, list[str]]]:
    """The store, and the streams that the command is about."""
    configured: list[str] = []
    if state_dir is None:
        choice = choice.or_installed()
        if choice.config and not choice.config.exists():
            raise Misuse(f"{choice.config} does not exist. Name the daemon's --state-dir, or its --config.")
        config, _ = load(choice, read_models=False)
        state_dir, configured = config.state_dir, list(config.streams)
        if state_dir is None:
            raise Misuse(f"{choice.config} has no state_dir. Name the daemon's with --state-dir.")
    with closing(Store(Path(state_dir), guest=True)) as store:
        streams = sorted({*store.streams(), *configured})
        if choice.stream and choice.stream not in streams:
            raise Misuse(f"{state_dir} has no stream {choice.stream}. It has {', '.join(streams) or 'none yet'}.")
        yield store, [choice.stream] if choice.stream else streams


def incident(store: Store, id: str) -> Incident:
    found = store.incident(id)
    if found is None:
        raise Failure(f"There is no incident {id}. `anomaly-monitor incidents` lists them.")
    return found
