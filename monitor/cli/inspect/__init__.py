"""`inspect`: shows how an input is read. All that it prints is masked."""

import sys
from pathlib import Path

import click

from monitor.cli import options


@click.command("inspect")
@options.inputs
@options.model("Read the input as this model would.")
@click.option("--json", "as_json", is_flag=True, help="Print each record as a JSON line.")
@options.configured
def command(inputs: tuple[str, ...], model_file: Path | None, as_json: bool, choice: options.Choice) -> None:
    """Show how the input is read: its format, fields and features.

    It also gives the times, the commonest templates, and some of the lines that are rejected.

    \b
    Examples:
      anomaly-monitor inspect /var/log/nginx/access.log
      anomaly-monitor inspect app.log --set 'extract.ms=took (\\d+)ms' --json | head
    """
    from monitor.cli.inspect.records import record_lines
    from monitor.cli.inspect.summary import Summary
    from monitor.cli.sections import show
    from monitor.cli.setup import one_stream
    from monitor.config.addresses import is_url

    chosen = one_stream(choice, inputs, model_file)
    if chosen.settings.input and is_url(chosen.settings.input[0]):
        from monitor.cli.inspect.prometheus import inspect_server

        inspect_server(chosen, as_json)
        return
    if as_json:
        sys.stdout.buffer.writelines(record_lines(chosen))
        sys.stdout.flush()
    else:
        show(Summary(chosen).sections())
