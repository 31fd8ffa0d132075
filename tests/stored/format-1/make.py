"""Made the samples in this folder: what version 0.1.0 stored, and what that version did with them next.

It must be run with commit 372c035 and with no other, from a checkout of that commit and with its Python:

    python PATH/TO/make.py

Never make the samples again with later code. They stand for the files that users have.

- `models/NAME.zip` holds a model, later input, and the verdicts and incidents that `score` printed for that input.
- `daemon.zip` holds a configuration, its `state.db` and its inputs, which have grown since the daemon stopped.
  `listed.json` is what the commands printed of that state, and `continued.json` is what the daemon did next.
- `kafka.zip` holds the same for a Kafka worker, with the messages of its topics in place of `state.db`.
"""

import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np

sys.path.insert(0, os.getcwd())
from tests.harness import Daemon, call, program, results, until
from tests.kafka_cluster import Cluster

COMMIT = "372c035"
HERE = Path(__file__).resolve().parent
SCRATCH = Path("/tmp/format-1")  # a file's position holds its real path, so that is the same wherever this is run
MONDAY = 1767571200  # 2026-01-05T00:00:00Z
DAY = 288  # samples, five minutes apart


def stamp(seconds):
    return f"{np.datetime64(MONDAY + int(seconds), 's')}Z"


def rows(count, seed, faults=(), labelled=False):
    """Two modes, with a long tail and some missing values. In a fault, cpu is far too high."""
    rng = np.random.default_rng(seed)
    lines = ["host,cpu,requests,io" + ",label" * labelled]
    for n in range(count):
        size = 1 + 2 * (n % 2)
        cpu, requests, io = rng.normal(10 * size, size), rng.normal(200 * size, 10 * size), rng.lognormal(size, 0.4)
        cells = ["ab"[n % 2], f"{cpu + 70 * (n in faults):.2f}", f"{requests:.1f}", f"{io:.2f}" * (n % 23 != 22)]
        lines.append(",".join(cells + [str(int(n in faults))] * labelled))
    return lines


def series(count, hosts="a", faults=None, silent=None, step=300, labelled=False):
    """A daily rhythm and a counter. `faults` maps a sample to the host and column that go wrong from there."""
    rng = np.random.default_rng(count)
    lines, sent = ["time,host,cpu,requests,sent" + ",label" * labelled], dict.fromkeys(hosts, 1e6)
    for n in range(count):
        for size, host in enumerate(hosts, 1):
            values = size * (2 - np.cos(2 * np.pi * n * step / 86400)) * rng.normal([5, 200, 900], [0.15, 6, 27])
            wrong = [at for first, (its, at) in (faults or {}).items() if its == host and 0 <= n - first < 6]
            values[wrong] *= 8
            sent[host] += values[2] * step
            if n not in (silent or {}).get(host, ()):
                label = f",{int(bool(wrong))}" * labelled
                lines.append(f"{stamp(n * step)},{host},{values[0]:.2f},{values[1]:.1f},{sent[host]:.0f}{label}")
    return lines


def messages(count, faults=()):
    rng = np.random.default_rng(count)
    kinds = ["INFO served order {}", "INFO cache hit for item {}", "WARN retrying payment {}", "ERROR lost order {}"]
    chosen = rng.choice(4, count, p=[0.6, 0.36, 0.035, 0.005])
    chosen[list(faults)] = 3
    return [kinds[kind].format(rng.integers(1000)) for kind in chosen]


def text_log(count, faults=()):
    return [f"{stamp(4 * n)} {message}" for n, message in enumerate(messages(count, faults))]


def access_log(count, faults=()):
    rng = np.random.default_rng(count)
    lines = []
    for n in range(count):
        when = np.datetime64(MONDAY + 4 * n, "s").item().strftime("%d/%b/%Y:%H:%M:%S +0000")
        status = 502 if n in faults else rng.choice([200, 304, 404], p=[0.9, 0.07, 0.03])
        request = f"GET /{rng.choice(['cart', 'search', 'products/7'])} HTTP/1.1"
        size, took = int(rng.lognormal(6, 0.3)), rng.lognormal(-3, 0.3)
        lines.append(f'203.0.113.{rng.integers(1, 30)} - - [{when}] "{request}" {status} {size} "-" "curl" {took:.3f}')
    return lines


