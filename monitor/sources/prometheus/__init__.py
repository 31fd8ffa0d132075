"""Prometheus, or any server with its query API, as an input.

`catalogue` finds the metrics, `queries` chooses the PromQL for each, `server` reads it in slices through `client`, and
`source` does that on a thread for the daemon. History and live data come from the same queries.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from msgspec.structs import replace

from monitor.config import Settings, seconds
from monitor.config.addresses import with_login_apart
from monitor.core.errors import Failure, Misuse
from monitor.core.records import Records
from monitor.sources.prometheus.server import Server
from monitor.sources.prometheus.source import PrometheusSource
from monitor.sources.source import Context, Progress, Reached, Source

log = logging.getLogger(__name__)

_FOR_TEXT = ("format", "time", "time_format", "extract", "features", "derive", "window", "session", "always")


def check(streams: Mapping[str, Settings]) -> None:
    """Raises Misuse for what is wrong with the settings of these streams, without asking a server."""
    for settings in streams.values():
        connect(settings).client.close()


def connect(settings: Settings) -> Server:
    """Returns the server that these settings read, once they are found to suit one."""
    if unused := [name for name in _FOR_TEXT if getattr(settings, name) != getattr(Settings(), name)]:
        raise Misuse(
            f"{unused[0]} does not apply to {settings.input[0]}. Leave it out: prometheus.query chooses and computes "
            "the series, and prometheus.step spaces their samples."
        )
    if seconds(settings.prometheus.step) % 1:
        raise Misuse(f"prometheus.step is {settings.prometheus.step}. Give whole seconds, such as 15s or 1m.")
    return Server(settings.input[0], settings)


def follow(settings: Settings, context: Context) -> Source:
    """Opens a server for the daemon."""
    return PrometheusSource(settings, context)


def read(specs: Sequence[str], settings: Settings, reached: Reached, progress: Progress) -> Iterator[Records]:
    """Yields the last `prometheus.history` of a server's series, oldest first."""
    server = connect(with_login_apart(replace(settings, input=tuple(specs))))
    url = server.client.url
    with closing(server.client):
        server.discover(server.history_steps)
        last = server.latest()
        for step, records in server.read(last - server.history_steps + 1, last):
            progress(step - last + server.history_steps, server.history_steps)
            if len(records.frame):
                yield records
    for selector in server.catalogue.unmatched if server.lines else ():
        log.warning("%s has nothing that matches %s.", url, selector)
    if not server.lines:
        raise Failure(
            f"{url} has no series to watch in the last {settings.prometheus.history}. Check prometheus.query and "
            "prometheus.history; `anomaly-monitor inspect` lists what is left out."
        )
