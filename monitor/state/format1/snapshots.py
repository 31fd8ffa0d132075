"""Upgrades the snapshot of a stream, as state.db and Kafka's state topic hold it."""

from collections.abc import Mapping
from typing import Any

import polars as pl
from msgspec.structs import replace

from monitor.config import Settings
from monitor.core import codec
from monitor.core.keys import KeyTableState
from monitor.core.masking import Redactor
from monitor.core.records import KEY, Samples
from monitor.core.time import Elapsed
from monitor.detectors.density.detector import DensityDetector, DensityState
from monitor.detectors.density.keys import Baselines
from monitor.detectors.detector import first_detector
from monitor.sources.state import SourcePosition
from monitor.state import model_file
from monitor.state.format1.incidents import upgrade_absence, upgrade_tracker
from monitor.state.format1.models import kept_model, upgrade_model
from monitor.state.format1.pipelines import upgrade_pipeline, upgrade_plan, upgrade_samples, upgrade_schema
from monitor.state.format1.series import MadeUpPast, blank_model, learnt_from
from monitor.state.format1.trees import Tree, key_table, renamed, under, whole
from monitor.state.schema import (
    STATE,
    Checkpoint,
    HistoryState,
    Job,
    Learnt,
    Mark,
    Model,
    PendingFit,
    PipelineState,
    ScheduleState,
    ScoringState,
    StreamState,
)


def upgrade_snapshot(old: Mapping[str, Any]) -> dict[str, object]:
    """Returns the parts of a checkpoint, given those of format 1 as plain trees. It raises codec.Damaged."""
    with whole():
        ours, elder = old["succession/state"], under("elder/", old)
        stream, previous = _Stream(old), _Stream(elder) if elder else None
        checkpoint = Checkpoint(
            position=_position(ours["position"]) if ours["position"] else None,
            stream=stream.state,
            previous=previous.state if previous else None,
            masked_less=ours["masked_less"],
        )
        return (previous.parts if previous else {}) | stream.parts | {STATE: checkpoint}


def _position(old: Tree) -> SourcePosition:
    if "offset" in old:
        return codec.typed({"kafka": old}, SourcePosition)
    files = renamed(old["files"] or {}, positions="files", since="followed_since", opened="files_opened")
    journals = {name: each for name, each in old["others"].items() if "cursor" in each}
    pipes = {name: each for name, each in old["others"].items() if name not in journals}
    return codec.typed(files | {"journals": journals, "pipes": pipes}, SourcePosition)


