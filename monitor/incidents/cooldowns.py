"""Holds back a key's blips for a while after one of its incidents, since a key is then often restless."""

from collections.abc import Iterable

from monitor.core.series import Feature
from monitor.incidents.state import Cooldown

_SPELLS = 42  # quiet spells until a cooldown has faded: 21 hours, for samples a minute apart
_BLIP = 0.9  # by which the score of a blip must pass the threshold at first
_LASTING = 8  # so many anomalies in a run are no blip


class Cooldowns:
    """Times are on the stream's clock, and `quiet` is the length of a quiet spell on it."""

    def __init__(self, stored: Iterable[Cooldown]) -> None:
        self._of_key = {each.key: each for each in stored}

    def snapshot(self) -> list[Cooldown]:
        """Returns the cooldowns that have not faded."""
        return list(self._of_key.values())

    def begin(self, key: str | None, since: float, features: Iterable[str]) -> None:
        """Notes that an incident with these features at fault has closed."""
        self._of_key[key] = Cooldown(key, since, features=list(features))

    def end(self, key: str | None) -> None:
        """Notes that an incident has opened."""
        self._of_key.pop(key, None)

    def lets_through(self, key: str | None, feature: Feature, excess: float, clock: float, quiet: float) -> bool:
        """Notes an anomaly whose score is `excess` above the threshold, and tells whether it may open an incident."""
        cooldown = self._of_key.get(key)
        # A fault of one slice or message is no reason to doubt that of another.
        if cooldown is None or not (feature.whole or feature.name in cooldown.features):
            return True
        left = 1 - (clock - cooldown.since) / (_SPELLS * quiet)
        in_run = cooldown.anomalies and clock <= cooldown.anomalies[-1] + quiet
        cooldown.anomalies = [*(cooldown.anomalies if in_run else ()), clock]
        return left <= 0 or excess >= _BLIP * left or len(cooldown.anomalies) >= _LASTING

    def forget(self, clock: float, quiet: float) -> None:
        """Drops those that have faded."""
        self._of_key = {key: each for key, each in self._of_key.items() if clock <= each.since + _SPELLS * quiet}
