"""Builds the runtime and kernels with g++."""

import functools
import hashlib
import os
import re
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from miotriage.cache import get_or_build_file
from miotriage.devices.builds import Build, get_or_build
from miotriage.devices.cpu.arrays import insert_array_checks
from miotriage.devices.cpu.assembly import (
    AMBIGUOUS_ALIGNMENT_SYMBOL,
    UNCHECKED_ARRAYS_SYMBOL,
    export_flag,
    export_variables,
    insert_hook_macros,
    may_pass_stack_arguments,
    relocate_shared_memory,
    remove_initializers,
    separate_shared_variables,
    weaken_device_references,
    wrap_calls,
)
from miotriage.devices.cpu.diagnostics import KERNEL_ENTRY_FILE, classify_error, reject_excluded_kernel
from miotriage.devices.cpu.host_code import rewrite_host_code
from miotriage.devices.cpu.macros import write_macro_guards
from miotriage.devices.cpu.rewrite import (
    convert_array_sizes,
    duplicate_untraced_functions,
    find_max_alignment,
    has_pair_struct,
    rewrite_source,
    translate_unroll_pragmas,
)
from miotriage.devices.dependencies import CompilerInputs, unescape_path
from miotriage.devices.errors import CompileError, DeviceUnavailable, UnsupportedKernel
from miotriage.devices.host.linker import OBJECT_FLAGS, link_library
from miotriage.devices.host.program import INCLUDE as HOST_INCLUDE
from miotriage.devices.host.program import Program, format_address, format_entry
from miotriage.devices.includes import join_path
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source
from miotriage.devices.toolchain import (
    ToolchainUnavailable,
    get_compiler_command,
    query_toolchain,
    read_cpu_info,
    run_compiler,
)

_DIRECTORY = Path(__file__).resolve().parent
SHIMS = _DIRECTORY / "include"
_RUNTIME = _DIRECTORY / "runtime"

_BUILD_MODULES = ("arrays", "assembly", "compiler", "declarations", "host_code", "macros", "rewrite")
_PRESERVED_VECTORS = range(2, 16)  # see runtime/calls.s
_COMMON_FLAGS = (
    *("-O2", "-march=native", "-fPIC", "-pipe", "-fno-exceptions", "-fno-rtti"),
    # Hardening that distributions enable, and that is incompatible with stack switching.
    *("-U_FORTIFY_SOURCE", "-fcf-protection=none", "-fno-stack-protector"),
)
_RUNTIME_FLAGS = (
    *("-std=gnu++20", "-fvisibility=hidden", "-shared", "-pthread", f"-idirafter{SHIMS}"),
    *(*(f"-ffixed-xmm{index}" for index in _PRESERVED_VECTORS), "-mno-vzeroupper"),
    *("-Wl,--no-as-needed", "-lm"),  # kernels resolve libm's symbols through the runtime library
)
_KERNEL_FLAGS = (
    *("-std=gnu++17", "-g1", "-w", "-fdiagnostics-plain-output", "-DMIOTRIAGE_CPU=1"),
    "-fwhole-program",  # the file's other kernels cost no optimisation time
    "-ftrack-macro-expansion=0",  # a macro's code gets the line that uses it
    *("-mtls-dialect=gnu2", "-fno-extern-tls-init", "-fno-threadsafe-statics"),  # what assembly.py expects
    "-fno-ipa-reference-addressable",  # shared memory that is never written holds poison, not zeros
    "-fpeel-loops",  # as `#pragma unroll` would, so that small arrays stay in registers
    "-fstack-clash-protection",
    # An instruction has one line, so identical accesses of different statements must not be merged.
    *("-fno-crossjumping", "-fno-tree-tail-merge", "-fno-ipa-icf", "-fno-code-hoisting"),
    # Kernels pun types and overflow indices; a GPU compiler does not exploit that undefined behaviour.
    *("-fno-strict-aliasing", "-fwrapv", "-fno-finite-loops", "-fno-aggressive-loop-optimizations"),
    *("-fno-delete-null-pointer-checks", "-fno-math-errno", "-fno-asynchronous-unwind-tables"),
)
_TRACED_FLAGS = (
    # The address sanitizer's hooks are unsuitable: they skip a write to an address that was just read.
    *("-DMIOTRIAGE_TRACED=1", "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"),
    "--param=tsan-distinguish-volatile=1",
    "-fno-ipa-reference",  # a store to a __shared__ variable stays before the next hook, which logs its value
    "-fno-optimize-sibling-calls",  # every hook is a plain call
    *("-fno-tree-sra", "-fno-ipa-sra"),  # a float4 is loaded whole, as on a GPU, even if only part of it is used
    *("-fno-tree-sink", "-fno-hoist-adjacent-loads"),  # loads stay where the source has them
    *("-fno-tree-cselim", "-fno-tree-loop-im"),  # likewise for stores
)
_PRESERVING_FLAGS = (
    *(f"-fcall-saved-xmm{index}" for index in _PRESERVED_VECTORS),
    *(f"-fcall-saved-r{index}" for index in range(8, 12)),
    "-mno-vzeroupper",
)
_HOSTED_FLAGS = (  # for a file with host code
    *("-DMIOTRIAGE_HOSTED=1", "-fexceptions", "-frtti", "-ffunction-sections", "-fdata-sections"),
    "-Dmain=miotriage_main",  # it would keep all that it calls
)
_COMPILER_MACROS = {".cu": ["-D__CUDACC__=1"], ".cuh": ["-D__CUDACC__=1"], ".hip": ["-D__HIPCC__=1"]}
_FROM_HOST = "-DMIOTRIAGE_FROM_HOST=1"
_HOST_CODE_FLAGS = (
    *("-std=gnu++17", "-O1", "-march=native", "-pipe", "-w", "-fdiagnostics-plain-output", "-DMIOTRIAGE_CPU=1"),
    *("-ftrack-macro-expansion=0", "-fno-strict-aliasing", *OBJECT_FLAGS),
)

