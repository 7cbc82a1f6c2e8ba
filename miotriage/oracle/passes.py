"""Launches kernels/fill.cu and kernels/check.cu over buffers and their margins, and reads their counters."""

from itertools import batched, zip_longest
from typing import NamedTuple

import numpy as np

from miotriage.devices.base import Device, struct_argument
from miotriage.devices.errors import VerificationError
from miotriage.devices.memory import SLOTS, Buffer
from miotriage.devices.source import Source
from miotriage.oracle import structs
from miotriage.oracle.structs import ACCURACY_COUNTERS, CHECK, ERROR_COUNTERS, FILL, SCRATCH, SPAN

VECTOR_BYTES = 16
SOURCES = {name: Source(structs.KERNELS / f"{name}.cu") for name in ("fill", "check")}

# The counters: executed blocks, an `ErrorCounters` per arena slot, and an `AccuracyCounters` per output.
_ERRORS_START = 8
_ACCURACY_START = _ERRORS_START + SLOTS * ERROR_COUNTERS.itemsize
_COUNTER_BYTES = _ACCURACY_START + 2 * ACCURACY_COUNTERS.size
_NO_ERRORS = bytes(_ACCURACY_START - _ERRORS_START)


class Pass(NamedTuple):
    struct: bytes
    blocks: int


class Counters(NamedTuple):
    errors: np.ndarray | None  # by slot; None if all are zero
    accuracy: bytes


_NO_PASS = Pass(b"", 0)


def compute_vector_range(buffer: Buffer) -> range:
    """The buffer and its margins. A margin that ends inside a vector is truncated to the vector boundary."""
    if buffer.address % VECTOR_BYTES:
        raise ValueError(f"{buffer.name} is not aligned to {VECTOR_BYTES} bytes")
    return range(-(buffer.before // VECTOR_BYTES), (buffer.nbytes + buffer.after) // VECTOR_BYTES)


class PassLauncher:
    def __init__(self, device: Device) -> None:
        self._device = device
        # On the CPU a block is one thread with a long memory range.
        self._block, self._vectors_per_block = ((1,), 1 << 13) if device.name == "cpu" else ((256,), 1 << 10)
        self._counters = device.allocate_memory(_COUNTER_BYTES)
        self._address = device.get_address(self._counters)
        self._counters_are_reset = False
        self._fill_count = 0
        self._expected_blocks = 0  # each fill starts the count at a new value, so that a stale count differs

    def get_accuracy_address(self, output_index: int) -> int:
        return self._address + _ACCURACY_START + output_index * ACCURACY_COUNTERS.size

    def create_pass(self, prefix: bytes, buffer: Buffer, span: range, poison: int) -> Pass:
        """`prefix` is a `Region` and its `Contents`. `span` counts vectors."""
        length = self._vectors_per_block
        blocks = (span.stop - 1) // length - span.start // length + 1
        counters = self._get_counters_address(buffer)
        return Pass(prefix + SPAN.pack(buffer.address, counters, span.start, span.stop, blocks, length, poison), blocks)

    def fill_buffers(self, passes: list[Pass]) -> None:
        """Also resets the counters."""
        self._fill_count += 1
        self._expected_blocks, self._counters_are_reset = self._fill_count << 32, True
        packed, blocks = zip(*passes, strict=True)
        arguments = FILL.pack(self._address, _COUNTER_BYTES // 8, self._expected_blocks, b"".join(packed))
        self._launch_kernel("fill", sum(blocks), arguments)

    def reset_counters(self) -> None:
        if not self._counters_are_reset:
            self._device.fill_bytes(self._address, 0, _COUNTER_BYTES)
            self._expected_blocks = 0
        self._counters_are_reset = False

    def check_buffers(self, output: Pass, inputs: list[Pass], scratch: list[Buffer]) -> None:
        """`output` holds an `OutputCheck`. Asynchronous."""
        margins = [SCRATCH.pack(b.address, self._get_counters_address(b), b.nbytes, b.before, b.after) for b in scratch]
        for passes, batch in zip_longest([(output, *inputs)], batched(margins, structs.CHECKED_SCRATCH), fillvalue=()):
            packed, blocks = zip(*(passes or [_NO_PASS]), strict=True)
            arguments = CHECK.pack(self._address, len(batch), packed[0], b"".join(packed[1:]), b"".join(batch))
            self._expected_blocks += (block_count := len(batch) + sum(blocks))
            self._launch_kernel("check", block_count, arguments)

    def read_counters(self) -> Counters:
        """Synchronizes the device."""
        counters = self._device.copy_to_host(self._counters).tobytes()
        if (executed_blocks := int.from_bytes(counters[:_ERRORS_START], "little")) != self._expected_blocks:
            raise VerificationError(
                f"the oracle's kernels did not all execute: their block counter is {executed_blocks:#x}, "
                f"and should be {self._expected_blocks:#x}"
            )
        errors = counters[_ERRORS_START:_ACCURACY_START]
        return Counters(
            None if errors == _NO_ERRORS else np.frombuffer(errors, ERROR_COUNTERS), counters[_ACCURACY_START:]
        )

    def _get_counters_address(self, buffer: Buffer) -> int:
        return self._address + _ERRORS_START + buffer.slot * ERROR_COUNTERS.itemsize

    def _launch_kernel(self, name: str, blocks: int, arguments: bytes) -> None:
        self._device.get_kernel(SOURCES[name], name)((blocks,), self._block, (struct_argument(arguments),))
