"""The one commit point: every stream's state in one transaction, after the output that it covers."""

import logging
import time
from collections.abc import Mapping

from monitor.daemon.runner import Runner
from monitor.data import Vitals
from monitor.errors import Failure
from monitor.outputs.stdout import Stdout
from monitor.store import Store

log = logging.getLogger(__name__)
PERIOD = 10.0
SOON = 1.0
COST_SHARE = 0.02  # of the time: a large state is saved less often


class Checkpoints:
    def __init__(self, store: Store, stdout: Stdout, vitals: Vitals) -> None:
        self._store, self._stdout, self._vitals = store, stdout, vitals
        self._last = time.monotonic()
        self._cost = 0.0
        self._period = SOON

    def soon(self) -> None:
        """Something happened that a person may be about to look for."""
        self._period = SOON

    @property
    def due(self) -> bool:
        return time.monotonic() - self._last >= max(self._period, min(self._cost / COST_SHARE, 60.0))

    def save(self, runners: Mapping[str, Runner], patience: float) -> bool:
        """False if stdout did not take its backlog within `patience` seconds, or the disk refused."""
        delivered = self._stdout.flush(patience)
        started = time.process_time()
        if delivered:
            self._commit(runners)
            self._period = PERIOD
        self._last, self._cost = time.monotonic(), time.process_time() - started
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
