"""`check`: validates a configuration without opening its inputs."""

import glob
import logging
import os
from pathlib import Path

import click

from monitor.cli import options

log = logging.getLogger(__name__)


@click.command("check")
@options.state_dir
@options.configured
def command(state_dir: str | None, choice: options.Choice) -> None:
    """Validate the configuration, and say what its edits cost.

    Without --config it reads /etc/anomaly-monitor/config.yaml.

    \b
    Example:
      anomaly-monitor check --config config.yaml
    """
    from monitor.cli import setup
    from monitor.config.edits import shown
    from monitor.core import codec
    from monitor.core.errors import Failure
    from monitor.core.masking import printable
    from monitor.engine.reloader import edits_since
    from monitor.sources.source import STDIN, is_path
    from monitor.state.schema import STATE, Checkpoint
    from monitor.state.store import Store

    choice = choice.or_installed()
    config = setup.runnable(setup.load(choice, state_dir=state_dir)[0])
    click.echo(f"{choice.config} is valid.")
    for name, settings in config.streams.items():
        click.echo(
            printable(f"{name}: reads {', '.join('stdin' if spec == STDIN else spec for spec in settings.input)}")
        )
        for spec in filter(is_path, (*settings.input, *settings.history)):
            if not (os.path.exists(spec) or any(glob.iglob(spec, recursive=True))):
                log.warning("%s: there is nothing at %s now. If that is not meant, check the path.", name, spec)
    if not (config.state_dir and os.path.exists(config.state_dir)):
        return
    try:
        store = Store(Path(config.state_dir), guest=True)
    except Failure as error:
        log.info("What an edit would cost is not known: %s", error)
        return
    for name, settings in config.streams.items():
        if tree := store.part(name, STATE):
            changes = list(edits_since(codec.typed(tree, Checkpoint).stream, settings))
            for path, old, new, cost in changes:
                click.echo(printable(f"{name}: {path} from {shown(old)} to {shown(new)} {cost.value}."))
            if not changes:
                click.echo(printable(f"{name}: keeps all that was learnt."))
    store.close()
