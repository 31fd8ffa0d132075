"""Speed and memory, side by side with the peers: python -m benchmarks.speed [GROUP...]

Every case runs on a small input and on one ten times as large. Its speed is the extra records over the extra CPU
time, children included, which takes start-up and the loading or fitting of a model out for us and the peers alike.
`whole run` leaves them in. Memory is the peak of the main process, without the daemon's child that fits.

We use a fitted model unless the case says `learning`, and input comes through a pipe unless it says `file`. Other
commands than `run` read a file. The daemon keeps a state directory, and is scraped twice a second to see when it
is done. The peers are held to one thread, which spares them CPU time; we are not. mtail reads only the file, since
its one-shot mode does not finish a pipe. The group `targets` is the short run that the docs quote. Kafka,
Prometheus and the pages have modules of their own.
"""

import argparse
import os
import platform
import re
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from benchmarks import files, inputs
from benchmarks.cases import ACCESS, CSV, GOOD_DAY, GROUPS, LIVE_FILES, TARGETS
from benchmarks.markdown import row, table
from benchmarks.measure import COMMAND, Daemon, Failed, Process

HERE = Path(__file__).parent
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS", "GOMAXPROCS"), "1")
COLUMNS = ("Case", "Records", "A CPU-second", "Whole run", "CPU s: small, large", "MB: small, large", "Notes")
SCRATCH = tempfile.TemporaryDirectory(prefix="speed-")


def fresh(name):
    return Path(tempfile.mkdtemp(dir=SCRATCH.name)) / name


@cache
def data(kind, first, count):
    inputs.write(path := fresh("input"), kind, first, count)
    return path


def sets(settings):
    return [word for setting in settings.split() for word in ("--set", setting)]


def once(*words, **more):
    with Process(words, **more) as process:
        return process.finish()


@cache
def _fit(kind, count, settings):
    once(COMMAND, "fit", data(kind, 0, count), "--model", model := fresh("model"), *sets(settings))
    return model


def model_of(case):
    return _fit(GOOD_DAY.get(case.data, case.data), case.history, case.settings)


def run_daemon(case, path, count):
    how = ["--model", model_of(case)] if case.fitted else sets(case.settings)
    with Daemon(path if case.way == "file" else "-", *how, "--state-dir", fresh("state")) as daemon:
        if case.way != "file":
            daemon.feed(path, line_by_line=case.way == "lines", close=False)
        before, total = None, daemon.reach("records_total", count)
        while not before or total("samples_total") > before("samples_total"):  # scoring may trail reading
            time.sleep(0.3)
            before, total = total, daemon.reach("model_ready", 0)
        daemon.child.stdin.close()
        cost = daemon.stop() if case.way == "file" else daemon.finish()
    samples, flagged, rejected = (total(f"{name}_total") for name in ("samples", "anomalies", "rejected"))
    cost.note = f"{samples:,.0f} scored, {flagged:,.0f} flagged, {rejected:,.0f} rejected"
    return cost


def run_command(case, path):
    words = [COMMAND, *case.way.split(), path]
    if case.way == "fit":
        return once(*words, "--model", fresh("model"), *sets(case.settings))
    if case.way == "inspect":
        return once(*words, *sets(case.settings))
    return once(*words, "--model", model_of(case), *(["--out", fresh("report.html")] if case.way == "report" else []))


def run_peer(case, path, count):
    name, way = case.way.split()
    if name == "mtail":
        if not shutil.which("mtail"):
            raise Failed("mtail is not installed")
        words = ["mtail", "--address=127.0.0.1", "--port=0", "--logtostderr", f"--progs={HERE / 'access.mtail'}"]
        words += ["--one_shot", "--one_shot_format=prometheus", f"--logs={path}"]
    else:
        words = [sys.executable, "-P", HERE / "peers.py", name, case.data, data(case.data, 0, 20_000)]
        words.append(path if way == "file" else "-")
    with Process(words, ONE_THREAD, keep_output=True) as process:
        if way == "pipe":
            process.feed(path)
        cost = process.finish()
    read = sum(map(int, re.findall(r"(?m)^(?:requests_total\S+ )?(\d+)", cost.output)))
    if read != count:
        raise Failed(f"it read {read:,} of {count:,} records")
    return cost


def run(case, count):
    path = data(case.data, case.history, count)
    if case.way in ("pipe", "file", "lines"):
        return run_daemon(case, path, count)
    return run_peer(case, path, count) if case.way.endswith((" pipe", " file")) else run_command(case, path)


