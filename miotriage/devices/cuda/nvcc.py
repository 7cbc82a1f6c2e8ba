"""Compiles files that contain host code with nvcc, to an object and the PTX of its kernels. It needs no GPU."""

import hashlib
import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from miotriage.devices.dependencies import CompilerInputs
from miotriage.devices.errors import CompileError, UnsupportedKernel
from miotriage.devices.gpu.compiling import STANDARD_SHIMS, CompilationUnit, get_or_build_value
from miotriage.devices.gpu.host_building import (
    KERNEL_POINTER,
    compile_memory_wrappers,
    list_wrap_options,
    map_sources,
    run_vendor_compiler,
    select_language,
    select_standard,
    store_object,
)
from miotriage.devices.host.linker import OBJECT_FLAGS, compile_runtime_file, link_library, query_host_toolchain
from miotriage.devices.host.program import INCLUDE, Program
from miotriage.devices.source import Source
from miotriage.devices.toolchain import get_compiler_command, run_process
from miotriage.locations import format_install_command

_DIRECTORY = Path(__file__).resolve().parent
_SHIMS = (_DIRECTORY / "include", STANDARD_SHIMS)  # searched last, so that they supply only HIP's headers
_FLAGS = (
    *("-DMIOTRIAGE_CUDA=1", "-O2", "-lineinfo", "-w", "--expt-relaxed-constexpr", "--extended-lambda"),
    *("--forward-unknown-to-host-compiler", "--allow-unsupported-compiler", f"-Xcompiler={','.join(OBJECT_FLAGS)}"),
    "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK",  # PyTorch pins the runtime's wheel, so nvcc's may be a later release
    # nvcc would ignore clang's attribute, and treat the vector as a scalar.
    *(f"-D{name}(count)=aligned(ext_vector_type)" for name in ("ext_vector_type", "__ext_vector_type__")),
)
_ARCHITECTURE_OPTION = re.compile(r"-(?:arch|code|gencode)\b|--(?:gpu-architecture|gpu-code|generate-code)\b")
_SEPARATE_COMPILATION = re.compile(r"(?:-rdc|--relocatable-device-code)(?:=true)?|-dc|--device-c")
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")


@dataclass(frozen=True)
class PtxUnit(CompilationUnit):
    ptx: str


@dataclass(frozen=True)
class NvccUnit(PtxUnit):
    host_object: bytes
    fat_binary_digest: str  # identifies the unit when its module registers a kernel
    kernel_names: dict[str, str]  # readable and unique, by symbol


@dataclass(frozen=True)
class HostSource(Source):
    """A file of a host library. Its kernels are named as in `NvccUnit.kernel_names`."""

    appendix: str = ""


@cache
def get_host_unit(source: HostSource, arch: str) -> NvccUnit:
    """Once per process, because nvcc's symbols for internal names differ between builds."""
    return get_unit(Source(source.path, source.defines, source.options), source.appendix, arch)


def get_host_units(program: Program, name: str, arch: str) -> list[tuple[HostSource, NvccUnit]]:
    def compile_source(source: Source, appendix: str) -> tuple[HostSource, NvccUnit]:
        host_source = HostSource(source.path, source.defines, source.options, appendix)
        return host_source, get_host_unit(host_source, arch)

    return map_sources(program, name, compile_source)


@cache
def find_nvcc() -> Path:
    """CUDACXX, else the wheel's, else the toolkit's."""
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc") or ()
    except importlib.metadata.PackageNotFoundError:
        files = ()
    wheel = [str(file.locate()) for file in files if file.name == "nvcc"]
    roots = filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"))
    selected = os.environ.get("CUDACXX")
    candidates = [selected] if selected else [*wheel, "nvcc", *(f"{root}/bin/nvcc" for root in roots)]
    if found := next(filter(None, map(shutil.which, candidates)), None):
        return Path(found).resolve()
    hint = f"run `{format_install_command('cuda13')}`, or install the CUDA toolkit"
    raise CompileError(f"CUDACXX is {selected}, which does not run" if selected else f"host code needs nvcc: {hint}")


@cache
def _query_toolkit_root(nvcc: Path) -> Path:
    """`nvcc` may be a wrapper script outside its toolkit, as /usr/bin/nvcc often is."""
    command = nvcc, "--dryrun", "-x", "cu", "-E", os.devnull
    log = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape", check=False).stderr
    directory = re.search(r"^#\$ _HERE_=(.+)", log, re.MULTILINE)
    return (Path(directory[1]).resolve() if directory else nvcc.parent).parent


def list_toolkit_directories(name: str) -> list[Path]:
    """The existing directories, such as `include`, of nvcc's toolkit."""
    root = _query_toolkit_root(find_nvcc())
    return [path for base in (root, *root.glob("targets/*")) for path in base.glob(name)]


