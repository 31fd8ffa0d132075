"""Checks the inputs that are URLs. A login is moved out of the URL, so that any input is safe to show."""

import re
from urllib.parse import unquote

from msgspec.structs import replace

from monitor.config.settings import Settings
from monitor.core.errors import Misuse

_URL = re.compile(
    r"(?P<scheme>https?://)(?:(?P<user>[^/:]*)(?::(?P<password>[^/]*))?@)?"
    r"(?P<host>(?:[\w.-]+|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}))?)(?P<prefix>(?:/[^\s?#@]*)?)",
    re.IGNORECASE,
)
# People copy the address of the server's own page, or of its API.
_PAGE = re.compile(r"(/(graph|query|targets|vmui|api/v1(/query|/query_range)?))?/*$")


def is_url(spec: str) -> bool:
    """Tells whether an input names a Prometheus server."""
    return spec.lower().startswith(("http://", "https://"))


def without_login(text: str) -> str:
    """Returns text with the user and the password of any URL in it masked."""
    return re.sub(r"://.*@", "://***@", text)


def with_login_apart(settings: Settings) -> Settings:
    """Returns the settings with a server's URL in its plain form, and with its login under `prometheus`."""
    if any(map(is_url, settings.history)):
        raise Misuse("history names a URL, but it takes files. Give the URL as the input: its past is read first.")
    if not any(map(is_url, settings.input)):
        return settings
    if len(settings.input) > 1 or settings.history:
        raise Misuse("A stream that reads Prometheus can have no other input or history. Give each its own stream.")
    if not (url := _URL.fullmatch(settings.input[0])) or int(url["port"] or 0) >= 1 << 16:
        shown = re.sub(r"[?#].*", "?...", without_login(settings.input[0]))
        raise Misuse(
            f"{shown} is not a server's address. Write http://HOST:PORT, with a path prefix if there is one. "
            "A query goes in prometheus.query, and a password in prometheus.password."
        )
    server = settings.prometheus
    if url["user"] is not None:
        server = replace(server, username=unquote(url["user"]), password=unquote(url["password"] or ""))
    address = url["scheme"].lower() + url["host"] + _PAGE.sub("", url["prefix"], count=1)
    return replace(settings, input=(address,), prometheus=server)
