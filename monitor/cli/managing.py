"""Opens a daemon's state, for the commands that manage it while it runs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from monitor.cli.options import Choice
from monitor.cli.setup import outline
from monitor.core.errors import Failure, Misuse
from monitor.core.incident import Incident
from monitor.core.masking import printable
from monitor.state.store import Store


@contextmanager
def state(choice: Choice, state_dir: str | None) -> Iterator[tuple[Store, list[str]]]:
    """Gives the store, and the streams that the command is about."""
    configured: list[str] = []
    if state_dir is None:
        choice = choice.or_installed()
        if choice.config and not choice.config.exists():
            raise Misuse(
                f"{choice.config} does not exist. Name the daemon's --state-dir, or its --config."
                " A daemon that was started with neither stores nothing, and shows its incidents only on its pages."
            )
        state_dir, configured = outline(choice)
        if state_dir is None:
            raise Misuse(f"{choice.config} has no state_dir. Name the daemon's with --state-dir.")
    with closing(Store(Path(state_dir), guest=True)) as store:
        streams = sorted({*store.streams(), *configured})
        if choice.stream and choice.stream not in streams:
            raise Misuse(f"{state_dir} has no stream {choice.stream}. It has {', '.join(streams) or 'none yet'}.")
        yield store, [choice.stream] if choice.stream else streams


def incident(store: Store, id: str) -> Incident:
    """Returns a stored incident, or raises a Failure that says how to list them."""
    found = store.incident(id)
    if found is None:
        raise Failure(f"There is no incident {id}. `anomaly-monitor incidents` lists them.")
    return found


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a table on the terminal. Only its last column wraps."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*headings, box=None, pad_edge=False)
    for column in table.columns:
        column.no_wrap, column.overflow = column is not table.columns[-1], "fold"
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False).print(table)
