"""Forks a JobExecutor's fork server from a process that has its imports, which take most of a short test's time.

The program does the same through `prefork_server`. pytest cannot, since it has threads and its tests' state.
"""

import atexit
import gc
import importlib
import json
import os
import socket
import subprocess
import sys
import threading
from functools import cache, partial
from pathlib import Path
from socket import send_fds  # bound now, since a test replaces `socket.send_fds`

from miotriage.workers import fork_server

_MESSAGE_BYTES = 1 << 20
_PRELOADS = ("miotriage.trial.worker", "miotriage.devices.cpu.device")
_request_lock = threading.Lock()


def fork_preloaded_server(program, child_socket):
    """Returns what `ForkServer._spawn_server` does: the PID, and a function that waits for the exit."""
    settings = [*map(os.path.abspath, program.import_path)], str(Path.cwd()), dict(program.variables)
    pid = _send_request("fork", settings, [child_socket.fileno(), 2])
    return pid, partial(_send_request, "wait", pid, [])


def _send_request(operation, argument, descriptors):
    with _request_lock:
        send_fds(_connect_to_parent(), [json.dumps([operation, argument]).encode()], descriptors)
        return int(_connect_to_parent().recv(16))


@cache
def _connect_to_parent():
    client, parent_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    tests = Path(__file__).parent
    boot = (
        f"import runpy, sys; sys.path.insert(0, {str(tests.parent)!r}); runpy.run_path({__file__!r}, {{}}, '__main__')"
    )
    with parent_end:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", boot], stdin=parent_end, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    atexit.register(process.wait)
    atexit.register(client.close)
    return client


def _serve_requests():
    for name in _PRELOADS:
        importlib.import_module(name)
    gc.freeze()
    with socket.socket(fileno=os.dup(0)) as client:
        while True:
            message, descriptors, *_ = socket.recv_fds(client, _MESSAGE_BYTES, 2)
            if not message:
                return
            operation, argument = json.loads(message)
            if not (pid := os.waitpid(argument, 0)[0] if operation == "wait" else os.fork()):
                break
            for descriptor in descriptors:
                os.close(descriptor)
            client.send(str(pid).encode())
    os.setsid()
    for stream, descriptor in zip((0, 2), descriptors, strict=True):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    sys.path[:], directory, variables = argument
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(variables)
    fork_server.serve_requests()


if __name__ == "__main__":
    _serve_requests()
