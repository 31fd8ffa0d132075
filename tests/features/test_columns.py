import numpy as np
import polars as pl
import pytest

from monitor.config.settings import ModelSettings, SvmSettings
from monitor.core import codec, limits
from monitor.core.masking import Redactor
from monitor.core.outcome import REASON
from monitor.core.records import INCIDENT, TEXT
from monitor.features.columns import Columns, fit_columns
from monitor.features.lists import flatten
from monitor.features.samples import EXAMPLES, TEXTS, slim
from tests.features.logs import Driver, minutes, records, schema, word

USUAL = [f"backup for {word(i)} is done" for i in range(5)] + ["took 5 ms"] * 55


def fitted(driver):
    """As it comes back from a model file."""
    columns = fit_columns(slim(driver.samples), driver.settings, driver.schema)
    return codec.typed(codec.loads(codec.dumps(columns)), Columns)


def window(messages, level="info", **more):
    return minutes(**more).feed(records(np.linspace(0, 59, len(messages)), messages, level=level)).finish().samples


def values(columns, samples):
    return dict(zip(columns.names, columns.matrix(samples)[0], strict=True))


def evidence(columns, samples, *features):
    reasons = pl.Series(
        [[{"feature": name, "value": 9.0, "expected": 1.0} for name in features]], dtype=pl.List(REASON)
    )
    reasons, examples = columns.evidence(samples, np.arange(len(samples)), reasons, Redactor())
    return reasons.to_list()[0], examples.to_list()[0]


@pytest.fixture(scope="module")
def columns():
    return fitted(minutes().feed(records(range(600), USUAL * 10, level="info")).finish())


def test_table_gives_its_fields_and_what_is_derived_from_them():
    table = schema("*", "net", is_log=False)
    driver = Driver(table, derive={"half": "net / 2"}).feed(records([0, 1], **{"*": [1.0, None], "net": [4.0, 6.0]}))
    columns = fitted(driver)
    assert columns.names == ("*", "net", "half")
    np.testing.assert_array_equal(columns.matrix(driver.samples), [[1, 4, 2], [np.nan, 6, 3]])
    assert evidence(columns, driver.samples[:1], "net") == ([{"feature": "net", "value": 9, "expected": 1}], None)


def test_field_called_lines_stays_apart_from_the_count():
    driver = Driver(schema("lines", is_log=False), window="1m").feed(records([0, 59], lines=[5.0, 7.0])).finish()
    assert values(fitted(driver), driver.samples) == {"lines": 2, "lines'": 6}


def test_access_log_watches_for_errors_that_it_has_never_had():
    frame = records(range(60), None, status=[200.0] * 60, client="a", time=[0.1] * 60)
    columns = fitted(Driver(schema("time"), window="1m").feed(frame).finish())
    assert dict(zip(columns.names, columns.kinds, strict=True)) == {
        "lines": "count",
        "clients": "count",
        "status 2xx": "share",
        "status 4xx": "share",
        "status 5xx": "errors",
        "time median": "gauge",
        "time p95": "gauge",
    }
    frame = records(range(4), None, status=[200.0, 502.0, 200.0, 200.0], time=[0.1, 0.1, 8.0, 0.1])
    samples = Driver(schema("time"), window="1m").feed(frame).finish().samples
    assert evidence(columns, samples, "time p95", "status 5xx")[1] == ["#3 request", "#2 request"]
    assert evidence(columns, samples, "lines")[1] == ["#1 request", "#2 request", "#3 request"]


def test_templates_are_counted_and_a_new_value_in_a_known_one_is_not_new(columns):
    found = values(columns, window([*USUAL, "backup for zoe is done"]))
    assert (found["message: backup for <*> is done"], found["message: took <*>"]) == (6, 55)
    assert (found["other messages"], found["new messages"]) == (0, 0)


def test_labels_hold_no_log_text(columns):
    assert len(set(columns.labels)) == len(columns.names)
    assert not any("backup" in label or "took" in label for label in columns.labels)


