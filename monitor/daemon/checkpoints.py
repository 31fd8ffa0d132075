"""The one commit point: every stream's state in one transaction, after the output that it covers."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from monitor.daemon.runner import Runner
from monitor.data import Vitals
from monitor.errors import Failure
from monitor.outputs.stdout import Stdout
from monitor.store import Store

log = logging.getLogger(__name__)
_PERIOD = 10.0
_SOON = 1.0
_LONGEST = 60.0
_COST_SHARE = 0.02  # of the time: a large state is saved less often


class Cadence:
    """When the next save is due."""

    def __init__(self) -> None:
        self._last, self._period, self._cost = time.monotonic(), _SOON, 0.0

    def soon(self) -> None:
        """Something happened that a person may be about to look for."""
        self._period = _SOON

    @property
    def since(self) -> float:
        return time.monotonic() - self._last

    @property
    def due(self) -> bool:
        return self.since >= max(self._period, min(self._cost / _COST_SHARE, _LONGEST))

    @contextmanager
    def saving(self) -> Iterator[None]:
        started = time.process_time()
        yield
        self._last, self._period, self._cost = time.monotonic(), _PERIOD, time.process_time() - started


class Checkpoints:
    def __init__(self, store: Store, stdout: Stdout, vitals: Vitals) -> None:
        self.cadence = Cadence()
        self._store, self._stdout, self._vitals = store, stdout, vitals

    def save(self, runners: Mapping[str, Runner], patience: float) -> bool:
        """False if stdout did not take its backlog within `patience` seconds, or the disk refused."""
        with self.cadence.saving():
            if delivered := self._stdout.flush(patience):
                self._commit(runners)
        return delivered and self._vitals.state_ok

    def _commit(self, runners: Mapping[str, Runner]) -> None:
        changes = {name: change for name, runner in runners.items() if (change := runner.change())}
        if not changes:
            return
        try:
            self._store.commit(changes)
        except Failure as error:
            if self._vitals.state_ok:
                log.error("%s Scoring goes on, and saving is tried again.", error)
            self._vitals.state_ok = False
            return
        if not self._vitals.state_ok:
            log.info("The state is being saved again.")
        self._vitals.state_ok = True
        for name in changes:
            runners[name].saved()
