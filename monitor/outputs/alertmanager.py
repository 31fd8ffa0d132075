"""Posts incidents to Alertmanager's API v2, with the evidence that a metric cannot carry.

Like Prometheus, it sends every open alert again each minute with an end a few minutes ahead, so that the alerts of a
daemon that has died lapse by themselves.
"""

import contextlib
import json
import logging
import socket
import threading
import time
import urllib.parse
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from monitor.config import Config
from monitor.core.health import Vitals
from monitor.core.incident import Incident
from monitor.outputs.labels import AlertLabels, Labels, most_urgent
from monitor.outputs.words import evidence, headline, timestamp, who

RESEND = 60.0
RETRY = 2.0
GATHER = 0.5  # between posts, so that a storm of incidents is a few posts
TIMEOUT = 5.0  # for a whole request
VALID = 5 * 60.0
"""How long an open alert outlives its last post. A restart that takes less does not page again."""
SHORTEST = 2 * 60.0
"""How long an alert fires at least. Alertmanager tells nobody of one that ends within `group_wait`."""
REPEAT_RESOLVED = 15 * 60.0
ALERTS = 1_000  # open ones, and as many that have closed
_OTHERS_TOLD = 10

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Alert:
    """An incident as Alertmanager knows it. Its times are those of the wall clock."""

    incident: Incident
    labels: Labels
    opened: float
    closed: float | None = None
    delivered: float | None = None  # when Alertmanager first took it

    def ends(self, now: float) -> float:
        """Returns when Alertmanager should resolve it, unless it hears more."""
        if self.closed is None:
            return now + VALID
        return max(self.closed, (self.delivered or now) + SHORTEST)


class Alertmanager:
    """Does nothing while the configuration names no Alertmanager, and follows it through a reload."""

    def __init__(self, config: Callable[[], Config], vitals: Vitals) -> None:
        self._config, self._vitals = config, vitals
        self._alerts: dict[str, _Alert] = {}
        self._labels = AlertLabels()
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
        current = most_urgent(open_incidents, ALERTS) + most_urgent(closed, ALERTS)
        paging = {incident.id for incident in current}
        with self._lock:
            # One that left without closing may have gone to another Kafka worker, so it lapses and is not resolved.
            alerts = {id: alert for id, alert in self._alerts.items() if id in paging or alert.closed}
            ending = [alert.incident for alert in alerts.values() if alert.closed and alert.ends(now) > now]
            for incident, labels in self._labels.update([*ending, *current], config):
                if incident.id in paging and incident.id not in alerts:
                    alerts[incident.id] = _Alert(incident, _labels(labels), now)
                    self._news.set()
                if alert := alerts.get(incident.id):
                    alert.incident = incident
                    if incident.outcome is not None and alert.closed is None:
                        alert.closed = now
                        self._news.set()
            over = sorted((id for id in alerts if alerts[id].closed), key=lambda id: alerts[id].delivered is None)
            for id in over[:-ALERTS]:
                del alerts[id]
            self._alerts = alerts

    def close(self) -> None:
        """Posts once more. What is open stays firing, for the next start to take over."""
        self._closing.set()
        self._news.set()
        self._thread.join(TIMEOUT)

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
            groups: dict[str, list[_Alert]] = {}
            for alert in self._alerts.values():
                groups.setdefault(alert.incident.group, []).append(alert)
            ends = {id: _ends(alert, groups[alert.incident.group], now) for id, alert in self._alerts.items()}
            self._alerts = {id: alert for id, alert in self._alerts.items() if ends[id] > now - REPEAT_RESOLVED}
            alerts = list(self._alerts.values())
        try:
            # An empty list is posted too, so that a wrong address shows before the first incident.
            payloads = [_payload(each, groups[each.incident.group], ends[each.incident.id], config) for each in alerts]
            _post(config.alertmanager, payloads)
        except (OSError, ValueError) as error:
            if self._vitals.alertmanager_ok:
                log.warning("cannot post to Alertmanager: %s. Incidents are kept, and sent when it answers.", error)
            self._vitals.alertmanager_ok = False
            return
        for alert in alerts:
            alert.delivered = alert.delivered or now
        if not self._vitals.alertmanager_ok:
            log.info("Alertmanager answers again.")
        self._vitals.alertmanager_ok = True


