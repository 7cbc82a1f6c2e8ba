"""Names, arguments and results of host functions, and their builds for GPUs. None of this needs a GPU."""

import ctypes
import os
import subprocess

import numpy as np
import pytest
from devices.harness import DIRECTORY, open_device

from miotriage.devices.cuda import nvcc
from miotriage.devices.cuda.compiler import compile_kernel
from miotriage.devices.errors import CompileError, KernelArgumentError, KernelCrash
from miotriage.devices.host.detection import has_host_code
from miotriage.devices.host.library import HostLibrary
from miotriage.devices.host.program import create_program, split_name
from miotriage.devices.launch import Launch
from miotriage.devices.source import Source
from miotriage.devices.target_device import TargetDevice

HELPERS = DIRECTORY / "host_helpers.cpp"
PAIR = np.array([(1.5, 4)], [("factor", np.float32), ("count", np.int32)])


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "libhelpers.so"
    subprocess.run(["g++", "-shared", "-fPIC", HELPERS, "-o", path], check=True)
    return path


@pytest.fixture
def device():
    target_device = TargetDevice(open_device("cpu"), DIRECTORY)
    with Launch(target_device, scratch_buffer=None):
        yield target_device


def test_a_shared_librarys_functions_are_found_by_name(device, library):
    values = np.zeros(3, np.float32)
    assert device.host_function(library, "fill")(values, 2, np.float32(0.5)) == -2
    assert values.tolist() == [0.5, 0.5, 0]
    assert device.host_function(library, "helpers::multiply(Pair, const int&)", result=np.float64)(PAIR, 1) == 7
    assert device.host_function(library, "helpers::scale<long,3>", result=np.int64)(1 << 40) == 3 << 40


def test_a_kernel_or_an_archive_is_rejected_with_the_alternative(device, tmp_path):
    with pytest.raises(CompileError, match=r"compute<float> is a __global__ function: launch it with device\.kernel"):
        device.host_function("host_code.cu", "compute<float>")()
    (tmp_path / "a.cu").write_text("namespace k { __global__ void f() {} }\nauto f() -> int { k::f<<<1, 1>>>(); }")
    assert not create_program(tmp_path, ["a.cu"], (), ()).is_kernel("f")
    with pytest.raises(ValueError, match=r"libmine\.a is not a source file .* in `options`"):
        device.host_function("libmine.a", "f")


@pytest.mark.parametrize(
    "options", [["a/libx.a"], ["-La", "-lx"], ["-La", "-l:libx.a"], ["-Wl,-La,-lx"], ["-Wl,-(,a/libx.a,-)"], ["-ly"]]
)
def test_a_static_library_is_a_dependency_however_it_is_named(options, tmp_path, monkeypatch):
    archive = tmp_path / ("b/liby.a" if options == ["-ly"] else "a/libx.a")
    archive.parent.mkdir()
    archive.touch()
    monkeypatch.setenv("LIBRARY_PATH", f"{tmp_path}/b")
    assert list(create_program(tmp_path, ["a.cu"], (), options).list_link_inputs()) == [archive]


def test_a_library_name_without_a_slash_is_searched_in_ld_library_path(library, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/absent:{library.parent}")
    assert create_program(tmp_path, [library.name], (), ()).library == library
    assert create_program(tmp_path, [f"./{library.name}"], (), ()).library == tmp_path / library.name


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("helpers::fail", (False,), KernelCrash, "helpers::fail threw std::out_of_range: no tile"),
        ("helpers::fail", (True,), KernelCrash, r"helpers::fail called exit\(3\)"),
        ("helpers::fail", (), KernelArgumentError, "takes 1 arguments and was given 0"),
        ("fill", (None, 0, 0.5), KernelArgumentError, r"argument 3 of fill is a float.*np\.float32"),
        ("helpers::multiply", (1, 2), CompileError, r"one of: .*helpers::multiply\(float, float\)"),
        ("fail", (True,), CompileError, "exports no function fail"),
    ],
)
def test_a_shared_librarys_errors_are_raised(device, library, name, arguments, error, message):
    with pytest.raises(error, match=message):
        device.host_function(library, name)(*arguments)


def test_a_shared_library_is_unmodified_between_calls(device, library):
    with pytest.raises(KernelCrash):
        device.host_function(library, "helpers::fail")(True)
    if not (process_id := os.fork()):
        ctypes.CDLL(str(library))["_ZN7helpers4failEb"](True)
    assert os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) == 3


