import os
import random
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import GPU
from program import run_miotriage
from random_problems import draw_problem

from miotriage.execution.executor import JobExecutor
from miotriage.formats.reading import read_inputs
from miotriage.problems import Case, Conv
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
TYPES = ("fp16", "bf16", "fp32", "tf32")
CASE = Case(Conv(n=2, c=8, k=16, input=(12, 12), filter=(3, 3), dtype="fp16"))
FP32_CASE = Case(Conv(n=2, c=8, k=16, input=(12, 12), filter=(3, 3)))  # CASE meets the defect below on an H100
DEVICES = ["cpu", pytest.param("cuda" if GPU == "cpu" else GPU, marks=pytest.mark.gpu)]


# Importing PyTorch is most of a short test's time, so the tests of one device share their workers.
@pytest.fixture(scope="module", params=DEVICES)
def bundled(request):
    with JobExecutor(resolve_target("torch"), Settings(request.param)) as executor:
        yield executor


@pytest.fixture(scope="module", params=DEVICES)
def defective(request):
    with JobExecutor(
        resolve_target(str(Path(__file__).parent / "defective_torch")), Settings(request.param)
    ) as executor:
        yield executor


def run_case(executor, cases, instance=None):
    return [result for _, results in executor.run_jobs(Job(case, instance) for case in cases) for result in results]


def only(executor, instance, case=CASE):
    (result,) = run_case(executor, [case], instance)
    return result


def list_failures(results):
    failures = (result for result in results if result.verdict != "pass" and not is_known_cudnn_defect(result))
    return [(result.command, result.instance, result.detail) for result in failures]


def is_known_cudnn_defect(result):
    """One kernel stores 0 for negative infinity: see "Known findings" in docs/pytorch.md."""
    detail = result.detail
    has_kernel = any("fprop_implicit_gemm_indexed_wo_smem" in name for name in detail.kernels)
    return has_kernel and result.verdict == "mismatch" and (detail.data, detail.worst.got) == ("non_finite", 0)


def on_gpu(executor):
    return executor.is_gpu


def skip_on_cpu(executor):
    if not on_gpu(executor):
        pytest.skip("PyTorch's allocator can be replaced only on a GPU")


@needs_torch
def test_the_bundled_sets_pass_but_for_types_that_pytorch_lacks(bundled):
    cases = read_inputs(["smoke", "coverage"]).cases
    plain = [case for case in cases if case.problem.dtype in TYPES and "mixed_dtypes" not in case.problem.features]
    assert not list_failures(run_case(bundled, plain))
    others = run_case(bundled, [case for case in cases if case not in plain])
    assert {result.verdict for result in others} == {"unsupported"}


@needs_torch
def test_random_problems_pass(bundled):
    cases = [Case(draw_problem(random.Random(seed), dtype=TYPES[seed % 4])) for seed in range(120)]
    assert not list_failures(run_case(bundled, cases, 0))


@needs_torch
def test_instances_are_the_settings_that_can_change_the_kernel(bundled):
    expected = ["default", "benchmark", "deterministic"] if on_gpu(bundled) else ["default"]
    assert bundled.list_instances(CASE) == expected


@needs_torch
def test_a_pass_is_timed(bundled):
    for passed in run_case(bundled, [FP32_CASE]):
        assert bundled.time_instance(FP32_CASE, passed).ms > 0
    assert not list_failures(run_case(bundled, [FP32_CASE]))


@needs_torch
def test_a_failure_names_the_kernels_that_ran(defective):
    result = only(defective, "spoilt_default")
    assert result.verdict == "mismatch"
    assert result.detail.to_json()["pytorch"].startswith("2.")
    assert any(token in name for name in result.detail.kernels for token in ("conv", "fprop", "gemm"))
    assert not any(name.startswith("PyTorch's") for name in result.detail.kernels)


@needs_torch
def test_memory_from_pytorch_is_poisoned(defective):
    result = only(defective, "unwritten")
    assert (result.verdict, result.detail.worst.got, result.detail.count) == ("mismatch", "nan", 200)


@needs_torch
def test_inputs_are_read_in_place_and_annotations_outlive_the_process(defective):
    if on_gpu(defective):
        pytest.skip("one real fault is enough there")
    result = only(defective, "read_past_input")
    assert (result.verdict, result.detail.tensor, result.detail.side) == ("fault", "x", "after")
    assert "pytorch" in result.detail.to_json()


@needs_torch
def test_a_write_past_a_freed_allocation_is_found(defective):
    skip_on_cpu(defective)
    result = only(defective, "write_past")
    assert result.verdict == "fault"
    assert [getattr(result.detail, key) for key in ("tensor", "side", "bytes")] == ["scratch", "after", 6]


@needs_torch
def test_a_read_past_an_allocation_faults_and_names_its_kernel(defective):
    skip_on_cpu(defective)
    result = only(defective, "read_past")
    assert result.verdict == "fault"
    assert defective.device.name == "hip" or "bitwise_not" in result.detail.kernels[-1]


@needs_torch
def test_more_allocations_than_slots_are_served(defective):
    assert only(defective, "many", FP32_CASE).verdict == "pass"


@needs_torch
def test_a_lack_of_memory_is_no_failure(defective):
    skip_on_cpu(defective)
    result = only(defective, "too_large")
    assert result.verdict == "error"
    assert "out of memory" in result.detail.message


@needs_torch
def test_a_tensor_that_outlives_its_guard_is_refused(defective):
    skip_on_cpu(defective)
    assert "outlives the call" in only(defective, "keeps").detail.message


def test_without_pytorch_the_install_command_is_named_once(tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(\"No module named 'torch'\")")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = run_miotriage("run", "smoke", "--target", "torch", "--device", "cpu", cwd=tmp_path, env=environment)
    assert done.returncode == 125
    assert done.stdout.count("[torch]'`") == 1
