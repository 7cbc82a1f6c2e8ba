"""Measures a call's device time, excluding host latency between its launches.

Each sample is queued behind a kernel that waits for the host to finish queueing it, then a cache flush, then the two
events with the call between them. Unlike graph capture this places no constraint on the call, so it also times
PyTorch and Triton, which track the current stream separately.
"""

import ctypes
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cupy
import numpy as np

from miotriage.devices.base import Device
from miotriage.devices.source import Source

KERNELS = Source(Path(__file__).resolve().with_name("timing.cu"))
_CYCLES_PER_SECOND = 2e9  # approximate: it only bounds a wait
# A call that synchronizes blocks until the hold kernel times out, so the timeout is a few times the queueing time.
_HOLD_FACTOR = 4
_HOLD_SECONDS = 0.005, 0.2
_FLUSH_BLOCKS_PER_MULTIPROCESSOR = 8

Events = tuple[cupy.cuda.Event, cupy.cuda.Event]


def allocate_mapped_word() -> ctypes.c_uint64:
    """A zeroed word of host memory that kernels can read and write at the same address."""
    runtime = cupy.cuda.runtime
    word = ctypes.c_uint64.from_address(runtime.hostAlloc(8, runtime.hostAllocMapped))
    word.value = 0
    return word


class EventTimer:
    def __init__(self, device: Device, cache_bytes: int) -> None:
        self._device = device
        self._hold = device.get_kernel(KERNELS, "hold")
        self._flush = device.get_kernel(KERNELS, "flush")
        self._zeros = device.allocate_memory(2 * cache_bytes)  # 2x, because replacement is not strictly LRU
        device.fill_bytes(device.get_address(self._zeros), 0, self._zeros.nbytes)
        self._released = allocate_mapped_word()
        self._flag = np.uint64(ctypes.addressof(self._released))
        self._flush_grid = (device.multiprocessors * _FLUSH_BLOCKS_PER_MULTIPROCESSOR,)
        self._flush_arguments = self._zeros, np.uint64(self._zeros.nbytes // 16)
        self._unused_events: list[Events] = []

    def create_sampler(self, call: Callable[[], None]) -> Callable[[int], Iterator[float]]:
        """The returned function only queues its samples. Iterating over its result blocks until they finish."""
        call()  # compiles, loads and tunes
        self._device.synchronize()
        started = time.perf_counter()
        call()
        queueing_seconds = time.perf_counter() - started
        self._device.synchronize()
        cycles = np.int64(np.clip(_HOLD_FACTOR * queueing_seconds, *_HOLD_SECONDS) * _CYCLES_PER_SECOND)
        return lambda count: map(self._read_elapsed_ms, [self._queue_sample(call, cycles) for _ in range(count)])

    def _queue_sample(self, call: Callable[[], None], cycles: np.int64) -> Events:
        sequence_number = self._released.value + 1
        try:
            start, end = self._unused_events.pop() if self._unused_events else (cupy.cuda.Event(), cupy.cuda.Event())
            self._hold((1,), (1,), (self._flag, np.uint64(sequence_number), cycles))
            self._flush(self._flush_grid, (256,), self._flush_arguments)
            start.record()
            call()
            end.record()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise self._device.translate_error(error) or error from None
        finally:
            self._released.value = sequence_number
        return start, end

    def _read_elapsed_ms(self, events: Events) -> float:
        try:
            events[1].synchronize()
            ms: float = cupy.cuda.get_elapsed_time(*events)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise self._device.translate_error(error) or error from None
        self._unused_events.append(events)
        return ms
