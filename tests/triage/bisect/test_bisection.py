import random
import time

import pytest
from factories import create_run
from triage.fake_executor import OVER_READ, Bug, FakeExecutor, bisect_problems, create_conv

from miotriage.commands.finding_files import create_finding
from miotriage.problems import Case, Gemm
from miotriage.problems.rules import Rule
from miotriage.render.finding.text import format_finding
from miotriage.results.details import MismatchDetail
from miotriage.results.finding import Rate
from miotriage.results.result import Job, Result
from miotriage.results.verdict import Verdict
from miotriage.triage.bisect.bisection import Limits, bisect_failures
from miotriage.triage.bisect.repeats import FALSE_PASS_PROBABILITY, compute_repeat_count

LIST = [create_conv(n=n, c=24, k=k, size=9, taps=3, pad=1) for n in (4, 7) for k in (16, 20, 36, 64)]


def count_real_faults(executor):
    return sum(result.verdict == "fault" for result in executor.results)


def test_two_bugs_are_two_findings_and_one_bug_in_five_instances_is_one():
    names = [f"tile{size}" for size in range(5)]
    executor = FakeExecutor(
        Bug("k % 8 != 0", "fault", OVER_READ), Bug("n % 2 == 1 and n > 1"), instances=lambda _: names
    )
    fault, mismatch = bisect_problems(executor, LIST, rules=False).findings
    assert (len(fault.problems), fault.minimal, fault.instances) == (4, create_conv(), names)
    assert (len(mismatch.problems), mismatch.minimal) == (2, create_conv(n=3, k=8))


def test_faults_on_different_lines_stay_apart_though_both_shrink_to_the_smallest_problem():
    bugs = [Bug("True", "fault", OVER_READ | {"where": f"conv.cu:{line}"}, (line,)) for line in "12"]
    findings = bisect_problems(FakeExecutor(*bugs, instances=lambda _: ["1", "2"]), LIST, rules=False).findings
    assert [(finding.minimal, finding.instances) for finding in findings] == [
        (create_conv(), ["1"]),
        (create_conv(), ["2"]),
    ]


def test_findings_that_shrink_to_the_same_problem_merge():
    bugs = [Bug("k > 3", detail={"kind": kind}, instances=(kind,)) for kind in ("wrong", "unwritten")]
    (finding,) = bisect_problems(
        FakeExecutor(*bugs, instances=lambda _: ["wrong", "unwritten"]), LIST, rules=False
    ).findings
    assert (finding.minimal, finding.instances, finding.problems) == (create_conv(k=4), ["wrong", "unwritten"], LIST)


def test_failure_found_while_shrinking_becomes_a_finding():
    executor = FakeExecutor(Bug("c < 3", "crash"), Bug("k > 30"))
    mismatch, crash = bisect_problems(executor, LIST, rules=False).findings
    assert mismatch.minimal == create_conv(c=3, k=31)
    assert (crash.first.verdict, crash.minimal, crash.problems) == ("crash", create_conv(), [])


def test_failure_found_while_testing_a_rule_is_listed():
    outcome = bisect_problems(FakeExecutor(Bug("l > 1", "crash"), Bug("k > 30")), LIST)
    assert [finding.inferred_rule.rule for finding in outcome.findings] == ["direction == 'fwd' and k > 30"]
    assert [result.verdict for result in outcome.unexplored] == ["crash"]


def test_fault_that_the_traced_launch_misses_is_probed_with_every_launch():
    (finding,) = bisect_problems(FakeExecutor(Bug("k > 17", "fault", OVER_READ, late=True)), LIST, rules=False).findings
    assert (finding.minimal, finding.rate) == (create_conv(k=18), None)


def test_passing_neighbour_passes_every_launch():
    executor = FakeExecutor(Bug("k > 17", "fault", OVER_READ), Bug("k == 17", late=True))
    assert bisect_problems(executor, LIST, rules=False).findings[0].passing == create_conv(k=16)


@pytest.mark.parametrize(
    ("trigger", "expected"),
    [("dtype != 'int8'", "(passes with dtype = int8,"), ("m % 16 != 0 or k % 16 != 0", "(passes with -m 16 -k 16)")],
)
def test_distant_passing_problem_keeps_only_the_differences_that_matter(trigger, expected):
    problems = [Gemm(dtype=dtype, m=m, n=9, k=16) for dtype, m in (("fp16", 5), ("fp16", 16), ("int8", 32))]
    (state,) = bisect_problems(FakeExecutor(Bug(trigger)), problems).findings
    assert expected in format_finding(create_finding(state, create_run([]).header), len(problems))


