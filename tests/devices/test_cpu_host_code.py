"""What is particular to host code on the CPU device."""

import numpy as np
import pytest
from devices.harness import DIRECTORY, DeviceHarness

from miotriage.devices.errors import KernelCrash, UnsupportedKernel
from miotriage.devices.launch import Launch
from miotriage.devices.target_device import TargetDevice


@pytest.fixture
def harness():
    return DeviceHarness("cpu", "cpu_host_code.hip")


def call_launcher(harness, how, shared_bytes=8):
    y, device = harness.upload_array("y", np.zeros(2, np.int32)), TargetDevice(harness.device, DIRECTORY)
    with Launch(device, None, traced=True) as launch:
        thread_count = device.host_function(harness.source.path, "launch")(y, how, shared_bytes)
    assert list(launch.kernels.values()) == [None]
    return thread_count, harness.read_list(y)


@pytest.mark.parametrize(("how", "thread_count"), [(0, 2), (1, 2), (2, 2), (3, 2), (4, 4)])
def test_each_launch_syntax_runs_once_and_shares_variables_with_the_host(harness, how, thread_count):
    assert call_launcher(harness, how) == (thread_count, [20, 40])
    assert harness.drain_accesses() == set()


def test_shared_memory_has_the_size_that_the_host_code_requests(harness):
    call_launcher(harness, 0, shared_bytes=4)
    assert ("shared", "write", "after", 4, harness.find_line("staged")) in harness.drain_accesses()


def test_large_dynamic_shared_memory_needs_the_attribute(harness):
    with pytest.raises(KernelCrash, match="cudaFuncAttributeMaxDynamicSharedMemorySize"):
        call_launcher(harness, 0, shared_bytes=65 << 10)


def test_library_call_is_unsupported_only_once_it_is_reached(harness):
    with pytest.raises(UnsupportedKernel, match="uses cublasSgemm"):
        call_launcher(harness, 5)


def test_kernel_of_a_file_with_host_code_is_launched_directly(harness):
    y = harness.upload_array("y", np.ones(2, np.int32))
    harness.launch_kernel("fill<3, int>", 2, y, None, shared_mem=8, traced=False)
    assert harness.read_list(y) == [0, 0]
