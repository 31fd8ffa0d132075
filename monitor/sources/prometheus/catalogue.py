"""Finds out which metrics a server has and how many series they make, before any of their values is asked for."""

from collections.abc import Iterator

import msgspec

from monitor.config import Prometheus, seconds
from monitor.core.errors import Failure, Misuse
from monitor.core.limits import SERIES
from monitor.core.time import HOUR
from monitor.sources.prometheus.client import Client, Rejected, Unavailable
from monitor.sources.prometheus.queries import (
    EVERYTHING,
    ONE_BUCKET,
    STATUS_LABELS,
    Metrics,
    Planner,
    Query,
    Selector,
    expression_queries,
)


class _Count(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Counts(msgspec.Struct):
    result: list[_Count]


class _Metadata(msgspec.Struct):
    type: str = ""


class Catalogue:
    """The queries of one stream. It only grows, so a metric keeps its queries while its targets are away."""

    def __init__(self, client: Client, settings: Prometheus) -> None:
        self._client, self._step = client, seconds(settings.step)
        selectors = {text: Selector.parse(text) for text in settings.query} or {"": EVERYTHING}
        self._metrics = {selector: Metrics() for selector in selectors.values() if selector}
        self._expressions = expression_queries([text for text, selector in selectors.items() if not selector])
        self._types: dict[str, str] = {}
        self._labels: dict[str, set[str]] = {}
        self.sizes: dict[Query, int] = {}  # each query, and how many series it is expected to give
        self.left_out: dict[str, str] = {}  # each other metric, and why
        self.counted_at: float | None = None  # the latest time at which series were found

    @property
    def unmatched(self) -> list[str]:
        """The user's selectors that match no metric."""
        return [each.text for each, metrics in self._metrics.items() if not metrics.names and each is not EVERYTHING]

    def update(self, start: float, end: float) -> None:
        """Adds the metrics that the server has between two times. It raises Misuse if they make too many series."""
        span = {"start": f"{start:.3f}", "end": f"{end:.3f}"}

        def names(selector: str) -> list[str]:
            return self._client.ask("label/__name__/values", span | {"match[]": selector}, list[str])

        def labels_of(selector: str) -> set[str]:
            known = self._labels.setdefault(selector, set())
            known.update(self._client.ask("labels", span | {"match[]": selector}, list[str]))
            return known

        sources: dict[Query, Selector | None] = dict.fromkeys(self._expressions)
        left_out = {}
        if self._metrics:
            self._types |= self._declared_types()
        for selector, metrics in self._metrics.items():
            metrics.names.update(names(selector.text))
            for label in STATUS_LABELS:
                metrics.status_labels |= dict.fromkeys(names(selector.narrowed(f'{label}=~"[1-5][0-9x][0-9x]"')), label)
            planner = Planner(selector, metrics, self._types, self._step, labels_of)
            for name in sorted(metrics.names):
                if why := planner.why_left_out(name):
                    left_out[name] = why
                else:
                    sources |= dict.fromkeys(planner.queries(name), selector)
        taken = {query.metric for query in sources}
        self.left_out = {name: why for name, why in left_out.items() if name not in taken}
        self.sizes = self._counted(sources, start, end)

    def check_size(self, series: int) -> None:
        """Raises Misuse if that is more series than one stream reads."""
        if series > SERIES:
            largest = sorted(self.sizes.items(), key=lambda each: -each[1])[:3]
            raise Misuse(
                f"{self._client.url} has about {series:,} series to watch, and a stream takes {SERIES:,}. The most are "
                f"of {', '.join(f'{query.name} ({size:,})' for query, size in largest)}. "
                """Narrow prometheus.query with a selector such as '{job="node"}', or sum with an expression."""
            )

    def _declared_types(self) -> dict[str, str]:
        try:
            families = self._client.ask("metadata", {}, dict[str, list[_Metadata]])
        except Unavailable:
            raise
        except Failure:  # not every server has this, and any other cause shows again at the next request
            return {}
        types = {
            name: {each.type for each in entries} - {"unknown", "untyped", ""} for name, entries in families.items()
        }
        return {name: kinds.pop() for name, kinds in types.items() if len(kinds) == 1}

    def _counted(self, sources: dict[Query, Selector | None], start: float, end: float) -> dict[Query, int]:
        sizes = dict.fromkeys(sources, 0)
        for moment in _going_back(start, end) if sources else ():
            counts = {selector: self._count_by_name(selector, moment) for selector in self._metrics}
            for query, selector in sources.items():
                sizes[query] = counts[selector].get(query.metric, 0) if selector else self._count(query.promql, moment)
            if any(sizes.values()):
                self.counted_at = moment
                break
        self.sizes = sizes
        # A share sums series that are counted under a rate.
        self.check_size(sum(size for query, size in sizes.items() if not query.name.endswith(":share")))
        return sizes

    def _count_by_name(self, selector: Selector, moment: float) -> dict[str | None, int]:
        counts = self._instant(f"count by (__name__) ({selector.narrowed(ONE_BUCKET)})", moment)
        return {each.metric.get("__name__"): int(float(each.value[1])) for each in counts}

    def _count(self, expression: str, moment: float) -> int:
        try:
            return sum(int(float(each.value[1])) for each in self._instant(f"count({expression}\n)", moment))
        except Rejected:  # a scalar, or a fault that the query itself will show in the user's own words
            return 1

    def _instant(self, promql: str, moment: float) -> list[_Count]:
        return self._client.ask("query", {"query": promql, "time": f"{moment:.3f}"}, _Counts).result


def _going_back(start: float, end: float) -> Iterator[float]:
    """Yields ever earlier times, for a server whose data has ended."""
    back = 0.0
    while end - back >= start:
        yield end - back
        back = max(HOUR / 4, 1.5 * back)
