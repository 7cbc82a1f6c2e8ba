"""The launches of one trial, which its checks share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from miotriage.devices.errors import (
    GuardFault,
    HostCrash,
    HostFault,
    InvalidAccess,
    KernelCrash,
    KernelHang,
    RaceReport,
)
from miotriage.devices.launch import Launch
from miotriage.devices.registry import Instrumentation
from miotriage.devices.target_device import TargetDevice
from miotriage.oracle.oracle import VerificationResult, Verifier
from miotriage.results.details import Accuracy, MismatchDetail
from miotriage.results.result import Job
from miotriage.targets.loaded import LaunchFunction
from miotriage.trial.session import DeviceSession, PlacementPolicy, TensorAllocation

INTEGER_DATA = 0  # the index of the data set that is compared exactly
_MAX_PREFETCHED_BYTES = 1 << 29  # of a problem whose references all fit the oracle's cache


class InvalidAccessError(Exception):
    """Ends the trial with the verdict `fault`."""

    def __init__(self, *accesses: InvalidAccess) -> None:
        self.accesses = accesses


class LaunchOptions(NamedTuple):
    data_index: int  # into `TrialContext.verifiers`
    placement: PlacementPolicy
    instrumentation: Instrumentation = Instrumentation.NONE
    reverse: bool = False  # the CPU device runs blocks and threads last to first
    misaligned: tuple[str, ...] = ()  # the tensors that have exactly the declared alignment


@dataclass
class TrialContext:
    session: DeviceSession
    target_device: TargetDevice
    function: LaunchFunction
    declared_alignment: int
    alignment: int  # of every launch that is not `misaligned`
    job: Job
    verifiers: list[Verifier] = field(default_factory=list)  # one per data set
    mismatches: dict[LaunchOptions, MismatchDetail | None] = field(default_factory=dict)  # of `launch_target`
    untraced_reason: str | None = None  # of the first traced call that had untraced accesses
    has_traced_kernel: bool = False
    has_traced_prebuilt: bool = False  # of whose accesses only the global ones are checked
    wait_for_races: Callable[[], RaceReport] | None = None  # set by the launch with `Instrumentation.RACES`
    accuracy: Accuracy | None = None  # of the latest launch that measured it
    _launch: Launch | None = None
    _launch_count: int = 0

    @property
    def has_launched(self) -> bool:
        """Whether the latest call of the target launched a kernel through `device.kernel`."""
        return bool(self._launch and self._launch.kernels)

    @property
    def tolerance_skipped(self) -> str | None:
        """The reason that the latest call of the target gave."""
        return self._launch.tolerance_skipped if self._launch else None

    @cached_property
    def traces_prebuilt(self) -> bool:
        """A prebuilt kernel's invalid access is not suppressed, so its traced launches need mapped margins."""
        return self.session.launch_monitor.should_trace(self.target_device)

    @cached_property
    def real_data_index(self) -> int:
        return next(index for index, verifier in enumerate(self.verifiers) if verifier.name == "real")

    def launch_target(self, options: LaunchOptions) -> MismatchDetail | None:
        """Launches once per trial for equal `options`. Raises InvalidAccessError, and device and target errors."""
        if options not in self.mismatches:
            verification = self._run_launch(options, {})
            self.mismatches[options] = verification.mismatch
            self.accuracy = verification.accuracy or self.accuracy
            is_instrumented = self.has_traced_prebuilt or (self.has_launched and self.session.instrumentations)
            if options.instrumentation and not is_instrumented:
                # Nothing was instrumented, so this is also the launch as built.
                self.mismatches[options._replace(instrumentation=Instrumentation.NONE)] = verification.mismatch
        return self.mismatches[options]

    def launch_at_offsets(self, data_index: int, offsets: Mapping[str, int]) -> MismatchDetail | None:
        """Always launches, as built, with each tensor at its offset in bytes from its `padded` address."""
        return self._run_launch(LaunchOptions(data_index, "padded"), offsets).mismatch

    def _run_launch(self, options: LaunchOptions, offsets: Mapping[str, int]) -> VerificationResult:
        session, verifier = self.session, self.verifiers[options.data_index]
        session.annotations.values["data"] = verifier.name  # for a failure that ends the trial
        allocation = session.allocate_tensors(self.job.case.problem, options.placement, self.alignment, offsets)
        verifier.fill_buffers(allocation.buffers, self._launch_count)
        if options.misaligned:
            allocation = session.shift_tensors(allocation, options.misaligned, self.declared_alignment)
        session.adopt_retained_buffers(allocation)
        session.device.order_streams()
        if not self._launch_count:
            self._prefetch_references()
        self._launch_count += 1
        self._call_target(allocation, options)
        if options.misaligned:
            session.shift_tensors(allocation, options.misaligned, self.declared_alignment, direction=-1)
        verification = verifier.check_buffers(allocation.scratch)
        if access := verification.invalid_access:
            is_input = (buffer := allocation.buffers.get(access.tensor or "")) and not buffer.writable
            raise InvalidAccessError(access if is_input else replace(access, kind="out_of_bounds"))
        if self.tolerance_skipped and (mismatch := verification.mismatch) and mismatch.is_rounding_error:
            return verification._replace(mismatch=None)
        return verification

    def _prefetch_references(self) -> None:
        """They are the GPU's longest step, and overlap the Python of the target's first call, which plans."""
        if self.session.can_overlap_oracle:
            self.verifiers[INTEGER_DATA].start_reference()
            if self.job.case.problem.nbytes <= _MAX_PREFETCHED_BYTES:
                self.verifiers[self.real_data_index].start_reference()

    def _call_target(self, allocation: TensorAllocation, options: LaunchOptions) -> None:
        session, device, instrumentation = self.session, self.session.device, options.instrumentation
        if not session.can_check_races and instrumentation:
            instrumentation = Instrumentation.BOUNDS
        launch = self._launch = session.create_launch(allocation, self.target_device, instrumentation)
        launch.traces_prebuilt = bool(instrumentation) and self.traces_prebuilt
        launch.call_index = self._launch_count - 1
        device.reverse_order = options.reverse
        start_check = None
        if session.can_overlap_oracle and not options.misaligned:
            start_check = partial(self.verifiers[options.data_index].start_check, allocation.scratch)
        try:
            session.call_target(allocation, self.function, launch, start_check)
        except BaseException as error:
            # An invalid access has priority over its consequences, and must not be attributed to the next problem.
            is_usable = device.survives_faults or not isinstance(error, GuardFault | KernelCrash | KernelHang)
            if instrumentation and (is_usable or isinstance(error, HostFault | HostCrash)):
                self._check_trace(launch)
            raise
        finally:
            device.reverse_order = False
        if instrumentation:
            self._check_trace(launch)

    def _check_trace(self, launch: Launch) -> None:
        device = self.session.device
        monitor = self.session.launch_monitor
        accesses = [*device.drain_invalid_accesses(), *monitor.drain_accesses(launch)]
        if Instrumentation.RACES in launch.instrumentation:  # also after a fault, or the next trial would get its logs
            self.wait_for_races = device.start_race_analysis()
        if accesses:
            raise InvalidAccessError(*accesses)
        reasons = [f"{kernel.name}: {reason}" for kernel, reason in launch.kernels.items() if reason]
        self.has_traced_prebuilt |= launch.has_traced_prebuilt
        self.has_traced_kernel |= launch.has_traced_prebuilt or len(reasons) < len(launch.kernels)
        if launch.foreign_launch and (launch.kernels or self.traces_prebuilt):
            reasons.append(launch.foreign_launch)
        elif not (launch.kernels or launch.has_traced_prebuilt):
            cause = f", and {monitor.tracer_error}" if monitor.tracer_error else ""
            reasons.append(f"the target launches kernels of its own{cause}")
        if launch.unguarded_memory:
            reasons.append(launch.unguarded_memory)
        self.untraced_reason = self.untraced_reason or "; ".join(reasons) or None
