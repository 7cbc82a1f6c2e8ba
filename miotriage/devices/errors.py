"""Device errors."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter


@dataclass(frozen=True)
class InvalidAccess:
    """An access that gives the verdict `fault`. None means unknown."""

    tensor: str | None = None
    access: str | None = None  # read or write
    side: str | None = None  # before, after or inside
    bytes: int | None = None  # distance of the furthest out-of-bounds byte; 1 is adjacent to the tensor
    where: str | None = None  # conv.cu:18
    path: str | None = None  # that file's full path
    kernel: str | None = None
    block: tuple[int, ...] | None = None
    thread: tuple[int, ...] | None = None
    kind: str | None = None  # uninitialized, race or divergence; otherwise `side` determines it
    array: str | None = None  # the variable, if `tensor` is shared or local
    other_where: str | None = None  # of a race's other access, or of the other barrier
    other_access: str | None = None
    other_block: tuple[int, ...] | None = None
    other_thread: tuple[int, ...] | None = None


@dataclass(frozen=True)
class RaceReport:
    """The analysis of the launches that had `Instrumentation.RACES`."""

    accesses: tuple[InvalidAccess, ...] = ()  # races, divergence and reads of uninitialized shared memory
    unchecked: str | None = None  # why races were not checked in some kernel
    incomplete: str | None = None  # which accesses of a checked kernel were not analyzed


_get_merge_key = attrgetter("kind", "tensor", "array", "access", "side", "path", "where", "other_where")


def merge_invalid_accesses(accesses: Iterable[InvalidAccess]) -> list[InvalidAccess]:
    """Keeps the first access with the largest `bytes` for each tensor, access type, side and source line."""
    furthest: dict[tuple[str | None, ...], InvalidAccess] = {}
    for access in accesses:
        key = _get_merge_key(access)
        if key not in furthest or (access.bytes or 0) > (furthest[key].bytes or 0):
            furthest[key] = access
    return list(furthest.values())


class DeviceUnavailable(Exception):
    """The device is absent or a library is missing. The message names what to install."""


class CompileError(Exception):
    """The message starts with the file and line of the first error."""


class UnsupportedKernel(Exception):
    """The source needs what this device lacks, such as inline PTX on the CPU."""


class OutOfMemory(Exception):
    pass


class VerificationError(Exception):
    """The kernels that check a launch did not all execute, so its output was not judged."""


class KernelCrash(Exception):
    """A kernel ended abnormally for a reason other than an invalid access, or could not be launched."""


class KernelArgumentError(KernelCrash):
    """The arguments do not match the kernel's parameters, so it was not launched."""


class KernelHang(Exception):
    """A kernel has deadlocked, for example because its threads wait at different barriers."""


class GuardFault(Exception):
    """A kernel accessed unmapped memory."""

    def __init__(self, invalid_access: InvalidAccess) -> None:
        super().__init__(invalid_access)
        self.invalid_access = invalid_access


class HostFault(GuardFault):
    """Host code asked for a copy or fill outside a buffer. It was not performed, so the device is usable."""


class HostCrash(KernelCrash):
    """Host code ended abnormally. The device may still be usable."""
