"""The memory in which the runtime logs launches for the race analyzer."""

import ctypes
import math
from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from miotriage.devices.cpu.pages import map_lazily
from miotriage.devices.cpu.runtime import REGIONS, EventLog, SiteTable
from miotriage.devices.errors import RaceReport
from miotriage.devices.memory import SLOT_BITS, Buffer
from miotriage.devices.tracing.races.analysis import start_analysis
from miotriage.devices.tracing.races.events import EVENT, GLOBAL_EVENT, SITE, WARP_SIZE, LaunchLog, SiteDescription
from miotriage.devices.tracing.races.sampling import GLOBAL_LOG_CAPACITY, compute_address_threshold, select_blocks

_MAX_EVENTS = 1 << 26  # of the launches of one analysis; only the pages that they write take memory
_MIN_EVENTS = 1 << 14  # what a launch counts as at least
# Threads are never interrupted here, so a non-atomic update outside the sample would rarely change the result.
_GLOBAL_SAMPLE_FACTOR = 16
_GLOBAL_CAPACITY = _GLOBAL_SAMPLE_FACTOR * GLOBAL_LOG_CAPACITY

_SiteDescriber = Callable[[int, int | None], SiteDescription]


def create_site_table() -> SiteTable:
    return SiteTable.from_buffer(map_lazily(ctypes.sizeof(SiteTable)))


class LaunchLogger:
    def __init__(
        self,
        sites: SiteTable,
        grid: tuple[int, ...],
        block: tuple[int, ...],
        buffers: Iterable[Buffer],
        max_events: int,
    ) -> None:
        self._sites, self._grid, self._block, self._buffers = sites, grid, block, tuple(buffers)
        self._sampled_blocks = select_blocks(grid)
        lane_count = len(self._sampled_blocks) * -(-math.prod(block) // WARP_SIZE) * WARP_SIZE
        capacity = max_events // lane_count
        # One mapping, which the views in the LaunchLog keep alive.
        counts_offset = 2 * _GLOBAL_CAPACITY * GLOBAL_EVENT.itemsize
        events_offset = counts_offset + 4 * lane_count
        memory = map_lazily(events_offset + max_events * EVENT.itemsize)
        self._global_events = np.frombuffer(memory, GLOBAL_EVENT, 2 * _GLOBAL_CAPACITY).reshape(2, -1)
        self._counts = np.frombuffer(memory, np.uint32, lane_count, counts_offset).reshape(-1, WARP_SIZE)
        address = self._global_events.ctypes.data
        thresholds = (ctypes.c_uint32 * REGIONS)()
        for buffer in self._buffers:
            thresholds[buffer.address >> SLOT_BITS] = compute_address_threshold(buffer.nbytes, _GLOBAL_SAMPLE_FACTOR)
        self.log = EventLog(
            sites=ctypes.pointer(sites),
            blocks=(ctypes.c_uint64 * len(self._sampled_blocks))(*self._sampled_blocks),
            events=address + events_offset,
            counts=address + counts_offset,
            thresholds=thresholds,
            global_events=(address, address + counts_offset // 2),
            block_count=len(self._sampled_blocks),
            capacity=capacity,
            global_capacity=_GLOBAL_CAPACITY,
        )

    def count_used_events(self) -> int:
        """A warp's longest lane determines its memory."""
        return max(WARP_SIZE * int(self._counts.max(1).sum()) + 4 * sum(self.log.global_counts), _MIN_EVENTS)

    def get_unchecked_reason(self, kernel: str) -> str | None:
        if self.log.has_wide_warp_operation:
            return f"{kernel} has warp-wide operations, and its warps do not have {WARP_SIZE} lanes"
        return f"{kernel} has too many memory instructions to log" if self._sites.is_full else None

    def create_launch_log(self, kernel: str, describe_site: _SiteDescriber) -> LaunchLog:
        read_count, write_count = self.log.global_counts
        return LaunchLog(
            kernel=kernel,
            grid=self._grid,
            block=self._block,
            sites=np.frombuffer(self._sites.sites, SITE, self._sites.count),
            describe_site=describe_site,
            sampled_blocks=self._sampled_blocks,
            capacity=self.log.capacity,
            events_address=self.log.events,
            counts_address=self.log.counts,
            global_reads=self._global_events[0, :read_count],
            global_writes=self._global_events[1, :write_count],
            global_write_count=write_count,
            buffers=self._buffers,
            sample_factor=_GLOBAL_SAMPLE_FACTOR,
        )


class EventLogs:
    """The logs of a device's launches since its last analysis."""

    def __init__(self) -> None:
        self._clear_logs()

    def _clear_logs(self) -> None:
        self._logs: list[LaunchLog] = []
        self._free_events = _MAX_EVENTS
        self._unchecked_reason: str | None = None

    def create_logger(
        self, sites: SiteTable, grid: tuple[int, ...], block: tuple[int, ...], buffers: Iterable[Buffer]
    ) -> LaunchLogger | None:
        if self._free_events >= _MIN_EVENTS:
            with suppress(OSError):
                return LaunchLogger(sites, grid, block, buffers, self._free_events)
        self._unchecked_reason = f"the event logs had no memory left after {len(self._logs)} launches"
        return None

    def add_log(self, logger: LaunchLogger, kernel: str, describe_site: _SiteDescriber, *, is_complete: bool) -> None:
        if reason := logger.get_unchecked_reason(kernel) if is_complete else f"{kernel} did not run to its end":
            self._unchecked_reason = reason
        else:
            self._logs.append(logger.create_launch_log(kernel, describe_site))
            self._free_events -= logger.count_used_events()

    def start_analysis(self) -> Callable[[], RaceReport]:
        wait_for_report = start_analysis(self._logs, self._unchecked_reason)
        self._clear_logs()
        return wait_for_report
