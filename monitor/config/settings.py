"""Every setting, with its type and default. A `description` is the remedy that a wrong value is answered with."""

import fnmatch
import math
import re
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

from monitor.core.errors import Misuse
from monitor.core.time import DAY, HOUR, WEEK

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": HOUR, "d": DAY, "w": WEEK}
_PERIODS = {"hour": HOUR, "day": DAY, "week": WEEK, "month": 30 * DAY, "year": 365 * DAY}
_POSITIVE = r"(?=[0.]*[1-9])\d+(\.\d+)?"
DURATION = rf"{_POSITIVE}({'|'.join(_UNITS)})"


def seconds(duration: str) -> float:
    """Returns the seconds in a duration such as 5m."""
    number = duration.rstrip("mshdw")
    return float(number) * _UNITS[duration.removeprefix(number)]


def per_second(budget: str) -> float:
    """Returns a budget such as 3/week as a number in each second."""
    count, period = budget.split("/")
    return float(count) / _PERIODS[period]


def _give(remedy: str) -> Meta:
    return Meta(description=remedy)


Name = Annotated[str, Meta(min_length=1)]
Field = Annotated[Name | None, _give("the name of a field")]
Paths = Annotated[tuple[Name, ...], _give("a list of files, globs or directories")]
File = Annotated[Name | None, _give("the path of a file")]
Text = Annotated[Name | None, _give("one piece of text")]
Patterns = Annotated[tuple[Name, ...], _give("a list of regular expressions")]
Duration = Annotated[str, Meta(pattern=f"^{DURATION}$"), _give("a duration such as 30s, 5m, 2h or 1d")]
Positive = Annotated[Annotated[float, Meta(gt=0)] | None, _give("a number above 0")]
Switch = Annotated[bool, _give("true or false")]
Url = Annotated[
    Annotated[str, Meta(pattern=r"^https?://[^\s/]+\S*$")] | None, _give("a URL such as http://monitor.example:9093")
]
Transform = Literal["none", "log", "sqrt", "auto"] | float


class SvmSettings(Struct, frozen=True, kw_only=True):
    """The settings under `model.svm`."""

    kernel: Annotated[
        Literal["linear", "rbf", "poly", "histogram", "string"] | None, _give("linear, rbf, poly, histogram or string")
    ] = None
    C: Positive = None
    sigma: Positive = None


class ModelSettings(Struct, frozen=True, kw_only=True):
    """The settings under `model`."""

    file: Annotated[Name | None, _give("the path of a file that `fit` wrote")] = None
    kind: Annotated[Literal["auto", "gaussian", "multivariate"], _give("auto, gaussian or multivariate")] = "auto"
    transform: Annotated[
        Transform | dict[str, Transform] | None, _give("log, sqrt, a power, auto or none; for all features, or by name")
    ] = None
    pca: Annotated[
        Annotated[int, Meta(ge=1)] | Annotated[float, Meta(gt=0, lt=1)] | None,
        _give("a share of variance below 1, or a whole number of components"),
    ] = None
    clusters: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | Literal["auto"] | None, _give("a whole number from 1 to 1024, or auto")
    ] = None
    contamination: Annotated[
        Annotated[float, Meta(ge=0, lt=0.5)] | None, _give("a share from 0 up to 0.5, such as 0.03")
    ] = None
    svm: SvmSettings = SvmSettings()


class Threshold(Struct, frozen=True, kw_only=True):
    """The settings under `threshold`, which choose ε."""

    epsilon: Positive = None
    log_epsilon: Annotated[float | None, _give("a number, such as -1258.5")] = None
    rate: Annotated[float, Meta(gt=0, lt=1), _give("a share between 0 and 1, such as 0.001")] = 0.001
    incidents: Annotated[
        str,
        Meta(pattern=f"^{_POSITIVE}/({'|'.join(_PERIODS)})$"),
        _give("a number for each hour, day, week, month or year, such as 3/week"),
    ] = "3/week"

    def __post_init__(self) -> None:
        if self.epsilon is not None and self.log_epsilon is not None:
            raise Misuse("threshold.epsilon and threshold.log_epsilon are both given. Leave out one of them.")

    @property
    def given_log_epsilon(self) -> float | None:
        """The natural log of ε, if the user gave it in either form."""
        return math.log(self.epsilon) if self.epsilon else self.log_epsilon


