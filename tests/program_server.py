"""Forks one run of the program for each request on standard input, a socket. Imports take most of a short run."""

import gc
import importlib
import json
import os
import socket
import sys
from pathlib import Path

MESSAGE_BYTES = 1 << 20
PRELOADS = ("trial.worker", "devices.cpu.device", "cli.dispatch", "cli.run", "cli.bisect", "cli.compare", "cli.report")


def serve_requests():
    """Returns only in a child, which then has the request's arguments, directory, variables and output streams."""
    for name in PRELOADS:
        importlib.import_module(f"miotriage.{name}")
    gc.freeze()
    with socket.socket(fileno=os.dup(0)) as client, Path(os.devnull).open() as null:
        os.dup2(null.fileno(), 0)
        while True:
            message, descriptors, *_ = socket.recv_fds(client, MESSAGE_BYTES, 2)
            if not message:
                sys.exit()
            if not (pid := os.fork()):
                break
            for descriptor in descriptors:
                os.close(descriptor)
            client.send(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])).encode())
    for stream, descriptor in enumerate(descriptors, 1):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    sys.argv[1:], directory, environment = json.loads(message)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
