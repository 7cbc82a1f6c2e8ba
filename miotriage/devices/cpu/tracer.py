"""Publishes the buffers' bounds to the runtime, and collects traced kernels' invalid accesses."""

import ctypes
from typing import ClassVar

import numpy as np

from miotriage.devices.cpu.pages import HostPages
from miotriage.devices.cpu.runtime import MAX_RECORDS, REGIONS, AccessRecord
from miotriage.devices.errors import InvalidAccess, merge_invalid_accesses
from miotriage.devices.memory import SLOT_BITS, SLOTS, Arena

_UNBOUNDED = (0, 2**64 - 1, 2**64 - 1, 0)


class Tracer:
    _published: ClassVar[object] = None  # the runtime's tables are shared by every device of the process

    def __init__(self, runtime: ctypes.CDLL, arena: Arena, pages: HostPages) -> None:
        self._arena, self._pages = arena, pages
        self._bounds = np.ctypeslib.as_array((ctypes.c_uint64 * 4 * REGIONS).in_dll(runtime, "miotriage_bounds"))
        self._spans = np.ctypeslib.as_array((ctypes.c_uint64 * 2 * REGIONS).in_dll(runtime, "miotriage_spans"))
        self._records = (AccessRecord * MAX_RECORDS).in_dll(runtime, "miotriage_records")
        self._count = ctypes.c_int.in_dll(runtime, "miotriage_record_count")
        self._accesses: list[InvalidAccess] = []

    def publish_bounds(self) -> None:
        state = self._arena.base, dict(self._arena.buffers), dict(self._pages.spans)
        if state == Tracer._published:
            return
        first = self._arena.base >> SLOT_BITS
        self._bounds[:] = _UNBOUNDED
        self._bounds[first : first + SLOTS] = 0
        self._spans[first : first + SLOTS] = np.arange(first, first + SLOTS)[:, None] << SLOT_BITS
        for start, nbytes in self._pages.spans.items():
            self._spans[start >> SLOT_BITS] = start, start + nbytes
        for buffer in self._arena.buffers.values():
            end = buffer.address + buffer.nbytes
            self._bounds[first + buffer.slot] = buffer.address, end, end if buffer.writable else buffer.address, 0
        Tracer._published = state

    def drain_records(self) -> list[AccessRecord]:
        """Valid until the next launch."""
        count, self._count.value = self._count.value, 0
        return self._records[:count]

    def add_accesses(self, accesses: list[InvalidAccess]) -> None:
        self._accesses = merge_invalid_accesses(self._accesses + accesses)

    def drain_accesses(self) -> list[InvalidAccess]:
        accesses, self._accesses = self._accesses, []
        return accesses
