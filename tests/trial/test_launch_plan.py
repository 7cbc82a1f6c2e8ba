"""Which launches a trial makes, and the defects that only their order and placement expose."""

import json

import pytest
from small_targets import write_target

from miotriage.execution.executor import JobExecutor
from miotriage.problems import Case, Conv
from miotriage.results.result import Job
from miotriage.results.settings import Settings
from miotriage.targets.spec import resolve_target

CASE = Case(Conv(n=1000, c=1, k=1, input=(1, 1), filter=(1, 1)))
GET_ADDRESS = """
def get_address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
"""


def run_job(directory, device_name="cpu", **job_fields):
    with JobExecutor(resolve_target(str(directory)), Settings(device_name)) as executor:
        return executor.run_sequence([Job(CASE, **job_fields)])[0][0]


def record_calls(tmp_path, body, **job_fields):
    """For each call of a passing trial: whether it is traced, the address of x, and a hash of the inputs."""
    log = tmp_path / "calls.log"
    body += f"""
with open({str(log)!r}, "a") as log:
    contents = hash(t.x.tobytes() + t.w.tobytes())
    print([int(bool(device._launch.instrumentation)), t.x.ctypes.data, contents], file=log)"""
    assert run_job(write_target(tmp_path / "mine", body), **job_fields).verdict == "pass"
    return [json.loads(line) for line in log.read_text().splitlines()]


def test_every_data_set_is_traced_at_the_same_addresses_before_two_launches_as_built(tmp_path):
    *traced, rear, front = record_calls(tmp_path, "convolve(problem, t, device)")
    is_traced, addresses, contents = zip(*traced, strict=True)
    assert all(is_traced)
    assert len(set(contents)) == len(traced) >= 2
    assert set(addresses) == {rear[1]} != {front[1]}
    assert (rear[0], rear[2], front[0], front[2]) == (False, contents[1], False, contents[0])


def test_target_without_traceable_kernels_repeats_only_the_integer_data(tmp_path):
    *rear, front = record_calls(tmp_path, "t.y[...] = t.x * t.w")
    assert len({contents for _, _, contents in rear}) == len(rear)
    assert (front[2], front[1] % 4096) == (rear[0][2], 0)


REAL_DATA_READ = """
extern "C" __global__ void fwd(const float* x, const float* w, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * w[0] + (fabsf(x[i]) != fabsf(x[0]) && x[n] == 12345.f);
}
"""


@pytest.mark.parametrize("job_fields", [{}, {"traced_only": True}, {"guard_only": ("x", "after")}])
def test_read_that_depends_on_values_is_found_by_every_kind_of_job(tmp_path, job_fields):
    (write_target(tmp_path) / "conv.cu").write_text(REAL_DATA_READ)
    detail = run_job(tmp_path, **job_fields).fault_detail
    assert (detail.kind, detail.tensor, detail.side, detail.data) == ("out_of_bounds", "x", "after", "real")


@pytest.mark.parametrize(("name", "eviction"), [("w", "pass"), ("x", "pass"), ("w", "copies.clear()")])
def test_cache_keyed_by_address_is_named(tmp_path, device_name, name, eviction):
    body = f"""
        if (address := get_address(t.{name})) not in copies:
            {eviction}
            copies[address] = t.{name}.copy()
        t.{name} = copies[address]
        convolve(problem, t, device)
    """
    result = run_job(write_target(tmp_path, body, top=GET_ADDRESS + "copies = {}"), device_name)
    assert (result.verdict, result.detail.cache_key) == ("mismatch", name)
    assert result.detail.message.startswith(f"stale state, keyed by the address of {name}: ")


@pytest.mark.parametrize(
    ("condition", "verdict"),
    [
        ("get_address(t.x) % 4096 != 0", "mismatch"),  # passes at every new address
        ("get_address(t.x) % 4096 == 0", "mismatch"),
        ("len(set(abs(t.x).flat)) > 1", "mismatch"),
        ("next(calls) == 1", "flaky"),
    ],
)
def test_other_mismatches_are_not_attributed_to_a_cache(tmp_path, condition, verdict):
    top = GET_ADDRESS + "calls = iter(range(99))"
    result = run_job(write_target(tmp_path, f"t.y[...] = t.x * t.w + ({condition})", top=top))
    assert (result.verdict, result.detail.cache_key) == (verdict, None)


def test_checks_that_are_queued_behind_the_target_as_on_a_gpu_give_the_same_verdicts(tmp_path):
    top = """
        from miotriage.trial.session import DeviceSession
        DeviceSession.can_overlap_oracle = property(lambda session: True)
    """
    body = """
        scratch = device.scratch(8)
        convolve(problem, t, device, extra=int(problem.n == 11))
        t.y[0] += problem.n == 12
        ctypes.memset(scratch.ctypes.data, 0, 8 + (problem.n == 13))
    """
    jobs = [Job(Case(Conv(n=n, c=1, k=1, input=(1, 1), filter=(1, 1)))) for n in (11, 10, 12, 13, 10)]
    with JobExecutor(resolve_target(str(write_target(tmp_path, body, top=top))), Settings("cpu")) as executor:
        outcomes = [(result.verdict, result.signature.tensor) for (result,) in executor.run_sequence(jobs)]
    assert outcomes == [("fault", "y"), ("pass", None), ("mismatch", "y"), ("fault", "scratch"), ("pass", None)]


