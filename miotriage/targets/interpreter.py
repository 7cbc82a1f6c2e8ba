"""Another Python interpreter. It must have this miotriage, since its workers exchange pickles with this process."""

import json
import shlex
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from miotriage.errors import UsageError
from miotriage.locations import PACKAGE, list_project_arguments
from miotriage.targets.digests import compute_package_digest

_MIN_VERSION = 3, 12
_PROBE_TIMEOUT_SECONDS = 60
_MARKER = "miotriage interpreter: "  # a sitecustomize.py or a wrapper script may print too
# It runs on any Python 3. With -c the path starts at the current directory, which is no part of the environment.
_PROBE = f"""
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, json
origin = getattr(importlib.util.find_spec("miotriage"), "origin", None)
print("\\n" + {_MARKER!r} + json.dumps([sys.version_info[:2], sys.version.split()[0], sys.prefix, sys.path, origin]))
"""


class Interpreter(NamedTuple):
    executable: str
    version: str
    prefix: str
    import_path: list[str]


def get_own_interpreter() -> Interpreter:
    return Interpreter(sys.executable, sys.version.split()[0], sys.prefix, sys.path)


def query_interpreter(executable: str, variables: Mapping[str, str]) -> Interpreter:
    """Raises UsageError if it cannot run workers."""
    version_info, version, prefix, path, origin = json.loads(_run_probe(executable, variables))
    if tuple(version_info) < _MIN_VERSION:
        raise UsageError(
            f"{executable} is Python {version}, and miotriage needs {'{}.{}'.format(*_MIN_VERSION)} or later"
        )
    install = [executable, "-m", "pip", "install"]
    if not origin:
        raise UsageError(f"{executable} has no miotriage: run `{shlex.join([*install, *list_project_arguments()])}`")
    package = Path(origin).resolve().parent
    if package != PACKAGE and compute_package_digest(package) != compute_package_digest(PACKAGE):
        command = shlex.join([*install, "--force-reinstall", "--no-deps", *list_project_arguments()])
        raise UsageError(
            f"the miotriage of {executable} ({package}) differs from this one ({PACKAGE}): run `{command}`"
        )
    return Interpreter(executable, version, prefix, path)


def _run_probe(executable: str, variables: Mapping[str, str]) -> str:
    try:
        process = subprocess.run(
            [executable, "-c", _PROBE],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_PROBE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UsageError(f"{executable} did not start within {_PROBE_TIMEOUT_SECONDS} s") from None
    except OSError as error:
        raise UsageError(f"cannot run {executable}: {error.strerror}") from None
    if process.returncode or f"\n{_MARKER}[[" not in process.stdout:
        last_line = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise UsageError(f"{executable} does not run as Python 3: {last_line}")
    return process.stdout.rpartition(f"\n{_MARKER}")[2].partition("\n")[0]
