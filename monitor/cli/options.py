"""The options that commands share. This imports nothing heavy, so that --help is quick."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import click

Command: TypeAlias = Callable[..., None]
INSTALLED = Path("/etc/anomaly-monitor/config.yaml")
FILE = click.Path(dir_okay=False, path_type=Path)

inputs = click.argument("inputs", nargs=-1, metavar="[INPUT]...")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, also on a terminal.")
state_dir = click.option("--state-dir", metavar="DIR", help="Where the daemon keeps its state.")
show_all = click.option("--all", "show_all", is_flag=True, help="Print every sample, not only anomalies.")
show_incidents = click.option("--incidents", "show_incidents", is_flag=True, help="Print incidents, not samples.")


def model(
    help: str = "A model that `fit` wrote. Without one, learn from the input.", required: bool = False
) -> Callable[[Command], Command]:
    """Returns the --model option, with a command's own words for it."""
    return click.option("--model", "model_file", type=FILE, required=required, help=help)


@dataclass(frozen=True)
class Choice:
    """The values of --config, --stream and --set."""

    config: Path | None
    stream: str | None
    sets: tuple[str, ...]

    def or_installed(self) -> "Choice":
        """Falls back to the installed configuration file, for the commands that are about the daemon."""
        return replace(self, config=self.config or INSTALLED)


def configured(function: Command) -> Command:
    """Adds --config, --stream and --set to a command, and passes them on as `choice`."""

    @click.option("--config", type=FILE, help="A configuration file.")
    @click.option("--stream", metavar="NAME", help="Which of its streams, where it has several.")
    @click.option("--set", "sets", metavar="KEY=VALUE", multiple=True, help="One stream setting, such as key=host.")
    @functools.wraps(function)
    def wrapper(config: Path | None, stream: str | None, sets: tuple[str, ...], **rest: Any) -> None:
        function(choice=Choice(config, stream, sets), **rest)

    return wrapper
