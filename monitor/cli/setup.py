"""From the command line and the configuration file to each stream's settings and model."""

import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec

from monitor import bundle
from monitor.bundle import Model
from monitor.cli.options import Choice
from monitor.config import Config, Settings
from monitor.config.edits import with_model
from monitor.config.overrides import overridden, placed
from monitor.config.reading import Tree, build, read_tree
from monitor.errors import Misuse


@dataclass(frozen=True)
class Chosen:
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
    **daemon: str | None,
) -> tuple[Config, dict[str, Model]]:
    """The configuration with only the chosen streams in it, and the models of those that name one."""
    tree = read_tree(choice.config) if choice.config else {}
    tree = {key.lower(): value for key, value in tree.items()}
    try:
        build(Config, tree)
    except Misuse as error:
        raise Misuse(f"{choice.config}: {error}") from None
    streams = _chosen(tree.get("streams") or {choice.stream or "default": {}}, choice)
    if len(streams) > 1 and (single or inputs or model_file or choice.sets):
        raise Misuse(f"{choice.config} has several streams: {', '.join(streams)}. Pick one with --stream.")
    config = build(Config, tree | {name: value for name, value in daemon.items() if value} | {"streams": {}})
    settings, models = {}, {}
    for name, given in streams.items():
        given = overridden(given or {}, choice.sets)
        if inputs:
            given = placed(given, ["input"], list(inputs))
        if model_file:
            given = placed(given, ["model", "file"], str(model_file))
        settings[name] = build(Settings, given)
        if read_models and (file := settings[name].model.file):
            models[name] = bundle.load(Path(file))
            settings[name] = with_model(settings[name], given, models[name].settings)
    return msgspec.structs.replace(config, streams=settings), models


def _chosen(streams: Tree, choice: Choice) -> Tree:
    if choice.stream is None:
        return streams
    if choice.stream not in streams:
        raise Misuse(f"{choice.config} has no stream {choice.stream}. It has {', '.join(streams)}.")
    return {choice.stream: streams[choice.stream]}


def with_input(name: str, settings: Settings) -> Settings:
    """Stdin is the default input, unless it is a terminal."""
    if not settings.input and sys.stdin is not None and sys.stdin.isatty():
        raise Misuse(
            f"Stream {name} has no input. Name a file, or pipe something in: `tail -F LOG | anomaly-monitor run`."
        )
    return msgspec.structs.replace(settings, input=settings.input or ("-",))


def one_stream(
    choice: Choice, inputs: tuple[str, ...], model_file: Path | None = None, *, read_model: bool = True
) -> Chosen:
    """For the commands that read one stream to its end. `fit` passes read_model=False."""
    config, models = load(choice, inputs, model_file, single=True, read_models=read_model)
    [(name, settings)] = config.streams.items()
    return Chosen(name, with_input(name, settings), models.get(name))
