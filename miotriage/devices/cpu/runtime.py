"""The runtime library, and the structs of runtime/runtime.h and runtime/tracer.cpp."""

import ctypes
import enum
import functools
from ctypes import c_char, c_char_p, c_int, c_size_t, c_ssize_t, c_uint, c_uint64, c_void_p

from miotriage.devices.cpu.compiler import Compiler
from miotriage.devices.tracing.races.events import MAX_SITES

REGIONS = 512
MAX_RECORDS = 4096
Index = c_uint * 3
SPACES = (None, "shared", "local")  # the tensor name of each host::Space


class SharedVariable(ctypes.Structure):
    _fields_ = (("symbol", c_char_p), ("logged_address", c_size_t), ("nbytes", c_ssize_t))


class SiteTable(ctypes.Structure):
    _fields_ = (
        ("count", c_uint),
        ("is_full", c_uint),
        ("sites", c_uint64 * MAX_SITES),
        ("instructions", c_size_t * MAX_SITES),
        ("slots", c_uint64 * 2 * (2 * MAX_SITES)),
    )


class EventLog(ctypes.Structure):
    _fields_ = (
        ("sites", ctypes.POINTER(SiteTable)),
        ("blocks", ctypes.POINTER(c_uint64)),
        ("events", c_void_p),
        ("counts", c_void_p),
        ("thresholds", ctypes.POINTER(c_uint)),
        ("global_events", c_void_p * 2),
        ("global_counts", c_uint64 * 2),
        *((name, c_uint) for name in ("block_count", "capacity", "global_capacity", "has_wide_warp_operation")),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("run_thread", "shared_variables", "log")),
        ("shared_variable_count", c_size_t),
        *((name, c_size_t) for name in ("library", "code_start", "code_end")),
        *((name, Index) for name in ("grid", "block")),
        *((name, c_uint) for name in ("static_shared", "dynamic_shared", "warp_size", "host_threads")),
        *((name, c_uint) for name in ("reverse", "reverse_blocks")),
    )


class Failure(enum.IntEnum):
    NONE = 0
    FAULT = 1
    CRASH = 2
    DIVERGENCE = 3
    STOPPED = 4


class Outcome(ctypes.Structure):
    _fields_ = (
        ("failure", c_int),
        ("write", c_int),
        ("address", c_size_t),
        ("backtrace", c_size_t * 8),
        ("other_site", c_size_t),
        *((name, Index) for name in ("block", "thread", "other_thread")),
        ("reason", c_char * 256),
    )


class AccessRecord(ctypes.Structure):
    _fields_ = (
        *((name, c_size_t) for name in ("site", "address", "nbytes", "distance")),
        ("array", c_char_p),
        *((name, c_int) for name in ("space", "side", "write")),
        ("block", Index),
        ("thread", Index),
    )


@functools.cache
def load_runtime() -> ctypes.CDLL:
    """One per process, since it owns the signal handlers. Kernels link to it when they are loaded."""
    library = ctypes.CDLL(str(Compiler().build_runtime()), ctypes.RTLD_GLOBAL)
    library.miotriage_launch.argtypes = ctypes.POINTER(Launch), c_char_p, c_size_t, ctypes.POINTER(Outcome)
    library.miotriage_prepare.restype = ctypes.c_bool
    return library
