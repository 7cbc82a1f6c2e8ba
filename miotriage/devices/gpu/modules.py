"""The loaded code of one source file."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
from cupy.cuda import driver, runtime

VariableLocator = Callable[[int, str], tuple[int, int]]  # see GpuDevice.locate_variable


class Variable(NamedTuple):
    name: str
    address: int
    nbytes: int


class FileModules:
    """A file's non-template kernels share a module, but each template instance and traced kernel has its own.

    To behave as one program, the file's `__device__` variables are copied to the module that launches next.
    """

    def __init__(self, locate: VariableLocator) -> None:
        self._locate = locate
        self._handles: dict[bytes, int] = {}
        self._latest_copies: dict[str, Variable] = {}

    def get_function(self, image: bytes, symbol: str) -> Any:
        module = cupy.cuda.Module()
        module.ptr = self._load_module(image)
        try:
            return module.get_function(symbol)
        finally:
            module.ptr = 0  # otherwise CuPy unloads it, which prints a traceback once a kernel has faulted

    def get_variable(self, image: bytes, name: str) -> Variable:
        return Variable(name, *self._locate(self._load_module(image), name))

    def set_latest_copy(self, variable: Variable) -> None:
        self._latest_copies[variable.name] = variable

    def synchronize_variable(self, variable: Variable) -> None:
        latest_copy = self._latest_copies.get(variable.name, variable)
        if latest_copy != variable:
            stream = cupy.cuda.get_current_stream().ptr
            runtime.memcpyAsync(
                variable.address, latest_copy.address, variable.nbytes, runtime.memcpyDeviceToDevice, stream
            )
        self._latest_copies[variable.name] = variable

    def _load_module(self, image: bytes) -> int:
        if image not in self._handles:
            self._handles[image] = driver.moduleLoadData(image)
        return self._handles[image]
