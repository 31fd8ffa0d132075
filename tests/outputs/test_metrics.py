import re
import subprocess
import time
from pathlib import Path

import polars as pl
import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from monitor.config import Config, Kafka, Settings
from monitor.core import limits
from monitor.core.health import Health, Vitals
from monitor.core.incident import Incident, Place, Reading
from monitor.core.outcome import VERDICTS, Outcome
from monitor.core.records import REJECTED
from monitor.outputs.meter import LINGER, Meter
from monitor.outputs.metrics import READINGS, Exporter
from tests.harness import ROOT, program

GOLDEN = Path(__file__).with_name("scrape.txt")
OPEN = Incident(id="7f3a", stream="web", key="eu", start=100.0, score=7.0, feature="status 5xx", reasons=[])
OPEN = replace(
    OPEN, group="7f3a", where=[Place("path", "/cart", 0.94)], readings=[Reading("eu", "status 5xx", 212, 3, 0, 12)]
)
CLOSED = replace(OPEN, end=160.0, outcome="recovered")


def scored(*scores):
    rows = [{"score": score, "anomaly": None if score is None else score > 3} for score in scores]
    return pl.DataFrame(rows, schema=VERDICTS)


def rejected(*reasons):
    return pl.DataFrame([{"reason": reason} for reason in reasons], schema=REJECTED)


def scrape(meter, settings=None, **config):
    config = Config(streams={"web": settings or Settings()}, **config)
    return Exporter(lambda: [meter], Vitals(heartbeat=1000.0), lambda: config).scrape().decode()


def incidents(text, name="open"):
    families = {family.name: family for family in text_string_to_metric_families(text)}
    samples = families[f"anomaly_monitor_incident_{name}"].samples
    return [(each.labels, each.value) for each in samples if each.labels.get("id") != ""]


def meter_with(*open_incidents):
    meter = Meter("web")
    meter.health = Health(open_incidents=open_incidents)
    return meter


