"""CUDA C++ to cubins, traced or untraced. It needs no GPU, and with a warm cache it loads no compiler either."""

import importlib.metadata
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from miotriage.devices.cuda import nvcc
from miotriage.devices.cuda.nvcc import HostSource, PtxUnit
from miotriage.devices.dependencies import CompilerInputs
from miotriage.devices.errors import CompileError, DeviceUnavailable
from miotriage.devices.gpu.compiling import (
    STANDARD_SHIMS,
    Binary,
    compile_unit,
    estimate_inputs,
    find_libraries,
    get_or_build_value,
    parse_compile_error,
)
from miotriage.devices.gpu.host_building import format_kernel_pointer
from miotriage.devices.host.detection import has_host_code
from miotriage.devices.source import Source
from miotriage.devices.target_device import KIT_INCLUDE
from miotriage.devices.tracing.ptx.events.logger import EventLogger
from miotriage.devices.tracing.ptx.events.tables import EventTable
from miotriage.devices.tracing.ptx.parser import Module
from miotriage.devices.tracing.ptx.records import Site
from miotriage.devices.tracing.ptx.rewriter import TracedModule, instrument_kernel
from miotriage.locations import format_install_command

INSTALL_HINT = f"run `{format_install_command('cuda13')}` (cuda12 for a driver older than 580)"
SHIMS = (Path(__file__).resolve().parent / "include", STANDARD_SHIMS)
# None of these changes a result. -default-device lets a file keep helper functions that lack `__device__`.
_FLAGS = ("-DMIOTRIAGE_CUDA=1", "-lineinfo", "-default-device", "--disable-warnings")
_LIST_HEADERS_OPTION = "-Xcudafe=-H"  # undocumented, but NVRTC 12 and 13 pass it to their front end
_CONSTANT = re.compile(r"^(?:\.\w+\s+)?\.const\s[^;=]*?([\w$]+)\s*(?:\[\d*\]\s*)*[=;]", re.MULTILINE)
_TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")  # these can select other headers


@dataclass(frozen=True)
class TracedBinary(Binary):
    sites: tuple[Site, ...] = ()
    max_threads: int | None = None  # the block size that its register count was limited for
    events: EventTable = field(default_factory=EventTable)
    tensor_map_use: str | None = None  # the first instruction whose check decodes a TMA descriptor


def format_architecture(major: int, minor: int) -> str:
    """From Hopper on, the `a` variant enables architecture-specific instructions, such as wgmma."""
    return f"sm_{major}{minor}{'a' if major >= 9 else ''}"


@cache
def get_compiler_version() -> str:
    """A wheel's NVRTC is the one that gets loaded, and its version can be read without loading it."""
    for wheel in ("nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12"):
        try:
            version = importlib.metadata.version(wheel)
            if version.split(".")[0] == importlib.metadata.version("cuda-bindings").split(".")[0]:
                return f"NVRTC {version}"
        except importlib.metadata.PackageNotFoundError:
            continue
    return "NVRTC {}.{}".format(*_load_nvrtc().nvrtcVersion()[1:])


def compile_kernel(source: Source, name: str, arch: str, *, traced: bool = False, threads: int | None = None) -> Binary:
    """Raises CompileError. `threads` makes a traced kernel fit the registers of a block of that size."""
    settings = arch, get_compiler_version(), [os.environ.get(variable) for variable in _TOOLKIT_VARIABLES]

    def build_binary() -> tuple[Binary, CompilerInputs]:
        unit, symbol = _find_unit(source, name, arch, settings)
        module = Module(unit.ptx)
        variables = module.list_variables(symbol)
        if isinstance(source, HostSource):  # whose host code may also set constants
            variables += tuple(sorted(set(_CONSTANT.findall(unit.ptx)) & module.find_reachable_names(symbol)))
        binary = Binary(unit.image, symbol, module.functions[symbol].parameter_sizes, variables)
        if not traced:
            return binary, unit.inputs
        binary = _instrument_binary(binary, module, arch, threads, unit.inputs.system_directories)
        libraries = [*unit.inputs.libraries, *_find_loaded_libraries("libnvJitLink")]
        return binary, unit.inputs._replace(libraries=libraries)

    host_settings = nvcc.get_host_unit(source, arch).fat_binary_digest if isinstance(source, HostSource) else None
    return get_or_build_value(source, (settings, name, traced, threads, host_settings), build_binary)


def _find_unit(source: Source, name: str, arch: str, settings: object) -> tuple[PtxUnit, str]:
    if isinstance(source, HostSource):
        unit = nvcc.get_host_unit(source, arch)
        return unit, next(symbol for symbol, kernel_name in unit.kernel_names.items() if kernel_name == name)

    def compile_file(expression: str | None) -> PtxUnit:
        try:
            return _compile_file(source, arch, expression)
        except CompileError:
            if not has_host_code(source):
                raise
        return nvcc.get_unit(source, format_kernel_pointer(expression), arch)

    return compile_unit(source, name, settings, compile_file)


