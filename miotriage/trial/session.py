"""Allocates a problem's tensors on a worker's device, and calls a target's function on them under the watchdog."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import SimpleNamespace
from typing import Any

import ml_dtypes  # noqa: F401  (registers the NumPy names of bf16 and fp8)
import numpy as np

from miotriage.devices.base import Array, Device
from miotriage.devices.errors import OutOfMemory
from miotriage.devices.launch import Launch
from miotriage.devices.memory import POISON, Buffer, Placement
from miotriage.devices.registry import DEVICES, Instrumentation
from miotriage.devices.target_device import SCRATCH_ALIGNMENT, TargetDevice
from miotriage.oracle.oracle import Oracle
from miotriage.problems import DTYPES, Problem
from miotriage.results.limits import ALWAYS_FITS_BYTES
from miotriage.results.settings import Settings
from miotriage.targets.loaded import LaunchFunction
from miotriage.trial.annotations import TrialAnnotations
from miotriage.trial.foreign_launches import LaunchMonitor, get_launch_monitor
from miotriage.workers import timeouts
from miotriage.workers.watchdog import Watchdog

_MAX_RETAINED_BYTES = 6 << 30  # mapping is slow, but a huge problem's memory must not stay mapped for the whole run

PlacementPolicy = Placement | Callable[[str], Placement]  # for all buffers, or by buffer name


@cache
def get_numpy_dtype(dtype: str) -> np.dtype:
    return np.dtype(DTYPES[dtype].numpy_name)


@dataclass
class TensorAllocation:
    """One problem's memory."""

    problem: Problem
    placement: PlacementPolicy
    buffers: dict[str, Buffer]
    arrays: dict[str, Array]
    key: object  # equal for allocations that have the same buffers
    scratch: list[Buffer] = field(default_factory=list)
    is_timed: bool = False

    @cached_property
    def tensors(self) -> SimpleNamespace:
        """A target's `t`. The views are new, since a target may change their shapes."""
        return SimpleNamespace(**{name: array.view() for name, array in self.arrays.items()})


def _get_placement(policy: PlacementPolicy, name: str) -> Placement:
    return policy(name) if callable(policy) else policy


