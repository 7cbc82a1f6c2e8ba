"""Trials whose kernels the Sanitizer API traces."""

import pytest
from small_targets import write_target

from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Conv
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target

pytestmark = pytest.mark.gpu
KERNEL = '''
import cupy
raw_kernel = cupy.RawKernel(r"""extern "C" __global__ void scale(float* x, float* w, float* y, float* copy, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    copy[i] = x[i];
    if (i < n) y[i] = copy[i] * w[0];
}""", "scale", options=("-lineinfo",))
'''
BODY = """
blocks = -(-problem.n // 32)
raw_kernel((blocks,), (32,), (t.x, t.w, t.y, device.scratch(blocks * 128), np.int32(problem.n)))
"""


@pytest.fixture(autouse=True)
def enable_tracer(monkeypatch):
    monkeypatch.setenv("MIOTRIAGE_TRACE_PREBUILT", "1")


def run_sizes(directory, sizes):
    jobs = [Job(Case(Conv(n=size, c=1, k=1, input=(1, 1), filter=(1, 1)))) for size in sizes]
    with JobExecutor(resolve_target(str(directory)), Settings("cuda")) as executor:
        first = executor.run_sequence(jobs[:1])[0][0]
        if any(cause in (first.detail.untraced or "") for cause in ("gVisor", "not installed")):
            pytest.skip(first.detail.untraced)
        assert (first.verdict, first.detail.untraced) == ("pass", None)
        return [first, *(results[0] for results in executor.run_sequence(jobs[1:]))]


def test_an_over_read_is_located_without_a_gpu_fault(tmp_path):
    passed, failed, later = run_sizes(write_target(tmp_path, BODY, top=KERNEL), [64, 36, 32])
    assert (passed.detail.message, passed.detail.races_checked) == ("every global access traced", False)
    detail = failed.fault_detail
    assert (detail.tensor, detail.access, detail.side, detail.bytes) == ("x", "read", "after", 112)
    assert (detail.kernel, detail.where.rpartition(":")[2], later.verdict) == ("scale", "3", "pass")


def test_a_prebuilt_kernel_beside_a_source_kernel_is_traced(tmp_path):
    results = run_sizes(write_target(tmp_path, "convolve(problem, t, device)\nt.x + t.w"), [64, 36])
    assert [(result.verdict, result.detail.message) for result in results] == [
        ("pass", "every global access traced")
    ] * 2


def test_a_module_that_is_loaded_before_the_first_trial_is_traced(tmp_path):
    (result,) = run_sizes(write_target(tmp_path, BODY, top=f"{KERNEL}raw_kernel.compile()\n"), [64])
    assert result.detail.message == "every global access traced"
