import random
import zlib

import pytest
from random_problems import draw_problem
from triage.fake_executor import (
    Bug,
    FakeExecutor,
    bisect_problems,
    compute_agreement,
    create_conv,
    draw_holdout_conv,
    draw_holdout_gemm,
    draw_trigger,
)

from miotriage.problems import Conv, Gemm
from miotriage.problems.neighbours import estimate_work
from miotriage.problems.rules import Rule
from miotriage.triage.bisect.rule_inference import ALIGNED_PROBLEM_COUNT
from miotriage.triage.bisect.shrinking import EXHAUSTIVE_SEARCH_WORK
from miotriage.triage.rules.conditions import MISSING
from miotriage.triage.rules.sampling import CHEAP_WORK
from miotriage.triage.rules.term_values import TermValues
from miotriage.triage.rules.terms import list_terms, read_categorical_values

_draw = random.Random(99)
INPUT, HOLDOUT_PROBLEMS = ([draw_holdout_conv(_draw) for _ in range(count)] for count in (40, 500))


def infer_finding(trigger, problems=INPUT):
    executor = FakeExecutor(Bug(trigger))
    (finding,) = bisect_problems(executor, problems).findings
    return finding, executor


@pytest.mark.parametrize(
    "trigger", ["k % 8 != 0", "c*y*x >= 1200", "(y < u or x < v)", "n*Ho*Wo > 1000", "dtype == 'fp16' and 16 < c < 100"]
)
def test_rule_is_the_injected_trigger(trigger):
    finding, _ = infer_finding(trigger)
    assert finding.inferred_rule.rule == f"direction == 'fwd' and {trigger}"
    assert finding.inferred_rule.score[:2] == (200, 200) and 50 <= finding.inferred_rule.score.failing <= 150


@pytest.mark.parametrize("seed", range(10))
def test_rules_match_random_triggers_on_fresh_problems(seed):
    bug = Bug(draw_trigger(random.Random(seed)))
    (finding,) = bisect_problems(FakeExecutor(bug), [*INPUT, next(filter(bug.is_triggered, HOLDOUT_PROBLEMS))]).findings
    assert compute_agreement(finding.inferred_rule.rule, bug.is_triggered, HOLDOUT_PROBLEMS) >= 0.98, (
        bug.trigger,
        finding.inferred_rule,
    )


def test_good_rule_is_not_lost_when_more_examples_come():
    trigger = "c*y*x > 160 and (dtype == 'fp16' or c < 32)"
    finding, _ = infer_finding(trigger, [*INPUT, create_conv(n=37, c=60, k=340, size=37, taps=3, pad=1)])
    assert finding.inferred_rule.rule == f"direction == 'fwd' and {trigger}"


def test_columns_hold_what_the_rule_language_computes():
    rng = random.Random(2)
    for op in ("conv", "gemm"):
        problems = [each for each in (draw_problem(rng) for _ in range(60)) if each.op == op]
        terms = list_terms(problems, set(map(read_categorical_values, problems)))
        for term, column in zip(terms, TermValues().evaluate_terms(terms, problems, problems).tolist(), strict=True):
            expected = map(Rule(term.formula).evaluate_expression, problems)
            assert column == [MISSING if value is None else value for value in expected], term


def test_probes_are_cheap_and_never_repeated():
    finding, executor = infer_finding("k % 8 != 0")
    probes = [result.problem for result in executor.results if result.problem not in (*INPUT, finding.minimal)]
    assert len(probes) == len(set(probes)) > 200
    assert sum(estimate_work(probe) > CHEAP_WORK for probe in probes) <= ALIGNED_PROBLEM_COUNT
    assert max(map(estimate_work, probes)) <= EXHAUSTIVE_SEARCH_WORK
    assert finding.passing == create_conv(k=8, dtype=finding.minimal.dtype, layout=finding.minimal.layout)


def test_gemms_rule():
    rng = random.Random(1)
    gemms = [draw_holdout_gemm(rng) for _ in range(330)]
    bug = Bug("not trans_a and lda % 8 != 0 and m > 32")
    (finding,) = bisect_problems(FakeExecutor(bug), gemms[:30]).findings
    assert compute_agreement(finding.inferred_rule.rule, bug.is_triggered, gemms[30:]) >= 0.98
    assert compute_agreement(finding.inferred_rule.rule, lambda problem: False, HOLDOUT_PROBLEMS) == 1


