"""A directory with `target.py`, loaded into a worker."""

import inspect
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from miotriage.locations import KERNELS, PACKAGE
from miotriage.problems import Problem
from miotriage.problems.base import FEATURES
from miotriage.results.limits import DEFAULT_ALIGNMENT

_MAX_ALIGNMENT = 4096
_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), f"{PACKAGE}/")

Function = Callable[[Problem, Any, Any], None]


class InvalidTargetError(Exception):
    pass


class PythonLauncher:
    """Its modules and import path are installed only while it is `active`, so two versions can share a process."""

    _active_launcher: "PythonLauncher | None" = None

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        other = PythonLauncher._active_launcher
        self._outer_path: list[str] = other._outer_path if other else sys.path
        self._path = [str(directory), *self._outer_path]
        self._modules: dict[str, ModuleType] = {}
        self._known = set(sys.modules)
        with self.activate_modules():
            self.module = import_target(directory)
        file = self.module.__file__
        self.features = frozenset(getattr(self.module, "FEATURES", ()))
        self.declared_alignment = getattr(self.module, "ALIGNMENT", DEFAULT_ALIGNMENT)
        if not callable(getattr(self.module, "instances", None)):
            raise InvalidTargetError(f"{file} defines no function instances(problem)")
        if unknown := self.features - set(FEATURES):
            raise InvalidTargetError(
                f"{file}: FEATURES lists {sorted(unknown)}; the known ones are {', '.join(FEATURES)}"
            )
        preferred_alignment = getattr(self.module, "PREFERRED_ALIGNMENT", DEFAULT_ALIGNMENT)
        for name, value in (("ALIGNMENT", self.declared_alignment), ("PREFERRED_ALIGNMENT", preferred_alignment)):
            if value not in [1 << bits for bits in range(_MAX_ALIGNMENT.bit_length())]:
                raise InvalidTargetError(f"{file}: {name} must be a power of two up to {_MAX_ALIGNMENT}")
        self.alignment = max(self.declared_alignment, preferred_alignment, DEFAULT_ALIGNMENT)

    def list_instances(
        self, problem: Problem, device: Any = None, requested: str | int | None = None
    ) -> dict[str, Function]:
        """It stops at `requested`, since a library may compile a kernel for each instance that it lists."""
        found: dict[str, Function] = {}
        with self.activate_modules():
            for entry in call_instances(self.module, problem, device):
                if not (isinstance(entry, tuple | list) and len(entry) == 2 and callable(entry[1])):
                    raise InvalidTargetError(
                        f"{self.module.__file__}: instances must yield (name, function), not {entry!r}"
                    )
                name = str(entry[0])
                found[f"{name}#{len(found)}" if name in found else name] = entry[1]
                if requested in found or requested == len(found) - 1:
                    break
        return found

    @contextmanager
    def activate_modules(self) -> Iterator[None]:
        previous = PythonLauncher._active_launcher
        if previous is not self:
            if previous:
                previous._deactivate_modules()
            sys.path = self._path
            self._known = set(sys.modules)
            sys.modules.update(self._modules)
            PythonLauncher._active_launcher = self
        count = len(sys.modules)
        try:
            yield
        finally:
            if len(sys.modules) != count:
                self._record_new_modules()

    def _record_new_modules(self) -> None:
        for name in sys.modules.keys() - self._known:
            module = sys.modules[name]
            attributes = getattr(module, "__dict__", {})
            location = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
            if isinstance(location, str) and Path(location).is_absolute() and is_users_code(location):
                attributes.setdefault("__file__", None)
                self._modules[name] = module
        self._known = set(sys.modules)

    def _deactivate_modules(self) -> None:
        self._path = sys.path
        for name in self._modules:
            sys.modules.pop(name, None)


def import_target(directory: Path) -> ModuleType:
    """Runs a directory's `target.py`, from its text and never from bytecode. One target may import another so."""
    file = directory / "target.py"
    module = ModuleType(f"target_{abs(hash(file)):x}")
    module.__file__ = str(file)
    module.__package__, module.__path__ = module.__name__, [str(directory)]  # so that `from .plan import ...` works
    sys.modules[module.__name__] = module
    if str(directory) not in sys.path:
        sys.path.insert(0, str(directory))
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def call_instances(module: ModuleType, problem: Problem, device: Any) -> Iterable[Any]:
    """A target's `instances` receives the device only if it has a parameter of that name."""
    accepts_device = _accepts_device(module.instances)
    return (module.instances(problem, device=device) if accepts_device else module.instances(problem)) or ()


@cache
def _accepts_device(instances: Callable[..., Any]) -> bool:
    return "device" in inspect.signature(instances).parameters


def is_users_code(file: str) -> bool:
    if not Path(file).is_absolute():  # compiled libraries, CuPy among them, name their Cython sources so
        return False
    return file.startswith(f"{KERNELS}/") or not (file.startswith(_LIBRARIES) or "-packages/" in file)


def describe_exception(error: BaseException) -> tuple[str, str | None]:
    """A one-line message, and the innermost location in the target's own code."""
    if isinstance(error, InvalidTargetError):
        return str(error), None
    if isinstance(error, SyntaxError):
        where: str | None = f"{Path(error.filename or '').name}:{error.lineno}"
        return f"{where}: SyntaxError: {error.msg}", where
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_code(frame.filename)]
    where = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else None
    return f"{where + ': ' if where else ''}{type(error).__name__}: {error}".removesuffix(": "), where
