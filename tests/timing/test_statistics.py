"""The statistics and the sampling, on seeded synthetic samples and a clock that only they advance."""

import math
import random
import statistics

import pytest

from miotriage.problems import Case, Gemm
from miotriage.timing.rates import compute_rates, compute_totals
from miotriage.timing.sampling import BUDGET_EXTENSION, TimingOptions, compare_samplers, measure_time
from miotriage.timing.statistics import Interval, classify_ratio, compute_median_interval, exceeds_limit


class SimulatedDevice:
    """Noise, stalls, a slow drift, and a warm-cache advantage for the side that runs second."""

    def __init__(self, seed, noise=0.005, stalls=0.03, drift=0.0, second_gains=0.0):
        self.random, self.now, self.calls = random.Random(seed), 0.0, 0
        self.noise, self.stalls, self.drift, self.second_gains = noise, stalls, drift, second_gains

    def read_clock(self):
        return self.now

    def create_sampler(self, ms):
        return lambda count: [self._draw_sample(ms) for _ in range(count)]

    def _draw_sample(self, ms):
        ms *= math.exp(self.random.gauss(0, self.noise) + self.drift * math.sin(self.calls / 40))
        ms *= (1 - self.second_gains * (self.calls % 2)) * (3 if self.random.random() < self.stalls else 1)
        self.calls += 1
        self.now += ms / 1000
        return ms

    def compare_samplers(self, old, new, **options):
        sides = [side if isinstance(side, dict) else {"only": side} for side in (old, new)]
        samplers = [{name: self.create_sampler(ms) for name, ms in side.items()} for side in sides]
        return compare_samplers(*samplers, TimingOptions(**{"problems": 261, **options}), clock=self.read_clock)


def test_interval_is_valid_when_checked_after_every_sample():
    draws, significance_level = random.Random(1), 0.1
    missed = 0
    for _ in range(300):
        values = [draws.expovariate(1) for _ in range(100)]
        intervals = (compute_median_interval(values[:count], significance_level) for count in range(1, 101))
        missed += any(not each.low <= math.log(2) <= each.high for each in intervals)
    assert 0 < missed <= 300 * significance_level


def test_interval_is_bounded_once_the_likelihood_ratio_reaches_the_threshold():
    # n samples on one side give a likelihood ratio of C(2n, n) / 2^n: 14.4 after six, 26.8 after seven.
    assert compute_median_interval(range(1, 7), 0.05) == (0, 3.5, math.inf)
    assert compute_median_interval(range(1, 8), 0.05) == (1, 4, 7)


@pytest.mark.parametrize(
    ("low", "high", "old_ms", "change"),
    [
        (1.021, 1.2, 1, "slower"),
        (0.8, 0.98, 1, "faster"),
        (0.97, 1.039, 1, "same"),
        (1.01, 1.05, 1, "undecided"),
        (0.9, 1.0, 1, "undecided"),
        (0, math.inf, 1, "undecided"),
        (1.08, 1.1, 0.004, "same"),  # 0.4 us
        (0.945, 0.96, 0.015, "same"),  # 0.6 to 0.8 us
        (1.3, 1.4, 0.004, "slower"),
    ],
)
def test_classify_ratio(low, high, old_ms, change):
    assert classify_ratio(Interval(low, low, high), old_ms) == change


def test_a_limit_is_passed_ruled_out_or_open():
    decisions = [
        exceeds_limit(Interval(low, low, high), 1, 0.05) for low, high in [(1.06, 2), (0.5, 1.05), (1.0, 1.06)]
    ]
    assert decisions == [True, False, None]


@pytest.mark.parametrize(
    "disturbance", [{}, {"drift": 0.2}, {"second_gains": 0.1}, {"noise": 0.1, "stalls": 0.2}], ids=str
)
def test_equal_targets_are_never_slower_or_faster(disturbance):
    changes = {SimulatedDevice(seed, **disturbance).compare_samplers(10, 10).change for seed in range(261)}
    assert changes <= {"same", "undecided"}


def test_low_noise_is_decided_in_few_rounds():
    speeds = [SimulatedDevice(seed).compare_samplers(0.2, 0.2) for seed in range(261)]
    assert {speed.change for speed in speeds} == {"same"}
    assert statistics.mean(speed.rounds for speed in speeds) < 30


