import polars as pl

from monitor.config.settings import Settings
from monitor.core.records import SERIES
from monitor.features.series import SeriesMaker
from tests.features.logs import minutes, records, schema


def listed(points):
    return [
        (int(s), points.features[f].name, v)
        for s, f, v in zip(points.sample, points.feature, points.value, strict=True)
    ]


def test_table_has_a_point_for_each_value_that_exists():
    samples = pl.DataFrame({"cpu": [1.0, None], "net": [2.0, 0.0]})
    points = SeriesMaker(Settings(derive={"ratio": "cpu / net"})).points(samples, schema("cpu", "net", is_log=False))
    assert listed(points) == [(0, "cpu", 1), (0, "net", 2), (0, "ratio", 0.5), (1, "net", 0)]


def test_ready_made_records_keep_their_names():
    kind = pl.List(pl.Struct({"name": pl.Categorical, "value": pl.Float64}))
    rows = [
        [{"name": 'up{job="a"}', "value": 1.0}],
        None,
        [{"name": "load", "value": 3.0}, {"name": "x", "value": None}],
    ]
    points = SeriesMaker(Settings()).points(pl.DataFrame({SERIES: pl.Series(rows, dtype=kind)}), schema(is_log=False))
    assert listed(points) == [(0, 'up{job="a"}', 1), (2, "load", 3)]
    assert {feature.label for feature in points.features} == {"up", "load"}


def test_partial_window_proves_its_errors_but_not_its_lines():
    samples = minutes().feed(records(range(130), None, status=[200.0] * 129 + [500.0])).finish().samples
    found = listed(SeriesMaker(Settings()).points(samples, schema()))
    assert [(name, value) for row, name, value in found if row == 2] == [("status 5xx", 1)]
    assert (1, "lines", 60) in found
