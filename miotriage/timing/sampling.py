"""Takes interleaved samples until the result is conclusive or the budget is exhausted."""

import math
import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from miotriage.timing.statistics import (
    BAND,
    FAMILY_SIGNIFICANCE_LEVEL,
    Interval,
    classify_ratio,
    compute_median_interval,
    compute_min_sample_count,
    exceeds_limit,
)

# Takes the given number of samples, in ms per call. It may only queue them, and wait when they are read.
Sampler = Callable[[int], Iterable[float]]
Clock = Callable[[], float]
Key = tuple[str, str]  # a side and an instance

DEFAULT_BUDGET = 2.0  # seconds per problem
# Until there are enough rounds for a bounded interval, a budget is multiplied by this: otherwise a long kernel that
# became three times slower would stay undecided.
BUDGET_EXTENSION = 10
# Short kernels would fit thousands of rounds into a budget, but a result that is undecided after a few hundred is
# mostly bimodal, and stays undecided. A gate blocks on an undecided result, so it uses the entire budget.
MAX_ROUNDS = 300
PILOT_ROUNDS = 3
# An instance is excluded if its minimum pilot sample exceeds another's minimum by this factor, or another's maximum.
CANDIDATE_FACTOR = 1.1
# A single instance is timed to +-2% at 95% confidence, within a short budget: no verdict depends on it.
SINGLE_PRECISION, SINGLE_SIGNIFICANCE_LEVEL, SINGLE_BUDGET = 0.02, 0.05, 0.1
_MAX_BATCH_SIZE = 32  # rounds
_MIN_SAMPLE_MS = 1e-6  # a clock too coarse for the kernel gives 0


@dataclass(frozen=True)
class TimingOptions:
    problems: int = 1  # the number of problems that share the significance level
    budget: float = DEFAULT_BUDGET
    limit: float | None = None  # if set, sampling only decides whether the slowdown exceeds it
    seed: int = 0

    @property
    def max_rounds(self) -> float:
        return MAX_ROUNDS * max(1, self.budget / DEFAULT_BUDGET) if self.limit is None else math.inf


@dataclass(frozen=True)
class TimingComparison:
    """Each side's fastest instance, and how their times relate."""

    old_instance: str
    new_instance: str
    old_ms: float
    new_ms: float
    ratio: Interval  # new time over old
    rounds: int
    change: str  # slower, faster, same or undecided

    def is_conclusive(self, options: TimingOptions) -> bool:
        if options.limit is None:
            return self.change != "undecided"
        return exceeds_limit(self.ratio, self.old_ms, options.limit) is not None

    def shows_difference(self, options: TimingOptions) -> bool:
        is_over_limit = options.limit is not None and exceeds_limit(self.ratio, self.old_ms, options.limit)
        return self.change in ("slower", "faster") or bool(is_over_limit)

    def add_repetition(self, other: "TimingComparison") -> "TimingComparison":
        """The times of the smaller change, with an interval that covers both."""
        closer = min(self, other, key=lambda each: abs(math.log(each.ratio.middle)))
        low, high = min(self.ratio.low, other.ratio.low), max(self.ratio.high, other.ratio.high)
        ratio = Interval(low, closer.ratio.middle, high)
        return replace(
            closer, ratio=ratio, rounds=self.rounds + other.rounds, change=classify_ratio(ratio, closer.old_ms)
        )


