"""What the real Prometheus and VictoriaMetrics give, as records."""

import re

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from monitor.cli.inspect.prometheus import inspect_server
from monitor.cli.setup import Chosen
from monitor.core.errors import Failure, Misuse
from monitor.core.records import KEY, LINE, SERIES, TIME
from monitor.sources.prometheus import catalogue
from monitor.sources.prometheus import server as reading
from monitor.sources.prometheus.queries import expression_queries
from monitor.sources.source import read_to_end

_WHOLE = {}


def batches(settings):
    return list(read_to_end(settings.input, settings))


def points(settings):
    frame = pl.concat(records.frame for records in batches(settings))
    assert frame[TIME].is_sorted() and frame.select(TIME, KEY).is_unique().all()
    assert frame[LINE].to_list() == list(range(1, len(frame) + 1))
    return frame.select(TIME, KEY, SERIES).explode(SERIES).unnest(SERIES).cast({"name": pl.String})


def medians(points, key):
    return dict(points.filter(pl.col(KEY).eq_missing(key)).group_by("name").agg(pl.median("value")).iter_rows())


@pytest.fixture
def whole(server, settings):
    if server not in _WHOLE:
        _WHOLE[server] = points(settings(server))
    return _WHOLE[server]


def test_each_metric_is_watched_by_its_type_and_noise_is_left_out(whole):
    assert medians(whole, "a") == pytest.approx(
        {
            'temperature{job="web"}': 20.5,
            'http_requests_total:rate{code="200",job="web"}': 10,
            'http_requests_total:share{code="5xx",job="web"}': 0,
            'http_errors_total:share{job="web"}': 0.1,
            'took_seconds:p50{job="web"}': 0.1,
            'took_seconds:p90{job="web"}': 0.82,
            'took_seconds:p99{job="web"}': 0.982,
            'took_seconds_count:rate{job="web"}': 10,
            'slow_total:rate{job="web"}': 2,
            'restarting_total:rate{job="web"}': 4,
            'interrupted_total:rate{job="web"}': 3,
            'calls_total:rate{job="web",status="200"}': 3,
            'calls_total:rate{job="web",status="503"}': 1,
            'calls_total:share{job="web",status="5xx"}': 0,
            'pause_seconds:mean{job="web"}': 0.25,
            'pause_seconds_count:rate{job="web"}': 4,
            'pause_seconds{job="web",quantile="1"}': 0.5,
            'odd{job="web",path="/é \\"x\\" ]],[\\\\"}': 1,
        }
    )
    assert medians(whole, None) == {'thread_count{job="batch"}': 7}


def test_share_of_errors_is_zero_until_the_first_one(whole, times):
    share = whole.filter(pl.col("name").str.starts_with("calls_total:share"))
    assert share.filter(pl.col(TIME) <= times[0] + 2700)["value"].to_list() == [0] * 45
    assert share["value"][-1] == pytest.approx(0.25)
    assert whole.filter(pl.col("name").str.starts_with("http_errors_total:share"))["value"][:20].to_list() == [0] * 20


def test_target_that_stops_has_no_later_values_and_no_false_drop(whole, times):
    assert whole.filter(pl.col(KEY) == "b")[TIME].max() == times[1]
    rates = whole.filter(pl.col("name").str.starts_with("http_requests_total:rate"))["value"]
    assert (rates.min(), rates.max()) == pytest.approx((10, 10))


def test_missed_scrapes_leave_a_gap_and_no_false_drop(whole):
    rates = whole.filter(pl.col("name").str.starts_with("interrupted_total"))["value"]
    assert rates.to_list() == pytest.approx([3] * 57)


def test_exporter_that_stops_within_a_step_does_not_turn_up_as_a_target(server, settings):
    read = batches(settings(server, 'prometheus.query={__name__=~"process_.*|temperature"}', "prometheus.step=10m"))
    assert {key for records in read for key in records.frame[KEY]} == {"a", "b"}


