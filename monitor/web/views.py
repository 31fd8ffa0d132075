"""What the daemon knows for a page, as plain values that can be handed to the process that draws it."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from monitor.core.health import Vitals
from monitor.core.incident import Incident, Signature
from monitor.outputs.meter import Meter
from monitor.outputs.words import duration

LISTED = 20  # incidents, for each stream
_SILENT_SECONDS = 3600  # this and the share are those of the shipped alert rules
_BLIND_SHARE = 0.5


class StreamView(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    state: Literal["blind", "paused", "warming up", "incident", "watching"]
    notes: list[str]
    warmup_ratio: float | None  # None once there is a model
    warmup_left: str
    threshold: float
    recent: list[tuple[float, float]]
    last_record: float
    counts: dict[str, int]
    incidents: list[Incident]  # the open ones first, then the newest
    unlisted: int


class StatusView(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    now: float
    started: float
    troubles: list[str]
    streams: list[StreamView]


class IncidentView(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    now: float
    incident: Incident
    state_dir: str | None
    label: str | None = None


def troubles(vitals: Vitals) -> list[str]:
    checks = (
        (vitals.config_ok, "The last reload failed, so the old configuration is still running."),
        (vitals.state_ok, "The state could not be saved. The disk may be full."),
        (vitals.output_ok, "Whatever reads the daemon's output has stopped taking it."),
        (vitals.alertmanager_ok, "Alertmanager did not take the last post, so incidents may not page."),
    )
    return [trouble for fine, trouble in checks if not fine]


def stream_view(meter: Meter, stored: Sequence[Incident], started: float, now: float) -> StreamView:
    health = meter.health
    # What is stored of an open incident is only as new as the last checkpoint.
    known = {each.id: each for each in (*stored, *health.open_incidents) if each.stream == meter.stream}
    incidents = sorted(known.values(), key=lambda each: (each.outcome is None, each.start or each.line or 0))[::-1]
    blindness = _blindness(meter, started, now)
    paused = health.paused_until > now
    notes = list(blindness)
    if paused:
        notes.append(f"Nothing pages or is learnt for another {duration(health.paused_until - now)}.")
    if health.last_fit_failed:
        notes.append("The last fit failed. The daemon's log says why.")
    return StreamView(
        name=meter.stream,
        state="blind" if blindness
        else "paused" if paused
        else "warming up" if not health.model_ready
        else "incident" if health.open_incidents
        else "watching",
        notes=notes,
        warmup_ratio=None if health.model_ready else health.warmup_ratio,
        warmup_left=health.warmup_left,
        threshold=health.score_threshold,
        recent=meter.recent(),
        last_record=meter.last_record,
        counts={
            "Records": meter.records,
            "Rejected": sum(meter.rejected.values()),
            "Scored": meter.samples,
            "Anomalies": meter.anomalies,
        },
        incidents=[replace(each, traces=[], examples=[], signature=Signature()) for each in incidents[:LISTED]],
        unlisted=len(incidents[LISTED:]),
    )  # fmt: skip


def _blindness(meter: Meter, started: float, now: float) -> list[str]:
    silent = now - max(meter.last_record, started)
    signs = (
        (meter.health.unreadable_inputs, f"{meter.health.unreadable_inputs} of its inputs cannot be read."),
        (meter.rejected_share > _BLIND_SHARE, f"{meter.rejected_share:.0%} of its latest records were rejected."),
        (silent > _SILENT_SECONDS, f"No record has come for {duration(silent)}."),
    )
    return [sign for present, sign in signs if present]
