"""Guarded memory: each buffer has its own slot of otherwise unmapped address space."""

from itertools import filterfalse
from typing import Literal, NamedTuple, Protocol

from miotriage.devices.errors import InvalidAccess, OutOfMemory

# A wrapped 32-bit offset to 4-byte elements is at most 16 GiB, so that much stays unmapped at each end of a slot.
GUARD_BYTES = 1 << 34
SLOT_BITS = 38
SLOTS = 64
MARGIN_BYTES = 4096  # mapped, poisoned and checked on an unguarded side
POISON = 0xFF  # of scratch and allocations
MIN_LOOSE_PADDING_BYTES = 8 << 20  # the minimum padding on each side of an unguarded buffer
GROWTH_LIMIT = 256 << 20  # smaller spans grow by doubling, so that consecutive problems rarely remap them

# padded: a full margin on each side. wide: as aligned as `rear`, but with MIN_LOOSE_PADDING_BYTES on each side.
Placement = Literal["rear", "front", "loose", "padded", "wide"]


class Pages(Protocol):
    """A device's virtual memory calls."""

    granularity: int

    def reserve_range(self, nbytes: int, alignment: int) -> int: ...

    def map_range(self, address: int, nbytes: int) -> None:
        """Raises OutOfMemory."""

    def unmap_range(self, address: int, nbytes: int) -> None:
        """Reverts exactly one `map_range` call, after waiting for work that may still use the range."""


class Buffer(NamedTuple):
    name: str
    slot: int
    address: int
    nbytes: int
    writable: bool
    before: int  # the mapped bytes directly before and after the buffer, which the caller poisons
    after: int

    def classify_access(self, address: int, nbytes: int = 1) -> InvalidAccess:
        """The side and distance of an access, relative to this buffer."""
        if address < self.address:
            return InvalidAccess(self.name, side="before", bytes=self.address - address)
        overrun_bytes = address + nbytes - self.address - self.nbytes
        return (
            InvalidAccess(self.name, side="after", bytes=overrun_bytes)
            if overrun_bytes > 0
            else InvalidAccess(self.name, side="inside")
        )


class Arena:
    """`base` is a multiple of the slot size, so `(address - base) >> SLOT_BITS` is an address's slot index."""

    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._mapped = [0] * SLOTS
        self.base = pages.reserve_range(SLOTS << SLOT_BITS, 1 << SLOT_BITS)
        self.buffers: dict[int, Buffer] = {}  # by slot
        self.retained: dict[int, Buffer] = {}  # those that host code has allocated and not yet freed

    @property
    def mapped_bytes(self) -> int:
        return sum(self._mapped)

    def allocate_buffer(
        self, name: str, nbytes: int, placement: Placement, *, alignment: int, writable: bool, offset: int = 0
    ) -> Buffer:
        """`offset` moves a `loose` or `padded` buffer by that many bytes."""
        slot = next(filterfalse(self.buffers.__contains__, range(SLOTS)), None)
        if slot is None:
            raise OutOfMemory(f"more than {SLOTS} tensors and scratch buffers are in use at once")
        padding_bytes = max(MIN_LOOSE_PADDING_BYTES, 2 * nbytes) if placement == "loose" else MARGIN_BYTES
        if placement == "wide":
            padding_bytes = MIN_LOOSE_PADDING_BYTES
        self._grow_slot(
            slot, offset + nbytes + alignment + (padding_bytes if placement in ("front", "rear") else 2 * padding_bytes)
        )
        start = self._get_span_start(slot)
        end = start + self._mapped[slot]
        address = {"front": start, "rear": end - nbytes, "wide": end - padding_bytes - nbytes}.get(
            placement, start + padding_bytes + alignment + offset
        )
        address -= address % alignment
        before, after = min(address - start, MARGIN_BYTES), min(end - address - nbytes, MARGIN_BYTES)
        self.buffers[slot] = Buffer(name, slot, address, nbytes, writable, before, after)
        return self.buffers[slot]

    def release_buffer(self, buffer: Buffer) -> None:
        del self.buffers[buffer.slot]

    def release_all_buffers(self) -> None:
        """Releases every buffer that is not `retained`. Their spans stay mapped for the next ones."""
        self.buffers.clear()
        self.buffers.update(self.retained)

    def unmap_unused_slots(self) -> None:
        """Frees the memory of slots that have no buffer."""
        for slot in range(SLOTS):
            if slot not in self.buffers:
                self._unmap_slot(slot)

    def find_buffer(self, address: int) -> Buffer | None:
        return self.buffers.get((address - self.base) >> SLOT_BITS)

    def _get_span_start(self, slot: int) -> int:
        return self.base + (slot << SLOT_BITS) + GUARD_BYTES

    def _unmap_slot(self, slot: int) -> None:
        if self._mapped[slot]:
            self._pages.unmap_range(self._get_span_start(slot), self._mapped[slot])
            self._mapped[slot] = 0

    def _grow_slot(self, slot: int, required_bytes: int) -> None:
        if required_bytes <= self._mapped[slot]:
            return
        max_bytes = (1 << SLOT_BITS) - 2 * GUARD_BYTES
        if required_bytes > max_bytes:
            raise OutOfMemory(f"a buffer of {required_bytes} bytes exceeds the limit of {max_bytes >> 30} GiB")
        size = max(required_bytes, min(2 * self._mapped[slot], GROWTH_LIMIT))
        size += -size % self._pages.granularity
        self._unmap_slot(slot)
        try:
            self._pages.map_range(self._get_span_start(slot), size)
        except OutOfMemory:
            self.unmap_unused_slots()
            self._pages.map_range(self._get_span_start(slot), size)
        self._mapped[slot] = size
