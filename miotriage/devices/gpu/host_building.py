"""The steps of a host library's build that nvcc and hipcc share."""

import hashlib
import os
import re
import subprocess
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from miotriage.cache import get_or_build_file
from miotriage.devices.errors import CompileError
from miotriage.devices.gpu.compiling import parse_compile_error
from miotriage.devices.host.linker import compile_runtime_file, format_wrap_options
from miotriage.devices.host.program import ENTRY_FILE, Program, format_entry
from miotriage.devices.source import Source
from miotriage.devices.toolchain import run_compiler, run_process

KERNEL_POINTER = "miotriage_kernel_pointer"
_MEMORY_WRAPPERS = Path(__file__).resolve().with_name("host_memory.cpp")
_DEVICE_CODE = re.compile(rb"__global__|__device__|<<<")
_CXX_STANDARD = re.compile(r"--?std=(?:c|gnu)\+\+")
_MAKE_WORD = re.compile(r"(?:\\.|[^\s\\])+")


@dataclass(frozen=True)
class GpuHostBuilder:
    """Adapts a vendor's `build_host_library` to the `HostBuilder` protocol."""

    build: Callable[[Program, str, str], Path]
    arch: str

    def __call__(self, program: Program, name: str) -> Path:
        return self.build(program, name, self.arch)


def map_sources[T](program: Program, name: str, compile_source: Callable[[Source, str], T]) -> list[T]:
    """Calls `compile_source` in parallel with each source and the text to append to it."""
    entry_source = program.find_entry_source(name)
    appendixes = [format_entry(name) if source == entry_source else "" for source in program.sources]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as executor:
        return list(executor.map(compile_source, program.sources, appendixes))


def select_language(source: Source, gpu_language: str) -> str:
    """The compiler's `-x`. HIP projects keep kernels in .cpp files."""
    if source.path.suffix == ".c":
        return "c"
    if source.path.suffix in (".cpp", ".cc", ".cxx"):
        texts = filter(None, source.scan_includes().contents.values())
        return gpu_language if any(map(_DEVICE_CODE.search, texts)) else "c++"
    return gpu_language


def select_standard(flags: Iterable[str], language: str) -> list[str]:
    """C++17 by default. All files of a program get the same flags, so a C file must drop a C++ standard."""
    selected = [flag for flag in flags if not (language == "c" and _CXX_STANDARD.match(flag))]
    has_standard = language == "c" or any(map(_CXX_STANDARD.match, selected))
    return selected if has_standard else [*selected, "-std=c++17"]


def format_kernel_pointer(expression: str | None) -> str:
    """The text that follows a file to instantiate the kernel `expression`, whose address KERNEL_POINTER then holds."""
    pointer = f'#line 1 "{ENTRY_FILE}"\n__device__ __attribute__((used)) auto {KERNEL_POINTER} = &{expression};\n'
    return pointer if expression else ""


def run_vendor_compiler(command: Sequence[str], source: Source, appendix: str, directory: Path) -> list[str]:
    """Compiles `directory`/unit.o, and returns the headers that it read. Raises CompileError."""
    unit, dependency_file = directory / "unit.cu", directory / "unit.d"
    unit.write_text(source.directive + appendix, errors="surrogateescape")
    outputs = "-MD", "-MF", str(dependency_file), "-o", str(directory / "unit.o")
    try:
        run_compiler(tuple(command), f"-I{source.path.parent}", "-c", str(unit), *outputs)
    except subprocess.CalledProcessError as error:
        parsed = parse_compile_error(error.stderr + error.stdout, source.path)
        if entry_error := re.match(rf".*{ENTRY_FILE}:\d+: error: (.*)", str(parsed)):
            hint = "; spell an overload with its parameter types" if "overload" in str(parsed) else ""
            raise CompileError(f"{source.path}: the function cannot be called: {entry_error[1]}{hint}") from None
        raise parsed from None
    words = _MAKE_WORD.findall(dependency_file.read_text(errors="surrogateescape").partition(":")[2])
    paths = {re.sub(r"\\(.)|(\$)\$", r"\1\2", word) for word in words}
    return sorted(paths - {str(unit), str(source.path), ENTRY_FILE})


def store_object(content: bytes) -> Path:
    return get_or_build_file(hashlib.sha256(content).hexdigest(), ".o", lambda path: path.write_bytes(content))


def compile_memory_wrappers(vendor: str) -> Path:
    return compile_runtime_file(_MEMORY_WRAPPERS, f"-DVENDOR={vendor}", f"-DMIOTRIAGE_{vendor.upper()}")


def list_wrap_options(wrapper_objects: Sequence[Path]) -> list[str]:
    """The linker options that redirect each function for which the objects define a wrapper."""
    symbols = run_process(("nm",), "--defined-only", *map(str, wrapper_objects)).stdout
    return format_wrap_options(re.findall(r" T __wrap_(\w+)$", symbols, re.MULTILINE))
