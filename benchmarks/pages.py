"""How long each page takes with 10,000 stored incidents, and what the pages cost a daemon in memory and in scrapes.

python -m benchmarks.pages [--incidents 10000] [--series 120] [--busy]
"""

import argparse
import contextlib
import re
import socket
import statistics
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from monitor.state.store import Change, Store
from monitor.state.timeline import Timeline
from tests.harness import Daemon, until
from tests.web.made_up import access_log, fleet, get, scored

MEMORY = ("RssAnon", "RssFile")
PAGES = (
    "/",
    "/incidents",
    "/incidents?page=150",
    "/incidents?place=web-0*&severity=critical",
    "/incidents/route",
    "/stream?name=hosts",
    "/stream?name=hosts&at=2d+ago&span=4d",
    "/stream?name=hosts&find=web-7+m1",
)


def fill(folder: Path, incidents: int, series: int) -> None:
    """Stores a week of incidents, and four days of series on 40 hosts."""
    stored, now, random = fleet(incidents)[1], time.time(), np.random.default_rng(0)
    with contextlib.closing(Store(folder)) as store, contextlib.closing(Timeline(folder)) as timeline:
        store.commit({name: Change(incidents=[i for i in stored if i.stream == name]) for name in ("hosts", "shop")})
        timeline.configure({"hosts": []})
        hosts, features = [f"web-{n}" for n in range(40)], [f"m{n}" for n in range(series // 40)]
        # Many series are thinned in any case, so they are given fewer points here.
        times = np.arange(now - 4 * 86400, now, 60 if series < 1000 else 900 if series < 10_000 else 3600)
        for part in np.array_split(times, 96):
            strength = random.normal(0, 0.15, (40 * len(part), len(features)))
            timeline.add("hosts", [scored(part, hosts, features, strength)], now)


def milliseconds(address: str, path: str, times: int = 1) -> list[float]:
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        assert get(address, path).status == 200, path
        taken.append(1000 * (time.perf_counter() - began))
    return taken


def status(daemon: Daemon, name: str) -> int:
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text())[1])


def keep_busy(daemon: Daemon) -> None:
    log = access_log()
    with contextlib.suppress(OSError, ValueError):
        for day in range(1000):
            daemon.write(log.replace("02/Jan/2026", time.strftime("%d/%b/%Y", time.gmtime(1.6e9 + day * 86400))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--incidents", type=int, default=10_000)
    parser.add_argument("--series", type=int, default=120)
    parser.add_argument("--busy", action="store_true", help="while the daemon reads a backlog as fast as it can")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fill(folder / "state", arguments.incidents, arguments.series)
        print(", ".join(f"{file.name} {file.stat().st_size / 1e6:.0f} MB" for file in (folder / "state").iterdir()))
        (folder / "idle.log").touch()
        streams = f"{{shop: {{input: ['-']}}, hosts: {{input: [{folder}/idle.log]}}}}"
        (folder / "config.yaml").write_text(f"state_dir: {folder}/state\nstreams: {streams}")
        with Daemon(folder, "--config", folder / "config.yaml") as daemon:
            address = f"127.0.0.1:{daemon.port}"
            daemon.reach("records_total", 0)
            if arguments.busy:
                threading.Thread(target=keep_busy, args=(daemon,), daemon=True).start()
                until(lambda: daemon.metric("records_total") > 100_000)
            alone, before = milliseconds(address, "/metrics", 30), [status(daemon, kind) / 1024 for kind in MEMORY]
            for path in PAGES:
                first, *rest = milliseconds(address, path, 10)
                print(f"{path:45} {statistics.median(rest):4.0f} ms, the first time {first:.0f} ms")
            own, shared = (status(daemon, kind) / 1024 - was for kind, was in zip(MEMORY, before, strict=True))
            print(f"memory: {own:+.1f} MB, and {shared:+.1f} MB of shared library code")
            threads = status(daemon, "Threads")
            with contextlib.ExitStack() as visitors:
                for _ in range(300):
                    visitor = visitors.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
                    visitor.sendall(b"GET /incidents HTTP/1.1\r\nHost: localhost\r\n\r\n")
                beside = milliseconds(address, "/metrics", 30)
                print(f"300 visitors who read nothing: {status(daemon, 'Threads') - threads:+} threads")
            for what, taken in ("alone", alone), ("beside them", beside):
                print(f"a scrape {what}: {statistics.median(taken):.1f} ms, at worst {max(taken):.0f} ms")


if __name__ == "__main__":
    main()
