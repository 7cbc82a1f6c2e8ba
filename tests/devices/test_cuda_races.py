"""Races, divergence and uninitialized reads on a GPU. test_ptx_events.py has the tests that need none."""

import ctypes

import numpy as np
import pytest
from devices.harness import DeviceHarness

from miotriage.devices.base import struct_argument
from miotriage.devices.errors import KernelCrash, RaceReport
from miotriage.devices.registry import Instrumentation

pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("device_name", ["cuda"])]

LOGGED = Instrumentation.BOUNDS | Instrumentation.RACES
BLOCK_COUNT = 5
SHARED_RACES = (
    "block_barrier chained_reads reducing_barrier warp_barrier named_barrier shared_atomic function matrix_load "
    "wmma_tile copy_groups mbarrier_state mbarrier_copies"
).split()
HOPPER_RACES = "matrix_store", "bulk_load", "bulk_store", "wgmma"


class RaceHarness(DeviceHarness):
    def __init__(self, device_name):
        super().__init__(device_name, "synchronization.cu")
        self.device.start_race_analysis()
        self.x = self.upload_array("x", np.arange(1024, dtype=np.int32), writable=False)
        self.y = self.upload_array("y", np.zeros(BLOCK_COUNT * 128, np.int32))

    def require_hopper(self):
        if self.device.arch != "sm_90":
            pytest.skip("the kernel needs Hopper")

    def launch_logged(self, name, defect, grid=(BLOCK_COUNT,), block=(128,), source=None, instrumentation=LOGGED):
        kernel = self.device.get_kernel(self.source, name, instrumentation)
        kernel(grid, block, (self.x if source is None else source, self.y, np.int32(defect)))

    def analyze_launches(self):
        assert self.device.drain_invalid_accesses() == []
        return self.device.start_race_analysis()()

    def analyze_kernel(self, name, defect, **options):
        self.launch_logged(name, defect, **options)
        return self.analyze_launches()

    def assert_race_needs_defect(self, name, tensor="shared", **options):
        assert self.analyze_kernel(name, 0, **options) == RaceReport()
        accesses = self.analyze_kernel(name, 1, **options).accesses
        expected = "race", tensor, name, self.find_line(f"{name} write"), self.find_line(f"{name} read")
        assert {(a.kind, a.tensor, a.kernel, a.where, a.other_where) for a in accesses} == {expected}


@pytest.fixture
def harness(device_name):
    return RaceHarness(device_name)


@pytest.mark.parametrize("name", SHARED_RACES)
def test_a_shared_race_is_found_with_both_lines(harness, name):
    harness.assert_race_needs_defect(name)


@pytest.mark.parametrize("name", HOPPER_RACES)
def test_a_race_with_a_hopper_instruction_is_found(harness, name):
    harness.require_hopper()
    harness.assert_race_needs_defect(name)


def test_a_tensor_copy_writes_the_box_of_its_descriptor(harness):
    from cuda.bindings import driver

    harness.require_hopper()
    status, descriptor = driver.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_INT32,
        2,
        harness.x.data.ptr,
        [driver.cuuint64_t(32), driver.cuuint64_t(32)],
        [driver.cuuint64_t(128)],
        [driver.cuuint32_t(32), driver.cuuint32_t(4)],
        [driver.cuuint32_t(1), driver.cuuint32_t(1)],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_NONE,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    assert status == driver.CUresult.CUDA_SUCCESS
    harness.assert_race_needs_defect("tensor_load", source=struct_argument(ctypes.string_at(descriptor.getPtr(), 128)))


def test_logging_leaves_the_output_unchanged(harness):
    assert harness.analyze_kernel("chained_reads", 0) == RaceReport()
    assert harness.read_list(harness.y) == [3 * (thread ^ 33) for thread in range(128)] * BLOCK_COUNT


@pytest.mark.parametrize("name", ["same_char4", "same_short2", "same_float2", "same_double2"])
def test_writers_race_only_if_some_element_differs(harness, name):
    assert harness.analyze_kernel(name, 0) == RaceReport()
    line = harness.find_line(f"{name} write")
    for element in range(int(name[-1])):
        accesses = harness.analyze_kernel(name, element + 1).accesses
        assert {(a.kind, a.where, a.other_where) for a in accesses} == {("race", line, line)}


def test_copies_race_only_if_their_sources_differ(harness):
    assert harness.analyze_kernel("chained_copies", 0) == RaceReport()
    (access,) = harness.analyze_kernel("chained_copies", 1).accesses
    assert {access.where, access.other_where} == {harness.find_line("chained_copies write")}


