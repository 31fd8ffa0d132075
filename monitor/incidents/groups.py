"""Gives incidents that begin together the same group, across the keys and the streams of a daemon."""

from typing import NamedTuple

from monitor.core.incident import Incident

_TOGETHER = (180.0, 600.0)  # seconds: the least and the most that a start may lag, beyond the sample that dates it
_REMEMBERED = 2_000  # groups; one stream of a replay can be days ahead of another


class _Group(NamedTuple):
    id: str
    start: float
    step: float


def together(start: float, step: float, first: float, first_step: float) -> bool:
    """Returns whether an incident began with an earlier one. Each start is that of a sample which covers a step."""
    least, most = _TOGETHER
    lag = min(max(2 * max(step, first_step), least), most)
    return first - step - lag <= start <= first + first_step + lag


class Groups:
    """A group is dated by its first incident alone, so one that begins while another is merely open does not join."""

    def __init__(self) -> None:
        self._groups: dict[str, _Group] = {}

    def join(self, id: str, start: float | None, step: float) -> str:
        """Returns the group of an incident that opens, which is a new one with its own id if none began then."""
        if start is None:
            return id
        near = [group for group in self._groups.values() if together(start, step, group.start, group.step)]
        if near:
            return min(near, key=lambda group: abs(group.start - start)).id
        self._groups[id] = _Group(id, start, step)
        if len(self._groups) > _REMEMBERED:
            del self._groups[next(iter(self._groups))]
        return id

    def recall(self, incident: Incident) -> None:
        """Takes note of an incident that was open before a restart."""
        if incident.start is not None and incident.group:
            self._groups.setdefault(incident.group, _Group(incident.group, incident.start, incident.step))
