"""The HIP device, as far as it can be checked without an AMD GPU: the real compiler and the real bindings."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from devices.compilers import require_compiler
from devices.harness import DIRECTORY, DeviceHarness

from miotriage.devices.errors import CompileError, UnsupportedKernel
from miotriage.devices.memory import SLOT_BITS
from miotriage.devices.source import Source
from miotriage.locations import PACKAGE

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


@pytest.fixture
def compiler():
    return require_compiler("hip")


@pytest.fixture(scope="module")
def mock_results():
    require_compiler("hip")
    command = [sys.executable, "-m", "tests.devices.hip_mock"]
    process = subprocess.run(command, cwd=DIRECTORY.parents[1], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout) or pytest.skip("there is a real GPU, which test_contract.py tests properly")


def test_the_virtual_memory_calls_match_the_bindings(mock_results):
    assert mock_results["success"] == [None, ["Create", "Map", "Release", "SetAccess", "Unmap"]]
    assert mock_results["base"] == (1 << 45) + (1 << SLOT_BITS)
    assert mock_results["devices"] == [3, 3]


def test_tensors_of_different_sizes_share_the_reservation(mock_results):
    assert mock_results["unequal"] == [None, 0]


def test_a_mapping_that_fails_half_way_is_undone(mock_results):
    error, mappings, mapped_bytes = mock_results["out_of_memory"]
    assert error.startswith("OutOfMemory")
    assert (mappings, mapped_bytes) == (0, 0)


def test_the_variable_lookup_matches_the_bindings(mock_results):
    assert "hipModuleGetGlobal: hipErrorNoDevice" in mock_results["locate"]


def test_without_an_amd_gpu_the_device_is_unavailable(mock_results):
    assert mock_results["open"].startswith("DeviceUnavailable")


def test_cudas_dialect_compiles_and_is_described(compiler):
    binary = compiler.compile_kernel(Source(DIRECTORY / "cuda_dialect.cu"), "mix<__half>", "gfx90a:xnack-", traced=True)
    assert (binary.parameter_sizes, binary.variables) == ((8, 8, 16, 8), ("launches",))
    assert "traced on CUDA" in binary.untraced


def test_hips_dialect_compiles(compiler):
    binary = compiler.compile_kernel(Source(DIRECTORY / "dialect.hip"), "sum_of_16", "gfx1100")
    assert (binary.symbol, binary.parameter_sizes, binary.untraced) == ("sum_of_16", (8, 8), None)


def test_the_kernel_of_doctor_compiles(compiler):
    binary = compiler.compile_kernel(
        Source(PACKAGE / "commands" / "doctor" / "self_test_target" / "scale.cu"), "scale", "gfx942"
    )
    assert binary.parameter_sizes == (8, 8, 8, 4, 4)


@pytest.mark.parametrize(
    ("text", "error", "start"),
    [
        ('#include "beside.h"\n__global__ void k() { missing(); }', CompileError, r"/\S+/a b/k.cu:2: error"),
        ("__global__ void other() {}", CompileError, r"/\S+/a b/k.cu: no kernel k"),
        ("#include <mma.h>", UnsupportedKernel, "k.cu uses nvcuda::wmma"),
        ('__global__ void k() { asm("cp.async.wait_all;"); }', UnsupportedKernel, "k.cu uses inline PTX"),
    ],
)
def test_compile_errors_name_their_cause(compiler, tmp_path, text, error, start):
    directory = tmp_path / "a b"
    directory.mkdir()
    (directory / "beside.h").touch()
    (directory / "k.cu").write_text(text)
    with pytest.raises(error, match=f"^{start}"):
        compiler.compile_kernel(Source(directory / "k.cu"), "k", "gfx942")


def test_an_unknown_architecture_is_a_compile_error(compiler):
    with pytest.raises(CompileError, match="gfx9999"):
        compiler.compile_kernel(Source(DIRECTORY / "dialect.hip"), "sum_of_16", "gfx9999")


def test_the_software_conversions_round_as_ml_dtypes_does(device_name):
    harness = DeviceHarness(device_name, "narrow_bits.cu")
    # Every fp16 value, which includes each tie of both fp8 formats, and ties and near-ties of bf16.
    ties = np.random.default_rng(0).integers(0, 1 << 16, 1024, np.uint32) << 16 | np.tile([0x7FFF, 0x8000], 512)
    x = np.concatenate([np.arange(1 << 16, dtype=np.uint16).view(np.float16), ties.astype(np.uint32).view(np.float32)])
    types = (ml_dtypes.bfloat16, E4M3, E5M2)
    outputs = [
        harness.upload_array(str(i), np.zeros(x.size, f"u{np.dtype(dtype).itemsize}")) for i, dtype in enumerate(types)
    ]
    harness.launch_kernel("encode", 256, harness.upload_array("x", x), *outputs, blocks=x.size // 256, traced=False)
    with np.errstate(invalid="ignore"):
        for dtype, output in zip(types, outputs, strict=True):
            largest = np.inf if dtype is ml_dtypes.bfloat16 else float(ml_dtypes.finfo(dtype).max)
            expected = np.clip(x, -largest, largest).astype(dtype).astype(np.float32)
            np.testing.assert_array_equal(harness.device.copy_to_host(output).view(dtype).astype(np.float32), expected)

    decoded = [harness.upload_array(name, np.zeros(256, np.float32)) for name in ("e4m3", "e5m2")]
    harness.launch_kernel("decode", 256, *decoded, traced=False)
    for dtype, values in zip((E4M3, E5M2), decoded, strict=True):
        np.testing.assert_array_equal(
            harness.read_list(values), np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)
        )
