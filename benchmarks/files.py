"""What the same live lines cost in one file and spread over many, as on a Kubernetes node.

    python -m benchmarks.files [--seconds 60] [--files 500] [FORMAT ...]

Each case is a daemon with a state directory. They run at the same time, and each is charged its own CPU time.
"""

import argparse
import itertools
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.markdown import row, table
from benchmarks.measure import Daemon

SETTLE_SECONDS = 45  # the start is left out: every file is then recognised, and its backlog read, one by one
MESSAGES = "INFO served order {} in {} ms", "INFO cache hit for item {} of {}", "WARN retrying payment {}, attempt {}"
FORMATS = {
    "cri": "{iso} stdout F {message}\n",
    "text": "{iso} {message}\n",
    "json": '{{"time": "{iso}", "msg": "{message}", "took": {took}}}\n',
    "access": '10.0.0.{took} - - [{clf}] "GET /orders/{number} HTTP/1.1" 200 512 "-" "curl/8.0"\n',
}


class Case:
    def __init__(self, pattern, rate, files, stack):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.pattern, self.rate, self.written = pattern, rate, 0
        self.logs = [folder / f"pods/pod-{number}/app/0.log" for number in range(files)]
        for log in self.logs:
            log.parent.mkdir(parents=True)
        self.turns = itertools.cycle(self.logs)
        self.write(2000, time.time())
        self.daemon = stack.enter_context(Daemon(f"{folder}/pods/*/*/*.log", "--state-dir", folder / "state"))

    def write(self, count, now):
        moment = time.gmtime(now)
        iso = time.strftime(f"%FT%T.{int(now % 1 * 1000):03}Z", moment)
        clf = time.strftime("%d/%b/%Y:%T +0000", moment)
        for number in range(self.written, self.written + count):
            message = MESSAGES[number % 7 % 3].format(number, took := number % 97)
            fd = os.open(next(self.turns), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            os.write(fd, self.pattern.format(iso=iso, clf=clf, message=message, number=number, took=took).encode())
            os.close(fd)
        self.written += count


def play(cases, seconds):
    """Returns the share of a core that each daemon took."""
    before, started = [case.daemon.cpu_so_far() for case in cases], time.monotonic()
    for step in range(10 * seconds):
        for case in cases:
            case.write(case.rate // 10, time.time())
        time.sleep(max(0, started + (step + 1) / 10 - time.monotonic()))
    taken = time.monotonic() - started
    return [(case.daemon.cpu_so_far() - cpu) / taken for case, cpu in zip(cases, before, strict=True)]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("formats", nargs="*", default=list(FORMATS))
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--files", type=int, default=500)
    given = parser.parse_args()
    columns = "100 lines a second", "500 in one file", f"500 in {given.files} files", "Times the cost", "Peak MB"
    table("Live files, as a share of a core", ("Format", *columns))
    for name in given.formats:
        with ExitStack() as stack:
            cases = [Case(FORMATS[name], *shape, stack) for shape in ((100, 1), (500, 1), (500, given.files))]
            for case in cases:
                case.daemon.reach("records_total", 1)
            play(cases, SETTLE_SECONDS)
            shares = play(cases, given.seconds)
            for case in cases:
                case.daemon.reach("records_total", case.written)  # no line was skipped to save time
            ratio, megabytes = shares[2] / shares[1], cases[2].daemon.megabytes
            row(name, *(f"{share:.2%}" for share in shares), f"{ratio:.1f}", f"{megabytes:.0f}")


if __name__ == "__main__":
    main()
