"""Constructs that real sources use beyond plain kernels."""

import numpy as np
import pytest
from devices.compilers import require_compiler
from devices.harness import DIRECTORY, DeviceHarness

from miotriage.devices.errors import RaceReport, UnsupportedKernel
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source


def test_type_names_host_functions_and_cooperative_groups(device_name):
    harness = DeviceHarness(device_name, "dialect_extras.cu")
    y = harness.upload_array("y", np.zeros(4, np.int32))
    harness.launch_kernel("sum_tiles", 64, y)
    assert harness.read_list(y) == np.arange(1, 65).reshape(4, 16).sum(1)[::-1].tolist()


@pytest.mark.parametrize(("vendor", "arch"), [("cuda", "sm_90a"), ("hip", "gfx942")])
def test_gpu_compilers_take_the_same_source(vendor, arch):
    binary = require_compiler(vendor).compile_kernel(Source(DIRECTORY / "dialect_extras.cu"), "sum_tiles", arch)
    assert binary.parameter_sizes == (8,)


def test_nvrtc_does_not_compile_clangs_vectors_as_scalars(tmp_path):
    (tmp_path / "k.cu").write_text("using V = float __attribute__((ext_vector_type(4)));\n__global__ void k(V*) {}\n")
    with pytest.raises(UnsupportedKernel, match="ext_vector_type"):
        require_compiler("cuda").compile_kernel(Source(tmp_path / "k.cu"), "k", "sm_90a")


def test_clangs_vectors_on_the_cpu():
    harness = DeviceHarness("cpu", "cpu_dialects.cu")
    y = harness.upload_array("y", np.arange(20, dtype=np.float32))
    harness.launch_kernel("use_vectors<float>", 1, y)
    assert harness.read_list(y) == [0, 1, 2, 3, 1, 3, 5, 7, 9, 9, 9, 9, 5, 0, 0, 0, 16, 8, 3, 7]


def test_nested_tiles_reduce_vote_and_shuffle_structs():
    harness = DeviceHarness("cpu", "cpu_dialects.cu")
    y = harness.upload_array("y", np.zeros((64, 4), np.int32))
    harness.launch_kernel("use_tiles", 64, y, traced=False)
    assert harness.read_list(y) == [field for t in range(64) for field in (t ^ 1, t | 3, 0b1010, t % 32 // 4)]


@pytest.mark.parametrize("scope", range(3), ids=["barrier", "thread_pipeline", "block_pipeline"])
def test_libcudacxx_copies_are_ordered_only_by_their_waits(scope):
    harness = DeviceHarness("cpu", "cpu_dialects.cu")
    harness.device.start_race_analysis()
    x, y = harness.upload_array("x", np.arange(192, dtype=np.int32)), harness.upload_array("y", np.zeros(64, np.int32))
    kernel = harness.device.get_kernel(harness.source, "copy_stages", Instrumentation.BOUNDS | Instrumentation.RACES)
    kernel((1,), (64,), (x, y, scope, True))
    assert harness.device.start_race_analysis()() == RaceReport()
    assert harness.read_list(y) == [3 * (t ^ 32) + 192 for t in range(64)]
    kernel((1,), (64,), (x, y, scope, False))
    assert {(access.kind, access.array) for access in harness.device.start_race_analysis()().accesses} == {
        ("race", "stage")
    }


def test_kernel_whose_body_is_only_for_gpus_is_unsupported_on_the_cpu():
    with pytest.raises(UnsupportedKernel, match="the body of only_for_gpus needs __CUDA_ARCH__"):
        DeviceHarness("cpu", "cpu_dialects.cu").launch_kernel("only_for_gpus", 1, None, traced=False)