@pytest.fixture
def busy(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    meter = Meter("web")
    meter.health = Health(model_ready=True, warmup_ratio=1, score_threshold=3, open_incidents=(OPEN,), lag_bytes=42)
    meter.add(Outcome(5, rejected("ignored", "malformed"), scored(None, 0.25, 3.0)), 990.0)
    meter.add(Outcome(3, rejected("malformed"), scored(7.0, 500.0), (OPEN,)), 995.0)
    return scrape(meter, external_url="https://monitor.example/", alertmanager="http://127.0.0.1:9093")


def test_whole_scrape_is_the_golden_one(busy):
    ours = re.sub(r"(?m)^(# \w+ )?process_.*\n", "", busy)
    assert re.sub(r'(python|version)="[^"]*"', r'\1="X"', ours) == GOLDEN.read_text()
    assert "\nprocess_resident_memory_bytes " in busy


def test_promtool_finds_nothing_to_lint(busy):
    done = subprocess.run([program("promtool"), "check", "metrics"], input=busy, text=True, capture_output=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_docs_list_every_metric_and_rules_use_no_other(busy):
    exported = set(re.findall(r"# TYPE anomaly_monitor_(\w+)", busy))
    rows = re.findall(r"(?m)^\| (`.*?) \| (?:counter|gauge|histogram)", (ROOT / "docs/metrics.md").read_text())
    assert set(re.findall(r"`(\w+)", " ".join(rows))) == exported
    assert set(re.findall(r"anomaly_monitor_(\w+)", (ROOT / "prometheus/rules.yml").read_text())) <= exported


def test_every_metric_of_a_stream_exists_before_its_first_record(busy):
    def names(text):
        return set(re.findall(r'(?m)^anomaly_monitor_(\w+)\{.*stream="web"', text))

    assert names(busy) - names(scrape(Meter("web"))) == {
        f"incident_{name}" for name in ("keys", "where", "value", "expected", "low", "high")
    }


def test_highest_score_is_kept_for_a_minute():
    meter = Meter("web")
    for now, score in [(0.0, 9.0), (1.0, 1.0), (30.0, 2.0)]:
        meter.add(Outcome(1, verdicts=scored(score)), now)
    assert [meter.highest(now) for now in (59, 75, 100)] == [9, 2, 0]
    assert meter.recent() == [(0, 9), (30, 2)]


def test_backlog_is_plotted_at_its_own_times_and_only_its_end_is_kept():
    meter, verdicts = Meter("web"), scored(None, *map(float, range(1, 8000)))
    for half in verdicts.with_columns(time=pl.int_range(8000).cast(float)).iter_slices(7005):
        meter.add(Outcome(verdicts=half), 1e9)
    assert meter.recent() == [(start, start + 9) for start in range(4400, 8000, 10)]


def test_share_rejected_forgets_the_past_and_what_was_ignored():
    meter = Meter("web")
    meter.add(Outcome(1000), 1.0)
    meter.add(Outcome(8, rejected(*["ignored"] * 4, *["malformed"] * 3)), 7200.0)
    assert meter.rejected_share == pytest.approx(0.75)


def test_incident_that_fell_between_two_scrapes_is_seen_at_zero_for_a_while():
    meter, now = Meter("web"), time.time()
    meter.add(Outcome(incidents=(OPEN, CLOSED)), now)
    assert incidents(scrape(meter)) == [(incidents(scrape(meter_with(OPEN)))[0][0], 0)]
    assert meter.incidents == 1
    assert meter.paging(now + LINGER + 1) == []


def test_incident_from_the_past_is_counted_but_not_exported():
    meter = meter_with(replace(OPEN, pages=False))
    meter.add(Outcome(incidents=(replace(OPEN, pages=False), replace(CLOSED, id="b", pages=False))), time.time())
    assert (meter.incidents, incidents(scrape(meter))) == (1, [])


def test_past_the_cap_the_critical_and_the_newest_incidents_keep_their_series():
    many = [replace(OPEN, id=str(start), group=str(start), start=start) for start in range(1, 501)]
    meter = meter_with(replace(OPEN, id="0", start=0, severity="critical"), *many)
    exported = {int(labels["id"]) for labels, _ in incidents(scrape(meter))}
    assert exported == {0, *range(502 - limits.INCIDENT_SERIES, 501)}


def test_series_from_prometheus_comes_out_under_its_own_labels():
    name = r'cpu_seconds_total:rate{id="/a\"b\\",job="node",stream="out"}'
    incident = replace(OPEN, where=[Place("pod", "db-1")], readings=[Reading("db-1", name, 0.9, 0.1, None, 0.3)])
    text = scrape(meter_with(incident), Settings(input=("http://127.0.0.1:9090",)))
    ours = {"stream": "web", "incident": "7f3a", "metric": "cpu_seconds_total:rate"}
    theirs = {"id": '/a"b\\', "job": "node", "exported_stream": "out", "pod": "db-1"}
    assert (incidents(text, "expected"), incidents(text, "low")) == ([(ours | theirs, 0.1)], [])


def test_bands_are_capped_and_quote_no_message():
    names = ["message: disk is full", *(f"column{number}" for number in range(500))]
    text = scrape(meter_with(replace(OPEN, readings=[Reading(None, name, 1, 2, 0, 3) for name in names])))
    assert len(incidents(text, "value")) == READINGS and "disk" not in text


def test_session_id_is_no_label():
    secret = {"key": "s3cr3t", "where": [Place("sid", "s3cr3t")], "readings": [Reading("s3cr3t", "lines", 1, 2, 0, 3)]}
    text = scrape(meter_with(replace(OPEN, **secret)), Settings(session="sid"))
    assert len(incidents(text)) == 1 and "s3cr3t" not in text


def test_odd_key_is_cut_and_does_not_break_the_scrape():
    ((labels, _),) = incidents(scrape(meter_with(replace(OPEN, key='a"}\n\\\udc80' + "x" * 1000))))
    assert labels["key"] == 'a"} \\�'.ljust(limits.LABEL_CHARACTERS, "x")


def test_kafka_worker_names_its_group_on_every_series_of_the_stream():
    text = scrape(meter_with(OPEN), Settings(input=("kafka://logs",), kafka=Kafka(group="g")))
    assert text.count('consumer_group="g"') == text.count('stream="web"') > 0


def test_first_of_a_group_stays_while_another_follows_it_and_a_critical_one_follows_no_warning():
    first, second = replace(OPEN, id="a", group="a"), replace(OPEN, id="b", group="a", start=40.0)
    worse = replace(OPEN, id="c", group="a", severity="critical")
    meter, config = Meter("web"), Config(streams={"web": Settings()})
    exporter = Exporter(lambda: [meter], Vitals(), lambda: config)

    def exported(*still_open):
        meter.health = Health(open_incidents=still_open)
        return {labels["id"]: (labels["follows"], value) for labels, value in incidents(exporter.scrape().decode())}

    assert exported(second, first) == {"a": ("", 1), "b": ("a", 1)}
    assert exported(second, worse) == {"a": ("", 0), "b": ("a", 1), "c": ("", 1)}
    assert exported(second) == {"a": ("", 0), "b": ("a", 1)}
    assert exported() == {}
