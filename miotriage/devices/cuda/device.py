"""The CUDA device. Importing it opens no GPU."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from miotriage.devices.cuda.compiler import (
    INSTALL_HINT,
    TracedBinary,
    compile_kernel,
    format_architecture,
    get_compiler_version,
)
from miotriage.devices.errors import DeviceUnavailable, InvalidAccess, KernelCrash, RaceReport, merge_invalid_accesses

try:
    import cupy
    from cuda.bindings import driver
except ImportError as error:
    raise DeviceUnavailable(
        f"the CUDA device needs CuPy and cuda-bindings: {INSTALL_HINT}, or use --device cpu ({str(error).strip()})"
    ) from error

from miotriage.devices.base import Kernel
from miotriage.devices.cuda.barrier import create_context_barrier
from miotriage.devices.cuda.event_logs import EventLogs, LoggingKernel
from miotriage.devices.cuda.host_kernels import HostKernelFinder
from miotriage.devices.cuda.nvcc import build_host_library
from miotriage.devices.cuda.tensor_maps import check_tensor_map_layout
from miotriage.devices.gpu.compiling import Binary, GpuBuilder
from miotriage.devices.gpu.device import GpuDevice
from miotriage.devices.gpu.host_building import GpuHostBuilder
from miotriage.devices.gpu.kernel import GPU_ERRORS, GpuKernel
from miotriage.devices.gpu.modules import FileModules
from miotriage.devices.gpu.pages import MemoryCalls
from miotriage.devices.gpu.timer import allocate_mapped_word
from miotriage.devices.host.program import HostKernel, Program
from miotriage.devices.memory import Buffer
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source
from miotriage.devices.tracing.ptx.events.tables import SETTINGS_NAME, EventTable
from miotriage.devices.tracing.ptx.records import BOUNDS_NAME, RECORDS_NAME, create_bounds_table, read_records
from miotriage.devices.tracing.races.library import load_analyzer

runtime = cupy.cuda.runtime
_MAX_THREADS = 1024


class CudaDevice(GpuDevice):
    name = "cuda"

    def __init__(self, index: int, threads: int) -> None:
        if runtime.is_hip:
            raise DeviceUnavailable(f"the installed CuPy is built for ROCm: use --device hip, or {INSTALL_HINT}")
        super().__init__(index, threads)
        capability = cupy.cuda.Device(index).compute_capability
        self.arch = f"sm_{capability}"
        self.build_kernel = GpuBuilder(compile_kernel, format_architecture(int(capability[:-1]), int(capability[-1])))
        self.build_host_library = GpuHostBuilder(build_host_library, self.build_kernel.arch)
        self._host_kernels = HostKernelFinder(self, self.build_kernel, self._modules)
        self._record_flag = allocate_mapped_word()
        self._launched: dict[_TracedKernel, None] = {}  # since the last drain, in launch order
        self._bounded_buffers: dict[int, Buffer] | None = None
        self._bounds = np.empty(0)
        self._event_logs = EventLogs(self.arena)
        self._enqueue_barrier = create_context_barrier()

    def query_identity(self) -> dict[str, str]:
        version = runtime.driverGetVersion()
        return {
            "model": driver.cuDeviceGetName(256, self.index)[1].partition(b"\0")[0].decode(),
            "driver": f"CUDA {version // 1000}.{version % 1000 // 10}",
            "compiler": get_compiler_version(),
        }

    def find_host_kernel(self, program: Program, name: str, library: ctypes.CDLL, handle: int) -> HostKernel:
        return self._host_kernels.find_kernel(program, name, library, handle)

    def order_streams(self) -> None:
        stream = cupy.cuda.get_current_stream()
        if stream.ptr and self._call_checked(stream.is_capturing):  # the graph orders its nodes; a barrier would end it
            return
        self._call_checked(self._enqueue_barrier)

    def drain_invalid_accesses(self) -> list[InvalidAccess]:
        self.synchronize()
        launched, self._launched = self._launched, {}
        if not self._record_flag.value:
            return []
        self._record_flag.value = 0
        self._event_logs.discard_logs("a launch made an invalid access")
        accesses: list[InvalidAccess] = []
        for kernel in launched:
            data = self._read_bytes(kernel.records.address, kernel.records.nbytes)
            self.fill_bytes(kernel.records.address, 0, kernel.records.nbytes)
            records = read_records(data, kernel.sites, self.arena.buffers)
            accesses += (replace(access, kernel=kernel.name) for access in records)
        out_of_bounds = merge_invalid_accesses(access for access in accesses if access.side != "misaligned")
        if accesses and not out_of_bounds:
            first = accesses[0]
            raise KernelCrash(f"misaligned {first.access} of {first.tensor or 'memory'} at {first.where}")
        return out_of_bounds

    def start_race_analysis(self) -> Callable[[], RaceReport]:
        return self._call_checked(self._event_logs.start_analysis)

    def _load_kernel(self, source: Source, name: str, instrumentation: Instrumentation, **options: object) -> Kernel:
        if Instrumentation.RACES not in instrumentation:
            return super()._load_kernel(source, name, instrumentation, **options)
        analyzer_loader = threading.Thread(target=load_analyzer)  # it may compile, and so may the kernel
        analyzer_loader.start()
        try:
            kernel = self.get_kernel(source, name, Instrumentation.BOUNDS)
        finally:
            analyzer_loader.join()
        return _LoggedKernel(name, kernel, self)

    def _create_kernel(self, source: Source, name: str, binary: Binary) -> Kernel:
        if not isinstance(binary, TracedBinary):
            return super()._create_kernel(source, name, binary)
        if binary.tensor_map_use and (mismatch := check_tensor_map_layout()):
            reason = f"{binary.tensor_map_use} cannot be checked, because a descriptor's layout is unknown: {mismatch}"
            untraced = replace(self.build_kernel(source, name, Instrumentation.NONE), untraced=reason)
            return super()._create_kernel(source, name, untraced)
        reload = None if binary.max_threads else partial(self._load_kernel, source, name, Instrumentation.BOUNDS)
        return _TracedKernel(name, binary, self._modules[source], self, reload)

    def _get_bounds(self) -> np.ndarray:
        """Returns the same object until the arena's buffers change."""
        if self._bounded_buffers != self.arena.buffers:
            self._bounded_buffers = dict(self.arena.buffers)
            self._bounds = create_bounds_table(
                self.arena.base, self._bounded_buffers, ctypes.addressof(self._record_flag)
            )
        return self._bounds

    @staticmethod
    def create_memory_calls(index: int) -> MemoryCalls:
        properties, access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (properties.location, access.location):
            location.type, location.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, index
        minimum = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        return MemoryCalls(driver, "cu", properties, [access], minimum)

    @staticmethod
    def locate_variable(module: int, name: str) -> tuple[int, int]:
        status, address, nbytes = driver.cuModuleGetGlobal(module, name.encode())
        if status == driver.CUresult.CUDA_ERROR_NOT_FOUND and name not in (BOUNDS_NAME, RECORDS_NAME, SETTINGS_NAME):
            return 0, 0
        cupy.cuda.driver.check_status(int(status))
        return int(address), nbytes


