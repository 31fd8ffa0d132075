"""Samples in, verdicts and incidents out."""

from dataclasses import dataclass
from functools import reduce

import msgspec
import numpy as np
import polars as pl

from monitor.config.settings import Settings, seconds
from monitor.core import codec
from monitor.core.arrays import Flags, Floats, Indices, State
from monitor.core.incident import Feedback, Incident, Reason
from monitor.core.masking import Redactor
from monitor.core.outcome import NO_VERDICTS, Verdicts
from monitor.core.records import INCIDENT, KEY, TEXT, TIME, Samples
from monitor.core.time import Elapsed
from monitor.detectors.series.detector import quiet_spell
from monitor.detectors.series.season import DAY
from monitor.engine.baselines import BATCH, Baselines
from monitor.engine.history import History
from monitor.engine.judge.advice import Advice, warn_of_idle_settings
from monitor.engine.judge.findings import Findings, evidence, verdicts
from monitor.engine.judge.rollcall import Rollcall
from monitor.engine.judge.rows import Chance
from monitor.engine.judge.scorer import Scorer
from monitor.features.samples import LINES
from monitor.incidents import Incidents
from monitor.incidents.feedback import paused, undismissed
from monitor.incidents.scored import Scored, finite
from monitor.state.model_file import Model

_QUIET_OF_ROWS = 300.0  # seconds; or samples, where they have no time
_LONGEST_WEEKEND = 3 * DAY  # a longer silence is no part of any week's rhythm


@dataclass(frozen=True, slots=True)
class Judged:
    verdicts: Verdicts  # one for each sample, in order
    incidents: list[Incident]  # opened or closed
    kept: Samples  # for the history, marked with INCIDENT


class _Progress(msgspec.Struct):
    seen: int = 0
    clock: Elapsed = msgspec.field(default_factory=Elapsed)
    chance: Chance = msgspec.field(default_factory=Chance)


