"""Patches the modules whose kernels a traced call launches, and reads the records of their invalid accesses."""

import ctypes
import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from miotriage.devices.errors import CompileError, InvalidAccess
from miotriage.devices.memory import SLOT_BITS, Buffer
from miotriage.devices.source import Source
from miotriage.devices.tracing.binary import api
from miotriage.devices.tracing.binary.cubins import Cubin
from miotriage.devices.tracing.ptx.records import BOUNDS, OUTCOMES, RECORD, ROWS, Site, read_records
from miotriage.devices.tracing.symbols import demangle_symbol

PATCH_SOURCE = Source(
    Path(__file__).resolve().with_name("patches.cu"),
    (("ROWS", str(ROWS)), ("OUTCOMES", str(len(OUTCOMES))), ("SLOT_BITS", str(SLOT_BITS))),
    ("--ptxas-options=-astoolspatch",),
)
_PATCHES = {3: b"miotriage_check_access", 14: b"miotriage_check_copy"}  # GLOBAL_MEMORY_ACCESS and MEMCPY_ASYNC
_SITE_RECORDS = ROWS * len(OUTCOMES)
_MAX_NAME_LENGTH = 200
# As in patches.cu.
STATE = np.dtype([("flags", "u4", 4), ("bounds", BOUNDS), ("records", RECORD, 2 * _SITE_RECORDS)])
_BOUNDS_OFFSET = STATE["flags"].itemsize


class DeviceState(Protocol):
    """The device memory that holds a STATE."""

    get_bounds: Callable[[], np.ndarray]
    order_streams: Callable[[], None]
    synchronize: Callable[[], None]

    @property
    def address(self) -> int: ...

    def build_patches(self) -> bytes: ...

    def write_bytes(self, offset: int, data: np.ndarray) -> None: ...

    def read_bytes(self, nbytes: int) -> np.ndarray: ...


