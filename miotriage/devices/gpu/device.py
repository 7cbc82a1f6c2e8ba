"""A GPU accessed through CuPy. No call here makes CuPy compile a kernel of its own."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from miotriage.devices.base import Array, Device, Kernel
from miotriage.devices.errors import DeviceUnavailable, KernelCrash, OutOfMemory
from miotriage.devices.gpu.compiling import Binary, GpuBuilder
from miotriage.devices.gpu.errors import translate_gpu_error
from miotriage.devices.gpu.kernel import GPU_ERRORS, GpuKernel, query_sticky_error
from miotriage.devices.gpu.modules import FileModules
from miotriage.devices.gpu.pages import GpuPages, MemoryCalls
from miotriage.devices.gpu.timer import EventTimer
from miotriage.devices.memory import Arena, Pages
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source


class GpuDevice(Device):
    survives_faults = False
    build_kernel: GpuBuilder

    def __init__(self, index: int, threads: int) -> None:
        super().__init__()
        self.index = index
        try:
            runtime.setDevice(index)
            runtime.free(0)  # creates the context
        except GPU_ERRORS as error:
            raise DeviceUnavailable(f"{self.name} device {index} cannot be used: {error}") from error
        self.multiprocessors = runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, index)
        self._pool = cupy.get_default_memory_pool()
        self._modules: dict[Source, FileModules] = defaultdict(lambda: FileModules(self.locate_variable))
        pages = GpuPages(
            self.create_memory_calls(index), self.synchronize, self.translate_error, self._pool.free_all_blocks
        )
        self.arena = Arena(self.adapt_pages(pages))

    @staticmethod
    @abstractmethod
    def create_memory_calls(index: int) -> MemoryCalls: ...

    @staticmethod
    @abstractmethod
    def locate_variable(module: int, name: str) -> tuple[int, int]:
        """The address and size of a loaded module's variable; zeros if the compiler dropped it."""

    @staticmethod
    def adapt_pages(pages: Pages) -> Pages:
        """Wraps `pages` if the vendor's runtime restricts mappings."""
        return pages

    def _get_cache_bytes(self) -> int:
        """The size of the last-level cache."""
        return runtime.deviceGetAttribute(runtime.cudaDevAttrL2CacheSize, self.index)

    @classmethod
    def count_devices(cls) -> int:
        try:
            return runtime.getDeviceCount() if runtime.is_hip == (cls.name == "hip") else 0
        except GPU_ERRORS:
            return 0

    def translate_error(self, error: Exception) -> Exception | None:
        # A library may report a failed context with an unrelated error, such as CUDNN_STATUS_EXECUTION_FAILED.
        return query_sticky_error() or translate_gpu_error(error)

    def get_stream(self) -> int:
        return cupy.cuda.get_current_stream().ptr

    @contextmanager
    def order_with_stream(self, stream: int) -> Iterator[None]:
        runtime.setDevice(self.index)  # the host code may call from a new thread
        is_other = stream != self.get_stream()
        if is_other:
            self.synchronize()
        yield
        if is_other:
            self.synchronize()

    def query_free_memory(self) -> int:
        return self._call_checked(runtime.memGetInfo)[0] + self._pool.free_bytes()

    def create_view(self, address: int, dtype: np.dtype, shape: Sequence[int], strides: Sequence[int]) -> Array:
        if dtype.type.__name__.startswith("float8"):
            dtype = np.dtype(np.uint8)
        byte_strides = [stride * dtype.itemsize for stride in strides]
        _, nbytes = _compute_extent(shape, byte_strides, dtype.itemsize)
        memory = cupy.cuda.UnownedMemory(address, nbytes, self, self.index)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), byte_strides)

    def allocate_memory(self, nbytes: int) -> Array:
        try:
            return self._call_checked(cupy.empty, nbytes, np.uint8)
        except cupy.cuda.memory.OutOfMemoryError:
            self.arena.unmap_unused_slots()
        try:
            return self._call_checked(cupy.empty, nbytes, np.uint8)
        except cupy.cuda.memory.OutOfMemoryError:
            raise OutOfMemory(f"the GPU cannot allocate another {nbytes >> 20} MiB") from None

    def get_address(self, array: Array) -> int:
        return array.data.ptr

    def fill_bytes(self, address: int, value: int, nbytes: int) -> None:
        if nbytes:
            self._call_checked(runtime.memsetAsync, address, value, nbytes, cupy.cuda.get_current_stream().ptr)

    def copy_bytes(self, destination: int, source: int, nbytes: int) -> None:
        stream = cupy.cuda.get_current_stream().ptr
        self._call_checked(runtime.memcpyAsync, destination, source, nbytes, runtime.memcpyDeviceToDevice, stream)

    def copy_to_host(self, array: Array) -> np.ndarray:
        if array.size == 0:
            return np.empty(array.shape, array.dtype)
        low, high = _compute_extent(array.shape, array.strides, array.itemsize)
        data = self._read_bytes(array.data.ptr + low, high - low)
        return np.ndarray(array.shape, array.dtype, data, -low, array.strides)

    def synchronize(self) -> None:
        self._call_checked(runtime.deviceSynchronize)

    def create_sampler(self, call: Callable[[], None]) -> Callable[[int], Iterator[float]]:
        return self._event_timer.create_sampler(call)

    @cached_property
    def _event_timer(self) -> EventTimer:
        return EventTimer(self, self._get_cache_bytes())

    def _load_kernel(self, source: Source, name: str, instrumentation: Instrumentation, **options: object) -> Kernel:
        binary = self.build_kernel(source, name, instrumentation, **options)
        try:
            return self._create_kernel(source, name, binary)
        except GPU_ERRORS as error:
            raise self.translate_error(error) or KernelCrash(f"{name} cannot be loaded: {error}") from None

    def _create_kernel(self, source: Source, name: str, binary: Binary) -> Kernel:
        return GpuKernel(name, binary, self._modules[source])

    def _read_bytes(self, address: int, nbytes: int) -> np.ndarray:
        data = np.empty(nbytes, np.uint8)
        self.synchronize()
        self._call_checked(runtime.memcpy, data.ctypes.data, address, nbytes, runtime.memcpyDeviceToHost)
        return data

    def _call_checked(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Any runtime call can report an earlier kernel's asynchronous error."""
        try:
            return function(*arguments)
        except GPU_ERRORS as error:
            raise self.translate_error(error) or error from None


def _compute_extent(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """The byte range that an array spans, relative to its first element."""
    low, high = 0, itemsize
    for size, stride in zip(shape, strides, strict=True):
        if size and stride < 0:
            low += (size - 1) * stride
        elif size:
            high += (size - 1) * stride
    return low, high
