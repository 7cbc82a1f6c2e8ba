"""A kernel that host code launches. It is compiled into a library of its own, as any other kernel."""

import ctypes
import os
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from miotriage.devices.base import struct_argument
from miotriage.devices.cpu.compiler import ClosureKernel
from miotriage.devices.cpu.kernel import CpuContext, CpuKernel
from miotriage.devices.errors import UnsupportedKernel
from miotriage.devices.host.program import HostKernel, Program
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source


class _Descriptor(ctypes.Structure):
    """KernelDescriptor of include/host/launch.h."""

    _fields_ = (
        ("runner_type", c_char_p),
        ("name", c_char_p),
        ("source_index", c_size_t),
        ("closure_bytes", c_size_t),
        ("variables", ctypes.POINTER(c_size_t * 2)),
        ("run_thread", c_void_p),
    )


def find_host_kernel(
    context: CpuContext,
    build: Callable[[Source, ClosureKernel, Instrumentation], Path],
    program: Program,
    name: str,
    handle: int,
) -> HostKernel:
    descriptor = _Descriptor.from_address(handle)
    source, variables = program.sources[descriptor.source_index], range(*descriptor.variables.contents)
    symbol = f"_Z{descriptor.runner_type.decode().removesuffix('E')}3runEv"
    launcher = name if "<" in name and source == program.find_entry_source(name) else None
    closure = ClosureKernel(os.fsdecode(descriptor.name), symbol, descriptor.closure_bytes, launcher)

    def load_kernel(instrumentation: Instrumentation) -> CpuKernel:
        path = build(source, closure, instrumentation)
        return _HostLaunchedKernel(context, path, source, closure.function_name, instrumentation, variables)

    def read_arguments(addresses: int) -> list[Any]:
        return [struct_argument(ctypes.string_at(c_size_t.from_address(addresses).value, closure.nbytes))]

    return HostKernel(source, closure.function_name, load_kernel, read_arguments)


class _HostLaunchedKernel(CpuKernel):
    """Between launches, the host library's copy of the file's `__device__` variables is the current one."""

    def __init__(
        self,
        context: CpuContext,
        path: Path,
        source: Source,
        name: str,
        instrumentation: Instrumentation,
        host_variables: range,
    ) -> None:
        super().__init__(context, path, source, name, instrumentation)
        self._host_variables = host_variables
        if len(host_variables) != len(self._own_variables):
            raise UnsupportedKernel(f"{source.path.name}: its __device__ variables differ between host and device code")

    def __call__(self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], *, shared_mem: int = 0) -> None:
        self._variables.mark_latest(self._host_variables)
        try:
            super().__call__(grid, block, args, shared_mem=shared_mem)
        finally:
            self._variables.copy_latest_to(self._host_variables)
            self._variables.mark_latest(self._own_variables)  # the host library may be unloaded
