import contextlib
import socket
import subprocess
import sys
import threading
import time

import pytest

from monitor.core.errors import Failure
from monitor.core.health import Vitals
from monitor.web.server import CONNECTIONS
from monitor.web.site import Site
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
        client.sendall(b"HEAD /metrics HTTP/1.1\r\nConnection: close\r\n\r\n")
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


def test_idle_connections_make_way_for_a_scrape():
    with serving() as server, contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(server)) for _ in range(CONNECTIONS + 10)]
        idle[-1].sendall(b"GET /metr")
        assert get(server.address, "/metrics").status == 200
        assert idle[0].recv(1) == b""
        idle[-1].sendall(b"ics HTTP/1.1\r\nConnection: close\r\n\r\n")
        assert idle[-1].makefile("rb").read().endswith(b"up 1\n")


def test_pages_that_hang_and_visitors_who_hang_up_hold_up_no_scrape(monkeypatch):
    answer, going, begun = Site.answer, threading.Event(), []
    monkeypatch.setattr(Site, "answer", lambda *both: (begun.append(1), going.wait(60), answer(*both))[-1])
    with serving() as server:
        threads = threading.active_count()
        for _ in range(300):
            with connect(server) as client:
                client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert get(server.address, "/metrics").status == 200
        assert threading.active_count() <= threads
        going.set()
        assert get(server.address, "/").status == 200
    assert len(begun) < 10


def test_failed_scrape_is_logged_and_the_server_goes_on(caplog):
    with serving(scrape=lambda: 1 / 0) as server:
        assert get(server.address, "/metrics").status == 500
        assert get(server.address, "/healthz").status == 200
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("path", ["/nothing", "/incidents/", "/incidents/unknown", "/incidents/%ff%00", "/stream"])
def test_unknown_page_is_not_found(path):
    with serving() as server:
        assert get(server.address, path).status == 404


@pytest.mark.parametrize(("method", "path"), [("PUT", "/"), ("POST", "/metrics")])
def test_other_methods_are_refused(method, path):
    with serving(page_actions=True) as server:
        assert get(server.address, path, method=method).status == 501


def test_templates_are_loaded_only_for_a_page_and_matplotlib_never():
    script = """
import sys
from tests.web.made_up import get, incident, serving
with serving(stored=[incident()]) as server:
    for path in "/metrics", "/incidents/3f9a61c2":
        print(get(server.address, path).text.count('class="plot"'), {"matplotlib", "jinja2"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "0 set()\n2 {'jinja2'}\n"
