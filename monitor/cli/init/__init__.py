"""`init`: finds a host's logs, and prints a configuration that watches them."""

import json
import logging
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from monitor.cli.init.survey import Survey

log = logging.getLogger(__name__)

_HEAD = """\
# Made by `anomaly-monitor init`. Remove the streams that you do not want, and then run `anomaly-monitor check`.

# /metrics, /healthz and the status page. To scrape from another host, use 0.0.0.0:10477.
listen: 127.0.0.1:10477

# What was learnt, and how far each input has been read.
state_dir: /var/lib/anomaly-monitor

# A stream's `history` is learnt from at the first start, so that it needs no warm-up.
streams:"""
_METRICS = """\
  # To watch what Prometheus collects as well:
  # metrics:
  #   input: [http://localhost:9090]"""
_NAMED = 6  # of the files that are left out for one reason


@click.command("init")
@click.argument("directories", nargs=-1, metavar="[DIR]...", type=click.Path(exists=True, file_okay=False))
def command(directories: tuple[str, ...]) -> None:
    """Print a configuration with a stream for each log on this host.

    With no DIR it looks at /var/log, Docker's containers and the journal. It changes nothing.

    \b
    Examples:
      anomaly-monitor init > /etc/anomaly-monitor/config.yaml
      anomaly-monitor init /srv/app/logs > config.yaml
    """
    from monitor.cli.init.survey import Survey
    from monitor.core.errors import Failure

    survey = Survey(directories)
    for warning in survey.warnings:
        log.warning("%s", warning)
    if not survey.streams:
        for line in _left_out(survey):
            log.info("Left out, %s", line)
        raise Failure(f"No log was found in {', '.join(survey.roots)}. Name the directories that hold your logs.")
    click.echo("\n".join(_lines(survey)))


def _lines(survey: "Survey") -> Iterator[str]:
    from monitor.core.masking import printable

    yield _HEAD
    for name, stream in survey.named_streams().items():
        yield from (f"  # {printable(remark)}" for remark in stream.remarks)
        yield f"  {name}:"
        for setting, paths in ("input", stream.input), ("history", stream.history):
            if paths:
                yield f"    {setting}: [{', '.join(map(_quoted, paths))}]"
        if stream.encoding:
            yield f"    encoding: {stream.encoding}"
    yield ""
    yield _METRICS
    if survey.left_out:
        yield "\n# Left out:"
        yield from (f"#   {printable(line)}" for line in _left_out(survey))


def _left_out(survey: "Survey") -> Iterator[str]:
    for why, paths in survey.left_out.items():
        more = f" and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else ""
        named = (path if path.isprintable() else ascii(path) for path in sorted(paths)[:_NAMED])
        yield f"{why}: {', '.join(named)}{more}"


def _quoted(path: str) -> str:
    """Writes a path so that neither YAML nor `${NAME}` changes it."""
    if re.fullmatch(r"[\w/.-]+", path):
        return path
    return json.dumps(re.sub(r"\$(?=\{[A-Za-z_]\w*\})", "$$", path), ensure_ascii=False)
