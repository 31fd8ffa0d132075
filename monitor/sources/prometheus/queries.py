"""Chooses the PromQL that turns a server's metrics into series worth watching.

Each metric gets queries of its own, because PromQL's functions drop the name and two metrics would collide. A gauge is
averaged over each step, a counter becomes a rate, a histogram three quantiles, and errors a share of their requests.
Every query has a value only for the steps in which the target was scraped, so a target that stops is seen at once.
The series are named as recording rules are: `http_requests_total:rate`.
"""

import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

QUANTILES = (0.5, 0.9, 0.99)
STATUS_LABELS = ("code", "status", "status_code")
ONE_BUCKET = 'le=~"|[+]Inf"'  # matches one series of each histogram, and every series of any other metric
SLOWEST_SCRAPE = 330  # seconds; Prometheus itself takes a series for gone after five minutes

_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`"""
_MATCHER = rf"\s*+(\w+|{_STRING})\s*(=~|!~|!=|=)\s*({_STRING})\s*+"
_SELECTOR = re.compile(rf"\s*([a-zA-Z_:][\w:]*)?\s*(?:\{{((?:{_MATCHER}(?:,\s*+|(?=\}})))*)\}})?\s*")
_NOISE = {
    "our own": r"anomaly_monitor_.*",
    "the monitoring's own bookkeeping": (
        r"up|ALERTS(_FOR_STATE)?|(.*_)?scrape(s|_.*)?|(prometheus|promhttp|promscrape|net_conntrack|vmagent)_.*"
    ),
    "the runtime's bookkeeping": r"(go|python|process)_.*",
    "a description, not a measurement": r".*_(info|version)",
    "a clock": r"node_timex?_.*|.*(timestamp|uptime|unixtime|epoch|(boot|start)_?time|last_seen).*|.*_created",
}
# These show a service's leaks. For the monitoring's own programs they would mostly show our queries.
_PROCESS = ("process_cpu_seconds_total", "process_resident_memory_bytes", "process_open_fds")
_MONITORING = '{__name__=~"(prometheus|anomaly_monitor|.*_exporter)_build_info|vm_app_version"}'
_ERRORS = re.compile(r"(.+?)_(?:errors?|errs|failures?|failed|fails)((?:_.+)?_(?:total|count))")


@dataclass(frozen=True)
class Selector:
    """An entry of `prometheus.query` that only picks series, which are then treated by their type."""

    text: str
    name: str | None  # the one metric that it names
    matchers: tuple[str, ...]  # on all labels but the name

    @staticmethod
    def parse(text: str) -> "Selector | None":
        """Returns the selector that this PromQL is, or None if it is any other expression."""
        if not (found := _SELECTOR.fullmatch(text)):
            return None
        name, matchers = found[1], []
        for label, operator, value in re.findall(_MATCHER, found[2] or ""):
            if label != "__name__":
                matchers.append(label + operator + value)
            elif operator == "=":
                name = value[1:-1]
        return Selector(text.strip(), name, tuple(matchers))

    def narrowed(self, matcher: str) -> str:
        """Returns the selector with one more matcher."""
        head, brace, rest = self.text.partition("{")
        return f"{head}{{{matcher},{rest}" if brace else f"{head}{{{matcher}}}"

    def of(self, metric: str, *more: str) -> str:
        """Returns a selector for its series of one metric."""
        return "{" + ",".join([f"__name__={json.dumps(metric)}", *self.matchers, *more]) + "}"


EVERYTHING = Selector('{__name__=~".+"}', None, ())


@dataclass(frozen=True)
class Query:
    """One range query, and what its series are called."""

    name: str
    promql: str
    metric: str | None = None  # the one that it is made from, or None for a user's own expression
    labels: tuple[tuple[str, str], ...] = ()  # added to each of its series


@dataclass
class Metrics:
    """What a server has said of the metrics that one selector matches."""

    names: set[str] = field(default_factory=set)
    status_labels: dict[str, str] = field(default_factory=dict)  # of the metrics that count by HTTP status


class Planner:
    """Makes the queries for one selector. `labels_of` asks the server which labels a selector's series have."""

    def __init__(
        self,
        selector: Selector,
        metrics: Metrics,
        types: Mapping[str, str],
        step: float,
        labels_of: Callable[[str], set[str]],
    ) -> None:
        self._selector, self._metrics, self._types = selector, metrics, types
        self._step, self._labels_of = step, labels_of

    def why_left_out(self, name: str) -> str | None:
        """Returns why a metric is not watched, or None if it is. One that is asked for by name always is."""
        if name == self._selector.name or name in _PROCESS:
            return None
        if why := next((why for why, pattern in _NOISE.items() if re.fullmatch(pattern, name)), None):
            return why
        if re.fullmatch("vm_.*|flag", name) and "vm_app_version" in self._metrics.names:  # and so no virtual machine's
            return "VictoriaMetrics' own bookkeeping"
        family, _, suffix = name.rpartition("_")
        by_pattern = self._selector is not EVERYTHING and "__name__" in self._selector.text
        if ":" in name and not by_pattern and not {name, family} & self._types.keys():
            return "made from other metrics by a recording rule"
        if suffix == "sum" and f"{family}_bucket" in self._metrics.names:
            return "its quantiles are watched"
        return None

    def queries(self, name: str) -> list[Query]:
        """Returns the queries that watch one metric."""
        family, _, suffix = name.rpartition("_")
        declared = self._types.get(name)
        if declared == "histogram":  # a native one, which has no _bucket series
            return self._quantiles(name, name)
        if suffix == "bucket" and declared is None:
            return self._quantiles(name, family)
        if suffix == "sum" and declared is None and f"{family}_count" in self._metrics.names:
            return [Query(f"{family}:mean", f"{self._rate(name)} / {self._rate(f'{family}_count')}", name)]
        if self._is_counter(name):
            return self._rates(name)
        promql = f"avg_over_time({self._selector.of(name)}[{_span(self._step)}])"
        if suffix == "seconds" and name != self._selector.name:
            promql += " < 1e9"  # more than thirty years is a date
        return [Query(name, self._without_monitoring(name, promql), name)]

    def _is_counter(self, name: str) -> bool:
        family, _, suffix = name.rpartition("_")
        if name in self._types:
            return self._types[name] == "counter"
        # Many gauges are called _count, so that suffix counts only beside the rest of its family.
        has_family = bool({f"{family}_sum", f"{family}_bucket"} & self._metrics.names) or family in self._types
        return suffix == "total" or (suffix in ("count", "sum") and has_family)

    def _rates(self, name: str) -> list[Query]:
        rate = self._rate(name)
        if requests := self._requests_of(name):
            shared = self._labels_of(self._selector.of(name)) & self._labels_of(self._selector.of(requests))
            labels = ",".join(sorted(map(_label, shared - {"__name__", *STATUS_LABELS})))
            return [
                Query(f"{name}:share", _share(f"by ({labels})", rate, self._rate(requests)), name),
                Query(f"{name}:rate", f"{rate} unless on ({labels}) {self._scraped(requests)}", name),
            ]
        queries = [Query(f"{name}:rate", self._without_monitoring(name, rate), name)]
        label = self._metrics.status_labels.get(name)
        if label and not any(re.match(rf"{label}\b", matcher) for matcher in self._selector.matchers):
            share = _share(f"without ({label})", self._rate(name, f'{label}=~"5.."'), rate)
            queries.append(Query(f"{name}:share", share, name, ((label, "5xx"),)))
        return queries

    def _requests_of(self, errors: str) -> str | None:
        """Returns the counter of which this one counts the failures, if the names show it."""
        if not (found := _ERRORS.fullmatch(errors)):
            return None
        likely = (f"{found[1]}{middle}{found[2]}" for middle in ("_requests", "", "s", "_packets"))
        return next((name for name in likely if name in self._metrics.names and self._is_counter(name)), None)

    def _rate(self, name: str, *more: str) -> str:
        """Averages the rate between scrapes over each step.

        rate() would need to know the scrape interval, and it falls by half when a target stops or comes back.
        """
        between = f"irate({self._selector.of(name, *more)}[{_span(self._step + SLOWEST_SCRAPE)}])"
        mean = f"avg_over_time({between}[{_span(self._step)}:{_span(self._step / 4)}])"
        return f"({mean} and {self._scraped(name, *more)})"

    def _scraped(self, name: str, *more: str) -> str:
        return f"count_over_time({self._selector.of(name, *more)}[{_span(self._step)}])"

    def _quantiles(self, name: str, family: str) -> list[Query]:
        buckets = f"rate({self._selector.of(name)}[{_span(4 * self._step)}])"
        scraped = self._scraped(name, ONE_BUCKET)
        return [
            Query(f"{family}:p{100 * q:g}", f"histogram_quantile({q}, {buckets}) and ignoring (le) {scraped}", name)
            for q in QUANTILES
        ]

    def _without_monitoring(self, name: str, promql: str) -> str:
        is_implied = name in _PROCESS and name != self._selector.name
        # Over the whole step, or a program that stops in the middle of one would turn up as a new target.
        monitoring = f"last_over_time({_MONITORING}[{_span(self._step)}])"
        return f"{promql} unless on (job, instance) {monitoring}" if is_implied else promql


def expression_queries(expressions: Sequence[str]) -> list[Query]:
    """Returns a query for each of a user's expressions, named after its metrics and then its functions."""
    names = {text: _name_of(text) for text in expressions}
    uses = Counter(names.values())
    return [
        Query(name if uses[name] == 1 else f"{name}_{zlib.crc32(text.encode()):08x}", text)
        for text, name in names.items()
    ]


def _name_of(expression: str) -> str:
    bare = re.sub(rf"{_STRING}|#.*", "", expression)
    bare = re.sub(r"\{.*?\}|\[.*?\]|\b(by|without|on|ignoring|group_left|group_right)\s*\(.*?\)", "", bare, flags=re.S)
    bare = re.sub(r"\b(and|or|unless|bool|group_left|group_right|offset\s+\S+)\b", "+", bare)
    bare = re.sub(r"quantile\s*\(\s*0?\.(\d+)", lambda found: f"quantile_{found[1]:0<2}(", bare)
    words = re.findall(r"\b([a-zA-Z_][\w:]*)\s*(\(?)", bare)
    metrics = "_".join(dict.fromkeys(word for word, call in words if not call)) or "query"
    functions = "_".join(dict.fromkeys(word for word, call in words if call))
    return f"{metrics}:{functions or 'value'}"


def _share(grouping: str, failed: str, total: str) -> str:
    """Returns the PromQL for the share of requests that failed.

    A series of failures often begins only with the fault, whereas this share has a history of zeros.
    """
    failed, total = f"sum {grouping} {failed}", f"sum {grouping} {total}"
    return f"({failed} or 0 * {total}) / {total}"


def _label(name: str) -> str:
    return name if re.fullmatch(r"\w+", name, re.ASCII) else json.dumps(name)


def _span(seconds: float) -> str:
    milliseconds = round(1000 * seconds)
    return f"{milliseconds}ms" if milliseconds % 1000 else f"{milliseconds // 1000}s"
