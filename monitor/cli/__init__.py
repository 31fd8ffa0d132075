"""The command line. Each command is a module, which imports what is heavy only when it runs."""

import errno
import importlib
import logging
import os
import sys

import click

from monitor import __version__
from monitor.cli.tuning import tune
from monitor.core.errors import Failure, Misuse

COMMANDS = (
    "demo",
    "init",
    "run",
    "fit",
    "score",
    "evaluate",
    "inspect",
    "report",
    "check",
    "incidents",
    "explain",
    "label",
    "pause",
    "models",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)  # in the order of use, not of the alphabet


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="anomaly-monitor", message="%(prog)s %(version)s")
def commands() -> None:
    """Learns what normal logs and measurements look like, flags what is not, and says why.

    \b
    Examples:
      tail -F /var/log/nginx/access.log | anomaly-monitor run
      anomaly-monitor run http://prometheus:9090
      anomaly-monitor init > config.yaml
    """


for _name in COMMANDS:
    commands.add_command(importlib.import_module(f"monitor.cli.{_name}").command)


class _Stderr(logging.Handler):
    """Logs with our name before every line, by which we know our own lines if they come back as input."""

    def emit(self, record: logging.LogRecord) -> None:
        from monitor.core.masking import printable

        try:
            sys.stderr.write(
                "".join(f"anomaly-monitor: {printable(line)}\n" for line in self.format(record).split("\n"))
            )
        except OSError:
            self.handleError(record)


def main() -> None:
    """Runs a command, and turns an error that is meant for users into a message and an exit status."""
    tune()
    log = logging.getLogger("monitor")
    log.addHandler(_Stderr())
    log.setLevel(logging.INFO)
    try:
        if sys.stdin is None or sys.stdout is None:  # the next file to be opened would take its place
            raise Misuse("stdin or stdout is closed. Redirect it to /dev/null instead.")
        commands(prog_name="anomaly-monitor")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        log.error("Cannot write the results: %s. Make room, or send them elsewhere.", error.strerror)
        os._exit(1)  # a normal exit would try to flush stdout again
    except Failure as error:
        log.error("%s", error)
        sys.exit(error.status)
