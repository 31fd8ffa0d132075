"""Where the outcomes of every stream go: stdout, the metrics, the pages and Alertmanager."""

import logging
import time
from collections.abc import Callable
from functools import partial

from monitor.config import Config
from monitor.core.errors import Failure
from monitor.core.health import Health, Vitals
from monitor.core.incident import Incident
from monitor.core.masking import Redactor
from monitor.core.outcome import Outcome
from monitor.engine.remasking import remasked_incidents
from monitor.outputs.alertmanager import Alertmanager
from monitor.outputs.meter import Meter
from monitor.outputs.rejections import Rejections
from monitor.outputs.selection import Selection
from monitor.outputs.stdout import Stdout
from monitor.outputs.words import warm_up
from monitor.state.store import Change, Store
from monitor.state.timeline import Timeline

log = logging.getLogger(__name__)
UNSAVED_INCIDENTS = 100  # of each stream, kept in memory beside a state directory
RATE_SECONDS = 10.0  # a new stream is watched for so long before we say how long its warm-up will take


class Sink:
    """Passes each outcome on, and keeps what the pages show of it."""

    def __init__(
        self, stdout: Stdout, selection: Selection, config: Callable[[], Config], vitals: Vitals, store: Store | None
    ) -> None:
        self.stdout = stdout
        self.meters: dict[str, Meter] = {}  # request threads read it, so it is replaced and never changed in place
        # The state gets an incident only with a checkpoint, but an alert's link must work at once, and on a full disk.
        self.recent = Store(None, most_incidents=UNSAVED_INCIDENTS if store else None)
        self.store = store or self.recent
        self.timeline = Timeline(self.store.directory)
        self._selection = selection
        self._rejections: dict[str, Rejections] = {}
        self._redact: dict[str, tuple[str, ...]] = {}
        self._alertmanager = Alertmanager(config, vitals)
        self._news: list[Incident] = []
        self._ended: list[Incident] = []  # of streams that are gone
        self._configured_at = 0.0
        self._warm_ups: dict[str, tuple[int, bool]] = {}  # the quarter that was last logged, and whether with a time

    def configure(self, config: Config) -> None:
        """Takes the streams of a new configuration, and closes the incidents of those that it no longer has."""
        self._configured_at = time.monotonic()
        self.meters = {name: self.meters.get(name) or Meter(name) for name in config.streams}
        self._rejections = {name: Rejections(Redactor(settings.redact)) for name, settings in config.streams.items()}
        before, self._redact = self._redact, {name: settings.redact for name, settings in config.streams.items()}
        for name, redact in self._redact.items():
            if redact != before.get(name):
                self.recent.commit({name: Change(remask=partial(remasked_incidents, redactor=Redactor(redact)))})
        self.timeline.configure(self._redact)
        try:
            ended = self.store.end_incidents(except_of=config.streams)
        except Failure as error:
            log.error("%s The incidents of streams that are gone stay open until the next reload.", error)
            ended = []
        self.recent.end_incidents(except_of=config.streams)
        for incident in ended:
            self._print(incident.stream, Outcome(incidents=(incident,)))
        self._ended += ended

    def emit(self, stream: str, outcome: Outcome, now: float) -> None:
        """Prints and counts what one step of a stream produced."""
        if outcome.series:
            self.timeline.add(stream, outcome.series, now)
        if not (outcome.records or outcome.verdicts.height or outcome.incidents or outcome.rejected.height):
            return
        self._print(stream, outcome)
        self.meters[stream].add(outcome, now)
        self._rejections[stream].add(outcome.rejected, now)
        if outcome.incidents:
            self.recent.commit({stream: Change(incidents=outcome.incidents)})
        self._news += outcome.incidents

    def publish(self, healths: dict[str, Health]) -> list[Incident]:
        """Ends one turn of the loop, and returns the incidents that opened or closed in it."""
        for stream, health in healths.items():
            self._say_warm_up(stream, health)
            self.meters[stream].health = health
        self.timeline.flush(time.time())
        still_open = [incident for health in healths.values() for incident in health.open_incidents]
        news, ended, self._news, self._ended = self._news, self._ended, [], []
        self._alertmanager.update(still_open, [incident for incident in (*ended, *news) if incident.outcome])
        return news

    def close(self) -> None:
        """Sends and writes what still waits."""
        self._alertmanager.close()
        self.timeline.close()
        self.recent.close()
        for rejections in self._rejections.values():
            rejections.sum_up()

    def _print(self, stream: str, outcome: Outcome) -> None:
        for lines in self._selection.lines(stream, outcome):
            self.stdout.write(lines)

    def _say_warm_up(self, stream: str, health: Health) -> None:
        """Logs when a warm-up will end, soon after it begins and again at each quarter."""
        stage = min(int(4 * health.warmup_ratio), 3), bool(health.warmup_seconds)
        if health.model_ready or not health.warmup_left:
            self._warm_ups.pop(stream, None)
        elif time.monotonic() - self._configured_at >= RATE_SECONDS and stage > self._warm_ups.get(stream, (-1, False)):
            self._warm_ups[stream] = stage
            log.info("%s: %s", stream, warm_up(health))