def test_divergence_is_not_launched_untraced_to_locate_it():
    divergence = Bug("k > 17", "fault", {"kind": "divergence", "where": "conv.cu:9"})
    (finding,) = bisect_problems(FakeExecutor(divergence), LIST, rules=False).findings
    assert (finding.minimal, finding.notes) == (create_conv(k=18), [])


def test_defect_is_not_shrunk_into_one_that_needs_other_data():
    bugs = Bug("k > 17", detail={"data": "integer"}), Bug("k > 0", detail={"data": "non_finite"})
    findings = bisect_problems(FakeExecutor(*bugs), [create_conv(k=40), create_conv(k=5)], rules=False).findings
    assert {each.first.detail.data: each.minimal.k for each in findings} == {"integer": 18, "non_finite": 1}


@pytest.mark.parametrize(
    ("bug", "other_bug", "finding_count"),
    [
        (Bug("k > 17", detail={"data": "real"}), Bug("k > 0", detail={"data": "wide_range"}), 1),
        (Bug("k > 17", "fault", OVER_READ), Bug("k > 0", detail={"data": "non_finite"}), 2),
        (Bug("k > 17", "fault", OVER_READ), Bug("k > 0", "fault", {"kind": "race", "where": "conv.cu:9"}), 2),
    ],
)
def test_failure_that_a_trial_reports_later_does_not_hide_the_rule(bug, other_bug, finding_count):
    findings = bisect_problems(FakeExecutor(bug, other_bug), [create_conv(k=40)]).findings
    assert (findings[0].inferred_rule.rule, findings[0].passing) == ("direction == 'fwd' and k > 17", None)
    assert len(findings) == finding_count


def test_only_failing_solvers_are_probed_unless_none_applies():
    def list_solvers(problem):
        return [*(f"good{number}" for number in range(7)), "large" if problem.c > 8 else "small"]

    executor = FakeExecutor(Bug("k % 8 == 4", instances=("large", "small")), instances=list_solvers)
    (finding,) = bisect_problems(executor, LIST, rules=False).findings
    assert (finding.minimal, finding.instances, finding.smallest.instance) == (
        create_conv(k=4),
        ["large", "small"],
        "small",
    )
    assert sum(result.instance == "good0" for result in executor.results) < len(executor.results) / 10


def test_guard_faults_are_located_and_distinguished():
    bugs = [Bug("k % 8 != 0", "fault", site=("w", "after")), Bug("n > 5", "fault", site=("x", "before"))]
    executor = FakeExecutor(*bugs)
    in_w, in_x = bisect_problems(
        executor, [each for each in LIST if each.n == 4 or each.k % 8 == 0], on_gpu=True
    ).findings
    assert (in_w.site, in_w.minimal, len(in_w.problems)) == (("w", "after"), create_conv(), 2)
    assert (in_x.site, in_x.minimal, len(in_x.problems)) == (("x", "before"), create_conv(n=6), 2)
    assert in_x.first.detail.message == "access in front of x"
    assert count_real_faults(executor) <= 12


def test_dozen_real_faults_are_enough_for_site_reproducer_and_rule():
    executor = FakeExecutor(Bug("k % 8 != 0 and n > 2", "fault", site=("y", "after")))
    (finding,) = bisect_problems(executor, LIST, on_gpu=True).findings
    assert (finding.minimal, finding.passing) == (create_conv(n=3), create_conv(n=2))
    assert finding.inferred_rule.rule == "direction == 'fwd' and n > 2 and k % 8 != 0"
    assert count_real_faults(executor) <= 12


@pytest.mark.parametrize("trigger", ["k % 8 != 0", "n % 2 == 1"])
def test_one_real_fault_is_enough_to_start_from(trigger):
    executor = FakeExecutor(Bug(trigger, "fault", {"tensor": "w", "side": "after"}))
    (finding,) = bisect_problems(executor, [create_conv(n=37, c=64, k=340, size=38, taps=3)], on_gpu=True).findings
    assert finding.inferred_rule.rule == f"direction == 'fwd' and {trigger}".replace("== 1", "!= 0")
    assert count_real_faults(executor) <= 12 and "too wide" in finding.notes[0]


