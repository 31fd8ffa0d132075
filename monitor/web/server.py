"""The daemon's HTTP server: /metrics and /healthz for whoever can connect, and pages for those who may see them.

Waitress reads all connections in one thread and hands only complete requests to workers, so a slow client holds up
nobody. Scrapes and pages have workers of their own, so that no number of page requests can keep a scrape waiting.
"""

import logging
import socket
import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import TcpWSGIServer
from waitress.task import ThreadedTaskDispatcher, WSGITask

from monitor.core.errors import Failure
from monitor.web.access import Reply, Request, plain, refusal
from monitor.web.status import Daemon

if TYPE_CHECKING:
    from monitor.web.site import Site

log = logging.getLogger(__name__)

CONNECTIONS = 64
IDLE_SECONDS = 30
_FOR_ANYONE = ("/metrics", "/healthz")
_HEADERS = (
    ("Cache-Control", "no-store"),
    # Each page narrows this to the one style sheet that it holds.
    ("Content-Security-Policy", "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
)


class Server:
    """Binds at once, and answers in threads of its own until it is closed."""

    def __init__(self, daemon: Daemon, scrape: Callable[[], bytes]) -> None:
        self._daemon, self._scrape = daemon, scrape
        listen = daemon.config().listen
        host, _, port = listen.rpartition(":")
        bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        try:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind((host.strip("[]"), int(port)))
        except OSError as error:
            bound.close()
            raise Failure(f"Cannot listen on {listen}: {error.strerror}. Give another address with --listen.") from None
        self.address = f"{host}:{bound.getsockname()[1]}"
        self._waitress = _Waitress(self._application, bound)
        self._thread = threading.Thread(target=self._waitress.run, name="http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stops the workers, and closes the port and all connections."""
        self._waitress.stop()
        self._thread.join(5)

    @cached_property
    def _site(self) -> "Site":
        from monitor.web.site import Site  # only now, so that the templates cost nothing while nobody looks

        return Site(self._daemon)

    def _application(self, environ: dict[str, Any], start_response: Callable[..., object]) -> Iterable[bytes]:
        try:
            reply = self._answer(_request(environ))
        except Exception:
            log.exception("Could not answer %r.", environ["PATH_INFO"])
            reply = plain(HTTPStatus.INTERNAL_SERVER_ERROR, "That failed. The daemon's log says why.")
        headers = [("Content-Type", reply.kind), ("Content-Length", str(len(reply.body))), *_HEADERS, *reply.headers]
        start_response(f"{reply.status.value} {reply.status.phrase}", headers)
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [reply.body]

    def _answer(self, request: Request) -> Reply:
        if request.method not in ("GET", "HEAD") and (request.method != "POST" or request.path in _FOR_ANYONE):
            return plain(HTTPStatus.NOT_IMPLEMENTED, "This can only be read.")
        if request.path == "/metrics":
            return Reply(HTTPStatus.OK, self._scrape(), "text/plain; version=0.0.4; charset=utf-8")
        if request.path == "/healthz":
            stall = self._daemon.stall()
            return plain(HTTPStatus.SERVICE_UNAVAILABLE, stall) if stall else plain(HTTPStatus.OK, "ok")
        if reason := refusal(request, self._daemon.config()):
            return plain(HTTPStatus.FORBIDDEN, reason)
        return self._site.answer(request)


def _request(environ: dict[str, Any]) -> Request:
    return Request(
        method=environ["REQUEST_METHOD"],
        path=environ["PATH_INFO"].encode("latin-1").decode(errors="replace"),
        query={name: value.strip() for name, value in parse_qsl(environ["QUERY_STRING"]) if value.strip()},
        form=dict(parse_qsl(environ["wsgi.input"].read().decode(errors="replace"))),
        peer=environ["REMOTE_ADDR"],
        local=environ["SERVER_ADDR"],
        protocol=environ["SERVER_PROTOCOL"],
        headers={name[5:].lower().replace("_", "-"): value for name, value in environ.items() if name[:5] == "HTTP_"},
    )


class _Task(WSGITask):
    """Adds to each request the address that it came to."""

    channel: "_Channel"

    def get_environment(self) -> dict[str, Any]:
        return {**super().get_environment(), "SERVER_ADDR": self.channel.local}


class _Channel(HTTPChannel):
    """One connection. Past the limit, a new one closes the one that has been idle longest."""

    task_class = _Task

    def __init__(self, server: "_Waitress", connection: socket.socket, *rest: Any, **more: Any) -> None:
        self.local = connection.getsockname()[0]
        super().__init__(server, connection, *rest, **more)
        # Waitress would stop accepting at its limit, and idle clients could then keep a scrape out.
        if len(server.active_channels) > CONNECTIONS:
            others = (each for each in server.active_channels.values() if each is not self)
            min(others, key=lambda each: (_is_scrape(each), each.last_activity)).handle_close()


def _is_scrape(channel: _Channel) -> bool:
    return any(getattr(request, "path", None) in _FOR_ANYONE for request in channel.requests[:1])


class _Waitress(TcpWSGIServer):
    """Waitress with two sets of workers, one for scrapes and one for pages."""

    channel_class = _Channel
    # The published types of these are wrong, or missing.
    active_channels: Any
    trigger: Any
    _map: Any

    def __init__(self, application: Callable[..., Iterable[bytes]], bound: socket.socket) -> None:
        logging.getLogger("waitress").setLevel(logging.ERROR)  # a queue, or a client that went away, is no news
        self._pages = ThreadedTaskDispatcher()
        self._pages.set_thread_count(1)  # so pages take their turn with scoring one at a time
        super().__init__(
            application,
            map={},
            _sock=bound,
            bind_socket=False,
            sockinfo=(bound.family, bound.type, bound.proto, bound.getsockname()),
            threads=2,
            ident="anomaly-monitor",
            connection_limit=2 * CONNECTIONS,
            channel_timeout=IDLE_SECONDS,
            cleanup_interval=5,
            asyncore_loop_timeout=5,
            asyncore_use_poll=True,
            channel_request_lookahead=1,  # it then sees that a client has hung up, and drops its request
            max_request_header_size=32 << 10,
            max_request_body_size=16 << 10,
            outbuf_overflow=1 << 30,  # never to a temporary file: pages quote logs
            outbuf_high_watermark=1 << 20,
            clear_untrusted_proxy_headers=False,  # we trust none, but they tell us that there is a proxy
            log_socket_errors=False,
        )

    def add_task(self, channel: Any) -> None:
        if channel.total_outbufs_len > self.adj.outbuf_high_watermark:  # it asks on without reading the answers
            self.trigger.pull_trigger(channel.handle_close)
        else:
            (self.task_dispatcher if _is_scrape(channel) else self._pages).add_task(channel)

    def stop(self) -> None:
        for workers in self._pages, self.task_dispatcher:
            workers.shutdown(timeout=2)
        # Under the lock, since the loop could otherwise close the trigger before it is pulled.
        with self.trigger.lock:
            self.trigger.thunks.append(lambda: wasyncore.close_all(self._map))
            self.trigger.pull_trigger()
