import json
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress

import pytest

from monitor.core import limits
from monitor.core.errors import Failure, Misuse
from monitor.core.records import KEY, LABEL, LEVEL, MESSAGE, TEXT, TIME
from tests.formats.reading import read
from tests.harness import Daemon, free_port, program, until

WHEN = "2026-03-14T15:09:26"
ACCESS = '192.0.2.7 - ann [14/Mar/2026:16:09:26 +0100] "GET /a?q=\\"b\\" HTTP/1.1" 503 612'
COMBINED = ACCESS + ' "-" "curl/8.5 (x; \\"y\\") 1.5"'


def journal(message, **more):
    return json.dumps({"__REALTIME_TIMESTAMP": "1773500966000000", "_PID": "7", "MESSAGE": message} | more)


def docker(log, stream="stdout"):
    return json.dumps({"log": log, "stream": stream, "time": WHEN + "Z"}) + "\n"


@pytest.mark.parametrize(
    ("line", "format", "message", "level"),
    [
        ("Mar 14 15:09:26 web sshd[12]: error: no key", "syslog", "sshd: error: no key", "error"),
        ("<28>Mar 14 15:09:26 web cron: late", "syslog", "cron: late", "warning"),
        (f"{WHEN}+00:00 web cron[1]: an error in a sentence", "syslog", "cron: an error in a sentence", None),
        (f'<34>1 {WHEN}Z web su - ID1 [a@1 b="]"] \ufeffrefused', "rfc5424", "su: refused", "critical"),
        (journal("up", PRIORITY="4", SYSLOG_IDENTIFIER="app"), "journald", "app: up", "warning"),
        (journal(list(b"\x1b[31mred\x1b[0m \xff"), PRIORITY="6"), "journald", "red \ufffd", "info"),
        (f'ts={WHEN}Z level=warn msg="said \\"level=info\\""', "logfmt", 'said "level=info"', "warning"),
        ('{"level":50,"time":1773500966000,"msg":"lost\\n  at x"}', "json", "lost", "error"),
        (f'{{"@timestamp":"{WHEN}Z","log":{{"level":"DEBUG"}},"message":"hi"}}', "json", "hi", "debug"),
        ("E0314 15:09:26.000000    12 pod.go:7] gone", "glog", "pod.go:0] gone", "error"),
        ("03-14 15:09:26.000  17  23 W Net: slow", "logcat", "Net: slow", "warning"),
        (f"{WHEN}Z INFO main: ready", "text", "main: ready", "info"),
        ("2026-03-14 15:09:26,000 42 WARN [pool-1] a.B: slow", "text", "a.B: slow", "warning"),
        ("[Sat Mar 14 15:09:26 2026] [core:error] denied", "text", "[core:error] denied", "error"),
        (f"{WHEN}Z stderr F \x1b[1mFATAL\x1b[0m no disk", "text in cri", "no disk", "critical"),
        (docker('{"level":"info","msg":"up"}\n'), "json in docker", "up", "info"),
        (f"web-1  | {WHEN}Z listening", "text in compose", "listening", None),
        (f'time,level,message\n{WHEN},ERROR,"a, b"', "csv", "a, b", "error"),
    ],
)
def test_format_is_recognised_with_its_time_message_and_level(line, format, message, level):
    got = read(line)
    assert (got.schema.format, got.schema.is_log, got.schema.numeric) == (format, True, ())
    assert (got.times, got[MESSAGE], got[LEVEL], got.rejected) == ([WHEN], [message], [level], [])


@pytest.mark.parametrize(
    ("line", "more"),
    [
        (ACCESS, {}),
        (COMBINED, {}),
        ("example.org:443 " + COMBINED, {}),
        ("Mar 14 15:09:26 web nginx: " + COMBINED, {}),
        (ACCESS + " 1500", {"extra_1": 1500}),
        (COMBINED + ' "10.0.0.1, 10.0.0.2" 0.125 0.100', {"request_time": 0.125, "upstream_time": 0.1}),
        (COMBINED + ' rt=0.125 urt="0.100" cache=HIT', {"rt": 0.125, "urt": 0.1}),
    ],
)
def test_access_log_with_its_trailing_fields(line, more):
    got = read(line, key="path" if line == ACCESS else None)
    assert {name: got[name][0] for name in got.schema.numeric} == {"bytes": 612} | more
    assert (got.times, got["status"], got["client"], got[MESSAGE]) == ([WHEN], [503], ["192.0.2.7"], [None])
    assert got[KEY] == ['/a?q="b"' if line == ACCESS else None]