def sessions(count, faults=()):
    usual, broken = ["INFO accepted", "INFO queried the stock", "INFO answered"], ["WARN timed out", "ERROR gave up"]
    return [
        f"{stamp(20 * n + step)} {text} for req-{n}"
        for n in range(count)
        for step, text in enumerate(usual[:2] + broken if n in faults else usual[: 2 + n % 2] + usual[2:])
    ]


def queries(count, seed, faults=()):
    rng = np.random.default_rng(seed)
    return ["bytes,query,label"] + [
        f"{rng.normal(500, 40):.0f},{'x union select name' if n in faults else rng.choice(['kettle', 'mug'])}"
        f",{int(n in faults)}"
        for n in range(count)
    ]


def text(lines):
    return "".join(f"{line}\n" for line in lines)


def parted(lines, at, header=0):
    return lines[: header + at], lines[:header] + lines[header + at :]


BY_REQUEST = ("extract.request=(req-\\d+)", "session=request")
SERIES_FAULTS = dict.fromkeys((*range(560, 1000, 45), 1030), ("a", 0))
# For each model: its settings, its history, and later input with a fault.
MODELS = {
    "rows": ((), rows(600, 0), rows(60, 1, [7])),
    "textbook": (("model.kind=gaussian", "threshold.epsilon=1e-12"), rows(300, 0), rows(60, 1, [7])),
    "every-stage": (
        (
            *("model.kind=multivariate", "derive.load=cpu / requests", "model.transform=auto", "model.pca=3"),
            *("model.clusters=2", "model.contamination=0.01", "model.svm.kernel=rbf"),
        ),
        rows(400, 0, range(0, 400, 11), labelled=True),
        rows(60, 1, [7]),
    ),
    "keyed-rows": (("key=host",), rows(800, 0), rows(300, 1, [208])),
    "sessions": (BY_REQUEST, sessions(400), sessions(40, [7])),
    "string-kernel": (("model.svm.kernel=string",), queries(300, 0, range(0, 300, 10)), queries(60, 1, [7])),
    "log-lines": (("window=none",), *parted([*text_log(1100), f"{stamp(4400)} ERROR the disk is full"], 1000)),
    "log-windows": (("model.kind=multivariate", "window=1m"), *parted(access_log(2600, range(2400, 2440)), 2200)),
    "season": (
        ("features=cpu,requests",),
        *parted(series(3 * DAY + 200, faults={3 * DAY + 140: ("a", 0)}), 3 * DAY, 1),
    ),
    "series-svm": (
        ("features=cpu,requests", "model.svm.kernel=rbf"),
        *parted(series(1060, faults=SERIES_FAULTS, labelled=True), 1000, 1),
    ),
    "keyed-counter": (("key=host",), *parted(series(700, "abc", {660: ("b", 2)}), 3 * 620, 1)),
    "text-log": ((), *parted(text_log(4000, range(3600, 3750)), 3000)),
    "access-log": ((), *parted(access_log(4000, range(3600, 3750)), 3000)),
}


def keep(name, files):
    (HERE / name).parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(HERE / name, "w") as archive:
        for path, content in files.items():
            data = content if isinstance(content, bytes | str) else json.dumps(content)
            archive.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_LZMA)


def make_models():
    for name, (sets, history, later) in MODELS.items():
        call("fit", "--model", name, *(f"--set={each}" for each in sets), stdin=text(history).encode())
        verdicts, incidents = (
            results("score", "--model", name, what, stdin=text(later).encode()) for what in ("--all", "--incidents")
        )
        files = {"model": Path(name).read_bytes(), "input": text(later)}
        keep(f"models/{name}.zip", files | {"verdicts.json": verdicts, "incidents.json": incidents})


