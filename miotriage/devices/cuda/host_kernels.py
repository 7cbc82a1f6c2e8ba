"""Substitutes traced kernels for those that a host library launches. Untraced launches stay with its runtime."""

import ctypes
import hashlib
import re
from collections.abc import Sequence
from ctypes import c_char_p, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

from miotriage.devices.base import Device, Kernel, struct_argument
from miotriage.devices.cuda.nvcc import get_host_units
from miotriage.devices.gpu.compiling import Binary, GpuBuilder
from miotriage.devices.gpu.modules import FileModules, Variable
from miotriage.devices.host.program import HostKernel, Program, UntracedLaunch
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source

_FAT_BINARY_HEADER_BYTES = 16  # the last 8 hold the size of the rest


class _RegisteredKernel(ctypes.Structure):
    _fields_ = (("symbol", c_char_p), ("fat_binary", c_void_p), ("module", c_void_p))


class HostKernelFinder:
    def __init__(self, device: Device, builder: GpuBuilder, modules: dict[Source, FileModules]) -> None:
        self._device, self._builder, self._modules = device, builder, modules
        self._binaries: dict[tuple[Source, str], Binary] = {}

    def find_kernel(self, program: Program, name: str, library: ctypes.CDLL, handle: int) -> HostKernel:
        registered = _RegisteredKernel.from_address(handle)
        symbol, address = registered.symbol.decode(), registered.fat_binary
        content = ctypes.string_at(address, _FAT_BINARY_HEADER_BYTES + c_uint64.from_address(address + 8).value)
        units = {each[1].fat_binary_digest: each for each in get_host_units(program, name, self._builder.arch)}
        if (digest := hashlib.sha256(content).hexdigest()) not in units:
            return _create_untraced_kernel(program.sources[0], symbol, "it was linked from a prebuilt object")
        source, unit = units[digest]
        kernel_name = unit.kernel_names[symbol]
        if (source, kernel_name) not in self._binaries:
            self._binaries[source, kernel_name] = self._builder(source, kernel_name, Instrumentation.BOUNDS)
        binary = self._binaries[source, kernel_name]
        if managed := next((each for each in binary.variables if _is_managed(unit.ptx, each)), None):
            return _create_untraced_kernel(source, kernel_name, f"it uses the managed variable {managed}")
        variables = [each for name in binary.variables if (each := _find_variable(library, handle, name)).address]

        def load_build(instrumentation: Instrumentation) -> Kernel | None:
            if not instrumentation:
                return None
            kernel = self._device.get_kernel(source, kernel_name, instrumentation)
            return _VariableSharingKernel(kernel, self._modules[source], variables) if variables else kernel

        def read_arguments(address: int) -> list[Any]:
            pointers = (c_void_p * len(binary.parameter_sizes)).from_address(address) if address else ()
            return [struct_argument(each) for each in map(ctypes.string_at, pointers, binary.parameter_sizes)]

        return HostKernel(source, kernel_name, load_build, read_arguments)


class _VariableSharingKernel:
    """Copies the host library's `__device__` and `__constant__` variables to the traced module, and back."""

    may_starve = False

    def __init__(self, kernel: Kernel, modules: FileModules, variables: Sequence[Variable]) -> None:
        self.untraced = kernel.untraced
        self._kernel, self._modules, self._variables = kernel, modules, variables

    def __call__(self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], *, shared_mem: int = 0) -> None:
        words = [int(word) for each in args for word in np.frombuffer(each.tobytes(), np.uint64, each.nbytes // 8)]
        for variable in self._variables:
            if any(0 <= word - variable.address < variable.nbytes for word in words):
                raise UntracedLaunch(f"it uses the variable {variable.name} both by name and through a pointer")
            self._modules.set_latest_copy(variable)
        self._kernel(grid, block, args, shared_mem=shared_mem)
        self.untraced = self._kernel.untraced
        for variable in self._variables:
            self._modules.synchronize_variable(variable)


def _create_untraced_kernel(source: Source, name: str, reason: str) -> HostKernel:
    def load_build(instrumentation: Instrumentation) -> None:
        raise UntracedLaunch(reason)

    return HostKernel(source, name, load_build, lambda address: [])


def _is_managed(ptx: str, variable: str) -> bool:
    return bool(re.search(rf"\.attribute\(\.managed\)[^;]* {re.escape(variable)}\b", ptx))


def _find_variable(library: ctypes.CDLL, handle: int, name: str) -> Variable:
    library.miotriage_find_variable.restype, nbytes = c_void_p, c_size_t()
    address = library.miotriage_find_variable(c_void_p(handle), name.encode(), ctypes.byref(nbytes))
    return Variable(name, address or 0, nbytes.value)