def test_few_real_faults_and_no_pass_make_no_rule():
    executor = FakeExecutor(Bug("k != 1000", "fault", {"tensor": "w", "side": "after"}))
    (finding,) = bisect_problems(executor, LIST[:1], on_gpu=True).findings
    assert (finding.inferred_rule.rule, finding.inferred_rule.finished) == (None, False)


@pytest.mark.parametrize("allowed", [0, 1, 2, 5])
def test_limit_on_real_faults_is_never_exceeded(allowed):
    executor = FakeExecutor(
        Bug("k % 8 != 0", "fault", site=("w", "after")), Bug("n > 5"), instances=lambda _: ["a", "b", "c"]
    )
    outcome = bisect_problems(executor, LIST, on_gpu=True, max_faults=allowed)
    assert count_real_faults(executor) == outcome.real_faults <= allowed
    assert len(outcome.findings) == 2
    assert allowed > 1 or any("--max-faults" in note for note in outcome.findings[0].notes)


def test_fault_that_no_single_guard_shows_is_still_shrunk():
    executor = FakeExecutor(Bug("k > 17", "fault"))
    (finding,) = bisect_problems(executor, LIST, on_gpu=True, rules=False).findings
    assert (finding.site, finding.minimal) == (None, create_conv(k=18))


def test_hang_count_is_limited():
    executor = FakeExecutor(Bug("k % 8 != 0 and c > 4", "hang"))
    (finding,) = bisect_problems(executor, LIST).findings
    assert finding.minimal == create_conv(c=5)
    assert sum(result.verdict == "hang" for result in executor.results) <= 10


def test_time_limit_keeps_partial_results(monkeypatch):
    executor = FakeExecutor(Bug("k > 30 and c > 20 and n > 3"))
    monkeypatch.setattr(time, "monotonic", lambda: len(executor.results))  # each trial takes a second
    (finding,) = bisect_problems(executor, LIST, seconds=45).findings
    assert executor.bugs[0].is_triggered(finding.minimal) and "--budget" in finding.notes[0]
    assert len(executor.results) < 120


def test_ctrl_c_keeps_partial_results():
    def is_triggered(problem):
        if len(executor.results) > 30:
            raise KeyboardInterrupt
        return problem.k > 30

    executor = FakeExecutor(Bug(is_triggered))
    outcome = bisect_problems(executor, LIST)
    assert outcome.interrupted and outcome.findings[0].minimal.n == 1


def test_intermittent_failure_is_measured_and_still_shrunk():
    chance = random.Random(0)
    executor = FakeExecutor(Bug(lambda problem: problem.k > 17 and chance.random() < 0.3, "flaky"))
    (finding,) = bisect_problems(executor, LIST * 2).findings
    assert 0.15 < finding.rate.failed / finding.rate.trials < 0.5
    assert finding.minimal == create_conv(k=18)
    assert finding.inferred_rule.rule == "direction == 'fwd' and k > 17"


@pytest.mark.parametrize("failed", [4, 20, 38])
def test_repeats_make_a_false_pass_unlikely(failed):
    assert (1 - failed / 40) ** compute_repeat_count(Rate(failed, 40)) <= FALSE_PASS_PROBABILITY


def test_reproducer_must_fail_in_isolation():
    # Besides its own trigger, it fails any problem once the process has seen k = 20.
    executor = FakeExecutor(Bug(lambda problem: problem.k > 17 or any(each.k == 20 for each in executor.history)))
    results = executor.run_sequence([Job(Case(LIST[1]))])[0]
    (finding,) = bisect_failures(results, executor, on_gpu=False, limits=Limits(rules=False)).findings
    assert finding.minimal == create_conv(k=18)


@pytest.mark.parametrize("needed", [1, 2])
def test_sequence_is_reduced_to_the_problems_that_matter(needed):
    def has_stale_state(problem):
        equivalent = {
            each for each in executor.history if (each.c, each.k) == (problem.c, problem.k) and each.n < problem.n
        }
        return len(equivalent) >= needed

    executor = FakeExecutor(Bug(has_stale_state))
    others = [create_conv(n=2, c=9, k=k, size=5) for k in range(1, 31)]
    required_problems = [create_conv(n=n, c=8, k=12, size=5) for n in (2, 3)][:needed]
    problems = [
        *others[:7],
        required_problems[0],
        *others[7:20],
        *required_problems[1:],
        *others[20:],
        create_conv(n=6, c=8, k=12, size=5),
    ]
    *passes, last = (results[0] for results in executor.run_sequence([Job(Case(each)) for each in problems]))
    marked = MismatchDetail(needs_earlier=True, seen_as=last.verdict)
    failure = Result(last.problem, last.instance, Verdict.FLAKY, marked, turn=last.turn)
    (finding,) = bisect_failures([*passes, failure], executor, on_gpu=False).findings
    assert [case.problem for case in finding.earlier] == [create_conv(n=each.n) for each in required_problems]
    assert finding.minimal == create_conv(n=required_problems[-1].n + 1)


