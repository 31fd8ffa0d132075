"""Samples in, verdicts and incidents out, under the model that is in use."""

import copy
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec.structs import replace

from monitor.config import Settings, seconds
from monitor.core.arrays import Flags, Floats, Indices
from monitor.core.frames import filled
from monitor.core.incident import Feedback, Incident
from monitor.core.masking import Redactor
from monitor.core.outcome import Verdicts
from monitor.core.records import INCIDENT, KEY, LINE, SOURCE, TIME, Samples, Schema
from monitor.core.scores import Explanation, Observations, Scores
from monitor.detectors.detector import Detector, DetectorState
from monitor.engine.advice import Advice
from monitor.engine.observing import Observer, verdicts_of
from monitor.features.samples import LINES
from monitor.incidents.absence import AbsenceDetector, Absences
from monitor.incidents.batch import Batch, Update
from monitor.incidents.feedback import paused, undismissed
from monitor.incidents.groups import Groups
from monitor.incidents.severity import critical_samples
from monitor.incidents.state import OpenIncident
from monitor.incidents.traces import Traces, rows_wanted
from monitor.incidents.tracker import Tracker
from monitor.state.schema import Learnt, Model, ScoringState


@dataclass(frozen=True, slots=True)
class Scored:
    """What became of some samples."""

    samples: Samples  # those that have a verdict, marked with INCIDENT where they are not to be learnt
    verdicts: Verdicts
    incidents: list[Incident]  # that opened or closed, in order
    scores: Scores | None = None


@dataclass(frozen=True, slots=True)
class _InUse:
    model: Model
    detector: Detector
    state: DetectorState
    observer: Observer