@pytest.mark.parametrize(
    ("messages", "level", "weight"),
    [
        (["cache is warm"], "info", 1),
        (["cache is warm"] * 1000, "info", 4),
        (["cache is gone"], "error", 10),
        ([f"odd {word(i)}" for i in range(100)], None, 10),
    ],
)
def test_new_message_weighs_by_level_and_variety(columns, messages, level, weight):
    assert values(columns, window(messages, level))["new messages"] == pytest.approx(weight)


def test_new_message_is_named_and_shown_without_its_secret(columns):
    samples = window([*USUAL, "hello", *["db refused token=abc"] * 2], ["info"] * 61 + ["error"] * 2)
    reasons, examples = evidence(columns, samples, "new messages", "level error")
    assert reasons[0] == {"feature": "new message: db refused token=<*>", "value": 2, "expected": 0}
    assert reasons[1] == {"feature": "level error", "value": 9, "expected": 1}
    assert examples == ["#62 db refused token=***", "#61 hello"]


def test_examples_can_be_turned_off(columns):
    assert evidence(columns, window(USUAL, examples=False), "lines")[1] is None


def test_long_line_is_masked_before_it_is_cut(columns):
    (example,) = evidence(columns, window(["x" * 985 + " AKIA" + "Q" * 16 + " y" * 5000]), "lines")[1]
    assert len(example) == 1000
    assert "AKIA" not in example


def test_part_of_a_window_is_no_drop_but_can_be_a_surge(columns):
    few, many = (minutes().feed(records([0] * n, level="error")).finish().samples for n in (5, 500))
    assert np.isnan(values(columns, few)["lines"])
    assert values(columns, few)["level error"] == 5
    assert values(columns, many)["lines"] == 500


def test_flood_of_one_offs_does_not_push_out_a_steady_template(monkeypatch):
    monkeypatch.setattr(limits, "TEMPLATES", 20)
    messages = ["steady" if i % 60 == 0 else f"odd {word(i // 5)}" for i in range(600)]
    driver = minutes().feed(records(range(600), messages)).finish()
    assert flatten(slim(driver.samples)[TEXTS])["id"].n_unique() == 20
    columns = fitted(driver)
    assert len(columns.catalogue.texts) == 20
    assert columns.names == ("lines", "message: steady", "other messages", "new messages")


def test_slim_history_has_no_raw_line_and_gives_the_same_matrix(columns):
    samples = minutes().feed(records(range(180), [*USUAL, *USUAL, *USUAL[1:], "hello"])).finish().samples
    kept = slim(pl.concat([slim(samples[:2]), slim(samples[2:])]))
    assert EXAMPLES not in kept
    assert kept.equals(slim(samples))
    np.testing.assert_array_equal(columns.matrix(kept), columns.matrix(samples))


def test_template_keeps_its_wording_when_incidents_are_left_out():
    driver = minutes().feed(records(range(240), "took 5 ms")).finish()
    kept = slim(driver.samples.with_columns(pl.Series(INCIDENT, [True, False, False, True])))
    assert "message: took <*>" in fit_columns(kept[1:3], driver.settings, driver.schema).names


def test_single_records_are_scored_by_how_rare_their_template_is():
    columns = fitted(Driver(window="none").feed(records(range(1000), ["common"] * 990 + ["rare"] * 10)))
    samples = Driver(window="none").feed(records(range(3), ["common", "rare", "unheard of"], level="warning")).samples
    assert columns.names == ("message rarity", "new messages")
    np.testing.assert_allclose(columns.matrix(samples), [[0.004, 0], [2, 0], [2.301, 3]], atol=0.001)
    assert evidence(columns, samples[2:], "new messages")[1] == ["#3 unheard of"]


def test_string_kernel_is_given_masked_text():
    driver = Driver(window="none", model=ModelSettings(svm=SvmSettings(kernel="string")))
    assert driver.feed(records([0], "token=abc")).finish().samples[TEXT].to_list() == ["#1 token=***"]
    assert TEXT not in Driver(window="none").feed(records([0])).finish().samples
