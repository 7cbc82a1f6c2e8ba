"""Turns a `Launcher` into a `LoadedTarget`: runs its trials, times it, and converts its exceptions to verdicts."""

import errno
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from miotriage.devices import errors
from miotriage.devices.launch import Launch
from miotriage.devices.memory import Buffer
from miotriage.devices.registry import Instrumentation
from miotriage.devices.target_device import TargetDevice
from miotriage.problems import Case, Problem
from miotriage.results.details import MismatchDetail
from miotriage.results.result import Job, Outcome, create_outcome
from miotriage.results.verdict import Verdict
from miotriage.targets.faults import create_fault_outcome
from miotriage.targets.loaded import Launcher, LaunchFunction, LoadContext, TrialSkippedError
from miotriage.targets.python.errors import is_launcher_error
from miotriage.targets.python.launcher import describe_exception
from miotriage.targets.spec import TargetSpec
from miotriage.trial.annotations import TrialAnnotations
from miotriage.trial.checks.races import RaceCheck
from miotriage.trial.context import TrialContext
from miotriage.trial.dependency_monitor import get_monitor
from miotriage.trial.session import DeviceSession
from miotriage.trial.trial import run_trial
from miotriage.workers import timeouts

_SPECIAL_DATA = ("wide_range", "non_finite")


