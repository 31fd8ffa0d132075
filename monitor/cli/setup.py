"""Turns the command line and the configuration file into each stream's settings and model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from monitor.cli.options import Choice
from monitor.config import Config, Settings
from monitor.config.addresses import with_login_apart
from monitor.config.edits import with_model
from monitor.config.environment import expanded
from monitor.config.file import read_tree
from monitor.config.overrides import overridden, placed
from monitor.config.reading import Tree, build
from monitor.core.errors import Misuse
from monitor.core.masking import Redactor, check_pattern
from monitor.engine.pipeline import Pipeline
from monitor.features.derive import derived
from monitor.sources.source import check_inputs
from monitor.state import model_file as stored
from monitor.state.schema import Model


@dataclass(frozen=True)
class Chosen:
    """One stream, with the model that it names if it names one."""

    name: str
    settings: Settings
    model: Model | None


def load(
    choice: Choice,
    inputs: tuple[str, ...] = (),
    model_file: Path | None = None,
    *,
    single: bool = False,
    read_models: bool = True,
    listen: str | None = None,
    state_dir: str | None = None,
) -> tuple[Config, dict[str, Model]]:
    """Returns the configuration with only the chosen streams in it, and the models of those that name one."""
    with _file(choice) as tree:
        tree = expanded(tree)
        build(Config, tree)
    streams = _chosen(tree.get("streams") or {choice.stream or "default": {}}, choice)
    if len(streams) > 1 and (single or inputs or model_file or choice.sets):
        raise Misuse(f"{choice.config} has several streams: {', '.join(streams)}. Pick one with --stream.")
    flags = {name: value for name, value in {"listen": listen, "state_dir": state_dir}.items() if value}
    config = build(Config, tree | flags | {"streams": {}})
    settings, models = {}, {}
    for name, given in streams.items():
        given = overridden(given or {}, choice.sets)
        if inputs:
            given = placed(given, ["input"], list(inputs))
        if model_file:
            given = placed(given, ["model", "file"], str(model_file))
        given = expanded(given, f"streams.{name}" if choice.config else "")
        settings[name] = build(Settings, given)
        if read_models and (file := settings[name].model.file):
            models[name] = stored.load(Path(file))
            settings[name] = with_model(settings[name], given, models[name].settings)
            _check_masked(models[name], settings[name])
        settings[name] = with_login_apart(settings[name])
    return msgspec.structs.replace(config, streams=settings), models


def outline(choice: Choice) -> tuple[str | None, list[str]]:
    """Returns the state directory and the streams' names. It needs none of the daemon's secrets in the environment."""
    with _file(choice) as tree:
        config = build(
            Config, expanded({"state_dir": tree.get("state_dir", "")}) | {"streams": tree.get("streams", "")}
        )
    return config.state_dir, list(config.streams) or ["default"]


@contextmanager
def _file(choice: Choice) -> Iterator[Tree]:
    """Yields the configuration file's tree, and puts the file's name before any error that is found in it."""
    tree = read_tree(choice.config) if choice.config else {}
    try:
        yield {key.lower(): value for key, value in tree.items()}
    except Misuse as error:
        raise Misuse(f"{choice.config}: {error}") from None


def _check_masked(model: Model, settings: Settings) -> None:
    """Refuses a model with a template that a new `redact` pattern matches.

    That template would still be shown unmasked, and its lines would all seem new.
    """
    if settings.redact == model.settings.redact or not model.schema.is_log:
        return
    old, new = Redactor(model.settings.redact), Redactor(settings.redact)
    for name in model.summary.get("features", ()):
        if name not in model.schema.numeric and new.text(name) != old.text(name):
            raise Misuse(f"redact matches a template that {settings.model.file} holds unmasked. Fit again with it.")


def _chosen(streams: Tree, choice: Choice) -> Tree:
    if choice.stream is None:
        return streams
    if choice.stream not in streams:
        raise Misuse(f"{choice.config} has no stream {choice.stream}. It has {', '.join(streams)}.")
    return {choice.stream: streams[choice.stream]}


def _usable(name: str, settings: Settings, terminal: bool) -> Settings:
    """Makes stdin the default input, and checks what only a stage can check: patterns, formats and zones."""
    if not settings.input and terminal:
        raise Misuse("There is no input. Name a file, or pipe something in: `tail -F LOG | anomaly-monitor run`.")
    try:
        Pipeline(settings)
        Redactor(settings.redact)
        derived(settings.derive)
        for pattern in settings.always:
            check_pattern("always", pattern)
    except Misuse as error:
        raise error if name == "default" else Misuse(f"streams.{name}: {error}") from None
    return msgspec.structs.replace(settings, input=settings.input or ("-",))


def usable(config: Config, terminal: bool = False) -> dict[str, Settings]:
    """Returns the streams with their inputs filled in and their settings checked. `terminal` says that stdin is one."""
    streams = {name: _usable(name, settings, terminal) for name, settings in config.streams.items()}
    if len(readers := [name for name, settings in streams.items() if "-" in settings.input]) > 1:
        raise Misuse(f"Streams {' and '.join(readers)} would share stdin. Give all but one an `input` of its own.")
    return streams


def runnable(config: Config, terminal: bool = False) -> Config:
    """Checks that a daemon can run this configuration, and fills in its inputs."""
    streams = usable(config, terminal)
    check_inputs(streams)
    if not int(config.listen.rpartition(":")[2]) < 1 << 16:
        raise Misuse(f"listen is {config.listen}. Give a port up to 65535.")
    return msgspec.structs.replace(config, streams=streams)


def one_stream(
    choice: Choice, inputs: tuple[str, ...], model_file: Path | None = None, *, read_model: bool = True
) -> Chosen:
    """Returns the stream for a command that reads one to its end. `fit` passes read_model=False."""
    config, models = load(choice, inputs, model_file, single=True, read_models=read_model)
    [(name, settings)] = config.streams.items()
    return Chosen(name, _usable(name, settings, os.isatty(0)), models.get(name))
