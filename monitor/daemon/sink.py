"""Where the outcomes of every stream go: stdout, the metrics, the pages and Alertmanager."""

import logging
import math
from collections.abc import Callable, Sequence

from monitor.config import Config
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

log = logging.getLogger(__name__)
RECENT_INCIDENTS = 200


class Sink:
    def __init__(self, stdout: Stdout, selection: Selection, config: Callable[[], Config], vitals: Vitals) -> None:
        self.stdout = stdout
        # Request threads read these two, so they are replaced and never changed in place.
        self.meters: dict[str, Meter] = {}
        self.incidents: dict[str, Incident] = {}
        self._selection = selection
        self._rejections: dict[str, Rejections] = {}
        self._redact: dict[str, tuple[str, ...]] = {}
        self._alertmanager = Alertmanager(config, vitals)
        self._news: list[Incident] = []

    def configure(self, config: Config) -> None:
        self.meters = {name: self.meters.get(name) or Meter(name) for name in config.streams}
        self._rejections = {name: Rejections(Redactor(settings.redact)) for name, settings in config.streams.items()}
        for name, settings in config.streams.items():
            if settings.redact != self._redact.get(name):
                its = tuple(incident for incident in self.incidents.values() if incident.stream == name)
                self._remember(remasked_incidents(its, Redactor(settings.redact)))
            self._redact[name] = settings.redact

    def emit(self, stream: str, outcome: Outcome, now: float) -> None:
        if not (outcome.records or outcome.verdicts.height or outcome.incidents or outcome.rejected.height):
            return
        for lines in self._selection.lines(stream, outcome):
            self.stdout.write(lines)
        self.meters[stream].add(outcome, now)
        self._rejections[stream].add(outcome.rejected, now)
        self._remember(outcome.incidents)
        self._news += outcome.incidents

    def publish(self, healths: dict[str, Health]) -> list[Incident]:
        """After the outcomes of one turn of the loop. Gives the incidents that opened or closed in it."""
        for stream, health in healths.items():
            _say_warm_up(self.meters[stream], health)
            self.meters[stream].health = health
        still_open = [incident for health in healths.values() for incident in health.open_incidents]
        self._remember(still_open)
        news, self._news = self._news, []
        self._alertmanager.update(still_open, [incident for incident in news if incident.outcome])
        return news

    def _remember(self, incidents: Sequence[Incident]) -> None:
        if incidents:
            known = self.incidents | {incident.id: incident for incident in incidents}
            self.incidents = dict(list(known.items())[-RECENT_INCIDENTS:])

    def close(self) -> None:
        self._alertmanager.close()
        for rejections in self._rejections.values():
            rejections.sum_up()


def _say_warm_up(meter: Meter, health: Health) -> None:
    """As it begins, and at each quarter."""
    before, ratio = meter.health.warmup_ratio, health.warmup_ratio
    if health.warmup_left and ratio < 1 and math.ceil(4 * before) < math.ceil(4 * ratio):
        log.info("%s: warming up, %d%% done; it needs %s", meter.stream, 100 * ratio, health.warmup_left)
