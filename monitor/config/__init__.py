"""The settings, as typed structs, and how they are read.

config.yaml is loaded as a tree of text, `--set` is laid over it, `${NAME}` is filled in from the environment, and then
each value is converted to its own setting's type.
"""

from monitor.config.settings import (
    Config,
    Filter,
    Kafka,
    ModelSettings,
    Prometheus,
    Settings,
    SvmSettings,
    Threshold,
    filter_for,
    matches,
    per_second,
    seconds,
)

__all__ = [
    "Config",
    "Filter",
    "Kafka",
    "ModelSettings",
    "Prometheus",
    "Settings",
    "SvmSettings",
    "Threshold",
    "filter_for",
    "matches",
    "per_second",
    "seconds",
]
