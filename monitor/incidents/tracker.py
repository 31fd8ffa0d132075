"""The one state machine that opens and closes incidents.

An incident opens at an anomaly or a silence, takes in the further anomalies of its key, and closes after a quiet spell.
What turns critical, is much worse, or is something else opens another. The tracker deals in numbers alone: it says
which sample each incident is to be told by, and the engine puts that into words before the reports are made.
"""

import hashlib
import math
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.config import Settings, seconds
from monitor.core import limits
from monitor.core.arrays import Floats
from monitor.core.incident import Ending, Feedback, Incident, Place, Reason, Severity
from monitor.core.keys import EXPIRY
from monitor.core.records import LINE, SOURCE, TIME
from monitor.core.scores import Explanation
from monitor.incidents.absence import Silence
from monitor.incidents.batch import Batch, Event, Progress, Update
from monitor.incidents.causes import blame
from monitor.incidents.cooldowns import Cooldowns
from monitor.incidents.feedback import at_the_same_hours, keys_of, paused
from monitor.incidents.groups import Groups, together
from monitor.incidents.state import Member, OpenIncident, TrackerState

SILENCE = "silence"
LONG_PAST = 3600.0  # seconds: a fault that is older when it is read does not page
_BEFORE_SHARING = 3  # so many keys of a group have an incident each, and all the others share one
_AT_FAULT = 0.3  # contribution from which a feature is part of an anomaly
_ANOTHER = 1.4  # and from which a further feature opens a second incident of the key
_MUCH_WORSE = 16.0  # times the contribution: four times as far off
_CLEARER = 2.8  # the contribution that a feature needs to stand out from an incident that is still settling
_LAPSE = 3.5  # steps from one anomaly to the next, after which other features are another fault
_SIGNATURE_ROWS = 32
_LARGEST = 1e300  # JSON has no infinity
_STEADY = 32  # anomalies in a row that change nothing, after which such ones are passed over in bulk


class _Suspect(NamedTuple):
    index: int  # type: ignore[assignment]
    row: int
    key: str | None
    shown: str | None
    clock: float
    at_fault: dict[str, float]  # contributions by the features' names, the strongest first


