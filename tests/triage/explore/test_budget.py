"""The budget's decisions, on a clock and a device that the test controls."""

from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Gemm
from miotriage.results.exploration import INPUT_ORIGIN
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target
from miotriage.triage.explore.budget import Budget
from miotriage.triage.explore.planner import Candidate, Planner

COST_MODEL = Planner([], "cuda", 0, bool).cost_model


class FakeDevice:
    def __init__(self, free=80e9):
        self.now, self.free, self.request_count = 0.0, free, 0

    def release_memory(self):
        self.request_count += 1
        return int(self.free)

    def create_budget(self, max_bytes=None):
        return Budget(self, COST_MODEL, 30, max_bytes, lambda: self.now)


def create_candidate(side, how="grown"):
    problem = Gemm(dtype="fp16", m=side, n=side, k=8)
    return Candidate(Case(problem), (how,), COST_MODEL.estimate_seconds(problem), None, [])


SMALL, MEDIUM, HUGE = create_candidate(8), create_candidate(20_000), create_candidate(47_000)  # the last takes 4.4 GB


def test_neighbour_takes_a_third_of_the_free_memory_at_most_by_default():
    assert FakeDevice(free=14e9).create_budget().can_run(HUGE)
    crowded = FakeDevice(free=12e9)
    budget = crowded.create_budget()
    assert (
        budget.can_run(HUGE),
        budget.can_run(create_candidate(47_000, INPUT_ORIGIN)),
        len(budget.oversized_bytes),
    ) == (
        False,
        True,
        1,
    )
    assert crowded.create_budget(max_bytes=5e9).can_run(HUGE)
    assert not FakeDevice().create_budget(max_bytes=4e9).can_run(HUGE)


def test_memory_is_released_after_a_huge_problem_and_small_ones_send_no_request():
    device = FakeDevice()
    budget = device.create_budget()
    budget.record_duration(SMALL, 1)
    assert (budget.can_run(SMALL), device.request_count) == (True, 0)
    budget.record_duration(HUGE, 1)
    assert device.request_count == 1


def test_huge_problems_get_half_of_the_time_and_one_compilation_does_not_exclude_them():
    device = FakeDevice()
    budget = device.create_budget()
    device.now += 4
    budget.record_duration(MEDIUM, 1)
    huge_seconds = 0
    while budget.can_run(HUGE):
        device.now += 3
        huge_seconds += 3
        budget.record_duration(HUGE, 1)
    assert 9 <= huge_seconds <= 15
    assert budget.can_run(SMALL)


def test_compiling_leaves_the_last_quarter_to_compiled_kernels():
    def get_switch_time(seconds_each, hung=False):
        device = FakeDevice()
        budget = device.create_budget()
        while not budget.is_exhausted and not budget.is_dominated_by_compilation:
            device.now += seconds_each
            budget.record_duration(SMALL, 1, hung=hung)
        return budget.is_dominated_by_compilation and device.now

    assert (get_switch_time(2), get_switch_time(0.125), get_switch_time(2, hung=True)) == (24, False, False)


def test_real_worker_reports_its_free_memory():
    with JobExecutor(resolve_target("direct"), Settings("cpu")) as executor:
        budget = Budget(executor, COST_MODEL, 1e9, None)
        assert (budget.can_run(create_candidate(12_000)), budget.can_run(create_candidate(2_000_000))) == (True, False)
    assert len(budget.oversized_bytes) == 1
