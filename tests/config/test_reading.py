import re

import pytest

from monitor.config import Config, Filter, Settings, filter_for, per_second, seconds
from monitor.config.file import read_tree
from monitor.config.overrides import overridden
from monitor.config.reading import build
from monitor.core import limits
from monitor.core.errors import Misuse
from tests.harness import ROOT


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "config.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return build(Config, read_tree(path))

    return read


def web(setting):
    return f"streams:\n  web:\n    {setting}\n"


def test_shipped_configuration_reads_stdin_and_listens_on_loopback():
    config = build(Config, read_tree(ROOT / "config.yaml"))
    assert config.listen == "127.0.0.1:10477"
    assert config.streams == {"default": Settings(input=("-",))}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (web("model: {pca: 1.5}"), "streams.web.model.pca is 1.5. Give a share of variance below 1, or a whole"),
        (web("modle: {}"), "streams.web.modle is not a setting. Did you mean model?"),
        (web("zzz: 1"), "streams.web.zzz is not a setting. The settings here are input, history"),
        (web("window: 5"), "streams.web.window is 5. Give a duration such as 30s"),
        (web("window: 0s"), "streams.web.window is 0s."),
        (web("model: gaussian"), "streams.web.model is gaussian. Give settings such as"),
        (web("threshold: {rate: 1}"), "streams.web.threshold.rate is 1. Give a share between 0 and 1"),
        (web("threshold: {epsilon: inf}"), "streams.web.threshold.epsilon is inf. Give a number above 0."),
        (web("threshold: {log_epsilon: -inf}"), "streams.web.threshold.log_epsilon is -inf. Give a number"),
        (web("threshold: {log_epsilon: -9, epsilon: 0.1}"), "are both given"),
        (web("threshold: {incidents: often}"), "such as 3/week"),
        (web("filter: {cpu: {direction: left}}"), "streams.web.filter.cpu.direction is left. Give up, down or both."),
        ("listen: 10477", "listen is 10477. Give HOST:PORT"),
        ("streams: [web]", 'streams is ["web"]. Give names under it.'),
        ("listen: a:1\nlisten: a:2", "line 2: listen is given twice"),
        ("streams:\n\tweb: {}", "line 2:"),
        ("just words", "holds no settings"),
        ("", "holds no settings"),
        ("# listen: a:1\n", "holds no settings"),
        (b"listen: \xff\xfe\xfa", "Save it as plain UTF-8"),
        ("#" * (limits.CONFIG_BYTES + 1), "is larger than 1,048,576 bytes"),
        ("a: " + "[" * 5000, "cannot be read as YAML"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "more than 100,000 values",
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_wrong_configuration_is_named_with_its_remedy(read, text, message):
    with pytest.raises(Misuse, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n\n{text.rstrip()}",
        lambda text: text.replace("gaussian", "Gaussian").replace("kind", "Kind"),
        lambda text: text.replace("1e-5", '"0.00001"'),
        lambda text: text.replace("[a.log]", "a.log"),
    ],
)
def test_configuration_as_people_save_it_means_the_same(read, saved):
    text = web("input: [a.log]\n    model: {kind: gaussian}\n    threshold: {epsilon: 1e-5}")
    assert read(saved(text)) == read(text)
    assert read(text).streams["web"].threshold.epsilon == 1e-5


def test_names_that_yaml_would_take_for_something_else_stay_names(read):
    assert read(web("features: [no, on, 1.10]")).streams["web"].features == ("no", "on", "1.10")


def test_streams_can_share_settings_through_a_merge(read):
    streams = read("streams:\n  a: &a {key: host, window: 1m}\n  b: {<<: *a, window: 5m}").streams
    assert (streams["b"].key, streams["b"].window) == ("host", "5m")


def test_set_reads_each_value_as_its_settings_type():
    sets = (
        "threshold.epsilon=1e-5",
        "model.pca=3",
        "model.transform.disk.used=0.5",
        "extract.block=blk_[0-9]{1,3}=x",
        "features=cpu, mem",
        "ignore=a,b",
        "ignore=[c]",
        "filter.net.in.direction=up",
        "examples=false",
    )
    settings = build(Settings, overridden({"model": {"kind": "gaussian"}}, sets))
    assert (settings.threshold.epsilon, settings.model.pca, settings.model.kind) == (1e-5, 3, "gaussian")
    assert settings.model.transform == {"disk.used": 0.5}
    assert settings.extract == {"block": "blk_[0-9]{1,3}=x"}
    assert (settings.features, settings.ignore) == (("cpu", "mem"), ("a,b", "[c]"))
    assert (settings.filter["net.in"].direction, settings.examples) == ("up", False)


@pytest.mark.parametrize(
    ("name", "change"),
    [("cpu", 1), ("cpu.user", 2), ("mem", 3), ('disk{mount="/[a]?"}', 4), ('disk{mount="/ab"}', 3), ("cpu\nx", 2)],
)
def test_filter_is_the_most_exact_that_fits(name, change):
    patterns = {"*": 3, "cpu*": 2, "cpu": 1, 'disk{*="/[a]?"}': 4}
    assert filter_for({text: Filter(min_change=n) for text, n in patterns.items()}, name).min_change == change
    assert filter_for({"other*": Filter(direction="up")}, name) == Filter()


def test_durations_and_budgets():
    assert [seconds(text) for text in ("250ms", "1.5m", "48h", "1w")] == [0.25, 90, 172800, 604800]
    assert per_second("7/week") == 1 / 86400


def test_every_setting_is_in_the_docs():
    def paths(struct, prefix=""):
        for name in struct.__struct_fields__:
            value = getattr(struct, name)
            yield from paths(value, f"{prefix}{name}.") if hasattr(value, "__struct_fields__") else [prefix + name]

    page = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("configuration", "kafka", "prometheus"))
    assert [path for path in (*paths(Config()), *paths(Settings())) if f"`{path}" not in page] == []


def test_set_keeps_the_units_of_a_journal_together():
    settings = build(Settings, overridden({}, ("history=journal://nginx,php*", "input=a.log,b.log")))
    assert (settings.history, settings.input) == (("journal://nginx,php*",), ("a.log", "b.log"))
