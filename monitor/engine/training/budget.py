"""From `threshold.incidents` to a level: what the separate peaks of a series' history pass that often."""

import numpy as np

from monitor.config.settings import per_second
from monitor.core.arrays import Flags, Floats
from monitor.detectors.series.detector import quiet_spell
from monitor.engine.training.forecast import Past
from monitor.state.model_file import Job

_FEWEST_SPELLS = 60  # a short history is cut finer, to have a dozen peaks
_SAMPLES_FOR_A_PAGE = 300  # at least, or in a slow series the budget would reach its everyday values
_SPARE = 2  # the highest peaks are never the level: they may be faults
_HEAVIER = 1.25  # real tails grow faster than their first peaks show
_WILD = 5  # times the rise of the next peak: a spared one counts for no more in the tail
_ORDINARY = 3.0  # a peak that comes this many times as often as the budget allows is an ordinary one
_MARGIN = 5.5  # of squared distance, above such a peak: 16 times less likely
_WIDE_MARGIN = 0.08  # or this share of it, where very many features add up
_LIGHT_TAIL = 3.0  # how far the squared distance of mere noise rises, while it becomes e times rarer
_OF_THE_SVM = 0.1  # of the budget


class Budget:
    """Its methods take a value for each normal sample."""

    def __init__(self, normal: Flags, past: Past, spacing: float, job: Job) -> None:
        passed = np.nan_to_num(past.gaps, nan=spacing).clip(0, 2 * spacing)
        spell = min(quiet_spell(spacing), passed.sum() / _FEWEST_SPELLS)
        self._normal = normal
        self._spells = np.flatnonzero(np.diff(passed.cumsum() // spell, prepend=-1))
        # The budget is the whole stream's, and the history may hold only some of its keys.
        keys = max(len(past.groups.slots), job.keys)
        allowed = per_second(job.settings.threshold.incidents) * max(passed[normal].sum(), spacing) / keys
        self._allowed = min(allowed, normal.sum() / _SAMPLES_FOR_A_PAGE)

    def limit(self, distance: Floats) -> float:
        """The squared distance at ε. It stays well above the ordinary peaks, or noise would page on schedule."""
        peaks = self._peaks(distance)
        ordinary = _passed(peaks, _ORDINARY * self._allowed, _LIGHT_TAIL)
        return max(_passed(peaks, self._allowed, _tail(peaks)), ordinary + max(_MARGIN, _WIDE_MARGIN * ordinary))

    def seldom(self, decisions: Floats) -> float:
        """The SVM's cut."""
        peaks = self._peaks(decisions)
        return _passed(peaks, _OF_THE_SVM * self._allowed, _tail(peaks))

    def _peaks(self, values: Floats) -> Floats:
        """Highest first, and more than two spells apart."""
        every = np.full(len(self._normal), values.min())
        every[self._normal] = values
        highest = np.maximum.reduceat(every, self._spells)
        around = np.lib.stride_tricks.sliding_window_view(np.pad(highest, 2, "edge"), 5).max(axis=1)
        return np.sort(highest[highest == around])[::-1]


def _passed(peaks: Floats, times: float, tail: float) -> float:
    """The level that is passed so many times. A history that is too short to show it is carried on along its tail."""
    seen = peaks[min(max(int(times), _SPARE), len(peaks) // 2)]
    return float(seen + tail * np.log(max(1, _SPARE / times)))


def _tail(peaks: Floats) -> float:
    """How far the peaks rise while they become e times rarer, from the middle one to the highest few."""
    middle = len(peaks) // 2
    rises = peaks[: min(_SPARE, middle) + 1] - peaks[middle]
    return float(_HEAVIER * np.minimum(rises, _WILD * rises[-1]).mean() / max(np.log((middle + 1) / _SPARE), 0.5))
