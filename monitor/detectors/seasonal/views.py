"""Measures how far each value is from its forecast, in five ways that suit faults of different shapes.

A gauge is seen as a jump from the median of its last samples, as a distance that has held for two samples, as the mean
distance of twelve, as its plain distance from its level of the last days, and as a collapse. A count is seen by the
signed root of its negative binomial deviance over one, three and twelve windows, by the length of its run of zeros, and
as a collapse or a surge. A mean is seen by its standard error over the same three spans.

Arrays are (RECENT + depth, series): each column holds one series' last samples and then its new ones. A view is
(depth, series), positive for a rise, and 0 where it has nothing to say.
"""

import numpy as np

from monitor.core.arrays import Flags, Singles, known
from monitor.detectors.seasonal.state import DOWN, RECENT, UP, Forecast
from monitor.detectors.seasonal.tuning import TUNING

JUMP, HELD, LASTING, DISTANCE, LOG_RATIO = range(5)  # for counts, the first three are one, three and twelve windows
ZEROS = DISTANCE  # what counts have in its place
_BUSY = 20  # events in a window: fewer can treble by a single visitor
_NOTHING = 0.02  # of a value: a fall that leaves less is complete


def outside(value: Singles, low: Singles, high: Singles) -> Singles:
    """Returns the signed distance from an interval, and 0 inside it or where anything is unknown."""
    distance: Singles = np.fmax(value - high, 0) + np.fmin(value - low, 0)
    return distance


def lesser(a: Singles, b: Singles) -> Singles:
    """Returns what both bear out: the one that is nearer to 0, or 0 if their signs differ."""
    least: Singles = np.maximum(np.minimum(a, b), 0) + np.minimum(np.maximum(a, b), 0)
    return least


def of_gauges(
    value: Singles, low: Singles, high: Singles, before: Singles, usual: Singles, forecast: Forecast
) -> list[Singles]:
    """Returns the views of gauges. `before` is their `median_before`, and `usual` their value on a usual day."""
    off, now = outside(value, low, high), value[RECENT:]
    adjusted: Singles = value - (low + high) * np.float32(0.5)
    other = adjusted[RECENT:] - median_before(adjusted)
    jump = known(now - before)
    # A jump is none as far as the season explains it, or it ends a fault, or it goes back to a usual day.
    for bound in other, now - np.fmin(np.fmax(before, low[RECENT:]), high[RECENT:]), 2 * (now - usual):
        jump = lesser(jump, np.where(np.isnan(bound), jump, bound))
    held = lesser(off[RECENT:], off[RECENT - 1 : -1])
    mean = lesser(_sums(off)[-1] / np.float32(RECENT + 1), held)
    mean = lesser(mean, 2 * median_before(np.vstack([off[1:], off[:1]])))  # so that a few spikes are no lasting change
    distance = outside(now, forecast.typical[:, DOWN], forecast.typical[:, UP])
    return [jump, held, mean, distance, collapse(value, low) + surge(value, high, 0)]


def without_spikes(
    value: Singles, low: Singles, high: Singles, before: Singles, seen: list[Singles], fast: Flags
) -> Singles:
    """Returns the new values of gauges, with each lone spike of a `fast` series cut back to what was expected."""
    spike = (np.abs(seen[JUMP]) > 3 * np.abs(seen[HELD])) & fast
    return np.where(spike, np.fmin(np.fmax(value, np.fmin(low, before)), np.fmax(high, before)), value)


def by_factor(value: Singles, low: Singles, high: Singles, factor: Singles) -> Flags:
    """Returns where a gauge has been as far off as its `factor` for two samples, or has no factor."""
    far = ((value >= factor * high) | (factor * value <= low))[RECENT - 1 :]
    large: Flags = (far[1:] & far[:-1]) | (factor == 1)
    return large


def collapse(value: Singles, low: Singles) -> Singles:
    """Returns the logarithm of the share that is left of a positive value, where it has fallen for two samples."""
    last, floor = value[RECENT - 1 :], low[RECENT - 1 :]
    ratio = np.where((last >= 0) & (last < floor), np.log(last / floor + _NOTHING).clip(max=0), np.float32(0))
    return lesser(ratio[1:], ratio[:-1])