@pytest.mark.parametrize("name", ["host", "client", "time", "method", "path", "status", "bytes"])
def test_trailing_field_may_have_the_name_of_a_usual_one(name):
    got = read(f"{COMBINED} {name}=example.org rt=0.5", key="host" if name == "host" else None)
    assert (got.times, got["status"], got["bytes"], got["rt"]) == ([WHEN], [503], [612], [0.5])
    assert got[KEY] == ["example.org" if name == "host" else None]


def test_what_a_real_nginx_writes(tmp_path):
    port = free_port()
    folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {tmp_path}/pid; events {{}}
        http {{ {folders}
            log_format timed '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
                '"$http_referer" "$http_user_agent" "$http_x_forwarded_for" $request_time $upstream_response_time';
            log_format json escape=json '{{"time":"$time_iso8601","remote_addr":"$remote_addr",'
                '"request":"$request","status":"$status","request_time":"$request_time"}}';
            server {{ listen 127.0.0.1:{port}; root {tmp_path};
                access_log {tmp_path}/plain; access_log {tmp_path}/timed timed; access_log {tmp_path}/json json;
                location = /ok {{ return 200 fine; }}
                location = /broken {{ return 503; }} }} }}""")
    words = [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", tmp_path / "error"]
    headers = {"User-Agent": 'odd "agent" 9.9 \xe9', "Authorization": "Basic YSBbYl06Yw=="}  # the user "a [b]"
    with subprocess.Popen(words) as nginx:
        try:
            until((tmp_path / "pid").exists)
            for path in "ok", "missing", "broken":
                with suppress(urllib.error.HTTPError):
                    urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{port}/{path}", headers=headers))
            until(lambda: (tmp_path / "json").read_bytes().count(b"\n") == 3)
        finally:
            nginx.terminate()
    for name, numeric in ("plain", ("bytes",)), ("timed", ("bytes", "request_time")), ("json", ("request_time",)):
        got = read((tmp_path / name).read_bytes(), timezone="local")
        assert (got.schema.numeric, got["status"], got["client"]) == (numeric, [200, 404, 503], ["127.0.0.1"] * 3)
        assert got[TIME] == pytest.approx([(tmp_path / name).stat().st_mtime] * 3, abs=300)
    assert read((tmp_path / "error").read_bytes())[LEVEL] == ["error"]


def test_haproxy_requests_have_fields_and_its_other_lines_a_message():
    request = '192.0.2.7:5000 [14/Mar/2026:15:09:26.1] web app/a 0/0/1/7/9 502 80 - - ---- 1/1/0/0/0 0/0 "GET /"'
    got = read("".join(f"Mar 14 15:09:26 lb haproxy[1]: {text}\n" for text in ("Proxy web started.", request)))
    assert (got["status"], got["total_ms"], got[MESSAGE]) == (
        [None, 502],
        [None, 9],
        ["haproxy: Proxy web started.", None],
    )


def test_numbers_in_a_structured_log_are_features_but_secrets_and_codes_are_not():
    got = read("msg=a took=250ms status=200 pin=1234 code=7 user_id=3\nmsg=b took=1.5s status=500\nmsg=c took=slow")
    assert (got.schema.numeric, got["took"], got["status"]) == (("took",), [0.25, 1.5, None], [200, 500, None])


PYTHON = """\
Traceback (most recent call last):
  File "app.py", line 3, in <module>
    main()
    ^^^^^^
KeyError: 'a'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "app.py", line 5, in <module>
    fail()