class Tracker:
    """Follows the incidents of one stream."""

    def __init__(self, stream: str, settings: Settings, groups: Groups, state: TrackerState) -> None:
        self.feedback = Feedback()
        self.key_field = settings.key or "key"
        self.score_threshold = 0.0
        self._stream, self._groups, self._state = stream, groups, state
        self._severity, self._adopt_after = settings.severity, seconds(settings.adopt_after)
        self._cooldowns = Cooldowns(state.cooldowns)
        self._members: dict[str | None, list[OpenIncident]] = {}
        self._events: list[Event] = []
        self._progress: dict[int, Progress] = {}
        for each in state.open:
            each.heard = None  # our own downtime is no quiet spell
            groups.recall(each.incident)
            for member in each.members:
                self._members.setdefault(member.key, []).append(each)

    @property
    def open(self) -> list[OpenIncident]:
        """The incidents that are open, the oldest first."""
        return self._state.open

    def snapshot(self) -> TrackerState:
        """Returns the state as it stands."""
        self._state.cooldowns = self._cooldowns.snapshot()
        return self._state

    def update(self, batch: Batch, now: float | None) -> Update:
        """Follows a batch of samples. `now` is the wall clock in `run`, and None in a replay."""
        count, rows = len(batch.clock), batch.suspects.rows
        self._progress = {id(each): Progress(each, 0) for each in self.open}
        ages, times = np.full(count, np.nan), batch.samples[TIME]
        self._dismiss(0, times[0])
        marks = [(silence.sample, silence, shown) for silence, shown in batch.silences][::-1]
        pauses = self._pause_starts(times)
        index = steady = 0
        while True:
            row = min(int(rows[index]) if index < len(rows) else count, marks[-1][0] if marks else count, *pauses[:1])
            self._close_quiet(batch, min(row, count - 1))
            if row == count:
                break
            if pauses and pauses[0] == row:
                self._dismiss(pauses.pop(0), times[row])
            elif marks and marks[-1][0] == row:
                _, silence, shown = marks.pop()
                self._silence(silence, shown, float(times[row] or 0), float(batch.clock[row]), batch.step, now)
            else:
                steady = steady + 1 if self._follow(batch, self._suspect(batch, index), ages, now) else 0
                index += 1
                if steady >= _STEADY and batch.keys is None and len(self.open) == 1 and not pauses:
                    index = self._pass_over(batch, index, ages)
        self._forget(float(batch.clock[-1]), batch.quiet)
        self._state.time = times[-1]
        self._expire(count)
        return Update(self._taken(), list(self._progress.values()), ages)

    def tick(self, now: float, idle: float | None) -> list[Incident]:
        """Closes what people have dismissed, and any incident that has had no anomaly for `idle` seconds."""
        self._dismiss(0, now)
        if any(member.silent for each in self.open for member in each.members[:1]):
            self._state.time = now if self._members.get(None) else self._state.time
        for each in list(self.open) if idle else ():
            each.heard = now if each.heard is None else each.heard
            if idle and now - each.heard > idle and not each.members[0].silent:
                self._close(each, 0)
        return self._reports()

    def stream_silent(self, since: float, now: float, step: float) -> list[Incident]:
        """Opens an incident for a stream that has said nothing since then."""
        self._state.time = now
        self._silence(Silence(0, None, since), None, now, 0.0, step, now)
        return self._reports()

    def stream_heard(self, time: float) -> list[Incident]:
        """Closes the incident of a stream that was silent until this time."""
        self._silence(Silence(0, None, None), None, time, 0.0, 0.0, None)
        return self._reports()

    def finish(self) -> list[Incident]:
        """Closes all that is open, because the input has ended."""
        for each in list(self.open):
            self._close(each, 0, "ended", self._state.time)
        return self._reports()

    def report(self, each: OpenIncident, causes: list[Place] | None = None, ending: Ending | None = None) -> Incident:
        """Returns an incident as users see it."""
        incident, lead = each.incident, each.members[0]
        reasons = incident.reasons
        if incident.feature == SILENCE and incident.since is not None:
            until = max((each.end if ending else self._state.time) or 0, incident.start or 0)
            reasons = [Reason("seconds of silence", round(until - incident.since, 3), incident.step)]
        return replace(
            incident,
            end=max(each.end, incident.start or each.end) if ending and each.end is not None else None,
            outcome=ending,
            keys=len(each.members),
            reasons=reasons,
            where=[*(self._causes(each) if causes is None else causes), *incident.where],
            signature=replace(
                incident.signature,
                off=dict(each.off),
                keys=[member.shown for member in each.members],
                silent=lead.feature == "lines" and each.value == 0,
            ),
        )

    def event_report(self, event: Event) -> Incident:
        """Returns an incident as it opened or as it closed."""
        if event.opening:
            return self.report(event.opening, event.causes)
        each = event.progress.incident
        # It was adopted if it has lasted, and the value has stayed where the fault put it.
        stayed = each.latest is not None and abs(each.latest - each.value) < each.shift / 2
        adopted = stayed and each.last - each.opened >= 0.7 * self._adopt_after
        return self.report(each, event.causes, event.progress.ending or ("adopted" if adopted else "recovered"))

    def _suspect(self, batch: Batch, index: int) -> _Suspect:
        found, row = batch.suspects, int(batch.suspects.rows[index])
        strengths = found.contribution[index].tolist()
        least = _AT_FAULT * min(strengths[0], 1)
        names = (found.features[feature].name for feature in found.feature[index].tolist())
        at_fault = {name: strength for name, strength in zip(names, strengths, strict=True) if strength >= least > 0}
        key, shown = (
            (None, None) if batch.keys is None or batch.shown is None else (batch.keys[index], batch.shown[index])
        )
        return _Suspect(index, row, key, shown, float(batch.clock[row]), at_fault or {found.features[0].name: 0.0})

    def _follow(self, batch: Batch, suspect: _Suspect, ages: Floats, now: float | None) -> bool:
        """Gives a suspect to the incidents that it goes on with, or to a new one. True if it changed nothing much."""
        ours = [each for each in self._members.get(suspect.key, ()) if not each.members[0].silent]
        turns_critical = batch.critical[suspect.row] and not any(each.critical for each in ours)
        going_on = [each for each in ours if self._goes_on(each, suspect, batch)]
        known = {name for each in ours for name in each.off}
        lead, strength = next(((name, size) for name, size in suspect.at_fault.items() if name not in known), ("", 0))
        opened = None
        if not ours:
            opened = self._open(batch, suspect, set(), None) if self._may_open(batch, suspect) else None
        elif turns_critical:
            opened = self._open(batch, suspect, set(), going_on[-1].incident.group if going_on else None)
        elif strength >= _ANOTHER and not any(self._takes_in(each, suspect, lead, batch) for each in ours):
            opened = self._open(batch, suspect, known, None)
        elif _is_much_worse(ours, suspect, batch):
            opened = self._open(batch, suspect, set(), None)
        for each in going_on:
            self._absorb(each, batch, suspect, now, widens=not opened and lead != "")
        if opened:
            self._absorb(opened, batch, suspect, now, widens=True)
        if going_on or opened:
            ages[suspect.row] = suspect.clock - (opened or going_on[-1]).opened
        return bool(going_on) and not opened and suspect.clock > going_on[0].opened + batch.quiet

    def _goes_on(self, each: OpenIncident, suspect: _Suspect, batch: Batch) -> bool:
        if _settles(each, suspect, batch):
            # While it settles, a second incident of a key must not live on the first one's anomalies.
            return not each.others or any(
                size >= 1 for name, size in suspect.at_fault.items() if name not in each.others
            )
        return not each.off.keys().isdisjoint(suspect.at_fault)

    def _takes_in(self, each: OpenIncident, suspect: _Suspect, lead: str, batch: Batch) -> bool:
        """Whether a further feature belongs to an incident that is still settling, or is something else."""
        if not _settles(each, suspect, batch):
            return False
        strength, resumes = suspect.at_fault[lead], suspect.clock > each.last + 1.5 * batch.step
        if resumes and any(feature.name == lead and feature.kind == "new" for feature in batch.suspects.features):
            return False
        own = max((size for name, size in suspect.at_fault.items() if name in each.off), default=0)
        stands_out = strength >= max(_CLEARER, _MUCH_WORSE * min(own, each.peak))
        return together(suspect.clock, batch.step, each.opened, batch.step) or not stands_out

    def _may_open(self, batch: Batch, suspect: _Suspect) -> bool:
        found = batch.suspects
        feature = found.features[found.feature[suspect.index, 0]]
        falls = feature.kind in ("count", "share") and found.value[suspect.index, 0] < found.expected[suspect.index, 0]
        if batch.windows and suspect.key is not None and falls and found.value[suspect.index, 0] > 0:
            # The last window of a key that is being replaced is thin, so a fall must show twice.
            before, self._state.falls[suspect.key] = self._state.falls.get(suspect.key, -math.inf), suspect.clock
            if suspect.clock - before > 1.5 * batch.step:
                return False
        excess = float(batch.score[suspect.row]) - self.score_threshold
        return self._cooldowns.lets_through(suspect.key, feature, excess, suspect.clock, batch.quiet)

    def _open(self, batch: Batch, suspect: _Suspect, others: set[str], group: str | None) -> OpenIncident:
        source, line, start = (batch.samples[name][suspect.row] for name in (SOURCE, LINE, TIME))
        lead = next(name for name in suspect.at_fault if name not in others)
        label = next(each.label for each in batch.suspects.features if each.name == lead)
        critical = bool(batch.critical[suspect.row])
        incident = Incident(
            id=_identity(self._stream, suspect.key, (line, suspect.clock) if start is None else start, label),
            stream=self._stream,
            key=suspect.shown,
            start=start,
            score=float(batch.score[suspect.row]),
            feature=label,
            reasons=[],
            severity=self._severity_of(critical),
            group=group or "",
            step=batch.step,
            source=source,
            line=line,
            pages=False,
        )
        member = Member(suspect.key, suspect.shown, lead)
        self._cooldowns.end(suspect.key)
        opened = self._enter(incident, member, suspect.clock, suspect.row, suspect.index, sorted(others))
        opened.critical |= critical
        return opened

    def _enter(
        self, incident: Incident, member: Member, clock: float, row: int, suspect: int | None, others: list[str]
    ) -> OpenIncident:
        """Opens an incident, or adds its key to the one that the further keys of its group share."""
        group = incident.group or self._groups.join(incident.id, incident.start, incident.step)
        peers = [each for each in self.open if each.incident.group == group and each.members[0].silent == member.silent]
        if incident.start is None:
            peers = [each for each in self.open if together(clock, 0, each.opened, 0)]
        many = member.key is not None and len(peers) >= _BEFORE_SHARING
        severity = self._severity_of(incident.severity == "critical" or (many and member.silent))
        each = next((each for each in peers if many and each.shared and each.incident.severity == severity), None)
        if member.shown is not None:
            self._state.causes.setdefault(group, {}).setdefault(member.shown, 0.0)
        if each is None:
            incident = replace(incident, group=group, severity=severity, key=None if many else incident.key)
            each = OpenIncident(
                incident=incident, members=[member], shared=many, opened=clock, last=clock, others=others
            )
            self.open.append(each)
            progress = self._progress[id(each)] = Progress(each, row, opened=True)
            self._events.append(Event(progress, replace(each, members=[member]), suspect, self._causes(each)))
        elif any(each is other for other in self._members.get(member.key, ())):
            return each
        else:
            each.members.append(member)
        self._members.setdefault(member.key, []).append(each)
        return each

    def _absorb(self, each: OpenIncident, batch: Batch, suspect: _Suspect, now: float | None, *, widens: bool) -> None:
        found, progress, index = batch.suspects, self._progress[id(each)], suspect.index
        settling, lead = suspect.clock <= each.opened + batch.quiet, each.members[0]
        own = [(at, name, size) for at, (name, size) in enumerate(suspect.at_fault.items()) if name not in each.others]
        # Once a later incident of the key has opened, an older one keeps its own evidence.
        worst = bool(own) and own[0][2] > each.peak and (not each.peak or self._latest(suspect.key) is each)
        # Evidence mounts while a fault lasts, but an incident is told by a sample that was further off than any before.
        furthest = worst and not abs(_off(found, index, own[0][0])) < max(map(abs, each.off.get(own[0][1], [0])))
        for at, name, _ in own if settling or worst else ():
            if name in each.off or (settling and widens):
                off = _off(found, index, at)
                low, high = each.off.get(name, (0.0, 0.0))
                each.off[name] = (low, high) if math.isnan(off) else (min(low, off), max(high, off))
        for at, name, _ in own if suspect.key == lead.key else ():
            if name == lead.feature:
                each.value = float(found.value[index, at])
                each.shift = abs(each.value - float(found.expected[index, at])) if settling else each.shift
        if worst:
            each.peak, progress.worst = own[0][2], index if furthest else progress.worst
        if len(each.incident.signature.rows) + len(progress.first_suspects) < _SIGNATURE_ROWS:
            progress.first_suspects.append(suspect.row)
        each.last, each.end, each.heard = suspect.clock, batch.samples[TIME][suspect.row], now
        score, incident = float(batch.score[suspect.row]), each.incident
        pages = incident.pages or now is None or each.end is None or now - each.end <= max(LONG_PAST, batch.quiet)
        if score > incident.score or pages != incident.pages:
            each.incident = replace(incident, score=max(score, incident.score), pages=pages)
        if self._events and (opening := self._events[-1].opening) and self._events[-1].suspect == index:
            opening.incident, opening.off = replace(opening.incident, pages=pages), dict(each.off)
        if suspect.shown is not None and settling:
            causes = self._state.causes.setdefault(incident.group, {})
            causes[suspect.shown] = max(causes.get(suspect.shown, 0.0), blame(suspect.shown, suspect.at_fault))

    def _latest(self, key: str | None) -> OpenIncident | None:
        return next((each for each in reversed(self._members.get(key, ())) if not each.members[0].silent), None)

    def _pass_over(self, batch: Batch, index: int, ages: Floats) -> int:
        """Skips the suspects that would only keep the one open incident going, but for the last of them."""
        [each], found, some = self.open, batch.suspects, slice(index, index + 8192)
        rows, strengths = found.rows[some], found.contribution[some]
        ours = np.array([feature.name in each.off for feature in found.features])[found.feature[some]]
        clock = batch.clock[rows]
        plain = ours[:, 0] & (strengths[:, 0] <= each.peak) & (ours | (strengths < _ANOTHER)).all(axis=1)
        plain &= (np.diff(clock, prepend=each.last) <= batch.quiet) & (batch.score[rows] <= each.incident.score)
        plain &= ~batch.critical[rows] | each.critical
        if skipped := max(int(np.append(plain, False).argmin()) - 1, 0):
            each.last, ages[rows[:skipped]] = float(clock[skipped - 1]), clock[:skipped] - each.opened
        return index + skipped

    def _silence(
        self, silence: Silence, shown: str | None, time: float, clock: float, step: float, now: float | None
    ) -> None:
        if silence.since is None:
            for each in [each for each in self._members.get(silence.key, ()) if each.incident.feature == SILENCE]:
                self._members[silence.key] = [other for other in self._members[silence.key] if other is not each]
                if not any(each is other for member in each.members for other in self._members.get(member.key, ())):
                    self._close(each, silence.sample, "recovered", time)
            return
        at = np.array([time])
        excused = (each for each in self.feedback.normal if each.feature == SILENCE and shown in keys_of(each))
        if paused(at, self.feedback)[0] or any(at_the_same_hours(at, each)[0] for each in excused):
            return
        incident = Incident(
            id=_identity(self._stream, silence.key, silence.since, SILENCE),
            stream=self._stream,
            key=shown,
            start=time,
            score=self.score_threshold,  # a silence has no p(x) of its own
            feature=SILENCE,
            reasons=[],
            severity=self._severity_of(silence.key is None),
            step=step,
            since=silence.since,
            pages=now is None or now - time <= LONG_PAST,
        )
        self._enter(incident, Member(silence.key, shown, SILENCE, silent=True), clock, silence.sample, None, [])

    def _severity_of(self, critical: bool) -> Severity:
        return self._severity if self._severity != "auto" else "critical" if critical else "warning"

    def _pause_starts(self, times: pl.Series) -> list[int]:
        if not self.feedback.pauses:
            return []
        return list(np.flatnonzero(np.diff(paused(times.to_numpy(), self.feedback), prepend=False))[::2].tolist())

    def _dismiss(self, row: int, time: float | None) -> None:
        ids = {incident.id for incident in self.feedback.normal}
        resting = time is not None and any(start <= time < until for start, until in self.feedback.pauses)
        for each in [each for each in self.open if resting or each.incident.id in ids]:
            self._close(each, row, "dismissed", time)

    def _close_quiet(self, batch: Batch, row: int) -> None:
        clock = batch.clock[row]
        over = [each for each in self.open if clock > each.last + batch.quiet and not each.members[0].silent]
        for each in sorted(over, key=lambda each: each.last):
            self._close(each, int(np.searchsorted(batch.clock, each.last + batch.quiet, "right")))
            for member in each.members if batch.step else ():
                self._cooldowns.begin(member.key, each.last, each.off)

    def _expire(self, row: int) -> None:
        time = self._state.time
        for each in [
            each for each in self.open if time and each.incident.since and time - each.incident.since > EXPIRY
        ]:
            self._close(each, row, "ended", (each.incident.since or 0) + EXPIRY)

    def _close(self, each: OpenIncident, row: int, ending: Ending | None = None, time: float | None = None) -> None:
        progress = self._progress.get(id(each))
        progress = progress if progress and progress.incident is each else Progress(each, 0)
        progress.stop, progress.ending = row, ending
        each.end = time if each.members[0].silent else each.end
        self._events.append(Event(progress, None, None, self._causes(each)))
        self._state.open = [other for other in self.open if other is not each]
        for member in each.members:
            if not (left := [other for other in self._members.pop(member.key, ()) if other is not each]):
                continue
            self._members[member.key] = left
        if not any(other.incident.group == each.incident.group for other in self.open):
            self._state.causes.pop(each.incident.group, None)

    def _causes(self, each: OpenIncident) -> list[Place]:
        """All the keys of the incident's group, with the likeliest cause first."""
        causes = self._state.causes.get(each.incident.group, {})
        ranked = sorted(causes, key=lambda key: -causes[key])[: limits.PLACES]
        return [Place(self.key_field, key[: limits.LABEL_CHARACTERS]) for key in ranked]

    def _forget(self, clock: float, quiet: float) -> None:
        self._cooldowns.forget(clock, quiet)
        self._state.falls = {key: when for key, when in self._state.falls.items() if clock <= when + quiet}

    def _taken(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _reports(self) -> list[Incident]:
        return [self.event_report(event) for event in self._taken()]


def _is_much_worse(ours: list[OpenIncident], suspect: _Suspect, batch: Batch) -> bool:
    """Whether a series that is at fault has leapt far past all that it has done so far, well after it began."""
    (name, strength), latest = next(iter(suspect.at_fault.items())), ours[-1]
    if not batch.step or strength <= latest.peak or together(suspect.clock, batch.step, latest.opened, batch.step):
        return False
    furthest = max(abs(end) for each in ours for end in each.off.get(name, [0]))
    return 0 < math.sqrt(_MUCH_WORSE) * furthest <= abs(_off(batch.suspects, suspect.index, 0))


def _settles(each: OpenIncident, suspect: _Suspect, batch: Batch) -> bool:
    """Whether an incident may still take in other features. It may not once its own have been well for a while."""
    over = batch.step > 0 and suspect.clock > each.last + _LAPSE * batch.step
    return suspect.clock <= each.opened + batch.quiet and not (over and each.off.keys().isdisjoint(suspect.at_fault))


def _off(found: Explanation, suspect: int, rank: int) -> float:
    """Returns how far one of a suspect's features is above what was expected."""
    return min(max(float(found.value[suspect, rank]) - float(found.expected[suspect, rank]), -_LARGEST), _LARGEST)


def _identity(*facts: object) -> str:
    """The same on every replay, and it gives nothing away."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:10]
