"""Connects the HTTP server to what the daemon knows."""

from collections.abc import Callable

from monitor.config import Config
from monitor.core.health import Vitals
from monitor.daemon.sink import Sink
from monitor.outputs.meter import Meter
from monitor.outputs.metrics import Exporter
from monitor.web.server import Server
from monitor.web.status import Daemon


def serve(config: Callable[[], Config], sink: Sink, vitals: Vitals) -> Server:
    """Starts the server of the metrics and the pages."""

    def meters() -> list[Meter]:
        return list(sink.meters.values())

    daemon = Daemon(config, meters, vitals, sink.store, sink.recent, sink.timeline)
    return Server(daemon, Exporter(meters, vitals, config).scrape)
