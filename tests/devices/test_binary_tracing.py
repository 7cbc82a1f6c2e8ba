"""The tracer of prebuilt kernels. A mock of the Sanitizer API calls its real patches on the CPU device."""

import ctypes
import gc
import io
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from devices.compilers import require_compiler
from devices.harness import DIRECTORY, DeviceHarness, find_marked_line

from miotriage.devices.errors import CompileError
from miotriage.devices.source import Source
from miotriage.devices.tracing.binary import api
from miotriage.devices.tracing.binary.cubins import Cubin
from miotriage.devices.tracing.binary.tracer import PATCH_SOURCE, STATE, BinaryTracer
from miotriage.devices.tracing.ptx.records import create_bounds_table

READ, WRITE, ATOMIC, PREFETCH, ASYNC_COPY = 1, 2, 3, 9, -1
MODULE, CODE_START = 7, 1 << 40


@cache
def compile_cubin(file, name, arch="sm_90a"):
    return require_compiler("cuda").compile_kernel(Source(DIRECTORY / file), name, arch).image


def find_opcode(cubin, symbol, opcode):
    """The offset of the function's only instruction with `opcode`."""
    elffile = pytest.importorskip("elftools.elf.elffile")
    code = elffile.ELFFile(io.BytesIO(cubin)).get_section_by_name(f".text.{symbol}").data()
    (index,) = np.flatnonzero(np.frombuffer(code, np.uint16)[::8] & 0x1FF == opcode)
    return 16 * int(index)


class MockProcess:
    """Both the `Sanitizer` and the `DeviceState` of a tracer."""

    def __init__(self):
        self.harness = DeviceHarness("cpu", "patch_caller.cu")
        self.harness.source = replace(self.harness.source, defines=PATCH_SOURCE.defines)
        self.memory = np.zeros(STATE.itemsize, np.uint8)
        self.address, self.arena = self.memory.ctypes.data, self.harness.device.arena
        self.enabled, self.patched, self.argument = set(), set(), 0
        self.patch_module = lambda module, patches: self.patched.add(module)
        self.unpatch_module = self.patched.remove
        self.add_patches = self.order_streams = self.synchronize = lambda *arguments: None
        self.build_patches = lambda: b"cubin"
        self.locate_function = lambda module, symbol: range(CODE_START, CODE_START + (1 << 16))
        self.tracer = BinaryTracer(self, self)

    def enable_callback(self, callback_id, is_enabled=True):
        (self.enabled.add if is_enabled else self.enabled.discard)(callback_id)

    def set_patch_argument(self, function, address):
        self.argument = address

    def get_bounds(self):
        return create_bounds_table(self.arena.base, self.arena.buffers, 0)

    def write_bytes(self, offset, data):
        self.memory[offset : offset + data.nbytes] = data.view(np.uint8)

    def read_bytes(self, nbytes):
        return self.memory[:nbytes].copy()

    def send_callback(self, callback_id, data):
        if callback_id in self.enabled:
            self.on_callback(callback_id, ctypes.addressof(data))

    def load_module(self, cubin):
        self.send_callback(
            api.MODULE_LOADED, api.ModuleData(1, MODULE, len(cubin), ctypes.cast(cubin, ctypes.c_void_p))
        )

    def allocate_buffer(self, name, writable=False):
        return self.arena.allocate_buffer(name, 100, "wide", alignment=4, writable=writable).address

    def launch_kernel(self, address, size=4, flags=READ, *, symbol="copy", code_offset=0, threads=1):
        self.send_callback(api.LAUNCH_BEGIN, api.LaunchData(1, 0, 0, MODULE, 3, symbol.encode()))
        if MODULE in self.patched and address is not None:
            words = map(np.uint64, (self.argument, CODE_START + code_offset, address))
            self.harness.launch_kernel("call_patch", threads, *words, size, flags, traced=False)

    def call_target(self, function, *, is_patching=True, is_own=False):
        self.tracer.start_call(lambda: is_own, is_patching=is_patching)
        function()
        self.tracer.finish_call()
        return self.tracer.drain_accesses(self.arena.buffers)


@pytest.fixture
def process():
    process = MockProcess()
    process.load_module(compile_cubin("contract.cu", "copy"))
    return process


