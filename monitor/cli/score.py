"""`score`: replays some input, and prints what the daemon would have."""

import os
import sys
from pathlib import Path

import click

from monitor.cli import options


@click.command("score")
@options.inputs
@options.model()
@options.show_all
@options.show_incidents
@options.configured
def command(
    inputs: tuple[str, ...], model_file: Path | None, show_all: bool, show_incidents: bool, choice: options.Choice
) -> None:
    """Print what `run` would have printed for this input, then exit.

    With --config, and no INPUT or --stream, it replays all the streams side by side, in time order.

    \b
    Examples:
      anomaly-monitor score --incidents /var/log/nginx/access.log*
      anomaly-monitor score today.csv --model server.model
      anomaly-monitor score --incidents --config config.yaml
    """
    from monitor.cli import setup
    from monitor.cli.replay import open_stream, printed
    from monitor.incidents.groups import Groups
    from monitor.outputs.selection import Selection

    selection = Selection(show_all, show_incidents, readable=sys.stdout.isatty())
    config, models = setup.load(choice, inputs, model_file)
    usable = setup.usable(config, terminal=os.isatty(0))
    groups = Groups()
    streams = [open_stream(setup.Chosen(name, settings, models.get(name)), groups) for name, settings in usable.items()]
    for lines in printed(streams, selection):
        # Through sys.stdout as it is now, a terminal's lines pass above the progress bars.
        click.echo(lines.decode() if selection.readable else lines, sys.stdout, nl=False)
