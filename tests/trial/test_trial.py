import pytest
from small_targets import format_pointwise_command, write_target

import miotriage
from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Conv
from miotriage.results.details import CrashDetail
from miotriage.results.result import Job, Result
from miotriage.results.settings import Settings
from miotriage.results.verdict import Verdict
from miotriage.targets.spec import resolve_target

PROBLEM = Conv(n=8, c=1, k=1, input=(1, 1), filter=(1, 1))
VECTOR_KERNEL = """
#include <cuda_runtime.h>
extern "C" __global__ void fwd(const float* x, const float* w, float* y, int n) {
    const int i = threadIdx.x;
    if (i < n) y[i] = (i % 2 ? reinterpret_cast<const float2*>(x)[i / 2].y : x[i]) * w[0];
    if (i == 0) *reinterpret_cast<float4*>(y) = make_float4(x[0] * w[0], x[1] * w[0], x[2] * w[0], x[3] * w[0]);
}
"""


def run_trial(directory, device_name="cpu", timeout=None):
    with JobExecutor(resolve_target(str(directory)), Settings(device_name, timeout)) as executor:
        return executor.run_sequence([Job(Case(PROBLEM))])[0][0]


@pytest.mark.parametrize(("declared", "expected"), [(1, 4), (8, 8)])
def test_small_alignment_is_exercised_exactly(tmp_path, device_name, declared, expected):
    body = f"""
        convolve(problem, t, device)
        addresses = [tensor.ctypes.data if device.name == "cpu" else tensor.data.ptr for tensor in (t.x, t.w, t.y)]
        with open({str(tmp_path / "offsets.log")!r}, "a") as log:
            print(*(address % 16 for address in addresses), file=log)
    """
    result = run_trial(write_target(tmp_path / "mine", body, top=f"ALIGNMENT = {declared}"), device_name)
    assert result.verdict == "pass"
    expected_lines = {line.replace("n", str(expected)) for line in ("0 0 0", "n n n", "n 0 0", "0 n 0", "0 0 n")}
    assert set((tmp_path / "offsets.log").read_text().splitlines()) == expected_lines


@pytest.mark.parametrize(("declared", "verdict", "alignment"), [(16, "pass", None), (4, "crash", 4)])
def test_vector_access_fails_below_its_alignment(tmp_path, device_name, declared, verdict, alignment):
    write_target(tmp_path, top=f"ALIGNMENT = {declared}")
    (tmp_path / "conv.cu").write_text(VECTOR_KERNEL)
    result = run_trial(tmp_path, device_name)
    assert (result.verdict, result.detail.alignment) == (verdict, alignment), result.detail.message


def test_alignment_test_that_omits_one_tensor_is_a_mismatch(tmp_path):
    body = """
        convolve(problem, t, device)
        if t.x.ctypes.data % 16 == 0:
            t.y[...] += t.w.ctypes.data % 16
    """
    result = run_trial(write_target(tmp_path, body, top="ALIGNMENT = 4"))
    assert (result.verdict, result.detail.alignment) == ("mismatch", 4)
    assert result.detail.message.startswith("with ALIGNMENT = 4 for w alone: ")


def test_wrong_misaligned_path_is_a_mismatch(tmp_path):
    write_target(tmp_path, "t.y[...] = t.x * t.w + (t.x.ctypes.data % 16 != 0)", top="ALIGNMENT = 2")
    result = run_trial(tmp_path)
    assert (result.verdict, result.detail.alignment, result.detail.count) == ("mismatch", 2, PROBLEM.n)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("problem.rows", True),
        ("raise SystemExit('no licence')", True),
        ("sys.exit()", True),
        ("convolve(problem, t, device)\nsys.exit(3)", True),
        ("import argparse\nargparse.ArgumentParser().error('no tile')", True),
        ("import asyncio\nraise asyncio.CancelledError", True),
        ("os._exit(3)", False),  # indistinguishable from a library that ends the process
        ("raise RuntimeError('no plan')", True),
        ("device.kernel('conv.cu', 'fwd', {'EXTRA': 0})((1,), (32,), (t.x, t.w))", True),
        ("convolve(problem, t, device)\n{}['tile']", True),
        ("convolve(problem, t, device)\nraise RuntimeError('the kernel reported a failure')", False),
        ("import _thread\n_thread.allocate_lock().release()", False),  # a RuntimeError from an extension module
        ("device.kernel('conv.cu', 'fwd', {'EXTRA': 0})((1,), (2048,), (t.x, t.w, t.y, np.int32(1)))", False),
    ],
)
def test_launcher_error_is_distinguished_from_kernel_crash(tmp_path, body, expected):
    result = run_trial(write_target(tmp_path, body))
    assert (result.verdict, result.is_launcher_error) == ("crash", expected)


