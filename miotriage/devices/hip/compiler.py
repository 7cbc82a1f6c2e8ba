"""CUDA or HIP C++ to AMD code objects. It needs no GPU."""

import io
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from miotriage.devices.dependencies import CompilerInputs, parse_search_directories, unescape_path
from miotriage.devices.errors import CompileError, DeviceUnavailable, UnsupportedKernel
from miotriage.devices.gpu.compiling import (
    STANDARD_SHIMS,
    Binary,
    CompilationUnit,
    compile_unit,
    estimate_inputs,
    find_libraries,
    parse_compile_error,
)
from miotriage.devices.gpu.host_building import KERNEL_POINTER, format_kernel_pointer
from miotriage.devices.hip import hipcc
from miotriage.devices.host.detection import has_host_code
from miotriage.devices.source import Source, get_compiler_environment
from miotriage.locations import ROCM, format_install_command

INSTALL_HINT = f"install ROCm, set ROCM_PATH to its directory, and run `{format_install_command('rocm')}`"
UNTRACED = "accesses are traced on CUDA and the CPU only"
_DIRECTORY = Path(__file__).resolve().parent
SHIMS = (_DIRECTORY / "include", STANDARD_SHIMS)
_PRELUDE = _DIRECTORY / "include" / "rocm" / "prelude.h"
_FLAGS = ("-DMIOTRIAGE_HIP=1", "-std=c++17", "-O3", "-w")
_LIBRARIES = ("libhiprtc", "libamd_comgr", "libLLVM", "libclang")
# hipRTC 6 puts its own version of these into std, which the library's headers would redefine.
_BUILT_IN_TRAITS = (
    *("bool_constant", "integral_constant", "true_type", "false_type", "enable_if", "is_arithmetic", "is_convertible"),
    *("is_floating_point", "is_integral", "is_same", "is_scalar", "is_signed", "is_standard_layout", "is_trivial"),
)
_LIBRARY_INCLUDE = re.compile(rb"#\s*include\s*<(?!c(?:assert|float|limits|math|std|string)|algorithm)\w+>")
_NVIDIA_ONLY = {
    "nvcuda::wmma": re.compile(r"error: .*nvcuda::wmma is"),
    "inline PTX": re.compile(r"error: invalid (?:in|out)put constraint '[=+]?[lfdh]'|<inline asm>.*\n.*\w\.\w"),
}


@dataclass(frozen=True)
class _CodeObject(CompilationUnit):
    parameter_sizes: dict[str, tuple[int, ...]]  # by kernel symbol
    variables: tuple[str, ...]


@cache
def get_compiler_version() -> str:
    """hipRTC reports the same version for many releases, so the library's file name is added."""
    try:
        from rocm.bindings import hiprtc

        _, major, minor = hiprtc.hiprtcVersion()
    except (ImportError, RuntimeError) as error:
        raise DeviceUnavailable(f"hipRTC cannot be loaded: {INSTALL_HINT}") from error
    loaded = re.search(r"libhiprtc\.so\.(\S+)", os.fsdecode(Path("/proc/self/maps").read_bytes()))
    return f"hipRTC {major}.{minor}" + (f" ({loaded[1]})" if loaded else "")


def compile_kernel(source: Source, name: str, arch: str, *, traced: bool = False) -> Binary:
    """Raises CompileError or UnsupportedKernel."""
    unit, symbol = compile_unit(
        source, name, (arch, get_compiler_version(), ROCM), partial(_compile_any_file, source, arch)
    )
    return Binary(unit.image, symbol, unit.parameter_sizes[symbol], unit.variables, UNTRACED if traced else None)


def _compile_any_file(source: Source, arch: str, expression: str | None) -> _CodeObject:
    try:
        return _compile_file(source, arch, expression)
    except CompileError:
        if not has_host_code(source):
            raise
    image, inputs = hipcc.compile_file(source, format_kernel_pointer(expression), arch, hipcc.DEVICE_ONLY)
    parameter_sizes, variables = _parse_code_object(image)
    symbol = _read_kernel_pointer(image) if expression else None
    variables = tuple(name for name in variables if name != KERNEL_POINTER)
    return _CodeObject(image, tuple(parameter_sizes), symbol, inputs, parameter_sizes, variables)


def _read_kernel_pointer(image: bytes) -> str | None:
    """The symbol that the relocation of KERNEL_POINTER refers to, by name or by address."""
    from elftools.elf.elffile import ELFFile

    elf: Any = ELFFile(io.BytesIO(image))
    symbols = list(elf.get_section_by_name(".dynsym").iter_symbols())
    offset = next(symbol["st_value"] for symbol in symbols if symbol.name == KERNEL_POINTER)
    (entry,) = (each for each in elf.get_section_by_name(".rela.dyn").iter_relocations() if each["r_offset"] == offset)
    address = symbols[entry["r_info_sym"]]["st_value"] + entry["r_addend"]
    return next((symbol.name for symbol in symbols if symbol["st_value"] == address), None)


