"""Shares labels and pauses among the workers of one input, by way of its notices."""

from collections.abc import Mapping

from msgspec.structs import replace

from monitor.core import codec
from monitor.core.errors import Failure
from monitor.core.incident import Feedback, Incident
from monitor.sources.source import Peers
from monitor.state.store import FeedbackEntry, feedback


class SharedFeedback:
    """Merges entries by name, where the last writer wins."""

    def __init__(self, peers: Peers) -> None:
        self.peers = peers
        self._given: dict[str, FeedbackEntry] = {}  # and not yet posted
        self._posted: Mapping[str, bytes] | None = None
        self._known: dict[str, FeedbackEntry] = {}

    def give(self, entries: Mapping[str, FeedbackEntry]) -> None:
        """Takes what people have told this worker."""
        self._given |= entries

    def closed(self, incident: Incident) -> None:
        """Notes where an incident ended, since the worker on which it was labelled may not know."""
        if entry := self._known.get(incident.id):
            self._given[incident.id] = replace(entry, incident=incident)

    def exchange(self) -> Feedback | None:
        """Posts our news and takes the others', and returns all that holds if there was any."""
        posted = self.peers.notices
        if posted is None or (posted is self._posted and not self._given):
            return None
        for name, data in posted.items() - (self._posted or {}).items():
            self._learn(name, _decoded(name, data))
        for name, entry in self._given.items():
            # Without its plots, an incident is far smaller than a message may be.
            self._learn(name, replace(entry, incident=entry.incident and replace(entry.incident, traces=[])))
            if (data := codec.dumps(self._known[name], compress=True)) != posted.get(name):
                self.peers.post(name, data)
        self._posted, self._given = posted, {}
        return feedback(self._known.values())

    def _learn(self, name: str, entry: FeedbackEntry) -> None:
        self._known[name] = max(self._known.get(name, entry), entry, key=_newness)


def _decoded(name: str, data: bytes) -> FeedbackEntry:
    try:
        return codec.typed(codec.loads(data), FeedbackEntry)
    except codec.Damaged as error:
        raise Failure(
            f"The notice {name} is damaged ({error}). Delete the topic whose name ends in .notices."
        ) from None


def _newness(entry: FeedbackEntry) -> tuple[float, bool]:
    # A worker lists an incident as "ended" when its partition moves, though it goes on elsewhere.
    return entry.at, bool(entry.incident and entry.incident.outcome not in (None, "ended"))
