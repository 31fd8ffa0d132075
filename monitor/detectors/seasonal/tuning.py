"""The main statistical constants of the seasonal detector.

They were chosen together on the six labelled sets in docs/quality.md and on made-up noise, and then rounded.
`python -m benchmarks.series` and `python -m benchmarks.faults` measure a change to any of them.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Evidence is a natural logarithm of rarity: one more unit is e times rarer."""

    # The forecast.
    level_steps: int = 11  # the level is their median, so it takes on what has lasted for six of them
    step_samples: int = 3  # at least, so that one sample of a slow series is never a whole step
    season_gain: float = 0.1  # log of how much better the season must forecast than the level alone, to replace it
    season_memory: float = 48.0  # steps over which those two are compared
    young_days: float = 3.0  # until then the season is unproven, so a smooth drift is expected too
    habit_days: int = 4  # of the last seven, on which a peak must have come at about this hour to be expected
    habit_margin: float = 0.3  # of such a peak's height, by which it may be passed
    receding: float = 0.1  # usual peaks by which a series must move on in three steps, to count as getting worse

    # The tail.
    warm_samples: int = 15  # before which a series says nothing
    swing_share: float = 0.02  # of the values at each end, which the swing leaves out
    least_of_swing: float = 0.23  # no usual peak is less than this share of the swing,
    least_of_size: float = 0.035  # nor of the value itself,
    least_if_flat: float = 0.15  # or this share of a value that has no swing
    least_shortfall: float = 0.02  # the size of a success rate is what it lacks of the whole, and at least this
    collapse: float = 1.2  # e-folds by which a value must fall or surge; half as many in a steady gauge
    settled_days: float = 2.0  # before which no gauge is known to be steady
    above_floor: float = 8.0  # nor is one that is expected at more than this many times its lowest values
    tail: float = 0.4  # a deviation e^tail times as large is e times rarer
    least_collapse: float = 0.15  # e-folds, which no usual collapse is less than
    bonus: tuple[float, ...] = (0.85, 0.9, 0.55, -0.35, 1.0)  # evidence at the usual peak of each view of a gauge
    one_sample: float = 4.9  # the most evidence that a single sample adds to that
    flat: tuple[float, float] = (2.5, 12.0)  # and that two and twelve do, in a series that has never moved
    short_span: float = 0.65  # evidence taken off for each e-fold by which the peaks' span is under half a day
    few_samples: float = 8.0  # evidence taken off, divided by the samples behind each peak
    borrowed_doubt: float = 3.0  # the most that those two take off, where a series has peers
    record: float = 1.9  # on its first day a series also pages at this multiple of its own record
    least_record: float = 0.25  # of its size, which that record counts as at least
    leap: float = 8.0  # usual peaks, from which a jump may be the first sample of a fault
    lasting: int = 5  # anomalies in a block, from which their size no longer widens the tail

    # Counts and means.
    dispersion: float = 400.0  # of the negative binomial: a large count varies by at least 5%
    least_count: float = 0.2  # events that are expected in any span
    least_of_chance: float = 2.0  # standard errors, which no usual peak is less than
    least_gap_and_ratio: tuple[float, float] = (1.0, 0.5)  # the same for events missed in a row, and for e-folds
    steady_dispersion: float = 0.125  # of that of chance, below which a count is as regular as can be
    most_regularity: float = 4.0  # times as much as by chance, which a gap in such a count says
    by_timer: float = 1.5  # the regularity from which a long gap is not learnt as a lower rate
    poisson_peak: float = 3.0  # standard errors, which is the usual peak of a count that varies by chance alone
    tail_of_counts: tuple[float, float] = (0.2, 0.28)  # for such a count, and for one that varies twice as much
    chance: float = 9.0  # evidence taken off the Poisson deviance, for the many windows of a day
    mean_noise: tuple[float, float] = (0.5, 0.07)  # log spread of one latency, and of a mean of very many

    # All series together.
    threshold: float = 2.2  # evidence at which one series alone pages, with a budget of three incidents a week
    budget: float = 0.8  # less for each e-fold by which the budget is larger
    new: float = 2.0  # more for something that needs no history, such as a new error
    restless: tuple[float, float] = (0.7, 2.5)  # the quantile of a stream's half-day peaks that is added, and its limit
    above_peers: float = 2.0  # times its peers' highest value, past which a new series is not taken as it is
    width: float = 1.5  # more for each e-fold in the log of the number of series
    support: float = 0.7  # weight of the other series of a sample that move with the strongest
    support_from: float = 1.3  # evidence from which they count
    support_series: float = 38.0  # past so many in a sample, each counts for less


TUNING = Tuning()