def _compile_file(source: Source, arch: str, expression: str | None) -> _CodeObject:
    """Runs in a subprocess, because hipRTC aborts on an unknown architecture."""
    flags = [f"--offload-arch={arch}", *_FLAGS, *source.flags]
    flags += (f"-I{directory}" for directory in (source.path.parent, *SHIMS))
    # Included, not passed as text: hipRTC would copy it to a temporary directory, and report that path in diagnostics.
    text = Source(_PRELUDE).directive + source.directive
    if any(_LIBRARY_INCLUDE.search(content) for content in source.scan_includes().contents.values() if content):
        # They are renamed only in hipRTC's built-in header, which precedes the text.
        flags += (f"-D{name}=hiprtc_{name}" for name in _BUILT_IN_TRAITS)
        text = "".join(f"#undef {name}\n" for name in _BUILT_IN_TRAITS) + f"#include <type_traits>\n{text}"
    # ROCm 7 has a cache of its own, on whose hits the preprocessor's output files may be missing.
    environment = get_compiler_environment() | {"AMD_COMGR_CACHE": "0"}
    with tempfile.TemporaryDirectory() as directory:
        header_list = Path(directory, "headers")
        flags += "-v", "-Xclang", "-sys-header-deps", "-Xclang", "-header-include-file", "-Xclang", str(header_list)
        child = subprocess.run(
            [sys.executable, str(_DIRECTORY / "compile_child.py"), directory],
            input=json.dumps({"text": text, "flags": flags, "expression": expression}),
            capture_output=True,
            text=True,
            errors="surrogateescape",
            env=environment,
        )
        diagnostics = child.stderr.rpartition("End of search list.\n")[2]
        if child.returncode:
            last_line = diagnostics.strip().rpartition("\n")[2]
            raise CompileError(
                f"{source.path}: {get_compiler_version()} crashed while compiling for {arch}: {last_line}"
            )
        result = json.loads(Path(directory, "result.json").read_text())
        if result["log"] is not None:
            raise _classify_error(
                re.sub(r"^clang -cc1 version.*\n", "", result["log"]) + diagnostics, source, expression
            )
        image = Path(directory, "image").read_bytes()
        libraries = find_libraries(Path(directory, "maps").read_bytes(), *_LIBRARIES)
        inputs = _read_inputs(header_list, child.stderr, source, libraries)
    parameter_sizes, variables = _parse_code_object(image)
    return _CodeObject(image, tuple(parameter_sizes), result["symbol"], inputs, parameter_sizes, variables)


def _read_inputs(header_list: Path, verbose_log: str, source: Source, libraries: list[str]) -> CompilerInputs:
    """hipRTC's built-in header and its directory are temporary, and no longer exist."""
    if not header_list.exists():
        return estimate_inputs(SHIMS, libraries)
    headers = {unescape_path(os.fsdecode(line)) for line in header_list.read_bytes().splitlines()}
    directories = {*parse_search_directories(verbose_log), *map(str, SHIMS)} - {*source.list_include_directories()}
    return CompilerInputs(
        sorted(filter(os.path.isfile, headers)), sorted(filter(os.path.isdir, directories)), libraries
    )


def _classify_error(log: str, source: Source, expression: str | None) -> Exception:
    for feature, pattern in _NVIDIA_ONLY.items():
        if pattern.search(log):
            return UnsupportedKernel(f"{source.path.name} uses {feature}, which only NVIDIA GPUs have")
    first = re.search(r"^(.*?):\d+:\d+: (?:fatal )?error: (.*)", log, re.MULTILINE)
    if first and first[1].endswith("miotriage_program.hip"):
        return CompileError(f"{source.path}: no kernel {expression}: {first[2]}")
    return parse_compile_error(log, source.path)


def _parse_code_object(image: bytes) -> tuple[dict[str, tuple[int, ...]], tuple[str, ...]]:
    """The kernels with their parameter sizes, from the code object's metadata, and the variables that it exports."""
    try:
        import msgpack
        from elftools.elf.constants import SH_FLAGS
        from elftools.elf.elffile import ELFFile
    except ImportError as error:
        raise DeviceUnavailable(f"{error.name} is missing: {INSTALL_HINT}") from error

    elf: Any = ELFFile(io.BytesIO(image))
    note = next(note for note in elf.get_section_by_name(".note").iter_notes() if note["n_name"] == "AMDGPU")
    kernels = {
        kernel[".name"]: tuple(
            argument[".size"]
            for argument in kernel.get(".args", ())
            if not argument[".value_kind"].startswith("hidden")
        )
        for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]
    }
    variables = tuple(
        symbol.name
        for symbol in elf.get_section_by_name(".dynsym").iter_symbols()
        if symbol["st_info"]["type"] == "STT_OBJECT"
        and symbol["st_other"]["visibility"] == "STV_PROTECTED"
        and elf.get_section(symbol["st_shndx"])["sh_flags"] & SH_FLAGS.SHF_WRITE
    )
    return kernels, variables
