"""Connects the tracer of prebuilt kernels to the CUDA device."""

from functools import cache, cached_property

import cupy
import numpy as np

from miotriage.devices.cuda.compiler import compile_patches
from miotriage.devices.cuda.device import CudaDevice
from miotriage.devices.tracing.binary.api import get_sanitizer
from miotriage.devices.tracing.binary.tracer import PATCH_SOURCE, STATE, BinaryTracer


class _PatchState:
    """A `DeviceState`. Its copies have a stream of their own, because the target may be capturing the current one."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self.get_bounds, self.order_streams, self.synchronize = (
            device._get_bounds,
            device.order_streams,
            device.synchronize,
        )

    @cached_property
    def address(self) -> int:
        self._memory, self._stream = self._device.allocate_memory(STATE.itemsize), cupy.cuda.Stream(non_blocking=True)
        self._device.synchronize()  # the pool may return memory that a queued kernel still uses
        return self._device.get_address(self._memory)

    def build_patches(self) -> bytes:
        with self._device.suspend_timeout():
            return compile_patches(PATCH_SOURCE, self._device.arch)

    def write_bytes(self, offset: int, data: np.ndarray) -> None:
        runtime = cupy.cuda.runtime
        copy = self.address + offset, data.ctypes.data, data.nbytes, runtime.memcpyHostToDevice
        self._device._call_checked(runtime.memcpyAsync, *copy, self._stream.ptr)

    def read_bytes(self, nbytes: int) -> np.ndarray:
        return self._device._read_bytes(self.address, nbytes)


@cache
def get_binary_tracer(device: CudaDevice) -> BinaryTracer | str:
    """A string is the reason why there is none."""
    sanitizer = get_sanitizer()
    try:
        return sanitizer if isinstance(sanitizer, str) else BinaryTracer(sanitizer, _PatchState(device))
    except OSError as error:
        return str(error)
