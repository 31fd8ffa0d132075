"""`label`: tells a daemon whether an incident was a real fault."""

import time
from typing import Literal

import click

from monitor.cli import options


@click.command("label")
@click.argument("id")
@click.argument("verdict", type=click.Choice(["normal", "anomaly", "none"], case_sensitive=False))
@options.state_dir
@options.configured
def command(
    id: str, verdict: Literal["normal", "anomaly", "none"], state_dir: str | None, choice: options.Choice
) -> None:
    """Say whether an incident was a real fault.

    `normal` dismisses it: it closes, and the same thing does not page again for the same keys. `anomaly` confirms it:
    it is never learnt as normal. `none` undoes either.
    From three anomalies on, each refit trains an SVM that also flags milder cases of them.

    \b
    Example:
      sudo anomaly-monitor label 4f0c21d9a7 normal
    """
    from monitor.cli import managing
    from monitor.core.masking import printable
    from monitor.web.telling import dismissal

    with managing.state(choice, state_dir) as (store, _):
        incident = managing.incident(store, id)
        store.label(id, None if verdict == "none" else verdict, time.time())
    means = {
        "normal": f"The same thing will not page again. {dismissal(incident)}",
        "anomaly": "It will never be learnt as normal.",
        "none": "Its label is taken back.",
    }
    click.echo(printable(f"{id}: {means[verdict]}"), err=True)
