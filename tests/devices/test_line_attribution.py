"""The reported line is that of the statement that executed, even where an optimiser can merge it with another."""

import re

import numpy as np
import pytest
from devices.compilers import require_compiler
from devices.harness import DIRECTORY, DeviceHarness, find_marked_line

from miotriage.devices.source import Source

PATH = DIRECTORY / "merged_accesses.cu"
KERNEL_NAMES = re.findall(r"__global__ void (\w+)", PATH.read_text())
MERGED_BY_NVRTC = ("load_in_branches", "load_selected")


def expect_nvrtc_merge(request, kernel_name):
    if kernel_name in MERGED_BY_NVRTC:
        request.applymarker(pytest.mark.xfail(reason="NVRTC emits one load for both lines", raises=AssertionError))


@pytest.mark.parametrize("kernel_name", KERNEL_NAMES)
def test_ptx_has_access_for_each_branch(request, kernel_name):
    expect_nvrtc_merge(request, kernel_name)
    sites = require_compiler("cuda").compile_kernel(Source(PATH), kernel_name, "sm_90a", traced=True).sites
    lines = {f"{site.line.path.name}:{site.line.number}" for site in sites if site.writes != ("load" in kernel_name)}
    assert lines == {find_marked_line(PATH, f"{kernel_name} {branch}") for branch in (0, 1)}


@pytest.mark.parametrize("kernel_name", KERNEL_NAMES)
def test_invalid_access_has_line_of_executed_branch(request, device_name, kernel_name):
    if device_name == "hip":
        pytest.skip("HIP kernels are not traced")
    if device_name == "cuda":
        expect_nvrtc_merge(request, kernel_name)
    harness = DeviceHarness(device_name, "merged_accesses.cu")
    x, y = (harness.upload_array(name, np.zeros(4, np.float32)) for name in "xy")
    for branch in 0, 1:
        harness.launch_kernel(kernel_name, 1, y, x, 8, branch)
        assert {access.where for access in harness.device.drain_invalid_accesses()} == {
            harness.find_line(f"{kernel_name} {branch}")
        }
