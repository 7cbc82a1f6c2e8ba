"""The device memory that launches log events to, and its transfer to the race analyzer.

A launch gets a large region, since its event count is not known beforehand. Only the used part is copied to the host.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from miotriage.devices.errors import RaceReport
from miotriage.devices.memory import Arena, Buffer
from miotriage.devices.tracing.ptx.events.tables import (
    COUNTERS,
    MAX_BATCH_EVENTS,
    ROW_BYTES,
    EventTable,
    LogCounters,
    LogSettings,
    pack_settings,
)
from miotriage.devices.tracing.races.analysis import start_analysis
from miotriage.devices.tracing.races.events import GLOBAL_EVENT, WARP_SIZE, LaunchLog
from miotriage.devices.tracing.races.sampling import GLOBAL_LOG_CAPACITY, MAX_SAMPLED_BLOCKS, select_blocks

_MAX_REGIONS = 4  # a further launch waits until their logs have been copied
_MAX_REGION_BYTES = 640 << 20  # 72,000 events for each thread of three blocks of 384
_MIN_REGION_BYTES = 16 << 20
_MEMORY_PER_REGION_BYTE = 128  # limits the regions' share of a small GPU
_MAX_HOST_BYTES = 2 << 30  # of one analysis
_MAX_WARPS = 32
_WARP_COUNT_BYTES = 4 * WARP_SIZE

# Offsets in a region, which starts with the counters. The counts end where the writes start, so one copy gets both.
_GLOBAL_LOG_BYTES = GLOBAL_LOG_CAPACITY * GLOBAL_EVENT.itemsize + ROW_BYTES
_WRITES_OFFSET = ROW_BYTES + MAX_SAMPLED_BLOCKS * _MAX_WARPS * _WARP_COUNT_BYTES
_READS_OFFSET = _WRITES_OFFSET + _GLOBAL_LOG_BYTES
_EVENTS_OFFSET = _READS_OFFSET + _GLOBAL_LOG_BYTES


class LoggingKernel(NamedTuple):
    name: str
    table: EventTable
    settings_address: int


class _Region(NamedTuple):
    address: int
    nbytes: int
    counters: cupy.cuda.PinnedMemoryPointer  # their copy on the host


class _Launch(NamedTuple):
    kernel: LoggingKernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    sampled_blocks: Sequence[int]
    warp_count: int  # of all sampled blocks
    buffers: Sequence[Buffer]
    settings: LogSettings
    region: _Region
    stream: int


class EventLogs:
    """Its methods raise the runtime's errors."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._free_regions: list[_Region] = []
        self._launches: list[_Launch] = []  # whose logs are still on the device
        self._logs: list[LaunchLog] = []
        self._host_bytes = 0
        self._unchecked: str | None = None
        self._discard_reason: str | None = None

    @contextmanager
    def log_launch(self, kernel: LoggingKernel, grid: Sequence[int], block: Sequence[int]) -> Iterator[None]:
        """Enables `kernel`'s logging for the one launch that the body makes on the current stream."""
        self._discard_reason = None
        launch = self._prepare_launch(kernel, tuple(map(int, grid)), tuple(map(int, block)))
        if launch is None:
            yield
            return
        region, stream = launch.region, launch.stream
        settings = pack_settings(launch.settings, launch.sampled_blocks, launch.buffers)
        # A small copy from pageable memory is staged before the call returns.
        source = ctypes.addressof(ctypes.c_char.from_buffer(settings))
        runtime.memsetAsync(region.address, 0, COUNTERS.size, stream)
        runtime.memcpyAsync(kernel.settings_address, source, len(settings), runtime.memcpyHostToDevice, stream)
        try:
            yield
            runtime.memcpyAsync(region.counters.ptr, region.address, COUNTERS.size, runtime.memcpyDeviceToHost, stream)
            self._free_regions.remove(region)
            self._launches.append(launch)
        finally:
            runtime.memsetAsync(kernel.settings_address, 0, 8, stream)  # the capacity

    def discard_logs(self, reason: str) -> None:
        """The launches must have finished."""
        self._free_regions += (launch.region for launch in self._launches)
        self._launches, self._logs, self._host_bytes, self._unchecked = [], [], 0, None
        self._discard_reason = reason

    def start_analysis(self) -> Callable[[], RaceReport]:
        """The launches must have finished."""
        self._copy_logs()
        logs, unchecked = self._logs, self._discard_reason or self._unchecked
        self._logs, self._host_bytes, self._unchecked, self._discard_reason = [], 0, None, None
        return start_analysis(logs, unchecked)

    def _add_unchecked(self, kernel: LoggingKernel, reason: str) -> None:
        self._unchecked = self._unchecked or f"{kernel.name}: {reason}"

    def _prepare_launch(self, kernel: LoggingKernel, grid: tuple[int, ...], block: tuple[int, ...]) -> _Launch | None:
        """None if it will not be logged. The region stays free until the launch has succeeded."""
        if kernel.table.unchecked:
            self._add_unchecked(kernel, kernel.table.unchecked)
            return None
        block_warps = -(-prod(block) // WARP_SIZE)
        if not (0 < len(grid) <= 3 and 0 < min(grid) <= max(grid) < 1 << 31 and 0 < block_warps <= _MAX_WARPS):
            return None  # the launch will be refused
        stream = cupy.cuda.get_current_stream().ptr
        if stream and runtime.streamIsCapturing(stream):  # each replay would write to a region that is in other use
            self._add_unchecked(kernel, "its launch was captured in a graph")
            return None
        # A kernel has one table of settings, so its launches must not overlap.
        may_overlap = any(
            launch.kernel.settings_address == kernel.settings_address and launch.stream != stream
            for launch in self._launches
        )
        if may_overlap or not (self._free_regions or self._allocate_region()):
            runtime.deviceSynchronize()
            self._copy_logs()
        if not self._free_regions:
            self._add_unchecked(kernel, "the GPU has no memory for its event log")
            return None
        region = self._free_regions[-1]
        blocks = select_blocks(grid) if kernel.table.logs_blocks else ()
        warp_count = len(blocks) * block_warps
        settings = LogSettings(
            capacity=(region.nbytes - _EVENTS_OFFSET) // (max(warp_count, 1) * ROW_BYTES) - MAX_BATCH_EVENTS,
            counters=region.address,
            counts=region.address + _WRITES_OFFSET - warp_count * _WARP_COUNT_BYTES,
            events=region.address + _EVENTS_OFFSET,
            global_reads=region.address + _READS_OFFSET,
            global_writes=region.address + _WRITES_OFFSET,
            arena=self._arena.base,
        )
        buffers = tuple(self._arena.buffers.values())
        return _Launch(kernel, grid, block, blocks, warp_count, buffers, settings, region, stream)

    def _allocate_region(self) -> bool:
        if len(self._launches) == _MAX_REGIONS:
            return False
        free_bytes, total_bytes = runtime.memGetInfo()
        nbytes = min(_MAX_REGION_BYTES, max(total_bytes // _MEMORY_PER_REGION_BYTE, _MIN_REGION_BYTES))
        if free_bytes < 2 * nbytes:
            return False
        self._free_regions.append(_Region(runtime.malloc(nbytes), nbytes, cupy.cuda.alloc_pinned_memory(COUNTERS.size)))
        return True

    def _copy_logs(self) -> None:
        launches, self._launches = self._launches, []
        self._free_regions += (launch.region for launch in launches)
        self._logs += filter(None, map(self._start_log_copy, launches))
        if launches:
            runtime.streamSynchronize(0)

    def _start_log_copy(self, launch: _Launch) -> LaunchLog | None:
        kernel, settings = launch.kernel, launch.settings
        counters = LogCounters(*COUNTERS.unpack(ctypes.string_at(launch.region.counters.ptr, COUNTERS.size)))
        if counters.unsized_site:
            where = kernel.table.describe_site(counters.unsized_site - 1, None).where
            self._add_unchecked(kernel, f"the size of the TMA copy at {where} is unknown")
            return None
        capacity = min(counters.max_count, settings.capacity)
        writes_start = settings.global_writes - settings.counts
        reads_start = writes_start + min(counters.global_writes, GLOBAL_LOG_CAPACITY) * GLOBAL_EVENT.itemsize
        events_start = reads_start + min(counters.global_reads, GLOBAL_LOG_CAPACITY) * GLOBAL_EVENT.itemsize
        nbytes = events_start + launch.warp_count * capacity * ROW_BYTES
        if not (capacity or counters.global_writes):
            return None
        if self._host_bytes + nbytes > _MAX_HOST_BYTES:
            self._add_unchecked(kernel, f"the call's event logs exceed {_MAX_HOST_BYTES >> 20} MiB")
            return None
        self._host_bytes += nbytes

        memory = cupy.cuda.alloc_pinned_memory(nbytes)
        host, to_host = memory.ptr, runtime.memcpyDeviceToHost
        runtime.memcpyAsync(host, settings.counts, reads_start, to_host, 0)
        if counters.global_reads:
            runtime.memcpyAsync(host + reads_start, settings.global_reads, events_start - reads_start, to_host, 0)
        if capacity:
            width, pitch = capacity * ROW_BYTES, (settings.capacity + MAX_BATCH_EVENTS) * ROW_BYTES
            runtime.memcpy2DAsync(
                host + events_start, width, settings.events, pitch, width, launch.warp_count, to_host, 0
            )
        data = np.frombuffer(memory, np.uint8)  # its views keep `memory` allocated
        return LaunchLog(
            kernel=kernel.name,
            grid=launch.grid,
            block=launch.block,
            sites=kernel.table.site_array,
            describe_site=kernel.table.describe_site,
            sampled_blocks=launch.sampled_blocks,
            capacity=capacity,
            events_address=host + events_start,
            counts_address=host,
            global_reads=data[reads_start:events_start].view(GLOBAL_EVENT),
            global_writes=data[writes_start:reads_start].view(GLOBAL_EVENT),
            global_write_count=counters.global_writes,
            buffers=launch.buffers,
        )
