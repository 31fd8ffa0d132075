"""Typed settings, and how they are read."""

from monitor.config.settings import (
    Config,
    Filter,
    Kafka,
    ModelSettings,
    Settings,
    SvmSettings,
    Threshold,
    per_second,
    seconds,
)

__all__ = [
    "Config",
    "Filter",
    "Kafka",
    "ModelSettings",
    "Settings",
    "SvmSettings",
    "Threshold",
    "per_second",
    "seconds",
]
