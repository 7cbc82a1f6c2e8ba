"""Caching, symbol lookup and error parsing for NVRTC and hipRTC."""

import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from miotriage.devices.builds import get_or_build
from miotriage.devices.dependencies import CompilerInputs
from miotriage.devices.errors import CompileError
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source

STANDARD_SHIMS = Path(__file__).resolve().parent / "include"
_ERROR = re.compile(r"^(?P<file>[^\n]+?)(?:\((?P<line>\d+)\)|:(?P<clang_line>\d+):\d+): (?:\w+ )?error\b", re.MULTILINE)
_MAX_LOG_LINES = 30


@dataclass(frozen=True)
class Binary:
    """One kernel, ready to load."""

    image: bytes
    symbol: str
    parameter_sizes: tuple[int, ...]
    variables: tuple[str, ...] = ()  # the `__device__` variables that it uses
    untraced: str | None = None


@dataclass(frozen=True)
class CompilationUnit:
    """A compiled source file."""

    image: bytes
    kernel_symbols: tuple[str, ...]
    instantiated_symbol: str | None  # the mangled form of the name expression, if one was passed
    inputs: CompilerInputs


@dataclass(frozen=True)
class GpuBuilder:
    """Adapts a vendor's `compile_kernel` to the `KernelBuilder` protocol."""

    compile_kernel: Callable[..., Binary]
    arch: str

    def __call__(self, source: Source, name: str, instrumentation: Instrumentation, **options: object) -> Binary:
        traced = Instrumentation.BOUNDS in instrumentation
        return self.compile_kernel(source, name, self.arch, traced=traced, **options)


def compile_unit[U: CompilationUnit](
    source: Source, name: str, settings: object, compile_file: Callable[[str | None], U]
) -> tuple[U, str]:
    """The cached unit that contains the kernel `name`, and its symbol. `compile_file` takes a name expression.

    Non-template kernels, with C linkage or mangled outside any namespace, share one unit. A template needs its own.
    """

    def get_unit(expression: str | None) -> U:
        return get_or_build_value(
            source, (settings, expression), lambda: (unit := compile_file(expression), unit.inputs)
        )

    if name.isidentifier():
        unit, pattern = get_unit(None), rf"{name}|_Z{len(name)}{name}(?!I)\w+"
        symbols = [symbol for symbol in unit.kernel_symbols if re.fullmatch(pattern, symbol)]
        if len(symbols) == 1:
            return unit, symbols[0]
    unit = get_unit(name)
    if unit.instantiated_symbol not in unit.kernel_symbols:
        raise CompileError(f"{source.path}: {name} is not a __global__ function")
    return unit, unit.instantiated_symbol


def get_or_build_value[T](source: Source, settings: object, build: Callable[[], tuple[T, CompilerInputs]]) -> T:
    """As `get_or_build`, for a pickled value. The key has `sys.prefix`, because each environment has its toolkit."""

    def write_pickle(path: Path) -> CompilerInputs:
        value, inputs = build()
        path.write_bytes(pickle.dumps(value))
        return inputs

    settings = settings, _hash_package_files(), sys.prefix, sys.version_info[:2]
    return pickle.loads(get_or_build(source, settings, ".pickle", write_pickle).content)


def estimate_inputs(shim_directories: Sequence[Path], libraries: Sequence[str]) -> CompilerInputs:
    """For a compiler that cannot list the headers that it loaded."""
    headers = [str(path) for directory in shim_directories for path in directory.rglob("*") if path.is_file()]
    return CompilerInputs(headers, list(map(str, shim_directories)), libraries, is_complete=False)


def find_libraries(memory_map: bytes, *names: str) -> list[str]:
    """The files in `memory_map`, a process's /proc/PID/maps, whose names start with one of `names`."""
    paths = map(os.fsdecode, set(re.findall(rb" (/.*)", memory_map)))
    return sorted(path for path in paths if path.rpartition("/")[2].startswith(names))


def parse_compile_error(log: str, path: Path) -> CompileError:
    first = _ERROR.search(log)
    if first is None:
        return CompileError(f"{path}: " + "\n".join(log.strip().splitlines()[:_MAX_LOG_LINES]))
    message = f"{first['file']}:{first['line'] or first['clang_line']}: error{log[first.end() :]}"
    return CompileError("\n".join(message.strip().splitlines()[:_MAX_LOG_LINES]))


@cache
def _hash_package_files() -> str:
    devices = STANDARD_SHIMS.parent.parent
    files = [
        *(devices / f"{name}.py" for name in ("dependencies", "memory")),
        *(file for name in ("gpu", "cuda", "hip", "tracing") for file in (devices / name).rglob("*.py")),
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()