def test_records_do_not_depend_on_the_slices(server, settings, whole, monkeypatch):
    for name, size in {"SLICE_POINTS": 400, "REQUEST_POINTS": 60, "RECORDS_POINTS": 70}.items():
        monkeypatch.setattr(reading, name, size)
    cut = points(settings(server, 'prometheus.query={__name__=~"temperature|slow_total|http_.*"}'))
    assert_frame_equal(cut, whole.filter(pl.col("name").str.contains("^(temperature|slow_total|http_)")))


def test_selectors_narrow_overlap_and_bring_back_what_is_left_out(server, settings):
    queries = "up", "temperature", """{__name__ =~ 'temp.*', instance="a",}""", 'http_errors_total{kind!="}"}'
    found = points(settings(server, *(f"prometheus.query={query}" for query in queries)))
    assert found.select(TIME, KEY, "name").is_unique().all()
    assert medians(found, "a") == pytest.approx(
        {'up{job="web"}': 1, 'temperature{job="web"}': 20.5, 'http_errors_total:rate{job="web",kind="x"}': 1}
    )


def test_expression_without_instances_is_keyed_by_job(server, settings):
    chosen = settings(server, "prometheus.query=max by (job) (irate(http_requests_total[1m])) # busiest")
    assert batches(chosen)[-1].schema.key == "job"
    assert medians(points(chosen), "web") == pytest.approx({"http_requests_total:max_irate": 10})


def test_key_and_ignore_choose_among_the_labels(prometheus, settings):
    found = points(settings(prometheus, "prometheus.query=temperature", "key=job", 'ignore=instance="b"'))
    assert medians(found, "web") == {'temperature{instance="a"}': 20.5}


def test_expressions_have_distinct_names_in_any_order():
    texts = ["histogram_quantile(0.9, sum(rate(a_bucket[5m])) by (le))", "a / on (x) b offset 1d", "a > 1", "a < 1"]
    names = [query.name for query in expression_queries(texts)]
    assert names[:2] == ["a_bucket:histogram_quantile_90_sum_rate", "a_b:value"]
    assert len(set(names)) == 4 and names[::-1] == [query.name for query in expression_queries(texts[::-1])]


def test_faulty_query_is_named(server, settings):
    with pytest.raises(Failure, match=re.escape("to sum(rate(x[. Check prometheus.query.")):
        batches(settings(server, "prometheus.query=sum(rate(x["))


def test_query_that_matches_nothing_is_an_error(server, settings):
    with pytest.raises(Failure, match="has no series to watch in the last 6h"):
        batches(settings(server, "prometheus.query=nothing_here"))


def test_too_many_series_are_refused_before_any_is_read(server, settings, monkeypatch):
    monkeypatch.setattr(catalogue, "SERIES", 10)
    monkeypatch.delattr(reading.Server, "read")
    with pytest.raises(Misuse, match=r"series to watch, and a stream takes 10\. .* Narrow prometheus\.query"):
        batches(settings(server))


def test_missing_path_prefix_is_pointed_out(prometheus, settings):
    with pytest.raises(Failure, match="path prefix"):
        batches(settings(prometheus.removesuffix("/prom")))


def test_inspect_lists_what_is_taken_and_left_out(server, settings, capsys):
    inspect_server(Chosen("default", settings(server), None), as_json=False)
    said = capsys.readouterr().out
    assert re.search(r"http_errors_total:share: \d series, 0.1\n", said)
    for line in "our own: anomaly_monitor_series", "a clock: node_time_seconds", "recording rule: job:x:sum":
        assert line in said


def test_inspect_prints_records_as_json_with_names_masked(prometheus, settings, capsys):
    chosen = settings(prometheus, "prometheus.query=temperature", "redact=web")
    inspect_server(Chosen("default", chosen, None), as_json=True)
    first = capsys.readouterr().out.splitlines()[0]
    assert '"key":"a","series":[{"name":"temperature{job=\\"' in first and "web" not in first
