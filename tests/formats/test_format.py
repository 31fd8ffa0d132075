"""A sample of each format in the registry. Those under samples/ were written by the real programs."""

import json
import re
from pathlib import Path

import pytest

from monitor.core.errors import Failure
from monitor.core.records import KEY, LEVEL, MESSAGE, REPEATS, TEXT
from monitor.formats.format import FORMATS, WRAPPERS
from tests.formats.reading import read

WHEN = "2026-03-14T15:09:26"
CLF = "[14/Mar/2026:16:09:26 +0100]"
COMBINED = f'192.0.2.7 - - {CLF} "GET /a HTTP/1.1" 503 612 "-" "curl/8.5"'
HAPROXY = (
    '192.0.2.7:5000 [14/Mar/2026:15:09:26.000] web app/a 0/0/1/7/9 503 612 - - sH-- 1/1/0/0/0 0/0 "GET /a HTTP/1.1"'
)
BALANCER = (
    f"{WHEN}.000000Z app/shop/5c 192.0.2.7:5000 10.0.0.5:80 0.000 0.009 0.000 503 503 120 612 "
    '"GET https://example.net:443/a HTTP/1.1" "curl/8.5" - -'
)
ENVOY = '0 612 9 8 "192.0.2.7,10.0.0.1" "curl/8.5" "4a78f19e" "shop" "10.0.0.5:80"'
REQUEST = {"status": 503, "client": "192.0.2.7", "method": "GET", "path": "/a", "bytes": 612}
SERVED = REQUEST | {"agent": "curl/8.5", "upstream": "10.0.0.5:80"}
SLOW = f"""\
# Time: {WHEN}.000000Z
# User@Host: shop[shop] @  [192.0.2.7]  Id:     5
# Query_time: 2.500000  Lock_time: 0.000040 Rows_sent: 3  Rows_examined: 9000
use shop;
SET timestamp=1773500966;
SELECT *
FROM baskets;"""
AUDIT = """\
type=SYSCALL msg=audit(1773500966.000:700): arch=c000003e success=no
type=CWD msg=audit(1773500966.000:700): cwd="/"
type=PROCTITLE msg=audit(1773500966.000:700): proctitle=636174"""
W3C = "#Version: 1.0\n#Fields: date time cs-method cs-uri-stem c-ip sc-status sc-substatus sc-bytes time-taken\n"


def said(message, level=None, **more):
    return {MESSAGE: message, LEVEL: level} | more


