"""The subscription to the Sanitizer API. It must precede the CUDA context, so this module has no slow import."""

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from itertools import chain
from pathlib import Path

# Pairs of a callback domain and ID.
LAUNCH_BEGIN, MODULE_LOADED, MODULE_UNLOADING = (5, 1), (3, 9), (3, 10)
GRAPH_LAUNCHES = (1, 514), (1, 515)  # cuGraphLaunch and its _ptsz form
_LIBRARY = "libsanitizer-public.so"
_GVISOR_VERSION = "Sun Jan 10 15:06:54 PST 2016"  # the fixed build date that it reports
_CALLBACK = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_uint32, c_void_p)


class LaunchData(ctypes.Structure):
    """The start of Sanitizer_LaunchData."""

    _fields_ = (
        *((name, c_void_p) for name in ("context", "stream", "stream_handle", "module", "function")),
        ("symbol", c_char_p),
    )


class ModuleData(ctypes.Structure):
    """The start of Sanitizer_ResourceModuleData."""

    _fields_ = ("context", c_void_p), ("module", c_void_p), ("cubin_size", c_size_t), ("cubin", c_void_p)


class Sanitizer:
    """Its methods raise OSError if the API returns an error."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.on_callback: Callable[[tuple[int, int], int], None] = lambda callback_id, data: None
        self._library, self._handle = library, c_void_p()
        self._callback = _CALLBACK(lambda user_data, domain, number, data: self.on_callback((domain, number), data))
        self._call("sanitizerSubscribe", ctypes.byref(self._handle), self._callback, None)

    def enable_callback(self, callback_id: tuple[int, int], *, is_enabled: bool = True) -> None:
        self._call("sanitizerEnableCallback", is_enabled, self._handle, *callback_id)

    def add_patches(self, cubin: bytes, context: int) -> None:
        self._call("sanitizerAddPatches", cubin, c_void_p(context))

    def patch_module(self, module: int, patches: dict[int, bytes]) -> None:
        """`patches` has the name of a patch for each Sanitizer_InstructionId."""
        for instruction_id, name in patches.items():
            self._call("sanitizerPatchInstructions", instruction_id, c_void_p(module), name)
        self._call("sanitizerPatchModule", c_void_p(module))

    def unpatch_module(self, module: int) -> None:
        self._call("sanitizerUnpatchModule", c_void_p(module))

    def set_patch_argument(self, function: int, address: int) -> None:
        self._call("sanitizerSetCallbackData", c_void_p(function), c_void_p(address))

    def locate_function(self, module: int, symbol: str) -> range:
        """The program counters of its instructions."""
        start, size = c_uint64(), c_uint64()
        results = ctypes.byref(start), ctypes.byref(size)
        self._call("sanitizerGetFunctionPcAndSize", c_void_p(module), symbol.encode(), *results)
        return range(start.value, start.value + size.value)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise OSError(f"{name} returned status {status}")


@cache
def get_sanitizer() -> Sanitizer | str:
    """One per process, and it excludes CUPTI. A string is the reason why there is none."""
    if os.environ.get("MIOTRIAGE_TRACE_PREBUILT") != "1":  # patched cuDNN calls can hang, which is a false alarm
        return "MIOTRIAGE_TRACE_PREBUILT is not 1"
    if _GVISOR_VERSION in os.uname().version:
        return "the Sanitizer API does not work under gVisor"
    if not (path := _find_library()):
        return "the Sanitizer API is not installed (nvidia-cuda-sanitizer-api)"
    try:
        is_active = c_int()
        ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState(0, ctypes.byref(c_uint32()), ctypes.byref(is_active))
        return "the CUDA context was created too early" if is_active else Sanitizer(ctypes.CDLL(path))
    except OSError as error:
        return f"the Sanitizer API is unavailable, as it is under a profiler or a sanitizer: {error}"


def _find_library() -> str | None:
    """A wheel's, or else a toolkit's."""
    wheels = (path for directory in filter(None, sys.path) for path in Path(directory).glob(f"nvidia/*/lib/{_LIBRARY}"))
    roots = filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"))
    toolkits = (Path(root, "compute-sanitizer", _LIBRARY) for root in roots)
    return next(map(str, filter(Path.is_file, chain(wheels, toolkits))), None)
