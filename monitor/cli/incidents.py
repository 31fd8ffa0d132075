"""`incidents`: lists the incidents that a daemon has stored, or shows one."""

import json
import os
import shlex
import time
from typing import Literal

import click

from monitor.cli import options


@click.command("incidents")
@click.argument("id", required=False)
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many of the latest to list.")
@click.option("--place", metavar="VALUE", help="Only those of this key, route or other place. * is any text.")
@click.option("--severity", type=click.Choice(["warning", "critical"]), help="Only those of this severity.")
@click.option("--since", metavar="TIME", help="Only those that went on at this time, or later.")
@options.as_json
@options.state_dir
@options.configured
def command(
    id: str | None,
    limit: int,
    place: str | None,
    severity: Literal["warning", "critical"] | None,
    since: str | None,
    as_json: bool,
    state_dir: str | None,
    choice: options.Choice,
) -> None:
    """List past and open incidents, or show one with its evidence.

    \b
    Examples:
      sudo anomaly-monitor incidents
      sudo anomaly-monitor incidents 4f0c21d9a7
    """
    from monitor.cli import managing
    from monitor.outputs.printing import incident_lines
    from monitor.state.incidents import Query
    from monitor.web.telling import ending, headline
    from monitor.web.times import moment, parse_time

    now = time.time()
    first = parse_time("--since", since, now) if since else None
    query = Query(stream=choice.stream, place=place, severity=severity, since=first)
    with managing.state(choice, state_dir) as (store, _):
        ids = [id] if id else [each.incident.id for each in store.find(query, limit)][::-1]
        found, labels = [managing.incident(store, each) for each in ids], store.labels()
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
        click.echo("No incidents yet." if query == Query() else "No incident matches.", err=True)
    else:
        rows = [
            (
                incident.id,
                f"line {incident.line}" if incident.start is None else moment(incident.start)[:16],
                ending(incident, labels.get(incident.id)),
                "critical " * (incident.severity == "critical")
                + headline(incident, now)
                + (f" (labelled {labels[incident.id]})" if incident.id in labels else ""),
            )
            for incident in found
        ]
        managing.print_table(("id", "start (UTC)", "state", "what happened"), rows)
