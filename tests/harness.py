"""Drives the installed command as a user would."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
COMMAND = str(Path(sys.executable).with_name("anomaly-monitor"))
ENV = {**os.environ, "TZ": "UTC"}


def program(name):
    """The path of an outside program. Where it is missing the test is skipped, which CI does not allow."""
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/lib/systemd"]))
    if path is None:
        pytest.skip(f"{name} is not installed")
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, limit=90, what="the condition"):
    """The condition's first true value."""
    end = time.monotonic() + limit
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def call(*args, stdin=b"", status=0, **more):
    """The finished process, with stdout and stderr as text."""
    done = subprocess.run([COMMAND, *map(str, args)], input=stdin, capture_output=True, env=ENV, timeout=300, **more)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, done.stderr
    return done


def results(*args, **more):
    """The JSON lines that the command prints."""
    return [json.loads(line) for line in call(*args, **more).stdout.splitlines()]


class Daemon:
    """`run` on a loopback port, with stdout and stderr appended to files in `folder`."""

    def __init__(self, folder, *args, port=None, env=None, **more):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.out, self.err = folder / "stdout.jsonl", folder / "stderr.txt"
        words = [COMMAND, "run", *map(str, args), "--listen", f"127.0.0.1:{self.port}"]
        with self.out.open("ab") as out, self.err.open("ab") as err:
            streams = {"stdin": subprocess.PIPE, "stdout": out, "stderr": err}
            self.process = subprocess.Popen(words, env=ENV | (env or {}), **(streams | more))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def write(self, data):
        self.process.stdin.write(data.encode() if isinstance(data, str) else data)
        self.process.stdin.flush()

    def stop(self):
        """Sends SIGTERM, and gives the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def get(self, path="/metrics"):
        with urllib.request.urlopen(self.url + path, timeout=20) as response:
            return response.read().decode()

    def metric(self, name, labels=""):
        """The sum of the series whose labels contain `labels`, or -1 if nothing listens yet."""
        try:
            text = self.get()
        except OSError:
            return -1
        found = re.findall(rf"(?m)^anomaly_monitor_{name}({{.*}})? (\S+)$", text)
        return sum(float(value) for theirs, value in found if labels in theirs)

    def reach(self, name, value, labels=""):
        """Waits until the metric is at least `value`, and gives it."""

        def reached():
            assert self.process.poll() is None, self.err.read_text()
            return self.metric(name, labels) >= value

        until(reached, what=f"{name} to reach {value}")
        return self.metric(name, labels)

    def printed(self):
        return [json.loads(line) for line in self.out.read_text().splitlines(keepends=True) if line.endswith("\n")]
