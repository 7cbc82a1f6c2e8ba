"""Guard pages through mmap."""

import contextlib
import ctypes
import gc
import mmap
import os
import weakref
from ctypes import c_int, c_long, c_size_t, c_void_p
from pathlib import Path

import psutil

from miotriage.devices.errors import DeviceUnavailable, OutOfMemory

CGROUP = Path("/sys/fs/cgroup")
_PROT_NONE = 0
_MAP_FIXED = 0x10
_MAP_NORESERVE = 0x4000
_ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
_FAILED = c_void_p(-1).value
_MAX_UNCHECKED_BYTES = 16 << 20

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = c_void_p
_libc.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_long
_libc.munmap.argtypes = c_void_p, c_size_t
_libc.madvise.argtypes = _libc.mprotect.argtypes = c_void_p, c_size_t, c_int


def query_available_memory() -> int:
    """The machine's available bytes, capped by the cgroup's remaining limit."""
    available = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError, KeyError):  # no limit
        used = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())
        available = min(available, int((CGROUP / "memory.max").read_text()) - int(used["anon"]))
    return available


def require_memory(nbytes: int) -> None:
    """Raises OutOfMemory early: Linux would overcommit, and later invoke the OOM killer."""
    if nbytes > _MAX_UNCHECKED_BYTES and nbytes > (available := query_available_memory()):
        raise OutOfMemory(f"{nbytes >> 20} MiB of memory are needed and {available >> 20} MiB are free")


def map_lazily(nbytes: int) -> mmap.mmap:
    """Zeros that take memory only where they are written."""
    memory = mmap.mmap(-1, nbytes, _ANONYMOUS)
    with contextlib.suppress(OSError):  # a kernel without huge pages
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


class HostPages:
    granularity = mmap.PAGESIZE

    def __init__(self) -> None:
        self.spans: dict[int, int] = {}  # the size of each mapped span, by its address

    def reserve_range(self, nbytes: int, alignment: int) -> int:
        start = _libc.mmap(None, nbytes + alignment, _PROT_NONE, _ANONYMOUS, -1, 0)
        if start == _FAILED:
            gc.collect()  # only seven arenas fit the address space, and unreachable devices may hold some
            start = _libc.mmap(None, nbytes + alignment, _PROT_NONE, _ANONYMOUS, -1, 0)
        if start == _FAILED:
            raise DeviceUnavailable(
                f"cannot reserve {nbytes >> 40} TiB of address space for guard pages "
                f"({os.strerror(ctypes.get_errno())}): is it limited by `ulimit -v`?"
            )
        weakref.finalize(self, _libc.munmap, start, nbytes + alignment).atexit = False
        return int(start + -start % alignment)

    def map_range(self, address: int, nbytes: int) -> None:
        require_memory(nbytes)
        if _libc.mprotect(address, nbytes, mmap.PROT_READ | mmap.PROT_WRITE):
            raise OutOfMemory(f"cannot map {nbytes} bytes: {os.strerror(ctypes.get_errno())}")
        _libc.madvise(address, nbytes, mmap.MADV_HUGEPAGE)
        self.spans[address] = nbytes

    def unmap_range(self, address: int, nbytes: int) -> None:
        _libc.mmap(address, nbytes, _PROT_NONE, _ANONYMOUS | _MAP_FIXED, -1, 0)
        del self.spans[address]
