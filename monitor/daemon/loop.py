"""The daemon: steps each stream in turn, until its inputs end or it is told to stop."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from monitor.config import Config, Settings
from monitor.core.errors import Failure
from monitor.core.health import Health, Vitals
from monitor.daemon.checkpoints import Checkpoints
from monitor.daemon.fitter import ChildFitter
from monitor.daemon.local import LocalRunner
from monitor.daemon.notify import Notifier
from monitor.daemon.pace import TICK
from monitor.daemon.runner import Runner, Services
from monitor.daemon.serving import serve
from monitor.daemon.signals import Signals
from monitor.daemon.sink import Sink
from monitor.outputs.selection import Selection
from monitor.outputs.stdout import Stdout
from monitor.sources.checks import reads_kafka
from monitor.state.model_file import Model
from monitor.state.store import Store

log = logging.getLogger(__name__)
Loader = Callable[[], tuple[Config, Mapping[str, Model]]]
"""Reads and checks the configuration and the models that it names."""
STOP_PATIENCE = 10.0


def _runner(name: str, settings: Settings, model: Model | None, services: Services) -> Runner:
    if reads_kafka(settings):
        from monitor.daemon.kafka.runner import KafkaRunner  # only now, since it needs an extra

        return KafkaRunner(name, settings, model, services)
    return LocalRunner(name, settings, model, services)


class Daemon:
    def __init__(
        self, load: Loader, selection: Selection, signals: Signals, stack: ExitStack, *, service: bool
    ) -> None:
        """Whatever it opens is closed by `stack`. Only a `service` goes on once stdout is closed."""
        self._load, self._signals = load, signals
        self._config, models = load()
        self._notifier = Notifier()
        self._vitals = vitals = Vitals(heartbeat=time.time())
        self._runners: dict[str, Runner] = {}
        self._failed: dict[str, Health] = {}
        state_dir = self._config.state_dir
        self._store = store = stack.enter_context(closing(Store(Path(state_dir)))) if state_dir else None
        stdout = Stdout(vitals, service=service)
        self._sink = sink = stack.enter_context(closing(Sink(stdout, selection, lambda: self._config, vitals)))
        sink.configure(self._config)
        self._checkpoints = Checkpoints(store, stdout, vitals) if store else None
        fitter = stack.enter_context(closing(ChildFitter(signals.wake)))
        self._services = Services(sink, fitter, store, signals.wake, (Path(state_dir),) if state_dir else ())
        stack.callback(self._close_runners)
        self._apply(self._config, models)
        server = stack.enter_context(closing(serve(lambda: self._config, sink, store, vitals)))
        log.info("Status page at http://%s/, metrics at /metrics", server.address)
        if cold := [name for name, runner in self._runners.items() if not runner.health.model_ready]:
            log.info("%s: learning what is normal first; nothing is flagged until then", ", ".join(cold))

    def run(self) -> None:
        self._notifier.ready()
        while not self._signals.stop and not all(runner.ended for runner in self._runners.values()):
            if self._signals.reload:
                self._reload()
            self._turn()
        self._stop()

    def _turn(self) -> None:
        now = self._vitals.heartbeat = time.time()
        if self._checkpoints and self._checkpoints.commanded(now):
            self._checkpoints.apply_commands(self._runners, now)
        pause, descriptors = 1.0, list[int]()
        if self._sink.stdout.has_room(TICK):
            for name, runner in list(self._runners.items()):
                try:
                    seconds, theirs = (1.0, []) if runner.ended else runner.step(now)
                except Failure as error:
                    self._give_up(name, error)
                    seconds, theirs = 0, []
                pause, descriptors = min(pause, seconds), descriptors + theirs
        else:
            pause = 0
        self._publish()
        if self._checkpoints and self._checkpoints.cadence.due:
            self._checkpoints.save(self._runners, patience=0.5)
        if self._notifier.due:
            self._notifier.alive("; ".join(_status(name, meter.health) for name, meter in self._sink.meters.items()))
        if pause and not all(runner.ended for runner in self._runners.values()):
            self._signals.sleep(pause, descriptors)

    def _publish(self) -> None:
        news = self._sink.publish(self._failed | {name: runner.health for name, runner in self._runners.items()})
        if self._checkpoints:
            self._checkpoints.note(news)

    def _give_up(self, name: str, error: Failure) -> None:
        """One stream's input cannot be used at all. Its last checkpoint stands, and the other streams go on."""
        self._runners.pop(name).close()
        self._failed[name] = Health(unreadable_inputs=1)
        if not self._runners:
            self._sink.stdout.flush(STOP_PATIENCE)
            raise error
        log.error("%s: %s This stream is stopped until the next reload.", name, error)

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
            if reads_kafka(config.streams[name]) != reads_kafka(self._config.streams[name]):
                raise Failure(f"Stream {name} changes between Kafka and another kind of input, which takes a restart.")
        # New streams open first: they are what can still fail, and then nothing else has changed.
        with ExitStack() as undo:
            added = {
                name: undo.enter_context(closing(_runner(name, settings, models.get(name), self._services)))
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
        if self._checkpoints:
            self._checkpoints.apply_commands(self._runners, now)
        self._publish()

    def _wind_down(self, runners: Mapping[str, Runner], now: float) -> bool:
        """Whether all that they read is now printed and saved."""
        for runner in runners.values():
            runner.stop(now)
        self._publish()
        if self._checkpoints:
            return self._checkpoints.save(runners, STOP_PATIENCE)
        return self._sink.stdout.flush(STOP_PATIENCE)

    def _stop(self) -> None:
        self._notifier.stopping()
        # A slow reader is no fault when the input has simply ended.
        while not self._signals.stop and not self._sink.stdout.flush(TICK):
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
    return f"{name}: watching, {len(health.open_incidents)} open incidents"
