"""A device whose kernels do nothing, for observing which launches a target makes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from math import prod
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from miotriage.devices.base import Array, Device, Kernel, KernelBuilder, reject_host_code
from miotriage.devices.host.program import HostBuilder
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source


class _NullKernel:
    untraced: str | None = None
    may_starve = False

    def __call__(self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], *, shared_mem: int = 0) -> None:
        pass


def _create_placeholder_array(address: int, dtype: np.dtype, shape: Sequence[int], strides: Sequence[int]) -> Array:
    byte_strides = tuple(stride * dtype.itemsize for stride in strides)
    return SimpleNamespace(dtype=dtype, shape=tuple(shape), strides=byte_strides, size=prod(shape))


@dataclass(frozen=True)
class NullDevice:
    """The subset of `Device` that a `TargetDevice` uses."""

    name: str
    arch: str
    multiprocessors: int
    build_kernel: KernelBuilder
    create_view: Callable[[int, np.dtype, Sequence[int], Sequence[int]], Array] = _create_placeholder_array
    build_host_library: HostBuilder = reject_host_code
    suspend_timeout = nullcontext

    @classmethod
    def from_device(cls, device: Device, *, share_memory: bool = False) -> Self:
        """With `share_memory`, arrays view `device`'s memory. Otherwise they have no data, and the result pickles."""
        array = device.create_view if share_memory else _create_placeholder_array
        return cls(
            device.name, device.arch, device.multiprocessors, device.build_kernel, array, device.build_host_library
        )

    def get_stream(self) -> int:
        return 0

    def get_kernel(self, source: Source, name: str, instrumentation: Instrumentation = Instrumentation.NONE) -> Kernel:
        return _NullKernel()