def test_changed_views_do_not_reach_the_next_call(tmp_path):
    body = "assert t.x.flags.writeable\nconvolve(problem, t, device)\nt.x.flags.writeable = False\ndel t.w"
    assert run_job(write_target(tmp_path, body)).verdict == "pass"


def test_preferred_alignment_applies_to_all_launches_but_the_misaligned_one(tmp_path):
    log = tmp_path / "offsets.log"
    body = f"t.y[...] = t.x * t.w\nwith open({str(log)!r}, 'a') as log: print(t.x.ctypes.data % 512, file=log)"
    assert (
        run_job(write_target(tmp_path / "mine", body, top="ALIGNMENT, PREFERRED_ALIGNMENT = 1, 512")).verdict == "pass"
    )
    offsets = log.read_text().split()
    assert (set(offsets), offsets.count("4")) == ({"0", "4"}, 1)


def test_native_call_beside_a_kernel_is_not_traced(tmp_path):
    body = """
        if len(set(abs(t.x).flat)) > 1:  # not on the first call
            libc.memchr(ctypes.c_void_p(t.x.ctypes.data), 0, 4)
        convolve(problem, t, device)
    """
    detail = run_job(write_target(tmp_path, body, top="import ctypes\nlibc = ctypes.CDLL(None)")).pass_detail
    assert (detail.traced, detail.races_checked) == (False, False)
    assert detail.message == "partly traced: the target also calls native code, through ctypes"


def test_numpy_and_scratch_beside_a_kernel_are_traced(tmp_path):
    body = "device.scratch(1 << 26)[:8].fill(0)\nnp.random.default_rng(0).random()\nconvolve(problem, t, device)"
    assert run_job(write_target(tmp_path, body)).pass_detail.traced


FOREIGN_LAUNCHES = {
    "none": "device.scratch(64).data.memset_async(0, 64)",
    "raw_kernel": "raw_kernel((1,), (1,), ())",
    "array_operator": "t.x + t.w",
    "thread": "thread = threading.Thread(target=lambda: t.x + t.w); thread.start(); thread.join()",
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", FOREIGN_LAUNCHES)
def test_foreign_launch_is_not_traced_without_the_sanitizer_api(tmp_path, monkeypatch, name):
    monkeypatch.delenv("MIOTRIAGE_TRACE_PREBUILT", raising=False)
    top = """
        import threading, cupy
        raw_kernel = cupy.RawKernel('extern "C" __global__ void idle() {}', "idle")
    """
    result = run_job(write_target(tmp_path, f"convolve(problem, t, device)\n{FOREIGN_LAUNCHES[name]}", top=top), "cuda")
    expected = (
        None if name == "none" else "the target also launches kernels of its own, and MIOTRIAGE_TRACE_PREBUILT is not 1"
    )
    assert (result.verdict, result.detail.untraced) == ("pass", expected)


@pytest.mark.gpu
def test_graph_with_scratch_passes_and_is_not_traced(tmp_path):
    body = """
        convolve(problem, t, device)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            device.scratch(64)
            graph = stream.end_capture()
            graph.launch(stream)
            stream.synchronize()
    """
    result = run_job(write_target(tmp_path, body, top="import cupy"), "cuda")
    assert (result.verdict, result.pass_detail.traced) == ("pass", False), result.detail.message


STREAM_KERNEL = """
extern "C" __global__ void fwd(const float* x, const float* w, float* y, int* scratch, int first, int count) {
    const int i = first + count - 1 - (blockIdx.x * blockDim.x + threadIdx.x);  // what is filled last comes first
    if (i < first) return;
    y[i] = x[i] * w[0] + (scratch[i] + 1);
    scratch[i] = 0;
}
"""


@pytest.mark.gpu
@pytest.mark.parametrize("epilogue", ["", "streams[0].use()"])
def test_non_blocking_streams_cause_no_failure(tmp_path, epilogue):
    body = f"""
        if not streams:
            streams.extend(cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        kernel, half, scratch = device.kernel("conv.cu", "fwd"), problem.n // 2, device.scratch(4 * problem.n)
        for stream, first in zip(streams, (half, 0)):
            with stream:
                kernel((half // 256,), (256,), (t.x, t.w, t.y, scratch, np.int32(first), np.int32(half)))
        {epilogue}
    """
    (write_target(tmp_path, body, top="import cupy\nstreams = []") / "conv.cu").write_text(STREAM_KERNEL)
    jobs = [Job(Case(Conv(n=n << 20, c=1, k=1, input=(1, 1), filter=(1, 1)))) for n in (1, 96, 2, 64, 8, 128)]
    with JobExecutor(resolve_target(str(tmp_path)), Settings("cuda")) as executor:
        results = [result for (result,) in executor.run_sequence(jobs)]
    assert [result.detail.message for result in results] == ["every access traced"] * len(jobs)
