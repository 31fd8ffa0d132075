"""Anomalies in, incidents out: one for each run of them.

The work is done in arrays from one event to the next (an incident opens, settles or closes), so a batch costs little
more when all of it is anomalous.
"""

from collections.abc import Callable

import msgspec
import numpy as np

from monitor.core import codec, limits
from monitor.core.arrays import Flags, Floats, State
from monitor.core.incident import Incident
from monitor.incidents.echo import Echo
from monitor.incidents.episode import Episode, first_report
from monitor.incidents.evidence import Event, Stretch
from monitor.incidents.scored import Scored
from monitor.incidents.traces import Lately, Plot

BEFORE_A_STORM = 3  # so many keys that fail together page one by one, and all the others as one
_GOES_ON = 0.3  # of the distance at ε: the part of a suspect that an incident's features must have
_ANOTHER = 1.4  # and the part that the other features must have, to open a second incident of the key
_PLOTTED = 40  # features, of which the page shows those at fault


class _Memory(msgspec.Struct):
    open: list[Episode] = []
    echoes: list[Echo] = []
    lately: Lately = msgspec.field(default_factory=Lately)


class Incidents:
    def __init__(self, stream: str, adopt_after: float, masked: Callable[[str], str]) -> None:
        self._stream, self._adopt_after, self._masked = stream, adopt_after, masked
        self._memory = _Memory()

    @property
    def open(self) -> list[Episode]:
        return self._memory.open

    def follow(self, batch: Scored, now: float | None) -> tuple[list[Event], Floats]:
        """What opened and closed; and for each sample the age of the incident that it is part of, or NaN."""
        events: list[Event] = []
        ages = np.full(len(batch.clock), np.nan)
        start, stretch = 0, Stretch(batch, 0, self.open, self._adopt_after)
        while start < len(ages) and (self.open or len(batch.suspects)):
            if stretch.is_full:
                events += stretch.finish(start, self._memory.lately)[0]
                stretch = Stretch(batch, start, self.open, self._adopt_after)
            for episode in self._close_quiet(batch, batch.clock[start]):
                stretch.closed(episode, start)
            first = int(np.searchsorted(batch.suspects, start))
            goes_on, fresh, stop = self._sort_out(batch, start, first)
            opened = self._episode(batch, first) if fresh == start else None
            stop = start + 1 if opened else min(stop, fresh)
            within = int(np.searchsorted(batch.suspects, stop)) - first
            for episode, flags in zip(self.open, goes_on, strict=True):
                if len(suspects := first + np.flatnonzero(flags[:within])):
                    if worst := episode.absorb(batch, suspects, now):
                        stretch.worsened(episode, worst)
                    rows = batch.suspects[suspects]
                    ages[rows] = batch.clock[rows] - episode.opened
            if opened and (worst := opened.absorb(batch, np.array([first]), now)):
                self.open.append(opened)
                stretch.opened(opened, start, worst)
                ages[start] = 0
            start = stop
        last, self._memory.lately = stretch.finish(len(ages), self._memory.lately)
        self._memory.echoes = [echo.after(batch) for echo in self._memory.echoes if echo.until > batch.clock[-1]]
        return events + last, ages

    def close_idle(self, now: float, quiet: float) -> list[Incident]:
        """On the wall clock, for samples that come too slowly to close an incident, or no longer come."""
        for episode in self.open:
            episode.heard = now if episode.heard is None else episode.heard
        over = self._take_out(lambda episode: now - (episode.heard or now) > quiet)
        return [episode.closing(self._adopt_after) for episode in over]

    def finish(self) -> list[Incident]:
        return [episode.report("ended") for episode in self._take_out(lambda _: True)]

    def snapshot(self) -> State:
        return {"memory": self._memory}

    def restore(self, state: State) -> None:
        self._memory = codec.typed(state["memory"], _Memory)
        for episode in self.open:
            episode.heard = None  # our own downtime is no quiet spell

    def _sort_out(self, batch: Scored, start: int, first: int) -> tuple[list[Flags], int, int]:
        """Which of the suspects from `first` on each incident goes on with, and the sample that would open another.

        That holds up to the sample that is returned last, where an incident settles or closes.
        """
        rows, blame = batch.suspects[first:], batch.blame[first:]
        clock = batch.clock[rows]
        known, goes_on, until = np.zeros(len(rows), bool), [], np.inf
        unexplained = np.ones((len(rows) if batch.keyed else 1, len(batch.names)))
        for episode in self.open:
            settled = episode.opened + batch.quiet
            settling = batch.clock[start] <= settled
            ours = batch.suspects_of(episode.keys)[first:] | (~known & (episode.storm and settling))
            features = ~batch.among(episode.others) if settling else batch.among(episode.off)
            unexplained[ours if batch.keyed else 0] *= ~features
            known |= ours
            # While it settles, a second incident of a key must not live on the first one's anomalies.
            least = 1 if settling and episode.others else _GOES_ON
            goes_on.append(ours & (np.einsum("ij,j->i", blame, features.astype(float)) >= least))
            times = np.append(episode.last, clock[goes_on[-1]])
            last = times[np.argmax(np.append(times[1:] > times[:-1] + batch.quiet, True))]
            until = min(until, last + batch.quiet, settled if settling else np.inf)
        bar = known * _ANOTHER
        for echo in self._memory.echoes:
            bar = np.maximum(bar, echo.bar(batch)[first:])
        fresh = rows[np.einsum("ij,ij->i", blame, unexplained) >= bar]
        opens = fresh[0] if len(fresh) and len(self.open) < limits.INCIDENT_SERIES else len(batch.clock)
        return goes_on, int(opens), int(np.searchsorted(batch.clock, until, side="right"))

    def _episode(self, batch: Scored, suspect: int) -> Episode:
        sample = int(batch.suspects[suspect])
        key, clock = batch.key(sample), float(batch.clock[sample])
        others = {name for each in self.open if key in each.keys for name in each.off}
        storm = batch.keyed and sum(clock <= each.opened + batch.quiet for each in self.open) >= BEFORE_A_STORM
        blame = np.where(batch.among(others), 0, batch.blame[suspect])
        leading = np.argsort(-blame, kind="stable")[:_PLOTTED]
        plotted = [batch.names[column] for column in leading]
        shown_key = None if storm or key is None else self._masked(key)
        return Episode(
            incident=first_report(self._stream, batch, sample, int(leading[0]), shown_key),
            key=key,
            keys={key},
            storm=storm,
            lead=plotted[0],
            others=set() if storm else others,
            opened=clock,
            last=clock,
            names=batch.names,
            series=batch.series,
            plot=Plot.of(plotted),
        )

    def _close_quiet(self, batch: Scored, clock: float) -> list[Episode]:
        over = self._take_out(lambda episode: clock > episode.last + batch.quiet)
        if batch.series:
            fading = self._memory.echoes + [Echo.of(each.keys, each.last, batch.quiet) for each in over]
            self._memory.echoes = [echo for echo in fading if echo.until > clock]
        return over

    def _take_out(self, is_over: Callable[[Episode], bool]) -> list[Episode]:
        over = [episode for episode in self.open if is_over(episode)]
        self._memory.open = [episode for episode in self.open if not is_over(episode)]
        return over