class Judge:
    def __init__(self, stream: str, settings: Settings) -> None:
        self.stream = stream
        self.feedback = Feedback()
        self._settings = settings
        self._redactor = Redactor(settings.redact)
        self._adopt_after = seconds(settings.adopt_after)
        self._keyed = settings.key is not None and settings.session is None
        self._progress = _Progress()
        self._advice = Advice(stream)
        self._scorer: Scorer | None = None
        self._incidents = Incidents(stream, self._adopt_after, self._redactor.text)
        self._rollcall = Rollcall(stream, self._redactor.text)

    @property
    def model(self) -> Model | None:
        return self._scorer.model if self._scorer else None

    @property
    def score_threshold(self) -> float:
        detector = self.model and (self.model.series or self.model.detector)
        return detector.score_threshold if detector else 0.0

    @property
    def open_incidents(self) -> tuple[Incident, ...]:
        return (*(episode.report() for episode in self._incidents.open), *self._rollcall.open)

    @property
    def keys(self) -> int:
        return len(self._baselines.table.keys) if self._baselines else 1

    @property
    def _baselines(self) -> Baselines | None:
        return self._scorer.baselines if self._scorer else None

    def adopt(self, model: Model, history: History | None) -> None:
        """With a history, the model is a refit whose own history ended a while ago. Without, it is a user's choice."""
        old, self._scorer = self._scorer, Scorer(model, self._settings)
        self._scorer.take_over(old, history)
        self._advice.catalogue = model.columns.catalogue if history is None else None
        if old is None:
            warn_of_idle_settings(self.stream, self._settings, model)

    def judge(self, samples: Samples, now: float | None) -> Judged:
        """`now` is the wall clock in `run`, and None in a replay."""
        if self._scorer is None:
            kept = samples.with_columns(pl.Series(INCIDENT, self._paused(samples, now)))
            return Judged(verdicts(samples, None, None, self._redactor), [], kept)
        parts = []
        while len(samples):
            # Keys are forgotten after fixed numbers of samples, however the input was cut.
            count = BATCH - self._progress.seen % BATCH if self._baselines else len(samples)
            parts.append(self._judge(self._scorer, samples.head(count), now))
            samples = samples.slice(count)
        return Judged(
            reduce(pl.DataFrame.vstack, [part.verdicts for part in parts] or [NO_VERDICTS]),
            [incident for part in parts for incident in part.incidents],
            reduce(pl.DataFrame.vstack, [part.kept for part in parts] or [samples]),
        )

    def tick(self, now: float) -> list[Incident]:
        """Live, with nothing left to read: silence, and incidents that have gone quiet."""
        model = self.model
        if model and model.series and model.forecast:
            if model.forecast.lines is not None:
                return []
            return self._rollcall.tick(now, model.series, model.forecast.spacing, self.feedback)
        return self._incidents.close_idle(now, _QUIET_OF_ROWS)

    def finish(self) -> list[Incident]:
        return self._incidents.finish() + self._rollcall.finish()

    def table_pieces(self) -> list[State]:
        return self._baselines.table.snapshot() if self._baselines else []

    def snapshot(self) -> State:
        """All but `table_pieces`."""
        return {
            "progress": self._progress,
            "incidents": self._incidents.snapshot(),
            "rollcall": self._rollcall.snapshot(),
        }

    def restore(self, state: State, model: Model | None, table_pieces: list[State]) -> None:
        self._scorer = Scorer(model, self._settings) if model else None
        self._progress = codec.typed(state["progress"], _Progress)
        if self._baselines:
            self._baselines.table.restore(table_pieces)
        self._incidents.restore(state["incidents"])
        self._rollcall.restore(state["rollcall"])

    def _judge(self, scorer: Scorer, samples: Samples, now: float | None) -> Judged:
        model, progress = scorer.model, self._progress
        quiet = quiet_spell(model.forecast.spacing) if model.series and model.forecast else _QUIET_OF_ROWS
        times = self._times(samples)
        self._advice.on_messages(samples)
        if model.series:
            self._advice.on_times(times)
        clock = progress.clock.advance(times, 2 * quiet)
        resting = self._paused(samples, now)
        found = scorer.find(samples, times, resting | self._confirmed(samples))

        rows = np.flatnonzero(found.anomaly)
        suspect = ~resting[rows]
        if model.series is None:
            suspect &= progress.chance.exceeded(progress.seen + rows, found.score[rows], self.score_threshold)
        batch = self._scored(model, samples, found, suspect, clock, quiet)
        events, ages = self._incidents.follow(undismissed(batch, self.feedback.normal, self._redactor.column), now)
        news = self._rollcall.hear(float(times[0]), now)
        if self._keyed and model.series and model.forecast and model.forecast.lines is None:
            events += self._rollcall.call(samples[KEY], times, now, model.series, model.forecast.spacing, self.feedback)
        news += [event.incident for event in sorted(events, key=lambda event: event.sample)]

        progress.seen += len(samples)
        if self._baselines and progress.seen % BATCH == 0:
            self._baselines.table.trim(progress.clock.seconds)
            news += self._rollcall.expire(progress.clock.seconds, float(times[-1]))
        # Rows have no level to move, so they adopt a lasting change by learning it.
        kept = samples.hstack([pl.Series(INCIDENT, resting | (ages < (np.inf if model.series else self._adopt_after)))])
        if model.series and LINES in samples and (ages > _LONGEST_WEEKEND).any():
            kept = kept.filter(~(ages > _LONGEST_WEEKEND) | (found.x[:, 0] != 0))
        return Judged(verdicts(samples, found, model.columns, self._redactor), news, kept)

    def _times(self, samples: Samples) -> Floats:
        """A series' sample with no time takes the last one's. Rows with none count as a second each."""
        times, progress = samples[TIME], self._progress
        if not times.has_nulls():
            return times.to_numpy()
        if self.model and self.model.series:
            return times.forward_fill().fill_null(progress.clock.last or 0.0).to_numpy()
        counted = np.arange(progress.seen, progress.seen + len(times), dtype=float)
        return counted if times.null_count() == len(times) else times.fill_null(pl.Series(counted)).to_numpy()

    def _paused(self, samples: Samples, now: float | None) -> Flags:
        if not self.feedback.pauses:
            return np.zeros(len(samples), bool)
        times = samples[TIME]
        return paused((times if now is None else times.fill_null(now)).to_numpy(), self.feedback)

    def _confirmed(self, samples: Samples) -> Flags:
        """The samples of keys whose open incident has been labelled an anomaly."""
        ids = {incident.id for incident in self.feedback.anomalous}
        keys = [key for episode in self._incidents.open if episode.incident.id in ids for key in episode.keys]
        if not keys or not self._keyed:
            return np.full(len(samples), bool(keys))
        return samples[KEY].is_in(keys, nulls_equal=True).to_numpy()

    def _scored(
        self, model: Model, samples: Samples, found: Findings, suspect: Flags, clock: Floats, quiet: float
    ) -> Scored:
        some = slice(None) if suspect.all() else suspect

        def describe(rows: Indices, expected: Floats, blame: Floats) -> list[tuple[list[Reason], list[str]]]:
            reasons, lines = evidence(model.columns, samples, rows, found.x, expected, blame, self._redactor)
            both = zip(reasons.to_list(), lines.to_list(), strict=True)
            return [([_reason(**each) for each in its], shown or []) for its, shown in both]

        return Scored(
            samples=samples,
            series=model.series is not None,
            keyed=self._keyed,
            names=model.columns.names,
            labels=model.columns.labels,
            clock=clock,
            quiet=quiet,
            score=found.score,
            x=found.x,
            taken=found.taken,
            text=samples.get_column(TEXT, default=None) if self._settings.examples else None,
            suspects=np.flatnonzero(found.anomaly)[some],
            expected=found.expected[some],
            blame=found.blame[some],
            band=found.band,
            describe=describe,
        )


def _reason(feature: str, value: float | None, expected: float | None) -> Reason:
    return Reason(feature, *finite(np.array([value, expected], float)))