# For each format, one record and what it must be read as.
SAMPLES = {
    "json": (f'{{"t": {{"$date": "{WHEN}Z"}}, "s": "W", "id": 7, "msg": "slow"}}', said("slow", "warning")),
    "journald": (
        '{"__REALTIME_TIMESTAMP": "1773500966000000", "PRIORITY": "6", "MESSAGE": "ERROR x"}',
        said("ERROR x", "error"),
    ),
    "w3c": (
        W3C + "2026-03-14 15:09:26 GET /a 192.0.2.7 503 2 612 9",
        REQUEST | {"time-taken": 9, "sc-substatus": None},
    ),
    "access": (COMBINED.replace(".7", ".7, 10.0.0.1") + " 3.5 3.0, 0.5", REQUEST | {"upstream_time": 3.5}),
    "traefik": (
        f'{COMBINED} 500 "shop@docker" "10.0.0.5:80" 9ms',
        SERVED | {"request_time": 0.009, "request_count": None},
    ),
    "ingress-nginx": (
        f"{COMBINED} 120 0.009 [shop-80] [] 10.0.0.5:80 612 0.008 503 4a78f19e",
        SERVED | {"request_time": 0.009, "backend_service": "shop-80"},
    ),
    "haproxy": (HAPROXY, REQUEST | {"total_ms": 9, "upstream": "app/a", "termination": "sH--"}),
    "haproxy-tcp": ("192.0.2.7:5000 [14/Mar/2026:15:09:26.000] db db/a 0/0/9 612 -- 1/1/0/0/0 0/0", {"total_ms": 9}),
    "envoy": (f'[{WHEN}.000Z] "GET /a HTTP/2" 503 UF {ENVOY}', SERVED | {"duration_ms": 9, "response_flags": "UF"}),
    "istio": (f'[{WHEN}.000Z] "GET /a HTTP/2" 503 UF reset - "-" {ENVOY} out|80||shop', SERVED | {"duration_ms": 9}),
    "alb": (f'h2 {BALANCER} arn:aws:x "Root=1-6f" "-" "-" 0', SERVED | {"upstream_time": 0.009}),
    "elb": (BALANCER.replace("0.009", "-1"), SERVED | {"upstream_time": None}),
    "s3": (
        f'{"a1" * 32} pics {CLF} 192.0.2.7 - 3E57 REST.GET.OBJECT a "GET /a HTTP/1.1" 503 SlowDown 612 - 9 - "-" "x" -',
        REQUEST | {"total_ms": 9, "error": "SlowDown", "host": "pics"},
    ),
    "squid": (
        "1773500966.000      9 192.0.2.7 TCP_MISS/503 612 GET http://example.net/a - HIER_DIRECT/10.0.0.5 text/html",
        REQUEST | {"duration_ms": 9},
    ),
    "postgresql": (
        "2026-03-14 16:09:26 CET:192.0.2.7(5000):ann@shop:[7]:ERROR:  no such table\n"
        "2026-03-14 16:09:26 CET:192.0.2.7(5000):ann@shop:[7]:STATEMENT:  select\n\tfrom nothing",
        said("no such table", "error"),
    ),
    "mysql": (f"{WHEN}.000000Z 0 [System] [MY-010931] [Server] ready", said("ready", "info", subsystem="Server")),
    "mysql-slow": (SLOW, said("SELECT *", Query_time=2.5, Rows_examined=9000, client="192.0.2.7", database="shop")),
    "mongodb": (f"{WHEN}.000+0000 E  STORAGE  [conn7] no space", said("no space", "error", component="STORAGE")),
    "redis": ("812:M 14 Mar 2026 15:09:26.000 # Can't save", said("Can't save", "warning")),
    "auditd": (AUDIT, said("SYSCALL: arch=0 success=no")),
    "java": (
        "Mar 14, 2026 3:09:26\u202fPM org.shop.Main run\nSEVERE: lost\n\tat a.B.c(B.java:1)",
        said("lost", "error"),
    ),
    "rfc5424": (f"<34>1 {WHEN}Z web su - - - refused", said("su: refused", "critical", host="web")),
    "syslog": ("Mar 14 15:09:26 web cron[1]: late", said("cron: late", program="cron")),
    "glog": ("E0314 15:09:26.000000    12 gone", said("gone", "error")),
    "logcat": ("03-14 15:09:26.000  17  23 W Net: slow", said("Net: slow", "warning")),
    "logfmt": (f'ts={WHEN}Z msg="a b" user=ann took=9ms', said("a b", user="ann", took=0.009)),
    "ltsv": (f"time:{WHEN}Z\tip:192.0.2.7\tmethod:GET\turi:/a\tstatus:503\tsize:612", REQUEST),
    "csv": (f"time,used\n{WHEN},2391 MB", {"used": 2391e6}),
    "whitespace": (f"time us sy\n{WHEN} 1 2", {"sy": 2}),
    "text": (f"[{WHEN}.000+0000][0.012s][warning][gc] full", said("full", "warning")),
    "requests": (f"{WHEN}Z 192.0.2.7 GET /a 503 612", REQUEST),
    "docker": (json.dumps({"log": COMBINED + "\n", "stream": "stdout", "time": WHEN + "Z"}), REQUEST),
    "cri": (f"{WHEN}Z stdout F:x up", said("up")),
    "compose": (
        "nova-api | 2026-03-14 15:09:26 ERROR lost\nnova-api | for good",
        said("lost", "error", container="nova-api"),
    ),
    "sysstat": (
        "Linux 6.1 (a) \t14/03/26 \t_x\n\n03:09:25 PM  CPU  %user\n03:09:26 PM  all  1,5",
        {"%user": 1.5, KEY: "all"},
    ),
}


def formats_of(got):
    written = got.schema.input_format
    return {written.format, written.wrapper, *(each.format for each in written.inner)}


@pytest.mark.parametrize("name", [*FORMATS, *WRAPPERS])
def test_each_format_is_recognised_and_read(name):
    text, fields = SAMPLES[name]
    zone = "Asia/Tokyo" if name == "w3c" else "UTC"
    for got in read(text, timezone=zone), read(text, timezone=zone, format=name):
        assert name in formats_of(got)
        assert (got.times, got.rejected) == ([WHEN], [])
        assert {field: got[field][0] for field in fields} == pytest.approx(fields)


@pytest.mark.parametrize("name", ["postgresql", "mysql-slow", "auditd", "java", "compose"])
def test_record_of_several_lines_is_whole_wherever_the_input_is_cut(name):
    text = (SAMPLES[name][0] + "\n") * 3
    whole = read(text)
    assert [each.count("\n") for each in whole[TEXT]] == [SAMPLES[name][0].count("\n")] * 3
    assert read(text, whole.schema, cuts=range(30)).rows == whole.rows


