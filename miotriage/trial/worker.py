"""A worker process: it handles requests until it is killed or needs a restart."""

import math
import multiprocessing
import os
import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from types import GeneratorType
from typing import Any, cast

import numpy as np

from miotriage import cache
from miotriage.devices.base import Device
from miotriage.devices.errors import DeviceUnavailable
from miotriage.devices.registry import import_device_class
from miotriage.problems import Case
from miotriage.results.result import Job, Outcome, create_outcome
from miotriage.results.run import DeviceIdentity
from miotriage.results.verdict import Verdict
from miotriage.targets.loaded import LoadContext, LoadedTarget, TrialSkippedError
from miotriage.targets.python.launcher import describe_exception
from miotriage.targets.spec import TargetSpec
from miotriage.timing.sampling import Sampler, compare_samplers, measure_time
from miotriage.trial.dependency_monitor import get_monitor
from miotriage.trial.foreign_launches import open_monitored_device
from miotriage.trial.launcher_adapter import LauncherAdapter
from miotriage.trial.precompiler import MIN_CORES, Precompiler
from miotriage.trial.recording import record_launches
from miotriage.trial.session import DeviceSession
from miotriage.workers import protocol, timeouts
from miotriage.workers.precompile_list import PRECOMPILE_LIST_NAME, select_instances
from miotriage.workers.watchdog import Watchdog

_HEALTH_PATTERN = 0x5A


class Worker:
    _options: protocol.OpenRequest

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._session: DeviceSession | None = None
        self._targets: dict[TargetSpec, LoadedTarget | TrialSkippedError] = {}
        self._samplers: dict[str, Sampler] = {}  # by instance, while consecutive requests sample `_sampled_case`
        self._sampled_case: Case | None = None

    @property
    def needs_restart(self) -> bool:
        return self._session is not None and self._session.needs_restart

    def handle_request(self, request: protocol.Request[Any]) -> object:
        """Returns the response, or a generator of responses."""
        if not (isinstance(request, protocol.SampleRequest) and request.case == self._sampled_case):
            self._samplers, self._sampled_case = {}, None
        match request:
            case protocol.TrialStreamRequest(spec, jobs):
                return self._stream_trials(spec, jobs)
            case protocol.TrialRequest(spec, job, instance):
                return self._run_trial(spec, job, instance)
            case protocol.ListInstancesRequest(spec, case, requested):
                return self._list_instances(spec, case, requested)
            case protocol.OpenRequest():
                return self._open_target(request)
            case protocol.TimingRequest(spec, case, instance):
                return measure_time(self._create_samplers(protocol.TimedTarget(spec, (instance,)), case)[instance])
            case protocol.CompareTimingRequest(case, old, new, options):
                return compare_samplers(self._create_samplers(old, case), self._create_samplers(new, case), options)
            case protocol.SampleRequest(spec, case, instance, count):
                if instance not in self._samplers:
                    self._samplers |= self._create_samplers(protocol.TimedTarget(spec, (instance,)), case)
                    self._sampled_case = case
                return list(map(float, self._samplers[instance](count))) if count else []
            case protocol.RecordLaunchesRequest(directory, problem, instance):
                return record_launches(self._get_session(), directory, problem, instance)
            case protocol.ReleaseMemoryRequest():
                return self._get_session().release_memory()
        raise TypeError(f"no handler for {type(request).__name__}")

    def _open_target(self, request: protocol.OpenRequest) -> tuple[DeviceIdentity, int]:
        self._options, spec = request, request.spec
        get_monitor().start_monitoring(
            request.temporary_directory, None if spec.capabilities.runs_in_subprocess else spec.repository_directory
        )
        if not spec.capabilities.uses_worker_device:
            self._get_target(spec)
            return DeviceIdentity(name="driver", arch="", model="its own choice", driver="", compiler=""), 1
        device = self._get_session().device
        return DeviceIdentity(name=device.name, arch=device.arch, **device.query_identity()), device.count_devices()

    def _list_instances(self, spec: TargetSpec, case: Case, requested: str | int | None) -> list[str] | Outcome:
        return self._call_target(spec, lambda target: target.list_instances(case, requested))

    def _run_trial(self, spec: TargetSpec, job: Job, instance: str) -> Outcome:
        outcome = self._call_target(spec, lambda target: target.run_trial(job, instance))
        uses_miopen = self._options.settings.device == "hip"
        if uses_miopen and outcome.verdict == Verdict.PASS and (reason := spec.describe_unapplied_settings([job.case])):
            return create_outcome(Verdict.UNSUPPORTED, reason)
        return outcome

    def _stream_trials(self, spec: TargetSpec, jobs: Sequence[Job]) -> Iterator[list[str] | Outcome]:
        for job in jobs:
            yield (names := self._list_instances(spec, job.case, job.instance))
            if isinstance(names, Outcome) or not (selected := select_instances(names, job.instance)):
                return
            for instance in selected:
                yield (outcome := self._run_trial(spec, job, instance))
                if outcome.verdict != Verdict.PASS:
                    return

    def _create_samplers(self, timed: protocol.TimedTarget, case: Case) -> dict[str, Sampler]:
        target = self._get_target(timed.spec)
        return {name: target.create_sampler(case, name, self._options.settings.seed) for name in timed.instances}

    def _call_target[T](self, spec: TargetSpec, call: Callable[[LoadedTarget], T]) -> T | Outcome:
        """Records the dependencies that `call` loaded. Failing to record them is an `error` too."""
        try:
            try:
                return call(self._get_target(spec))
            finally:
                get_monitor().scan_process(self._options.settings.device)
        except TrialSkippedError as error:
            return error.outcome

    def _get_target(self, spec: TargetSpec) -> LoadedTarget:
        """Raises TrialSkippedError if the target does not load."""
        if (target := self._targets.get(spec)) is None:
            try:
                target = self._targets[spec] = self._load_target(spec)
            except TrialSkippedError as error:
                target = self._targets[spec] = error
        if isinstance(target, TrialSkippedError):
            raise target.with_traceback(None)
        return target

    def _load_target(self, spec: TargetSpec) -> LoadedTarget:
        context = LoadContext(
            self._options.settings.timeout, self._options.temporary_directory, self._watchdog.set_timeout
        )
        if spec.capabilities.uses_worker_device:
            return LauncherAdapter(self._get_session(), spec, context)
        return cast(LoadedTarget, spec.load_target(context))

    def _get_session(self) -> DeviceSession:
        if not self._session:
            options, core_count = self._options, len(os.sched_getaffinity(0))
            backend = import_device_class(options.settings.device)
            with self._watchdog.override_timeout(timeouts.OPENING_SECONDS):
                device = open_monitored_device(
                    options.settings.device,
                    lambda: backend(options.device_index % max(1, backend.count_devices()), core_count),
                )
                _check_health(device)
            device.suspend_timeout = lambda: self._watchdog.override_timeout(timeouts.PREPARING_SECONDS)
            if core_count >= MIN_CORES:
                cache.miss_listeners.append(
                    Precompiler(device, options.temporary_directory / PRECOMPILE_LIST_NAME).start_process
                )
            self._session = DeviceSession(device, self._watchdog, options.settings)
        return self._session


