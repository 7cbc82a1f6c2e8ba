"""The interface that the CPU, CUDA and HIP devices implement."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, ClassVar, NoReturn, Protocol

import numpy as np

from miotriage.devices.errors import InvalidAccess, RaceReport, UnsupportedKernel
from miotriage.devices.host.program import HostBuilder, HostKernel, Program
from miotriage.devices.memory import Arena
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source

Array = Any  # a NumPy array on the CPU, a CuPy array on a GPU


def struct_argument(data: bytes) -> np.ndarray:
    """A kernel's struct parameter, from its bytes."""
    return np.frombuffer(data, _get_struct_dtype(len(data)))


@cache
def _get_struct_dtype(nbytes: int) -> np.dtype:
    return np.dtype([("bytes", f"V{nbytes}")])


class Kernel(Protocol):
    untraced: str | None  # why this kernel's accesses are not checked although tracing was requested
    may_starve: bool  # its threads may wait for others that this device does not run concurrently

    def __call__(self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], *, shared_mem: int = 0) -> None:
        """As `cupy.RawKernel`: arguments are arrays, NumPy scalars or size-1 structured NumPy arrays."""


class KernelBuilder(Protocol):
    def __call__(self, source: Source, name: str, instrumentation: Instrumentation) -> object:
        """Fills the compile cache. It needs no device, so it can be pickled and called in any thread or process."""


def reject_host_code(program: Program, name: str) -> NoReturn:
    raise UnsupportedKernel("this device does not compile host code")


class Device(ABC):
    """Any call that waits for a kernel may raise GuardFault, KernelCrash or KernelHang.

    The constructor takes `(index, threads)`: the index among the visible GPUs, and the maximum host thread count.
    It raises DeviceUnavailable if the device cannot be used.
    """

    name: ClassVar[str]
    survives_faults: ClassVar[bool]  # whether the process can continue after one of those exceptions
    arch: str
    multiprocessors: int
    arena: Arena
    build_kernel: KernelBuilder
    build_host_library: HostBuilder

    def __init__(self) -> None:
        self.build_host_library = reject_host_code
        self.reverse_order = False  # the CPU device then runs blocks and threads last to first
        self.suspend_timeout: Callable[[], AbstractContextManager[object]] = nullcontext  # suspends the timeout
        self._kernels: dict[tuple[Source, str, Instrumentation], Kernel] = {}

    @classmethod
    @abstractmethod
    def count_devices(cls) -> int:
        """The number of visible devices."""

    def get_kernel(self, source: Source, name: str, instrumentation: Instrumentation = Instrumentation.NONE) -> Kernel:
        """Raises CompileError or UnsupportedKernel. A traced kernel checks its accesses against `arena.buffers`."""
        key = source, name, instrumentation
        if key not in self._kernels:
            with self.suspend_timeout():
                self._kernels[key] = self._load_kernel(source, name, instrumentation)
        return self._kernels[key]

    @abstractmethod
    def _load_kernel(self, source: Source, name: str, instrumentation: Instrumentation) -> Kernel: ...

    def find_host_kernel(self, program: Program, name: str, library: ctypes.CDLL, handle: int) -> HostKernel:
        """The kernel of a `LaunchRequest` from `library`, which is a copy of `build_host_library(program, name)`."""
        raise NotImplementedError

    def get_stream(self) -> int:
        """The handle of the stream on which kernels are launched."""
        return 0

    def order_with_stream(self, stream: int) -> AbstractContextManager[object]:
        """Orders the launches within it as if they were made on `stream`."""
        return nullcontext()

    def translate_error(self, error: Exception) -> Exception | None:
        """The GuardFault, KernelCrash or OutOfMemory, if any, that caused `error` in a target's library call."""
        return None

    @abstractmethod
    def query_identity(self) -> dict[str, str]:
        """`model`, `driver` and `compiler`, for the journal."""

    @abstractmethod
    def query_free_memory(self) -> int: ...

    @abstractmethod
    def create_view(self, address: int, dtype: np.dtype, shape: Sequence[int], strides: Sequence[int]) -> Array:
        """A view of device memory, with strides in elements. A type that the array library lacks becomes uint8."""

    @abstractmethod
    def allocate_memory(self, nbytes: int) -> Array:
        """Unguarded, uninitialised bytes, aligned to 256. Raises OutOfMemory."""

    @abstractmethod
    def get_address(self, array: Array) -> int: ...

    @abstractmethod
    def fill_bytes(self, address: int, value: int, nbytes: int) -> None:
        """Asynchronous, and ordered with launches."""

    @abstractmethod
    def copy_bytes(self, destination: int, source: int, nbytes: int) -> None:
        """Copies between two device ranges that do not overlap. Asynchronous, and ordered with launches."""

    @abstractmethod
    def copy_to_host(self, array: Array) -> np.ndarray: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    def order_streams(self) -> None:
        """Makes later work on any stream, even a non-blocking one, wait for all work that is queued. May block."""
        self.synchronize()

    @abstractmethod
    def drain_invalid_accesses(self) -> list[InvalidAccess]:
        """Synchronizes, and returns the accesses traced since the last call, one per tensor, access, side and line.

        Call it before the buffers are released.
        """

    def start_race_analysis(self) -> Callable[[], RaceReport]:
        """Takes the logs of the launches since the last call, and returns a function that waits for their analysis.

        Call it after `drain_invalid_accesses`. The analysis may overlap later launches.
        """
        return lambda: RaceReport(unchecked=f"the {self.name} device logs no accesses")

    @abstractmethod
    def create_sampler(self, call: Callable[[], None]) -> Callable[[int], Iterable[float]]:
        """Warms up `call`, and returns a function that takes `count` samples of its device time, in ms per call.

        On a GPU each sample starts from a flushed L2 and excludes host latency between launches. Only iterating
        over the samples blocks, so others can be queued first.
        """
