"""The daemon's pages, each as one method that gathers what its template shows, and the forms that they post."""

import itertools
import logging
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from operator import attrgetter
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from monitor.core.errors import Failure, Misuse
from monitor.core.time import DAY, HOUR, WEEK
from monitor.state.incidents import Label, Listed, Query, Spell
from monitor.web import plots, status, telling
from monitor.web.access import Reply, Request, form_refusal, plain
from monitor.web.explanation import WITHIN, Explanation, explain
from monitor.web.pages import link, render
from monitor.web.status import Daemon, StreamStatus
from monitor.web.times import moment, parse_duration, parse_time

log = logging.getLogger(__name__)

LISTED = 50  # incidents on one page of the list, or of one event
LANES = 50  # of the week's chart
SERIES = 20  # on a stream's page
PLOTTED = 4  # of those
_LATEST = 8
_MARKS = 1_000  # with more incidents than this in the week, the chart joins those of the same half day
_SPANS = {"1h": HOUR, "6h": 6 * HOUR, "1d": DAY, "4d": 4 * DAY}
_LABELS: dict[str, Label | None] = {"normal": "normal", "anomaly": "anomaly", "none": None}
_Page = tuple[str, dict[str, Any]]  # a template, and its values


class Lane(NamedTuple):
    """One stream and key in the week's chart."""

    stream: str
    key: str | None
    shared: bool
    marks: list[tuple[float, float, Spell]]  # each with its place and width


class _NotFound(Exception):
    """There is no such page."""


