"""Variables from the environment, and credentials that must never be shown or stored."""

import re
import socket

import msgspec
import pytest

from monitor.cli.options import Choice
from monitor.cli.setup import load, outline
from monitor.config.edits import portable
from monitor.core.errors import Misuse


@pytest.fixture
def choose(tmp_path):
    def choose(text, stream=None, sets=()):
        (tmp_path / "config.yaml").write_text(text)
        return Choice(tmp_path / "config.yaml", stream, sets)

    return choose


def stream_of(*inputs, sets=()):
    return load(Choice(None, None, sets), inputs)[0].streams["default"]


def test_addresses_paths_and_credentials_come_from_the_environment(choose, monkeypatch):
    for name, value in {"PORT": "9999", "LOGS": "/srv/logs", "SECRET": "a: ${b} #c"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("HOSTNAME", raising=False)
    config, _ = load(
        choose("""
listen: 127.0.0.1:${PORT}
external_url: https://${HOSTNAME}
streams:
  a:
    input: ["${LOGS}/a.log", "$${LOGS}"]
    ignore: ["${LOGS}"]
    prometheus: {password: "${SECRET}", headers: {X-Key: "${SECRET}"}}
""")
    )
    stream = config.streams["a"]
    assert (config.listen, config.external_url) == ("127.0.0.1:9999", f"https://{socket.gethostname()}")
    assert (stream.input, stream.ignore) == (("/srv/logs/a.log", "${LOGS}"), ("${LOGS}",))
    assert stream.prometheus.password == stream.prometheus.headers["X-Key"] == "a: ${b} #c"


def test_unset_variable_stops_only_the_commands_that_need_it(choose):
    text = "state_dir: /s\nstreams: {a: {input: a.log}, b: {prometheus: {token: '${NO_SUCH}'}}}"
    with pytest.raises(Misuse, match=re.escape("streams.b.prometheus.token uses ${NO_SUCH}, which is not set")):
        load(choose(text))
    assert list(load(choose(text, "a"))[0].streams) == ["a"]
    assert outline(choose(text + "\nalertmanager: ${NO_SUCH}")) == ("/s", ["a", "b"])


@pytest.mark.parametrize("tail", ["", "/", "/graph", "/api/v1/", "/api/v1/query_range"])
def test_login_is_taken_out_of_the_address(tail):
    stream = stream_of(f"HTTPS://me:p@ss%2F@[::1]:9090/prom{tail}")
    assert stream.input == ("https://[::1]:9090/prom",)
    assert (stream.prometheus.username, stream.prometheus.password) == ("me", "p@ss/")


def test_stored_settings_hold_the_query_and_no_credential():
    sets = ("prometheus.query=up", "prometheus.token=hunter2", "prometheus.headers.X-Key=hunter2")
    stored = portable(stream_of("http://me:hunter2@127.0.0.1:9090", sets=sets))
    assert stored.prometheus.query == ("up",)
    assert b"hunter2" not in msgspec.json.encode(stored)


@pytest.mark.parametrize(
    "stream",
    [
        "{input: 'http://me:a/hunter2@host'}",
        "{input: 'http://host/?token=hunter2'}",
        "{input: 'http://me:hunter2@host:99999'}",
        "{input: {url: 'http://me:hunter2@host'}}",
        "{input: ['http://me:hunter2@host', a.log]}",
        "{history: 'http://me:hunter2@host'}",
        "{prometheus: 'me:hunter2'}",
        "{prometheus: {password: [hunter2]}}",
        "{prometheus: {headers: ['X-Key: hunter2']}}",
        "[{prometheus: {token: hunter2}}]",
    ],
)
def test_errors_do_not_show_credentials(choose, stream):
    with pytest.raises(Misuse) as error:
        load(choose(f"streams: {{a: {stream}}}"))
    assert "hunter2" not in str(error.value)
