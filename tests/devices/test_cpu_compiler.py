"""Which sources the CPU device accepts, rejects and rebuilds."""

import numpy as np
import pytest
from devices.harness import load_kernel

from miotriage.devices.cpu.compiler import _may_have_host_code
from miotriage.devices.cpu.device import CpuDevice
from miotriage.devices.errors import CompileError, DeviceUnavailable, UnsupportedKernel
from miotriage.devices.source import Source


@pytest.fixture
def run_kernels(tmp_path):
    """Runs each named kernel of `text` on one integer, in a new device."""
    directory = tmp_path / 'my "kernels" é'
    directory.mkdir()

    def run_kernels(text, *names, options=(), header="", traced=False):
        (directory / "k.cu").write_text(text, encoding="utf-8", newline="")
        (directory / "header.cuh").write_text(header)
        y, device = np.zeros(1, np.int32), CpuDevice(0, 1)
        for name in names or ["k"]:
            load_kernel(device, Source(directory / "k.cu", options=options), name, traced)((1,), (1,), (y,))
        return y[0]

    return run_kernels


def test_an_edited_header_is_compiled_again(run_kernels):
    text = '#include "header.cuh"\n__global__ void k(int* y) { *y = VALUE; }'
    assert [run_kernels(text, header=f"#define VALUE {value}") for value in (1, 2)] == [1, 2]


def test_a_file_saved_on_windows_with_a_gpu_compilers_options(run_kernels):
    text = "\ufeffnamespace ns {\r\ntemplate <int N> __global__ void k(int* y) { *y = N + A + B; }\r\n}\r\n"
    options = (
        "--use_fast_math",
        "-std=c++14",
        "--maxrregcount",
        "64",
        "-arch=sm_90",
        "-D",
        "A=1",
        "--define-macro=B=2",
    )
    assert run_kernels(text, "ns::k<64>", options=options) == 67


def test_standard_headers(run_kernels):
    headers = "algorithm cassert cfloat climits cmath cstdint cstdio cstring limits math.h type_traits utility"
    text = "".join(f"#include <{header}>\n" for header in [*headers.split(), "cuda_runtime.h", "hip/hip_bf16.h"])
    body = "*y = std::max(std::sqrt(81.0f), pow(2.0f, 3)) + std::numeric_limits<std::int8_t>::max() + std::abs(-1);"
    assert run_kernels(f"{text}__global__ void k(int* y) {{ {body} }}") == 137


def test_a_users_macros_and_type_names_do_not_disturb_the_shims(run_kernels):
    text = """
    #define M 16
    #define stride 1
    typedef long long int64_t;
    #include <cuda_fp8.h>
    #include <mma.h>
    __global__ void k(T* y) { *y = int64_t(M * stride) + __half2int_rn(N); }"""
    assert run_kernels(text, options=("-DT=int", "-D", "N=2"), traced=True) == 18


def test_printf_reaches_standard_output(run_kernels, capfd):
    run_kernels('__global__ void k(int* y) { printf("asm(%d)\\n", 7); }')
    assert capfd.readouterr().out == "asm(7)\n"


def test_device_variables_are_shared_between_kernels(run_kernels):
    text = """
    static __device__ __align__(16) int total = 5, more[2];
    __device__ const int kStep[] = {10};
    struct Box { __device__ int operator[](int) { return 100; } };
    __global__ void add(int*) { total += kStep[0]; more[1] += Box()[0]; }
    __global__ void get(int* y) { *y = total + more[1]; }"""
    assert run_kernels(text, "add", "get", "add", "get") == 225


ASSEMBLY = """
__device__ int lane() {
    int id;
    asm volatile("mov.u32 %0, %%laneid; // )"
                 : "=r"(id));
    return id;
}
__global__ void plain(int* y) { asm volatile("" ::: "memory"); *y = __builtin_LINE(); }
__global__ void k(int* y) { *y = lane(); }
"""


def test_inline_ptx_stops_only_the_kernels_that_reach_it(run_kernels):
    assert run_kernels(ASSEMBLY, "plain") == 8
    with pytest.raises(UnsupportedKernel, match=r"^k\.cu:4: inline PTX"):
        run_kernels(ASSEMBLY)


@pytest.mark.parametrize(
    "text",
    [
        "#include <cub/cub.cuh>",
        "__global__ void k(int* y) { cudaGraphLaunch(y); }",
        "__global__ void k(int* y) { *y = __builtin_amdgcn_readfirstlane(1); }",
    ],
)
def test_gpu_only_features_are_unsupported(run_kernels, text):
    with pytest.raises(UnsupportedKernel, match=r"^k\.cu:1: "):
        run_kernels(text)


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ('\n#include "header.cuh"', r"header\.cuh:1: .*oops"),
        ('\n#include "absent.cuh"', r"k\.cu:2: absent\.cuh"),
        ("struct Big { int a[4]; };\n__global__ void k(int*) { __shfl_sync(1, Big(), 0); }", r"k\.cu:2: .*8 bytes"),
        ("__global__ void other(int*) {}", r"k\.cu: no kernel named k"),
        ("__device__ int f();\n__global__ void k(int* y) { *y = f(); }", r"k\.cu: undefined symbol"),
    ],
)
def test_a_compile_error_starts_in_the_users_file(run_kernels, text, start):
    with pytest.raises(CompileError, match=f"^{start}"):
        run_kernels(text, header="oops x;")


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("", False),
        ("#include <cuda_fp16.h>\n__device__ float scale(float x) { return oops * x; }", False),
        ("#include <vector>", True),
        ('#include "stdio.h"', True),
        ("void launch() { k<<<1, 1>>>(); }", True),
        ("void* allocate() { return malloc(4); }", True),
        ("void check(bool ok) { if (!ok) throw 1; }", True),
        ("#ifdef __CUDACC__\n__global__ void k() {}\n#endif", True),
    ],
)
def test_a_local_header_indicates_host_code_only_by_its_contents(tmp_path, header, expected):
    (tmp_path / "scale.h").write_text(header)
    (tmp_path / "k.cu").write_text('#include "scale.h"')
    assert _may_have_host_code(Source(tmp_path / "k.cu")) == expected


def test_overloading_by_execution_space_is_unsupported(run_kernels):
    with pytest.raises(UnsupportedKernel, match=r"^k\.cu:2: .*__host__ and __device__"):
        run_kernels("__host__ void f() {}\n__device__ void f() {}\n__global__ void k(int*) {}")


def test_a_missing_compiler_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-g++")
    with pytest.raises(DeviceUnavailable, match=r"no-such-g\+\+.*apt install g\+\+"):
        CpuDevice(0, 1)