@pytest.mark.parametrize(
    "trigger",
    [
        "op == 'gemm' and activation == 'relu' and n % 4 != 0",
        "op == 'gemm' and k % split_k != 0",
        "direction == 'bwd_data' and transposed and v > 1",
        "direction == 'bwd_weight' and dtype == 'int8'",
    ],
)
def test_rules_on_other_kinds_of_problem(trigger):
    rng = random.Random(5)
    start = next(filter(Bug(trigger).is_triggered, iter(lambda: draw_problem(rng), None)))
    assert infer_finding(trigger, [start])[0].inferred_rule.rule == trigger


def test_rule_on_depth():
    volume = Conv(n=2, c=3, k=4, input=(9, 8, 7), filter=(3, 3, 3), stride=(2, 1, 1))
    finding, _ = infer_finding("z > stride_d", [volume, *INPUT[:5]])
    assert finding.inferred_rule.rule == "direction == 'fwd' and z > stride_d"


def test_rule_states_a_32_bit_threshold():
    finding, executor = infer_finding("y_size > 2**31", [create_conv(k=2048, size=(1100, 1024))])
    assert finding.inferred_rule.rule == "direction == 'fwd' and n*k*Ho*Wo > 2**31"
    assert sum(result.problem.nbytes > 2**30 for result in executor.results) <= 12


def test_each_alternative_of_a_rule_gets_its_smallest_problem():
    finding, _ = infer_finding(
        "k == 12 or n > 30", [create_conv(n=2, k=12, size=5), create_conv(n=50, c=9, k=5, size=7)]
    )
    minima = [finding.minimal, *(result.problem for result in finding.also_smallest)]
    assert minima == [create_conv(k=12), create_conv(n=31)]


def test_no_rule_is_invented_for_a_trigger_without_pattern():
    finding, _ = infer_finding(lambda problem: problem.n > 1 and zlib.crc32(repr(problem).encode()) % 2)
    assert finding.inferred_rule.rule is None
    assert finding.inferred_rule.necessary == "direction == 'fwd' and n > 1"


def test_unsupported_problems_are_neither_passes_nor_failures():
    executor = FakeExecutor(Bug("k > 5"), instances=lambda problem: ["only"] * (problem.c % 4 == 0))
    (finding,) = bisect_problems(executor, [create_conv(n=3, c=16, k=40)]).findings
    assert finding.minimal == create_conv(c=4, k=6)
    assert finding.inferred_rule.rule == "direction == 'fwd' and k > 5"


def test_rule_is_withheld_if_every_problem_fails():
    finding, _ = infer_finding("True")
    assert finding.inferred_rule.rule is None and "judged fail" in finding.notes[0]


@pytest.mark.parametrize(
    ("trigger", "failing_problem", "aligned_problem"),
    [
        ("m % 64 != 0 or n % 64 != 0 or k % 32 != 0", Gemm(m=3, n=5, k=4), Gemm(m=64, n=64, k=32)),
        (
            "y > 1 and (c % 32 != 0 or k % 64 != 0)",
            create_conv(size=3, taps=3),
            create_conv(c=32, k=64, size=3, taps=3),
        ),
    ],
)
def test_rule_excludes_aligned_problems_that_pass(trigger, failing_problem, aligned_problem):
    rule = Rule(infer_finding(trigger, [failing_problem])[0].inferred_rule.rule)
    assert rule.matches(failing_problem) and not rule.matches(aligned_problem)


def test_rule_is_tested_on_its_boundary_with_another_seed():
    tested_sizes = []

    def record_job(job):
        if job.seed == 1:
            tested_sizes.append(job.case.problem.k)
        return True

    (finding,) = bisect_problems(FakeExecutor(Bug("k > 77", job_filter=record_job)), INPUT).findings
    assert finding.inferred_rule.rule == "direction == 'fwd' and k > 77"
    assert min(tested_sizes.count(77), tested_sizes.count(78)) >= 10


def test_rule_is_withheld_if_failure_depends_on_seed():
    executor = FakeExecutor(Bug("k > 17", job_filter=lambda job: job.seed != 5))
    (finding,) = bisect_problems(executor, INPUT).findings
    assert (finding.inferred_rule.rule, finding.passing, finding.is_data_dependent) == (None, None, True)
    assert "passes with --seed 5" in finding.notes[0]
