import subprocess
from email.message import Message

import pytest

from monitor.config import Config
from monitor.web.access import Visit, refusal
from tests.harness import free_port, program, until
from tests.web.made_up import get, incident, serving

PUBLIC = {"public_pages": True}
NAMED = {"external_url": "https://Monitor.example/anomalies"}


def remedy(peer, host, settings):
    headers = Message()
    if host is not None:
        headers["Host"] = host
    local = peer if peer in ("127.0.0.1", "::1") else "192.0.2.1"
    reason = refusal(Visit(peer, local, "HTTP/1.1", headers), Config(**settings))
    return reason and next(setting for setting in ("public_pages", "external_url") if setting in reason)


@pytest.mark.parametrize(
    ("peer", "host", "settings", "wanted"),
    [
        ("127.0.0.1", "127.0.0.1:10477", {}, None),
        ("127.0.0.1", "LOCALHOST:8080", {}, None),  # a tunnel has a port of its own
        ("::1", "[::1]:10477", {}, None),
        ("127.0.0.1", "monitor.example", NAMED, None),
        ("127.0.0.1", "other.example", NAMED, "external_url"),
        ("127.0.0.1", "localhost.other.example", {}, "external_url"),
        ("127.0.0.1", "127.0.0.1.other.example", {}, "external_url"),
        ("127.0.0.1", "[", {}, "external_url"),
        ("127.0.0.1", None, {}, "external_url"),
        ("192.0.2.7", "192.0.2.1:10477", {}, "public_pages"),
        ("192.0.2.7", "localhost", {}, "public_pages"),
        ("192.0.2.7", "monitor.example", NAMED, "public_pages"),
        ("192.0.2.7", "192.0.2.1:10477", PUBLIC, None),
        ("192.0.2.7", "monitor.example:443", PUBLIC | NAMED, None),
        ("192.0.2.7", "box.example", PUBLIC | {"listen": "box.example:10477"}, None),
        ("192.0.2.7", "other.example", PUBLIC | NAMED, "external_url"),
        ("192.0.2.7", "192.0.2.9", PUBLIC, "external_url"),
    ],
)
def test_who_gets_the_pages(peer, host, settings, wanted):
    assert remedy(peer, host, settings) == wanted


@pytest.mark.parametrize("headers", [{"Host": "other.example"}, {"x-forwarded-for": "192.0.2.7"}])
def test_refused_visitor_still_gets_the_metrics(headers):
    with serving(stored=[incident()]) as server:
        paths = "/", "/incidents/3f9a61c2", "/incidents/unknown", "/metrics", "/healthz"
        assert [get(server.address, path, headers).status for path in paths] == [403, 403, 403, 200, 200]


@pytest.mark.parametrize(("settings", "status"), [({}, 403), (PUBLIC, 200)])
def test_bare_nginx_proxy_publishes_the_pages_only_when_asked(tmp_path, settings, status):
    front = f"127.0.0.1:{free_port()}"
    folders = " ".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    with serving(**settings) as server:
        (tmp_path / "nginx.conf").write_text(
            f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {folders}"
            f"server {{ listen {front}; proxy_http_version 1.0;"
            f"location / {{ proxy_pass http://{server.address}; }} }} }}"
        )
        nginx = subprocess.Popen([program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])
        try:
            until((tmp_path / "pid").exists)
            assert (get(front, "/metrics").status, get(front, "/").status) == (200, status)
        finally:
            nginx.terminate()
            nginx.wait()
