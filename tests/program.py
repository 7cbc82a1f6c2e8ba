"""Runs the program as a user does."""

import atexit
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from miotriage.devices.registry import resolve_device

TESTS = Path(__file__).parent
PROGRAM = [
    sys.executable,
    "-c",
    f"import sys; sys.path.insert(0, {str(TESTS.parent)!r}); import miotriage.cli.app as a; a.main()",
]
# These are read when the interpreter starts or a module is imported.
_STARTUP_VARIABLE = re.compile(r"(PYTHON|LD_|LC_|LANG|ROCM_PATH|OPENBLAS_|OMP_).*")
_HAS_GPU = resolve_device("auto") != "cpu"


def _get_startup_variables():
    return {name: value for name, value in os.environ.items() if _STARTUP_VARIABLE.fullmatch(name)}


_INITIAL_VARIABLES = _get_startup_variables()


def can_fork_preloaded():
    """Whether a process that imported its modules earlier behaves as a new interpreter would now."""
    return not _HAS_GPU and _get_startup_variables() == _INITIAL_VARIABLES


def run_miotriage(*arguments, cwd, new_interpreter=False, **options):
    """The process is forked with its modules imported, unless `new_interpreter` or a setting rules that out."""
    argv = [*map(str, arguments)]
    if new_interpreter or options or not can_fork_preloaded():
        completed = subprocess.run([*PROGRAM, *argv], cwd=cwd, capture_output=True, text=True, **options)
    else:
        completed = _run_forked(argv, cwd)
    assert "Traceback" not in completed.stderr, completed.stderr
    return completed


def run_miotriage_json(*arguments, cwd, **options):
    """The exit status and the JSON document."""
    completed = run_miotriage(*arguments, "--json", "-", cwd=cwd, **options)
    assert completed.stdout, completed.stderr
    return completed.returncode, json.loads(completed.stdout)


def _run_forked(argv, cwd):
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        request = json.dumps([argv, str(Path(cwd).absolute()), dict(os.environ)]).encode()
        socket.send_fds(_connect_to_server(), [request], [stdout.fileno(), stderr.fileno()])
        exit_status = int(_connect_to_server().recv(16))
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(argv, exit_status, stdout.read(), stderr.read())


@cache
def _connect_to_server():
    client, server_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
    boot = f"import runpy; runpy.run_path({str(TESTS / 'program_server.py')!r})['serve_requests'](); a.main()"
    with server_end:
        command = [*PROGRAM[:2], PROGRAM[2].replace("a.main()", boot)]
        server = subprocess.Popen(command, stdin=server_end, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    atexit.register(server.wait)
    atexit.register(client.close)
    return client