_TAKES_VALUE = ("-I", "-D", "-U", "-include")
_RENAMED = {"--define-macro": "-D", "--undefine-macro": "-U"}
_ENTERED_FILE = re.compile(r'^# \d+ "(/.*)" 1(?: \d)*$', re.MULTILINE)
_HOST_CODE = re.compile(
    rb"<<\s*<|\b(?:cuda|hip|cublas)[A-Z]|\b__(?:CUDA|HIP)CC__\b"
    # What nvcc and hipcc provide without an #include.
    rb"|\b(?:throw|catch|typeid|dynamic_cast|FILE|std(?:err|out)|RAND_MAX|EXIT_\w+|(?:time|clock)_t)\b|\bstd::"
    rb"|\b(?:main|(?:m|c|re|aligned_)alloc|free|exit|abort|s?rand|getenv|ato[fil]|qsort|time|clock|(?:f|sn?)printf"
    rb"|f?puts|f(?:open|flush)|mem(?:cmp|move)|str(?:n?cmp|n?cpy|len|to\w+))\s*\("
)
_LIBRARY_INCLUDE = re.compile(rb"#\s*include\s*[<\"](?!cuda|hip|mma|miotriage)([\w/]*(?:\.h)?)[>\"]")
_NEEDS_NO_HOST_CODE = re.compile(r"inline PTX|No such file")  # errors that the real standard library would not remove


class ClosureKernel(NamedTuple):
    """A kernel that host code launches: see include/host/launch.h."""

    function_name: str
    symbol: str
    nbytes: int
    launcher: str | None  # the host function, if it is a template that only its entry instantiates


