"""A pool on a Ray cluster. Each admitted actor is one device index, and relays requests to workers on its node."""

import io
import os
import tarfile
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from miotriage.devices.registry import resolve_device
from miotriage.errors import UsageError
from miotriage.locations import KERNELS, format_install_command
from miotriage.results.dependency_keys import describe_dependency, is_machine_specific, is_portable, remove_mtime
from miotriage.results.run import DeviceIdentity
from miotriage.results.settings import Settings
from miotriage.targets.python.spec import PythonSpec, list_target_files
from miotriage.targets.spec import TargetSpec
from miotriage.targets.variables import get_published_variables
from miotriage.temporary import TemporaryDirectory
from miotriage.version import __version__
from miotriage.workers import protocol
from miotriage.workers.dependencies import Dependencies
from miotriage.workers.local import WorkerProcess, receive_responses, require_opened, start_target_server
from miotriage.workers.pool import Pool, WorkerSlot

WORKER_WAIT_TIMEOUT_SECONDS = 600  # without any actor
MAX_TARGET_BYTES = 2 << 30


class RelayResult(NamedTuple):
    responses: list[Any]  # a whole stream, so that a lost node has delivered no part of it
    is_worker_alive: bool
    new_digests: dict[str, str]
    libraries: dict[str, str]
    revision_error: str | None


class RelayActor:
    def open_target(
        self,
        version: str,
        spec: TargetSpec,
        source_hash: str,
        trees: tuple[Path, Path] | None,
        archive: bytes | None,
        settings: Settings,
    ) -> tuple[DeviceIdentity, dict[str, str]]:
        """Returns the device's identity and this node's kernel-selecting variables."""
        if version != __version__:
            raise UsageError(f"a node has miotriage {__version__}, and this machine {version}")
        self._directories = [TemporaryDirectory("miotriage-")]
        if archive:
            self._directories.append(copy := TemporaryDirectory("miotriage-target-"))
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(copy.path, filter="data")
            spec = replace(PythonSpec.from_directory(spec.label, copy.path), trees=trees)
        elif spec.directory:
            spec = PythonSpec.from_directory(spec.label, KERNELS / spec.directory)
            if spec.source_hash != source_hash:
                raise UsageError(f"a node's {spec.label} differs from this machine's")
        settings = replace(settings, device=resolve_device(settings.device))
        self._server = start_target_server(spec, settings.device)
        self._open_request = protocol.OpenRequest(spec, settings, 0, self._directories[0].path)
        self._dependencies = Dependencies(spec, self._directories[0].path)
        self._workers: dict[str, WorkerProcess] = {}  # several while the job of a dropped device finishes here
        (response,) = self._exchange_messages("probe", self._open_request)
        self.stop_worker("probe")
        return require_opened(response, spec, settings.device), get_published_variables(os.environ)

    def relay_request(self, worker_name: str, request: protocol.Request[Any]) -> RelayResult:
        responses, dependencies = self._exchange_messages(worker_name, request), self._dependencies
        dependencies.read_log()
        digests, is_alive = dependencies.drain_digests(), worker_name in self._workers
        return RelayResult(responses, is_alive, digests, dependencies.libraries, dependencies.revision_error)

    def stop_worker(self, worker_name: str) -> None:
        if worker := self._workers.pop(worker_name, None):
            worker.stop_worker()

    def compute_digests(self, keys: list[str]) -> dict[str, str]:
        return self._dependencies.compute_digests(keys)

    def close_target(self) -> None:
        self._server.close()
        for directory in self._directories:
            directory.remove()

    def _exchange_messages(self, worker_name: str, request: Any) -> list[Any]:
        """Substitutes this node's paths and device in `request`."""
        if isinstance(request, protocol.OpenRequest):
            request, self._workers[worker_name] = self._open_request, WorkerProcess(self._server)
        worker, responses = self._workers[worker_name], []
        worker.send_request(replace(request, spec=self._open_request.spec))
        while worker.busy:
            responses += [response for _, response in receive_responses({worker_name: worker})]
        if not worker.alive:
            del self._workers[worker_name]
        return responses