def _instrument_binary(
    untraced_binary: Binary, module: Module, arch: str, threads: int | None, system_directories: Sequence[str]
) -> Binary:
    libraries = (*SHIMS, KIT_INCLUDE, *_find_toolkit_directories(), *(Path(d).resolve() for d in system_directories))

    def is_library(path: Path) -> bool:
        return any(map(path.resolve().is_relative_to, libraries))

    instrument = partial(instrument_kernel, module, untraced_binary.symbol, is_library, threads)
    logger = EventLogger(module)
    result, events = instrument([logger]), logger.get_table()
    if not events.unchecked:
        try:
            return _create_traced_binary(untraced_binary, result, events, arch, threads)
        except CompileError as error:
            events = EventTable(unchecked=f"its logging form does not assemble: {error}")
    try:
        return _create_traced_binary(untraced_binary, instrument(), events, arch, threads)
    except CompileError as error:
        return replace(untraced_binary, untraced=f"its traced form does not assemble: {error}")


def _create_traced_binary(
    untraced_binary: Binary, result: TracedModule, events: EventTable, arch: str, threads: int | None
) -> TracedBinary:
    return TracedBinary(
        assemble_ptx(result.ptx, arch),
        untraced_binary.symbol,
        untraced_binary.parameter_sizes,
        untraced_binary.variables,
        result.untraced,
        result.sites,
        threads,
        events=events,
        tensor_map_use=result.tensor_map_use,
    )


def compile_patches(source: Source, arch: str) -> bytes:
    """The cubin of a file that has only device functions. Raises CompileError."""
    settings = arch, get_compiler_version(), "patches"
    return get_or_build_value(
        source, settings, lambda: ((unit := _compile_file(source, arch, None)).image, unit.inputs)
    )


def assemble_ptx(ptx: str, arch: str) -> bytes:
    """Uses nvJitLink, because the driver rejects PTX from a toolkit newer than itself."""
    from cuda.bindings import nvjitlink

    try:
        linker = nvjitlink.create(1, [f"-arch={arch}"])
    except RuntimeError as error:
        raise DeviceUnavailable(f"nvJitLink cannot be loaded: {INSTALL_HINT}") from error
    try:
        data = ptx.encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, data, len(data), "traced.ptx")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        raise CompileError(_decode_c_string(log).partition("\n")[0] or str(error)) from error
    finally:
        nvjitlink.destroy(linker)


def _compile_file(source: Source, arch: str, expression: str | None, *, list_headers: bool = True) -> PtxUnit:
    if '"' in str(source.path):  # NVRTC writes the name into the PTX, and ptxas cannot parse it
        raise CompileError(f"{source.path}: on CUDA a kernel's path cannot hold a \"; rename it")
    nvrtc = _load_nvrtc()
    flags = [f"-arch={arch}", *_FLAGS, "--pre-include=nvrtc/prelude.h", *source.flags]
    flags += (f"-I{directory}" for directory in (source.path.parent, *SHIMS, *_find_toolkit_directories()))
    _, program = nvrtc.nvrtcCreateProgram(source.path.read_bytes(), bytes(source.path), 0, [], [])

    def read_output(size: Callable[..., Any], content: Callable[..., Any]) -> bytearray:
        data = bytearray(size(program)[1])
        content(program, data)
        return data

    header_list = tempfile.TemporaryFile()  # noqa: SIM115
    if list_headers:
        flags += _LIST_HEADERS_OPTION, f"-Xcudafe=--error_output=/proc/self/fd/{header_list.fileno()}"
    try:
        if expression:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), list(map(os.fsencode, flags)))
        if status:
            log = _decode_c_string(read_output(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)) or status.name
            if list_headers and re.search(r"-Xcudafe|[Cc]ommand.line error", log):
                return _compile_file(source, arch, expression, list_headers=False)
            if name_error := re.match(r"\s*__nv_name_map\(\d+\): error: (.*)", log):
                raise CompileError(f"{source.path}: no kernel {expression}: {name_error[1]}")
            nvcc.reject_vector_extension(log, source)
            raise parse_compile_error(log, source.path)
        ptx = _decode_c_string(read_output(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX))
        cubin = bytes(read_output(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN))
        symbol = nvrtc.nvrtcGetLoweredName(program, expression.encode())[1] if expression else None
        kernel_symbols = tuple(re.findall(r"\.entry\s+([\w$]+)", ptx))
        inputs = _parse_inputs(header_list.read())
        return PtxUnit(cubin, kernel_symbols, symbol.decode() if symbol else None, inputs, ptx)
    finally:
        header_list.close()
        nvrtc.nvrtcDestroyProgram(program)


def _parse_inputs(header_list: bytes) -> CompilerInputs:
    """A list that NVRTC wrote is never empty: it starts with a built-in header, which has no path."""
    libraries = _find_loaded_libraries("libnvrtc")
    if not header_list:
        return estimate_inputs(SHIMS, libraries)
    paths = (line.lstrip(b" ") for line in header_list.splitlines())  # indented by include depth
    headers = sorted({os.fsdecode(path) for path in paths if path.startswith(b"/")})
    return CompilerInputs(headers, list(map(str, (*SHIMS, *_find_toolkit_directories()))), libraries)


def _find_loaded_libraries(name: str) -> list[str]:
    return find_libraries(Path("/proc/self/maps").read_bytes(), name)


def _decode_c_string(data: bytearray) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


@cache
def _load_nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise DeviceUnavailable(f"NVRTC cannot be loaded: {INSTALL_HINT}") from error
    return nvrtc


@cache
def _find_toolkit_directories() -> tuple[Path, ...]:
    from cuda.pathfinder import find_nvidia_header_directory

    found = filter(None, map(find_nvidia_header_directory, ("cudart", "nvcc", "cccl")))
    return tuple(dict.fromkeys(Path(directory).resolve() for directory in found))
