"""Compiles files that contain host code with hipcc. It needs no GPU, and its output has never run on one."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from miotriage.devices.dependencies import CompilerInputs
from miotriage.devices.errors import CompileError
from miotriage.devices.gpu.compiling import STANDARD_SHIMS, get_or_build_value
from miotriage.devices.gpu.host_building import (
    compile_memory_wrappers,
    list_wrap_options,
    map_sources,
    run_vendor_compiler,
    select_language,
    select_standard,
    store_object,
)
from miotriage.devices.host.linker import link_library
from miotriage.devices.host.program import INCLUDE, Program
from miotriage.devices.source import Source
from miotriage.locations import ROCM

_SHIMS = Path(__file__).resolve().with_name("include")  # searched last, so that it supplies only CUDA's headers
_HIP_NAMES = STANDARD_SHIMS / "portable" / "hip_names.h"
_FLAGS = ("-DMIOTRIAGE_HIP=1", "-O3", "-w", "-fPIC", f"-I{INCLUDE}", "-idirafter", str(_SHIMS))
DEVICE_ONLY = ("--cuda-device-only", "--no-gpu-bundle-output")


@cache
def find_hipcc() -> str:
    """HIPCXX, which may be ROCm's clang++, else ROCm's hipcc."""
    candidates = [os.environ["HIPCXX"]] if os.environ.get("HIPCXX") else [str(ROCM / "bin" / "hipcc"), "hipcc"]
    if found := next(filter(None, map(shutil.which, candidates)), None):
        return found
    raise CompileError("host code needs hipcc: install ROCm and set ROCM_PATH to its directory, or set HIPCXX")


def build_host_library(program: Program, name: str, arch: str) -> Path:
    objects = map_sources(program, name, partial(_get_object, arch=arch))
    wrappers = compile_memory_wrappers("hip")
    options = *list_wrap_options([wrappers]), f"-L{ROCM / 'lib'}", "-lamdhip64"
    return link_library(program, [*objects, wrappers], options)


def compile_file(source: Source, appendix: str, arch: str, options: Sequence[str] = ()) -> tuple[bytes, CompilerInputs]:
    """The object file, or with the options DEVICE_ONLY the code object."""
    language = select_language(source, "hip")
    flags = [flag for flag in select_standard(source.flags, language) if not flag.startswith("--offload-arch=")]
    if language == "hip":
        flags += f"--offload-arch={arch}", "-include", "hip/hip_runtime.h"
    if language != "c":
        flags += "-D__HIP_PLATFORM_AMD__", *_select_dialect(source, language)
    with tempfile.TemporaryDirectory() as directory:
        command = find_hipcc(), "-x", language, *_FLAGS, *flags, *options
        headers = run_vendor_compiler(command, source, appendix, Path(directory))
        content = Path(directory, "unit.o").read_bytes()
    system_directories = [str(ROCM), "/usr/include", "/usr/lib", str(_SHIMS), str(INCLUDE)]
    return content, CompilerInputs(headers, system_directories, [find_hipcc()])


def _get_object(source: Source, appendix: str, arch: str) -> Path:
    settings = find_hipcc(), appendix, arch
    return store_object(get_or_build_value(source, settings, partial(compile_file, source, appendix, arch)))


def _select_dialect(source: Source, language: str) -> list[str]:
    """The options that let a file which includes none of HIP's headers use CUDA's names."""
    if any(re.search(rb'#\s*include\s*[<"]hip/', text or b"") for text in source.scan_includes().contents.values()):
        return []
    pairs = re.findall(r"^#define (hip\w+) (cuda\w+)$", _HIP_NAMES.read_text(), re.MULTILINE)
    defines = [f"-D{cuda}={hip}" for cuda, hip in {cuda: hip for hip, cuda in reversed(pairs)}.items()]
    headers = ["hip/hip_runtime.h", "hip/hip_fp16.h", *(["rocm/prelude.h"] if language == "hip" else [])]
    return defines + [option for header in headers for option in ("-include", header)]