def _labels(labels: Labels) -> Labels:
    instance = "" if "consumer_group" in labels else socket.gethostname()
    named = {"alertname": "AnomalyIncident", "instance": instance, **labels}
    return {name: value for name, value in named.items() if value}


def _ends(alert: _Alert, group: list[_Alert], now: float) -> float:
    """Returns when an alert ends. It must outlast those that follow it, since it is what inhibits them."""
    followers = () if "follows" in alert.labels else group
    id = alert.incident.id
    return max([alert.ends(now), *(each.ends(now) for each in followers if each.labels.get("follows") == id)])


def _payload(alert: _Alert, group: list[_Alert], ends: float, config: Config) -> dict[str, object]:
    incident, labels = alert.incident, alert.labels
    link = f"{_pages(config)}/incidents/{urllib.parse.quote(incident.id, safe='')}"
    daemon = labels.get("instance") or labels["consumer_group"]
    lines = evidence(incident.reasons, incident.examples, incident.where, incident.step)
    if "follows" not in labels:
        lines += [f"also {headline(each.incident)}" for each in group if each is not alert][:_OTHERS_TOLD]
    return {
        "labels": labels,
        "annotations": {
            "summary": f"{who(incident.stream, labels.get('key'))} on {daemon}: {headline(incident, named=False)}",
            "description": "\n".join(lines),
            "link": link,
        },
        "startsAt": timestamp(min(alert.opened, ends)),
        "endsAt": timestamp(ends),
        "generatorURL": link,
    }


def _pages(config: Config) -> str:
    """Returns the address of the pages. One that stands for every interface means nothing to a browser."""
    if config.external_url:
        return config.external_url.rstrip("/")
    host, _, port = config.listen.rpartition(":")
    return f"http://{socket.gethostname() if host in ('0.0.0.0', '[::]') else host}:{port}"


def _post(url: str, alerts: list[dict[str, object]]) -> None:
    """Posts the alerts, or raises an OSError that says why it could not."""
    # Imported here, to spare every daemon that has no Alertmanager their memory.
    import http.client

    import urllib3
    from urllib3.connection import HTTPConnection, HTTPSConnection

    try:
        parts = urllib3.util.parse_url(url)
    except urllib3.exceptions.LocationParseError:  # its words may quote a part of the password
        raise OSError("its address is no URL; write / and # in a password as %2F and %23") from None
    login = urllib.parse.unquote(parts.auth or "")
    headers = urllib3.make_headers(basic_auth=login or None, basic_auth_encoding="utf-8")
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    deadline = time.monotonic() + TIMEOUT
    try:
        with contextlib.closing(kind((parts.host or "").strip("[]"), parts.port, timeout=TIMEOUT)) as connection:
            connection.connect()
            # A timeout limits only each read, so a server that drips its reply is cut off from another thread.
            timer = threading.Timer(deadline - time.monotonic(), _hang_up, [connection.sock])
            timer.daemon = True
            timer.start()
            try:
                path = f"{(parts.path or '').rstrip('/')}/api/v2/alerts"
                headers["Content-Type"] = "application/json"
                connection.request("POST", path, json.dumps(alerts).encode(), headers, preload_content=False)
                with connection.getresponse() as response:
                    status, target = response.status, response.get_redirect_location()
            finally:
                timer.cancel()
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"it did not answer within {TIMEOUT:g} seconds")
    except (http.client.HTTPException, urllib3.exceptions.HTTPError) as error:
        raise OSError(error) from None
    if target:
        raise OSError(
            f"it redirects to {urllib.parse.urljoin(parts._replace(auth=None).url, target).partition('?')[0]!r}, "
            "so give that address in `alertmanager`"
        )
    if not 200 <= status < 300:
        raise OSError(f"it answers with the status {status}")


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
