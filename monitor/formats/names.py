"""Tells from a field's name what it stands for: the time, the message, a request's status, an id, and so on."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from monitor.core import limits

T = TypeVar("T")
_MANY = 256  # keys, past which the rare ones are taken for data
_MOST = 512  # keys, past which no new one is looked for
_SIBLINGS = 8  # new keys that may differ from one another only in their digits

# The names that each conventional field goes by, the likeliest first.
ROLES = {
    "time": "time timestamp @timestamp ts datetime date_time date realtime_timestamp time_iso8601 time_local "
    "asctime @t t.$date epoch unix_time unixtime lasttimestamp edgestarttimestamp startutc start_time t",
    "message": "message msg @m @mt fields.message log event textpayload short_message body",
    "level": "level severity log.level levelname loglevel log_level level_name lvl severity_text error_severity @l "
    "priority",
    "status": "status status_code statuscode response_code downstreamstatus http_status http.status_code "
    "http.response.status_code response.status res.statuscode res.status httprequest.status sc_status "
    "edgeresponsestatus response_status http.status elb_status_code",
    "bytes": "bytes body_bytes_sent bytes_sent size sc_bytes downstreamcontentsize edgeresponsebytes "
    "httprequest.responsesize http.response.body.bytes response_size",
    "client": "client remote_addr client_ip clientip clienthost remote_ip request.client_ip request.remote_ip "
    "client.ip req.remoteaddress httprequest.remoteip c_ip remote_address remoteaddr source.ip fwd "
    "downstream_remote_address ip",
    "request": "request request_line",
    "method": "method request_method request.method req.method http.request.method http.method http_method "
    "requestmethod httprequest.requestmethod clientrequestmethod cs_method",
    "path": "path uri request_uri request.uri req.url url.path request_path requestpath http.path http.target "
    "httprequest.requesturl clientrequesturi clientrequestpath cs_uri_stem cs_uri url",
    "agent": "agent user_agent http_user_agent useragent request.headers.user_agent req.headers.user_agent "
    "request_user_agent user_agent.original httprequest.useragent clientrequestuseragent cs(user_agent)",
    "upstream": "upstream upstream_addr upstream_host upstream_address serviceaddr backend",
    "host": "host hostname host.name",
    "program": "program syslog_identifier comm app service service.name",
    "unit": "systemd_unit",
    "container": "container container_name kubernetes.container_name",
    "device": "device command iface dev filesystem mountpoint tty intr cpu",  # what a row of sysstat is about
}
USUAL_TEXTS = ("client", "method", "path", "agent", "upstream", "host", "program", "unit", "container")

_WHY_NOT = {
    "an id": r"(^|[_.])(id|uuid|guid|[ptug]id|ppid|tgid|port|ip|seq|sequence|serial|lineno|line_num|t?xid|line_number)$"
    r"|^(|index|idx|row|rownum|row_number|line|no\.?|nr|#|unnamed:_\d+|(user|trace|span|request|session|thread)id)$",
    "a label": r"^(labels?|class|(is_?)?(anomaly|outlier))$",
    "private": r"(^|[_.])(password|passwd|secret|token|card|cvv|pin|ssn|phone)($|[_.])",
}
_IN_LOGS = {
    "a code": r"(^|[_.])(v|version|code|errno|thread|process|flags|facility|offset|partition|(sub)?status|line|cipher"
    r"|suite|proto(col)?|level|priority|severity|type|fd|inode|revision|generation|term|year|month)$",
    "a counter": r"(^|[_.])(request_count|connection(_requests)?|conn|counter|nonce|uptime)$",
}
_SPENT = r"(cpu|up|run|busy|idle|wait|io|user|system|total|request|response|upstream|query|lock)_time"
_TIMES = r"(^|[_.@])(time|timestamp|ts|date|datetime|epoch|at|msec)(_(s|ms|us|ns|utc))?$"


def usual(seen: Counter[T], records: int) -> list[T]:
    """Returns the keys that are fields. Where there are very many, those of hardly any record are data, such as ids."""
    least = records // 100 if len(seen) > _MANY else 0
    return [key for key, count in seen.items() if count > least][: limits.FIELDS]


def admitted(new: Iterable[str], known: Sequence[str]) -> list[str]:
    """Returns those of the new keys that may become fields. Keys such as `user123` would never stop coming."""
    taken: list[str] = []
    families = None
    for name in new if has_room(known) else ():
        families = families or Counter(map(_family, known))
        families[_family(name)] += 1
        if families[_family(name)] <= _SIBLINGS:
            taken.append(name)
    return taken[: _MOST - len(known)]


def has_room(known: Sequence[str]) -> bool:
    """Tells whether a format with these fields still takes up new ones."""
    return len(known) < _MOST


@functools.lru_cache(limits.FIELDS)
def _family(name: str) -> str:
    return re.sub(r"[0-9a-f-]*[0-9][0-9a-f-]*", "0", name)


@functools.lru_cache(limits.FIELDS)
def plain(name: str) -> str:
    """Returns a form in which names are equal if they differ only in letter case and in what parts their words."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


class Names:
    """Finds an origin's own name for a field. `roles` gives those that were told by their values."""

    def __init__(self, names: Iterable[str], roles: Mapping[str, str] | None = None) -> None:
        self._exact = dict.fromkeys(names)
        self._plain = {plain(name): name for name in reversed(self._exact)}
        self._roles = roles or {}

    def find(self, name: str) -> str | None:
        """Returns the field of that name, however it is spelled."""
        return name if name in self._exact else self._plain.get(plain(name))

    def all_for(self, role: str) -> list[str]:
        """Returns the fields that go by one of the role's names, the likeliest first."""
        aliases = [*self._roles.get(role, "").splitlines(), *(ROLES[role].split() if role in ROLES else [role])]
        return list(dict.fromkeys(filter(None, map(self.find, aliases))))

    def for_role(self, role: str) -> str | None:
        """Returns the field of that name, or else the one that goes by another name for the same thing."""
        return next(iter(self.all_for(role)), None)


@functools.lru_cache(limits.FIELDS)
def _words(name: str) -> str:
    return plain(re.sub("(?<=[a-z])(?=[A-Z])", "_", name))


def why_no_measurement(name: str, *, in_log: bool) -> str | None:
    """Returns what the name says that the field is, if that is no measurement."""
    reasons = _WHY_NOT | _IN_LOGS if in_log else _WHY_NOT
    return next((why for why, pattern in reasons.items() if re.search(pattern, _words(name))), None)


def suggests_time(name: str) -> bool:
    """Tells whether the name could be that of a moment."""
    return names_the_time(name) or bool(re.search(_TIMES, _words(name)) and not re.search(_SPENT, _words(name)))


def names_the_time(name: str) -> bool:
    """Tells whether this is one of the usual names of a record's time."""
    return plain(name) in ROLES["time"].split()


def may_name_a_group(name: str) -> bool:
    """Tells whether this is an id that many records may share, as a tenant's, and not that of a process."""
    return bool(re.search(r"[_.]id$", _words(name)) and not re.search("thread|process|proc|worker", _words(name)))


def is_private(name: str) -> bool:
    """Tells whether the field's values must not be shown."""
    return bool(re.search(_WHY_NOT["private"], _words(name)))


def is_amount(name: str) -> bool:
    """Tells whether the name is that of a duration or a size, whatever the values look like."""
    words = r"duration|latency|elapsed|took|taken|bytes|size|length|rows|(^|[_.])(ms|seconds|time|rt)$"
    return bool(re.search(words, _words(name)))