@pytest.mark.parametrize(
    ("offset", "size", "flags", "writable", "expected"),
    [
        (96, 4, READ, False, None),
        (96, 8, READ, False, ("read", "after", 4)),
        (-8, 4, READ, False, ("read", "before", 8)),
        (0, 4, WRITE, True, None),
        (0, 4, ATOMIC, False, ("write", "inside", None)),
        (200, 4, WRITE, True, ("write", "after", 104)),
        (200, 4, PREFETCH, False, None),
        (96, 16, ASYNC_COPY, False, None),
        (112, 16, ASYNC_COPY, False, ("read", "after", 28)),
    ],
)
def test_an_access_is_classified(process, offset, size, flags, writable, expected):
    address = process.allocate_buffer("x", writable)
    accesses = process.call_target(lambda: process.launch_kernel(address + offset, size, flags))
    assert [(a.tensor, a.access, a.side, a.bytes) for a in accesses] == ([("x", *expected)] if expected else [])
    assert process.call_target(lambda: process.launch_kernel(address)) == []
    assert process.tracer.untraced is None


def test_each_invalid_access_has_its_kernel_line_and_furthest_thread(process):
    x, y = process.allocate_buffer("x"), process.allocate_buffer("y", writable=True)
    load, store = (find_opcode(compile_cubin("contract.cu", "copy"), "copy", opcode) for opcode in (0x181, 0x186))

    def launch_both():
        process.launch_kernel(x, code_offset=load, threads=30)
        process.launch_kernel(y, flags=WRITE, code_offset=store, threads=26)

    assert {(a.tensor, a.bytes, a.kernel, a.where, a.thread) for a in process.call_target(launch_both)} == {
        ("x", 20, "copy", find_marked_line(DIRECTORY / "contract.cu", "copy reads"), (29, 0, 0)),
        ("y", 4, "copy", find_marked_line(DIRECTORY / "contract.cu", "copy writes"), (25, 0, 0)),
    }


def test_scratch_from_within_the_call_and_memory_outside_the_arena_are_valid(process):
    def launch_on_scratch():
        address = process.allocate_buffer("scratch")
        process.tracer.upload_bounds()
        process.launch_kernel(address)
        process.launch_kernel(process.address)
        process.launch_kernel(0, 16, ASYNC_COPY)

    assert (process.call_target(launch_on_scratch), process.tracer.untraced) == ([], None)


def test_own_kernels_and_calls_as_built_are_not_patched(process):
    def launch_valid():
        process.launch_kernel(process.address)

    process.call_target(launch_valid, is_own=True)
    assert (process.patched, process.tracer.launch_count, process.tracer.has_foreign_launch) == (set(), 1, False)
    process.call_target(launch_valid)
    assert process.patched == {MODULE}
    process.call_target(launch_valid, is_patching=False)
    assert process.patched == set()
    assert api.LAUNCH_BEGIN not in process.enabled


@pytest.mark.parametrize("step", ["build_patches", "add_patches", "patch_module", "set_patch_argument"])
def test_a_failure_of_the_api_sets_untraced(process, step):
    def fail_step(*arguments):
        raise (CompileError if step == "build_patches" else OSError)(f"{step} failed")

    setattr(process, step, fail_step)
    assert process.call_target(lambda: process.launch_kernel(process.address)) == []
    assert f"{step} failed" in process.tracer.untraced


def test_a_kernel_whose_patches_never_run_is_untraced(process):
    process.call_target(lambda: process.launch_kernel(None))
    assert "no access" in process.tracer.untraced


def test_no_garbage_is_collected_inside_a_callback(process):
    collector_states = []

    def launch_kernel():
        process.tracer.trace_launches(
            lambda: process.launch_kernel(None), lambda symbol: collector_states.append(gc.isenabled())
        )

    process.call_target(launch_kernel)
    assert (collector_states, gc.isenabled()) == ([False], True)


def test_a_graph_launch_is_untraced(process):
    process.call_target(lambda: process.send_callback(api.GRAPH_LAUNCHES[0], ctypes.c_int()))
    assert "graph" in process.tracer.untraced


@pytest.mark.parametrize(
    ("symbol", "expected"), [("store_tile", "uses TMA"), ("load_tile", "uses TMA"), ("add_bulk", "uses bulk copies")]
)
def test_a_kernel_with_accesses_that_no_patch_sees_is_untraced(process, symbol, expected):
    process.load_module(compile_cubin("bulk_copies.cu", "load_tile"))
    process.call_target(lambda: process.launch_kernel(process.address, symbol=symbol))
    assert process.tracer.untraced == f"{symbol} {expected}"


def test_a_module_that_cannot_be_read_is_untraced(process):
    process.load_module(b"not an ELF file")
    process.call_target(lambda: process.launch_kernel(process.address))
    assert "may use TMA" in process.tracer.untraced


def test_ordinary_kernels_have_no_unchecked_feature():
    assert Cubin(memoryview(compile_cubin("contract.cu", "copy"))).unchecked_features == {}


def test_the_patches_compile():
    cubin = require_compiler("cuda").compile_patches(PATCH_SOURCE, "sm_90")
    assert b".text.miotriage_check_access" in cubin and b".text.miotriage_check_copy" in cubin
