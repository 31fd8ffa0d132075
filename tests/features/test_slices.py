import itertools
import json
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from monitor.features.slices import cells
from monitor.features.slices.values import SliceNames
from tests.features.watching import Watch, app, iso, shop

FAULT = 36


def places(evidence):
    return [(place.field, place.value) for place in evidence.where]


@pytest.mark.parametrize(
    ("field", "written", "reduced"),
    [
        ("path", "/orders/48213?token=abc", "/orders/<*>"),
        ("path", "/orders/7/items", "/orders/<*>/items"),
        ("path", "/static/app.9e3779b1.js", "/static/app.<*>.js"),
        ("path", "/api/v2/oauth2/users/3f2c1b9a-77aa-4c1e-9d3b-0a1b2c3d4e5f", "/api/v2/oauth2/users/<*>"),
        ("path", "/users/ada@example.net", "/users/<*>"),
        ("path", "/blog/why-we-left-the-cloud", "/blog/<*>"),
        ("path", "https://shop.example:443/list;jsessionid=x", "/list"),
        ("agent", "Mozilla/5.0 (Windows NT 10.0) Chrome/131.0 Safari/537.36", "Chrome"),
        ("agent", "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)", "Googlebot"),
        ("agent", "ShopApp/5.2.17 (Android)", "ShopApp/5.2"),
        ("upstream", "10.9.0.3:8080", "10.9.0.3:8080"),
        ("file", "/var/log/nginx/access.log.2.gz", "/var/log/nginx/access.log"),
        ("file", f"shop-pod2_prod_app-{7:064x}.log", "shop-pod2_prod_app-<*>.log"),
        ("tenant", "password=hunter2", "password=***"),
    ],
)
def test_value_is_reduced_to_what_stays_the_same(field, written, reduced):
    names, which = SliceNames(()).of_field(field, pl.Series([written]))
    assert names["value"][which].item() == reduced


def test_failing_route_is_named_and_shown():
    def change(window, request):
        if request["chance"] < 0.01 or (window >= FAULT and request["path"] == "/pay"):
            request["status"] = 502

    watch = Watch().read(shop(FAULT + 2, change))
    evidence = watch.evidence(FAULT, "status 5xx for path=/pay", "status 5xx for agent=Firefox", "status 5xx")
    assert [reason.feature for reason in evidence.reasons] == ["status 5xx for path=/pay", "status 5xx"]
    assert places(evidence) == [("path", "/pay")]
    assert evidence.examples and all('"POST /pay HTTP/1.1" 502' in line for line in evidence.examples)


def test_two_failing_upstreams_are_both_named():
    def change(window, request):
        request["status"] = 502 if window >= FAULT and request["upstream"] < "10.9.0.3" else 200

    evidence = Watch().read(shop(FAULT + 2, change)).evidence(FAULT, "status 5xx")
    assert sorted(places(evidence)) == [("upstream", "10.9.0.1:80"), ("upstream", "10.9.0.2:80")]


def test_failure_everywhere_names_no_place_and_blames_no_slice():
    def change(window, request):
        request["status"] = 500 if window >= FAULT and request["chance"] < 0.4 else 200

    evidence = Watch().read(shop(FAULT + 2, change)).evidence(FAULT, "status 5xx for path=/")
    assert (evidence.where, [reason.feature for reason in evidence.reasons]) == ([], ["status 5xx"])


def test_slow_upstream_shows_although_it_serves_every_route():
    def change(window, request):
        request["took"] *= 3 if window >= FAULT and request["upstream"] == "10.9.0.2:80" else 1

    watch = Watch().read(shop(FAULT + 2, change))
    slow = watch.series("rt for upstream=10.9.0.2:80")
    assert slow[FAULT] / slow[FAULT - 1] == pytest.approx(3, rel=0.2)
    evidence = watch.evidence(FAULT, "rt p95")
    assert places(evidence) == [("upstream", "10.9.0.2:80")]
    assert "upstream=10.9.0.2:80" in evidence.examples[0]


@pytest.mark.parametrize(
    "harmless", [{"path": "/pay", "took": 0.4}, {"path": "/export", "took": 30}, {"status": 101, "took": 900}]
)
def test_change_in_the_mix_of_requests_is_no_slowdown(harmless):
    def change(window, request):
        request |= harmless if window >= FAULT and request["chance"] < 0.6 else {}

    watch = Watch().read(shop(FAULT + 2, change))
    for name in ("rt median", "rt p95", "rt for upstream=10.9.0.1:80"):
        assert watch.series(name)[FAULT] < 1.3 * watch.series(name)[FAULT - 1]


