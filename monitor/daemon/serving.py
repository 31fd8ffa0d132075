"""Connects the HTTP server to what the daemon knows."""

from collections.abc import Callable

from monitor.config import Config
from monitor.core.health import Vitals
from monitor.core.incident import Incident
from monitor.daemon.sink import Sink
from monitor.outputs.metrics import Exporter
from monitor.state.store import Store
from monitor.web.server import Server


def serve(config: Callable[[], Config], sink: Sink, store: Store | None, vitals: Vitals) -> Server:
    """Starts the server of the metrics and the pages."""

    def incidents() -> list[Incident]:
        stored = {incident.id: incident for incident in store.incidents()} if store else {}
        return list((stored | sink.incidents).values())

    exporter = Exporter(lambda: list(sink.meters.values()), vitals, config)
    return Server(
        config,
        exporter.scrape,
        lambda: list(sink.meters.values()),
        vitals,
        incidents,
        lambda id: sink.incidents.get(id) or (store.incident(id) if store else None),
        store.labels if store else dict,
    )
