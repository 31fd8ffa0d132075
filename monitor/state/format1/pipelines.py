"""Upgrades the records that were in no sample yet: those that the reader held, and the open windows and sessions."""

import polars as pl

from monitor.core import codec
from monitor.core.records import Samples, Schema
from monitor.features.samples import ALWAYS, BUSIEST, CLIENTS, LINES, RECORDS, fields_of
from monitor.features.state import WindowPlan
from monitor.state.format1.trees import Tree, renamed
from monitor.state.schema import PipelineState

_RECENT = 7  # times that an origin's running median now looks back on


def upgrade_pipeline(old: Tree) -> PipelineState:
    """Returns the state of a stream's reader and sampler."""
    schema = upgrade_schema(old["layout"]) if old["layout"] else None
    sampler = _sampler(old["sampler"], schema) if schema and old["sampler"] else old["sampler"]
    return codec.typed({"schema": schema, "reader": _reader(old["reader"]), "sampler": sampler}, PipelineState)


def upgrade_schema(layout: Tree) -> Schema:
    """Returns what a stream's records hold."""
    tree = renamed(layout, dialect="input_format")
    return codec.typed(tree | {"input_format": _input_format(layout["dialect"])}, Schema)


def upgrade_plan(plan: Tree | None) -> WindowPlan | None:
    """Returns how records are gathered into samples, if they are."""
    return codec.typed(plan, WindowPlan) if plan else None


def upgrade_samples(samples: Samples) -> Samples:
    """Gives windows and sessions the columns that they have gained."""
    if LINES not in samples:
        return samples
    counts = [pl.lit(0, pl.UInt32).alias(name) for name in (ALWAYS, BUSIEST) if CLIENTS in samples]
    return samples.with_columns(pl.col(LINES).cast(pl.UInt32).alias(RECORDS), *counts)


def _input_format(dialect: Tree) -> Tree:
    tree = renamed(dialect, spelling="time_format", lead="leading_time")
    if tree["format"] in ("haproxy", "syslog-access"):  # the requests inside are found again at the first one
        return tree | {"format": "syslog", "names": ["priority", "time", "host", "program", "pid"]}
    if tree["format"] == "access":
        return tree | {"names": list(dict.fromkeys([*tree["names"], "agent", "host"]))}
    return tree


def _reader(old: Tree) -> Tree:
    def parser(place: Tree) -> Tree:
        tree = renamed(place, pieces="partial_lines", record="last_record", dated="last_time")
        return tree | {"input_format": _input_format(place["dialect"])}

    return {
        "origins": {
            name: {"parser": each["place"] and parser(each["place"]), "held": each["held"]}
            for name, each in old["origins"].items()
        },
        "parsed": [each | {"schema": None} for each in old["early"]],
        "schema": old["layout"] and upgrade_schema(old["layout"]),
        "headers": old["headers"],
        "has_read": old["reads_well"],
    }


def _sampler(old: Tree, schema: Schema) -> Tree:
    plan, groups, (samples, rejected) = upgrade_plan(old["plan"]), old["groups"], old["undelivered"]
    tree = dict(zip(("pending", "ordinal", "labelled"), old["counts"], strict=True)) | {
        "plan": plan,
        "early": [dict(zip(("frame", "origin", "waiting"), each, strict=True)) for each in old["unplanned"]["pieces"]],
        "first_tick": old["unplanned"]["since"],
        "samples": list(map(upgrade_samples, samples)),
        "rejected": rejected,
    }
    if plan:
        tree["watermark"] = _watermark(old["clock"], plan)
    if groups:
        groups = groups | {"aggregates": _aggregates(groups["tally"], schema)}
        if roster := groups.get("roster"):
            keys = roster["keys"].with_columns(silent=pl.lit(0, pl.Int64))
            tree["windows"] = groups | {"empty": roster | {"keys": keys}}
        else:
            tree["sessions"] = groups
    return tree


def _watermark(clock: Tree, plan: WindowPlan) -> Tree:
    origins = {
        name: {
            "clock": each["newest"],
            "watermark": each["clock"] - plan.wait,
            "recent": list(each["recent"])[-_RECENT:],
            "held": [frame for frame in (each["held"], each["doubted"]) if frame is not None],
            "records": 1,
        }
        for name, each in clock["origins"].items()
    }
    return clock | {
        "origins": origins if plan.timed else {},
        "time": clock["time"] - plan.wait,
        "position": max(clock["time"], clock["newest"]),
    }


def _aggregates(tally: Tree, schema: Schema) -> Tree:
    sums, fields = tally["sums"], fields_of(schema)
    sums = sums.clone().insert_column(sums.get_column_index(LINES), sums[LINES].alias(RECORDS))
    return {
        "sums": sums.with_columns(pl.col(LINES).cast(pl.Int64)),
        "averaged": [] if schema.is_log else fields,
        "counts": tally["counts"],
        "histograms": tally["histograms"] | {"columns": [*fields, CLIENTS]},
    }