def test_route_that_vanishes_has_zeros_and_is_named():
    watch = Watch().read(shop(FAULT + 20, lambda window, request: window < FAULT or request["path"] != "/cart"))
    assert [watch.series("lines for path=/cart")[FAULT + n] for n in (0, 18)] == [0, 0]
    evidence = watch.evidence(FAULT, "lines for path=/cart")
    assert (places(evidence), evidence.examples) == ([("path", "/cart")], [])


def test_upstream_that_is_replaced_is_retired_but_the_next_to_go_is_missed():
    def change(window, request):
        if window >= FAULT and request["upstream"] == "10.9.0.4:80":
            request["upstream"] = "10.9.0.5:80"
        return window < 70 or request["upstream"] != "10.9.0.1:80"

    watch = Watch().read(shop(74, change))
    assert max(watch.series("lines for upstream=10.9.0.4:80")) == FAULT - 1
    assert watch.series("lines for upstream=10.9.0.1:80")[71] == 0


@pytest.mark.parametrize(("share", "counted"), [(0.1, False), (0.6, True)])
def test_404s_on_routes_that_never_worked_count_only_as_a_storm(share, counted):
    def change(window, request):
        if window >= FAULT and request["chance"] < share:
            request |= {"path": "/wp-login.php", "status": 404}

    watch = Watch().read(shop(FAULT + 2, change))
    assert (watch.series("status 4xx")[FAULT] > 0) == counted
    assert watch.series("status 4xx for upstream=10.9.0.1:80")[FAULT] == 0


def test_client_that_floods_is_named():
    def change(window, request):
        if window >= FAULT and request["chance"] < 0.5:
            request["client"] = "203.0.113.9"

    watch = Watch().read(shop(FAULT + 2, change))
    assert watch.series("lines of the busiest client")[FAULT] == pytest.approx(60, abs=15)
    evidence = watch.evidence(FAULT, "lines of the busiest client")
    assert places(evidence) == [("client", "203.0.113.9")]
    assert evidence.examples[0].startswith("203.0.113.9 ")


@pytest.mark.parametrize(("slices", "fields"), [("none", set()), (("upstream",), {"upstream"})])
def test_only_the_fields_that_are_asked_for_are_sliced(slices, fields):
    names = Watch(slices=slices).read(shop(10)).features
    assert {name.partition(" for ")[2].partition("=")[0] for name in names if " for " in name} == fields


