"""PyTorch's GPU allocations, served from `device.scratch` through two callbacks.

Everything runs on one stream, so a block can be used again as soon as it is freed.
"""

import ctypes
import functools
import gc
import traceback
from collections import defaultdict
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_void_p
from dataclasses import dataclass, field
from typing import Any

import torch

from miotriage.devices.errors import OutOfMemory
from miotriage.devices.target_device import TargetDevice

_POISON = 0xFF
_ALLOCATE = ctypes.CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)
_FREE = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)
_CURRENT_ALLOCATOR = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"  # c10::cuda::CUDACachingAllocator::allocator


@dataclass
class _Call:
    device: TargetDevice
    offered: dict[int, int] = field(default_factory=dict)  # an address, by size
    in_use: dict[int, Any] = field(default_factory=dict)  # scratch, by address; None for what was offered
    freed: defaultdict[int, list[Any]] = field(default_factory=lambda: defaultdict(list))  # scratch, by size


class GpuAllocator:
    """Outside `call_guarded`, PyTorch's native allocator is active if it can be restored, else CuPy's pool.

    The native one is needed because a custom one has no `cacheInfo`, without which cuDNN's benchmark search raises.
    """

    def __init__(self) -> None:
        import cupy

        self._cupy = cupy
        self.index: int = cupy.cuda.runtime.getDevice()
        self._call: _Call | None = None
        self._error: Exception | None = None  # a callback cannot raise
        self._pooled: dict[int, Any] = {}
        self._callbacks = _ALLOCATE(self._allocate_block), _FREE(self._free_block)
        self._current = _find_allocator_pointer()
        self._native = self._custom = self._current.value
        self._installed = not torch.cuda.is_initialized()
        if self._installed:
            addresses = (ctypes.cast(callback, c_void_p).value for callback in self._callbacks)
            torch._C._cuda_changeCurrentAllocator(torch._C._cuda_customAllocator(*addresses))
            self._custom, self._current.value = self._current.value, self._native
        torch.cuda.set_device(self.index)
        torch.cuda.init()

    def call_guarded(self, device: TargetDevice, work: Callable[[], object]) -> None:
        if not self._installed:
            raise RuntimeError(
                "PyTorch used the GPU before pytorch.place(device), so its allocations cannot be guarded"
            )
        # The BLAS workspaces persist until cleared, and this call needs its own.
        torch._C._cuda_clearCublasWorkspaces()
        call = self._call = _Call(device)
        self._current.value, self._error = self._custom, None
        try:
            work()
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # their tensors must be freed before the scratch
            if not self._error:
                raise
        finally:
            torch._C._cuda_clearCublasWorkspaces()
            if call.in_use:
                gc.collect()
            self._current.value, self._call = self._native, None
        if self._error:
            raise self._error
        if call.in_use:
            raise RuntimeError("a tensor that was allocated inside pytorch.guarded outlives the call")

    def register_output(self, address: int, nbytes: int) -> None:
        if self._call:
            self._call.offered = {nbytes: address}

    def _allocate_block(self, nbytes: int, index: int, stream: int | None) -> int | None:
        if not nbytes:
            return None
        try:
            return self._allocate_guarded(self._call, nbytes) if self._call else self._allocate_unguarded(nbytes).ptr
        except Exception as error:
            self._error = self._error or error
            return None

    def _allocate_guarded(self, call: _Call, nbytes: int) -> int:
        if address := call.offered.pop(nbytes, None):
            call.in_use[address] = None
            return address
        if call.freed[nbytes]:
            memory = call.freed[nbytes].pop()
            memory.memset_async(_POISON, nbytes)  # its margins retain any earlier corruption
        else:
            try:
                memory = call.device.scratch(nbytes).data
            except OutOfMemory:  # the arena slots are exhausted, as in a loop over many groups
                memory = self._allocate_unguarded(nbytes)
                memory.memset_async(_POISON, nbytes)
                return int(memory.ptr)
        call.in_use[memory.ptr] = memory
        return int(memory.ptr)

    def _allocate_unguarded(self, nbytes: int) -> Any:
        try:
            memory = self._cupy.cuda.alloc(nbytes)
        except MemoryError:
            raise OutOfMemory(f"out of GPU memory: PyTorch requested another {nbytes >> 20} MiB") from None
        self._pooled[memory.ptr] = memory
        return memory

    def _free_block(self, address: int, nbytes: int, index: int, stream: int | None) -> None:
        self._pooled.pop(address, None)
        if self._call and (memory := self._call.in_use.pop(address, None)) is not None:
            self._call.freed[nbytes].append(memory)


@functools.cache
def get_gpu_allocator() -> GpuAllocator:
    """One for the process, whichever targets share it."""
    return GpuAllocator()


def _find_allocator_pointer() -> c_void_p:
    """PyTorch's pointer to the active allocator. ROCm builds copy it, so there the custom allocator is permanent."""
    return c_void_p() if torch.version.hip else c_void_p.in_dll(ctypes.CDLL("libc10_cuda.so"), _CURRENT_ALLOCATOR)
