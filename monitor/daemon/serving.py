"""Connects the HTTP server to what the daemon knows."""

from collections.abc import Callable
from typing import Any

from monitor.config import Config
from monitor.daemon.sink import Sink
from monitor.outputs.meter import Meter
from monitor.outputs.metrics import Exporter
from monitor.web.server import Server
from monitor.web.status import Daemon


def serve(config: Callable[[], Config], sink: Sink, *rest: Any) -> Server:
    """Starts the server of the metrics and the pages."""
    vitals = rest[-1]

    def meters() -> list[Meter]:
        return list(sink.meters.values())

    store = (rest[0] if len(rest) > 1 else None) or sink.store
    daemon = Daemon(config, meters, vitals, store, sink.recent, sink.timeline)
    return Server(daemon, Exporter(meters, vitals, config).scrape)
