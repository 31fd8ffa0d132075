"""`explain`: says how near each series came to paging at some time."""

import json
import os
import time
from contextlib import closing
from typing import TYPE_CHECKING

import click

from monitor.cli import options

if TYPE_CHECKING:
    from monitor.web.explanation import Explanation


@click.command("explain")
@click.argument("words", nargs=-1, metavar="[WORD]...")
@click.option("--at", "when", metavar="TIME", default="now", help="Such as 03:15 (UTC), a date and time, or '2h ago'.")
@click.option("--within", metavar="DURATION", default="5m", show_default=True, help="How far to look either way.")
@click.option("--key", metavar="KEY", default="", help="Only the series of this key, such as one host.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many series of each stream.")
@options.as_json
@options.state_dir
@options.configured
def command(
    words: tuple[str, ...],
    when: str,
    within: str,
    key: str,
    limit: int,
    as_json: bool,
    state_dir: str | None,
    choice: options.Choice,
) -> None:
    """Say why something did not page.

    It shows what each series was and what was expected of it at a time of the last days, the nearest to paging first.
    With WORDs, it shows only the series that have them all in their key or name.

    \b
    Examples:
      sudo anomaly-monitor explain --at 03:15
      sudo anomaly-monitor explain --at '2026-01-02 03:15' --stream shop /api/payments
    """
    from monitor.cli import managing
    from monitor.outputs.words import timestamp
    from monitor.state.timeline import Timeline
    from monitor.web.explanation import explain
    from monitor.web.times import parse_duration, parse_time

    at, reach = parse_time("--at", when, time.time()), parse_duration("--within", within)
    with managing.state(choice, state_dir) as (store, streams), closing(Timeline(store.directory, guest=True)) as kept:
        found = {
            stream: explain(store, kept, stream, at, within=reach, limit=limit, key=key, find=" ".join(words))
            for stream in streams
        }
    points = [(stream, point) for stream, each in found.items() for point in each.moment.points]
    points.sort(key=lambda pair: -abs(pair[1].strength or 0))
    if os.isatty(1) and not as_json:
        for stream in dict.fromkeys([*(stream for stream, _ in points), *streams]):
            _show(stream, found[stream])
        return
    for stream, point in points:
        names = {"stream": stream, "key": point.name.key, "feature": point.name.feature, "time": timestamp(point.time)}
        click.echo(json.dumps(names | dict(list(point._asdict().items())[2:])))
    for stream, each in found.items():
        click.echo(f"{stream}: {each.verdict}", err=True)


def _show(stream: str, found: "Explanation") -> None:
    from monitor.cli import managing
    from monitor.core.masking import printable
    from monitor.outputs.words import number
    from monitor.web.explanation import expected_range, nearness
    from monitor.web.telling import headline
    from monitor.web.times import moment

    start, end, matched, points = found.moment
    when = f", {moment(start)} to {moment(end)[11:]} UTC" if points else ""
    click.echo(printable(f"{stream}{when}: {found.verdict}"))
    for incident, _ in found.incidents:
        click.echo(f"  {incident.id}  {headline(incident, time.time())}")
    rows = [
        (
            nearness(point.strength),
            moment(point.time)[11:],
            *("–" if each is None else number(each) for each in (point.value, point.expected)),
            expected_range(point),
            " ".join(filter(None, (point.name.key, point.name.feature))),
        )
        for point in points
    ]
    if rows:
        managing.print_table(("near", "time", "seen", "expected", "range", "series"), rows)
    if matched > len(rows):
        click.echo(f"and {matched - len(rows):,} more series, further from paging")
    click.echo()