class _TracedKernel(GpuKernel):
    def __init__(
        self,
        name: str,
        binary: TracedBinary,
        modules: FileModules,
        device: CudaDevice,
        reload: Callable[..., Kernel] | None,
    ) -> None:
        """`reload(threads=)` rebuilds the kernel for a block size at which the checks exceed the register limit."""
        super().__init__(name, binary, modules)
        self.sites = binary.sites
        self.records = modules.get_variable(binary.image, RECORDS_NAME)
        self._device = device
        self._bounds_address = modules.get_variable(binary.image, BOUNDS_NAME).address
        self._uploaded: np.ndarray | None = None
        self._upload_stream = 0
        settings_address = 0 if binary.events.unchecked else modules.get_variable(binary.image, SETTINGS_NAME).address
        self.logging = LoggingKernel(name, binary.events, settings_address)
        attribute = cupy.cuda.driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        self._max_threads = cupy.cuda.driver.funcGetAttribute(attribute, self._function.ptr)
        self._reload = reload
        self._by_threads: dict[int, Kernel] = {}

    def select_build(self, block: Sequence[int]) -> Kernel:
        """This kernel, or a build of it whose registers fit `block`."""
        threads = int(prod(block))
        if not (self._reload and self._max_threads < threads <= _MAX_THREADS):
            return self
        if threads not in self._by_threads:
            with self._device.suspend_timeout():
                self._by_threads[threads] = self._reload(threads=threads)
            self.untraced = self.untraced or self._by_threads[threads].untraced
        return self._by_threads[threads]

    def __call__(self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], *, shared_mem: int = 0) -> None:
        if (build := self.select_build(block)) is not self:
            build(grid, block, args, shared_mem=shared_mem)
            return
        device, stream = self._device, cupy.cuda.get_current_stream().ptr
        bounds = device._get_bounds()
        if bounds is not self._uploaded or stream != self._upload_stream:
            # A small copy from pageable memory is staged before the call returns, and is stream-ordered.
            copy = self._bounds_address, bounds.ctypes.data, bounds.nbytes, runtime.memcpyHostToDevice
            device._call_checked(runtime.memcpyAsync, *copy, stream)
            self._uploaded, self._upload_stream = bounds, stream
        device._launched[self] = None
        super().__call__(grid, block, args, shared_mem=shared_mem)


class _LoggedKernel:
    """Launches a kernel with its event logging enabled."""

    may_starve = False

    def __init__(self, name: str, kernel: Kernel, device: CudaDevice) -> None:
        self.untraced = kernel.untraced
        self._name, self._kernel, self._device = name, kernel, device

    def __call__(self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], *, shared_mem: int = 0) -> None:
        build = self._kernel.select_build(block) if isinstance(self._kernel, _TracedKernel) else self._kernel
        self.untraced = self.untraced or build.untraced
        if isinstance(build, _TracedKernel):
            logging = build.logging
        else:
            logging = LoggingKernel(self._name, EventTable(unchecked=build.untraced), 0)
        try:
            with self._device._event_logs.log_launch(logging, grid, block):
                build(grid, block, args, shared_mem=shared_mem)
        except GPU_ERRORS as error:
            raise self._device.translate_error(error) or error from None