class RayWorker:
    """The `WorkerClient` of one process on an actor's node."""

    def __init__(self, actor: Any, device_model: str) -> None:
        self.name, self.trial_count = uuid.uuid4().hex[:8], 0
        self.device_model: str | None = device_model
        self.alive, self.busy = True, False
        self.actor = actor
        self.call: Any = None  # the outstanding `relay_request`
        self.responses: deque[Any] = deque()
        self.is_process_alive = True  # after the last of `responses`

    def send_request(self, request: protocol.Request[Any]) -> None:
        self.busy, self.call = True, self.actor.relay_request.remote(self.name, request)

    def receive_response(self) -> Any:
        response = self.responses.popleft()
        self.busy = bool(self.responses)
        self.alive = self.busy or self.is_process_alive
        return response

    def stop_worker(self) -> None:
        self.alive = self.busy = False
        self.actor.stop_worker.remote(self.name)


class ClusterDependencies(Dependencies):
    """The portable dependencies that the nodes report. The parent's own log stays empty."""

    is_cluster = True

    def __init__(self, spec: TargetSpec, directory: Path, pool: "RayPool") -> None:
        super().__init__(spec, directory)
        self._pool = pool
        self._new_digests: dict[str, str] = {}

    def add_node_report(self, report: RelayResult) -> str | None:
        """Returns the key of a dependency in which the node differs from the others, and then adds nothing."""
        digests = {key: digest for key, digest in report.new_digests.items() if is_portable(key)}
        for key, digest in digests.items():
            if remove_mtime(self.digests.get(key, digest)) != remove_mtime(digest):
                return key
        self._new_digests |= {key: digest for key, digest in digests.items() if key not in self.digests}
        self.digests = digests | self.digests
        self.libraries |= report.libraries
        self.revision_error = self.revision_error or report.revision_error
        return None

    def drain_digests(self) -> dict[str, str]:
        digests, self._new_digests = self._new_digests, {}
        return digests

    def compute_digests(self, keys: Iterable[str]) -> dict[str, str]:
        """On a node, since the paths are its own. Nodes that later report other digests are not used."""
        digests = self._pool.compute_digests(list(keys))
        self.digests |= digests
        return digests


