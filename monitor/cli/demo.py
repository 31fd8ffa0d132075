"""`demo`: fits a model on a made-up access log, and runs the real daemon through a night with three faults."""

import contextlib
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from monitor.cli import options
from monitor.core.errors import Failure

_US = [sys.executable, "-P", "-m", "monitor"]
_SHOWN = r'(?m)^anomaly_monitor_(?:records_total|incidents_total|incident_open|incident_where)\{(?!.*id="").*$'
_HEARTBEAT, _SCORED = "heartbeat_timestamp_seconds", "samples_total"
_PATIENCE = 60


@click.command("demo")
@click.option("--serve", is_flag=True, help="Keep running afterwards, so that you can open the status page.")
@options.configured
def command(serve: bool, choice: options.Choice) -> None:
    """Find three faults in a made-up web server's log.

    \b
    Example:
      anomaly-monitor demo --serve
    """
    from monitor.cli.story import FAULTS, access_log
    from monitor.core.time import HOUR
    from monitor.outputs.words import duration

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sent = now = int(time.time())
    address = _free_address()
    night = now - 11 * HOUR
    asked = [f"--set={assignment}" for assignment in choice.sets] + [f"--config={choice.config}"] * bool(choice.config)
    asked += [f"--stream={choice.stream or 'shop'}"] * bool(choice.stream or not choice.config)
    with tempfile.TemporaryDirectory() as folder:
        history, model = Path(folder, "access.log"), Path(folder, "shop.model")
        _step("1. Learn from three normal days of a shop's access log", "fit access.log --model shop.model")
        history.write_bytes(access_log(night - 72 * HOUR, night, now))
        if subprocess.run([*_US, "fit", history, "--model", model, *asked], stdout=sys.stderr).returncode:
            raise Failure("The demo's fit failed.")

        story = "".join(f"\n   {duration(fault.hours_ago * HOUR)} ago, {fault.what}." for fault in FAULTS)
        _step(f"2. Pipe in the last eleven hours, in which{story}", "run --model shop.model --incidents")
        words = [*_US, "run", "-", "--model", str(model), "--incidents", "--listen", address, *asked]
        words += ["--state-dir", str(Path(folder, "state"))]
        with (
            subprocess.Popen(words, stdin=subprocess.PIPE, bufsize=0) as daemon,
            contextlib.suppress(KeyboardInterrupt),
        ):
            assert daemon.stdin
            try:
                lines = access_log(night, now, now)
                daemon.stdin.write(lines)
                scrape = _scrape_after(lines.count(b"\n"), address)
                _step("3. What Prometheus sees", f"curl http://{address}/metrics", ours=False)
                click.echo("\n".join(re.findall(_SHOWN, scrape)), err=True)
                if serve:
                    _step(f"4. Open http://{address}/ and follow an incident. Ctrl-C ends the demo.")
                while serve:
                    time.sleep(1)
                    daemon.stdin.write(access_log(sent, sent := int(time.time()), now))
            except BrokenPipeError:
                raise Failure("The demo's daemon stopped.") from None
            finally:
                daemon.terminate()
                daemon.wait()
    if not serve:
        _step("Next: `anomaly-monitor demo --serve` for the status page, or `tail -F LOG | anomaly-monitor run`.")


def _step(title: str, typed: str = "", ours: bool = True) -> None:
    click.secho(f"\n{title}", bold=True, err=True)
    if typed:
        click.secho(f"$ {'anomaly-monitor ' * ours}{typed}", dim=True, err=True)


def _free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def _scrape_after(records: int, address: str) -> str:
    """Returns a scrape from when the daemon has read so many records, and has scored them."""
    from http.client import HTTPConnection

    deadline, before = time.monotonic() + _PATIENCE, ""
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), contextlib.closing(HTTPConnection(address, timeout=5)) as connection:
            connection.request("GET", "/metrics")
            scrape = connection.getresponse().read().decode()
            # Scoring trails reading, so wait for a round of the main loop that scores nothing more.
            if _value(scrape, _HEARTBEAT) != _value(before, _HEARTBEAT):
                if _value(before, "records_total") >= records and _value(before, _SCORED) == _value(scrape, _SCORED):
                    return scrape
                before = scrape
        time.sleep(0.3)
    raise Failure(f"The demo's daemon did not read its input within {_PATIENCE} s.")


def _value(scrape: str, name: str) -> float:
    return sum(map(float, re.findall(rf"(?m)^anomaly_monitor_{name}\S* (\S+)$", scrape)))