class Site:
    """Answers the requests for pages. Links are relative, so that a proxy may serve them under a path."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._store = daemon, daemon.store
        self._token = secrets.token_urlsafe()

    def answer(self, request: Request) -> Reply:
        """Returns a page, or does what a form asks and sends the browser back to the page that it came from."""
        now, config, code = time.time(), self._daemon.config(), HTTPStatus.OK
        try:
            if request.method == "POST":
                if reason := form_refusal(request, config, self._token):
                    return plain(HTTPStatus.FORBIDDEN, reason)
                self._act(request, now)
                here = link(f"./{quote(request.path.rpartition('/')[2])}", **request.query)
                return Reply(HTTPStatus.SEE_OTHER, headers=(("Location", here),))
            template, values = self._page(request, now)
        except (_NotFound, Failure) as error:
            codes = {_NotFound: HTTPStatus.NOT_FOUND, Misuse: HTTPStatus.BAD_REQUEST}
            code = codes.get(type(error), HTTPStatus.SERVICE_UNAVAILABLE)
            template, values = "error.html", {"title": code.phrase, "message": str(error)}
        page = render(
            template,
            now=now,
            root="../" * (request.path.count("/") - 1) or "./",
            asked=request.query,
            token=self._token if config.page_actions else None,
            command=partial(telling.command, config.state_dir) if config.state_dir else None,
            **values,
        )
        return Reply(code, page.encode(errors="replace"), "text/html; charset=utf-8")

    def _page(self, request: Request, now: float) -> _Page:
        match request.path.split("/")[1:]:
            case [""]:
                return self._first_screen(now)
            case ["incidents"]:
                return self._incidents(request.query, now)
            case ["incidents", id]:
                return self._event(id, now)
            case ["stream"]:
                return self._stream(request.query, now)
        raise _NotFound("There is no such page.")

    def _first_screen(self, now: float) -> _Page:
        streams, troubles = self._daemon.streams(now), self._daemon.troubles()
        return "status.html", {
            "summary": status.summary(streams, troubles),
            "troubles": troubles,
            "events": status.events(incident for stream in streams for incident in stream.incidents),
            "streams": streams,
            "last_records": {stream.meter.stream: stream.last_record for stream in streams},
            "latest": self._store.find(Query(open=False), _LATEST),
            "started": self._daemon.started,
        }

    def _event(self, id: str, now: float) -> _Page:
        if not (incident := self._daemon.incident(id)):
            raise _NotFound("There is no such incident, or it is no longer kept.")
        query, labels = Query(group=incident.group), self._store.labels()
        count = self._store.count(query)
        group = {each.incident.id: each.incident for each in self._store.find(query, LISTED, max(count - LISTED, 0))}
        group |= {each.id: each for each in self._daemon.open_incidents().values() if each.group == query.group}
        members = sorted((group | {id: incident}).values(), key=lambda each: (each.start or 0, -each.score, each.id))
        return "incident.html", {
            "incident": incident,
            "label": labels.get(id),
            "members": [Listed(each, labels.get(each.id)) for each in members[:LISTED]],
            "group_size": max(count, len(members)),
            "stream": self._status(incident.stream, now),
        }

    def _incidents(self, asked: Mapping[str, str], now: float) -> _Page:
        if (severity := asked.get("severity")) not in (None, "warning", "critical"):
            raise Misuse(f"The severity is {severity!r}. Give warning or critical.")
        since, before = (parse_time(name, asked[name], now) if name in asked else None for name in ("from", "to"))
        if before is not None and len(asked["to"]) == len("2026-01-02"):  # a date includes its day
            before += DAY * (before % DAY == 0)
        query = Query(
            stream=asked.get("stream"),
            place=asked.get("place"),
            severity=severity,  # type: ignore[arg-type]
            group=asked.get("group"),
            open=True if "open" in asked else None,
            since=since,
            before=before,
        )
        count = self._store.count(query)
        pages = max(-(-count // LISTED), 1)
        page = min(max(int(asked["page"][:9]), 1), pages) if asked.get("page", "").isdecimal() else 1
        return "incidents.html", {
            "listed": self._listed(query, LISTED, (page - 1) * LISTED),
            "count": count,
            "page": page,
            "pages": pages,
            "names": sorted({*self._store.streams(), *(meter.stream for meter in self._daemon.meters())}),
            **self._week(query, now),
        }

    def _week(self, query: Query, now: float) -> dict[str, object]:
        """Lays out the week up to now, or up to the last incident that matches if that is longer ago."""
        end = min(query.before or now, now)
        last = next((each.incident.start for each in self._store.find(query, 1)), None)
        if last is not None and not end - WEEK < last <= end:
            end = last + DAY / 4
        axis = plots.Axis(end - WEEK, end)
        query = replace(query, since=max(query.since or 0, axis.first))
        spells = self._store.spells(query, 600 if self._store.count(query) <= _MARKS else DAY / 2, LANES)
        spells.sort(key=lambda spell: (spell.stream, spell.key or "", spell.shared, spell.critical))
        lanes = [
            Lane(stream, key, shared, [(*axis.span(spell.start, spell.until or end), spell) for spell in its])
            for (stream, key, shared), its in itertools.groupby(spells, key=attrgetter("stream", "key", "shared"))
        ]
        return {"axis": axis, "lanes": lanes, "all_lanes": len(lanes) < LANES}

    def _stream(self, asked: Mapping[str, str], now: float) -> _Page:
        name = asked.get("name", "")
        if not (stream := self._status(name, now)):
            raise _NotFound(f"There is no stream {name}. It may have been renamed or removed.")
        kept = self._daemon.timeline.span(name)
        at = parse_time("The time", asked["at"], now) if "at" in asked else min(kept[1], now) if kept else now
        which = {"key": asked.get("key", ""), "find": asked.get("find", "")}
        found = explain(self._store, self._daemon.timeline, name, at, within=WITHIN, limit=SERIES, **which)
        span = asked["span"] if asked.get("span") in _SPANS else "6h"
        return "stream.html", {
            "stream": stream,
            "at": at,
            "found": found,
            "span": span,
            "spans": _SPANS,
            "plotted": self._plotted(name, found, at, _SPANS[span], kept) if kept else [],
            "scores": _recent_scores(stream),
            "listed": self._listed(Query(stream=name), _LATEST),
            "count": self._store.count(Query(stream=name)),
        }

    def _plotted(
        self, stream: str, found: Explanation, at: float, span: float, kept: tuple[float, float]
    ) -> list[plots.Plot]:
        """Lays out the first few series over `span` seconds around a time, as far as anything is kept."""
        end = min(max(at + span / 4, kept[0] + span), kept[1])
        axis = plots.Axis(max(end - span, kept[0]), end)
        ids = [point.name.id for point in found.moment.points[:PLOTTED]]
        return [
            plots.band(
                axis,
                np.array([rows[part] for part in ("time", "value", "low", "high")], float),
                [("asked", found.moment.start, found.moment.end)],
            )
            for rows in (self._daemon.timeline.rows(stream, ids, axis.first, axis.last + 1) if ids else [])
        ]

    def _listed(self, query: Query, limit: int, offset: int = 0) -> Sequence[Listed]:
        live = self._daemon.open_incidents()
        return [Listed(live.get(each.id, each), label) for each, label in self._store.find(query, limit, offset)]

    def _status(self, name: str, now: float) -> StreamStatus | None:
        return next((stream for stream in self._daemon.streams(now) if stream.meter.stream == name), None)

    def _act(self, request: Request, now: float) -> None:
        form, stream = request.form, request.form.get("stream", "")
        if form.get("label") in _LABELS:
            if not self._store.label(id := form.get("id", ""), _LABELS[form["label"]], now):
                raise Failure("That incident is not stored yet, or no longer. Try again in a few seconds.")
            done = f"labelled incident {id} {form['label']}"
        elif not self._status(stream, now):
            raise Misuse("That form names neither a label nor a stream that is running.")
        elif "for" in form:
            # As a planned pause, it replaces no other, so ending it undoes no more than this.
            self._store.pause(stream, now, until := now + parse_duration("The pause", form["for"]), start=now)
            done = f"paused {stream} until {moment(until)} UTC"
        else:
            for start, _ in self._store.pauses(stream, now):
                if str(start) == form.get("end"):
                    self._store.pause(stream, now, max(start, now), start=start)
            done = f"ended a pause of {stream}"
        log.info("A visitor from %s %s.", request.peer, done)


def _recent_scores(stream: StreamStatus) -> plots.Plot | None:
    if not (recent := stream.meter.recent()):
        return None
    times, scores = np.array(recent).T
    threshold = np.full(len(times), stream.meter.health.score_threshold)
    span = (min(times[0], times[-1] - 300), times[-1])
    return plots.scores(
        plots.Scores(dated=True, span=span, at=times, score=scores, threshold=threshold, flagged=scores > threshold)
    )
