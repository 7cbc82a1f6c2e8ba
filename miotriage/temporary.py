"""A temporary directory that is removed even after `kill -9`: built trees and drivers' caches take gigabytes."""

import atexit
import subprocess
import tempfile
from pathlib import Path


class TemporaryDirectory:
    """A child process removes it, when `remove` is called or this process exits."""

    def __init__(self, prefix: str) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=prefix))
        self._remover = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r line; command -p rm -rf -- "$0"', self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        atexit.register(self.remove)

    def remove(self) -> None:
        atexit.unregister(self.remove)
        if self._remover.returncode is None:
            self._remover.communicate(b"\n")
