"""`pause`: stops a daemon's paging and learning for a while."""

import time

import click

from monitor.cli import options
from monitor.core.errors import Failure, Misuse


@click.command("pause")
@click.option("--for", "duration", metavar="DURATION", help="How long, such as 30m or 2h.")
@click.option("--from", "planned", metavar="TIME", help="When it begins, such as 22:00 (UTC) or a date and time.")
@click.option("--end", is_flag=True, help="End the pauses under way, or with --from, call a planned one off.")
@options.state_dir
@options.configured
def command(
    duration: str | None, planned: str | None, end: bool, state_dir: str | None, choice: options.Choice
) -> None:
    """Stop paging and learning during maintenance.

    It applies to every stream, unless --stream names one, and outlasts a restart. A pause that is planned with --from
    leaves all others as they are.

    \b
    Examples:
      sudo anomaly-monitor pause --for 2h
      sudo anomaly-monitor pause --from '2026-01-02 22:00' --for 2h --stream db
    """
    from monitor.cli import managing
    from monitor.outputs import words
    from monitor.web.times import parse_duration, parse_time

    def stamp(at: float) -> str:
        return words.timestamp(int(at))

    if end == (duration is not None):
        raise Misuse("Say how long, as in `pause --for 2h`; or end a pause with `pause --end`.")
    now = time.time()
    start = float(int(parse_time("--from", planned, now, ahead=True))) if planned else None
    until = (now if start is None else start) + (parse_duration("--for", duration) if duration is not None else 0)
    if duration and until <= now:
        raise Misuse(f"That pause would have ended at {stamp(until)}, which is past. With no zone, --from is in UTC.")
    with managing.state(choice, state_dir) as (store, streams):
        if not streams:
            raise Failure("The state has no stream yet. Start the daemon first.")
        if end and start is not None:
            until = max(start, now)
            streams = [stream for stream in streams if start in dict(store.pauses(stream, now))]
            if not streams:
                raise Failure(f"No pause is planned from {stamp(start)}. A stream's page lists those that are.")
        for stream in streams:
            store.pause(stream, now, until, start)
        for stream in streams:
            pauses = store.pauses(stream, now)
            told = [
                f"paused until {stamp(last)}"
                if first <= now
                else f"to be paused from {stamp(first)} (in {words.duration(first - now)}) until {stamp(last)}"
                for first, last in pauses
            ]
            watching = ["watching again"] if end and all(first > now for first, _ in pauses) else []
            click.echo(f"{stream}: {'; '.join(watching + told)}", err=True)
