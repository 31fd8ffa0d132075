import pytest

from monitor.config import Settings
from monitor.config.edits import Cost, portable, priced_edits, with_model
from monitor.config.overrides import overridden
from monitor.config.reading import build
from monitor.core.errors import Misuse


def settings(*sets):
    return build(Settings, overridden({}, sets))


@pytest.mark.parametrize(
    ("edit", "cost"),
    [
        ("encoding=latin-1", Cost.FREE),
        ("filter.cpu.direction=up", Cost.FREE),
        ("threshold.incidents=1/week", Cost.REFIT),
        ("model.pca=2", Cost.REFIT),
        ("window=5m", Cost.RELEARN),
        ("key=host", Cost.RELEARN),
        ("redact=secret", Cost.RELEARN),
    ],
)
def test_cost_of_an_edit(edit, cost):
    assert [its for *_, its in priced_edits(Settings(), settings(edit, "input=other.log"), has_messages=True)] == [cost]


def test_model_supplies_its_settings_and_leaves_the_input_free():
    asked = ("input=today.csv", "key=host")
    merged = with_model(settings(*asked), overridden({}, asked), settings("key=host", "model.kind=gaussian"))
    assert merged == settings(*asked, "model.kind=gaussian")


def test_setting_that_conflicts_with_the_model_is_an_error_even_at_its_default():
    asked = ("model.kind=auto", "model.file=m")
    with pytest.raises(Misuse, match=r"model\.kind is auto, but m was fitted with gaussian"):
        with_model(settings(*asked), overridden({}, asked), settings("model.kind=gaussian"))


def test_paths_and_kafka_secrets_are_not_carried_by_a_model():
    assert portable(settings("input=a", "kafka.options.sasl.password=hunter2", "key=host")) == settings("key=host")
