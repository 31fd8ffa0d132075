"""The daemon's pages in a real browser, on made-up incidents."""

import base64
import re
import subprocess
import time
from types import SimpleNamespace

import polars as pl
import pytest

from monitor.core.health import Vitals
from monitor.core.incident import Place, Reason, Signature
from monitor.core.outcome import Outcome
from monitor.core.records import REJECTED
from monitor.web.times import moment
from tests.harness import ROOT
from tests.web.made_up import NOW, START, fleet, get, incident, meter, scored, serving, trace

MARKUP = "</title></pre><script>alert(1)</script><img src=x>\"'&$\\frac$ 日本"
PAGES = ("/", "/incidents", "/incidents/route", "/incidents/silent", "/stream?name=hosts", "/stream?name=mail")


@pytest.fixture(scope="module")
def fleet_server():
    with serving(*fleet(now=NOW), page_actions=True) as server:
        yield server


@pytest.fixture
def site(fleet_server, monkeypatch):
    """The address of a daemon with 40 hosts and 500 closed incidents, two minutes after NOW."""
    monkeypatch.setattr("monitor.web.site.time", SimpleNamespace(time=lambda: NOW + 120))
    return f"http://{fleet_server.address}"


def test_first_screen_puts_trouble_first_and_by_event(browser, site):
    browser.open(site)
    assert browser.texts("h1") == ["1 critical event, 1 warning, 1 blind stream"]
    assert browser.driver.title.startswith("1 critical event, 1 warning, 1 blind stream · shop: status 5xx on /api/")
    critical, blind, silent = browser.texts(".event")
    assert "hosts/web-01 cpu: 97, expected 21" in critical
    assert critical.endswith("and 6 more in this event")
    assert blind == "mail cannot do its job /var/log/mial.log does not exist. Check the path in `input`."
    assert silent.startswith("hosts/web-33: silent for 21m warning It was last heard at 2026-01-02 03:41:00")
    states = ["shop critical 2m ago", "hosts warning 2m ago", "mail blind none yet", "db watching 2m ago"]
    assert browser.texts("#streams tbody tr") == states


def test_no_state_hides_another_and_each_says_why(browser):
    now = time.time()
    garbled, ended = meter("garbled", open_incidents=(incident(),)), meter("ended", last_time=now - 4 * 86400 - 5)
    garbled.add(Outcome(5, pl.DataFrame([{"reason": "malformed"}] * 4, schema=REJECTED)), now)
    ended.last_record = now
    new = meter("new", model_ready=False, warmup_ratio=0.42, warmup_seconds=900)
    with serving(
        [meter("upgrading", paused_until=now + 7_230), new, ended, garbled], vitals=Vitals(state_ok=False)
    ) as server:
        browser.open(f"http://{server.address}/")
    assert browser.texts("#streams td:nth-child(2)") == [
        "warning blind",
        "blind",
        "paused Nothing pages for another 2h.",
        "warming up The warm-up is 42% done. Scoring starts in about 15m.",
    ]
    assert browser.texts(".age")[1] == "4d ago"
    assert browser.texts(".blind p") == [
        "80% of its latest records were rejected.",
        "It has no record from the last 4d.",
    ]
    assert browser.texts(".trouble")[0].startswith("The state could not be saved")


def test_log_that_stopped_is_blind_although_its_empty_windows_go_on():
    stopped = meter(last_time=time.time())
    stopped.last_record = time.time() - 7205
    with serving([stopped]) as server:
        assert "It has no record from the last 2h." in get(server.address, "/").text


@pytest.mark.parametrize(("days", "heading"), [(2, "All is well"), (8, "1 blind stream")])
def test_error_log_that_is_usually_quiet_is_blind_only_after_a_week(days, heading):
    with serving([meter(series=5, last_time=time.time() - days * 86400)]) as server:
        assert f"<h1>{heading}</h1>" in get(server.address, "/").text


def test_event_page_tells_what_where_since_when_and_how_it_stands(browser, site):
    browser.open(f"{site}/incidents/route", 390)
    assert browser.texts("h1, .course") == [
        "shop: status 5xx on /api/payments (94% of them), all from upstream 10.9.0.3: 212 in 5 minutes, expected 3",
        "It began at 2026-01-02 03:49:00, 13m ago, and is still going on: now 180 in 5 minutes, expected 3.",
    ]
    assert browser.texts("#where tbody tr") == [
        "path /api/payments 94% 199 0.4 ▲ 498×",
        "upstream 10.9.0.3 100% 212 1 ▲ 212×",
    ]
    assert browser.texts("#changed tbody tr")[0] == "status 5xx in 5 minutes 212 3 ▲ 70.7× 180"
    assert browser.plots() == ["status 5xx against its expected range", "request_time against its expected range"]
    browser.all("#event summary")[0].click()
    hosts = [f"hosts/web-0{number}" for number in range(1, 10)]
    assert browser.texts("#event .what b") == [*hosts[:7], "shop", *hosts[7:]]