def real(name):
    return read((Path(__file__).parent / "samples" / name).read_bytes())


@pytest.mark.parametrize("name", ["nginx-bars", "nginx-json", "nginx-pairs", "nginx-upstream", "haproxy"])
def test_requests_of_real_servers_have_the_usual_names(name):
    got = real(f"{name}.log")
    assert (got["status"], got["client"], got["method"]) == ([200, 200, 503], ["127.0.0.1"] * 3, ["GET"] * 3)
    assert got["path"] == ["/list?page=2", "/orders/17", "/broken"]
    assert len(got.schema.numeric) == (2 if name in ("nginx-bars", "haproxy") else 3) and "bytes" in got.schema.numeric


@pytest.mark.parametrize("name", ["nginx-json", "nginx-pairs", "nginx-upstream"])
def test_after_a_retry_the_first_upstream_failed_and_the_last_served(name):
    got = real(f"{name}.log")
    assert got["upstream"] == ["127.0.0.1:38471"] * 3
    assert got["failed_upstream"] == ["127.0.0.1:38472", None, "127.0.0.1:38472"]


def test_real_postgresql_and_redis():
    got = real("postgresql.log")
    assert (got.lines, got["duration_ms"]) == ([1, 2, 3, 5, 8, 9], [None, 5.917, 0.355, None, 50.329, None])
    assert (got[LEVEL][3], got[TEXT][3].count("\n"), got["user"][3]) == ("error", 2, "postgres")
    assert real("redis.log")[LEVEL] == ["info", "info", "warning", "info", "info", "info", None, "warning"]


def test_real_sysstat():
    sar, iostat, pidstat, mpstat = (real(f"{name}.txt") for name in ("sar", "iostat", "pidstat", "mpstat"))
    assert (sar["%user"], sar["kbavail"]) == ([1.01, None, 0, None], [None, 24130264, None, 24142812])
    assert (iostat[KEY], iostat["tps"], iostat["%idle"]) == (["vda"] * 2, [147.63, 9], [87.55, 67.5])
    assert iostat.times == ["2026-03-14T13:02:01", "2026-03-14T13:02:02"]
    assert (pidstat[KEY][:2], pidstat.schema.numeric) == (
        ["shopd", "cron"],
        ("%usr", "%system", "%guest", "%wait", "%CPU"),
    )
    assert mpstat[KEY] == ["all", "0", "1"] * 2
    assert sar.rejected == iostat.rejected == pidstat.rejected == mpstat.rejected == []


@pytest.mark.parametrize("cuts", [(), range(9)])
def test_sar_passes_midnight_and_begins_its_next_table_on_the_same_day(cuts):
    first = "Linux 6.1 (a) \t03/14/26 \t_x\n23:50:00 CPU %user\n23:55:00 all 1.0\n"
    text = first + "00:00:00 all 2.0\nAverage: all 1.5\n23:50:00 tps\n23:55:00 3.0\n"
    got = read(text, read(first).schema, cuts=cuts, restart=True)
    assert got.times == ["2026-03-14T23:55:00", "2026-03-15T00:00:00", "2026-03-14T23:55:00"]
    assert got["tps"] == [None, None, 3]


@pytest.mark.parametrize(
    ("line", "seconds"),
    [
        ('[GIN] 2026/03/14 - 15:09:26 | 503 |  9.000ms |   192.0.2.7 | GET      "/a"', 0.009),
        (f'{CLF} 192.0.2.7 example.net "GET /a HTTP/1.1" 503 612 0.009 "curl/8.5 (x)"', 0.009),
        (f'192.0.2.7 {CLF} 503 "GET /a HTTP/1.1" 612 rt=0.009', 0.009),
        (f"{WHEN}Z\t192.0.2.7\tGET /a HTTP/1.1\t503\t612\t0.009", 0.009),
        (f'192.0.2.7 - - {CLF} "GET /a HTTP/1.1" 503 0.009 612', 0.009),
        (f'192.0.2.7 0.009 - {CLF} "GET /a HTTP/1.1" 503 612', 0.009),
        (f"{WHEN}Z,192.0.2.7,GET,/a,503,612,0.009", 0.009),
        (f'{WHEN}Z INFO:     192.0.2.7:5000 - "GET /a HTTP/1.1" 503 Service Unavailable', None),
        (f"{WHEN}Z INFO done method=GET path=/a status=503 ip=192.0.2.7 took=9ms", 0.009),
        (f"{WHEN}Z 192.0.2.7 GET /a 503 9.0 ms - 612", 9),
        ('192.0.2.7 - - [14/Mar/2026 15:09:26] "GET /a HTTP/1.1" 503 -', None),
        (f'example.net:443 192.0.2.7 - "" {CLF} "GET /a HTTP/1.1" 503 612 9', 9),
    ],
)
def test_request_in_a_layout_of_the_users_own_is_found_by_its_shape(line, seconds):
    got = read(line + "\n" + line.replace("503", "200"))
    assert (got["status"], got["client"], got["path"]) == ([503, 200], ["192.0.2.7"] * 2, ["/a"] * 2)
    assert got.times == [WHEN] * 2
    assert [got[name][0] for name in got.schema.numeric if name != "bytes"] == [seconds] * bool(seconds)


