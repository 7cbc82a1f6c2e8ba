"""Calls a function of a prebuilt shared library, with the library's allocations redirected to guarded buffers."""

import ctypes
import mmap
import os
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from functools import cached_property
from pathlib import Path
from typing import Any

from miotriage.devices.base import Device
from miotriage.devices.errors import CompileError, HostCrash
from miotriage.devices.host.library import HostLibrary, Operation
from miotriage.devices.host.linker import EXIT_FUNCTIONS, compile_runtime_file, compile_text, link_library
from miotriage.devices.host.loaded import LoadedProgram
from miotriage.devices.host.program import Program
from miotriage.devices.host.symbols import Export, SymbolTable, format_declaration
from miotriage.devices.launch import Launch

_HOOKS = Path(__file__).resolve().with_name("hooks.cpp")
_ALLOCATOR = re.compile(r"(?:cuda|hip)(Malloc|Free)(?:Async(?:_ptsz)?)?")
# Invalid value, configuration or function; no image for this GPU; out of resources; too large a cooperative launch.
_LAUNCH_ERRORS = (1, 9, 98, 209, 701, 720)
_DLINFO_LINK_MAP = 2
_CAN_PATCH_CODE = platform.machine() == "x86_64"
_LIBC = ctypes.CDLL(None)


class PrebuiltProgram(LoadedProgram):
    def __init__(self, device: Device, program: Program) -> None:
        super().__init__(device, program)
        assert program.library
        self._path, self._symbols = program.library, SymbolTable(program.library)
        self._exports: dict[tuple[str, int], Export] = {}
        self._entries: dict[tuple[str, str], HostLibrary] = {}  # by name and declaration
        self._patches: dict[HostLibrary, list[tuple[int, bytes]]] = {}

    def call_function(self, launch: Launch, name: str, arguments: Sequence[Any], result: Any) -> Any:
        entry, address = self._get_entry(name, arguments, result)

        def handle_request(operation: Operation, address: int, nbytes: int, text: str) -> int:
            response = self._handle_request(launch, operation, address, nbytes, text)
            return response or (operation == Operation.FREE and self._free_foreign_memory(entry, address))

        self._take_launch_error()
        try:
            with self._swap_patches(entry):
                value = entry.call_function(entry, address, arguments, handle_request)
        finally:
            self._allocations.report_unguarded(launch)
        if error := self._take_launch_error():
            raise HostCrash(f"{name} returned with the unchecked error `{error}`")
        self._check_freed_memory(launch)
        if self._has_hidden_runtime:
            launch.unguarded_memory = (
                f"the static CUDA runtime of {self._path.name} cannot be made to guard allocations"
            )
        return value

    def _get_entry(self, name: str, arguments: Sequence[Any], result: Any) -> tuple[HostLibrary, int]:
        if (key := (name, len(arguments))) not in self._exports:
            with self._device.suspend_timeout():
                _ = self._library  # its errors are clearer than those of nm
                self._exports[key] = self._symbols.find_export(name, len(arguments))
        export = self._exports[key]
        declaration = format_declaration(export, arguments, result)
        if (name, declaration) not in self._entries:
            with self._device.suspend_timeout():
                text = f"{declaration}#include <miotriage_entry.h>\nMIOTRIAGE_ENTRY(Exported())\n"
                objects = compile_text(text), compile_runtime_file(_HOOKS)
                entry = self._entries[name, declaration] = HostLibrary(link_library(Program(), objects), name)
                self._patches[entry] = list(self._prepare_patches(entry))
        return self._entries[name, declaration], _get_address(self._library[export.symbol])

    @cached_property
    def _library(self) -> ctypes.CDLL:
        if not self._path.is_file():
            raise CompileError(f"{self._path}: no such library; build it first, or with --build")
        try:
            return ctypes.CDLL(str(self._path))
        except OSError as error:
            raise CompileError(f"{self._path.name} cannot be loaded: {error}") from None

    @cached_property
    def _base_address(self) -> int:
        link_map = ctypes.POINTER(c_size_t)()
        _LIBC.dlinfo(c_void_p(self._library._handle), _DLINFO_LINK_MAP, ctypes.byref(link_map))
        return link_map[0]

    @cached_property
    def _has_hidden_runtime(self) -> bool:
        """Whether it may have a static CUDA runtime whose functions cannot be located or patched."""
        if "cudaMalloc" in self._symbols.definitions:
            return not _CAN_PATCH_CODE
        if self._device.name != "cuda":
            return False
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return content.find(b"cudaErrorMemoryAllocation") >= 0

    def _prepare_patches(self, entry: HostLibrary) -> Iterator[tuple[int, bytes]]:
        """Redirects an imported function in the global offset table, and a linked one by a jump at its start."""

        def find_hook(symbol: str) -> bytes | None:
            match = _ALLOCATOR.fullmatch(symbol)
            hook = f"miotriage_{match[1].lower()}" if match else symbol in EXIT_FUNCTIONS and f"__wrap_{symbol}"
            return _get_address(entry.handle[hook]).to_bytes(8, "little") if hook else None

        patches = [(offset, hook, 0) for symbol, offset in self._symbols.imports if (hook := find_hook(symbol))]
        if _CAN_PATCH_CODE:  # movabs r11, hook; jmp r11
            linked = ((offset, find_hook(symbol)) for symbol, offset in self._symbols.definitions.items())
            patches += ((offset, b"\x49\xbb%b\x41\xff\xe3" % hook, mmap.PROT_EXEC) for offset, hook in linked if hook)
        for offset, data, protection in patches:
            address = self._base_address + offset
            page = address - address % mmap.PAGESIZE
            flags = protection | mmap.PROT_READ | mmap.PROT_WRITE
            if _LIBC.mprotect(c_void_p(page), c_size_t(address + len(data) - page), flags):
                raise CompileError(f"{self._path.name}: its allocations cannot be redirected: mprotect failed")
            yield address, data

    @contextmanager
    def _swap_patches(self, entry: HostLibrary) -> Iterator[None]:
        """Applies the patches, or reverts them if they are applied. The library is unmodified between calls."""

        def swap_bytes() -> None:
            for index, (address, data) in enumerate(patches := self._patches[entry]):
                patches[index] = address, ctypes.string_at(address, len(data))
                ctypes.memmove(address, data, len(data))

        swap_bytes()
        try:
            yield
        finally:
            swap_bytes()

    def _free_foreign_memory(self, entry: HostLibrary, address: int) -> bool:
        if free := self._find_runtime_function("Free"):
            with self._swap_patches(entry):
                return not ctypes.CFUNCTYPE(c_int, c_void_p)(free)(address)
        return True

    def _take_launch_error(self) -> str | None:
        get_error, describe = map(self._find_runtime_function, ("GetLastError", "GetErrorString"))
        if get_error and describe and (status := ctypes.CFUNCTYPE(c_int)(get_error)()) in _LAUNCH_ERRORS:
            return os.fsdecode(ctypes.CFUNCTYPE(c_char_p, c_int)(describe)(status))
        return None

    def _find_runtime_function(self, suffix: str) -> int | None:
        """The address of the function, such as cudaFree for `Free`, in the runtime that the library uses."""
        symbol = f"{self._device.name}{suffix}"
        if offset := self._symbols.definitions.get(symbol):
            return self._base_address + offset
        return _get_address(function) if (function := getattr(self._library, symbol, None)) else None


def _get_address(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0
