"""Asks a server through Prometheus's HTTP API, one request at a time, and words what goes wrong without the secrets."""

import base64
import email.utils
import re
import ssl
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3

from monitor import __version__
from monitor.config import Prometheus
from monitor.config.addresses import without_login
from monitor.core.errors import Failure, Misuse

T = TypeVar("T")

CONNECT_SECONDS = 10.0
ANSWER_SECONDS = 130.0  # Prometheus itself gives up after two minutes, and says so
RETRY_SECONDS = (1.0, 3.0)  # the waits before the second and the third try
REST = 0.25  # after each answer the server is left alone for this share of the time that it took
ANSWER_BYTES = 128 << 20

# Thanos and VictoriaMetrics would otherwise answer with the part that they can reach. Other servers ignore these.
_WHOLE_ANSWERS = {"partial_response": "false", "deny_partial_response": "1"}
_TOO_MUCH = re.compile(
    r"too many (samples|points|chunks)|timed out|timeout|deadline|maximum resolution|not enough memory|"
    r"maximum number of chunks|chunks size limit|maxSamples",
    re.IGNORECASE,
)


class Unavailable(Failure):
    """The server is down, busy or gave part of an answer, so the same request may work later."""

    retry_after = 0.0


class TooLarge(Failure):
    """The request takes too many samples or too long, so one for less time may work."""


class Rejected(Failure):
    """The server cannot evaluate the query."""


class Stopped(Exception):
    """The client was closed by another thread."""


class _Answer(msgspec.Struct, Generic[T], rename="camel"):
    status: str
    data: T | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