class DeviceSession:
    """The state that all targets and trials of one worker share."""

    def __init__(self, device: Device, watchdog: Watchdog, settings: Settings) -> None:
        self.device, self.watchdog = device, watchdog
        self.allocation: TensorAllocation | None = None
        self.annotations = TrialAnnotations()  # of the current trial
        self.needs_restart = False  # a failure has left the device in an undefined state
        self._timeout, self._tolerance = settings.timeout, settings.tolerance
        self.instrumentations = DEVICES[device.name].instrumentations
        self.can_check_races = Instrumentation.RACES in self.instrumentations
        self._is_synchronous = not DEVICES[device.name].is_gpu  # a launch returns when its kernel has ended
        # Work queued with a target's kernels counts towards their timeout. Only the default one allows for that.
        self.can_overlap_oracle = not self._is_synchronous and not settings.timeout

    @cached_property
    def oracle(self) -> Oracle:
        return Oracle(self.device, self._tolerance)

    @cached_property
    def launch_monitor(self) -> LaunchMonitor:
        return get_launch_monitor(self.device)

    def require_memory(self, nbytes: int) -> None:
        """Raises OutOfMemory before anything is allocated."""
        if nbytes < ALWAYS_FITS_BYTES or nbytes <= self.device.query_free_memory():
            return
        if nbytes > (free_bytes := self.release_memory()):
            raise OutOfMemory(f"it needs {nbytes / 1e9:,.1f} GB, and the device has {free_bytes / 1e9:,.1f} GB free")

    def release_memory(self) -> int:
        """Frees the current allocation, and returns the device's free memory in bytes."""
        self.allocation = None
        self.device.arena.release_all_buffers()
        self.device.arena.unmap_unused_slots()
        return self.device.query_free_memory()

    def allocate_tensors(
        self, problem: Problem, placement: PlacementPolicy, alignment: int, offsets: Mapping[str, int] = {}
    ) -> TensorAllocation:
        """Frees the previous allocation. `offsets` are those of `Arena.allocate_buffer`, by tensor name."""
        arena, previous, key = self.device.arena, self.allocation, (problem, placement, alignment, offsets)
        arena.release_all_buffers()
        if previous and previous.key == key:
            arena.buffers.update({buffer.slot: buffer for buffer in previous.buffers.values()})
            self.allocation = TensorAllocation(problem, placement, previous.buffers, previous.arrays, key)
            return self.allocation
        self.allocation = None  # its memory may be remapped below
        if arena.mapped_bytes > _MAX_RETAINED_BYTES + 4 * problem.nbytes:
            arena.unmap_unused_slots()
        buffers = {
            name: arena.allocate_buffer(
                name,
                tensor.nbytes,
                _get_placement(placement, name),
                alignment=alignment,
                writable=tensor.written,
                offset=offsets.get(name, 0),
            )
            for name, tensor in problem.tensors.items()
        }
        return self._create_allocation(problem, placement, buffers, key)

    def shift_tensors(
        self, allocation: TensorAllocation, names: Sequence[str], alignment: int, *, direction: int = 1
    ) -> TensorAllocation:
        """Moves the named tensors, with contents and margins, by `alignment` bytes or one element if that is larger.

        The oracle's kernels need 16-byte alignment, so tensors are shifted after filling and back before checking.
        """
        buffers = dict(allocation.buffers)
        for name in names:
            buffer = buffers[name]
            shift = direction * max(alignment, DTYPES[allocation.problem.tensors[name].dtype].itemsize)
            nbytes = buffer.before + buffer.nbytes + buffer.after
            self._rotate_bytes(buffer.address - buffer.before, nbytes, shift % nbytes)
            buffers[name] = self.device.arena.buffers[buffer.slot] = buffer._replace(
                address=buffer.address + shift, before=buffer.before + shift, after=buffer.after - shift
            )
        return self._create_allocation(allocation.problem, allocation.placement, buffers)

    def _rotate_bytes(self, address: int, nbytes: int, shift: int) -> None:
        """Moves byte `i` of the range to `(i + shift) % nbytes`."""
        device = self.device
        temporary = device.allocate_memory(nbytes)
        temporary_address = device.get_address(temporary)
        device.copy_bytes(temporary_address, address, nbytes)
        device.copy_bytes(address + shift, temporary_address, nbytes - shift)
        device.copy_bytes(address, temporary_address + nbytes - shift, shift)

    def add_scratch(self, allocation: TensorAllocation, nbytes: int, name: str = "scratch") -> Buffer:
        placement = _get_placement(allocation.placement, name)
        buffer = self.device.arena.allocate_buffer(name, nbytes, placement, alignment=SCRATCH_ALIGNMENT, writable=True)
        self.device.fill_bytes(buffer.address - buffer.before, POISON, buffer.before + nbytes + buffer.after)
        self.launch_monitor.update_buffers()
        self.device.order_streams()
        allocation.scratch.append(buffer)
        self._publish_state()
        return buffer

    def adopt_retained_buffers(self, allocation: TensorAllocation) -> None:
        """Has the margins of host code's live allocations checked with those of `allocation`'s scratch."""
        for buffer in self.device.arena.retained.values():
            self.device.fill_bytes(buffer.address - buffer.before, POISON, buffer.before)
            self.device.fill_bytes(buffer.address + buffer.nbytes, POISON, buffer.after)
            allocation.scratch.append(buffer)

    def create_launch(
        self, allocation: TensorAllocation, device: TargetDevice, instrumentation: Instrumentation
    ) -> Launch:
        launch = Launch(device, lambda nbytes: self.add_scratch(allocation, nbytes))
        launch.allocate_buffer = lambda nbytes: self.add_scratch(allocation, nbytes, "allocation")
        launch.instrumentation = instrumentation
        launch.on_note, launch.override_timeout = self._add_annotations, self.watchdog.override_timeout
        return launch

    def call_target(
        self,
        allocation: TensorAllocation,
        function: LaunchFunction,
        launch: Launch,
        enqueue_work: Callable[[], None] | None = None,
    ) -> None:
        """Calls `function` and waits for its kernels, within the problem's timeout.

        `enqueue_work` runs while they do. The work that it queues starts after them, and counts towards the timeout.
        """
        seconds = timeouts.compute_kernel_timeout(allocation.problem, self.device.name)

        def watch_kernel(thread_count: int) -> AbstractContextManager[None]:
            return self.watchdog.override_timeout(seconds + thread_count * timeouts.SECONDS_PER_CPU_THREAD, busy=True)

        if self._is_synchronous and not self._timeout:
            launch.around_kernel = watch_kernel
        monitor = self.launch_monitor
        with self._watch_target(timeouts.HOST_SECONDS + seconds):
            monitor.start_call(launch)
            try:
                with launch:
                    function(allocation.problem, allocation.tensors, launch.target_device)
            finally:
                launch.foreign_launch = monitor.finish_call(launch)
            if not self._timeout:
                self.watchdog.set_timeout(seconds, busy=self._is_synchronous)
            if enqueue_work:
                self.device.order_streams()
                enqueue_work()
            self.device.synchronize()

    @contextmanager
    def _watch_target(self, default_seconds: float) -> Iterator[None]:
        """The parent attributes a process exit or a timeout within this block to the target."""
        self._publish_state()
        try:
            with self.watchdog.override_timeout(self._timeout or default_seconds):
                yield
        finally:
            self.watchdog.write_note(None)

    def _create_allocation(
        self, problem: Problem, placement: PlacementPolicy, buffers: dict[str, Buffer], key: object = None
    ) -> TensorAllocation:
        arrays = {
            name: self.device.create_view(
                buffers[name].address, get_numpy_dtype(tensor.dtype), tensor.shape, tensor.strides
            )
            for name, tensor in problem.tensors.items()
        }
        self.allocation = TensorAllocation(problem, placement, buffers, arrays, key)
        return self.allocation

    def _add_annotations(self, annotations: dict[str, Any]) -> None:
        self.annotations.add_values(annotations)
        self._publish_state()

    def _publish_state(self) -> None:
        buffers = list(map(tuple, self.device.arena.buffers.values()))  # plain tuples pickle faster
        self.watchdog.write_note((buffers, self.annotations.values))