def build_host_library(program: Program, name: str, arch: str) -> Path:
    units = [unit for _, unit in get_host_units(program, name, arch)]
    headers = [directory / "cuda_runtime_api.h" for directory in list_toolkit_directories("include")]
    wrappers = [
        compile_memory_wrappers("cuda"),
        compile_runtime_file(
            _DIRECTORY / "host_launches.cpp",
            "-DVENDOR=cuda",
            *(f"-I{header.parent}" for header in headers),
            key=[header.stat().st_mtime_ns for header in headers if header.is_file()],
        ),
    ]
    directories = list_toolkit_directories("lib*")
    libraries = tuple(_resolve_library(option, directories) for option in (*program.link_options, "-lcudart"))
    options = [*list_wrap_options(wrappers), *(f"-L{directory}" for directory in directories)]
    objects = [*(store_object(unit.host_object) for unit in units), *wrappers]
    return link_library(replace(program, link_options=libraries), objects, options)


def get_unit(source: Source, appendix: str, arch: str) -> NvccUnit:
    nvcc = find_nvcc()
    settings = nvcc, query_host_toolchain().digest, list(map(os.environ.get, _VARIABLES)), appendix, arch
    return get_or_build_value(source, settings, lambda: (unit := _compile_file(source, appendix, arch), unit.inputs))


def _compile_file(source: Source, appendix: str, arch: str) -> NvccUnit:
    nvcc, language = find_nvcc(), select_language(source, "cu")
    flags = select_standard(_filter_flags(source), language)
    if "CXX" in os.environ:
        flags.append(f"-ccbin={get_compiler_command()[-1]}")
    flags += (f"-Xcompiler=-idirafter,{shlex.quote(str(directory))}" for directory in _SHIMS)
    with tempfile.TemporaryDirectory() as name:
        directory, code = Path(name), f"-gencode=arch={arch.replace('sm', 'compute')},code={arch}"
        command = str(nvcc), "-x", language, code, *_FLAGS, *flags, f"-I{INCLUDE}", "--keep", f"--keep-dir={name}"
        try:
            headers = run_vendor_compiler(command, source, appendix, directory)
        except CompileError as error:
            reject_vector_extension(str(error), source)
            raise
        host_object = (directory / "unit.o").read_bytes()
        outputs = (directory / f"unit.{suffix}" for suffix in ("ptx", "fatbin"))
        ptx_bytes, fat_binary = (path.read_bytes() if language == "cu" else b"" for path in outputs)
        cubin = b"".join(path.read_bytes() for path in directory.glob("*.cubin"))
    ptx = ptx_bytes.decode(errors="replace")
    symbols = tuple(re.findall(r"\.entry\s+([\w$]+)", ptx))
    pointer = re.search(rf"{KERNEL_POINTER} = ([\w$]+)", ptx)
    # nvcc spells its directories as bin/../include.
    prefixes = {
        match[0] for header in headers if (match := re.match(r".*/bin/\.\./+(?:targets/[^/]+/)?include", header))
    }
    system_directories = [*prefixes, *query_host_toolchain().include_directories, *map(str, (*_SHIMS, INCLUDE))]
    tools = [nvcc, *(_query_toolkit_root(nvcc) / tool for tool in ("bin/ptxas", "nvvm/bin/cicc"))]
    inputs = CompilerInputs(headers, system_directories, list(map(str, tools)))
    digest = hashlib.sha256(fat_binary).hexdigest()
    return NvccUnit(cubin, symbols, pointer and pointer[1], inputs, ptx, host_object, digest, _name_kernels(symbols))


def reject_vector_extension(log: str, source: Source) -> None:
    if 'identifier "ext_vector_type" is undefined' in log:
        raise UnsupportedKernel(f"{source.path.name} uses ext_vector_type, which NVIDIA's compilers lack")


def _filter_flags(source: Source) -> Iterator[str]:
    """Drops a build system's choice of architectures, since the code is compiled for the device."""
    for flag in (remaining := iter(source.flags)):
        if _SEPARATE_COMPILATION.fullmatch(flag):
            raise UnsupportedKernel(f"{flag}: separate compilation of device code needs a prebuilt shared library")
        if _ARCHITECTURE_OPTION.fullmatch(flag):
            next(remaining, None)
        elif not _ARCHITECTURE_OPTION.match(flag):
            yield re.sub(r"(?<!\\),", r"\\,", flag) if flag.startswith("-D") else flag  # nvcc splits at commas


def _name_kernels(symbols: Sequence[str]) -> dict[str, str]:
    names = run_process(("c++filt", "--no-params"), text="\n".join(symbols)).stdout.splitlines()
    counts = Counter(names)
    return {symbol: name if counts[name] == 1 else symbol for symbol, name in zip(symbols, names, strict=True)}


def _resolve_library(option: str, directories: Sequence[Path]) -> str:
    """A wheel has libcublas.so.13 but no libcublas.so, and the driver has only libcuda.so.1."""
    if option == "-lcuda":
        return "-l:libcuda.so.1"
    pattern = f"lib{option[2:]}.so.*" if re.fullmatch(r"-l\w+", option) else None
    found = sorted(path.name for directory in directories if pattern for path in directory.glob(pattern))
    return f"-l:{found[0]}" if found else option
