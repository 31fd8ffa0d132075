"""Follows a server for the daemon: first its past, and then each step as it becomes due.

All requests are made on a thread, which hands batches over through a short queue. The daemon is told that nothing is
unread only while the server has answered for every step that is due, so an outage is never taken for silence.
"""

import contextlib
import logging
import math
import queue
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from monitor.config import Settings
from monitor.core.errors import Failure
from monitor.core.records import TIME, Records
from monitor.sources.prometheus.client import Stopped
from monitor.sources.prometheus.server import Server
from monitor.sources.source import Assigned, Context, Data, Demand, Event, Idle, Reached, Shard, Source, Status
from monitor.sources.state import PrometheusPosition, SourcePosition

log = logging.getLogger(__name__)

DISCOVERY_SECONDS = 600.0  # between looks for new metrics
RETRY_SECONDS = (5.0, 60.0)  # the wait after a failure doubles from the first to the second
RECOVERY_STEPS = 5  # a server that was down scraped nothing, so its first empty steps prove no silence
_REST = 1.0


@dataclass(frozen=True, slots=True)
class _Batch:
    """Some records on their way from the thread to the daemon, with the position after them."""

    records: Records
    position: PrometheusPosition
    ends_past: bool


class PrometheusSource(Source):
    """One stream's live input from a Prometheus server."""

    def __init__(self, settings: Settings, context: Context) -> None:
        self._settings, self._context = settings, context
        self._server = Server(settings.input[0], settings)
        self._batches: queue.Queue[_Batch] = queue.Queue(1)
        self._thread: threading.Thread | None = None
        self._assigned = False
        self._position: PrometheusPosition | None = None  # after the last batch that was handed out
        self._past_read = False  # its last batch has been handed out, and the daemon has yet to go live
        # The thread writes the rest.
        self._next: int | None = None  # the step to read
        self._past_ends: int | None = None
        self._discovered_at: int | None = None
        self._doubted_from = 0  # the step at which the server came back, until it has samples again
        self._caught_up = False
        self._problem: str | None = None
        self._gaps = 0

    @property
    def status(self) -> Status:
        """How it stands now."""
        waiting, problem = self._thread is not None and self._batches.empty() and not self._past_read, self._problem
        return Status(rest=_REST if waiting else 0.0, problems=(problem,) if problem else (), gaps=self._gaps)

    def poll(self, now: float, demands: Mapping[Shard, Demand]) -> list[Event]:
        """Returns the next batch if there is one, or else Idle if the server is known to have no more."""
        if not self._assigned:
            self._assigned = True
            return [Assigned()]
        if None not in demands:
            return []
        self._begin(with_past=False)
        self._past_read = False
        caught_up = self._caught_up  # read first, so that no batch can come between the look and the claim
        if batch := self._take():
            return [Data(batch.records)] if len(batch.records.frame) else []
        return [Idle()] if caught_up else []

    def start(self, shard: Shard, position: SourcePosition) -> None:
        """Goes on after the stored position, if there is one."""
        self._position = position.prometheus
        if self._position:
            self._next = math.floor(self._position.time / self._server.step + 1e-6) + 1
            self._server.lines = self._position.lines

    def past(self, reached: Reached) -> Iterator[Records]:
        """Yields the server's history, with empty batches while it is on its way."""
        self._begin(with_past=True)
        while not self._past_read:
            batch = self._take()
            self._past_read = bool(batch and batch.ends_past)
            yield batch.records if batch else self._server.nothing()

    def position(self, shard: Shard) -> SourcePosition:
        """Returns the last step that was handed out."""
        return SourcePosition(prometheus=self._position)

    def reconfigure(self, settings: Settings) -> bool:
        """Goes on unless the new settings change what is read."""
        read_by = ("input", "prometheus", "key", "ignore")
        return all(getattr(settings, name) == getattr(self._settings, name) for name in read_by)

    def close(self) -> None:
        """Tells the thread to end. It is not waited for, since a request may take minutes."""
        self._server.client.close()
        with contextlib.suppress(queue.Empty):
            self._batches.get_nowait()

    def _take(self) -> _Batch | None:
        if self._batches.empty():
            return None
        batch = self._batches.get()
        self._position = batch.position
        return batch

    def _begin(self, with_past: bool) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, args=(with_past,), name="prometheus", daemon=True)
            self._thread.start()

    def _work(self, with_past: bool) -> None:
        shortest, longest = RETRY_SECONDS
        retry = shortest
        self._doubt()
        with contextlib.suppress(Stopped):
            while True:
                try:
                    wait, retry = self._catch_up(with_past), shortest
                except Stopped:
                    raise
                except Exception as error:
                    self._fail(error)
                    wait, retry = retry, min(2 * retry, longest)
                self._server.client.wait(wait)

    def _catch_up(self, with_past: bool) -> float:
        """Reads all the steps that are due, and returns the seconds until the next is."""
        server, name = self._server, self._context.name
        self._caught_up = False
        self._discover()
        last = server.latest()
        oldest = last - server.history_steps + 1
        if self._next is None:
            self._next, self._past_ends = oldest if with_past else last, last
        elif self._next < oldest and (self._past_ends is None or self._next > self._past_ends):
            log.warning("%s: it is further behind than prometheus.history, so it skips what is older.", name)
            self._next, self._gaps = oldest, self._gaps + 1
        if self._past_ends is not None and self._next <= self._past_ends:
            last = self._past_ends
        for step, records in server.read(self._next, last):
            if self._problem:
                log.info("%s: %s can be read again.", name, server.client.url)
                self._problem = None
                self._doubt()
            position = PrometheusPosition(time=step * server.step, lines=server.lines)
            self._batches.put(_Batch(records, position, step == self._past_ends))
            self._context.wake()
            self._next = step + 1
            if len(records.frame) and records.frame[-1, TIME] >= self._doubted_from * server.step:
                self._doubted_from = 0
            server.client.wait(0)
        wait = server.seconds_until(self._next)
        self._caught_up = wait > 0 and self._next > self._doubted_from + RECOVERY_STEPS and not self._problem
        return min(wait, server.step)

    def _doubt(self) -> None:
        """Notes that the server may just have started, so that its next few empty steps are no silence."""
        self._doubted_from = math.floor(self._server.client.now() / self._server.step)

    def _discover(self) -> None:
        server = self._server
        latest, since = server.latest(), self._discovered_at
        # Until there has been a record it looks at every step, since a new server gains its targets one by one.
        if since is None or not server.lines or (latest - since) * server.step >= DISCOVERY_SECONDS:
            server.discover(server.history_steps if since is None else latest - since + 1)
            self._discovered_at = latest
            if since is None and (server.catalogue.unmatched or not server.catalogue.sizes):
                missing = " or ".join(server.catalogue.unmatched) or "its targets"
                log.warning(
                    "%s: %s has no series of %s yet, so we keep looking.",
                    self._context.name,
                    server.client.url,
                    missing,
                )

    def _fail(self, error: Exception) -> None:
        expected = isinstance(error, Failure)
        problem = str(error) if expected else f"{self._server.client.url} cannot be read: {type(error).__name__}."
        if problem != self._problem:
            log.warning("%s: %s", self._context.name, problem, exc_info=not expected)
        self._problem = problem
        self._context.wake()
