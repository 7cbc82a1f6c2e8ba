"""Each injected bug is detected, with the expected verdict, on exactly the problems that trigger it."""

import random
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from random_problems import draw_conv, draw_gemm

from miotriage.execution.executor import JobExecutor
from miotriage.execution.run import run_cases
from miotriage.formats.reading import read_inputs
from miotriage.locations import KERNELS
from miotriage.problems import Case, Conv
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.python.launcher import PythonLauncher
from miotriage.targets.spec import resolve_target

SPECIMENS = KERNELS / "specimens"


def expect_fault(tensor, access, side, **details):
    return {"verdict": "fault", "tensor": tensor, "access": access, "side": side, **details}


def expect_mismatch(tensor, **details):
    return {"verdict": "mismatch", "tensor": tensor, **details}


EXPECTED = {
    "over_read": expect_fault("w", "read", "after"),
    "read_in_front": expect_fault("x", "read", "before"),
    "tail_write": expect_fault("y", "write", "after", bytes=2),
    "small_workspace": expect_fault("scratch", "write", "after"),
    "input_write": expect_fault("w", "write", "inside"),
    "narrow_index": expect_fault("y", "write", "before", bytes=65536),
    "uncleared_output": expect_mismatch("w"),
    "uncleared_workspace": expect_mismatch("w"),
    "bwd_data_holes": expect_mismatch("x", kind="unwritten"),
    "dropped_term": expect_mismatch("y", kind="wrong"),
    "fp16_accumulator": expect_mismatch("y", kind="wrong"),
}
TESTED_SEPARATELY = {"missing_barrier", "hang", "crash", "intermittent", "stale_cache", "library_over_read"}
TESTED_SEPARATELY |= {"offset_32_bit", "issue_1049"}


@cache
def load_specimen(name):
    return PythonLauncher(SPECIMENS / name).module


@cache
def load_set(name):
    return [case.problem for case in read_inputs([name]).cases]


def list_test_problems(name):
    """Every problem that the specimen's own kernel supports, and some that it delegates."""
    rng = random.Random(7)
    draws = [draw(rng, dtype="fp16", index_bits=32) for draw in [draw_conv] * 90 + [draw_gemm] * 12]
    problems = dict.fromkeys(load_set("smoke") + [problem for problem in draws if not problem.features])
    return [p for index, p in enumerate(problems) if load_specimen(name).is_applicable(p) or index % 10 == 0]


def create_runner(name, device_name, **settings):
    return JobExecutor(resolve_target(f"specimens/{name}"), Settings(device_name, **settings))


def collect_failures(name, problems, device_name, **settings):
    """Returns the failed results, after asserting that exactly the predicted problems failed."""
    with create_runner(name, device_name, **settings) as runner:
        results = [result for _, results in runner.run_jobs(Job(Case(p)) for p in problems) for result in results]
    assert len(results) == len(problems)
    for result in results:
        assert result.judged, result
        assert result.failed == load_specimen(name).fails(result.problem), result
    return [result for result in results if result.failed]


def assert_result_matches(result, expected):
    seen = {"verdict": result.verdict, **result.detail.to_json()}
    assert {key: seen.get(key) for key in expected} == expected, result


def assert_reports_bug_line(result):
    path = Path(result.detail.path)
    file, line = result.detail.where.split(":")
    assert (path.name, path.parent.parent) == (file, SPECIMENS)
    assert "// BUG" in path.read_text().splitlines()[int(line) - 1], result


def select_one_failure(name):
    """For expensive failures: the first failing problem, and the passing problems of the same direction."""
    module, problems = load_specimen(name), load_set("smoke")
    failing = next(filter(module.fails, problems))
    return [failing, *(p for p in problems if p.direction == failing.direction and not module.fails(p))]


def test_every_specimen_has_a_test():
    targets = [target for target in SPECIMENS.glob("*/target.py") if "create_instances" not in target.read_text()]
    assert {target.parent.name for target in targets} == EXPECTED.keys() | TESTED_SEPARATELY


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() | TESTED_SEPARATELY - {"offset_32_bit", "stale_cache"}))
def test_smoke_set_has_triggering_and_passing_problems(name):
    assert {load_specimen(name).fails(problem) for problem in load_set("smoke")} == {False, True}


@pytest.mark.parametrize("name", EXPECTED)
def test_exactly_the_predicted_problems_get_the_expected_verdict(name, device_name):
    found = collect_failures(name, list_test_problems(name), device_name)
    assert found
    for result in found:
        assert_result_matches(result, EXPECTED[name])
        if result.verdict == "fault":
            assert_reports_bug_line(result)


def test_an_over_read_is_measured_to_the_byte(device_name):
    problem = Conv(dtype="fp16", n=1, c=256, k=7, input=(3, 3), filter=(3, 3))
    (result,) = collect_failures("over_read", [problem, replace(problem, k=8)], device_name)
    assert result.detail.bytes == 256 * 3 * 3 * 2


