"""Links object files and the bridge into a host library."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from miotriage.cache import get_or_build_file
from miotriage.devices.errors import CompileError
from miotriage.devices.host.program import INCLUDE, Program
from miotriage.devices.toolchain import (
    Toolchain,
    ToolchainUnavailable,
    get_compiler_command,
    query_toolchain,
    run_compiler,
    run_process,
)

BRIDGE = Path(__file__).resolve().with_name("bridge.cpp")
EXIT_FUNCTIONS = ("exit", "abort", "__assert_fail")  # bridge.cpp wraps them
# Every object needs these. Unique symbols would make a reloaded library keep the static variables of inline functions.
OBJECT_FLAGS = ("-fPIC", "-fno-gnu-unique")
_UNDEFINED = re.compile(r"undefined (?:reference to [`'](.+)'|symbol: (.+))")
_CALL_RELOCATION = re.compile(r"R_(?:X86_64_PLT32|AARCH64_(?:CALL|JUMP)26) +\w+ +(\S+)")
_MAX_LOG_LINES = 30


def compile_runtime_file(path: Path, *flags: str, key: object = None) -> Path:
    """The cached object of one of the package's C++ files. `key` must cover the headers that are not in INCLUDE."""
    return compile_text(path.read_text(), *flags, key=key)


def compile_text(text: str, *flags: str, key: object = None) -> Path:
    command = get_compiler_command()
    key = key, query_host_toolchain().digest, flags, text, [path.read_bytes() for path in sorted(INCLUDE.iterdir())]
    arguments = "-std=c++17", "-O1", "-fvisibility=hidden", *OBJECT_FLAGS, f"-I{INCLUDE}", *flags, "-c", "-x", "c++"
    return get_or_build_file(key, ".o", lambda path: _run_checked(command, *arguments, "-", "-o", str(path), text=text))


def link_library(program: Program, objects: Sequence[Path], options: Sequence[str] = ()) -> Path:
    """`objects` must be cache entries, whose names identify their contents. `options` are the device's.

    A function that nothing defines is an error only once it is called, so one file of a large project suffices.
    """
    objects = [*objects, compile_runtime_file(BRIDGE)]
    arguments = [
        *("-shared", "-pthread", "-Wl,-Bsymbolic,--no-undefined,--no-demangle"),
        "-Wl,--enable-new-dtags",  # LD_LIBRARY_PATH then precedes the -L directories, whatever the linker's default
        *format_wrap_options(EXIT_FUNCTIONS),
        *map(str, objects),
        *program.link_options,
        *(f"-Wl,-rpath,{option[2:]}" for option in (*program.link_options, *options) if option.startswith("-L")),
        *options,
    ]
    libraries = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in program.list_link_inputs()]
    key = arguments, libraries, Path(__file__).read_bytes()
    return get_or_build_file(key, ".so", partial(_run_linker, objects, arguments))


def format_wrap_options(functions: Iterable[str]) -> list[str]:
    return [f"-Wl,--wrap={function}" for function in functions]


def _run_linker(objects: Sequence[Path], arguments: Sequence[str], output: Path) -> None:
    command = get_compiler_command()
    try:
        run_compiler(command, *arguments, "-o", str(output))
    except subprocess.CalledProcessError as error:
        undefined = {bfd_name or lld_name for bfd_name, lld_name in _UNDEFINED.findall(error.stderr)}
        relocations = run_process(("readelf",), "-rW", *map(str, objects)).stdout
        stubs = output.with_name("stubs.c")
        stubs.write_text(_format_stubs(sorted(undefined & set(_CALL_RELOCATION.findall(relocations)))))
        _run_checked(command, *arguments, "-Wl,--demangle", "-fPIC", "-x", "c", str(stubs), "-o", str(output))


def _format_stubs(symbols: Sequence[str]) -> str:
    return "void miotriage_report_undefined(const char*);\n" + "".join(
        f'void stub{index}(void) __asm__("{symbol}");\n'
        f'void stub{index}(void) {{ miotriage_report_undefined("{symbol}"); }}\n'
        for index, symbol in enumerate(symbols)
    )


def _run_checked(command: tuple[str, ...], *arguments: str, text: str = "") -> None:
    try:
        run_compiler(command, *arguments, text=text)
    except subprocess.CalledProcessError as error:
        lines = [line for line in error.stderr.splitlines() if not line.endswith("':")]  # "in function `f':"
        raise CompileError(os.linesep.join(lines[:_MAX_LOG_LINES])) from None


def query_host_toolchain() -> Toolchain:
    try:
        return query_toolchain(get_compiler_command())
    except ToolchainUnavailable as error:
        raise CompileError(f"host code needs {error}") from None