class _Stream:
    """Makes the `state` of one stream, and the `parts` that are stored beside it."""

    def __init__(self, old: Mapping[str, Any]) -> None:
        tree, self._old = old["state"], old
        self._id = next(iter(under("model/", old)), None)
        self._model: Tree | None = old.get(f"model/{self._id}")
        self._levels = key_table([old[f"keys/{number}/state"] for number in range(len(under("keys/", old)))])
        settings, pipeline = codec.typed(tree["settings"], Settings), upgrade_pipeline(tree["pipeline"])
        progress, is_series = tree["judge"]["progress"], bool(self._model and self._model["series"])
        step = self._model["forecast"]["spacing"] if self._model and is_series else 0.0
        scoring = ScoringState(
            samples=progress["seen"],
            clock=codec.typed(progress["clock"], Elapsed),
            last_time=tree["schedule"]["progress"]["clock"]["last"],
            tracker=upgrade_tracker(tree["judge"], step, Redactor(settings.redact)),
        )
        if self._model and is_series:
            scoring.absence = upgrade_absence(tree["judge"], self._model, self._levels)
        self.parts: dict[str, object] = {}
        self.state = StreamState(
            settings=settings,
            life=tree["life"],
            pipeline=pipeline,
            scoring=scoring,
            history=HistoryState(),
            schedule=_schedule(tree["schedule"]["progress"], pipeline),
            unscored=list(map(upgrade_samples, tree["unjudged"])),
            fits=tree["fits"],
            last_fit_failed=tree["last_fit_failed"],
        )
        self._given = self._model is not None and tree["history"]["tail"] is None
        wants_series = first_detector(settings, timed=bool(self.state.schedule.timed)) is not None
        if (is_series and self._given) or (wants_series and (is_series or not self._model)):
            self._as_series()
        else:
            self._as_rows(is_series)

    def _as_series(self) -> None:
        """The history is learnt and then dropped, and so is a fit of it that was under way."""
        state, history = self.state, self._history()
        assert state.pipeline.schema
        plan = state.pipeline.sampler.plan if state.pipeline.sampler else None
        model = (
            kept_model(self._model) if self._model else blank_model(state.settings, state.pipeline.schema, plan, 60.0)
        )
        if self._model and self._levels:
            known = pl.concat([pl.Series(KEY, [], pl.String), *(part[KEY] for part in history)])
            history += MadeUpPast(self._model).of_keys(self._levels, known)
        learner = replace(model, settings=state.settings, schema=state.pipeline.schema)
        state.scoring.learnt = learnt_from(learner, history, made_up=self._given).learnt
        if state.schedule.fitting:
            self._fit_now()
        self._use(model)

    def _as_rows(self, was_series: bool) -> None:
        state, tree = self.state, self._old["state"]["history"]
        tail = None if tree["tail"] is None else upgrade_samples(tree["tail"])
        state.history = replace(
            codec.typed(tree["ledger"], HistoryState), tail=tail, share=tree["ledger"]["sieve"]["rows"]
        )
        for name, block in under(f"{state.life}/history/", self._old).items():
            self.parts[f"{state.life}/history/{name}"] = codec.packed(upgrade_samples(codec.unpacked(block)))
        if was_series:  # an edit had just asked for rows
            return self._fit_now()
        for name, saved in under(f"{state.life}/job/", self._old).items():
            self.parts[f"{state.life}/job/{name}"] = PendingFit(_job(saved["job"]), saved["blocks"])
        if self._model:
            model, progress = kept_model(self._model), self._old["state"]["judge"]["progress"]
            baselines = _baselines(model, self._levels, state.scoring.clock)
            state.scoring.learnt = Learnt(DensityState(progress["seen"], progress["chance"]["latest"], baselines))
            self._use(model)
        return None

    def _history(self) -> list[Samples]:
        history = self._old["state"]["history"]
        blocks = [codec.unpacked(self._old[f"{self.state.life}/history/{name}"]) for name in history["ledger"]["times"]]
        return [upgrade_samples(part) for part in (*blocks, history["tail"]) if part is not None and len(part)]

    def _fit_now(self) -> None:
        self.state.schedule.mark, self.state.schedule.fitting = Mark(0, 0, 0), False

    def _use(self, model: Model) -> None:
        """A given model gets the id that its file will have, or the stream would start again from that file."""
        if self._model and self._given:
            model = upgrade_model(self._model)
        id = self._id if self._id and not self._given else model_file.identity(model_file.to_bytes(model))
        self.state.model, self.state.ready, self.parts[f"model/{id}"] = id, self._model is not None, model


def _schedule(progress: Tree, pipeline: PipelineState) -> ScheduleState:
    if progress["series"] is None:
        return ScheduleState()
    schema, windows = pipeline.schema, bool(pipeline.sampler and pipeline.sampler.plan)
    timed = progress["clock"]["last"] is not None and (windows or not (schema and schema.has_messages))
    return codec.typed(progress | {"timed": timed}, ScheduleState)


def _job(old: Tree) -> Job:
    parts = {"schema": upgrade_schema(old["layout"]), "plan": upgrade_plan(old["plan"])}
    return codec.typed(old | parts | {"history": upgrade_samples(old["history"])}, Job)


def _baselines(model: Model, levels: KeyTableState | None, clock: Elapsed) -> Baselines | None:
    assert isinstance(model.detector, DensityDetector)
    return Baselines(model.detector.keys, levels, replace(clock)) if model.detector.keys else None
