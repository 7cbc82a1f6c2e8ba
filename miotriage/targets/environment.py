"""The interpreter and the variables that a target's workers start with: --python and --env."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from miotriage.errors import UsageError
from miotriage.targets.interpreter import Interpreter, get_own_interpreter, query_interpreter
from miotriage.targets.variables import PATH_LIST_VARIABLES, is_publishable

# They decide where an interpreter finds its modules, so they are meant for one interpreter.
_IMPORT_PATH_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONPLATLIBDIR")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class Environment:
    python: str | None = None  # absolute, but not resolved: a virtual environment's is a link to its base interpreter
    assignments: tuple[tuple[str, str], ...] = ()  # sorted by name

    def __bool__(self) -> bool:
        return bool(self.python or self.assignments)

    @cached_property
    def interpreter(self) -> Interpreter:
        """Raises UsageError."""
        if "LD_PRELOAD" in dict(self.assignments):
            self._require_preloads()
        if self.python or any(name in _IMPORT_PATH_VARIABLES for name, _ in self.assignments):
            return query_interpreter(self.python or sys.executable, self.get_variables())
        return get_own_interpreter()

    def apply_overrides(self, overrides: "Environment") -> "Environment":
        assignments = dict(self.assignments + overrides.assignments)
        return Environment(overrides.python or self.python, tuple(sorted(assignments.items())))

    def get_variables(self) -> Mapping[str, str]:
        """All that a worker starts with."""
        if not self:
            return os.environ
        variables = dict(os.environ)
        if self.python:
            for name in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV"):
                variables.pop(name, None)
            # As activation does, so that the programs that a target starts are those of its environment.
            directory = Path(self.python).parent
            if any((directory.parent / name).exists() for name in ("pyvenv.cfg", "conda-meta")):
                variables["PATH"] = f"{directory}:{variables.get('PATH', os.defpath)}"
        return variables | dict(self.assignments)

    def get_recorded_assignments(self) -> dict[str, str | None]:
        """None for a value that must not reach a report."""
        return {name: value if is_publishable(name, value) else None for name, value in self.assignments}

    def _require_preloads(self) -> None:
        """The loader only warns of a library that it cannot preload."""
        command = self.python or sys.executable, "-S", "-c", ""
        log = subprocess.run(command, env=self.get_variables(), capture_output=True, errors="replace").stderr
        if match := re.search(r"object (.*) from LD_PRELOAD (cannot be preloaded.*): ignored", log):
            raise UsageError(f"--env LD_PRELOAD: {match[1]} {match[2]}")


INHERITED = Environment()


def create_environment(
    python: str | None, assignments: Mapping[str, str], prefix: str = "--", base: Path = Path()
) -> Environment:
    """Paths are relative to `base`. Messages name the options as `prefix` and `python` or `env`."""
    for name, value in assignments.items():
        if not _NAME.fullmatch(name):  # it is not echoed, since it may be a misplaced secret
            raise UsageError(f"{prefix}env: a variable's name must consist of letters, digits and underscores")
        if "\0" in value:
            raise UsageError(f"{prefix}env: the value of {name} has a NUL character")
    resolved = {name: _resolve_paths(name, value, prefix, base) for name, value in assignments.items()}
    return Environment(
        None if python is None else _find_interpreter(python, prefix, base), tuple(sorted(resolved.items()))
    )


def parse_assignments(arguments: Iterable[str], prefix: str = "--") -> dict[str, str]:
    """A bare NAME takes its exported value. The last assignment of a name wins."""
    assignments = {}
    for argument in arguments:
        name, separator, value = argument.partition("=")
        if not separator and name not in os.environ:
            printed_name = name if _NAME.fullmatch(name) else "NAME"
            raise UsageError(f"{prefix}env {printed_name} has no value: write {printed_name}=VALUE, or export it")
        assignments[name] = value if separator else os.environ[name]
    return assignments


def _make_absolute(text: str, base: Path) -> str:
    return str((base / os.path.expanduser(text)).absolute())  # noqa: PTH111 (pathlib raises on an unknown user)


def _find_interpreter(text: str, prefix: str, base: Path) -> str:
    """`text` is a program, a name on PATH, or the directory of a virtual or conda environment."""
    path = _make_absolute(text, base)
    candidates = [f"{path}/bin/python", path] if "/" in text else [f"{path}/bin/python", text, path]
    if not text or "\0" in text or not (program := next(filter(None, map(shutil.which, candidates)), None)):
        raise UsageError(f"{prefix}python {text!r} is neither an executable file nor an environment with bin/python")
    return str(Path(program).absolute())


def _resolve_paths(name: str, value: str, prefix: str, base: Path) -> str:
    """Loaders skip a misspelled entry, which would test another library than the intended one."""
    if name not in PATH_LIST_VARIABLES:
        return value
    inherited, separator = os.environ.get(name, "").split(":"), "[: ]" if name == "LD_PRELOAD" else ":"
    entries = []
    for entry in re.split(separator, value):
        if entry and entry not in inherited and ("/" in entry or name != "LD_PRELOAD"):
            entry = _make_absolute(entry, base)
            if not os.path.exists(entry):  # noqa: PTH110 (pathlib raises on a name that is too long)
                raise UsageError(f"{prefix}env {name}: {entry} does not exist")
        entries.append(entry)
    return ":".join(entries)