class Filter(Struct, frozen=True, kw_only=True):
    """Which changes of a feature count."""

    direction: Annotated[Literal["up", "down", "both"], _give("up, down or both")] = "both"
    min_change: Annotated[float, Meta(ge=0), _give("a number of 0 or more, in the feature's own units")] = 0.0


def matches(pattern: str, name: str) -> bool:
    """Tells whether a feature's name fits a pattern, in which `*` stands for any text and nothing else is special."""
    return fnmatch.fnmatchcase(name, re.sub(r"[?[]", r"[\g<0>]", pattern))


def filter_for(filters: Mapping[str, Filter], name: str) -> Filter:
    """Returns the filter for a feature: that of its own name, or else that of the longest pattern that fits it."""
    if name in filters:
        return filters[name]
    fitting = [pattern for pattern in filters if "*" in pattern and matches(pattern, name)]
    return filters[max(fitting, key=lambda pattern: len(pattern.replace("*", "")))] if fitting else Filter()


class Prometheus(Struct, frozen=True, kw_only=True):
    """The settings of an input that is written `http://HOST:9090`."""

    query: Annotated[tuple[Name, ...], _give("a list of selectors or PromQL expressions")] = ()
    step: Duration = "1m"
    history: Duration = "14d"
    delay: Duration = "1m"
    username: Text = None
    password: Text = None
    token: Text = None
    token_file: File = None
    ca_file: File = None
    cert_file: File = None
    key_file: File = None
    headers: Annotated[dict[str, str], _give("a value for each header's name")] = {}


class Kafka(Struct, frozen=True, kw_only=True):
    """The settings of an input that is written `kafka://TOPIC`."""

    brokers: Annotated[Name | None, _give("HOST:PORT, or several with commas between")] = None
    group: Annotated[Name, _give("the name of a consumer group")] = "anomaly-monitor"
    state_topic: Annotated[Name | None, _give("the name of a compacted topic")] = None
    incidents_topic: Annotated[Name | None, _give("the name of a topic")] = None
    options: Annotated[dict[str, str], _give("librdkafka's settings, by name")] = {}


class Settings(Struct, frozen=True, kw_only=True):
    """The settings of one stream."""

    input: Paths = ()
    history: Paths = ()
    kafka: Kafka = Kafka()
    prometheus: Prometheus = Prometheus()
    format: Annotated[Name, _give("the name of a format, or auto")] = "auto"
    encoding: Annotated[Name, _give("the name of an encoding, such as latin-1 or utf-16")] = "utf-8"
    time: Annotated[Name, _give("the name of a field, auto or none")] = "auto"
    time_format: Annotated[Name | None, _give("a strftime pattern such as %d/%m/%Y %H:%M")] = None
    timezone: Annotated[Name, _give("a zone such as Europe/Paris or UTC, or local")] = "local"
    label: Annotated[Name, _give("the name of a field")] = "label"
    ignore: Patterns = ()
    extract: Annotated[dict[str, Name], _give("a regular expression for each new field")] = {}
    features: Annotated[Literal["auto"] | tuple[Name, ...], _give("a list of fields, or auto")] = "auto"
    derive: Annotated[dict[str, Name], _give("arithmetic on fields for each new feature, such as cpu / net_in")] = {}
    window: Annotated[
        str, Meta(pattern=f"^(auto|none|{DURATION})$"), _give("a duration such as 30s or 5m, auto or none")
    ] = "auto"
    key: Field = None
    session: Field = None
    session_idle: Duration = "30m"
    slices: Annotated[Literal["auto", "none"] | tuple[Name, ...], _give("a list of fields, auto or none")] = "auto"
    always: Patterns = ()
    severity: Annotated[Literal["auto", "warning", "critical"], _give("auto, warning or critical")] = "auto"
    model: ModelSettings = ModelSettings()
    threshold: Threshold = Threshold()
    filter: dict[str, Filter] = {}
    adopt_after: Duration = "6h"
    redact: Patterns = ()
    examples: Switch = True


class Config(Struct, frozen=True, kw_only=True):
    """The whole configuration file."""

    listen: Annotated[
        str, Meta(pattern=r"^(\[[0-9a-fA-F:.]+\]|[\w.-]+):\d{1,5}$"), _give("HOST:PORT, such as 127.0.0.1:10477")
    ] = "127.0.0.1:10477"
    state_dir: Annotated[Name | None, _give("the path of a directory")] = None
    external_url: Url = None
    public_pages: Switch = False
    page_actions: Switch = False
    alertmanager: Url = None
    streams: dict[str, Settings] = {}
