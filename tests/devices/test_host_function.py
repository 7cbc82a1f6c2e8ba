"""Trials of targets that call their own host code."""

import subprocess
from pathlib import Path

import pytest
from devices.harness import find_marked_line
from program import run_miotriage_json
from small_targets import format_pointwise_command, write_target

from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Conv
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target

SOURCE = Path(__file__).resolve().with_name("host_code.cu")
FILES = [str(SOURCE), str(SOURCE.with_name("host_helpers.cpp"))]
TARGET = """
from functools import partial
import numpy as np

def instances(problem):
    yield from ((variant, partial(run, variant)) for variant in VARIANTS)

def run(variant, problem, t, device):
    name = np.frombuffer(variant.encode() + b"\\0", np.uint8)
    scale = device.host_function(FILES, "library::scale", options=OPTIONS)
    assert scale(name, t.x, t.w, t.y, np.int32(problem.n), device.stream) == -problem.n
"""
MULTIPLY, STAGE = find_marked_line(SOURCE, "multiply"), find_marked_line(SOURCE, "stage")
# They run in this order in one process, on 7 elements.
EXPECTED = {
    "correct": {"verdict": "pass", "traced": True},
    "workspace": {"verdict": "pass", "traced": True},
    "static_workspace": {"verdict": "pass", "traced": True},
    "own_stream": {"verdict": "pass", "traced": True},
    "short_static_workspace": {"verdict": "fault", "tensor": "allocation", "bytes": 12, "where": MULTIPLY},
    "symbols": {"verdict": "pass", "traced": True},
    "many_allocations": {"verdict": "pass", "untraced": "only 48 buffers can be guarded at once"},
    "short_grid": {"verdict": "mismatch", "count": 3},
    "short_workspace": {"verdict": "fault", "tensor": "allocation", "access": "write", "bytes": 4, "where": MULTIPLY},
    "uncleared_workspace": {"verdict": "mismatch", "count": 7},
    "freed_workspace": {"verdict": "crash", "message": "passes an allocation to cudaMemcpyAsync after freeing it"},
    "write_after_free": {"verdict": "crash", "message": "writes to an allocation of 28 bytes after freeing it"},
    "short_shared": {"verdict": "fault", "tensor": "shared", "bytes": 4, "where": STAGE},
    "race": {"verdict": "fault", "tensor": "shared"},
    "long_memset": {"verdict": "fault", "tensor": "y", "bytes": 3, "kernel": "cudaMemsetAsync"},
    "undefined": {"verdict": "error", "message": "calls undefined_function(), which is not defined"},
    "ignored_launch_error": {"verdict": "crash", "message": "2048"},
    "exception": {"verdict": "crash", "message": "library::scale threw std::invalid_argument: n is 7"},
    "exit": {"verdict": "crash", "message": "library::scale called exit(0)"},
    "abort": {"verdict": "crash", "message": "library::scale called abort()"},
    "thread_exception": {"verdict": "crash", "message": "uncaught exception std::length_error: no tile"},
    "thread_exit": {"verdict": "crash", "message": "host code called exit(3)"},
}


def create_job(n, instance=None):
    return Job(Case(Conv(n=n, c=1, k=1, input=(1, 1), filter=(1, 1))), instance)


def run_jobs(directory, device_name, jobs):
    with JobExecutor(resolve_target(str(directory)), Settings(device_name)) as executor:
        return [results[0] for results in executor.run_sequence(jobs)]


def find_unexpected_results(directory, device_name, expectations, files, options=()):
    (directory / "target.py").write_text(f"VARIANTS, FILES, OPTIONS = {list(expectations), files, options}\n{TARGET}")
    results = run_jobs(directory, device_name, [create_job(7, variant) for variant in expectations])
    unexpected = {}
    for (variant, expected), result in zip(expectations.items(), results, strict=True):
        actual = {key: getattr(result.detail, key, None) for key in expected} | {"verdict": result.verdict}
        if expected.get("message", "\0") in result.detail.message:
            actual["message"] = expected["message"]
        if actual != expected:
            unexpected[variant] = result.verdict, result.detail.message
    return unexpected


def test_variants_get_their_verdicts(tmp_path, device_name):
    assert find_unexpected_results(tmp_path, device_name, EXPECTED, FILES) == {}


@pytest.mark.gpu
def test_what_cannot_be_traced_passes_with_the_reason(tmp_path):
    expectations = {
        "priority": {"verdict": "pass", "traced": True},
        "large_shared": {"verdict": "pass", "traced": True},
        "thread": {"verdict": "pass", "traced": True},
        "cooperative": {"verdict": "pass", "traced": False, "message": "a cooperative launch"},
        "graph": {"verdict": "pass", "traced": False, "message": "a launch into a graph"},
        "aliased_variable": {"verdict": "pass", "traced": False, "message": "by name and through a pointer"},
        "cublas": {"verdict": "pass"},
        "managed": {"verdict": "pass", "traced": False, "message": "managed memory is not guarded"},
        "large_shared_without_opt_in": {"verdict": "crash", "message": "61440 bytes of dynamic shared memory"},
    }
    files = [str(SOURCE.with_name("host_runtime.cu"))]
    assert find_unexpected_results(tmp_path, "cuda", expectations, files, ("-lcublas",)) == {}


