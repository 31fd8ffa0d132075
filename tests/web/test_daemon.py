"""The pages of a real daemon, with real incidents."""

import json
import time

from tests.harness import Daemon, free_port, results, until
from tests.servers import Alertmanager
from tests.web.made_up import access_log, nginx


def configured(folder, stream="shop", **settings):
    """Returns the arguments for a daemon on a log whose last half hour has been bad."""
    if not (log := folder / "access.log").exists():
        log.write_text(access_log(until=time.time()))
    (folder / "config.yaml").write_text(json.dumps({"streams": {stream: {"input": [str(log)]}}, **settings}))
    return "--config", folder / "config.yaml"


def test_alerts_link_leads_through_nginx_under_a_path_to_pages_whose_links_and_buttons_work(browser, tmp_path):
    front, state = f"127.0.0.1:{free_port()}", ("--state-dir", tmp_path / "state")
    settings = {"external_url": f"http://{front}/ops/anomalies", "public_pages": True, "page_actions": True}
    with Alertmanager(tmp_path) as alertmanager:
        alertmanager.start()
        with (
            Daemon(tmp_path, *configured(tmp_path, alertmanager=alertmanager.url, **settings), *state) as daemon,
            nginx(tmp_path, front, f"location /ops/anomalies/ {{ proxy_pass {daemon.url}/; }}"),
        ):
            link = until(alertmanager.told)[0]["annotations"]["link"]
            id = link.removeprefix(f"{settings['external_url']}/incidents/")
            until(lambda: id in [each["id"] for each in results("incidents", *state)])
            browser.open(link, 390)
            assert "is still going on" in browser.texts(".course")[0]
            assert any('"GET /pay?card=*** HTTP/1.1" 502' in line for line in browser.texts(".lines pre"))
            browser.follow("Dismiss")
            assert (browser.driver.current_url, browser.texts("header .badge")[1]) == (link, "dismissed")
            until(lambda: results("incidents", id, *state)[0]["outcome"] == "dismissed")
            browser.follow("All series then")
            until(lambda: browser.driver.refresh() or browser.plots("#why"))
            assert "open then" in browser.texts(".verdict")[0]
            for step in "Show", "Incidents", "Filter", "Now":
                browser.follow(step)
                assert browser.driver.current_url.startswith(f"{settings['external_url']}/")
                browser.check(390)
            assert browser.all("#latest .row")[0].get_attribute("href").startswith(settings["external_url"])


def test_pages_and_buttons_work_with_no_state_directory(browser, tmp_path):
    with Daemon(tmp_path, *configured(tmp_path, page_actions=True)) as daemon:
        daemon.reach("incident_open", 1)
        browser.open(f"{daemon.url}/incidents?stream=shop&open=1")
        browser.follow(browser.all(".row")[0])
        browser.follow("Pause for 30m")
        daemon.reach("paused", 1)
        until(lambda: browser.driver.refresh() or browser.texts("header .badge")[1] == "dismissed")


def test_renamed_stream_leaves_no_incident_open(tmp_path):
    state = ("--state-dir", tmp_path / "state")
    for name in "shop", "store":
        with Daemon(tmp_path, *configured(tmp_path, name), *state) as daemon:
            daemon.reach("incident_open", 1)
            assert daemon.stop() == 0
    outcomes = {each["stream"]: each["outcome"] for each in results("incidents", *state)}
    assert outcomes == {"shop": "ended", "store": None}
