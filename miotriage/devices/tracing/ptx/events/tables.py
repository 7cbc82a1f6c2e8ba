"""The tables that the host and a logging kernel share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from struct import Struct
from typing import NamedTuple

import numpy as np

from miotriage.devices.memory import SLOTS, Buffer
from miotriage.devices.tracing.ptx.parser import Line
from miotriage.devices.tracing.races.events import EVENT, GRANULE_BITS, SITE, WARP_SIZE, Flags, Kind, SiteDescription
from miotriage.devices.tracing.races.sampling import MAX_SAMPLED_BLOCKS, compute_address_threshold

SETTINGS_NAME = "miotriage_log_settings"
ROW_BYTES = WARP_SIZE * EVENT.itemsize  # one event of each lane of a warp
# The capacity is tested once for this many events at most, so each warp's log has as many rows more.
MAX_BATCH_EVENTS = 64
_NO_BLOCK = (1 << 64) - 1


class LogSettings(NamedTuple):
    """The start of the constant table that configures a launch. While `capacity` is 0, nothing is logged."""

    capacity: int  # events per thread
    counters: int  # addresses, from here on
    counts: int
    events: int
    global_reads: int
    global_writes: int
    arena: int


# The sampled blocks' linear indices follow. Then each arena slot has a row, and all other addresses share the last.
_HEADER = Struct(f"{len(LogSettings._fields) + MAX_SAMPLED_BLOCKS}Q")
# The low word of a writable buffer's address, its threshold, the low word of its last granule, and that one's size.
SAMPLING_ROW = Struct("4I")
SAMPLING_ROWS_OFFSET = _HEADER.size
SETTINGS_BYTES = SAMPLING_ROWS_OFFSET + (SLOTS + 1) * SAMPLING_ROW.size


def pack_settings(settings: LogSettings, blocks: Sequence[int], buffers: Iterable[Buffer]) -> bytearray:
    data = bytearray(SETTINGS_BYTES)
    _HEADER.pack_into(data, 0, *settings, *blocks, *[_NO_BLOCK] * (MAX_SAMPLED_BLOCKS - len(blocks)))
    for buffer in buffers:
        if buffer.writable and buffer.nbytes:
            tail_bytes = min(buffer.nbytes, 1 << GRANULE_BITS)
            start, tail = buffer.address & 0xFFFFFFFF, (buffer.address + buffer.nbytes - tail_bytes) & 0xFFFFFFFF
            offset = SAMPLING_ROWS_OFFSET + buffer.slot * SAMPLING_ROW.size
            SAMPLING_ROW.pack_into(data, offset, start, compute_address_threshold(buffer.nbytes), tail, tail_bytes)
    return data


class LogCounters(NamedTuple):
    """The words that a launch updates atomically. They start at zero."""

    global_reads: int
    global_writes: int
    max_count: int  # the largest event count of a thread
    unsized_site: int  # 1 + the site of a TMA copy whose size was unknown


COUNTERS = Struct(f"{len(LogCounters._fields)}I")


class EventSite(NamedTuple):
    kind: Kind
    flags: Flags = Flags.NONE
    size: int = 0
    offset: int = 0
    line: Line | None = None
    array: str | None = None


@dataclass(frozen=True)
class EventTable:
    """What the pass found in one kernel and its callees."""

    sites: tuple[EventSite, ...] = ()
    logs_blocks: bool = False  # whether any site is in the per-thread logs
    unchecked: str | None = None  # why its logs would be incomplete

    @cached_property
    def site_array(self) -> np.ndarray:
        return np.array([(site.kind, site.flags, site.size, site.offset) for site in self.sites], SITE)

    def describe_site(self, index: int, address: int | None) -> SiteDescription:
        line, array = self.sites[index].line, self.sites[index].array
        if line is None:
            return SiteDescription(None, None, array)
        return SiteDescription(f"{line.path.name}:{line.number}", str(line.path), array)
