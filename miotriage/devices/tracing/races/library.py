"""Builds and loads the native analyzer. The structs are those of native/interface.h."""

import ctypes
import functools
import hashlib
import subprocess
from ctypes import c_uint32, c_uint64, c_void_p
from enum import IntEnum, auto
from pathlib import Path

from miotriage.cache import get_or_build_file
from miotriage.devices.toolchain import (
    ToolchainUnavailable,
    get_compiler_command,
    query_toolchain,
    read_cpu_info,
    run_compiler,
)
from miotriage.devices.tracing.races.events import NATIVE_DIRECTORY

NONE = 0xFFFFFFFF
_MAX_ERROR_LENGTH = 500
_FLAGS = (
    *("-std=gnu++20", "-O2", "-ftree-vectorize", "-march=native", "-pipe"),
    *("-fPIC", "-shared", "-pthread", "-fvisibility=hidden"),
)


class Issue(IntEnum):
    NONE = 0
    DIVERGENT_BARRIER = auto()
    CALLER_NOT_IN_MASK = auto()
    EXITED_LANE = auto()
    SHARED_RACE = auto()
    GLOBAL_RACE = auto()
    UNINITIALIZED = auto()
    SHARED_SYNCHRONIZATION = auto()
    GLOBAL_SYNCHRONIZATION = auto()
    CONVERGENCE = auto()
    REDUNDANT_READ = auto()
    INCOMPARABLE_VALUES = auto()
    DEADLOCK = auto()
    INVALID_LOG = auto()
    RESOURCE_LIMIT = auto()
    LOG_OVERFLOW = auto()
    GLOBAL_LOG_OVERFLOW = auto()


class Launch(ctypes.Structure):
    _fields_ = (
        *(
            (name, c_void_p)
            for name in ("sites", "events", "counts", "sampled_blocks", "global_reads", "global_writes")
        ),
        *((name, c_uint32) for name in ("site_count", "block_count", "thread_count", "capacity")),
        *((name, c_uint32) for name in ("global_read_count", "global_write_count", "dropped_write_count")),
    )


class Finding(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("issue", "site", "thread", "other_site", "other_thread", "launch")),
        *((name, c_uint64) for name in ("address", "block", "other_block")),
    )


def build_analyzer() -> Path | str:
    """Fills the compile cache. Returns the library, or why it cannot be built."""
    command = get_compiler_command()

    def write_library(library: Path) -> None:
        run_compiler(command, *_FLAGS, str(NATIVE_DIRECTORY / "analyzer.cpp"), "-o", str(library))

    try:
        sources = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(NATIVE_DIRECTORY.iterdir())))
        key = "race analyzer", query_toolchain(command).digest, read_cpu_info(), _FLAGS, sources.hexdigest()
        return get_or_build_file(key, ".so", write_library)
    except ToolchainUnavailable as error:
        return f"the race analyzer needs {error}"
    except subprocess.CalledProcessError as error:
        return f"{command[-1]} cannot build the race analyzer: {error.stderr.strip()[:_MAX_ERROR_LENGTH]}"
    except OSError as error:
        return f"cannot build the race analyzer in the cache (MIOTRIAGE_CACHE) or temporary directory (TMPDIR): {error}"


@functools.cache
def load_analyzer() -> ctypes.CDLL | str:
    """Returns the library, or why there is none. The first call may compile it."""
    path = build_analyzer()
    if isinstance(path, str):
        return path
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        return f"cannot load the race analyzer: {error}"
    library.miotriage_start_analysis.argtypes = ctypes.POINTER(Launch), c_uint32, c_uint32
    library.miotriage_start_analysis.restype = c_void_p
    library.miotriage_finish_analysis.argtypes = c_void_p, ctypes.POINTER(Finding), c_uint32
    library.miotriage_finish_analysis.restype = c_uint32
    return library
