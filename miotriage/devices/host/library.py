"""A loaded host library: the Python side of bridge.cpp and miotriage_entry.h."""

import _ctypes
import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_long, c_size_t, c_uint, c_void_p
from enum import IntEnum
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from miotriage.devices.arguments import Signature
from miotriage.devices.errors import CompileError, HostCrash, UnsupportedKernel

_ALIGNMENT = 64  # of the arguments
_MESSAGE_BYTES = 2048
_RAISED = -1
_MFD_CLOEXEC = 1
_FAILURES = {1: HostCrash, 2: UnsupportedKernel, 3: CompileError}
_CALLBACK = ctypes.CFUNCTYPE(c_long, c_int, c_void_p, c_size_t, c_char_p)
_copy_numbers = count(1)


class Operation(IntEnum):
    LAUNCH = 0
    ALLOCATE = 1
    FREE = 2
    CHECK_READ = 3
    CHECK_WRITE = 4
    UNTRACED = 5


Handler = Callable[[Operation, int, int, str], int]  # takes an address, a size and a text, as the operation needs


class LaunchRequest(ctypes.Structure):
    _fields_ = (
        ("kernel", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_size_t),
        ("arguments", c_void_p),
        ("stream", c_void_p),
        ("untraced", c_char_p),
    )


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", c_char_p), ("base", c_void_p), ("name", c_char_p), ("address", c_void_p))


def query_symbol(address: int) -> _SymbolInfo:
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(c_void_p(address), ctypes.byref(info))
    return info


class HostLibrary:
    """A private copy of the file, so that its static variables have their initial values."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path, name
        self._descriptor = ctypes.CDLL(None).memfd_create(b"miotriage-host", _MFD_CLOEXEC)  # conda's Python lacks it
        with os.fdopen(self._descriptor, "wb", closefd=False) as file:
            file.write(path.read_bytes())
        # The loader reuses a library that it could not unload if the name is equal, and descriptors are reused.
        prefix = f"{next(_copy_numbers):b}".replace("0", "/").replace("1", "./")
        try:
            self.handle = ctypes.CDLL(alias := f"/proc/self/{prefix}fd/{self._descriptor}")
        except OSError as error:
            os.close(self._descriptor)
            raise CompileError(f"{name} cannot be loaded: {str(error).removeprefix(f'{alias}: ')}") from None
        self.handle.miotriage_get_function.restype = c_void_p
        self.handle.miotriage_call.argtypes = *[c_void_p] * 4, _CALLBACK, c_char_p, c_size_t
        self.function: int = self.handle.miotriage_get_function() or 0
        self._signature = Signature(self.handle, name, max_bytes=None)
        self._result_kind, self._result_bytes = (c_int * 2).in_dll(self.handle, "miotriage_result")

    def find_function(self, other: "HostLibrary") -> int | None:
        """This library's copy of the function that `other` exposes, if both export it."""
        info = query_symbol(other.function)
        if info.address != other.function:
            return None
        symbol = getattr(self.handle, os.fsdecode(info.name), None)
        return ctypes.cast(symbol, c_void_p).value if symbol else None

    def call_function(self, owner: "HostLibrary", function: int, arguments: Sequence[Any], handler: Handler) -> Any:
        """Calls `function`, which has this library's signature, through the bridge of `owner`."""
        packed = self._signature.pack_arguments(arguments)
        memory = ctypes.create_string_buffer(len(packed) + _ALIGNMENT)
        address = ctypes.addressof(memory) + -ctypes.addressof(memory) % _ALIGNMENT
        ctypes.memmove(address, packed, len(packed))
        result, message = ctypes.create_string_buffer(self._result_bytes), ctypes.create_string_buffer(_MESSAGE_BYTES)
        errors: list[BaseException] = []
        lock = threading.Lock()

        def handle_request(operation: int, address: int | None, nbytes: int, text: bytes | None) -> int:
            try:
                with lock:  # the host code may have threads
                    request = Operation(operation), address or 0, nbytes, (text or b"").decode()
                    return _RAISED if errors else handler(*request)
            except BaseException as error:
                errors.append(error)
                return _RAISED

        failure = owner.handle.miotriage_call(
            self.handle.miotriage_thunk, function, address, result, _CALLBACK(handle_request), message, _MESSAGE_BYTES
        )
        if errors:
            raise errors[0]
        if failure:
            raise _FAILURES[failure](f"{self.name} {message.value.decode(errors='replace')}")
        return self._decode_result(result.raw)

    def close(self) -> None:
        _ctypes.dlclose(self.handle._handle)
        os.close(self._descriptor)

    def _decode_result(self, data: bytes) -> Any:
        kind = chr(self._result_kind)
        if kind in "iuP":
            return int.from_bytes(data, "little", signed=kind == "i")
        if kind in "bf":
            return np.frombuffer(data, f"{kind}{len(data)}")[0].item()
        return np.frombuffer(data, [("bytes", f"V{len(data)}")]) if kind == "V" else None
