"""Turns g++'s errors into a CompileError, or into an UnsupportedKernel that names the construct."""

import linecache
import re
from itertools import islice
from pathlib import Path

from miotriage.devices.errors import CompileError, UnsupportedKernel
from miotriage.devices.host.program import ENTRY_FILE as FUNCTION_ENTRY_FILE
from miotriage.devices.source import Source

KERNEL_ENTRY_FILE = "<kernel name>"
_FIRST_ERROR = re.compile(
    r"^(?P<file>[^\s:][^:\n]*):(?P<line>\d+):(?:\d+:)? (?:fatal )?error: (?P<text>.*)$", re.MULTILINE
)
_LOCATION = re.compile(r"(?:^|from | at )(?P<file>/[^:\n]*):(?P<line>\d+)", re.MULTILINE)
_LIBRARIES = "cublas|cudnn|curand|cufft|cusparse|cusolver|nccl|rocblas|hipblas|rocwmma|miopen"
_UNKNOWN = r"' (?:was not declared|has not been declared|does not name a type)"
# The first group that matches is the construct.
_GPU_ONLY = re.compile(
    r"'(__builtin_amdgcn_\w+|__builtin_nontemporal_\w+|__nvvm_\w+|__cvta_\w+|ext_vector_type|__bf16|_BitInt)'"
    rf"|^((?:cooperative_groups|cuda[_/]|cub/|cutlass/|cute/|thrust/|hip/|ck/|torch/|{_LIBRARIES})\S*): No such file"
    rf"|^'((?:cuda|hip|cu)[A-Z]\w+|CU[a-z_]\w+|(?i:{_LIBRARIES})\w+|tex[123]D\w*){_UNKNOWN}"
    r"|^('\w+' (?:is not a member of|in namespace) '(?:cg|cooperative_groups|cuda)')"
    r"|^('(?:struct|class) cooperative_groups::.*' has no member named '\w+')"
    r"|static assertion failed: ((?:cooperative_groups |cuda::).*)"
)
_ARCHITECTURE_TEST = rb"\s*(?://.*\s*)*#\s*if.*\b(__CUDA_ARCH__|__HIP_DEVICE_COMPILE__|__gfx\w+)"
_MAX_LOG_LINES = 30


def reject_excluded_kernel(expanded: str, source: Source, name: str) -> None:
    """Raises UnsupportedKernel if the kernel's whole body is for GPUs only. It would run, and write nothing."""
    head = rf"\b{re.escape(name.partition('<')[0].rpartition('::')[2])}\s*\([^{{;]*\{{"
    if re.search(rf"{head}(?:\s|#.*\n|::host::launch_bounds[^;]*;|::host::begin_launch[^{{]*\{{)*\}}", expanded):
        for content in filter(None, source.scan_includes().contents.values()):
            if match := re.search(head.encode() + _ARCHITECTURE_TEST, content):
                raise UnsupportedKernel(
                    f"the body of {name} needs {match[1].decode()}, which the CPU device does not define"
                )


def _is_overloaded_by_device(log: str) -> bool:
    """Whether the first two locations, the definitions, have different execution spaces."""
    lines = (linecache.getline(match["file"], int(match["line"])) for match in islice(_LOCATION.finditer(log), 2))
    return {("__host__" in line, "__device__" in line) for line in lines} == {(True, False), (False, True)}


def classify_error(log: str, source: Source, name: str, shims: Path) -> Exception:
    error = _FIRST_ERROR.search(log)
    if not error:
        return CompileError(f"{source.path.name}: {log.strip()}")
    # An error inside a shim is reported at the user's line that caused it.
    locations = [error, *_LOCATION.finditer(log, 0, error.start()), *_LOCATION.finditer(log, error.end())]
    location = next(
        (location for location in locations if not location["file"].startswith((str(shims), "/usr/include/"))), error
    )
    for entry_file, noun in (KERNEL_ENTRY_FILE, "kernel"), (FUNCTION_ENTRY_FILE, "function"):
        if entry_file in (error["file"], location["file"]):
            return CompileError(f"{source.path.name}: no {noun} named {name}: {error['text']}")
    where = f"{Path(location['file']).name}:{location['line']}"
    if "host::inline_assembly" in error["text"]:
        return UnsupportedKernel(f"{where}: inline PTX or other assembly cannot run on the CPU device")
    if gpu_only := _GPU_ONLY.search(error["text"]):
        return UnsupportedKernel(f"{where}: the CPU device does not have {gpu_only[gpu_only.lastindex or 0]}")
    if error["text"].startswith("redefinition") and _is_overloaded_by_device(log[error.start() :]):
        return UnsupportedKernel(
            f"{where}: the CPU device does not have clang's overloading by __host__ and __device__"
        )
    if "host::ExtendedVector" in error["text"]:
        return UnsupportedKernel(f"{where}: the CPU device does not have this use of ext_vector_type: {error['text']}")
    return CompileError(
        "\n".join([f"{where}: {error['text']}", *log[error.end() :].strip().splitlines()[:_MAX_LOG_LINES]])
    )