def test_an_uninitialized_read_in_the_last_block(harness):
    assert harness.analyze_kernel("uninitialized", 0) == RaceReport()
    (access,) = harness.analyze_kernel("uninitialized", 1).accesses
    assert (access.kind, access.where) == ("uninitialized", harness.find_line("uninitialized read"))
    assert (access.block, access.thread) == ((BLOCK_COUNT - 1, 0, 0), (95, 0, 0))


def test_a_barrier_in_divergent_code(harness):
    assert harness.analyze_kernel("divergent_barrier", 0) == RaceReport()
    (access,) = harness.analyze_kernel("divergent_barrier", 1).accesses
    lines = {harness.find_line("first barrier"), harness.find_line("second barrier")}
    assert (access.kind, {access.where, access.other_where}) == ("divergence", lines)


@pytest.mark.parametrize("shuffle_number", [1, 2, 3])
def test_a_shuffle_from_an_exited_lane(harness, shuffle_number):
    assert harness.analyze_kernel("exited_lanes", 0) == RaceReport()
    (access,) = harness.analyze_kernel("exited_lanes", shuffle_number).accesses
    assert (access.kind, access.where, access.thread[0] % 32) == ("divergence", harness.find_line("shuffle"), 15)


def test_split_k_needs_atomics(harness):
    assert harness.analyze_kernel("split_k", 0) == RaceReport()
    (access,) = harness.analyze_kernel("split_k", 1).accesses
    assert (access.kind, access.tensor, access.where) == ("race", "y", harness.find_line("split_k write"))
    assert access.block != access.other_block


def test_a_barrier_orders_the_global_accesses_of_a_block(harness):
    harness.assert_race_needs_defect("global_exchange", "y")


def test_a_semaphore_raises_no_alarm(harness):
    report = harness.analyze_kernel("semaphore", 0)
    assert report.accesses == () and "fences, flags or locks" in report.unchecked
    assert harness.read_list(harness.y)[:2] == [1280, 1285]


@pytest.mark.parametrize("block", [(33,), (5, 3, 7), (32, 32)])
def test_the_corner_blocks_are_sampled(harness, block):
    for corner in ((0, 0, 0), (6, 0, 2), (6, 4, 2)):
        index = corner[0] + 7 * (corner[1] + 5 * corner[2])
        (access,) = harness.analyze_kernel("one_block", index, grid=(7, 5, 3), block=block).accesses
        assert (access.block, access.thread) == (corner, tuple(size - 1 for size in (*block, 1, 1)[:3]))


def test_only_launches_with_races_are_logged(harness):
    harness.launch_logged("block_barrier", 0)
    harness.launch_logged("block_barrier", 1, instrumentation=Instrumentation.BOUNDS)
    assert harness.analyze_launches() == RaceReport()


@pytest.mark.parametrize("defective_index", [0, 9])
def test_every_launch_of_a_call_is_analyzed(harness, defective_index):
    for index in range(10):
        harness.launch_logged("block_barrier", index == defective_index)
    assert [access.kind for access in harness.analyze_launches().accesses] == ["race"]


def test_a_launch_in_a_graph_is_unchecked(harness):
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert harness.analyze_kernel("block_barrier", 0) == RaceReport()
        stream.begin_capture()
        harness.launch_logged("block_barrier", 1)
        stream.end_capture().launch()
    assert harness.analyze_launches() == RaceReport(unchecked="block_barrier: its launch was captured in a graph")


def test_a_refused_launch_leaves_no_log(harness):
    with pytest.raises(KernelCrash):
        harness.launch_logged("block_barrier", 1, grid=(1, 1 << 16))
    assert harness.analyze_kernel("block_barrier", 0) == RaceReport()


def test_a_full_log_is_reported(harness, monkeypatch):
    from miotriage.devices.cuda import event_logs

    monkeypatch.setattr(event_logs, "_MAX_REGION_BYTES", 3 << 20)
    monkeypatch.setattr(harness.device, "_event_logs", event_logs.EventLogs(harness.device.arena))
    assert harness.analyze_kernel("long_loop", 200) == RaceReport()
    report = harness.analyze_kernel("long_loop", 400)
    assert report.accesses == () and "only the first" in report.unchecked


def test_an_invalid_access_gives_no_second_alarm(harness):
    harness.launch_logged("invalid_access", 1)
    assert len(harness.device.drain_invalid_accesses()) == 1
    assert harness.device.start_race_analysis()() == RaceReport(unchecked="a launch made an invalid access")
    assert harness.analyze_kernel("invalid_access", 0).accesses


def test_an_unmodelled_instruction_is_named(harness):
    harness.require_hopper()
    reason = f"cluster_barrier: barrier.cluster.arrive at {harness.find_line('cluster')} is not modelled"
    assert harness.analyze_kernel("cluster_barrier", 0) == RaceReport(unchecked=reason)
