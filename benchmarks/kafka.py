"""What a Kafka worker costs, alone and as one of two, on librdkafka's mock cluster.

    python benchmarks/kafka.py

The mock keeps only a few megabytes of a partition, so the records come in rounds. The workers are frozen while a
round is produced, so that the producer does not take their cores.
"""

import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import inputs
import polars as pl
from measure import COMMAND, Daemon

sys.path.append(str(Path(__file__).parents[1]))
from tests.kafka_cluster import Cluster

PARTITIONS, ROUND, ROUNDS = 16, 160_000, 6


def keyed(first, count):
    """The same measurements with a time and a host, as JSON. Each host always falls to the same partition."""
    header, lines = inputs.KINDS["keyed"]
    table = f"{header}\n" + lines(first, count).str.join("\n").item()
    return pl.Series(pl.read_csv(table.encode()).write_ndjson().splitlines())


def fit(folder, lines, setting):
    (history := folder / "history.jsonl").write_text(lines(0, 2 * ROUND).str.join("\n").item())
    subprocess.run(
        [COMMAND, "fit", history, "--model", folder / "model", "--set", setting], check=True, capture_output=True
    )
    return folder / "model"


def counted(workers):
    return [worker.reach("records_total", 0)("records_total") for worker in workers]


def measure(model, lines, count):
    with closing(Cluster()) as cluster, ExitStack() as stack:
        topic = cluster.topic(PARTITIONS)
        sets = f"brokers={cluster.brokers}", f"group={topic}", "options.session.timeout.ms=15000"
        words = f"kafka://{topic}", "--model", model, *(f"--set=kafka.{each}" for each in sets)
        workers = [stack.enter_context(Daemon(*words)) for _ in range(count)]
        sent = 2 * ROUND

        def play(records, freeze):
            nonlocal sent
            values, before = lines(sent, records), sum(counted(workers))
            for worker in workers if freeze else ():
                worker.child.send_signal(signal.SIGSTOP)
            cluster.send(topic, ((number % PARTITIONS, value) for number, value in enumerate(values)))
            sent += records
            cpu, started = sum(worker.cpu_so_far() for worker in workers), time.monotonic()
            for worker in workers:
                worker.child.send_signal(signal.SIGCONT)
            while sum(counted(workers)) < before + records:
                time.sleep(0.05)
            return sum(worker.cpu_so_far() for worker in workers) - cpu, time.monotonic() - started

        while not all(counted(workers)):  # until the group has formed
            play(PARTITIONS, freeze=False)
        play(ROUND, freeze=True)
        cpu, wall = map(sum, zip(*(play(ROUND, freeze=True) for _ in range(ROUNDS)), strict=True))
        peaks = [re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{each.child.pid}/status").read_text()) for each in workers]
        return ROUND * ROUNDS / cpu, ROUND * ROUNDS / wall, max(int(peak[1]) for peak in peaks) * 1024 / 1e6


def main():
    print("| Case | Workers | Records per CPU-second | Records a second, in all | Peak MB of a worker |")
    print("|---|---|---|---|---|")
    cases = [
        ("16-field JSON, `multivariate`", inputs.jsonl, "model.kind=multivariate", (1, 2)),
        (f"the same as a series with {inputs.KEYS:,} keys", keyed, "key=host", (1,)),
    ]
    for name, lines, setting, counts in cases:
        with tempfile.TemporaryDirectory() as folder:
            model = fit(Path(folder), lines, setting)
            for count in counts:
                per_cpu, per_second, megabytes = measure(model, lines, count)
                print(f"| {name} | {count} | {per_cpu:,.0f} | {per_second:,.0f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
