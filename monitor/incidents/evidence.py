"""Gives incidents their reasons, lines and plots. Asking the model costs much the same for one sample as for
thousands, so that is put off, and done for all the incidents of a stretch of samples at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from monitor.core.incident import Incident
from monitor.incidents.episode import Episode, Worst
from monitor.incidents.scored import Scored
from monitor.incidents.traces import Lately, Points, lead_in, tail

_MOST_OPENED = 8  # in a stretch: their points take memory


class Event(NamedTuple):
    sample: int
    incident: Incident


@dataclass(slots=True)
class _Part:
    """What became of an episode in the stretch."""

    episode: Episode
    start: int
    closed: int | None = None
    worst: Worst | None = None
    opening: tuple[Episode, Worst] | None = None  # as it stood after its first sample


class Stretch:
    def __init__(self, batch: Scored, start: int, ongoing: list[Episode], adopt_after: float) -> None:
        self._batch, self._adopt_after = batch, adopt_after
        self._parts = {id(episode): _Part(episode, start) for episode in ongoing}
        self._opened = 0

    @property
    def is_full(self) -> bool:
        return self._opened >= _MOST_OPENED

    def opened(self, episode: Episode, sample: int, worst: Worst) -> None:
        self._parts[id(episode)] = _Part(episode, sample, worst=worst, opening=(episode.copy(), worst))
        self._opened += 1

    def worsened(self, episode: Episode, worst: Worst) -> None:
        self._parts[id(episode)].worst = worst

    def closed(self, episode: Episode, sample: int) -> None:
        self._parts[id(episode)].closed = sample

    def finish(self, stop: int, lately: Lately) -> tuple[list[Event], Lately]:
        """What opened and closed before `stop`. At the end of the batch, `lately` moves on to it."""
        batch, parts = self._batch, list(self._parts.values())
        rows = [
            batch.rows_of(part.episode.key, part.start, stop if part.closed is None else part.closed) for part in parts
        ]
        plotted = [part.episode.plot.thinned(batch, own) for part, own in zip(parts, rows, strict=True)]
        before = [lead_in(batch, part.episode.key, part.start) for part in parts if part.opening]
        at_end = stop == len(batch.clock)
        points = Points(batch, [*plotted, *before, *[tail(batch)] * at_end])
        self._describe(
            [part.opening for part in parts if part.opening] + [(p.episode, p.worst) for p in parts if p.worst]
        )

        openings, closings = [], []
        for part, own, some in zip(parts, rows, plotted, strict=True):
            episode = part.episode
            if part.opening:
                episode.plot.begin(batch, lately.lead_in(batch, episode.key, part.start, points))
                first = replace(part.opening[0], plot=replace(episode.plot))
                first.plot.extend(batch, points[own[:1]])
                openings.append(Event(part.start, first.report()))
            episode.plot.extend(batch, points[some])
            episode.watch(batch, own)
            if part.closed is not None:
                closings.append(Event(part.closed, episode.closing(self._adopt_after)))
        events = sorted(closings + openings, key=lambda event: event.sample)
        return events, lately.after(batch, points) if at_end else lately

    def _describe(self, wanted: list[tuple[Episode, Worst]]) -> None:
        if not wanted:
            return
        batch = self._batch
        suspects, blame = (np.array(each) for each in zip(*(worst for _, worst in wanted), strict=True))
        described = batch.describe(batch.suspects[suspects], batch.expected[suspects], blame)
        for (episode, worst), (reasons, examples) in zip(wanted, described, strict=True):
            episode.incident = replace(episode.incident, reasons=reasons, examples=examples)
            episode.leading = [batch.names[at] for at in np.argsort(-worst.blame, kind="stable")[: len(reasons)]]
