import socket
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from msgspec.structs import replace

from monitor.config import Config, Settings
from monitor.core.health import Vitals
from monitor.core.incident import Incident, Reason
from monitor.outputs import alertmanager
from tests import servers
from tests.harness import until

OPEN = Incident(
    id="7f3a",
    group="7f3a",
    stream="web",
    key="eu",
    start=100.0,
    score=7.0,
    feature="status 5xx",
    reasons=[Reason("status 5xx", 212.0, 3.0), Reason("bytes", 10.0, 900.0)],
    examples=["GET /{{ .cart }} \x1b[31m502"],
)
CLOSED = replace(OPEN, end=160.0, outcome="recovered")


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name, seconds in {"RESEND": 0.2, "RETRY": 0.2, "SHORTEST": 3.0}.items():
        monkeypatch.setattr(alertmanager, name, seconds)
    with servers.Alertmanager(tmp_path) as server:
        yield server


@contextmanager
def posting(url, vitals=None, external_url="https://monitor.example/", **more):
    config = Config(alertmanager=url, external_url=external_url, streams={"web": Settings()}, **more)
    with closing(alertmanager.Alertmanager(lambda: config, vitals or Vitals())) as poster:
        yield poster


def test_incident_reaches_the_webhook_with_its_evidence_and_resolves(server):
    server.start()
    host = socket.gethostname()
    with posting(server.url) as poster:
        poster.update([OPEN, replace(OPEN, id="past", pages=False)], [])
        (alert,) = until(server.told)
        poster.update([], [CLOSED])
        (resolved,) = until(lambda: server.told(status="resolved"))
    named = {"stream": "web", "id": "7f3a", "key": "eu", "feature": "status 5xx", "group": "7f3a", "instance": host}
    assert alert["labels"] == resolved["labels"] == {"alertname": "AnomalyIncident", "severity": "warning", **named}
    assert alert["annotations"] == {
        "summary": f"web/eu on {host}: status 5xx: 212, expected 3",
        "description": "status 5xx: 212, expected 3\nbytes: 10, expected 900\n> GET /{{ .cart }} 502",
        "link": "https://monitor.example/incidents/7f3a",
    }


def test_open_incident_is_sent_again_and_survives_a_restart_without_a_second_page(server):
    server.start()
    for _ in range(2):
        with posting(server.url) as poster:
            poster.update([OPEN], [])
            ends = until(server.active)[0]["endsAt"]
            until(lambda ends=ends: server.active()[0]["endsAt"] > ends)
            until(server.told)
    with posting(server.url) as poster:
        poster.update([], [CLOSED])
        until(lambda: server.told(status="resolved"))
    assert len(server.told()) == 1


def test_incident_that_came_and_went_while_alertmanager_was_down_still_pages(server, caplog):
    vitals = Vitals()
    with posting(server.url, vitals) as poster:
        poster.update([OPEN], [])
        poster.update([], [CLOSED])
        until(lambda: not vitals.alertmanager_ok)
        server.start()
        until(lambda: server.told(status="resolved"))
    assert len(server.told()) == 1 and vitals.alertmanager_ok
    assert caplog.text.count("cannot post to Alertmanager") == 1


def test_update_does_not_wait_for_a_server_that_hangs_and_the_password_goes_only_in_a_header(caplog):
    vitals = Vitals()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        with posting(f"http://ann:p%40ss@127.0.0.1:{listener.getsockname()[1]}/am/", vitals) as poster:
            with listener.accept()[0] as connection:
                request = connection.recv(4096)
                poster.update([OPEN], [])
                assert vitals.alertmanager_ok  # so the post that hangs has not yet timed out
                listener.close()
            until(lambda: not vitals.alertmanager_ok)
    assert request.startswith(b"POST /am/api/v2/alerts ") and b"authorization: Basic YW5uOnBAc3M=\r\n" in request
    assert "cannot post" in caplog.text and "ann:" not in caplog.text


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_not_taken_for_a_delivery(status, caplog):
    class Moved(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Location", "/login?token=secret")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    vitals = Vitals()
    with HTTPServer(("127.0.0.1", 0), Moved) as moved:
        threading.Thread(target=moved.serve_forever, args=(0.01,), daemon=True).start()
        with posting(url := f"http://127.0.0.1:{moved.server_port}", vitals):
            until(lambda: not vitals.alertmanager_ok)
        moved.shutdown()
    assert f"redirects to '{url}/login'" in caplog.text


def test_link_names_the_host_when_the_daemon_listens_on_every_interface(server):
    server.start()
    with posting(server.url, external_url=None, listen="0.0.0.0:10477") as poster:
        poster.update([OPEN], [])
        (alert,) = until(server.told)
    assert alert["annotations"]["link"] == f"http://{socket.gethostname()}:10477/incidents/7f3a"


def test_server_that_drips_its_reply_is_given_up_on(monkeypatch, caplog):
    monkeypatch.setattr(alertmanager, "TIMEOUT", 0.5)
    vitals = Vitals()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        with posting(f"http://127.0.0.1:{listener.getsockname()[1]}", vitals):
            with listener.accept()[0] as connection, suppress(OSError):
                connection.sendall(b"HTTP/1.1 200 OK\r\nServer: ")
                for _ in range(600):
                    connection.sendall(b"x")
                    time.sleep(0.05)
            listener.close()
            until(lambda: not vitals.alertmanager_ok)
    assert "did not answer within 0.5 seconds" in caplog.text
