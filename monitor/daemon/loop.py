"""The daemon: steps each stream in turn, until its inputs end or it is told to stop."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from monitor.config import Config
from monitor.core.errors import Failure
from monitor.core.health import Health, Vitals
from monitor.core.incident import Incident
from monitor.daemon.checkpoints import Checkpoints
from monitor.daemon.fitter import ChildFitter
from monitor.daemon.notify import Notifier
from monitor.daemon.runner import Runner, Services
from monitor.daemon.signals import Signals
from monitor.daemon.sink import Sink
from monitor.incidents.groups import Groups
from monitor.outputs.meter import Meter
from monitor.outputs.metrics import Exporter
from monitor.outputs.selection import Selection
from monitor.outputs.stdout import Stdout
from monitor.sources.source import POLL_SECONDS, scheme_of
from monitor.state import incidents
from monitor.state.schema import Model
from monitor.state.store import Change, Store
from monitor.web import status
from monitor.web.server import Server

log = logging.getLogger(__name__)
Loader = Callable[[], tuple[Config, Mapping[str, Model]]]
"""Reads and checks the configuration and the models that it names."""
STOP_PATIENCE = 10.0
_STOPPED = "This stream is stopped until the next reload."


class Daemon:
    """All the streams of one process, with what they share: the sink, the state, the fitter and the server."""

    def __init__(
        self, load: Loader, selection: Selection, signals: Signals, stack: ExitStack, *, service: bool
    ) -> None:
        """Opens all that it needs, for `stack` to close. Only a `service` goes on once stdout is closed."""
        self._load, self._signals = load, signals
        self._config, models = load()
        self._notifier = Notifier()
        self._vitals = vitals = Vitals(heartbeat=time.time())
        self._runners: dict[str, Runner] = {}
        self._failed: dict[str, Health] = {}
        state_dir = self._config.state_dir
        self._store = store = stack.enter_context(closing(Store(Path(state_dir)))) if state_dir else None
        stdout = Stdout(vitals, service=service)
        self._sink = sink = stack.enter_context(closing(Sink(stdout, selection, lambda: self._config, vitals, store)))
        sink.configure(self._config)
        listed = (each.incident.id for each in sink.store.find(incidents.Query(open=True), -1))
        self._open = {id: incident for id in listed if (incident := sink.store.incident(id))}
        self._asked_store = 0.0
        self._checkpoints = Checkpoints(store, stdout, vitals) if store else None
        fitter = stack.enter_context(closing(ChildFitter(signals.wake)))
        self._services = Services(sink, fitter, store, signals.wake, (Path(state_dir),) if state_dir else (), Groups())
        stack.callback(self._close_runners)
        self._apply(self._config, models)
        server = stack.enter_context(closing(self._serve()))
        log.info("Status page at http://%s/, metrics at /metrics", server.address)
        if cold := [name for name, runner in self._runners.items() if not runner.health.model_ready]:
            log.info("%s: learning what is normal; nothing is flagged until that is done", ", ".join(cold))

    def run(self) -> None:
        """Runs until every input has ended or a signal says to stop, and then saves."""
        self._notifier.ready()
        while not self._signals.stop and not all(runner.ended for runner in self._runners.values()):
            if self._signals.reload:
                self._reload()
            self._turn()
        self._stop()

    def _serve(self) -> Server:
        """Starts the server of the metrics and the pages."""

        def meters() -> list[Meter]:
            return list(self._sink.meters.values())

        sink, vitals = self._sink, self._vitals
        shown = status.Daemon(lambda: self._config, meters, vitals, sink.store, sink.recent, sink.timeline)
        return Server(shown, Exporter(meters, vitals, shown.config).scrape)

    def _turn(self) -> None:
        now = self._vitals.heartbeat = time.time()
        if abs(now - self._asked_store) >= POLL_SECONDS:  # asking takes locks, so it is not done for every chunk
            self._asked_store = now
            if self._sink.store.changed():
                self._apply_commands(now)
        pause, descriptors = 1.0, list[int]()
        if self._sink.stdout.has_room(POLL_SECONDS):
            for name, runner in list(self._runners.items()):
                try:
                    seconds, theirs = (1.0, ()) if runner.ended else runner.step(now)
                except Failure as error:
                    self._give_up(name, error)
                    seconds, theirs = 0, ()
                pause = min(pause, seconds)
                descriptors += theirs
        else:
            pause = 0
        self._publish()
        if self._checkpoints and self._checkpoints.cadence.due:
            self._checkpoints.save(self._runners, patience=0.5, failed=self._failed)
        if self._notifier.due:
            self._notifier.alive("; ".join(_status(name, meter.health) for name, meter in self._sink.meters.items()))
        if pause and not all(runner.ended for runner in self._runners.values()):
            self._signals.sleep(pause, descriptors)

    def _apply_commands(self, now: float) -> None:
        if self._checkpoints:
            self._checkpoints.apply_commands(self._runners, now)
        else:
            for name, runner in self._runners.items():
                runner.set_feedback(self._sink.store.remarks(name))

    def _publish(self) -> None:
        healths = self._failed | {name: runner.health for name, runner in self._runners.items()}
        news = self._sink.publish(healths)
        news += self._end_abandoned(healths, news)
        if self._checkpoints:
            self._checkpoints.note(news)

    def _end_abandoned(self, healths: Mapping[str, Health], news: list[Incident]) -> list[Incident]:
        """Lists as ended the incidents that no stream here holds any more, as when their partition has moved.

        They are neither printed nor resolved, since they may go on elsewhere. One that comes back is open again.
        """
        before = self._open | {each.id: each for each in news}
        self._open = {each.id: each for health in healths.values() for each in health.open_incidents}
        returned = [each for id, each in self._open.items() if id not in before]
        ended = [
            incidents.ended(each)
            for id, each in before.items()
            if id not in self._open and not each.outcome and each.stream in healths
        ]
        for each in *ended, *returned:
            self._sink.recent.commit({each.stream: Change(incidents=[each])})
        return ended + returned

    def _give_up(self, name: str, error: Failure) -> None:
        """Stops a stream whose input cannot be used at all. Its last checkpoint stands, and the others go on."""
        self._runners.pop(name).close()
        self._failed[name] = Health(unreadable_inputs=1, problems=(f"{error} {_STOPPED}",))
        if not self._runners:
            self._sink.stdout.flush(STOP_PATIENCE)
            raise error
        log.error("%s: %s %s", name, error, _STOPPED)

    def _reload(self) -> None:
        self._signals.reload = False
        self._notifier.reloading()
        try:
            config, models = self._load()
            if (config.listen, config.state_dir) != (self._config.listen, self._config.state_dir):
                log.warning("A change of listen or state_dir takes effect at the next restart.")
                config = msgspec.structs.replace(config, listen=self._config.listen, state_dir=self._config.state_dir)
            self._apply(config, models)
        except Failure as error:
            self._vitals.config_ok = False
            log.error("The reload failed, and the old configuration goes on: %s", error)
        else:
            self._vitals.config_ok = True
            log.info("Reloaded.")
        self._notifier.ready()

    def _apply(self, config: Config, models: Mapping[str, Model]) -> None:
        now = time.time()
        for name in self._runners.keys() & config.streams.keys():
            if scheme_of(config.streams[name].input[0]) is not scheme_of(self._config.streams[name].input[0]):
                raise Failure(
                    f"Stream {name} changes between local input, Kafka and Prometheus, which takes a restart."
                )
        # New streams open first: they are what can still fail, and then nothing else has changed.
        with ExitStack() as undo:
            added = {
                name: undo.enter_context(closing(Runner(name, settings, models.get(name), self._services)))
                for name, settings in config.streams.items()
                if name not in self._runners
            }
            for name in self._runners.keys() & config.streams.keys():
                self._runners[name].reconfigure(config.streams[name], models.get(name))
            undo.pop_all()
        if removed := self._runners.keys() - config.streams.keys():
            self._wind_down({name: self._runners[name] for name in removed}, now)
            for name in removed:
                self._runners.pop(name).close()
        self._runners |= added
        self._config, self._failed = config, {}
        self._sink.configure(config)
        self._apply_commands(now)
        self._publish()

    def _wind_down(self, runners: Mapping[str, Runner], now: float) -> bool:
        """Stops these runners, and returns whether all that they read is now printed and saved."""
        for runner in runners.values():
            runner.stop(now)
        self._publish()
        if self._checkpoints:
            return self._checkpoints.save(runners, STOP_PATIENCE, self._failed)
        return self._sink.stdout.flush(STOP_PATIENCE)

    def _stop(self) -> None:
        self._notifier.stopping()
        # A slow reader is no fault when the input has simply ended.
        while not self._signals.stop and not self._sink.stdout.flush(POLL_SECONDS):
            self._vitals.heartbeat = time.time()
        if not self._wind_down(self._runners, time.time()):
            raise Failure(
                "Results were not printed, or state not saved. The next start goes on from the last checkpoint."
            )
        if self._failed or self._sink.stdout.closed:
            raise Failure("Stopped, after the errors above.")

    def _close_runners(self) -> None:
        for runner in self._runners.values():
            runner.close()


def _status(name: str, health: Health) -> str:
    if not health.model_ready:
        return f"{name}: warming up, {health.warmup_ratio:.0%}"
    count = len(health.open_incidents)
    return f"{name}: watching, {count} open incident{'s' * (count != 1)}"
