"""Says, once, where the model does not suit the settings or the input. Its incidents would blame anything but that."""

import logging

import numpy as np

from monitor.config.settings import Settings, Threshold
from monitor.core.arrays import Floats
from monitor.core.records import Samples
from monitor.features.templates.catalogue import NEW, Catalogue
from monitor.state.model_file import Model

log = logging.getLogger(__name__)

_FIRST_MESSAGES = 100
_FEW_KNOWN = 0.1


def warn_of_idle_settings(stream: str, settings: Settings, model: Model) -> None:
    names = model.columns.names
    if unknown := sorted(settings.filter.keys() - set(names)):
        log.warning("%s: filter names %r, which is no feature. They are: %s", stream, unknown[0], ", ".join(names))
    if model.series and settings.threshold.rate != Threshold().rate:
        log.warning("%s: threshold.rate is not for a series. Use threshold.incidents, or set time: none.", stream)


class Advice:
    def __init__(self, stream: str) -> None:
        self.catalogue: Catalogue | None = None  # of a model that the user gave, until its first messages are in
        self._stream = stream
        self._messages = self._known = 0
        self._disorder = False

    def on_times(self, times: Floats) -> None:
        if not self._disorder and np.count_nonzero(times[1:] < times[:-1]) > max(20, 0.4 * len(times)):
            self._disorder = True
            log.warning(
                "%s: the times run backwards or at random. Sort the input oldest first, or set time: none.",
                self._stream,
            )

    def on_messages(self, samples: Samples) -> None:
        """Looks at the first ones only: later, a change is the log's own."""
        if not self.catalogue or self._messages >= _FIRST_MESSAGES:
            return
        messages = self.catalogue.messages(samples[:_FIRST_MESSAGES])
        self._messages += int(messages["count"].sum())
        self._known += int(messages["count"].filter(messages["rank"] != NEW).sum())
        if self._messages >= _FIRST_MESSAGES and self._known < _FEW_KNOWN * self._messages:
            log.warning(
                f"{self._stream}: the model knows only {self._known:,} of the first {self._messages:,} messages. "
                "If this is another log than it was fitted on, its verdicts mean little: fit a model on this one."
            )
