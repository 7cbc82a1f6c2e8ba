"""CUDA-specific behaviour that needs a GPU. test_ptx.py has the tests that do not."""

import numpy as np
import pytest
from devices.harness import DeviceHarness, run_in_subprocess

from miotriage.devices.errors import KernelCrash, OutOfMemory

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("device_name", ["cuda"])]


@pytest.fixture
def harness(device_name):
    return DeviceHarness(device_name, "inline_ptx.cu")


def test_an_asynchronous_copy_reads_only_its_source_size(harness):
    x, y = harness.upload_array("x", np.ones(21, np.uint8)), harness.upload_array("y", np.ones(16, np.uint8))
    harness.launch_kernel("copy_async", 1, x, y, 5)
    assert (harness.drain_accesses(), harness.read_list(y)) == (set(), [1] * 5 + [0] * 11)
    harness.launch_kernel("copy_async", 1, x, y, 6)
    assert harness.drain_accesses() == {("x", "read", "after", 1, harness.find_line("sized copy"))}
    harness.launch_kernel("copy_async", 1, harness.upload_array("short", np.ones(1, np.uint8)), y, 0)
    assert (harness.drain_accesses(), harness.read_list(y)) == (set(), [0] * 16)


def test_an_asynchronous_copy_may_ignore_its_source(harness):
    x, y = harness.upload_array("x", np.ones(3, np.uint8)), harness.upload_array("y", np.ones(8, np.uint8))
    harness.launch_kernel("copy_async_unless", 1, x, y, 1)
    assert (harness.drain_accesses(), harness.read_list(y)) == (set(), [0] * 8)
    harness.launch_kernel("copy_async_unless", 1, x, y, 0)
    assert harness.drain_accesses() == {("x", "read", "after", 5, harness.find_line("optional copy"))}


def test_inline_assembly_with_scopes_labels_and_predicates(harness):
    x, y = harness.upload_array("x", np.int32([1, 2, 3, 4])), harness.upload_array("y", np.int32([0]))
    harness.launch_kernel("sum_in_asm", 1, x, y, 5, 4)
    assert (harness.drain_accesses(), harness.read_list(y)) == (set(), [10])
    harness.launch_kernel("sum_in_asm", 1, x, y, 6, 0)
    assert (harness.drain_accesses(), harness.read_list(y)) == (
        {("x", "read", "after", 8, harness.find_line("asm loop"))},
        [19],
    )


def test_generic_addresses(harness):
    x, y = harness.upload_array("x", np.int32([5])), harness.upload_array("y", np.int32([0, 0]))
    harness.launch_kernel("either_space", 2, x, y, 0)
    assert (harness.drain_accesses(), harness.read_list(y)) == (set(), [9, 5])
    harness.launch_kernel("either_space", 2, x, y, -1)
    assert harness.drain_accesses() == {("x", "read", "before", 4, harness.find_line("generic"))}


def test_a_function_called_through_a_constant_table(harness):
    x, y = harness.upload_array("x", np.int32([5])), harness.upload_array("y", np.int32([0]))
    harness.launch_kernel("dispatch", 1, x, y, 0)
    assert (harness.drain_accesses(), harness.read_list(y)) == (set(), [5])
    harness.launch_kernel("dispatch", 1, x, y, 1)  # into the padding that alignment leaves, so it cannot fault
    assert harness.drain_accesses() == {("x", "read", "after", 4, harness.find_line("through a table"))}


def test_a_traced_kernel_survives_null_and_misaligned_pointers(harness):
    x, y = harness.upload_array("x", np.ones(32, np.uint8)), harness.upload_array("y", np.ones(4, np.float32))
    harness.launch_kernel("shifted", 1, np.uint64(0), y, 16)
    assert harness.drain_accesses() == {(None, "read", None, None, harness.find_line("shifted"))}
    harness.launch_kernel("shifted", 1, x, y, 4)
    with pytest.raises(KernelCrash, match=f"misaligned read of x at {harness.find_line('shifted')}"):
        harness.drain_accesses()
    assert harness.read_list(x) == [1] * 32


def test_a_misaligned_pointer_is_caught_although_its_indices_are_aligned(harness):
    x = harness.upload_array("x", np.ones(8, np.int32))
    harness.launch_kernel("pair_at", 1, x[1:], harness.upload_array("y", np.ones(2, np.int32)), 1)
    with pytest.raises(KernelCrash, match=f"misaligned read of x at {harness.find_line('pair')}"):
        harness.drain_accesses()