@pytest.mark.parametrize(("factor", "change"), [(1.05, "slower"), (1 / 1.05, "faster")])
def test_five_percent_is_found_through_drift(factor, change):
    speeds = [SimulatedDevice(seed, noise=0.01, drift=0.2).compare_samplers(0.05, 0.05 * factor) for seed in range(261)]
    assert {speed.change for speed in speeds} == {change}
    assert all(speed.ratio.low <= factor <= speed.ratio.high for speed in speeds)


def test_rounds_are_queued_together_before_the_device_is_waited_for():
    log = []

    def sampler(count):
        log.append("q")
        return (log.append("r") or 1.0 for _ in range(count))

    speed = compare_samplers({"only": sampler}, {"only": sampler}, TimingOptions(problems=261), clock=lambda: 0.0)
    assert (speed.change, speed.rounds) == ("same", 18)
    assert "".join(log) == "qqrr" + "q" * 34 + "r" * 34


def test_more_problems_need_more_rounds():
    rounds = [
        SimulatedDevice(0, stalls=0).compare_samplers(1, 2, problems=problems).rounds for problems in (1, 261, 100_000)
    ]
    assert rounds == sorted(set(rounds))


def test_noise_ends_undecided_at_the_budget():
    device = SimulatedDevice(0, noise=0.5)
    assert device.compare_samplers(5, 5, budget=1).change == "undecided"
    assert 1 <= device.now < 1.1


def test_a_short_noisy_kernel_gets_the_whole_budget_only_in_a_gate():
    rounds = [
        SimulatedDevice(0, noise=1).compare_samplers(0.5, 0.5, **options).rounds
        for options in ({}, {"budget": 4}, {"limit": 0})
    ]
    assert 300 <= rounds[0] < 330 < 600 <= rounds[1] < 660 < rounds[2]


def test_long_kernel_gets_a_bounded_budget_extension():
    assert SimulatedDevice(0, stalls=0).compare_samplers(100, 300, budget=1).change == "slower"
    device = SimulatedDevice(0, stalls=0)
    speed = device.compare_samplers(1000, 3000, budget=1)
    assert (speed.change, speed.ratio.bounded) == ("undecided", False)
    assert device.now < BUDGET_EXTENSION + 4.1


def test_a_limit_keeps_sampling_past_same_and_stops_once_ruled_out():
    tight = SimulatedDevice(0).compare_samplers(1, 1.015, limit=0.01)
    assert exceeds_limit(tight.ratio, tight.old_ms, 0.01) is True
    loose = SimulatedDevice(0, noise=0.1, stalls=0).compare_samplers(1, 1, limit=1.0)
    assert (loose.change, exceeds_limit(loose.ratio, loose.old_ms, 1.0)) == ("undecided", False)
    assert loose.rounds < 25


def test_each_side_is_as_fast_as_its_best_instance():
    speed = SimulatedDevice(0).compare_samplers({"a": 1.0, "b": 2.0, "c": 9.0}, {"a": 3.0, "b": 1.5})
    assert (speed.old_instance, speed.new_instance, speed.change) == ("a", "b", "slower")
    assert speed.ratio.middle == pytest.approx(1.5, rel=0.01)
    assert SimulatedDevice(0).compare_samplers({"a": 1.0, "b": 2.0}, {"a": 1.0, "b": 5.0}).change == "same"


def test_close_instances_cause_no_false_alarm():
    instances = {"a": 1.0, "b": 1.04, "c": 1.12}
    changes = {
        SimulatedDevice(seed, noise=0.05, stalls=0.2).compare_samplers(instances, instances, budget=0.5).change
        for seed in range(60)
    }
    assert changes <= {"same", "undecided"}


def test_a_clock_that_reads_zero_divides_nothing_by_it():
    device = SimulatedDevice(0)
    assert device.compare_samplers(0, 0).change == "same"


def test_one_instance_is_measured_to_its_precision():
    device = SimulatedDevice(3)
    interval, count = measure_time(device.create_sampler(0.1), clock=device.read_clock)
    assert interval.low <= 0.1 <= interval.high < interval.low * 1.041
    assert count < 30


def test_rates_take_the_case_s_own_counts_and_totals_its_weight():
    problem = Gemm(m=1000, n=1000, k=500)
    assert compute_rates(Case(problem), 2.0) == pytest.approx((0.5, 4.0))
    assert compute_rates(Case(problem, flops=4 * 10**9, bytes_moved=10**6), 2.0) == pytest.approx((2.0, 0.5))
    assert compute_totals([(Case(problem, weight=10), 1.0), (Case(problem), 4.0)]) == pytest.approx((2, 2.0, 14.0))
    assert compute_totals([]) is None
