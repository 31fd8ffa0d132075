"""Upgrades a model. A density is the same arrays under new names, so it gives the same verdicts."""

from msgspec.structs import replace

from monitor.config import Settings
from monitor.core import codec
from monitor.detectors.density.detector import DensityDetector
from monitor.features.columns import Columns
from monitor.state.format1.pipelines import upgrade_plan, upgrade_schema
from monitor.state.format1.series import MadeUpPast, blank_model, learnt_from
from monitor.state.format1.trees import Tree, renamed, whole
from monitor.state.schema import Model


def upgrade_model(old: Tree) -> Model:
    """Returns the model of a file, which has to hold all that scoring starts from. It raises codec.Damaged."""
    with whole():
        model = kept_model(old)
        return learnt_from(model, MadeUpPast(old).of_any_key(), made_up=True) if old["series"] else model


def kept_model(old: Tree) -> Model:
    """Returns a model that a stream has fitted. That of a series lacks what was learnt, which the stream holds."""
    settings, schema, plan = codec.typed(old["settings"], Settings), upgrade_schema(old["layout"]), old["plan"]
    if old["series"]:
        return replace(
            blank_model(settings, schema, upgrade_plan(plan), old["forecast"]["spacing"]), summary=old["summary"]
        )
    density = renamed(old["detector"], rarity="calibration", machine="svm")
    keys = old["forecast"] and old["forecast"] | {"names": old["columns"]["names"]}
    return Model(
        settings=settings,
        schema=schema,
        plan=upgrade_plan(plan),
        detector=codec.typed({"density": density, "keys": keys}, DensityDetector),
        columns=codec.typed(old["columns"], Columns),
        summary=old["summary"],
    )
