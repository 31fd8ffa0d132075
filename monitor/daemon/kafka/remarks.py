"""Labels and pauses for a whole group. Each worker posts those that it is given, and heeds those of all."""

from collections.abc import Mapping

from msgspec.structs import replace

from monitor.core import codec
from monitor.core.errors import Failure
from monitor.core.incident import Feedback, Incident
from monitor.daemon.feedback import feedback
from monitor.sources.kafka.notices import Notices
from monitor.sources.kafka.writer import Writer
from monitor.state.store import FeedbackEntry


class Remarks:
    def __init__(self, notices: Notices, writer: Writer) -> None:
        self.feedback = Feedback()
        self._notices, self._writer = notices, writer
        self._given: dict[str, FeedbackEntry] = {}  # and not yet posted
        self._posted: Mapping[str, bytes] | None = None
        self._known: dict[str, FeedbackEntry] = {}

    def give(self, remarks: Mapping[str, FeedbackEntry]) -> None:
        self._given |= remarks

    def closed(self, incident: Incident) -> None:
        """Its label may have been given on another worker, which cannot know where it ended."""
        if remark := self._known.get(incident.id):
            self._given[incident.id] = replace(remark, incident=incident)

    def exchange(self) -> bool:
        """Whether `feedback` has changed."""
        posted = self._notices.posted
        if posted is None or (posted is self._posted and not self._given):
            return False
        for name, data in posted.items() - (self._posted or {}).items():
            self._learn(name, self._decoded(name, data))
        for name, remark in self._given.items():
            # Without its plots, an incident is far smaller than a message may be.
            remark = replace(remark, incident=remark.incident and replace(remark.incident, traces=[]))
            self._learn(name, remark)
            if (data := codec.dumps(self._known[name], compress=True)) != posted.get(name):
                self._notices.post(self._writer, name, data)
        self._posted, self._given = posted, {}
        self.feedback = feedback(self._known.values())
        return True

    def _learn(self, name: str, remark: FeedbackEntry) -> None:
        self._known[name] = max(remark, self._known.get(name, remark), key=_newness)

    def _decoded(self, name: str, data: bytes) -> FeedbackEntry:
        try:
            return codec.typed(codec.loads(data), FeedbackEntry)
        except codec.Damaged as error:
            raise Failure(f"{name} in {self._notices.topic} is damaged ({error}). Delete that topic.") from None


def _newness(remark: FeedbackEntry) -> tuple[float, bool]:
    return remark.at, bool(remark.incident and remark.incident.outcome)