def test_bisect_names_the_commit_that_changed_only_a_grid_size(tmp_path, device_name):
    def commit_source(subject, grid):
        (tmp_path / "mine" / "scale.cu").write_text(f"""
            #include <cuda_runtime.h>
            __global__ void multiply(const float* x, const float* w, float* y, int n) {{
                const int i = blockIdx.x * blockDim.x + threadIdx.x;
                if (i < n) y[i] = x[i] * w[0];
            }}
            void scale(const float* x, const float* w, float* y, int n) {{ multiply<<<{grid}, 4>>>(x, w, y, n); }}
        """)
        run_git("add", ".")
        run_git("-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", subject)
        return run_git("rev-parse", "HEAD")

    def run_git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=tmp_path / "mine", text=True).strip()

    body = 'device.host_function("scale.cu", "scale")(t.x, t.w, t.y, np.int32(problem.n))'
    condition = "(problem.c, problem.k, problem.input, problem.output, problem.dtype) == (1, 1, (1, 1), (1, 1), 'fp32')"
    write_target(tmp_path / "mine", body, f"if {condition} and problem.filter == (1, 1): yield 'only', run")
    run_git("init")
    commit_source("Add the kernel", "(n + 3) / 4")
    expected_commit = commit_source("Simplify the grid", "n < 4 ? 1 : n / 4")
    arguments = format_pointwise_command(5), "--target", "mine", "--device", device_name, "--good", "HEAD~1"
    status, document = run_miotriage_json("bisect", *arguments, "--no-rules", cwd=tmp_path)
    (finding,) = document["findings"]
    assert (status, finding["commit"]) == (1, expected_commit)
    assert not finding.get("script") and "host code" in finding["no_script"]


PREBUILT = """
#include <cuda_runtime.h>
__global__ void multiply(const float* x, const float* w, float* y, int n) {
    if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x] * w[0];
}
extern "C" void scale(const float* x, const float* w, float* y, int n, cudaStream_t stream) {
    float* workspace;
    cudaMalloc(&workspace, 4 * (n == 6 ? 5 : n));
    multiply<<<1, 32, 0, stream>>>(x, w, workspace, n == 5 ? 4 : n);
    cudaMemcpyAsync(y, workspace, 4 * n, cudaMemcpyDeviceToDevice, stream);
    cudaFree(workspace);
    if (n == 7) multiply<<<1, 2048, 0, stream>>>(x, w, y, n);
}
"""


@pytest.mark.gpu
@pytest.mark.parametrize("runtime", ["static", "shared"])
def test_a_shared_librarys_allocations_are_guarded(tmp_path, runtime):
    write_target(tmp_path, 'device.host_function("libscale.so", "scale")(t.x, t.w, t.y, problem.n, device.stream)')
    build_cuda_library(PREBUILT, tmp_path / "libscale.so", runtime)
    correct, uncleared, short, failed = run_jobs(tmp_path, "cuda", [create_job(n) for n in (4, 5, 6, 7)])
    assert (correct.verdict, uncleared.verdict) == ("pass", "mismatch"), correct.detail.message
    assert (short.verdict, short.detail.tensor, short.detail.bytes) == ("fault", "allocation", 4)
    assert failed.verdict == "crash" and "unchecked error" in failed.detail.message


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("file", "name", "extra"),
    [("host_runtime.cu", "multiply", ""), ("host_code.cu", "compute<float>", "np.int32(0), np.float32(0)")],
)
def test_a_kernel_loads_from_a_file_with_host_code(tmp_path, file, name, extra):
    path = str(SOURCE.with_name(file))
    write_target(tmp_path, f"device.kernel({path!r}, {name!r})((1,), (32,), (t.x, t.w, t.y, np.int32(8), {extra}))")
    (result,) = run_jobs(tmp_path, "cuda", [create_job(7)])
    assert (result.verdict, result.detail.tensor, result.detail.path) == ("fault", "y", path)


def build_cuda_library(text, path, runtime):
    from miotriage.devices.cuda.nvcc import find_nvcc, list_toolkit_directories

    path.with_suffix(".cu").write_text(text)
    (shared,) = {file.resolve() for each in list_toolkit_directories("lib*") for file in each.glob("libcudart.so*")}
    linking = ["-cudart=none", f"-Xlinker={shared},-rpath,{shared.parent}"] if runtime == "shared" else []
    command = find_nvcc(), "-arch=native", "-shared", "-Xcompiler=-fPIC", path.with_suffix(".cu"), *linking, "-o", path
    subprocess.run(command, check=True)
