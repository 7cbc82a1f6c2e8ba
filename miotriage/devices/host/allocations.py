"""The device memory that one host library has allocated."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from miotriage.devices.base import Array, Device
from miotriage.devices.errors import HostCrash, HostFault
from miotriage.devices.launch import Launch
from miotriage.devices.memory import POISON, SLOTS, Buffer

_RESERVED_SLOTS = 16  # for the tensors and scratch of later calls
_CHECKED_FREED_BYTES = 1 << 16  # at each end; a GPU must copy them to the host


class AllocationTable:
    """A live allocation keeps its slot across calls. A freed one keeps it until the call has been checked."""

    def __init__(self, device: Device) -> None:
        self._device, self._arena = device, device.arena
        self.live: dict[int, Buffer] = {}  # by address
        self.unguarded: dict[int, Array] = {}  # those that found no slot
        self._freed: list[Buffer] = []
        self._has_overflowed = False

    def allocate_memory(self, nbytes: int, create_buffer: Callable[[int], Buffer], *, poison: bool) -> int:
        self._drop_released_buffers()
        is_full = len(self._arena.buffers) >= SLOTS - _RESERVED_SLOTS
        # Reuse hides a use after free, so a checked call avoids it while slots remain.
        reusable = (buffer for buffer in self._freed if buffer.nbytes == nbytes and (is_full or not poison))
        if buffer := next(reusable, None):
            self._freed.remove(buffer)
        elif is_full:
            return self._allocate_unguarded(nbytes, poison=poison)
        else:
            buffer = create_buffer(nbytes)
        self.live[buffer.address] = self._arena.retained[buffer.slot] = buffer
        return buffer.address

    def free_memory(self, address: int, *, poison: bool) -> bool:
        """False if `address` is not one of this table's. With `poison`, a later read of the memory is detected."""
        if address in self.unguarded:
            self._device.synchronize()
            del self.unguarded[address]
        elif buffer := self.live.pop(address, None):
            del self._arena.retained[buffer.slot]
            self._freed.append(buffer)
            if poison:
                self._poison_range(address, buffer.nbytes)
        elif buffer := self._arena.find_buffer(address):
            reason = "it was freed before" if buffer in self._freed else f"it points into {buffer.name}"
            raise HostCrash(f"host code frees an address that is no live allocation: {reason}")
        else:
            return False
        return True

    def check_freed_memory(self) -> None:
        """Follows a checked call. Raises HostCrash if the poison at either end of a freed buffer has changed."""
        self._drop_released_buffers()
        if self._freed:
            self._device.synchronize()
        for buffer in self._freed:
            nbytes = min(buffer.nbytes, _CHECKED_FREED_BYTES)
            for offset in {0, buffer.nbytes - nbytes}:
                view = self._device.create_view(buffer.address + offset, np.dtype(np.uint8), (nbytes,), (1,))
                if (self._device.copy_to_host(view) != POISON).any():
                    raise HostCrash(f"host code writes to an allocation of {buffer.nbytes} bytes after freeing it")

    def report_unguarded(self, launch: Launch) -> None:
        if self._has_overflowed:
            launch.unguarded_memory = f"only {SLOTS - _RESERVED_SLOTS} buffers can be guarded at once"
        self._has_overflowed = bool(self.unguarded)

    def release_all(self) -> None:
        for buffer in self.live.values():
            del self._arena.retained[buffer.slot]
        self.live.clear()
        self.unguarded.clear()
        self._has_overflowed = False

    def check_range(self, function: str, address: int, nbytes: int, *, writes: bool) -> None:
        if buffer := self._arena.find_buffer(address):
            if any(buffer is freed for freed in self._freed):
                raise HostCrash(f"host code passes an allocation to {function} after freeing it")
            access = buffer.classify_access(address, nbytes)
            if access.side != "inside" or (writes and not buffer.writable):
                raise HostFault(replace(access, access="write" if writes else "read", kernel=function))

    def _drop_released_buffers(self) -> None:
        self._freed = [buffer for buffer in self._freed if self._arena.buffers.get(buffer.slot) is buffer]

    def _allocate_unguarded(self, nbytes: int, *, poison: bool) -> int:
        array, self._has_overflowed = self._device.allocate_memory(nbytes), True
        self.unguarded[address := self._device.get_address(array)] = array
        if poison:
            self._poison_range(address, nbytes)
        return address

    def _poison_range(self, address: int, nbytes: int) -> None:
        self._device.synchronize()  # the host code may use any stream
        self._device.fill_bytes(address, POISON, nbytes)
        self._device.synchronize()