class Compiler:
    def __init__(self) -> None:
        self._command = get_compiler_command()
        try:
            self._toolchain = query_toolchain(self._command)
        except ToolchainUnavailable as error:
            raise DeviceUnavailable(f"the CPU device needs {error}") from None
        self.version = self._toolchain.version

    def build_runtime(self) -> Path:
        def write_library(library: Path) -> None:
            # As one translation unit, which reads the system headers only once.
            unit = "".join(Source(file).directive for file in sorted(_RUNTIME.glob("*.cpp")))
            try:
                run_compiler(
                    self._command, *_COMMON_FLAGS, *_RUNTIME_FLAGS, "-x", "c++", "-", "-o", str(library), text=unit
                )
            except subprocess.CalledProcessError as error:
                raise DeviceUnavailable(f"{self.version} cannot build the CPU device:\n{error.stderr}") from None

        try:
            return get_or_build_file(
                ("cpu runtime", self._toolchain.digest, read_cpu_info(), _hash_package_files()), ".so", write_library
            )
        except OSError as error:
            raise DeviceUnavailable(
                f"cannot build the CPU device in the cache (MIOTRIAGE_CACHE) or temporary directory (TMPDIR): {error}"
            ) from None

    def build_kernel(self, source: Source, name: str | ClosureKernel, instrumentation: Instrumentation) -> Path:
        traced = Instrumentation.BOUNDS in instrumentation
        flags = [*_COMMON_FLAGS, *_KERNEL_FLAGS, *(_TRACED_FLAGS if traced else ()), *_translate_options(source.flags)]

        def build_library(library: Path) -> CompilerInputs:
            if isinstance(name, ClosureKernel):
                entry = f"MIOTRIAGE_CLOSURE_KERNEL({name.symbol}, {name.nbytes})"
                if name.launcher:
                    address = format_address(name.launcher)
                    entry += f"\n#include <miotriage_entry.h>\nstatic auto miotriage_launcher = {address};"
                return self._build_library(
                    source, name.function_name, entry, [*flags, *_HOSTED_FLAGS, _FROM_HOST], library
                )
            build = functools.partial(self._build_library, source, name, f"MIOTRIAGE_KERNEL({name})")
            try:  # the real standard library takes longer to compile than most kernels
                return build(flags, library)
            except (CompileError, UnsupportedKernel) as error:
                if _NEEDS_NO_HOST_CODE.search(str(error)) or not _may_have_host_code(source):
                    raise
            return build([*flags, *_HOSTED_FLAGS], library)

        return self._get_or_build(source, (name, flags), ".so", build_library)

    def build_host_library(self, program: Program, name: str) -> Path:
        """Its kernels only pass their arguments to Python, which builds each with `build_kernel`."""
        entry_source = program.find_entry_source(name)

        def build_object(index: int, source: Source) -> Path:
            options, entry = list(_translate_options(source.flags)), format_entry(name) * (source == entry_source)
            if source.path.suffix == ".c":
                build = functools.partial(self._build_c_object, source, options)
            else:
                flags = [*_HOST_CODE_FLAGS, *options, *_HOSTED_FLAGS, _FROM_HOST, f"-DMIOTRIAGE_SOURCE_INDEX={index}"]
                build = functools.partial(self._build_host_object, source, name, entry, flags)
            return self._get_or_build(source, ("host code", index, entry), ".o", build)

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as executor:
            return link_library(program, list(executor.map(build_object, count(), program.sources)))

    def _get_or_build(self, source: Source, key: object, suffix: str, build: Build) -> Path:
        settings = key, self._command, self._toolchain.digest, read_cpu_info(), _hash_package_files()
        return get_or_build(source, settings, suffix, build).path

    def _build_library(self, source: Source, name: str, entry: str, flags: list[str], library: Path) -> CompilerInputs:
        is_hosted = _HOSTED_FLAGS[0] in flags
        with _translate_errors(source, name):
            expanded = self._preprocess(source, f'#line 1 "{KERNEL_ENTRY_FILE}"\n{entry}\n', flags, library.parent)
            reject_excluded_kernel(expanded, source, name)
            if _TRACED_FLAGS[0] in flags:
                assembly = self._compile_traced(translate_unroll_pragmas(expanded), flags)
            else:
                assembly = relocate_shared_memory(self._compile(expanded, flags))
            assembly = export_variables(remove_initializers(assembly) if is_hosted else assembly)
            libraries = ("-lgcc", "-lstdc++", "-Wl,--gc-sections") if is_hosted else ("-lgcc",)
            link = ("-shared", "-nostdlib", "-Wl,-Bsymbolic", "-x", "assembler", "-", *libraries, "-o", str(library))
            run_compiler(self._command, *link, text=assembly)
        return self._list_inputs(expanded, library.parent)

    def _build_host_object(
        self, source: Source, name: str, entry: str, flags: list[str], output: Path
    ) -> CompilerInputs:
        with _translate_errors(source, name):
            expanded = self._preprocess(source, entry, flags, output.parent)
            assembly = weaken_device_references(export_variables(self._compile(expanded, flags), is_local=True))
            run_compiler(self._command, "-c", "-x", "assembler", "-", "-o", str(output), text=assembly)
        return self._list_inputs(expanded, output.parent)

    def _build_c_object(self, source: Source, options: list[str], output: Path) -> CompilerInputs:
        flags = "-O2", "-w", "-fPIC", *(option for option in options if not option.startswith("-std="))
        with _translate_errors(source, ""):
            expanded = run_compiler(self._command, *flags, "-E", "-x", "c", str(source.path))
            run_compiler(self._command, *flags, "-c", "-x", "cpp-output", "-", "-o", str(output), text=expanded)
        return self._list_inputs(expanded, output.parent)

    def _preprocess(self, source: Source, entry: str, flags: list[str], build_directory: Path) -> str:
        is_hosted = _HOSTED_FLAGS[0] in flags
        if is_hosted:  # headers hide their kernels from a plain host compiler, or define the built-ins for it
            flags = [*_COMPILER_MACROS.get(source.path.suffix, ()), *flags]
        files = source.find_includes()
        write_macro_guards(build_directory, files, flags, SHIMS)
        if is_for_clang := any(b"ext_vector_type" in file.read_bytes() for file in files):
            flags = [*flags, "-DMIOTRIAGE_EXTENDED_VECTORS"]
        directories = SHIMS, HOST_INCLUDE if is_hosted else SHIMS / "minimal", build_directory, source.path.parent
        flags = ["-include", str(SHIMS / "host/prelude.h"), *(f"-I{directory}" for directory in directories), *flags]
        expanded = run_compiler(self._command, *flags, "-E", "-x", "c++", "-", text=source.directive + entry)
        expanded = rewrite_source(convert_array_sizes(expanded, SHIMS) if is_for_clang else expanded, SHIMS)
        return rewrite_host_code(expanded, SHIMS) if is_hosted else expanded

    def _list_inputs(self, expanded: str, build_directory: Path) -> CompilerInputs:
        own_prefixes = f"{SHIMS}/", f"{HOST_INCLUDE}/", f"{build_directory}/"  # `_hash_package_files` covers these
        headers = map(unescape_path, set(_ENTERED_FILE.findall(expanded)))
        return CompilerInputs(
            [path for path in headers if not path.startswith(own_prefixes)], self._toolchain.include_directories
        )

    def _compile(self, expanded: str, flags: list[str]) -> str:
        return run_compiler(self._command, *flags, "-S", "-x", "c++-cpp-output", "-", "-o", "-", text=expanded)

    def _compile_traced(self, expanded: str, flags: list[str]) -> str:
        try:
            assembly = self._compile_with_hooks(insert_array_checks(expanded, SHIMS), flags)
        except subprocess.CalledProcessError:  # an error in the user's own code is raised again, in its terms
            assembly = self._compile_with_hooks(expanded, flags) + export_flag(UNCHECKED_ARRAYS_SYMBOL)
        alignment = find_max_alignment(expanded, SHIMS)
        if alignment > 8 and has_pair_struct(expanded, SHIMS):
            assembly += export_flag(AMBIGUOUS_ALIGNMENT_SYMBOL)
        features = read_cpu_info()["flags"].split()
        vector_bytes = 64 if "avx512f" in features else 32 if "avx" in features else 16
        return separate_shared_variables(insert_hook_macros(assembly, alignment, vector_bytes))

    def _compile_with_hooks(self, expanded: str, flags: list[str]) -> str:
        expanded = duplicate_untraced_functions(expanded)
        assembly = self._compile(expanded, [*flags, *_PRESERVING_FLAGS])
        return self._compile(expanded, flags) if may_pass_stack_arguments(assembly) else wrap_calls(assembly)


