"""The bounds of shared and local arrays, in launches. test_ptx_arrays.py has the analysis of the PTX."""

import re

import numpy as np
import pytest
from devices.harness import DIRECTORY, DeviceHarness

from miotriage.devices.registry import DEVICES, Instrumentation

VARIANTS = re.search(r"enum Variant \{ (.*) \}", (DIRECTORY / "arrays.cu").read_text())[1].split(", ")
on_cuda = pytest.mark.parametrize("device_name", [pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.fixture
def harness(device_name):
    if Instrumentation.BOUNDS not in DEVICES[device_name].instrumentations:
        pytest.skip("this device cannot trace")
    return DeviceHarness(device_name, "arrays.cu")


@pytest.fixture
def ptx_harness(device_name):
    return DeviceHarness(device_name, "array_instructions.cu")


def launch_variant(harness, variant, shift, shared_mem=128, **options):
    y = harness.upload_array("y", np.zeros(32, np.int32))
    harness.launch_kernel("access_arrays", 32, y, VARIANTS.index(variant), shift, shared_mem=shared_mem, **options)
    return y


def drain_array_accesses(harness):
    return {(a.array, a.access, a.side, a.bytes, a.where) for a in harness.device.drain_invalid_accesses()}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_correct_kernel_has_no_report_and_the_untraced_result(harness, variant):
    traced, untraced = (launch_variant(harness, variant, 0, traced=traced) for traced in (True, False))
    assert drain_array_accesses(harness) == set()
    assert harness.read_list(traced) == harness.read_list(untraced)


@pytest.mark.parametrize(
    ("variant", "shift", "array", "access", "side", "distance", "mark"),
    [
        ("WRITE", 1, "first", "write", "after", 4, "static write"),
        ("WRITE", -2, "first", "write", "before", 8, "static write"),
        ("READ", 3, "second", "read", "after", 12, "static read"),
        ("READ", -32, "second", "read", "before", 128, "static read"),
        ("ATOMIC", 1, "first", "write", "after", 4, "shared atomic"),
        ("UNROLLED", 2, "first", "read", "after", 8, "highest"),
        ("UNROLLED", -3, "first", "read", "before", 12, "lowest"),
        ("LOOP", 5, "first", "read", "after", 20, "loop read"),
        ("LOOP", -5, "first", "read", "before", 20, "loop read"),
        ("LOOP", 25, "first", "read", "after", 100, "loop read"),  # more than a CUDA thread's log holds
        ("LOOP", -25, "first", "read", "before", 100, "loop read"),
        ("DYNAMIC", 2, "dynamic", "write", "after", 8, "dynamic write"),
        ("DYNAMIC", -1, "dynamic", "write", "before", 4, "dynamic write"),
        ("ALIGNED", 1, "dynamic", "write", "after", 4, "aligned write"),
    ],
)
def test_a_shared_overrun_is_located(harness, variant, shift, array, access, side, distance, mark):
    launch_variant(harness, variant, shift)
    assert drain_array_accesses(harness) == {(array, access, side, distance, harness.find_line(mark))}
    assert drain_array_accesses(harness) == set()


def test_a_shared_overrun_names_its_space_kernel_block_and_thread(harness):
    launch_variant(harness, "WRITE", 1)
    (access,) = harness.device.drain_invalid_accesses()
    assert (access.tensor, access.kernel, access.block) == ("shared", "access_arrays", (0, 0, 0))
    assert access.thread == (31, 0, 0)


@pytest.mark.parametrize("shared_mem", [0, 124])
def test_dynamic_shared_memory_has_the_size_of_the_launch(harness, shared_mem):
    launch_variant(harness, "DYNAMIC", 0, shared_mem)
    expected = "dynamic", "write", "after", 128 - shared_mem, harness.find_line("dynamic write")
    assert drain_array_accesses(harness) == {expected}


@pytest.mark.parametrize(("shift", "side", "distance"), [(1, "after", 4), (-2, "before", 8)])
def test_a_local_overrun_is_located(harness, shift, side, distance):
    launch_variant(harness, "LOCAL", shift)
    assert harness.drain_accesses() == {("local", "write", side, distance, harness.find_line("local write"))}


@on_cuda
@pytest.mark.parametrize(("shift", "side"), [(1, "after"), (-1, "before")])
def test_a_pointer_that_alternates_between_arrays_is_checked_against_its_current_one(harness, shift, side):
    launch_variant(harness, "SWAPPED", shift)
    line = harness.find_line("swapped read")
    assert drain_array_accesses(harness) == {(array, "read", side, 4, line) for array in ("first", "second")}


@on_cuda
@pytest.mark.parametrize(
    ("variant", "mark"),
    [("WRITE", "static write"), ("CALLEE", "callee read"), ("ALIGNED", "aligned write"), ("LOCAL", "local write")],
)
def test_a_distant_overrun_does_not_fault(harness, variant, mark):
    launch_variant(harness, variant, 1 << 18)
    assert {(side, where) for _, _, side, _, where in harness.drain_accesses()} == {("after", harness.find_line(mark))}


@on_cuda
def test_an_invalid_write_is_discarded_and_an_invalid_read_returns_zero(harness):
    results = [
        launch_variant(harness, variant, shift) for variant, shift in (("WRITE", 32), ("WRITE", -32), ("READ", 32))
    ]
    assert list(map(harness.read_list, results)) == [list(range(100, 132))] * 2 + [[0] * 32]


@on_cuda
def test_a_shared_tile_is_checked_by_its_stride(harness):
    launch_variant(harness, "TILE", 1)
    assert drain_array_accesses(harness) == {
        ("halves", "read", "after", 32, harness.find_line("shared tile read")),
        ("floats", "write", "after", 240, harness.find_line("shared tile write")),
    }
    launch_variant(harness, "TILE", -1)
    assert drain_array_accesses(harness) == {("halves", "read", "before", 32, harness.find_line("shared tile read"))}


@on_cuda
def test_the_destination_of_an_asynchronous_copy(ptx_harness):
    x, y = (ptx_harness.upload_array(name, np.full(8, 3, np.int32)) for name in "xy")
    ptx_harness.launch_kernel("copy_to_shared", 1, x, y, 0)
    assert (drain_array_accesses(ptx_harness), ptx_harness.read_list(y)) == (set(), [3] * 4 + [0] * 4)
    ptx_harness.launch_kernel("copy_to_shared", 1, x, y, 1)
    assert drain_array_accesses(ptx_harness) == {("stages", "write", "after", 16, ptx_harness.find_line("second copy"))}


@on_cuda
def test_matrix_instructions_are_checked_in_the_lanes_that_give_an_address(ptx_harness):
    has_stmatrix = int(ptx_harness.device.arch.removeprefix("sm_")) >= 90
    y = ptx_harness.upload_array("y", np.zeros(32, np.int32))
    ptx_harness.launch_kernel("move_matrices", 32, y, 0, 0)
    assert (drain_array_accesses(ptx_harness), ptx_harness.read_list(y)) == (set(), [2 + has_stmatrix] * 32)
    ptx_harness.launch_kernel("move_matrices", 32, y, 1, -2)
    expected = [
        ("source", "read", "after", 16, ptx_harness.find_line("ldmatrix")),
        ("destination", "write", "before", 32, ptx_harness.find_line("stmatrix")),
    ]
    assert drain_array_accesses(ptx_harness) == set(expected[: 1 + has_stmatrix])


@on_cuda
def test_a_wait_at_an_invalid_mbarrier_succeeds(ptx_harness):
    y = ptx_harness.upload_array("y", np.zeros(1, np.int32))
    ptx_harness.launch_kernel("wait_at_barrier", 1, y, shared_mem=8)
    accesses = drain_array_accesses(ptx_harness)
    assert len(accesses) == 3 and ("barriers", "write", "after", 8, ptx_harness.find_line("barrier init")) in accesses
    assert ptx_harness.read_list(y) == [1]


@on_cuda
@pytest.mark.parametrize(("index", "condition", "result"), [(3, 1, 5), (4, 0, 7), (4, 1, 0)])
def test_a_predicated_access_is_checked_only_if_it_runs(ptx_harness, index, condition, result):
    y = ptx_harness.upload_array("y", np.ones(1, np.int32))
    ptx_harness.launch_kernel("store_if", 1, y, index, condition)
    line = ptx_harness.find_line("predicated")
    expected = set() if result else {("values", access, "after", 4, line) for access in ("read", "write")}
    assert (drain_array_accesses(ptx_harness), ptx_harness.read_list(y)) == (expected, [result])


@on_cuda
def test_reserved_shared_memory_is_not_reported(ptx_harness):
    y = ptx_harness.upload_array("y", np.zeros(128, np.int32))
    ptx_harness.launch_kernel("use_reserved_memory", 128, y)
    assert (drain_array_accesses(ptx_harness), ptx_harness.read_list(y)) == (set(), [1] * 64 + [65] * 64)


@on_cuda
def test_the_array_of_another_block_in_the_cluster(ptx_harness):
    if int(ptx_harness.device.arch.removeprefix("sm_")) < 90:
        pytest.skip("clusters need Hopper")
    y = ptx_harness.upload_array("y", np.zeros(4, np.int32))
    ptx_harness.launch_kernel("read_other_block", 2, y, 0, blocks=2)
    assert (drain_array_accesses(ptx_harness), ptx_harness.read_list(y)) == (set(), [21, 21, 11, 11])
    ptx_harness.launch_kernel("read_other_block", 2, y, -1, blocks=2)
    assert drain_array_accesses(ptx_harness) == {("other", "read", "before", 4, ptx_harness.find_line("remote read"))}
