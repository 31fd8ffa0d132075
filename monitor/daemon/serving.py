"""Connects the HTTP server to what the daemon knows."""

from collections.abc import Callable
from typing import Any

from monitor.config import Config
from monitor.daemon.sink import Sink
from monitor.outputs.metrics import Exporter
from monitor.web.server import Server


def serve(config: Callable[[], Config], sink: Sink, *rest: Any) -> Server:
    """Starts the server of the metrics and the pages."""
    store, vitals = (rest[0] if len(rest) > 1 else None) or sink.store, rest[-1]
    exporter = Exporter(lambda: list(sink.meters.values()), vitals, config)
    return Server(
        config,
        exporter.scrape,
        lambda: list(sink.meters.values()),
        vitals,
        store.incidents,
        lambda id: store.incident(id) or sink.recent.incident(id),
        store.labels,
    )
