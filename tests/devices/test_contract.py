"""The contract of `Device`, with the same kernels on each."""

import ml_dtypes
import numpy as np
import pytest
from devices.harness import DIRECTORY, DeviceHarness, run_in_subprocess

from miotriage.devices.errors import CompileError, KernelCrash, OutOfMemory
from miotriage.devices.source import Source

both_builds = pytest.mark.parametrize("traced", [False, True], ids=["plain", "traced"])


@pytest.fixture
def harness(device_name):
    return DeviceHarness(device_name, "contract.cu")


def create_floats(count):
    return np.arange(1, count + 1, dtype=np.float32)


@both_builds
@pytest.mark.parametrize("placement", ["rear", "front", "loose"])
def test_a_kernel_may_access_every_byte_of_its_tensors(harness, traced, placement):
    x = harness.upload_array("x", create_floats(66), placement=placement, writable=False)
    y = harness.upload_array("y", np.zeros(66, np.float32), placement=placement)
    kernel = harness.launch_kernel("copy", 33, x, y, 0, 0, blocks=2, traced=traced)
    assert harness.drain_accesses() == set()
    assert kernel.untraced is None
    assert harness.read_list(y) == create_floats(66).tolist()


@pytest.mark.parametrize(
    ("start", "side", "distance"),
    [
        (1, "after", 4),
        (40, "after", 160),
        (-3, "before", 12),
        (2**31 - 64, "after", 2**33 - 256),
        (-(2**31), "before", 2**33),
    ],
)
def test_out_of_bounds_reads_and_writes_are_located(harness, start, side, distance):
    x, y = harness.upload_array("x", create_floats(64)), harness.upload_array("y", create_floats(64), placement="front")
    harness.launch_kernel("copy", 32, x, y, start, 0, blocks=2)
    assert harness.drain_accesses() == {("x", "read", side, distance, harness.find_line("copy reads"))}
    harness.launch_kernel("copy", 32, x, y, 0, start, blocks=2)
    assert harness.drain_accesses() == {("y", "write", side, distance, harness.find_line("copy writes"))}
    assert harness.drain_accesses() == set()


def test_an_invalid_access_names_its_kernel_block_and_thread(harness):
    harness.launch_kernel(
        "copy",
        32,
        harness.upload_array("x", create_floats(95)),
        harness.upload_array("y", create_floats(96)),
        0,
        0,
        blocks=3,
    )
    (access,) = harness.device.drain_invalid_accesses()
    assert (access.kernel, access.block, access.thread) == ("copy", (2, 0, 0), (31, 0, 0))
    assert access.path == str(harness.source.path)


def test_two_invalid_accesses_of_one_thread_are_both_reported(harness):
    harness.launch_kernel(
        "copy", 1, harness.upload_array("x", create_floats(1)), harness.upload_array("y", create_floats(1)), 1, -2
    )
    assert harness.drain_accesses() == {
        ("x", "read", "after", 4, harness.find_line("copy reads")),
        ("y", "write", "before", 8, harness.find_line("copy writes")),
    }


def test_a_write_to_an_input_is_reported(harness):
    x = harness.upload_array("x", create_floats(8), writable=False)
    harness.launch_kernel("copy", 4, x, x, 0, 4)
    assert harness.drain_accesses() == {("x", "write", "inside", None, harness.find_line("copy writes"))}


def test_a_vector_one_byte_out_of_bounds_is_reported(harness):
    harness.launch_kernel(
        "copy_vector", 2, harness.upload_array("x", np.ones(31, np.uint8)), harness.upload_array("y", create_floats(8))
    )
    assert harness.drain_accesses() == {("x", "read", "after", 1, harness.find_line("vector"))}


def test_a_predicated_off_read_is_not_reported(harness):
    y = harness.upload_array("y", np.zeros(32, np.uint8))
    harness.launch_kernel("copy_some", 32, harness.upload_array("x", np.ones(5, np.uint8)), y, 5)
    assert harness.drain_accesses() == set()
    assert harness.read_list(y) == [1] * 5 + [7] * 27


def test_atomics_are_checked(harness):
    counters = harness.upload_array("y", np.zeros(3, np.int32))
    harness.launch_kernel("count", 64, counters, 2)
    assert (harness.drain_accesses(), harness.read_list(counters)) == (set(), [0, 0, 64])
    harness.launch_kernel("count", 64, counters, 3)
    assert harness.drain_accesses() == {("y", "write", "after", 4, harness.find_line("atomic"))}


def test_functions_that_are_not_inlined_are_checked(harness):
    harness.launch_kernel(
        "call", 1, harness.upload_array("x", create_floats(4)), harness.upload_array("y", create_floats(1)), 5
    )
    assert harness.drain_accesses() == {("x", "read", "after", 8, harness.find_line("callee"))}


def test_matrix_tiles_are_checked_by_their_stride_and_attributed_to_the_caller(harness):
    def multiply_tiles(a_size, c_size):
        a, b = (
            harness.upload_array(name, np.ones(size, np.float16), alignment=32)
            for name, size in (("a", a_size), ("b", 256))
        )
        c = harness.upload_array("c", np.zeros(c_size, np.float32), alignment=32)
        harness.launch_kernel("multiply", 32, a, b, c, 32)
        return c

    product = multiply_tiles(15 * 32 + 16, 256)
    assert (harness.drain_accesses(), harness.read_list(product)) == (set(), [16] * 256)
    multiply_tiles(15 * 32 + 15, 253)
    assert harness.drain_accesses() == {
        ("a", "read", "after", 2, harness.find_line("tile read")),
        ("c", "write", "after", 12, harness.find_line("tile write")),
    }