class BinaryTracer:
    """A callback may not call CUDA, so the bounds are uploaded beforehand, whenever the buffers change."""

    def __init__(self, sanitizer: api.Sanitizer, state: DeviceState) -> None:
        self.failure: str | None = None  # why this process cannot patch
        self._on_launch: Callable[[str], None] | None = None
        self._sanitizer, self._state = sanitizer, state
        self._cubins: dict[int, Cubin | str] = {}  # by module; a string is why it cannot be read
        self._patches = b""
        self._contexts: set[int] = set()  # that have the patches
        self._patched_modules: set[int] = set()
        self._uploaded: np.ndarray | None = None
        self._is_own_launch: Callable[[], bool] | None = None  # set during a call
        self._is_patching = False
        self._launched: dict[tuple[int, str], None] = {}  # the modules and symbols of the call's patched launches
        self.untraced: str | None = None  # why some accesses of the latest call were not checked
        self.launch_count = 0  # of the call, including those of `device.kernel`
        self.has_foreign_launch = False
        sanitizer.on_callback = self._handle_callback
        for callback_id in api.MODULE_LOADED, api.MODULE_UNLOADING, *api.GRAPH_LAUNCHES:
            sanitizer.enable_callback(callback_id)

    def start_call(self, is_own_launch: Callable[[], bool], *, is_patching: bool) -> None:
        self.launch_count, self.has_foreign_launch, self._launched, self.untraced = 0, False, {}, None
        if is_patching and not (self._patches or self.failure):
            try:
                self._patches = self._state.build_patches()
            except CompileError as error:
                self.failure = f"its patches do not compile: {error}"
        self._is_own_launch, self._is_patching = is_own_launch, is_patching and not self.failure
        if self._is_patching:
            self._state.write_bytes(0, np.zeros(STATE.itemsize, np.uint8))
            self._uploaded = None
            self.upload_bounds()
            self._state.order_streams()
        else:
            self.unpatch_modules()
        self._sanitizer.enable_callback(api.LAUNCH_BEGIN)

    def finish_call(self) -> None:
        self._sanitizer.enable_callback(api.LAUNCH_BEGIN, is_enabled=False)
        self._is_own_launch, self._is_patching = None, False

    def trace_launches(self, work: Callable[[], None], on_launch: Callable[[str], None]) -> None:
        """During a call, calls `on_launch` with the symbol of each kernel that `work` launches, before it starts."""
        self._on_launch = on_launch
        try:
            work()
        finally:
            self._on_launch = None

    def upload_bounds(self) -> None:
        """The caller orders the streams before the next launch."""
        if self._is_patching and (bounds := self._state.get_bounds()) is not self._uploaded:
            self._state.write_bytes(_BOUNDS_OFFSET, bounds)
            self._uploaded = bounds

    def unpatch_modules(self) -> None:
        if self._patched_modules:
            self._state.synchronize()
        while self._patched_modules:
            try:
                self._sanitizer.unpatch_module(self._patched_modules.pop())
            except OSError as error:
                self.failure = str(error)

    @property
    def has_patched_launch(self) -> bool:
        """In the latest call."""
        return bool(self._launched)

    def drain_accesses(self, buffers: Mapping[int, Buffer]) -> list[InvalidAccess]:
        """Those of the latest call. It may set `untraced`."""
        if not self._launched:
            return []
        has_run, has_record = self._state.read_bytes(8).view(np.uint32)
        if not has_run:
            self.untraced = self.untraced or "the Sanitizer API reported no access of the target's own kernels"
        return list(self._read_accesses(buffers)) if has_record else []

    def _read_accesses(self, buffers: Mapping[int, Buffer]) -> Iterator[InvalidAccess]:
        records = self._state.read_bytes(STATE.itemsize).view(STATE)[0]["records"]
        for program_counter in np.unique(records["program_counter"][records["furthest"] > 0]).tolist():
            kernel = line = None
            for module, symbol in self._launched:
                with suppress(OSError):  # the module has been unloaded
                    if program_counter in (code := self._sanitizer.locate_function(module, symbol)):
                        kernel, cubin = _format_name(symbol), self._cubins.get(module)
                        line = (
                            cubin.find_line(symbol, program_counter - code.start) if isinstance(cubin, Cubin) else None
                        )
            selected = records.copy()
            selected["furthest"][records["program_counter"] != program_counter] = 0
            sites = Site(line, False, 0), Site(line, True, _SITE_RECORDS)
            yield from (replace(each, kernel=kernel) for each in read_records(selected.view(np.uint8), sites, buffers))

    def _handle_callback(self, callback_id: tuple[int, int], data: int) -> None:
        was_collecting = gc.isenabled()
        gc.disable()  # the finalizer of a target's stream, module or plan would call CUDA
        try:
            if callback_id == api.LAUNCH_BEGIN:
                self._handle_launch(api.LaunchData.from_address(data))
            elif callback_id in api.GRAPH_LAUNCHES:
                self.untraced = self.untraced or "the target launches a CUDA graph"
            else:
                self._handle_module(api.ModuleData.from_address(data), is_loaded=callback_id == api.MODULE_LOADED)
        except Exception as error:  # a callback cannot raise
            self.untraced = self.untraced or f"the target's own kernels cannot be traced: {error}"
        finally:
            if was_collecting:
                gc.enable()

    def _handle_module(self, data: api.ModuleData, *, is_loaded: bool) -> None:
        self._cubins.pop(data.module, None)
        self._patched_modules.discard(data.module)
        if is_loaded and data.cubin:
            try:
                self._cubins[data.module] = Cubin(
                    memoryview((ctypes.c_ubyte * data.cubin_size).from_address(data.cubin)).cast("B")
                )
            except (ValueError, IndexError) as error:
                self._cubins[data.module] = str(error)

    def _handle_launch(self, data: api.LaunchData) -> None:
        self.launch_count += 1
        symbol = (data.symbol or b"").decode(errors="replace")
        if self._on_launch:
            self._on_launch(symbol)
        if self._is_own_launch is None or self._is_own_launch():
            return
        self.has_foreign_launch = True
        if not self._is_patching or self.failure:
            reason = self.failure or "its earlier calls launched none"
            self.untraced = self.untraced or f"the target's own kernels cannot be traced: {reason}"
            return
        if data.context not in self._contexts:
            try:
                self._sanitizer.add_patches(self._patches, data.context)
            except OSError as error:
                self.failure = str(error)
                raise
            self._contexts.add(data.context)
        if data.module not in self._patched_modules:
            self._sanitizer.patch_module(data.module, _PATCHES)
            self._patched_modules.add(data.module)
        self._sanitizer.set_patch_argument(data.function, self._state.address)
        self._launched[data.module, symbol] = None
        cubin = self._cubins.get(data.module, "its code was not reported")
        if isinstance(cubin, str):
            self.untraced = self.untraced or f"{_format_name(symbol)} may use TMA: {cubin}"
        elif feature := cubin.unchecked_features.get(symbol):
            self.untraced = self.untraced or f"{_format_name(symbol)} uses {feature}"


def _format_name(symbol: str) -> str:
    return demangle_symbol(symbol)[:_MAX_NAME_LENGTH]