@cache
def measure(case, scale, repeat):
    """Records a CPU-second, and the rest of the case's row."""
    count = round(case.records * scale)
    small, large = (min((run(case, n) for _ in range(repeat)), key=lambda cost: cost.cpu) for n in (count // 10, count))
    if large.cpu < small.cpu * 1.1:
        raise Failed(f"start-up hides the work ({small.cpu:.2f} and {large.cpu:.2f} s): raise --scale")
    speed = (count - count // 10) / (large.cpu - small.cpu)
    return speed, (
        f"{count:,} | {speed:,.0f} | {count / large.cpu:,.0f} | {small.cpu:.2f}, {large.cpu:.2f} | "
        f"{small.megabytes:.0f}, {large.megabytes:.0f} | {large.note}"
    )


def live_files(scale):
    """Lines a CPU-second for each case of LIVE_FILES, side by side, as 500 container lines a second come."""
    with ExitStack() as stack:
        cases = [files.Case(files.FORMATS["cri"], 500, count, stack) for count in LIVE_FILES.values()]
        for case in cases:
            case.daemon.reach("records_total", 1)
        files.play(cases, round(files.SETTLE_SECONDS * min(scale, 1)))
        shares = files.play(cases, max(2, round(30 * scale)))
        for name, case, share in zip(LIVE_FILES, cases, shares, strict=True):
            case.daemon.reach("records_total", case.written)
            cells = f"{case.written:,} | {500 / share:,.0f} | | | {case.daemon.megabytes:.0f} | {share:.2%} of a core"
            yield name, 500 / share, cells


def trickle(daemon, lines, seconds):
    """The share of a core that it takes while the lines come evenly over so many seconds."""
    time.sleep(1)
    start, cpu = time.monotonic(), daemon.cpu_so_far()
    for number, line in enumerate(lines, 1):
        os.write(daemon.child.stdin.fileno(), line)
        time.sleep(max(0, start + seconds * number / len(lines) - time.monotonic()))
    return (daemon.cpu_so_far() - cpu) / (time.monotonic() - start)


def lines_of(kind, first, count):
    return data(kind, first, count).read_bytes().splitlines(keepends=True)


def at_rest(scale):
    """Rows of the figures that are no throughput."""
    seconds = max(2, round(10 * min(scale, 1)))
    helps = [once(COMMAND, "--help").wall for _ in range(5)]
    yield "`--help`, median of 5", f"{statistics.median(helps) * 1000:.0f} ms", "150 ms"
    fit = once(COMMAND, "fit", data("csv", 0, 100_000), "--model", fresh("model"))
    yield "fit on 100,000 rows", f"{fit.wall:.1f} s ({fit.cpu:.1f} s of CPU)", "5 s"
    for case in (CSV, ACCESS):
        lines = lines_of(case.data, case.history, 100 * seconds + 100)
        with Daemon("--model", model_of(case), "--state-dir", fresh("state")) as daemon:
            daemon.reach("model_ready", 1, every=0.01)
            yield f"{case.data}: ready, with a saved model", f"{time.monotonic() - daemon.started:.2f} s", "1 s"
            os.write(daemon.child.stdin.fileno(), b"".join(lines[:100]))
            yield f"{case.data}: at 100 lines a second", f"{trickle(daemon, lines[100:], seconds):.2%} of a core", "1%"
            yield f"{case.data}: idle", f"{trickle(daemon, [b''], seconds):.2%} of a core", "0.5%"
            daemon.stop()
    header, *anomalies = lines_of("anomalous csv", 0, 10)
    with Daemon("--model", model_of(CSV), "--state-dir", fresh("state"), stdout=subprocess.PIPE) as daemon:
        daemon.reach("model_ready", 1)
        os.write(daemon.child.stdin.fileno(), header)
        waits = []
        for line in anomalies:
            time.sleep(0.33)
            start = time.monotonic()
            os.write(daemon.child.stdin.fileno(), line)
            if not select.select([daemon.child.stdout], [], [], 10)[0]:
                raise Failed("a lone anomaly was not printed")
            daemon.child.stdout.readline()
            waits.append(time.monotonic() - start)
        daemon.stop()
    yield "a lone record flagged, slowest of 10", f"{max(waits) * 1000:.0f} ms", "250 ms"


def main():
    groups = [*GROUPS, "at-rest"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(groups)}; all by default")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the cases whose names match this pattern")
    parser.add_argument("--scale", type=float, default=1, metavar="N", help="multiplies the sizes")
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="takes the best of N, for the peers too")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"there is no group {unknown.pop()}")
    processor = re.search(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[1] or platform.machine()
    print(f"{processor}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}")

    speeds, failed = {}, False
    for group in filter(GROUPS.__contains__, options.groups or groups):
        table(group, COLUMNS)
        for name, case in GROUPS[group].items():
            if re.search(options.only, name):
                try:
                    speeds[name], cells = measure(case, options.scale, options.repeat)
                except Failed as error:
                    failed, cells = True, f"| | | | | FAILED: {error}"
                row(name, cells)
        if group == "targets" and any(re.search(options.only, name) for name in LIVE_FILES):
            for name, speed, cells in live_files(options.scale):
                speeds[name] = speed
                row(name, cells)
    if reached := [target for target in TARGETS if speeds.keys() >= set(target[:2])]:
        table("ratios", ("Case", "Against", "Ratio", "Floor", "Goal", "Reached"))
        for ours, other, floor, goal in reached:
            ratio = speeds[ours] / speeds[other]
            verdict = "goal" if goal and ratio >= goal else "floor" if ratio >= floor else "MISSED"
            row(ours, other, f"{ratio:.2f}", str(floor), str(goal or ""), verdict)
    if "at-rest" in (options.groups or groups):
        table("at-rest", ("What", "Measured", "At most"), at_rest(options.scale))
    return int(failed)


if __name__ == "__main__":
    with SCRATCH:
        sys.exit(main())
