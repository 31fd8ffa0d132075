"""`report`: scores an input, and writes one page of plots."""

import logging
import os
import stat
from pathlib import Path

import click

from monitor.cli import options
from monitor.core.errors import Failure, Misuse

log = logging.getLogger(__name__)


@click.command("report")
@options.inputs
@options.model()
@click.option("--out", type=options.FILE, metavar="FILE.html", required=True, help="Where to write the page.")
@options.configured
def command(inputs: tuple[str, ...], model_file: Path | None, out: Path, choice: options.Choice) -> None:
    """Score the input, and write one self-contained page of plots.

    \b
    Examples:
      anomaly-monitor report /var/log/nginx/access.log* --out backtest.html
      anomaly-monitor report labelled.csv --model server.model --out fit.html
    """
    if out.is_file() and out.stat().st_size and out.suffix.lower() not in (".html", ".htm"):
        raise Misuse(f"--out is {out}, which exists and is no HTML file. Give a name that ends in .html.")
    if not out.parent.is_dir():  # said now, and not after minutes of reading
        raise Failure(f"Cannot write {out}: there is no directory {out.parent}. Give --out another path.")

    from monitor.cli.reading import progress
    from monitor.cli.replay import open_stream, replay
    from monitor.cli.setup import one_stream
    from monitor.web.digest import Digest
    from monitor.web.report import page

    stream = open_stream(one_stream(choice, inputs, model_file))
    digest = Digest(warms_up=stream.learns)
    for outcome in replay(stream):
        digest.add(outcome)
    with progress("Drawing"):
        html = page(stream, digest).encode()
    try:
        _write_privately(out, html)
    except OSError as error:
        raise Failure(f"Cannot write {out}: {error.strerror}. Give --out another path.") from None
    log.info("Wrote %s: %s anomalies and %s incidents.", out, f"{digest.anomalies:,}", f"{digest.incident_count:,}")


def _write_privately(path: Path, data: bytes) -> None:
    """Writes a file that only its owner may read, since the page quotes the log."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # and not, say, /dev/stdout
            os.fchmod(file.fileno(), 0o600)
            file.truncate()
        file.write(data)
