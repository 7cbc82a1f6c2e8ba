"""Packs a launch's arguments, rejecting those that a GPU would silently misread."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from miotriage.devices.errors import KernelArgumentError, KernelCrash

MAX_BYTES = 32764
_KINDS = {"P": "a pointer", "i": "an integer", "f": "a float", "V": "a struct or 16-bit float"}


class Parameter(NamedTuple):
    kind: str
    size: int
    offset: int


class Signature:
    """Reads the `Signature` of cpu/include/host/entry.h or host/include/miotriage_entry.h."""

    def __init__(self, library: ctypes.CDLL, kernel: str, max_bytes: int | None = MAX_BYTES) -> None:
        self._kernel, self._max_bytes = kernel, max_bytes
        self.warp_size, count = (ctypes.c_int * 2).in_dll(library, "miotriage_signature")
        fields = (ctypes.c_int * (2 + 3 * (count + 1))).in_dll(library, "miotriage_signature")
        *self._parameters, end = (
            Parameter(chr(fields[index]), fields[index + 1], fields[index + 2]) for index in range(2, len(fields), 3)
        )
        self._nbytes = end.offset

    def pack_arguments(self, arguments: Sequence[Any]) -> bytes:
        if len(arguments) != len(self._parameters):
            raise KernelArgumentError(
                f"{self._kernel} takes {len(self._parameters)} arguments and was given {len(arguments)}"
            )
        if self._max_bytes and self._nbytes > self._max_bytes:
            raise KernelCrash(f"{self._kernel} takes {self._nbytes} bytes of arguments; the limit is {MAX_BYTES}")
        packed = bytearray(self._nbytes)
        for number, (argument, (kind, size, offset)) in enumerate(zip(arguments, self._parameters, strict=True), 1):
            value = _encode_argument(argument, kind, size)
            if value is None or len(value) != size:
                raise KernelArgumentError(
                    f"argument {number} of {self._kernel} must be {_KINDS[kind]} of {size} bytes, "
                    f"not {_describe_argument(argument)}"
                )
            packed[offset : offset + size] = value
        return bytes(packed)


def get_gpu_address(argument: Any) -> int | None:
    """None unless `argument` is a CuPy array or pointer."""
    is_cupy = type(argument).__module__.partition(".")[0] == "cupy"
    return getattr(getattr(argument, "data", argument), "ptr", None) if is_cupy else None


def _encode_argument(argument: Any, kind: str, size: int) -> bytes | None:
    if isinstance(argument, np.ndarray):
        if argument.dtype.names and argument.size == 1 and kind == "V":
            return argument.tobytes()
        # A 64-bit integer, or a struct that wraps a pointer, may receive an array.
        return argument.ctypes.data.to_bytes(8, "little") if kind != "f" else None
    if (address := get_gpu_address(argument)) is not None:
        return address.to_bytes(8, "little") if kind != "f" else None
    if argument is None:
        return bytes(8) if kind == "P" else None
    if isinstance(argument, (int, np.integer)) and kind in "iP":
        # CuPy passes a Python int as 64 bits, and a narrower parameter reads the low ones.
        argument_bytes = 8 if isinstance(argument, int) else argument.itemsize
        bits, value = 8 * size, int(argument)
        fits = argument_bytes >= size and -(1 << bits - 1) <= value < 1 << bits
        return (value % (1 << bits)).to_bytes(size, "little") if fits else None
    if isinstance(argument, (np.generic, float, int, complex)):
        scalar = np.asarray(argument)
        return scalar.tobytes() if kind == "V" or (kind == "f") == (scalar.dtype.kind == "f") else None
    return None


def _describe_argument(argument: Any) -> str:
    if isinstance(argument, np.ndarray):
        return f"a struct of {argument.nbytes} bytes" if argument.dtype.names else "an array"
    if type(argument) is float:
        return f"the Python float {argument}, which is passed as 8 bytes (use np.float32 for a float)"
    return repr(argument) if isinstance(argument, (np.generic, int)) else f"a {type(argument).__name__}"
