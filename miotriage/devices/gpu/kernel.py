"""A loaded kernel, launched through CuPy on the current stream."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from miotriage.devices.errors import KernelArgumentError, KernelCrash
from miotriage.devices.gpu.compiling import Binary
from miotriage.devices.gpu.errors import translate_gpu_error
from miotriage.devices.gpu.modules import FileModules

GPU_ERRORS = (driver.CUDADriverError, runtime.CUDARuntimeError)
# CuPy passes Python numbers as their widest C type.
_SIZES = {cupy.ndarray: 8, cupy.cuda.MemoryPointer: 8, type(None): 8, int: 8, float: 8, complex: 16, bool: 1}
_SIZES |= {np.dtype(code).type: np.dtype(code).itemsize for code in "?bhilqBHILQefd"}
_NUMPY_TYPES = np.ndarray, np.generic


class GpuKernel:
    may_starve = False

    def __init__(self, name: str, binary: Binary, modules: FileModules) -> None:
        self.name = name
        self.untraced = binary.untraced
        self._sizes = list(binary.parameter_sizes)
        self._function = modules.get_function(binary.image, binary.symbol)
        self._shared_limit = 0
        self._modules = modules
        located = (modules.get_variable(binary.image, variable) for variable in binary.variables)
        self._variables = [variable for variable in located if variable.nbytes]

    def __call__(self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], *, shared_mem: int = 0) -> None:
        if [_SIZES.get(type(argument)) or _get_argument_size(argument) for argument in args] != self._sizes:
            raise KernelArgumentError(f"{self.name} cannot be launched: {self._describe_argument_mismatch(args)}")
        try:
            if not (0 < len(grid) <= 3 and 0 < len(block) <= 3 and min(*grid, *block) > 0):
                raise OverflowError("each needs one to three positive sizes")
            if shared_mem > self._shared_limit:
                self._raise_shared_limit(shared_mem)
            for variable in self._variables:
                self._modules.synchronize_variable(variable)
            self._function(tuple(grid), tuple(block), _strip_struct_fields(args), shared_mem)
        except (*GPU_ERRORS, OverflowError) as error:
            launch = f"grid {tuple(grid)}, block {tuple(block)} and {shared_mem} bytes of dynamic shared memory"
            launch_error = KernelCrash(f"{self.name} cannot be launched with {launch}: {error}")
            raise query_sticky_error() or launch_error from None

    def _raise_shared_limit(self, nbytes: int) -> None:
        if not runtime.is_hip:  # HIP needs no opt-in for large shared memory
            driver.funcSetAttribute(self._function.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, nbytes)
        self._shared_limit = nbytes

    def _describe_argument_mismatch(self, args: Sequence[Any]) -> str:
        if len(args) != len(self._sizes):
            return f"it takes {len(self._sizes)} arguments, but was given {len(args)}"
        sizes = [_SIZES.get(type(argument)) or _get_argument_size(argument) for argument in args]
        index = next(index for index, size in enumerate(sizes) if size != self._sizes[index])
        description = f"argument {index + 1} ({type(args[index]).__name__})"
        if sizes[index] is None:
            return f"{description} is not a device array, a NumPy scalar or a NumPy array of one element"
        hint = "; pass a NumPy scalar such as np.int32(n)" if type(args[index]) in (int, float) else ""
        return f"{description} has {sizes[index]} bytes, but the parameter has {self._sizes[index]}{hint}"


def query_sticky_error() -> Exception | None:
    """Synchronizes. After a kernel has failed, every call in the context returns its error."""
    try:
        runtime.deviceSynchronize()
    except GPU_ERRORS as error:
        return translate_gpu_error(error) or KernelCrash(str(error))
    return None


def _strip_struct_fields(args: Sequence[Any]) -> tuple[Any, ...]:
    """To get a struct's address, CuPy has NumPy describe every field in Python, which is slower than a launch."""
    return tuple([arg.view(_get_void_dtype(arg.itemsize)) if type(arg) is np.ndarray else arg for arg in args])


@cache
def _get_void_dtype(nbytes: int) -> np.dtype:
    return np.dtype(f"V{nbytes}")


def _get_argument_size(argument: Any) -> int | None:
    if isinstance(argument, _NUMPY_TYPES):
        return argument.itemsize if argument.size == 1 else None
    return 8 if isinstance(argument, cupy.ndarray | cupy.cuda.texture.TextureObject) else None