# Two faults are over, and get labels. When the daemon stops, host a is in a fault and host c is silent.
HOSTS = series(1300, "abc", {1040: ("b", 1), 1120: ("b", 2), 1197: ("a", 0), 1270: ("c", 0)}, {"c": range(1170, 1220)})
HOSTS_READ = 1 + 3 * 1200 - 30
CHANGED = series(800, step=60, faults={780: ("a", 0)})
# For each stream: its settings, its lines, and how many of them the daemon had read.
STREAMS = {
    "hosts": ({"key": "host"}, HOSTS, HOSTS_READ),
    "web": ({}, access_log(4000, [*range(2900, 3040), *range(3700, 3850)]), 3007),
    "app": ({}, text_log(4000, range(3600, 3750)), 3007),
    "requests": ({"extract": {"request": r"(req-\d+)"}, "session": "request"}, sessions(700, [400, 580]), 1850),
    "rows": ({}, rows(560, 0, [497, 499, 530]), 501),
    "keyed-rows": ({"key": "host"}, rows(560, 0, [530]), 501),
    "fitting-rows": ({}, rows(900, 0, [850]), 651),
    "fitting-series": ({}, series(900, step=1, faults={800: ("a", 0)}), 501),
    "warming": ({}, rows(400, 0, [380]), 101),
    "given": ({"model": {"file": "keyed-counter"}}, MODELS["keyed-counter"][2], 61),
    "reloading": ({"features": ["cpu"]}, CHANGED, 606),
}
# So many of those lines came after a restart, with an edit of `reloading`. Each run keeps a model of `app`.
SECOND_RUN = {"app": 1000, "reloading": 5}
ENTRIES, ENTRIES_READ = messages(2400, range(2100, 2250)), 1807


def add_to_journal(first, end):
    export = "".join(
        f"__REALTIME_TIMESTAMP={(MONDAY + 4 * n) * 10**6}\n__MONOTONIC_TIMESTAMP={n + 1}\n_BOOT_ID={'1' * 32}\n"
        f"_SYSTEMD_UNIT=shop.service\nPRIORITY={'IWE'.index(level[0]) * -3 // 2 + 6}\nMESSAGE={message}\n\n"
        for n, (level, message) in enumerate((entry.split(" ", 1) for entry in ENTRIES[first:end]), first)
    )
    words = [program("systemd-journal-remote"), "-o", SCRATCH / "journal/shop.journal", "-"]
    subprocess.run(words, input=export.encode(), check=True, capture_output=True)


def append(name, lines):
    with Path(f"logs/{name}.log").open("a") as file:
        file.write(text(lines))


def is_quiet(daemon):
    """Records are counted as they are read, and their samples may then still wait for a fit."""
    before = daemon.out.stat().st_size
    time.sleep(10)
    return daemon.out.stat().st_size == before


def run(records, meanwhile=lambda: None):
    """Runs the daemon until it has read so many records, and returns every verdict that it printed."""
    Path("stdout.jsonl").unlink(missing_ok=True)
    with Daemon(SCRATCH, "--config", "config.yaml", "--all") as daemon:
        daemon.reach("records_total", 0)
        meanwhile()
        daemon.reach("records_total", records)
        until(lambda: is_quiet(daemon))
        counts = {name: daemon.metric("records_total", f'stream="{name}"') for name in [*STREAMS, "journal"]}
        assert daemon.stop() == 0
    return {"records": counts, "verdicts": daemon.printed()}


def listed(*state):
    return {what: results(what, *state) for what in ("incidents", "models")}


