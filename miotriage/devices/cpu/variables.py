"""A file's `__device__` variables. Each kernel is a library with its own copy, so values are copied before a launch."""

import ctypes


class Variables:
    def __init__(self) -> None:
        self._latest_addresses: dict[int, int] = {}  # by size: kernels with different layouts cannot share them

    @staticmethod
    def get_address_range(library: ctypes.CDLL) -> range:
        return range(*(ctypes.c_size_t * 2).in_dll(library, "miotriage_variables"))

    def copy_latest_to(self, destination: range) -> None:
        latest_address = self._latest_addresses.get(len(destination), destination.start)
        if latest_address != destination.start:
            ctypes.memmove(destination.start, latest_address, len(destination))
        self.mark_latest(destination)

    def mark_latest(self, variables: range) -> None:
        self._latest_addresses[len(variables)] = variables.start