def surge(value: Singles, high: Singles, least: float = _BUSY) -> Singles:
    """Returns the logarithm of the factor by which a value has risen for two samples, from at least `least`."""
    last, ceiling = value[RECENT - 1 :], high[RECENT - 1 :]
    ratio = np.where((last > ceiling) & (ceiling > least), np.log(last / ceiling), np.float32(0))
    return lesser(ratio[1:], ratio[:-1])


def of_counts(
    count: Singles, low: Singles, high: Singles, total: Singles, factor: Singles
) -> tuple[list[Singles], list[Flags]]:
    """Returns the views of counts over the three spans, and where the change in each is as large as the `factor`."""
    present = ~np.isnan(count + low)
    views, large = [], []
    sums = (_sums(np.where(present, each, 0)) for each in (count, low, high, total))
    for seen, least, most, of in zip(*sums, strict=True):
        ceiling = most + TUNING.least_count * np.fmin(np.maximum(of, 1) / 10, 1)  # less, as a share of a few
        rise, fall = seen > ceiling, seen < least
        expected = np.where(rise, ceiling, np.maximum(least, 1e-9))
        views.append(_root_deviance(seen, expected) * (rise.astype(np.float32) - fall))
        large.append((seen >= factor * most) | (factor * seen <= least))
    return _borne_out(views, outside(count, low, high)[RECENT:]), large


def of_means(
    value: Singles, low: Singles, high: Singles, total: Singles, factor: Singles
) -> tuple[list[Singles], list[Flags]]:
    """Returns the same for mean logarithms."""
    off, total = outside(value, low, high), known(total)
    views: list[Singles] = []
    large = []
    for weighted, count in zip(_sums(off * total), _sums(total), strict=True):
        mean = weighted / np.maximum(count, 1)
        views.append((mean / mean_error(count)).astype(np.float32))
        large.append(np.abs(mean) >= np.log(factor))
    return _borne_out(views, off[RECENT:]), large


def missed_events(count: Singles, low: Singles, before: Singles) -> Singles:
    """Returns how many events were expected in the run of zeros that each sample ends. Arrays are (depth, series)."""
    total = before + np.where(count == 0, known(low), 0).cumsum(axis=0, dtype=np.float64)
    missed: Singles = (total - np.maximum.accumulate(np.where(count > 0, total, 0))).astype(np.float32)
    return missed


def mean_error(count: Singles) -> Singles:
    """Returns the standard error of the mean of so many logarithms."""
    each, shared = TUNING.mean_noise
    error: Singles = np.sqrt(each**2 / np.maximum(count, 1) + shared**2)
    return error


def count_error(count: Singles) -> Singles:
    """Returns the standard error of a count."""
    error: Singles = np.sqrt(count + TUNING.least_count + count * count / TUNING.dispersion)
    return error


def _root_deviance(seen: Singles, expected: Singles) -> Singles:
    x, mean, r = seen.astype(np.float64), expected.astype(np.float64), TUNING.dispersion
    deviance = x * np.log(np.maximum(x, 1e-9) / mean) - (x + r) * np.log((x + r) / (mean + r))
    root: Singles = np.sqrt(2 * deviance.clip(min=0)).astype(np.float32)
    return root


def _borne_out(views: list[Singles], off: Singles) -> list[Singles]:
    """A long span counts only while the present window is off too, so the first good one after a fault is normal."""
    one, three, twelve = views
    return [one, *(np.where(view * off > 0, lesser(view, 2.2 * three), 0) for view in (three, twelve))]


def _sums(values: Singles) -> tuple[Singles, Singles, Singles]:
    """Sums 1, 3 and 12 samples. Shifted sums round alike however the input was cut, which a cumulative one does not."""
    three = values[2:] + values[1:-1] + values[:-2]
    six = three[3:] + three[:-3]
    return values[RECENT:], three[RECENT - 2 :], six[6:] + six[:-6]


def median_before(values: Singles) -> Singles:
    """Returns Tukey's ninther of the nine samples before each one, which costs a tenth of their true median."""
    thirds = _middle(values[2:-3], values[3:-2], values[4:-1])
    return _middle(thirds[:-6], thirds[3:-3], thirds[6:])


def _middle(a: Singles, b: Singles, c: Singles) -> Singles:
    middle: Singles = np.fmax(np.fmin(a, b), np.fmin(np.fmax(a, b), c))
    return middle