def test_a_missing_library_is_a_build_error(device):
    with pytest.raises(CompileError, match=r"libabsent\.so: no such library"):
        device.host_function("build/libabsent.so", "scale")()


def test_a_programs_functions_share_its_variables(device):
    add = device.host_function(HELPERS, "helpers::add")
    add(5)
    assert device.host_function(HELPERS, "helpers::multiply(Pair, const int&)")(PAIR, 1) == 1.5 * 4 + 1 + 5
    with pytest.raises(KernelArgumentError, match="argument 1 of helpers::add must be an integer of 4 bytes"):
        add(np.float32(5))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gemm", ("gemm", None)),
        ("a::gemm<__half, 64>", ("a::gemm<__half, 64>", None)),
        ("gemm<(Kind)1, sizeof(int)>", ("gemm<(Kind)1, sizeof(int)>", None)),
        ("gemm<(Kind)1>(Tile<8>*, int)", ("gemm<(Kind)1>", "Tile<8>*, int")),
        ("gemm(std::array<int, 2>)", ("gemm", "std::array<int, 2>")),
        ("gemm(void (*)(int), Tile<8>)", ("gemm", "void (*)(int), Tile<8>")),
        ("gemm ()", ("gemm", "")),
    ],
)
def test_a_name_is_split_from_its_parameter_list(name, expected):
    assert split_name(name) == expected


def test_the_entry_goes_into_the_file_that_defines_the_function():
    program = create_program(DIRECTORY, ["host_code.cu", "host_helpers.cpp"], (), ("-L", "lib", "-lm", "-lineinfo"))
    assert program.find_entry_source("count_blocks").path == HELPERS
    assert program.find_entry_source("library::scale").path.name == "host_code.cu"
    assert (program.link_options, program.sources[0].options) == ((f"-L{DIRECTORY}/lib", "-lm"), ("-lineinfo",))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("__global__ void f(int* p) { *p = hipThreadIdx_x; }  // f<<<1, 1>>>(p)", False),
        ("#ifndef KERNELS_ONLY\n#include <iostream>\nvoid g() { f<<<1, 1>>>(); }\n#endif", False),
        ("#include <iostream>", True),
        ("void g(cudaStream_t stream);", True),
        ("void g() { f<<<1, 1>>>(); }", True),
    ],
)
def test_host_code_is_detected_in_active_text_only(tmp_path, text, expected):
    (tmp_path / "f.cu").write_text(text)
    assert has_host_code(Source(tmp_path / "f.cu", (("KERNELS_ONLY", "1"),))) == expected


def require_nvcc():
    try:
        return nvcc.find_nvcc()
    except CompileError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


def test_the_toolkit_is_found_through_a_wrapper_script(tmp_path, monkeypatch):
    wrapper = tmp_path / "nvcc"
    wrapper.write_text(f'#!/bin/sh\nexec "{require_nvcc()}" "$@"\n')
    wrapper.chmod(0o755)
    expected = nvcc.list_toolkit_directories("include")
    monkeypatch.setattr(nvcc, "find_nvcc", lambda: wrapper)
    assert nvcc.list_toolkit_directories("include") == expected != []


def test_nvcc_builds_a_library_whose_kernels_can_be_traced():
    require_nvcc()
    program = create_program(DIRECTORY, ["host_code.cu"], (("SIZES", "1, 2"),), ("-arch=sm_75",))
    library = HostLibrary(nvcc.build_host_library(program, "library::scale", "sm_90a"), "library::scale")
    requests = []

    def handle_request(operation, address, nbytes, text):
        requests.append((operation.name, address, nbytes, text))
        raise LookupError("from the callback")

    with pytest.raises(LookupError, match="from the callback"):
        name = np.frombuffer(b"long_memset\0", np.uint8)
        library.call_function(library, library.function, (name, None, None, 4096, 7, 0), handle_request)
    assert requests == [("CHECK_WRITE", 4096, 31, "cudaMemsetAsync")]
    ((source, unit),) = nvcc.get_host_units(program, "library::scale", "sm_90a")
    binary = compile_kernel(source, *unit.kernel_names.values(), "sm_90a", traced=True)
    assert (binary.untraced, binary.parameter_sizes) == (None, (8, 8, 8, 4, 4, 4))
    assert set(binary.variables) == {"offset", "launch_count"}
    assert {site.line.path for site in binary.sites} == {source.path}