def test_each_launch_is_checked_against_the_current_buffers(harness):
    x, y = harness.upload_array("x", create_floats(8)), harness.upload_array("y", create_floats(8))
    harness.launch_kernel("copy", 8, x, y, 0, 0)
    scratch = harness.upload_array("scratch", create_floats(7))
    harness.launch_kernel("copy", 7, x, scratch, 0, 0)
    assert harness.drain_accesses() == set()
    harness.launch_kernel("copy", 8, x, scratch, 0, 0)
    assert harness.drain_accesses() == {("scratch", "write", "after", 4, harness.find_line("copy writes"))}


@both_builds
def test_device_variables_and_unguarded_allocations_are_not_reported(harness, traced):
    own = harness.device.allocate_memory(16)
    y = harness.upload_array("y", np.zeros(4, np.float32))
    harness.launch_kernel("keep", 4, harness.upload_array("x", create_floats(4) + traced), traced=traced)
    harness.launch_kernel("recall", 4, own, traced=traced)
    harness.launch_kernel("copy", 4, own, y, 0, 0, traced=traced)
    assert (harness.drain_accesses(), harness.read_list(y)) == (set(), (create_floats(4) + traced).tolist())


@both_builds
def test_cpp_names_templates_and_structs(harness, traced):
    y = harness.upload_array("y", create_floats(1))
    affine = np.array([(3, 0.5)], np.dtype([("scale", "i1"), ("shift", "f8")], align=True))
    harness.launch_kernel("constant<5>", 1, y, traced=traced)
    harness.launch_kernel("affine", 1, y, affine, np.int64(100), traced=traced)
    assert harness.read_list(y) == [115.5]


def test_large_dynamic_shared_memory_needs_no_opting_in(harness):
    y = harness.upload_array("y", create_floats(64))
    harness.launch_kernel("reverse", 64, y, 15 << 10, shared_mem=60 << 10, traced=False)
    assert harness.read_list(y) == create_floats(64)[::-1].tolist()


def test_denormals_are_not_flushed(harness):
    y = harness.upload_array("y", np.float32([2.0**-126]))
    harness.launch_kernel("halve", 1, y, traced=False)
    assert harness.read_list(y) == [2.0**-127]


@both_builds
def test_hip_dialect(device_name, traced):
    harness = DeviceHarness(device_name, "dialect.hip")
    y = harness.upload_array("y", create_floats(64))
    harness.launch_kernel(
        "sum_of_16", 64, harness.upload_array("x", np.float16([1, 2, 3, 4]).repeat(16)), y, traced=traced
    )
    assert harness.read_list(y) == np.repeat([16.5, 32.5, 48.5, 64.5], 16).tolist()


@pytest.mark.parametrize(("start", "placement"), [(1, "rear"), (-1, "front")])
def test_guard_pages_stop_an_untraced_kernel(device_name, start, placement):
    code = f"""
x = harness.upload_array("x", np.ones(4, "f"), placement={placement!r})
harness.launch_kernel("copy", 4, x, harness.upload_array("y", np.ones(4, "f")), {start}, 0, traced=False)
harness.device.synchronize()"""
    assert "GuardFault" in run_in_subprocess(device_name, "contract.cu", code)


def test_too_many_threads_are_a_crash(harness):
    with pytest.raises(KernelCrash):
        harness.launch_kernel("halve", 2048, harness.upload_array("y", create_floats(1)), traced=False)


def test_a_compile_error_starts_with_its_file_and_line(harness, tmp_path):
    (tmp_path / "broken.cu").write_text('extern "C" __global__ void f() {\n    missing();\n}\n')
    with pytest.raises(CompileError, match=r"^\S*broken\.cu:2\b"):
        harness.device.get_kernel(Source(tmp_path / "broken.cu"), "f")


def test_a_missing_kernel_is_named(harness):
    with pytest.raises(CompileError, match="no_such_kernel"):
        harness.device.get_kernel(Source(DIRECTORY / "dialect.hip"), "no_such_kernel")


def test_views_follow_their_strides(harness):
    address = harness.device.get_address(harness.upload_array("x", create_floats(12)))
    harness.device.fill_bytes(address + 4, 0, 4)
    assert harness.read_list(harness.device.create_view(address, np.dtype("f4"), (2, 3), (1, 4))) == [
        [1, 5, 9],
        [0, 6, 10],
    ]
    assert harness.device.create_view(address, np.dtype(ml_dtypes.bfloat16), (4,), (1,)).itemsize == 2
    assert harness.device.create_view(address, np.dtype(ml_dtypes.float8_e4m3fn), (4,), (1,)).itemsize == 1


def test_the_device_stays_usable_after_out_of_memory(harness):
    with pytest.raises(OutOfMemory):
        harness.device.allocate_memory(1 << 48)
    assert harness.read_list(harness.upload_array("x", create_floats(2))) == [1, 2]


def test_the_timer_runs_the_call_for_each_sample(harness):
    counters = harness.upload_array("y", np.zeros(1, np.int32))
    sample = harness.device.create_sampler(lambda: harness.launch_kernel("count", 1, counters, 0, traced=False))
    (warm,) = harness.read_list(counters)
    samples = list(sample(70))
    assert len(samples) == 70 and min(samples) > 0
    assert warm >= 1 and harness.read_list(counters)[0] >= warm + 70
