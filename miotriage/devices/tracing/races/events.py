"""The event logs that a device writes and the race analyzer reads. native/events.h documents each definition."""

from collections.abc import Callable, Sequence
from enum import IntEnum, IntFlag, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from miotriage.devices.memory import Buffer

NATIVE_DIRECTORY = Path(__file__).parent / "native"

WARP_SIZE = 32
ADDRESS_BITS = 18
NO_ADDRESS = (1 << ADDRESS_BITS) - 1
MAX_SITES = 1 << (32 - ADDRESS_BITS)
GRANULE_BITS = 5
GRANULE_MULTIPLIER = 0x9E3779B1

SITE = np.dtype([("kind", "u1"), ("flags", "u1"), ("size", "u2"), ("offset", "i4")])
EVENT = np.dtype([("header", "u4"), ("value", "u4")])
GLOBAL_EVENT = np.dtype(
    [("address", "u8"), ("block", "u8"), ("thread", "u4"), ("site", "u4"), ("value", "u4"), ("position", "u4")]
)


class Kind(IntEnum):
    READ = 0
    WRITE = auto()
    ATOMIC = auto()
    ASYNC_WRITE = auto()
    ASYNC_COMMIT = auto()
    ASYNC_WAIT = auto()
    BARRIER = auto()
    BARRIER_ARRIVE = auto()
    WARP_BARRIER = auto()
    SHUFFLE = auto()
    WARP_CONVERGE = auto()
    MBARRIER_INIT = auto()
    MBARRIER_ARRIVE = auto()
    MBARRIER_ARRIVE_DROP = auto()
    MBARRIER_ASYNC_ARRIVE = auto()
    MBARRIER_EXPECT = auto()
    MBARRIER_COMPLETE = auto()
    MBARRIER_WAIT_PARITY = auto()
    MBARRIER_WAIT_STATE = auto()
    BULK_WRITE = auto()
    BULK_READ = auto()
    BULK_COMMIT = auto()
    BULK_WAIT = auto()
    WGMMA_READ_A = auto()
    WGMMA_READ_B = auto()
    WGMMA_COMMIT = auto()
    WGMMA_WAIT = auto()
    FENCE = auto()


class Flags(IntFlag):
    NONE = 0
    VOLATILE = 1
    COLLECTIVE = 2
    ALIGNED = 4
    TRANSPOSED = 8
    CHAINED = 16
    INDIRECT_VALUE = 32


class SiteDescription(NamedTuple):
    where: str | None  # conv.cu:18
    path: str | None
    array: str | None = None


class LaunchLog(NamedTuple):
    """The logs of one finished launch. The memory must stay unchanged until the analysis has been waited for."""

    kernel: str
    grid: Sequence[int]  # one to three dimensions
    block: Sequence[int]
    sites: np.ndarray  # of SITE
    describe_site: Callable[[int, int | None], SiteDescription]  # (site, shared address); called only for findings
    sampled_blocks: Sequence[int]  # linear indices, in the order of the log; empty if the kernel logs no Event
    capacity: int  # events per thread
    events_address: int  # in host memory
    counts_address: int
    global_reads: np.ndarray  # of GLOBAL_EVENT: the filled part of the log
    global_writes: np.ndarray
    global_write_count: int  # the counter, which exceeds len(global_writes) if that log overflowed
    buffers: Sequence[Buffer]  # to name the tensor of a global address
    sample_factor: int = 1  # scales the sampled global addresses, and the capacity of their logs