class Client:
    """The connection to one server. Making it checks the credentials and certificates, and connects to nothing."""

    def __init__(self, url: str, settings: Prometheus) -> None:
        self.url, self._settings = url, settings
        self._closed = threading.Event()
        self._rest_until = 0.0
        self._clock_ahead = 0.0
        self._secrets: set[str] = set()
        self._headers()
        self._pool = urllib3.PoolManager(
            ssl_context=_tls(url, settings),
            retries=False,
            timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=ANSWER_SECONDS),
        )

    def now(self) -> float:
        """Returns the time by our clock or the server's, whichever is behind, since the future looks like silence."""
        return time.time() - self._clock_ahead

    def ask(self, path: str, fields: Mapping[str, object], kind: type[T], most_bytes: int = ANSWER_BYTES) -> T:
        """Returns the `data` of a whole answer from /api/v1/PATH. It tries again while the server is unavailable."""
        for wait in RETRY_SECONDS:
            try:
                return self._ask(path, fields, kind, most_bytes)
            except Unavailable as error:
                self.wait(max(wait, error.retry_after))
        return self._ask(path, fields, kind, most_bytes)

    def wait(self, seconds: float) -> None:
        """Sleeps, and raises Stopped as soon as the client is closed."""
        if self._closed.wait(max(0.0, seconds)):
            raise Stopped

    def close(self) -> None:
        """Ends any wait, and lets go of the connection."""
        self._closed.set()
        self._pool.clear()

    def _ask(self, path: str, fields: Mapping[str, object], kind: type[T], most_bytes: int) -> T:
        self.wait(self._rest_until - time.monotonic())
        began = time.monotonic()
        try:
            response, body = self._exchange(path, fields, most_bytes, began + ANSWER_SECONDS)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unreachable(error) from None
        finally:
            self._rest_until = time.monotonic() + REST * (time.monotonic() - began)
        if response.status != 200:
            raise self._refusal(response, body, fields.get("query") or fields.get("match[]"))
        try:
            answer = msgspec.json.decode(body, type=_Answer[kind])  # type: ignore[valid-type]
        except msgspec.DecodeError:
            answer = _Answer("error")
        if answer.status != "success" or answer.data is None:
            raise Failure(f"{self.url} does not answer as Prometheus does. Check the address and its path prefix.")
        # PromQL's own warnings are about the query, and say nothing of missing data.
        warnings = [text for text in answer.warnings or () if not text.startswith("PromQL ")]
        if warnings or answer.is_partial:
            cause = self._worded(warnings[0]) if warnings else "part of its storage did not reply"
            raise Unavailable(f"{self.url} gave a partial answer, which is not used: {cause}. Check the server.")
        return answer.data

    def _exchange(
        self, path: str, fields: Mapping[str, object], most_bytes: int, deadline: float
    ) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        url, headers = f"{self.url}/api/v1/{path}", self._headers()
        form = urlencode({**fields, **_WHOLE_ANSWERS})
        if path.startswith("query"):
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            response = self._pool.urlopen("POST", url, False, body=form, headers=headers, preload_content=False)
        else:
            response = self._pool.urlopen("GET", f"{url}?{form}", False, headers=headers, preload_content=False)
        asked, parts, size = time.time(), [], 0
        try:
            while part := response.read1(1 << 20):
                parts.append(part)
                if (size := size + len(part)) > most_bytes:
                    raise TooLarge(f"{self.url} answers with more than {most_bytes:,} bytes. Narrow prometheus.query.")
                if time.monotonic() > deadline:
                    raise TimeoutError("its answer took too long")
        except BaseException:
            response.close()
            raise
        finally:
            response.release_conn()
        if date := email.utils.parsedate_tz(response.headers.get("Date", "")):
            # The header is cut to whole seconds.
            self._clock_ahead = max(0.0, asked - email.utils.mktime_tz(date) - 2)
        return response, b"".join(parts)

    def _headers(self) -> urllib3.HTTPHeaderDict:
        settings = self._settings
        token = settings.token or (settings.token_file and _token_in(settings.token_file))
        login = f"{settings.username or ''}:{settings.password or ''}".encode(errors="surrogateescape")
        ways = [settings.token, settings.token_file, login != b":"]
        if sum(map(bool, ways)) > 1:
            raise Misuse("prometheus has more than one way to log in. Give a password, or a token, or a token_file.")
        headers = urllib3.HTTPHeaderDict({"User-Agent": f"anomaly-monitor/{__version__}"})
        # Compressing doubles the CPU time of both sides, so it is asked only of a server that is likely to be far away.
        headers["Accept-Encoding"] = "gzip" if self.url.startswith("https:") else "identity"
        if any(ways):
            headers["Authorization"] = f"Bearer {token}" if token else f"Basic {base64.b64encode(login).decode()}"
        for name, value in settings.headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII):
                raise Misuse("prometheus.headers has a name that no header can have. Write each as NAME: VALUE.")
            headers[name] = value
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise Misuse(f"prometheus: the value for the header {name} is not one line of ASCII. Check it.")
        given = [headers.get("Authorization", ""), *settings.headers.values()]
        self._secrets = {settings.password or "", *(value.rpartition(" ")[2] for value in given)} - {""}
        return headers

    def _unreachable(self, error: BaseException) -> Failure:
        cause = error
        while inner := cause.__cause__ or next((each for each in cause.args if isinstance(each, Exception)), None):
            cause = inner
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Failure(
                f"{self.url} has a certificate that is not trusted: {cause.verify_message.rstrip('.')}. "
                "Check the host's name, and give its authority's certificate as prometheus.ca_file."
            )
        said = self._worded(getattr(cause, "strerror", None) or str(cause))
        remedy = "https or http, and prometheus.cert_file" if isinstance(cause, ssl.SSLError) else "that it is running"
        return Unavailable(f"{self.url} cannot be reached: {said}. Check the address, and {remedy}.")

    def _refusal(self, response: urllib3.BaseHTTPResponse, body: bytes, query: object) -> Failure:
        try:
            said = self._worded(msgspec.json.decode(body, type=_Answer[msgspec.Raw]).error)
        except msgspec.DecodeError:  # a proxy's page
            said = "" if b"<" in body else self._worded(body.decode(errors="replace"))
        status = response.status
        answers = f"{self.url} answers {status}{f' ({said})' if said else ''}"
        if status in (401, 403):
            return Failure(f"{answers}. Give prometheus.username and password, or a token, or the tenant's header.")
        if status < 400:
            target = self._worded(without_login(response.headers.get("Location", "")).partition("?")[0])
            return Failure(f"{self.url} redirects to {target}. Give the server's final address, and any login.")
        if status in (404, 405):
            return Failure(f"{answers}. Give the address of the Prometheus server, with its path prefix if it has one.")
        if status == 504 or (said and _TOO_MUCH.search(said) and "parse" not in said):
            return TooLarge(f"{answers} to {query}. Narrow prometheus.query.")
        if status < 500 and status != 429:
            return Rejected(f"{answers} to {query}. Check prometheus.query.")
        busy = Unavailable(f"{answers}. Check the server.")
        if (after := response.headers.get("Retry-After", "")).isdecimal():
            busy.retry_after = min(60.0, float(after))
        return busy

    def _worded(self, text: str) -> str:
        for secret in self._secrets:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
        return " ".join(text.split())[:300].rstrip(".")


def _token_in(path: str) -> str:
    """Reads the token anew for each request, since such files are rotated."""
    try:
        token = Path(path).read_text(errors="replace").strip()
    except OSError as error:
        raise Misuse(f"prometheus.token_file {path} cannot be read: {error.strerror}. Check the path.") from None
    if not token:
        raise Misuse(f"prometheus.token_file {path} is empty. Put the token in it.")
    return token


def _tls(url: str, settings: Prometheus) -> ssl.SSLContext | None:
    if settings.key_file and not settings.cert_file:
        raise Misuse("prometheus.key_file is given alone. Give its certificate as prometheus.cert_file.")
    if not url.startswith("https:"):
        if settings.ca_file or settings.cert_file:
            raise Misuse(f"{url} does not use TLS, so its certificates would be ignored. Write https://.")
        return None
    files = f"ca_file {settings.ca_file}"
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            files = f"cert_file {settings.cert_file} or its key"
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")  # never prompt
    except OSError as error:
        raise Misuse(f"prometheus.{files} cannot be used: {error.strerror}. Give a PEM file, unencrypted.") from None
    return context