def test_one_statement_is_one_finding_on_both_sides_of_its_tensor():
    bugs = Bug("n > 5", "fault", OVER_READ), Bug("k > 30", "fault", OVER_READ | {"side": "before"})
    (finding,) = bisect_problems(FakeExecutor(*bugs), LIST, rules=False).findings
    assert len(finding.problems) == 6


def test_one_statement_is_one_finding_in_several_directions():
    store = {"access": "write", "side": "after", "where": "conv.cu:30"}
    executor = FakeExecutor(
        Bug("direction == 'fwd' and k > 5", "fault", store | {"tensor": "y"}),
        Bug("direction == 'bwd_data' and c > 5", "fault", store | {"tensor": "x"}),
    )
    problems = [create_conv(c=9, k=9), create_conv(c=9, k=9, direction="bwd_data")]
    (finding,) = bisect_problems(executor, problems).findings
    assert finding.problems == problems
    assert [result.problem for result in finding.also_smallest] == [create_conv(c=6, direction="bwd_data")]
    assert finding.inferred_rule.rule == "direction == 'fwd' and k > 5 or direction == 'bwd_data' and c > 5"
    assert all(map(Rule(finding.inferred_rule.rule).matches, problems))


@pytest.mark.parametrize(
    ("verdict", "details"),
    [
        ("fault", (OVER_READ, OVER_READ | {"tensor": "x"})),
        ("fault", [OVER_READ | {"excerpt": {"first": 18, "lines": [text]}} for text in ("a = w[i];", "b = w[j];")]),
        ("crash", [{"message": f"trap (conv.cu:{line}, fwd, block (0, 0, 0))"} for line in (4, 9)]),
        ("crash", ({}, {"launcher_error": True})),
    ],
    ids=["two operands", "two files of one name", "two traps", "kernel and launcher"],
)
def test_different_bugs_stay_separate_findings(verdict, details):
    bugs = Bug("n > 5", verdict, details[0]), Bug("k > 30", verdict, details[1])
    findings = bisect_problems(FakeExecutor(*bugs), LIST, rules=False).findings
    assert {finding.minimal for finding in findings} == {create_conv(n=6), create_conv(k=31)}


def test_launcher_error_is_not_merged_with_crash_of_same_smallest_problem():
    bugs = Bug("True", "crash", {}, ("a",)), Bug("True", "crash", {"launcher_error": True}, ("b",))
    findings = bisect_problems(FakeExecutor(*bugs, instances=lambda _: ["a", "b"]), LIST, rules=False).findings
    assert [finding.instances for finding in findings] == [["a"], ["b"]]


@pytest.mark.parametrize(("wide_range_depends_on_seed", "expected_count"), [(True, 1), (False, 2)])
def test_seed_dependent_failures_on_two_data_sets_are_one_finding(wide_range_depends_on_seed, expected_count):
    on_real = Bug("n >= 8", detail={"data": "real"}, job_filter=lambda job: job.seed == 0)
    on_wide_range = Bug(
        "n >= 1",
        detail={"data": "wide_range"},
        job_filter=lambda job: job.seed < 4 or not wide_range_depends_on_seed,
    )
    problems = [create_conv(n=2), create_conv(n=16)]
    findings = bisect_problems(FakeExecutor(on_real, on_wide_range), problems, rules=False).findings
    assert len(findings) == expected_count
    assert {problem for finding in findings for problem in finding.problems} == set(problems)


def test_located_secondary_finding_keeps_the_settings_of_its_case():
    case = Case(create_conv(k=40), solvers=("pinned",))
    executor = FakeExecutor(Bug("k > 17"), Bug("k > 0", "fault", site=("w", "after")))
    (results,) = executor.run_sequence([Job(case)])
    _, secondary = bisect_failures(results, executor, cases={case.problem: case}, limits=Limits(rules=False)).findings
    assert (secondary.site, secondary.case.solvers) == (("w", "after"), ("pinned",))