def make_daemon():
    Path("logs").mkdir()
    Path("journal").mkdir()
    streams = {name: {"input": [f"logs/{name}.log"]} | settings for name, (settings, _, _) in STREAMS.items()}
    config = {"state_dir": "state", "streams": streams | {"journal": {"input": [f"journal://{SCRATCH}/journal"]}}}
    Path("config.yaml").write_text(json.dumps(config, indent=1))
    headers = {name: int("," in lines[0]) for name, (_, lines, _) in STREAMS.items()}
    for name, (_, lines, read) in STREAMS.items():
        append(name, lines[: read - SECOND_RUN.get(name, 0)])
    add_to_journal(0, 1)
    total = sum(read - headers[name] for name, (_, _, read) in STREAMS.items())
    run(total - sum(SECOND_RUN.values()) + ENTRIES_READ - 1, lambda: add_to_journal(1, ENTRIES_READ))

    state = "--config", "config.yaml"
    over = [each["id"] for each in results("incidents", *state) if each["stream"] == "hosts" and each["key"] == "b"]
    call("label", over[-2], "normal", *state)
    call("label", over[-1], "anomaly", *state)
    call("pause", "--for", "2h", "--stream", "web", *state)
    config["streams"]["reloading"]["features"] = ["cpu", "requests"]
    Path("config.yaml").write_text(json.dumps(config, indent=1))
    for name, count in SECOND_RUN.items():
        _, lines, read = STREAMS[name]
        append(name, lines[read - count : read])
    run(sum(SECOND_RUN.values()))
    older = [each["id"] for each in results("models", *state) if each["stream"] == "app" and not each["in_use"]]
    call("models", "--use", older[0], "--stream", "app", *state)

    files = {"state/state.db": Path("state/state.db").read_bytes(), "listed.json": listed(*state)}
    for name, (_, lines, read) in STREAMS.items():
        append(name, lines[read:])
    add_to_journal(ENTRIES_READ, len(ENTRIES))
    for path in "config.yaml", "keyed-counter", "journal/shop.journal", *map(str, sorted(Path("logs").iterdir())):
        files[path] = Path(path).read_bytes()
    left = sum(len(lines) - read for _, lines, read in STREAMS.values()) + len(ENTRIES) - ENTRIES_READ
    keep("daemon.zip", files | {"continued.json": run(left) | listed(*state)})


def make_kafka():
    ours = "anomaly-monitor.hosts.state", "anomaly-monitor.hosts.state.notices"
    state = "--state-dir", "kafka-state"
    with closing(Cluster()) as cluster:
        for topic in "hosts", *ours:
            cluster.mock("topic_create", topic.encode(), 1, 3)
        words = "kafka://hosts", "--set", f"kafka.brokers={cluster.brokers}", "--set", "key=host", "--incidents"
        cluster.send("hosts", [(0, line) for line in HOSTS[:HOSTS_READ]])
        with Daemon(SCRATCH, *words, *state) as daemon:
            daemon.reach("records_total", HOSTS_READ - 1)
            until(lambda: sum(each["end"] is None for each in results("incidents", *state)) == 2)
            over = [each["id"] for each in results("incidents", *state) if each["key"] == "b"]
            call("label", over[-2], "normal", *state)
            call("label", over[-1], "anomaly", *state)
            call("pause", "--for", "2h", *state)
            until(lambda: len({each.key() for each in cluster.read(ours[1])}) == 3)
            assert daemon.stop() == 0
        latest = {f"{topic}/{each.key().decode()}": each.value() for topic in ours for each in cluster.read(topic)}
        files = {name: value for name, value in latest.items() if value is not None}
        files |= {"input": text(HOSTS), "listed.json": listed(*state) | {"lines": HOSTS_READ}}
        Path("stdout.jsonl").unlink()
        cluster.send("hosts", [(0, line) for line in HOSTS[HOSTS_READ:]])
        with Daemon(SCRATCH, *words) as daemon:
            daemon.reach("samples_total", len(HOSTS) - HOSTS_READ)
            assert daemon.stop() == 0
    keep("kafka.zip", files | {"continued.json": {"incidents": daemon.printed()}})


if __name__ == "__main__":
    assert subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).startswith(COMMIT)
    SCRATCH.mkdir()
    os.chdir(SCRATCH)
    make_models()
    make_daemon()
    make_kafka()
    shutil.rmtree(SCRATCH)