def test_exit_in_instances_is_an_error(tmp_path):
    result = run_trial(write_target(tmp_path, instances="sys.exit('no licence')"))
    assert result.verdict == "error"
    assert "SystemExit: no licence" in result.detail.message


def test_fault_has_priority_over_a_later_exit(tmp_path):
    assert run_trial(write_target(tmp_path, "convolve(problem, t, device, extra=1)\nsys.exit(1)")).verdict == "fault"


def test_stored_exception_without_the_flag_is_a_launcher_error():
    assert Result(
        PROBLEM, "only", Verdict.CRASH, CrashDetail(message="KeyError", where="target.py:3")
    ).is_launcher_error
    assert not Result(PROBLEM, "only", Verdict.CRASH, CrashDetail(message="signal 6", output="")).is_launcher_error


SEMAPHORE_KERNEL = """
extern "C" __global__ void fwd(const float* x, const float* w, float* y, int* counter) {
    while (atomicAdd(counter, 0) != int(ORDER) - 1) {}
    y[blockIdx.x] = x[blockIdx.x] * w[0];
    FENCE;
    atomicAdd(counter, 1);
}
"""


@pytest.mark.parametrize(
    ("order", "fence", "expected"),
    [("blockIdx.x", "__threadfence()", "pass"), ("99", "__threadfence()", "unsupported"), ("99", "", "hang")],
)
def test_waiting_for_another_block_is_no_false_hang(tmp_path, order, fence, expected):
    body = f"""
        kernel = device.kernel("conv.cu", "fwd", {{"ORDER": "{order}", "FENCE": "{fence}"}})
        kernel((problem.n,), (1,), (t.x, t.w, t.y, device.scratch(4)))
    """
    write_target(tmp_path, body)
    (tmp_path / "conv.cu").write_text(SEMAPHORE_KERNEL)
    assert run_trial(tmp_path, timeout=5 if expected == "pass" else 0.3).verdict == expected


@pytest.mark.parametrize(("index", "expected"), [("0", False), ("next(indexes)", True)])
def test_mismatch_says_whether_it_varies_between_launches(tmp_path, index, expected):
    write_target(
        tmp_path,
        f"t.y[...] = t.x * t.w\nt.y[{index}] += 1",
        top="import itertools; indexes = itertools.cycle([0] + [1] * 99)",
    )
    assert run_trial(tmp_path).detail.varies is expected


def test_compare_does_not_report_an_exiting_launcher_as_fixed(tmp_path):
    old, new = write_target(tmp_path / "old", "sys.exit('no licence')"), write_target(tmp_path / "new")
    document = miotriage.compare([format_pointwise_command(8)], old=str(old), new=str(new), device="cpu", time=False)
    assert [change["change"] for change in document["changes"]] == ["undecided"]


def test_instances_after_the_requested_one_are_not_listed(tmp_path):
    target = write_target(tmp_path, instances='yield "first", run\nyield "second", run\nraise ValueError("listed")')
    with JobExecutor(resolve_target(str(target)), Settings("cpu")) as executor:
        jobs = [Job(Case(PROBLEM), instance=instance) for instance in (0, "second", 1, None)]
        results = [result for (result,) in executor.run_sequence(jobs)]
    assert [(result.instance, result.verdict) for result in results[:3]] == [
        ("first", Verdict.PASS),
        ("second", Verdict.PASS),
        ("second", Verdict.PASS),
    ]
    assert (results[3].verdict, results[3].detail.message.endswith("listed")) == (Verdict.ERROR, True)


@pytest.mark.parametrize(
    ("skips", "defect", "verdict"),
    [
        (False, "t.y[is_real] *= 1.01", Verdict.MISMATCH),
        (True, "t.y[is_real] *= 1.01", Verdict.PASS),
        (True, "t.y[is_real] = np.nan", Verdict.MISMATCH),
        (True, "t.y[0] += 1", Verdict.MISMATCH),
    ],
)
def test_skip_tolerance_excuses_only_finite_errors_on_real_data(tmp_path, skips, defect, verdict):
    body = f"""
        if {skips}:
            device.skip_tolerance("rounds")
        convolve(problem, t, device)
        is_real = np.isfinite(t.y) & (np.frexp(t.y)[0] * 4096 % 1 != 0)
        {defect}
    """
    result = run_trial(write_target(tmp_path, body))
    assert result.verdict == verdict
    assert result.pass_detail.tolerance_skipped == ("rounds" if verdict == Verdict.PASS else None)
