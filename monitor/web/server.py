"""The daemon's HTTP server: /metrics and /healthz for whoever can connect, and pages for those who may see them."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus

from monitor.config import Config
from monitor.core import codec
from monitor.core.errors import Failure
from monitor.core.health import Vitals
from monitor.core.incident import Incident
from monitor.outputs.meter import Meter
from monitor.outputs.words import duration
from monitor.web import views
from monitor.web.access import Visit, refusal
from monitor.web.listener import Listener, Reply, plain

STALLED_SECONDS = 60
_DRAWING_SECONDS = 60
_one_at_a_time = threading.Lock()


def _page(view: views.StatusView | views.IncidentView) -> Reply:
    """From a child process: matplotlib would keep 37 MB in ours, and hold up scoring and scrapes."""
    with _one_at_a_time:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "monitor.web.live"],
            input=codec.dumps(view),
            capture_output=True,
            timeout=_DRAWING_SECONDS,
        )
    if child.returncode:
        raise ChildProcessError(child.stderr.decode(errors="replace"))
    return Reply(HTTPStatus.OK, child.stdout, "text/html; charset=utf-8")


class Server:
    """Binds at once, and answers in threads of its own until it is closed."""

    def __init__(
        self,
        config: Callable[[], Config],
        scrape: Callable[[], bytes],
        meters: Callable[[], Sequence[Meter]],
        vitals: Vitals,
        incidents: Callable[[], Sequence[Incident]],
        incident: Callable[[str], Incident | None],
        labels: Callable[[], Mapping[str, str]],
    ) -> None:
        self._config, self._scrape, self._meters, self._vitals = config, scrape, meters, vitals
        self._incidents, self._incident, self._labels = incidents, incident, labels
        self._started = time.time()
        listen = config().listen
        host, _, port = listen.rpartition(":")
        try:
            self._listener = Listener(host.strip("[]"), int(port), self._answer)
        except OSError as error:
            raise Failure(
                f"Cannot listen on {listen}: {error.strerror}. Give another address with --listen."
            ) from error
        self.address = f"{host}:{self._listener.server_address[1]}"
        threading.Thread(target=self._listener.serve_forever, args=(0.2,), name="http", daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown()
        self._listener.server_close()

    def _answer(self, path: str, visit: Visit) -> Reply:
        if path == "/metrics":
            return Reply(HTTPStatus.OK, self._scrape(), "text/plain; version=0.0.4; charset=utf-8")
        if path == "/healthz":
            return self._health()
        if reason := refusal(visit, self._config()):
            return plain(HTTPStatus.FORBIDDEN, reason)
        if path == "/":
            return _page(self._status())
        if path.startswith("/incidents/"):
            return self._incident_page(path.removeprefix("/incidents/"))
        return plain(HTTPStatus.NOT_FOUND, "There is no such page. Try /, /metrics or /healthz.")

    def _health(self) -> Reply:
        stall = self._stall()
        return plain(HTTPStatus.SERVICE_UNAVAILABLE, stall[0]) if stall else plain(HTTPStatus.OK, "ok")

    def _stall(self) -> list[str]:
        still = time.time() - max(self._vitals.heartbeat, self._started)
        return [f"The main loop has not gone round for {duration(still)}."] if still > STALLED_SECONDS else []

    def _status(self) -> views.StatusView:
        now, stored = time.time(), self._incidents()
        return views.StatusView(
            now=now,
            started=self._started,
            troubles=self._stall() + views.troubles(self._vitals),
            streams=[views.stream_view(meter, stored, self._started, now) for meter in self._meters()],
        )

    def _incident_page(self, wanted: str) -> Reply:
        still_open = (each for meter in self._meters() for each in meter.health.open_incidents if each.id == wanted)
        incident = next(still_open, None) or self._incident(wanted)
        if incident is None:
            return plain(HTTPStatus.NOT_FOUND, "There is no such incident, or it is no longer kept.")
        state_dir = self._config().state_dir
        return _page(
            views.IncidentView(
                now=time.time(),
                incident=incident,
                state_dir=state_dir and os.path.abspath(state_dir),
                label=self._labels().get(wanted),
            )
        )
