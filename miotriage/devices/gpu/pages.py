"""Guard pages through the virtual memory calls, which differ between CUDA and HIP only in name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from miotriage.devices.errors import DeviceUnavailable, OutOfMemory


@dataclass(frozen=True)
class MemoryCalls:
    """A vendor's bindings. Each call returns a tuple with its status first."""

    module: Any
    prefix: str  # of the functions' names
    properties: Any  # of an allocation on this GPU
    access: Any  # read and write, from this GPU
    minimum_granularity: Any  # the option of MemGetAllocationGranularity

    def __call__(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self.module, self.prefix + name)(*arguments)
        if status:
            raise RuntimeError(f"{self.prefix}{name}: {status.name}")
        return results[0] if results else None


class GpuPages:
    def __init__(
        self,
        calls: MemoryCalls,
        synchronize: Callable[[], None],
        translate_error: Callable[[Exception], Exception | None],
        free_cached: Callable[[], None],
    ) -> None:
        self._call = calls
        self._synchronize = synchronize
        self._translate_error = translate_error
        self._free_cached = free_cached
        self.granularity = int(calls("MemGetAllocationGranularity", calls.properties, calls.minimum_granularity))

    def reserve_range(self, nbytes: int, alignment: int) -> int:
        # HIP does not honour a large alignment, so reserve extra bytes and round up.
        try:
            address = int(self._call("MemAddressReserve", nbytes + alignment, 0, 0, 0))
        except RuntimeError as error:
            message = (
                f"cannot reserve {nbytes >> 40} TiB of address space for guard pages; is `ulimit -v` set? ({error})"
            )
            raise DeviceUnavailable(message) from error
        return address + -address % alignment

    def map_range(self, address: int, nbytes: int) -> None:
        try:
            self._create_mapping(address, nbytes)
        except RuntimeError as error:
            cause = self._translate_error(error)
            if isinstance(cause, OutOfMemory):
                self._free_cached()
                cause = OutOfMemory(f"the GPU cannot allocate another {nbytes >> 20} MiB")
            raise cause or error from None

    def unmap_range(self, address: int, nbytes: int) -> None:
        self._synchronize()
        self._call("MemUnmap", address, nbytes)

    def _create_mapping(self, address: int, nbytes: int) -> None:
        handle = self._call("MemCreate", nbytes, self._call.properties, 0)
        try:
            self._call("MemMap", address, nbytes, 0, handle, 0)
        finally:
            self._call("MemRelease", handle)  # the mapping keeps the memory alive
        try:
            self._call("MemSetAccess", address, nbytes, self._call.access, 1)
        except RuntimeError:
            self._call("MemUnmap", address, nbytes)
            raise