@pytest.mark.parametrize("request_line", [COMBINED, HAPROXY, '{"status": 503, "ip": "192.0.2.7", "path": "/a"}'])
@pytest.mark.parametrize(
    "outer",
    [
        lambda text: json.dumps({"timestamp": WHEN + "Z", "file": "/var/log/x", "message": text}),
        lambda text: json.dumps({"date": 1773500966.0, "log": text + "\n"}),
        lambda text: json.dumps({"__REALTIME_TIMESTAMP": "1773500966000000", "MESSAGE": text}),
        lambda text: f"Mar 14 15:09:26 web proxy[1]: {text}",
    ],
    ids=["vector", "fluent bit", "journal", "syslog"],
)
def test_request_inside_another_logs_message_is_read_from_the_start_or_when_it_comes(outer, request_line):
    text = f"{outer('started')}\n{outer(request_line)}"
    for got in read(text), read(text, read(outer("started")).schema):
        assert (got["status"], got["client"][1], got["path"][1]) == ([None, 503], "192.0.2.7", "/a")
        assert (got.times, got[MESSAGE][0][-7:], got[MESSAGE][1]) == ([WHEN] * 2, "started", None)


def test_id_with_few_values_and_a_number_that_slices_names_are_handed_on_as_text():
    text = "\n".join(json.dumps({"msg": "a", "tenant_id": i % 2, "user_id": i, "shard": 7}) for i in range(50))
    got = read(text, slices=["shard"])
    assert (got["tenant_id"][:2], got["shard"][0], got["user_id"][0]) == (["0", "1"], "7", None)


def test_codes_and_counters_are_no_measurements():
    codes = {"status": 200, "us": "200", "RequestCount": 5, "source": {"line": 88}, "tls": {"cipher_suite": 4865}}
    lines = (json.dumps({"msg": "a", "path": "/", "served": i + i % 3, "took": i} | codes) for i in range(50))
    assert read("\n".join(lines)).schema.numeric == ("took",)


@pytest.mark.parametrize(
    ("record", "level"),
    [
        ({"level": 1, "message": "a"}, None),
        ({"level": 1, "short_message": "a"}, "critical"),
        ({"level": 400, "level_name": "ERROR", "message": "a"}, "error"),
        ({"type": "Warning", "message": "a"}, "warning"),
    ],
)
def test_level_is_read_only_on_a_known_scale(record, level):
    assert read(json.dumps(record))[LEVEL] == [level]


def test_repeated_message_counts_as_often_as_it_says():
    got = read("".join(f"Mar 14 15:09:26 web app: {text}\n" for text in ("no", "message repeated 5000 times: [ no]")))
    assert (got[MESSAGE], got[REPEATS]) == (["app: no"] * 2, [1, 5000])


def test_no_break_space_is_a_space():
    assert read(COMBINED + "\n" + COMBINED.replace(" 503", "\u00a0503"))["status"] == [503, 503]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("15:09 GET /a answered", "seems to hold requests.*extract.status"),
        ("eth0 12 0.5 33", "seems to be a table.*format"),
    ],
)
def test_log_that_cannot_be_read_as_what_it_seems_says_which_setting_would_help(line, advice, caplog):
    read(f"{line}\n" * 20)
    assert re.search(advice, caplog.text)


def test_prometheus_text_is_refused_with_the_command_that_would_read_it():
    text = '# HELP up Is it up?\n# TYPE up gauge\nup{job="a b"} 1\nload 0.5\n'
    with pytest.raises(Failure, match="anomaly-monitor run http://HOST:9090"):
        read(text)
    assert len(read(text, format="text").rows) == 4
