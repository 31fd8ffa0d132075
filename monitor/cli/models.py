"""`models`: lists a daemon's kept models, goes back to one, or starts a stream afresh."""

import json
import os

import click

from monitor.cli import options
from monitor.core.errors import Failure, Misuse


@click.command("models")
@click.option("--use", metavar="ID", help="Roll back to this model, until the next refit.")
@click.option("--forget", is_flag=True, help="Start the stream afresh. Read positions, incidents and labels stay.")
@options.as_json
@options.state_dir
@options.configured
def command(use: str | None, forget: bool, as_json: bool, state_dir: str | None, choice: options.Choice) -> None:
    """List the daemon's saved models, roll back, or start afresh.

    \b
    Examples:
      sudo anomaly-monitor models
      sudo anomaly-monitor models --use 9d41c07e
      sudo anomaly-monitor models --forget --stream web
    """
    from monitor.cli import managing
    from monitor.outputs.words import timestamp

    if use and forget:
        raise Misuse("--use keeps a model and --forget drops it. Give one of the two.")
    with managing.state(choice, state_dir) as (store, streams):
        kept = [(stream, model) for stream in streams for model in store.models(stream)]
        if use or forget:
            targets = streams if forget else [stream for stream, model in kept if model.id == use]
            if not targets:
                raise Failure(
                    f"There is no {f'model {use}' if use else 'stream'}. `anomaly-monitor models` lists them."
                )
            if len(targets) > 1:
                raise Misuse(f"There are several streams: {', '.join(targets)}. Pick one with --stream.")
            store.order(targets[0], use)
            click.echo(f"{targets[0]}: the daemon does this now or, if it is stopped, when it starts.", err=True)
            return
        in_use = {(stream, model) for stream, model in kept if f"model/{model.id}" in store.part_names(stream)}
    for stream, model in kept:
        row = {"stream": stream, "id": model.id, "fitted": timestamp(round(model.fitted)), "samples": model.samples}
        active = (stream, model) in in_use
        if as_json or not os.isatty(1):
            click.echo(json.dumps(row | {"in_use": active}))
        else:
            click.echo("{id}  {stream}  fitted {fitted} on {samples:,} samples".format(**row) + "  (in use)" * active)
    if not kept:
        click.echo(
            "No models yet. The daemon keeps those that it learns itself, but not a model file or Kafka's.", err=True
        )