def test_keys_of_one_event_are_each_shown_against_normal_but_named_only_by_their_own_incident(browser):
    both = {"where": [Place("host", "b"), Place("host", "a")], "group": "g"}
    a, b = (
        incident(id=key, key=key, reasons=[Reason("cpu", seen, 20)], **both) for key, seen in (("a", 60), ("b", 90))
    )
    with serving([meter(open_incidents=(a, b), last_time=time.time() - 7205)], [a, b]) as server:
        browser.open(f"http://{server.address}/incidents/a")
        assert browser.texts("h1") == ["web/a: cpu: 60, expected 20"]
        assert browser.texts(".course")[0].endswith("was still going on at the last record, 2h ago.")
        assert browser.texts("#where tbody tr") == ["host b cpu 90 20 ▲ 4.5×", "host a cpu 60 20 ▲ 3×"]
        browser.follow("b")
        assert browser.texts(".row .what") == ["web/b cpu: 90, expected 20"]


def test_closed_incident_lasted_to_the_end_of_its_last_window_and_a_huge_value_fits_a_phone(browser):
    huge = incident(end=START + 1500, step=300, outcome="recovered", reasons=[Reason("bytes", 3e10, 4e8)])
    with serving(stored=[huge]) as server:
        browser.open(f"http://{server.address}/incidents/3f9a61c2", 390)
    assert browser.texts(".course") == ["It began at 2026-01-02 03:04:05, and recovered after 30m."]
    assert browser.texts("#changed td") == ["bytes", "30 G", "400 M", "▲ 75×"]
    assert max(cell.size["height"] for cell in browser.all("#changed td")) < 30
    assert browser.all(".lines pre")[1].text == "Traceback (most recent call last):\n    KeyError: 'price'"


def test_every_incident_can_be_reached(site):
    found, path = [], "incidents"
    while path:
        page = get(site.removeprefix("http://"), f"/{path}").text
        found += re.findall(r'class="row" href="./incidents/(\w+)"', page)
        path = (older := re.search(r'rel="next" href="(.*?)#', page)) and older[1]
    assert sorted(found) == sorted(each.id for each in fleet(now=NOW)[1])


def test_incidents_are_filtered_and_the_week_has_a_lane_for_each_key(browser, site):
    browser.open(f"{site}/incidents")
    assert (browser.texts("h1"), len(browser.all(".week > a"))) == (["511 incidents"], 41)
    browser.fill(stream="hosts", place="web-0*", severity="critical", **{"from": "2025-12-28", "to": "2025-12-31"})
    browser.follow("Filter")
    wanted = [
        moment(each.start)
        for each in fleet(now=NOW)[1]
        if (each.key or "").startswith("web-0") and each.severity == "critical"
        if moment(each.end + 60) >= "2025-12-28" and moment(each.start) < "2026"
    ]
    assert [text[:19] for text in browser.texts("#list .when")] == wanted[::-1] != []
    assert len(browser.all(".week rect")) == len(wanted)
    browser.follow(browser.all(".week rect")[0])
    assert browser.texts("header .badge")[0] == "critical"


def test_stream_page_says_why_it_did_not_page(browser, site):
    browser.open(site)
    browser.follow("hosts")
    browser.fill(at="01:00")
    browser.follow("Show")
    assert re.search(r"No series went far enough .* came [78]\d% of the way", browser.texts(".verdict")[0])
    assert browser.texts("#why tbody a")[0] == "web-17 disk_read_bytes"
    assert browser.texts("h3") == ["The 20 nearest to paging, of 120 series"]
    last = browser.texts("#why tbody a")[-1]
    browser.follow(last)
    assert [caption.startswith(last) for caption in browser.texts("#why figcaption")] == [True]
    browser.fill(find="LOAD", key="web-40")
    browser.follow("Show")
    browser.follow("4d")
    assert browser.plots() == ["load against its expected range"]
    assert browser.texts("#why .across:not(.minor)")[0].endswith(" Dec")


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/stream?name=hosts&at=teatime", 400, "which is no time. Give one such as 03:15"),
        ("/stream?name=hosts&at=2020-01-01", 200, "Nothing is kept of that time, only the 3d 23h from 2025-12-29"),
        ("/stream?name=hosts&find=%00%25&span=9", 200, "No series that matches had a value then."),
        ("/stream?name=db", 200, "No series is kept of this stream."),
        ("/stream?name=gone", 404, "There is no stream gone."),
        ("/incidents?severity=bad", 400, "Give warning or critical."),
        ("/incidents?to=9999-12-31", 400, "which is no time."),
        ("/incidents?page=99999999999999999999999&path=x&self=y", 200, "Page 11 of 11"),
        ("/incidents?page=-1&place=%ff%5c", 200, "No stored incident matches."),
    ],
)
def test_odd_request_gets_a_plain_answer(site, path, status, words):
    reply = get(site.removeprefix("http://"), path)
    assert (reply.status, words in reply.text) == (status, True)


