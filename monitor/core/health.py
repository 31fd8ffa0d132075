"""Describes how each stream, and the daemon as a whole, stands now."""

from dataclasses import dataclass

from monitor.core.incident import Incident


@dataclass(frozen=True, slots=True, kw_only=True)
class Health:
    """How a stream stands now, for the metrics and the status page."""

    model_ready: bool = False
    warmup_ratio: float = 0.0
    warmup_left: str = ""  # in words, such as "120 more samples"
    warmup_seconds: float | None = None  # how long the rest of the warm-up should take, once that can be told
    score_threshold: float = 0.0
    open_incidents: tuple[Incident, ...] = ()
    pending: int = 0  # records read that are in no sample yet
    lag_bytes: int = 0
    lag_records: int = 0  # Kafka's measure of the same
    unreadable_inputs: int = 0
    problems: tuple[str, ...] = ()  # why it cannot do its job now, in the words of the daemon's log
    gaps: int = 0  # how often input was lost before it could be read, in this process
    late: int = 0  # records whose own window had closed or was far ahead, in this process
    skew: float = 0.0  # the seconds by which the clock that is furthest off differs from the stream's
    series: int = 0  # how many are being watched
    fit_failures: int = 0  # in this process
    last_fit_failed: bool = False
    paused_until: float = 0.0
    last_time: float | None = None  # the latest record's own time, if records have one


@dataclass(slots=True)
class Vitals:
    """How the daemon as a whole stands. The loop writes it, and request threads read it."""

    heartbeat: float = 0.0  # the wall clock when the loop last went round
    config_ok: bool = True  # the last reload worked
    state_ok: bool = True  # the last checkpoint was written
    output_ok: bool = True  # stdout is taking what we print
    alertmanager_ok: bool = True
