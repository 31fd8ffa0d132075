"""Saves every stream to the state directory in one transaction, and passes on what commands have left there."""

import dataclasses
import functools
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping

from monitor.core import codec
from monitor.core.errors import Failure
from monitor.core.health import Vitals
from monitor.core.incident import Incident
from monitor.core.masking import Redactor
from monitor.daemon.runner import Runner
from monitor.daemon.shard import Cadence
from monitor.engine.remasking import remasked_incidents
from monitor.outputs.stdout import Stdout
from monitor.state.schema import Model
from monitor.state.store import Change, Store

log = logging.getLogger(__name__)


class Checkpoints:
    """The daemon's side of the state directory."""

    def __init__(self, store: Store, stdout: Stdout, vitals: Vitals) -> None:
        self.cadence = Cadence()
        self._store, self._stdout, self._vitals = store, stdout, vitals
        # For each stream, since its last checkpoint.
        self._news: dict[str, dict[str, Incident]] = defaultdict(dict)
        self._obeyed: dict[str, list[int]] = defaultdict(list)

    def note(self, incidents: Iterable[Incident]) -> None:
        """Keeps incidents that have opened or closed, for the next checkpoint."""
        for incident in incidents:
            self._news[incident.stream][incident.id] = incident
            self.cadence.soon()

    def apply_commands(self, runners: Mapping[str, Runner], now: float) -> None:
        """Passes on the labels, pauses and orders that commands have left."""
        self.cadence.soon()
        for name, runner in runners.items():
            runner.set_feedback(self._store.remarks(name))
            for number, id in self._store.orders(name):
                if number in self._obeyed[name]:
                    continue
                self._obeyed[name].append(number)
                if id is None:
                    runner.forget(now)
                elif model := self._store.model(name, id):
                    runner.roll_back(codec.typed(model, Model))

    def save(self, runners: Mapping[str, Runner], patience: float, failed: Iterable[str] = ()) -> bool:
        """Saves after the output so far. Returns False if stdout took over `patience` seconds, or the disk refused."""
        with self.cadence.saving():
            if not self._stdout.flush(patience):
                return False
            try:
                self._commit(runners, failed)
            except Failure as error:
                if self._vitals.state_ok:
                    log.error("%s Scoring goes on, and saving is tried again.", error)
                self._vitals.state_ok = False
        return self._vitals.state_ok

    def _commit(self, runners: Mapping[str, Runner], failed: Iterable[str]) -> None:
        masked = self._store.streams()
        changes = {name: self._change(name, runner, masked.get(name, ())) for name, runner in runners.items()}
        for name in self._news.keys() & set(failed):
            changes[name] = Change(incidents=list(self._news[name].values()), redact=masked.get(name, ()))
        changes = {name: change for name, change in changes.items() if _is_news(change, masked.get(name))}
        if not changes:
            return
        self._store.commit(changes)
        if not self._vitals.state_ok:
            log.info("The state is being saved again.")
        self._vitals.state_ok = True
        for name, change in changes.items():
            self._news.pop(name, None)
            if name not in runners:
                continue
            self._obeyed[name] = []
            runners[name].saved()
            # A label that was given while its incident was open must learn where that ended.
            closed = {incident.id for incident in change.incidents if incident.outcome}
            if closed and closed & self._store.labels().keys():
                runners[name].set_feedback(self._store.remarks(name))

    def _change(self, name: str, runner: Runner, masked_with: tuple[str, ...]) -> Change:
        redact, remask, dropped = runner.settings.redact, None, []
        if not set(redact) <= set(masked_with):
            # A new pattern reaches back. Incidents can be masked again, but a model's templates cannot.
            remask = functools.partial(remasked_incidents, redactor=Redactor(redact))
            dropped = [kept.id for kept in self._store.models(name) if self._has_templates(name, kept.id)]
        incidents = [*self._news.get(name, {}).values(), *runner.health.open_incidents]
        return dataclasses.replace(
            runner.change(),
            incidents=incidents,
            dropped_models=dropped,
            obeyed=self._obeyed[name],
            redact=redact,
            remask=remask,
        )

    def _has_templates(self, stream: str, id: str) -> bool:
        return codec.typed(self._store.model(stream, id), Model).schema.is_log


def _is_news(change: Change, masked_with: tuple[str, ...] | None) -> bool:
    return bool(change.snapshot or change.incidents or change.obeyed or change.redact != masked_with)