def test_a_tensor_may_be_reached_by_its_distance_from_another(harness):
    x, w, y = (harness.upload_array(name, np.int32([value])) for value, name in enumerate("xwy"))
    distance = np.int64((w.data.ptr - x.data.ptr) // 4)
    harness.launch_kernel("hop", 1, x, y, distance, 0)
    assert (harness.drain_accesses(), harness.read_list(y)) == (set(), [1])
    harness.launch_kernel("hop", 1, x, y, distance, 1)
    assert harness.drain_accesses() == {("w", "read", "after", 4, harness.find_line("hop"))}


def test_a_kernel_without_accesses_can_be_traced(harness):
    assert harness.launch_kernel("insist", 1, 0).untraced is None
    assert harness.drain_accesses() == set()


def test_template_instances_share_their_files_variables(device_name):
    harness = DeviceHarness(device_name, "cuda_dialect.cu")
    x, y = harness.upload_array("x", np.ones(1, np.float16)), harness.upload_array("y", np.zeros(2, np.float32))
    scale = np.array([(2, 1.0)], np.dtype([("shift", "u1"), ("factor", "f8")], align=True))
    for traced in (False, True):
        harness.launch_kernel("mix<__half>", 32, x, y, scale, np.uint64(1), traced=traced)
    harness.launch_kernel("inner::nested", 1, y, traced=False)
    assert harness.read_list(y)[0] == 2 * 32 * 2


@pytest.mark.parametrize("traced", [False, True])
def test_a_full_block_launches_at_the_register_limit(harness, traced):
    y = harness.upload_array("y", np.zeros(56 * 1024, np.float32))
    kernel = harness.launch_kernel(
        "crowded", 1024, harness.upload_array("x", np.arange(56, dtype=np.float32)), y, traced=traced
    )
    assert (harness.drain_accesses(), kernel.untraced) == (set(), None)
    assert harness.read_list(y) == np.arange(56).repeat(1024).tolist()


def test_an_unknown_access_sets_untraced_and_keeps_the_other_checks(harness):
    if int(harness.device.arch.removeprefix("sm_")) < 80:
        pytest.skip("discard needs Ampere")
    x, y = harness.upload_array("x", np.ones(3, np.int32)), harness.upload_array("y", np.ones(4, np.int32))
    kernel = harness.launch_kernel("discard_if", 1, x, y, 0)
    assert "discard" in kernel.untraced and harness.find_line("discard") in kernel.untraced
    assert harness.drain_accesses() == {("x", "read", "after", 4, harness.find_line("beside discard"))}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "takes 1 arguments, but was given 0"),
        ((0,), r"argument 1 \(int\) has 8 bytes, but the parameter has 4.*np.int32"),
        ((np.zeros(2, np.int16),), "not a device array"),
    ],
)
def test_arguments_are_checked(harness, arguments, message):
    with pytest.raises(KernelCrash, match=message):
        harness.device.get_kernel(harness.source, "insist")((1,), (1,), arguments)


@pytest.mark.parametrize(("grid", "shared_mem"), [((0,), 0), ((1, 1 << 16), 0), ((1 << 40,), 0), ((1,), 1 << 20)])
def test_invalid_launches(harness, grid, shared_mem):
    with pytest.raises(KernelCrash, match="insist cannot be launched"):
        harness.device.get_kernel(harness.source, "insist")(grid, (1,), (np.int32(0),), shared_mem=shared_mem)


@pytest.mark.parametrize("launch", ['"insist", 1, 1', '"insist", 1, 2', '"shifted", 1, x, x, 4'])
def test_traps_assertions_and_misaligned_addresses_are_crashes(device_name, launch):
    code = f"""
x = harness.upload_array("x", np.ones(8, "f"))
harness.launch_kernel({launch}, traced=False)
harness.device.copy_to_host(x)"""
    assert "KernelCrash" in run_in_subprocess(device_name, "inline_ptx.cu", code)


def test_a_library_error_after_a_fault_translates_to_guard_fault(device_name):
    code = """
x = harness.upload_array("x", np.ones(4, "f"))
before = harness.device.translate_error(ValueError("the target's own mistake"))
harness.launch_kernel("shifted", 1, x, x, 16, traced=False)
print(before, type(harness.device.translate_error(RuntimeError("CUDNN_STATUS_EXECUTION_FAILED"))).__name__)"""
    assert run_in_subprocess(device_name, "inline_ptx.cu", code) == "None GuardFault"


def test_a_span_larger_than_the_gpu_is_refused(harness):
    with pytest.raises(OutOfMemory):
        harness.device.arena.allocate_buffer("x", 220 << 30, "rear", alignment=16, writable=True)
    assert harness.read_list(harness.upload_array("x", np.int32([3]))) == [3]


def test_the_timer_ends_when_the_call_itself_waits(harness):
    def launch_and_synchronize():
        harness.launch_kernel("spin", 1, np.int64(1000), traced=False)
        harness.device.synchronize()

    assert len(list(harness.device.create_sampler(launch_and_synchronize)(3))) == 3