def test_dismissal_says_what_it_covers_shows_at_once_and_can_be_undone(browser):
    shared = incident(key=None, keys=2, signature=Signature(keys=["a", "b"], off={"cpu": (0, 9)}))
    with serving([meter(open_incidents=(shared,))], [shared], page_actions=True) as server:
        browser.open(f"http://{server.address}/incidents/3f9a61c2", 390)
        assert re.search("A change in cpu, .* no longer page for a and b in web", browser.texts(".action")[0])
        browser.follow("Dismiss")
        assert (browser.texts("header .badge")[1], server.store.labels()) == ("dismissed", {"3f9a61c2": "normal"})
        assert "<h1>All is well" in get(server.address, "/").text
        browser.follow("Undo")
        assert (browser.texts("header .badge")[1], server.store.labels()) == ("open", {})
        browser.follow("Confirm")
        assert server.store.labels() == {"3f9a61c2": "anomaly"}
        browser.check(390)


def test_pause_from_a_page_covers_one_stream_and_its_undo_leaves_a_planned_one(browser):
    with serving([meter("web"), meter("db")], page_actions=True) as server:
        now = time.time()
        server.store.pause("web", now, now + 900, start=now + 600)
        browser.open(f"http://{server.address}/stream?name=web")
        browser.follow("Pause for 2h")
        [(start, until), _] = server.store.pauses("web", now)
        assert (browser.texts("h1"), round(until - start), server.store.pauses("db", now)) == (["web paused"], 7200, [])
        browser.follow("End this pause")
        assert server.store.pauses("web", time.time()) == [(now + 600, now + 900)]
        browser.follow("Call it off")
        assert (browser.texts("h1"), server.store.pauses("web", time.time())) == (["web watching"], [])


def test_without_buttons_the_commands_work_as_printed(browser, tmp_path, monkeypatch):
    def run(number):
        browser.open(f"http://{server.address}/incidents/3f9a61c2")
        command = browser.texts(".command")[number].removeprefix("sudo ")
        subprocess.run(command, shell=True, check=True, cwd="/", env={"PATH": "/bin", "PYTHONPATH": ROOT})

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("monitor.web.telling._SYSTEM_PATH", "/bin")
    with serving([meter()], [incident()], state_dir="my state") as server:
        run(0)
        assert server.store.labels() == {"3f9a61c2": "normal"}
        run(1)
        assert len(server.store.pauses("web", time.time())) == 1
        run(1)
        assert server.store.pauses("web", time.time()) == []


def test_log_text_stays_text_and_long_words_fit_a_phone(browser):
    odd = incident(
        **dict.fromkeys(("key", "feature", "source", "group"), MARKUP),
        stream="hosts",
        reasons=[Reason(MARKUP, None, None), Reason("w" * 300, 1e300, 0)],
        where=[Place(MARKUP, MARKUP), Place("path", "w" * 300, 0.5)],
        examples=[f"\x1b[31m{MARKUP}\x1b[0m\x00", "w" * 2_000],
        traces=[trace(MARKUP, 1, 2)],
    )
    meters = [meter("hosts", open_incidents=(odd,), problems=(MARKUP,)), meter("w" * 99)]
    with serving(meters, [odd], scored([START], [MARKUP, "w" * 999], [MARKUP], 2), page_actions=True) as server:
        for path in "/", "/incidents", "/stream?name=hosts", "/incidents/3f9a61c2":
            browser.open(f"http://{server.address}{path}", 360)
            assert (browser.all("script, img"), MARKUP in browser.texts("main")[0]) == ([], True)
        assert browser.plots() == [f"{MARKUP} against its expected range"]
        assert browser.texts(".lines pre")[0] == f"{MARKUP}\ufffd"
        browser.follow(browser.all("#where a")[0])
        assert browser.texts("h1") == ["1 incident"]


def test_page_may_load_nothing(browser):
    with serving(stored=[incident(start=None, traces=[], examples=[])]) as server:
        browser.open(f"http://{server.address}/incidents/3f9a61c2")
        assert browser.texts(".course") == ["It peaked at line 48,211, and is still going on."]
        assert "This daemon stores nothing" in browser.texts("main")[0]
        fetched = "fetch('/healthz').then(() => arguments[0]('fetched'), () => arguments[0]('refused'))"
        assert browser.driver.execute_async_script(fetched) == "refused"
    assert "Content Security Policy" in browser.driver.get_log("browser")[0]["message"]


@pytest.mark.parametrize(("width", "look"), [(390, "dark"), (1200, "light"), (720, "print")])
def test_every_page_fits_and_is_dark_only_on_a_dark_screen(browser, site, width, look):
    for path in PAGES:
        browser.open(site + path, width, look)
        ink = browser.all("h1")[0].value_of_css_property("color")
        assert (int(re.findall(r"\d+", ink)[0]) > 128) == (look == "dark")
        paper = browser.all("body")[0].value_of_css_property("background-color")
        assert (int(re.findall(r"\d+", paper)[0]) > 128) == (look != "dark")
    assert any(form.is_displayed() for form in browser.all("form")) == (look != "print")
    if look == "print":
        assert base64.b64decode(browser.driver.print_page()).startswith(b"%PDF")
