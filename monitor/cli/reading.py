"""Reads input to its end, for the commands that do not follow it."""

import functools
import os
import stat
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from monitor.config import Settings
from monitor.core.masking import Redactor
from monitor.core.records import Samples
from monitor.engine.pipeline import Pipeline, batches
from monitor.outputs.rejections import Rejections
from monitor.sources.source import Payload, Reached, read_to_end

if TYPE_CHECKING:
    from rich.progress import Progress


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int | None], None]]:
    """Shows a bar on a terminal, which goes away afterwards. It pulses until it is told a total."""
    # A program that we are piped into may be writing to the same terminal.
    if not sys.stderr.isatty() or stat.S_ISFIFO(os.fstat(1).st_mode):
        yield lambda done, total: None
        return
    bars = _bars()
    task = bars.add_task(doing, total=None)
    bars.start()
    try:
        yield lambda done, total: bars.update(task, completed=done, total=total)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


@functools.cache
def _bars() -> "Progress":
    """Returns the one display of progress, in which each stream that is being replayed has a bar."""
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True, soft_wrap=True), transient=True, redirect_stdout=sys.stdout.isatty())


def chunks(specs: Sequence[str], settings: Settings, reached: Reached, doing: str = "Reading") -> Iterator[Payload]:
    """Yields inputs up to their present end, with a progress bar."""
    with progress(doing) as advance:
        yield from read_to_end(specs, settings, reached, advance)


class Reading:
    """Yields the samples of some input, unscored, a batch at a time. Afterwards it knows what was read and rejected."""

    def __init__(self, specs: Sequence[str], pipeline: Pipeline) -> None:
        self.specs, self.pipeline = specs, pipeline
        self.records = 0
        self._rejections = Rejections(Redactor(pipeline.settings.redact))

    @property
    def rejected(self) -> Counter[str]:
        """How many records were rejected, by reason."""
        return self._rejections.counts

    def __iter__(self) -> Iterator[Samples]:
        pipeline = self.pipeline
        for batch in batches(pipeline, chunks(self.specs, pipeline.settings, lambda: pipeline.reached)):
            self.records += batch.records
            self._rejections.add(batch.rejected)
            yield from batch.samples
        self._rejections.sum_up()
