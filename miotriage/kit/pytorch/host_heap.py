"""Poisons PyTorch's allocations on the CPU, where its allocator cannot be replaced from Python."""

import ctypes
from collections.abc import Callable

_M_PERTURB = -6
_ALL_ONES = 0x100  # glibc fills new blocks with the complement of the low byte, unless the whole value is 0
_libc = ctypes.CDLL(None)


def call_poisoned(work: Callable[[], object]) -> None:
    """Otherwise an element left unwritten could still hold the right value, from the launch before."""
    _libc.mallopt(_M_PERTURB, _ALL_ONES)
    try:
        work()
    finally:
        _libc.mallopt(_M_PERTURB, 0)
