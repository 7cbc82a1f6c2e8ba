"""Anytime-valid, distribution-free confidence intervals for a median.

Whether a sample is below the true median is a Bernoulli(1/2) variable. With k of n samples below it, the likelihood
ratio of the Krichevsky-Trofimov mixture is 2^n B(k + 1/2, n - k + 1/2) / pi, and by Ville's inequality the probability
that it ever reaches 1 / significance_level is at most `significance_level`. The interval holds every candidate median
whose ratio is smaller. Timings have long tails and several modes, so nothing more is assumed.
"""

import itertools
import math
import statistics
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

# The probability that any interval of a comparison excludes its median. Each problem gets an equal share (Bonferroni).
FAMILY_SIGNIFICANCE_LEVEL = 0.01
# Two builds of one source differ in time by the addresses of their code and scratch, which is no regression.
BAND = 0.02
# On an H200 two loads of one 15 us kernel have differed steadily by over 0.5 us.
RESOLUTION_MS = 0.001


class Interval(NamedTuple):
    """Of a positive quantity: 0 and infinity stand for an unknown bound."""

    low: float
    middle: float
    high: float

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.high)


def compute_median_interval(values: Sequence[float], significance_level: float) -> Interval:
    ordered = sorted(values)
    trim_count = _compute_trim_count(len(ordered), significance_level)
    if trim_count < 0:
        return Interval(0.0, statistics.median(ordered), math.inf)
    return Interval(ordered[trim_count], statistics.median(ordered), ordered[-1 - trim_count])


def compute_min_sample_count(significance_level: float) -> int:
    """The smallest sample count that gives a bounded interval."""
    return next(size for size in itertools.count(1) if _compute_trim_count(size, significance_level) >= 0)


def classify_ratio(ratio: Interval, old_ms: float, band: float = BAND, equivalence_band: float = 2 * BAND) -> str:
    """`ratio` is new time over old.

    `slower` and `faster` are proved to exceed `band`, `same` to stay within `equivalence_band`. The overlap lets
    sampling end: with one threshold, a change that equals it would never be decided.
    """
    band, equivalence_band = max(band, RESOLUTION_MS / old_ms), max(equivalence_band, 2 * RESOLUTION_MS / old_ms)
    if ratio.low > 1 + band:
        return "slower"
    if ratio.high < 1 / (1 + band):
        return "faster"
    return "same" if ratio.high <= 1 + equivalence_band and ratio.low >= 1 / (1 + equivalence_band) else "undecided"


def exceeds_limit(ratio: Interval, old_ms: float, limit: float) -> bool | None:
    """Whether the slowdown exceeds `limit` (0.05 is 5%). None while that is neither proved nor ruled out."""
    threshold = 1 + max(limit, RESOLUTION_MS / old_ms)
    if ratio.low > threshold:
        return True
    return False if ratio.high <= threshold else None


@cache
def _compute_trim_count(count: int, significance_level: float) -> int:
    """The number of samples to exclude at each end; -1 while even the extremes do not bound the median."""
    below_count, threshold = 0, -math.log(significance_level)
    while 2 * below_count < count and _compute_log_likelihood_ratio(below_count, count) >= threshold:
        below_count += 1
    return below_count - 1


def _compute_log_likelihood_ratio(below_count: int, count: int) -> float:
    log_beta = math.lgamma(below_count + 0.5) + math.lgamma(count - below_count + 0.5) - math.lgamma(count + 1)
    return count * math.log(2) + log_beta - math.log(math.pi)