class LauncherAdapter:
    """It catches BaseException, since a target's `sys.exit()` would otherwise count as a crash of its kernel."""

    def __init__(self, session: DeviceSession, spec: TargetSpec, context: LoadContext) -> None:
        self._session = session
        get_monitor().add_target(spec.repository_directory)
        self._target_device = TargetDevice(session.device, spec.repository_directory)
        try:
            with session.watchdog.override_timeout(timeouts.PREPARING_SECONDS):
                self._launcher = cast(Launcher, spec.load_target(context))
        except BaseException as error:
            message = f"the target does not load: {describe_exception(error)[0]}"
            raise TrialSkippedError(Verdict.ERROR, message) from None
        self._listing: tuple[Problem | None, str | int | None, Mapping[str, LaunchFunction]] = None, None, {}
        self._recorded_builds: set[object] = set()
        self._compiling, session.device.suspend_timeout = session.device.suspend_timeout, self._record_kernel_files

    def list_instances(self, case: Case, requested: str | int | None = None) -> list[str]:
        if missing := case.problem.features - self._launcher.features:
            message = f"the target's FEATURES do not list {', '.join(sorted(missing))}"
            raise TrialSkippedError(Verdict.UNSUPPORTED, message)
        if not (functions := self._get_functions(case.problem, requested)):
            raise TrialSkippedError(Verdict.UNSUPPORTED, "no instance applies")
        return list(functions)

    def run_trial(self, job: Job, instance: str) -> Outcome:
        function = self._get_functions(job.case.problem, instance)[instance]
        self._session.annotations = TrialAnnotations()
        alignments = self._launcher.declared_alignment, self._launcher.alignment
        trial = TrialContext(self._session, self._target_device, function, *alignments, job)
        try:
            with self._launcher.activate_modules():
                outcome = run_trial(trial)
        except BaseException as error:
            outcome = self._convert_exception(error, has_launched=trial.has_launched)
            if outcome.verdict.is_failure:  # a race has priority over the crash or deadlock that it causes
                outcome = RaceCheck().run_check(trial).failure or outcome
        if not outcome.verdict.is_failure:
            return outcome
        detail = outcome.detail.add_missing_keys(self._collect_annotations())
        if detail.data in _SPECIAL_DATA and not isinstance(detail, MismatchDetail):  # whose message names its data
            detail = detail.prefix_message(f"on {detail.data} data")
        return Outcome(outcome.verdict, detail)

    def create_sampler(self, case: Case, instance: str, seed: int) -> Callable[[int], Iterable[float]]:
        session, watchdog, problem = self._session, self._session.watchdog, case.problem
        session.launch_monitor.restore_kernels()
        allocation = session.allocation
        if not allocation or allocation.problem != problem or not allocation.is_timed:
            # At the start of a page, tensors are as aligned as an allocator's.
            allocation = session.allocate_tensors(problem, "front", self._launcher.alignment)
            allocation.is_timed = True
            verifiers = session.oracle.get_verifiers(case, seed)
            next(each for each in reversed(verifiers) if each.name == "real").fill_buffers(allocation.buffers, 0)
        function = self._get_functions(problem, instance)[instance]

        def call_target() -> None:
            # Poisoning scratch again would be timed too. All samplers of the allocation reuse the same buffers, since
            # their addresses alone can change a short kernel's time.
            unused = [buffer for buffer in allocation.scratch if buffer.name == "scratch"]

            def reuse_scratch(nbytes: int) -> Buffer:
                position = next((index for index, buffer in enumerate(unused) if buffer.nbytes == nbytes), None)
                return session.add_scratch(allocation, nbytes) if position is None else unused.pop(position)

            with self._launcher.activate_modules(), Launch(self._target_device, reuse_scratch, timing=True) as launch:
                launch.allocate_buffer = lambda nbytes: session.add_scratch(allocation, nbytes, "allocation")
                launch.override_timeout = watchdog.override_timeout
                function(problem, allocation.tensors, self._target_device)

        seconds = timeouts.HOST_SECONDS + timeouts.compute_kernel_timeout(problem, session.device.name)
        with watchdog.override_timeout(seconds):
            queue_samples = session.device.create_sampler(call_target)

        def read_samples(queued: Iterable[float], count: int) -> Iterator[float]:
            with watchdog.override_timeout(seconds * count):
                samples = list(queued)
            yield from samples

        def take_samples(count: int) -> Iterable[float]:
            with watchdog.override_timeout(seconds * count):
                return read_samples(queue_samples(count), count)

        return take_samples

    def _get_functions(self, problem: Problem, requested: str | int | None) -> Mapping[str, LaunchFunction]:
        listed_problem, listed_request, functions = self._listing
        if listed_problem != problem or not (listed_request in (None, requested) or requested in functions):
            try:
                functions = self._launcher.list_instances(problem, self._target_device, requested)
                self._listing = problem, requested, functions
            except BaseException as error:
                self._session.watchdog.exit_if_forked(error)
                raise TrialSkippedError(Verdict.ERROR, f"instances() failed: {describe_exception(error)[0]}") from None
        return functions

    def _collect_annotations(self) -> dict[str, Any]:
        session, allocation = self._session, self._session.allocation
        if session.annotations.deferred and allocation and not session.needs_restart:
            try:
                with self._launcher.activate_modules():
                    launch = session.create_launch(allocation, self._target_device, Instrumentation.NONE)
                    session.call_target(allocation, lambda *_: session.annotations.evaluate_deferred(), launch)
            except BaseException:  # the verdict does not depend on them
                session.needs_restart = not session.device.survives_faults
        return session.annotations.values

    @contextmanager
    def _record_kernel_files(self) -> Iterator[None]:
        """Surrounds each build, so that its files are recorded before a launch can end the process."""
        with self._compiling():
            try:
                yield
            finally:
                for kernel in self._target_device._kernels.values():
                    if (build := (kernel, len(kernel._builds), len(kernel._build_errors))) not in self._recorded_builds:
                        self._recorded_builds.add(build)
                        source = kernel.source
                        get_monitor().add_files(source.list_dependencies() if source.path.is_file() else [source.path])
                for program, loaded in self._target_device._programs.items():
                    if (program, len(loaded.builds)) not in self._recorded_builds:
                        self._recorded_builds.add((program, len(loaded.builds)))
                        get_monitor().add_files(program.list_dependencies())

    def _convert_exception(self, raised: BaseException, *, has_launched: bool) -> Outcome:
        device = self._session.device
        error = (isinstance(raised, Exception) and device.translate_error(raised)) or raised
        if isinstance(raised, errors.OutOfMemory):  # a library may have continued after a failed allocation
            self._session.needs_restart |= not isinstance(error, errors.OutOfMemory)
            error = raised
        if isinstance(error, errors.CompileError):
            return create_outcome(Verdict.ERROR, f"does not compile: {error}")
        if isinstance(error, errors.UnsupportedKernel | NotImplementedError):
            return create_outcome(Verdict.UNSUPPORTED, str(error) or "the target does not implement it")
        if isinstance(error, errors.OutOfMemory | MemoryError):
            return create_outcome(Verdict.ERROR, f"out of memory: {error}")
        is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if is_disk_full or isinstance(error, ImportError):
            return create_outcome(Verdict.ERROR, describe_exception(error)[0])
        # A failing kernel or library leaves a GPU context in an undefined state.
        self._session.needs_restart = not device.survives_faults
        if isinstance(error, errors.VerificationError):
            return create_outcome(Verdict.ERROR, f"the output was not checked: {error}")
        if isinstance(error, errors.GuardFault):
            return create_fault_outcome(error.invalid_access)
        if isinstance(error, errors.KernelArgumentError):
            return create_outcome(Verdict.CRASH, str(error), launcher_error=True)
        if isinstance(error, errors.KernelHang | errors.KernelCrash):
            return create_outcome(Verdict.HANG if isinstance(error, errors.KernelHang) else Verdict.CRASH, str(error))
        message, where = describe_exception(error)
        return create_outcome(
            Verdict.CRASH, message, where=where, launcher_error=is_launcher_error(error, has_launched=has_launched)
        )