class RayPool(Pool):
    def __init__(
        self, spec: TargetSpec, settings: Settings, address: str, directory: Path, report_note: Callable[[str], None]
    ) -> None:
        super().__init__()
        try:
            import ray
        except ImportError:
            raise UsageError(f"--ray needs Ray: run `{format_install_command('ray')}`") from None
        if address in ("", "local"):
            raise UsageError("--ray takes the address of a running cluster, or auto")
        archive = _create_archive(spec.directory) if spec.directory and not spec.bundled else None
        try:
            ray.init(address=address, logging_level="error", log_to_driver=False)
        except (ConnectionError, ValueError, RuntimeError, ImportError) as error:
            raise UsageError(f"cannot reach a Ray cluster at {address}: {error}") from None
        resources = ray.cluster_resources()
        on_gpus = settings.device != "cpu" and resources.get("GPU", 0) >= 1
        if settings.device in ("cuda", "hip") and not on_gpus:
            ray.shutdown()
            raise UsageError(f"the cluster at {address} has no GPU")
        self._ray, self._report_note = ray, report_note
        self.dependencies = ClusterDependencies(spec, directory, self)
        self.identities: list[DeviceIdentity] = []  # by device index
        self.environment: dict[str, str] = {}  # of the first admitted actor
        self._actors: dict[int, Any] = {}  # by device index, until they are lost
        self._opening: dict[Any, Any] = {}  # actors, by their `open_target` call
        self._actor_class = ray.remote(num_cpus=int(not on_gpus), num_gpus=int(on_gpus))(RelayActor)
        shipped = (
            replace(spec, directory=spec.directory.relative_to(KERNELS)) if spec.directory and spec.bundled else spec
        )
        self._open_arguments = __version__, shipped, spec.source_hash, spec.trees, ray.put(archive), settings
        for _ in range(settings.workers or max(1, int(resources.get("GPU" if on_gpus else "CPU", 1)))):
            self._start_actor()

    def create_worker(self, device: int) -> RayWorker:
        return RayWorker(self._actors[device], self.identities[device].model)

    def wait_for_device(self) -> bool:
        deadline, slot_count = time.monotonic() + WORKER_WAIT_TIMEOUT_SECONDS, len(self.slots)
        while self._opening and len(self.slots) == slot_count:
            if time.monotonic() > deadline:
                raise UsageError(
                    f"the cluster has had no free worker for {WORKER_WAIT_TIMEOUT_SECONDS} s; --resume continues"
                )
            self._wait_for_call([])
        return len(self.slots) > slot_count

    def compute_digests(self, keys: list[str]) -> dict[str, str]:
        try:
            return dict(self._ray.get(next(iter(self._actors.values())).compute_digests.remote(keys)))
        except self._ray.exceptions.RayError:
            raise UsageError("a worker was lost while the stored run was verified; repeat the command") from None

    def close(self) -> None:
        """Does not wait for an actor that is still in an interrupted call: the shutdown kills it."""
        workers: list[Any] = [slot.process for slot in self.slots if slot.process]
        busy_actors = [worker.actor for worker in workers if worker.call]
        for slot in self.slots:
            slot.stop_worker()
        calls = [actor.close_target.remote() for actor in self._actors.values() if actor not in busy_actors]
        self._ray.wait(calls, num_returns=len(calls), timeout=15)
        self._ray.shutdown()

    def _receive_responses(self, workers: dict[WorkerSlot, Any]) -> Iterator[tuple[WorkerSlot, Any]]:
        has_responses = any(worker.responses for worker in workers.values())
        call = None if has_responses else self._wait_for_call([worker.call for worker in workers.values()])
        for slot, worker in workers.items():
            if call and worker.call == call:
                self._collect_call(worker, slot.device)
            if worker.responses:
                yield slot, worker.receive_response()

    def _wait_for_call(self, calls: list[Any]) -> Any:
        """Returns one of `calls` that has ended, or None. Meanwhile it admits the actors that open."""
        (call,) = self._ray.wait([*self._opening, *calls], timeout=1)[0] or [None]
        if call not in self._opening:
            return call
        actor = self._opening.pop(call)
        try:
            self._admit_actor(actor, *self._ray.get(call))
        except (self._ray.exceptions.RayError, UsageError) as error:
            self._ray.kill(actor)
            if not (self._opening or self.identities):
                raise UsageError(f"no worker of the cluster can run the target: {_describe_error(error)}") from None
            self._report_note(f"a worker is not used: {_describe_error(error)}")
        return None

    def _collect_call(self, worker: RayWorker, device: int) -> None:
        try:
            result = self._ray.get(worker.call)
        except self._ray.exceptions.RayError as error:
            reason = _describe_error(error)
            if device in self._actors:  # it is replaced once, though several workers may share it
                self._start_actor()
        else:
            key = self.dependencies.add_node_report(result)
            reason = f"its node differs from the others in {describe_dependency(key)}" if key else ""
        worker.call = None
        if not reason and device in self._actors:
            worker.responses, worker.is_process_alive = deque(result.responses), result.is_worker_alive
            return
        self._ray.kill(self._actors.pop(device, worker.actor))
        self._broken.add(device)
        worker.responses, worker.is_process_alive = deque([protocol.NodeLost(reason or "its actor was dropped")]), False

    def _start_actor(self) -> None:
        actor = self._actor_class.remote()
        self._opening[actor.open_target.remote(*self._open_arguments)] = actor

    def _admit_actor(self, actor: Any, identity: DeviceIdentity, environment: dict[str, str]) -> None:
        """A run is of one kind of device: a pass on another says nothing about it."""
        if not self.identities:
            self.environment = environment
        expected, actual = (f"{each.name} {each.arch}" for each in ([*self.identities, identity][0], identity))
        if actual != expected:
            raise UsageError(f"its device is {actual}, and the run's is {expected}")
        for name, _ in sorted(environment.items() ^ self.environment.items()):
            if not is_machine_specific(name):
                raise UsageError(f"its node differs from the others in the variable {name}")
        self._actors[len(self.identities)] = actor
        self.identities.append(identity)
        self.add_slots(len(self.identities))


def _describe_error(error: Exception) -> str:
    return str(getattr(error, "cause", None) or error).strip().rpartition("\n")[2] or type(error).__name__


def _create_archive(directory: Path) -> bytes:
    files = list_target_files(directory)
    if sum(path.stat().st_size for path in files) > MAX_TARGET_BYTES:
        raise UsageError(f"{directory} is past the {MAX_TARGET_BYTES >> 30} GiB that --ray ships")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
        for path in files:
            archive.add(path, path.relative_to(directory))
    return packed.getvalue()
