"""The compile cache rebuilds when, and only when, something that a build depends on has changed."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from devices.compilers import require_compiler
from devices.harness import open_device

from miotriage import cache
from miotriage.devices import dependencies
from miotriage.devices.cpu import compiler as cpu
from miotriage.devices.cpu.kernel import CpuKernel
from miotriage.devices.errors import CompileError
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source
from miotriage.devices.toolchain import query_toolchain

KERNEL = """
struct Bytes { char bytes[SIZE]; };
__global__ void k(Bytes) {}
__global__ void read_size(int* y) { *y = SIZE; }
"""
STRINGIFY = "#define QUOTE(path) #path\n#define HEADER(name) QUOTE(../common/name.h)\n"
ARCHITECTURES = {"cuda": "sm_80", "hip": "gfx942"}


class Project:
    """A kernel whose compiled value of SIZE can be read, on one compiler and with an empty cache."""

    def __init__(self, root, compiler_name):
        self.root, self.compiler_name = root, compiler_name
        self.source = Source(root / "kernel/k.cu", options=(f"-I{root}/first", f"-I{root}/second"))
        self.misses = []

    def write_file(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def write_kernel(self, preamble):
        self.write_file("kernel/k.cu", preamble + KERNEL)

    def write_header(self, name, size):
        self.write_file(name, f"#define SIZE {size}\n")

    def compile_size(self):
        if self.compiler_name != "cpu":
            compiler, arch = require_compiler(self.compiler_name), ARCHITECTURES[self.compiler_name]
            return compiler.compile_kernel(self.source, "k", arch).parameter_sizes[0]
        library = cpu.Compiler().build_kernel(self.source, "read_size", Instrumentation.NONE)
        y = np.zeros(1, np.int32)
        CpuKernel(open_device("cpu")._context, library, self.source, "read_size", Instrumentation.NONE)(
            (1,), (1,), (y,)
        )
        return y[0]


@pytest.fixture(params=["cpu", "cuda", "hip"])
def project(request, tmp_path, monkeypatch):
    open_device("cpu")  # its runtime comes from the shared cache
    project = Project(tmp_path / "größe \\ 1", request.param)
    monkeypatch.setenv("MIOTRIAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "miss_listeners", [lambda: project.misses.append(1)])
    monkeypatch.setattr(cache, "_fallback_directories", [])
    return project


def skip_unless_compiler(*compiler_names):
    return pytest.mark.parametrize("project", compiler_names, indirect=True)


def test_computed_include_is_a_dependency(project):
    project.write_kernel(STRINGIFY + "#include HEADER(size)")
    for size in 1, 2:
        project.write_header("common/size.h", size)
        assert project.compile_size() == size
    project.misses.clear()
    project.write_header("common/size.h", 1)
    assert (project.compile_size(), project.misses) == (1, [])
    assert project.root / "kernel/../common/size.h" in project.source.list_dependencies()


def test_computed_include_in_nested_header_is_a_dependency(project):
    project.write_kernel('#include "outer.h"')
    project.write_file("kernel/outer.h", '#include "inner.h"')
    project.write_file("kernel/inner.h", STRINGIFY + "#include HEADER(size)")
    for size in 1, 2:
        project.write_header("common/size.h", size)
        assert project.compile_size() == size


@pytest.mark.parametrize(
    ("preamble", "new_header"),
    [
        ('#include "size.h"', "kernel/size.h"),
        ("#define QUOTE(path) #path\n#define HEADER(name) QUOTE(name.h)\n#include HEADER(size)", "first/size.h"),
        ('#if __has_include("new.h")\n#include "new.h"\n#else\n#include "size.h"\n#endif', "first/new.h"),
    ],
    ids=["literal", "computed", "has_include"],
)
def test_new_header_invalidates_entry(project, preamble, new_header):
    project.write_kernel(preamble)
    project.write_header("second/size.h", 1)
    assert project.compile_size() == 1
    assert project.root / new_header in project.source.list_dependencies()
    project.write_header(new_header, 2)
    assert project.compile_size() == 2


@skip_unless_compiler("cpu", "cuda")
def test_computed_has_include_is_evaluated_again(project):
    project.write_kernel(STRINGIFY + "#if __has_include(HEADER(new))\n#define SIZE 2\n#else\n#define SIZE 1\n#endif")
    assert project.compile_size() == 1
    project.write_file("common/new.h", "")
    assert project.compile_size() == 2


@skip_unless_compiler("cpu", "cuda")
def test_retargeted_directory_link_invalidates_entry(project):
    project.write_kernel("#include <outer.h>")
    for size in 1, 2:
        project.write_file(f"v{size}/outer.h", '#include "size.h"')
        project.write_header(f"v{size}/size.h", size)
        (project.root / "first").unlink(missing_ok=True)
        (project.root / "first").symlink_to(f"v{size}")
        assert project.compile_size() == size


@skip_unless_compiler("cpu")
def test_system_headers_and_compiler_configuration_are_dependencies(project, tmp_path, monkeypatch):
    project.write_kernel("#include <outer.h>")
    (tmp_path / "system").mkdir()
    (tmp_path / "system/outer.h").write_text("#include <size.h>")
    wrapper = tmp_path / "g++"
    monkeypatch.setenv("CXX", str(wrapper))

    def compile_in_new_process(header_text, base):
        (tmp_path / "system/size.h").write_text(header_text)
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("g++")} -isystem {tmp_path}/system -DBASE={base} "$@"')
        wrapper.chmod(0o755)
        dependencies._get_signature.cache_clear()
        query_toolchain.cache_clear()
        return project.compile_size()

    assert compile_in_new_process("#define SIZE BASE", 1) == 1
    assert compile_in_new_process("#define SIZE BASE + 1", 1) == 2
    project.write_file("first/size.h", "#define SIZE BASE + 2")
    assert project.compile_size() == 3
    assert compile_in_new_process("#define SIZE BASE + 1", 2) == 4


@skip_unless_compiler("cpu", "cuda")
@pytest.mark.parametrize("is_computed", [False, True])
def test_edit_during_build_is_not_stored_under_either_content(project, monkeypatch, is_computed):
    project.write_kernel(STRINGIFY + ("#include HEADER(size)" if is_computed else '#include "../common/size.h"'))
    project.write_header("common/size.h", 1)
    owner, step = (
        (cpu.Compiler, "_build_library")
        if project.compiler_name == "cpu"
        else (require_compiler("cuda"), "_compile_file")
    )
    build = getattr(owner, step)

    def build_then_edit(*arguments):
        result = build(*arguments)
        project.write_header("common/size.h", 2)
        return result

    monkeypatch.setattr(owner, step, build_then_edit)
    if not is_computed:
        with pytest.raises(CompileError, match=r"size\.h was edited while it was being compiled"):
            project.compile_size()
    assert project.compile_size() == 2
    monkeypatch.setattr(owner, step, build)
    project.write_header("common/size.h", 1)
    assert project.compile_size() == 1


@skip_unless_compiler("cuda")
def test_nvrtc_that_rejects_header_listing_gives_current_result(project, monkeypatch):
    monkeypatch.setattr(require_compiler("cuda"), "_LIST_HEADERS_OPTION", "-Xcudafe=--no_such_option")
    project.write_kernel(STRINGIFY + "#include HEADER(size)")
    for size in 1, 2:
        project.write_header("common/size.h", size)
        assert project.compile_size() == size


def test_concurrent_nvrtc_builds_list_their_own_headers(tmp_path):
    cuda = require_compiler("cuda")

    def list_headers(index):
        (tmp_path / f"{index}.h").write_text("#define SIZE 1")
        (tmp_path / f"{index}.cu").write_text(f'#include "{index}.h"{KERNEL}')
        return cuda._compile_file(Source(tmp_path / f"{index}.cu"), "sm_80", None).inputs.list_user_headers()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(list_headers, range(12))) == [[f"{tmp_path}/{index}.h"] for index in range(12)]


@skip_unless_compiler("cuda")
def test_damaged_manifests_and_entries_are_rebuilt(project, tmp_path):
    project.write_kernel("#define SIZE 3")
    project.compile_size()
    for pattern in "*.json", "*.pickle":
        paths = list(tmp_path.glob(f"cache/compiled/{pattern}"))
        assert paths
        for path in paths:
            os.truncate(path, path.stat().st_size // 2)
        assert project.compile_size() == 3


@skip_unless_compiler("cpu", "cuda")
def test_unusable_cache_directory_falls_back(project, tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    project.write_kernel("#define SIZE 3")
    assert project.compile_size() == 3
    project.misses.clear()
    assert (project.compile_size(), project.misses) == (3, [])


@skip_unless_compiler("cpu")
@pytest.mark.parametrize("is_fallback_full", [False, True])
def test_full_file_system_falls_back_or_is_compile_error(project, tmp_path, monkeypatch, is_fallback_full):
    full_directory = "/" if is_fallback_full else tmp_path / "cache"
    (tmp_path / "g++").write_text(f"""#!/bin/sh
    case "$*" in *" -o {full_directory}"*) echo "ld: final link failed: No space left on device" >&2; exit 1;; esac
    exec {shutil.which("g++")} "$@"
    """)
    (tmp_path / "g++").chmod(0o755)
    monkeypatch.setenv("CXX", str(tmp_path / "g++"))
    project.write_kernel("#define SIZE 3")
    if is_fallback_full:
        with pytest.raises(CompileError, match=r"MIOTRIAGE_CACHE.*No space left"):
            project.compile_size()
    else:
        assert project.compile_size() == 3


def test_non_utf8_directory_compiles_and_reports_errors(project):
    project = Project(project.root / os.fsdecode(b"caf\xe9"), project.compiler_name)
    project.write_kernel(STRINGIFY + "#include HEADER(size)")
    project.write_header("common/size.h", 1)
    assert project.compile_size() == 1
    project.write_file("common/size.h", "oops x;")
    with pytest.raises(CompileError, match=r"size\.h:1"):
        project.compile_size()
