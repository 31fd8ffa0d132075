"""Says, once, where the model does not suit the settings or the input. Its incidents would blame anything but that."""

import logging
from collections.abc import Sequence

import numpy as np

from monitor.config import Settings, Threshold, matches
from monitor.core.records import Samples
from monitor.core.scores import Observations
from monitor.features.templates.catalogue import NEW, Catalogue
from monitor.state.schema import Model

log = logging.getLogger(__name__)

_FIRST_MESSAGES = 100
_FEW_KNOWN = 0.1
_NAMED = 20  # features


def warn_of_idle_settings(stream: str, settings: Settings, names: Sequence[str], *, online: bool) -> None:
    """Warns of settings that have no effect on a stream with these features."""
    if unknown := [each for each in settings.filter if not any(matches(each, name) for name in names)]:
        listed = ", ".join(names[:_NAMED]) + " and more" * (len(names) > _NAMED)
        log.warning("%s: filter names %r, which is no feature. They are: %s", stream, unknown[0], listed)
    if online and settings.threshold.rate != Threshold().rate:
        log.warning("%s: threshold.rate is not for a series. Use threshold.incidents, or set time: none.", stream)
    if online and settings.model.transform is not None:
        log.warning("%s: model.transform is not for a series, which learns its own tail. Remove it.", stream)


class Advice:
    """Watches the first samples of a stream."""

    def __init__(self, stream: str, settings: Settings) -> None:
        self._stream, self._settings = stream, settings
        self._catalogue: Catalogue | None = None  # of a model that the user gave, until its first messages are in
        self._messages = self._known = 0
        self._online = self._begun = self._disorder = False

    def on_model(self, model: Model, *, given: bool) -> None:
        """Takes note of the model in use."""
        self._online = model.detector.online
        self._catalogue = model.columns.catalogue if given and model.columns else None

    def on_samples(self, samples: Samples, observations: Observations) -> None:
        """Looks at samples that were scored."""
        if not self._begun:
            self._begun, names = True, [feature.name for feature in observations.values.features]
            warn_of_idle_settings(self._stream, self._settings, names, online=self._online)
        times = observations.times
        if self._online and not self._disorder and np.count_nonzero(times[1:] < times[:-1]) > max(20, 0.4 * len(times)):
            self._disorder = True
            log.warning(
                "%s: the times run backwards or at random. Sort the input oldest first, or set time: none.",
                self._stream,
            )
        if self._catalogue and self._messages < _FIRST_MESSAGES:
            self._on_messages(self._catalogue, samples)

    def _on_messages(self, catalogue: Catalogue, samples: Samples) -> None:
        """Looks at the first ones only: later, a change is the log's own."""
        messages = catalogue.messages(samples[:_FIRST_MESSAGES])
        self._messages += int(messages["count"].sum())
        self._known += int(messages["count"].filter(messages["rank"] != NEW).sum())
        if self._messages >= _FIRST_MESSAGES and self._known < _FEW_KNOWN * self._messages:
            log.warning(
                f"{self._stream}: the model knows only {self._known:,} of the first {self._messages:,} messages. "
                "If this is another log than it was fitted on, its verdicts mean little: fit a model on this one."
            )