def entries(windows, entry, lines=40):
    draw = random.Random(0)
    for n in range(windows * lines):
        yield json.dumps({"time": iso(n * 60 // lines), "level": "info", "msg": "job ended"} | entry(n // lines, draw))


def test_field_that_turns_to_failed_is_a_fault_and_no_replacement():
    watch = Watch().read(entries(FAULT + 2, lambda window, _: {"result": "failed" if window >= FAULT else "ok"}))
    assert watch.series("lines with result=failed")[FAULT] == 40
    assert watch.features["lines with result=failed"].kind == "errors"
    assert places(watch.evidence(FAULT, "lines with result=failed")) == [("result", "failed")]


def test_field_with_very_many_values_is_watched_by_its_busiest():
    def entry(window, draw):
        return {"account": "mallory" if window >= FAULT else f"a{draw.randrange(30 + 30 * window)}x"}

    watch = Watch().read(entries(FAULT + 2, entry, lines=100))
    assert watch.series("lines of the busiest account")[FAULT] == 100
    assert not watch.points.filter(pl.col("name").str.contains("lines for account="), window=FAULT).height


def test_file_is_a_slice_only_once_there_are_two():
    watch = Watch().feed(app(20, lambda _: ["INFO served"] * 60), "a.log")
    assert not any("file=" in name for name in watch.features)
    watch.feed([f"{iso(1230)} ERROR cache unreachable"] * 9, "b.log", last=True)
    assert places(watch.evidence(20, "new message: cache unreachable")) == [("file", "b.log")]


def eventful(seed):
    """Requests and messages of one service, with faults, a replacement and a flood of odd values."""
    draw = random.Random(seed)
    for n in range(3000):
        window = n // 75
        said = draw.choice(["served in {} ms from 10.0.0.{}", "cache state=warm {} {}", "sent {} bytes status={}00"])
        entry = {
            "time": iso(n * 0.8),
            "level": "error" if draw.random() < 0.02 + 0.3 * (window == 25) else "info",
            "msg": said.format(draw.randrange(1, 900), draw.randrange(2, 6)) + draw.choice(["", " again", " late"]),
            "pod": draw.choice(["web-a", "web-b", "web-c" if window < 20 else "web-d"]),
        }
        if draw.random() < 0.5:
            path = draw.choice(["/", "/cart", "/" + "".join(draw.choices("ghijklmnop", k=3))])
            entry |= {"path": path, "status": draw.choice([200] * 8 + [404, 500]), "client": f"10.1.1.{n % 9}"}
            entry["duration_ms"] = draw.randrange(5, 9)
        yield json.dumps(entry)


@pytest.mark.parametrize(("seed", "settings", "most"), [(0, {}, 3000), (1, {}, 12), (2, {"key": "pod"}, 3000)])
def test_points_and_lines_do_not_depend_on_how_the_input_was_cut(seed, settings, most, monkeypatch):
    monkeypatch.setattr(cells, "MOST_CELLS", most)
    lines = list(eventful(seed))
    whole, pieces = Watch(**settings).read(lines), Watch(**settings)
    edges = [0, *sorted(random.Random(seed).sample(range(1100, 2900), 14))]
    for turn, (start, stop) in enumerate(itertools.pairwise(edges)):
        pieces.feed(lines[start:stop])
        if turn % 3 == 2:
            pieces.restart()
    pieces.read(lines[edges[-1] :])
    assert_frame_equal(pieces.points, whole.points, check_exact=True)
    assert pieces.evidence(39, "level error") == whole.evidence(39, "level error")


def test_client_that_is_to_be_masked_is_named_by_its_mask_and_never_stored():
    def change(window, request):
        request["client"] = "203.0.113.9" if window >= FAULT and request["chance"] < 0.5 else request["client"]

    lines = list(shop(FAULT + 2, change))
    watch = Watch(redact=(r"203\.0\.113",)).feed(lines[: FAULT * 120 + 90]).restart()
    assert b"10.0.0." in watch.stored and b"203.0.113" not in watch.stored
    evidence = watch.read(lines[FAULT * 120 + 90 :]).evidence(FAULT, "lines of the busiest client")
    assert places(evidence) == [("client", "***.9")]


def test_stored_state_holds_no_secret():
    def change(_, request):
        request |= {"path": "/reset?token=hunter2", "status": 500, "agent": "tool password=hunter2"}

    watch = Watch().feed(shop(12, change)).restart()
    assert b"/reset" in watch.stored and b"hunter2" not in watch.stored


@pytest.mark.parametrize(("by_timer", "missed"), [(True, True), (False, False)])
def test_host_that_writes_in_bursts_is_missed_only_if_they_are_regular(by_timer, missed):
    draw = random.Random(0)

    def lines(window):
        writes = window % 3 == 0 if by_timer else draw.random() < 0.4
        return ["web app: served"] * 30 + ["batch app: served"] * 10 * writes

    assert bool(Watch().read(app(100, lines)).series("lines for host=batch")) == missed


def test_upstream_that_is_tried_in_vain_is_named_although_another_serves():
    def change(window, request):
        if window >= FAULT and request["upstream"] == "10.9.0.2:80":
            request["upstream"] = "10.9.0.2:80, 10.9.0.3:80"
        request["upstream"] = f'"{request["upstream"]}"'

    watch = Watch().read(shop(FAULT + 2, change))
    assert places(watch.evidence(FAULT, "lines with failed_upstream=10.9.0.2:80")) == [("upstream", "10.9.0.2:80")]
    assert "10.9.0.2:80, " in watch.evidence(FAULT, "lines for upstream=10.9.0.2:80").examples[0]


def test_route_with_a_name_in_it_is_learnt_and_named():
    draw = random.Random(0)

    def change(window, request):
        if request["chance"] < 0.1:
            request["path"] = f"/users/{''.join(draw.choices('ghijklmnop', k=6))}/profile"
            request["status"] = 500 if window >= FAULT else 200

    watch = Watch().read(shop(FAULT + 2, change))
    evidence = watch.evidence(FAULT, "status 5xx for path=/users/<*>/profile")
    assert places(evidence) == [("path", "/users/<*>/profile")]


def test_route_that_took_no_measurable_time_can_slow_down():
    def change(window, request):
        request["took"] = 0.2 if window >= FAULT and request["path"] == "/cart" else 0

    slow = Watch().read(shop(FAULT + 2, change)).series("rt for path=/cart")
    assert [slow[FAULT - 1], slow[FAULT]] == pytest.approx([0.001, 0.2], rel=0.01)
