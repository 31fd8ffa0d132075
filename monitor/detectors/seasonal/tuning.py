"""The statistical constants of the seasonal detector.

They were chosen together on the six labelled sets in docs/quality.md and on made-up noise. `benchmarks.series` measures
a change to any of them.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Evidence is a natural logarithm of rarity: one more unit is e times rarer."""

    x_cap: float = 1.0
    x_skip: int = 2
    x_jump: float = 2.0
    x_habit: float = 1.0
    x_range: int = 1
    x_freeze: int = 1
    x_plain: int = 1
    x_swing: float = 0.7
    upper: float = 0.22
    most_of_peak: float = 6
    least_if_flat: float = 0.15
    least_ratio: float = 0.25
    mix_e: float = 1.0
    b4u: float = -3.0
    b4d: float = 0.0
    f0: float = 2.0
    f1: float = 3.0
    x_u: float = 0.0
    x_delta: float = 0.1
    lasting_doubt: float = 0.9
    count_doubt: float = 1.0
    borrowed_doubt: float = 3.0
    one_sample: float = 5
    x_shift: float = 1.0
    collapse: float = 1.2
    x_rec: float = 0.2
    x_recc: float = 3.0
    x_tn: float = 0.0
    cross: float = 0.05
    x_heavy: float = 1.0
    x_c12: float = 1.0
    poisson_peak: float = 3.0
    x_ht: float = 0.08
    x_cr: float = 0.5
    lasting: int = 5
    mix_a: float = 0.2
    mix_c: float = 0.9
    b0: float = 0.85
    b1: float = 0.52
    b2: float = 0.0
    b3: float = 0.08
    x_r: float = 0.7
    x_s: float = 0.25
    x_mean: int = 0
    x_trim: int = 1
    x_latest: int = 0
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
    warm_samples: int = 15
    span_of_age: float = 1 / 16  # each peak stands for this share of the series' age, up to a day
    least_of_swing: float = 0.25  # no usual peak is less than this share of the daily swing,
    least_of_size: float = 0.035  # nor of the value itself
    least_of_chance: float = 2.0  # nor, for counts and means, than so many standard errors
    tail: float = 0.37  # a deviation e^tail times as large is e times rarer
    tail_of_counts: float = 0.2  # their views are logarithmic already
    tail_of_spread: float = 0.05  # the tail grows by this much of the log spread of the peaks
    bonus: tuple[float, float, float, float] = (0.85, 0.52, 0.0, 0.08)  # evidence for each view of a gauge
    short_span: float = 0.6  # evidence taken off for each e-fold by which the peaks' span is under half a day
    few_samples: float = 10  # evidence taken off, divided by the samples behind each peak
    record: float = 1.7  # on its first day a series also pages at this multiple of its own record

    # Counts and means.
    dispersion: float = 400.0  # of the negative binomial: a large count varies by at least 5%
    least_count: float = 0.2  # events that are expected in any span
    chance: float = 9.0  # evidence taken off the Poisson deviance, for the many windows of a day
    mean_noise: tuple[float, float] = (0.5, 0.07)  # log spread of one latency, and of a mean of very many

    # All series together.
    threshold: float = 1.7  # evidence at which one series alone pages, with a budget of three incidents a week
    budget: float = 0.8  # less for each e-fold by which the budget is larger
    new: float = 2.0  # more for something that needs no history, such as a new error
    restless_share: float = 0.65
    restless_most: float = 1.0
    above_peers: float = 2.0
    width: float = 1.5  # more for each e-fold in the number of series
    support: float = 0.4  # weight of the other series of a sample that move with the strongest
    support_from: float = 0.9  # evidence from which they count
    support_series: float = 38.0  # past so many in a sample, each counts for less


TUNING = Tuning()