def _check_health(device: Device) -> None:
    probe = device.allocate_memory(256)
    device.fill_bytes(device.get_address(probe), _HEALTH_PATTERN, 256)
    if not np.all(device.copy_to_host(probe) == _HEALTH_PATTERN):
        raise DeviceUnavailable("the device does not read back what was written to it")


def serve_requests(connection_descriptor: int, watchdog_descriptor: int, log_descriptor: int) -> None:
    sys.dont_write_bytecode = True  # in the target's directory it could become stale within one mtime tick
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected, and each dump would hold every tensor
    # Only a forked child has the functions of target.py. `set_start_method` would make a target's own call fail.
    multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")  # type: ignore[attr-defined]
    connection, watchdog = Connection(connection_descriptor), Watchdog(watchdog_descriptor)
    worker, needs_restart = Worker(watchdog), False
    stream: Iterator[Any] | None = None
    while not needs_restart:
        request = None if stream else connection.recv()
        os.ftruncate(log_descriptor, 0)
        os.lseek(log_descriptor, 0, os.SEEK_SET)
        watchdog.set_timeout(timeouts.PREPARING_SECONDS)
        try:
            if request and isinstance(response := worker.handle_request(request), GeneratorType):
                stream = response
            if stream and (response := next(stream, protocol.EndOfStream)) is protocol.EndOfStream:
                stream = None
            needs_restart = worker.needs_restart
        except BaseException as error:  # including a target's sys.exit()
            watchdog.exit_if_forked(error)
            has_message = isinstance(error, DeviceUnavailable | TrialSkippedError)
            response = protocol.RequestFailure(str(error) if has_message else describe_exception(error)[0])
            needs_restart = True
        watchdog.exit_if_forked()
        sys.stdout.flush()
        watchdog.set_timeout(math.inf)
        connection.send((response, needs_restart, stream is not None))
