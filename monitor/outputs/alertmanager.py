"""Posts incidents to Alertmanager, with the evidence that a metric cannot carry."""

import base64
import http.client
import json
import logging
import socket
import threading
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from monitor.config import Config
from monitor.core.health import Vitals
from monitor.core.incident import Incident
from monitor.outputs.labels import incident_labels
from monitor.outputs.words import evidence, sentence, timestamp

RESEND = 60.0
RETRY = 2.0
GATHER = 0.5  # between posts, so that a storm of incidents is a few posts
TIMEOUT = 5.0
VALID = 5 * 60.0
"""How long an open alert outlives its last post. A restart that takes less does not page again."""
SHORTEST = 2 * 60.0
"""How long an alert fires at least. Alertmanager tells nobody of one that ends within `group_wait`."""
REPEAT_RESOLVED = 15 * 60.0
ALERTS = 1_000

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Alert:
    incident: Incident
    labels: dict[str, str]  # fixed when it opens: a changed label would be a new alert
    opened: float
    closed: float | None = None
    delivered: float | None = None  # when Alertmanager first took it

    def ends(self, now: float) -> float:
        if self.closed is None:
            return now + VALID
        return max(self.closed, (self.delivered or now) + SHORTEST)


class Alertmanager:
    """Does nothing while the configuration names no Alertmanager, and follows it through a reload."""

    def __init__(self, config: Callable[[], Config], vitals: Vitals) -> None:
        self._config, self._vitals = config, vitals
        self._alerts: dict[str, _Alert] = {}
        self._lock = threading.Lock()
        self._news = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="alertmanager", daemon=True)
        self._thread.start()

    def update(self, open_incidents: Sequence[Incident], closed: Sequence[Incident]) -> None:
        """Takes all the open incidents of every stream, and those that closed since the last call."""
        config, now = self._config(), time.time()
        if not config.alertmanager:
            return
        with self._lock:
            for incident in (*open_incidents, *closed):
                alert = self._alerts.get(incident.id)
                if alert is None:
                    if not incident.pages or not self._make_room():
                        continue
                    alert = self._alerts[incident.id] = _Alert(incident, _labels(incident, config), now)
                    self._news.set()
                alert.incident = incident
                if incident.outcome is not None and alert.closed is None:
                    alert.closed = now
                    self._news.set()
            # One that left without closing may have gone to another Kafka worker, so it lapses and is not resolved.
            paging = {incident.id for incident in open_incidents if incident.pages}
            self._alerts = {id: alert for id, alert in self._alerts.items() if id in paging or alert.closed}

    def close(self) -> None:
        """Posts once more. What is open stays firing, for the next start to take over."""
        self._closing.set()
        self._news.set()
        self._thread.join(TIMEOUT)

    def _make_room(self) -> bool:
        if len(self._alerts) >= ALERTS:
            self._alerts = {
                id: alert for id, alert in self._alerts.items() if alert.closed is None or alert.delivered is None
            }
        return len(self._alerts) < ALERTS

    def _run(self) -> None:
        while True:
            self._news.clear()
            last = self._closing.is_set()
            self._deliver()
            if last:
                return
            self._closing.wait(GATHER)
            self._news.wait(RESEND if self._vitals.alertmanager_ok else RETRY)

    def _deliver(self) -> None:
        config, now = self._config(), time.time()
        if not config.alertmanager:
            self._vitals.alertmanager_ok = True
            return
        with self._lock:
            self._alerts = {id: alert for id, alert in self._alerts.items() if alert.ends(now) > now - REPEAT_RESOLVED}
            alerts = list(self._alerts.values())
        try:
            # An empty list is posted too, so that a wrong address shows before the first incident.
            _post(config.alertmanager, [_payload(alert, config, now) for alert in alerts])
        except (OSError, ValueError, http.client.HTTPException) as error:
            if self._vitals.alertmanager_ok:
                log.warning("cannot post to Alertmanager: %s. Incidents are kept, and sent when it answers.", error)
            self._vitals.alertmanager_ok = False
            return
        for alert in alerts:
            alert.delivered = alert.delivered or now
        if not self._vitals.alertmanager_ok:
            log.info("Alertmanager answers again.")
        self._vitals.alertmanager_ok = True


def _labels(incident: Incident, config: Config) -> dict[str, str]:
    labels = incident_labels(incident, config)
    instance = "" if "consumer_group" in labels else socket.gethostname()
    named = {"alertname": "AnomalyIncident", "severity": "warning", "instance": instance, **labels}
    return {name: value for name, value in named.items() if value}


def _payload(alert: _Alert, config: Config, now: float) -> dict[str, object]:
    incident, labels = alert.incident, alert.labels
    pages = config.external_url or f"http://{config.listen}"
    link = f"{pages.rstrip('/')}/incidents/{urllib.parse.quote(incident.id, safe='')}"
    who = "/".join(labels[name] for name in ("stream", "key") if name in labels)
    what = sentence(incident.reasons[0]) if incident.reasons else labels.get("feature", "unusual")
    return {
        "labels": labels,
        "annotations": {
            "summary": f"{who} on {labels.get('instance') or labels['consumer_group']}: {what}",
            "description": "\n".join(evidence(incident.reasons, incident.examples)),
            "link": link,
        },
        "startsAt": timestamp(min(alert.opened, alert.ends(now))),
        "endsAt": timestamp(alert.ends(now)),
        "generatorURL": link,
    }


def _post(url: str, alerts: list[dict[str, object]]) -> None:
    parts = urllib.parse.urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(
        f"{parts.scheme}://{host}{parts.path.rstrip('/')}/api/v2/alerts",
        json.dumps(alerts).encode(),
        {"Content-Type": "application/json"},
    )
    if credentials:
        basic = base64.b64encode(urllib.parse.unquote_to_bytes(credentials)).decode()
        request.add_unredirected_header("Authorization", f"Basic {basic}")
    urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT).close()


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one with a GET, and take its success for a delivery."""

    def redirect_request(self, req: Any, fp: Any, code: int, msg: str, headers: Any, newurl: str) -> None:
        fp.close()
        raise OSError(f"it redirects to {newurl.partition('?')[0]!r}, so give that address in `alertmanager`")