def test_missing_barrier_is_detected(device_name):
    found = collect_failures("missing_barrier", load_set("smoke"), device_name)
    lines = {"where": "conv.cu:9", "other_where": "conv.cu:13"}
    assert found
    for result in found:
        assert_result_matches(result, {"verdict": "fault", "kind": "race", "array": "partial_sums", **lines})


def test_hang_does_not_affect_other_problems(device_name):
    (result,) = collect_failures("hang", select_one_failure("hang"), device_name, timeout=1.5)
    assert result.verdict == "hang"


def test_crash_does_not_affect_other_problems(device_name):
    (result,) = collect_failures("crash", select_one_failure("crash"), device_name)
    assert result.verdict == "crash"


def test_guard_pages_detect_an_untraced_read(device_name, monkeypatch):
    monkeypatch.delenv("MIOTRIAGE_TRACE_PREBUILT", raising=False)
    (result,) = collect_failures("library_over_read", select_one_failure("library_over_read"), device_name)
    assert_result_matches(result, {"verdict": "fault", "where": None})


def test_intermittent_failure_is_flaky(device_name):
    grouped = Conv(dtype="fp16", n=1, c=4, k=4, groups=2, input=(3, 3), filter=(1, 1))
    with create_runner("intermittent", device_name) as runner:
        jobs = {groups: [Job(Case(replace(grouped, groups=groups)))] * 60 for groups in (1, 2)}
        verdicts = {groups: {results[0].verdict for _, results in runner.run_jobs(jobs[groups])} for groups in jobs}
    # A trial is flaky with a chance of 0.48 and passes with 0.42, so 60 of them miss one verdict once in 10^14 times.
    assert verdicts[1] == {"pass"}
    assert {"pass", "flaky"} <= verdicts[2] <= {"pass", "flaky", "mismatch"}


def test_a_stale_cache_needs_the_earlier_problem(device_name):
    problems, module = load_set("smoke"), load_specimen("stale_cache")
    predicted = {p for i, p in enumerate(problems) if any(module.fails_after(earlier, p) for earlier in problems[:i])}
    with create_runner("stale_cache", device_name, workers=1) as runner:
        run = run_cases([Case(problem) for problem in problems], runner)
    failed = [result for result in run.results if result.verdict != "pass"]
    assert predicted
    assert {result.problem for result in failed} == predicted
    assert all(result.failed and result.detail.needs_earlier for result in failed)


def test_32_bit_offset_passes_without_overflow(device_name):
    assert any(map(load_specimen("offset_32_bit").is_applicable, load_set("smoke")))
    assert not collect_failures("offset_32_bit", load_set("smoke"), device_name)


@pytest.mark.gpu
def test_32_bit_offset_overflow_is_detected():
    fits = Conv(dtype="fp16", n=1, c=1, k=2048, input=(1024, 1024), filter=(1, 1))
    (result,) = collect_failures("offset_32_bit", [fits, replace(fits, input=(1025, 1024))], "auto")
    assert_result_matches(result, expect_fault("y", "write", "before", bytes=2**32))
    assert_reports_bug_line(result)


def assert_is_a_defect_of_issue_1049(result):
    if load_specimen("issue_1049").should_fault(result.problem):
        assert_result_matches(result, expect_fault("w", "write", "after", bytes=result.problem.tensors["w"].nbytes))
        assert_reports_bug_line(result)
    else:
        assert_result_matches(result, expect_mismatch("w", kind="wrong"))


def test_issue_1049_predicts_the_three_problems_of_the_report():
    module = load_specimen("issue_1049")
    failing = {(p.n, p.c, p.input, p.k, module.should_fault(p)) for p in load_set("ssd_fp16") if module.fails(p)}
    assert failing == {(36, 256, (5, 5), 510, True), (120, 256, (5, 5), 510, True), (120, 256, (3, 3), 340, False)}


def test_issue_1049_reproduces_both_defects_on_small_problems(device_name):
    rng = random.Random(1049)
    plain = {"dtype": "fp16", "direction": "bwd_weight", "layout": "NCHW", "groups": 1, "index_bits": 32}
    walked = [draw_conv(rng, n=8, k=4, input=(rng.randint(1, 7), rng.randint(1, 7)), **plain) for _ in range(60)]
    split = [Conv(n=2, c=c, k=1, input=(1, 1), filter=(1, 1), **plain) for c in (5, 599 * 32, 599 * 32 + 1)]
    problems = [
        p for p in dict.fromkeys(walked) if load_specimen("issue_1049").uses_walk_kernel(p) and not p.features
    ] + split
    found = collect_failures("issue_1049", problems, device_name)
    assert {result.verdict for result in found} == {"fault", "mismatch"}
    for result in found:
        assert_is_a_defect_of_issue_1049(result)


@pytest.mark.gpu
def test_issue_1049_fails_three_of_the_ssd_problems():
    found = collect_failures("issue_1049", load_set("ssd_fp16"), "auto")
    assert sorted(result.verdict for result in found) == ["fault", "fault", "mismatch"]
    for result in found:
        assert_is_a_defect_of_issue_1049(result)