app.Refused: no"""
JAVA = "org.app.BadException: no\n\tat org.app.A.run(A.java:7)\nCaused by: java.io.IOException\n\t... 3 more"
GO = "\ngoroutine 1 [running]:\nmain.(*T).run(0xc000, 0x1)\n\t/app/main.go:7 +0x1d\ncreated by main.main"


@pytest.mark.parametrize("head", [f"{WHEN}Z ", ""])
@pytest.mark.parametrize("trace", [PYTHON, JAVA, GO], ids=["python", "java", "go"])
def test_stack_trace_belongs_to_the_record_above(trace, head):
    got = read(f"{head}ERROR failed\n{trace}\n{head}INFO next\n")
    assert got[TEXT] == [f"{head}ERROR failed\n{trace}".replace("\n\n", "\n"), f"{head}INFO next"]
    assert got[MESSAGE] == ["failed", "next"]


def test_trace_with_a_header_on_each_line():
    lines = ["ERROR db [r1] failed", *(f"ERROR db {line}" for line in PYTHON.split("\n")), "ERROR db [r2] next"]
    assert read("\n".join(lines)).lines == [1, 14]
    lines = [journal(line, SYSLOG_IDENTIFIER="app") for line in JAVA.split("\n")]
    assert read("\n".join([*lines, journal("\tat b.B.run(B.java:1)", SYSLOG_IDENTIFIER="other")])).lines == [1, 5]


def test_log_that_indents_every_line_has_a_record_for_each():
    assert read("  one\n  two\n")[MESSAGE] == ["one", "two"]


def test_stray_line_is_a_record_at_the_time_of_the_one_above():
    got = read(f"{WHEN}Z INFO a\n{WHEN}Z INFO b\nSegmentation fault\n")
    assert (got[MESSAGE][-1], got.times) == ("Segmentation fault", [WHEN] * 3)


def test_lines_are_kept_when_the_times_stop_and_a_warning_says_so(caplog):
    got = read(f"{WHEN}Z INFO a\n" * 1000 + "no time\n" * (limits.RECORD_LINES + 2))
    assert (got.times, got.rejected) == ([WHEN] * 2002, [])
    assert "file has had no time that can be read since line 1000" in caplog.text


@pytest.mark.parametrize("cuts", [(), (500, 1001, 1002)])
def test_record_is_cut_at_the_limit_and_the_rest_is_counted(cuts):
    got = read("ERROR deep\n" + "\tat a.B.c(B.java:1)\n" * (limits.RECORD_LINES + 1) + "INFO next\n", cuts=cuts)
    assert [text.count("\n") + 1 for text in got[TEXT]] == [limits.RECORD_LINES, 1]
    assert got.reasons == [(1001, "too_long"), (1002, "too_long")]


def test_pieces_of_a_containers_line_are_joined_stream_by_stream():
    pieces = ["stdout P one ", "stderr F other", "stdout P long ", "stdout F line"]
    got = read("".join(f"{WHEN}Z {piece}\n" for piece in pieces))
    assert (got[TEXT], got.lines) == (["other", "one long line"], [2, 1])
    assert read(docker("a" * 16384) + docker("b\n") + docker("c"))[TEXT] == ["a" * 16384 + "b", "c"]


def test_joined_line_past_the_limit_is_rejected():
    piece = f"{WHEN}Z stdout P {'a' * 300_000}\n"
    got = read(f"{WHEN}Z stdout F hi\n" + piece * 12 + f"{WHEN}Z stdout F end\n", cuts=range(20))
    assert (got[TEXT], got.reasons) == (["hi"], [(2, "too_long")])


def test_plain_line_among_a_containers_json_is_kept():
    got = read(docker('{"msg": "up"}\n') * 2 + docker("panic: no memory\n"))
    assert (got[MESSAGE][-1], got[LEVEL][-1]) == ("panic: no memory", "critical")


def test_error_among_a_containers_access_lines_is_kept():
    got = read(docker(COMBINED + "\n") * 2 + docker("[error] 7#7: no upstream\n", "stderr"))
    assert (got["status"], got[LEVEL][-1]) == ([503, 503, None], "error")
    assert got[MESSAGE] == [None, None, "[error] 0#0: no upstream"]


def test_keys_that_are_ids_do_not_become_thousands_of_fields():
    got = read("\n".join(json.dumps({"msg": "hi", "n": 1, f"user{i}": 1}) for i in range(1000)))
    assert got.schema.numeric == ("n", *(f"user{i}" for i in range(8)))


@pytest.mark.parametrize(
    ("history", "line"), [('{"msg": "a"}', '{"msg": "b", "label": 1}'), ("msg=a n=1", "msg=b n=2 label=1")]
)
def test_labels_are_read_although_the_history_had_none(history, line):
    assert read(line, read(history).schema)[LABEL] == [True]


def test_extract_makes_fields_and_ignore_drops_records():
    text = "job j-1 took 12ms\nGET /health\njob j-2 failed\n"
    got = read(text, extract={"job": r"j-\d+", "ms": r"took (\d+)ms"}, session="job", ignore=["/health"])
    assert (got[KEY], got["ms"], got.reasons) == (["j-1", "j-2"], [12, None], [(2, "ignored")])


def test_key_goes_by_its_usual_name_in_any_format():
    assert read(journal("up", _HOSTNAME="web"), key="host")[KEY] == ["web"]
    assert read("db-1 | ready", key="container")[KEY] == ["db-1"]


@pytest.mark.parametrize(
    ("other", "own"),
    [
        (journal("hi", _SYSTEMD_UNIT="a.service"), journal("hi", _SYSTEMD_UNIT="anomaly-monitor@web.service")),
        (journal("hi"), journal("hi", SYSLOG_IDENTIFIER="anomaly-monitor")),
        (
            "Mar 14 15:09:26 web systemd[1]: anomaly-monitor.service: Failed.",
            'Mar 14 15:09:26 web anomaly-monitor[9]: {"stream":"default"}',
        ),
        ("Started anomaly-monitor", "anomaly-monitor: app.log, line 3: malformed"),
        ('{"msg":"hi"}', '{"stream":"default","source":"-","line":3,"log_p":-9.5}'),
        (docker("hi\n").strip(), docker('{"id":"ab12","stream":"web","reasons":[]}\n')),
    ],
)
def test_daemons_own_messages_are_dropped(other, own):
    got = read(f"{other}\n" * 1000 + own)
    assert (len(got.rows), got.reasons) == (1000, [(1001, "own_message")])


def test_one_fault_dies_out_when_the_daemon_reads_its_own_messages(tmp_path):
    with Daemon(tmp_path, "-") as daemon:
        daemon.write('{"msg": "fine"}\n' * 1100 + '{"msg": "torn line\n{"msg": "fine"}\n')
        until(lambda: "torn line" in daemon.err.read_text())
        said = daemon.err.read_text().splitlines()
        daemon.write("".join(f"{line}\n" for line in said))
        assert daemon.reach("rejected_total", len(said), 'reason="own_message"') == len(said)
        assert daemon.err.read_text().count("torn line") == 1


def test_named_format_overrules_the_guess():
    assert read("a,b\n1,2\n", format="text")[MESSAGE] == ["a,b", "0,0"]
    assert read(f"junk\njunk\n{ACCESS}\n", format="nginx").lines == [3]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"format": "xml"}, "format is 'xml'"), ({"ignore": ["("]}, "ignore"), ({"extract": {"a": "(?=b)"}}, "extract.a")],
)
def test_wrong_setting_is_named(settings, message):
    with pytest.raises(Misuse, match=message):
        read("", **settings)


def test_journal_entry_is_shown_as_its_message_but_matched_as_it_was_written():
    lines = [journal(line, SYSLOG_IDENTIFIER="app", ZONE="a") for line in ("lost", "\tat b.B.run(B.java:1)")]
    lines += [journal("noise", ZONE="b"), journal("up", _SYSTEMD_UNIT="db.service", _PID=None)]
    got = read("\n".join(lines), ignore=['"ZONE": "b"'], extract={"place": '"ZONE": "(.)"'}, key="place")
    assert got[TEXT] == ["app[7]: lost\napp[7]: \tat b.B.run(B.java:1)", "db.service: up"]
    assert (got[KEY], got.reasons) == (["a", None], [(3, "ignored")])


@pytest.mark.parametrize("wrapped", [str, lambda line: docker(line + "\n").strip()])
def test_long_json_line_is_shown_with_its_message_in_front(wrapped):
    late, early = (json.dumps(fields) for fields in ({"a": "x" * 300, "msg": "lost"}, {"msg": "up", "a": "x" * 300}))
    got = read("\n".join(map(wrapped, [late, early])), ignore=["^lost"])
    assert got[TEXT] == [f"lost {late}", early]


@pytest.mark.parametrize("history", ["INFO up", f"{WHEN}Z INFO up", f'{{"time": "{WHEN}Z", "msg": "up"}}'])
@pytest.mark.parametrize(
    "table",
    ["cpu,mem\n" + "1,2\n" * 20, "time,cpu\n" + f"{WHEN}Z,2\n" * 20, f'{{"time": "{WHEN}Z", "cpu": 1}}\n' * 20],
    ids=["csv", "dated csv", "json"],
)
def test_measurements_are_refused_by_the_model_of_a_log(history, table):
    with pytest.raises(Failure, match=r"it holds measurements .*cpu.* the model is for a log"):
        read(table, read(history).schema)


def test_dated_log_under_an_undated_model_has_the_same_messages_and_a_warning(caplog):
    assert read(f"{WHEN}Z INFO up\n" * 20, read("INFO up").schema)[MESSAGE] == ["up"] * 20
    assert "has times, but the model is for a log that has none" in caplog.text


@pytest.mark.parametrize(
    ("history", "line", "lacks"),
    [(ACCESS, f"{WHEN}Z INFO up", "bytes, status, client"), (f"{WHEN}Z INFO up", ACCESS, "messages")],
)
def test_log_of_another_kind_is_read_with_a_warning_of_what_it_lacks(history, line, lacks, caplog):
    assert len(read(f"{line}\n" * 20, read(history).schema).rows) == 20
    assert f"file lacks {lacks}, so it is scored on the other features" in caplog.text