@functools.cache
def _hash_package_files() -> str:
    """A digest of this package's files that affect a built library."""
    files = [
        *SHIMS.rglob("*"),
        _DIRECTORY.parent / "gpu/include/hip/coordinates.h",
        _DIRECTORY.parent / "tracing/races/native/events.h",
        *_RUNTIME.iterdir(),
        *(_DIRECTORY.parent / "gpu/include/portable").iterdir(),
        *HOST_INCLUDE.iterdir(),
        *(_DIRECTORY / f"{stem}.py" for stem in _BUILD_MODULES),
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files) if file.is_file())).hexdigest()


def _translate_options(options: list[str]) -> Iterator[str]:
    """The options that g++ supports. The others are specific to GPU compilers, and are dropped."""
    remaining = iter(options)
    for option in remaining:
        flag, _, value = option.partition("=")
        if option in _TAKES_VALUE:
            yield from (option, next(remaining, ""))
        elif option.startswith(_TAKES_VALUE):
            yield option
        elif flag in _RENAMED:
            yield from (_RENAMED[flag], value or next(remaining, ""))
        elif flag.lstrip("-") == "std" and value[-2:] in ("20", "23"):
            yield f"-std=gnu++{value[-2:]}"
        elif option.lstrip("-") in ("fmad=false", "ffp-contract=off"):
            yield "-ffp-contract=off"


def _may_have_host_code(source: Source) -> bool:
    """A header of the user's own counts by its contents, and a system header by its name."""
    contents = {path: content for path, content in source.scan_includes().contents.items() if content is not None}
    for path, content in contents.items():
        directories = path.rpartition("/")[0], *source.list_include_directories()
        for name in map(os.fsdecode, _LIBRARY_INCLUDE.findall(content)):
            if not any(join_path(directory, name) in contents for directory in directories):
                return True
    return any(map(_HOST_CODE.search, contents.values()))


@contextmanager
def _translate_errors(source: Source, name: str) -> Iterator[None]:
    try:
        yield
    except subprocess.CalledProcessError as error:
        raise classify_error(error.stderr, source, name, SHIMS) from None
