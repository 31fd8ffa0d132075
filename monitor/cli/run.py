"""`run`: starts the daemon."""

import os
from contextlib import ExitStack
from pathlib import Path

import click

from monitor.cli import options


@click.command("run")
@options.inputs
@options.model()
@click.option("--listen", metavar="HOST:PORT", help="For /metrics and the status page.  [default: 127.0.0.1:10477]")
@options.state_dir
@options.show_all
@options.show_incidents
@options.configured
def command(
    inputs: tuple[str, ...],
    model_file: Path | None,
    listen: str | None,
    state_dir: str | None,
    show_all: bool,
    show_incidents: bool,
    choice: options.Choice,
) -> None:
    """Follow the inputs, print anomalies and serve metrics.

    INPUT is a file, a glob, a directory, a named pipe, journal://[UNIT,...], kafka://TOPIC, the URL of a
    Prometheus server, or - for stdin, which is the default. Nothing is stored unless there is a state directory.

    \b
    Examples:
      tail -F /var/log/nginx/access.log | anomaly-monitor run
      anomaly-monitor run /srv/metrics/ --model server.model --state-dir state
    """
    from monitor.daemon.signals import Signals

    signals = Signals()  # before the slow imports, so that an early signal is not fatal

    from monitor.cli import setup
    from monitor.config import Config
    from monitor.daemon.loop import Daemon
    from monitor.outputs.selection import Selection
    from monitor.state.schema import Model

    def load() -> tuple[Config, dict[str, Model]]:
        config, models = setup.load(choice, inputs, model_file, listen=listen, state_dir=state_dir)
        return setup.runnable(config, terminal=os.isatty(0)), models

    selection = Selection(show_all, show_incidents, readable=os.isatty(1))
    # Someone has set it up for more than printing, and is not there to see it stop.
    service = bool(choice.config or listen or state_dir) and not os.isatty(2)
    with ExitStack() as stack:
        Daemon(load, selection, signals, stack, service=service).run()
