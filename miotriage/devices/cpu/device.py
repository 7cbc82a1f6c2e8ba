"""The CPU device: GPU source, compiled for the host and run under the same guards."""

import ctypes
import platform
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from miotriage.devices.base import Device, Kernel
from miotriage.devices.cpu.compiler import ClosureKernel, Compiler
from miotriage.devices.cpu.host_kernel import find_host_kernel
from miotriage.devices.cpu.kernel import CpuContext, CpuKernel
from miotriage.devices.cpu.pages import HostPages, query_available_memory, require_memory
from miotriage.devices.cpu.runtime import load_runtime
from miotriage.devices.cpu.tracer import Tracer
from miotriage.devices.errors import DeviceUnavailable, InvalidAccess, OutOfMemory, RaceReport
from miotriage.devices.host.program import HostKernel, Program
from miotriage.devices.memory import Arena
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source
from miotriage.devices.toolchain import read_cpu_info
from miotriage.devices.tracing.races.library import load_analyzer

_ALIGNMENT = 256


class _Memory:
    """Exposes raw bytes to NumPy, and keeps the arena's address space reserved while a view exists."""

    def __init__(self, address: int, nbytes: int, pages: HostPages) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": (nbytes,), "typestr": "|u1"}
        self._pages = pages


class CpuDevice(Device):
    name = "cpu"
    survives_faults = True
    arch = "x86_64"
    multiprocessors = 4  # fixed, so that a target's choices do not depend on the host

    def __init__(self, index: int = 0, threads: int = 1) -> None:
        super().__init__()
        if (platform.system(), platform.machine()) != ("Linux", self.arch):
            raise DeviceUnavailable(
                f"the CPU device needs Linux on x86-64, not {platform.system()} on {platform.machine()}"
            )
        self._compiler = Compiler()
        self.build_kernel = self._compiler.build_kernel
        self.build_host_library = self._compiler.build_host_library
        runtime = load_runtime()
        self._pages = HostPages()
        self.arena = Arena(self._pages)
        if not runtime.miotriage_prepare():
            raise DeviceUnavailable("the CPU device cannot reserve memory for its threads' stacks")
        self._context = CpuContext(self, Tracer(runtime, self.arena, self._pages), max(1, threads))

    @classmethod
    def count_devices(cls) -> int:
        return 1

    def _load_kernel(self, source: Source, name: str, instrumentation: Instrumentation) -> Kernel:
        return CpuKernel(
            self._context, self._build_for_loading(source, name, instrumentation), source, name, instrumentation
        )

    def find_host_kernel(self, program: Program, name: str, library: ctypes.CDLL, handle: int) -> HostKernel:
        return find_host_kernel(self._context, self._build_for_loading, program, name, handle)

    def _build_for_loading(self, source: Source, kernel: str | ClosureKernel, instrumentation: Instrumentation) -> Path:
        if Instrumentation.RACES in instrumentation:
            load_analyzer()  # it may compile, and the timeout is suspended here
        return self._compiler.build_kernel(source, kernel, instrumentation)

    def query_identity(self) -> dict[str, str]:
        model = read_cpu_info().get("model name", self.arch)
        return {"model": model, "driver": f"Linux {platform.release()}", "compiler": self._compiler.version}

    def query_free_memory(self) -> int:
        return query_available_memory()

    def create_view(self, address: int, dtype: np.dtype, shape: Sequence[int], strides: Sequence[int]) -> np.ndarray:
        itemsize = np.dtype(dtype).itemsize
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if all(shape) else 0
        memory = np.asarray(_Memory(address, max(1, span * itemsize), self._pages))
        return np.ndarray(shape, dtype, memory, strides=[stride * itemsize for stride in strides])

    def allocate_memory(self, nbytes: int) -> np.ndarray:
        require_memory(nbytes)
        try:
            block = np.empty(nbytes + _ALIGNMENT, np.uint8)
        except MemoryError as error:
            raise OutOfMemory(str(error)) from None
        return block[-block.ctypes.data % _ALIGNMENT :][:nbytes]

    def get_address(self, array: np.ndarray) -> int:
        return array.ctypes.data

    def fill_bytes(self, address: int, value: int, nbytes: int) -> None:
        ctypes.memset(address, value, nbytes)

    def copy_bytes(self, destination: int, source: int, nbytes: int) -> None:
        ctypes.memmove(destination, source, nbytes)

    def copy_to_host(self, array: np.ndarray) -> np.ndarray:
        return np.array(array)

    def synchronize(self) -> None:
        """Launches are synchronous."""

    def drain_invalid_accesses(self) -> list[InvalidAccess]:
        return self._context.tracer.drain_accesses()

    def start_race_analysis(self) -> Callable[[], RaceReport]:
        return self._context.event_logs.start_analysis()

    def create_sampler(self, call: Callable[[], None]) -> Callable[[int], list[float]]:
        def take_sample() -> float:
            started, initial_kernel_seconds = time.perf_counter(), self._context.kernel_seconds
            call()
            # A target that launches no CpuKernel, such as PyTorch, is timed by the call's wall time.
            return 1000 * (self._context.kernel_seconds - initial_kernel_seconds or time.perf_counter() - started)

        call()
        return lambda count: [take_sample() for _ in range(count)]
