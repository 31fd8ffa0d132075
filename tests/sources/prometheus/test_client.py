"""Logins, certificates, and servers that answer badly."""

import base64
import ssl
import subprocess
import time

import pytest

from monitor.core.errors import Failure, Misuse
from monitor.core.records import SERIES, TIME
from monitor.sources.prometheus import server as reading
from monitor.sources.source import check_inputs, read_to_end
from tests.harness import program


@pytest.fixture
def read(stand_in, settings):
    def read(*sets, url=stand_in.url):
        chosen = settings(url, "prometheus.history=10m", *sets)
        return [records.frame for records in read_to_end(chosen.input, chosen)]

    return read


def test_login_in_the_address_is_sent_and_is_in_no_record(stand_in, read):
    [frame] = read("prometheus.headers.X-Scope-OrgID=team", url=stand_in.url.replace("//", "//me:p%40ss@"))
    headers = stand_in.requests[-1][2]
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert headers["X-Scope-OrgID"] == "team"
    assert frame["§source"].unique().to_list() == [stand_in.url]


def test_token_file_is_read_again(stand_in, read, tmp_path):
    (token := tmp_path / "token").write_text("first\n")
    stand_in.fault = lambda path, form: token.write_text("second") and None
    read(f"prometheus.token_file={token}")
    assert [headers["Authorization"] for *_, headers in stand_in.requests[:2]] == ["Bearer first", "Bearer second"]


def test_certificates_are_checked_both_ways(stand_in, read, tmp_path):
    key, cert = tmp_path / "key.pem", tmp_path / "cert.pem"
    words = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *words.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    context.load_cert_chain(cert, key)
    context.verify_mode = ssl.CERT_REQUIRED
    accept = stand_in.socket.accept
    stand_in.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), None)
    url = stand_in.url.replace("http", "https")
    with pytest.raises(Failure, match=r"not trusted.*prometheus\.ca_file"):
        read(url=url)
    with pytest.raises(Failure, match="cannot be reached"):
        read(f"prometheus.ca_file={cert}", url=url)
    files = f"prometheus.ca_file={cert}", f"prometheus.cert_file={cert}", f"prometheus.key_file={key}"
    assert len(read(*files, url=url)[0]) == 20


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((401, b"bad token hunter2", {}), r"answers 401 \(bad token \*\*\*\). Give prometheus.username"),
        ((502, b"<html>Bad gateway</html>", {}), "answers 502. Check the server."),
        ((302, b"", {"Location": "/login?token=hunter2"}), "redirects to /login. "),
        ((200, b"<html>Hello</html>", {}), "does not answer as Prometheus does"),
        ((200, b'{"status":', {"Content-Length": "99"}), "cannot be reached"),
        ((200, {"status": "success", "data": {"result": []}, "isPartial": True}, {}), "partial answer"),
        ((200, {"status": "success", "data": {"result": []}, "warnings": ["store down"]}, {}), "partial.*store down"),
        ((200, {"status": "success", "data": {"result": [{"metric": {}, "values": [[1, "x"]]}]}}, {}), "no numbers"),
        ((503, {"status": "error", "error": "query timed out"}, {}), "Narrow prometheus.query"),
    ],
)
def test_bad_answer_is_an_error_without_the_secret(stand_in, read, answer, message):
    stand_in.fault = lambda path, form: path == "query_range" and answer
    with pytest.raises(Failure, match=message) as error:
        read("prometheus.token=hunter2")
    assert "hunter2" not in str(error.value)


def test_busy_server_is_asked_again(stand_in, read):
    stand_in.fault = lambda path, form: len(stand_in.requests) % 3 and (429, b"", {})
    assert len(read()[0]) == 20


def test_answer_that_is_too_long_is_asked_for_in_halves(read, monkeypatch):
    monkeypatch.setattr(reading, "REQUEST_BYTES", 600)
    assert len(read()[0]) == 20


def test_declared_type_counts_for_more_than_the_name(stand_in, read):
    stand_in.types = {"bytes_sent": "counter", "memory_total": "gauge", "llm:tokens": "gauge"}
    names = [point["name"] for point in read()[0][SERIES][0]]
    assert names == ["bytes_sent:rate", "llm:tokens", "load", "memory_total"]


def test_nothing_is_asked_of_a_time_that_the_server_has_not_reached(stand_in, read):
    stand_in.clock = lambda: time.time() - 3600
    assert read()[-1][TIME].max() < time.time() - 3600


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (["prometheus.token=a", "prometheus.password=b"], "more than one way to log in"),
        (["prometheus.token=hunter2\nX: y"], "not one line of ASCII"),
        (["prometheus.headers.X: hunter2=1"], "no header can have"),
        (["prometheus.token_file=/no/such"], "/no/such cannot be read"),
        (["prometheus.ca_file=/no/such"], "ca_file /no/such cannot be used"),
        (["prometheus.step=500ms"], "Give whole seconds"),
        (["window=5m"], "window does not apply"),
    ],
)
def test_wrong_settings_are_refused_without_asking(stand_in, settings, sets, message):
    with pytest.raises(Misuse, match=message) as error:
        check_inputs({"a": settings(stand_in.url.replace("http", "https"), *sets)})
    assert "hunter2" not in str(error.value) and not stand_in.requests
