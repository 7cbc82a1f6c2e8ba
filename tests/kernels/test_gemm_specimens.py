"""Each defect of the tiled GEMM is reported with its kind, array and lines, on exactly the problems that trigger it."""

from functools import cache

import pytest

from miotriage.execution.executor import JobExecutor
from miotriage.formats.reading import read_inputs
from miotriage.locations import KERNELS
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.python.launcher import PythonLauncher
from miotriage.targets.spec import resolve_target
from miotriage.triage.compare.changes import compare_verdicts

SPECIMENS = KERNELS / "specimens"
SOURCE_LINES = (SPECIMENS / "tiled_gemm" / "gemm.cu").read_text().splitlines()
CASES = read_inputs(["small_gemm"]).cases
TILE_STORE, TILE_LOAD = "= a_strip[i]", "a_value = a_tile["


def locate_line(text):
    (number,) = (number for number, line in enumerate(SOURCE_LINES, 1) if text in line)
    return f"gemm.cu:{number}"


def expect_fault(kind, tensor, *line_texts, **details):
    return {"verdict": "fault", "kind": kind, "tensor": tensor, "lines": set(map(locate_line, line_texts)), **details}


def expect_mismatch(data):
    return {"verdict": "mismatch", "data": data}


EXPECTED = {
    "shared_overrun": expect_fault(
        "out_of_bounds", "shared", "row_offsets[thread] =", array="row_offsets", access="write", side="after", bytes=4
    ),
    "short_shared": expect_fault("out_of_bounds", "shared", "] = sums[i]", access="write", side="after"),
    "local_overrun": expect_fault("out_of_bounds", "local", "a_strip[a_count + i] = 0", access="write", side="after"),
    "uninitialized_shared": expect_fault("uninitialized", "shared", TILE_LOAD, array="a_tile"),
    "read_after_write": expect_fault("race", "shared", TILE_STORE, TILE_LOAD, array="a_tile"),
    "write_after_read": expect_fault("race", "shared", TILE_STORE, TILE_LOAD, array="a_tile"),
    "plain_split_k": expect_fault("race", "y", "*total += sum"),
    "divergent_barrier": expect_fault("divergence", None, "// staged is complete", "// before the next slice"),
    "exited_lanes": expect_fault("divergence", None, "__shfl_down_sync"),
    "value_dependent_read": expect_fault("out_of_bounds", "scratch", "if (!keep[", access="read", side="after"),
    "pointer_cache": {"verdict": "mismatch", "cache_key": "b"},
    "clamped_input": expect_mismatch("wide_range"),
    "bf16_through_fp16": expect_mismatch("wide_range"),
    "int8_minimum": expect_mismatch("wide_range"),
    "missing_clamp": expect_mismatch("wide_range"),
    "activation_overflow": expect_mismatch("wide_range"),
    "dropped_nan": expect_mismatch("non_finite"),
}
LESS_ACCURATE = ("truncation", "fp16_multiply")
# One worker runs them all, each as an instance.
COMBINED_TARGET = f"""
from miotriage import kit

FEATURES = {{"epilogue"}}
SPECIMENS = {{name: kit.borrow(f"specimens/{{name}}") for name in {[*EXPECTED, *LESS_ACCURATE]}}}


def instances(problem):
    return [(name, specimen.run) for name, specimen in SPECIMENS.items()]
"""


@cache
def load_specimen(name):
    return PythonLauncher(SPECIMENS / name).module


@cache
def run_problems(target, device_name):
    with JobExecutor(resolve_target(target), Settings(device_name)) as executor:
        return [result for _, results in executor.run_jobs(map(Job, CASES)) for result in results]


@pytest.fixture(scope="module")
def run_specimen(tmp_path_factory):
    directory = tmp_path_factory.mktemp("combined")
    (directory / "target.py").write_text(COMBINED_TARGET)
    return lambda name, device_name: [
        result for result in run_problems(str(directory), device_name) if result.instance == name
    ]


def select_predicted_failures(name, results):
    assert len(results) == len(CASES)
    assert [r for r in results if not r.judged or r.failed != load_specimen(name).fails(r.problem)] == []
    return [result for result in results if result.failed]


def test_every_specimen_of_the_tiled_gemm_has_a_test():
    names = {path.parent.name for path in SPECIMENS.glob("*/target.py") if "create_instances" in path.read_text()}
    assert names == {*EXPECTED, *LESS_ACCURATE, "tiled_gemm", "misaligned_vector"}


def test_the_correct_kernel_passes_every_check(device_name):
    results = run_problems("specimens/tiled_gemm", device_name)
    assert not select_predicted_failures("tiled_gemm", results)
    assert [r for r in results if not (r.detail.traced and r.detail.races_checked)] == []


@pytest.mark.parametrize("name", EXPECTED)
def test_exactly_the_predicted_problems_show_the_defect(name, device_name, run_specimen):
    failures = select_predicted_failures(name, run_specimen(name, device_name))
    assert len({result.signature for result in failures}) == 1
    for result in failures:
        fault = result.fault_detail
        actual = {"verdict": result.verdict, "lines": {fault.where, fault.other_where} - {None}}
        actual |= result.detail.to_json()
        assert {key: actual.get(key) for key in EXPECTED[name]} == EXPECTED[name], result


def test_a_vector_load_is_tested_at_the_declared_alignment(device_name):
    failures = select_predicted_failures("misaligned_vector", run_problems("specimens/misaligned_vector", device_name))
    assert {(result.detail.alignment, result.signature.where) for result in failures} == {
        (1, locate_line("<const Vector*>"))
    }


@pytest.mark.parametrize("name", LESS_ACCURATE)
def test_a_loss_within_the_tolerance_is_less_accurate(name, device_name, run_specimen):
    old_results = {result.problem: result for result in run_problems("specimens/tiled_gemm", device_name)}
    new_results = {result.problem: result for result in run_specimen(name, device_name)}
    for case in CASES:
        problem = case.problem
        change = compare_verdicts(case, [old_results[problem]], [new_results[problem]]).change
        if not load_specimen(name).loses_accuracy(problem):
            assert change == "same", problem
        elif problem.m * problem.n >= 256:  # fewer errors are too small a sample
            assert change == "less_accurate", problem
