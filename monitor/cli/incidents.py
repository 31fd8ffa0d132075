import json
import os
import shlex

import click

from monitor.cli import options


@click.command("incidents")
@click.argument("id", required=False)
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many of the latest to list.")
@options.as_json
@options.state_dir
@options.configured
def command(id: str | None, limit: int, as_json: bool, state_dir: str | None, choice: options.Choice) -> None:
    """List past and open incidents, or show one with its evidence.

    \b
    Examples:
      sudo anomaly-monitor incidents
      sudo anomaly-monitor incidents 4f0c21d9a7
    """
    from rich.console import Console
    from rich.table import Table

    from monitor.cli import managing
    from monitor.core.masking import printable
    from monitor.outputs.printing import incident_lines
    from monitor.outputs.words import sentence, timestamp

    with managing.state(choice, state_dir) as (store, _):
        found = [managing.incident(store, id)] if id else store.incidents(choice.stream, limit)[::-1]
        labels = store.labels()
    if as_json or not os.isatty(1):
        for incident in found:
            line = json.loads(incident_lines([incident], readable=False))
            click.echo(json.dumps(line | {"label": labels.get(incident.id)}))
    elif id:
        click.echo(incident_lines(found, readable=True).decode(), nl=False)
        where = ["--state-dir", state_dir] if state_dir else ["--config", str(choice.config)] * bool(choice.config)
        dismissal = shlex.join(["anomaly-monitor", "label", id, "normal", *where])
        click.echo(f"Labelled {labels[id]}." if id in labels else f"Was it fine? {dismissal}")
    elif not found:
        click.echo("No incidents yet.", err=True)
    else:
        table = Table("id", "start", "stream", "state", "label", "what changed", box=None, pad_edge=False)
        for column in table.columns[:2]:
            column.no_wrap = True
        for incident in found:
            cells = (
                incident.id,
                f"line {incident.line}" if incident.start is None else timestamp(incident.start),
                "/".join(filter(None, (incident.stream, incident.key))),
                incident.outcome or "open",
                labels.get(incident.id, ""),
                sentence(incident.reasons[0]) if incident.reasons else incident.feature,
            )
            table.add_row(*map(printable, cells))
        Console(markup=False, emoji=False, highlight=False).print(table)
