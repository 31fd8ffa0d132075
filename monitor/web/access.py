"""Defines a request and its reply, and decides who may see the pages.

The pages show log lines, so opening /metrics to the network must not open them too.
"""

import hmac
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from ipaddress import ip_address
from urllib.parse import urlsplit

from monitor.config import Config

_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """What a visitor asks for."""

    method: str = "GET"
    path: str = "/"
    query: Mapping[str, str] = field(default_factory=dict)  # without its empty values
    form: Mapping[str, str] = field(default_factory=dict)
    peer: str  # the address that it came from
    local: str  # the address that it came to
    protocol: str = "HTTP/1.1"
    headers: Mapping[str, str]  # by their names in lower case


@dataclass(frozen=True, slots=True)
class Reply:
    """What a visitor gets."""

    status: HTTPStatus
    body: bytes = b""
    kind: str = "text/plain; charset=utf-8"
    headers: tuple[tuple[str, str], ...] = ()


def plain(status: HTTPStatus, text: str) -> Reply:
    """Returns a reply of one line of text."""
    return Reply(status, f"{text}\n".encode(errors="replace"))


def refusal(request: Request, config: Config) -> str | None:
    """Returns why this request gets no page, with the remedy, or None if it may have one."""
    if not config.public_pages and (not _is_loopback(request.peer) or _is_relayed(request)):
        return (
            "The pages show log lines, so only this machine may see them, and not through a proxy. "
            "Use an SSH tunnel, or set public_pages: true."
        )
    # A web site can point a name of its own at us, and then read our pages in its visitor's browser.
    host = _host(f"//{request.headers.get('host', '')}")
    ours = {request.local, socket.gethostname().lower(), _host(f"//{config.listen}"), _host(config.external_url or "")}
    if not host or not (host == "localhost" or _is_loopback(host) or host in ours):
        return "The Host header names another machine. If that name is ours, set external_url to a URL with it."
    return None


def form_refusal(request: Request, config: Config, token: str) -> str | None:
    """Returns why this form may change nothing, or None if it may.

    Another site can make a browser post to us, but it cannot read the token in our pages (a synchronizer token).
    """
    if not config.page_actions:
        return "The pages change nothing, unless page_actions is true."
    ours = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (ours and hmac.compare_digest(request.form.get("token", "").encode(), token.encode())):
        return "Nothing was changed: that form is not ours, or is from before a restart. Reload the page and try again."
    return None


def _is_relayed(request: Request) -> bool:
    # A proxy on loopback makes the whole network look local. A bare proxy_pass in nginx adds no header,
    # but before 1.29.7 it speaks HTTP/1.0, which no browser does.
    return request.protocol != "HTTP/1.1" or any(name in request.headers for name in _PROXY_HEADERS)


def _host(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return False
