import contextlib
import socket
import subprocess
import sys
import time

import pytest

from monitor.core.errors import Failure
from monitor.core.health import Vitals
from monitor.web import listener
from tests.harness import ROOT
from tests.web.made_up import get, serving


def connect(server):
    host, port = server.address.split(":")
    return socket.create_connection((host, int(port)), timeout=20)


def test_metrics_are_served_in_the_text_format():
    with serving() as server:
        reply = get(server.address, "/metrics?name[]=up")
    assert (reply.status, reply.text) == (200, "up 1\n")
    assert reply.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"


def test_head_gives_the_length_and_no_body():
    with serving() as server, connect(server) as client:
        client.sendall(b"HEAD /metrics HTTP/1.1\r\n\r\n")
        reply = client.makefile("rb").read()
    assert b"Content-Length: 5\r\n" in reply
    assert reply.endswith(b"\r\n\r\n")


def test_health_fails_only_while_the_loop_stands_still(monkeypatch):
    vitals = Vitals()
    with serving(vitals=vitals) as server:
        assert get(server.address, "/healthz").text == "ok\n"
        later = time.time() + 120
        monkeypatch.setattr(time, "time", lambda: later)
        reply = get(server.address, "/healthz")
        assert reply.status == 503
        assert "has not gone round for 2m" in reply.text
        vitals.heartbeat = later
        assert get(server.address, "/healthz").status == 200


def test_busy_port_is_a_one_line_error():
    with serving() as first, pytest.raises(Failure) as caught, serving(listen=first.address):
        pass
    assert str(caught.value).startswith(f"Cannot listen on {first.address}: Address already in use. ")


def test_port_can_be_used_again_at_once():
    with serving() as first:
        get(first.address, "/metrics")
    with serving(listen=first.address) as second:
        assert get(second.address, "/metrics").status == 200


def test_idle_connections_make_way_for_a_scrape(monkeypatch):
    monkeypatch.setattr(listener._Handler, "timeout", None)
    with serving() as server, contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(server)) for _ in range(listener.CONNECTIONS + 10)]
        idle[-1].sendall(b"GET /metr")
        assert get(server.address, "/metrics").status == 200
        assert idle[0].recv(1) == b""
        idle[-1].sendall(b"ics HTTP/1.1\r\n\r\n")
        assert idle[-1].makefile("rb").read().endswith(b"up 1\n")


def test_failed_scrape_is_logged_and_the_server_goes_on(caplog):
    with serving(scrape=lambda: 1 / 0) as server:
        assert get(server.address, "/metrics").status == 500
        assert get(server.address, "/healthz").status == 200
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("path", ["/nothing", "/incidents/", "/incidents/unknown", "/incidents/%ff%00"])
def test_unknown_page_is_not_found(path):
    with serving() as server:
        assert get(server.address, path).status == 404


def test_nothing_can_be_changed():
    with serving() as server:
        assert get(server.address, "/", method="POST").status == 501


def test_showing_a_page_leaves_no_drawing_library_in_the_daemon():
    script = """
import sys
from tests.web.made_up import get, incident, serving
with serving(stored=[incident()]) as server:
    print(get(server.address, "/incidents/3f9a61c2").text.count("<img"), {"matplotlib", "jinja2"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "2 set()\n"