def measure_time(sampler: Sampler, *, clock: Clock = time.monotonic) -> tuple[Interval, int]:
    """One instance's time in ms, and the sample count."""
    started, samples = clock(), list[float]()
    while True:
        samples += _read_samples(sampler(max(PILOT_ROUNDS if not samples else 4, len(samples) // 2)))
        interval = compute_median_interval(samples, SINGLE_SIGNIFICANCE_LEVEL)
        precise = interval.high - interval.low <= 2 * SINGLE_PRECISION * interval.middle
        if precise or len(samples) >= MAX_ROUNDS or clock() - started >= _extend_budget(SINGLE_BUDGET, interval):
            return interval, len(samples)


def compare_samplers(
    old: Mapping[str, Sampler], new: Mapping[str, Sampler], options: TimingOptions, *, clock: Clock = time.monotonic
) -> TimingComparison:
    """Compares the fastest of the `old` instances with the fastest of the `new`."""
    started, rng = clock(), random.Random(options.seed)
    samplers = {("old", name): old[name] for name in old} | {("new", name): new[name] for name in new}
    if len(samplers) > 2:
        names = _select_candidates(samplers, rng)
        samplers = {key: sampler for key, sampler in samplers.items() if key[1] in names}
    samples: dict[Key, list[float]] = {key: [] for key in samplers}
    pair_count = len(_select_side(samples, "old")) * len(_select_side(samples, "new"))
    significance_level = FAMILY_SIGNIFICANCE_LEVEL / options.problems / pair_count
    rounds, batch = 0, 1
    while True:
        batch_started = clock()
        _add_rounds(samples, samplers, batch, rng)
        rounds, now = rounds + batch, clock()
        speed = _compare_samples(samples, significance_level)
        remaining_seconds = _extend_budget(options.budget, speed.ratio) - (now - started)
        if speed.is_conclusive(options) or rounds >= options.max_rounds or remaining_seconds <= 0:
            return speed
        # Rounds are queued together, so that the host prepares one sample while the GPU takes another.
        requested_rounds = (
            2 + rounds // 8 if speed.ratio.bounded else compute_min_sample_count(significance_level) - rounds
        )
        remaining_rounds = math.ceil(remaining_seconds * batch / max(now - batch_started, _MIN_SAMPLE_MS))
        batch = min(requested_rounds, remaining_rounds, _MAX_BATCH_SIZE)


def _extend_budget(budget: float, interval: Interval) -> float:
    return budget * (1 if interval.bounded else BUDGET_EXTENSION)


def _read_samples(samples: Iterable[float]) -> list[float]:
    return [max(ms, _MIN_SAMPLE_MS) for ms in samples]


def _add_rounds(
    samples: dict[Key, list[float]], samplers: Mapping[Key, Sampler], rounds: int, rng: random.Random
) -> None:
    """A new order in each round keeps drift and warm caches from biasing one side."""
    keys = list(samplers)
    queued = [(key, samplers[key](1)) for _ in range(rounds) for key in rng.sample(keys, len(keys))]
    for key, sample in queued:
        samples[key] += _read_samples(sample)


def _select_candidates(samplers: Mapping[Key, Sampler], rng: random.Random) -> set[str]:
    """The instances that may be a side's fastest.

    A candidate of one side is kept on both, so that noise cannot compare a target's fastest instance with its second
    fastest. The pilot samples are discarded, because the selection biases them.
    """
    samples: dict[Key, list[float]] = {key: [] for key in samplers}
    _add_rounds(samples, samplers, PILOT_ROUNDS, rng)
    cutoff = {
        side: min(
            min(CANDIDATE_FACTOR * min(times), (1 + BAND) * max(times))
            for times in _select_side(samples, side).values()
        )
        for side in ("old", "new")
    }
    return {name for (side, name), times in samples.items() if min(times) <= cutoff[side]}


def _select_side(samples: Mapping[Key, Sequence[float]], side: str) -> dict[str, Sequence[float]]:
    return {name: times for (key_side, name), times in samples.items() if key_side == side}


def _compare_samples(samples: Mapping[Key, Sequence[float]], significance_level: float) -> TimingComparison:
    old, new = _select_side(samples, "old"), _select_side(samples, "new")
    pairs = [
        [
            compute_median_interval([b / a for a, b in zip(before, after, strict=True)], significance_level)
            for before in old.values()
        ]
        for after in new.values()
    ]
    # min(new) / min(old) is the least over new of the greatest over old, and that holds for each end too.
    ratio = Interval(*(min(max(pair[end] for pair in row) for row in pairs) for end in range(3)))
    (old_ms, old_name), (new_ms, new_name) = _find_fastest(old), _find_fastest(new)
    return TimingComparison(
        old_name, new_name, old_ms, new_ms, ratio, len(old[old_name]), classify_ratio(ratio, old_ms)
    )


def _find_fastest(samples: Mapping[str, Sequence[float]]) -> tuple[float, str]:
    return min((statistics.median(times), name) for name, times in samples.items())
