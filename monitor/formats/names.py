"""What a field's name says about it."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from monitor.core import limits

T = TypeVar("T")
_MANY = 256

# The names that each conventional field goes by, the likeliest first.
ROLES = {
    "time": "time timestamp @timestamp ts datetime date_time date realtime_timestamp time_iso8601 time_local "
    "asctime @t t.$date epoch unix_time unixtime t",
    "message": "message msg @m @mt fields.message log event textpayload short_message body",
    "level": "level severity log.level levelname loglevel log_level level_name lvl severity_text @l priority",
    "status": "status status_code statuscode response_code downstreamstatus http_status http.status_code "
    "http.response.status_code response.status res.statuscode httprequest.status",
    "client": "client remote_addr client_ip clientip clienthost remote_ip request.client_ip request.remote_ip "
    "client.ip req.remoteaddress httprequest.remoteip ip",
    "host": "host hostname host.name",
    "program": "program syslog_identifier comm app service service.name",
    "unit": "systemd_unit",
    "method": "method request_method request.method req.method http.request.method",
    "path": "path uri request_uri request.uri req.url url.path url",
    "agent": "agent user_agent http_user_agent useragent",
    "upstream": "upstream upstream_addr upstream_host",
    "container": "container container_name",
}
USUAL_TEXTS = ("client", "method", "path", "agent", "upstream", "host", "program", "unit", "container")

_WHY_NOT = {
    "an id": r"(^|[_.])(id|uuid|guid|[ptug]id|ppid|port|ip|seq|sequence|serial|lineno|line_number)$"
    r"|^(|index|idx|row|rownum|row_number|line|no\.?|nr|#|unnamed:_\d+|(user|trace|span|request|session|thread)id)$",
    "a label": r"^(labels?|class|(is_?)?(anomaly|outlier))$",
    "private": r"(^|[_.])(password|passwd|secret|token|card|cvv|pin|ssn|phone)($|[_.])",
}
_CODES = r"(^|[_.])(v|version|code|errno|thread|process|flags|facility|offset|partition)$"
_SPENT = r"(cpu|up|run|busy|idle|wait|io|user|system|total|request|response)_time"
_TIMES = r"(^|[_.@])(time|timestamp|ts|date|datetime|epoch|at|msec)(_(s|ms|us|ns|utc))?$"


def usual(seen: Counter[T], records: int) -> list[T]:
    """The keys that are fields. Where there are very many, those of hardly any record are data, such as ids."""
    least = records // 100 if len(seen) > _MANY else 0
    return [key for key, count in seen.items() if count > least][: limits.FIELDS]


@functools.lru_cache(limits.FIELDS)
def plain(name: str) -> str:
    """Names that differ only in letter case and in what stands between their words are the same."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


class Names:
    """Finds an origin's own name for a field."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = dict.fromkeys(names)
        self._plain = {plain(name): name for name in reversed(self._exact)}

    def find(self, name: str) -> str | None:
        return name if name in self._exact else self._plain.get(plain(name))

    def for_role(self, name: str) -> str | None:
        """The field of that name, or else the one that goes by another name for the same thing."""
        aliases = ROLES[name].split() if name in ROLES else [name]
        return next(filter(None, map(self.find, aliases)), None)


def _words(name: str) -> str:
    return plain(re.sub("(?<=[a-z])(?=[A-Z])", "_", name))


def why_no_measurement(name: str, *, in_log: bool) -> str | None:
    reason = next((why for why, pattern in _WHY_NOT.items() if re.search(pattern, _words(name))), None)
    return reason or ("a code" if in_log and re.search(_CODES, _words(name)) else None)


def suggests_time(name: str) -> bool:
    return names_the_time(name) or bool(re.search(_TIMES, _words(name)) and not re.search(_SPENT, _words(name)))


def names_the_time(name: str) -> bool:
    return plain(name) in ROLES["time"].split()


def is_private(name: str) -> bool:
    return bool(re.search(_WHY_NOT["private"], _words(name)))


def is_timing(name: str) -> bool:
    return bool(re.search(r"duration|latency|elapsed|took|_(ms|seconds|time)$", _words(name)))
