"""Answers "Why did it not page?" for a stream and a time, on the stream's page and for `explain`."""

from dataclasses import dataclass

from monitor.outputs.words import duration, number
from monitor.state.incidents import Listed, Query
from monitor.state.store import Store
from monitor.state.timeline import Moment, Point, Timeline
from monitor.web.times import moment

WITHIN = 300.0  # seconds either way, since nobody remembers the exact time


@dataclass(frozen=True, slots=True)
class Explanation:
    """How a stream's series stood around one time, and what came of it."""

    moment: Moment
    incidents: list[Listed]  # that were open then
    verdict: str


def explain(
    store: Store, timeline: Timeline, stream: str, at: float, *, within: float, limit: int, key: str, find: str
) -> Explanation:
    """Finds the series that came nearest to paging around a time, and says why they did or did not page."""
    found = timeline.moment(stream, at, within, limit, key=key, find=find)
    incidents = store.find(Query(stream=stream, since=found.start, before=found.end), limit=5)
    paused = any(start < found.end for start, _ in store.pauses(stream, found.start))
    strength = found.points[0].strength if found.points else None
    if not found.points:
        verdict = _why_nothing(timeline.span(stream), at, asked=bool(key or find))
    elif paused:
        verdict = "The stream was paused then, and nothing pages during a pause."
    elif strength is None:
        verdict = "Too little had been learnt of these series to judge them."
    elif abs(strength) < 1:
        verdict = f"No series went far enough to page by itself. The nearest came {nearness(strength)} of the way."
    elif any(each.incident.pages for each in incidents):
        verdict = "A series went far enough to page."
    elif incidents:
        verdict = "It did not page, since it was long past when it was read."
    else:
        verdict = (
            "A series went far enough, but no incident is kept from then. "
            "It was too brief, came too soon after another, or was like one that was dismissed."
        )
    if incidents:
        verdict = f"{'An incident was' if len(incidents) == 1 else 'Incidents were'} open then. {verdict}"
    return Explanation(found, incidents, verdict)


def nearness(strength: float | None) -> str:
    """Tells how near a series came to paging, which happens at 100%."""
    if strength is None:
        return "–"
    size = abs(strength)
    return f"{int(100 * size + 1e-6)}%" if size < 2 else f"{size:.0f}×" if size < 1000 else ">999×"


def expected_range(point: Point) -> str:
    """Tells a point's band, which may have only one edge."""
    low, high = (None if edge is None else number(edge) for edge in (point.low, point.high))
    return f"{low} to {high}" if low and high else f"over {low}" if low else f"up to {high}" if high else "–"


def _why_nothing(span: tuple[float, float] | None, at: float, *, asked: bool) -> str:
    if span is None:
        return (
            "No series is kept of this stream. It has had no records, is still warming up, "
            "or it judges whole rows, which `score --all` shows one by one."
        )
    first, last = span
    if first <= at <= last or (asked and abs(at - last) <= WITHIN):
        return "No series that matches had a value then." if asked else "The stream had no samples then."
    return (
        f"Nothing is kept of that time, only the {duration(last - first)} from {moment(first)} to {moment(last)} UTC."
    )