class Scoring:
    """The detector and the incident tracker of one stream."""

    def __init__(self, stream: str, settings: Settings, groups: Groups, state: ScoringState | None = None) -> None:
        self._settings, self._state = settings, state or ScoringState()
        self._redactor = Redactor(settings.redact)
        self._advice = Advice(stream, settings)
        self._tracker = Tracker(stream, settings, groups, self._state.tracker)
        self._absence = AbsenceDetector(self._state.absence)
        self._traces = Traces()
        self._using: _InUse | None = None

    @property
    def model(self) -> Model | None:
        """The model in use."""
        return self._using.model if self._using else None

    @property
    def learnt(self) -> Learnt | None:
        """What has been learnt while scoring. It goes on changing."""
        using = self._using
        return Learnt(using.state, using.observer.snapshot()) if using else None

    @property
    def state(self) -> DetectorState | None:
        """The detector's part of that."""
        return self._using.state if self._using else None

    @property
    def feedback(self) -> Feedback:
        """The labels and pauses that hold."""
        return self._tracker.feedback

    @feedback.setter
    def feedback(self, feedback: Feedback) -> None:
        self._tracker.feedback = feedback

    @property
    def last_time(self) -> float | None:
        """The time of the last sample that held a record."""
        return self._state.last_time

    @property
    def open_incidents(self) -> tuple[Incident, ...]:
        """The incidents that are open, as they stand now."""
        return tuple(map(self._tracker.report, self._tracker.open))

    def use(self, model: Model, *, rewind: bool = False) -> None:
        """Scores with another model. What was learnt so far carries over, unless we `rewind` to the model's own."""
        learnt, self._state.learnt = self.learnt or self._state.learnt, None
        if learnt is None or (rewind and model.learnt):
            learnt = copy.deepcopy(model.learnt)
        observer = Observer(self._settings, model.columns, learnt.series if learnt else None)
        self._using = _InUse(model, model.detector, model.detector.start(learnt.detector if learnt else None), observer)
        self._tracker.score_threshold = model.detector.score_threshold
        self._advice.on_model(model, given=rewind)

    def learn(self, samples: Samples, schema: Schema, now: float | None) -> Scored:
        """Takes in samples of the warm-up or the history, which get no verdict."""
        resting = self._paused(samples, now)
        if using := self._using:
            observations = using.observer.observe(samples, schema, self._times(samples), resting)
            using.detector.score(using.state, observations, self._settings)
            self._absences(samples, observations.times, schema)  # so that a key is known to be regular from the start
        self._note(samples)
        return Scored(samples.hstack([pl.Series(INCIDENT, resting)]), verdicts_of(samples), [])

    def score(self, samples: Samples, schema: Schema, now: float | None) -> Scored:
        """Scores samples, and follows their incidents. `now` is the wall clock in `run`, and None in a replay."""
        assert self._using
        detector, observer, times = self._using.detector, self._using.observer, self._times(samples)
        news = self._tracker.stream_heard(float(times[0])) if self._absence.hear(times) else []
        absences = self._absences(samples, times, schema)
        if absences.replaced.any():
            stays = ~absences.replaced
            samples, times, absences = (
                samples.filter(stays),
                times[stays],
                absences._replace(waiting=absences.waiting[stays]),
            )
            if samples.is_empty():
                return Scored(samples, verdicts_of(samples), news)
        resting = self._paused(samples, now)

        observations = observer.observe(samples, schema, times, resting | self._confirmed(samples))
        scores = detector.score(self._using.state, observations, self._settings)
        anomalies = _explained(detector, scores, np.flatnonzero(scores.anomaly))
        wording = observer.wording(samples, schema, scores, anomalies) if len(anomalies.rows) else None
        suspects = anomalies.take((scores.suspect & ~resting & ~absences.waiting)[anomalies.rows])
        batch = self._batch(samples, schema, scores, suspects, observations.times, absences)
        update = self._tracker.update(batch, now)
        self._describe(update, batch, schema, scores, observations)
        news += map(self._tracker.event_report, update.events)

        self._advice.on_samples(samples, observations)
        self._note(samples)
        # A detector that is refitted has no level to move, so it adopts a lasting change by learning it.
        marks = pl.Series(INCIDENT, resting | (update.ages < seconds(self._settings.adopt_after)))
        return Scored(samples.hstack([marks]), verdicts_of(samples, scores, wording), news, scores)

    def reasons(self, scored: Scored, schema: Schema, rows: Indices) -> pl.Series:
        """Returns what was furthest off in some of the samples that were scored last, anomalies or not."""
        assert self._using and scored.scores
        found = self._using.detector.explain(scored.scores, rows)
        return self._using.observer.wording(scored.samples, schema, scored.scores, found)[0].alias("reasons")

    def tick(self, now: float, *, windows: bool) -> list[Incident]:
        """Notices silence, dismissals and incidents that have gone quiet, when there is nothing left to read."""
        if self._using is None:
            return []
        detector = self._using.detector
        news = self._tracker.tick(now, None if detector.step else detector.quiet)
        # A log needs no more, for its silence shows as empty windows.
        if detector.step and not windows:
            resting = bool(paused(np.array([now]), self.feedback)[0])
            if (since := self._absence.stopped(now, detector.step, paused=resting)) is not None:
                news += self._tracker.stream_silent(since, now, detector.step)
        return news

    def finish(self) -> list[Incident]:
        """Closes the incidents that are open."""
        return self._tracker.finish()

    def snapshot(self) -> ScoringState:
        """Returns the state as it stands."""
        parts = {"tracker": self._tracker.snapshot(), "absence": self._absence.snapshot()}
        return replace(self._state, learnt=self.learnt, **parts)

    def _keyed(self, schema: Schema) -> str | None:
        return None if self._settings.session else self._settings.key or schema.key

    def _note(self, samples: Samples) -> None:
        times = samples[TIME].filter(samples[LINES] > 0) if LINES in samples else samples[TIME]
        self._state.samples += len(samples)
        self._state.last_time = times[-1] if len(times) else self._state.last_time

    def _times(self, samples: Samples) -> Floats:
        """A sample of a series that has no time takes the last one's. Rows with none count as a second each."""
        times, seen = samples[TIME], self._state.samples
        if not times.has_nulls():
            return times.to_numpy()
        if self._using and self._using.detector.step:
            self._state.last_time = last = self._state.last_time or 0.0
            return times.forward_fill().fill_null(last).to_numpy()
        counted = np.arange(seen, seen + len(times), dtype=float)
        return counted if times.null_count() == len(times) else times.fill_null(pl.Series(counted)).to_numpy()

    def _absences(self, samples: Samples, times: Floats, schema: Schema) -> Absences:
        assert self._using
        step = self._using.detector.step
        keys = samples[KEY] if step and self._keyed(schema) else None
        empty = samples[LINES].to_numpy() == 0 if keys is not None and LINES in samples else None
        return self._absence.call(keys, times, step, empty)

    def _paused(self, samples: Samples, now: float | None) -> Flags:
        if not self.feedback.pauses:
            return np.zeros(len(samples), bool)
        times = samples[TIME]
        return paused((times if now is None else times.fill_null(now)).to_numpy(), self.feedback)

    def _confirmed(self, samples: Samples) -> Flags:
        """Finds the samples of keys whose open incident has been labelled an anomaly."""
        ids = {incident.id for incident in self.feedback.anomalous}
        keys = [member.key for each in self._tracker.open if each.incident.id in ids for member in each.members]
        if not keys or keys == [None] * len(keys):
            return np.full(len(samples), bool(keys))
        return samples[KEY].is_in(keys, nulls_equal=True).to_numpy()

    def _batch(
        self, samples: Samples, schema: Schema, scores: Scores, suspects: Explanation, times: Floats, absences: Absences
    ) -> Batch:
        assert self._using
        detector, field = self._using.detector, self._keyed(schema)

        def shown(rows: Indices) -> pl.Series:
            keys = samples[KEY][rows]
            return self._redactor.column(keys) if field and len(rows) else filled(KEY, None, pl.String, len(rows))

        if self.feedback.normal:
            suspects = undismissed(suspects, shown(suspects.rows), times[suspects.rows], self.feedback.normal)
        self._tracker.key_field = field or "key"
        return Batch(
            samples=samples,
            clock=self._state.clock.advance(times, 2 * detector.quiet),
            score=scores.score,
            critical=critical_samples(scores.series, len(samples)),
            suspects=suspects,
            keys=samples[KEY][suspects.rows].to_list() if field else None,
            shown=shown(suspects.rows).to_list() if field else None,
            silences=[(each, self._redactor.text(each.key or "")) for each in absences.silences],
            quiet=detector.quiet,
            step=detector.step,
            windows=LINES in samples,
        )

    def _describe(self, update: Update, batch: Batch, schema: Schema, scores: Scores, seen: Observations) -> None:
        """Gives the incidents their reasons, lines, places and plots. It asks for those of a whole batch at once."""
        assert self._using
        wanted: list[tuple[OpenIncident, int]] = [
            *((event.opening, event.suspect) for event in update.events if event.opening and event.suspect is not None),
            *((each.incident, each.worst) for each in update.progress if each.worst is not None),
        ]
        if wanted:
            found, some = batch.suspects, np.array([suspect for _, suspect in wanted])
            names = np.array([feature.name for feature in found.features], object)[found.feature[some]]
            # The features that an earlier incident of the key stands for are no reasons for this one.
            own = np.array([~np.isin(its, each.others) for (each, _), its in zip(wanted, names, strict=True)])
            found = found.take(some, found.contribution[some] * own)
            told = self._using.observer.evidence(batch.samples, schema, scores, found)
            series = {feature.name for feature in found.features}
            for (each, _), evidence, row, features in zip(
                wanted, told, found.rows.tolist(), found.feature, strict=True
            ):
                # A log's reasons are chosen among its series. Other reasons are the strongest ones, under masked names.
                each.leading = [reason.feature for reason in evidence.reasons]
                if not series.issuperset(each.leading):
                    each.leading = [found.features[feature].name for feature in features[: len(each.leading)]]
                each.incident = replace(
                    each.incident,
                    reasons=evidence.reasons,
                    examples=evidence.examples,
                    where=evidence.where,
                    source=batch.samples[SOURCE][row],
                    line=batch.samples[LINE][row],
                )
        detector = self._using.detector
        keys = seen.keys if batch.keys is not None else filled(KEY, None, pl.String, len(seen.keys))
        points = scores.series or detector.points(scores, rows_wanted(keys, update.progress))
        text = seen.text if self._settings.examples else None
        self._traces.update(points, keys, update.progress, text, online=detector.online)


def _explained(detector: Detector, scores: Scores, rows: Indices) -> Explanation:
    if len(rows):
        return detector.explain(scores, rows)
    none = np.empty((0, 1))
    return Explanation((), rows, none.astype(np.intp), none, none, none)
