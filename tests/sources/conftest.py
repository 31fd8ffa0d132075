import time

import pytest

from monitor.config import Settings
from monitor.core import codec
from monitor.sources.local import Inputs
from monitor.sources.source import Context
from monitor.sources.state import SourcePosition


class Tail:
    """Inputs under a clock that the test moves."""

    def __init__(self, specs, exclude=(), wake=lambda: None, **settings):
        self.exclude, self.wake = exclude, wake
        self.settings = Settings(input=tuple(map(str, specs)), **settings)
        self.now = time.time()
        self.chunks = []
        self.positions = None
        self.start()

    def start(self):
        positions = codec.typed(codec.loads(self.positions), SourcePosition) if self.positions else SourcePosition()
        self.inputs = Inputs(self.settings, Context(wake=self.wake, exclude=tuple(self.exclude)), positions)

    def stop(self):
        self.positions = codec.dumps(self.inputs.position())
        self.close()

    def close(self):
        if self.inputs:
            self.inputs.close()
        self.inputs = None

    def one(self, reached=None):
        if chunk := self.inputs.read(self.now, reached):
            self.chunks += chunk, *chunk.others
        return chunk

    def read(self, after=3):
        """The lines that can be read once so many seconds have passed."""
        self.now += after
        first = len(self.chunks)
        while self.one() or self.inputs.lag_bytes:
            pass
        return self.lines(first)

    def lines(self, first=0):
        return [line for chunk in self.chunks[first:] for line in chunk.data.decode().split("\n")[:-1]]


@pytest.fixture
def follow():
    tails = []
    yield lambda *specs, **more: tails.append(Tail(specs, **more)) or tails[-1]
    for tail in tails:
        tail.close()


@pytest.fixture
def no_events(monkeypatch):
    """Every file event is lost, which also leaves the test in charge of when the files are surveyed."""
    monkeypatch.setattr("monitor.sources.files.watch.Watch.cover", lambda self, directories: None)
