"""The job loop: schedules one target's jobs on worker processes, and reruns their failures in isolation."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from miotriage.devices.registry import DEVICES, resolve_device
from miotriage.errors import UsageError
from miotriage.execution.isolated_rerun import IsolatedRerun
from miotriage.execution.worker_failures import create_failure_outcome
from miotriage.formats.printing import format_case_command, format_problem_command
from miotriage.problems import Case
from miotriage.results.events import Listener, Note, SilentListener
from miotriage.results.result import Job, Outcome, Result, create_outcome
from miotriage.results.run import DeviceIdentity
from miotriage.results.settings import Settings
from miotriage.results.verdict import Verdict
from miotriage.targets.spec import TargetSpec
from miotriage.targets.variables import get_published_variables
from miotriage.temporary import TemporaryDirectory
from miotriage.timing.rates import add_timing, mark_timing_error
from miotriage.timing.sampling import TimingComparison, TimingOptions
from miotriage.workers import protocol
from miotriage.workers.dependencies import Dependencies
from miotriage.workers.local import WorkerFailure, describe_failure, require_opened, start_target_server
from miotriage.workers.pool import JobCoroutine, LocalPool, PartialResult, Pool, WorkerSlot
from miotriage.workers.precompile_list import MAX_PROBLEMS, PRECOMPILE_LIST_NAME, PrecompileList, select_instances

if TYPE_CHECKING:
    from miotriage.workers.ray import RayPool

# On the CPU a short list stays in one process and in order, as the reporter ran it. Kernels use every core anyway.
CPU_JOBS_IN_ORDER = 300
MAX_CPU_WORKERS = 16
BATCH_JOBS = 100  # the maximum that a single worker is sent at once
MAX_ATTEMPTS = 3  # a request that loses its node that often fails
NO_DEVICE = "no working device is left"

type ResultHandler = Callable[[Job, Result], None]


class JobExecutor:
    """A context manager. The constructor returns at once, while the workers' modules are being imported."""

    def __init__(self, spec: TargetSpec, settings: Settings, ray_address: str | None = None) -> None:
        self.spec, self.settings = spec, settings
        if ray_address is not None and spec.environment:
            raise UsageError("--python and --env cannot be combined with --ray: start Ray's nodes in that environment")
        variables = spec.environment.get_variables()
        self.environment = get_published_variables(variables)
        self.listener: Listener = SilentListener()
        self.real_faults = 0
        self.max_faults = math.inf  # trials are refused once `real_faults` reaches it
        self._started_job_count = 0
        self._consecutive_passes = 0  # as many jobs are sent ahead; a failure causes the rest to be sent again
        # A problem that has broken one GPU is not rerun on the next.
        self._rerun = IsolatedRerun(partial(self._run_trial, can_move=False))
        self._cluster: RayPool | None = None
        if ray_address is None:
            self.settings = replace(settings, device=resolve_device(settings.device, variables))
            self._pool: Pool = LocalPool(start_target_server(spec, self.settings.device))
            self._temporary_directory = TemporaryDirectory("miotriage-")
            self.dependencies = Dependencies(spec, self._temporary_directory.path)
        else:
            from miotriage.workers import ray

            self._temporary_directory = TemporaryDirectory("miotriage-")
            self._cluster = ray.RayPool(spec, settings, ray_address, self._temporary_directory.path, self._report_note)
            self._pool, self.dependencies = self._cluster, self._cluster.dependencies

    def __enter__(self) -> "JobExecutor":
        return self

    def __exit__(self, *error: object) -> None:
        self._pool.close()
        self.dependencies.close()
        self._temporary_directory.remove()

    @cached_property
    def device(self) -> DeviceIdentity:
        """Opens the first device, and raises UsageError if that fails."""
        if self._cluster:
            self._cluster.wait_for_device()
            self.environment = self._cluster.environment
            return self._cluster.identities[0]
        (response,) = self._pool.run_coroutines([self._open_worker])
        identity = require_opened(response, self.spec, self.settings.device)
        self._pool.add_slots(self.settings.workers or response[1])
        return identity

    @cached_property
    def is_gpu(self) -> bool:
        """An external driver's device counts as one."""
        return self.device.name not in DEVICES or DEVICES[self.device.name].is_gpu

    def is_real_fault(self, result: Result) -> bool:
        return self.is_gpu and result.untraced_fault

    def schedule_precompile(self, cases: Sequence[Case], instance: str | int | None) -> None:
        """Announces the next cases, so that idle cores can compile their kernels."""
        if self.spec.directory:
            problems = [case.problem for case in cases[:MAX_PROBLEMS]]
            path = self._temporary_directory.path / PRECOMPILE_LIST_NAME
            PrecompileList(self.spec.directory, problems, instance).write_file(path)

    def run_jobs(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, list[Result]]]:
        return self._run_coroutines(partial(self._run_batch, [job], None) for job in jobs)

    def run_confirmed_jobs(self, jobs: Iterable[Job], on_result: ResultHandler) -> Iterator[tuple[Job, list[Result]]]:
        """Also reruns failures in isolation, and passes each final result to `on_result` at once.

        A sequence is sent in batches. Any other iterable is asked for a job only when that can start.
        """
        return self._run_coroutines(partial(self._run_batch, batch, on_result) for batch in self._split_jobs(jobs))

    def run_sequence(self, jobs: Sequence[Job]) -> list[list[Result]]:
        def run_in_new_process(slot: WorkerSlot) -> JobCoroutine[list[list[Result]]]:
            slot.reset_worker()
            results = []
            for job in jobs:
                results.append((yield from self._run_batch([job], None, slot))[1])
            return results

        return next(self._run_coroutines([run_in_new_process]))

    def submit_request[T](self, request: protocol.Request[T]) -> T | WorkerFailure:
        """Runs on the first worker while the others are idle, since they may share its cores or its GPU."""
        response: T | WorkerFailure
        (response,) = self._run_coroutines([partial(self._send_request, request=request)], max_slots=1)
        return response

    def list_instances(self, case: Case) -> list[str] | Outcome:
        """Their names, or the reason why there are none."""
        return _decode_instances(self.submit_request(protocol.ListInstancesRequest(self.spec, case)))

    def time_instance(self, case: Case, passed: Result, spec: TargetSpec | None = None) -> Result:
        assert passed.instance
        response = self.submit_request(protocol.TimingRequest(spec or self.spec, case, passed.instance))
        if spec is None:  # another target's files are no dependencies of this one
            self.dependencies.read_log()
        if isinstance(response, WorkerFailure):
            return mark_timing_error(passed, response)
        ms, sample_count = response
        interval = [ms.low, ms.high] if ms.bounded else None
        return add_timing(passed, case, ms.middle, ms_interval=interval, samples=sample_count)

    def compare_times(
        self,
        old_spec: TargetSpec,
        case: Case,
        old_names: Sequence[str],
        new_names: Sequence[str],
        options: TimingOptions,
    ) -> TimingComparison | WorkerFailure:
        """Times the named instances of `old_spec` and of this executor's target in one process."""
        old, new = protocol.TimedTarget(old_spec, tuple(old_names)), protocol.TimedTarget(self.spec, tuple(new_names))
        return self.submit_request(protocol.CompareTimingRequest(case, old, new, options))

    def stop_workers(self) -> None:
        """The next request starts a new one."""
        for slot in self._pool.slots:
            slot.stop_worker()

    def release_memory(self) -> float:
        """Frees the last problem's tensors, and returns the free bytes. An external driver's count as infinite."""
        if not self.spec.capabilities.uses_worker_device:
            return math.inf
        response = self.submit_request(protocol.ReleaseMemoryRequest())
        return response if isinstance(response, int) else 0

    def _run_coroutines[T](
        self, factories: Iterable[Callable[[WorkerSlot], JobCoroutine[T]]], max_slots: int | None = None
    ) -> Iterator[T]:
        _ = self.device
        return self._pool.run_coroutines(factories, max_slots=max_slots)

    def _split_jobs(self, jobs: Iterable[Job]) -> Iterator[list[Job]]:
        pending, can_batch = iter(jobs), isinstance(jobs, Sequence) and not self._cluster
        while batch := list(islice(pending, BATCH_JOBS if can_batch and len(self._pool.slots) == 1 else 1)):
            yield batch

    def _run_batch(
        self, jobs: list[Job], on_result: ResultHandler | None, slot: WorkerSlot
    ) -> JobCoroutine[tuple[Job, list[Result]]]:
        """With `on_result`, failures are rerun in isolation."""
        for index, job in enumerate(jobs):
            results = yield from self._run_job(slot, jobs[index : index + 1 + self._consecutive_passes], on_result)
            has_passed = all(result.verdict == Verdict.PASS for result in results)
            self._consecutive_passes = self._consecutive_passes + 1 if has_passed else 0
            if index + 1 < len(jobs):
                yield PartialResult((job, results))
        yield from _receive_streamed(slot)
        return job, results

    def _run_job(
        self, slot: WorkerSlot, jobs: list[Job], on_result: ResultHandler | None
    ) -> JobCoroutine[list[Result]]:
        """Returns the results of `jobs[0]`. The worker may continue with the others meanwhile."""
        job = jobs[0]
        self._started_job_count += 1
        if self._started_job_count == CPU_JOBS_IN_ORDER and not (self.is_gpu or self.settings.workers or self._cluster):
            self._pool.add_slots(min(len(os.sched_getaffinity(0)), MAX_CPU_WORKERS))
        if (response := (yield from _receive_streamed(slot))) is protocol.EndOfStream:
            request: protocol.Request[Any] = protocol.TrialStreamRequest(self.spec, jobs)
            if self.real_faults >= self.max_faults:
                request = protocol.ListInstancesRequest(self.spec, job.case, job.instance)
            response = yield from self._send_request(slot, request)
        format_problem_command(job.case.problem)  # fills its cache while the worker is busy
        selected = _select_instances(_decode_instances(response), job.instance)
        if isinstance(selected, Outcome):
            result = create_result(job, None, self._check_revision() or selected)
            if on_result:
                on_result(job, result)
            return [result]
        results = []
        for instance in selected:
            result = yield from self._run_trial(slot, job, instance)
            if on_result:
                if result.failed and not self.spec.capabilities.runs_in_subprocess:
                    result = yield from self._rerun.confirm_failure(slot, job, result, is_gpu=self.is_gpu)
                on_result(job, result)
            results.append(result)
        return results

    def _run_trial(self, slot: WorkerSlot, job: Job, instance: str, can_move: bool = True) -> JobCoroutine[Result]:
        if (response := (yield from _receive_streamed(slot))) is protocol.EndOfStream:
            if self.real_faults >= self.max_faults:
                outcome = create_outcome(Verdict.ERROR, "not run: no more real GPU faults are allowed")
                return create_result(job, instance, outcome)
            response = yield from self._send_request(slot, protocol.TrialRequest(self.spec, job, instance), can_move)
        outcome = create_failure_outcome(response) if isinstance(response, WorkerFailure) else response
        result = create_result(job, instance, self._check_revision() or outcome)
        self.real_faults += self.is_real_fault(result)
        if slot.process:
            result = replace(result, process=slot.process.name, turn=slot.process.trial_count)
            slot.process.trial_count += 1
            if model := slot.process.device_model:
                result = replace(result, detail=result.detail.replace_fields(device=model))
        return result

    def _check_revision(self) -> Outcome | None:
        """An error once a worker has loaded a file that is not the revision's, even if that worker has exited."""
        self.dependencies.read_log()
        message = self.dependencies.revision_error
        return create_outcome(Verdict.ERROR, message) if message else None

    def _send_request(
        self, slot: WorkerSlot, request: protocol.Request[Any], can_move: bool = True
    ) -> JobCoroutine[Any]:
        """Unless `can_move`, the request fails if the slot's device does. A lost node is always retried."""
        for _ in range(MAX_ATTEMPTS):
            while not slot.alive:
                if not self._pool.assign_device(slot):
                    return protocol.RequestFailure(f"{NO_DEVICE}: {slot.retired}")
                response = yield from self._open_worker(slot)
                if isinstance(response, WorkerFailure):
                    self._report_note(f"device {slot.device} is no longer used: {describe_failure(response)}")
                    self._pool.retire_slot(slot, str(response))
                    if not can_move and not isinstance(response, protocol.NodeLost):
                        return protocol.RequestFailure(str(response))
            if not isinstance(response := (yield request), protocol.NodeLost):
                return response
            self._report_note(f"a worker was lost, and its problem is run again: {response}")
            self._pool.retire_slot(slot, str(response))
        return protocol.NodeLost(f"its node was lost {MAX_ATTEMPTS} times")

    def _report_note(self, text: str) -> None:
        self.listener.report_event(Note(text))

    def _open_worker(self, slot: WorkerSlot) -> JobCoroutine[Any]:
        slot.stop_worker()
        slot.process = self._pool.create_worker(slot.device)
        return (yield protocol.OpenRequest(self.spec, self.settings, slot.device, self._temporary_directory.path))


def create_result(job: Job, instance: str | None, outcome: Outcome) -> Result:
    return Result(job.case.problem, instance, *outcome, command=format_case_command(job.case))


def _receive_streamed(slot: WorkerSlot) -> JobCoroutine[Any]:
    """The next response of a worker that is running a `TrialStreamRequest`."""
    return (yield None) if slot.busy else protocol.EndOfStream


def _decode_instances(response: list[str] | Outcome | WorkerFailure) -> list[str] | Outcome:
    if isinstance(response, protocol.NodeLost):
        return create_failure_outcome(response)
    if isinstance(response, WorkerFailure):
        return create_outcome(Verdict.ERROR, f"while the target's instances were listed: {describe_failure(response)}")
    return response


def _select_instances(names: list[str] | Outcome, requested: str | int | None) -> list[str] | Outcome:
    if isinstance(names, Outcome):
        return names
    selected = select_instances(names, requested)
    return selected or create_outcome(Verdict.UNSUPPORTED, f"instance {requested} is not among {', '.join(names)}")
