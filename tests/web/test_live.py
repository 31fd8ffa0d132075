import shlex
import time

import polars as pl
import pytest

from monitor.core.health import Vitals
from monitor.core.incident import Reason
from monitor.core.outcome import VERDICTS, Outcome
from monitor.core.records import REJECTED
from monitor.web import views
from tests.harness import Daemon, call, until
from tests.web.made_up import START, access_log, incident, meter, serving, trace

MARKUP = "</title></pre><script>alert(1)</script><img src=x>$\\frac$ 日本"


def scored(made, score, now):
    verdicts = pl.DataFrame([{"score": score, "anomaly": score > 6}], schema=VERDICTS)
    made.add(Outcome(records=1_000, verdicts=verdicts), now)
    return made


def test_status_page_tells_each_streams_state_and_leads_to_its_incidents(browser):
    now = time.time()
    garbled = meter("garbled")
    garbled.add(Outcome(5, pl.DataFrame([{"reason": "malformed"}] * 4, schema=REJECTED)), now)
    meters = [
        scored(scored(meter("web", open_incidents=(incident(),)), 1.0, now - 60), 14.0, now),
        meter("quiet"),
        meter("new", model_ready=False, warmup_ratio=0.42, warmup_left="120 more samples"),
        garbled,
        meter("upgrading", paused_until=now + 7_500),
    ]
    later = incident(id="later", start=START + 3_600, end=START + 4_200, outcome="recovered", key=None, score=7.0)
    with serving(meters, [later, incident(score=6.5)], Vitals(state_ok=False)) as server:
        browser.open(f"http://{server.address}/")
        states = ["web incident", "quiet watching", "new warming up", "garbled blind", "upgrading paused"]
        assert browser.texts("h2") == states
        assert browser.facts("section:first-of-type")["Records"] == "2,000"
        assert browser.plots() == ["Recent scores of web against the threshold"]
        [page] = browser.texts("main")
        assert "The state could not be saved" in page
        assert "42% done. Scoring starts after 120 more samples." in page
        assert "80% of its latest records were rejected" in page
        assert "for another 2h" in page
        assert browser.texts(".row") == [
            "2026-01-02 03:04:05 host-3 status 5xx: 212, expected 4 score 14.2 open",
            "2026-01-02 04:04:05 10m status 5xx: 212, expected 4 score 7.0 recovered",
        ]
        browser.all(".row")[0].click()
        assert browser.facts("header")["Highest score"] == "14.2"
        browser.all("nav a")[0].click()
        assert browser.texts("h1") == ["Status"]


@pytest.mark.parametrize(("width", "plot_width"), [(1200, 920), (360, 340)])
def test_incident_page_says_what_changed_and_how_to_dismiss_it(browser, width, plot_width):
    closed = incident(end=START + 600, outcome="recovered")
    with serving(stored=[closed], state_dir="/srv/my state") as server:
        browser.open(f"http://{server.address}/incidents/3f9a61c2", width)
    assert browser.texts("h1") == ["status 5xx: 212, expected 4 recovered"]
    assert browser.facts("header") == {
        "Stream": "web",
        "Key": "host-3",
        "Began (UTC)": "2026-01-02 03:04:05",
        "Lasted": "10m",
        "Highest score": "14.2",
    }
    assert browser.texts("tbody tr") == ["status 5xx 212 4 ▲ 53×", "bytes 30,000 120,000 ▼ 75%"]
    assert browser.plots() == ["status 5xx against its expected range", "bytes against its expected range"]
    assert f"width%3D%22{plot_width}pt" in browser.all("img")[0].get_property("currentSrc").replace("=", "%3D")
    assert browser.all(".lines pre")[1].text == "Traceback (most recent call last):\n    KeyError: 'price'"
    assert browser.texts(".command") == ["anomaly-monitor label 3f9a61c2 normal --state-dir '/srv/my state'"]


def test_real_incident_is_shown_and_its_command_labels_it(browser, tmp_path):
    def fault():
        browser.open(daemon.url)
        return [row for row in browser.all("a.row") if "2026-01-02 10:00:00" in row.text and "recovered" in row.text]

    with Daemon(tmp_path, "--state-dir", tmp_path / "state") as daemon:
        daemon.write(access_log())
        daemon.reach("incidents_total", 1)
        until(fault)[0].click()
        browser.check()
        assert "status 5xx against its expected range" in browser.plots()
        assert any('"GET /pay?card=*** HTTP/1.1" 502' in line for line in browser.texts(".lines pre"))
        assert "will not page again" in call(*shlex.split(browser.texts(".command")[0])[1:]).stderr
        browser.open(f"{daemon.url}/incidents/{shlex.split(browser.texts('.command')[0])[2]}")
        assert "taken back" in call(*shlex.split(browser.texts(".command")[0])[1:]).stderr


def test_log_text_stays_text_and_long_words_fit_a_phone(browser):
    odd = incident(
        **dict.fromkeys(("stream", "key", "feature", "source"), MARKUP),
        reasons=[Reason(MARKUP, None, None), Reason("w" * 300, 1e300, 0)],
        examples=[f"\x1b[31m{MARKUP}\x1b[0m\x00", "w" * 2_000],
        traces=[trace(MARKUP, 1, 2)],
    )
    with serving([meter(MARKUP)], [odd]) as server:
        browser.open(f"http://{server.address}/", 360)
        assert browser.texts("h2") == [f"{MARKUP} watching"]
        browser.open(f"http://{server.address}/incidents/3f9a61c2", 360)
    assert browser.all("script") == []
    assert browser.plots() == [f"{MARKUP} against its expected range"]
    assert browser.texts(".lines pre")[0] == f"{MARKUP}\ufffd"


def test_page_may_load_nothing(browser):
    with serving(stored=[incident(start=None, traces=[], examples=[])]) as server:
        browser.open(f"http://{server.address}/incidents/3f9a61c2")
        assert browser.facts("header")["Began"] == "line 48,211"
        assert "This daemon stores nothing" in browser.texts("main")[0]
        fetched = "fetch('/healthz').then(() => arguments[0]('fetched'), () => arguments[0]('refused'))"
        assert browser.driver.execute_async_script(fetched) == "refused"
    assert "Content Security Policy" in browser.driver.get_log("browser")[0]["message"]


def test_stream_is_blind_after_an_hour_without_a_record():
    silent = scored(meter(), 1.0, START)
    assert views.stream_view(silent, [], START, START + 3_500).state == "watching"
    view = views.stream_view(silent, [], START, START + 3_720)
    assert (view.state, view.notes) == ("blind", ["No record has come for 1h 2m."])


def test_old_open_incident_is_listed_above_many_newer_ones():
    closed = [incident(id=str(n), start=START + n, outcome="recovered") for n in range(1, 31)]
    view = views.stream_view(meter(open_incidents=(incident(),)), [*closed, incident(stream="other")], START, START)
    assert [each.id for each in view.incidents] == ["3f9a61c2", *map(str, range(30, 11, -1))]
    assert view.unlisted == 11
