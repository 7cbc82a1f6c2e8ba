"""The parent's handle on one worker process."""

import contextlib
import ctypes
import os
import signal
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import wait
from typing import Any

from miotriage.devices.registry import get_device_module
from miotriage.errors import UsageError
from miotriage.results.run import DeviceIdentity
from miotriage.targets.spec import TargetSpec
from miotriage.workers import protocol, watchdog
from miotriage.workers.children import kill_group
from miotriage.workers.fork_server import ForkServer, ServerProgram, start_server

_LOG_TAIL_BYTES = 4000
_POLL_SECONDS = 0.05
_EXIT_POLL_SECONDS = 0.25
_LIBC, _MFD_CLOEXEC = ctypes.CDLL(None, use_errno=True), 1


@dataclass(frozen=True)
class WorkerExit:
    """Replaces the response of a worker that exited or timed out."""

    exit_code: int = 0
    timeout: float | None = None  # in seconds, if it was killed for that
    output: str = ""  # the end of what it printed since its last response
    note: Any = None  # the watchdog's last note

    def __str__(self) -> str:
        if self.timeout is not None:
            return f"no end after {self.timeout:.3g} s"
        if self.exit_code < 0:
            return f"the process was ended by signal {-self.exit_code} ({signal.strsignal(-self.exit_code)})"
        return f"the process exited with status {self.exit_code}"


WorkerFailure = WorkerExit | protocol.RequestFailure


def describe_failure(failure: WorkerFailure) -> str:
    """With the last line of the worker's output."""
    last_line = failure.output.rpartition("\n")[2] if isinstance(failure, WorkerExit) else ""
    return f"{failure}: {last_line}" if last_line else str(failure)


def require_opened(
    response: tuple[DeviceIdentity, int] | WorkerFailure, spec: TargetSpec, device: str
) -> DeviceIdentity:
    if isinstance(response, WorkerFailure):
        name = f"{device} device" if spec.capabilities.uses_worker_device else "driver"
        raise UsageError(f"cannot use the {name}: {describe_failure(response)}")
    return response[0]


def start_target_server(spec: TargetSpec, device: str) -> ForkServer:
    program = None
    if spec.environment:  # it needs a new process: the dynamic loader reads its variables only at the start
        interpreter = spec.environment.interpreter
        program = ServerProgram(interpreter.executable, interpreter.import_path, spec.environment.get_variables())
    if not spec.capabilities.uses_worker_device:
        return start_server([], program=program)
    libraries = spec.list_preloads()  # these may initialise the GPU in their own way
    warmup_module = "miotriage.devices.cuda.context_warmup" if device == "cuda" and not libraries else None
    return start_server([get_device_module(device), *libraries], warmup_module, program)


def _create_memory_file() -> int:
    """Through the C library, since conda's builds of Python lack `os.memfd_create`."""
    descriptor: int = _LIBC.memfd_create(b"miotriage", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


class WorkerProcess:
    device_model: str | None = None

    def __init__(self, server: ForkServer) -> None:
        self.name = uuid.uuid4().hex[:8]
        self.trial_count = 0
        self.alive = True
        self.busy = False
        self._server = server
        self._last_exit_poll = time.monotonic()
        self.connection, child_connection = Pipe()
        parent_pipe, self._parent_pipe = os.pipe()
        shared = _create_memory_file()
        os.ftruncate(shared, watchdog.SIZE)
        self._watchdog = watchdog.Watchdog(shared)
        self._log = _create_memory_file()
        try:
            self.pid = server.fork_worker([child_connection.fileno(), parent_pipe, shared, self._log])
        except BaseException:  # after an interrupt the worker is forked all the same, and must end
            self.close()
            raise
        finally:
            child_connection.close()
            os.close(parent_pipe)
            os.close(shared)

    def send_request(self, request: protocol.Request[Any]) -> None:
        self.busy = True
        with contextlib.suppress(ConnectionError):  # `receive_response` reports the exit
            self.connection.send(request)

    def receive_response(self) -> Any:
        try:
            response, needs_restart, self.busy = self.connection.recv()
        except (EOFError, OSError):
            return self.stop_worker()
        if needs_restart:
            self.stop_worker()
        return response

    def has_exited(self) -> bool:
        """Polls at intervals. The connection does not show an exit while a forked child of the worker has it open."""
        if time.monotonic() - self._last_exit_poll < _EXIT_POLL_SECONDS:
            return False
        self._last_exit_poll = time.monotonic()
        return self._server.has_exited(self.pid)

    def get_expired_timeout(self) -> float | None:
        return self._watchdog.get_expired_timeout(self.pid)

    def read_output(self) -> str:
        start = max(0, os.fstat(self._log).st_size - _LOG_TAIL_BYTES)
        return os.pread(self._log, _LOG_TAIL_BYTES, start).decode(errors="replace").strip()

    def stop_worker(self, timeout: float | None = None) -> WorkerExit:
        try:
            kill_group(self.pid)
            exit_code = self._server.reap_worker(self.pid)
            if exit_code != -signal.SIGKILL:  # it had exited before the timeout was noticed
                timeout = None
            return WorkerExit(exit_code, timeout, self.read_output(), self._watchdog.read_note())
        finally:  # after an interrupt too, or this exit would be attributed to the next request
            self.close()

    def close(self) -> None:
        self.alive = self.busy = False
        self.connection.close()
        os.close(self._parent_pipe)
        os.close(self._log)


def receive_responses[K](processes: dict[K, WorkerProcess]) -> Iterator[tuple[K, Any]]:
    """Waits for at most one poll interval. A process that has exited or timed out yields a `WorkerExit`."""
    ready = wait([process.connection for process in processes.values()], _POLL_SECONDS)
    for key, process in processes.items():
        if process.connection in ready:
            yield key, process.receive_response()
        elif process.has_exited() and not process.connection.poll():
            yield key, process.stop_worker()
        elif (seconds := process.get_expired_timeout()) and not process.connection.poll():
            yield key, process.stop_worker(seconds)
