import re
import time

import click

from monitor.cli import options
from monitor.core.errors import Failure, Misuse


@click.command("pause")
@click.option("--for", "duration", metavar="DURATION", help="How long, such as 30m or 2h.")
@click.option("--end", is_flag=True, help="End a pause now.")
@options.state_dir
@options.configured
def command(duration: str | None, end: bool, state_dir: str | None, choice: options.Choice) -> None:
    """Stop paging and learning during maintenance.

    It applies to every stream, unless --stream names one, and outlasts a restart.

    \b
    Example:
      sudo anomaly-monitor pause --for 2h
    """
    from monitor.cli import managing
    from monitor.config.settings import DURATION, seconds
    from monitor.outputs.words import timestamp

    if end == (duration is not None):
        raise Misuse("Say how long, as in `pause --for 2h`; or end a pause with `pause --end`.")
    if duration is not None and not (re.fullmatch(DURATION, duration) and seconds(duration) <= seconds("365d")):
        raise Misuse(f"--for is {duration}. Give a duration such as 30m, 2h or 1d, of at most a year.")
    now = time.time()
    until = now + seconds(duration) if duration else now
    with managing.state(choice, state_dir) as (store, streams):
        if not streams:
            raise Failure("The state has no stream yet. Start the daemon first.")
        for stream in streams:
            store.pause(stream, now, until)
    state = f"paused until {timestamp(round(until))}" if duration else "watching again"
    click.echo(f"{', '.join(streams)}: {state}", err=True)
