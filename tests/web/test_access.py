import re

import pytest

from monitor.config import Config
from monitor.web.access import Request, refusal
from tests.harness import free_port
from tests.web.made_up import get, incident, nginx, serving

PUBLIC = {"public_pages": True}
NAMED = {"external_url": "https://Monitor.example/anomalies"}


def remedy(peer, host, settings):
    headers = {} if host is None else {"host": host}
    local = peer if peer in ("127.0.0.1", "::1") else "192.0.2.1"
    reason = refusal(Request(peer=peer, local=local, headers=headers), Config(**settings))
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
        paths = "/", "/incidents", "/incidents/3f9a61c2", "/stream?name=web", "/unknown", "/metrics", "/healthz"
        assert [get(server.address, path, headers).status for path in paths] == [403] * 5 + [200, 200]


def test_only_our_own_form_changes_anything_and_only_once_that_is_turned_on():
    def post(server, token, **headers):
        body = f"id=3f9a61c2&label=normal&token={token}"
        return get(server.address, "/incidents/3f9a61c2", headers, "POST", body).status, server.store.labels()

    with serving(stored=[incident()]) as server:
        assert "<form" not in get(server.address, "/incidents/3f9a61c2").text
        assert post(server, server._site._token) == (403, {})
    with serving(stored=[incident()], page_actions=True) as server:
        token = re.search(r'name="token" value="(.+?)"', get(server.address, "/incidents/3f9a61c2").text)[1]
        get(server.address, f"/incidents/3f9a61c2?id=3f9a61c2&label=normal&token={token}")
        assert post(server, "") == post(server, "%C3%A9") == post(server, token[:-1]) == (403, {})
        assert post(server, token, **{"Sec-Fetch-Site": "cross-site"}) == (403, {})
        assert post(server, token, Host="other.example") == (403, {})
        assert post(server, token) == (303, {"3f9a61c2": "normal"})


@pytest.mark.parametrize(("settings", "status"), [({}, 403), (PUBLIC, 200)])
def test_bare_nginx_proxy_publishes_the_pages_only_when_asked(tmp_path, settings, status):
    front = f"127.0.0.1:{free_port()}"
    with serving(**settings) as server, nginx(tmp_path, front, f"location / {{ proxy_pass http://{server.address}; }}"):
        assert (get(front, "/metrics").status, get(front, "/").status) == (200, status)
