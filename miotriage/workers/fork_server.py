"""The process that workers are forked from. It imports the slow modules once and never touches a GPU.

`multiprocessing`'s fork server would run the caller's main script again, and its workers outlive `kill -9`.
"""

import contextlib
import fcntl
import gc
import importlib
import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, NoReturn

from miotriage.errors import UsageError
from miotriage.workers.children import ChildProcesses, kill_group

# Nothing is imported before the path is set: with -c it starts at the current directory, which may hold a json.py.
_BOOT = "import sys; sys.path[:] = {!a}; from miotriage.workers.fork_server import serve_requests; serve_requests()"
_WORKER = "miotriage.trial.worker"
_MESSAGE_BYTES = 1 << 16
_DESCRIPTORS = 4  # connection, lifeline, watchdog, log
_CLOSING_SECONDS = 10  # a hung GPU can block a killed process indefinitely
_REAP_INTERVAL_SECONDS = 1

_SERVER_EXITED_MESSAGE = (
    "the process that starts workers has ended: it was killed, or NumPy, CuPy or a PRELOAD library crashes on import"
)

_preforked_servers: list["ForkServer"] = []


class ServerProgram(NamedTuple):
    executable: str
    import_path: Sequence[str]
    variables: Mapping[str, str]


class ForkServer:
    """The parent's handle. Without `program`, the server is forked from this process."""

    def __init__(self, program: ServerProgram | None) -> None:
        self._requests, self._may_have_workers = 0, False
        self._socket, child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with child_socket:
            self.pid, self._wait = (
                self._spawn_server(program, child_socket) if program else self._fork_server(child_socket)
            )

    def send_preloads(self, preload: Sequence[str], warmup_module: str | None) -> None:
        self._may_have_workers = warmup_module is not None
        with contextlib.suppress(ConnectionError):  # `fork_worker` reports it
            self._socket.send(marshal.dumps((list(preload), warmup_module)))

    def fork_worker(self, descriptors: Sequence[int]) -> int:
        return self._send_request("fork", 0, descriptors)

    def has_exited(self, pid: int) -> bool:
        return bool(self._send_request("poll", pid, ()))

    def reap_worker(self, pid: int) -> int:
        """The exit code of a worker that has ended or been killed; minus the signal, if one ended it."""
        return self._send_request("reap", pid, ())

    def close(self) -> None:
        with self._socket, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)  # its end closes as it exits, which needs no polling
            if not self._may_have_workers:  # it may be importing for seconds yet, and has no child to reap
                kill_group(self.pid)
            self._socket.settimeout(_CLOSING_SECONDS)
            with contextlib.suppress(ConnectionError):
                while self._socket.recv(_MESSAGE_BYTES):
                    pass
            self._wait()

    def _send_request(self, operation: str, pid: int, descriptors: Sequence[int]) -> int:
        """Requests are numbered, since the response to an interrupted one is still outstanding."""
        self._requests += 1
        try:
            socket.send_fds(self._socket, [marshal.dumps((self._requests, operation, pid))], descriptors)
            while True:
                number, response = marshal.loads(self._socket.recv(_MESSAGE_BYTES))
                self._may_have_workers = True
                if number == self._requests:
                    return int(response)
        except (ConnectionError, EOFError):
            raise UsageError(_SERVER_EXITED_MESSAGE) from None

    def _spawn_server(self, program: ServerProgram, child_socket: socket.socket) -> tuple[int, Callable[[], object]]:
        command = program.executable, "-c", _BOOT.format(list(map(os.path.abspath, program.import_path)))
        process = subprocess.Popen(  # in a session of its own, so that only the parent receives Ctrl-C
            command,
            env=program.variables,
            stdin=child_socket.fileno(),
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        return process.pid, process.wait

    def _fork_server(self, child_socket: socket.socket) -> tuple[int, Callable[[], object]]:
        if pid := os.fork():
            return pid, lambda: os.waitpid(pid, 0)
        try:
            os.setsid()
            self._socket.close()
            os.dup2(child_socket.fileno(), 0)
            child_socket.close()
            serve_requests()
        finally:
            os._exit(1)


def start_server(
    preload: Sequence[str], warmup_module: str | None = None, program: ServerProgram | None = None
) -> ForkServer:
    """The first worker calls `start_warmup()` of `warmup_module` before it imports `preload`.

    `program` defaults to this interpreter, with its import path and variables.
    """
    if _preforked_servers and not program:
        server = _preforked_servers.pop()
    else:
        server = ForkServer(program or ServerProgram(sys.executable, sys.path, os.environ))
    server.send_preloads(preload, warmup_module)
    return server


@contextlib.contextmanager
def prefork_server() -> Iterator[None]:
    """Forks the first server now, so that it imports while the caller does. The caller must have no threads yet."""
    _preforked_servers.append(ForkServer(None))
    try:
        yield
    finally:
        if _preforked_servers:
            _preforked_servers.pop().close()


def serve_requests() -> NoReturn:
    parent = socket.socket(fileno=os.dup(0))
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or NumPy's idle threads spin on every core while we import
    _import_modules([_WORKER])
    if not (message := parent.recv(_MESSAGE_BYTES)):
        os._exit(0)
    preload, warmup_module = marshal.loads(message)
    children = ChildProcesses()
    warmup_workers = [_fork_warmup_worker(parent, preload, warmup_module)] if warmup_module else []
    children.worker_pids.update(pid for pid, _ in warmup_workers)
    _import_modules(preload)
    children.record_preload_helpers()
    with contextlib.suppress(OSError):
        while (request := _receive_request(parent, children))[0]:
            message, descriptors = request
            number, operation, pid = marshal.loads(message)
            if operation == "poll":
                response = int(children.has_exited(pid))
            elif operation == "reap":
                response = children.reap_worker(pid)
            elif warmup_workers:
                response = _send_descriptors(*warmup_workers.pop(), descriptors)
            elif response := os.fork():
                children.worker_pids.add(response)
            else:
                parent.close()
                _run_worker(descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
            parent.send(marshal.dumps((number, response)))
    children.kill_all()
    os._exit(0)


def _receive_request(parent: socket.socket, children: ChildProcesses) -> tuple[bytes, list[int]]:
    while True:
        children.reap_exited_orphans()
        if select.select([parent], [], [], _REAP_INTERVAL_SECONDS)[0]:
            return socket.recv_fds(parent, _MESSAGE_BYTES, _DESCRIPTORS)[:2]


def _import_modules(modules: Sequence[str]) -> None:
    gc.disable()  # modules hold little garbage, and no worker need look through them again
    for module in modules:
        with contextlib.suppress(Exception):  # the worker gets the same error, and reports it
            importlib.import_module(module)
    gc.freeze()
    gc.enable()


def _fork_warmup_worker(parent: socket.socket, preload: Sequence[str], warmup_module: str) -> tuple[int, socket.socket]:
    """A worker that imports for itself, because meanwhile it can start the GPU, which the server must not."""
    worker_socket, child_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if pid := os.fork():
        child_socket.close()
        return pid, worker_socket
    try:
        parent.close()
        worker_socket.close()
        importlib.import_module(warmup_module).start_warmup()
        _import_modules(preload)
        with child_socket:
            descriptors = socket.recv_fds(child_socket, _MESSAGE_BYTES, _DESCRIPTORS)[1]
        if descriptors:
            _run_worker(descriptors)
    finally:
        os._exit(1)


def _send_descriptors(pid: int, worker_socket: socket.socket, descriptors: list[int]) -> int:
    with worker_socket, contextlib.suppress(ConnectionError):  # the parent detects its exit as for any worker
        socket.send_fds(worker_socket, [b"work"], descriptors)
    return pid


def _run_worker(descriptors: list[int]) -> NoReturn:
    try:
        connection, parent_pipe, watchdog, log = descriptors
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        os.dup2(log, 1)
        os.dup2(log, 2)
        _kill_on_parent_exit(parent_pipe)
        importlib.import_module(_WORKER).serve_requests(connection, watchdog, log)
    except BaseException:  # a target's sys.exit() too
        traceback.print_exc()
        os._exit(1)  # while the error keeps the connection open: once that closes, the parent kills this process
    finally:
        os._exit(1)


def _kill_on_parent_exit(parent_pipe: int) -> None:
    """Has the kernel kill this process, and all that it starts, when the parent's end of the pipe closes."""
    os.setpgid(0, 0)
    fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        os.read(parent_pipe, 1)
        os._exit(1)  # it had closed already
