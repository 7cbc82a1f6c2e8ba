"""One call of a target's function."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any, Protocol

from miotriage.devices.base import Kernel
from miotriage.devices.host.program import Program
from miotriage.devices.memory import Buffer
from miotriage.devices.registry import Instrumentation
from miotriage.devices.source import Source


class NamedKernel(Protocol):
    source: Source
    name: str


class Launch:
    """The configuration of one call of a target's function, and the kernels that it launched."""

    def __init__(
        self,
        target_device: Any,
        scratch_buffer: Callable[[int], Buffer],
        *,
        traced: bool = False,
        timing: bool = False,
    ) -> None:
        self.target_device = target_device
        self.scratch_buffer = scratch_buffer
        self.instrumentation = Instrumentation.BOUNDS if traced else Instrumentation.NONE
        self.timing = timing
        self.override_timeout: Callable[[float], AbstractContextManager[object]] = nullcontext
        self.on_note: Callable[[dict[str, Any]], None] = lambda annotations: None
        self.around_kernel: Callable[[int], AbstractContextManager[object]] = nullcontext  # takes the thread count
        self.on_kernel: Callable[[NamedKernel, Sequence[int], Sequence[int], Sequence[Any], int], None] | None = None
        self.kernels: dict[NamedKernel, str | None] = {}  # each kernel launched, and why it is untraced
        self.launch_count = 0
        self.call_index: int | None = None  # among the calls of its trial
        self.allocate_buffer = scratch_buffer  # for host code's own allocations
        self.host_functions: dict[tuple[Program, str], None] = {}  # each one called
        self.unguarded_memory: str | None = None  # why host code's memory may not all be guarded
        self.tolerance_skipped: str | None = None  # the target's reason
        self.foreign_launch: str | None = None  # why the call may have run other code on the device
        self.traces_prebuilt = False  # whether other code's kernels are to be traced
        self.has_traced_prebuilt = False
        self.is_running_kernel = False

    def __enter__(self) -> "Launch":
        self.target_device._launch = self
        return self

    def __exit__(self, *error: object) -> None:
        self.target_device._launch = None

    def run_kernel(
        self,
        named: NamedKernel,
        kernel: Kernel,
        grid: Sequence[int],
        block: Sequence[int],
        args: Sequence[Any],
        shared_mem: int,
    ) -> None:
        """`kernel` is the build of `named` for this call's instrumentation."""
        self.kernels[named] = self.kernels.get(named) or kernel.untraced
        if kernel.may_starve:
            self.on_note({"may_starve": named.name})
        if self.on_kernel:
            self.on_kernel(named, grid, block, args, shared_mem)
        self.is_running_kernel = True
        try:
            with self.around_kernel(prod(grid) * prod(block)):
                kernel(grid, block, args, shared_mem=shared_mem)
        finally:
            self.is_running_kernel = False
        if kernel.untraced:  # a launch may rebuild the kernel for its block size
            self.kernels[named] = kernel.untraced
        self.launch_count += 1
